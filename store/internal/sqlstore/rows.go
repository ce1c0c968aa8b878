// Package sqlstore is what the SQLite and PostgreSQL stores have in common: how records map to
// rows, the migrations' bookkeeping, and the queries that are not on the path of a delivery.
//
// In its SQL, @name stands for one of our tables, and $1 for the first argument.
package sqlstore

import (
	"database/sql"
	"fmt"
	"time"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
)

// Row is a row of a result.
type Row interface {
	Scan(destinations ...any) error
}

// The columns that the functions below read, from @endpoints as e and @events as ev.
const (
	EndpointColumns   = "e.endpoint_key, coalesce(e.id, ''), e.tenant, e.created_at, e.policy, e.settings, e.disabled, e.paused, e.epoch, e.streak, e.dispatch_state"
	SubscriberColumns = "e.endpoint_key, e.tenant, e.id, e.policy, e.disabled, e.epoch"
	// EventHeadColumns are followed by the body, or by NULL.
	EventHeadColumns = "ev.event_key, ev.seq, ev.tenant, ev.id, ev.type, ev.attributes, ev.missed_endpoint_keys, length(ev.body)"
	EventColumns     = EventHeadColumns + ", ev.body"
	auditColumns     = "audit_key, tenant, endpoint_id, action, cause, streak, hook_due_at, hook_attempt_count"
	journalColumns   = "journal_key, tenant, endpoint_id, event_key, endpoint_key, action, detail"
)

// The columns that a DeliveryScanner reads. DeliveryColumns are of a subquery d that selects
// QueueAsDelivery or HistoryAsDelivery, which can also be scanned directly.
const (
	sharedColumns     = "d.endpoint_key, d.event_key, d.seq, d.body_bytes, d.epoch, d.attempt_count, d.last_attempt_at, d.last_status_code, d.imported_id, d.retry_state"
	QueueAsDelivery   = sharedColumns + ", d.due_at, 0 AS status, '' AS reason, CAST(NULL AS bigint) AS finished_at"
	HistoryAsDelivery = sharedColumns + ", CAST(NULL AS bigint) AS due_at, d.status, d.reason, d.finished_at"
	DeliveryColumns   = sharedColumns + ", d.due_at, d.status, d.reason, d.finished_at"
	// LoggedColumns follow DeliveryColumns.
	LoggedColumns = ", ev.tenant, ev.id, ev.type, e.id, e.epoch"
)

// The values of the column status. @history has only the last two.
const (
	Pending = iota
	Succeeded
	Failed
)

// EncodeStatus returns the value of the column status.
func EncodeStatus(status store.Status) int64 {
	switch status {
	case store.StatusSucceeded:
		return Succeeded
	case store.StatusFailed:
		return Failed
	default:
		return Pending
	}
}

// ScanEndpoint reads EndpointColumns, and then any others.
func ScanEndpoint(row Row, others ...any) (endpoint store.Endpoint, err error) {
	var createdAt, streak int64
	var settings string
	var dispatchState []byte
	state := &endpoint.State
	err = row.Scan(append([]any{
		(*int64)(&endpoint.Key), &endpoint.ID, &endpoint.Tenant, &createdAt, &endpoint.Policy, &settings,
		&state.Disabled, &state.Paused, &state.Epoch, &streak, &dispatchState,
	}, others...)...)
	if err != nil {
		return endpoint, err
	}
	endpoint.Created, endpoint.Settings, state.Streak = codec.DecodeTime(createdAt), store.Secret(settings), int(streak)
	err = codec.DecodeDispatchState(&endpoint, dispatchState)
	return endpoint, err
}

// ScanSubscriber reads SubscriberColumns, and then any others.
func ScanSubscriber(row Row, others ...any) (s store.Subscriber, err error) {
	err = row.Scan(append([]any{(*int64)(&s.Key), &s.Tenant, &s.ID, &s.Policy, &s.Disabled, &s.Epoch}, others...)...)
	return s, err
}

// DeliveryScanner reads DeliveryColumns, with few allocations for each row. It is for one goroutine.
type DeliveryScanner struct {
	logged                                          store.LoggedDelivery
	eventKey, retryState                            []byte
	bodyBytes, attemptCount, lastStatusCode, status int64
	lastAttemptAt, dueAt, finishedAt                sql.NullInt64
	importedID                                      sql.NullString
	destinations                                    []any
}

