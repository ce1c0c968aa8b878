package postgres

import (
	"math"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

const (
	selectFromQueue = `SELECT * FROM @queue WHERE endpoint_key = r.endpoint_key AND `
	// readCurrent has two index ranges: the deliveries that are due, and the first one after them.
	readCurrent = `SELECT ` + sqlstore.QueueAsDelivery + `
		FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[]) r(endpoint_key, epoch, row_limit, due_at, seq, until), LATERAL (
			(` + selectFromQueue + `epoch = r.epoch AND (due_at, seq) >= (r.due_at, r.seq) AND due_at <= r.until ORDER BY due_at, seq LIMIT r.row_limit) UNION ALL
			(` + selectFromQueue + `epoch = r.epoch AND (due_at, seq) >= (greatest(r.due_at, r.until + 1), CASE WHEN r.due_at > r.until THEN r.seq ELSE 0 END)
				ORDER BY due_at, seq LIMIT 1)
			LIMIT r.row_limit) d`
	readStale = `SELECT ` + sqlstore.QueueAsDelivery + ` FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) r(endpoint_key, epoch, row_limit),
		LATERAL (` + selectFromQueue + `epoch < r.epoch ORDER BY epoch, due_at, seq LIMIT r.row_limit) d`
)

func (tx *updateTx) ReadQueues(reads []store.QueueRead) ([][]store.Delivery, error) {
	queues := make([][]store.Delivery, len(reads))
	var statements []statement
	for _, isStale := range []bool{false, true} {
		selected, queueIndexes := make([]*store.QueueRead, 0, len(reads)), map[store.EndpointKey]int{}
		for i := range reads {
			if reads[i].Stale == isStale {
				selected, queueIndexes[reads[i].Endpoint] = append(selected, &reads[i]), i
			}
		}
		if len(selected) == 0 {
			continue
		}
		query, args := readStale, []any{
			mapColumn(selected, func(r *store.QueueRead) int64 { return int64(r.Endpoint) }),
			mapColumn(selected, func(r *store.QueueRead) int64 { return r.Epoch }),
			mapColumn(selected, func(r *store.QueueRead) int64 { return int64(r.Limit) }),
		}
		if !isStale {
			query, args = readCurrent, append(args,
				mapColumn(selected, func(r *store.QueueRead) int64 { return r.From.Due.UnixMicro() }),
				mapColumn(selected, func(r *store.QueueRead) int64 { return r.From.Seq }),
				mapColumn(selected, func(r *store.QueueRead) int64 { return min(r.Until.UnixMicro(), math.MaxInt64-1) }))
		}
		statements = append(statements, newQuery(func(row sqlstore.Row) error {
			delivery, err := tx.scanner.ScanDelivery(row)
			index := queueIndexes[delivery.Key.Endpoint]
			queues[index] = append(queues[index], delivery)
			return err
		}, query, args...))
	}
	return queues, tx.runQueries(statements...)
}

// runQueries runs the buffered writes and then queries. With no queries, it takes no round trip.
func (tx *updateTx) runQueries(queries ...statement) error {
	if len(queries) == 0 {
		return nil
	}
	return tx.transaction.flush(tx.ctx, queries...)
}

// matchQueueRow follows "FROM @queue d" to find the row with the key in k. With plain equalities, a
// plan that was made for an empty queue can take the index of due times, and then scans all of the
// endpoint's rows for each key. That index cannot serve this ORDER BY.
const matchQueueRow = ` WHERE (d.event_key, d.endpoint_key) BETWEEN (k.event_key, k.endpoint_key) AND (k.event_key, k.endpoint_key)
	AND d.event_key <= k.event_key ORDER BY d.event_key, d.endpoint_key LIMIT 1`

// pinEvents keeps Prune from removing the events in $1 until the transaction ends.
const pinEvents = `SELECT count(*) FROM (SELECT FROM @events WHERE event_key = ANY($1::bytea[]) ORDER BY event_key FOR KEY SHARE) pinned`

func (tx *updateTx) GetDeliveries(keys []store.DeliveryKey) (found []store.Delivery, err error) {
	const query = `SELECT d.* FROM unnest($1::bytea[], $2::bigint[]) k(event_key, endpoint_key), LATERAL (
		(SELECT ` + sqlstore.QueueAsDelivery + ` FROM @queue d` + matchQueueRow + `) UNION ALL
		SELECT d.* FROM (VALUES (1), (2)) s(status), LATERAL (SELECT ` + sqlstore.HistoryAsDelivery + ` FROM @history d
			WHERE status = s.status AND event_key = k.event_key AND endpoint_key = k.endpoint_key OFFSET 0) d
		LIMIT 1) d`
	if len(keys) == 0 {
		return nil, nil
	}
	eventKeys, endpointKeys := make([][]byte, len(keys)), make([]int64, len(keys))
	for i := range keys {
		eventKeys[i], endpointKeys[i] = keys[i].Event[:], int64(keys[i].Endpoint)
	}
	tx.transaction.queueStatement(pinEvents, eventKeys)
	err = tx.runQueries(newQuery(sqlstore.AppendRowsTo(&found, tx.scanner.ScanDelivery), query, eventKeys, endpointKeys))
	return found, err
}

func (tx *updateTx) GetEvents(keys []store.Key) (found []store.Event, err error) {
	const query = `SELECT ` + sqlstore.EventHeadColumns + `, NULL::bytea FROM @events ev WHERE event_key = ANY($1::bytea[])`
	if len(keys) == 0 {
		return nil, nil
	}
	err = tx.runQueries(newQuery(sqlstore.AppendRowsTo(&found, sqlstore.ScanEvent), query, encodeEventKeys(keys)))
	return found, err
}

// LoadEvents reads after the commit, so the transfer of bodies holds no lock.
func (tx *updateTx) LoadEvents(keys []store.Key, receive func(store.Event)) {
	if len(keys) == 0 {
		return
	}
	t := tx.transaction
	if len(t.afterCommit) == 0 {
		t.afterCommit = append(t.afterCommit, statement{sql: useGenericPlans})
	}
	var event store.Event
	var key pgtype.DriverBytes
	destinations := []any{&key, &event.ID, &event.Type, &event.Attributes, &event.Body}
	t.afterCommit = append(t.afterCommit, newQuery(func(row sqlstore.Row) error {
		if err := row.Scan(destinations...); err != nil {
			return err
		}
		if err := sqlstore.DecodeKey(&event.Key, key); err != nil {
			return err
		}
		event.BodyBytes = len(event.Body)
		receive(event)
		return nil
	}, `SELECT event_key, id, type, attributes, body FROM @events WHERE event_key = ANY($1::bytea[])`, encodeEventKeys(slices.Clone(keys))))
}
