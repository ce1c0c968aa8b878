package migration_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

type (
	endpointList = []hookretry.ImportedEndpoint
	deliveryList = []hookretry.ImportedDelivery
)

func TestImportContinuesScheduleAndStreakUnderKnownID(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		f, ctx := newFixture(t, kind, hookretry.Policy{}), t.Context()
		endpoint, delivery := newImportedEndpoint("failing"), newImportedDelivery("msg_1", "failing")
		endpoint.Streak, endpoint.CreatedAt = 49, startTime.AddDate(-1, 0, 0)
		delivery.Attempts, delivery.PublishedAt, delivery.NextAttemptAt = 4, startTime.Add(-time.Hour), startTime.Add(time.Hour)
		RequireEqual(t, "endpoints", Must(f.ImportEndpoints(ctx, endpointList{endpoint})), hookretry.ImportResult{Added: 1})
		RequireEqual(t, "deliveries", Must(f.ImportDeliveries(ctx, deliveryList{delivery, delivery})), hookretry.ImportResult{Added: 1, Existing: 1})
		RequireEqual(t, "attempts before the due time", Must(f.Tick(ctx)).Started, 0)
		f.tickUntilIdle(t)

		attempts := Must(f.Attempts(ctx, "msg_1"))
		RequireEqual(t, "attempts", []any{len(attempts), attempts[0].Number, attempts[0].Start, attempts[1].Start},
			[]any{2, 5, startTime.Add(time.Hour), startTime.Add(11 * time.Hour)})
		RequireEqual(t, "request", []string{f.requests[1].DeliveryID, f.requests[1].Secrets[0].Reveal()}, []string{"msg_1", "old secret"})
		RequireEqual(t, "audit", []any{len(f.audit), f.audit[0].Action, f.audit[0].Streak}, []any{1, hookretry.ActionDisabled, 50})
		RequireEqual(t, "CreatedAt", Must(f.Endpoint(ctx, "failing")).CreatedAt, endpoint.CreatedAt)

		before := takeSnapshot(t, f)
		RequireEqual(t, "repeated endpoints", Must(f.ImportEndpoints(ctx, endpointList{endpoint})), hookretry.ImportResult{Existing: 1})
		RequireEqual(t, "repeated deliveries", Must(f.ImportDeliveries(ctx, deliveryList{delivery})), hookretry.ImportResult{Existing: 1})
		RequireEqual(t, "records after the repeat", takeSnapshot(t, f), before)
	})
}

func TestImportKeepsDisabledAndPausedStateWithoutAudit(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		f, ctx := newFixture(t, kind, hookretry.Policy{}), t.Context()
		disabled, paused := newImportedEndpoint("disabled"), newImportedEndpoint("healthy")
		disabled.Disabled, paused.Paused = true, true
		Must(f.ImportEndpoints(ctx, endpointList{disabled, paused}))
		Must(f.ImportDeliveries(ctx, deliveryList{newImportedDelivery("d1", "disabled"), newImportedDelivery("d2", "healthy")}))
		f.tickUntilIdle(t)
		RequireEqual(t, "request and audit counts", []int{len(f.requests), len(Must(f.ListAudit(ctx, hookretry.AuditFilter{})).Items)}, []int{0, 0})
		RequireEqual(t, "reason", Must(f.Delivery(ctx, "d1")).Reason, hookretry.ReasonDisabled)

		RequireNoError(t, errors.Join(f.Enable(ctx, "disabled"), f.ResumeEndpoint(ctx, "healthy")))
		RequireEqual(t, "recovered", Must(f.Recover(ctx, "disabled", hookretry.Replay{})), 1)
		f.tickUntilIdle(t)
		RequireEqual(t, "request count", len(f.requests), 2)
	})
}

func TestImportAddsDeliveriesToEventOfEarlierCall(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		f, ctx := newFixture(t, kind, hookretry.Policy{}), t.Context()
		Must(f.ImportEndpoints(ctx, endpointList{newImportedEndpoint("healthy"), newImportedEndpoint("failing")}))
		first, second := newImportedDelivery("msg_1", "healthy"), newImportedDelivery("msg_1", "failing")
		second.Attempts = 40
		Must(f.ImportDeliveries(ctx, deliveryList{first}))
		RequireEqual(t, "result", Must(f.ImportDeliveries(ctx, deliveryList{first, second})), hookretry.ImportResult{Added: 1, Existing: 1})
		f.tickUntilIdle(t)
		RequireEqual(t, "event and request counts", []int{len(takeSnapshot(t, f).Events), len(f.requests)}, []int{1, 2})
		RequireEqual(t, "the streak after one last attempt", Must(f.Endpoint(ctx, "failing")).Streak, 1)
	})
}

func TestImportedDeliveryAgesFromPublishedAt(t *testing.T) {
	f := newFixture(t, "memory", hookretry.Policy{MaxAge: time.Hour})
	delivery := newImportedDelivery("d1", "failing")
	delivery.PublishedAt = startTime.Add(-58 * time.Minute)
	Must(f.ImportEndpoints(t.Context(), endpointList{newImportedEndpoint("failing")}))
	Must(f.ImportDeliveries(t.Context(), deliveryList{delivery}))
	f.tickUntilIdle(t)
	RequireEqual(t, "request count", len(f.requests), 2)
}

