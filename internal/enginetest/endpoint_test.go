package enginetest

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestEditRemovesSigningAndRaisesTheRateLimit(t *testing.T) {
	f := NewMemoryFixture(t)
	Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: "a", URL: "https://example.com", RateLimit: hookretry.RateLimit{PerSecond: 0.001, Burst: 1}}))
	f.PublishEvents(2, "t")
	RequireEqual(f, "started", f.RunTick().Started, 1)
	Must(f.EditEndpoint(f.Context(), "a", func(c *hookretry.EndpointConfig) { c.Unsigned = true }))
	RequireEqual(f, "started at the same rate", f.RunTick().Started, 0)
	edited := Must(f.EditEndpoint(f.Context(), "a", func(c *hookretry.EndpointConfig) { c.RateLimit.PerSecond = 1 }))
	RequireEqual(f, "endpoint", edited, Must(f.Endpoint(f.Context(), "a")))
	RequireEqual(f, "started at the new rate", f.RunTick().Started, 1)
	RequireEqual(f, "secrets", MapSlice(f.TakeRequests(), func(req hookretry.Request) int { return len(req.Secrets) }), []int{1, 0})
}

func TestConcurrentFinalFailuresDisableOnce(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a", "t")
		f.CreateEndpoint("other", "u")
		f.ExhaustDeliveries(30)
		f.AdvanceToLastAttempt(20)
		var group sync.WaitGroup
		arrived, release := make(chan struct{}), make(chan struct{})
		f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
			if req.EndpointID == "a" {
				arrived <- struct{}{}
				<-release
			}
			return hookretry.Response{StatusCode: 500}, nil
		})
		f.Reconfigure(func(c *hookretry.Config) { c.Concurrency = 10 })
		errs := make([]error, 3)
		for i, engine := range []*hookretry.Engine{f.Engine, f.NewSecondEngine()} {
			group.Go(func() { errs[i] = GetError(engine.Tick(f.Context())) })
			for range 10 {
				<-arrived
			}
		}
		close(release)
		for range 20 {
			errs[2] = errors.Join(errs[2], GetError(f.Publish(f.Context(), hookretry.Event{Type: "u"})), f.Disable(f.Context(), "other"), f.Enable(f.Context(), "other"))
		}
		group.Wait()
		RequireNoError(f, errors.Join(errs...))
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 50})
		RequireEqual(f, "audit entries", Must(f.CountAudit(f.Context(), hookretry.AuditFilter{EndpointID: "a"})), 1)
	})
}

func TestResultNeverRevertsAnEndpointChange(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		statusCode int
		schedule   hookretry.Schedule
	}{
		{statusCode: 200},
		{statusCode: 500},
		{statusCode: 500, schedule: hookretry.Schedule{0}}, // A final failure, which could increment the streak.
	} {
		ForEachStore(t, &server, func(f *Fixture) {
			f.SetPolicy(hookretry.Policy{Schedule: c.schedule})
			changeDuringAttempt := func(change func()) string {
				_ = f.DeleteEndpoint(f.Context(), "a")
				f.CreateEndpoint("a")
				id := f.PublishEvent()
				finishAttempt := f.StartBlockedAttempt(f.Engine)
				change()
				finishAttempt(c.statusCode)
				f.TakeRequests()
				return id
			}
			changeDuringAttempt(func() { RequireNoError(f, f.Disable(f.Context(), "a")) })
			f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false, Streak: 0})

			changeDuringAttempt(func() { RequireNoError(f, errors.Join(f.Disable(f.Context(), "a"), f.Enable(f.Context(), "a"))) })
			f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 0})
			RequireEqual(f, "NextDue returned a time", f.TickAtNextDue(), false)

			changeDuringAttempt(func() { RequireNoError(f, f.DeleteEndpoint(f.Context(), "a")) })
			AssertErrorIs(f, GetError(f.Endpoint(f.Context(), "a")), hookretry.ErrNotFound)

			var added hookretry.Endpoint
			id := changeDuringAttempt(func() {
				RequireNoError(f, f.DeleteEndpoint(f.Context(), "a"))
				added = Must(f.Tenant("x").AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: "a", URL: "https://x.example"}))
			})
			f.TickUntilIdle()
			RequireEqual(f, "the new endpoint", Must(f.Endpoint(f.Context(), "a")), added)
			AssertErrorIs(f, GetError(f.Delivery(f.Context(), id)), hookretry.ErrNotFound)
			RequireEqual(f, "requests to the new endpoint", len(f.TakeRequests()), 0)

			id = changeDuringAttempt(func() {
				Must(f.EditEndpoint(f.Context(), "a", func(c *hookretry.EndpointConfig) { c.URL, c.Secret = "https://new.example", "new" }))
			})
			RequireNoError(f, f.Redeliver(f.Context(), id))
			f.RunTick()
			req := f.TakeRequests()[0]
			RequireEqual(f, "next attempt", []any{req.URL, req.Secrets}, []any{"https://new.example", []hookretry.Secret{"new"}})
		})
	}
}

func TestUnknownPolicyIsALocalError(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		c := hookretry.EndpointConfig{URL: "https://example.com", Policy: "once"}
		RequireErrorContains(f, GetError(f.AddEndpoint(f.Context(), c)), "Config.Policies")
		old := f.NewSecondEngine()
		f.Reconfigure(func(c *hookretry.Config) {
			c.Policies = map[string]hookretry.Policy{"once": {Schedule: hookretry.Schedule{0}}}
		})
		Must(f.AddEndpoint(f.Context(), c))
		f.SetSender(RespondWithStatus(500))
		id := f.PublishEvent()
		Must(old.Tick(f.Context()))
		f.TickUntilIdle()
		RequireEqual(f, "attempt log", f.GetErrorKinds(id), []hookretry.ErrorKind{"local", "status"})
	})
}
