package hookretry_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/enginetest"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// The tests in this file specify the rules of docs/policy.md, in the order of that page. The rules
// of the wire format are tested in httpsender and signature.

var server pgtest.Server

func TestMain(m *testing.M) { Main(m, &server) }

func TestEachEnabledSubscriberOfTheTenantGetsADelivery(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("all")
		f.CreateEndpoint("typed", "other", "t", "t")
		f.CreateEndpoint("unsubscribed", "other")
		f.CreateEndpoint("disabled")
		RequireNoError(f, f.Disable(f.Context(), "disabled"))
		Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: "foreign", Tenant: "x", URL: "https://example.com"}))
		AssertErrorIs(f, GetError(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: "all", Tenant: "x", URL: "https://example.com"})), hookretry.ErrConflict)

		for tenant, expected := range map[string][]string{"": {"all", "typed"}, "x": {"foreign"}, "y": nil} {
			p := Must(f.Publish(f.Context(), hookretry.Event{Tenant: tenant, Type: "t"}))
			RequireEqual(f, "endpoints", MapSlice(p.Deliveries, func(d hookretry.Delivery) string { return d.EndpointID }), expected)
		}
	})
}

func TestIDsAreStableAcrossAttempts(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.CreateEndpoint("b")
		f.SetSender(RespondWithStatus(500))
		p := Must(f.Publish(f.Context(), hookretry.Event{Type: "t"}))
		f.TickUntilIdle()
		RequireNoError(f, f.Redeliver(f.Context(), p.Deliveries[0].ID))
		f.TickUntilIdle()
		seen := map[[3]string]int{}
		for _, req := range f.TakeRequests() {
			seen[[3]string{req.EventID, req.EndpointID, req.DeliveryID}]++
		}
		RequireEqual(f, "requests", seen, map[[3]string]int{{p.EventID, "a", p.Deliveries[0].ID}: 7, {p.EventID, "b", p.Deliveries[1].ID}: 6})
	})
}

func TestBodyIsSentUnchanged(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		const expected = " {\x00\xff not JSON\r\n"
		f.CreateEndpoint("a")
		f.CreateEndpoint("b")
		f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
			if string(req.Body) != expected {
				f.Errorf("got the body %q", req.Body)
			}
			clear(req.Body)
			return hookretry.Response{StatusCode: 500}, nil
		})
		body := []byte(expected)
		Must(f.Publish(f.Context(), hookretry.Event{Type: "t", Body: body}))
		clear(body)
		f.TickUntilIdle()
		RequireEqual(f, "requests", len(f.TakeRequests()), 12)
	})
}

func TestPublishIsAtomicAndIdempotent(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		ev := hookretry.Event{ID: "e", Type: "t", Body: []byte("1")}
		first := Must(f.Publish(f.Context(), ev))
		f.CreateEndpoint("b")
		first.Duplicate = true
		RequireEqual(f, "result of the duplicate Publish", Must(f.Publish(f.Context(), ev)), first)

		fresh := hookretry.Event{ID: "f", Type: "t"}
		for _, conflicting := range []hookretry.Event{{ID: "e", Type: "u", Body: ev.Body}, {ID: "e", Type: "t"}, {ID: "f", Type: "u"}} {
			AssertErrorIs(f, GetError(f.PublishBatch(f.Context(), []hookretry.Event{fresh, conflicting})), hookretry.ErrConflict)
		}
		RequireErrorContains(f, GetError(f.PublishBatch(f.Context(), []hookretry.Event{fresh, {}})), "Event.Type", "index 1")
		RequireEqual(f, "events", Must(f.CountEvents(f.Context(), hookretry.EventFilter{})), 1)

		batch := Must(f.PublishBatch(f.Context(), []hookretry.Event{fresh, fresh, ev, {ID: "e", Tenant: "x", Type: "u"}}))
		RequireEqual(f, "duplicates", MapSlice(batch, func(p hookretry.Published) bool { return p.Duplicate }), []bool{false, true, true, false})

		engines, originalFlags := []*hookretry.Engine{f.Engine, f.NewSecondEngine()}, make([]int, 16)
		var group sync.WaitGroup
		for i := range originalFlags {
			group.Go(func() {
				p, err := engines[i%2].Publish(f.Context(), hookretry.Event{ID: "raced", Type: "t"})
				if err != nil || len(p.Deliveries) != 2 {
					f.Errorf("got %v, %v", p, err)
				} else if !p.Duplicate {
					originalFlags[i] = 1
				}
			})
		}
		group.Wait()
		RequireEqual(f, "callers with Duplicate unset", len(slices.DeleteFunc(originalFlags, func(n int) bool { return n == 0 })), 1)
	})
}

