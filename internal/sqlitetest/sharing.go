package sqlitetest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/sqlitedb"
)

func requireRejection(t *testing.T, cfg sqlitedb.Config, expected string) {
	t.Helper()
	if _, err := sqlitedb.New(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("New returned %v, expected an error containing %q", err, expected)
	}
}

func testRejectsUnsafePragmas(t *testing.T, d Driver) {
	for override, expected := range map[string]string{
		"journal_mode=DELETE": "journal_mode is delete", "journal_mode=MEMORY": "journal_mode is memory", "journal_mode=OFF": "journal_mode is off",
		"synchronous=OFF": "synchronous is OFF", "busy_timeout=0": "busy_timeout is 0",
	} {
		db := d.OpenDB(t, NewPath(t), override)
		requireRejection(t, sqlitedb.Config{DB: db}, expected)
		RequireEqual(t, "tables after "+override, QueryValue[int](t, db, "SELECT count(*) FROM sqlite_schema"), 0)
	}
	requireRejection(t, sqlitedb.Config{DB: d.OpenDB(t, ":memory:")}, "must be a file")
	requireRejection(t, sqlitedb.Config{DB: d.OpenDB(t, ":memory:"), Dedicated: true}, "must be a file")
	requireRejection(t, sqlitedb.Config{}, "DB is nil")

	single := d.OpenDB(t, NewPath(t), "busy_timeout=0")
	single.SetMaxOpenConns(1)
	NewStore(t, sqlitedb.Config{DB: single})
}

func testNoMigrateAcceptsOnlyExportedMigration(t *testing.T, d Driver) {
	db := d.OpenDB(t, NewPath(t))
	requireRejection(t, sqlitedb.Config{DB: db, NoMigrate: true}, "no hookretry tables")
	Must(db.ExecContext(t.Context(), Must(sqlitedb.Migrations(0))))
	NewEngine(t, hookretry.Config{Store: NewStore(t, sqlitedb.Config{DB: db, NoMigrate: true})})
}

// The temporary trigger records the pragma during the store's transaction, and exists only as long
// as the application's connection does.
func testSyncsCommitsAndRestoresPragmas(t *testing.T, d Driver) {
	const normal, full = 1, 2
	db := d.OpenDB(t, NewPath(t), "synchronous=NORMAL")
	db.SetMaxOpenConns(1)
	s := NewStore(t, sqlitedb.Config{DB: db})
	Must(db.ExecContext(t.Context(), `CREATE TEMP TABLE observed (synchronous);
		CREATE TEMP TRIGGER observe AFTER INSERT ON hookretry_endpoints BEGIN INSERT INTO observed SELECT * FROM pragma_synchronous; END`))
	Must(s.AddEndpoint(t.Context(), store.Endpoint{ID: "a"}, nil))
	_, err := s.AddEndpoint(t.Context(), store.Endpoint{ID: "a"}, nil)
	RequireEqual(t, "a duplicate id is ErrConflict", errors.Is(err, store.ErrConflict), true)
	RequireEqual(t, "connections in use", db.Stats().InUse, 0)
	RequireEqual(t, "Close", s.Close(), nil)
	RequireEqual(t, "synchronous during the write", QueryValue[int](t, db, "SELECT synchronous FROM observed"), full)
	RequireEqual(t, "synchronous afterwards", QueryValue[int](t, db, "PRAGMA synchronous"), normal)
	RequireEqual(t, "busy_timeout afterwards", QueryValue[int](t, db, "PRAGMA busy_timeout"), 10000)
}

func testPanicRollsBackAndReturnsConnection(t *testing.T, d Driver) {
	db := d.OpenDB(t, NewPath(t))
	db.SetMaxOpenConns(1)
	s := NewStore(t, sqlitedb.Config{DB: db})
	key := Must(s.AddEndpoint(t.Context(), store.Endpoint{ID: "a"}, nil))
	defer func() {
		RequireEqual[any](t, "the panic value", recover(), "decide panicked")
		RequireEqual(t, "endpoints", Must(s.CountRows(t.Context(), store.EndpointQuery{})), 1)
		RequireEqual(t, "busy_timeout", QueryValue[int](t, db, "PRAGMA busy_timeout"), 10000)
	}()
	_ = s.Update(t.Context(), store.Selection{Keys: []store.EndpointKey{key}}, func(tx store.Tx, _ []store.Endpoint) error {
		RequireEqual(t, "Write", tx.Write(store.Changes{Edits: []store.Edit{{Key: key, Deleted: true}}}), nil)
		panic("decide panicked")
	})
}

