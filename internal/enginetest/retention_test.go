package enginetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestPruneSkipsMoreThanOneBatchOfPendingEvents(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.Reconfigure(func(c *hookretry.Config) {
			c.OnAudit = func(context.Context, hookretry.AuditEntry) error { return nil }
		})
		f.CreateEndpoint("a", "t")
		RequireNoError(f, errors.Join(f.Disable(f.Context(), "a"), f.Enable(f.Context(), "a")))
		f.RunTick()
		f.PublishEvents(1100, "t")
		Must(f.Publish(f.Context(), hookretry.Event{Type: "unsubscribed"}))
		RequireEqual(f, "pruned", Must(f.Prune(f.Context(), GetStartTime().Add(time.Hour))), hookretry.Pruned{Events: 1, Audit: 2})
	})
}
