package enginetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/ids"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

func TestEndpointCountsTheAttemptsOfTheLast24Hours(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		assertCounts := func(successCount, failureCount int) {
			f.Helper()
			endpoint := Must(f.Endpoint(f.Context(), "a"))
			RequireEqual(f, "counts", [2]int{endpoint.RecentSuccesses, endpoint.RecentFailures}, [2]int{successCount, failureCount})
		}
		f.CreateEndpoint("a")
		assertCounts(0, 0)
		f.ExhaustDeliveries(1) // Its attempts are in the hours 0, 0, 0, 0, 2 and 12.
		f.SetSender(RespondWithStatus(200))
		f.PublishEvents(3, "t")
		f.RunTick()
		for _, c := range []struct{ hour, successCount, failureCount int }{{23, 3, 6}, {24, 3, 2}, {35, 3, 1}, {36, 0, 0}, {9999, 0, 0}} {
			f.Clock.Set(GetStartTime().Add(time.Duration(c.hour) * time.Hour))
			assertCounts(c.successCount, c.failureCount)
		}
	})
}

func TestLogsFilterByEventType(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.PublishEvents(2, "t")
		expected := f.PublishEvents(1, "u")
		deliveries := CollectItems(f.Deliveries(f.Context(), hookretry.DeliveryFilter{EventType: "u"}))
		RequireEqual(f, "deliveries", MapSlice(deliveries, func(d hookretry.Delivery) string { return d.ID }), expected)
		RequireEqual(f, "events", Must(f.CountEvents(f.Context(), hookretry.EventFilter{Type: "t"})), 2)
		RequireErrorContains(f, GetError(f.ListEvents(f.Context(), hookretry.EventFilter{Type: "\x00"})), "EventFilter.Type")
		RequireErrorContains(f, GetError(f.ListDeliveries(f.Context(), hookretry.DeliveryFilter{EventType: "\x00"})), "DeliveryFilter.EventType")
	})
}

func TestFailedAttemptKeepsBoundedAndRedactedHeaders(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		secret := f.CreateEndpoint("a").Secret.Reveal()
		logHeaders := func(statusCode int, headers map[string][]string) map[string]string {
			f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
				return hookretry.Response{StatusCode: statusCode, Headers: headers}, nil
			})
			id := f.PublishEvent()
			f.RunTick()
			return Must(f.Attempts(f.Context(), id))[0].ResponseHeaders
		}
		headers := map[string][]string{
			"Set-Cookie": {"id=1"}, "X-Api-Key": {"k"}, "Www-Authenticate": {"Basic", "Bearer"},
			"X-Echo": {strings.Repeat("x", 500) + secret + "yyy"}, "X-Raw": {"a\x00\nb: \xff"},
		}
		RequireEqual(f, "of a success", logHeaders(200, headers), nil)
		RequireEqual(f, "of a failure", logHeaders(401, headers), map[string]string{
			"Set-Cookie": "[redacted]", "X-Api-Key": "[redacted]", "Www-Authenticate": "Basic, Bearer",
			"X-Echo": strings.Repeat("x", 500) + "[redacted]yy", "X-Raw": `a\x00\nb: ` + "\ufffd",
		})
		for _, c := range []struct{ valueBytes, expectedCount int }{{1, 64}, {1000, 7}} {
			clear(headers)
			for i := range 1000 {
				headers[fmt.Sprint("X-", i)] = []string{strings.Repeat("v", c.valueBytes)}
			}
			RequireEqual(f, "header count", len(logHeaders(500, headers)), c.expectedCount)
		}
	})
}

