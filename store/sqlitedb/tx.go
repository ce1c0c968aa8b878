package sqlitedb

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// tx implements store.Tx.
type tx struct {
	session  *session
	scanner  *sqlstore.DeliveryScanner
	versions sqlstore.VersionTracker
	// wakeTimes has an entry for each locked endpoint.
	wakeTimes map[store.EndpointKey]wakeTimeChange
	loads     []eventLoad
	// writeErr prevents the commit of a Write that failed part of the way.
	writeErr error
}

type wakeTimeChange struct{ stored, next time.Time }

func newTx(c *session, locked []store.Endpoint) *tx {
	t := &tx{
		session: c, scanner: sqlstore.NewDeliveryScanner(), versions: sqlstore.NewVersionTracker(locked),
		wakeTimes: make(map[store.EndpointKey]wakeTimeChange, len(locked)),
	}
	for i := range locked {
		t.wakeTimes[locked[i].Key] = wakeTimeChange{stored: locked[i].WakeAt}
	}
	return t
}

// ReadQueues stops each query itself, because SQLite prepares a statement again for each value of a
// parameter in LIMIT.
func (t *tx) ReadQueues(reads []store.QueueRead) ([][]store.Delivery, error) {
	const selectQueue = `SELECT ` + sqlstore.QueueAsDelivery + ` FROM @queue d INDEXED BY @queue_by_due WHERE endpoint_key = ? AND `
	queues := make([][]store.Delivery, len(reads))
	for i, read := range reads {
		query := selectQueue + `epoch < ?`
		args := []any{int64(read.Endpoint), read.Epoch}
		if !read.Stale {
			query = selectQueue + `epoch = ? AND (due_at, seq) >= (?, ?) ORDER BY due_at, seq`
			args = append(args, read.From.Due.UnixMicro(), read.From.Seq)
		}
		err := t.session.query(query, args, func(row sqlstore.Row) error {
			delivery, err := t.scanner.ScanDelivery(row)
			queues[i] = append(queues[i], delivery)
			if err == nil && (len(queues[i]) >= read.Limit || (!read.Stale && delivery.State.Due.After(read.Until))) {
				return errStopIteration
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return queues, nil
}

func (t *tx) GetDeliveries(keys []store.DeliveryKey) ([]store.Delivery, error) {
	const matchKey = ` d ON d.event_key = column1 AND d.endpoint_key = column2`
	args := make([]any, 0, 2*len(keys))
	found := make([]store.Delivery, 0, len(keys))
	for i := range keys {
		args = append(args, keys[i].Event[:], int64(keys[i].Endpoint))
	}
	appendRow := sqlstore.AppendRowsTo(&found, t.scanner.ScanDelivery)
	err := t.session.queryBatch(batch{`SELECT ` + sqlstore.QueueAsDelivery + ` FROM (VALUES `, "(?,?)", `) CROSS JOIN @queue` + matchKey}, args, appendRow)
	if err == nil && len(found) < len(keys) {
		err = t.session.queryBatch(batch{
			`SELECT ` + sqlstore.HistoryAsDelivery + ` FROM (VALUES `, "(?,?)", `) CROSS JOIN @history` + matchKey + ` AND d.status IN (1, 2)`,
		}, args, appendRow)
	}
	return found, err
}

func (t *tx) GetEvents(keys []store.Key) (found []store.Event, err error) {
	query := batch{`SELECT ` + sqlstore.EventHeadColumns + `, NULL FROM (VALUES `, "(?)", `) CROSS JOIN @events ev ON ev.event_key = column1`}
	err = t.session.queryBatch(query, listKeyArguments(keys), sqlstore.AppendRowsTo(&found, sqlstore.ScanEvent))
	return found, err
}

func (t *tx) LoadEvents(keys []store.Key, receive func(store.Event)) {
	if len(keys) > 0 {
		t.loads = append(t.loads, eventLoad{listKeyArguments(slices.Clone(keys)), receive})
	}
}

func listKeyArguments(keys []store.Key) []any {
	args := make([]any, len(keys))
	for i := range keys {
		args[i] = keys[i][:]
	}
	return args
}

func (t *tx) Write(changes store.Changes) error {
	t.versions.TrackChanges(&changes)
	err := t.updateEndpoints(changes.Endpoints)
	if err == nil {
		err = t.session.writeDeliveries(sqlstore.PlanDeliveryWrites(&changes))
	}
	if err == nil {
		err = t.session.execAll(sqlstore.BuildUnbatchedStatements(&changes))
	}
	t.writeErr = errors.Join(t.writeErr, err)
	return err
}

func (t *tx) updateEndpoints(endpoints []store.Endpoint) error {
	var dispatchState []byte
	for i := range endpoints {
		endpoint := &endpoints[i]
		state := &endpoint.State
		t.wakeTimes[endpoint.Key] = wakeTimeChange{t.wakeTimes[endpoint.Key].stored, endpoint.WakeAt}
		dispatchState = codec.AppendDispatchState(dispatchState[:0], endpoint)
		_, err := t.session.exec(
			`UPDATE @endpoints SET responsive = ?, disabled = ?, paused = ?, failing = ?, epoch = ?, streak = ?, in_flight = ?, dispatch_state = ? WHERE endpoint_key = ?`,
			endpoint.Dispatch.Responsive, state.Disabled, state.Paused, sqlstore.IsFailing(state), state.Epoch, int64(state.Streak), int64(len(endpoint.Dispatch.Claims)),
			dispatchState, int64(endpoint.Key))
		if err != nil {
			return err
		}
	}
	return nil
}

// finishWrites stores the wake times and the tenant versions that have changed.
func (t *tx) finishWrites() error {
	if t.writeErr != nil {
		return t.writeErr
	}
	var replaced []any
	for key, change := range t.wakeTimes {
		switch {
		case change.next.Equal(change.stored):
		case !change.next.IsZero():
			replaced = append(replaced, int64(key), change.next.UnixMicro())
		default:
			if _, err := t.session.exec(`DELETE FROM @endpoint_wakeups WHERE endpoint_key = ?`, int64(key)); err != nil {
				return err
			}
		}
	}
	if err := t.session.execBatch(batch{prefix: `REPLACE INTO @endpoint_wakeups VALUES `, row: "(?,?)"}, replaced); err != nil {
		return err
	}
	return t.session.execAll(t.versions.BuildStatements())
}

// Purge ignores the context of Update, as the other methods of tx do.
func (t *tx) Purge(endpoint store.EndpointKey, maxRows int) (deliveryCount int, err error) {
	return sqlstore.PurgeEndpoint(context.Background(), historyTx{t.session}, sqlstore.SQLite, endpoint, maxRows)
}
