package memory

import (
	"context"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

// deleteDeliveries deletes the first of keys through deleteDelivery, until it has deleted maxRows deliveries and attempts.
func (s *Store) deleteDeliveries(
	keys []store.DeliveryKey, maxRows int, deleteDelivery func(store.DeliveryKey),
) (deliveryCount, rowCount int) {
	for ; deliveryCount < len(keys) && rowCount < maxRows; deliveryCount++ {
		key := keys[deliveryCount]
		rowCount += 1 + len(s.getDelivery(key).unpackAttempts(key))
		deleteDelivery(key)
	}
	return deliveryCount, rowCount
}

// Prune implements store.History.
func (s *Store) Prune(ctx context.Context, keys store.KeyRange) (store.PruneResult, error) {
	return withLock(ctx, s, func() (store.PruneResult, error) {
		result := s.pruneEvents(keys)
		var expired []store.Key
		for key, entry := range s.audit.scanFrom(store.Key{}) {
			if key.Compare(keys.To) >= 0 || len(expired) >= keys.Limit {
				break
			}
			if entry.Hook.Due.IsZero() && matchesTenant(keys.Tenant, entry.Tenant) {
				expired = append(expired, key)
			}
		}
		for _, key := range expired {
			s.deleteAudit(key)
		}
		result.Audit, result.Done = len(expired), result.Done && len(expired) < keys.Limit
		return result, nil
	})
}

func (s *Store) pruneEvents(keys store.KeyRange) store.PruneResult {
	result, events, remainingRows := store.PruneResult{Next: keys.From}, s.listEventKeys(keys), keys.Limit
	for _, event := range events {
		if remainingRows <= 0 {
			return result
		}
		if deliveries := s.listEventDeliveries(event); !slices.ContainsFunc(deliveries, s.isPending) {
			deliveryCount, rowCount := s.deleteDeliveries(deliveries, remainingRows, s.deleteDelivery)
			if result.Deliveries += deliveryCount; deliveryCount < len(deliveries) {
				return result
			}
			remainingRows -= rowCount + len(s.getEvent(event).readFields().body)/store.PruneBytesPerRow
			s.deleteEvent(event)
			result.Events++
		}
		result.Next = event.Next()
	}
	result.Done = len(events) < keys.Limit
	return result
}

// listEventKeys returns the lowest keys in the range. For all tenants it builds no index.
func (s *Store) listEventKeys(keys store.KeyRange) (found []store.Key) {
	if keys.Tenant != nil {
		return convertEach(s.findEvents(store.EventQuery{KeyRange: keys, Ascending: true}), func(key store.DeliveryKey) store.Key { return key.Event })
	}
	for key := range s.events.scanKeysFrom(keys.From) {
		if key.Compare(keys.To) >= 0 || len(found) >= keys.Limit {
			break
		}
		found = append(found, key)
	}
	return found
}

func (s *Store) isPending(key store.DeliveryKey) bool {
	delivery, _ := s.getDelivery(key).unpackDelivery(key)
	return delivery.State.Status == store.StatusPending
}

// PurgeTenant implements store.History.
func (s *Store) PurgeTenant(ctx context.Context, tenant string, maxRows int) (bool, error) {
	return withLock(ctx, s, func() (bool, error) {
		if len(s.findEndpoints(store.EndpointQuery{Tenant: &tenant, Limit: 1})) > 0 {
			return false, store.ErrConflict
		}
		if s.purgeEndpoints(tenant, maxRows) {
			return false, nil
		}
		keys := store.KeyRange{Tenant: &tenant, To: store.MaxKey(), Limit: maxRows}
		done, entries := s.pruneEvents(keys).Done, s.findAudit(store.AuditQuery{KeyRange: keys})
		for _, key := range entries {
			s.deleteAudit(key.Event)
		}
		delete(s.versions, tenant)
		return done && len(entries) < maxRows, nil
	})
}

// purgeEndpoints deletes up to maxRows of a tenant's endpoints, deliveries and attempts, and reports
// whether it found any.
func (s *Store) purgeEndpoints(tenant string, maxRows int) bool {
	keys := s.endpointIndexes.findKeys(newFilter(&tenant, columns{}), newFirstPage(maxRows))
	for _, key := range keys {
		_, rowCount := s.deleteDeliveries(s.listEndpointDeliveries(key.Endpoint, maxRows), maxRows, s.deleteDelivery)
		if maxRows -= rowCount; maxRows <= 0 {
			break
		}
		s.setWakeTime(s.endpoints[key.Endpoint], time.Time{})
		s.endpointIndexes.removeRecord(key)
		delete(s.endpoints, key.Endpoint)
		maxRows--
	}
	return len(keys) > 0
}
