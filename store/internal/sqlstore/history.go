package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
)

// History implements store.History, and GetNextPendingAudit and CompareAndSwapHookState of store.Store.
type History struct{ db DB }

var _ store.History = History{}

// NewHistory returns the history in a database.
func NewHistory(db DB) History { return History{db} }

func (h History) newBuilder() *builder { return &builder{dialect: h.db.Dialect()} }

// ListEndpoints implements store.History.
func (h History) ListEndpoints(ctx context.Context, query store.EndpointQuery) ([]store.Endpoint, error) {
	b := h.newBuilder()
	text := "SELECT " + EndpointColumns + b.buildEndpointSource(query) + " ORDER BY e.endpoint_key DESC" + b.buildLimit(query.Limit)
	return queryRows(ctx, h.db, text, b.args, func(row Row) (store.Endpoint, error) { return ScanEndpoint(row) })
}

// A source is the FROM and WHERE of a query.

// buildTenantSource returns a tenant's rows of table, or all of them if tenant is nil.
func (b *builder) buildTenantSource(table, alias string, tenant *string) string {
	if tenant == nil {
		return " FROM " + table + " " + alias + " WHERE true"
	}
	return " FROM " + table + " " + alias + b.buildIndexHint(table+"_by_tenant") + " WHERE " + alias + ".tenant = " + b.bindArgument(*tenant)
}

func (b *builder) buildEndpointSource(query store.EndpointQuery) string {
	var source string
	if query.ID == "" {
		source = b.buildTenantSource("@endpoints", "e", query.Tenant) + b.filterLiveEndpoint(nil)
	} else {
		source = " FROM @endpoints e WHERE e.id = " + b.bindArgument(query.ID) + b.filterLiveEndpoint(query.Tenant)
	}
	if query.Below != 0 {
		source += " AND e.endpoint_key < " + b.bindArgument(int64(query.Below))
	}
	switch {
	case query.Disabled == nil:
		return source
	case *query.Disabled:
		return source + " AND e.disabled"
	}
	return source + " AND NOT e.disabled"
}

// ListEvents implements store.History.
func (h History) ListEvents(ctx context.Context, query store.EventQuery) ([]store.Event, error) {
	b, columns := h.newBuilder(), EventHeadColumns+", NULL"
	if query.Bodies {
		columns = EventColumns
	}
	text := b.buildEventPage(columns, query)
	return queryRows(ctx, h.db, text, b.args, ScanEvent)
}

func (b *builder) buildEventPage(columns string, query store.EventQuery) string {
	order := "ev.event_key"
	if query.ID != "" {
		order = disableIndex(order)
	}
	return "SELECT " + columns + b.buildEventSource(query) + buildOrder(query.Ascending, order) + b.buildLimit(query.Limit)
}

func (b *builder) buildEventSource(query store.EventQuery) (source string) {
	if query.ID == "" {
		source = b.buildTenantSource("@events", "ev", query.Tenant) + b.filterRange("ev.event_key", query.KeyRange)
	} else {
		named := buildEventsByID("ev.event_key", b.buildIndexHint("@events_by_id"), b.bindArgument(query.ID), b.bindArgument(EncodeGeneratedKey(query.ID)),
			func(column string) string { return b.filterTenant(column, query.Tenant) })
		source = " FROM (" + named + ") named" + b.buildJoin("@events", "ev", "", "ev.event_key = named.event_key") +
			" WHERE true" + b.filterRange(disableIndex("ev.event_key"), query.KeyRange)
	}
	if query.Type != "" {
		source += " AND ev.type = " + b.bindArgument(query.Type)
	}
	return source
}

// ListAudit implements store.History.
func (h History) ListAudit(ctx context.Context, query store.AuditQuery) ([]store.Audit, error) {
	b := h.newBuilder()
	text := "SELECT " + auditColumns + b.buildAuditSource(query) + " ORDER BY audit_key DESC" + b.buildLimit(query.Limit)
	return queryRows(ctx, h.db, text, b.args, scanAudit)
}

func (b *builder) buildAuditSource(query store.AuditQuery) string {
	if query.EndpointID == "" {
		return b.buildLogSource(auditLog, query.KeyRange)
	}
	return " FROM @audit" + b.buildIndexHint("@audit_by_endpoint") + " WHERE endpoint_id = " + b.bindArgument(query.EndpointID) +
		b.filterRange("audit_key", query.KeyRange) + b.filterTenant(disableIndex("tenant"), query.Tenant)
}

// ListJournal implements store.History.
func (h History) ListJournal(ctx context.Context, query store.JournalQuery) ([]store.JournalEntry, error) {
	b := h.newBuilder()
	text := "SELECT " + journalColumns + b.buildLogSource(journalLog, query.KeyRange) + " ORDER BY journal_key DESC" + b.buildLimit(query.Limit)
	return queryRows(ctx, h.db, text, b.args, scanJournalEntry)
}

// logTable is a table of entries that have a key and a tenant.
type logTable struct {
	name, keyColumn string
	// isPrunable is an SQL condition on an entry.
	isPrunable string
}

var (
	auditLog   = logTable{name: "@audit", keyColumn: "audit_key", isPrunable: "hook_due_at IS NULL"}
	journalLog = logTable{name: "@journal", keyColumn: "journal_key", isPrunable: "true"}
)

func (b *builder) buildLogSource(table logTable, keys store.KeyRange) string {
	return b.buildTenantSource(table.name, "a", keys.Tenant) + b.filterRange(table.keyColumn, keys)
}