func TestDefaultScheduleMakesSixAttempts(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.ExhaustDeliveries(1)[0]
		var actual []string
		for _, a := range Must(f.Attempts(f.Context(), id)) {
			actual = append(actual, fmt.Sprint(a.Number, " ", a.Start.Sub(GetStartTime())))
		}
		RequireEqual(f, "attempts", actual, []string{"1 0s", "2 1m0s", "3 6m0s", "4 36m0s", "5 2h36m0s", "6 12h36m0s"})
	})
}

func TestRetryDelayStartsAtTheEndOfTheAttempt(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.PublishEvent()
		f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			f.Clock.Add(3 * time.Second)
			return hookretry.Response{StatusCode: 500}, nil
		})
		f.RunTick()
		f.Clock.Add(time.Minute - time.Microsecond)
		RequireEqual(f, "attempts a microsecond early", f.RunTick().Started, 0)
		f.Clock.Add(time.Microsecond)
		RequireEqual(f, "attempts on time", f.RunTick().Started, 1)
		f.Clock.Add(72 * time.Hour)
		RequireEqual(f, "attempts after downtime", f.RunTick().Started, 1)
		RequireEqual(f, "NextAttemptAt", f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 3}).NextAttemptAt, f.Clock.Now().Add(30*time.Minute))
		RequireEqual(f, "Attempt.Duration", Must(f.Attempts(f.Context(), id))[0].Duration, 3*time.Second)

		f.SetPolicy(hookretry.Policy{Schedule: hookretry.Schedule{0, time.Second}})
		f.TickUntilIdle()
		f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 4})
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 1})
	})
}

func TestOnlyA2xxWithinTheTimeoutSucceeds(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		for code, expected := range map[int]hookretry.Status{0: Pending, 199: Pending, 200: Succeeded, 299: Succeeded, 300: Pending, 410: Pending, 429: Pending} {
			f.SetSender(RespondWithStatus(code))
			id := f.PublishEvent()
			f.RunTick()
			f.AssertDelivery(id, ExpectedDelivery{Status: expected, Attempts: 1})
		}
		f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			return hookretry.Response{StatusCode: 200}, context.Canceled
		})
		id := f.PublishEvent()
		f.RunTick()
		f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 1})

		mock := clock.NewMock()
		f.Reconfigure(func(c *hookretry.Config) { c.Clock = mock })
		f.SetSender(func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
			if mock.Add(10*time.Second - 1); ctx.Err() != nil {
				return hookretry.Response{}, errors.New("cancelled early")
			}
			mock.Add(1)
			if <-ctx.Done(); !errors.Is(context.Cause(ctx), hookretry.ErrTimeout) {
				f.Errorf("the cause is %v", context.Cause(ctx))
			}
			return hookretry.Response{}, ctx.Err()
		})
		id = f.PublishEvent()
		f.RunTick()
		RequireEqual(f, "attempt log", f.GetErrorKinds(id), []hookretry.ErrorKind{"timeout"})
		f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 1})
	})
}

func TestSixthFailureIsFinal(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.ExhaustDeliveries(1)[0]
		f.Clock.Add(1000 * time.Hour)
		RequireEqual(f, "TickReport after exhaustion", f.RunTick(), hookretry.TickReport{})
		RequireEqual(f, "next attempt", f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 6}).NextAttemptAt, time.Time{})
	})
}

