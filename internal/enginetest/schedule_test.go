package enginetest

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestJitterAndRetryAfterStayWithinBounds(t *testing.T) {
	t.Parallel()
	for _, attemptCount := range []int{1, 2, 100} {
		ForEachStore(t, &server, func(f *Fixture) {
			f.SetPolicy(hookretry.Policy{Schedule: slices.Repeat(hookretry.Schedule{time.Minute}, attemptCount), Jitter: 0.5, MaxRetryAfter: time.Hour})
			f.CreateEndpoint("a")
			f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
				return hookretry.Response{StatusCode: 429, RetryAfter: []time.Duration{-1, 1<<63 - 1, time.Second}[req.Attempt%3]}, nil
			})
			id, last := f.PublishEvent(), GetStartTime()
			f.TickUntilIdle()
			RequireEqual(f, "requests", len(f.TakeRequests()), attemptCount)
			attempts := Must(f.Attempts(f.Context(), id))
			RequireEqual(f, "log entries", len(attempts), attemptCount)
			for i, a := range attempts {
				if wait := a.Start.Sub(last); (i%3 == 1) != (wait == time.Hour) || (i%3 != 1 && (wait < 30*time.Second || wait > 90*time.Second)) {
					f.Errorf("attempt %d came after %v", a.Number, wait)
				}
				last = a.Start
			}
		})
	}
}

func TestJitterIsSymmetricAndDueTimesRoundUp(t *testing.T) {
	p, countsByEarly := hookretry.Policy{Schedule: hookretry.Schedule{time.Hour}, Jitter: 0.1}, map[bool]int{}
	for i := range 1000 {
		d, _ := p.NewDelivery(hookretry.EndpointState{}, string(rune(i)), GetStartTime())
		countsByEarly[d.Due.Before(GetStartTime().Add(time.Hour))]++
	}
	RequireEqual(t, "more than 450 delays on each side of 1h", min(countsByEarly[true], countsByEarly[false]) > 450, true)
	for nanos, expected := range map[time.Duration]time.Duration{0: 0, 1: time.Microsecond, 1000: time.Microsecond} {
		d, _ := hookretry.DefaultPolicy().NewDelivery(hookretry.EndpointState{}, "d", GetStartTime().Add(nanos))
		RequireEqual(t, "due time", d.Due.Sub(GetStartTime()), expected)
	}
}

func TestScheduleConvertsToAndFromBackOff(t *testing.T) {
	schedule := hookretry.DefaultPolicy().Schedule
	b := schedule.BackOff()
	RequireEqual(t, "round trip through BackOff", Must(hookretry.ScheduleFromBackOff(b, 6)), schedule)
	RequireEqual(t, "NextBackOff after the round trip", b.NextBackOff(), time.Minute)

	exponential := func(options ...backoff.ExponentialBackOffOpts) backoff.BackOff {
		return backoff.NewExponentialBackOff(append([]backoff.ExponentialBackOffOpts{backoff.WithRandomizationFactor(0)}, options...)...)
	}
	Must(hookretry.ScheduleFromBackOff(exponential(backoff.WithInitialInterval(time.Minute)), 3))
	for cause, b := range map[string]backoff.BackOff{
		"is nil": nil, "stops after 6 of 7": b, "stops after 1 of 7": &backoff.StopBackOff{}, "RandomizationFactor": backoff.NewExponentialBackOff(),
		"raise MaxInterval": exponential(backoff.WithInitialInterval(5 * time.Minute)), "Schedule[1]": &backoff.ZeroBackOff{},
	} {
		RequireErrorContains(t, GetError(hookretry.ScheduleFromBackOff(b, 7)), cause)
	}
	assertInvalidField(t, GetError(hookretry.ScheduleFromBackOff(b, 0)), "attempts")
}
