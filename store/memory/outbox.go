package memory

import (
	"context"
	"fmt"

	"github.com/hookretry/hookretry/store"
)

// Lookup implements store.Outbox.
func (s *Store) Lookup(ctx context.Context, query store.LookupQuery) (store.LookupResult, error) {
	if err := s.lock(ctx); err != nil {
		return store.LookupResult{}, err
	}
	defer s.mutex.Unlock()
	result := store.LookupResult{Subscribers: make([][]store.Subscriber, len(query.Topics)), Versions: map[string]int64{}}
	for i, topic := range query.Topics {
		result.Versions[topic.Tenant] = s.versions[topic.Tenant]
		for _, e := range s.subscribers[topic] {
			result.Subscribers[i] = append(result.Subscribers[i], e.toSubscriber())
		}
	}
	for _, name := range query.Endpoints {
		result.Versions[name.Tenant] = s.versions[name.Tenant]
		if e := s.endpointsByID[name.ID]; e != nil && e.Tenant == name.Tenant {
			result.Endpoints = append(result.Endpoints, e.toSubscriber())
		}
	}
	for _, name := range query.Events {
		ev := s.eventsByName.get(name)
		if ev == nil {
			continue
		}
		result.Events = append(result.Events, ev.cloneWithBody())
		for _, d := range s.listEventDeliveries(ev.Key) {
			if !d.endpoint.isDeleted() {
				result.Deliveries = append(result.Deliveries, d.toLoggedDelivery())
			}
		}
	}
	return result, nil
}

func (e *endpoint) toSubscriber() store.Subscriber {
	return store.Subscriber{Key: e.Key, Tenant: e.Tenant, ID: e.ID, Policy: e.Policy, Disabled: e.State.Disabled, Epoch: e.State.Epoch}
}

// Append implements store.Outbox.
func (s *Store) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mutex.Unlock()
	for _, expected := range expectedVersions {
		if s.versions[expected.Tenant] != expected.Version {
			return store.ErrStaleVersion
		}
	}
	if err := s.checkEndpointsExist(publications); err != nil {
		return err
	}
	if err := s.insertEvents(publications); err != nil {
		return err
	}
	for _, publication := range publications {
		ev := s.events.get(publication.Event.Key)
		for _, record := range publication.Deliveries {
			e := s.endpoints.get(record.Key.Endpoint)
			s.insertDelivery(newDelivery(record, ev, e))
			if e.WakeAt.IsZero() || record.State.Due.Before(e.WakeAt) {
				s.setWakeTime(e, record.State.Due)
			}
		}
	}
	return nil
}

func (s *Store) checkEndpointsExist(publications []store.Publication) error {
	for _, publication := range publications {
		for _, record := range publication.Deliveries {
			if s.endpoints.get(record.Key.Endpoint) == nil {
				return fmt.Errorf("memory: a delivery names endpoint key %d, which does not exist", record.Key.Endpoint)
			}
		}
	}
	return nil
}

// insertEvents stores the events of all publications, or of none.
func (s *Store) insertEvents(publications []store.Publication) error {
	for i := range publications {
		if err := s.insertEvent(&publications[i].Event); err != nil {
			for _, inserted := range publications[:i] {
				s.deleteEvent(s.events.get(inserted.Event.Key))
			}
			return err
		}
	}
	return nil
}