func TestAttemptsStartInDueOrderWithinConcurrency(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.Reconfigure(func(c *hookretry.Config) { c.Concurrency = 1 })
		f.CreateEndpoint("a")
		f.SetSender(RespondWithStatus(500))
		retried := f.PublishEvent()
		f.RunTick()
		f.Clock.Add(30 * time.Second)
		newer := f.PublishEvents(20, "t")
		f.Clock.Add(time.Hour)
		f.TakeRequests()
		f.SetSender(func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
			if claims := Must(f.Stats(ctx)).InFlight; claims != 1 {
				f.Errorf("%d claims for one slot", claims)
			}
			return hookretry.Response{StatusCode: 200}, nil
		})
		f.RunTick()
		RequireEqual(f, "request order", GetDeliveryIDs(f.TakeRequests()), append(newer, retried))
	})
}

func TestLocalErrorsConsumeNoAttempt(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.AdvanceToLastAttempt(1)[0]
		f.SetSender(FailWithError(fmt.Errorf("wrapped: %w", hookretry.LocalFault(errors.New("no proxy")))))
		var waits []int
		for range 110 {
			f.RunDueTicks(1)
			waits = append(waits, int(f.Clock.Until(f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 5}).NextAttemptAt).Seconds()))
		}
		RequireEqual(f, "waits", slices.Compact(waits), []int{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600})

		ctx, cancel := context.WithCancel(f.Context())
		f.SetSender(func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
			cancel()
			<-ctx.Done()
			return hookretry.Response{}, ctx.Err()
		})
		f.Clock.Add(time.Hour)
		AssertErrorIs(f, GetError(f.Tick(ctx)), context.Canceled)

		f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) { panic("injected panic") })
		f.RunDueTicks(99)
		f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 5})
		f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			runtime.Goexit()
			return hookretry.Response{}, nil
		})
		f.RunDueTicks(1)
		f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: hookretry.ReasonInterrupted, Attempts: 5})
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
		RequireEqual(f, "attempt log", slices.Compact(f.GetErrorKinds(id)), []hookretry.ErrorKind{"status", "local", "shutdown", "panic"})
	})
}

func TestLateResultIsOnlyLogged(t *testing.T) {
	t.Parallel()
	for _, redeliver := range []bool{false, true} {
		ForEachStore(t, &server, func(f *Fixture) {
			f.CreateEndpoint("a")
			id := f.AdvanceToLastAttempt(1)[0]
			finishAttempt := f.StartBlockedAttempt(f.NewSecondEngine())
			f.Clock.Add(25*time.Second - time.Microsecond)
			RequireEqual(f, "TickReport within the lease", f.RunTick(), hookretry.TickReport{})
			f.TickUntilIdle()
			attempts := 6
			if redeliver {
				RequireNoError(f, f.Redeliver(f.Context(), id))
				defer f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 7})
				defer f.StartBlockedAttempt(f.Engine)(200)
				finishAttempt(500)
				f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: attempts})
			} else {
				finishAttempt(500)
				f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: attempts})
			}
			f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
			log := MapSlice(Must(f.Attempts(f.Context(), id))[5:], func(a hookretry.Attempt) string { return fmt.Sprint(a.Outcome, " ", a.Late) })
			RequireEqual(f, "attempt log", log, []string{"interrupted false", "failed true", "succeeded false"})
		})
	}
}

func TestOnlyFinalFailuresIncrementTheStreak(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.AdvanceToLastAttempt(3)
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
		f.RunTick()
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 3})
		f.SetSender(RespondWithStatus(204))
		f.PublishEvent()
		f.RunTick()
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
	})
}

