package postgres

import (
	"slices"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

const (
	deleteQueueRows = `DELETE FROM @queue WHERE ctid = ANY(array(
		SELECT (SELECT ctid FROM @queue d` + matchQueueRow + `) FROM unnest($1::bytea[], $2::bigint[]) k(event_key, endpoint_key)))`
	insertQueueRows = `INSERT INTO @queue (` + queueColumns + `) SELECT ` + deliveryValues + `, unnest($10::bigint[]), unnest($11::bigint[])`
	// unnest pads the shorter arrays, those of the final attempts, with NULL.
	insertHistoryRows = `INSERT INTO @history (` + deliveryColumns + `, seq, status, reason, finished_at,
			attempt_seq, attempt_number, duration_ns, kind, error, response, attributes)
		SELECT ` + deliveryValues + `, unnest($10::bigint[]), unnest($11::bigint[]), unnest($12::text[]),
			nullif(unnest($13::bigint[]), ` + zeroTimeMicros + `), unnest($14::bigint[]), unnest($15::bigint[]), unnest($16::bigint[]),
			unnest($17::text[]), unnest($18::text[]), unnest($19::bytea[]), unnest($20::text[])`
	insertAttempts = `INSERT INTO @attempts (seq, number, duration_ns, kind, error, response, attributes, event_key, endpoint_key, started_at, status_code, late)
		SELECT unnest($1::bigint[]), unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::text[]), unnest($5::text[]), unnest($6::bytea[]),
			unnest($7::text[]), unnest($8::bytea[]), unnest($9::bigint[]), unnest($10::bigint[]), unnest($11::bigint[]), false`
	updateEndpoints = `WITH wakeups AS (INSERT INTO @endpoint_wakeups (endpoint_key, wake_at)
			SELECT * FROM unnest($1::bigint[], $9::bigint[]) w(endpoint_key, wake_at) WHERE wake_at <> ` + zeroTimeMicros + `)
		UPDATE @endpoints e SET epoch = n.epoch, streak = n.streak, in_flight = n.in_flight, disabled = n.disabled, paused = n.paused,
			responsive = n.responsive, failing = n.failing, dispatch_state = n.dispatch_state
		FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::boolean[], $6::boolean[], $7::boolean[], $8::bytea[], $10::boolean[])
			n(endpoint_key, epoch, streak, in_flight, disabled, paused, responsive, dispatch_state, failing)
		WHERE e.endpoint_key = n.endpoint_key`
)

func (tx *updateTx) Write(changes store.Changes) error {
	t, writes := tx.transaction, sqlstore.PlanDeliveryWrites(&changes)
	tx.versions.TrackChanges(&changes)
	if len(changes.Endpoints) > 0 {
		t.queueStatement(updateEndpoints, encodeEndpoints(changes.Endpoints)...)
	}
	t.queueAll(writes.Reopen)
	// A change of due_at is never a HOT update, so a delete and an insert cost the same and need no statement of their own.
	if deleted := slices.Concat(writes.QueueDeletes, writes.QueueUpdates); len(deleted) > 0 {
		t.queueStatement(deleteQueueRows, encodeDeliveryKeys(deleted)...)
	}
	if inserted := slices.Concat(writes.QueueUpdates, writes.QueueInserts); len(inserted) > 0 {
		t.queueStatement(insertQueueRows, append(encodeQueueRows(inserted), encodeSeqs(inserted))...)
	}
	if len(writes.HistoryInserts) > 0 {
		t.queueStatement(insertHistoryRows, encodeHistoryRows(writes.HistoryInserts)...)
	}
	if attempts := writes.AttemptInserts; len(attempts) > 0 {
		t.queueStatement(insertAttempts, append(encodeAttemptResults(attempts),
			mapColumn(attempts, func(a *store.Attempt) []byte { return a.Delivery.Event[:] }),
			mapColumn(attempts, func(a *store.Attempt) int64 { return int64(a.Delivery.Endpoint) }),
			mapColumn(attempts, func(a *store.Attempt) int64 { return a.Start.UnixMicro() }),
			mapColumn(attempts, func(a *store.Attempt) int64 { return int64(a.StatusCode) }))...)
	}
	t.queueAll(writes.Late)
	t.queueAll(sqlstore.BuildUnbatchedStatements(&changes))
	return nil
}

func encodeEndpoints(records []store.Endpoint) []any {
	endpoints, packed := make([]*store.Endpoint, len(records)), make([]byte, 0, 128*len(records))
	for i := range records {
		endpoints[i] = &records[i]
	}
	return []any{
		mapColumn(endpoints, func(e *store.Endpoint) int64 { return int64(e.Key) }),
		mapColumn(endpoints, func(e *store.Endpoint) int64 { return e.State.Epoch }),
		mapColumn(endpoints, func(e *store.Endpoint) int64 { return int64(e.State.Streak) }),
		mapColumn(endpoints, func(e *store.Endpoint) int64 { return int64(len(e.Dispatch.Claims)) }),
		mapColumn(endpoints, func(e *store.Endpoint) bool { return e.State.Disabled }),
		mapColumn(endpoints, func(e *store.Endpoint) bool { return e.State.Paused }),
		mapColumn(endpoints, func(e *store.Endpoint) bool { return e.Dispatch.Responsive }),
		mapColumn(endpoints, func(e *store.Endpoint) []byte {
			start := len(packed)
			packed = codec.AppendDispatchState(packed, e)
			return packed[start:]
		}),
		mapColumn(endpoints, func(e *store.Endpoint) int64 { return e.WakeAt.UnixMicro() }),
		mapColumn(endpoints, func(e *store.Endpoint) bool { return sqlstore.IsFailing(&e.State) }),
	}
}

// encodeHistoryRows puts the rows that have a final attempt first.
func encodeHistoryRows(rows []sqlstore.HistoryRow) []any {
	deliveries, attempts := make([]*store.Delivery, 0, len(rows)), make([]*store.Attempt, 0, len(rows))
	var withoutAttempt []*store.Delivery
	for _, row := range rows {
		if row.FinalAttempt == nil {
			withoutAttempt = append(withoutAttempt, row.Delivery)
		} else {
			deliveries, attempts = append(deliveries, row.Delivery), append(attempts, row.FinalAttempt)
		}
	}
	deliveries = append(deliveries, withoutAttempt...)
	return slices.Concat(encodeDeliveries(deliveries), []any{
		encodeSeqs(deliveries),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return sqlstore.EncodeStatus(d.State.Status) }),
		mapColumn(deliveries, func(d *store.Delivery) string { return string(d.State.Reason) }),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return d.FinishedAt.UnixMicro() }),
	}, encodeAttemptResults(attempts))
}

func (tx *updateTx) Purge(endpoint store.EndpointKey, maxRows int) (deliveryCount int, err error) {
	return sqlstore.PurgeEndpoint(tx.ctx, historyTx{tx.transaction}, sqlstore.PostgreSQL, endpoint, maxRows)
}
