package enginetest

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestTenantCannotAccessAnotherTenant(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.ExhaustDeliveries(1)[0]
		event := Must(f.Delivery(f.Context(), id)).EventID
		RequireNoError(f, errors.Join(f.Disable(f.Context(), "a"), f.Enable(f.Context(), "a")))
		f.PublishEvent()

		x, ctx := f.Tenant("x"), f.Context()
		notFoundIfZero := func(n int, err error) error {
			if n == 0 && err == nil {
				return hookretry.ErrNotFound
			}
			return fmt.Errorf("got %d, %w", n, err)
		}
		foreign := hookretry.Event{Tenant: "y", Type: "t"}
		notFoundIfRejected := func(err error) error {
			return notFoundIfZero(strings.Count(fmt.Sprint(err), "the view for tenant")-1, nil)
		}
		calls := map[string]error{
			"Endpoint": GetError(x.Endpoint(ctx, "a")), "Enable": x.Enable(ctx, "a"), "Disable": x.Disable(ctx, "a"), "DeleteEndpoint": x.DeleteEndpoint(ctx, "a"),
			"EditEndpoint": GetError(x.EditEndpoint(ctx, "a", func(*hookretry.EndpointConfig) {})),
			"RotateSecret": GetError(x.RotateSecret(ctx, "a", hookretry.Rotation{})), "SendTest": GetError(x.SendTest(ctx, "a", hookretry.Event{})),
			"Recover": GetError(x.Recover(ctx, "a", hookretry.Replay{})), "Backfill": GetError(x.Backfill(ctx, "a", hookretry.Replay{})),
			"Delivery": GetError(x.Delivery(ctx, id)), "Attempts": GetError(x.Attempts(ctx, id)), "Redeliver": x.Redeliver(ctx, id), "Event": GetError(x.Event(ctx, event)),
			"PauseEndpoint": x.PauseEndpoint(ctx, "a"), "ResumeEndpoint": x.ResumeEndpoint(ctx, "a"),
			"CancelDelivery": x.CancelDelivery(ctx, id), "WaitForDelivery": GetError(x.WaitForDelivery(ctx, id)),
			"ListDeliveries":  GetError(x.ListDeliveries(ctx, hookretry.DeliveryFilter{EndpointID: "a"})),
			"ListEndpoints":   notFoundIfZero(len(Must(x.ListEndpoints(ctx, hookretry.EndpointFilter{})).Items), nil),
			"ListEvents":      notFoundIfZero(len(Must(x.ListEvents(ctx, hookretry.EventFilter{})).Items), nil),
			"ListAudit":       notFoundIfZero(len(Must(x.ListAudit(ctx, hookretry.AuditFilter{EndpointID: "a"})).Items), nil),
			"Endpoints":       notFoundIfZero(len(CollectItems(x.Endpoints(ctx, hookretry.EndpointFilter{}))), nil),
			"Deliveries":      notFoundIfZero(len(CollectItems(x.Deliveries(ctx, hookretry.DeliveryFilter{EventID: event}))), nil),
			"Events":          notFoundIfZero(len(CollectItems(x.Events(ctx, hookretry.EventFilter{}))), nil),
			"Audit":           notFoundIfZero(len(CollectItems(x.Audit(ctx, hookretry.AuditFilter{}))), nil),
			"CountEndpoints":  notFoundIfZero(x.CountEndpoints(ctx, hookretry.EndpointFilter{})),
			"CountDeliveries": notFoundIfZero(x.CountDeliveries(ctx, hookretry.DeliveryFilter{Status: Pending})),
			"CountEvents":     notFoundIfZero(x.CountEvents(ctx, hookretry.EventFilter{})),
			"CountAudit":      notFoundIfZero(x.CountAudit(ctx, hookretry.AuditFilter{})),
			"Stats":           notFoundIfZero(Must(x.Stats(ctx)).Pending, nil),
			"Prune":           notFoundIfZero(Must(x.Prune(ctx, GetStartTime().AddDate(1, 0, 0))).Events, nil),
			"AddEndpoint":     notFoundIfRejected(GetError(x.AddEndpoint(ctx, hookretry.EndpointConfig{Tenant: "y", URL: "https://example.com"}))),
			"ImportEndpoints": notFoundIfRejected(GetError(x.ImportEndpoints(ctx, []hookretry.ImportedEndpoint{
				{Config: hookretry.EndpointConfig{ID: "b", Tenant: "y", URL: "https://example.com", Secret: "s"}},
			}))),
			"ImportDeliveries": GetError(x.ImportDeliveries(ctx, []hookretry.ImportedDelivery{{ID: "d", EndpointID: "a", Event: hookretry.Event{ID: "e", Type: "t"}}})),
			"PublishBatch":     notFoundIfRejected(GetError(x.PublishBatch(ctx, []hookretry.Event{foreign}))),
			"WithTx":           notFoundIfRejected(GetError(x.WithTx(f.Config.Store).Publish(ctx, foreign))),
			"Publish":          notFoundIfZero(len(Must(x.Publish(ctx, hookretry.Event{Type: "t"})).Deliveries), nil),
		}
		for method := range reflect.TypeOf(x).Methods() {
			if err := calls[method.Name]; method.Name != "Envelope" && !errors.Is(err, hookretry.ErrNotFound) {
				f.Errorf("%s: got %v", method.Name, err)
			}
		}
		RequireEqual(f, "the owner's deliveries", len(CollectItems(f.Tenant("").Deliveries(ctx, hookretry.DeliveryFilter{}))), 2)
	})
}
