package sqlstore

import (
	"context"
	"database/sql"
	"slices"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// hasNoPendingDelivery is a condition on the event ev. With an equality, PostgreSQL could serve the order by
// scanning the index that starts with endpoint_key. A publisher that commits after its endpoint's row was
// removed leaves a delivery that nothing will finish, which does not count.
const hasNoPendingDelivery = `(SELECT 1 FROM @queue d WHERE d.event_key BETWEEN ev.event_key AND ev.event_key
	AND (SELECT 1 FROM @endpoints e WHERE e.endpoint_key = d.endpoint_key) IS NOT NULL ORDER BY d.event_key LIMIT 1) IS NULL`

// prunePage is the first records of a range, as read outside a transaction. An event is a logEntry
// that is prunable if it has no pending delivery.
type prunePage struct {
	events, audit, journal []logEntry
	// end is the key below which the page has every record of the range.
	end store.Key
}

func (h History) readPrunePage(ctx context.Context, keys store.KeyRange) (page prunePage, err error) {
	narrowRange := func(entries []logEntry) {
		if len(entries) == keys.Limit {
			keys.To = entries[len(entries)-1].key.Next()
		}
	}
	b := h.newBuilder()
	text := b.buildEventPage("ev.event_key, "+hasNoPendingDelivery, store.EventQuery{KeyRange: keys, Ascending: true})
	page.events, err = queryRows(ctx, h.db, text, b.args, scanLogEntry)
	if err != nil {
		return page, err
	}
	narrowRange(page.events)
	page.audit, err = listLogEntries(ctx, h.db, h.newBuilder(), auditLog, keys)
	if err != nil {
		return page, err
	}
	narrowRange(page.audit)
	page.journal, err = listLogEntries(ctx, h.db, h.newBuilder(), journalLog, keys)
	narrowRange(page.journal)
	page.end = keys.To
	return page, err
}

// selectBelow returns the entries whose keys are below end.
func selectBelow(entries []logEntry, end store.Key) []logEntry {
	count, _ := slices.BinarySearchFunc(entries, end, func(entry logEntry, end store.Key) int { return entry.key.Compare(end) })
	return entries[:count]
}

// listPrunableKeys returns the keys of the prunable entries below end.
func listPrunableKeys(entries []logEntry, end store.Key) (keys []store.Key) {
	for _, entry := range selectBelow(entries, end) {
		if entry.isPrunable {
			keys = append(keys, entry.key)
		}
	}
	return keys
}

// Prune implements store.History. It starts no transaction for a page that has nothing prunable.
func (h History) Prune(ctx context.Context, query store.PruneQuery) (store.PruneResult, error) {
	query.Limit = max(query.Limit, 1)
	page, err := h.readPrunePage(ctx, query.KeyRange)
	if err != nil {
		return store.PruneResult{}, err
	}
	result := store.PruneResult{Next: page.end}
	if len(listPrunableKeys(page.events, page.end))+len(listPrunableKeys(page.audit, page.end))+len(page.journal) > 0 {
		err = h.runRemover(ctx, query.Limit, func(r *remover) (err error) {
			if err := r.pruneEvents(ctx, listPrunableKeys(page.events, page.end), query.IsExpired, &result); err != nil {
				return err
			}
			result.Audit, err = r.removeLogEntries(ctx, auditLog, listPrunableKeys(page.audit, result.Next))
			if err != nil {
				return err
			}
			_, err = r.removeLogEntries(ctx, journalLog, listPrunableKeys(page.journal, result.Next))
			return err
		})
	}
	if err != nil {
		return store.PruneResult{}, err
	}
	result.Kept = len(selectBelow(page.events, result.Next)) - result.Events + len(selectBelow(page.audit, result.Next)) - result.Audit
	result.Done = result.Next == query.To
	return result, nil
}

// pruneEvents removes those of keys that are expired, and counts them in result. It lowers result.Next
// if the budget ends first.
func (r *remover) pruneEvents(ctx context.Context, keys []store.Key, isExpired func(store.FinishedEvent) bool, result *store.PruneResult) error {
	events, err := r.lockEvents(ctx, keys)
	if err != nil || len(events) == 0 {
		return err
	}
	deliveries, err := r.listEventWeights(ctx, events)
	if err != nil {
		return err
	}
	// Reading a finish time reads all of an event's deliveries, so the budget bounds that too.
	if len(deliveries) == r.remainingRows {
		result.Next = deliveries[len(deliveries)-1].key.Event.Next()
		events = slices.DeleteFunc(events, func(event sizedEvent) bool { return event.key.Compare(result.Next) >= 0 })
	}
	expired, err := r.selectExpiredEvents(ctx, events, isExpired)
	if err != nil {
		return err
	}
	if len(expired) < len(events) {
		deliveries, err = r.listEventWeights(ctx, expired)
		if err != nil {
			return err
		}
	}
	result.Events, result.Deliveries, err = r.removeEvents(ctx, expired, deliveries)
	if result.Events < len(expired) {
		result.Next = expired[result.Events].key
	}
	return err
}

// selectExpiredEvents checks for pending deliveries again, because on PostgreSQL only a statement that
// starts after the locks are held sees every redelivery that came before them.
//
// A row from before schema version 3 has no finished_at. If a disable dropped it, that was no later
// than its endpoint's latest disable in the audit log.
func (r *remover) selectExpiredEvents(ctx context.Context, events []sizedEvent, isExpired func(store.FinishedEvent) bool) (expired []sizedEvent, err error) {
	const ofEvent = " AND d.event_key BETWEEN ev.event_key AND ev.event_key"
	const selectFinishTime = "SELECT max(coalesce(d.finished_at, d.last_attempt_at + coalesce(d.duration_ns, 0) / 1000))"
	b := r.newBuilder()
	lastDisableKey := "(SELECT a.audit_key FROM @audit a" + b.buildIndexHint("@audit_by_endpoint") +
		" WHERE a.endpoint_id = (SELECT e.id FROM @endpoints e WHERE e.endpoint_key = d.endpoint_key) AND a.action = 'webhook.disabled' ORDER BY a.audit_key DESC LIMIT 1)"
	text := "SELECT ev.event_key, ev.attributes, (" + selectFinishTime + succeededRows.buildSource() + ofEvent + "), (" + selectFinishTime + failedRows.buildSource() + ofEvent + ")," +
		" (SELECT " + lastDisableKey + failedRows.buildSource() + ofEvent + " AND d.finished_at IS NULL AND d.reason = 'disabled' ORDER BY 1 DESC NULLS LAST LIMIT 1)" +
		" FROM @events ev WHERE " + hasNoPendingDelivery + b.filterKeys("ev.event_key", listEventKeys(events))
	finished, err := queryRows(ctx, r.tx, text, b.args, scanFinishedEvent)
	if err != nil {
		return nil, err
	}
	expiredKeys := make(map[store.Key]bool, len(finished))
	for _, event := range finished {
		expiredKeys[event.Key] = isExpired(event)
	}
	return slices.DeleteFunc(slices.Clone(events), func(event sizedEvent) bool { return !expiredKeys[event.key] }), nil
}

func scanFinishedEvent(row Row) (event store.FinishedEvent, err error) {
	var succeededAt, failedAt sql.NullInt64
	var disableColumn []byte
	if err := scanKey(row, &event.Key, &event.Attributes, &succeededAt, &failedAt, &disableColumn); err != nil {
		return event, err
	}
	event.FinishedAt = microtime.PickLatest(DecodeNullableTime(succeededAt), DecodeNullableTime(failedAt))
	if len(disableColumn) > 0 {
		var disableKey store.Key
		err = DecodeKey(&disableKey, disableColumn)
		event.FinishedAt = microtime.PickLatest(event.FinishedAt, disableKey.Time())
	}
	return event, err
}

// PruneEndpoints implements store.History. It starts no transaction if it finds none.
func (h History) PruneEndpoints(ctx context.Context, tenant *string, limit int) (endpointCount int, err error) {
	b := h.newBuilder()
	text := b.buildEmptyTombstones(tenant, limit)
	if keys, err := queryRows(ctx, h.db, text, b.args, scanEndpointKey); err != nil || len(keys) == 0 {
		return 0, err
	}
	err = h.runRemover(ctx, limit, func(r *remover) error {
		keys, err := queryRows(ctx, r.tx, text+b.buildLock("FOR UPDATE SKIP LOCKED"), b.args, scanEndpointKey)
		endpointCount = len(keys)
		if err != nil {
			return err
		}
		return r.removeEndpointRows(ctx, keys)
	})
	if err != nil {
		return 0, err
	}
	return endpointCount, nil
}

// buildEmptyTombstones returns a query for the keys of deleted endpoints that have no delivery.
func (b *builder) buildEmptyTombstones(tenant *string, limit int) string {
	return "SELECT e.endpoint_key FROM @endpoints e" + b.buildIndexHint("@endpoints_by_id") + " WHERE e.id IS NULL" +
		b.filterTenant(disableIndex("e.tenant"), tenant) + " AND NOT " + b.buildHasDeliveries() + " AND NOT " + b.buildHasForeignKey() + b.buildLimit(limit)
}

// buildHasForeignKey returns the condition that a table of the application references the endpoints.
// Deleting a row could then fail, or delete the application's rows with it.
func (b *builder) buildHasForeignKey() string {
	if b.dialect == PostgreSQL {
		return "EXISTS (SELECT FROM pg_constraint WHERE confrelid = '@endpoints'::regclass)"
	}
	return `EXISTS (SELECT 1 FROM sqlite_master m, pragma_foreign_key_list(m.name) f WHERE m.type = 'table' AND lower(f."table") = '@endpoints')`
}
