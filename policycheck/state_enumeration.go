package policycheck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
)

// transitionRules are the transitions under check. Outside this package's tests, they are a
// hookretry.Policy.
type transitionRules interface {
	Start(*hookretry.EndpointState, hookretry.DeliveryState, time.Time) (hookretry.Stake, bool)
	Finish(*hookretry.EndpointState, *hookretry.DeliveryState, hookretry.Stake, hookretry.Result) hookretry.Change
}

// state is an endpoint with two deliveries. The second always starts at its last attempt, so that it
// can race with the first to increment the streak.
type state struct {
	endpoint   hookretry.EndpointState
	deliveries [2]modelDelivery
}

type modelDelivery struct {
	hookretry.DeliveryState
	inFlight bool
	stake    hookretry.Stake
}

// explorer enumerates every reachable state. To keep the set finite, the time is fixed at now, a
// delivery is due either now or later, and an age is either zero or exactly at one of the policy's limits.
type explorer struct {
	policy          hookretry.Policy
	transitionRules transitionRules
	now             time.Time
	results         []hookretry.Result // one of each kind that the policy distinguishes
	visited         map[state]bool
	queue           []state
	transitionCount int
	violation       string
}

func checkReachableStates(ctx context.Context, p hookretry.Policy, r transitionRules) (Result, error) {
	x := &explorer{policy: p, transitionRules: r, now: time.Unix(0, 0).UTC(), visited: map[state]bool{}}
	x.results = x.listResults()
	for x.enqueueState(state{}); len(x.queue) > 0 && x.violation == "" && ctx.Err() == nil; x.queue = x.queue[1:] {
		x.expandState(x.queue[0])
	}
	result := Result{
		Counts: map[string]int{"states": len(x.visited), "transitions": x.transitionCount},
		Name:   "invariants, by enumeration", OK: x.violation == "", Expected: "no state breaks an invariant", Actual: x.violation,
	}
	if result.OK {
		result.Actual = fmt.Sprintf("%d states, %d transitions (1 endpoint, 2 deliveries, streaks within 2 of 0 and of each threshold)", len(x.visited), x.transitionCount)
	}
	return result, ctx.Err()
}

func (x *explorer) requireInvariant(condition bool, invariant string, s state) {
	if !condition && x.violation == "" {
		x.violation = fmt.Sprintf("violated: %s, from %+v", invariant, s)
	}
}

// enqueueState normalizes the fields of s that no rule reads, and enqueues it if it is new.
func (x *explorer) enqueueState(s state) {
	x.transitionCount++
	ep, atStake := &s.endpoint, 0
	toRelativeEpoch := func(epoch int64) int64 { return max(epoch-ep.Epoch, -1) }
	for i := range s.deliveries {
		d := &s.deliveries[i]
		if !d.inFlight {
			hookretry.Drop(*ep, &d.DeliveryState)
			d.stake = hookretry.Stake{Epoch: ep.Epoch}
		}
		if d.inFlight && (d.stake.Last || d.stake.AtRisk) && d.stake.Epoch == ep.Epoch {
			atStake++
		}
		d.Epoch, d.stake.Epoch, d.Attempts, d.Interruptions, d.Crashes = toRelativeEpoch(d.Epoch), toRelativeEpoch(d.stake.Epoch), 0, 0, 0
		if d.Status != hookretry.StatusPending {
			*d = modelDelivery{}
		} else if d.Due.After(x.now) {
			d.Due = x.now.Add(time.Second)
		}
	}
	x.requireInvariant(ep.AtStake == atStake, "the endpoint counts its attempts in flight that can affect it", s)
	ep.Epoch, ep.Streak = 0, x.clampStreak(ep.Streak)
	if !x.visited[s] {
		x.visited[s], x.queue = true, append(x.queue, s)
	}
}

// clampStreak maps streak into the ranges around 0, WarnAfter and DisableAfter, since no rule
// distinguishes the values between them.
func (x *explorer) clampStreak(streak int) int {
	const margin = 2
	thresholds := []int{0, x.policy.WarnAfter, x.policy.DisableAfter}
	slices.Sort(thresholds)
	for _, threshold := range thresholds {
		if streak <= threshold+margin {
			return max(streak, threshold-margin)
		}
	}
	return thresholds[2] + margin
}

