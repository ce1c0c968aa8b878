package memory

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// ListEndpoints implements store.History.
func (s *Store) ListEndpoints(ctx context.Context, query store.EndpointQuery) ([]store.Endpoint, error) {
	return listRecords(ctx, s, s.findEndpoints, query, func(key store.DeliveryKey) store.Endpoint {
		record := s.endpoints[key.Endpoint].record
		record.WakeAt, record.Dispatch.Claims = time.Time{}, append([]store.Claim(nil), record.Dispatch.Claims...)
		return record
	})
}

// ListDeliveries implements store.History.
func (s *Store) ListDeliveries(ctx context.Context, query store.DeliveryQuery) ([]store.LoggedDelivery, error) {
	return listRecords(ctx, s, s.findDeliveries, query, s.getLoggedDelivery)
}

// ListEvents implements store.History.
func (s *Store) ListEvents(ctx context.Context, query store.EventQuery) ([]store.Event, error) {
	return listRecords(ctx, s, s.findEvents, query, func(key store.DeliveryKey) store.Event {
		return s.unpackEvent(key.Event, s.getEvent(key.Event), query.Bodies)
	})
}

// ListAudit implements store.History.
func (s *Store) ListAudit(ctx context.Context, query store.AuditQuery) ([]store.Audit, error) {
	return listRecords(ctx, s, s.findAudit, query, func(key store.DeliveryKey) store.Audit { return *s.audit.findValue(key.Event) })
}

// ListJournal implements store.History.
func (s *Store) ListJournal(ctx context.Context, query store.JournalQuery) ([]store.JournalEntry, error) {
	return listRecords(ctx, s, s.findJournal, query, func(key store.DeliveryKey) store.JournalEntry { return *s.journal.findValue(key.Event) })
}

func (s *Store) findJournal(query store.JournalQuery) []store.DeliveryKey {
	return s.journalIndexes.findKeys(newFilter(query.Tenant, columns{}), newPage(query.KeyRange, false))
}

func listRecords[Q, R any](ctx context.Context, s *Store, findKeys func(Q) []store.DeliveryKey, query Q, getRecord func(store.DeliveryKey) R) ([]R, error) {
	return withLock(ctx, s, func() ([]R, error) { return convertEach(findKeys(query), getRecord), nil })
}