func TestStreakOfFiftyDisablesAndCallsOnAudit(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.ExhaustDeliveries(49)
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 49})
		f.ExhaustDeliveries(1)
		at := f.Clock.Now()
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 50})
		RequireNoError(f, f.Disable(f.Context(), "a"))
		f.CreateEndpoint("b")
		f.ExhaustDeliveries(2)
		RequireNoError(f, f.Disable(f.Context(), "b"))
		f.AssertEndpoint("b", ExpectedEndpoint{Enabled: false, Streak: 2})
		RequireEqual(f, "audit log", f.GetAuditLog(), []string{"webhook.disabled streak", "webhook.disabled manual"})

		// No engine has had an OnAudit yet, so the entries must survive DeleteEndpoint and Prune.
		auditID := CollectItems(f.Audit(f.Context(), hookretry.AuditFilter{EndpointID: "a"}))[0].ID
		RequireNoError(f, f.DeleteEndpoint(f.Context(), "a"))
		Must(f.Prune(f.Context(), f.Clock.Now().Add(time.Hour)))
		var entries []hookretry.AuditEntry
		var times []time.Duration
		var secondEngine *hookretry.Engine
		start := f.Clock.Now()
		f.Reconfigure(func(c *hookretry.Config) {
			c.OnAudit = func(ctx context.Context, a hookretry.AuditEntry) error {
				if a.EndpointID == "b" {
					return nil
				}
				entries, times = append(entries, a), append(times, f.Clock.Since(start))
				switch len(entries) {
				case 1:
					panic("injected panic")
				case 2, 3:
					return errors.New("no mail server")
				}
				return GetError(secondEngine.Tick(ctx))
			}
		})
		secondEngine = f.NewSecondEngine()
		f.TickUntilIdle()
		RequireEqual(f, "OnAudit call times", times, []time.Duration{0, time.Second, 3 * time.Second, 7 * time.Second})
		RequireEqual(f, "audit entry", slices.Compact(entries), []hookretry.AuditEntry{
			{ID: auditID, EndpointID: "a", Action: "webhook.disabled", Cause: "streak", Streak: 50, At: at},
		})
	})
}

func TestDisableDropsPendingDeliveries(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		ids := f.PublishEvents(1500, "t")
		RequireNoError(f, f.Disable(f.Context(), "a"))
		RequireNoError(f, f.Enable(f.Context(), "a"))
		for _, droppedCount := range []int{1500, 0} {
			f.AssertDelivery(ids[1499], ExpectedDelivery{Status: Failed, Reason: Disabled, Attempts: 0})
			RequireEqual(f, "stats", Must(f.Stats(f.Context())), hookretry.Stats{})
			RequireEqual(f, "failed deliveries", Must(f.CountDeliveries(f.Context(), hookretry.DeliveryFilter{Status: Failed})), 1500)
			RequireEqual(f, "TickReport", f.RunTick(), hookretry.TickReport{Dropped: droppedCount})
		}
	})
}

func TestDisableThresholdIsExactUnderConcurrency(t *testing.T) {
	t.Parallel()
	for _, engines := range []int{1, 10} {
		ForEachStore(t, &server, func(f *Fixture) {
			f.CreateEndpoint("a")
			ids := f.AdvanceToLastAttempt(200)
			var group sync.WaitGroup
			for range engines {
				engine := f.NewSecondEngine()
				group.Go(func() {
					if _, err := engine.Tick(f.Context()); err != nil {
						f.Error(err)
					}
				})
			}
			group.Wait()
			f.TickUntilIdle()
			RequireEqual(f, "sent delivery ids", slices.Sorted(slices.Values(GetDeliveryIDs(f.TakeRequests()))), ids[:50])
			f.AssertDelivery(ids[49], ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 6})
			f.AssertDelivery(ids[50], ExpectedDelivery{Status: Failed, Reason: Disabled, Attempts: 5})
			f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 50})
			RequireEqual(f, "audit log", f.GetAuditLog(), []string{"webhook.disabled streak"})
		})
	}
}

