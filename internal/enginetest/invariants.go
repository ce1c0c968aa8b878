package enginetest

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/ids"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

// invariantStore derives the expected state from each commit, and ends the test when a commit
// violates an invariant. It is not safe for concurrent use.
type invariantStore struct {
	store.Store
	t        T
	branches BranchCounts
	// now and policy are those of the engine that is calling.
	now, latestTime time.Time
	policy          hookretry.Policy
	// inStep reports that the caller is a step, and not a call of the application's.
	inStep bool
	call   apiCall

	endpoints    map[store.EndpointKey]*expectedEndpointState
	deliveries   map[store.DeliveryKey]*expectedDeliveryState
	logged       map[[2]int64]bool // by endpoint and Seq
	auditCount   int
	prunedBefore store.Key
}

// apiCall identifies the API call in progress, if it has invariants of its own.
type apiCall int

const (
	callOther apiCall = iota
	callCancel
	callRecover
	callResume
)

func (s *invariantStore) runCall(call apiCall, run func() error) error {
	s.call = call
	defer func() { s.call = callOther }()
	return run()
}

type expectedEndpointState struct {
	paused                  bool
	pauseChangeCount        int
	disabled, deleted       bool
	streak, disableCount    int
	failingSince, resumedAt time.Time
	claims                  map[int64]*expectedClaim
}

type expectedClaim struct {
	delivery                 store.DeliveryKey
	last, atRisk, staleEpoch bool
	start                    time.Time
	policy                   hookretry.Policy // of the engine that made it
}

type expectedDeliveryState struct {
	store.DeliveryState
	failures    int // of the schedule
	redelivered bool
}

func newInvariantStore(t T, inner store.Store, branches BranchCounts) *invariantStore {
	return &invariantStore{
		Store: inner, t: t, branches: branches, latestTime: GetStartTime(), logged: map[[2]int64]bool{},
		endpoints: map[store.EndpointKey]*expectedEndpointState{}, deliveries: map[store.DeliveryKey]*expectedDeliveryState{},
	}
}

func (s *invariantStore) assertInvariant(satisfied bool, invariant string, subject any) {
	if !satisfied {
		s.t.Helper()
		s.t.Fatalf("invariant violated: %s; time %v, policy %v, record %+v", invariant, s.now, s.policy, subject)
	}
}

func (s *invariantStore) getEndpoint(key store.EndpointKey) *expectedEndpointState {
	if s.endpoints[key] == nil {
		s.endpoints[key] = &expectedEndpointState{claims: map[int64]*expectedClaim{}}
	}
	return s.endpoints[key]
}

func (s *invariantStore) updateLatestTime() {
	if s.now.After(s.latestTime) {
		s.latestTime = s.now
	}
}

func (s *invariantStore) mayBeDeleted(id string) bool {
	key, _ := ids.ParseDelivery(id)
	return s.getEndpoint(key.Endpoint).deleted || (key.Event.Compare(s.prunedBefore) < 0 && s.deliveries[key].Status != store.StatusPending)
}

func (s *invariantStore) Append(ctx context.Context, pubs []store.Publication, versions []store.TenantVersion) error {
	s.updateLatestTime()
	if err := s.Store.Append(ctx, pubs, versions); err != nil {
		return err
	}
	for _, d := range pubs[0].Deliveries {
		s.deliveries[d.Key] = &expectedDeliveryState{DeliveryState: d.State}
	}
	return nil
}

func (s *invariantStore) Prune(ctx context.Context, query store.PruneQuery) (store.PruneResult, error) {
	result, err := s.Store.Prune(ctx, query)
	s.branches["pruned"] += result.Events
	if query.To.Compare(s.prunedBefore) > 0 {
		s.prunedBefore = query.To
	}
	return result, err
}

func (s *invariantStore) CompareAndSwapHookState(ctx context.Context, key store.Key, old, next store.HookState) (bool, error) {
	s.updateLatestTime()
	return s.Store.CompareAndSwapHookState(ctx, key, old, next)
}

// recordingTx accumulates the Changes that are written to a Tx.
type recordingTx struct {
	store.Tx
	store.Changes
}

