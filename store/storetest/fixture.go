package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hookretry/hookretry/store"
)

// fixture is the state of a running case.
type fixture struct {
	ctx        context.Context //nolint:containedctx // A fixture lives within one call.
	store      store.Store
	eventCount int
}

const (
	tenant      = "tenant"
	otherTenant = "Tenant"
	// specialText has characters that are special in SQL, in LIKE patterns, in array literals and in JSON.
	specialText = ` '";%_\{a,NULL}ü🙂` + "\n"
	// largeLimit is above the number of rows in any case.
	largeLimit = 1000
)

var errRollback = errors.New("storetest: roll back")

// newTime returns a time about that many seconds after 1970, where a mock clock starts, with microseconds.
func newTime(seconds int) time.Time { return time.UnixMicro(int64(seconds) * 1_000_001).UTC() }

// farFuture is the argument of newTime for a time after every other in the cases, in 2033.
const farFuture = 2_000_000_000

func newFullRange() store.KeyRange { return store.KeyRange{To: store.MaxKey(), Limit: largeLimit} }

func newEndpoint(tenant, id string) store.Endpoint {
	return store.Endpoint{ID: id, Tenant: tenant, Created: newTime(0), Policy: "policy", Settings: "{}"}
}

func (f *fixture) addEndpoint(tenant, id string, types ...string) store.EndpointKey {
	return requireValue(f.store.AddEndpoint(f.ctx, newEndpoint(tenant, id), types))
}

func (f *fixture) getEndpoint(id string) store.Endpoint {
	return requireOne(f.store.ListEndpoints(f.ctx, store.EndpointQuery{ID: id, Limit: largeLimit}))
}

// newPublication returns an event, whose key is above the previous one, with a delivery to each endpoint.
func (f *fixture) newPublication(tenant string, due time.Time, endpoints ...store.EndpointKey) store.Publication {
	f.eventCount++
	publication := store.Publication{Event: store.Event{
		Key: store.NewKey(newTime(f.eventCount/2), uint64(f.eventCount)), Tenant: tenant, ID: fmt.Sprint("event-", f.eventCount), Type: "type",
	}}
	for _, endpoint := range endpoints {
		publication.Deliveries = append(publication.Deliveries, store.Delivery{
			Key: store.DeliveryKey{Event: publication.Event.Key, Endpoint: endpoint}, State: store.DeliveryState{Status: store.StatusPending, Due: due},
		})
	}
	setBody(&publication, []byte("body"))
	return publication
}

func setBody(publication *store.Publication, body []byte) {
	publication.Event.Body, publication.Event.BodyBytes = body, len(body)
	for i := range publication.Deliveries {
		publication.Deliveries[i].BodyBytes = len(body)
	}
}

func (f *fixture) tryAppend(publications ...store.Publication) error {
	return f.store.Append(f.ctx, publications, nil)
}

// publish appends publications, and returns their events and deliveries with the Seq that the store picked.
func (f *fixture) publish(publications ...store.Publication) (events []store.Event, deliveries []store.Delivery) {
	requireNoError(f.tryAppend(publications...))
	seqByKey := map[store.Key]int64{}
	for _, event := range f.listEvents() {
		seqByKey[event.Key] = event.Seq
	}
	for _, publication := range publications {
		publication.Event.Seq = seqByKey[publication.Event.Key]
		events = append(events, publication.Event)
		for _, delivery := range publication.Deliveries {
			delivery.Seq = publication.Event.Seq
			deliveries = append(deliveries, delivery)
		}
	}
	return events, deliveries
}

func (f *fixture) publishDelivery(endpoint store.EndpointKey, due time.Time) store.Delivery {
	_, deliveries := f.publish(f.newPublication(tenant, due, endpoint))
	return deliveries[0]
}

// listEvents returns all events with their bodies, by ascending key.
func (f *fixture) listEvents() []store.Event {
	return requireValue(f.store.ListEvents(f.ctx, store.EventQuery{KeyRange: newFullRange(), Bodies: true, Ascending: true}))
}

func (f *fixture) listDeliveries() []store.Delivery {
	logged := requireValue(f.store.ListDeliveries(f.ctx, store.DeliveryQuery{KeyRange: newFullRange(), Ascending: true}))
	return convertEach(logged, func(delivery store.LoggedDelivery) store.Delivery { return delivery.Delivery })
}

func (f *fixture) listAudit() []store.Audit {
	return requireValue(f.store.ListAudit(f.ctx, store.AuditQuery{KeyRange: newFullRange()}))
}

func (f *fixture) listJournal() []store.JournalEntry {
	return requireValue(f.store.ListJournal(f.ctx, store.JournalQuery{KeyRange: newFullRange()}))
}

func (f *fixture) listAttempts(key store.DeliveryKey) []store.Attempt {
	return requireValue(f.store.ListAttempts(f.ctx, key))
}

func (f *fixture) getDelivery(key store.DeliveryKey) store.Delivery {
	keys := store.KeyRange{From: key.Event, To: key.Event.Next(), Limit: largeLimit}
	return requireOne(f.store.ListDeliveries(f.ctx, store.DeliveryQuery{KeyRange: keys, Endpoint: key.Endpoint})).Delivery
}

