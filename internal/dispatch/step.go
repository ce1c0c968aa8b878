package dispatch

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// dispatcher is the state of one Tick, Run or Stepper. It adds to the scheduler's steps the results that
// they must store, and passes their outcomes back. It is for one goroutine, and does not call the store.
type dispatcher struct {
	service   *Service
	scheduler *scheduler.Scheduler
	stopwatch stopwatch
	// tickTime is the time of a Tick, and otherwise zero. Nothing that is due later starts.
	tickTime time.Time

	uncommitted map[store.EndpointKey]uncommittedWork
	// startOrder has, in a Tick, the attempts that are not in uncommitted yet. An endpoint's results are
	// then stored in the order in which they started.
	startOrder    map[store.EndpointKey][]*Attempt
	inFlightCount int
	// reportedSlotCount is this dispatcher's part of Service.heldSlotCount.
	reportedSlotCount int
	// lastToken is the token of the latest plan. Its upper half identifies this dispatcher.
	lastToken uint64
	// nextWakeAt is the earliest future wake time that a poll or a transaction has seen.
	nextWakeAt    time.Time
	preferCleanup bool
	sparePlan     *Plan
}

// Plan is the input and the outcome of one transaction. Several can be in progress, on different endpoints.
type Plan struct {
	step *scheduler.Step
	// work has an element for each of step.Turns.
	work     []uncommittedWork
	token    uint64
	tickTime time.Time

	started     []*Attempt
	nextWakeAt  time.Time
	hasProgress bool
	commit      Commit
	err         error

	transaction transaction
	buffers     planBuffers
}

// uncommittedWork is what a step has to store.
type uncommittedWork struct {
	results []*Attempt
	// unconfirmedClaims are of commits that reported an error. They may be stored all the same, and
	// no goroutine is making their attempts.
	unconfirmedClaims []*Attempt
}

func (w uncommittedWork) countItems() int { return len(w.results) + len(w.unconfirmedClaims) }

func (w uncommittedWork) appendWork(other uncommittedWork) uncommittedWork {
	return uncommittedWork{append(w.results, other.results...), append(w.unconfirmedClaims, other.unconfirmedClaims...)}
}

// stopwatch gives the scheduler a time that never decreases, whatever its clock does.
type stopwatch struct {
	clock   clock.Clock
	readAt  time.Time
	elapsed time.Duration
}

func (w *stopwatch) readElapsed() time.Duration {
	const maxJump = time.Hour // No sum of slot times then overflows.
	now := w.clock.Now()
	w.elapsed += min(max(now.Sub(w.readAt), 0), maxJump)
	w.readAt = now
	return w.elapsed
}

// newDispatcher measures slot time on slotClock. It takes over what an earlier dispatcher could not store.
func (s *Service) newDispatcher(slotClock clock.Clock, tickTime time.Time) *dispatcher {
	d := &dispatcher{
		service:     s,
		scheduler:   scheduler.New(scheduler.Config{SlotCount: s.config.Concurrency, IsFinite: !tickTime.IsZero()}),
		stopwatch:   stopwatch{clock: slotClock, readAt: slotClock.Now()},
		tickTime:    tickTime,
		uncommitted: map[store.EndpointKey]uncommittedWork{},
		startOrder:  map[store.EndpointKey][]*Attempt{},
		lastToken:   rand.Uint64() << 32, // The token is no secret.
	}
	d.scheduler.RequestPoll()
	saved := s.takeUncommittedWork()
	for _, attempt := range saved.results {
		d.addUncommitted(attempt, uncommittedWork{results: []*Attempt{attempt}})
	}
	for _, attempt := range saved.unconfirmedClaims {
		d.addUncommitted(attempt, uncommittedWork{unconfirmedClaims: []*Attempt{attempt}})
	}
	return d
}

// close leaves what is not stored to the next dispatcher. No plan may be in progress.
func (d *dispatcher) close() {
	for _, work := range d.uncommitted {
		d.service.saveUncommittedWork(work)
	}
	d.service.slotMutex.Lock()
	defer d.service.slotMutex.Unlock()
	d.service.heldSlotCount -= d.reportedSlotCount
}

// addUncommitted queues work for the endpoint of attempt.
func (d *dispatcher) addUncommitted(attempt *Attempt, work uncommittedWork) {
	key := attempt.Delivery.Key.Endpoint
	d.uncommitted[key] = d.uncommitted[key].appendWork(work)
	d.scheduler.AddResults(scheduler.EndpointKey(key), attempt.Tenant, work.countItems(), d.stopwatch.readElapsed())
}

