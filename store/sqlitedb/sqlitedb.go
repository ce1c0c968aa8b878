// Package sqlitedb stores the engine's records in the application's own SQLite database. It imports
// no driver, and is tested with modernc.org/sqlite, mattn/go-sqlite3, ncruces/go-sqlite3 and
// glebarez/go-sqlite.
//
//	db, err := sql.Open("sqlite3", "file:app.db?_journal_mode=WAL&_txlock=immediate")
//	webhooks, err := sqlitedb.New(ctx, sqlitedb.Config{DB: db})
//	engine, err := hookretry.New(hookretry.Config{Store: webhooks, Sender: sender})
//
// The table names start with "hookretry_". Every commit of the store is synced to disk, and
// [Store.Tx] publishes in the application's transaction.
package sqlitedb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// Config configures [New].
type Config struct {
	// DB is a SQLite file in WAL mode, with any MaxOpenConns. The store borrows a connection for
	// each call, and returns it with its pragmas unchanged. DB stays open after Close.
	DB *sql.DB
	// Dedicated transfers DB to the store, and the application must not use it afterwards. The
	// store enables WAL mode, sets its own pragmas and pool limits, and keeps up to 7 connections
	// with their prepared statements, which is faster. Close closes DB, as does a New that fails.
	Dedicated bool
	// NoMigrate makes New fail unless the schema is up to date. See [Migrations].
	NoMigrate bool
}

// Store is a store.Store in a SQLite file.
type Store struct {
	history
	connections *connections
}

type history = sqlstore.History

var _ store.Store = (*Store)(nil)

// New checks the pragmas of cfg.DB, and creates and migrates the tables as needed. It fails for an
// in-memory database, a SQLite before 3.51.3 that lacks the fix of its WAL-reset bug, a journal_mode
// other than WAL, and synchronous=OFF. It also fails for busy_timeout=0 unless MaxOpenConns is 1,
// because the store's transactions would then make the application's writes fail.
func New(ctx context.Context, cfg Config) (*Store, error) {
	if cfg.DB == nil {
		return nil, errors.New("hookretry: sqlitedb.Config.DB is nil")
	}
	s := &Store{connections: newConnections(cfg.DB, cfg.Dedicated)}
	s.history = sqlstore.NewHistory(historyDB{s.connections})
	if err := s.migrate(ctx, !cfg.NoMigrate); err != nil {
		return nil, fmt.Errorf("hookretry: cannot use the SQLite database: %w", errors.Join(err, s.Close()))
	}
	return s, nil
}

// Close waits for the calls in progress, and makes later calls fail. It closes the database only if
// that is dedicated to the store. Stop the engine first.
func (s *Store) Close() error { return s.connections.close() }
