package enginetest

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestDisableIsExactUnderEachPolicyOption(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]hookretry.Policy{
		"StreakCountsAttempts": {StreakCountsAttempts: true},
		"NoRetryOn":            {NoRetryOn: []hookretry.StatusRange{{Min: 404, Max: 404}}},
		"MaxAge":               {MaxAge: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			ForEachStore(t, &server, func(f *Fixture) {
				f.SetPolicy(policy)
				f.SetSender(RespondWithStatus(404))
				f.CreateEndpoint("a")
				f.PublishEvents(200, "t")
				var group sync.WaitGroup
				for range 4 {
					engine := f.NewSecondEngine()
					group.Go(func() { AssertErrorIs(f, GetError(engine.Tick(f.Context())), nil) })
				}
				group.Wait()
				f.TickUntilIdle()
				RequireEqual(f, "request count", len(f.TakeRequests()), 50)
				f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 50})
			})
		})
	}
}

func TestDisableAfterFailingSendsOneAttemptPastItsLimit(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.SetPolicy(hookretry.Policy{Schedule: hookretry.Schedule{0, 120 * time.Hour, time.Hour}, DisableAfterFailing: 120 * time.Hour})
		f.SetSender(RespondWithStatus(500))
		f.CreateEndpoint("a")
		f.PublishEvents(200, "t")
		f.TickUntilIdle()
		RequireEqual(f, "request count", len(f.TakeRequests()), 201)
		RequireEqual(f, "audit log", f.GetAuditLog(), []string{"webhook.disabled failing_time"})
	})
}

func TestDistantLimitsDoNotRestrictConcurrency(t *testing.T) {
	policy, endpoint := hookretry.Policy{MaxAge: time.Hour, DisableAfterFailing: time.Hour, DisableAfter: 1}, hookretry.EndpointState{}
	delivery, _ := policy.NewDelivery(endpoint, "d", GetStartTime())
	for range 200 {
		_, started := policy.Start(&endpoint, delivery, GetStartTime())
		RequireEqual(t, "started", started, true)
	}
}

func TestMaxAgeIsInclusiveAndAppliesToEarlierDeliveries(t *testing.T) {
	t.Parallel()
	// The default schedule has its fourth attempt 36 minutes after the publish.
	for maxAge, expectedAttempts := range map[time.Duration]int{36 * time.Minute: 4, 36*time.Minute - time.Microsecond: 3} {
		for attemptsBeforeChange := range 3 {
			ForEachStore(t, &server, func(f *Fixture) {
				f.SetSender(RespondWithStatus(500))
				f.CreateEndpoint("a")
				id := f.PublishEvent()
				f.RunDueTicks(attemptsBeforeChange)
				f.SetPolicy(hookretry.Policy{MaxAge: maxAge})
				f.TickUntilIdle()
				f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: expectedAttempts})
				f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 1})
			})
		}
	}
}

func TestNoRetryOnIgnoresTheStatusOfAnError(t *testing.T) {
	f := NewMemoryFixture(t)
	f.SetPolicy(hookretry.Policy{NoRetryOn: []hookretry.StatusRange{{Min: 300, Max: 999}}})
	f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
		return hookretry.Response{StatusCode: 404}, errors.New("connection reset")
	})
	f.CreateEndpoint("a")
	f.PublishEvent()
	f.TickUntilIdle()
	RequireEqual(f, "request count", len(f.TakeRequests()), 6)
}

func TestFullJitterIsUniformFromZeroToTheWait(t *testing.T) {
	f := NewMemoryFixture(t)
	f.SetPolicy(hookretry.Policy{Schedule: hookretry.Schedule{4 * time.Hour}, FullJitter: true})
	f.CreateEndpoint("a")
	var countsByHour [4]int
	for _, id := range f.PublishEvents(1000, "t") {
		countsByHour[Must(f.Delivery(f.Context(), id)).NextAttemptAt.Sub(GetStartTime())/time.Hour]++
	}
	for hour, count := range countsByHour {
		RequireEqual(t, "more than 180 of 1,000 waits in hour "+strconv.Itoa(hour), count > 180, true)
	}
}

func TestWorstCaseWindow(t *testing.T) {
	schedule := hookretry.Schedule{0, time.Minute, time.Hour}
	for name, c := range map[string]struct {
		policy   hookretry.Policy
		expected string
	}{
		"the default policy":            {hookretry.Policy{}, "12h37m0s"},
		"jitter":                        {hookretry.Policy{Schedule: schedule, Jitter: 0.5}, "1h32m0s"},
		"full jitter":                   {hookretry.Policy{Schedule: schedule, FullJitter: true}, "1h1m30s"},
		"Retry-After":                   {hookretry.Policy{Schedule: schedule, MaxRetryAfter: 10 * time.Minute}, "1h10m30s"},
		"MaxAge excludes an attempt":    {hookretry.Policy{Schedule: schedule, MaxAge: time.Hour}, "1m20s"},
		"MaxAge limits a jittered wait": {hookretry.Policy{Schedule: schedule, MaxAge: time.Hour, Jitter: 0.5}, "1h0m10s"},
	} {
		RequireEqual(t, name, c.policy.WorstCaseWindow().String(), c.expected)
	}
}

func TestValidateRejectsInvalidPolicyOptions(t *testing.T) {
	for field, policy := range map[string]hookretry.Policy{
		"Policy.MaxAge":              {MaxAge: -1},
		"Policy.Jitter":              {Jitter: 0.1, FullJitter: true},
		"Policy.DisableAfterFailing": {DisableAfterFailing: -1},
		"Policy.NoRetryOn":           {NoRetryOn: []hookretry.StatusRange{{Min: 404}}},
		"Policy.RetryOn":             {RetryOn: []hookretry.StatusRange{{Min: 429, Max: 429}}},
	} {
		assertInvalidField(t, policy.Validate(), field)
	}
}
