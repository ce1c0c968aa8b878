package dispatch

import (
	"bytes"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// computeCapacity returns how many attempts the endpoint's limits allow to start at once.
func (e *lockedEndpoint) computeCapacity() int {
	limits := e.rules.Limits()
	return max(min(limits.MaxInFlight-len(e.row.Dispatch.Claims), limits.Burst), 0)
}

func (e *lockedEndpoint) keepsTimingOut() bool {
	failingSince := e.row.State.FailingSince
	if e.row.Dispatch.Responsive || failingSince.IsZero() {
		return false
	}
	return e.row.Dispatch.Activity.LastFailureAt.Sub(failingSince) >= scheduler.TimingOutAfter*e.rules.Limits().Timeout
}

// claimAttempts uses each endpoint's grant, as far as its queue and its rules allow.
func (t *transaction) claimAttempts() {
	p := t.plan
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		if endpoint.keepsTimingOut() && !endpoint.turn.Grant.IsForTimingOut() {
			continue // The scheduler did not know that, and will queue it with the others that do.
		}
		for t.claimNextDelivery(endpoint) {
			endpoint.turn.Outcome.StartCount++
			p.hasProgress = true
		}
	}
	p.commit.StartedCount = len(p.started)
}

// claimNextDelivery reports whether it started an attempt.
func (t *transaction) claimNextDelivery(endpoint *lockedEndpoint) bool {
	delivery, startAt := t.peekNextDelivery(endpoint)
	if delivery == nil || startAt.After(t.dueCutoff) {
		return false
	}
	grant, ok := endpoint.turn.Grant.Split(delivery.BodyBytes)
	if !ok {
		return false
	}
	row := endpoint.row
	limits := endpoint.rules.Limits()
	stake, _ := endpoint.rules.Start(row, delivery, t.now)
	row.Dispatch.LastClaim++
	row.Dispatch.RateLimitTime = limits.consumeToken(row.Dispatch.RateLimitTime, t.now)
	claim := store.Claim{
		Number: row.Dispatch.LastClaim, Event: delivery.Key.Event, Position: getPosition(delivery), Token: t.plan.token, Stake: stake,
		Start: t.now, Expires: microtime.AddRoundedUp(t.now, limits.Lease), Resume: delivery.State.Resume,
	}
	row.Dispatch.Claims = append(row.Dispatch.Claims, claim)
	attempt := t.plan.buffers.takeAttempt()
	*attempt = Attempt{Delivery: *delivery, Claim: claim, EndpointID: row.ID, Tenant: row.Tenant, rules: endpoint.rules, grant: grant}
	t.plan.started = append(t.plan.started, attempt)
	endpoint.popQueue()
	return true
}

// peekNextDelivery returns the endpoint's next delivery and its earliest start. It returns nil if
// there is none, or if that must wait for a result.
func (t *transaction) peekNextDelivery(endpoint *lockedEndpoint) (*store.Delivery, time.Time) {
	state := &endpoint.row.Dispatch
	limits := endpoint.rules.Limits()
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
	if !delivery.State.Due.After(t.dueCutoff) {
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
	if t.err != nil || len(t.plan.started) == 0 {
		return
	}
	attempts := slices.Clone(t.plan.started)
	slices.SortFunc(attempts, func(a, b *Attempt) int { return a.Claim.Event.Compare(b.Claim.Event) })
	keys := make([]store.Key, len(attempts))
	for i, attempt := range attempts {
		keys[i] = attempt.Claim.Event
	}
	t.tx.LoadEvents(slices.Compact(keys), func(event store.Event) { assignEvent(attempts, event) })
}

// assignEvent gives event to each attempt of it. attempts is sorted by event.
func assignEvent(attempts []*Attempt, event store.Event) {
	first, _ := slices.BinarySearchFunc(attempts, event.Key, func(attempt *Attempt, key store.Key) int { return attempt.Claim.Event.Compare(key) })
	for i, attempt := range attempts[first:] {
		if attempt.Claim.Event != event.Key {
			break
		}
		attempt.isEventLoaded = true
		attempt.EventID = event.ID
		attempt.EventType = event.Type
		attempt.EventAttributes = event.Attributes
		attempt.Body = event.Body
		if i > 0 {
			attempt.Body = bytes.Clone(event.Body) // A Sender may write to it.
		}
	}
}
