package memory

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

type endpoint struct {
	store.Endpoint // its WakeAt matches its entry in Store.wakeups
	types          []string
	queue          *orderedMap[queueKey, *delivery] // its pending deliveries
}

func (e *endpoint) primaryKey() store.EndpointKey { return e.Key }

func (e *endpoint) columns() columns {
	return columns{tenant: e.Tenant, disabled: e.State.Disabled, deleted: e.isDeleted()}
}

func (e *endpoint) isDeleted() bool { return e.ID == "" }

func (e *endpoint) cloneWithWakeTime() store.Endpoint {
	clone := e.Endpoint
	clone.Dispatch.Claims = cloneSlice(e.Dispatch.Claims)
	return clone
}

func (e *endpoint) cloneWithoutWakeTime() store.Endpoint {
	clone := e.cloneWithWakeTime()
	clone.WakeAt = time.Time{}
	return clone
}

// AddEndpoint implements store.Store.
func (s *Store) AddEndpoint(ctx context.Context, record store.Endpoint, types []string) (store.EndpointKey, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	defer s.mutex.Unlock()
	record.Key = cmp.Or(record.Key, s.lastEndpointKey+1)
	if s.endpoints.get(record.Key) != nil || s.endpointsByID[record.ID] != nil {
		return 0, store.ErrConflict
	}
	record.WakeAt = time.Time{}
	record.Dispatch.Claims = cloneSlice(record.Dispatch.Claims)
	e := &endpoint{Endpoint: record, queue: newOrderedMap[queueKey, *delivery](compareQueueKeys)}
	s.endpoints.insert(e)
	s.endpointsByID[e.ID] = e
	s.lastEndpointKey = max(s.lastEndpointKey, e.Key)
	s.setSubscriptions(e, types)
	s.changeVersion(e.Tenant)
	return e.Key, nil
}

func (s *Store) changeVersion(tenant string) {
	s.lastVersion++
	s.versions[tenant] = s.lastVersion
}

func (s *Store) setSubscriptions(e *endpoint, types []string) {
	for _, eventType := range e.types {
		topic := store.Topic{Tenant: e.Tenant, Type: eventType}
		s.subscribers[topic] = slices.DeleteFunc(s.subscribers[topic], func(other *endpoint) bool { return other == e })
		if len(s.subscribers[topic]) == 0 {
			delete(s.subscribers, topic)
		}
	}
	e.types = slices.Compact(slices.Sorted(slices.Values(types)))
	for _, eventType := range e.types {
		topic := store.Topic{Tenant: e.Tenant, Type: eventType}
		s.subscribers[topic] = append(s.subscribers[topic], e)
	}
}

// writeEndpoint applies an element of store.Changes.Endpoints.
func (s *Store) writeEndpoint(record *store.Endpoint) {
	e := s.endpoints.get(record.Key)
	if e.State.Epoch != record.State.Epoch || e.State.Disabled != record.State.Disabled {
		s.changeVersion(e.Tenant)
		var pending []*delivery
		for _, d := range e.queue.scanAll() {
			pending = append(pending, d)
		}
		s.reindexEndpoint(e, pending, func() { e.State = record.State })
	}
	e.State = record.State
	claims := append(e.Dispatch.Claims[:0], record.Dispatch.Claims...)
	e.Dispatch = record.Dispatch
	e.Dispatch.Claims = claims
	s.setWakeTime(e, record.WakeAt)
}

func (s *Store) applyEdit(edit store.Edit) {
	e := s.endpoints.get(edit.Key)
	e.Policy = edit.Policy
	e.Settings = edit.Settings
	s.changeVersion(e.Tenant)
	if !edit.Deleted {
		s.setSubscriptions(e, edit.Types)
		return
	}
	s.setSubscriptions(e, nil)
	delete(s.endpointsByID, e.ID)
	s.reindexEndpoint(e, slices.Collect(s.scanEndpointDeliveries(e.Key)), func() { e.ID = "" })
}

// reindexEndpoint runs change, which alters the columns of e and of deliveries.
func (s *Store) reindexEndpoint(e *endpoint, deliveries []*delivery, change func()) {
	s.endpoints.removeFromIndexes(e)
	for _, d := range deliveries {
		s.deliveries.removeFromIndexes(d)
	}
	change()
	s.endpoints.addToIndexes(e)
	for _, d := range deliveries {
		s.deliveries.addToIndexes(d)
	}
}

// deleteEndpoint removes the tombstone of an endpoint that has no deliveries.
func (s *Store) deleteEndpoint(e *endpoint) {
	s.setWakeTime(e, time.Time{})
	s.endpoints.delete(e)
}

// scanEndpoints yields the endpoints that match f, by ascending key.
func (s *Store) scanEndpoints(f filter) iter.Seq[*endpoint] {
	return s.endpoints.scan(f, keyRange[store.EndpointKey]{to: math.MaxInt64, ascending: true})
}
