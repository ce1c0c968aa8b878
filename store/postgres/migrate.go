package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

//go:embed migrations
var migrations embed.FS

func loadMigrations() sqlstore.Migrations {
	return sqlstore.LoadMigrations(migrations, "migrations/*.sql")
}

// Migrations returns the SQL that migrates a database from schema version from, or 0 for an empty
// database, to the latest version, for the application's own migration tool. Apply it in one
// transaction. The schema may be empty, and must exist if not.
func Migrations(schema string, from int) (string, error) {
	if err := checkSchema(schema); err != nil {
		return "", fmt.Errorf("hookretry: %w", err)
	}
	script, err := loadMigrations().Export(from)
	return newNameReplacer(schema).Replace(script), err
}

func checkSchema(name string) error {
	const maxSchemaBytes = 63
	if len(name) > maxSchemaBytes || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("a schema's name must have at most %d bytes and no control character", maxSchemaBytes)
	}
	return nil
}

func formatTablePrefix(schema string) string {
	if schema == "" {
		return "hookretry_"
	}
	return pgx.Identifier{schema}.Sanitize() + ".hookretry_"
}

// migrate brings the schema up to date. While it waits for the tables, it holds no lock and is in no
// lock's queue, so that the processes which use them do not wait behind it.
func (s *Store) migrate(ctx context.Context) error {
	waits := backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
	for {
		isCurrent, err := s.waitForLockHolders(ctx)
		if isCurrent || err != nil {
			return err
		}
		err = s.applyMigrations(ctx)
		if state := getSQLState(err); state != lockNotAvailable && state != deadlockDetected {
			return err
		}
		background.Sleep(ctx, waits.NextBackOff(), nil)
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// disableTimeouts exempts a transaction from the limits of its role and database. transaction_timeout exists
// from PostgreSQL 17 on. The idle timeout ends the transaction of a frozen process.
const disableTimeouts = `SELECT set_config(name, CASE name WHEN 'idle_in_transaction_session_timeout' THEN '30s' ELSE '0' END, true) FROM pg_settings
	WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'jit')`

// withMigrationTransaction rolls back unless body has committed.
func (s *Store) withMigrationTransaction(ctx context.Context, body func(*pgx.Conn) error) error {
	return s.cfg.Pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		defer rollBackIfOpen(ctx, conn)
		if err := conn.Conn().PgConn().Exec(ctx, "BEGIN ISOLATION LEVEL READ COMMITTED; "+disableTimeouts).Close(); err != nil {
			return err
		}
		return body(conn.Conn())
	})
}

func (s *Store) applyMigrations(ctx context.Context) error {
	scripts := loadMigrations()
	return s.withMigrationTransaction(ctx, func(conn *pgx.Conn) error {
		// Replicas that start together take turns here, before any of them has locked a table.
		if _, err := conn.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext($1))`, formatTablePrefix(s.cfg.Schema)); err != nil {
			return err
		}
		version, hasSchema, err := s.readSchemaVersion(ctx, conn)
		if err != nil || version == len(scripts) {
			return err
		}
		if version == 1 {
			if err := s.rejectAttachedObjects(ctx, conn); err != nil {
				return err
			}
			// As in migration 003, this wait blocks nobody and cancels an autovacuum.
			const lockTables = "LOCK @endpoints, @subscriptions, @wakes, @events, @deliveries, @attempts, @audit IN SHARE UPDATE EXCLUSIVE MODE"
			if _, err := conn.Exec(ctx, s.expandSQL(lockTables)); err != nil {
				return err
			}
		}
		if err := s.rejectPositionalTriggers(ctx, conn); err != nil {
			return err
		}
		restoreViewOptions, err := s.saveViewOptions(ctx, conn)
		if err != nil {
			return err
		}
		script := "SET LOCAL lock_timeout = '200ms';\n" + s.names.Replace(scripts.BuildScript(version)) + restoreViewOptions
		if !hasSchema { // CREATE SCHEMA IF NOT EXISTS needs the right to create one, even if it does.
			script = "CREATE SCHEMA " + pgx.Identifier{s.cfg.Schema}.Sanitize() + ";\n" + script
		}
		// The commit is in the same message, so the locks are held for no round trip.
		if err := conn.PgConn().Exec(ctx, script+"COMMIT").Close(); err != nil {
			return fmt.Errorf("migrating the schema %q from version %d, which it still has: %w", s.cfg.Schema, version, addErrorDetail(err))
		}
		return nil
	})
}

// addErrorDetail appends the server's detail, which names the objects that prevent a change.
func addErrorDetail(err error) error {
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && serverErr.Detail != "" {
		return fmt.Errorf("%w: %s", err, serverErr.Detail)
	}
	return err
}

// readSchemaVersion reads the catalogs as tables, since their caches can miss objects created during a lock wait.
func (s *Store) readSchemaVersion(ctx context.Context, conn *pgx.Conn) (version int, hasSchema bool, err error) {
	const exists = `SELECT count(n.oid) > 0, count(c.oid) FILTER (WHERE c.relname = 'hookretry_schema') > 0, count(c.oid) > 0
		FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname IN ('hookretry_schema', 'hookretry_endpoints')
		WHERE n.nspname = $1`
	var hasVersionTable, hasTables bool
	err = conn.QueryRow(ctx, exists, s.cfg.Schema).Scan(&hasSchema, &hasVersionTable, &hasTables)
	if err == nil && hasVersionTable {
		err = conn.QueryRow(ctx, s.expandSQL(sqlstore.VersionQuery)).Scan(&version)
	}
	switch {
	case err != nil:
	case hasTables && version == 0:
		err = fmt.Errorf("the table hookretry_schema is missing or empty; %s", incompleteRestoreHint)
	default:
		err = loadMigrations().CheckVersion(version, !s.cfg.NoMigrate)
	}
	if err != nil {
		err = fmt.Errorf("in the schema %q: %w", s.cfg.Schema, err)
	}
	return version, hasSchema, err
}
