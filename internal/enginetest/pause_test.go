package enginetest

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/fakeclock"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestPausedDeliveriesKeepTheirScheduleAndTheStreak(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a")
		f.ExhaustDeliveries(2)
		RequireNoError(f, errors.Join(f.PauseEndpoint(ctx, "a"), f.PauseEndpoint(ctx, "a")))
		id := f.PublishEvent()
		f.Clock.Add(90 * 24 * time.Hour)
		f.TickUntilIdle()
		Must(f.Prune(ctx, f.Clock.Now()))
		RequireEqual(f, "requests", len(f.TakeRequests()), 0)
		RequireEqual(f, "Stats", Must(f.Stats(ctx)), hookretry.Stats{Pending: 1})
		RequireEqual(f, "Paused", Must(f.NewSecondEngine().Endpoint(ctx, "a")).Paused, true)
		AssertErrorIs(f, GetError(f.SendTest(ctx, "a", hookretry.Event{})), hookretry.ErrPaused)

		RequireNoError(f, errors.Join(f.ResumeEndpoint(ctx, "a"), f.ResumeEndpoint(ctx, "a")))
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 2})
		f.TickUntilIdle()
		f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 6})
		RequireEqual(f, "audit log", f.GetAuditLog(), []string{"webhook.paused manual", "webhook.resumed manual"})
	})
}

func TestPauseIsIndependentOfDisable(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a")
		inFlight := f.PublishEvent()
		finishAttempt := f.StartBlockedAttempt(f.Engine)
		RequireNoError(f, f.PauseEndpoint(ctx, "a"))
		dropped := f.PublishEvent()
		finishAttempt(200)
		f.AssertDelivery(inFlight, ExpectedDelivery{Status: Succeeded, Attempts: 1})

		RequireNoError(f, errors.Join(f.Disable(ctx, "a"), f.Enable(ctx, "a")))
		held := f.PublishEvent()
		f.TickUntilIdle()
		f.AssertDelivery(dropped, ExpectedDelivery{Status: Failed, Reason: Disabled})
		f.AssertDelivery(held, ExpectedDelivery{Status: Pending})
		RequireNoError(f, errors.Join(f.Disable(ctx, "a"), f.ResumeEndpoint(ctx, "a")))
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: false})
	})
}

func TestPauseCountsTowardNeitherMaxAgeNorFailingTime(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		operator := f.NewSecondEngine() // Like the command, it does not have the policy.
		f.SetPolicy(hookretry.Policy{MaxAge: time.Hour, DisableAfterFailing: 24 * time.Hour})
		f.CreateEndpoint("a")
		f.SetSender(RespondWithStatus(500))
		retried := f.PublishEvent()
		f.RunTick()
		RequireNoError(f, operator.PauseEndpoint(f.Context(), "a"))
		held := f.PublishEvent()
		f.Clock.Add(48 * time.Hour)
		RequireNoError(f, operator.ResumeEndpoint(f.Context(), "a"))
		f.TickUntilIdle()
		for _, id := range []string{retried, held} {
			f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 4})
		}
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 2})
	})
}

func TestRunIsIdleDuringAPauseAndSendsAtTheResume(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		var updateCount atomic.Int64
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if method == "Update" {
				updateCount.Add(1)
			}
			return call()
		})
		f.CreateEndpoint("a")
		RequireNoError(f, f.PauseEndpoint(f.Context(), "a"))
		defer f.startRun(f.Engine)()
		f.PublishEvents(300, "t")
		advanceTime(time.Second)
		updateCount.Store(0)
		advanceTime(time.Minute)
		RequireEqual(f, "updates during the pause", updateCount.Load(), 0)
		RequireNoError(f, f.ResumeEndpoint(f.Context(), "a"))
		advanceTime(time.Second)
		RequireEqual(f, "requests", len(f.TakeRequests()), 300)
	})
}

