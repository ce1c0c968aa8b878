package enginetest

import (
	"context"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

func (f *Fixture) listRecipients(eventType string) []string {
	published := Must(f.Publish(f.Context(), hookretry.Event{Type: eventType}))
	return MapSlice(published.Deliveries, func(d hookretry.Delivery) string { return d.EndpointID })
}

func TestPublishSeesEachChangeThatAnotherEngineMade(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		other, ctx := f.NewSecondEngine(), f.Context()
		RequireEqual(f, "with no endpoint", f.listRecipients("t"), nil)
		Must(other.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "a", URL: "https://example.com"}))
		RequireEqual(f, "after AddEndpoint", f.listRecipients("t"), []string{"a"})
		RequireNoError(f, other.Disable(ctx, "a"))
		RequireEqual(f, "after Disable", f.listRecipients("t"), nil)
		RequireNoError(f, other.Enable(ctx, "a"))
		RequireEqual(f, "after Enable", f.listRecipients("t"), []string{"a"})
		RequireEqual(f, "pending in the new epoch", Must(f.Stats(ctx)).Pending, 1)
		Must(other.EditEndpoint(ctx, "a", func(c *hookretry.EndpointConfig) { c.EventTypes = []string{"u"} }))
		RequireEqual(f, "after EditEndpoint", [][]string{f.listRecipients("t"), f.listRecipients("u")}, [][]string{nil, {"a"}})
		RequireNoError(f, other.DeleteEndpoint(ctx, "a"))
		RequireEqual(f, "after DeleteEndpoint", f.listRecipients("u"), nil)
	})
}

func TestPublishWithCachedSubscribersMakesOneStoreCall(t *testing.T) {
	f := NewMemoryFixture(t)
	var methods []string
	f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
		methods = append(methods, method)
		return call()
	})
	f.CreateEndpoint("a")
	f.PublishEvent()
	f.RunTick()
	methods = nil
	f.PublishEvent()
	Must(f.Publish(f.Context(), hookretry.Event{ID: "given", Type: "t"}))
	RequireEqual(t, "store calls", methods, []string{"Append", "Append"})
}

func TestPatternsMatchWholeSegments(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("all", "*")
		f.CreateEndpoint("orders", "order.*", "order.paid", "order.item.*")
		f.CreateEndpoint("items", "order.item.*")
		for eventType, expected := range map[string][]string{
			"order": {"all"}, "orders.paid": {"all"}, "order.paid": {"all", "orders"}, "order.item.added": {"all", "orders", "items"},
			"*": {"all"}, "order.*": {"all", "orders"},
		} {
			RequireEqual(f, "recipients of "+eventType, f.listRecipients(eventType), expected)
		}
		for _, pattern := range []string{"order*", "*.paid", "order.*.added", "**", "*.*"} {
			config := hookretry.EndpointConfig{URL: "https://example.com", EventTypes: []string{pattern}}
			RequireErrorContains(f, GetError(f.AddEndpoint(f.Context(), config)), "EventTypes[0]", "asterisk")
		}
	})
}

func TestAnEditKeepsSettingsOfALaterRelease(t *testing.T) {
	f := NewMemoryFixture(t)
	const stored = `{"max_in_flight": 3, "later": [1], "private": {"url": "https://example.com", "secret": "s", "later_secret": "x"}}`
	Must(f.Config.Store.AddEndpoint(f.Context(), store.Endpoint{ID: "a", Settings: stored}, []string{""}))
	Must(f.EditEndpoint(f.Context(), "a", func(c *hookretry.EndpointConfig) { c.MaxInFlight = 0 }))
	RequireEqual(t, "settings", Must(f.Config.Store.ListEndpoints(f.Context(), store.EndpointQuery{Limit: 1}))[0].Settings.Reveal(),
		`{"later":[1],"private":{"later_secret":"x","secret":"s","url":"https://example.com"}}`)
}
