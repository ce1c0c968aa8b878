package dispatch

import (
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// removeClaim reports whether the endpoint still had claim.
func (e *lockedEndpoint) removeClaim(claim *store.Claim) bool {
	claims := e.row.Dispatch.Claims
	for i := range claims {
		if claims[i].Number != claim.Number || claims[i].Token != claim.Token {
			continue
		}
		if i < len(claims)/2 { // Results mostly come in the order of the claims, so few move.
			copy(claims[1:], claims[:i])
			e.row.Dispatch.Claims = claims[1:]
		} else {
			e.row.Dispatch.Claims = slices.Delete(claims, i, i+1)
		}
		return true
	}
	return false
}

// releaseUnconfirmedClaims removes claims whose attempts were never made. One from before a disable
// is left to expire, which fails its delivery.
func (t *transaction) releaseUnconfirmedClaims() {
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		for _, attempt := range endpoint.work.unconfirmedClaims {
			claim := &attempt.Claim
			isReleased := claim.Stake.Epoch == endpoint.row.State.Epoch && endpoint.removeClaim(claim)
			attempt.isClaimAbsent = !isReleased
			if isReleased {
				endpoint.rules.CancelStart(&endpoint.row.State, claim.Stake)
				endpoint.rewindCursor(claim.Position)
			}
			t.plan.hasProgress = true
		}
	}
}

// applyResults applies results one at a time. A result whose claim is gone is late, or was stored by
// a commit that reported an error. It goes only to the attempt log, which ignores a duplicate.
func (t *transaction) applyResults() {
	resultCount := 0
	for i := range t.endpoints {
		resultCount += len(t.endpoints[i].work.results)
	}
	t.changes.Deliveries = reuseBuffer(&t.plan.buffers.deliveries, resultCount)
	t.changes.Attempts = reuseBuffer(&t.plan.buffers.logEntries, resultCount)
	t.plan.hasProgress = t.plan.hasProgress || resultCount > 0

	var late []endpointAttempt
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		for _, attempt := range endpoint.work.results {
			switch {
			case endpoint.isDeleted():
			case endpoint.removeClaim(&attempt.Claim):
				t.finishAttempt(endpoint, attempt)
			case endpoint.reserveClaimNumber(&attempt.Claim):
			default:
				late = append(late, endpointAttempt{endpoint, attempt})
			}
		}
	}
	deliveries := t.readDeliveries(listDeliveryKeys(late))
	for _, result := range late {
		if _, exists := deliveries[result.attempt.Delivery.Key]; exists { // A pruned delivery has no log.
			entry := newLogEntry(result.attempt)
			entry.Late = true
			t.logAttempt(result.attempt, entry)
		}
	}
}

// reserveClaimNumber handles a claim that the database has lost, as in an asynchronous failover. Its
// number must not key a second entry of the delivery's log. It reports whether that can no longer be
// prevented, other than by leaving this result out.
func (e *lockedEndpoint) reserveClaimNumber(claim *store.Claim) (isReused bool) {
	state := &e.row.Dispatch
	state.LastClaim = max(state.LastClaim, claim.Number)
	return slices.ContainsFunc(state.Claims, func(other store.Claim) bool { return other.Number == claim.Number && other.Event == claim.Event })
}

type endpointAttempt struct {
	endpoint *lockedEndpoint
	attempt  *Attempt
}

// listDeliveryKeys returns each key once.
func listDeliveryKeys(attempts []endpointAttempt) (keys []store.DeliveryKey) {
	for _, a := range attempts {
		keys = append(keys, a.attempt.Delivery.Key)
	}
	slices.SortFunc(keys, store.DeliveryKey.Compare)
	return slices.Compact(keys)
}

// expireLeases finishes the attempts whose leases have expired, as lost.
func (t *transaction) expireLeases() {
	var lost []endpointAttempt
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		for j := range endpoint.row.Dispatch.Claims {
			claim := &endpoint.row.Dispatch.Claims[j]
			if claim.Expires.After(t.dueCutoff) || t.extendOwnLeaseOnce(endpoint, claim) {
				continue
			}
			key := store.DeliveryKey{Event: claim.Event, Endpoint: endpoint.row.Key}
			attempt := &Attempt{Delivery: store.Delivery{Key: key}, Claim: *claim, EndpointID: endpoint.row.ID, Tenant: endpoint.row.Tenant, isClaimLost: true}
			lost = append(lost, endpointAttempt{endpoint, attempt})
		}
	}
	deliveries := t.readDeliveries(listDeliveryKeys(lost))
	for _, expired := range lost {
		endpoint := expired.endpoint
		attempt := expired.attempt
		endpoint.removeClaim(&attempt.Claim)
		t.plan.hasProgress = true
		delivery, exists := deliveries[attempt.Delivery.Key]
		if !exists {
			endpoint.rules.CancelStart(&endpoint.row.State, attempt.Claim.Stake)
			continue
		}
		attempt.Delivery = delivery
		attempt.Result = endpoint.rules.Interrupt(attempt, ErrClaimLost)
		attempt.Result.Start = attempt.Claim.Start
		attempt.Result.End = t.now
		t.finishAttempt(endpoint, attempt)
	}
}

