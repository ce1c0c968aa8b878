package scheduler

import (
	"math"
	"time"
)

// pool is a number of slots, and the body bytes that they stand for.
type pool struct {
	size, heldCount int
	bytesPerSlot    int
	// maxSlotsPerAttempt lets the shared pool send a body that is larger than all of its bytes, alone.
	maxSlotsPerAttempt int
}

func newPool(size, bodyBytes, maxSlotsPerAttempt int) pool {
	return pool{size: size, bytesPerSlot: bodyBytes / max(size, 1), maxSlotsPerAttempt: maxSlotsPerAttempt}
}

// countSlots returns how many slots an attempt with such a body takes.
func (p *pool) countSlots(bodyBytes int) int {
	return min(max((bodyBytes+p.bytesPerSlot-1)/p.bytesPerSlot, 1), p.maxSlotsPerAttempt)
}

// reserve is a pool for the candidates that the shared pool has not served.
type reserve struct {
	pool
	// nominees become candidates at the next step, so that none expires before it was considered.
	nominees, candidates []candidate
	// Until windowEnd it keeps minFreeCount slots free. When thousands arrive together and then hang,
	// they take half of it, and the next arrival finds the other half.
	windowEnd    time.Duration
	minFreeCount int
}

// candidate is a tenant, or one of its endpoints, that may use a reserve.
type candidate struct {
	tenant *tenant
	// endpoint is nil in the tenant reserve.
	endpoint  *endpoint
	isArrival bool
	expiresAt time.Duration
}

// createPools divides the slots.
func (s *Scheduler) createPools() {
	slotCount := s.config.SlotCount
	var tenantSize, endpointSize int
	if !s.config.IsFinite && slotCount >= minSlotsForReserves {
		tenantSize = max(slotCount/tenantReserveDivisor, 1)
		endpointSize = max(slotCount/endpointReserveDivisor, 1)
		tenantSize += (slotCount - tenantSize - endpointSize) % 2 // The shared pool then has two equal halves.
	}
	sharedSize := slotCount - tenantSize - endpointSize
	s.shared = newPool(sharedSize, sharedBodyBytes, sharedSize)
	s.tenantReserve.pool = newPool(tenantSize, reserveBodyBytes, math.MaxInt)
	s.endpointReserve.pool = newPool(endpointSize, reserveBodyBytes, math.MaxInt)
}

func (s *Scheduler) countFreeSlots(p *pool) int {
	return max(min(p.size-p.heldCount, s.config.SlotCount-s.total.heldCount-s.otherSlotCount), 0)
}

// Grant is slots of one pool that an endpoint holds. The zero value has none. Its methods may be
// called beside the scheduler's, from the goroutine of a transaction.
type Grant struct {
	endpoint                *endpoint
	pool                    *pool
	class                   class
	slotCount, attemptCount int
	grantedAt               time.Duration
}

// AttemptCount returns for how many attempts it was made.
func (g *Grant) AttemptCount() int { return g.attemptCount }

// IsForTimingOut reports whether it counts toward the share of the endpoints that keep timing out.
func (g *Grant) IsForTimingOut() bool { return g.class == timingOut }

// Split removes the slots for one attempt, if it has enough. Pass the result to Scheduler.Release.
func (g *Grant) Split(bodyBytes int) (part Grant, ok bool) {
	if g.attemptCount == 0 {
		return Grant{}, false
	}
	part = *g
	part.attemptCount = 1
	part.slotCount = g.pool.countSlots(bodyBytes)
	if part.slotCount > g.slotCount {
		return Grant{}, false
	}
	g.attemptCount--
	g.slotCount -= part.slotCount
	return part, true
}

// addHeldSlots adds count, which may be negative, to each sum that includes the slots of grant.
func (s *Scheduler) addHeldSlots(grant *Grant, count int) {
	e := grant.endpoint
	grant.pool.heldCount += count
	e.heldCount += count
	e.tenant.heldCount += count
	s.total.heldCount += count
	switch grant.pool {
	case &s.shared:
		s.sharedByClass[grant.class] += count
	case &s.tenantReserve.pool:
		e.tenant.reservedCount += count
	case &s.endpointReserve.pool:
		e.reservedCount += count
	}
}

func (s *Scheduler) freeSlots(grant Grant) {
	if grant.slotCount == 0 {
		return
	}
	s.addHeldSlots(&grant, -grant.slotCount)
	if grant.pool != &s.shared {
		s.nominateContinuation(grant.endpoint)
	}
}