// If the store waited in SQLite's busy handler, Append would block for the busy_timeout of an hour.
func testDeadlineOverridesBusyTimeout(t *testing.T, d Driver) {
	db := d.OpenDB(t, NewPath(t), "busy_timeout=3600000")
	s := NewStore(t, sqlitedb.Config{DB: db})
	tx := Must(db.BeginTx(t.Context(), nil))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	err := s.Append(ctx, []store.Publication{{}}, nil)
	RequireEqual(t, fmt.Sprint(err, " is DeadlineExceeded"), errors.Is(err, context.DeadlineExceeded), true)
	RequireEqual(t, "Rollback", tx.Rollback(), nil)
	RequireEqual(t, "Append after the rollback", s.Append(t.Context(), []store.Publication{{}}, nil), nil)
}

func testPublishCommitsWithTransaction(t *testing.T, db *sql.DB) {
	ctx, s := t.Context(), NewStore(t, sqlitedb.Config{DB: db})
	Must(db.ExecContext(ctx, "CREATE TABLE orders (id)"))
	engine := NewEngine(t, hookretry.Config{Store: s})
	for expected, finish := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
		tx := Must(db.BeginTx(ctx, nil))
		publisher := engine.WithTx(s.Tx(tx))
		Must(publisher.Publish(ctx, hookretry.Event{ID: "e", Type: "t"}))
		RequireEqual(t, "Duplicate", Must(publisher.Publish(ctx, hookretry.Event{ID: "e", Type: "t"})).Duplicate, true)
		conflicting := []store.Publication{{Event: store.Event{Key: store.Key{1}, ID: "f"}}, {Event: store.Event{Key: store.Key{2}, ID: "e"}}}
		RequireEqual(t, "a duplicate id is ErrConflict", errors.Is(s.Tx(tx).Append(ctx, conflicting, nil), store.ErrConflict), true)
		Must(tx.ExecContext(ctx, "INSERT INTO orders VALUES (1)"))
		RequireEqual(t, "ending the transaction", finish(tx), nil)
		counts := []int{QueryValue[int](t, db, "SELECT count(*) FROM orders"), Must(engine.CountEvents(ctx, hookretry.EventFilter{})), Must(engine.Stats(ctx)).Pending}
		RequireEqual(t, "orders, events and deliveries", counts, []int{expected, expected, expected})
	}
}

// The application, its Sender and Run all write to the file, while connections open and close.
func testConcurrentWritersLoseNoRows(t *testing.T, db *sql.DB) {
	const writerCount, ordersPerWriter = 4, 25
	db.SetMaxIdleConns(0)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := NewStore(t, sqlitedb.Config{DB: db})
	Must(db.ExecContext(ctx, "CREATE TABLE orders (padding); CREATE TABLE receipts (delivery_id UNIQUE)"))
	received := make(chan error, writerCount*ordersPerWriter)
	engine := NewEngine(t, hookretry.Config{Store: s, Sender: hookretry.SenderFunc(func(ctx context.Context, r hookretry.Request) (hookretry.Response, error) {
		_, err := db.ExecContext(ctx, "INSERT INTO receipts VALUES (?)", r.DeliveryID)
		received <- err
		return hookretry.Response{StatusCode: 200}, nil
	})})
	var group sync.WaitGroup
	var runErr error
	group.Go(func() { runErr = engine.Run(ctx) })
	for range writerCount {
		group.Go(func() {
			for range ordersPerWriter {
				tx := Must(db.BeginTx(t.Context(), nil))
				Must(tx.ExecContext(t.Context(), "INSERT INTO orders VALUES (randomblob(5000))"))
				Must(engine.WithTx(s.Tx(tx)).Publish(t.Context(), hookretry.Event{Type: "t"}))
				Must(0, tx.Commit())
			}
		})
	}
	var senderErr error
	for range cap(received) {
		senderErr = errors.Join(senderErr, <-received)
	}
	cancel()
	group.Wait()
	RequireEqual(t, "errors of Run and the Sender", errors.Join(runErr, senderErr), nil)
	RequireEqual(t, "integrity_check", QueryValue[string](t, db, "PRAGMA integrity_check"), "ok")
	succeeded := Must(engine.CountDeliveries(t.Context(), hookretry.DeliveryFilter{Status: hookretry.StatusSucceeded}))
	counts := []int{QueryValue[int](t, db, "SELECT count(*) FROM orders"), QueryValue[int](t, db, "SELECT count(*) FROM receipts"), succeeded}
	RequireEqual(t, "orders, receipts and deliveries", counts, []int{cap(received), cap(received), cap(received)})
}
