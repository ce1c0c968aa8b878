package storetest

import (
	"time"

	"github.com/hookretry/hookretry/store"
)

func testEndpointUniqueness(f *fixture) {
	tryAdd := func(key store.EndpointKey, id string) (store.EndpointKey, error) {
		endpoint := newEndpoint(otherTenant, id)
		endpoint.Key = key
		return f.store.AddEndpoint(f.ctx, endpoint, []string{"type"})
	}
	first := f.addEndpoint(tenant, "a")
	version := f.getVersion(otherTenant)
	_, err := tryAdd(0, "a")
	assertErrorIs("a live id in another tenant", err, store.ErrConflict)
	_, err = tryAdd(first, "b")
	assertErrorIs("a key that exists", err, store.ErrConflict)
	assertEqual("the result of Lookup after conflicts", f.lookUp(store.LookupQuery{Topics: []store.Topic{{Tenant: otherTenant, Type: "type"}}}),
		store.LookupResult{Subscribers: [][]store.Subscriber{nil}, Versions: map[string]int64{otherTenant: version}})

	high := first + largeNumber
	assertEqual("a given key", requireValue(tryAdd(high, "A")), high)
	assertEqual("a lower given key", requireValue(tryAdd(high-1, "b")), high-1)
	f.deleteEndpoint(high)
	f.deleteEndpoint(high - 1)
	_, err = tryAdd(high, "c")
	assertErrorIs("the key of a tombstone", err, store.ErrConflict)
	f.purgeTenant(otherTenant, largeLimit, func() {})
	picked := requireValue(tryAdd(0, "A"))
	assertTrue(picked > high, "AddEndpoint picked key %d after it held %d", picked, high)
}

func testEdit(f *fixture) {
	key, other := f.addEndpoint(tenant, "a", "old", "kept"), f.addEndpoint(tenant, "b", "old")
	expected, query := f.getEndpoint("a"), store.LookupQuery{Topics: []store.Topic{{Tenant: tenant, Type: "old"}, {Tenant: tenant, Type: "kept"}, {Tenant: tenant, Type: "new"}}}
	listSubscribers := func() [][]store.EndpointKey {
		return convertEach(f.lookUp(query).Subscribers, func(subscribers []store.Subscriber) []store.EndpointKey {
			return convertEach(subscribers, func(subscriber store.Subscriber) store.EndpointKey { return subscriber.Key })
		})
	}
	expected.Policy, expected.Settings, expected.State.Streak = "new policy", "new settings", 1
	f.updateEndpoint(key, func(tx store.Tx, row store.Endpoint) {
		row.State.Streak = 1
		requireNoError(tx.Write(store.Changes{
			Endpoints: []store.Endpoint{row}, Edits: []store.Edit{{Key: key, Policy: expected.Policy, Settings: expected.Settings, Types: []string{"kept", "new"}}},
		}))
	})
	assertEqual("the edited endpoint", f.getEndpoint("a"), expected)
	assertEqual("subscribers", listSubscribers(), [][]store.EndpointKey{{other}, {key}, {key}})
	assertEqual("the subscriber's policy", f.lookUp(query).Subscribers[1][0].Policy, expected.Policy)

	f.writeChanges(store.Changes{Edits: []store.Edit{{Key: key}}}, key)
	expected.Policy, expected.Settings = "", ""
	assertEqual("the endpoint after an empty Edit", f.getEndpoint("a"), expected)
	assertEqual("subscribers after an empty Edit", listSubscribers(), [][]store.EndpointKey{{other}, nil, nil})
}

func testTombstone(f *fixture) {
	key := f.addEndpoint(tenant, "a", "type")
	expected := f.getEndpoint("a")
	events, deliveries := f.publish(f.newPublication(tenant, newTime(1), key), f.newPublication(tenant, newTime(1), key))
	f.finishDeliveries(1, deliveries[0])
	entries := []store.Audit{newAuditEntry(1, tenant, "a", time.Time{})}
	assertEqual("deliveries before the deletion", len(f.listDeliveries()), 2)
	expected.WakeAt = newTime(2)
	f.writeChanges(store.Changes{Endpoints: []store.Endpoint{expected}, Edits: []store.Edit{{Key: key, Deleted: true}}, Audit: entries}, key)

	after := f.takeSnapshot()
	assertEqual("the store", after, snapshot{Events: events, Audit: entries, Version: after.Version, Wakeups: []store.Wakeup{{Endpoint: key, At: newTime(2), Tenant: tenant}}})
	assertEqual("attempts", f.listAttempts(deliveries[0].Key), nil)
	assertEqual("the count of deliveries", requireValue(f.store.CountRows(f.ctx, store.DeliveryQuery{KeyRange: newFullRange(), Endpoint: key})), 0)
	assertEqual("the result of Lookup", f.lookUp(store.LookupQuery{
		Topics: []store.Topic{{Tenant: tenant, Type: "type"}}, Endpoints: []store.Name{{Tenant: tenant, ID: "a"}}, Events: []store.Name{{Tenant: tenant, ID: events[0].ID}},
	}), store.LookupResult{Subscribers: [][]store.Subscriber{nil}, Versions: map[string]int64{tenant: after.Version}, Events: events[:1]})

	expected.ID, expected.Policy, expected.Settings = "", "", ""
	f.updateEndpoint(key, func(_ store.Tx, row store.Endpoint) { assertEqual("the tombstone", row, expected) })
	second := f.addEndpoint(tenant, "a")
	assertTrue(second > key, "AddEndpoint picked key %d after it held %d", second, key)
	assertEqual("the key under the reused id", f.getEndpoint("a").Key, second)
	f.deleteEndpoint(second) // Two tombstones do not conflict on their empty ID.
}
