package scheduler

import (
	"math"
	"slices"
	"time"
)

// grantSlots gives e slots of p for attemptCount more attempts in step. No other function grants any.
func (s *Scheduler) grantSlots(step *Step, e *endpoint, p *pool, attemptCount int) *Turn {
	turn := step.getOrAddTurn(e)
	grant := &turn.Grant
	if grant.pool == nil {
		*grant = Grant{endpoint: e, pool: p, class: e.class, grantedAt: s.now}
	}
	slotCount := attemptCount * p.countSlots(e.bodyBytes)
	grant.attemptCount += attemptCount
	grant.slotCount += slotCount
	s.update(e, func() {
		s.addHeldSlots(grant, slotCount)
		e.sequence = s.takeSequence()
		e.tenant.sequence = e.sequence
	})
	return turn
}

// allocateShared grants shared slots for up to budget attempts, one turn at a time.
func (s *Scheduler) allocateShared(step *Step, budget int) {
	// Demand is an estimate, so a turn is at least an even part of what the step can start.
	evenPart := min(budget, s.countFreeSlots(&s.shared)) / max(s.counts.queuedEndpoints, 1)
	maxTurnCount := len(step.Turns) + maxEndpointsPerPhase
	for budget > 0 {
		e := s.selectEndpoint()
		if e == nil || e.turnIndex == 0 && len(step.Turns) == maxTurnCount {
			break
		}
		// If its body needs more slots than are free, all wait, so that small bodies do not starve it.
		freeCount := s.countFreeSlots(&s.shared) / s.shared.countSlots(e.bodyBytes)
		if freeCount == 0 {
			break
		}
		if e.turnIndex == 0 {
			budget += e.resultCount
		}
		demand := min(max(e.dueCount, evenPart), e.capacity+e.resultCount)
		unmetDemand := demand - step.getOrAddTurn(e).Grant.attemptCount
		turnLength := max(e.computeTurnLength(), evenPart)
		attemptCount := min(unmetDemand, turnLength, budget, freeCount, s.computeTenantHeadroom(e), s.computeClassHeadroom(e))
		budget -= attemptCount
		turn := s.grantSlots(step, e, &s.shared, attemptCount)
		if attemptCount == unmetDemand {
			s.becomePlanned(turn)
		}
	}
	s.planGrantedTurns(step)
}

// computeTurnLength returns how many attempts of e are expected to use turnSlotTime.
func (e *endpoint) computeTurnLength() int {
	if e.class != responsive {
		return 1
	}
	return max(int(turnSlotTime/max(e.lastDuration, 1)), 1)
}

// planGrantedTurns ends a phase, so that each grant is from one pool.
func (s *Scheduler) planGrantedTurns(step *Step) {
	for i := range step.Turns {
		if step.Turns[i].Grant.pool != nil {
			s.becomePlanned(&step.Turns[i])
		}
	}
}

// selectEndpoint is rule 1. It returns the first queued endpoint that rules 2 and 3 allow a shared slot, or nil.
func (s *Scheduler) selectEndpoint() *endpoint {
	for {
		var first *endpoint
		for c := range classCount {
			t, found := s.selectTenant(c)
			if found && s.computeClassHeadroom(t.queues[c].items[0]) > 0 {
				first = pickFirst(first, t.queues[c].items[0])
			}
		}
		if first == nil || !first.hasStaleResponse(s.now) {
			return first
		}
		s.update(first, func() { first.class = unknown })
	}
}

// selectTenant returns the first tenant that has a queued endpoint of class c, and that rule 2 allows a slot.
func (s *Scheduler) selectTenant(c class) (first *tenant, found bool) {
	return s.queues[c].findFirst(func(t *tenant) bool { return s.computeTenantHeadroom(t.queues[c].items[0]) > 0 })
}

// hasResponsiveContender ignores an endpoint whose tenant has its half, since that could use no slot that is kept free.
func (s *Scheduler) hasResponsiveContender() bool {
	_, found := s.selectTenant(responsive)
	return found || s.counts.plannedResponsiveBacklogs > 0
}

// pickFirst orders two endpoints by rule 1. a may be nil.
func pickFirst(a, b *endpoint) *endpoint {
	switch {
	case a == nil:
		return b
	case a.tenant == b.tenant && a.isBefore(&b.account):
		return a
	case a.tenant.isBefore(&b.tenant.account):
		return a
	}
	return b
}

// hasStaleResponse reports whether e no longer counts as responsive. With a backlog it does, since it
// was the lack of a slot that kept it from responding again.
func (e *endpoint) hasStaleResponse(now time.Duration) bool {
	return e.class == responsive && !e.hasBacklog && now-e.respondedAt >= usagePeriod
}

// computeTenantHeadroom is rule 2. It returns how many more attempts of e its tenant may start.
func (s *Scheduler) computeTenantHeadroom(e *endpoint) int {
	otherTenantCount := s.counts.contendingTenants - min(e.tenant.contenderCount, 1)
	if otherTenantCount == 0 {
		return math.MaxInt
	}
	return s.computeHeadroom(e, e.tenant.heldCount, tenantPercent)
}

