package memory

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

type endpoint struct {
	record     store.Endpoint // its WakeAt matches its entry in Store.wakeups
	types      []string
	queue      table[queueKey, store.Key] // the events of its pending deliveries
	claimsCopy []store.Claim              // reused for the row that Update passes to decide
}

func (e *endpoint) isDeleted() bool { return e.record.ID == "" }

// AddEndpoint implements store.Store.
func (s *Store) AddEndpoint(ctx context.Context, record store.Endpoint, types []string) (store.EndpointKey, error) {
	return withLock(ctx, s, func() (store.EndpointKey, error) {
		record.Key = cmp.Or(record.Key, s.lastEndpointKey+1)
		if s.endpoints[record.Key] != nil || s.endpointsByID[record.ID] != nil {
			return 0, store.ErrConflict
		}
		record.WakeAt, record.Dispatch.Claims = time.Time{}, slices.Clone(record.Dispatch.Claims)
		added := &endpoint{record: record, queue: *newTable[queueKey, store.Key](compareQueueKeys)}
		s.endpoints[record.Key], s.endpointsByID[record.ID], s.lastEndpointKey = added, added, max(s.lastEndpointKey, record.Key)
		s.setSubscriptions(added, types)
		s.endpointIndexes.addRecord(store.DeliveryKey{Endpoint: record.Key})
		s.changeVersion(record.Tenant)
		return record.Key, nil
	})
}

func (s *Store) changeVersion(tenant string) {
	s.lastVersion++
	s.versions[tenant] = s.lastVersion
}

func (s *Store) setSubscriptions(e *endpoint, types []string) {
	for _, eventType := range e.types {
		topic := store.Topic{Tenant: e.record.Tenant, Type: eventType}
		s.subscribers[topic] = slices.DeleteFunc(s.subscribers[topic], func(other *endpoint) bool { return other == e })
		if len(s.subscribers[topic]) == 0 {
			delete(s.subscribers, topic)
		}
	}
	e.types = slices.Compact(slices.Sorted(slices.Values(types)))
	for _, eventType := range e.types {
		topic := store.Topic{Tenant: e.record.Tenant, Type: eventType}
		s.subscribers[topic] = append(s.subscribers[topic], e)
	}
}

// reindexEndpoint runs change, which alters columns of e, and of the deliveries that listDeliveries returns.
func (s *Store) reindexEndpoint(e *endpoint, listDeliveries func() []store.DeliveryKey, change func()) {
	var deliveries []store.DeliveryKey
	if len(s.deliveryIndexes.byColumnSets) > 0 {
		deliveries = listDeliveries()
	}
	s.endpointIndexes.removeRecord(store.DeliveryKey{Endpoint: e.record.Key})
	for _, key := range deliveries {
		s.deliveryIndexes.removeRecord(key)
	}
	change()
	s.endpointIndexes.addRecord(store.DeliveryKey{Endpoint: e.record.Key})
	for _, key := range deliveries {
		s.deliveryIndexes.addRecord(key)
	}
}

func (s *Store) writeEndpoint(record *store.Endpoint) {
	e := s.endpoints[record.Key]
	if e.record.State.Epoch != record.State.Epoch || e.record.State.Disabled != record.State.Disabled {
		s.changeVersion(e.record.Tenant)
		s.reindexEndpoint(e, e.listPendingDeliveries, func() { e.record.State = record.State })
	}
	claims := append(e.record.Dispatch.Claims[:0], record.Dispatch.Claims...)
	e.record.State, e.record.Dispatch = record.State, record.Dispatch
	e.record.Dispatch.Claims = claims
	s.setWakeTime(e, record.WakeAt)
}

func (e *endpoint) listPendingDeliveries() (keys []store.DeliveryKey) {
	for _, event := range e.queue.scanFrom(getFirstQueueKey(math.MinInt64)) {
		keys = append(keys, store.DeliveryKey{Event: event, Endpoint: e.record.Key})
	}
	return keys
}

func (s *Store) listEndpointDeliveries(key store.EndpointKey, limit int) []store.DeliveryKey {
	return s.deliveryIndexes.findKeys(newFilter(nil, columns{endpoint: key}), newFirstPage(limit))
}

func (s *Store) applyEdit(edit store.Edit) {
	e := s.endpoints[edit.Key]
	e.record.Policy, e.record.Settings = edit.Policy, edit.Settings
	s.changeVersion(e.record.Tenant)
	if edit.Deleted {
		delete(s.endpointsByID, e.record.ID)
		s.reindexEndpoint(e, func() []store.DeliveryKey { return s.listEndpointDeliveries(edit.Key, noLimit) }, func() { e.record.ID = "" })
	}
	s.setSubscriptions(e, keepIf(!e.isDeleted(), edit.Types))
}

type wakeupKey struct {
	at       int64
	endpoint store.EndpointKey
}

func compareWakeupKeys(a, b wakeupKey) int {
	return cmp.Or(compareIntegers(a.at, b.at), compareIntegers(a.endpoint, b.endpoint))
}

func (s *Store) setWakeTime(e *endpoint, at time.Time) {
	if !e.record.WakeAt.IsZero() {
		s.wakeups.deleteRow(wakeupKey{e.record.WakeAt.UnixMicro(), e.record.Key})
	}
	if e.record.WakeAt = at; !at.IsZero() {
		s.wakeups.setRow(wakeupKey{at.UnixMicro(), e.record.Key}, e)
	}
}

// ListWakeups implements store.Store.
func (s *Store) ListWakeups(ctx context.Context, query store.WakeupQuery) (due []store.Wakeup, next time.Time, err error) {
	due, err = withLock(ctx, s, func() ([]store.Wakeup, error) {
		until, found := query.Until.UnixMicro(), make([]store.Wakeup, 0, 32) // on the stack
		for key, e := range s.wakeups.scanFrom(wakeupKey{at: query.From.UnixMicro()}) {
			if key.at > until || len(found) >= query.Limit {
				break
			}
			found = append(found, store.Wakeup{Endpoint: key.endpoint, At: e.record.WakeAt, Tenant: e.record.Tenant, Responsive: e.record.Dispatch.Responsive})
		}
		for _, e := range s.wakeups.scanFrom(wakeupKey{at: until + 1}) {
			next = e.record.WakeAt
			break
		}
		return append([]store.Wakeup(nil), found...), nil
	})
	return due, next, err
}