func (f *fixture) listWakeups() []store.Wakeup {
	due, _, err := f.store.ListWakeups(f.ctx, store.WakeupQuery{Until: newTime(farFuture), Limit: largeLimit})
	return requireValue(due, err)
}

func (f *fixture) lookUp(query store.LookupQuery) store.LookupResult {
	return requireValue(f.store.Lookup(f.ctx, query))
}

func (f *fixture) getVersion(tenant string) int64 {
	version, ok := f.lookUp(store.LookupQuery{Topics: []store.Topic{{Tenant: tenant, Type: "type"}}}).Versions[tenant]
	assertTrue(ok, "LookupResult.Versions lacks tenant %q", tenant)
	return version
}

// tryUpdate rolls back if an assertion in decide fails, and returns that failure.
func (f *fixture) tryUpdate(selection store.Selection, decide func(store.Tx, []store.Endpoint)) error {
	callCount := 0
	err := f.store.Update(f.ctx, selection, func(tx store.Tx, locked []store.Endpoint) error {
		callCount++
		return catchFailure(func() { decide(tx, locked) })
	})
	assertTrue(callCount == 1 || (callCount == 0 && err != nil), "Update called decide %d times and returned %v", callCount, err)
	return err
}

func selectKeys(keys ...store.EndpointKey) store.Selection { return store.Selection{Keys: keys} }

func (f *fixture) updateEndpoint(key store.EndpointKey, decide func(store.Tx, store.Endpoint)) {
	requireNoError(f.tryUpdate(selectKeys(key), func(tx store.Tx, locked []store.Endpoint) { decide(tx, requireOne(locked, nil)) }))
}

// changeEndpoint writes back the row of an endpoint after change.
func (f *fixture) changeEndpoint(key store.EndpointKey, change func(*store.Endpoint)) {
	f.updateEndpoint(key, func(tx store.Tx, row store.Endpoint) {
		change(&row)
		requireNoError(tx.Write(store.Changes{Endpoints: []store.Endpoint{row}}))
	})
}

func (f *fixture) writeChanges(changes store.Changes, keys ...store.EndpointKey) {
	requireNoError(f.tryUpdate(selectKeys(keys...), func(tx store.Tx, _ []store.Endpoint) { requireNoError(tx.Write(changes)) }))
}

func (f *fixture) deleteEndpoint(key store.EndpointKey) {
	f.writeChanges(store.Changes{Edits: []store.Edit{{Key: key, Deleted: true}}}, key)
}

// finishDeliveries stores deliveries as succeeded, each with attemptCount attempts.
func (f *fixture) finishDeliveries(attemptCount int, deliveries ...store.Delivery) {
	var changes store.Changes
	var keys []store.EndpointKey
	for _, delivery := range deliveries {
		keys, changes.Deliveries = append(keys, delivery.Key.Endpoint), append(changes.Deliveries, withFinalStatus(delivery, store.StatusSucceeded))
		for seq := range attemptCount {
			changes.Attempts = append(changes.Attempts, newAttempt(delivery.Key, seq+1))
		}
	}
	slices.Sort(keys)
	f.writeChanges(changes, slices.Compact(keys)...)
}

func withFinalStatus(delivery store.Delivery, status store.Status) store.Delivery {
	delivery.State = store.DeliveryState{Status: status, Epoch: delivery.State.Epoch, Attempts: 1}
	delivery.FinishedAt = newTime(7)
	if status == store.StatusFailed {
		delivery.State.Reason = "reason"
	}
	return delivery
}

func newAttempt(key store.DeliveryKey, seq int) store.Attempt {
	return store.Attempt{Delivery: key, Seq: int64(seq), Number: seq, Start: newTime(seq), Duration: time.Millisecond, StatusCode: 200}
}

func newAuditEntry(number int, tenant, endpointID string, due time.Time) store.Audit {
	return store.Audit{
		Key: store.NewKey(newTime(number), 0), Tenant: tenant, EndpointID: endpointID, Action: "action", Cause: "cause", Hook: store.HookState{Due: due},
	}
}

func newJournalEntry(number int, tenant string) store.JournalEntry {
	return store.JournalEntry{Key: store.NewKey(newTime(number), uint64(tenant[0])), Tenant: tenant, EndpointID: "a", Action: "action"}
}

func newQueueRead(endpoint store.EndpointKey) store.QueueRead {
	return store.QueueRead{Endpoint: endpoint, Until: newTime(farFuture), Limit: largeLimit}
}

func readQueue(tx store.Tx, read store.QueueRead) []store.Delivery {
	return requireOne(tx.ReadQueues([]store.QueueRead{read}))
}

func getDeliveryKey(delivery store.Delivery) store.DeliveryKey { return delivery.Key }

func convertEach[T, R any](items []T, convert func(T) R) (converted []R) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// runConcurrently runs each task on a goroutine, and waits for all of them.
func runConcurrently(tasks ...func()) {
	errs := make([]error, len(tasks))
	var group sync.WaitGroup
	for i, task := range tasks {
		group.Go(func() { errs[i] = catchFailure(task) })
	}
	group.Wait()
	requireNoError(errors.Join(errs...))
}
