package enginetest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestEventAttributesReachTheSenderAndTheLog(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a", "another type")
		f.CreateEndpoint("b")
		event := hookretry.Event{
			ID: "e", Type: "t", Body: []byte("<a/>"), ContentType: "application/xml; charset=utf-8", EndpointIDs: []string{"a"},
			Metadata: map[string]string{"note": "zürich\x00\"\n"}, DeliverAfter: GetStartTime().Add(time.Hour),
		}
		Must(f.Publish(ctx, event))
		RequireEqual(f, "the logged event", Must(f.Event(ctx, "e")).Event, event)
		f.Clock.Add(time.Hour - time.Microsecond)
		RequireEqual(f, "early attempts", f.RunTick().Started, 0)
		f.TickUntilIdle()
		requests := f.TakeRequests()
		RequireEqual(f, "recipients", MapSlice(requests, func(r hookretry.Request) string { return r.EndpointID }), []string{"a"})
		RequireEqual(f, "ContentType", requests[0].ContentType, event.ContentType)
		RequireEqual(f, "EventMetadata", requests[0].EventMetadata, event.Metadata)
	})
}

func TestRepeatedIDConflictsOnlyIfItsContentDiffers(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a")
		f.CreateEndpoint("b")
		event := hookretry.Event{ID: "e", Type: "t", EndpointIDs: []string{"a", "b"}, DeliverAfter: GetStartTime().Add(time.Hour)}
		first := Must(f.Publish(ctx, event))
		for _, change := range []func(*hookretry.Event){
			func(e *hookretry.Event) { e.ContentType = "text/plain" },
			func(e *hookretry.Event) { e.Metadata = map[string]string{"k": ""} },
			func(e *hookretry.Event) { e.EndpointIDs = nil },
		} {
			changed := event
			change(&changed)
			AssertErrorIs(f, GetError(f.Publish(ctx, changed)), hookretry.ErrConflict)
		}
		event.EndpointIDs, event.DeliverAfter, event.Metadata = []string{"b", "a", "b"}, time.Time{}, map[string]string{}
		RequireEqual(f, "the repeat", Must(f.Publish(ctx, event)), hookretry.Published{EventID: "e", Duplicate: true, Deliveries: first.Deliveries})
		RequireNoError(f, f.DeleteEndpoint(ctx, "b"))
		RequireEqual(f, "Duplicate after a delete", Must(f.Publish(ctx, event)).Duplicate, true)
	})
}

func TestEndpointIDsOfAnotherTenantAreNotFound(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a")
		Must(f.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "b", Tenant: "x", URL: "https://example.com"}))
		foreign := hookretry.Event{Tenant: "x", Type: "t", EndpointIDs: []string{"a", "b"}}
		AssertErrorIs(f, GetError(f.Publish(ctx, foreign)), hookretry.ErrNotFound)
		RequireErrorContains(f, GetError(f.PublishBatch(ctx, []hookretry.Event{{Type: "t"}, foreign})), `not found: endpoint "a"`, "Event.EndpointIDs")
		RequireEqual(f, "events", Must(f.CountEvents(ctx, hookretry.EventFilter{})), 0)
	})
}

func TestRecoverAndBackfillSendNothingBeforeDeliverAfter(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx := f.Context()
		f.CreateEndpoint("a")
		event := hookretry.Event{Type: "t", DeliverAfter: GetStartTime().Add(time.Hour), EndpointIDs: []string{"a"}}
		Must(f.Publish(ctx, event))
		RequireNoError(f, f.Disable(ctx, "a"))
		RequireEqual(f, "Missed", Must(f.Publish(ctx, event)).Missed, 1)
		RequireNoError(f, errors.Join(f.Enable(ctx, "a"), GetError(f.Recover(ctx, "a", hookretry.Replay{})), GetError(f.Backfill(ctx, "a", hookretry.Replay{}))))
		dueTimes := MapSlice(CollectItems(f.Deliveries(ctx, hookretry.DeliveryFilter{})), func(d hookretry.Delivery) time.Time { return d.NextAttemptAt })
		RequireEqual(f, "due times", dueTimes, []time.Time{event.DeliverAfter, event.DeliverAfter})
	})
}

func TestInvalidEventAttributesAreRefused(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	for message, event := range map[string]hookretry.Event{
		"Event.ContentType is \"json\"":          {ContentType: "json"},
		"Event.ContentType has a control":        {ContentType: "text/plain\r\nX: y"},
		"Event.ContentType is 302 bytes":         {ContentType: "a/" + strings.Repeat("b", 300)},
		"Event.Metadata is 8193 bytes":           {Metadata: map[string]string{"k": strings.Repeat("v", 8192)}},
		"Event.Metadata is not valid UTF-8":      {Metadata: map[string]string{"k": "\xff"}},
		"the limit is 366 days":                  {DeliverAfter: time.Unix(GetStartTime().UnixMilli(), 0)},
		"Event.EndpointIDs has 0 ids":            {EndpointIDs: []string{}},
		"Event.EndpointIDs has 101 ids":          {EndpointIDs: slices.Repeat([]string{"a"}, 101)},
		"Event.EndpointIDs has an id that is em": {EndpointIDs: []string{"a", ""}},
	} {
		event.Type = "t"
		RequireErrorContains(t, GetError(f.Publish(t.Context(), event)), message)
	}
	RequireErrorContains(t, GetError(f.SendTest(t.Context(), "a", hookretry.Event{EndpointIDs: []string{"a"}})), "cannot be set for SendTest")
	RequireEqual(t, "events", Must(f.CountEvents(t.Context(), hookretry.EventFilter{})), 0)
}

func TestTraceContextReachesTheAttemptAndNoUserField(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		ctx, traceContext := f.Context(), "first"
		var wrapped, observed []string
		f.Reconfigure(func(c *hookretry.Config) {
			c.Concurrency, c.Observer = 1, hookretry.Observer{
				CaptureTraceContext: func(context.Context) string { return traceContext },
				Attempt:             func(_ context.Context, a hookretry.ObservedAttempt) { observed = append(observed, a.TraceContext) },
				WrapSender: func(next hookretry.Sender) hookretry.Sender {
					return hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
						wrapped = append(wrapped, req.TraceContext)
						return next.Send(ctx, req)
					})
				},
			}
		})
		f.CreateEndpoint("a")
		event := hookretry.Event{ID: "e", Type: "t"}
		Must(f.WithTx(f.Config.Store).Publish(ctx, event))
		traceContext = "second"
		RequireEqual(f, "Duplicate", Must(f.Publish(ctx, event)).Duplicate, true)
		f.PublishEvent()
		traceContext = strings.Repeat("x", 1025)
		f.PublishEvent()
		f.RunTick()
		RequireEqual(f, "in Send", wrapped, []string{"first", "second", ""})
		RequireEqual(f, "in Observer.Attempt", observed, wrapped)
		RequireEqual(f, "the logged event", Must(f.Event(ctx, "e")).Event, event)
		RequireEqual(f, "EventMetadata", f.TakeRequests()[0].EventMetadata, nil)
	})
}
