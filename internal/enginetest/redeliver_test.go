package enginetest

import (
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestRecoverIsRateLimitedAndDoesNotBlockNewEvents(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		before := f.PublishEvent()
		f.Clock.Add(time.Hour)
		f.PublishEvents(1200, "t")
		RequireNoError(f, f.Disable(f.Context(), "a"))
		Must(f.PublishBatch(f.Context(), slices.Repeat([]hookretry.Event{{Type: "t"}}, 700)))
		RequireNoError(f, f.Enable(f.Context(), "a"))
		since := hookretry.Replay{Since: GetStartTime().Add(time.Minute)}
		RequireEqual(f, "recovered, again, and backfilled", []int{Must(f.Recover(f.Context(), "a", since)), Must(f.Recover(f.Context(), "a", since)),
			Must(f.Backfill(f.Context(), "a", hookretry.Replay{PerSecond: 10}))}, []int{1200, 0, 700})
		f.AssertDelivery(before, ExpectedDelivery{Status: Failed, Reason: Disabled, Attempts: 0})

		live := f.PublishEvent()
		RequireEqual(f, "attempts in the first second", f.RunTick().Started, 111)
		f.AssertDelivery(live, ExpectedDelivery{Status: Succeeded, Attempts: 1})
		f.Clock.Add(3 * time.Second)
		RequireEqual(f, "stats", Must(f.Stats(f.Context())), hookretry.Stats{Pending: 1790, OldestDue: 2 * time.Second})
	})
}
