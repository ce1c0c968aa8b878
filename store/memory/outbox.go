package memory

import (
	"context"
	"fmt"

	"github.com/hookretry/hookretry/store"
)

// Lookup implements store.Outbox.
func (s *Store) Lookup(ctx context.Context, query store.LookupQuery) (store.LookupResult, error) {
	return withLock(ctx, s, func() (store.LookupResult, error) {
		result := store.LookupResult{Subscribers: make([][]store.Subscriber, len(query.Topics)), Versions: map[string]int64{}}
		for i, topic := range query.Topics {
			result.Versions[topic.Tenant] = s.versions[topic.Tenant]
			for _, e := range s.subscribers[topic] {
				result.Subscribers[i] = append(result.Subscribers[i], e.toSubscriber())
			}
		}
		for _, name := range query.Endpoints {
			result.Versions[name.Tenant] = s.versions[name.Tenant]
			if e := s.endpointsByID[name.ID]; e != nil && e.record.Tenant == name.Tenant {
				result.Endpoints = append(result.Endpoints, e.toSubscriber())
			}
		}
		for _, name := range query.Events {
			for _, event := range s.findEventsByID(&name.Tenant, name.ID) {
				result.Events = append(result.Events, s.unpackEvent(event, s.getEvent(event), true))
				for _, key := range s.listEventDeliveries(event) {
					if !s.endpoints[key.Endpoint].isDeleted() {
						result.Deliveries = append(result.Deliveries, s.getLoggedDelivery(key))
					}
				}
			}
		}
		return result, nil
	})
}

func (e *endpoint) toSubscriber() store.Subscriber {
	record := &e.record
	return store.Subscriber{
		Key: record.Key, Tenant: record.Tenant, ID: record.ID, Policy: record.Policy, Disabled: record.State.Disabled, Epoch: record.State.Epoch,
	}
}

// Append implements store.Outbox.
func (s *Store) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	_, err := withLock(ctx, s, func() (none struct{}, _ error) {
		for _, expected := range expectedVersions {
			if s.versions[expected.Tenant] != expected.Version {
				return none, store.ErrStaleVersion
			}
		}
		firstSeq := s.lastSeq + 1
		for i := range publications {
			if err := s.insertPublishedEvent(&publications[i]); err != nil {
				for _, inserted := range publications[:i] {
					s.deleteEvent(inserted.Event.Key)
				}
				return none, err
			}
		}
		for i := range publications {
			for _, delivery := range publications[i].Deliveries {
				delivery.Seq, delivery.BodyBytes = firstSeq+int64(i), len(publications[i].Event.Body)
				s.putDelivery(&delivery, "")
				if e := s.endpoints[delivery.Key.Endpoint]; e.record.WakeAt.IsZero() || delivery.State.Due.Before(e.record.WakeAt) {
					s.setWakeTime(e, delivery.State.Due)
				}
			}
		}
		return none, nil
	})
	return err
}

// insertPublishedEvent stores the event of publication, if it and its deliveries can be stored.
func (s *Store) insertPublishedEvent(publication *store.Publication) error {
	for i := range publication.Deliveries {
		if key := publication.Deliveries[i].Key.Endpoint; s.endpoints[key] == nil {
			return fmt.Errorf("memory: a delivery names endpoint key %d, which does not exist", key)
		}
	}
	return s.insertEvent(&publication.Event)
}