// completeAttempt frees the slots of an attempt that has ended, and queues its result.
func (d *dispatcher) completeAttempt(attempt *Attempt) {
	d.scheduler.Release(attempt.grant, attempt.Result.Ending, d.stopwatch.readElapsed())
	d.inFlightCount--
	attempt.isCompleted = true
	if d.tickTime.IsZero() {
		d.addUncommitted(attempt, uncommittedWork{results: []*Attempt{attempt}})
		return
	}
	key := attempt.Delivery.Key.Endpoint
	order := d.startOrder[key]
	for len(order) > 0 && order[0].isCompleted {
		d.addUncommitted(attempt, uncommittedWork{results: order[:1]})
		order = order[1:]
	}
	d.startOrder[key] = order
	if len(order) == 0 {
		delete(d.startOrder, key)
	}
}

// planNext returns a step or a cleanup, alternating if both are needed, or nil.
func (d *dispatcher) planNext() *Plan {
	planners := [...]func() *Plan{d.planStep, d.planCleanup}
	d.preferCleanup = !d.preferCleanup
	if d.preferCleanup {
		slices.Reverse(planners[:])
	}
	if p := planners[0](); p != nil {
		return p
	}
	return planners[1]()
}

// planStep returns a plan that stores results and claims attempts, or nil.
func (d *dispatcher) planStep() *Plan {
	s := d.service
	s.slotMutex.Lock()
	defer s.slotMutex.Unlock()
	otherSlotCount := s.heldSlotCount - d.reportedSlotCount
	step := d.scheduler.PlanStep(otherSlotCount, d.stopwatch.readElapsed())
	d.reportedSlotCount = d.scheduler.HeldSlotCount()
	s.heldSlotCount = otherSlotCount + d.reportedSlotCount
	return d.newPlan(step)
}

// planCleanup returns a plan that fails dropped deliveries and purges those of deleted endpoints, or nil.
func (d *dispatcher) planCleanup() *Plan {
	return d.newPlan(d.scheduler.PlanCleanup(d.stopwatch.readElapsed()))
}

func (d *dispatcher) newPlan(step *scheduler.Step) *Plan {
	if step == nil {
		return nil
	}
	d.lastToken = d.lastToken>>32<<32 | uint64(uint32(d.lastToken)+1)
	p := d.takeSparePlan()
	p.step = step
	p.token = d.lastToken
	p.tickTime = d.tickTime
	for i := range step.Turns {
		key := store.EndpointKey(step.Turns[i].Key)
		p.work = append(p.work, d.uncommitted[key])
		delete(d.uncommitted, key)
	}
	return p
}

// finishPlan processes a plan whose transaction has ended. It returns the attempts to make, or the plan's error.
// That slice and p are valid until the next plan is made.
func (d *dispatcher) finishPlan(p *Plan) ([]*Attempt, error) {
	for i := range p.step.Turns {
		if turn := &p.step.Turns[i]; p.err != nil || turn.Outcome.Status == scheduler.Skipped {
			d.restoreWork(turn, p.work[i], p.err != nil)
		}
	}
	now := d.stopwatch.readElapsed()
	d.scheduler.FinishStep(p.step, now)
	if p.err != nil {
		for _, attempt := range p.started {
			attempt.Body = nil
			d.scheduler.Release(attempt.grant, scheduler.Interrupted, now)
			d.addUncommitted(attempt, uncommittedWork{unconfirmedClaims: []*Attempt{attempt}})
		}
		return nil, p.err
	}
	d.nextWakeAt = microtime.PickEarliest(d.nextWakeAt, p.nextWakeAt)
	d.inFlightCount += len(p.started)
	if !d.tickTime.IsZero() {
		for _, attempt := range p.started {
			key := attempt.Delivery.Key.Endpoint
			d.startOrder[key] = append(d.startOrder[key], attempt)
		}
	}
	d.sparePlan = p
	return p.started, nil
}

// restoreWork keeps what must be offered again, after an error or because another process held the
// endpoint's lock. In the second case it waits, but not long after its claims expire.
func (d *dispatcher) restoreWork(turn *scheduler.Turn, work uncommittedWork, isAfterError bool) {
	now := d.service.readClock()
	isObsolete := func(attempt *Attempt) bool {
		return attempt.isClaimAbsent || !isAfterError && now.After(attempt.Claim.Expires.Add(time.Hour))
	}
	work.results = slices.DeleteFunc(work.results, isObsolete)
	work.unconfirmedClaims = slices.DeleteFunc(work.unconfirmedClaims, isObsolete)
	if isAfterError || work.countItems() > 0 {
		turn.Outcome = scheduler.Outcome{Status: scheduler.Failed, UnstoredCount: work.countItems()}
	}
	if work.countItems() > 0 {
		key := store.EndpointKey(turn.Key)
		d.uncommitted[key] = work.appendWork(d.uncommitted[key])
	}
}

// computeTimeToDeadline returns how long after a planStep that returned nil the scheduler has other work.
func (d *dispatcher) computeTimeToDeadline() (delay time.Duration, ok bool) {
	deadline, ok := d.scheduler.GetNextDeadline()
	return deadline - d.stopwatch.elapsed, ok
}