func (x *explorer) expandState(s state) {
	for _, transition := range []func(*hookretry.EndpointState) hookretry.Change{hookretry.Enable, hookretry.Disable} {
		next := s
		change := transition(&next.endpoint)
		x.requireInvariant((change.Action != "") == (next.endpoint.Disabled != s.endpoint.Disabled), "an enable or a disable is audited once", s)
		x.enqueueState(next)
	}
	for _, failingTime := range []time.Duration{x.policy.MinFailingTime, x.policy.DisableAfterFailing} {
		if next := s; s.endpoint.FailingSince.After(x.now.Add(-failingTime)) {
			next.endpoint.FailingSince = x.now.Add(-failingTime)
			x.enqueueState(next)
		}
	}
	for i, d := range s.deliveries {
		if d.inFlight {
			x.exploreFinish(s, i)
			continue
		}
		x.exploreStart(s, i)
		if next := s; !d.ScheduleStart.IsZero() {
			next.deliveries[i].ScheduleStart = x.now.Add(-x.policy.MaxAge)
			x.enqueueState(next)
		}
		if next := s; hookretry.Redeliver(s.endpoint, &next.deliveries[i].DeliveryState, x.now) == nil {
			x.enqueueState(next)
		}
		next, n := s, 0
		if d.Status == hookretry.StatusPending {
			next.deliveries[i].Due = x.now
		} else if created, ok := x.policy.NewDelivery(s.endpoint, "d", x.now); ok {
			if i == 1 {
				n = len(x.policy.Schedule) - 1
			}
			created.Step = n
			next.deliveries[i].DeliveryState = created
		}
		x.enqueueState(next)
	}
}

func (x *explorer) exploreStart(s state, i int) {
	next, d := s, s.deliveries[i]
	stake, started := x.transitionRules.Start(&next.endpoint, d.DeliveryState, x.now)
	ready := d.Status == hookretry.StatusPending && !d.Due.After(x.now) && !s.endpoint.Disabled
	other := s.deliveries[1-i]
	x.requireInvariant(ready || !started, "no attempt is early, for a finished delivery, or to a disabled endpoint", s)
	x.requireInvariant(started || !ready || other.inFlight, "with nothing in flight, a due attempt may start", s)
	if !started {
		return
	}
	for _, r := range x.results {
		if ep, finished := s.endpoint, other.DeliveryState; other.inFlight && !x.isGone(r) {
			x.transitionRules.Finish(&ep, &finished, other.stake, r)
			x.requireInvariant(!ep.Disabled, "no attempt starts while those in flight could disable the endpoint", s)
		}
	}
	x.requireInvariant(stake.Last || stake.AtRisk || !isScheduled(d.DeliveryState) || !x.hasFailedTooLong(s.endpoint),
		"after disable_after_failing, each attempt of a schedule can disable the endpoint", s)
	next.deliveries[i].inFlight, next.deliveries[i].stake = true, stake
	x.enqueueState(next)
}

func (x *explorer) newResult(r hookretry.Response, err error) hookretry.Result {
	return hookretry.Result{DeliveryID: "d", Start: x.now, End: x.now, Response: r, Err: err}
}

func (x *explorer) listResults() []hookretry.Result {
	results := []hookretry.Result{
		x.newResult(hookretry.Response{StatusCode: 503, RetryAfter: 1 << 62}, nil), x.newResult(hookretry.Response{}, hookretry.ErrTimeout),
		x.newResult(hookretry.Response{}, hookretry.LocalFault(errors.New("local error"))),
	}
	statusCodes := []int{200, 410}
	for _, forbidden := range []bool{true, false} {
		for statusCode := 599; statusCode >= 300; statusCode-- {
			if statusCode != 410 && forbidsRetry(x.policy, statusCode) == forbidden {
				statusCodes = append(statusCodes, statusCode)
				break
			}
		}
	}
	for _, statusCode := range statusCodes {
		results = append(results, x.newResult(hookretry.Response{StatusCode: statusCode}, nil))
	}
	return results
}

func (x *explorer) isGone(r hookretry.Result) bool {
	return x.policy.DisableOnGone && r.Response.StatusCode == 410
}

func (x *explorer) hasFailedTooLong(ep hookretry.EndpointState) bool {
	return x.policy.DisableAfterFailing > 0 && !ep.FailingSince.IsZero() && x.now.Sub(ep.FailingSince) >= x.policy.DisableAfterFailing
}

// isScheduled reports whether the next attempt of d is one of its schedule, and not a redelivery.
func isScheduled(d hookretry.DeliveryState) bool { return !d.Once && d.Resume.IsZero() }

