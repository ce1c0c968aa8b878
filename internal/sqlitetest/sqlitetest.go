// Package sqlitetest is the test suite that package sqlitedb must pass on every SQLite driver.
//
// It does not import testkit, which links modernc.org/sqlite: glebarez/go-sqlite registers the same
// driver name.
package sqlitetest

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/sqlitedb"
	"github.com/hookretry/hookretry/store/storetest"
)

// Driver is a registered database/sql driver.
type Driver struct {
	Name string
	// PragmaFormat formats a pragma's name and value as a parameter of the data source name.
	PragmaFormat string
}

// PragmaParameter is the PragmaFormat of every driver but mattn/go-sqlite3.
const PragmaParameter = "_pragma=%s(%s)"

// FormatDSN returns the data source name that the documentation recommends for path. Each override,
// such as "synchronous=OFF", replaces a pragma.
func (d Driver) FormatDSN(path string, overrides ...string) string {
	pragmas := map[string]string{"busy_timeout": "10000", "journal_mode": "WAL"}
	for _, override := range overrides {
		name, value, _ := strings.Cut(override, "=")
		pragmas[name] = value
	}
	dsn := "file:" + path + "?_txlock=immediate"
	for _, name := range []string{"busy_timeout", "journal_mode", "synchronous"} {
		if value, ok := pragmas[name]; ok {
			dsn += "&" + fmt.Sprintf(d.PragmaFormat, name, value)
		}
	}
	return dsn
}

// OpenDB opens path until the end of the test. See FormatDSN.
func (d Driver) OpenDB(t *testing.T, path string, overrides ...string) *sql.DB {
	db := Must(sql.Open(d.Name, d.FormatDSN(path, overrides...)))
	t.Cleanup(func() { RequireEqual(t, "DB.Close", db.Close(), nil) })
	return db
}

// NewPath returns the path of a file that does not exist yet.
func NewPath(t *testing.T) string { return filepath.Join(t.TempDir(), "app.db") }

// NewStore opens a store until the end of the test.
func NewStore(t *testing.T, cfg sqlitedb.Config) *sqlitedb.Store {
	s := Must(sqlitedb.New(t.Context(), cfg))
	t.Cleanup(func() { RequireEqual(t, "Store.Close", s.Close(), nil) })
	return s
}

// NewEngine returns an engine with one endpoint.
func NewEngine(t *testing.T, cfg hookretry.Config) *hookretry.Engine {
	engine := Must(hookretry.New(cfg))
	Must(engine.AddEndpoint(t.Context(), hookretry.EndpointConfig{ID: "a", URL: "https://example.com"}))
	return engine
}

// Must returns value, and panics if err is not nil.
func Must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// RequireEqual ends the test unless the values are equal.
func RequireEqual[V any](t *testing.T, label string, actual, expected V) {
	t.Helper()
	if !cmp.Equal(actual, expected) {
		t.Fatalf("%s: got %v, expected %v", label, actual, expected)
	}
}

// QueryValue returns the only value of a query's result.
func QueryValue[V any](t *testing.T, db *sql.DB, query string) (value V) {
	t.Helper()
	RequireEqual(t, query, db.QueryRowContext(t.Context(), query).Scan(&value), nil)
	return value
}

// Run runs the suite on a driver.
func Run(t *testing.T, d Driver) {
	for name, test := range map[string]func(*testing.T, Driver){
		"RejectsUnsafePragmas":                  testRejectsUnsafePragmas,
		"SyncsCommitsAndRestoresPragmas":        testSyncsCommitsAndRestoresPragmas,
		"PanicRollsBackAndReturnsConnection":    testPanicRollsBackAndReturnsConnection,
		"DeadlineOverridesBusyTimeout":          testDeadlineOverridesBusyTimeout,
		"NoMigrateAcceptsOnlyExportedMigration": testNoMigrateAcceptsOnlyExportedMigration,
		"MigrationKeepsReferencingRows":         testMigrationKeepsReferencingRows,
		"MigrationNamesWhatItWouldBreak":        testMigrationNamesWhatItWouldBreak,
		"MigrationIgnoresUnresolvedObjects":     testMigrationIgnoresUnresolvedObjects,
	} {
		t.Run(name, func(t *testing.T) { test(t, d) })
	}
	for _, maxOpenConns := range []int{0, 1, 2} {
		openDB := func(t *testing.T) *sql.DB {
			db := d.OpenDB(t, NewPath(t))
			db.SetMaxOpenConns(maxOpenConns)
			return db
		}
		t.Run(fmt.Sprint("MaxOpenConns=", maxOpenConns), func(t *testing.T) {
			t.Run("PublishCommitsWithApplicationTransaction", func(t *testing.T) { testPublishCommitsWithTransaction(t, openDB(t)) })
			t.Run("ConcurrentWritersLoseNoRows", func(t *testing.T) { testConcurrentWritersLoseNoRows(t, openDB(t)) })
			if maxOpenConns == 1 {
				storetest.Run(t, func(t *testing.T) store.Store { return NewStore(t, sqlitedb.Config{DB: openDB(t)}) })
			}
		})
	}
}

// RunContractVariants runs storetest on a dedicated database and on an unlimited pool. Run covers a
// pool of one connection.
func RunContractVariants(t *testing.T, d Driver) {
	t.Run("Dedicated", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) store.Store {
			return NewStore(t, sqlitedb.Config{DB: Must(sql.Open(d.Name, NewPath(t))), Dedicated: true})
		})
	})
	t.Run("UnlimitedPool", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) store.Store { return NewStore(t, sqlitedb.Config{DB: d.OpenDB(t, NewPath(t))}) })
	})
}
