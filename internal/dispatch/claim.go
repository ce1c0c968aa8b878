package dispatch

import (
	"bytes"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// tenantGroup is one tenant's endpoints in a transaction that may still start an attempt.
type tenantGroup struct {
	endpoints []*lockedEndpoint
	// The next start goes to the first endpoint from index on that has at most inFlightLimit in flight.
	index, inFlightLimit int
}

// groupByTenant puts the endpoints that have been waiting before those that have results, and orders
// the tenants by their first endpoint.
func (t *transaction) groupByTenant() {
	b := &t.plan.buffers
	if b.groupIndexes == nil {
		b.groupIndexes = map[string]int{}
	}
	clear(b.groupIndexes)
	b.groups = b.groups[:0]
	for _, hasResults := range [...]bool{false, true} {
		for i := range t.endpoints {
			endpoint := &t.endpoints[i]
			if (endpoint.resultCount > 0) != hasResults {
				continue
			}
			index, ok := b.groupIndexes[endpoint.row.Tenant]
			if !ok {
				index = len(b.groups)
				b.groups = slices.Grow(b.groups, 1)[:index+1]
				b.groups[index] = tenantGroup{endpoints: b.groups[index].endpoints[:0]}
				if len(t.endpoints) > 1 {
					b.groupIndexes[endpoint.row.Tenant] = index
				}
			}
			endpoint.groupIndex, b.groups[index].endpoints = index, append(b.groups[index].endpoints, endpoint)
		}
	}
}

// computeEvenShare divides the plan's starts among its tenants, and then among a tenant's endpoints.
func (t *transaction) computeEvenShare(endpoint *lockedEndpoint) int {
	groups := t.plan.buffers.groups
	parts := len(groups) * len(groups[endpoint.groupIndex].endpoints)
	return (t.plan.maxStarts + parts - 1) / parts
}

// claimAttempts offers the starts to the tenants in rotation.
func (t *transaction) claimAttempts() {
	p := t.plan
	for i := range p.endpoints {
		t.service.limiter.release(&p.endpoints[i].heldSlot)
	}
	for claimed := true; claimed; {
		claimed = false
		for i := 0; i < len(p.buffers.groups) && len(p.started) < p.maxStarts; i++ {
			claimed = t.claimForTenant(&p.buffers.groups[i]) || claimed
		}
	}
	p.report.Started = len(p.started)
	p.progress = p.progress || len(p.started) > 0
}

// claimForTenant starts one attempt if it can, at the endpoint that has the fewest in flight.
func (t *transaction) claimForTenant(group *tenantGroup) bool {
	for len(group.endpoints) > 0 {
		if group.index == len(group.endpoints) {
			group.index, group.inFlightLimit = 0, group.inFlightLimit+1
		}
		switch endpoint := group.endpoints[group.index]; {
		case len(endpoint.queue) > 0 && len(endpoint.row.Dispatch.Claims) > group.inFlightLimit:
			group.index++
		case t.claimNextDelivery(endpoint):
			group.index++
			return true
		default:
			group.endpoints = slices.Delete(group.endpoints, group.index, group.index+1)
		}
	}
	return false
}

// claimNextDelivery reports whether the rules allowed a start and the limiter a slot.
func (t *transaction) claimNextDelivery(endpoint *lockedEndpoint) bool {
	p, planned := t.plan, endpoint.planned
	if planned.startedCount >= endpoint.startLimit {
		return false
	}
	delivery, startAt := t.peekNextDelivery(endpoint)
	if delivery == nil || startAt.After(p.dueCutoff) {
		return false
	}
	request := t.buildSlotRequest(endpoint, delivery.BodyBytes)
	request.unrestricted = p.options.useReservedSlots
	acquired, ok := t.service.limiter.tryAcquire(request, t.now)
	if !ok {
		return false
	}
	state, limits := &endpoint.row.Dispatch, endpoint.rules.GetLimits()
	stake, _ := endpoint.rules.Start(endpoint.row, delivery, t.now)
	state.LastClaim++
	state.RateLimitTime = limits.consumeToken(state.RateLimitTime, t.now)
	claim := store.Claim{
		Number: state.LastClaim, Event: delivery.Key.Event, Position: getPosition(delivery), Token: p.token, Stake: stake,
		Start: t.now, Expires: microtime.AddRoundedUp(t.now, limits.Lease), Resume: delivery.State.Resume,
	}
	state.Claims = append(state.Claims, claim)
	attempt := t.service.newAttempt()
	attempt.Delivery, attempt.Claim, attempt.entry, attempt.rules, attempt.slot = *delivery, claim, planned.entry, endpoint.rules, acquired
	p.started = append(p.started, attempt)
	planned.startedCount++
	endpoint.popQueue()
	return true
}

func (t *transaction) buildSlotRequest(endpoint *lockedEndpoint, bodyBytes int) slotRequest {
	return slotRequest{
		tenant: endpoint.row.Tenant, class: classifyEndpoint(&endpoint.row.Dispatch, t.now, t.lastHangStart), bodyBytes: bodyBytes,
		busy: endpoint.planned.busy || endpoint.planned.startedCount > 0,
	}
}

// peekNextDelivery returns the endpoint's next delivery and its earliest start. It returns nil if
// there is none, or if that must wait for a result.
func (t *transaction) peekNextDelivery(endpoint *lockedEndpoint) (*store.Delivery, time.Time) {
	state, limits := &endpoint.row.Dispatch, endpoint.rules.GetLimits()
	if len(endpoint.queue) == 0 || len(state.Claims) >= limits.MaxInFlight {
		return nil, time.Time{}
	}
	delivery := &endpoint.queue[0]
	for i := range state.Claims {
		// If that extra attempt fails, its delivery is due again before this one.
		if microtime.IsDue(state.Claims[i].Resume, delivery.State.Due) {
			return nil, time.Time{}
		}
	}
	if !delivery.State.Due.After(t.plan.dueCutoff) {
		stake, ok := endpoint.rules.Start(endpoint.row, delivery, t.now)
		if !ok {
			return nil, time.Time{}
		}
		endpoint.rules.CancelStart(&endpoint.row.State, stake)
	}
	return delivery, microtime.PickLatest(delivery.State.Due, limits.getNextAllowedTime(state.RateLimitTime))
}

// getNextAllowedTime returns when the rate limit allows a start, given that it is consumed up to
// consumedUntil.
func (l *Limits) getNextAllowedTime(consumedUntil time.Time) time.Time {
	if l.StartInterval == 0 || consumedUntil.IsZero() {
		return time.Time{}
	}
	return consumedUntil.Add(-time.Duration(l.Burst-1) * l.StartInterval)
}

// consumeToken returns consumedUntil after one more start at now.
func (l *Limits) consumeToken(consumedUntil, now time.Time) time.Time {
	if l.StartInterval == 0 {
		return time.Time{}
	}
	return microtime.PickLatest(consumedUntil, now).Add(l.StartInterval)
}

// clampRateLimitTime corrects a consumedUntil that only a clock ahead of now can have produced.
func (l *Limits) clampRateLimitTime(consumedUntil, now time.Time) time.Time {
	if consumedUntil.IsZero() {
		return consumedUntil
	}
	return microtime.PickEarliest(consumedUntil, now.Add(time.Duration(l.Burst)*l.StartInterval))
}

// loadEvents has the store give each started attempt its event, by the end of the Update.
func (t *transaction) loadEvents() {
	b := &t.plan.buffers
	if t.err != nil || len(t.plan.started) == 0 {
		return
	}
	if b.attemptsByEvent == nil {
		b.attemptsByEvent = map[store.Key]*Attempt{}
	}
	for _, attempt := range t.plan.started {
		key := attempt.Claim.Event
		if attempt.nextOfEvent = b.attemptsByEvent[key]; attempt.nextOfEvent == nil {
			b.eventKeys = append(b.eventKeys, key)
		}
		b.attemptsByEvent[key] = attempt
	}
	t.tx.LoadEvents(b.eventKeys, t.receiveEvent)
}

// assignEvent gives event to each started attempt of it.
func (t *transaction) assignEvent(event store.Event) {
	for next := t.plan.buffers.attemptsByEvent[event.Key]; next != nil; {
		attempt := next
		next, attempt.nextOfEvent = attempt.nextOfEvent, nil
		attempt.EventID, attempt.EventType, attempt.EventAttributes, attempt.Body = event.ID, event.Type, event.Attributes, event.Body
		if attempt.eventLoaded = true; next != nil {
			attempt.Body = bytes.Clone(event.Body) // A Sender may write to it.
		}
	}
}