// Write keeps only the last write of a failed delivery that a cancel reopens and finishes.
func (w *recordingTx) Write(c store.Changes) error {
	w.Deliveries = slices.DeleteFunc(w.Deliveries, func(earlier store.Delivery) bool {
		return slices.ContainsFunc(c.Deliveries, func(d store.Delivery) bool {
			return d.Key == earlier.Key && d.State.Reason == store.Reason(hookretry.ReasonCanceled)
		})
	})
	w.Changes = store.Changes{
		Endpoints: append(w.Endpoints, c.Endpoints...), Edits: append(w.Edits, c.Edits...), Deliveries: slices.Concat(w.Deliveries, c.Deliveries, c.Reopened),
		Added: append(w.Added, c.Added...), Attempts: append(w.Attempts, c.Attempts...), Audit: append(w.Audit, c.Audit...),
	}
	return w.Tx.Write(c)
}

func (s *invariantStore) Update(ctx context.Context, sel store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	s.updateLatestTime()
	var w recordingTx
	err := s.Store.Update(ctx, sel, func(tx store.Tx, locked []store.Endpoint) error {
		w.Tx = tx
		return decide(&w, locked)
	})
	if err == nil {
		s.checkCommit(w.Changes, !s.inStep)
	}
	return err
}

func (s *invariantStore) checkCommit(c store.Changes, byApplication bool) {
	s.auditCount += len(c.Audit)
	for _, e := range c.Edits {
		if e.Deleted {
			s.getEndpoint(e.Key).deleted = true
			s.branches["deleted"]++
		}
	}
	// The engine applies results before lost claims, each in order, as it logs them.
	for _, a := range c.Attempts {
		s.checkResult(a, c.Deliveries)
	}
	for _, d := range c.Added {
		s.assertInvariant(s.deliveries[d.Key] == nil, "an event gets one delivery for each endpoint", d)
		s.deliveries[d.Key] = &expectedDeliveryState{DeliveryState: d.State}
	}
	for _, d := range c.Deliveries {
		expected := s.deliveries[d.Key]
		s.assertInvariant(byApplication || expected.Status == store.StatusPending, "only an API call makes a finished delivery pending", d)
		s.checkCancel(expected, d)
		if byApplication && s.call != callResume && (d.State.Once || !d.State.Resume.IsZero()) {
			expected.redelivered = true
			s.branches["redelivered"]++
		}
		expected.DeliveryState = d.State
	}
	for _, ep := range c.Endpoints {
		if expected := s.getEndpoint(ep.Key); !expected.deleted {
			s.checkEndpointState(expected, ep, c, byApplication)
			s.checkClaims(expected, ep)
		}
	}
}

// checkCancel checks the write of d over previous. checkEndpointState checks that a cancel changes no streak.
func (s *invariantStore) checkCancel(previous *expectedDeliveryState, d store.Delivery) {
	const canceled = store.Reason(hookretry.ReasonCanceled)
	s.assertInvariant(s.call != callRecover || previous.Reason != canceled, "Recover does not write a canceled delivery", d)
	s.assertInvariant((s.call == callCancel) == (d.State.Reason == canceled), "a delivery is canceled if and only if CancelDelivery writes it", d)
	if s.call != callCancel {
		return
	}
	s.branches["canceled"]++
	s.assertInvariant(previous.Status != store.StatusSucceeded, "a delivery that succeeded is not canceled", d)
	for _, claim := range s.getEndpoint(d.Key.Endpoint).claims {
		s.assertInvariant(claim.delivery != d.Key, "a delivery in flight is not canceled", d)
	}
}

func (s *invariantStore) checkResult(a store.Attempt, written []store.Delivery) {
	ep, d, number := s.getEndpoint(a.Delivery.Endpoint), s.deliveries[a.Delivery], a.Seq/2
	claim, entry := ep.claims[number], [2]int64{int64(a.Delivery.Endpoint), a.Seq}
	s.assertInvariant((claim == nil) == a.Late, "a result counts if and only if its claim is current", a)
	repeated := s.logged[entry]
	if s.logged[entry] = true; a.Late {
		s.branches[map[bool]string{true: "repeated result", false: "late result"}[repeated]]++
		return
	}
	delete(ep.claims, number)
	switch extra := d.Once || !d.Resume.IsZero(); {
	case claim.staleEpoch:
		s.branches["in flight during a disable"]++
	case a.Kind == "":
		ep.streak, ep.failingSince = 0, time.Time{}
	case a.Kind == "lost":
		s.branches["lost claim"]++
	case a.Kind == "status":
		if ep.failingSince.IsZero() {
			ep.failingSince = a.Start
		}
		if extra {
			return
		}
		d.failures++
		next := written[slices.IndexFunc(written, func(d store.Delivery) bool { return d.Key == a.Delivery })].State
		s.applyScheduledFailure(ep, claim, a, s.checkRetry(claim, a, d, next))
		s.assertInvariant(d.failures <= 3 && (d.redelivered || a.Number == d.failures), "no attempt is past the longest schedule", a)
	}
}

