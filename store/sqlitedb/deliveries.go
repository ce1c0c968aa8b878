package sqlitedb

import (
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

const (
	// The columns of a new delivery in @queue, and of one in @history whose final attempt succeeded.
	// The others have defaults, which saves binding them for most rows.
	shortQueueColumns   = "event_key, endpoint_key, seq, epoch, due_at, body_bytes"
	shortHistoryColumns = "status, event_key, endpoint_key, seq, epoch, body_bytes, attempt_count, last_attempt_at, last_status_code, " +
		"attempt_seq, attempt_number, duration_ns, response, attributes, finished_at"
)

// queueRows collects the arguments of inserts into @queue.
type queueRows struct{ short, full []any }

func (r *queueRows) addDelivery(d *store.Delivery, seq int64) {
	values := [...]any{d.Key.Event[:], int64(d.Key.Endpoint), seq, d.State.Epoch, d.State.Due.UnixMicro(), int64(d.BodyBytes)}
	retryState := codec.AppendRetryState([]byte{}, d)
	if d.State.Attempts == 0 && d.LastAttemptAt.IsZero() && d.LastStatusCode == 0 && d.ImportedID == "" && len(retryState) == 0 {
		r.short = append(r.short, values[:]...)
		return
	}
	r.full = append(append(r.full, values[:]...),
		int64(d.State.Attempts), sqlstore.EncodeNullableTime(d.LastAttemptAt), int64(d.LastStatusCode), d.ImportedID, retryState)
}

func (c *session) insertQueueRows(rows queueRows) error {
	const insert = `INSERT OR FAIL INTO @queue (` + shortQueueColumns
	if err := c.execBatch(batch{prefix: insert + `) VALUES `, row: "(?,?,?,?,?,?)"}, rows.short); err != nil {
		return err
	}
	return c.execBatch(batch{
		prefix: insert + `, attempt_count, last_attempt_at, last_status_code, imported_id, retry_state) VALUES `, row: "(?,?,?,?,?,?,?,?,?,nullif(?,''),?)",
	}, rows.full)
}

func (c *session) insertHistoryRows(rows []sqlstore.HistoryRow) error {
	var short, full []any
	for _, row := range rows {
		d := row.Delivery
		attempt := row.FinalAttempt
		var attemptSeq any
		if attempt != nil {
			attemptSeq = attempt.Seq
		} else {
			attempt = &store.Attempt{}
		}
		values := [...]any{
			sqlstore.EncodeStatus(d.State.Status), d.Key.Event[:], int64(d.Key.Endpoint), d.Seq, d.State.Epoch, int64(d.BodyBytes), int64(d.State.Attempts),
			sqlstore.EncodeNullableTime(d.LastAttemptAt), int64(d.LastStatusCode),
			attemptSeq, int64(attempt.Number), int64(attempt.Duration), sqlstore.EnsureNonNil(attempt.Response), attempt.Attributes,
			sqlstore.EncodeNullableTime(d.FinishedAt),
		}
		retryState := codec.AppendRetryState([]byte{}, d)
		if d.State.Reason == "" && d.ImportedID == "" && len(retryState) == 0 && attempt.Kind == "" && attempt.Error == "" {
			short = append(short, values[:]...)
		} else {
			full = append(append(full, values[:]...), string(d.State.Reason), d.ImportedID, retryState, attempt.Kind, attempt.Error)
		}
	}
	const insert = `INSERT OR FAIL INTO @history (` + shortHistoryColumns
	const shortRow = "(?,?,?,?,?,?,?,?,?,?,?,?,?,?,?"
	if err := c.execBatch(batch{prefix: insert + `) VALUES `, row: shortRow + ")"}, short); err != nil {
		return err
	}
	return c.execBatch(batch{prefix: insert + `, reason, imported_id, retry_state, kind, error) VALUES `, row: shortRow + ",?,nullif(?,''),?,?,?)"}, full)
}

func (c *session) writeDeliveries(writes sqlstore.DeliveryWrites) error {
	if err := c.execAll(writes.Reopen); err != nil {
		return err
	}
	for _, d := range writes.QueueDeletes {
		if _, err := c.exec(`DELETE FROM @queue WHERE event_key = ? AND endpoint_key = ?`, d.Key.Event[:], int64(d.Key.Endpoint)); err != nil {
			return err
		}
	}
	for _, d := range writes.QueueUpdates {
		const update = `UPDATE @queue SET epoch = ?, due_at = ?, attempt_count = ?, last_attempt_at = ?, last_status_code = ?, retry_state = ?
			WHERE event_key = ? AND endpoint_key = ?`
		_, err := c.exec(update, d.State.Epoch, d.State.Due.UnixMicro(), int64(d.State.Attempts), sqlstore.EncodeNullableTime(d.LastAttemptAt),
			int64(d.LastStatusCode), codec.AppendRetryState([]byte{}, d), d.Key.Event[:], int64(d.Key.Endpoint))
		if err != nil {
			return err
		}
	}
	var rows queueRows
	for _, d := range writes.QueueInserts {
		rows.addDelivery(d, d.Seq)
	}
	if err := c.insertQueueRows(rows); err != nil {
		return err
	}
	if err := c.insertHistoryRows(writes.HistoryInserts); err != nil {
		return err
	}
	var attemptValues []any
	for _, attempt := range writes.AttemptInserts {
		attemptValues = append(attemptValues, sqlstore.ListAttemptValues(attempt)...)
	}
	insertAttempts := batch{prefix: `INSERT OR FAIL INTO @attempts (` + sqlstore.AttemptColumns + `) VALUES `, row: "(?,?,?,?,?,?,?,?,?,?,?,?)"}
	if err := c.execBatch(insertAttempts, attemptValues); err != nil {
		return err
	}
	return c.execAll(writes.Late)
}