func convertEach[T, R any](items []T, convert func(T) R) (converted []R) {
	converted = slices.Grow(converted, len(items))
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

// ListAttempts implements store.History.
func (s *Store) ListAttempts(ctx context.Context, key store.DeliveryKey) ([]store.Attempt, error) {
	return withLock(ctx, s, func() (attempts []store.Attempt, _ error) {
		if packed := s.getDelivery(key); packed != "" && !s.endpoints[key.Endpoint].isDeleted() {
			attempts = packed.unpackAttempts(key)
			slices.SortFunc(attempts, func(a, b store.Attempt) int { return cmp.Compare(a.Seq, b.Seq) })
		}
		return attempts, nil
	})
}

// CountRows implements store.History.
func (s *Store) CountRows(ctx context.Context, query store.Query) (int, error) {
	return withLock(ctx, s, func() (int, error) {
		switch query := query.(type) {
		case store.EndpointQuery:
			query.Limit = noLimit
			return len(s.findEndpoints(query)), nil
		case store.DeliveryQuery:
			query.Limit = noLimit
			return len(s.findDeliveries(query)), nil
		case store.EventQuery:
			query.Limit = noLimit
			return len(s.findEvents(query)), nil
		case store.AuditQuery:
			query.Limit = noLimit
			return len(s.findAudit(query)), nil
		case store.JournalQuery:
			query.Limit = noLimit
			return len(s.findJournal(query)), nil
		}
		return 0, fmt.Errorf("memory: CountRows does not support a query of type %T", query)
	})
}

// GetBacklog implements store.History.
func (s *Store) GetBacklog(ctx context.Context, tenant *string) (store.Backlog, error) {
	return withLock(ctx, s, func() (backlog store.Backlog, _ error) {
		for _, e := range s.endpointsByID {
			if !matchesTenant(tenant, e.record.Tenant) {
				continue
			}
			previousCount := backlog.Pending
			for position := range e.queue.scanFrom(getFirstQueueKey(e.record.State.Epoch)) {
				backlog.Pending++
				if !e.record.State.Paused {
					backlog.EarliestDue = microtime.PickEarliest(backlog.EarliestDue, time.UnixMicro(position.due).UTC())
				}
			}
			if backlog.Pending > previousCount {
				backlog.Claims += len(e.record.Dispatch.Claims)
			}
		}
		return backlog, nil
	})
}

// filterKeys is indexes.findKeys for a few candidates, which need no index.
func (x *indexes) filterKeys(candidates []store.DeliveryKey, f filter, page page) []store.DeliveryKey {
	keys := newTable[store.DeliveryKey, struct{}](compareDeliveryKeys)
	for _, key := range candidates {
		if f.matchesColumns(x.getColumns(key)) {
			keys.setRow(key, struct{}{})
		}
	}
	return readKeys(keys, page)
}

func (s *Store) scanEndpointKeys(yield func(store.DeliveryKey) bool) {
	for key := range s.endpoints {
		if !yield(store.DeliveryKey{Endpoint: key}) {
			return
		}
	}
}

func (s *Store) getEndpointColumns(key store.DeliveryKey) columns {
	e := s.endpoints[key.Endpoint]
	return columns{tenant: e.record.Tenant, disabled: e.record.State.Disabled, deleted: e.isDeleted()}
}

func (s *Store) findEndpoints(query store.EndpointQuery) []store.DeliveryKey {
	f := newFilter(query.Tenant, columns{disabled: query.Disabled != nil && *query.Disabled})
	f.compared.disabled, f.compared.deleted = query.Disabled != nil, true
	page := page{to: store.DeliveryKey{Event: keepIf(query.Below == 0, store.MaxKey()), Endpoint: query.Below}, limit: query.Limit}
	if query.ID == "" {
		return s.endpointIndexes.findKeys(f, page)
	}
	if e := s.endpointsByID[query.ID]; e != nil {
		return s.endpointIndexes.filterKeys([]store.DeliveryKey{{Endpoint: e.record.Key}}, f, page)
	}
	return nil
}

func (s *Store) getEventColumns(key store.DeliveryKey) columns {
	topic := s.topics.getTopic(s.getEvent(key.Event).readFields().topicNumber)
	return columns{tenant: topic.Tenant, eventType: topic.Type}
}

func (s *Store) findEvents(query store.EventQuery) []store.DeliveryKey {
	f, page := newFilter(query.Tenant, columns{eventType: query.Type}), newPage(query.KeyRange, query.Ascending)
	if query.ID == "" {
		return s.eventIndexes.findKeys(f, page)
	}
	return s.eventIndexes.filterKeys(convertEach(s.findEventsByID(query.Tenant, query.ID), toIndexKey), f, page)
}

func (s *Store) getAuditColumns(key store.DeliveryKey) columns {
	entry := s.audit.findValue(key.Event)
	return columns{tenant: entry.Tenant, id: entry.EndpointID}
}

func (s *Store) findAudit(query store.AuditQuery) []store.DeliveryKey {
	return s.auditIndexes.findKeys(newFilter(query.Tenant, columns{id: query.EndpointID}), newPage(query.KeyRange, false))
}

func (s *Store) getDeliveryColumns(key store.DeliveryKey) columns {
	delivery, _ := s.getDelivery(key).unpackDelivery(key)
	e, values := s.endpoints[key.Endpoint], s.getEventColumns(key)
	values.id, values.endpoint, values.status, values.deleted = delivery.ImportedID, key.Endpoint, delivery.State.Status, e.isDeleted()
	if values.status == store.StatusPending && delivery.State.Epoch < e.record.State.Epoch {
		values.status = store.StatusFailed
	}
	return values
}

func (s *Store) findDeliveries(query store.DeliveryQuery) []store.DeliveryKey {
	f := newFilter(query.Tenant, columns{eventType: query.EventType, id: query.ImportedID, endpoint: query.Endpoint, status: query.Status})
	f.compared.deleted = true
	page := newPage(query.KeyRange, query.Ascending)
	switch after := query.After; {
	case after == nil:
	case query.Ascending && after.Compare(page.from) >= 0:
		page.from = store.DeliveryKey{Event: after.Event, Endpoint: after.Endpoint + 1}
	case !query.Ascending && after.Compare(page.to) < 0:
		page.to = *after
	}
	var candidates []store.DeliveryKey
	switch {
	case query.EventID != "":
		for _, event := range s.findEventsByID(query.Tenant, query.EventID) {
			candidates = append(candidates, s.listEventDeliveries(event)...)
		}
	case query.To != query.From.Next():
		return s.deliveryIndexes.findKeys(f, page)
	case query.Endpoint == 0:
		candidates = s.listEventDeliveries(query.From)
	default:
		if key := (store.DeliveryKey{Event: query.From, Endpoint: query.Endpoint}); s.getDelivery(key) != "" {
			candidates = append(candidates, key)
		}
	}
	return s.deliveryIndexes.filterKeys(candidates, f, page)
}

func (s *Store) getLoggedDelivery(key store.DeliveryKey) store.LoggedDelivery {
	delivery, _ := s.getDelivery(key).unpackDelivery(key)
	event, endpoint := s.unpackEvent(key.Event, s.getEvent(key.Event), false), &s.endpoints[key.Endpoint].record
	return store.LoggedDelivery{
		Delivery: delivery, Tenant: event.Tenant, EventID: event.ID, EventType: event.Type, EndpointID: endpoint.ID, EndpointEpoch: endpoint.State.Epoch,
	}
}