// checkRetry checks next, the state of d after a failed attempt of its schedule, and reports whether
// that exhausted d.
func (s *invariantStore) checkRetry(claim *expectedClaim, a store.Attempt, d *expectedDeliveryState, next store.DeliveryState) (exhausted bool) {
	p, end := s.policy.WithDefaults(), a.Start.Add(a.Duration)
	exhausted = next.Reason == store.Reason(Exhausted)
	if notRetried := p.NoRetryOn != nil && a.StatusCode == 404; claim.last || notRetried {
		s.assertInvariant(exhausted, "neither a last attempt nor a status of NoRetryOn is retried", a)
		if !claim.last {
			s.branches["status not retried"]++
		}
		return true
	}
	scheduleStart := d.ScheduleStart
	if resumedAt := s.getEndpoint(a.Delivery.Endpoint).resumedAt; !scheduleStart.IsZero() && resumedAt.After(d.Due) {
		scheduleStart = scheduleStart.Add(min(resumedAt.Sub(d.Due), claim.start.Sub(d.Due)))
	}
	if p.MaxAge > 0 && d.ScheduleStart.IsZero() {
		s.branches["MaxAge without ScheduleStart"]++
	}
	if !exhausted {
		s.assertInvariant(p.MaxAge == 0 || next.Status != store.StatusPending || !next.Due.After(next.ScheduleStart.Add(p.MaxAge)), "no retry is due past MaxAge", next)
		s.assertInvariant(d.ScheduleStart.IsZero() || next.Status != store.StatusPending || next.ScheduleStart.Equal(scheduleStart), "only a resume moves ScheduleStart", next)
		return false
	}
	s.branches["past MaxAge"]++
	latestDue := end.Add(p.Schedule[min(d.failures, len(p.Schedule)-1)])
	s.assertInvariant(p.MaxAge > 0 && latestDue.After(scheduleStart.Add(p.MaxAge)), "a retry within MaxAge is scheduled", a)
	s.assertInvariant(claim.atRisk || !reflect.DeepEqual(claim.policy, s.policy) || end.Sub(claim.start) > p.Timeout,
		"an attempt that reaches MaxAge within its timeout was AtRisk", a)
	return true
}

func (s *invariantStore) applyScheduledFailure(ep *expectedEndpointState, claim *expectedClaim, a store.Attempt, exhausted bool) {
	if !claim.last && !claim.atRisk {
		return
	}
	lengthened := exhausted || s.policy.StreakCountsAttempts
	if lengthened {
		ep.streak++
	}
	if lengthened && !exhausted {
		s.branches["attempt lengthened the streak"]++
	}
	if lengthened && ep.streak >= s.policy.DisableAfter {
		ep.disable()
		s.branches["disabled by streak"]++
	} else if s.exceedsFailingTime(ep, a.Start) {
		ep.disable()
		s.branches["disabled by failing time"]++
	}
}

func (s *invariantStore) exceedsFailingTime(ep *expectedEndpointState, now time.Time) bool {
	return s.policy.DisableAfterFailing > 0 && !ep.failingSince.IsZero() && !now.Before(ep.failingSince.Add(s.policy.DisableAfterFailing))
}

func (ep *expectedEndpointState) disable() {
	ep.disabled, ep.disableCount = true, ep.disableCount+1
	for _, c := range ep.claims {
		c.staleEpoch = true
	}
}

