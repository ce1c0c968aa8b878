package enginetest

import (
	"errors"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// These are table tests of the pure transitions. Each case gives the complete state before and
// after the call, so an unintended change to any field fails.

type (
	endpointState = hookretry.EndpointState
	deliveryState = hookretry.DeliveryState
)

var (
	now           = GetStartTime()
	oneHourAgo    = now.Add(-time.Hour)
	inOneHour     = now.Add(time.Hour)
	threeAttempts = hookretry.Schedule{0, time.Minute, time.Hour}
)

func TestNewDeliveryTransitions(t *testing.T) {
	for name, c := range map[string]struct {
		policy   hookretry.Policy
		endpoint endpointState
		expected deliveryState
	}{
		"the default policy is due immediately": {expected: deliveryState{Status: Pending, Due: now}},
		"the first delay applies": {
			policy: hookretry.Policy{Schedule: hookretry.Schedule{time.Hour}}, expected: deliveryState{Status: Pending, Due: inOneHour},
		},
		"the epoch is the endpoint's":   {endpoint: endpointState{Epoch: 3, Streak: 7}, expected: deliveryState{Status: Pending, Epoch: 3, Due: now}},
		"a disabled endpoint gets none": {endpoint: endpointState{Disabled: true, Epoch: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			delivery, created := c.policy.NewDelivery(c.endpoint, "d", now)
			RequireEqual(t, "created", created, c.expected.Status == Pending)
			RequireEqual(t, "delivery", delivery, c.expected)
		})
	}
}

func TestStartTransitions(t *testing.T) {
	first, final := deliveryState{Status: Pending, Due: now}, deliveryState{Status: Pending, Due: now, Step: 2}
	for name, c := range map[string]struct {
		policy        hookretry.Policy
		endpoint      endpointState
		delivery      deliveryState
		starts        bool
		expectedStake hookretry.Stake // if Last is set, the endpoint's AtStake must increase by 1
	}{
		"due now":             {delivery: first, starts: true},
		"due in 1µs":          {delivery: deliveryState{Status: Pending, Due: now.Add(time.Microsecond)}},
		"succeeded":           {delivery: deliveryState{Status: Succeeded}},
		"failed":              {delivery: deliveryState{Status: Failed, Reason: Exhausted}},
		"of an earlier epoch": {endpoint: endpointState{Epoch: 1}, delivery: first},
		"the stake records the epoch": {
			endpoint: endpointState{Epoch: 2}, delivery: deliveryState{Status: Pending, Epoch: 2, Due: now}, starts: true, expectedStake: hookretry.Stake{Epoch: 2},
		},
		"the penultimate attempt is not final": {delivery: deliveryState{Status: Pending, Due: now, Step: 1}, starts: true},
		"the final attempt":                    {delivery: final, starts: true, expectedStake: hookretry.Stake{Last: true}},
		"past a shortened schedule":            {delivery: deliveryState{Status: Pending, Due: now, Step: 9}, starts: true, expectedStake: hookretry.Stake{Last: true}},
		"a single attempt is not final":        {delivery: deliveryState{Status: Pending, Due: now, Step: 2, Once: true}, starts: true},
		"an extra attempt is not final":        {delivery: deliveryState{Status: Pending, Due: now, Step: 2, Resume: inOneHour}, starts: true},
		"final attempts in flight cannot reach the threshold": {
			endpoint: endpointState{Streak: 47, AtStake: 2}, delivery: final, starts: true, expectedStake: hookretry.Stake{Last: true},
		},
		"final attempts in flight can reach the threshold": {endpoint: endpointState{Streak: 48, AtStake: 2}, delivery: first},
		"above the threshold with none in flight":          {endpoint: endpointState{Streak: 60}, delivery: first, starts: true},
		"NeverDisable has no threshold": {
			policy: hookretry.Policy{DisableAfter: hookretry.NeverDisable}, endpoint: endpointState{Streak: 60, AtStake: 2}, delivery: first, starts: true,
		},
		"below MinFailingTime": {
			policy: hookretry.Policy{MinFailingTime: time.Hour + 1}, endpoint: endpointState{Streak: 49, AtStake: 1, FailingSince: oneHourAgo}, delivery: first, starts: true,
		},
		"at MinFailingTime": {
			policy: hookretry.Policy{MinFailingTime: time.Hour}, endpoint: endpointState{Streak: 49, AtStake: 1, FailingSince: oneHourAgo}, delivery: first,
		},
	} {
		t.Run(name, func(t *testing.T) {
			expectedEndpoint := c.endpoint
			if c.expectedStake.Last {
				expectedEndpoint.AtStake++
			}
			c.policy.Schedule = threeAttempts
			stake, started := c.policy.Start(&c.endpoint, c.delivery, now)
			RequireEqual(t, "started", started, c.starts)
			RequireEqual(t, "stake", stake, c.expectedStake)
			RequireEqual(t, "endpoint", c.endpoint, expectedEndpoint)
		})
	}
}

func TestFinishTransitions(t *testing.T) {
	type (
		policy   = hookretry.Policy
		response = hookretry.Response
		change   = hookretry.Change
	)
	var (
		start       = now.Add(-3 * time.Second) // each attempt ends at now
		finalStake  = hookretry.Stake{Last: true}
		ok, failure = response{StatusCode: 200}, response{StatusCode: 500}
		localError  = hookretry.LocalFault(errors.New("no proxy"))

		first     = deliveryState{Status: Pending, Due: start}
		final     = deliveryState{Status: Pending, Due: start, Step: 2, Attempts: 2}
		retrying  = deliveryState{Status: Pending, Due: now.Add(time.Minute), Step: 1, Attempts: 1}
		exhausted = deliveryState{Status: Failed, Reason: Exhausted, Attempts: 3}
		failing   = endpointState{FailingSince: start}
	)
	for name, c := range map[string]struct {
		policy                     policy
		stake                      hookretry.Stake
		response                   response
		err                        error
		endpoint, expectedEndpoint endpointState
		delivery, expectedDelivery deliveryState
		expectedChange             change
	}{
		"a success resets the streak": {
			response: ok, endpoint: endpointState{Streak: 9, FailingSince: oneHourAgo},
			delivery: first, expectedDelivery: deliveryState{Status: Succeeded, Attempts: 1},
		},
		"a success after a warning is audited": {
			response: ok, stake: finalStake, endpoint: endpointState{Streak: 9, AtStake: 2, Warned: true}, expectedEndpoint: endpointState{AtStake: 1},
			delivery: final, expectedDelivery: deliveryState{Status: Succeeded, Attempts: 3},
			expectedChange: change{Action: hookretry.ActionRecovered, Cause: hookretry.CauseSuccess},
		},
		"a failure schedules a retry from the end of the attempt": {response: failure, expectedEndpoint: failing, delivery: first, expectedDelivery: retrying},
		"a 200 with an error is a failure":                        {response: ok, err: hookretry.ErrTimeout, expectedEndpoint: failing, delivery: first, expectedDelivery: retrying},
		"a failure resets the interruption counts": {
			response: failure, expectedEndpoint: failing, delivery: deliveryState{Status: Pending, Interruptions: 4, Crashes: 2}, expectedDelivery: retrying,
		},
		"Retry-After is ignored by default": {
			response: response{StatusCode: 429, RetryAfter: time.Hour}, expectedEndpoint: failing, delivery: first, expectedDelivery: retrying,
		},
		"Retry-After never shortens the delay": {
			policy: policy{MaxRetryAfter: time.Hour}, response: response{StatusCode: 429, RetryAfter: time.Second},
			expectedEndpoint: failing, delivery: first, expectedDelivery: retrying,
		},
		"Retry-After is capped by MaxRetryAfter": {
			policy: policy{MaxRetryAfter: time.Hour}, response: response{StatusCode: 429, RetryAfter: 5 * time.Hour},
			expectedEndpoint: failing, delivery: first, expectedDelivery: deliveryState{Status: Pending, Due: inOneHour, Step: 1, Attempts: 1},
		},
		"a final failure increments the streak": {
			response: failure, stake: finalStake, delivery: final, expectedDelivery: exhausted,
			endpoint: endpointState{Streak: 48, AtStake: 1, FailingSince: oneHourAgo}, expectedEndpoint: endpointState{Streak: 49, FailingSince: oneHourAgo},
		},
		"a streak of DisableAfter disables": {
			response: failure, stake: finalStake, delivery: final, expectedDelivery: exhausted,
			endpoint: endpointState{Streak: 49, AtStake: 1}, expectedEndpoint: endpointState{Disabled: true, Epoch: 1, Streak: 50, FailingSince: start},
			expectedChange: change{Action: hookretry.ActionDisabled, Cause: hookretry.CauseStreak},
		},
		"MinFailingTime defers the disable": {
			policy: policy{MinFailingTime: time.Hour}, response: failure, stake: finalStake, delivery: final, expectedDelivery: exhausted,
			endpoint: endpointState{Streak: 49, AtStake: 1}, expectedEndpoint: endpointState{Streak: 50, FailingSince: start},
		},
		"a streak of WarnAfter warns": {
			policy: policy{WarnAfter: 2}, response: failure, stake: finalStake, delivery: final, expectedDelivery: exhausted,
			endpoint: endpointState{Streak: 1, AtStake: 1}, expectedEndpoint: endpointState{Streak: 2, FailingSince: start, Warned: true},
			expectedChange: change{Action: hookretry.ActionFailing, Cause: hookretry.CauseStreak},
		},
		"a streak warns only once": {
			policy: policy{WarnAfter: 2}, response: failure, stake: finalStake, delivery: final, expectedDelivery: exhausted,
			endpoint: endpointState{Streak: 2, AtStake: 1, Warned: true}, expectedEndpoint: endpointState{Streak: 3, FailingSince: start, Warned: true},
		},
		"a 410 is retried by default": {response: response{StatusCode: 410}, expectedEndpoint: failing, delivery: first, expectedDelivery: retrying},
		"a 410 disables with DisableOnGone": {
			policy: policy{DisableOnGone: true}, response: response{StatusCode: 410}, expectedEndpoint: endpointState{Disabled: true, Epoch: 1},
			delivery: first, expectedDelivery: deliveryState{Status: Failed, Reason: Disabled, Attempts: 1},
			expectedChange: change{Action: hookretry.ActionDisabled, Cause: hookretry.CauseGone},
		},
		"a failed single attempt leaves the streak unchanged": {
			response: failure, expectedEndpoint: failing, delivery: deliveryState{Status: Pending, Attempts: 2, Once: true}, expectedDelivery: exhausted,
		},
		"a failed extra attempt restores the scheduled due time": {
			response: failure, expectedEndpoint: failing,
			delivery:         deliveryState{Status: Pending, Due: start, Resume: inOneHour, Step: 1, Attempts: 1},
			expectedDelivery: deliveryState{Status: Pending, Due: inOneHour, Step: 1, Attempts: 2},
		},
		"a local error consumes no attempt": {
			err: localError, stake: finalStake, endpoint: endpointState{Streak: 49, AtStake: 1}, expectedEndpoint: endpointState{Streak: 49},
			delivery: final, expectedDelivery: deliveryState{Status: Pending, Due: now.Add(time.Second), Step: 2, Attempts: 2, Interruptions: 1},
		},
		"local errors back off to 10 minutes and never fail the delivery": {
			err: localError, delivery: deliveryState{Status: Pending, Interruptions: 500},
			expectedDelivery: deliveryState{Status: Pending, Due: now.Add(10 * time.Minute), Interruptions: 501},
		},
		"the 99th lost claim is retried": {
			err: &hookretry.SendError{Kind: hookretry.KindLost}, delivery: deliveryState{Status: Pending, Interruptions: 98, Crashes: 98},
			expectedDelivery: deliveryState{Status: Pending, Due: now.Add(10 * time.Minute), Interruptions: 99, Crashes: 99},
		},
		"the 100th lost claim fails the delivery": {
			err: &hookretry.SendError{Kind: hookretry.KindLost}, delivery: deliveryState{Status: Pending, Interruptions: 99, Crashes: 99},
			expectedDelivery: deliveryState{Status: Failed, Reason: hookretry.ReasonInterrupted},
		},
		"a success of an earlier epoch leaves the endpoint unchanged": {
			response: ok, stake: finalStake, endpoint: endpointState{Epoch: 1, Streak: 5, AtStake: 1}, expectedEndpoint: endpointState{Epoch: 1, Streak: 5, AtStake: 1},
			delivery: final, expectedDelivery: deliveryState{Status: Succeeded, Attempts: 3},
		},
		"a failure of an earlier epoch is not retried": {
			response: failure, endpoint: endpointState{Epoch: 1}, expectedEndpoint: endpointState{Epoch: 1},
			delivery: first, expectedDelivery: deliveryState{Status: Failed, Reason: Disabled, Attempts: 1},
		},
		"a local error of an earlier epoch is not retried": {
			err: localError, endpoint: endpointState{Epoch: 1}, expectedEndpoint: endpointState{Epoch: 1},
			delivery: first, expectedDelivery: deliveryState{Status: Failed, Reason: Disabled},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.policy.Schedule = threeAttempts
			result := hookretry.Result{DeliveryID: "d", Start: start, End: now, Response: c.response, Err: c.err}
			RequireEqual(t, "change", c.policy.Finish(&c.endpoint, &c.delivery, c.stake, result), c.expectedChange)
			RequireEqual(t, "endpoint", c.endpoint, c.expectedEndpoint)
			RequireEqual(t, "delivery", c.delivery, c.expectedDelivery)
		})
	}
}