func TestInFlightAttemptCompletesAfterDisable(t *testing.T) {
	t.Parallel()
	for _, code := range []int{200, 500} {
		ForEachStore(t, &server, func(f *Fixture) {
			f.CreateEndpoint("a")
			f.ExhaustDeliveries(2)
			id := f.AdvanceToLastAttempt(1)[0]
			finishAttempt := f.StartBlockedAttempt(f.NewSecondEngine())
			RequireNoError(f, f.Disable(f.Context(), "a"))
			f.RunTick()
			f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 5})
			finishAttempt(code)
			if f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 2}); code == 200 {
				f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 6})
			} else {
				f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Disabled, Attempts: 6})
			}

			RequireNoError(f, f.Enable(f.Context(), "a"))
			id = f.PublishEvent()
			defer f.StartBlockedAttempt(f.NewSecondEngine())(code)
			RequireNoError(f, errors.Join(f.Disable(f.Context(), "a"), f.Enable(f.Context(), "a")))
			f.TickUntilIdle() // past the lease
			f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Disabled, Attempts: 0})
		})
	}
}

func TestEnableResetsTheStreakAndEditDoesNot(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		edit := func(c *hookretry.EndpointConfig) { c.URL += "/moved" }
		f.CreateEndpoint("a")
		f.ExhaustDeliveries(3)
		RequireNoError(f, f.Enable(f.Context(), "a"))
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
		RequireEqual(f, "audit log", f.GetAuditLog(), nil)
		f.ExhaustDeliveries(50)
		Must(f.EditEndpoint(f.Context(), "a", edit))
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 50})
		RequireNoError(f, f.Enable(f.Context(), "a"))
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
		RequireEqual(f, "audit log", f.GetAuditLog(), []string{"webhook.disabled streak", "webhook.enabled manual"})
		AssertErrorIs(f, f.Enable(f.Context(), "unknown"), hookretry.ErrNotFound)
	})
}

func TestMissedEventsAreSentOnlyByBackfill(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		Must(f.Publish(f.Context(), hookretry.Event{ID: "before it was added", Type: "t"}))
		f.CreateEndpoint("a", "t")
		RequireNoError(f, f.Disable(f.Context(), "a"))
		Must(f.PublishBatch(f.Context(), []hookretry.Event{{ID: "missed", Type: "t", Body: []byte("x")}, {ID: "not subscribed", Type: "u"}}))
		AssertErrorIs(f, GetError(f.Backfill(f.Context(), "a", hookretry.Replay{})), hookretry.ErrDisabled)
		RequireNoError(f, f.Enable(f.Context(), "a"))
		f.TickUntilIdle()
		RequireEqual(f, "requests", len(f.TakeRequests()), 0)
		RequireEqual(f, "logged event", Must(f.Event(f.Context(), "missed")),
			hookretry.LoggedEvent{Event: hookretry.Event{ID: "missed", Type: "t", Body: []byte("x")}, PublishedAt: GetStartTime(), Missed: 1})

		for _, expected := range []int{1, 0} {
			RequireEqual(f, "backfilled", Must(f.Backfill(f.Context(), "a", hookretry.Replay{})), expected)
			f.TickUntilIdle()
		}
		RequireEqual(f, "sent", MapSlice(f.TakeRequests(), func(req hookretry.Request) string { return req.EventID + string(req.Body) }), []string{"missedx"})
	})
}

func TestRedeliverGivesAFinishedDeliveryOneAttempt(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		dropped := f.PublishEvent()
		RequireNoError(f, errors.Join(f.Disable(f.Context(), "a"), f.Enable(f.Context(), "a")))
		id := f.ExhaustDeliveries(2)[0]
		redeliver := func(id string, code int) {
			f.SetSender(RespondWithStatus(code))
			RequireNoError(f, f.Redeliver(f.Context(), id))
			RequireEqual(f, "attempts", f.RunTick().Started, 1)
		}
		redeliver(id, 500)
		redeliver(dropped, 500)
		f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 7})
		f.AssertDelivery(dropped, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 1})
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 2})
		redeliver(id, 200)
		redeliver(id, 200)
		f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 9})
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
		RequireEqual(f, "attempt numbers", MapSlice(f.TakeRequests(), func(req hookretry.Request) int { return req.Attempt }), []int{7, 1, 8, 9})
	})
}

