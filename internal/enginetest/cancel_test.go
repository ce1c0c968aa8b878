package enginetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestCanceledDeliveryChangesNoStreakAndIsNotRecovered(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a")
		id := f.AdvanceToLastAttempt(1)[0]
		var reasons []hookretry.Reason
		f.Reconfigure(func(c *hookretry.Config) {
			c.Observer.Finished = func(_ context.Context, d hookretry.FinishedDelivery) { reasons = append(reasons, d.Reason) }
		})
		RequireNoError(f, errors.Join(f.CancelDelivery(ctx, id), f.CancelDelivery(ctx, id)))
		RequireEqual(f, "recovered", Must(f.Recover(ctx, "a", hookretry.Replay{})), 0)
		f.TickUntilIdle()
		canceled := f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: hookretry.ReasonCanceled, Attempts: 5})
		RequireEqual(f, "LastStatusCode", canceled.LastStatusCode, 500)
		RequireEqual(f, "logged attempts", len(f.GetErrorKinds(id)), 5)
		RequireEqual(f, "observed", reasons, []hookretry.Reason{hookretry.ReasonCanceled})
		f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true})

		f.SetSender(RespondWithStatus(200))
		RequireNoError(f, f.Redeliver(ctx, id))
		f.RunTick()
		RequireErrorContains(f, f.CancelDelivery(ctx, id), "conflict", "has already succeeded")
	})
}

func TestCancelIsRefusedWhileAnAttemptIsInFlight(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.PublishEvent()
		finishAttempt := f.StartBlockedAttempt(f.NewSecondEngine())
		err := f.CancelDelivery(f.Context(), id)
		finishAttempt(500)
		AssertErrorIs(f, err, hookretry.ErrInFlight)
		AssertErrorIs(f, err, hookretry.ErrConflict)
		RequireNoError(f, f.CancelDelivery(f.Context(), id))
		f.TickUntilIdle()
		f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: hookretry.ReasonCanceled, Attempts: 1})
	})
}

func TestCanceledFailureIsNotRecovered(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a")
		exhausted, delayed := f.ExhaustDeliveries(1)[0], hookretry.Event{Type: "t", DeliverAfter: f.Clock.Now().Add(time.Hour)}
		stale, dropped := Must(f.Publish(ctx, delayed)).Deliveries[0].ID, Must(f.Publish(ctx, delayed)).Deliveries[0].ID
		finishCounts := map[string]int{}
		f.Reconfigure(func(c *hookretry.Config) {
			c.Observer.Finished = func(_ context.Context, d hookretry.FinishedDelivery) { finishCounts[d.ID]++ }
		})
		RequireNoError(f, errors.Join(f.Disable(ctx, "a"), f.CancelDelivery(ctx, stale)))
		f.RunTick()
		RequireNoError(f, errors.Join(f.CancelDelivery(ctx, dropped), f.CancelDelivery(ctx, exhausted), f.Enable(ctx, "a")))
		RequireEqual(f, "recovered", Must(f.Recover(ctx, "a", hookretry.Replay{})), 0)
		f.TickUntilIdle()
		RequireEqual(f, "requests", len(f.TakeRequests()), 0)
		for id, attemptCount := range map[string]int{stale: 0, dropped: 0, exhausted: 6} {
			f.AssertDelivery(id, ExpectedDelivery{Status: Failed, Reason: hookretry.ReasonCanceled, Attempts: attemptCount})
			RequireEqual(f, "logged attempts", len(f.GetErrorKinds(id)), attemptCount)
		}
		RequireEqual(f, "calls of Observer.Finished", finishCounts, map[string]int{stale: 1, dropped: 1})
	})
}
