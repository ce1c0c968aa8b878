package storetest

import (
	"fmt"
	"math"
	"slices"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
)

func testLookupIsExact(f *fixture) {
	addSubscriber := func(tenant, id string, types ...string) store.Subscriber {
		return store.Subscriber{Key: f.addEndpoint(tenant, id, types...), Tenant: tenant, ID: id, Policy: "policy"}
	}
	a, b := addSubscriber(tenant, "a", "order.paid", specialText), addSubscriber(tenant, "b", "order.paid", "*")
	c, d := addSubscriber(otherTenant, "c", "order.paid"), addSubscriber("", "d", "order.paid")
	b.Disabled, b.Epoch = true, 3
	f.changeEndpoint(b.Key, func(row *store.Endpoint) { row.State.Disabled, row.State.Epoch = b.Disabled, b.Epoch })
	var query store.LookupQuery
	var expected [][]store.Subscriber
	for topic, subscribers := range map[store.Topic][]store.Subscriber{
		{Tenant: tenant, Type: "order.paid"}: {a, b}, {Tenant: tenant, Type: specialText}: {a}, {Tenant: tenant, Type: "*"}: {b},
		{Tenant: otherTenant, Type: "order.paid"}: {c}, {Type: "order.paid"}: {d}, {Tenant: tenant, Type: "Order.paid"}: nil,
		{Tenant: tenant, Type: "order.%"}: nil, {Tenant: tenant, Type: "order"}: nil, {Tenant: "unknown", Type: "order.paid"}: nil,
	} {
		query.Topics, expected = append(query.Topics, topic), append(expected, subscribers)
	}
	result := f.lookUp(query)
	assertEqual("lists of subscribers", len(result.Subscribers), len(expected))
	for i, topic := range query.Topics {
		assertSameElements(fmt.Sprint("subscribers of ", topic), result.Subscribers[i], expected[i]...)
		_, ok := result.Versions[topic.Tenant]
		assertTrue(ok, "LookupResult.Versions lacks tenant %q", topic.Tenant)
	}

	result = f.lookUp(store.LookupQuery{Endpoints: []store.Name{{Tenant: tenant, ID: "b"}, {Tenant: tenant, ID: "c"}, {Tenant: tenant, ID: "A"}, {ID: "d"}, {Tenant: "unknown", ID: "a"}}})
	assertSameElements("endpoints", result.Endpoints, b, d)
	assertEqual("versions", result.Versions, map[string]int64{tenant: f.getVersion(tenant), "": f.getVersion(""), "unknown": f.getVersion("unknown")})

	first, sameID := f.newPublication(tenant, newTime(1), a.Key, b.Key), f.newPublication(otherTenant, newTime(1), c.Key)
	sameID.Event.ID, first.Deliveries[1].State.Epoch = first.Event.ID, b.Epoch
	events, deliveries := f.publish(first, sameID, f.newPublication(tenant, newTime(1), a.Key))
	f.finishDeliveries(1, deliveries[0])
	result = f.lookUp(store.LookupQuery{Events: []store.Name{{Tenant: tenant, ID: first.Event.ID}, {ID: first.Event.ID}, {Tenant: tenant, ID: "EVENT-3"}}})
	assertEqual("events", result.Events, events[:1])
	assertSameElements("deliveries", result.Deliveries,
		store.LoggedDelivery{Delivery: withFinalStatus(deliveries[0], store.StatusSucceeded), Tenant: tenant, EventID: first.Event.ID, EventType: "type", EndpointID: "a"},
		store.LoggedDelivery{Delivery: deliveries[1], Tenant: tenant, EventID: first.Event.ID, EventType: "type", EndpointID: "b", EndpointEpoch: b.Epoch})
}

