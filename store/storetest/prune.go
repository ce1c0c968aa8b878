package storetest

import (
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

// newPruneQuery returns a query under which every finished event is expired.
func newPruneQuery(keys store.KeyRange) store.PruneQuery {
	return store.PruneQuery{KeyRange: keys, IsExpired: func(store.FinishedEvent) bool { return true }}
}

// pruneAll calls Prune until it is done, passes each result to checkStep, and returns the sum of the counts.
func (f *fixture) pruneAll(keys store.KeyRange, checkStep func(store.PruneResult)) (total store.PruneResult) {
	for range largeLimit {
		step := requireValue(f.store.Prune(f.ctx, newPruneQuery(keys)))
		checkStep(step)
		total.Events, total.Deliveries, total.Audit = total.Events+step.Events, total.Deliveries+step.Deliveries, total.Audit+step.Audit
		if step.Done {
			return total
		}
		assertTrue(step.Events+step.Deliveries+step.Audit > 0 || step.Next.Compare(keys.From) > 0, "Prune removed nothing and did not advance Next: %+v", step)
		keys.From = step.Next
	}
	panic(assertionFailure{fmt.Errorf("no result of Prune is Done after %d calls", largeLimit)})
}

// purgeTenant calls PurgeTenant until it is done, and checkStep after each call.
func (f *fixture) purgeTenant(tenant string, maxRows int, checkStep func()) {
	for callCount, done := 0, false; !done; callCount++ {
		assertTrue(callCount < largeLimit, "PurgeTenant is not done after %d calls", callCount)
		done = requireValue(f.store.PurgeTenant(f.ctx, tenant, maxRows))
		checkStep()
	}
}

func testPruneScope(f *fixture) {
	a, b, other := f.addEndpoint(tenant, "a"), f.addEndpoint(tenant, "b"), f.addEndpoint(otherTenant, "other")
	belowRange, removed := f.newPublication(tenant, newTime(1)), f.newPublication(tenant, newTime(1), a, b)
	withStaleDelivery, othersEvent := f.newPublication(tenant, newTime(1), a, b), f.newPublication(otherTenant, newTime(1), other)
	withoutDeliveries, atRangeEnd := f.newPublication(tenant, newTime(1)), f.newPublication(tenant, newTime(1))
	events, deliveries := f.publish(belowRange, removed, withStaleDelivery, othersEvent, withoutDeliveries, atRangeEnd)
	f.finishDeliveries(2, deliveries[0], deliveries[1], deliveries[2], deliveries[4])
	f.changeEndpoint(b, func(row *store.Endpoint) { row.State.Epoch = 1 })
	entries := []store.Audit{
		newAuditEntry(9, tenant, "a", time.Time{}), newAuditEntry(2, otherTenant, "other", time.Time{}),
		newAuditEntry(1, tenant, "a", newTime(1)), newAuditEntry(-1, tenant, "a", time.Time{}),
	}
	entries[2].Key = removed.Event.Key.Next()
	inRange := newAuditEntry(0, tenant, "a", time.Time{})
	inRange.Key = removed.Event.Key
	journal := []store.JournalEntry{newJournalEntry(9, tenant), newJournalEntry(2, otherTenant), newJournalEntry(-1, tenant)}
	f.writeChanges(store.Changes{Audit: append([]store.Audit{inRange}, entries...), Journal: append([]store.JournalEntry{newJournalEntry(2, tenant)}, journal...)}, a)

	keys := store.KeyRange{Tenant: new(tenant), From: removed.Event.Key, To: atRangeEnd.Event.Key, Limit: largeLimit}
	assertEqual("rows removed for one tenant", f.pruneAll(keys, func(store.PruneResult) {}), store.PruneResult{Events: 2, Deliveries: 2, Audit: 1})
	assertEqual("events", f.listEvents(), []store.Event{events[0], events[2], events[3], events[5]})
	assertEqual("deliveries", convertEach(f.listDeliveries(), getDeliveryKey), convertEach(deliveries[2:], getDeliveryKey))
	assertEqual("attempts of a kept delivery", len(f.listAttempts(deliveries[2].Key)), 2)
	assertEqual("audit entries", f.listAudit(), entries)
	assertEqual("journal entries", f.listJournal(), journal)

	assertEqual("rows removed for all tenants", f.pruneAll(newFullRange(), func(store.PruneResult) {}), store.PruneResult{Events: 3, Deliveries: 1, Audit: 3})
	assertEqual("journal entries after all tenants", f.listJournal(), nil)
	assertEqual("events after all tenants", f.listEvents(), events[2:3])
	f.publish(removed) // Its key and its id are free again.
	assertEqual("attempts under a key that was pruned", f.listAttempts(deliveries[0].Key), nil)
}

func testPruneAsksForEachFinishedEvent(f *fixture) {
	a, b := f.addEndpoint(tenant, "a"), f.addEndpoint(tenant, "b")
	kept, expired, pending := f.newPublication(tenant, newTime(1), a, b), f.newPublication(tenant, newTime(1), a), f.newPublication(tenant, newTime(1), a)
	withoutDeliveries := f.newPublication(tenant, newTime(1))
	kept.Event.Attributes = "attributes" + specialText
	events, deliveries := f.publish(kept, expired, pending, withoutDeliveries)
	finished := []store.Delivery{
		withFinalStatus(deliveries[0], store.StatusFailed), withFinalStatus(deliveries[1], store.StatusSucceeded), withFinalStatus(deliveries[2], store.StatusFailed),
	}
	finished[0].FinishedAt, finished[1].FinishedAt = newTime(20), newTime(30)
	finished[2].FinishedAt, finished[2].LastAttemptAt = time.Time{}, newTime(10)
	f.writeChanges(store.Changes{Deliveries: finished, Audit: []store.Audit{newAuditEntry(1, tenant, "a", newTime(1))}}, a, b)

	var asked []store.FinishedEvent
	result := requireValue(f.store.Prune(f.ctx, store.PruneQuery{KeyRange: newFullRange(), IsExpired: func(event store.FinishedEvent) bool {
		asked = append(asked, event)
		return event.Key != kept.Event.Key
	}}))
	assertSameElements("the events passed to IsExpired", asked,
		store.FinishedEvent{Key: kept.Event.Key, Attributes: kept.Event.Attributes, FinishedAt: newTime(30)},
		store.FinishedEvent{Key: expired.Event.Key, FinishedAt: newTime(10)}, store.FinishedEvent{Key: withoutDeliveries.Event.Key})
	assertEqual("the result", result, store.PruneResult{Events: 2, Deliveries: 1, Kept: 3, Next: store.MaxKey(), Done: true})
	assertEqual("events", f.listEvents(), []store.Event{events[0], events[2]})
	assertEqual("deliveries", f.listDeliveries(), []store.Delivery{finished[0], finished[1], deliveries[3]})
}

func testPruneEndpoints(f *fixture) {
	live, withDelivery := f.addEndpoint(tenant, "live"), f.addEndpoint(tenant, "with delivery")
	other, a, b := f.addEndpoint(otherTenant, "other"), f.addEndpoint(tenant, "a"), f.addEndpoint(tenant, "b")
	f.finishDeliveries(1, f.publishDelivery(withDelivery, newTime(1)))
	for _, key := range []store.EndpointKey{withDelivery, other, a, b} {
		f.deleteEndpoint(key)
	}
	f.changeEndpoint(a, func(row *store.Endpoint) { row.WakeAt = newTime(1) })
	for _, expected := range []int{1, 1, 0} {
		assertEqual("endpoints removed for one tenant with limit 1", requireValue(f.store.PruneEndpoints(f.ctx, new(tenant), 1)), expected)
	}
	assertEqual("wakeups", f.listWakeups(), nil)
	assertEqual("endpoints removed for all tenants", requireValue(f.store.PruneEndpoints(f.ctx, nil, largeLimit)), 1)
	requireNoError(f.tryUpdate(selectKeys(live, withDelivery, other, a, b), func(_ store.Tx, locked []store.Endpoint) {
		assertSameElements("remaining rows", convertEach(locked, func(row store.Endpoint) store.EndpointKey { return row.Key }), live, withDelivery)
	}))
	assertTrue(f.addEndpoint(tenant, "new") > b, "AddEndpoint reused the key of a pruned endpoint")
}

func testPruneBounds(f *fixture) {
	const limit = 4
	var endpoints []store.EndpointKey
	for i := range 7 {
		endpoints = append(endpoints, f.addEndpoint(tenant, fmt.Sprint("endpoint-", i)))
	}
	newPublications := func(count, bodyBytes int, endpoints ...store.EndpointKey) (publications []store.Publication) {
		for range count {
			publication := f.newPublication(tenant, newTime(1), endpoints...)
			setBody(&publication, make([]byte, bodyBytes))
			publications = append(publications, publication)
		}
		return publications
	}
	assertPruned := func(label string, maxStep, expected store.PruneResult) {
		assertEqual(label, f.pruneAll(store.KeyRange{To: store.MaxKey(), Limit: limit}, func(step store.PruneResult) {
			assertTrue(step.Events <= maxStep.Events && step.Deliveries <= maxStep.Deliveries && step.Audit <= maxStep.Audit,
				"%s: one Prune with Limit %d removed %d events, %d deliveries and %d audit entries, expected at most %d, %d and %d",
				label, limit, step.Events, step.Deliveries, step.Audit, maxStep.Events, maxStep.Deliveries, maxStep.Audit)
		}), expected)
	}
	pending, _ := f.publish(newPublications(2*limit+1, 1, endpoints[0])...)

	f.publish(newPublications(2*limit+1, 1)...)
	assertPruned("small events", store.PruneResult{Events: limit}, store.PruneResult{Events: 2*limit + 1})
	f.publish(newPublications(5, limit/2*store.PruneBytesPerRow)...)
	assertPruned("events of half the limit", store.PruneResult{Events: 2}, store.PruneResult{Events: 5})
	f.publish(newPublications(2, 2*limit*store.PruneBytesPerRow)...)
	assertPruned("events above the limit", store.PruneResult{Events: 1}, store.PruneResult{Events: 2})

	_, deliveries := f.publish(newPublications(2, 1, endpoints...)...)
	f.finishDeliveries(2, deliveries...)
	assertPruned("deliveries with two attempts", store.PruneResult{Events: 1, Deliveries: 2}, store.PruneResult{Events: 2, Deliveries: len(deliveries)})
	_, deliveries = f.publish(newPublications(1, 1, endpoints[:2]...)...)
	f.finishDeliveries(2*limit, deliveries...)
	assertPruned("deliveries above the limit", store.PruneResult{Events: 1, Deliveries: 1}, store.PruneResult{Events: 1, Deliveries: 2})

	var entries []store.Audit
	for i := range 5 * limit {
		entries = append(entries, newAuditEntry(i, tenant, "a", time.Time{}))
	}
	f.writeChanges(store.Changes{Audit: entries}, endpoints[0])
	assertPruned("audit entries", store.PruneResult{Audit: limit}, store.PruneResult{Audit: len(entries)})
	assertEqual("events", f.listEvents(), pending)
}

// publishHistory publishes count events to each endpoint. Each delivery has two attempts, and half are finished.
func (f *fixture) publishHistory(tenant string, count int, endpoints ...store.EndpointKey) []store.DeliveryKey {
	var publications []store.Publication
	for range count {
		publications = append(publications, f.newPublication(tenant, newTime(1), endpoints...))
	}
	_, deliveries := f.publish(publications...)
	var changes store.Changes
	for i, delivery := range deliveries {
		changes.Attempts = append(changes.Attempts, newAttempt(delivery.Key, 1), newAttempt(delivery.Key, 2))
		if i < len(deliveries)/2 {
			changes.Deliveries = append(changes.Deliveries, withFinalStatus(delivery, store.StatusFailed))
		}
	}
	f.writeChanges(changes, endpoints...)
	return convertEach(deliveries, getDeliveryKey)
}

func testPurge(f *fixture) {
	const deliveryCount = 8
	deleted, live := f.addEndpoint(tenant, "deleted"), f.addEndpoint(tenant, "live")
	keys := slices.DeleteFunc(f.publishHistory(tenant, deliveryCount, deleted, live), func(key store.DeliveryKey) bool { return key.Endpoint == live })
	f.deleteEndpoint(deleted)
	before := f.takeSnapshot()
	for remaining, maxRows := deliveryCount, 1; remaining > 0; maxRows = 4 {
		f.updateEndpoint(deleted, func(tx store.Tx, _ store.Endpoint) {
			count, maxCount := requireValue(tx.Purge(deleted, maxRows)), (maxRows+2)/3
			assertTrue(count >= 1 && count <= maxCount, "Purge with maxRows %d removed %d deliveries of 3 rows each, expected 1 to %d", maxRows, count, maxCount)
			remaining -= count
			assertEqual("remaining deliveries", len(requireValue(tx.GetDeliveries(keys))), remaining)
		})
	}
	f.updateEndpoint(deleted, func(tx store.Tx, _ store.Endpoint) {
		assertEqual("the result of Purge without deliveries", requireValue(tx.Purge(deleted, 1)), 0)
		assertEqual("the queue", readQueue(tx, newQueueRead(deleted)), nil)
	})
	assertEqual("the other records", f.takeSnapshot(), before)
}

func testPurgeTenant(f *fixture) {
	const maxRows = 4
	kept := f.addEndpoint(tenant, "kept")
	f.publishHistory(tenant, 2, kept)
	f.writeChanges(store.Changes{Audit: []store.Audit{newAuditEntry(0, tenant, "kept", time.Time{})}}, kept)
	f.publishDelivery(kept, newTime(1))
	expected := f.takeSnapshot()

	a, b := f.addEndpoint(otherTenant, "a"), f.addEndpoint(otherTenant, "b")
	deliveryKeys := f.publishHistory(otherTenant, 2*maxRows+1, a, b)
	var entries []store.Audit
	for i := range 2*maxRows + 1 {
		entries = append(entries, newAuditEntry(i+1, otherTenant, "a", []time.Time{{}, newTime(1)}[i%2]))
	}
	var journal []store.JournalEntry
	for i := range 3 * maxRows {
		journal = append(journal, newJournalEntry(i, otherTenant))
	}
	f.writeChanges(store.Changes{Audit: entries, Journal: journal}, a)
	f.deleteEndpoint(a)
	before := f.takeSnapshot()
	_, err := f.store.PurgeTenant(f.ctx, otherTenant, maxRows)
	assertErrorIs("PurgeTenant with a live endpoint", err, store.ErrConflict)
	assertEqual("the store after ErrConflict", f.takeSnapshot(), before)

	f.deleteEndpoint(b)
	f.changeEndpoint(b, func(row *store.Endpoint) { row.WakeAt = newTime(1) })
	countDeliveries := func() (count int) {
		assertErrorIs("Update", f.tryUpdate(selectKeys(a, b), func(tx store.Tx, locked []store.Endpoint) {
			count = len(requireValue(tx.GetDeliveries(slices.DeleteFunc(slices.Clone(deliveryKeys), func(key store.DeliveryKey) bool {
				return !slices.ContainsFunc(locked, func(row store.Endpoint) bool { return row.Key == key.Endpoint })
			}))))
			requireNoError(errRollback) // A commit would clear the wake time.
		}), errRollback)
		return count
	}
	previous := store.PruneResult{Events: len(before.Events), Deliveries: len(deliveryKeys), Audit: len(before.Audit)}
	f.purgeTenant(otherTenant, maxRows, func() {
		current := store.PruneResult{Events: len(f.listEvents()), Deliveries: countDeliveries(), Audit: len(f.listAudit())}
		events, deliveries, audit := previous.Events-current.Events, previous.Deliveries-current.Deliveries, previous.Audit-current.Audit
		assertTrue(events <= maxRows && deliveries <= 2 && audit <= maxRows,
			"one PurgeTenant with maxRows %d removed %d events, %d deliveries of 3 rows each and %d audit entries", maxRows, events, deliveries, audit)
		previous = current
	})
	assertEqual("the store", f.takeSnapshot(), expected)
	requireNoError(f.tryUpdate(selectKeys(a, b), func(_ store.Tx, locked []store.Endpoint) { assertEqual("tombstones", locked, nil) }))
	_, isPending, err := f.store.GetNextPendingAudit(f.ctx)
	assertEqual("whether an audit entry is pending", requireValue(isPending, err), false)

	// The keys are free again, and nothing that was stored under them reappears.
	endpoint := newEndpoint(otherTenant, "a")
	endpoint.Key = a
	requireValue(f.store.AddEndpoint(f.ctx, endpoint, nil))
	publication := f.newPublication(otherTenant, newTime(1), a)
	publication.Event.Key, publication.Deliveries[0].Key = deliveryKeys[0].Event, deliveryKeys[0]
	f.publish(publication)
	assertEqual("attempts under a purged key", f.listAttempts(deliveryKeys[0]), nil)
	assertEqual("deliveries of a purged endpoint key", countDeliveries(), 1)
}
