package scheduler

import (
	"math"
	"slices"
	"time"
)

// never is later than any time.
const never = time.Duration(math.MaxInt64)

// Step is the endpoints of one transaction. Several can be in progress, on different endpoints.
type Step struct {
	Turns     []Turn
	IsCleanup bool
	plannedAt time.Duration
}

// Turn is one endpoint's part of a step. The transaction stores all results that the endpoint had when
// it was planned, splits Grant for the attempts that it starts, and sets Outcome.
type Turn struct {
	Key     EndpointKey
	Grant   Grant
	Outcome Outcome

	endpoint *endpoint
	dueCount int // the endpoint's, when it was planned
}

// Status is what a transaction did with an endpoint.
type Status uint8

// The statuses of a turn.
const (
	Skipped   Status = iota // it had nothing to store, and is removed, or locked by a process that continues with it
	Committed               // the other fields of Outcome describe it
	Failed                  // nothing is known to be stored
)

// Outcome is what a transaction found.
type Outcome struct {
	Status Status
	// UnstoredCount is how many results of a failed turn must be offered again.
	UnstoredCount int
	StartCount    int
	// HasBacklog reports that it may have a due delivery which waits only for a slot or for a result.
	HasBacklog    bool
	NextBodyBytes int
	// Capacity is how many more attempts it can start before its next result.
	Capacity int
	// KeepsTimingOut reports that its latest attempt timed out, after failures for TimingOutAfter timeouts.
	KeepsTimingOut bool
	NeedsCleanup   bool
}

func (step *Step) getOrAddTurn(e *endpoint) *Turn {
	if e.turnIndex == 0 {
		step.Turns = append(step.Turns, Turn{Key: e.key, endpoint: e})
		e.turnIndex = len(step.Turns)
	}
	return &step.Turns[e.turnIndex-1]
}

// batching is the timing of steps, other than cleanups. A step starts at once on an idle store, and
// otherwise when its batch is full or has waited for maxBatchDelay.
//
// Locking an endpoint costs more than a delivery does. So after a step of several endpoints, one that has
// nothing more due is deferred, and collects work until the store is idle or maxBatchDelay has passed.
type batching struct {
	stepCount int // in progress
	// idleAt is when the store is idle, if stepCount is zero. deferredAt is that of the first deferred endpoint.
	lastPlannedAt, idleAt, deferredAt time.Duration
	// wasRetry makes the steps of endpoints that are backing off alternate with the others.
	wasRetry bool
}

// ComputeBatchDelay returns how long to wait for more work before PlanStep, or zero.
func (s *Scheduler) ComputeBatchDelay(now time.Duration) time.Duration {
	s.advanceDeferral(now)
	batchSize := s.counts.results + min(s.counts.demand, s.countFreeSlots(&s.shared))
	if batchSize >= fullBatchSize*s.batching.stepCount {
		return 0
	}
	return max(s.batching.lastPlannedAt+maxBatchDelay-now, 0)
}

func (s *Scheduler) computeDeferralEnd() time.Duration {
	b := &s.batching
	switch {
	case len(s.deferred) == 0:
		return never
	case b.stepCount > 0:
		return b.deferredAt + maxBatchDelay
	}
	return min(b.deferredAt+maxBatchDelay, b.idleAt)
}

func (s *Scheduler) advanceDeferral(now time.Duration) {
	s.advanceTo(now)
	if now >= s.computeDeferralEnd() {
		s.resumeDeferred()
	}
}

// GetNextDeadline returns when PlanStep, which has just returned nil, can return a step with no other call before it.
func (s *Scheduler) GetNextDeadline() (at time.Duration, ok bool) {
	at = s.computeDeferralEnd()
	if s.retries.Len() > 0 {
		at = min(at, s.retries.items[0].retryAt)
	}
	for _, r := range [...]*reserve{&s.tenantReserve, &s.endpointReserve} {
		if len(r.candidates) > 0 && !s.isStopping {
			at = min(at, r.windowEnd)
		}
	}
	return at, at != never
}

