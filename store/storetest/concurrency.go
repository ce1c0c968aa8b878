package storetest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hookretry/hookretry/store"
)

// raceRounds is how often a case repeats a race.
const raceRounds = 25

// testUpdatesAreSerialized increments a field of an endpoint and of its delivery from several
// goroutines. A missing lock, or a read before the lock, loses an increment.
func testUpdatesAreSerialized(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	delivery := f.publishDelivery(key, newTime(1))
	var commitCount atomic.Int64
	newIncrementer := func(selection store.Selection) func() {
		return func() {
			for range raceRounds {
				requireNoError(f.tryUpdate(selection, func(tx store.Tx, locked []store.Endpoint) {
					if len(locked) == 0 {
						return
					}
					stored := requireOne(tx.GetDeliveries([]store.DeliveryKey{delivery.Key}))
					runtime.Gosched()
					locked[0].State.Streak++
					stored.State.Attempts++
					requireNoError(tx.Write(store.Changes{Endpoints: locked, Deliveries: []store.Delivery{stored}}))
					commitCount.Add(1)
				}))
			}
		}
	}
	required, optional := newIncrementer(selectKeys(key)), newIncrementer(store.Selection{OptionalKeys: []store.EndpointKey{key}})
	runConcurrently(required, required, required, optional)
	assertTrue(commitCount.Load() > 0, "no Update locked the endpoint")
	assertEqual("increments of the endpoint", f.getEndpoint("a").State.Streak, int(commitCount.Load()))
	assertEqual("increments of the delivery", f.getDelivery(delivery.Key).State.Attempts, int(commitCount.Load()))
}

// testOppositeKeyOrder changes epochs, so that each Update also writes the versions of two tenants.
func testOppositeKeyOrder(f *fixture) {
	a, b := f.addEndpoint(tenant, "a"), f.addEndpoint(otherTenant, "b")
	c, d := f.addEndpoint(otherTenant, "c"), f.addEndpoint(tenant, "d")
	var incrementCount atomic.Int64
	runConcurrently(convertEach([]store.Selection{
		selectKeys(a, b), selectKeys(b, a), selectKeys(c, d), {Keys: []store.EndpointKey{d}, OptionalKeys: []store.EndpointKey{c, a}},
	}, func(selection store.Selection) func() {
		return func() {
			for range raceRounds {
				requireNoError(f.tryUpdate(selection, func(tx store.Tx, locked []store.Endpoint) {
					for i := range locked {
						locked[i].State.Epoch++
					}
					requireNoError(tx.Write(store.Changes{Endpoints: locked}))
					incrementCount.Add(int64(len(locked)))
				}))
			}
		}
	})...)
	var sum int64
	for _, id := range []string{"a", "b", "c", "d"} {
		sum += f.getEndpoint(id).State.Epoch
	}
	assertEqual("the sum of the epochs", sum, incrementCount.Load())
}

// testAppendKeepsWakeTime reads the queue only from WakeAt, and only if the endpoint is due. A wake
// time that is cleared without being reported, or before its delivery is visible, leaves that pending.
func testAppendKeepsWakeTime(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	drainQueue := func() {
		f.updateEndpoint(key, func(tx store.Tx, row store.Endpoint) {
			read := newQueueRead(key)
			read.From.Due = row.WakeAt
			finished := convertEach(readQueue(tx, read), func(delivery store.Delivery) store.Delivery { return withFinalStatus(delivery, store.StatusSucceeded) })
			runtime.Gosched()
			row.WakeAt = newTime(farFuture)
			requireNoError(tx.Write(store.Changes{Endpoints: []store.Endpoint{row}, Deliveries: finished}))
		})
	}
	for round := range 2 * raceRounds {
		requireNoError(f.tryAppend(f.newPublication(tenant, newTime(2), key)))
		publication := f.newPublication(tenant, newTime(1+round%3), key)
		runConcurrently(drainQueue, func() { requireNoError(f.tryAppend(publication)) })
		if requireOne(f.listWakeups(), nil).At.Before(newTime(farFuture)) {
			drainQueue()
		}
		assertEqual("deliveries that are pending without a wake time", requireValue(f.store.GetBacklog(f.ctx, nil)).Pending, 0)
	}
}

