package sqlstore

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
)

// Statement is SQL with its arguments.
type Statement struct {
	SQL  string
	Args []any
}

// DeliveryWrites is the deliveries and attempts of a store.Changes, sorted by the table that they
// go to. A store executes the fields in order.
type DeliveryWrites struct {
	// Reopen statements take deliveries out of @history.
	Reopen []Statement
	// QueueDeletes, QueueUpdates and QueueInserts are rows of @queue.
	QueueDeletes, QueueUpdates, QueueInserts []*store.Delivery
	HistoryInserts                           []HistoryRow
	AttemptInserts                           []*store.Attempt
	// Late statements add the attempts that may be duplicates.
	Late []Statement
}

// HistoryRow is a finished delivery. FinalAttempt, unless nil, is stored in the same row, and has
// the delivery's LastAttemptAt and LastStatusCode.
type HistoryRow struct {
	Delivery     *store.Delivery
	FinalAttempt *store.Attempt
}

// AttemptColumns are the columns of @attempts, and FinalAttemptColumns the same from @history.
const (
	AttemptColumns      = "event_key, endpoint_key, seq, number, started_at, duration_ns, status_code, kind, error, response, attributes, late"
	FinalAttemptColumns = "event_key, endpoint_key, attempt_seq, attempt_number, last_attempt_at, duration_ns, last_status_code, kind, error, response, attributes, false"
)

// These are the two rows of @history that can be the delivery ($1, $2). With "status IN (1, 2)",
// PostgreSQL may scan all of the endpoint's rows.
const (
	succeededRow = " FROM @history WHERE status = 1 AND event_key = $1 AND endpoint_key = $2"
	failedRow    = " FROM @history WHERE status = 2 AND event_key = $1 AND endpoint_key = $2"
	// finalAttempt yields the attempt in that row, if there is one.
	finalAttempt = "SELECT " + FinalAttemptColumns + succeededRow + " AND attempt_seq IS NOT NULL" +
		" UNION ALL SELECT " + FinalAttemptColumns + failedRow + " AND attempt_seq IS NOT NULL"
)

// PlanDeliveryWrites sorts the deliveries and attempts of changes.
func PlanDeliveryWrites(changes *store.Changes) (writes DeliveryWrites) {
	for i := range changes.Reopened {
		delivery := &changes.Reopened[i]
		key := []any{delivery.Key.Event[:], int64(delivery.Key.Endpoint)}
		writes.QueueInserts = append(writes.QueueInserts, delivery)
		writes.Reopen = append(writes.Reopen,
			Statement{"INSERT INTO @attempts (" + AttemptColumns + ") " + finalAttempt, key},
			Statement{"DELETE" + succeededRow, key}, Statement{"DELETE" + failedRow, key})
	}
	writes.HistoryInserts = make([]HistoryRow, 0, len(changes.Deliveries))
	for i := range changes.Deliveries {
		if delivery := &changes.Deliveries[i]; delivery.State.Status == store.StatusPending {
			writes.QueueUpdates = append(writes.QueueUpdates, delivery)
		} else {
			writes.QueueDeletes, writes.HistoryInserts = append(writes.QueueDeletes, delivery), append(writes.HistoryInserts, HistoryRow{Delivery: delivery})
		}
	}
	for i := range changes.Added {
		if delivery := &changes.Added[i]; delivery.State.Status == store.StatusPending {
			writes.QueueInserts = append(writes.QueueInserts, delivery)
		} else {
			writes.HistoryInserts = append(writes.HistoryInserts, HistoryRow{Delivery: delivery})
		}
	}
	writes.assignAttempts(changes.Attempts)
	return writes
}

func (w *DeliveryWrites) assignAttempts(attempts []store.Attempt) {
	rows := make(map[store.DeliveryKey]*HistoryRow, len(w.HistoryInserts))
	for i := range w.HistoryInserts {
		rows[w.HistoryInserts[i].Delivery.Key] = &w.HistoryInserts[i]
	}
	for i := range attempts {
		switch attempt, row := &attempts[i], rows[attempts[i].Delivery]; {
		case attempt.Late:
			w.Late = append(w.Late, Statement{
				"INSERT INTO @attempts (" + AttemptColumns + ") SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12 " +
					"WHERE NOT EXISTS (SELECT 1 FROM (" + finalAttempt + ") a WHERE attempt_seq = $3) ON CONFLICT DO NOTHING",
				ListAttemptValues(attempt),
			})
		case row != nil && row.FinalAttempt == nil && attempt.Start.Equal(row.Delivery.LastAttemptAt) &&
			!attempt.Start.IsZero() && attempt.StatusCode == row.Delivery.LastStatusCode:
			row.FinalAttempt = attempt
		default:
			w.AttemptInserts = append(w.AttemptInserts, attempt)
		}
	}
}

// ListAttemptValues returns the values of AttemptColumns.
func ListAttemptValues(a *store.Attempt) []any {
	return []any{
		a.Delivery.Event[:], int64(a.Delivery.Endpoint), a.Seq, int64(a.Number), a.Start.UnixMicro(), int64(a.Duration),
		int64(a.StatusCode), a.Kind, a.Error, EnsureNonNil(a.Response), a.Attributes, a.Late,
	}
}