func TestConcurrentImportsAddEachDeliveryOnce(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		f, deliveries := newFixture(t, kind, hookretry.Policy{}), make(deliveryList, 2500)
		Must(f.ImportEndpoints(t.Context(), endpointList{newImportedEndpoint("healthy")}))
		for index := range deliveries {
			deliveries[index] = newImportedDelivery(fmt.Sprint("d", index), "healthy")
		}
		var results [2]hookretry.ImportResult
		var errs [2]error
		var importers sync.WaitGroup
		for index := range results {
			importers.Go(func() { results[index], errs[index] = f.ImportDeliveries(t.Context(), deliveries) })
		}
		importers.Wait()
		RequireNoError(t, errors.Join(errs[:]...))
		RequireEqual(t, "added and pending", []int{results[0].Added + results[1].Added, Must(f.Stats(t.Context())).Pending}, []int{2500, 2500})
	})
}

func TestImportFindsExistingDeliveryAfterBatchOfNewOnes(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		f, deliveries := newFixture(t, kind, hookretry.Policy{}), make(deliveryList, 2002)
		Must(f.ImportEndpoints(t.Context(), endpointList{newImportedEndpoint("healthy")}))
		for index := range deliveries {
			deliveries[index] = newImportedDelivery(fmt.Sprint("d", index), "healthy")
		}
		Must(f.ImportDeliveries(t.Context(), deliveries[2001:]))
		RequireEqual(t, "result", Must(f.ImportDeliveries(t.Context(), deliveries)), hookretry.ImportResult{Added: 2001, Existing: 1})
	})
}

func TestImportChecksDeliveriesOfEventWithHighFanOut(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		f, ctx, deliveries := newFixture(t, kind, hookretry.Policy{}), t.Context(), make(deliveryList, 12)
		for index := range deliveries {
			Must(f.ImportEndpoints(ctx, endpointList{newImportedEndpoint(fmt.Sprint("e", index))}))
			deliveries[index] = newImportedDelivery(fmt.Sprint("d", index), fmt.Sprint("e", index))
			deliveries[index].Event.ID = "shared"
		}
		Must(f.ImportDeliveries(ctx, deliveries[:10]))
		RequireEqual(t, "result", Must(f.ImportDeliveries(ctx, deliveries)), hookretry.ImportResult{Added: 2, Existing: 10})
		deliveries[3].ID = "renamed"
		_, err := f.ImportDeliveries(ctx, deliveries)
		RequireErrorContains(t, err, `an id other than "renamed"`, "index 3 of the import")
		RequireEqual(t, "started attempts", Must(f.Tick(ctx)).Started, 12)
	})
}

func TestInvalidImportNamesRecordAndStoresNothing(t *testing.T) {
	forEachStore(t, func(t *testing.T, kind string) {
		f, ctx := newFixture(t, kind, hookretry.Policy{}), t.Context()
		Must(f.ImportEndpoints(ctx, endpointList{newImportedEndpoint("healthy")}))
		Must(f.ImportDeliveries(ctx, deliveryList{newImportedDelivery("stored", "healthy")}))
		before := takeSnapshot(t, f)
		for expectedText, change := range map[string]func(*hookretry.ImportedDelivery){
			"ImportedDelivery.ID": func(d *hookretry.ImportedDelivery) { d.ID = "" },
			"not found":           func(d *hookretry.ImportedDelivery) { d.EndpointID = "unknown" },
			"Attempts":            func(d *hookretry.ImportedDelivery) { d.Attempts = -1 },
			"PublishedAt":         func(d *hookretry.ImportedDelivery) { d.PublishedAt = startTime.Add(time.Hour) },
			"NextAttemptAt":       func(d *hookretry.ImportedDelivery) { d.NextAttemptAt = startTime.AddDate(2, 0, 0) },
			"Event.Tenant":        func(d *hookretry.ImportedDelivery) { d.Event.Tenant = "other" },
			"DeliverAfter":        func(d *hookretry.ImportedDelivery) { d.Event.DeliverAfter = startTime },
			`"d1" exists`:         func(d *hookretry.ImportedDelivery) { d.Event.ID, d.Event.Body = "d1", nil },
			`"stored" exists`:     func(d *hookretry.ImportedDelivery) { d.Event.ID, d.Event.ContentType = "stored", "text/xml" },
			`"d1" has`:            func(d *hookretry.ImportedDelivery) { d.Event.ID = "d1" },
			`"stored" has`:        func(d *hookretry.ImportedDelivery) { d.Event.ID = "stored" },
		} {
			deliveries := deliveryList{newImportedDelivery("d1", "healthy"), newImportedDelivery("d2", "healthy")}
			change(&deliveries[1])
			_, err := f.ImportDeliveries(ctx, deliveries)
			RequireErrorContains(t, err, expectedText, "index 1 of the import")
		}
		for expectedText, change := range map[string]func(*hookretry.ImportedEndpoint){
			"EndpointConfig.ID": func(e *hookretry.ImportedEndpoint) { e.Config.ID = "" },
			"Secret":            func(e *hookretry.ImportedEndpoint) { e.Config.Secret = "" },
			"URL":               func(e *hookretry.ImportedEndpoint) { e.Config.URL = "" },
			"Streak":            func(e *hookretry.ImportedEndpoint) { e.Streak = -1 },
		} {
			endpoints := endpointList{newImportedEndpoint("first"), newImportedEndpoint("second")}
			change(&endpoints[1])
			_, err := f.ImportEndpoints(ctx, endpoints)
			RequireErrorContains(t, err, expectedText, "index 1 of the import")
		}
		other, foreign := f.Tenant("other"), newImportedEndpoint("healthy")
		foreign.Config.Tenant = ""
		_, err := other.ImportEndpoints(ctx, endpointList{foreign})
		requireErrorIs(t, err, hookretry.ErrConflict)
		_, err = other.ImportDeliveries(ctx, deliveryList{newImportedDelivery("d1", "healthy")})
		requireErrorIs(t, err, hookretry.ErrNotFound)
		RequireEqual(t, "records", takeSnapshot(t, f), before)
	})
}
