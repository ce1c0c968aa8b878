package sqlstore

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/hookretry/hookretry/store"
)

// remover deletes rows in one transaction until its budget is spent. A body or a response counts as
// one more row for each store.PruneBytesPerRow.
type remover struct {
	tx            Querier
	dialect       Dialect
	remainingRows int
}

func (r *remover) newBuilder() *builder { return &builder{dialect: r.dialect} }

func (h History) runRemover(ctx context.Context, maxRows int, body func(*remover) error) error {
	return h.db.Transact(ctx, func(tx Querier) error { return body(&remover{tx, h.db.Dialect(), maxRows}) })
}

// Prune implements store.History.
func (h History) Prune(ctx context.Context, keys store.KeyRange) (result store.PruneResult, err error) {
	keys.Limit, result.Next = max(keys.Limit, 1), keys.From
	var candidates []store.Key
	b, examinedCount := h.newBuilder(), 0
	text := b.buildEventPage("ev.event_key, "+isSettled, store.EventQuery{KeyRange: keys, Ascending: true})
	err = h.db.Query(ctx, text, b.args, func(row Row) error {
		var key store.Key
		var settled bool
		err := scanKey(row, &key, &settled)
		if examinedCount, result.Next = examinedCount+1, key.Next(); settled {
			candidates = append(candidates, key)
		}
		return err
	})
	if err != nil {
		return store.PruneResult{}, err
	}
	err = h.runRemover(ctx, keys.Limit, func(r *remover) error {
		events, err := r.lockSettledEvents(ctx, candidates)
		if err != nil {
			return err
		}
		if result.Events, result.Deliveries, err = r.removeEvents(ctx, events, []partition{succeededRows, failedRows}); err != nil {
			return err
		}
		if result.Events < len(events) {
			result.Next = events[result.Events].key
		}
		audit, err := r.listAuditKeys(ctx, store.KeyRange{Tenant: keys.Tenant, To: keys.To, Limit: keys.Limit}, disableIndex("hook_due_at")+" IS NULL")
		if err != nil {
			return err
		}
		result.Done = result.Events == len(events) && examinedCount < keys.Limit && len(audit) < keys.Limit
		result.Audit, err = r.removeAudit(ctx, audit)
		return err
	})
	if err != nil {
		return store.PruneResult{}, err
	}
	return result, nil
}

// isSettled is true if the event ev has no delivery that is stored as pending. With an equality,
// PostgreSQL could serve the order by scanning the index that starts with endpoint_key.
const isSettled = "(SELECT 1 FROM @queue d WHERE d.event_key BETWEEN ev.event_key AND ev.event_key ORDER BY d.event_key LIMIT 1) IS NULL"

type sizedEvent struct {
	key       store.Key
	bodyBytes int
}

// lockEvents returns those of keys that match condition and that no Tx has pinned, in ascending order.
func (r *remover) lockEvents(ctx context.Context, keys []store.Key, condition string) ([]sizedEvent, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	b := r.newBuilder()
	text := "SELECT ev.event_key, length(ev.body) FROM @events ev WHERE " + condition + b.filterKeys("ev.event_key", keys) +
		" ORDER BY ev.event_key" + b.buildLock("FOR UPDATE SKIP LOCKED")
	return queryRows(ctx, r.tx, text, b.args, func(row Row) (event sizedEvent, err error) {
		err = scanKey(row, &event.key, &event.bodyBytes)
		return event, err
	})
}

// lockSettledEvents is lockEvents for the events that have no pending delivery.
func (r *remover) lockSettledEvents(ctx context.Context, keys []store.Key) ([]sizedEvent, error) {
	events, err := r.lockEvents(ctx, keys, isSettled)
	if err != nil || r.dialect == SQLite {
		return events, err
	}
	// Only a statement that starts after the locks are held sees every redelivery that came before them.
	return r.lockEvents(ctx, listEventKeys(events), isSettled)
}

func listEventKeys(events []sizedEvent) []store.Key {
	keys := make([]store.Key, len(events))
	for i, event := range events {
		keys[i] = event.key
	}
	return keys
}

// weightedDelivery is a delivery with the number of rows that it and its attempts count as.
type weightedDelivery struct {
	key      store.DeliveryKey
	rowCount int
}

// listWeights returns the first r.remainingRows deliveries of partitions, in ascending order. buildRows
// returns a query for columns of the first ones in a partition.
func (r *remover) listWeights(ctx context.Context, partitions []partition, buildRows func(b *builder, columns string, query store.DeliveryQuery, p partition) string) ([]weightedDelivery, error) {
	b, responseRows := r.newBuilder(), "length(response) / "+strconv.Itoa(store.PruneBytesPerRow)
	query := store.DeliveryQuery{KeyRange: store.KeyRange{Limit: r.remainingRows}, Ascending: true}
	rows := b.buildUnion(query, partitions, func(b *builder, query store.DeliveryQuery, p partition) string {
		rowCount := "1"
		if p.isFinished() {
			rowCount = "CASE WHEN d.attempt_seq IS NULL THEN 1 ELSE 2 + " + responseRows + " END"
		}
		return buildRows(b, "d.event_key, d.endpoint_key, "+rowCount+" AS row_count", query, p)
	})
	text := "SELECT d.event_key, d.endpoint_key, d.row_count + (SELECT coalesce(sum(1 + " + responseRows + "), 0) FROM @attempts a" +
		" WHERE a.event_key = d.event_key AND a.endpoint_key = d.endpoint_key) FROM (" + rows + ") d ORDER BY 1, 2"
	return queryRows(ctx, r.tx, text, b.args, func(row Row) (delivery weightedDelivery, err error) {
		err = scanKey(row, &delivery.key.Event, (*int64)(&delivery.key.Endpoint), &delivery.rowCount)
		return delivery, err
	})
}