func TestTestEventLeavesADisabledEndpointUnchanged(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.SetPolicy(hookretry.Policy{DisableAfter: 2, WarnAfter: 1, DisableOnGone: true})
		f.CreateEndpoint("a")
		f.ExhaustDeliveries(3)
		auditLog, failingSince := f.GetAuditLog(), Must(f.Endpoint(ctx, "a")).FailingSince
		for statusCode, status := range map[int]hookretry.Status{200: Succeeded, 410: Failed, 500: Failed} {
			f.SetSender(RespondWithStatus(statusCode))
			id := Must(f.SendTest(ctx, "a", hookretry.Event{})).ID
			RequireEqual(f, "attempts", f.RunTick().Started, 1)
			result := Must(f.WaitForDelivery(ctx, id))
			RequireEqual(f, "the result", []any{result.Status, result.LastStatusCode, result.LastAttemptAt}, []any{status, statusCode, f.Clock.Now()})
			f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 2})
		}
		RequireEqual(f, "FailingSince", Must(f.Endpoint(ctx, "a")).FailingSince, failingSince)
		RequireEqual(f, "audit log", f.GetAuditLog(), auditLog)
	})
}

func TestWaitForDeliveryReturnsAtTheResultOrTheDeadline(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.SetSender(respondAfter(3*time.Second, 204))
		defer f.startRun(f.NewSecondEngine())()
		id := f.PublishEvent()
		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		pending, err := f.WaitForDelivery(ctx, id)
		AssertErrorIs(f, err, context.DeadlineExceeded)
		RequireEqual(f, "the status at the deadline", pending.Status, Pending)
		RequireEqual(f, "LastStatusCode", Must(f.WaitForDelivery(f.Context(), id)).LastStatusCode, 204)
	})
}

func TestCheckHealthNeedsTheStoreAndARunThatMakesProgress(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		var failingMethod atomic.Value
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if failingMethod.Load() == method {
				return errStore
			}
			return call()
		})
		ctx := f.Context()
		RequireNoError(f, Must(hookretry.New(hookretry.Config{Store: f.Config.Store})).CheckHealth(ctx))
		RequireErrorContains(f, f.CheckHealth(ctx), "Run is not running")
		defer f.startRun(f.Engine)()
		advanceTime(time.Minute)
		RequireNoError(f, f.CheckHealth(ctx))
		failingMethod.Store("GetNextPendingAudit")
		AssertErrorIs(f, f.CheckHealth(ctx), errStore)
		failingMethod.Store("ListWakeups")
		advanceTime(20 * time.Second)
		RequireErrorContains(f, f.CheckHealth(ctx), "Run has not read the store")
		failingMethod.Store("")
		advanceTime(10 * time.Second)
		RequireNoError(f, f.CheckHealth(ctx))
	})
}

// importingStore gives each appended delivery its event's type as ImportedID.
type importingStore struct{ store.Store }

func (s importingStore) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	for _, publication := range publications {
		for i := range publication.Deliveries {
			publication.Deliveries[i].ImportedID = publication.Event.Type
		}
	}
	return s.Store.Append(ctx, publications, versions)
}

func TestImportedIDIsSentAndFindsItsDeliveryWithinATenant(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.Reconfigure(func(c *hookretry.Config) { c.Store = importingStore{c.Store} })
		f.CreateEndpoint("a")
		Must(f.AddEndpoint(ctx, hookretry.EndpointConfig{Tenant: "x", URL: "https://example.com"}))
		// The second has the form of this engine's own ids.
		for _, importedID := range []string{"old-1", ids.FormatDelivery(store.DeliveryKey{Endpoint: 1})} {
			id, owner := f.PublishEvents(1, importedID)[0], f.Tenant("")
			AssertErrorIs(f, GetError(f.Tenant("x").Delivery(ctx, importedID)), hookretry.ErrNotFound)
			Must(f.Publish(ctx, hookretry.Event{Tenant: "x", Type: importedID}))
			RequireErrorContains(f, f.CancelDelivery(ctx, importedID), "several deliveries", id)

			RequireNoError(f, errors.Join(owner.CancelDelivery(ctx, importedID), owner.Redeliver(ctx, importedID)))
			f.RunTick()
			RequireEqual(f, "sent ids", GetDeliveryIDs(f.TakeRequests()), []string{importedID, importedID})
			delivery := Must(owner.WaitForDelivery(ctx, importedID))
			RequireEqual(f, "ids", []string{delivery.ID, delivery.ImportedID}, []string{id, importedID})
			RequireEqual(f, "the attempt's id", Must(owner.Attempts(ctx, importedID))[0].DeliveryID, id)
		}
	})
}
