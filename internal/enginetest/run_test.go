package enginetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestRunWakesOnTimeAndWritesNothingWhenIdle(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		var writes atomic.Int64
		f.CreateEndpoint("a")
		other := f.NewSecondEngine()
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if method != "ListWakeups" {
				writes.Add(1)
			}
			return call()
		})
		defer f.startRun(f.Engine)()
		advanceTime(time.Minute + time.Millisecond)
		RequireEqual(f, "writes when idle", writes.Load(), 0)

		f.SetSender(RespondWithStatus(500))
		id, start := f.PublishEvent(), time.Now()
		advanceTime(7 * time.Minute)
		RequireEqual(f, "starts", MapSlice(Must(f.Attempts(f.Context(), id)), func(a hookretry.Attempt) time.Duration { return a.Start.Sub(start) }),
			[]time.Duration{0, time.Minute, 6 * time.Minute})

		id = Must(other.Publish(f.Context(), hookretry.Event{Type: "t"})).Deliveries[0].ID
		advanceTime(250 * time.Millisecond)
		f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 1})
	})
}

func TestProlongedLocalErrorsLeaveTheStreakUnchanged(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		f.SetPolicy(hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1})
		f.CreateEndpoint("a")
		f.SetSender(FailWithError(hookretry.LocalFault(errors.New("no proxy"))))
		defer f.startRun(f.Engine)()
		id := f.PublishEvent()
		advanceTime(3 * time.Hour)
		RequireEqual(f, "requests", len(f.TakeRequests()), 27)
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
		f.SetSender(FailWithError(&hookretry.SendError{Kind: hookretry.KindRefused}))
		advanceTime(10 * time.Minute)
		f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 1})
	})
}

func TestShutdownConsumesNoAttempt(t *testing.T) {
	for _, c := range []struct {
		latency, shutdownDuration time.Duration
		status                    hookretry.Status
		attempts, streak          int
	}{
		{latency: 9 * time.Second, shutdownDuration: 5 * time.Second, status: Pending, attempts: 5, streak: 49},
		{latency: 4 * time.Second, shutdownDuration: 4 * time.Second, status: Succeeded, attempts: 6, streak: 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := NewMemoryFixture(t)
			f.CreateEndpoint("a")
			f.ExhaustDeliveries(49)
			ids := f.AdvanceToLastAttempt(2)
			f.SetSender(respondAfter(c.latency, 200))
			stop, start := f.startRun(f.Engine), time.Now()
			advanceTime(0)
			stop()
			RequireEqual(t, "shutdown duration", time.Since(start), c.shutdownDuration)
			f.AssertDelivery(ids[0], ExpectedDelivery{Status: c.status, Attempts: c.attempts})
			f.AssertDelivery(ids[1], ExpectedDelivery{Status: Pending, Attempts: 5})
			f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: c.streak})
			RequireEqual(t, "Stats.InFlight", Must(f.Stats(f.Context())).InFlight, 0)
		})
	}
}

func TestRunTakesOverFromACrashWithin30Seconds(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.PublishEvent()
		defer f.StartBlockedAttempt(f.NewSecondEngine())(500)
		defer f.startRun(f.Engine)()
		advanceTime(30 * time.Second)
		f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 1})
	})
}

func TestRunOnEachStoreSendsEachDeliveryOnce(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		const endpoints, events = 20, 100
		var unfinished sync.WaitGroup
		unfinished.Add(endpoints * events)
		f.Reconfigure(func(c *hookretry.Config) {
			c.Clock, c.Observer.Finished = nil, func(context.Context, hookretry.FinishedDelivery) { unfinished.Done() }
		})
		for i := range endpoints {
			f.CreateEndpoint(fmt.Sprint(i))
		}
		defer f.startRun(f.Engine)()
		defer f.startRun(f.NewSecondEngine())()
		f.PublishEvents(events/2, "t")
		for range events / 2 {
			f.PublishEvent()
		}
		unfinished.Wait()
		sent := GetDeliveryIDs(f.TakeRequests())
		RequireEqual(f, "request count and distinct delivery count", []int{len(sent), len(slices.Compact(slices.Sorted(slices.Values(sent))))}, []int{2000, 2000})
	})
}