func testAppendNumbersEvents(f *fixture) {
	a, b := f.addEndpoint(tenant, "a"), f.addEndpoint(tenant, "b")
	var publications []store.Publication
	for i := range 9 {
		publication := f.newPublication(tenant, newTime(1), b, a)
		publication.Event.Seq, publication.Deliveries[0].Seq = int64(i), largeNumber
		publications = append(publications, publication)
	}
	slices.Reverse(publications) // Seq follows neither the keys nor the given values.
	previous, expected := int64(math.MinInt64), []store.Delivery(nil)
	for _, batch := range [][]store.Publication{publications[:4], publications[4:5], publications[5:8]} {
		events, deliveries := f.publish(batch...)
		for _, event := range events {
			assertTrue(event.Seq > previous, "Seq %d follows Seq %d", event.Seq, previous)
			previous = event.Seq
		}
		expected = append(expected, deliveries...)
	}
	assertSameElements("deliveries, with the Seq of their events", f.listDeliveries(), expected...)
}

func testAppendIsAtomic(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	stored := f.newPublication(tenant, newTime(5), key)
	f.publish(stored)
	before := f.takeSnapshot()
	fresh, sameID, sameIDAsFresh := f.newPublication(tenant, newTime(1), key), f.newPublication(tenant, newTime(1), key), f.newPublication(tenant, newTime(1), key)
	sameID.Event.ID, sameIDAsFresh.Event.ID = stored.Event.ID, fresh.Event.ID
	sameKey := f.newPublication(otherTenant, newTime(1))
	sameKey.Event.Key = stored.Event.Key
	for label, batch := range map[string][]store.Publication{
		"an id that exists": {sameID}, "an id that exists, after a new event": {fresh, sameID}, "an id that exists, before a new event": {sameID, fresh},
		"a key that exists": {sameKey}, "a key that exists, after a new event": {fresh, sameKey}, "an id twice in one call": {fresh, sameIDAsFresh},
	} {
		assertErrorIs(label, f.tryAppend(batch...), store.ErrConflict)
		assertEqual("the store after "+label, f.takeSnapshot(), before)
	}
	otherTenantsEvent := f.newPublication(otherTenant, newTime(1))
	otherTenantsEvent.Event.ID = stored.Event.ID
	requireNoError(f.tryAppend(fresh, otherTenantsEvent))
}

func testGeneratedEventIDs(f *fixture) {
	newEvent := func(tenant, id string) store.Publication {
		publication := f.newPublication(tenant, newTime(1))
		publication.Event.ID = id
		return publication
	}
	newGenerated := func(endpoints ...store.EndpointKey) store.Publication {
		publication := f.newPublication(tenant, newTime(1), endpoints...)
		publication.Event.ID = ids.Format(ids.Event, publication.Event.Key)
		return publication
	}
	assertFound := func(tenant, id string, expected ...store.Event) {
		assertEqual("Lookup of "+id, f.lookUp(store.LookupQuery{Events: []store.Name{{Tenant: tenant, ID: id}}}).Events, expected)
		query := store.EventQuery{KeyRange: newFullRange(), ID: id, Bodies: true}
		query.Tenant = &tenant
		assertEqual("ListEvents of "+id, requireValue(f.store.ListEvents(f.ctx, query)), expected)
	}

	generated := newGenerated(f.addEndpoint(tenant, "a"))
	id := generated.Event.ID
	assertErrorIs("a generated id twice in one call", f.tryAppend(generated, newEvent(tenant, id)), store.ErrConflict)
	events, deliveries := f.publish(generated)
	assertFound(tenant, id, events[0])
	assertFound(otherTenant, id)
	assertErrorIs("the same event again", f.tryAppend(generated), store.ErrConflict)
	assertErrorIs("a generated id under another key", f.tryAppend(newEvent(tenant, id)), store.ErrConflict)
	copies, _ := f.publish(newEvent(otherTenant, id))
	assertFound(otherTenant, id, copies[0])
	assertEqual("the id in all tenants", requireValue(f.store.ListEvents(f.ctx, store.EventQuery{KeyRange: newFullRange(), ID: id, Bodies: true})), []store.Event{copies[0], events[0]})
	logged := requireOne(f.store.ListDeliveries(f.ctx, store.DeliveryQuery{KeyRange: newFullRange(), EventID: id}))
	assertEqual("the delivery", logged, store.LoggedDelivery{Delivery: deliveries[0], Tenant: tenant, EventID: id, EventType: "type", EndpointID: "a"})

	named, _ := f.publish(newEvent(tenant, "named"))
	unusedID := ids.Format(ids.Event, named[0].Key)
	assertFound(tenant, unusedID)
	for _, id := range []string{unusedID, ids.NewEnvelopeID(named[0].Key)} {
		events, _ = f.publish(newEvent(tenant, id))
		assertFound(tenant, id, events...)
		assertErrorIs("a duplicate of "+id, f.tryAppend(newEvent(tenant, id)), store.ErrConflict)
	}
}

