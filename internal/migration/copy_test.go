package migration_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/migration"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

// snapshot is what the API returns of a store with at most 1,000 records of each type.
type snapshot struct {
	Endpoints  []hookretry.Endpoint
	Events     []hookretry.LoggedEvent
	Deliveries []hookretry.Delivery
	Attempts   []hookretry.Attempt
	Audit      []hookretry.AuditEntry
	Stats      hookretry.Stats
}

func takeSnapshot(t *testing.T, f *fixture) snapshot {
	ctx := t.Context()
	s := snapshot{
		Endpoints:  Must(f.ListEndpoints(ctx, hookretry.EndpointFilter{Limit: 1000})).Items,
		Deliveries: Must(f.ListDeliveries(ctx, hookretry.DeliveryFilter{Limit: 1000})).Items,
		Audit:      Must(f.ListAudit(ctx, hookretry.AuditFilter{Limit: 1000})).Items, Stats: Must(f.Stats(ctx)),
	}
	for _, event := range Must(f.ListEvents(ctx, hookretry.EventFilter{Limit: 1000})).Items {
		s.Events = append(s.Events, Must(f.Tenant(event.Tenant).Event(ctx, event.ID)))
	}
	for _, delivery := range s.Deliveries {
		s.Attempts = append(s.Attempts, Must(f.Attempts(ctx, delivery.ID))...)
	}
	return s
}

func getShortPolicy() hookretry.Policy {
	return hookretry.Policy{Schedule: hookretry.Schedule{0, time.Minute}, DisableAfter: 3}
}

func newOrderEvent(id string) hookretry.Event {
	return hookretry.Event{ID: id, Tenant: "acme", Type: "order.paid", Body: []byte("<order/>\x00"), ContentType: "text/xml"}
}

// newPopulatedFixture has deliveries of each status, stale and imported ones, a streak, a rotation, a
// missed event, a pending audit entry and a deleted endpoint.
func newPopulatedFixture(t *testing.T, kind string) *fixture {
	f, ctx := newFixture(t, kind, getShortPolicy()), t.Context()
	for _, id := range []string{"healthy", "failing", "disabled", "paused", "deleted"} {
		endpoint := newImportedEndpoint(id)
		endpoint.Config.EventTypes = []string{"order.*"}
		Must(f.ImportEndpoints(ctx, endpointList{endpoint}))
	}
	Must(f.RotateSecret(ctx, "healthy", hookretry.Rotation{}))
	RequireNoError(t, errors.Join(f.PauseEndpoint(ctx, "paused"), f.Disable(ctx, "deleted")))
	Must(f.Publish(ctx, newOrderEvent("first")))
	Must(f.Tick(ctx))
	f.clock.Add(time.Minute)
	Must(f.Publish(ctx, newOrderEvent("")))
	Must(f.Tick(ctx))
	Must(f.ImportDeliveries(ctx, deliveryList{newImportedDelivery("imported", "healthy")}))
	RequireNoError(t, errors.Join(f.Disable(ctx, "disabled"), f.DeleteEndpoint(ctx, "deleted")))
	Must(f.Publish(ctx, newOrderEvent("missed")))
	return f
}

func TestCopyHasSameRecordsAndSameFuture(t *testing.T) {
	forEachStore(t, func(t *testing.T, sourceKind string) {
		forEachStore(t, func(t *testing.T, destinationKind string) {
			source, destination, ctx := newPopulatedFixture(t, sourceKind), newFixture(t, destinationKind, getShortPolicy()), t.Context()
			destination.clock.Set(source.clock.Now())
			expected := takeSnapshot(t, source)
			for range 2 {
				RequireNoError(t, hookretry.CopyStore(ctx, destination.store, source.store))
				RequireEqual(t, "the destination", takeSnapshot(t, destination), expected)
			}
			RequireEqual(t, "the source", takeSnapshot(t, source), expected)

			source.audit = nil
			for _, f := range []*fixture{source, destination} {
				f.tickUntilIdle(t)
				RequireNoError(t, f.Enable(ctx, "disabled"))
				RequireEqual(t, "backfilled", Must(f.Backfill(ctx, "disabled", hookretry.Replay{})), 1)
				RequireNoError(t, f.ResumeEndpoint(ctx, "paused"))
				f.tickUntilIdle(t)
			}
			RequireEqual(t, "the records after running both", takeSnapshot(t, destination), takeSnapshot(t, source))
			RequireEqual(t, "the calls of OnAudit", destination.audit, source.audit)
			RequireEqual(t, "Duplicate", Must(destination.Publish(ctx, newOrderEvent("first"))).Duplicate, true)
			RequireEqual(t, "subscribers", len(Must(destination.Publish(ctx, newOrderEvent("new"))).Deliveries), len(Must(source.Publish(ctx, newOrderEvent("new"))).Deliveries))

			// With the deleted endpoint's key, this one would backfill the events that the other missed.
			Must(destination.ImportEndpoints(ctx, endpointList{newImportedEndpoint("added")}))
			RequireEqual(t, "backfilled to a new endpoint", Must(destination.Backfill(ctx, "added", hookretry.Replay{})), 0)
		})
	})
}