// removeEvents removes the first eventCount of events, which are locked and have deliveries only in
// partitions. It may also remove some deliveries of the next one.
func (r *remover) removeEvents(ctx context.Context, events []sizedEvent, partitions []partition) (eventCount, deliveryCount int, err error) {
	if len(events) == 0 {
		return 0, 0, nil
	}
	keys := listEventKeys(events)
	deliveries, err := r.listWeights(ctx, partitions, func(b *builder, columns string, query store.DeliveryQuery, p partition) string {
		return b.buildRowsOfEvents(columns, "SELECT ev.event_key FROM @events ev WHERE true"+b.filterKeys("ev.event_key", keys)+" ORDER BY ev.event_key", query, p, "")
	})
	if err != nil {
		return 0, 0, err
	}
	// If the limit truncated deliveries, the budget ends no later than they do.
	for r.remainingRows > 0 && eventCount < len(events) {
		if deliveryCount < len(deliveries) && deliveries[deliveryCount].key.Event == keys[eventCount] {
			r.remainingRows -= deliveries[deliveryCount].rowCount
			deliveryCount++
		} else {
			r.remainingRows -= 1 + events[eventCount].bodyBytes/store.PruneBytesPerRow
			eventCount++
		}
	}
	if eventCount > 0 {
		tables := append(listDeliveryTables(partitions), "@events WHERE true")
		if err := r.deleteRowsOfEvents(ctx, tables, keys[:eventCount], func(*builder) string { return "" }); err != nil {
			return 0, 0, err
		}
	}
	if deliveryCount > 0 && !slices.Contains(keys[:eventCount], deliveries[deliveryCount-1].key.Event) {
		last := deliveries[deliveryCount-1].key
		err = r.deleteRows(ctx, listDeliveryTables(partitions), func(b *builder) string {
			return " AND event_key = " + b.bindArgument(last.Event[:]) + " AND endpoint_key <= " + b.bindArgument(int64(last.Endpoint))
		})
	}
	return eventCount, deliveryCount, err
}

// listDeliveryTables returns the tables that have the deliveries of partitions and their attempts, each with a WHERE.
func listDeliveryTables(partitions []partition) []string {
	tables := []string{"@attempts WHERE true"}
	for _, p := range partitions {
		tables = append(tables, p.getTable()+" WHERE "+p.buildStatusCondition("status"))
	}
	return tables
}

func (r *remover) deleteRows(ctx context.Context, tables []string, filter func(*builder) string) error {
	for _, table := range tables {
		b := r.newBuilder()
		text := "DELETE FROM " + table + filter(b)
		if _, err := r.tx.Exec(ctx, text, b.args...); err != nil {
			return err
		}
	}
	return nil
}

// deleteRowsOfEvents probes each of tables once for each of keys. Without statistics, PostgreSQL would
// apply "event_key = ANY" as a filter to all rows of a status.
func (r *remover) deleteRowsOfEvents(ctx context.Context, tables []string, keys []store.Key, filter func(*builder) string) error {
	if r.dialect == SQLite {
		return r.deleteRows(ctx, tables, func(b *builder) string { return b.filterKeys("event_key", keys) + filter(b) })
	}
	for _, table := range tables {
		b := r.newBuilder()
		name, _, _ := strings.Cut(table, " ")
		text := "DELETE FROM " + name + " WHERE ctid = ANY(ARRAY(SELECT d.ctid FROM unnest(" + b.bindKeyArray(keys) + ") k(listed_key)," +
			" LATERAL (SELECT ctid FROM " + table + " AND event_key = k.listed_key" + filter(b) + " OFFSET 0) d))"
		if _, err := r.tx.Exec(ctx, text, b.args...); err != nil {
			return err
		}
	}
	return nil
}

// listAuditKeys returns the first keys.Limit audit entries in the range that match condition.
func (r *remover) listAuditKeys(ctx context.Context, keys store.KeyRange, condition string) ([]store.Key, error) {
	b := r.newBuilder()
	text := "SELECT audit_key" + b.buildAuditSource(store.AuditQuery{KeyRange: keys}) + " AND " + condition + " ORDER BY audit_key" + b.buildLimit(keys.Limit)
	return queryKeys(ctx, r.tx, text, b.args)
}

func (r *remover) removeAudit(ctx context.Context, keys []store.Key) (int, error) {
	if len(keys) == 0 {
		return 0, nil
	}
	b := r.newBuilder()
	text := "DELETE FROM @audit WHERE true" + b.filterKeys("audit_key", keys)
	return r.tx.Exec(ctx, text, b.args...)
}

func queryKeys(ctx context.Context, db Querier, sql string, args []any) ([]store.Key, error) {
	return queryRows(ctx, db, sql, args, func(row Row) (key store.Key, err error) {
		err = scanKey(row, &key)
		return key, err
	})
}