func (s *invariantStore) checkEndpointState(expected *expectedEndpointState, ep store.Endpoint, c store.Changes, byApplication bool) {
	hasAudit := func(action hookretry.Action) bool {
		return slices.ContainsFunc(c.Audit, func(a store.Audit) bool { return a.EndpointID == ep.ID && a.Action == string(action) })
	}
	switch {
	case byApplication && hasAudit(hookretry.ActionDisabled):
		s.assertInvariant(!expected.disabled, "a disable is audited once", ep)
		expected.disable()
	case hasAudit(hookretry.ActionPaused):
		s.assertInvariant(byApplication && !expected.paused, "a pause is audited once", ep)
		expected.paused, expected.pauseChangeCount = true, expected.pauseChangeCount+1
		s.branches["paused"]++
	case hasAudit(hookretry.ActionResumed):
		s.assertInvariant(byApplication && expected.paused, "a resume is audited once", ep)
		expected.paused, expected.pauseChangeCount, expected.failingSince = false, expected.pauseChangeCount+1, time.Time{}
		expected.resumedAt = s.now
		s.branches["resumed"]++
	case s.call != callOther: // A cancel, a recovery and a resume change no streak.
	case byApplication && hasAudit(hookretry.ActionEnabled):
		expected.disabled, expected.streak = false, 0
	case byApplication && !expected.disabled && ep.State.Streak == 0 && len(c.Edits)+len(c.Deliveries)+len(c.Added) == 0:
		expected.streak = 0 // Enable on an enabled endpoint writes nothing else.
	}
	s.assertInvariant(ep.State.Paused == expected.paused, "Paused changes only with an audit entry", ep)
	if byApplication && s.call == callOther && !expected.disabled && ep.State.FailingSince.IsZero() {
		expected.failingSince = time.Time{} // by Enable
	}
	s.assertInvariant(ep.State.FailingSince.Equal(expected.failingSince), "FailingSince is the start of the first failure since a success", []any{ep, *expected})
	s.assertInvariant(ep.State.Disabled == expected.disabled && ep.State.Streak == expected.streak && ep.State.Epoch == int64(expected.disableCount), "Streak, Disabled and Epoch have the expected values", []any{ep, *expected})
	s.assertInvariant(ep.Dispatch.LastAudit == int64(expected.pauseChangeCount+2*expected.disableCount-map[bool]int{true: 1}[expected.disabled]), "each change of Disabled or Paused has one audit entry", ep)
}

func (s *invariantStore) checkClaims(expected *expectedEndpointState, ep store.Endpoint) {
	for number := range expected.claims {
		if !slices.ContainsFunc(ep.Dispatch.Claims, func(c store.Claim) bool { return c.Number == number }) {
			delete(expected.claims, number)
			s.branches["claim released"]++
		}
	}
	for _, c := range ep.Dispatch.Claims {
		if expected.claims[c.Number] != nil {
			continue
		}
		key := store.DeliveryKey{Event: c.Event, Endpoint: ep.Key}
		d, finalAttemptCount := s.deliveries[key], 0
		for _, other := range expected.claims {
			s.assertInvariant(other.delivery != key, "a delivery has one attempt in flight", c)
			if (other.last || other.atRisk) && !other.staleEpoch {
				finalAttemptCount++
			}
		}
		s.assertInvariant(!expected.disabled && d.Status == store.StatusPending && d.Epoch == int64(expected.disableCount), "only a pending delivery to an enabled endpoint starts", c)
		s.assertInvariant(!expected.paused, "no attempt starts while its endpoint is paused", c)
		s.assertInvariant(!d.Due.After(s.now), "no attempt is early", c)
		s.assertInvariant(finalAttemptCount == 0 || expected.streak+finalAttemptCount < s.policy.DisableAfter, "no attempt starts while the final attempts in flight could reach DisableAfter", c)
		s.assertInvariant(finalAttemptCount == 0 || !s.exceedsFailingTime(expected, c.Start), "no attempt starts while one in flight could reach DisableAfterFailing", c)
		extra := d.Once || !d.Resume.IsZero()
		if !extra && d.failures >= len(s.policy.Schedule) {
			s.branches["past a shortened schedule"]++
		}
		last := !extra && d.failures+1 >= len(s.policy.Schedule)
		atRisk := !extra && !last && (s.policy.StreakCountsAttempts || s.policy.NoRetryOn != nil || s.exceedsFailingTime(expected, c.Start))
		// checkRetry checks AtRisk under MaxAge.
		s.assertInvariant(c.Stake.AtRisk == atRisk || (c.Stake.AtRisk && !extra && s.policy.MaxAge > 0), "an attempt is AtRisk if and only if an option requires it", c)
		expected.claims[c.Number] = &expectedClaim{delivery: key, last: last, atRisk: c.Stake.AtRisk, start: c.Start, policy: s.policy}
	}
}