func TestDropTransitions(t *testing.T) {
	retrying := deliveryState{Status: Pending, Epoch: 1, Attempts: 2, Step: 2, Due: now, Resume: inOneHour, Interruptions: 1}
	dropped := deliveryState{Status: Failed, Reason: Disabled, Epoch: 1, Attempts: 2}
	succeeded := deliveryState{Status: Succeeded, Epoch: 1, Attempts: 1}
	for name, c := range map[string]struct {
		endpoint           endpointState
		delivery, expected deliveryState
		drops              bool
	}{
		"pending in the current epoch":     {endpoint: endpointState{Epoch: 1}, delivery: retrying, expected: retrying},
		"pending at a disable":             {endpoint: endpointState{Epoch: 2, Disabled: true}, delivery: retrying, expected: dropped, drops: true},
		"pending at a disable, re-enabled": {endpoint: endpointState{Epoch: 2}, delivery: retrying, expected: dropped, drops: true},
		"already dropped":                  {endpoint: endpointState{Epoch: 2}, delivery: dropped, expected: dropped},
		"succeeded before the disable":     {endpoint: endpointState{Epoch: 2}, delivery: succeeded, expected: succeeded},
	} {
		t.Run(name, func(t *testing.T) {
			RequireEqual(t, "dropped", hookretry.Drop(c.endpoint, &c.delivery), c.drops)
			RequireEqual(t, "delivery", c.delivery, c.expected)
		})
	}
}

