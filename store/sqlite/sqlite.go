// Package sqlite stores the engine's records in a SQLite file, with modernc.org/sqlite and no cgo.
//
//	db, err := sqlite.Open(ctx, "webhooks.db")
//	defer db.Close()
//	engine, err := hookretry.New(hookretry.Config{Store: db, Sender: sender})
//
// The file is in WAL mode, and every commit is synced. Several processes on one machine can share
// it. An application that has a SQLite driver of its own uses package [sqlitedb] instead.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // Registers driverName.

	"github.com/hookretry/hookretry/store/sqlitedb"
)

const driverName = "sqlite"

// Store is a store.Store in a SQLite file.
type Store = sqlitedb.Store

// Open opens the database at path, and creates and migrates it as needed. A new file is readable
// by its owner only. The path is a file name, never a URI.
//
// Open fails if the program contains another copy of SQLite, such as mattn/go-sqlite3: two copies
// in one process release each other's file locks, which corrupts a file that both open.
func Open(ctx context.Context, path string) (*Store, error) { return openFile(ctx, path, true) }

// OpenExisting is Open for a database that exists and is up to date. It creates and migrates nothing.
func OpenExisting(ctx context.Context, path string) (*Store, error) {
	return openFile(ctx, path, false)
}

// Migrations returns the SQL that migrates a database from schema version from, or 0 for an empty
// database, to the latest version. Open runs the same SQL.
func Migrations(from int) (string, error) { return sqlitedb.Migrations(from) }

func openFile(ctx context.Context, path string, create bool) (s *Store, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("hookretry: cannot open the SQLite database %q: %w", path, err)
		}
	}()
	if path == "" || path == ":memory:" {
		return nil, errors.New("it must be a file; package memory has an in-memory store")
	}
	if err := rejectOtherSQLiteCopies(ctx); err != nil {
		return nil, err
	}
	file, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(file)
	switch {
	case err == nil && info.IsDir():
		err = errors.New("it is a directory")
	case create && errors.Is(err, fs.ErrNotExist):
		err = createPrivateFile(ctx, file)
	}
	if err != nil {
		return nil, err
	}
	db, err := sql.Open(driverName, formatURI(file, url.Values{"mode": {"rw"}}))
	if err != nil {
		return nil, err
	}
	s, err = sqlitedb.New(ctx, sqlitedb.Config{DB: db, Dedicated: true, NoMigrate: !create})
	return s, errors.Unwrap(err) // The prefix above replaces that of New.
}

// createPrivateFile has SQLite create file with the mode of a temporary file, 0600. Closing a
// descriptor from package os would release the locks of any connection that has opened file since.
func createPrivateFile(ctx context.Context, file string) error {
	template, err := os.CreateTemp(filepath.Dir(file), ".hookretry-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(template.Name()) }()
	if err := template.Close(); err != nil {
		return err
	}
	db, err := sql.Open(driverName, formatURI(file, url.Values{"mode": {"rwc"}, "modeof": {template.Name()}}))
	if err != nil {
		return err
	}
	conn, err := db.Conn(ctx)
	if err == nil {
		err = conn.Close()
	}
	return errors.Join(err, db.Close())
}

func formatURI(file string, parameters url.Values) string {
	query := strings.ReplaceAll(parameters.Encode(), "+", "%20") // SQLite does not decode "+".
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(file), "/"), RawQuery: query}
	return uri.String()
}