// PlanStep returns a step that stores the oldest results and fills the free slots, or nil if there is
// nothing to do. otherSlotCount is what other schedulers hold of Config.SlotCount.
func (s *Scheduler) PlanStep(otherSlotCount int, now time.Duration) *Step {
	s.advanceDeferral(now)
	s.otherSlotCount = otherSlotCount
	step := Step{plannedAt: now}
	isRetryDue := s.retries.Len() > 0 && s.retries.items[0].retryAt <= now
	if !isRetryDue || s.batching.wasRetry {
		s.fillBatch(&step)
	}
	s.batching.wasRetry = isRetryDue && len(step.Turns) == 0
	if s.batching.wasRetry {
		s.addRetry(&step, s.retries.items[0])
	}
	if len(step.Turns) == 0 {
		return nil
	}
	for i := range step.Turns {
		s.becomePlanned(&step.Turns[i])
	}
	s.batching.stepCount++
	s.batching.lastPlannedAt = now
	return new(step)
}

func (s *Scheduler) fillBatch(step *Step) {
	resultCount := 0
	for s.withResults.Len() > 0 && len(step.Turns) < maxEndpointsPerPhase && resultCount < maxResultsPerStep {
		e := s.withResults.items[0]
		resultCount += e.resultCount
		step.getOrAddTurn(e)
		s.withResults.setMember(e, false)
	}
	if s.isStopping {
		return
	}
	// Results that are left for later steps count as growth, so attempts cannot start faster than they are stored.
	remainingCount := s.counts.results - resultCount
	s.allocateShared(step, resultCount+max(maxInFlightGrowth-remainingCount, 0))
	s.allocateReserve(step, &s.tenantReserve)
	s.allocateReserve(step, &s.endpointReserve)
}

// addRetry makes step one for e alone. It includes a start if it can, since that may be what fails.
func (s *Scheduler) addRetry(step *Step, e *endpoint) {
	step.getOrAddTurn(e)
	freeCount := s.countFreeSlots(&s.shared) / s.shared.countSlots(e.bodyBytes)
	if !s.isStopping && min(freeCount, s.computeTenantHeadroom(e), s.computeClassHeadroom(e)) > 0 {
		s.grantSlots(step, e, &s.shared, 1)
	}
}

// PlanCleanup returns a step with no slots for endpoints that need a cleanup, or nil.
func (s *Scheduler) PlanCleanup(now time.Duration) *Step {
	if len(s.awaitingCleanup) == 0 || s.isStopping {
		return nil
	}
	s.advanceTo(now)
	step := &Step{IsCleanup: true}
	s.awaitingCleanup = slices.DeleteFunc(s.awaitingCleanup, func(e *endpoint) bool {
		if e.state != idle && e.state != waiting || len(step.Turns) == maxEndpointsPerCleanup {
			return false
		}
		e.needsCleanup = false
		s.becomePlanned(step.getOrAddTurn(e))
		return true
	})
	if len(step.Turns) == 0 {
		return nil
	}
	return step
}

// FinishStep takes back the unused slots of step, and applies the outcome of each turn.
func (s *Scheduler) FinishStep(step *Step, now time.Duration) {
	s.advanceTo(now)
	if !step.IsCleanup {
		s.batching.stepCount--
		s.batching.idleAt = now + IdleFactor*(now-step.plannedAt)
	}
	mayDefer := len(step.Turns) > 1 && now > step.plannedAt && !step.IsCleanup && !s.config.IsFinite && !s.isStopping
	for i := range step.Turns {
		s.finishTurn(&step.Turns[i], mayDefer)
	}
}

// EndWaits makes each endpoint that is deferred or backing off available to PlanStep now.
func (s *Scheduler) EndWaits(now time.Duration) {
	s.advanceTo(now)
	s.resumeDeferred()
	for _, e := range slices.Clone(s.retries.items) {
		s.update(e, func() { e.retryAt = now })
	}
}

// Stop ends the granting of slots. Later steps only store results, and abandon an endpoint that keeps failing.
func (s *Scheduler) Stop(now time.Duration) {
	if s.isStopping {
		return
	}
	s.isStopping = true
	s.EndWaits(now)
	for _, e := range slices.Clone(s.retries.items) {
		if e.resultCount == 0 {
			s.update(e, func() { e.state = idle })
		}
	}
}
