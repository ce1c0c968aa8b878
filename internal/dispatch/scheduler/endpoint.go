package scheduler

import "time"

// state is what an endpoint is waiting for. These are its transitions:
//
//	idle <-> waiting                   update, as its results and its demand come and go
//	idle, waiting -> planned           becomePlanned
//	planned -> idle, waiting           finishTurn, after a commit, a skip or a first failure
//	planned -> deferred                finishTurn, after a batch in which it had nothing more due
//	planned -> backingOff -> planned   finishTurn after further failures, and then a step of its own
//	backingOff -> idle, waiting        Stop, if it has no results
//	deferred -> idle, waiting          resumeDeferred
type state uint8

const (
	idle       state = iota // it has nothing to store or to start, and may have attempts in flight
	waiting                 // it has results to store, or demand for a slot
	planned                 // it is in a step that has not finished
	deferred                // it collects work for a later batch
	backingOff              // its steps keep failing
)

// class is how likely an endpoint is to release a slot before the timeout.
type class uint8

const (
	responsive class = iota // its latest attempt ended in time, and lately unless it has had a backlog since
	unknown                 // it has no recent attempt, or has only just timed out
	timingOut               // see Outcome.KeepsTimingOut
	classCount
)

type endpoint struct {
	account
	key       EndpointKey
	tenant    *tenant
	state     state
	changedAt time.Duration

	class        class
	respondedAt  time.Duration
	lastDuration time.Duration // of its latest attempt

	// dueCount is an estimate of its due deliveries, and bodyBytes of the size of the next one.
	dueCount, bodyBytes int
	// capacity is how many attempts it can start before resultCount more are stored.
	capacity, resultCount    int
	lastStartCount           int
	hasBacklog, needsCleanup bool
	// hasArrival reports due work that came when it had none or after its first timeouts, and that has not been offered to the reserves.
	hasArrival bool

	// turnIndex is its index in the step that is being planned, plus one.
	turnIndex int
	// withheld has the slots that it released while planned with a backlog. It cannot ask for them until
	// its step finishes, and another endpoint could keep them for a whole timeout.
	withheld             []Grant
	isPolledWhilePlanned bool

	failureCount        int
	retryDelay, retryAt time.Duration

	// resultSequence dates its oldest result, and stepSequence the finish of its latest step.
	resultSequence, stepSequence                 uint64
	queuePosition, resultPosition, retryPosition int
}

// computeDemand returns how many attempts it is expected to start.
func (e *endpoint) computeDemand() int { return min(e.dueCount, e.capacity+e.resultCount) }

// isQueued reports whether it waits for a slot.
func (e *endpoint) isQueued() bool { return e.state == waiting && e.computeDemand() > 0 }

// isContending reports whether others must leave it a share. A backlog counts during its step too.
func (e *endpoint) isContending() bool {
	return e.class != timingOut && (e.isQueued() || e.state == planned && e.hasBacklog)
}

func (e *endpoint) isAbandoned() bool {
	return e.state == backingOff && e.retryAt == never
}

// update applies change to e, and then corrects its state, the counts and the queues. Each change to an
// endpoint or to its tenant's account goes through it.
func (s *Scheduler) update(e *endpoint, change func()) {
	t := e.tenant
	s.addToCounts(e, -1)
	t.queues[e.class].setMember(e, false)

	change()
	e.changedAt = s.now
	if e.state == idle || e.state == waiting {
		e.state = idle
		if e.resultCount > 0 || e.computeDemand() > 0 {
			e.state = waiting
		}
	}

	if e.hasArrival && e.isQueued() {
		e.hasArrival = false
		s.nominateArrival(e)
	}
	s.addToCounts(e, 1)
	t.queues[e.class].setMember(e, e.isQueued())
	for c := range classCount {
		s.queues[c].setMember(t, t.queues[c].Len() > 0)
	}
	s.withResults.setMember(e, e.state == waiting && e.resultCount > 0)
	s.retries.setMember(e, e.state == backingOff && !e.isAbandoned())
}

