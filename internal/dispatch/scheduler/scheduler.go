// Package scheduler decides which endpoints each transaction locks, and which of them gets each slot.
// It is a pure state machine: each call takes the time, as a duration that never decreases.
//
// A slot is the capacity for one attempt, and an attempt with a large body takes several. The cost of an
// attempt is its slot time. A slot cannot be taken back, so fairness also means leaving some free:
//
//  1. A free slot goes to the waiting tenant that has used the least slot time lately, and then to its
//     endpoint that has.
//  2. While another tenant contends, a tenant holds at most half of the shared pool. An endpoint contends
//     if it waits for a slot or has a backlog in a step, unless it keeps timing out.
//  3. Endpoints that keep timing out share a third of it, except in a Tick in which none contends. While a
//     responsive endpoint contends, they and the endpoints of unknown state share two fifths.
//  4. Two small reserves are for a tenant, and for an endpoint, whose work has just arrived and that is
//     below its equal share. It may continue there while it is below half of that share.
//
// allocate.go has those rules, endpoint.go the states of an endpoint, step.go the batching and limits.go
// the numbers. What a scheduler knows of due work is a cache of the store, which the next poll corrects.
package scheduler

import (
	"container/heap"
	"maps"
	"time"
)

// EndpointKey identifies an endpoint.
type EndpointKey int64

// Config is the configuration of a Scheduler.
type Config struct {
	SlotCount int
	// IsFinite means that no work arrives after the first poll, as in a Tick. Then no slot is kept free for
	// later work, no endpoint is deferred, and one whose steps keep failing is abandoned.
	IsFinite bool
}

// Scheduler is for one goroutine.
type Scheduler struct {
	config    Config
	now       time.Duration
	periodEnd time.Duration
	// lastSequence orders events. Of two accounts with equal usage, the one that was served earlier goes first.
	lastSequence uint64
	isStopping   bool
	needsPoll    bool

	endpoints map[EndpointKey]*endpoint
	tenants   map[string]*tenant
	total     account

	shared                         pool
	tenantReserve, endpointReserve reserve
	// sharedByClass counts the shared slots that each class holds.
	sharedByClass [classCount]int
	// otherSlotCount is what other schedulers hold of config.SlotCount.
	otherSlotCount int

	// queues has, for each class, the tenants that have a queued endpoint of it.
	queues        [classCount]priorityQueue[*tenant]
	endpointOrder *ordering[*endpoint] // of each tenant's queues
	// withResults has the waiting endpoints that have results, oldest first.
	withResults priorityQueue[*endpoint]
	// retries has the endpoints that are backing off, unless they are abandoned.
	retries                   priorityQueue[*endpoint]
	deferred, awaitingCleanup []*endpoint
	counts                    counts

	batching batching
}

// counts are sums over the endpoints.
type counts struct {
	queuedEndpoints, abandonedEndpoints int
	// results and demand are those of the waiting endpoints.
	results, demand                              int
	contendingTenants, plannedResponsiveBacklogs int
	// activeTenants have an endpoint that contends or holds a slot.
	activeTenants int
}

// account is the slot time of an endpoint, of a tenant or of all.
type account struct {
	// usedTime is that of the slots that were released. It halves each usagePeriod.
	usedTime time.Duration
	// heldCount is the slots that are granted or in flight, and reservedCount those of them that are from
	// the reserve for this kind of account.
	heldCount, reservedCount int
	sequence                 uint64
}

// computeUsage returns the slot time by which accounts are ordered.
func (a *account) computeUsage() time.Duration {
	return a.usedTime + time.Duration(a.heldCount)*usagePeriod
}

func (a *account) isBefore(other *account) bool {
	usage := a.computeUsage()
	otherUsage := other.computeUsage()
	return usage < otherUsage || usage == otherUsage && a.sequence < other.sequence
}

type tenant struct {
	account
	name                                       string
	endpointCount, activeCount, contenderCount int
	// queues has its queued endpoints, and positions are its own in Scheduler.queues.
	queues    [classCount]priorityQueue[*endpoint]
	positions [classCount]int
}

