package storetest

import (
	"bytes"
	"context"
	"math"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

// largeNumber does not fit in 32 bits.
const largeNumber = 1 << 40

// newFullEndpoint sets every field but Key and WakeAt, to values that depend on n.
func newFullEndpoint(n int) store.Endpoint {
	number := largeNumber + int64(n)
	endpoint := store.Endpoint{
		ID: "id" + specialText, Tenant: "tenant" + specialText, Created: newTime(-n), Policy: "policy" + specialText, Settings: "settings" + specialText,
		State: store.EndpointState{Disabled: n%2 == 1, Epoch: number, Streak: n + 1, AtStake: n + 2, FailingSince: newTime(n + 3), Warned: true, Paused: true},
		Dispatch: store.DispatchState{
			Claims: []store.Claim{
				{
					Number: number, Event: store.NewKey(newTime(n), 7), Position: store.QueuePosition{Due: newTime(n + 4), Seq: number + 1},
					Token: math.MaxUint64 - uint64(n), Stake: store.Stake{Epoch: number, Last: true}, Start: newTime(n + 5), Expires: newTime(n + 6), Resume: newTime(n + 7),
				},
				{Number: number + 1, Event: store.NewKey(newTime(-n), 8), Stake: store.Stake{Epoch: number - 1, AtRisk: true}, Start: newTime(n + 8), Expires: newTime(farFuture)},
			},
			LastClaim: number + 2, LastAudit: number + 3, RateLimitTime: newTime(n + 9), Responsive: n%2 == 1,
			QueueCursor: store.QueuePosition{Due: newTime(n + 10), Seq: number + 4},
			Activity:    store.Activity{LastSuccessAt: newTime(n + 11), LastFailureAt: newTime(n + 12)},
			LastJournal: number + 5, LastDisableEpoch: number, LastDisable: store.Transition{At: newTime(n + 13), Cause: "disable" + specialText},
			LastPause: store.Transition{At: newTime(n + 14), Cause: "pause"}, LastResume: store.Transition{At: newTime(n + 15), Cause: "resume"},
			UnknownFields: "unknown" + specialText,
		},
	}
	for i := range store.ActivityHours {
		endpoint.Dispatch.Activity.Succeeded[i], endpoint.Dispatch.Activity.Failed[i] = uint32(n*i), math.MaxUint32-uint32(n+i)
	}
	return endpoint
}

func testEndpointRoundTrip(f *fixture) {
	expected := newFullEndpoint(1)
	given := expected
	given.WakeAt = newTime(1)
	expected.Key = requireValue(f.store.AddEndpoint(f.ctx, given, nil))
	assertEqual("wakeups after AddEndpoint", f.listWakeups(), nil)
	for _, next := range []store.Endpoint{newFullEndpoint(2), {State: store.EndpointState{Epoch: largeNumber + 2}, Dispatch: store.DispatchState{
		LastClaim: 2 * largeNumber, LastAudit: 2 * largeNumber, LastJournal: 2 * largeNumber,
	}}} {
		assertEqual("the listed endpoint", f.getEndpoint(expected.ID), expected)
		f.changeEndpoint(expected.Key, func(row *store.Endpoint) {
			assertEqual("the locked endpoint", *row, expected)
			row.State, row.Dispatch, row.Policy, row.Settings = next.State, next.Dispatch, "not written", "not written"
		})
		expected.State, expected.Dispatch = next.State, next.Dispatch
	}
	assertEqual("the endpoint after its fields were cleared", f.getEndpoint(expected.ID), expected)
}

func testEventRoundTrip(f *fixture) {
	endpoint := f.addEndpoint(specialText, "a")
	full, empty := f.newPublication(specialText, newTime(1), endpoint), f.newPublication("", newTime(1))
	full.Event.ID, full.Event.Type, full.Event.Attributes = "id"+specialText, "type"+specialText, "attributes"+specialText
	full.Event.Missed = []store.EndpointKey{f.addEndpoint(specialText, "b"), f.addEndpoint(specialText, "c")}
	setBody(&full, bytes.Repeat([]byte{0, 0xff, '\\', 'x'}, 1<<16))
	setBody(&empty, nil)
	full.Event.BodyBytes, empty.Event.Key = 1, store.NewKey(newTime(-5), math.MaxUint64)
	expected, _ := f.publish(empty, full)
	expected[1].BodyBytes = len(full.Event.Body)
	assertEqual("listed events", f.listEvents(), expected)
	for _, event := range expected {
		assertEqual("Lookup", f.lookUp(store.LookupQuery{Events: []store.Name{{Tenant: event.Tenant, ID: event.ID}}}).Events, []store.Event{event})
	}

	withoutBodies := slices.Clone(expected)
	withoutBodies[1].Body = nil
	assertEqual("events listed without Bodies", requireValue(f.store.ListEvents(f.ctx, store.EventQuery{KeyRange: newFullRange(), Ascending: true})), withoutBodies)
	var loaded []store.Event
	keys := []store.Key{full.Event.Key, full.Event.Key.Next(), empty.Event.Key}
	f.updateEndpoint(endpoint, func(tx store.Tx, _ store.Endpoint) {
		assertSameElements("GetEvents", requireValue(tx.GetEvents(keys)), withoutBodies...)
		tx.LoadEvents(keys, func(event store.Event) { loaded = append(loaded, event) })
	})
	clearOptionalFields := func(event store.Event) store.Event {
		event.Seq, event.Tenant, event.Missed = 0, "", nil
		return event
	}
	slices.SortFunc(loaded, func(a, b store.Event) int { return a.Key.Compare(b.Key) })
	assertEqual("LoadEvents", convertEach(loaded, clearOptionalFields), convertEach(expected, clearOptionalFields))
}

// withFullState sets every field that a pending delivery can change, to values that depend on n.
func withFullState(delivery store.Delivery, n int) store.Delivery {
	delivery.State = store.DeliveryState{
		Status: store.StatusPending, Epoch: largeNumber, Attempts: n, Step: n + 1, Due: newTime(n + 2), Resume: newTime(n + 3),
		Interruptions: n + 4, Crashes: n + 5, Once: n%2 == 1, ScheduleStart: newTime(-n),
	}
	delivery.LastAttemptAt, delivery.LastStatusCode, delivery.UnknownFields = newTime(n+6), 500+n, "unknown"+specialText[:n]
	return delivery
}

func testDeliveryRoundTrip(f *fixture) {
	var endpoints []store.EndpointKey
	for _, id := range []string{"a", "b", "c", "d"} {
		endpoint := newEndpoint(tenant, id)
		endpoint.State.Epoch = largeNumber
		endpoints = append(endpoints, requireValue(f.store.AddEndpoint(f.ctx, endpoint, nil)))
	}
	assertStored := func(label string, expected store.Delivery) {
		assertEqual(label+", listed", f.getDelivery(expected.Key), expected)
		f.updateEndpoint(expected.Key.Endpoint, func(tx store.Tx, _ store.Endpoint) {
			missing := store.DeliveryKey{Event: expected.Key.Event.Next(), Endpoint: expected.Key.Endpoint}
			assertEqual(label+", from GetDeliveries", requireOne(tx.GetDeliveries([]store.DeliveryKey{missing, expected.Key})), expected)
			read := newQueueRead(expected.Key.Endpoint)
			read.Epoch = largeNumber
			queued := slices.DeleteFunc([]store.Delivery{expected}, func(d store.Delivery) bool { return d.State.Status != store.StatusPending })
			assertEqual(label+", from ReadQueues", readQueue(tx, read), queued)
		})
	}
	publication := f.newPublication(tenant, newTime(1), endpoints[0])
	publication.Deliveries[0] = withFullState(publication.Deliveries[0], 1)
	publication.Deliveries[0].ImportedID = "imported" + specialText
	_, deliveries := f.publish(publication)
	assertStored("an appended delivery", deliveries[0])

	pending := withFullState(deliveries[0], 2)
	failed := withFinalStatus(withFullState(pending, 3), store.StatusFailed)
	failed.State.Reason = "reason" + specialText
	for _, delivery := range []store.Delivery{pending, failed} {
		f.writeChanges(store.Changes{Deliveries: []store.Delivery{delivery}}, endpoints[0])
		assertStored("a replaced delivery", delivery)
	}
	for i, delivery := range []store.Delivery{pending, failed, withFinalStatus(pending, store.StatusSucceeded)} {
		delivery.Key.Endpoint = endpoints[i+1]
		f.writeChanges(store.Changes{Added: []store.Delivery{delivery}}, delivery.Key.Endpoint)
		assertStored("an added delivery", delivery)
	}
}

func testAttemptRoundTrip(f *fixture) {
	endpoint := f.addEndpoint(tenant, "a")
	delivery, other := f.publishDelivery(endpoint, newTime(1)), f.publishDelivery(endpoint, newTime(1))
	full := store.Attempt{
		Delivery: delivery.Key, Seq: largeNumber, Number: 3, Start: newTime(-4), Duration: time.Hour + time.Nanosecond, StatusCode: 599,
		Kind: "kind" + specialText, Error: "error" + specialText, Response: []byte{0, 0xff, '\\', 0}, Attributes: "headers" + specialText,
	}
	minimal, late := store.Attempt{Delivery: delivery.Key, Seq: 1, Start: newTime(0)}, newAttempt(delivery.Key, 2)
	late.Late = true
	f.writeChanges(store.Changes{Attempts: []store.Attempt{full, minimal}}, endpoint)
	duplicate := newAttempt(delivery.Key, 1)
	duplicate.Late = true
	f.writeChanges(store.Changes{Attempts: []store.Attempt{duplicate, late}}, endpoint)
	assertEqual("attempts of a pending delivery", f.listAttempts(delivery.Key), []store.Attempt{minimal, late, full})

	f.finishDeliveries(0, delivery)
	afterFinish := newAttempt(delivery.Key, 3)
	afterFinish.Late, duplicate.Seq = true, late.Seq
	f.writeChanges(store.Changes{Attempts: []store.Attempt{afterFinish, duplicate}}, endpoint)
	assertEqual("attempts of a finished delivery", f.listAttempts(delivery.Key), []store.Attempt{minimal, late, afterFinish, full})
	assertEqual("attempts of another delivery", f.listAttempts(other.Key), nil)

	final := newAttempt(other.Key, 1)
	f.finishDeliveries(1, other)
	duplicate.Delivery, duplicate.Seq = other.Key, final.Seq
	f.writeChanges(store.Changes{Attempts: []store.Attempt{duplicate}}, endpoint)
	assertEqual("attempts after a duplicate of the final one", f.listAttempts(other.Key), []store.Attempt{final})
}

func testAuditRoundTrip(f *fixture) {
	endpoint := f.addEndpoint(tenant, "a")
	entries := []store.Audit{{
		Key: store.NewKey(newTime(2), math.MaxUint64), Tenant: "tenant" + specialText, EndpointID: "id" + specialText, Action: "action" + specialText,
		Cause: "cause" + specialText, Streak: 3, Hook: store.HookState{Due: newTime(4), AttemptCount: 5},
	}, newAuditEntry(-1, "", "a", time.Time{})}
	f.writeChanges(store.Changes{Audit: entries}, endpoint)
	err := f.tryUpdate(selectKeys(endpoint), func(tx store.Tx, _ []store.Endpoint) {
		requireNoError(tx.Write(store.Changes{Audit: []store.Audit{newAuditEntry(9, tenant, "a", time.Time{}), newAuditEntry(-1, tenant, "b", time.Time{})}}))
	})
	assertTrue(err != nil, "Update with an audit key that exists returned nil")
	assertEqual("audit entries", f.listAudit(), entries)
}

func testJournalRoundTrip(f *fixture) {
	entries := []store.JournalEntry{{
		Key: store.NewKey(newTime(2), math.MaxUint64), Tenant: "tenant" + specialText, EndpointID: "id" + specialText, Action: "action" + specialText,
		Delivery: store.DeliveryKey{Event: store.NewKey(newTime(-1), 3), Endpoint: largeNumber}, Detail: "detail" + specialText,
	}, newJournalEntry(1, tenant), newJournalEntry(0, tenant), newJournalEntry(-1, tenant)}
	f.writeChanges(store.Changes{Journal: entries})
	err := f.tryUpdate(selectKeys(), func(tx store.Tx, _ []store.Endpoint) { requireNoError(tx.Write(store.Changes{Journal: entries[:1]})) })
	assertTrue(err != nil, "Update with a journal key that exists returned nil")
	assertEqual("journal entries", f.listJournal(), entries)
	query := store.JournalQuery{KeyRange: store.KeyRange{Tenant: new(tenant), From: entries[2].Key, To: store.MaxKey(), Limit: 1}}
	assertEqual("a page of one tenant", requireValue(f.store.ListJournal(f.ctx, query)), entries[1:2])
	assertEqual("their count", requireValue(f.store.CountRows(f.ctx, query)), 2)
}

func testSlicesAreCopied(f *fixture) {
	given, types := newFullEndpoint(1), []string{"type"}
	given.Tenant = tenant
	key := requireValue(f.store.AddEndpoint(f.ctx, given, types))
	clear(given.Dispatch.Claims)
	clear(types)
	assertEqual("claims given to AddEndpoint", f.getEndpoint(given.ID).Dispatch, newFullEndpoint(1).Dispatch)
	publication := f.newPublication(tenant, newTime(1), key)
	publication.Event.Missed = []store.EndpointKey{key}
	_, deliveries := f.publish(publication)
	clear(publication.Event.Body)
	clear(publication.Event.Missed)
	clear(publication.Deliveries)
	written, attempt := newFullEndpoint(2), newAttempt(deliveries[0].Key, 1)
	written.Key, attempt.Response = key, []byte("response")
	f.writeChanges(store.Changes{Endpoints: []store.Endpoint{written}, Attempts: []store.Attempt{attempt}}, key)
	clear(written.Dispatch.Claims)
	clear(attempt.Response)

	for range 2 { // The second iteration detects the changes of the first.
		event, claims, attempt := requireOne(f.listEvents(), nil), f.getEndpoint(given.ID).Dispatch.Claims, requireOne(f.listAttempts(attempt.Delivery), nil)
		subscribers := requireOne(f.lookUp(store.LookupQuery{Topics: []store.Topic{{Tenant: tenant, Type: "type"}}}).Subscribers, nil)
		assertEqual("Body", string(event.Body), "body")
		assertEqual("Missed", event.Missed, []store.EndpointKey{key})
		assertEqual("Claims", claims, newFullEndpoint(2).Dispatch.Claims)
		assertEqual("Response", string(attempt.Response), "response")
		assertEqual("the subscriber", requireOne(subscribers, nil).Key, key)
		clear(event.Body)
		clear(event.Missed)
		clear(claims)
		clear(attempt.Response)
		clear(subscribers)
		f.updateEndpoint(key, func(tx store.Tx, row store.Endpoint) {
			clear(row.Dispatch.Claims)
			tx.LoadEvents([]store.Key{event.Key}, func(event store.Event) { clear(event.Body) })
		})
	}
}

func testEndedContext(f *fixture) {
	key := f.addEndpoint(tenant, "a")
	before := f.takeSnapshot()
	ctx, cancel := context.WithCancel(f.ctx)
	cancel()
	_, err := f.store.AddEndpoint(ctx, newEndpoint(tenant, "b"), nil)
	assertErrorIs("AddEndpoint", err, context.Canceled)
	assertErrorIs("Append", f.store.Append(ctx, []store.Publication{f.newPublication(tenant, newTime(1), key)}, nil), context.Canceled)
	assertErrorIs("Update", f.store.Update(ctx, selectKeys(key), func(tx store.Tx, _ []store.Endpoint) error {
		return tx.Write(store.Changes{Edits: []store.Edit{{Key: key, Deleted: true}}})
	}), context.Canceled)
	assertEqual("the store", f.takeSnapshot(), before)
}

// snapshot is everything that can be read without an Update.
type snapshot struct {
	Endpoints  []store.Endpoint
	Events     []store.Event
	Deliveries []store.Delivery
	Attempts   [][]store.Attempt
	Audit      []store.Audit
	Journal    []store.JournalEntry
	Wakeups    []store.Wakeup
	Version    int64
}

func (f *fixture) takeSnapshot() snapshot {
	deliveries := f.listDeliveries()
	return snapshot{
		requireValue(f.store.ListEndpoints(f.ctx, store.EndpointQuery{Limit: largeLimit})), f.listEvents(), deliveries,
		convertEach(convertEach(deliveries, getDeliveryKey), f.listAttempts), f.listAudit(), f.listJournal(), f.listWakeups(), f.getVersion(tenant),
	}
}
