package postgres

import (
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// A statement that writes many rows takes an array for each column, so that it is prepared once. No
// array is nil, which would be NULL, and none has a NULL: SQL maps the zero time and "" to it.

// zeroTimeMicros is codec.ZeroTimeMicros.
const zeroTimeMicros = "-62135596800000000"

// mapColumn returns getValue of each record.
func mapColumn[Record, Value any](records []Record, getValue func(Record) Value) []Value {
	values := make([]Value, len(records))
	for i, record := range records {
		values[i] = getValue(record)
	}
	return values
}

func encodeEventKeys(keys []store.Key) [][]byte {
	values := make([][]byte, len(keys))
	for i := range keys {
		values[i] = keys[i][:]
	}
	return values
}

func encodeEndpointKeys(keys []store.EndpointKey) []int64 {
	return mapColumn(keys, func(key store.EndpointKey) int64 { return int64(key) })
}

// encodeDeliveryKeys returns the arrays of event_key and endpoint_key.
func encodeDeliveryKeys(deliveries []*store.Delivery) []any {
	return []any{
		mapColumn(deliveries, func(d *store.Delivery) []byte { return d.Key.Event[:] }),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return int64(d.Key.Endpoint) }),
	}
}

// deliveryColumns are those that @queue and @history share, but for seq. deliveryValues yields them
// from the arrays of encodeDeliveries.
const (
	deliveryColumns = `event_key, endpoint_key, epoch, body_bytes, attempt_count, last_attempt_at, last_status_code, imported_id, retry_state`
	deliveryValues  = `unnest($1::bytea[]), unnest($2::bigint[]), unnest($3::bigint[]), unnest($4::bigint[]), unnest($5::bigint[]),
		nullif(unnest($6::bigint[]), ` + zeroTimeMicros + `), unnest($7::bigint[]), nullif(unnest($8::text[]), ''), unnest($9::bytea[])`
	queueColumns = deliveryColumns + `, due_at, seq`
)

// encodeDeliveries returns the arguments $1 to $9.
func encodeDeliveries(deliveries []*store.Delivery) []any {
	packed := []byte{}
	return append(encodeDeliveryKeys(deliveries),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return d.State.Epoch }),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return int64(d.BodyBytes) }),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return int64(d.State.Attempts) }),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return d.LastAttemptAt.UnixMicro() }),
		mapColumn(deliveries, func(d *store.Delivery) int64 { return int64(d.LastStatusCode) }),
		mapColumn(deliveries, func(d *store.Delivery) string { return d.ImportedID }),
		mapColumn(deliveries, func(d *store.Delivery) []byte {
			packed = codec.AppendRetryState(packed[len(packed):], d)
			return packed
		}))
}

// encodeQueueRows returns the arguments $1 to $10: those of encodeDeliveries, and due_at.
func encodeQueueRows(deliveries []*store.Delivery) []any {
	return append(encodeDeliveries(deliveries), mapColumn(deliveries, func(d *store.Delivery) int64 { return d.State.Due.UnixMicro() }))
}

func encodeSeqs(deliveries []*store.Delivery) []int64 {
	return mapColumn(deliveries, func(d *store.Delivery) int64 { return d.Seq })
}

// encodeAttemptResults returns the arrays of seq, number, duration_ns, kind, error, response and attributes.
func encodeAttemptResults(attempts []*store.Attempt) []any {
	return []any{
		mapColumn(attempts, func(a *store.Attempt) int64 { return a.Seq }),
		mapColumn(attempts, func(a *store.Attempt) int64 { return int64(a.Number) }),
		mapColumn(attempts, func(a *store.Attempt) int64 { return int64(a.Duration) }),
		mapColumn(attempts, func(a *store.Attempt) string { return a.Kind }),
		mapColumn(attempts, func(a *store.Attempt) string { return a.Error }),
		mapColumn(attempts, func(a *store.Attempt) []byte { return sqlstore.EnsureNonNil(a.Response) }),
		mapColumn(attempts, func(a *store.Attempt) string { return a.Attributes }),
	}
}

// encodeWakeups returns the arrays of endpoint_key and wake_at.
func encodeWakeups(publications []store.Publication) []any {
	endpointKeys, dueTimes := sqlstore.FindEarliestDueTimes(publications)
	if endpointKeys == nil {
		return []any{[]int64{}, []int64{}}
	}
	return []any{endpointKeys, dueTimes}
}
