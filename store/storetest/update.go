package storetest

import (
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

func testSelection(f *fixture) {
	a := f.addEndpoint(tenant, "a")
	b := f.addEndpoint(otherTenant, "b")
	c := f.addEndpoint(tenant, "c")
	assertLocked := func(selection store.Selection, expected ...store.EndpointKey) {
		requireNoError(f.tryUpdate(selection, func(_ store.Tx, locked []store.Endpoint) {
			assertSameElements("locked endpoints", convertEach(locked, func(row store.Endpoint) store.EndpointKey { return row.Key }), expected...)
		}))
	}
	assertLocked(store.Selection{})
	assertLocked(selectKeys(c + 1))
	assertLocked(selectKeys(c, c+1, a), a, c)
	assertLocked(store.Selection{OptionalKeys: []store.EndpointKey{b, c + 1}}, b)
	assertLocked(store.Selection{Keys: []store.EndpointKey{b}, OptionalKeys: []store.EndpointKey{c, a}}, a, b, c)
}

func testUpdateIsAtomic(f *fixture) {
	a := f.addEndpoint(tenant, "a")
	b := f.addEndpoint(tenant, "b")
	deleted := f.addEndpoint(tenant, "deleted")
	_, deliveries := f.publish(f.newPublication(tenant, newTime(1), a, deleted), f.newPublication(tenant, newTime(1), a))
	pending := deliveries[0]
	purged := deliveries[1]
	finished := deliveries[2]
	f.finishDeliveries(1, finished)
	f.deleteEndpoint(deleted)
	f.changeEndpoint(a, func(row *store.Endpoint) { row.WakeAt = newTime(1) })
	added := pending
	added.Key.Endpoint = b
	before := f.takeSnapshot()
	writeEverything := func(tx store.Tx, locked []store.Endpoint) error {
		for i := range locked {
			locked[i].State.Epoch = 1
			locked[i].WakeAt = newTime(9)
		}
		return catchFailure(func() {
			requireNoError(tx.Write(store.Changes{
				Endpoints: locked, Edits: []store.Edit{{Key: b, Policy: "new"}}, Deliveries: []store.Delivery{withFinalStatus(pending, store.StatusFailed)},
				Reopened: []store.Delivery{finished}, Added: []store.Delivery{added}, Attempts: []store.Attempt{newAttempt(pending.Key, 2)},
				Audit: []store.Audit{newAuditEntry(1, tenant, "a", newTime(1))},
			}))
			assertEqual("purged deliveries", requireValue(tx.Purge(deleted, largeLimit)), 1)
		})
	}
	assertErrorIs("Update", f.store.Update(f.ctx, selectKeys(a, b, deleted), func(tx store.Tx, locked []store.Endpoint) error {
		if err := writeEverything(tx, locked); err != nil {
			return err
		}
		return errRollback
	}), errRollback)
	assertEqual("the store after an error", f.takeSnapshot(), before)

	func() {
		defer func() { _ = recover() }() // The contract does not specify whether Update propagates the panic.
		_ = f.store.Update(f.ctx, selectKeys(a, b, deleted), func(tx store.Tx, locked []store.Endpoint) error { panic(writeEverything(tx, locked)) })
	}()
	assertEqual("the store after a panic", f.takeSnapshot(), before)
	requireNoError(f.tryUpdate(selectKeys(a, deleted), func(tx store.Tx, _ []store.Endpoint) {
		assertEqual("the queue", readQueue(tx, newQueueRead(a)), []store.Delivery{pending})
		assertEqual("the delivery whose Purge was rolled back", requireOne(tx.GetDeliveries([]store.DeliveryKey{purged.Key})), purged)
	}))
}

func testTxReadsOwnWrites(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	other := f.addEndpoint(tenant, "b")
	_, deliveries := f.publish(f.newPublication(tenant, newTime(1), key), f.newPublication(tenant, newTime(2), key), f.newPublication(tenant, newTime(3), other))
	finished := withFinalStatus(deliveries[0], store.StatusFailed)
	postponed := deliveries[1]
	added := deliveries[2]
	postponed.State.Due = newTime(4)
	added.Key.Endpoint = key
	f.updateEndpoint(key, func(tx store.Tx, _ store.Endpoint) {
		requireNoError(tx.Write(store.Changes{Deliveries: []store.Delivery{finished, postponed}, Added: []store.Delivery{added}}))
		assertEqual("the queue", readQueue(tx, newQueueRead(key)), []store.Delivery{added, postponed})
		assertSameElements("deliveries", requireValue(tx.GetDeliveries([]store.DeliveryKey{finished.Key, postponed.Key, added.Key})), finished, postponed, added)
		added = withFinalStatus(added, store.StatusSucceeded)
		requireNoError(tx.Write(store.Changes{Reopened: deliveries[:1], Deliveries: []store.Delivery{added}}))
		assertEqual("the queue after a second Write", readQueue(tx, newQueueRead(key)), []store.Delivery{deliveries[0], postponed})
	})
	assertSameElements("committed deliveries", f.listDeliveries(), deliveries[0], postponed, added, deliveries[2])
}

func testQueueOrder(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	other := f.addEndpoint(tenant, "b")
	empty := f.addEndpoint(tenant, "c")
	publications := convertEach([]int{9, 8, 3, 3, 3, -1}, func(due int) store.Publication { return f.newPublication(tenant, newTime(due), key) })
	slices.Reverse(publications) // Among equal due times, Seq ascends while the keys descend.
	_, queue := f.publish(publications...)
	othersDelivery := f.publishDelivery(other, newTime(0))
	getPosition := func(i int) store.QueuePosition {
		return store.QueuePosition{Due: queue[i].State.Due, Seq: queue[i].Seq}
	}
	requireNoError(f.tryUpdate(selectKeys(key, other, empty), func(tx store.Tx, _ []store.Endpoint) {
		assertEqual("three queues", requireValue(tx.ReadQueues([]store.QueueRead{newQueueRead(other), newQueueRead(empty), newQueueRead(key)})),
			[][]store.Delivery{{othersDelivery}, nil, queue})
		read := newQueueRead(key)
		for i := range queue {
			read.From = getPosition(i)
			read.Limit = 2
			assertEqual("two deliveries from a position", readQueue(tx, read), queue[i:min(i+2, len(queue))])
		}
		read.From = store.QueuePosition{Due: newTime(3), Seq: queue[5].Seq}
		assertEqual("deliveries from a position between two", readQueue(tx, read), queue[4:])
		for until, minLength := range map[int]int{-2: 1, 3: 5} {
			read = newQueueRead(key)
			read.Until = newTime(until)
			actual := readQueue(tx, read)
			assertEqual("deliveries up to the first after Until", actual, queue[:min(max(len(actual), minLength), len(queue))])
		}
	}))
}

func testQueueEpochs(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	f.changeEndpoint(key, func(row *store.Endpoint) { row.State.Epoch = 2 })
	_, deliveries := f.publish(convertEach([]int64{0, 1, 1, 1, 2, 3}, func(epoch int64) store.Publication {
		publication := f.newPublication(tenant, newTime(9-int(epoch)), key)
		publication.Deliveries[0].State.Epoch = epoch
		return publication
	})...)
	f.finishDeliveries(0, deliveries[3])
	f.updateEndpoint(key, func(tx store.Tx, _ store.Endpoint) {
		current := newQueueRead(key)
		current.Epoch = 2
		stale := store.QueueRead{Endpoint: key, Epoch: 2, Stale: true, From: store.QueuePosition{Due: newTime(99)}, Until: newTime(0), Limit: largeLimit}
		queues := requireValue(tx.ReadQueues([]store.QueueRead{stale, current}))
		assertEqual("results of two reads", len(queues), 2)
		assertSameElements("stale deliveries", queues[0], deliveries[:3]...)
		assertEqual("deliveries of epoch 2", queues[1], deliveries[4:5])
		stale.Limit = 2
		limited := readQueue(tx, stale)
		assertTrue(len(limited) == 2 && limited[0].State.Epoch < 2 && limited[1].State.Epoch < 2, "a stale read with Limit 2 returned %v", limited)
	})
}

func testReopened(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	publication := f.newPublication(tenant, newTime(1), key)
	publication.Deliveries[0].ImportedID = "imported"
	_, deliveries := f.publish(publication)
	delivery := deliveries[0]
	var attempts []store.Attempt
	for i, status := range []store.Status{store.StatusSucceeded, store.StatusFailed, store.StatusSucceeded} {
		attempts = append(attempts, newAttempt(delivery.Key, i+1))
		f.writeChanges(store.Changes{Deliveries: []store.Delivery{withFinalStatus(delivery, status)}, Attempts: attempts[i:]}, key)
		assertEqual("attempts of the finished delivery", f.listAttempts(delivery.Key), attempts)
		delivery = withFullState(delivery, i+1)
		delivery.State.Epoch = 0
		f.writeChanges(store.Changes{Reopened: []store.Delivery{delivery}}, key)
		assertEqual("deliveries", f.listDeliveries(), []store.Delivery{delivery})
		assertEqual("attempts of the reopened delivery", f.listAttempts(delivery.Key), attempts)
		f.updateEndpoint(key, func(tx store.Tx, _ store.Endpoint) {
			assertEqual("the queue", readQueue(tx, newQueueRead(key)), []store.Delivery{delivery})
		})
	}
	assertEqual("the result of Prune", f.pruneAll(newFullRange(), func(store.PruneResult) {}), store.PruneResult{})
}

func testWakeTimes(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	other := f.addEndpoint(tenant, "b")
	f.publishDelivery(other, newTime(99))
	othersWakeup := store.Wakeup{Endpoint: other, At: newTime(99), Tenant: tenant}
	assertWakeTime := func(label string, seconds int) {
		assertEqual(label, f.listWakeups(), []store.Wakeup{{Endpoint: key, At: newTime(seconds), Tenant: tenant}, othersWakeup})
	}
	f.publish(f.newPublication(tenant, newTime(7), key), f.newPublication(tenant, newTime(5), key), f.newPublication(tenant, newTime(6), key))
	assertWakeTime("the earliest due time of a batch", 5)
	f.publishDelivery(key, newTime(8))
	assertWakeTime("after an Append that is due later", 5)
	f.publishDelivery(key, newTime(0))
	assertWakeTime("after an Append that is due earlier", 0)
	assertEqual("WakeAt in a listing", f.getEndpoint("a").WakeAt, time.Time{})

	f.changeEndpoint(key, func(row *store.Endpoint) {
		assertEqual("WakeAt after Append", row.WakeAt, newTime(0))
		row.WakeAt = newTime(20)
	})
	assertWakeTime("after an Update that sets it", 20)
	f.publishDelivery(key, newTime(30))
	f.changeEndpoint(key, func(row *store.Endpoint) { assertEqual("WakeAt after Update", row.WakeAt, newTime(20)) })
	assertWakeTime("after an Update that writes it unchanged", 20)
	f.publishDelivery(key, newTime(10))
	f.updateEndpoint(key, func(_ store.Tx, row store.Endpoint) {
		assertEqual("WakeAt after Update and Append", row.WakeAt, newTime(10))
	})
	assertEqual("after an Update that writes nothing", f.listWakeups(), []store.Wakeup{othersWakeup})
	f.updateEndpoint(key, func(_ store.Tx, row store.Endpoint) {
		assertEqual("WakeAt without a wake time", row.WakeAt, time.Time{})
	})
	f.changeEndpoint(other, func(row *store.Endpoint) { row.WakeAt = time.Time{} })
	assertEqual("after an Update that writes the zero time", f.listWakeups(), nil)
}

func testListWakeups(f *fixture) {
	var all []store.Wakeup
	for i, seconds := range []int{5, 3, 3, 3, -1} {
		wakeup := store.Wakeup{At: newTime(seconds), Tenant: []string{tenant, otherTenant}[i%2]}
		wakeup.Endpoint = f.addEndpoint(wakeup.Tenant, string(rune('a'+i)))
		all = append(all, wakeup)
	}
	for i, wakeup := range slices.Backward(all) {
		if i%3 == 0 {
			f.changeEndpoint(wakeup.Endpoint, func(row *store.Endpoint) { row.WakeAt = wakeup.At })
		} else { // A repeated time must not count against Limit twice.
			f.publish(f.newPublication(wakeup.Tenant, wakeup.At, wakeup.Endpoint))
			f.publish(f.newPublication(wakeup.Tenant, wakeup.At, wakeup.Endpoint))
		}
	}
	all[0], all[4] = all[4], all[0]
	assertListed := func(label string, query store.WakeupQuery, expected []store.Wakeup, expectedNext time.Time) {
		due, next, err := f.store.ListWakeups(f.ctx, query)
		assertEqual(label, requireValue(due, err), expected)
		assertEqual("next of "+label, next, expectedNext)
	}
	assertListed("all wakeups", store.WakeupQuery{Until: newTime(5), Limit: 5}, all, time.Time{})
	assertListed("one instant", store.WakeupQuery{From: newTime(3), Until: newTime(3), Limit: 5}, all[1:4], newTime(5))
	assertListed("a limited range", store.WakeupQuery{Until: newTime(4), Limit: 3}, all[:3], newTime(5))
	assertListed("an empty range", store.WakeupQuery{From: newTime(-1).Add(time.Microsecond), Until: newTime(3).Add(-time.Microsecond), Limit: 5}, nil, newTime(3))
}

func testHookState(f *fixture) {
	assertNext := func(expected ...store.Audit) {
		entry, ok, err := f.store.GetNextPendingAudit(f.ctx)
		assertEqual("whether an audit entry is pending", requireValue(ok, err), len(expected) > 0)
		if ok {
			assertEqual("the next pending audit entry", entry, expected[0])
		}
	}
	swapState := func(key store.Key, old, next store.HookState) bool {
		return requireValue(f.store.CompareAndSwapHookState(f.ctx, key, old, next))
	}
	assertNext()
	accepted := newAuditEntry(1, tenant, "a", time.Time{})
	last := newAuditEntry(2, tenant, "a", newTime(6))
	first := newAuditEntry(3, tenant, "a", newTime(0))
	second := newAuditEntry(4, otherTenant, "b", newTime(0))
	f.writeChanges(store.Changes{Audit: []store.Audit{second, last, first, accepted}}, f.addEndpoint(tenant, "a"))
	assertNext(first)
	leased := store.HookState{Due: newTime(9), AttemptCount: 1}
	assertEqual("a swap from another Due", swapState(first.Key, store.HookState{Due: newTime(1)}, leased), false)
	assertEqual("a swap from another AttemptCount", swapState(first.Key, store.HookState{Due: newTime(0), AttemptCount: 1}, leased), false)
	assertEqual("a swap of a missing key", swapState(first.Key.Next(), first.Hook, leased), false)
	assertEqual("a swap from the stored state", swapState(first.Key, first.Hook, leased), true)
	first.Hook = leased
	for _, entry := range []store.Audit{second, last, first} {
		assertNext(entry)
		assertEqual("a swap to the zero Due", swapState(entry.Key, entry.Hook, store.HookState{AttemptCount: 2}), true)
	}
	assertNext()
	assertEqual("a swap from the zero Due", swapState(first.Key, store.HookState{AttemptCount: 2}, leased), true)
	assertNext(first)
}
