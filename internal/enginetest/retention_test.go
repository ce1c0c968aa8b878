package enginetest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

func TestPruneSkipsMoreThanOneBatchOfPendingEvents(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.Reconfigure(func(c *hookretry.Config) {
			c.OnAudit = func(context.Context, hookretry.AuditEntry) error { return nil }
		})
		f.CreateEndpoint("a", "t")
		RequireNoError(f, errors.Join(f.Disable(f.Context(), "a"), f.Enable(f.Context(), "a")))
		f.RunTick()
		f.PublishEvents(1100, "t")
		Must(f.Publish(f.Context(), hookretry.Event{Type: "unsubscribed"}))
		RequireEqual(f, "pruned", Must(f.Prune(f.Context(), GetStartTime().Add(time.Hour))), hookretry.Pruned{Events: 1, Audit: 2})
	})
}

const day = 24 * time.Hour

func (f *Fixture) setRetention(retention time.Duration) {
	f.Reconfigure(func(c *hookretry.Config) { c.Retention = retention })
}

// tickAndCountEvents ticks at that long after the start, and returns the number of stored events.
func (f *Fixture) tickAndCountEvents(elapsed time.Duration) int {
	f.Clock.Set(GetStartTime().Add(elapsed))
	f.RunTick()
	return Must(f.CountEvents(f.Context(), hookretry.EventFilter{}))
}

func TestDelayedEventSurvivesADisableLongerAfterItsPublishThanRetention(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.setRetention(7 * day)
		f.CreateEndpoint("a")
		delayed := hookretry.Event{Type: "t", DeliverAfter: GetStartTime().Add(30 * day)}
		Must(f.Publish(ctx, delayed))
		f.tickAndCountEvents(10 * day)
		RequireNoError(f, f.Disable(ctx, "a"))
		RequireEqual(f, "missed", Must(f.Publish(ctx, delayed)).Missed, 1)
		RequireEqual(f, "events", f.tickAndCountEvents(37*day), 2)
		RequireNoError(f, f.Enable(ctx, "a"))
		RequireEqual(f, "recovered", Must(f.Recover(ctx, "a", hookretry.Replay{})), 1)
		RequireEqual(f, "backfilled", Must(f.Backfill(ctx, "a", hookretry.Replay{})), 1)
		f.RunTick()
		RequireEqual(f, "requests", len(f.TakeRequests()), 2)
		RequireEqual(f, "events at Retention after the success", f.tickAndCountEvents(44*day), 2)
		RequireEqual(f, "events afterwards", f.tickAndCountEvents(44*day+time.Minute), 0)
	})
}

func TestDropCountsFromTheDisableAndNotFromItsCleanup(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.setRetention(day)
		f.CreateEndpoint("a")
		RequireNoError(f, f.PauseEndpoint(f.Context(), "a"))
		f.PublishEvent()
		f.tickAndCountEvents(10 * day)
		RequireNoError(f, f.Disable(f.Context(), "a"))
		RequireEqual(f, "events at Retention after the disable", f.tickAndCountEvents(11*day), 1)
		RequireEqual(f, "events afterwards", f.tickAndCountEvents(11*day+time.Minute), 0)
	})
}

func TestRetentionGoesOnAfterTheClockWasFarAhead(t *testing.T) {
	f := NewMemoryFixture(t)
	f.setRetention(day)
	f.tickAndCountEvents(1000 * day)
	f.Clock.Set(GetStartTime())
	Must(f.Publish(f.Context(), hookretry.Event{Type: "t"}))
	RequireEqual(t, "events", f.tickAndCountEvents(2*day), 0)
}

func TestRetentionRemovesTheRowsOfDeletedEndpoints(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.setRetention(day)
		f.CreateEndpoint("a")
		RequireNoError(f, f.PauseEndpoint(f.Context(), "a"))
		f.PublishEvents(1500, "t")
		f.tickAndCountEvents(2 * day)
		RequireNoError(f, f.DeleteEndpoint(f.Context(), "a"))
		f.tickAndCountEvents(2*day + time.Minute)
		RequireEqual(f, "events", f.tickAndCountEvents(2*day+2*time.Minute), 0)
		RequireNoError(f, f.Config.Store.Update(f.Context(), store.Selection{Keys: []store.EndpointKey{1}}, func(_ store.Tx, rows []store.Endpoint) error {
			RequireEqual(f, "endpoint rows", len(rows), 0)
			return nil
		}))
	})
}

