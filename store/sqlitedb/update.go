package sqlitedb

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// AddEndpoint implements store.Store.
func (s *Store) AddEndpoint(ctx context.Context, endpoint store.Endpoint, types []string) (key store.EndpointKey, err error) {
	err = s.connections.withWriteTransaction(ctx, func(c *session) error {
		insert := sqlstore.BuildInsertEndpoint(&endpoint, "nullif($1, 0)")
		if err := c.scan(insert.SQL, insert.Args, (*int64)(&key)); err != nil {
			return err
		}
		if key == 0 {
			return store.ErrConflict
		}
		distinctTypes := slices.Compact(slices.Sorted(slices.Values(types)))
		err := c.execAll(append(sqlstore.BuildSubscribeStatements(key, distinctTypes), sqlstore.BuildVersionChange(endpoint.Tenant)))
		if isUniqueViolation(err) {
			return newIncompleteRestoreError("hookretry_subscriptions has rows of an endpoint that is not in hookretry_endpoints")
		}
		return err
	})
	return key, err
}

// ListWakeups implements store.Store.
func (s *Store) ListWakeups(ctx context.Context, query store.WakeupQuery) (due []store.Wakeup, next time.Time, err error) {
	afterUntil := query.Until.UnixMicro() + 1
	err = s.connections.withShortRead(ctx, func(c *session) (err error) {
		due, next, err = c.scanWakeups(min(query.From.UnixMicro(), afterUntil), afterUntil, query.Limit)
		if err == nil && !next.IsZero() && next.UnixMicro() < afterUntil {
			_, next, err = c.scanWakeups(afterUntil, afterUntil, 0)
		}
		return err
	})
	return due, next, err
}

// scanWakeups returns up to limit wakeups from start and before end, and the time of the one that follows.
func (c *session) scanWakeups(start, end int64, limit int) (due []store.Wakeup, next time.Time, err error) {
	const query = `SELECT w.endpoint_key, w.wake_at, e.tenant FROM @endpoint_wakeups w CROSS JOIN @endpoints e
		WHERE w.wake_at >= ? AND e.endpoint_key = w.endpoint_key ORDER BY w.wake_at, w.endpoint_key`
	var wakeup store.Wakeup
	var wakeAt int64
	destinations := []any{(*int64)(&wakeup.Endpoint), &wakeAt, &wakeup.Tenant}
	err = c.query(query, []any{start}, func(row sqlstore.Row) error {
		if err := row.Scan(destinations...); err != nil {
			return err
		}
		wakeup.At = codec.DecodeTime(wakeAt)
		if wakeAt >= end || len(due) == limit {
			next = wakeup.At
			return errStopIteration
		}
		due = append(due, wakeup)
		return nil
	})
	return due, next, err
}

// Update implements store.Store. The file's write lock is the lock of every endpoint.
func (s *Store) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	var loads []eventLoad
	err := s.connections.withWriteTransaction(ctx, func(c *session) error {
		locked, err := c.readEndpoints(slices.Concat(selection.Keys, selection.OptionalKeys))
		if err != nil {
			return err
		}
		t := newTx(c, locked)
		if err := decide(t, locked); err != nil {
			return err
		}
		loads = t.loads
		return t.finishWrites()
	})
	for i := 0; err == nil && i < len(loads); i++ {
		err = s.loadEvents(ctx, loads[i])
	}
	return err
}

func (c *session) readEndpoints(keys []store.EndpointKey) ([]store.Endpoint, error) {
	args := make([]any, len(keys))
	endpoints := make([]store.Endpoint, 0, len(keys))
	for i, key := range keys {
		args[i] = int64(key)
	}
	var wakeAt sql.NullInt64
	err := c.queryBatch(batch{
		`SELECT ` + sqlstore.EndpointColumns + `, w.wake_at FROM (VALUES `, "(?)",
		`) CROSS JOIN @endpoints e ON e.endpoint_key = column1 LEFT JOIN @endpoint_wakeups w ON w.endpoint_key = column1`,
	}, args, func(row sqlstore.Row) error {
		endpoint, err := sqlstore.ScanEndpoint(row, &wakeAt)
		endpoint.WakeAt = sqlstore.DecodeNullableTime(wakeAt)
		endpoints = append(endpoints, endpoint)
		return err
	})
	return endpoints, err
}

// eventLoad is a call of Tx.LoadEvents, with its keys as arguments of a statement.
type eventLoad struct {
	keys    []any
	receive func(store.Event)
}

func (s *Store) loadEvents(ctx context.Context, load eventLoad) error {
	events := make([]store.Event, 0, len(load.keys))
	var event store.Event
	var key sql.RawBytes
	destinations := []any{&key, &event.ID, &event.Type, &event.Attributes, &event.Body}
	err := s.connections.withShortRead(ctx, func(c *session) error {
		events = events[:0]
		query := batch{`SELECT event_key, id, type, attributes, body FROM (VALUES `, "(?)", `) CROSS JOIN @events ON event_key = column1`}
		return c.queryBatch(query, load.keys, func(row sqlstore.Row) error {
			if err := row.Scan(destinations...); err != nil {
				return err
			}
			event.BodyBytes = len(event.Body)
			err := sqlstore.DecodeKey(&event.Key, key)
			events = append(events, event)
			return err
		})
	})
	for i := 0; err == nil && i < len(events); i++ {
		load.receive(events[i])
	}
	return err
}