// ListAttempts implements store.History.
func (h History) ListAttempts(ctx context.Context, key store.DeliveryKey) ([]store.Attempt, error) {
	const text = "SELECT seq, number, started_at, duration_ns, status_code, kind, error, response, attributes, late FROM (" +
		"SELECT " + AttemptColumns + " FROM @attempts WHERE event_key = $1 AND endpoint_key = $2" +
		" UNION ALL " + finalAttempt +
		") a WHERE (SELECT id FROM @endpoints WHERE endpoint_key = $2) IS NOT NULL ORDER BY seq + 0"
	return queryRows(ctx, h.db, text, []any{key.Event[:], int64(key.Endpoint)}, func(row Row) (store.Attempt, error) {
		a, startedAt := store.Attempt{Delivery: key}, int64(0)
		err := row.Scan(&a.Seq, &a.Number, &startedAt, (*int64)(&a.Duration), &a.StatusCode, &a.Kind, &a.Error, &a.Response, &a.Attributes, &a.Late)
		if a.Start = codec.DecodeTime(startedAt); len(a.Response) == 0 {
			a.Response = nil
		}
		return a, err
	})
}

// CountRows implements store.History.
func (h History) CountRows(ctx context.Context, query store.Query) (rowCount int, err error) {
	b := h.newBuilder()
	var sources []string
	switch query := query.(type) {
	case store.EndpointQuery:
		sources = []string{b.buildEndpointSource(query)}
	case store.DeliveryQuery:
		for _, p := range listPartitions(query.Status) {
			sources = append(sources, b.buildCountSource(query, p))
		}
	case store.EventQuery:
		sources = []string{b.buildEventSource(query)}
	case store.AuditQuery:
		sources = []string{b.buildAuditSource(query)}
	case store.JournalQuery:
		sources = []string{b.buildLogSource(journalLog, query.KeyRange)}
	default:
		return 0, fmt.Errorf("cannot count the rows of a %T", query)
	}
	err = queryRow(ctx, h.db, "SELECT (SELECT count(*)"+strings.Join(sources, ") + (SELECT count(*)")+")", b.args, &rowCount)
	return rowCount, err
}

// GetBacklog implements store.History. A skip scan of @queue finds the endpoints that have rows in it.
// For a tenant each step also skips to its next endpoint, so the smaller of the two sets bounds the steps.
func (h History) GetBacklog(ctx context.Context, tenant *string) (backlog store.Backlog, err error) {
	b, next := h.newBuilder(), "> busy.endpoint_key"
	if tenant != nil {
		next = ">= (SELECT e.endpoint_key" + b.buildTenantSource("@endpoints", "e", tenant) + " AND e.endpoint_key " + next + " ORDER BY e.endpoint_key LIMIT 1)"
	}
	current := " FROM @queue d" + b.buildIndexHint(queueByEpoch) + " WHERE d.endpoint_key = e.endpoint_key AND d.epoch >= e.epoch)"
	text := `WITH RECURSIVE busy (endpoint_key) AS (SELECT CAST(0 AS bigint) UNION ALL
			SELECT (SELECT d.endpoint_key FROM @queue d WHERE d.endpoint_key ` + next + ` ORDER BY d.endpoint_key LIMIT 1)
			FROM busy WHERE busy.endpoint_key IS NOT NULL),
		queues AS MATERIALIZED (SELECT e.in_flight, e.paused, (SELECT count(*)` + current + ` AS row_count, (SELECT min(d.due_at)` + current + ` AS due_at
			FROM busy` + b.buildJoin("@endpoints", "e", "", "e.endpoint_key = busy.endpoint_key") + " WHERE true" + b.filterLiveEndpoint(tenant) + `)
		SELECT CAST(coalesce(sum(row_count), 0) AS bigint), CAST(coalesce(sum(in_flight), 0) AS bigint), min(CASE WHEN NOT paused THEN due_at END) FROM queues WHERE row_count > 0`
	var dueAt sql.NullInt64
	err = queryRow(ctx, h.db, text, b.args, &backlog.Pending, &backlog.Claims, &dueAt)
	backlog.EarliestDue = DecodeNullableTime(dueAt)
	return backlog, err
}

// GetNextPendingAudit implements store.Store.
func (h History) GetNextPendingAudit(ctx context.Context) (entry store.Audit, ok bool, err error) {
	const text = "SELECT " + auditColumns + " FROM @audit WHERE hook_due_at IS NOT NULL ORDER BY hook_due_at, audit_key LIMIT 1"
	found, err := queryRows(ctx, h.db, text, nil, scanAudit)
	if len(found) == 0 {
		return store.Audit{}, false, err
	}
	return found[0], true, nil
}

// CompareAndSwapHookState implements store.Store.
func (h History) CompareAndSwapHookState(ctx context.Context, key store.Key, old, next store.HookState) (bool, error) {
	const text = `UPDATE @audit SET hook_due_at = $1, hook_attempt_count = $2
		WHERE audit_key = $3 AND coalesce(hook_due_at, $4) = $5 AND hook_attempt_count = $6`
	rowCount, err := h.db.Exec(ctx, text, EncodeNullableTime(next.Due), next.AttemptCount, key[:], int64(codec.ZeroTimeMicros), old.Due.UnixMicro(), old.AttemptCount)
	return rowCount == 1, err
}
