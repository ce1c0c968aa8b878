package memory

import (
	"cmp"
	"context"
	"slices"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// listOldest returns the records of t with the lowest keys in the range.
func listOldest[R record[store.Key]](t *table[store.Key, R], keys store.KeyRange) []R {
	ascendingKeys := keyRange[store.Key]{from: keys.From, to: keys.To, ascending: true}
	return collectFirst(t.scan(newFilter(keys.Tenant, columns{}), ascendingKeys), keys.Limit)
}

// Prune implements store.History.
func (s *Store) Prune(ctx context.Context, query store.PruneQuery) (store.PruneResult, error) {
	if err := s.lock(ctx); err != nil {
		return store.PruneResult{}, err
	}
	defer s.mutex.Unlock()
	// The step ends at the first key where one type of record reaches query.Limit.
	keys := query.KeyRange
	audit := listOldest(s.audit, keys)
	if len(audit) == keys.Limit {
		keys.To = audit[len(audit)-1].Key.Next()
	}
	journal := listOldest(s.journal, keys)
	if len(journal) == keys.Limit {
		keys.To = journal[len(journal)-1].Key.Next()
	}
	result := s.pruneEvents(keys, query.IsExpired)
	for _, entry := range audit {
		switch {
		case entry.Key.Compare(result.Next) >= 0:
		case entry.Hook.Due.IsZero():
			s.deleteAudit(entry)
			result.Audit++
		default:
			result.Kept++
		}
	}
	for _, entry := range journal {
		if entry.Key.Compare(result.Next) < 0 {
			s.journal.delete(entry)
		}
	}
	result.Done = result.Next == query.To
	return result, nil
}

func (s *Store) pruneEvents(keys store.KeyRange, isExpired func(store.FinishedEvent) bool) store.PruneResult {
	result := store.PruneResult{Next: keys.From}
	remainingRows := keys.Limit
	events := listOldest(s.events, keys)
	for _, ev := range events {
		if remainingRows <= 0 {
			return result
		}
		deliveries := s.listEventDeliveries(ev.Key)
		if slices.ContainsFunc(deliveries, (*delivery).isPending) || !isExpired(newFinishedEvent(ev, deliveries)) {
			result.Kept++
		} else {
			deleted, rowCount := s.deleteDeliveries(deliveries, remainingRows)
			result.Deliveries += len(deleted)
			if len(deleted) < len(deliveries) {
				return result
			}
			remainingRows -= rowCount + ev.BodyBytes/store.PruneBytesPerRow
			s.deleteEvent(ev)
			result.Events++
		}
		result.Next = ev.Key.Next()
	}
	if len(events) < keys.Limit {
		result.Next = keys.To
	}
	return result
}

func newFinishedEvent(ev *event, deliveries []*delivery) store.FinishedEvent {
	finished := store.FinishedEvent{Key: ev.Key, Attributes: ev.Attributes}
	for _, d := range deliveries {
		finished.FinishedAt = microtime.PickLatest(finished.FinishedAt, cmp.Or(d.FinishedAt, d.LastAttemptAt))
	}
	return finished
}

// deleteDeliveries deletes deliveries in order, until it has deleted maxRows deliveries and attempts.
func (s *Store) deleteDeliveries(deliveries []*delivery, maxRows int) (deleted []*delivery, rowCount int) {
	for i, d := range deliveries {
		if rowCount >= maxRows {
			return deliveries[:i], rowCount
		}
		s.deleteDelivery(d)
		rowCount += 1 + len(d.attempts)
	}
	return deliveries, rowCount
}

// PruneEndpoints implements store.History.
func (s *Store) PruneEndpoints(ctx context.Context, tenant *string, limit int) (int, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	defer s.mutex.Unlock()
	var removable []*endpoint
	for e := range s.scanEndpoints(newFilter(tenant, columns{}).withDeleted(true)) {
		if len(removable) >= limit {
			break
		}
		if len(collectFirst(s.scanEndpointDeliveries(e.Key), 1)) == 0 {
			removable = append(removable, e)
		}
	}
	for _, e := range removable {
		s.deleteEndpoint(e)
	}
	return len(removable), nil
}

// PurgeTenant implements store.History.
func (s *Store) PurgeTenant(ctx context.Context, tenant string, maxRows int) (bool, error) {
	if err := s.lock(ctx); err != nil {
		return false, err
	}
	defer s.mutex.Unlock()
	if len(collectFirst(s.findEndpoints(store.EndpointQuery{Tenant: &tenant}), 1)) > 0 {
		return false, store.ErrConflict
	}
	endpoints := collectFirst(s.scanEndpoints(newFilter(&tenant, columns{})), maxRows)
	if len(endpoints) > 0 {
		s.purgeEndpoints(endpoints, maxRows)
		return false, nil
	}
	keys := store.KeyRange{Tenant: &tenant, To: store.MaxKey(), Limit: maxRows}
	result := s.pruneEvents(keys, func(store.FinishedEvent) bool { return true })
	audit := listOldest(s.audit, keys)
	for _, entry := range audit {
		s.deleteAudit(entry)
	}
	journal := listOldest(s.journal, keys)
	for _, entry := range journal {
		s.journal.delete(entry)
	}
	delete(s.versions, tenant)
	return result.Next == keys.To && len(audit) < maxRows && len(journal) < maxRows, nil
}

// purgeEndpoints deletes up to maxRows of endpoints, their deliveries and their attempts.
func (s *Store) purgeEndpoints(endpoints []*endpoint, maxRows int) {
	remainingRows := maxRows
	for _, e := range endpoints {
		_, rowCount := s.deleteDeliveries(collectFirst(s.scanEndpointDeliveries(e.Key), remainingRows), remainingRows)
		remainingRows -= rowCount
		if remainingRows <= 0 {
			return
		}
		s.deleteEndpoint(e)
		remainingRows--
	}
}