func TestRedeliverTransitions(t *testing.T) {
	scheduled := deliveryState{Status: Pending, Attempts: 2, Step: 2, Due: inOneHour}
	single := deliveryState{Status: Pending, Attempts: 2, Due: now, Once: true}
	extra := deliveryState{Status: Pending, Attempts: 2, Step: 2, Due: now, Resume: inOneHour}
	for name, c := range map[string]struct {
		endpoint           endpointState
		delivery, expected deliveryState
		expectedError      error
	}{
		"a succeeded delivery gets a single attempt": {delivery: deliveryState{Status: Succeeded, Attempts: 2}, expected: single},
		"a failed delivery gets a single attempt":    {delivery: deliveryState{Status: Failed, Reason: Exhausted, Attempts: 2}, expected: single},
		"a delivery of an earlier epoch gets a single attempt in the current one": {
			endpoint: endpointState{Epoch: 1}, delivery: scheduled, expected: deliveryState{Status: Pending, Epoch: 1, Attempts: 2, Due: now, Once: true},
		},
		"a scheduled delivery gets an extra attempt": {delivery: scheduled, expected: extra},
		"a due delivery is unchanged":                {delivery: deliveryState{Status: Pending, Due: now}, expected: deliveryState{Status: Pending, Due: now}},
		"a later single attempt becomes due":         {delivery: deliveryState{Status: Pending, Attempts: 2, Due: inOneHour, Once: true}, expected: single},
		"a later extra attempt becomes due": {
			delivery: deliveryState{Status: Pending, Attempts: 2, Step: 2, Due: now.Add(time.Minute), Resume: inOneHour}, expected: extra,
		},
		"a disabled endpoint is an error": {
			endpoint: endpointState{Disabled: true, Epoch: 1}, delivery: scheduled, expected: scheduled, expectedError: hookretry.ErrDisabled,
		},
	} {
		t.Run(name, func(t *testing.T) {
			AssertErrorIs(t, hookretry.Redeliver(c.endpoint, &c.delivery, now), c.expectedError)
			RequireEqual(t, "delivery", c.delivery, c.expected)
		})
	}
}

