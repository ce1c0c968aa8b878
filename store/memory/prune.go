package memory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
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
func (s *Store) Prune(ctx context.Context, query store.PruneQuery) (store.PruneResult, error) {
	return withLock(ctx, s, func() (store.PruneResult, error) {
		keys := query.KeyRange
		audit := s.auditIndexes.findKeys(newFilter(keys.Tenant, columns{}), newPage(keys, true))
		if len(audit) == keys.Limit {
			keys.To = audit[len(audit)-1].Event.Next()
		}
		journal := s.journalIndexes.findKeys(newFilter(keys.Tenant, columns{}), newPage(keys, true))
		if len(journal) == keys.Limit {
			keys.To = journal[len(journal)-1].Event.Next()
		}
		result := s.pruneEvents(keys, query.IsExpired)
		for _, key := range audit {
			switch {
			case key.Event.Compare(result.Next) >= 0:
			case s.audit.findValue(key.Event).Hook.Due.IsZero():
				s.deleteAudit(key.Event)
				result.Audit++
			default:
				result.Kept++
			}
		}
		s.deleteJournalEntries(slices.DeleteFunc(journal, func(key store.DeliveryKey) bool { return key.Event.Compare(result.Next) >= 0 }))
		result.Done = result.Next == query.To
		return result, nil
	})
}

func (s *Store) deleteJournalEntries(keys []store.DeliveryKey) {
	for _, key := range keys {
		s.journalIndexes.removeRecord(key)
		s.journal.deleteRow(key.Event)
	}
}

func (s *Store) pruneEvents(keys store.KeyRange, isExpired func(store.FinishedEvent) bool) store.PruneResult {
	result, events, remainingRows := store.PruneResult{Next: keys.From}, s.listEventKeys(keys), keys.Limit
	for _, event := range events {
		if remainingRows <= 0 {
			return result
		}
		deliveries := s.listEventDeliveries(event)
		if finished, ok := s.describeFinishedEvent(event, deliveries); ok && isExpired(finished) {
			deliveryCount, rowCount := s.deleteDeliveries(deliveries, remainingRows, s.deleteDelivery)
			if result.Deliveries += deliveryCount; deliveryCount < len(deliveries) {
				return result
			}
			remainingRows -= rowCount + len(s.getEvent(event).readFields().body)/store.PruneBytesPerRow
			s.deleteEvent(event)
			result.Events++
		} else {
			result.Kept++
		}
		result.Next = event.Next()
	}
	if len(events) < keys.Limit {
		result.Next = keys.To
	}
	return result
}

// describeFinishedEvent returns false if one of the event's deliveries is pending.
func (s *Store) describeFinishedEvent(key store.Key, deliveries []store.DeliveryKey) (store.FinishedEvent, bool) {
	event := store.FinishedEvent{Key: key, Attributes: s.getEvent(key).readFields().attributes}
	for _, key := range deliveries {
		delivery, _ := s.getDelivery(key).unpackDelivery(key)
		if delivery.State.Status == store.StatusPending {
			return store.FinishedEvent{}, false
		}
		event.FinishedAt = microtime.PickLatest(event.FinishedAt, cmp.Or(delivery.FinishedAt, delivery.LastAttemptAt))
	}
	return event, true
}

// PruneEndpoints implements store.History.
func (s *Store) PruneEndpoints(ctx context.Context, tenant *string, limit int) (int, error) {
	return withLock(ctx, s, func() (endpointCount int, _ error) {
		deleted := newFilter(tenant, columns{deleted: true})
		deleted.compared.deleted = true
		for _, key := range s.endpointIndexes.findKeys(deleted, newFirstPage(noLimit)) {
			if endpointCount < limit && len(s.listEndpointDeliveries(key.Endpoint, 1)) == 0 {
				s.removeEndpoint(key.Endpoint)
				endpointCount++
			}
		}
		return endpointCount, nil
	})
}

func (s *Store) removeEndpoint(key store.EndpointKey) {
	s.setWakeTime(s.endpoints[key], time.Time{})
	s.endpointIndexes.removeRecord(store.DeliveryKey{Endpoint: key})
	delete(s.endpoints, key)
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
		done := s.pruneEvents(keys, func(store.FinishedEvent) bool { return true }).Next == keys.To
		audit := s.findAudit(store.AuditQuery{KeyRange: keys})
		for _, key := range audit {
			s.deleteAudit(key.Event)
		}
		journal := s.findJournal(store.JournalQuery{KeyRange: keys})
		s.deleteJournalEntries(journal)
		delete(s.versions, tenant)
		return done && len(audit) < maxRows && len(journal) < maxRows, nil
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
		s.removeEndpoint(key.Endpoint)
		maxRows--
	}
	return len(keys) > 0
}