func TestRedeliverPreservesAPendingSchedule(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.SetSender(RespondWithStatus(500))
		id := f.PublishEvent()
		RequireNoError(f, f.Redeliver(f.Context(), id)) // No effect: the delivery is already due.
		f.RunDueTicks(5)
		due := f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 5}).NextAttemptAt

		RequireNoError(f, errors.Join(f.Redeliver(f.Context(), id), f.Redeliver(f.Context(), id)))
		finishAttempt := f.StartBlockedAttempt(f.Engine)
		RequireNoError(f, f.Redeliver(f.Context(), id))
		finishAttempt(500)
		RequireEqual(f, "due time", f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 6}).NextAttemptAt, due)
		f.SetSender(RespondWithStatus(500))
		f.TickUntilIdle()
		f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 7})
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 1})

		RequireNoError(f, f.Disable(f.Context(), "a"))
		AssertErrorIs(f, f.Redeliver(f.Context(), id), hookretry.ErrDisabled)
	})
}

func TestOnlyPruneRetentionAndDeleteRemoveRecords(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		old := f.ExhaustDeliveries(40)[0]
		f.Clock.Add(10_000 * time.Hour)
		pendingID := f.PublishEvent()
		f.RunTick()
		f.AssertDelivery(old, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 6})

		RequireEqual(f, "pruned before the first event", Must(f.Prune(f.Context(), GetStartTime())), hookretry.Pruned{})
		RequireEqual(f, "pruned", Must(f.Prune(f.Context(), f.Clock.Now().Add(time.Hour))), hookretry.Pruned{Events: 40, Deliveries: 40})
		AssertErrorIs(f, GetError(f.Delivery(f.Context(), old)), hookretry.ErrNotFound)
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 40})

		f.Reconfigure(func(c *hookretry.Config) { c.Retention = 13 * time.Hour })
		f.TickUntilIdle()
		f.Clock.Add(13 * time.Hour)
		f.RunTick()
		f.AssertDelivery(pendingID, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 6})
		f.Clock.Add(time.Minute)
		f.RunTick()
		AssertErrorIs(f, GetError(f.Delivery(f.Context(), pendingID)), hookretry.ErrNotFound)

		id := f.PublishEvents(1100, "t")[1099]
		RequireNoError(f, f.DeleteEndpoint(f.Context(), "a"))
		AssertErrorIs(f, GetError(f.Delivery(f.Context(), id)), hookretry.ErrNotFound)
		f.TakeRequests()
		f.TickUntilIdle()
		RequireEqual(f, "requests after the delete", len(f.TakeRequests()), 0)
		RequireEqual(f, "pruned after DeleteEndpoint", Must(f.Prune(f.Context(), f.Clock.Now().Add(time.Hour))), hookretry.Pruned{Events: 1100})
	})
}

// runScript runs a fixed sequence of calls, and returns every TickReport and stored record.
func runScript(f *Fixture) (lines []string) {
	f.Reconfigure(func(c *hookretry.Config) {
		c.Policy = hookretry.Policy{Schedule: hookretry.Schedule{0, time.Minute, time.Hour}, DisableAfter: 4, Jitter: 0.1, WarnAfter: 2}
	})
	f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
		runtime.Gosched()
		n := int(req.EventID[len(req.EventID)-1]) + req.Attempt + int(req.EndpointID[0])
		return hookretry.Response{StatusCode: []int{200, 500, 503, 404, 500, 500, 500, 500, 500, 500, 500}[n%11], Body: []byte{0, 0xff}}, nil
	})
	ids := []string{f.CreateEndpoint("a").ID, f.CreateEndpoint("b", "t").ID, f.CreateEndpoint("c", "u").ID, Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://example.com"})).ID}
	random := rand.New(rand.NewPCG(1, 2))
	for range 25 {
		Must(f.PublishBatch(f.Context(), slices.Repeat([]hookretry.Event{{Type: []string{"t", "u"}[random.IntN(2)]}}, 1+random.IntN(12))))
		f.Clock.Add(time.Duration(random.IntN(90)) * time.Minute)
		lines = append(lines, fmt.Sprint(f.RunTick()))
		if random.IntN(3) == 0 {
			RequireNoError(f, f.Enable(f.Context(), ids[random.IntN(len(ids))]))
		}
	}
	f.TickUntilIdle()
	for _, d := range CollectItems(f.Deliveries(f.Context(), hookretry.DeliveryFilter{})) {
		lines = append(lines, fmt.Sprint(d, Must(f.Attempts(f.Context(), d.ID))))
	}
	for _, a := range CollectItems(f.Audit(f.Context(), hookretry.AuditFilter{})) {
		lines = append(lines, fmt.Sprint(a))
	}
	for _, ep := range CollectItems(f.Endpoints(f.Context(), hookretry.EndpointFilter{})) {
		lines = append(lines, fmt.Sprint(ep))
	}
	return lines
}