func testVersionChanges(f *fixture) {
	f.addEndpoint(otherTenant, "other")
	versions, otherVersion := []int64{f.getVersion(tenant)}, f.getVersion(otherTenant)
	assertChanged := func(cause string) {
		version := f.getVersion(tenant)
		assertTrue(!slices.Contains(versions, version), "after %s the version is %d, and it has been %d", cause, version, versions)
		versions = append(versions, version)
	}
	key := f.addEndpoint(tenant, "a")
	assertChanged("AddEndpoint")
	for _, disabled := range []bool{true, false} {
		f.changeEndpoint(key, func(row *store.Endpoint) { row.State.Disabled = disabled })
		assertChanged("a change of Disabled")
	}
	f.changeEndpoint(key, func(row *store.Endpoint) { row.State.Epoch++ })
	assertChanged("a change of Epoch")
	f.writeChanges(store.Changes{Edits: []store.Edit{{Key: key, Policy: "policy", Settings: "{}"}}}, key)
	assertChanged("an Edit")

	f.finishDeliveries(1, f.publishDelivery(key, newTime(1)))
	f.changeEndpoint(key, func(row *store.Endpoint) {
		row.State.Streak, row.State.Paused, row.Dispatch, row.WakeAt = 1, true, newFullEndpoint(1).Dispatch, newTime(1)
	})
	f.pruneAll(newFullRange(), func(store.PruneResult) {})
	assertEqual("the version after other commits", f.getVersion(tenant), versions[len(versions)-1])

	f.deleteEndpoint(key)
	assertChanged("a deletion")
	f.purgeTenant(tenant, largeLimit, func() {})
	f.addEndpoint(tenant, "a")
	assertChanged("PurgeTenant and AddEndpoint")
	assertEqual("another tenant's version", f.getVersion(otherTenant), otherVersion)
}

func testStaleVersion(f *fixture) {
	getVersion := func(tenant string) store.TenantVersion {
		return store.TenantVersion{Tenant: tenant, Version: f.getVersion(tenant)}
	}
	withoutEndpoints := getVersion(tenant)
	key := f.addEndpoint(tenant, "a")
	stale := getVersion(tenant)
	f.addEndpoint(tenant, "b")
	current, other, before := getVersion(tenant), getVersion(otherTenant), f.takeSnapshot()
	batch := []store.Publication{f.newPublication(tenant, newTime(1), key), f.newPublication(otherTenant, newTime(1))}
	for _, versions := range [][]store.TenantVersion{{withoutEndpoints}, {stale}, {other, stale}, {stale, other}} {
		for _, publications := range [][]store.Publication{batch[:1], batch} {
			assertErrorIs(fmt.Sprint("Append with versions ", versions), f.store.Append(f.ctx, publications, versions), store.ErrStaleVersion)
		}
	}
	assertEqual("the store", f.takeSnapshot(), before)
	requireNoError(f.store.Append(f.ctx, batch, []store.TenantVersion{current, other}))
	assertEqual("events", len(f.listEvents()), len(batch))
}
