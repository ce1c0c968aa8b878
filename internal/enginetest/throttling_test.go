package enginetest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestSlowRequestsAreSentOnceWithinMaxInFlight(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		RequireErrorContains(f, GetError(hookretry.New(hookretry.Config{Store: f.Config.Store, Lease: 10 * time.Second})), "Config.Lease")
		f.Reconfigure(func(c *hookretry.Config) { c.Concurrency, c.Lease = 4, 10*time.Second+1 })
		Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://example.com", MaxInFlight: 7}))
		f.SetSender(respondAfter(9*time.Second, 200))
		ids := f.PublishEvents(100, "t")
		maxInFlight := 0
		for range 3 {
			defer f.startRun(f.NewSecondEngine())()
		}
		for range 200 {
			advanceTime(time.Second)
			maxInFlight = max(maxInFlight, Must(f.Stats(f.Context())).InFlight)
		}
		RequireEqual(f, "maximum of Stats.InFlight", maxInFlight, 7)
		RequireEqual(f, "requests", slices.Sorted(slices.Values(GetDeliveryIDs(f.TakeRequests()))), ids)
	})
}

func TestRateLimitIsSharedByEnginesAndConsumesNoAttempt(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://example.com", RateLimit: hookretry.RateLimit{PerSecond: 2, Burst: 3}}))
		ids := f.PublishEvents(30, "t")
		RequireEqual(f, "attempts started by one Tick", f.RunTick().Started, 3)
		defer f.startRun(f.Engine)()
		defer f.startRun(f.NewSecondEngine())()
		advanceTime(10 * time.Second)
		RequireEqual(f, "requests", len(f.TakeRequests()), 23)
		f.AssertDelivery(ids[29], ExpectedDelivery{Status: Pending, Attempts: 0})
	})
}

func TestLargeBodiesInFlightStayWithinTheBudget(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		for i := range 200 {
			f.CreateEndpoint(fmt.Sprint(i))
		}
		f.SetSender(respondAfter(time.Second, 200))
		defer f.startRun(f.Engine)()
		for range 2 { // In the second iteration the endpoints are known to be responsive.
			Must(f.Publish(f.Context(), hookretry.Event{Type: "t", Body: make([]byte, 1<<20)}))
			advanceTime(0)
			if inFlight := Must(f.Stats(f.Context())).InFlight; inFlight < 32 || inFlight > 64 {
				t.Errorf("%d bodies of 1 MiB are in flight, expected at least half of the 64 MiB, and no more than all", inFlight)
			}
			advanceTime(15 * time.Second)
			RequireEqual(f, "pending", Must(f.Stats(f.Context())).Pending, 0)
		}
	})
}
