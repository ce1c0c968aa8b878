package enginetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/ids"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

func listJournal(f *Fixture, s store.Store) []store.JournalEntry {
	entries := Must(s.ListJournal(f.Context(), store.JournalQuery{KeyRange: store.KeyRange{To: store.MaxKey(), Limit: 100}}))
	slices.Reverse(entries)
	return entries
}

func TestJournalRecordsWhatTheOtherLogsDoNotShow(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.Reconfigure(func(c *hookretry.Config) { c.Policies = map[string]hookretry.Policy{"x": {}, "y": {}} })
		Must(f.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "a", URL: "https://example.com", Policy: "x"}))
		id := f.ExhaustDeliveries(1)[0]
		RequireNoError(f, errors.Join(f.Enable(ctx, "a"), f.Enable(ctx, "a"), GetError(f.Recover(ctx, "a", hookretry.Replay{}))))
		RequireNoError(f, errors.Join(f.CancelDelivery(ctx, id), f.Redeliver(ctx, id), f.Redeliver(ctx, id)))
		for range 2 {
			Must(f.EditEndpoint(ctx, "a", func(c *hookretry.EndpointConfig) { c.Policy = "y" }))
		}
		RequireEqual(f, "audit log", f.GetAuditLog(), nil)
		journal := listJournal(f, f.Config.Store)
		RequireEqual(f, "journal", MapSlice(journal, func(entry store.JournalEntry) string {
			return fmt.Sprint(entry.Action, " ", entry.Detail, ids.FormatDelivery(entry.Delivery) == id)
		}), []string{"streak_reset false", "recovered true", "canceled true", "redelivered true", "policy_changed xfalse"})

		copied := memory.New()
		RequireNoError(f, hookretry.CopyStore(ctx, copied, f.Config.Store))
		RequireEqual(f, "the journal of a copy", listJournal(f, copied), journal)
	})
}

func TestEndpointRecordsWhenAndWhyItWasDisabledOrPaused(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.SetPolicy(hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1})
		f.CreateEndpoint("a")
		f.ExhaustDeliveries(1)
		f.Clock.Add(time.Hour)
		RequireNoError(f, errors.Join(f.PauseEndpoint(f.Context(), "a"), f.Disable(f.Context(), "a")))
		state := Must(f.Config.Store.ListEndpoints(f.Context(), store.EndpointQuery{Limit: 1}))[0].Dispatch
		RequireEqual(f, "transitions", []store.Transition{state.LastDisable, state.LastPause},
			[]store.Transition{{At: GetStartTime(), Cause: "streak"}, {At: f.Clock.Now(), Cause: "manual"}})
	})
}

func TestAttemptRecordsRetryAfter(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		headers := map[string][]string{"retry_after_ns=1": {"2"}}
		for _, retryAfter := range []time.Duration{0, 90 * time.Second} {
			f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
				return hookretry.Response{StatusCode: 503, RetryAfter: retryAfter, Headers: headers}, nil
			})
			id := Must(f.SendTest(f.Context(), "a", hookretry.Event{})).ID
			f.RunTick()
			attempt := Must(f.Attempts(f.Context(), id))[0]
			RequireEqual(f, "RetryAfter", attempt.RetryAfter, retryAfter)
			RequireEqual(f, "Extra", attempt.Extra, true)
			RequireEqual(f, "ResponseHeaders", attempt.ResponseHeaders, map[string]string{"retry_after_ns=1": "2"})
		}
	})
}
