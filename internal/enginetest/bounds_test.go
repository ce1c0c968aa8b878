package enginetest

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

// commitMeasuringStore records the largest commits. It is for one goroutine at a time.
type commitMeasuringStore struct {
	store.Store
	maxCleanupRows, maxAppendRows int
	cleanupsThatClaimed           int
}

type commitMeasuringTx struct {
	store.Tx
	cleanupRows int
	claimed     bool
}

func (t *commitMeasuringTx) Purge(endpoint store.EndpointKey, maxRows int) (int, error) {
	deliveryCount, err := t.Tx.Purge(endpoint, maxRows)
	t.cleanupRows += deliveryCount
	return deliveryCount, err
}

func (t *commitMeasuringTx) Write(changes store.Changes) error {
	t.cleanupRows += max(len(changes.Deliveries)-len(changes.Attempts), 0) + len(changes.Reopened) + len(changes.Added)
	return t.Tx.Write(changes)
}

func (t *commitMeasuringTx) LoadEvents(keys []store.Key, receive func(store.Event)) {
	t.claimed = true
	t.Tx.LoadEvents(keys, receive)
}

func (s *commitMeasuringStore) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	return s.Store.Update(ctx, selection, func(tx store.Tx, locked []store.Endpoint) error {
		measuring := &commitMeasuringTx{Tx: tx}
		err := decide(measuring, locked)
		if s.maxCleanupRows = max(s.maxCleanupRows, measuring.cleanupRows); measuring.claimed && measuring.cleanupRows > 0 {
			s.cleanupsThatClaimed++
		}
		return err
	})
}

func TestBackgroundWorkCommitsAtMost1000RowsApartFromSteps(t *testing.T) {
	f := NewMemoryFixture(t)
	measuring := &commitMeasuringStore{Store: f.Config.Store}
	f.Reconfigure(func(c *hookretry.Config) { c.Store = measuring })
	const endpointCount = 20
	eventCount := 1500 * *loadScale
	for i := range endpointCount {
		f.CreateEndpoint(fmt.Sprint(i), "old")
	}
	f.CreateEndpoint("healthy", "new")
	f.PublishEvents(eventCount, "old")
	for i := range endpointCount / 2 {
		RequireNoError(t, f.Disable(f.Context(), fmt.Sprint(i)))
		RequireNoError(t, f.DeleteEndpoint(f.Context(), fmt.Sprint(i+endpointCount/2)))
	}
	Must(f.PublishBatch(f.Context(), slices.Repeat([]hookretry.Event{{Type: "old"}}, eventCount))) // The disabled endpoints miss these.
	f.PublishEvents(500, "new")
	RequireEqual(t, "report", f.RunTick(), hookretry.TickReport{Started: 500, Succeeded: 500, Dropped: eventCount * endpointCount / 2})
	RequireEqual(t, "work is left", f.TickAtNextDue(), false)

	RequireNoError(t, f.Enable(f.Context(), "0"))
	RequireEqual(t, "recovered", Must(f.Recover(f.Context(), "0", hookretry.Replay{})), eventCount)
	RequireEqual(t, "backfilled", Must(f.Backfill(f.Context(), "0", hookretry.Replay{})), eventCount)
	if rowCount := measuring.maxCleanupRows; rowCount == 0 || rowCount > 1000 {
		t.Errorf("the largest commit had %d rows, expected from 1 to 1,000", rowCount)
	}
	RequireEqual(t, "steps that did background work", measuring.cleanupsThatClaimed, 0)
}

func TestRunDeliversDuringALongCleanup(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.PublishEvents(20_000, "t")
		RequireNoError(f, f.Disable(f.Context(), "a"))
		RequireNoError(f, f.Enable(f.Context(), "a"))
		var droppedCount atomic.Int64
		f.Config.Observer.Finished = func(context.Context, hookretry.FinishedDelivery) { droppedCount.Add(1) }
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if method == "Update" {
				time.Sleep(20 * time.Millisecond) // the latency of a commit
			}
			return call()
		})
		defer f.startRun(f.Engine)()
		advanceTime(90 * time.Millisecond)
		f.PublishEvent()
		advanceTime(50 * time.Millisecond)
		RequireEqual(f, "requests", len(f.TakeRequests()), 1)
		RequireEqual(f, "the cleanup is in progress", droppedCount.Load() > 0 && droppedCount.Load() < 20_000, true)
		advanceTime(5 * time.Second)
		RequireEqual(f, "finished deliveries", droppedCount.Load(), 20_001)
	})
}