func (s *Scheduler) addToCounts(e *endpoint, sign int) {
	if e.state == waiting {
		s.counts.results += sign * e.resultCount
		s.counts.demand += sign * e.computeDemand()
	}
	if e.isQueued() {
		s.counts.queuedEndpoints += sign
	}
	if e.isAbandoned() {
		s.counts.abandonedEndpoints += sign
	}
	if e.isContending() || e.heldCount > 0 {
		s.counts.activeTenants -= min(e.tenant.activeCount, 1)
		e.tenant.activeCount += sign
		s.counts.activeTenants += min(e.tenant.activeCount, 1)
	}
	if !e.isContending() {
		return
	}
	if e.class == responsive && e.state == planned {
		s.counts.plannedResponsiveBacklogs += sign
	}
	s.counts.contendingTenants -= min(e.tenant.contenderCount, 1)
	e.tenant.contenderCount += sign
	s.counts.contendingTenants += min(e.tenant.contenderCount, 1)
}

// setDueCount records news of due work. That overrides a capacity of zero, which only a step can confirm.
func (e *endpoint) setDueCount(dueCount int) {
	e.hasArrival = e.hasArrival || e.dueCount == 0 || e.capacity == 0
	e.dueCount = dueCount
	e.capacity = max(e.capacity, 1)
}

// AddDelivery records that one more delivery is committed and due.
func (s *Scheduler) AddDelivery(key EndpointKey, tenant string, bodyBytes int, now time.Duration) {
	s.advanceTo(now)
	e := s.getOrAddEndpoint(key, tenant)
	s.update(e, func() {
		if e.dueCount == 0 {
			e.bodyBytes = bodyBytes
		}
		e.setDueCount(e.dueCount + 1)
	})
}

// AddWakeup records that a poll found an endpoint due.
func (s *Scheduler) AddWakeup(key EndpointKey, tenant string, poll PollID, now time.Duration) {
	s.advanceTo(now)
	e := s.getOrAddEndpoint(key, tenant)
	switch {
	case e.computeDemand() > 0 && e.state != planned:
	case e.state == planned: // Its step may clear that wake time.
		e.isPolledWhilePlanned = true
	case e.stepSequence > uint64(poll): // Its step may have cleared it.
		s.needsPoll = true
	default:
		s.update(e, func() { e.setDueCount(max(e.dueCount, e.lastStartCount, 1)) })
	}
}

// AddResults records that an endpoint has count more results to store.
func (s *Scheduler) AddResults(key EndpointKey, tenant string, count int, now time.Duration) {
	s.advanceTo(now)
	e := s.getOrAddEndpoint(key, tenant)
	s.update(e, func() {
		if e.resultCount == 0 {
			e.resultSequence = s.takeSequence()
		}
		e.resultCount += count
	})
}

// Ending is how an attempt ended.
type Ending uint8

// The endings of an attempt.
const (
	Responded   Ending = iota // with a status or an error, before the timeout
	TimedOut                  // at the timeout
	Interrupted               // by a local error, or before it was made
)

// Release frees the slots of an attempt that has ended, and charges their time.
func (s *Scheduler) Release(grant Grant, ending Ending, now time.Duration) {
	s.advanceTo(now)
	e := grant.endpoint
	s.update(e, func() {
		e.lastDuration = now - grant.grantedAt
		for _, a := range [...]*account{&e.account, &e.tenant.account, &s.total} {
			a.usedTime += time.Duration(grant.slotCount) * e.lastDuration
		}
		switch ending {
		case Interrupted:
		case Responded:
			e.class = responsive
			e.respondedAt = now
		case TimedOut:
			e.class = max(e.class, unknown)
			// One that was responsive gets a reserved attempt to show that it still is, even with a backlog.
			e.hasArrival = e.hasArrival || grant.class == responsive
		}
		if e.state == planned && e.hasBacklog {
			e.withheld = append(e.withheld, grant)
		} else {
			s.freeSlots(grant)
		}
	})
}