// computeClassHeadroom is rule 3. It returns how many more attempts of e its class may start.
func (s *Scheduler) computeClassHeadroom(e *endpoint) int {
	headroom := math.MaxInt
	if e.class != responsive && s.hasResponsiveContender() {
		headroom = s.computeHeadroom(e, s.sharedByClass[unknown]+s.sharedByClass[timingOut], unresponsivePercent)
	}
	mayOthersNeedSlots := !s.config.IsFinite || s.counts.contendingTenants > 0
	if e.class == timingOut && mayOthersNeedSlots {
		headroom = min(headroom, s.computeHeadroom(e, s.sharedByClass[timingOut], timingOutPercent))
	}
	return headroom
}

// computeHeadroom returns how many attempts of e fit beside heldCount in a part of the shared pool. One always fits alone.
func (s *Scheduler) computeHeadroom(e *endpoint, heldCount, percent int) int {
	attemptCount := (s.shared.size*percent/100 - heldCount) / s.shared.countSlots(e.bodyBytes)
	if heldCount == 0 {
		return max(attemptCount, 1)
	}
	return max(attemptCount, 0)
}

// nominateArrival offers the reserves an endpoint that had no due work, and its tenant if that had none either.
// Backlogs are not nominated: each of thousands would at times be below its share, and they would fill the reserves.
func (s *Scheduler) nominateArrival(e *endpoint) {
	s.endpointReserve.nominate(candidate{tenant: e.tenant, endpoint: e, isArrival: true})
	if e.tenant.selectForReserve() == nil {
		s.tenantReserve.nominate(candidate{tenant: e.tenant, isArrival: true})
	}
}

// nominateContinuation lets e and its tenant go on with work that one grant did not cover.
func (s *Scheduler) nominateContinuation(e *endpoint) {
	s.endpointReserve.nominate(candidate{tenant: e.tenant, endpoint: e})
	s.tenantReserve.nominate(candidate{tenant: e.tenant})
}

func (r *reserve) nominate(c candidate) {
	if r.size > 0 && len(r.nominees) < MaxNotifications {
		r.nominees = append(r.nominees, c)
	}
}

// selectForReserve returns the first queued endpoint of t that is not timing out, or nil.
func (t *tenant) selectForReserve() (first *endpoint) {
	for c := range timingOut {
		if t.queues[c].Len() > 0 {
			first = pickFirst(first, t.queues[c].items[0])
		}
	}
	return first
}

// selectEndpoint returns the endpoint that would use a reserved slot of c, or nil.
func (c *candidate) selectEndpoint() *endpoint {
	switch {
	case c.endpoint == nil:
		return c.tenant.selectForReserve()
	case c.endpoint.isQueued() && c.endpoint.class != timingOut:
		return c.endpoint
	}
	return nil
}

func (c *candidate) getAccount() *account {
	if c.endpoint == nil {
		return &c.tenant.account
	}
	return &c.endpoint.account
}

// isBelowEqualShare compares a tenant with all that are active, or an endpoint with those of its tenant. An
// arrival is allowed one slot more, since a share can be less than one. A continuation needs to be under half.
func (s *Scheduler) isBelowEqualShare(c *candidate) bool {
	share := s.total.computeUsage() / time.Duration(s.counts.activeTenants+1)
	if c.endpoint != nil {
		share = c.tenant.computeUsage() / time.Duration(c.tenant.activeCount+1)
	}
	if c.isArrival {
		return c.getAccount().computeUsage() <= share+usagePeriod
	}
	return c.getAccount().computeUsage() < share/continuationDivisor
}

// allocateReserve is rule 4. It serves the candidates of r in the order of their nomination.
func (s *Scheduler) allocateReserve(step *Step, r *reserve) {
	for _, c := range r.nominees {
		c.expiresAt = s.now + reserveWindow
		r.candidates = append(r.candidates, c)
	}
	r.nominees = r.nominees[:0]
	doneCount := 0
	for doneCount < len(r.candidates) && s.serveCandidate(step, r, &r.candidates[doneCount]) {
		doneCount++
	}
	r.candidates = slices.Delete(r.candidates, 0, doneCount)
	s.planGrantedTurns(step)
}

// serveCandidate grants c slots until it holds as many as are free. It returns false if c must wait for the next window.
func (s *Scheduler) serveCandidate(step *Step, r *reserve, c *candidate) (isDone bool) {
	if s.now >= c.expiresAt || c.selectEndpoint() == nil {
		return true
	}
	// An arrival that holds nothing gets one attempt whatever it has used, such as in a few timeouts at once.
	isBelowShare := s.isBelowEqualShare(c)
	isEligible := func() bool { return isBelowShare || c.isArrival && c.getAccount().heldCount == 0 }
	if !isEligible() {
		return true
	}
	if s.now >= r.windowEnd {
		r.windowEnd = s.now + reserveWindow
		r.minFreeCount = s.countFreeSlots(&r.pool) / reserveWindowDivisor
	}
	for e := c.selectEndpoint(); e != nil && isEligible(); e = c.selectEndpoint() {
		freeCount := s.countFreeSlots(&r.pool)
		if freeCount <= r.minFreeCount {
			return false
		}
		if freeCount < r.countSlots(e.bodyBytes) || freeCount <= c.getAccount().reservedCount {
			break
		}
		turn := s.grantSlots(step, e, &r.pool, 1)
		if turn.Grant.attemptCount == e.computeDemand() {
			s.becomePlanned(turn)
		}
	}
	return true
}