func TestEnableAndDisableTransitions(t *testing.T) {
	enabled := endpointState{Epoch: 1, Streak: 7, AtStake: 2, FailingSince: oneHourAgo, Warned: true}
	disabled := endpointState{Disabled: true, Epoch: 2, Streak: 7, FailingSince: oneHourAgo, Warned: true}
	for name, c := range map[string]struct {
		transition         func(*endpointState) hookretry.Change
		endpoint, expected endpointState
		expectedChange     hookretry.Change
	}{
		"Disable increments the epoch and preserves the streak": {
			transition: hookretry.Disable, endpoint: enabled, expected: disabled,
			expectedChange: hookretry.Change{Action: hookretry.ActionDisabled, Cause: hookretry.CauseManual},
		},
		"Disable is idempotent": {transition: hookretry.Disable, endpoint: disabled, expected: disabled},
		"Enable resets the streak and preserves the epoch": {
			transition: hookretry.Enable, endpoint: disabled, expected: endpointState{Epoch: 2},
			expectedChange: hookretry.Change{Action: hookretry.ActionEnabled, Cause: hookretry.CauseManual},
		},
		"Enable of an enabled endpoint only resets the streak": {transition: hookretry.Enable, endpoint: enabled, expected: endpointState{Epoch: 1, AtStake: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			RequireEqual(t, "change", c.transition(&c.endpoint), c.expectedChange)
			RequireEqual(t, "endpoint", c.endpoint, c.expected)
		})
	}
}
