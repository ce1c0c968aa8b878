package enginetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestTickReportCountsOutcomes(t *testing.T) {
	f := NewMemoryFixture(t)
	var actions []hookretry.Action
	f.Reconfigure(func(c *hookretry.Config) {
		c.Policy = hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1}
		c.Observer.Audit = func(_ context.Context, a hookretry.AuditEntry) { actions = append(actions, a.Action) }
	})
	f.CreateEndpoint("a")
	f.PublishEvent()
	f.SetSender(FailWithError(hookretry.LocalFault(errors.New("no proxy"))))
	RequireEqual(f, "first result", f.RunTick(), hookretry.TickReport{Started: 1, Interrupted: 1})
	f.SetSender(RespondWithStatus(500))
	f.Clock.Add(time.Second)
	RequireEqual(f, "second result", f.RunTick(), hookretry.TickReport{Started: 1, Failed: 1, Disabled: 1})
	RequireEqual(f, "observed", actions, []hookretry.Action{hookretry.ActionDisabled})
}

func TestTickAndRunRequireASender(t *testing.T) {
	f := NewMemoryFixture(t)
	f.Reconfigure(func(c *hookretry.Config) { c.Sender = nil })
	RequireErrorContains(t, GetError(f.Tick(f.Context())), "Config.Sender")
	RequireErrorContains(t, f.Engine.Run(context.Background()), "Config.Sender")
}