func testConcurrentDuplicates(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	assertOneSucceeds := func(label string, write func(writer int) error) {
		var successCount atomic.Int64
		runConcurrently(convertEach([]int{0, 1, 2}, func(writer int) func() {
			return func() {
				if err := write(writer); err == nil {
					successCount.Add(1)
				} else if !errors.Is(err, store.ErrLocked) {
					assertErrorIs(label, err, store.ErrConflict)
				}
			}
		})...)
		assertEqual("successful calls of "+label, successCount.Load(), 1)
	}
	for round := range raceRounds / 3 {
		id, entry := fmt.Sprint("id-", round), newAuditEntry(round, tenant, "a", newTime(1))
		var publications [3]store.Publication
		for i := range publications {
			publications[i] = f.newPublication(tenant, newTime(1), key)
			publications[i].Event.ID = id
		}
		f.writeChanges(store.Changes{Audit: []store.Audit{entry}}, key)
		assertOneSucceeds("Append", func(writer int) error { return f.tryAppend(publications[writer]) })
		assertEqual("deliveries", len(f.listDeliveries()), round+1)
		assertOneSucceeds("AddEndpoint", func(int) error {
			_, err := f.store.AddEndpoint(f.ctx, newEndpoint(tenant, id), nil)
			return err
		})
		assertOneSucceeds("CompareAndSwapHookState", func(int) error {
			if !requireValue(f.store.CompareAndSwapHookState(f.ctx, entry.Key, entry.Hook, store.HookState{AttemptCount: 1})) {
				return store.ErrConflict
			}
			return nil
		})
	}
}

func testConcurrentVersions(f *fixture) {
	key := f.addEndpoint(tenant, "a", "type")
	query := store.LookupQuery{Topics: []store.Topic{{Tenant: tenant, Type: "type"}}, Endpoints: []store.Name{{Tenant: tenant, ID: "a"}}}
	versions := []int64{f.getVersion(tenant)} // by epoch
	for range raceRounds {
		var results []store.LookupResult
		runConcurrently(func() { f.changeEndpoint(key, func(row *store.Endpoint) { row.State.Epoch++ }) }, func() {
			for range 4 {
				results = append(results, f.lookUp(query))
			}
		})
		versions = append(versions, f.getVersion(tenant))
		for _, result := range results {
			epoch := min(requireOne(requireOne(result.Subscribers, nil), nil).Epoch, requireOne(result.Endpoints, nil).Epoch)
			versionEpoch := int64(slices.Index(versions, result.Versions[tenant]))
			assertTrue(versionEpoch >= 0 && versionEpoch <= epoch, "Lookup returned a subscriber of epoch %d with the version of epoch %d", epoch, versionEpoch)
		}
	}
}

func testPruneSkipsReadEvents(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	for range raceRounds {
		delivery := f.publishDelivery(key, newTime(1))
		f.finishDeliveries(1, delivery)
		isReopened := false
		runConcurrently(func() { requireValue(f.store.Prune(f.ctx, newPruneQuery(newFullRange()))) }, func() {
			requireNoError(f.tryUpdate(selectKeys(key), func(tx store.Tx, locked []store.Endpoint) {
				if isReopened = len(locked) == 1 && len(requireValue(tx.GetDeliveries([]store.DeliveryKey{delivery.Key}))) == 1; isReopened {
					runtime.Gosched()
					requireNoError(tx.Write(store.Changes{Reopened: []store.Delivery{delivery}}))
				}
			}))
		})
		if isReopened {
			assertEqual("the reopened delivery", f.getDelivery(delivery.Key), delivery)
			assertEqual("its attempts", f.listAttempts(delivery.Key), []store.Attempt{newAttempt(delivery.Key, 1)})
		}
	}
}

func testParallel(f *fixture) {
	if parallel, ok := f.store.(store.Parallel); !ok || parallel.Parallelism() == 1 {
		return
	}
	a, b := f.addEndpoint(tenant, "a"), f.addEndpoint(tenant, "b")
	f.publishDelivery(a, newTime(1))
	f.changeEndpoint(a, func(row *store.Endpoint) {
		f.changeEndpoint(b, func(row *store.Endpoint) { row.State.Streak = 1 })
		requireNoError(f.tryAppend(f.newPublication(tenant, newTime(2), a)))
		row.WakeAt = newTime(3)
	})
	assertEqual("the other endpoint's Streak", f.getEndpoint("b").State.Streak, 1)
	assertEqual("wakeups", f.listWakeups(), []store.Wakeup{{Endpoint: a, At: newTime(2), Tenant: tenant}})
}

func testWatcher(f *fixture) {
	watcher, ok := f.store.(store.Watcher)
	if !ok {
		return
	}
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	var isNotified atomic.Bool
	err := watcher.Watch(ctx, sync.OnceFunc(func() {
		isNotified.Store(true)
		watcher.Notify()
		cancel()
	}))
	assertTrue(isNotified.Load(), "Watch returned %v without calling notified", err)
}