// NewDeliveryScanner returns a scanner.
func NewDeliveryScanner() *DeliveryScanner {
	s := &DeliveryScanner{}
	d := &s.logged
	s.destinations = []any{
		(*int64)(&d.Key.Endpoint), &s.eventKey, &d.Seq, &s.bodyBytes, &d.State.Epoch, &s.attemptCount, &s.lastAttemptAt,
		&s.lastStatusCode, &s.importedID, &s.retryState, &s.dueAt, &s.status, (*string)(&d.State.Reason), &s.finishedAt,
		&d.Tenant, &d.EventID, &d.EventType, &d.EndpointID, &d.EndpointEpoch,
	}
	return s
}

// ScanDelivery reads DeliveryColumns.
func (s *DeliveryScanner) ScanDelivery(row Row) (store.Delivery, error) {
	const loggedColumnCount = 5
	err := s.scanRow(row, s.destinations[:len(s.destinations)-loggedColumnCount])
	return s.logged.Delivery, err
}

// ScanLogged reads DeliveryColumns and LoggedColumns.
func (s *DeliveryScanner) ScanLogged(row Row) (store.LoggedDelivery, error) {
	err := s.scanRow(row, s.destinations)
	return s.logged, err
}

func (s *DeliveryScanner) scanRow(row Row, destinations []any) error {
	if err := row.Scan(destinations...); err != nil {
		return err
	}
	if s.status < Pending || s.status > Failed {
		return fmt.Errorf("a stored delivery has the unknown status %d", s.status)
	}
	d := &s.logged.Delivery
	d.State.Status = [...]store.Status{store.StatusPending, store.StatusSucceeded, store.StatusFailed}[s.status]
	d.BodyBytes, d.State.Attempts, d.State.Due = int(s.bodyBytes), int(s.attemptCount), DecodeNullableTime(s.dueAt)
	d.LastAttemptAt, d.LastStatusCode, d.ImportedID = DecodeNullableTime(s.lastAttemptAt), int(s.lastStatusCode), s.importedID.String
	d.FinishedAt = DecodeNullableTime(s.finishedAt)
	if err := codec.DecodeRetryState(d, s.retryState); err != nil {
		return err
	}
	return DecodeKey(&d.Key.Event, s.eventKey)
}

// ScanEvent reads EventColumns.
func ScanEvent(row Row) (event store.Event, err error) {
	var key, missed []byte
	if err = row.Scan(&key, &event.Seq, &event.Tenant, &event.ID, &event.Type, &event.Attributes, &missed, &event.BodyBytes, &event.Body); err != nil {
		return event, err
	}
	if len(event.Body) == 0 {
		event.Body = nil
	}
	if event.Missed, err = codec.DecodeKeys(missed); err == nil {
		err = DecodeKey(&event.Key, key)
	}
	return event, err
}

func scanAudit(row Row) (entry store.Audit, err error) {
	var key []byte
	var dueAt sql.NullInt64
	if err = row.Scan(&key, &entry.Tenant, &entry.EndpointID, &entry.Action, &entry.Cause, &entry.Streak, &dueAt, &entry.Hook.AttemptCount); err == nil {
		entry.Hook.Due, err = DecodeNullableTime(dueAt), DecodeKey(&entry.Key, key)
	}
	return entry, err
}

func scanJournalEntry(row Row) (entry store.JournalEntry, err error) {
	var eventKey []byte
	err = scanKey(row, &entry.Key, &entry.Tenant, &entry.EndpointID, &eventKey, (*int64)(&entry.Delivery.Endpoint), &entry.Action, &entry.Detail)
	if err != nil {
		return entry, err
	}
	err = DecodeKey(&entry.Delivery.Event, eventKey)
	return entry, err
}

// IsFailing returns the value of the column failing.
func IsFailing(state *store.EndpointState) bool {
	return !state.Disabled && !state.FailingSince.IsZero()
}

// DecodeKey sets key to the value of a key column.
func DecodeKey(key *store.Key, column []byte) error {
	if len(column) != len(key) {
		return fmt.Errorf("a stored key has %d bytes, expected %d", len(column), len(key))
	}
	*key = store.Key(column)
	return nil
}

// EncodeNullableTime returns t as microseconds, or NULL for the zero time.
func EncodeNullableTime(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMicro()
}

// DecodeNullableTime undoes EncodeNullableTime.
func DecodeNullableTime(micros sql.NullInt64) time.Time {
	if !micros.Valid {
		return time.Time{}
	}
	return codec.DecodeTime(micros.Int64)
}

// EnsureNonNil returns bytes that a driver will not write as NULL.
func EnsureNonNil(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}

// AppendRowsTo returns a function that scans each row onto the end of list.
func AppendRowsTo[T any](list *[]T, scan func(Row) (T, error)) func(Row) error {
	return func(row Row) error {
		item, err := scan(row)
		*list = append(*list, item)
		return err
	}
}