func TestCopyNeverReusesKeyOfDeletedTenant(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		source, ctx := newFixture(t, kind, hookretry.Policy{}), t.Context()
		highestKey := Must(source.store.AddEndpoint(ctx, store.Endpoint{Key: 1_000_000, ID: "old", Tenant: "old", Created: startTime, Settings: "{}"}, nil))
		RequireNoError(t, source.DeleteTenant(ctx, "old"))
		destination := NewDatabase(t, &server, kind).Open()
		RequireNoError(t, hookretry.CopyStore(ctx, destination, source.store))
		RequireEqual(t, "the next key is higher", Must(destination.AddEndpoint(ctx, store.Endpoint{ID: "new", Created: startTime}, nil)) > highestKey, true)
	})
}

func TestCopiedClaimIsRetriedAfterItsLease(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		source, destination, ctx := newFixture(t, kind, hookretry.Policy{}), newFixture(t, kind, hookretry.Policy{}), t.Context()
		Must(source.ImportEndpoints(ctx, endpointList{newImportedEndpoint("healthy")}))
		deliveryID := Must(source.Publish(ctx, newOrderEvent(""))).Deliveries[0].ID
		var copyErr error
		source.beforeSend = func() { copyErr = hookretry.CopyStore(ctx, destination.store, source.store) }
		Must(source.Tick(ctx))
		RequireNoError(t, copyErr)

		RequireEqual(t, "attempts within the lease", Must(destination.Tick(ctx)).Started, 0)
		destination.tickUntilIdle(t)
		attempts := Must(destination.Attempts(ctx, deliveryID))
		RequireEqual(t, "attempts", []any{len(attempts), attempts[0].Kind, attempts[1].StatusCode}, []any{2, hookretry.KindLost, 200})
	})
}

func TestCopyRefusesDestinationWithOtherRecords(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		source, ctx := newPopulatedFixture(t, "memory"), t.Context()
		for expectedText, addRecord := range map[string]func(*fixture){
			`endpoint "other"`: func(f *fixture) { Must(f.ImportEndpoints(ctx, endpointList{newImportedEndpoint("other")})) },
			`event "other"`:    func(f *fixture) { Must(f.Publish(ctx, newOrderEvent("other"))) },
			"audit entry": func(f *fixture) {
				Must(f.ImportEndpoints(ctx, endpointList{newImportedEndpoint("other")}))
				RequireNoError(t, errors.Join(f.Disable(ctx, "other"), f.DeleteEndpoint(ctx, "other")))
			},
			"differ": func(f *fixture) {
				RequireNoError(t, hookretry.CopyStore(ctx, f.store, source.store))
				f.clock.Set(source.clock.Now())
				Must(f.Tick(ctx))
			},
		} {
			destination := newFixture(t, kind, getShortPolicy())
			addRecord(destination)
			before := takeSnapshot(t, destination)
			err := hookretry.CopyStore(ctx, destination.store, source.store)
			requireErrorIs(t, err, hookretry.ErrConflict)
			RequireErrorContains(t, err, expectedText)
			RequireEqual(t, "the destination", takeSnapshot(t, destination), before)
		}
	})
}

var errCrash = errors.New("simulated crash")

// interceptedStore calls afterCommit after each write, and returns its error.
type interceptedStore struct {
	store.Store
	afterCommit func() error
}

func (s interceptedStore) AddEndpoint(ctx context.Context, endpoint store.Endpoint, types []string) (store.EndpointKey, error) {
	key, err := s.Store.AddEndpoint(ctx, endpoint, types)
	return key, errors.Join(err, s.afterCommit())
}

func (s interceptedStore) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	return errors.Join(s.Store.Append(ctx, publications, versions), s.afterCommit())
}

func (s interceptedStore) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	return errors.Join(s.Store.Update(ctx, selection, decide), s.afterCommit())
}