func (s *commitMeasuringStore) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	if len(publications) > 1 {
		rowCount := len(publications)
		for _, publication := range publications {
			rowCount += len(publication.Deliveries)
		}
		s.maxAppendRows = max(s.maxAppendRows, rowCount)
	}
	return s.Store.Append(ctx, publications, versions)
}

func TestAGroupCommitHasAtMost1024Rows(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		measuring := &commitMeasuringStore{Store: f.Config.Store}
		f.Config.Store = measuring
		f.InjectStoreFaults(func(_ context.Context, _ string, call func() error) error {
			time.Sleep(time.Millisecond) // the latency of a call
			return call()
		})
		for i := range 2000 {
			f.CreateEndpoint(fmt.Sprint(i), "wide", map[bool]string{true: "narrow", false: "none"}[i < 7])
		}
		for i := range 300 {
			go func() {
				Must(f.Publish(f.Context(), hookretry.Event{Type: map[bool]string{true: "wide", false: "narrow"}[i%100 == 0]}))
			}()
		}
		advanceTime(time.Second)
		RequireEqual(f, "pending", Must(f.Stats(f.Context())).Pending, 3*2000+297*7)
		RequireEqual(f, "rows of the largest shared commit", measuring.maxAppendRows, 1024)
	})
}

func TestCallersThatWaitForAnOpenTransactionUseOneConnection(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		var locked atomic.Bool
		var activeCount, maxActiveCount, doneCount atomic.Int64
		locked.Store(true)
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if method != "Append" || !locked.Load() {
				return call()
			}
			defer activeCount.Add(-1)
			maxActiveCount.Store(max(maxActiveCount.Load(), activeCount.Add(1)))
			time.Sleep(10 * time.Millisecond) // the store's lock timeout
			return store.ErrLocked
		})
		for range 100 {
			go func() {
				Must(f.Publish(f.Context(), hookretry.Event{ID: "held", Type: "t"}))
				doneCount.Add(1)
			}()
		}
		advanceTime(time.Second)
		maxActiveCount.Store(0)
		advanceTime(time.Minute)
		RequireEqual(f, "concurrent store calls, and callers that returned", []int64{maxActiveCount.Load(), doneCount.Load()}, []int64{1, 0})
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		RequireErrorContains(f, GetError(f.Publish(ctx, hookretry.Event{ID: "held", Type: "t"})), "open transaction", "deadline exceeded")
		locked.Store(false)
		advanceTime(2 * time.Second)
		RequireEqual(f, "callers that returned, and events", []int{int(doneCount.Load()), Must(f.CountEvents(f.Context(), hookretry.EventFilter{}))}, []int{100, 1})
	})
}

func TestABatchWithTooManyDeliveriesIsRefusedBeforeTheyAreMade(t *testing.T) {
	f := NewMemoryFixture(t)
	for i := range 10 * *loadScale {
		f.CreateEndpoint(fmt.Sprint(i))
	}
	events := slices.Repeat([]hookretry.Event{{Type: "t"}}, 100_000)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	RequireErrorContains(t, GetError(f.PublishBatch(f.Context(), events)), "the limit is 500000")
	runtime.ReadMemStats(&after)
	RequireEqual(t, "it allocated more than 64 MiB", after.TotalAlloc-before.TotalAlloc > 64<<20, false)
	RequireEqual(t, "events", Must(f.CountEvents(f.Context(), hookretry.EventFilter{})), 0)
}

func TestARateLimitRecoversFromAClockThatWasAhead(t *testing.T) {
	for name, resume := range map[string]func(*Fixture){
		"the same engine continues": func(*Fixture) {},
		"another engine gets an event": func(f *Fixture) {
			f.Engine = f.NewSecondEngine()
			f.PublishEvent()
		},
	} {
		f := NewMemoryFixture(t)
		Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://example.com", RateLimit: hookretry.RateLimit{PerSecond: 1}}))
		f.PublishEvents(5, "t")
		f.Clock.Add(24 * time.Hour)
		RequireEqual(t, "attempts while the clock is ahead", f.RunTick().Started, 1)
		f.Clock.Set(GetStartTime())
		resume(f)
		f.TickUntilIdle()
		RequireEqual(t, name+": pending", Must(f.Stats(f.Context())).Pending, 0)
		RequireEqual(t, name+": it took more than 5 seconds", f.Clock.Since(GetStartTime()) > 5*time.Second, false)
	}
}