// extendOwnLeaseOnce extends an expired claim by 1 second if this dispatcher made it and has not
// extended it before, and reports whether it did. After a jump of the clock or a pause of the
// process, such an attempt has timed out and its result is about to arrive.
func (t *transaction) extendOwnLeaseOnce(endpoint *lockedEndpoint, claim *store.Claim) bool {
	if claim.Token>>32 != t.plan.token>>32 || claim.Expires.After(microtime.AddRoundedUp(claim.Start, endpoint.rules.Limits().Lease)) {
		return false
	}
	claim.Expires = t.now.Add(time.Second)
	return true
}

// finishAttempt applies the result of an attempt whose claim was just removed.
func (t *transaction) finishAttempt(endpoint *lockedEndpoint, attempt *Attempt) {
	result := &attempt.Result
	t.changes.Deliveries = append(t.changes.Deliveries, attempt.Delivery)
	delivery := &t.changes.Deliveries[len(t.changes.Deliveries)-1]
	delivery.LastAttemptAt = result.Start
	delivery.LastStatusCode = result.StatusCode
	action, cause := endpoint.rules.Finish(endpoint.row, delivery, attempt, t.now)
	t.addAuditEntry(endpoint, action, cause)
	setFinishTime(delivery, t.now)
	t.logAttempt(attempt, newLogEntry(attempt))
	t.trackDelivery(endpoint, delivery)
	if result.Ending != scheduler.Interrupted {
		endpoint.row.Dispatch.Responsive = result.Ending == scheduler.Responded
	}
}

// newLogEntry numbers an attempt in the log. A claim has two sequence numbers: one for its loss,
// and one for a result that may arrive even so.
func newLogEntry(attempt *Attempt) store.Attempt {
	result := &attempt.Result
	entry := store.Attempt{
		Delivery: attempt.Delivery.Key, Seq: 2*attempt.Claim.Number + 1, Number: attempt.Delivery.State.Attempts + 1,
		Start: result.Start, Duration: max(result.End.Sub(result.Start), 0), StatusCode: result.StatusCode,
		Response: result.Log.Response, Kind: result.Log.Kind, Error: result.Log.Error,
		Attributes: attributes.EncodeAttempt(attributes.Attempt{
			IsExtra: attempt.Delivery.State.Once || !attempt.Delivery.State.Resume.IsZero(), RetryAfter: result.RetryAfter, Headers: result.Log.ResponseHeaders,
		}),
	}
	if attempt.isClaimLost {
		entry.Seq--
	}
	return entry
}

func (t *transaction) logAttempt(attempt *Attempt, entry store.Attempt) {
	if !attempt.Result.Log.Omit {
		t.changes.Attempts = append(t.changes.Attempts, entry)
	}
	t.plan.commit.Attempts = append(t.plan.commit.Attempts, LoggedAttempt{attempt, entry})
}

// setFinishTime records at as the finish of delivery, or clears the finish of one that is pending.
func setFinishTime(delivery *store.Delivery, at time.Time) {
	delivery.FinishedAt = at
	if delivery.State.Status == store.StatusPending {
		delivery.FinishedAt = time.Time{}
	}
}

// saveDelivery replaces a delivery that is stored as pending, and has no claim.
func (t *transaction) saveDelivery(endpoint *lockedEndpoint, delivery *store.Delivery) {
	t.changes.Deliveries = append(t.changes.Deliveries, *delivery)
	t.trackDelivery(endpoint, delivery)
}

// trackDelivery must be called for each unclaimed delivery that is written.
func (t *transaction) trackDelivery(endpoint *lockedEndpoint, delivery *store.Delivery) {
	if delivery.State.Status == store.StatusPending {
		endpoint.rewindCursor(getPosition(delivery))
	} else {
		t.plan.commit.Finished = append(t.plan.commit.Finished, EndpointDelivery{delivery, endpoint.row.ID, endpoint.row.Tenant})
	}
}

// newEntryKey returns the key of an endpoint's audit or journal entry with the given number. It does not
// depend on the order in which endpoints are processed.
func (t *transaction) newEntryKey(endpoint store.EndpointKey, number int64) store.Key {
	const numberBits = 24
	return store.NewKey(t.now, uint64(endpoint)<<numberBits|uint64(number)%(1<<numberBits))
}

func (t *transaction) addAuditEntry(endpoint *lockedEndpoint, action, cause string) {
	if action == "" {
		return
	}
	row := endpoint.row
	row.Dispatch.LastAudit++
	entry := store.Audit{
		Key:    t.newEntryKey(row.Key, row.Dispatch.LastAudit),
		Tenant: row.Tenant, EndpointID: row.ID, Action: action, Cause: cause,
		Streak: row.State.Streak, Hook: store.HookState{Due: t.now},
	}
	t.changes.Audit = append(t.changes.Audit, entry)
	t.plan.commit.Audit = append(t.plan.commit.Audit, entry)
}