func TestCopyResumesAfterCrashAtEachCommit(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		source, ctx := newPopulatedFixture(t, kind), t.Context()
		expected := takeSnapshot(t, source)
		for crashIndex := 0; ; crashIndex++ {
			destination, commitCount := newFixture(t, kind, getShortPolicy()), 0
			destination.clock.Set(source.clock.Now())
			crash := func() error {
				if commitCount++; commitCount > crashIndex {
					return errCrash
				}
				return nil
			}
			err := hookretry.CopyStore(ctx, interceptedStore{destination.store, crash}, interceptedStore{source.store, crash})
			if err == nil {
				RequireEqual(t, "more than 10 commits were tested", crashIndex > 10, true)
				return
			}
			requireErrorIs(t, err, errCrash)
			RequireNoError(t, hookretry.CopyStore(ctx, destination.store, source.store))
			RequireEqual(t, fmt.Sprint("the destination after a crash at commit ", crashIndex), takeSnapshot(t, destination), expected)
			RequireEqual(t, "the source", takeSnapshot(t, source), expected)
			RequireEqual(t, "started attempts", Must(destination.Tick(ctx)).Started, 3)
		}
	})
}

func TestCopyDetectsWriteToSourceAndSendsNothing(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		for _, writeSource := range []func(*fixture){
			func(f *fixture) { Must(f.Publish(t.Context(), newOrderEvent("late"))) },
			func(f *fixture) { Must(f.Tick(t.Context())) },
			func(f *fixture) { RequireNoError(t, f.CancelDelivery(t.Context(), "imported")) },
		} {
			source, destination := newPopulatedFixture(t, kind), newFixture(t, kind, getShortPolicy())
			destination.clock.Set(source.clock.Now())
			err := hookretry.CopyStoreWithProgress(t.Context(), destination.store, source.store, func(progress hookretry.CopyProgress) {
				if progress.Stage == "copying deliveries" && progress.Done == progress.Total {
					writeSource(source)
				}
			})
			requireErrorIs(t, err, migration.ErrSourceChanged)
			RequireEqual(t, "started attempts", Must(destination.Tick(t.Context())).Started, 0)
		}
	})
}

func TestCopyBoundsBatchesInRowsAndBytes(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		source, destination, ctx := newFixture(t, "memory", hookretry.Policy{}), newFixture(t, kind, hookretry.Policy{}), t.Context()
		Must(source.ImportEndpoints(ctx, endpointList{newImportedEndpoint("healthy")}))
		Must(source.PublishBatch(ctx, slices.Repeat([]hookretry.Event{{Tenant: "acme", Type: "large", Body: make([]byte, 1<<20)}}, 9)))
		Must(source.PublishBatch(ctx, slices.Repeat([]hookretry.Event{newOrderEvent("")}, 2100)))
		doneCounts := map[string][]int{}
		RequireNoError(t, hookretry.CopyStoreWithProgress(ctx, destination.store, source.store, func(progress hookretry.CopyProgress) {
			doneCounts[progress.Stage] = append(doneCounts[progress.Stage], progress.Done)
		}))
		RequireEqual(t, "events", doneCounts["copying events"], []int{8, 2000, 2109})
		RequireEqual(t, "deliveries", doneCounts["copying deliveries"], []int{2000, 2109})
	})
}

func TestCopySplitsBatchWithLargeAttemptLogs(t *testing.T) {
	source, destination, ctx := newFixture(t, "memory", hookretry.Policy{}), newFixture(t, "memory", hookretry.Policy{}), t.Context()
	source.responseBody = make([]byte, 4096)
	Must(source.ImportEndpoints(ctx, endpointList{newImportedEndpoint("failing")}))
	Must(source.PublishBatch(ctx, slices.Repeat([]hookretry.Event{newOrderEvent("")}, 1000)))
	for range 3 {
		Must(source.Tick(ctx))
		source.clock.Add(time.Hour)
	}
	destination.clock.Set(source.clock.Now())
	batchCount := 0
	RequireNoError(t, hookretry.CopyStoreWithProgress(ctx, destination.store, source.store, func(progress hookretry.CopyProgress) {
		if progress.Stage == "copying deliveries" {
			batchCount++
		}
	}))
	RequireEqual(t, "batches for 12 MB of attempts", batchCount, 2)
	RequireEqual(t, "the attempts are equal", reflect.DeepEqual(takeSnapshot(t, destination).Attempts, takeSnapshot(t, source).Attempts), true)
}
