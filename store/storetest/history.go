package storetest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

// queriesPerListing is the number of seeded random queries that a case compares with a filter in Go.
const queriesPerListing = 150

func newRandom() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// pickFilter returns the zero value, which matches all, two times in three.
func pickFilter[T any](random *rand.Rand, choices ...T) T {
	return pickOne(random, *new(T), *new(T), pickOne(random, choices...))
}

func pickRange(random *rand.Rand, keys []store.Key) store.KeyRange {
	keyRange := newFullRange()
	keyRange.Tenant, keyRange.Limit = pickOne(random, nil, nil, new(tenant), new("")), pickOne(random, 1, 3, largeLimit)
	switch from := random.IntN(len(keys)); random.IntN(6) {
	case 0:
		keyRange.From, keyRange.To = keys[from], keys[from].Next()
	case 1, 2:
		keyRange.From, keyRange.To = keys[from/2], pickOne(random, keys[from/2:]...)
	}
	return keyRange
}

func matchesFilter[T comparable](filter, value T) bool { return filter == *new(T) || filter == value }

func matchesPointer[T comparable](filter *T, value T) bool { return filter == nil || *filter == value }

func matchesRange(keys store.KeyRange, tenant string, key store.Key) bool {
	return matchesPointer(keys.Tenant, tenant) && key.Compare(keys.From) >= 0 && key.Compare(keys.To) < 0
}

// assertListing compares actual, and CountRows of query, with the matches among all, which ascend by key.
func assertListing[T any](f *fixture, query store.Query, limit int, ascending bool, actual, all []T, matches func(T) bool) {
	expected := slices.DeleteFunc(slices.Clone(all), func(record T) bool { return !matches(record) })
	if !ascending {
		slices.Reverse(expected)
	}
	label := fmt.Sprintf("%T %s", query, requireValue(json.Marshal(query)))
	assertEqual(label, actual, expected[:min(len(expected), limit)])
	assertEqual("CountRows of "+label, requireValue(f.store.CountRows(f.ctx, query)), len(expected))
}

func testEndpointListings(f *fixture) {
	random := newRandom()
	var all []store.Endpoint
	for round := range 2 { // The second round lists what was changed after a listing.
		for i := range 6 {
			endpoint := newEndpoint(pickOne(random, tenant, otherTenant, ""), fmt.Sprint("endpoint-", round, i))
			endpoint.State.Disabled = i%3 == 0
			endpoint.Key = requireValue(f.store.AddEndpoint(f.ctx, endpoint, nil))
			all = append(all, endpoint)
		}
		deleted := all[1]
		f.deleteEndpoint(deleted.Key)
		all = slices.Delete(all, 1, 2)
		all[0].State.Disabled = !all[0].State.Disabled
		f.writeChanges(store.Changes{Endpoints: all[:1]}, all[0].Key)
		for range queriesPerListing / 2 {
			query := store.EndpointQuery{
				Tenant: pickOne(random, nil, nil, new(tenant), new("")), ID: pickFilter(random, all[0].ID, all[3].ID, deleted.ID),
				Disabled: pickOne(random, nil, new(true), new(false)), Below: pickFilter(random, pickOne(random, all...).Key), Limit: pickOne(random, 1, 3, largeLimit),
			}
			assertListing(f, query, query.Limit, false, requireValue(f.store.ListEndpoints(f.ctx, query)), all, func(endpoint store.Endpoint) bool {
				return matchesPointer(query.Tenant, endpoint.Tenant) && matchesFilter(query.ID, endpoint.ID) &&
					matchesPointer(query.Disabled, endpoint.State.Disabled) && (query.Below == 0 || endpoint.Key < query.Below)
			})
		}
	}
}

// newMixedPublications returns events of two types, with each id once in each tenant of endpoints.
func (f *fixture) newMixedPublications(random *rand.Rand, endpoints map[string][]store.EndpointKey) (publications []store.Publication) {
	for range 6 {
		id := fmt.Sprint("id-", f.eventCount)
		for _, tenant := range []string{tenant, otherTenant, ""} {
			publication := f.newPublication(tenant, newTime(1), endpoints[tenant]...)
			publication.Event.ID, publication.Event.Type = id, pickOne(random, "type", "Type")
			for i := range publication.Deliveries {
				publication.Deliveries[i].ImportedID = pickOne(random, "", "imported", "Imported")
			}
			publications = append(publications, publication)
		}
	}
	return publications
}