// becomePlanned moves the results of e to its turn.
func (s *Scheduler) becomePlanned(turn *Turn) {
	e := turn.endpoint
	if e.state == planned {
		return
	}
	s.update(e, func() {
		turn.dueCount = e.dueCount
		e.state = planned
		e.resultCount = 0
		e.turnIndex = 0
	})
}

// finishTurn takes a planned endpoint to its next state.
func (s *Scheduler) finishTurn(turn *Turn, mayDefer bool) {
	e := turn.endpoint
	s.update(e, func() {
		s.freeSlots(turn.Grant)
		for _, grant := range e.withheld {
			s.freeSlots(grant)
		}
		e.withheld = e.withheld[:0]
		e.state = idle
		e.stepSequence = s.takeSequence()
		switch turn.Outcome.Status {
		case Committed:
			s.applyCommit(turn, mayDefer)
		case Skipped:
			e.failureCount = 0
			e.dueCount = 0
			e.hasBacklog = false
		case Failed:
			s.applyFailure(turn)
		}
	})
	if e.isPolledWhilePlanned && turn.Outcome.Status == Committed && e.computeDemand()+e.resultCount == 0 {
		s.needsPoll = true
	}
	e.isPolledWhilePlanned = false
}

func (s *Scheduler) applyCommit(turn *Turn, mayDefer bool) {
	e := turn.endpoint
	outcome := &turn.Outcome
	e.failureCount = 0
	e.capacity = outcome.Capacity
	e.hasBacklog = outcome.HasBacklog
	e.lastStartCount = outcome.StartCount
	if outcome.KeepsTimingOut {
		e.class = timingOut
	} else if e.class == timingOut {
		e.class = unknown
	}
	if outcome.NeedsCleanup && !e.needsCleanup {
		e.needsCleanup = true
		s.awaitingCleanup = append(s.awaitingCleanup, e)
	}
	if outcome.HasBacklog {
		e.dueCount = max(e.dueCount-outcome.StartCount, backlogGrowth*outcome.StartCount, 1)
		e.bodyBytes = outcome.NextBodyBytes
		if turn.Grant.pool != nil {
			s.nominateContinuation(e)
		}
		return
	}
	// What was published during the step may have come too late for it.
	e.dueCount -= turn.dueCount
	e.hasArrival = e.dueCount > 0
	if e.hasArrival {
		e.capacity = max(e.capacity, 1)
	}
	if mayDefer && !e.needsCleanup {
		s.becomeDeferred(e)
	}
}

// applyFailure retries e. It may be the cause of the error, as when its row is corrupt, so after
// isolateAfterFailures it gets steps of its own, at growing intervals.
func (s *Scheduler) applyFailure(turn *Turn) {
	e := turn.endpoint
	e.failureCount++
	e.resultCount += turn.Outcome.UnstoredCount
	e.setDueCount(max(e.dueCount, 1))
	if e.failureCount < isolateAfterFailures {
		return
	}
	e.state = backingOff
	e.retryDelay = min(2*e.retryDelay, maxRetryDelay)
	if e.failureCount == isolateAfterFailures {
		e.retryDelay = MinRetryDelay
	}
	e.retryAt = s.now + e.retryDelay
	if e.failureCount >= abandonAfterFailures && (s.config.IsFinite || s.isStopping) {
		e.retryAt = never
	}
}

func (s *Scheduler) becomeDeferred(e *endpoint) {
	if len(s.deferred) == 0 {
		s.batching.deferredAt = s.now
	}
	e.state = deferred
	s.deferred = append(s.deferred, e)
}

func (s *Scheduler) resumeDeferred() {
	for _, e := range s.deferred {
		s.update(e, func() { e.state = idle })
	}
	s.deferred = s.deferred[:0]
}
