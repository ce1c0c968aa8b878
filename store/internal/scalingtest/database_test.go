package scalingtest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"modernc.org/sqlite"

	"github.com/hookretry/hookretry/internal/pgtest"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlitedb"
)

var server pgtest.Server

func TestMain(m *testing.M) {
	code := m.Run()
	if err := server.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// database is a store with direct access to its tables.
type database struct {
	store store.Store
	// exec runs statements in which @name is a table.
	exec         func(statements string)
	queryInteger func(query string) int
	analyze      func()
	// countReads returns the total of page accesses so far, to which PostgreSQL adds rows read.
	countReads func() int
	// keyFormat converts an integer expression to a key, and zerosFormat to that many zero bytes.
	keyFormat, zerosFormat string
}

func (db database) measureReads(call func()) int {
	before := db.countReads()
	call()
	return db.countReads() - before
}

func runOnEachDatabase(t *testing.T, test func(*testing.T, database)) {
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, openSQLite(t))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, openPostgres(t, server.Schema(t)))
	})
}

func expandTables(text string) string { return strings.ReplaceAll(text, "@", "hookretry_") }

var tables = []string{"@endpoints", "@tenants", "@endpoint_wakeups", "@events", "@queue", "@history", "@attempts", "@audit"}

func openPostgres(t *testing.T, url string) database {
	// With one connection, a flush publishes all of the counters.
	pool, err := pgxpool.New(t.Context(), url+"&pool_max_conns=1")
	requireNoError(t, err)
	t.Cleanup(pool.Close)
	opened, err := postgres.New(t.Context(), postgres.Config{Pool: pool, NoListen: true})
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, opened.Close()) })
	db := database{store: opened, keyFormat: "decode('8006000000000000' || lpad(to_hex(%s), 16, '0'), 'hex')", zerosFormat: "decode(repeat('00', %s), 'hex')"}
	db.exec = func(statements string) {
		_, err := pool.Exec(t.Context(), expandTables(statements))
		requireNoError(t, err)
	}
	db.queryInteger = func(query string) (value int) {
		requireNoError(t, pool.QueryRow(t.Context(), expandTables(query)).Scan(&value))
		return value
	}
	db.analyze = func() { db.exec("ANALYZE " + strings.Join(tables, ", ")) }
	db.countReads = func() int {
		if db.queryInteger("SELECT current_setting('server_version_num')::integer / 10000") < 15 {
			t.Skip("pg_stat_force_next_flush needs PostgreSQL 15")
		}
		db.exec("SELECT pg_stat_force_next_flush()")
		return db.queryInteger(`SELECT sum(pg_stat_get_blocks_fetched(oid) + pg_stat_get_tuples_returned(oid))::bigint
			FROM pg_class WHERE relnamespace = current_schema()::regnamespace`)
	}
	for _, table := range tables {
		db.exec("ALTER TABLE " + table + " SET (autovacuum_enabled = false)")
	}
	return db
}

// recordingConnector keeps each connection that it opens, for its cache counters.
type recordingConnector struct {
	path        string
	mu          sync.Mutex
	connections []sqlite.DBStatus
}

func (*recordingConnector) Driver() driver.Driver { return &sqlite.Driver{} }

func (c *recordingConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.Driver().Open(c.path)
	if status, ok := conn.(sqlite.DBStatus); ok && err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.connections = append(c.connections, status)
	}
	return conn, err
}

func openSQLite(t *testing.T) database {
	connector := &recordingConnector{path: filepath.Join(t.TempDir(), "webhooks.db")}
	pool := sql.OpenDB(connector)
	pool.SetMaxIdleConns(100)
	opened, err := sqlitedb.New(t.Context(), sqlitedb.Config{DB: pool, Dedicated: true})
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, opened.Close()) })
	direct, err := sql.Open("sqlite", connector.path+"?_pragma=busy_timeout(10000)&_pragma=synchronous(off)")
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, direct.Close()) })
	db := database{store: opened, keyFormat: "unhex(printf('8006000000000000%%016x', %s))", zerosFormat: "zeroblob(%s)"}
	db.exec = func(statements string) {
		_, err := direct.ExecContext(t.Context(), expandTables(statements))
		requireNoError(t, err)
	}
	db.queryInteger = func(query string) (value int) {
		requireNoError(t, direct.QueryRowContext(t.Context(), expandTables(query)).Scan(&value))
		return value
	}
	// Most builds of SQLite write no samples to sqlite_stat4. A schema change makes every connection reload the statistics.
	db.analyze = func() { db.exec("ANALYZE; DELETE FROM sqlite_stat4; CREATE TABLE reload (x); DROP TABLE reload") }
	db.countReads = func() (pageCount int) {
		connector.mu.Lock()
		defer connector.mu.Unlock()
		for _, connection := range connector.connections {
			for _, counter := range []sqlite.DBStatusOp{sqlite.DBStatusCacheHit, sqlite.DBStatusCacheMiss} {
				value, _, err := connection.Status(counter, false)
				requireNoError(t, err)
				pageCount += value
			}
		}
		return pageCount
	}
	return db
}