// zonedClock returns times in a non-UTC zone, with a sub-microsecond offset.
type zonedClock struct{ clock.Clock }

func (z zonedClock) Now() time.Time { return z.Clock.Now().Add(999).In(time.FixedZone("", 20700)) }

func TestHistoryIsDeterministicAcrossStoresAndConcurrency(t *testing.T) {
	t.Parallel()
	serial := NewMemoryFixture(t)
	serial.Reconfigure(func(c *hookretry.Config) { c.Concurrency = 1 })
	expected := runScript(serial)
	for _, part := range []string{"webhook.disabled", "webhook.recovered", "exhausted", "failed disabled", "succeeded"} {
		RequireEqual(t, "the history contains "+part, strings.Contains(strings.Join(expected, "\n"), part), true)
	}
	for _, concurrency := range []int{3, 512} {
		ForEachStore(t, &server, func(f *Fixture) {
			f.Reconfigure(func(c *hookretry.Config) { c.Concurrency, c.Clock = concurrency, zonedClock{f.Clock} })
			RequireEqual(f, "history", runScript(f), expected)
		})
	}
}

func TestTickSendsOnlyWhatWasDueOnEntry(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		f.PublishEvent()
		f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			f.Clock.Add(time.Second)
			f.PublishEvent()
			return hookretry.Response{StatusCode: 200}, nil
		})
		RequireEqual(f, "TickReport", f.RunTick(), hookretry.TickReport{Started: 1, Succeeded: 1})
	})
}

func TestGeneratedIDCollisionIsAnError(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		restart := func() { f.Reconfigure(func(c *hookretry.Config) { c.Rand = rand.NewChaCha8([32]byte{}) }) }
		secret := f.CreateEndpoint("a").Secret
		first := Must(f.Publish(f.Context(), hookretry.Event{Type: "t", Body: []byte("first")}))
		restart()
		AssertErrorIs(f, GetError(f.Publish(f.Context(), hookretry.Event{Type: "t", Body: []byte("second")})), hookretry.ErrConflict)
		RequireEqual(f, "event body", string(Must(f.Event(f.Context(), first.EventID)).Body), "first")
		restart()
		RequireEqual(f, "the same Config.Rand seed repeats a secret", f.CreateEndpoint("b").Secret == secret, false)
	})
}

func TestEndpointGetsASecretUnlessUnsigned(t *testing.T) {
	f := NewMemoryFixture(t)
	secret := f.CreateEndpoint("a").Secret
	RequireEqual(t, "secret length", len(secret.Reveal()), 50)
	Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: "chat", URL: "https://example.com", Unsigned: true}))
	f.PublishEvent()
	f.RunTick()
	actual := map[string][]hookretry.Secret{}
	for _, req := range f.TakeRequests() {
		actual[req.EndpointID] = req.Secrets
	}
	RequireEqual(t, "secrets", actual, map[string][]hookretry.Secret{"a": {secret}, "chat": nil})
}
