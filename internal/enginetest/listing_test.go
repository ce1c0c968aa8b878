package enginetest

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestCursorsNeitherSkipNorRepeat(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		for i := range 5 {
			RequireNoError(f, f.Disable(f.Context(), f.CreateEndpoint(fmt.Sprint("disabled", i)).ID))
			f.CreateEndpoint(fmt.Sprint(i))
			f.Clock.Add(time.Millisecond)
		}
		f.Clock.Set(GetStartTime().Add(time.Hour))
		for range 4 {
			f.PublishEvents(2, "t")
			f.Clock.Add(time.Hour)
		}
		expectedDeliveries, expectedEvents := CollectItems(f.Deliveries(f.Context(), hookretry.DeliveryFilter{})), CollectItems(f.Events(f.Context(), hookretry.EventFilter{}))
		var actual []hookretry.Delivery
		for d, err := range f.Deliveries(f.Context(), hookretry.DeliveryFilter{Limit: 3}) {
			actual = append(actual, Must(d, err))
			f.PublishEvent()
		}
		RequireEqual(f, "deliveries", actual, expectedDeliveries)
		RequireEqual(f, "delivery count and first PublishedAt", []any{len(actual), actual[0].PublishedAt}, []any{40, GetStartTime().Add(4 * time.Hour)})
		RequireEqual(f, "events in a range", CollectItems(f.Events(f.Context(), hookretry.EventFilter{Since: GetStartTime().Add(2 * time.Hour), Until: GetStartTime().Add(4 * time.Hour), Limit: 1})), expectedEvents[2:6])
		RequireEqual(f, "enabled endpoints", MapSlice(CollectItems(f.Endpoints(f.Context(), hookretry.EndpointFilter{Enabled: new(true), Limit: 2})),
			func(ep hookretry.Endpoint) string { return ep.ID }), []string{"4", "3", "2", "1", "0"})
		for _, pageSize := range []int{2, 5} {
			entries := CollectItems(f.Audit(f.Context(), hookretry.AuditFilter{Limit: pageSize}))
			RequireEqual(f, fmt.Sprint("audited endpoints with Limit ", pageSize), MapSlice(entries, func(a hookretry.AuditEntry) string { return a.EndpointID }),
				[]string{"disabled4", "disabled3", "disabled2", "disabled1", "disabled0"})
		}
		RequireErrorContains(f, GetError(f.ListEvents(f.Context(), hookretry.EventFilter{Cursor: actual[0].ID})), "Cursor")
		RequireErrorContains(f, GetError(f.ListDeliveries(f.Context(), hookretry.DeliveryFilter{Cursor: "\x00"})), "Cursor")
		AssertErrorIs(f, GetError(f.Endpoint(f.Context(), "\x00\xff")), hookretry.ErrNotFound)
	})
}

func TestStatusFilterListsLongQueuesInOrder(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		old := f.PublishEvents(1200, "t")
		RequireNoError(f, errors.Join(f.Disable(f.Context(), "a"), f.Enable(f.Context(), "a")))
		for status, expected := range map[hookretry.Status][]string{Failed: old, Pending: f.PublishEvents(1200, "t")} {
			slices.Reverse(expected)
			for _, filter := range []hookretry.DeliveryFilter{{Status: status, Limit: 500}, {Status: status, Limit: 500, EndpointID: "a"}} {
				RequireEqual(f, string(status), MapSlice(CollectItems(f.Tenant("").Deliveries(f.Context(), filter)), func(d hookretry.Delivery) string { return d.ID }), expected)
			}
		}
	})
}
