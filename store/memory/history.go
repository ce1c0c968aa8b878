package memory

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// ListEndpoints implements store.History.
func (s *Store) ListEndpoints(ctx context.Context, query store.EndpointQuery) ([]store.Endpoint, error) {
	return listPage(ctx, s, s.findEndpoints, query, query.Limit, (*endpoint).cloneWithoutWakeTime)
}

// ListDeliveries implements store.History.
func (s *Store) ListDeliveries(ctx context.Context, query store.DeliveryQuery) ([]store.LoggedDelivery, error) {
	return listPage(ctx, s, s.findDeliveries, query, query.Limit, (*delivery).toLoggedDelivery)
}

// ListEvents implements store.History.
func (s *Store) ListEvents(ctx context.Context, query store.EventQuery) ([]store.Event, error) {
	if query.Bodies {
		return listPage(ctx, s, s.findEvents, query, query.Limit, (*event).cloneWithBody)
	}
	return listPage(ctx, s, s.findEvents, query, query.Limit, (*event).cloneWithoutBody)
}

// ListAudit implements store.History.
func (s *Store) ListAudit(ctx context.Context, query store.AuditQuery) ([]store.Audit, error) {
	return listPage(ctx, s, s.findAudit, query, query.Limit, func(entry *auditEntry) store.Audit { return entry.Audit })
}

// ListJournal implements store.History.
func (s *Store) ListJournal(ctx context.Context, query store.JournalQuery) ([]store.JournalEntry, error) {
	return listPage(ctx, s, s.findJournal, query, query.Limit, func(entry *journalEntry) store.JournalEntry { return entry.JournalEntry })
}

// listPage converts the first limit records that findRecords yields for query.
func listPage[Q, R, T any](ctx context.Context, s *Store, findRecords func(Q) iter.Seq[R], query Q, limit int, convert func(R) T) ([]T, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mutex.Unlock()
	records := collectFirst(findRecords(query), limit)
	page := slices.Grow([]T(nil), len(records))
	for _, r := range records {
		page = append(page, convert(r))
	}
	return page, nil
}

// ListAttempts implements store.History.
func (s *Store) ListAttempts(ctx context.Context, key store.DeliveryKey) ([]store.Attempt, error) {
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mutex.Unlock()
	d := s.deliveries.get(key)
	if d == nil || d.endpoint.isDeleted() {
		return nil, nil
	}
	attempts := cloneSlice(d.attempts)
	for i := range attempts {
		attempts[i].Response = cloneSlice(attempts[i].Response)
	}
	slices.SortFunc(attempts, func(a, b store.Attempt) int { return cmp.Compare(a.Seq, b.Seq) })
	return attempts, nil
}

// CountRows implements store.History.
func (s *Store) CountRows(ctx context.Context, query store.Query) (int, error) {
	if err := s.lock(ctx); err != nil {
		return 0, err
	}
	defer s.mutex.Unlock()
	switch query := query.(type) {
	case store.EndpointQuery:
		return countRecords(s.findEndpoints(query)), nil
	case store.DeliveryQuery:
		return countRecords(s.findDeliveries(query)), nil
	case store.EventQuery:
		return countRecords(s.findEvents(query)), nil
	case store.AuditQuery:
		return countRecords(s.findAudit(query)), nil
	case store.JournalQuery:
		return countRecords(s.findJournal(query)), nil
	}
	return 0, fmt.Errorf("memory: CountRows does not support a query of type %T", query)
}

func countRecords[R any](records iter.Seq[R]) int {
	count := 0
	for range records {
		count++
	}
	return count
}

// GetBacklog implements store.History.
func (s *Store) GetBacklog(ctx context.Context, tenant *string) (store.Backlog, error) {
	if err := s.lock(ctx); err != nil {
		return store.Backlog{}, err
	}
	defer s.mutex.Unlock()
	var backlog store.Backlog
	for e := range s.findEndpoints(store.EndpointQuery{Tenant: tenant}) {
		previousCount := backlog.Pending
		for key := range e.queue.scanAscending(queueKey{epoch: e.State.Epoch}) {
			backlog.Pending++
			if !e.State.Paused {
				backlog.EarliestDue = microtime.PickEarliest(backlog.EarliestDue, key.position.Due)
			}
		}
		if backlog.Pending > previousCount {
			backlog.Claims += len(e.Dispatch.Claims)
		}
	}
	return backlog, nil
}

func (s *Store) findEndpoints(query store.EndpointQuery) iter.Seq[*endpoint] {
	f := newFilter(query.Tenant, columns{}).withDeleted(false)
	if query.Disabled != nil {
		f = f.withDisabled(*query.Disabled)
	}
	keys := keyRange[store.EndpointKey]{to: cmp.Or(query.Below, math.MaxInt64)}
	if query.ID == "" {
		return s.endpoints.scan(f, keys)
	}
	var candidates []*endpoint
	if e := s.endpointsByID[query.ID]; e != nil {
		candidates = append(candidates, e)
	}
	return s.endpoints.scanCandidates(candidates, f, keys)
}

func (s *Store) findEvents(query store.EventQuery) iter.Seq[*event] {
	f := newFilter(query.Tenant, columns{eventType: query.Type})
	keys := keyRange[store.Key]{from: query.From, to: query.To, ascending: query.Ascending}
	if query.ID == "" {
		return s.events.scan(f, keys)
	}
	return s.events.scanCandidates(s.findEventsByID(query.Tenant, query.ID), f, keys)
}

func (s *Store) findAudit(query store.AuditQuery) iter.Seq[*auditEntry] {
	return s.audit.scan(newFilter(query.Tenant, columns{id: query.EndpointID}), keyRange[store.Key]{from: query.From, to: query.To})
}

func (s *Store) findJournal(query store.JournalQuery) iter.Seq[*journalEntry] {
	return s.journal.scan(newFilter(query.Tenant, columns{}), keyRange[store.Key]{from: query.From, to: query.To})
}

func (s *Store) findDeliveries(query store.DeliveryQuery) iter.Seq[*delivery] {
	values := columns{eventType: query.EventType, id: query.ImportedID, endpoint: query.Endpoint, status: query.Status}
	f := newFilter(query.Tenant, values).withDeleted(false)
	keys := newDeliveryRange(query)
	isSingleEvent := query.To == query.From.Next()
	var candidates []*delivery
	switch {
	case query.EventID != "":
		for _, ev := range s.findEventsByID(query.Tenant, query.EventID) {
			candidates = append(candidates, s.listEventDeliveries(ev.Key)...)
		}
	case isSingleEvent && query.Endpoint != 0:
		if d := s.deliveries.get(store.DeliveryKey{Event: query.From, Endpoint: query.Endpoint}); d != nil {
			candidates = append(candidates, d)
		}
	case isSingleEvent:
		candidates = s.listEventDeliveries(query.From)
	default:
		return s.deliveries.scan(f, keys)
	}
	return s.deliveries.scanCandidates(candidates, f, keys)
}

// newDeliveryRange returns the keys in the range of query that follow query.After.
func newDeliveryRange(query store.DeliveryQuery) keyRange[store.DeliveryKey] {
	keys := keyRange[store.DeliveryKey]{
		from:      store.DeliveryKey{Event: query.From},
		to:        store.DeliveryKey{Event: query.To},
		ascending: query.Ascending,
	}
	switch after := query.After; {
	case after == nil:
	case query.Ascending && after.Compare(keys.from) >= 0:
		keys.from = store.DeliveryKey{Event: after.Event, Endpoint: after.Endpoint + 1}
	case !query.Ascending && after.Compare(keys.to) < 0:
		keys.to = *after
	}
	return keys
}
