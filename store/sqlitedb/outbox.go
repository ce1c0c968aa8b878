package sqlitedb

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// Lookup implements store.Outbox.
func (s *Store) Lookup(ctx context.Context, query store.LookupQuery) (result store.LookupResult, err error) {
	err = s.connections.withShortRead(ctx, func(c *session) error {
		return c.withSnapshot(func(c *session) (err error) {
			result, err = c.runLookup(query)
			return err
		})
	})
	return result, err
}

// Append implements store.Outbox.
func (s *Store) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	return s.connections.withWriteTransaction(ctx, func(c *session) error { return c.appendPublications(publications, expectedVersions) })
}

// Tx binds publishing to the application's transaction on the same file, for Engine.WithTx.
//
// Open the application's sql.DB with "_txlock=immediate", as for any SQLite file with two writers.
// While tx is open it holds the file's only write lock, so engine calls that write outside tx wait
// for it. If MaxOpenConns is 1, so do those that read.
func (s *Store) Tx(tx *sql.Tx) store.Outbox { return txOutbox{tx} }

// txOutbox publishes in the application's transaction.
type txOutbox struct{ tx *sql.Tx }

// withWriteLock takes the lock before call reads, because a transaction that has read cannot wait for it.
func (o txOutbox) withWriteLock(ctx context.Context, call func(*session) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := newSession(o.tx)
	err := c.execScript(`DELETE FROM @schema WHERE 0`)
	if err == nil {
		err = call(c)
	}
	return errors.Join(err, c.closeStatements())
}

func (o txOutbox) Lookup(ctx context.Context, query store.LookupQuery) (result store.LookupResult, err error) {
	err = o.withWriteLock(ctx, func(c *session) (err error) {
		result, err = c.runLookup(query)
		return err
	})
	return result, err
}

func (o txOutbox) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	return o.withWriteLock(ctx, func(c *session) error {
		if err := c.execScript("SAVEPOINT hookretry"); err != nil {
			return err
		}
		if err := c.appendPublications(publications, expectedVersions); err != nil {
			return errors.Join(err, c.execScript("ROLLBACK TO hookretry; RELEASE hookretry"))
		}
		return c.execScript("RELEASE hookretry")
	})
}

func (c *session) runLookup(query store.LookupQuery) (result store.LookupResult, err error) {
	result.Subscribers, result.Versions = make([][]store.Subscriber, len(query.Topics)), map[string]int64{}
	scanSubscriber := func(row sqlstore.Row) (store.Subscriber, error) { return sqlstore.ScanSubscriber(row) }
	for i, topic := range query.Topics {
		const byTopic = `SELECT ` + sqlstore.SubscriberColumns + ` FROM @subscriptions s CROSS JOIN @endpoints e
			WHERE s.tenant = ? AND s.type = ? AND e.endpoint_key = s.endpoint_key`
		result.Versions[topic.Tenant] = 0
		if err := c.query(byTopic, []any{topic.Tenant, topic.Type}, sqlstore.AppendRowsTo(&result.Subscribers[i], scanSubscriber)); err != nil {
			return result, err
		}
	}
	for _, name := range query.Endpoints {
		const byName = `SELECT ` + sqlstore.SubscriberColumns + ` FROM @endpoints e WHERE e.id = ? AND +e.tenant = ?`
		result.Versions[name.Tenant] = 0
		if err := c.query(byName, []any{name.ID, name.Tenant}, sqlstore.AppendRowsTo(&result.Endpoints, scanSubscriber)); err != nil {
			return result, err
		}
	}
	for tenant := range result.Versions {
		var version int64
		if err := c.scan(`SELECT version FROM @tenants WHERE tenant = ?`, []any{tenant}, &version); err != nil {
			return result, err
		}
		result.Versions[tenant] = version
	}
	result.Events, result.Deliveries, err = c.findEvents(query.Events)
	return result, err
}