// New returns a scheduler with no endpoints, at time zero.
func New(config Config) *Scheduler {
	s := &Scheduler{config: config, periodEnd: usagePeriod, endpoints: map[EndpointKey]*endpoint{}, tenants: map[string]*tenant{}}
	s.createPools()
	for c := range classCount {
		s.queues[c].order = &ordering[*tenant]{
			isBefore:    func(a, b *tenant) bool { return a.isBefore(&b.account) },
			getPosition: func(t *tenant) *int { return &t.positions[c] },
		}
	}
	s.endpointOrder = &ordering[*endpoint]{
		isBefore:    func(a, b *endpoint) bool { return a.isBefore(&b.account) },
		getPosition: func(e *endpoint) *int { return &e.queuePosition },
	}
	s.withResults.order = &ordering[*endpoint]{
		isBefore:    func(a, b *endpoint) bool { return a.resultSequence < b.resultSequence },
		getPosition: func(e *endpoint) *int { return &e.resultPosition },
	}
	s.retries.order = &ordering[*endpoint]{
		isBefore: func(a, b *endpoint) bool {
			return a.retryAt < b.retryAt || a.retryAt == b.retryAt && a.stepSequence < b.stepSequence
		},
		getPosition: func(e *endpoint) *int { return &e.retryPosition },
	}
	return s
}

func (s *Scheduler) takeSequence() uint64 {
	s.lastSequence++
	return s.lastSequence
}

func (s *Scheduler) getOrAddEndpoint(key EndpointKey, tenantName string) *endpoint {
	if e := s.endpoints[key]; e != nil {
		return e
	}
	t := s.tenants[tenantName]
	if t == nil {
		t = &tenant{name: tenantName, account: account{sequence: s.takeSequence()}}
		for c := range classCount {
			t.queues[c].order = s.endpointOrder
		}
		s.tenants[tenantName] = t
	}
	t.endpointCount++
	e := &endpoint{key: key, tenant: t, class: unknown, capacity: maxInFlightGrowth, account: account{sequence: s.takeSequence()}}
	s.endpoints[key] = e
	return e
}

// advanceTo halves all usage for each usagePeriod that has ended, and forgets what has been idle for one.
func (s *Scheduler) advanceTo(now time.Duration) {
	s.now = now
	if now < s.periodEnd {
		return
	}
	periodCount := (now-s.periodEnd)/usagePeriod + 1
	s.periodEnd += periodCount * usagePeriod
	s.total.usedTime >>= periodCount
	maps.DeleteFunc(s.endpoints, func(_ EndpointKey, e *endpoint) bool {
		e.usedTime >>= periodCount
		isUnused := e.state == idle && e.heldCount == 0 && !e.needsCleanup && now-e.changedAt >= usagePeriod
		if isUnused {
			e.tenant.endpointCount--
		}
		return isUnused
	})
	maps.DeleteFunc(s.tenants, func(_ string, t *tenant) bool {
		t.usedTime >>= periodCount
		for c := range classCount {
			heap.Init(&t.queues[c])
		}
		return t.endpointCount == 0
	})
	for c := range classCount {
		heap.Init(&s.queues[c])
	}
}

// HeldSlotCount returns the slots that are granted or in flight.
func (s *Scheduler) HeldSlotCount() int { return s.total.heldCount }

// QueuedCount returns the number of endpoints that wait for a slot.
func (s *Scheduler) QueuedCount() int { return s.counts.queuedEndpoints }

// AbandonedCount returns the number of endpoints whose steps kept failing, and that get no other.
func (s *Scheduler) AbandonedCount() int { return s.counts.abandonedEndpoints }

// NeedsPoll reports whether the store may have a due endpoint that the scheduler lacks.
func (s *Scheduler) NeedsPoll() bool { return s.needsPoll }

// RequestPoll makes NeedsPoll true.
func (s *Scheduler) RequestPoll() { s.needsPoll = true }

// PollID dates a poll, whose result can predate the steps that finish after its start.
type PollID uint64

// BeginPoll makes NeedsPoll false.
func (s *Scheduler) BeginPoll() PollID {
	s.needsPoll = false
	return PollID(s.takeSequence())
}