func TestIdlePruningDoesNotGrowWithTheEventsThatAreKept(t *testing.T) {
	countPruneCalls := func(eventCount int) (callCount int) {
		f := NewMemoryFixture(t)
		f.setRetention(day)
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if method == "Prune" {
				callCount++
			}
			return call()
		})
		f.CreateEndpoint("a")
		RequireNoError(f, f.PauseEndpoint(f.Context(), "a"))
		f.PublishEvents(eventCount, "t")
		f.tickAndCountEvents(2 * day)
		callCount = 0
		for minute := range time.Duration(60) {
			RequireEqual(t, "events", f.tickAndCountEvents(2*day+minute*time.Minute), eventCount)
		}
		idleCount := callCount
		RequireNoError(f, f.ResumeEndpoint(f.Context(), "a"))
		f.tickAndCountEvents(3 * day)
		RequireEqual(t, "events at Retention after their finish", f.tickAndCountEvents(4*day), eventCount)
		RequireEqual(t, "events afterwards", f.tickAndCountEvents(4*day+time.Minute), 0)
		return idleCount
	}
	if small, large := countPruneCalls(3000), countPruneCalls(15_000); large > small*3/2 {
		t.Errorf("an idle hour made %d calls of Prune beside 3,000 events, and %d beside 15,000", small, large)
	}
}

func TestRetentionContinuesAfterAStoreError(t *testing.T) {
	f, callCount := NewMemoryFixture(t), 0
	f.setRetention(day)
	f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
		if method != "Prune" {
			return call()
		}
		if callCount++; callCount == 2 {
			return errStore
		}
		return call()
	})
	Must(f.PublishBatch(f.Context(), slices.Repeat([]hookretry.Event{{Type: "t"}}, 2500)))
	f.Clock.Add(2 * day)
	AssertErrorIs(t, GetError(f.Tick(f.Context())), errStore)
	RequireEqual(t, "events", f.tickAndCountEvents(2*day+time.Minute), 0)
}

// These are the rows that release 0.2.0 writes, also into schema version 3.
func TestDropWithoutAFinishTimeCountsFromTheAuditLog(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"sqlite", "postgres"} {
		f := NewFixture(t, NewDatabase(t, &server, kind))
		f.CreateEndpoint("a")
		RequireNoError(f, f.PauseEndpoint(f.Context(), "a"))
		f.PublishEvent()
		f.Clock.Add(10 * day)
		RequireNoError(f, f.Disable(f.Context(), "a"))
		f.RunTick()
		db, _ := f.openSQL()
		Must(db.ExecContext(f.Context(), "UPDATE hookretry_history SET finished_at = NULL"))
		f.setRetention(day)
		RequireEqual(f, "events at Retention after the disable", f.tickAndCountEvents(11*day), 1)
		RequireEqual(f, "events afterwards", f.tickAndCountEvents(11*day+time.Minute), 0)
	}
}

func TestRetentionRemovesADeliveryThatCommitsAfterItsEndpointWasPruned(t *testing.T) {
	t.Parallel()
	f := NewFixture(t, NewDatabase(t, &server, "postgres"))
	f.setRetention(day)
	f.CreateEndpoint("a")
	db, _ := f.openSQL()
	tx := Must(db.BeginTx(f.Context(), nil))
	Must(f.WithTx(f.Config.Store.(*postgres.Store).SQLTx(tx)).Publish(f.Context(), hookretry.Event{Type: "t"}))
	RequireNoError(f, f.DeleteEndpoint(f.Context(), "a"))
	f.RunTick()
	RequireNoError(f, tx.Commit())
	RequireEqual(f, "events", f.tickAndCountEvents(2*day), 0)
	for _, table := range []string{"hookretry_endpoints", "hookretry_queue", "hookretry_endpoint_wakeups"} {
		RequireEqual(f, "rows of "+table, f.queryRows(db, "SELECT endpoint_key FROM "+table), nil)
	}
}