func testEventListings(f *fixture) {
	random := newRandom()
	var all []store.Event
	for range 2 {
		events, _ := f.publish(f.newMixedPublications(random, nil)...)
		all = append(all, events...)
		keys := convertEach(all, func(event store.Event) store.Key { return event.Key })
		for range queriesPerListing / 2 {
			query := store.EventQuery{
				KeyRange: pickRange(random, keys), ID: pickFilter(random, pickOne(random, all...).ID, "id-6", "missing"),
				Type: pickFilter(random, "type", "Type"), Bodies: true, Ascending: pickOne(random, true, false),
			}
			assertListing(f, query, query.Limit, query.Ascending, requireValue(f.store.ListEvents(f.ctx, query)), all, func(event store.Event) bool {
				return matchesRange(query.KeyRange, event.Tenant, event.Key) && matchesFilter(query.ID, event.ID) && matchesFilter(query.Type, event.Type)
			})
		}
	}
}

func testAuditListings(f *fixture) {
	random := newRandom()
	var all []store.Audit
	for i := range 24 {
		all = append(all, newAuditEntry(i, pickOne(random, tenant, otherTenant, ""), pickOne(random, "a", "A", "b"), pickOne(random, time.Time{}, newTime(1))))
	}
	f.writeChanges(store.Changes{Audit: all}, f.addEndpoint(tenant, "a"))
	keys := convertEach(all, func(entry store.Audit) store.Key { return entry.Key })
	for range queriesPerListing / 2 {
		query := store.AuditQuery{KeyRange: pickRange(random, keys), EndpointID: pickFilter(random, "a", "b", "missing")}
		assertListing(f, query, query.Limit, false, requireValue(f.store.ListAudit(f.ctx, query)), all, func(entry store.Audit) bool {
			return matchesRange(query.KeyRange, entry.Tenant, entry.Key) && matchesFilter(query.EndpointID, entry.EndpointID)
		})
	}
}

func testDeliveryListings(f *fixture) {
	random, endpointIDs, endpointsByTenant := newRandom(), map[store.EndpointKey]string{}, map[string][]store.EndpointKey{}
	var endpoints []store.EndpointKey
	for i, tenant := range []string{tenant, tenant, tenant, otherTenant, ""} {
		id := fmt.Sprint("endpoint-", i)
		key := f.addEndpoint(tenant, id)
		endpoints, endpointIDs[key], endpointsByTenant[tenant] = append(endpoints, key), id, append(endpointsByTenant[tenant], key)
	}
	events, deliveries := f.publish(f.newMixedPublications(random, endpointsByTenant)...)
	keys := convertEach(events, func(event store.Event) store.Key { return event.Key })
	all := convertEach(deliveries, func(delivery store.Delivery) store.LoggedDelivery {
		event := events[slices.Index(keys, delivery.Key.Event)]
		return store.LoggedDelivery{Delivery: delivery, Tenant: event.Tenant, EventID: event.ID, EventType: event.Type, EndpointID: endpointIDs[delivery.Key.Endpoint]}
	})
	// finishAndList finishes a random part of the pending deliveries, and then runs the queries.
	finishAndList := func() {
		var changes store.Changes
		for i := range all {
			if all[i].State.Status == store.StatusPending && random.IntN(3) == 0 {
				all[i].Delivery = withFinalStatus(all[i].Delivery, pickOne(random, store.StatusSucceeded, store.StatusFailed))
				changes.Deliveries = append(changes.Deliveries, all[i].Delivery)
			}
		}
		f.writeChanges(changes, endpoints...)
		for range queriesPerListing {
			query := store.DeliveryQuery{
				KeyRange: pickRange(random, keys), Endpoint: pickFilter(random, endpoints...), EventID: pickFilter(random, pickOne(random, events...).ID),
				EventType: pickFilter(random, "type", "Type"), ImportedID: pickFilter(random, "imported", "Imported"),
				Status: pickOne(random, "", store.StatusPending, store.StatusSucceeded, store.StatusFailed),
				After:  pickFilter(random, new(pickOne(random, deliveries...).Key)), Ascending: pickOne(random, true, false),
			}
			assertListing(f, query, query.Limit, query.Ascending, requireValue(f.store.ListDeliveries(f.ctx, query)), all,
				func(delivery store.LoggedDelivery) bool { return matchesDeliveryQuery(query, delivery) })
		}
	}
	finishAndList()

	f.changeEndpoint(endpoints[0], func(row *store.Endpoint) { row.State.Epoch = 1 })
	f.deleteEndpoint(endpoints[1])
	all = slices.DeleteFunc(all, func(delivery store.LoggedDelivery) bool { return delivery.Key.Endpoint == endpoints[1] })
	for i := range all {
		if all[i].Key.Endpoint == endpoints[0] {
			all[i].EndpointEpoch = 1
		}
	}
	finishAndList()
}