// forbidsRetry reports whether p lists statusCode as not retried. It is the specification that the
// engine's rule is checked against.
func forbidsRetry(p hookretry.Policy, statusCode int) bool {
	contains := func(r hookretry.StatusRange) bool { return r.Min <= statusCode && statusCode <= r.Max }
	return slices.ContainsFunc(p.NoRetryOn, contains) && !slices.ContainsFunc(p.RetryOn, contains)
}

func (x *explorer) exploreFinish(s state, i int) {
	for _, r := range x.results {
		next := s
		d := &next.deliveries[i]
		change := x.transitionRules.Finish(&next.endpoint, &d.DeliveryState, d.stake, r)
		d.inFlight = false
		x.checkResult(s, next, i, r)
		x.requireInvariant((change.Action == hookretry.ActionDisabled) == (next.endpoint.Disabled != s.endpoint.Disabled), "a disable is audited once", s)
		x.enqueueState(next)
	}
}

func (x *explorer) checkResult(s, next state, i int, r hookretry.Result) {
	before, after := s.deliveries[i], next.deliveries[i]
	outcome, streakDelta := r.Kind().Outcome(), next.endpoint.Streak-s.endpoint.Streak
	disabled := next.endpoint.Disabled && !s.endpoint.Disabled
	x.requireInvariant((after.Status == hookretry.StatusSucceeded) == (outcome == hookretry.OutcomeSucceeded), "a 2xx succeeds, and nothing else does", s)
	switch {
	case before.stake.Epoch != s.endpoint.Epoch:
		x.requireInvariant(after.Status != hookretry.StatusPending && next.endpoint == s.endpoint, "an attempt that outlives a disable ends, and changes no endpoint", s)
	case outcome == hookretry.OutcomeSucceeded:
		x.requireInvariant(next.endpoint.Streak == 0 && !disabled, "a success resets the streak", s)
	case outcome == hookretry.OutcomeInterrupted:
		x.requireInvariant(after.Status == before.Status && after.Step == before.Step && after.Attempts == before.Attempts && streakDelta == 0 && !disabled && after.Due.After(x.now),
			"a local error consumes no attempt, and delays the next one", s)
	case x.isGone(r):
		x.requireInvariant(disabled, "a 410 disables", s)
	case !isScheduled(before.DeliveryState):
		x.requireInvariant(streakDelta == 0 && !disabled && after.Due.Equal(before.Resume), "a redelivery is one attempt, outside the schedule and the streak", s)
	default:
		x.checkScheduledFailure(s, next, i, r)
	}
}

func (x *explorer) checkScheduledFailure(s, next state, i int, r hookretry.Result) {
	p, before, after := x.policy, s.deliveries[i], next.deliveries[i]
	shortest, longest := p.WaitRange(before.Step + 2)
	retryAfter := min(r.Response.RetryAfter, p.MaxRetryAfter)
	shortest, longest = max(shortest, retryAfter), max(longest, retryAfter)+time.Microsecond
	exceedsMaxAge := func(wait time.Duration) bool {
		return p.MaxAge > 0 && x.now.Add(wait).Sub(before.ScheduleStart) > p.MaxAge
	}
	ended := after.Status != hookretry.StatusPending
	expectedDelta := 0
	if ended || p.StreakCountsAttempts {
		expectedDelta = 1
	}
	streakIsRight := next.endpoint.Streak-s.endpoint.Streak == expectedDelta
	if before.Step+1 >= len(p.Schedule) || forbidsRetry(p, r.Response.StatusCode) || (ended && exceedsMaxAge(longest)) {
		x.requireInvariant(after.Reason == hookretry.ReasonExhausted && streakIsRight, "the last failure ends the delivery, and adds one to the streak", s)
	} else {
		wait := after.Due.Sub(x.now)
		x.requireInvariant(after.Step == before.Step+1 && wait >= shortest && wait <= longest, "a failure leads to the next wait of the schedule", s)
		x.requireInvariant(streakIsRight, "an earlier failure adds to the streak only if the streak counts attempts", s)
		x.requireInvariant(!exceedsMaxAge(wait), "no attempt is due after max_age", s)
	}
	byStreak := expectedDelta == 1 && p.DisableAfter > 0 && next.endpoint.Streak >= p.DisableAfter && x.now.Sub(next.endpoint.FailingSince) >= p.MinFailingTime
	byTime := (before.stake.Last || before.stake.AtRisk) && x.hasFailedTooLong(s.endpoint)
	x.requireInvariant(next.endpoint.Disabled == (byStreak || byTime), "the endpoint is disabled at disable_after or disable_after_failing, and not before", s)
}