func TestCheckStartNamesEachRefusalAndCancelStartUndoesAStart(t *testing.T) {
	policy, now := hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1}, GetStartTime()
	var endpoint hookretry.EndpointState
	delivery, _ := policy.NewDelivery(endpoint, "d", now)
	stake, _ := policy.Start(&endpoint, delivery, now)
	for expected, c := range map[hookretry.Refusal]struct {
		endpoint hookretry.EndpointState
		delivery hookretry.DeliveryState
		now      time.Time
	}{
		"":                        {delivery: delivery, now: now},
		hookretry.RefusalFinished: {delivery: hookretry.DeliveryState{Status: Succeeded}, now: now},
		hookretry.RefusalDropped:  {hookretry.EndpointState{Epoch: 1, Paused: true}, delivery, now},
		hookretry.RefusalPaused:   {hookretry.EndpointState{Paused: true}, delivery, now},
		hookretry.RefusalNotDue:   {delivery: delivery, now: now.Add(-time.Microsecond)},
		hookretry.RefusalAtStake:  {endpoint, delivery, now},
	} {
		RequireEqual(t, "CheckStart", policy.CheckStart(c.endpoint, c.delivery, c.now), expected)
		_, started := policy.Start(&c.endpoint, c.delivery, c.now)
		RequireEqual(t, "Start", started, expected == "")
	}
	disabled := endpoint
	hookretry.CancelStart(&endpoint, stake)
	RequireEqual(t, "the endpoint", endpoint, hookretry.EndpointState{})
	hookretry.Disable(&disabled)
	hookretry.CancelStart(&disabled, stake)
	RequireEqual(t, "AtStake after a disable", disabled.AtStake, 0)
}

func TestResumeIsOneCommitWhateverTheBacklog(t *testing.T) {
	f, updateCount := NewMemoryFixture(t), 0
	f.SetPolicy(hookretry.Policy{MaxAge: 2 * time.Minute})
	f.CreateEndpoint("a")
	RequireNoError(t, f.PauseEndpoint(f.Context(), "a"))
	imported := make([]hookretry.ImportedDelivery, 2000)
	for i := range imported {
		imported[i] = hookretry.ImportedDelivery{ID: strconv.Itoa(i), EndpointID: "a", Event: hookretry.Event{Type: "t"}}
	}
	Must(f.ImportDeliveries(f.Context(), imported))
	f.Clock.Add(time.Hour)
	f.InjectStoreFaults(func(_ context.Context, _ string, call func() error) error {
		updateCount++
		return call()
	})
	RequireNoError(t, f.ResumeEndpoint(f.Context(), "a"))
	RequireEqual(t, "commits", updateCount, 1)
	f.SetSender(RespondWithStatus(500))
	f.RunTick()
	RequireEqual(t, "deliveries that wait for a retry", Must(f.Stats(f.Context())).Pending, len(imported))
}

func TestCallFromAClockThatIsAheadPostponesNothingThatIsDue(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.SetPolicy(hookretry.Policy{MaxAge: time.Hour})
		f.CreateEndpoint("a")
		config := f.Config
		config.Clock = fakeclock.New(GetStartTime().Add(time.Hour))
		operator := Must(hookretry.New(config))
		for name, call := range map[string]func() error{
			"ResumeEndpoint": func() error { return errors.Join(operator.PauseEndpoint(ctx, "a"), operator.ResumeEndpoint(ctx, "a")) },
			"Enable":         func() error { return operator.Enable(ctx, "a") },
			"RotateSecret":   func() error { return GetError(operator.RotateSecret(ctx, "a", hookretry.Rotation{})) },
			"CancelDelivery": func() error { return operator.CancelDelivery(ctx, f.PublishEvent()) },
		} {
			id := f.PublishEvent()
			RequireNoError(f, call())
			f.RunTick()
			RequireEqual(f, "requests after "+name, GetDeliveryIDs(f.TakeRequests()), []string{id})
		}
	})
}
