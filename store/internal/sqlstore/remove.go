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

type sizedEvent struct {
	key       store.Key
	bodyBytes int
}

// lockEvents returns those of keys that no Tx has pinned, in ascending order.
func (r *remover) lockEvents(ctx context.Context, keys []store.Key) ([]sizedEvent, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	b := r.newBuilder()
	text := "SELECT ev.event_key, length(ev.body) FROM @events ev WHERE true" + b.filterKeys("ev.event_key", keys) +
		" ORDER BY ev.event_key" + b.buildLock("FOR UPDATE SKIP LOCKED")
	return queryRows(ctx, r.tx, text, b.args, func(row Row) (event sizedEvent, err error) {
		err = scanKey(row, &event.key, &event.bodyBytes)
		return event, err
	})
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

// listWeights returns the first r.remainingRows deliveries, in ascending order. buildRows
// returns a query for columns of the first ones in a partition.
func (r *remover) listWeights(ctx context.Context, buildRows func(b *builder, columns string, query store.DeliveryQuery, p partition) string) ([]weightedDelivery, error) {
	b, responseRows := r.newBuilder(), "length(response) / "+strconv.Itoa(store.PruneBytesPerRow)
	query := store.DeliveryQuery{KeyRange: store.KeyRange{Limit: r.remainingRows}, Ascending: true}
	rows := b.buildUnion(query, listPartitions(""), func(b *builder, query store.DeliveryQuery, p partition) string {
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

// listEventWeights is listWeights for the deliveries of events.
func (r *remover) listEventWeights(ctx context.Context, events []sizedEvent) ([]weightedDelivery, error) {
	if len(events) == 0 {
		return nil, nil
	}
	keys := listEventKeys(events)
	return r.listWeights(ctx, func(b *builder, columns string, query store.DeliveryQuery, p partition) string {
		return b.buildRowsOfEvents(columns, "SELECT ev.event_key FROM @events ev WHERE true"+b.filterKeys("ev.event_key", keys)+" ORDER BY ev.event_key", query, p, "")
	})
}

// removeEvents removes the first eventCount of events, which are locked, and may remove some deliveries
// of the next one. deliveries is the result of listEventWeights.
func (r *remover) removeEvents(ctx context.Context, events []sizedEvent, deliveries []weightedDelivery) (eventCount, deliveryCount int, err error) {
	keys := listEventKeys(events)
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
		tables := append(listDeliveryTables(), "@events WHERE true")
		if err := r.deleteRowsOfEvents(ctx, tables, keys[:eventCount], func(*builder) string { return "" }); err != nil {
			return 0, 0, err
		}
	}
	if deliveryCount > 0 && !slices.Contains(keys[:eventCount], deliveries[deliveryCount-1].key.Event) {
		last := deliveries[deliveryCount-1].key
		err = r.deleteRows(ctx, listDeliveryTables(), func(b *builder) string {
			return " AND event_key = " + b.bindArgument(last.Event[:]) + " AND endpoint_key <= " + b.bindArgument(int64(last.Endpoint))
		})
	}
	return eventCount, deliveryCount, err
}

// listDeliveryTables returns the tables that have deliveries and attempts, each with a WHERE.
func listDeliveryTables() []string {
	tables := []string{"@attempts WHERE true"}
	for _, p := range listPartitions("") {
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

// logEntry is a row of a logTable.
type logEntry struct {
	key        store.Key
	isPrunable bool
}

func scanLogEntry(row Row) (entry logEntry, err error) {
	err = scanKey(row, &entry.key, &entry.isPrunable)
	return entry, err
}

// listLogEntries returns the first keys.Limit entries in the range.
func listLogEntries(ctx context.Context, db Querier, b *builder, table logTable, keys store.KeyRange) ([]logEntry, error) {
	text := b.buildLogPage(table.keyColumn+", "+table.isPrunable, table, keys)
	return queryRows(ctx, db, text, b.args, scanLogEntry)
}

func (b *builder) buildLogPage(columns string, table logTable, keys store.KeyRange) string {
	return "SELECT " + columns + b.buildLogSource(table, keys) + " ORDER BY " + table.keyColumn + b.buildLimit(keys.Limit)
}

func (r *remover) listLogKeys(ctx context.Context, table logTable, keys store.KeyRange) ([]store.Key, error) {
	b := r.newBuilder()
	text := b.buildLogPage(table.keyColumn, table, keys)
	return queryKeys(ctx, r.tx, text, b.args)
}

func (r *remover) removeLogEntries(ctx context.Context, table logTable, keys []store.Key) (entryCount int, err error) {
	if len(keys) == 0 {
		return 0, nil
	}
	b := r.newBuilder()
	text := "DELETE FROM " + table.name + " WHERE true" + b.filterKeys(table.keyColumn, keys)
	return r.tx.Exec(ctx, text, b.args...)
}

// buildHasDeliveries returns a condition on the endpoint e.
func (b *builder) buildHasDeliveries() string {
	var conditions []string
	for _, p := range listPartitions("") {
		conditions = append(conditions, "(SELECT 1"+b.buildSourceByEndpoint(p, "e.endpoint_key")+p.buildEndpointIndexOrder()+" LIMIT 1) IS NOT NULL")
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// removeEndpointRows removes locked endpoints that have no delivery, with their wake times.
func (r *remover) removeEndpointRows(ctx context.Context, keys []int64) error {
	return r.deleteRows(ctx, []string{"@endpoint_wakeups WHERE true", "@endpoints WHERE true"}, func(b *builder) string {
		return b.filterIntegers("endpoint_key", keys)
	})
}

func scanEndpointKey(row Row) (key int64, err error) {
	err = row.Scan(&key)
	return key, err
}

func queryKeys(ctx context.Context, db Querier, sql string, args []any) ([]store.Key, error) {
	return queryRows(ctx, db, sql, args, func(row Row) (key store.Key, err error) {
		err = scanKey(row, &key)
		return key, err
	})
}
