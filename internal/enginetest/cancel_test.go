package enginetest

import (
	"context"
	"errors"
	"testing"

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