func (c *session) findEvents(names []store.Name) (events []store.Event, deliveries []store.LoggedDelivery, err error) {
	if len(names) == 0 {
		return nil, nil, nil
	}
	query := sqlstore.BuildEventByName(sqlstore.EventColumns, "$1", "$2", "$3")
	for i := 0; err == nil && i < len(names); i++ {
		args := []any{names[i].Tenant, names[i].ID, sqlstore.EncodeGeneratedKey(names[i].ID)}
		err = c.query(query, args, sqlstore.AppendRowsTo(&events, sqlstore.ScanEvent))
	}
	query, scanner := sqlstore.BuildEventDeliveries("$1"), sqlstore.NewDeliveryScanner()
	for i := 0; err == nil && i < len(events); i++ {
		err = c.query(query, []any{events[i].Key[:]}, sqlstore.AppendRowsTo(&deliveries, scanner.ScanLogged))
	}
	return events, deliveries, err
}

func (c *session) appendPublications(publications []store.Publication, expectedVersions []store.TenantVersion) error {
	if err := c.requireVersions(expectedVersions); err != nil {
		return err
	}
	firstSeq, err := c.insertEvents(publications)
	if err != nil {
		return err
	}
	var rows queueRows
	for i := range publications {
		for j := range publications[i].Deliveries {
			rows.addDelivery(&publications[i].Deliveries[j], firstSeq+int64(i))
		}
	}
	if err := c.insertQueueRows(rows); isUniqueViolation(err) {
		return newIncompleteRestoreError("hookretry_queue already has a delivery of an event that is not in hookretry_events")
	} else if err != nil {
		return err
	}
	endpoints, dueTimes := sqlstore.FindEarliestDueTimes(publications)
	args := make([]any, 0, 2*len(endpoints))
	for i := range endpoints {
		args = append(args, endpoints[i], dueTimes[i])
	}
	return c.execBatch(batch{
		`INSERT OR FAIL INTO @endpoint_wakeups VALUES `, "(?,?)",
		` ON CONFLICT (endpoint_key) DO UPDATE SET wake_at = excluded.wake_at WHERE excluded.wake_at < wake_at`,
	}, args)
}

func (c *session) requireVersions(expectedVersions []store.TenantVersion) error {
	args := make([]any, 0, 2*len(expectedVersions))
	for _, expected := range expectedVersions {
		args = append(args, expected.Tenant, expected.Version)
	}
	return c.queryBatch(batch{`SELECT 1 FROM (VALUES `, "(?,?)", `) LEFT JOIN @tenants ON tenant = column1 WHERE coalesce(version, 0) <> column2`},
		args, func(sqlstore.Row) error { return store.ErrStaleVersion })
}

// insertEvents gives the events consecutive values of seq, and returns the first.
func (c *session) insertEvents(publications []store.Publication) (firstSeq int64, err error) {
	insert := batch{prefix: `INSERT OR FAIL INTO @events (event_key, tenant, id, id_generated, type, attributes, missed_endpoint_keys, body) VALUES `, row: "(?,?,?,?,?,?,?,?)"}
	args := make([]any, 0, strings.Count(insert.row, "?")*len(publications))
	var namedKeys []any // The key and the tenant, for each id that has the generated form of another key.
	for i := range publications {
		event := &publications[i].Event
		generated := ids.IsGeneratedEventID(event.ID, event.Key)
		args = append(args, event.Key[:], event.Tenant, event.ID, generated, event.Type, event.Attributes, codec.EncodeKeys(event.Missed), sqlstore.EnsureNonNil(event.Body))
		if generated {
			continue
		}
		if key := sqlstore.EncodeGeneratedKey(event.ID); len(key) > 0 {
			namedKeys = append(namedKeys, key, event.Tenant)
		}
	}
	var lastSeq int64
	err = c.forEachChunk(insert, args, func(stmt *sql.Stmt, chunk []any) error {
		result, err := stmt.ExecContext(context.Background(), chunk...)
		if err == nil {
			lastSeq, err = result.LastInsertId()
		}
		return err
	})
	if isUniqueViolation(err) {
		return 0, store.ErrConflict
	}
	if err != nil {
		return 0, err
	}
	firstSeq = lastSeq - int64(len(publications)) + 1
	return firstSeq, c.requireUnusedGeneratedIDs(namedKeys)
}

// requireUnusedGeneratedIDs finds the conflicts that the index of ids cannot, since it has no generated id.
func (c *session) requireUnusedGeneratedIDs(namedKeys []any) error {
	return c.queryBatch(batch{`SELECT 1 FROM (VALUES `, "(?,?)", `) CROSS JOIN @events WHERE event_key = column1 AND +tenant = column2 AND id_generated`},
		namedKeys, func(sqlstore.Row) error { return store.ErrConflict })
}