func matchesDeliveryQuery(query store.DeliveryQuery, delivery store.LoggedDelivery) bool {
	status := delivery.State.Status
	if status == store.StatusPending && delivery.State.Epoch < delivery.EndpointEpoch {
		status = store.StatusFailed
	}
	isAfter := query.After == nil || (delivery.Key != *query.After && (delivery.Key.Compare(*query.After) > 0) == query.Ascending)
	return isAfter && matchesRange(query.KeyRange, delivery.Tenant, delivery.Key.Event) && matchesFilter(query.Endpoint, delivery.Key.Endpoint) &&
		matchesFilter(query.EventID, delivery.EventID) && matchesFilter(query.EventType, delivery.EventType) &&
		matchesFilter(query.ImportedID, delivery.ImportedID) && matchesFilter(query.Status, status)
}

func testBacklog(f *fixture) {
	assertBacklog := func(label string, tenant *string, expected store.Backlog) {
		assertEqual(label, requireValue(f.store.GetBacklog(f.ctx, tenant)), expected)
	}
	assertBacklog("the backlog of an empty store", nil, store.Backlog{})
	live, stale, deleted := f.addEndpoint(tenant, "live"), f.addEndpoint(tenant, "stale"), f.addEndpoint(tenant, "deleted")
	other := f.addEndpoint("", "other")
	_, deliveries := f.publish(f.newPublication(tenant, newTime(1), live, stale, deleted), f.newPublication(tenant, newTime(6), live),
		f.newPublication(tenant, newTime(5), live), f.newPublication("", newTime(4), other))
	f.finishDeliveries(1, deliveries[0])
	for _, key := range []store.EndpointKey{live, stale, deleted, other} {
		f.changeEndpoint(key, func(row *store.Endpoint) { row.Dispatch = newFullEndpoint(1).Dispatch })
	}
	f.changeEndpoint(stale, func(row *store.Endpoint) { row.State.Epoch = 1 })
	f.deleteEndpoint(deleted)
	assertBacklog("the backlog of all tenants", nil, store.Backlog{Pending: 3, Claims: 4, EarliestDue: newTime(4)})
	assertBacklog("the backlog of one tenant", new(tenant), store.Backlog{Pending: 2, Claims: 2, EarliestDue: newTime(5)})
	assertBacklog("the backlog of the empty tenant", new(""), store.Backlog{Pending: 1, Claims: 2, EarliestDue: newTime(4)})
	f.changeEndpoint(other, func(row *store.Endpoint) { row.State.Paused = true })
	assertBacklog("the backlog with a paused endpoint", nil, store.Backlog{Pending: 3, Claims: 4, EarliestDue: newTime(5)})
	assertBacklog("the backlog of an unknown tenant", new(otherTenant), store.Backlog{})
	assertEqual("the count of failed deliveries", requireValue(f.store.CountRows(f.ctx, store.DeliveryQuery{KeyRange: newFullRange(), Status: store.StatusFailed})), 1)
}