// BuildUnbatchedStatements returns the statements for changes.Edits, Audit and Journal, which are
// too rare to need batching.
func BuildUnbatchedStatements(changes *store.Changes) (statements []Statement) {
	add := func(sql string, args ...any) { statements = append(statements, Statement{sql, args}) }
	for _, edit := range changes.Edits {
		key := int64(edit.Key)
		add(`UPDATE @endpoints SET policy = $2, settings = $3, id = CASE WHEN $4 THEN NULL ELSE id END WHERE endpoint_key = $1`,
			key, edit.Policy, edit.Settings.Reveal(), edit.Deleted)
		add(`DELETE FROM @subscriptions WHERE endpoint_key = $1`, key)
		if !edit.Deleted {
			statements = append(statements, BuildSubscribeStatements(edit.Key, edit.Types)...)
		}
	}
	for _, entry := range changes.Audit {
		add(`INSERT INTO @audit (`+auditColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`, entry.Key[:], entry.Tenant, entry.EndpointID,
			entry.Action, entry.Cause, entry.Streak, EncodeNullableTime(entry.Hook.Due), entry.Hook.AttemptCount)
	}
	for _, entry := range changes.Journal {
		add(`INSERT INTO @journal (`+journalColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7)`, entry.Key[:], entry.Tenant, entry.EndpointID,
			entry.Delivery.Event[:], int64(entry.Delivery.Endpoint), entry.Action, entry.Detail)
	}
	return statements
}

// BuildInsertEndpoint returns a statement that adds endpoint and yields its key, or yields nothing if
// the key or the ID exists. The key's value is keyExpression, in which $1 is endpoint.Key.
func BuildInsertEndpoint(endpoint *store.Endpoint, keyExpression string) Statement {
	state := &endpoint.State
	return Statement{
		`INSERT INTO @endpoints (endpoint_key, id, tenant, created_at, policy, settings, disabled, paused, epoch, streak, responsive, in_flight, dispatch_state, failing)
		VALUES (` + keyExpression + `, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) ON CONFLICT DO NOTHING RETURNING endpoint_key`,
		[]any{
			int64(endpoint.Key), endpoint.ID, endpoint.Tenant, endpoint.Created.UnixMicro(), endpoint.Policy, endpoint.Settings.Reveal(), state.Disabled,
			state.Paused, state.Epoch, state.Streak, endpoint.Dispatch.Responsive, len(endpoint.Dispatch.Claims), codec.AppendDispatchState(nil, endpoint),
			IsFailing(state),
		},
	}
}

// BuildSubscribeStatements returns the statements that subscribe an endpoint to types.
func BuildSubscribeStatements(endpoint store.EndpointKey, types []string) []Statement {
	statements := make([]Statement, len(types))
	for i, eventType := range types {
		statements[i] = Statement{
			`INSERT INTO @subscriptions (tenant, type, endpoint_key) SELECT tenant, $2, endpoint_key FROM @endpoints WHERE endpoint_key = $1`,
			[]any{int64(endpoint), eventType},
		}
	}
	return statements
}

// BuildVersionChange returns a statement that gives tenant a new version. A random one cannot recur
// after a restore from a backup, as a counter's would. A tenant with no row has version 0.
func BuildVersionChange(tenant string) Statement {
	return Statement{
		`INSERT INTO @tenants (tenant, version) VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET version = excluded.version`,
		[]any{tenant, rand.Int64() | 1},
	}
}

// VersionTracker finds the tenants whose version an Update must change.
type VersionTracker struct {
	locked  map[store.EndpointKey]store.Subscriber
	changed map[string]bool
}

// NewVersionTracker takes the rows that were locked, before decide can change them.
func NewVersionTracker(locked []store.Endpoint) VersionTracker {
	t := VersionTracker{make(map[store.EndpointKey]store.Subscriber, len(locked)), map[string]bool{}}
	for i := range locked {
		t.locked[locked[i].Key] = store.Subscriber{Tenant: locked[i].Tenant, Disabled: locked[i].State.Disabled, Epoch: locked[i].State.Epoch}
	}
	return t
}

// TrackChanges takes each Changes that is written.
func (t VersionTracker) TrackChanges(changes *store.Changes) {
	for _, edit := range changes.Edits {
		t.changed[t.locked[edit.Key].Tenant] = true
	}
	for i := range changes.Endpoints {
		if before, after := t.locked[changes.Endpoints[i].Key], &changes.Endpoints[i].State; before.Disabled != after.Disabled || before.Epoch != after.Epoch {
			t.changed[before.Tenant] = true
		}
	}
}

// BuildStatements returns the last statements before the commit. They lock tenants in sorted order,
// so that two transactions cannot deadlock.
func (t VersionTracker) BuildStatements() (statements []Statement) {
	for _, tenant := range slices.Sorted(maps.Keys(t.changed)) {
		statements = append(statements, BuildVersionChange(tenant))
	}
	return statements
}

// FindEarliestDueTimes returns, for each endpoint, when its first new delivery is due, in microseconds.
func FindEarliestDueTimes(publications []store.Publication) (endpoints, dueTimes []int64) {
	indexes := map[store.EndpointKey]int{}
	for i := range publications {
		for j := range publications[i].Deliveries {
			delivery := &publications[i].Deliveries[j]
			if index, ok := indexes[delivery.Key.Endpoint]; ok {
				dueTimes[index] = min(dueTimes[index], delivery.State.Due.UnixMicro())
			} else {
				indexes[delivery.Key.Endpoint] = len(dueTimes)
				endpoints, dueTimes = append(endpoints, int64(delivery.Key.Endpoint)), append(dueTimes, delivery.State.Due.UnixMicro())
			}
		}
	}
	return endpoints, dueTimes
}
