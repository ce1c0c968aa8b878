package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"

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

// migrate also resolves Config.Schema, so that the search path of an application's transaction
// does not matter.
func (s *Store) migrate(ctx context.Context) error {
	const find = `SELECT coalesce(nullif($1, ''), (SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = to_regclass('hookretry_schema')), current_schema()::text, ''), current_setting('server_encoding')`
	var encoding string
	switch err := s.cfg.Pool.QueryRow(ctx, find, s.cfg.Schema).Scan(&s.cfg.Schema, &encoding); {
	case err != nil:
		return err
	case s.cfg.Schema == "":
		return errors.New("no schema of the search path exists; set Config.Schema")
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return fmt.Errorf("its encoding is %s, which cannot hold all text; use UTF8", encoding)
	}
	s.names = newNameReplacer(s.cfg.Schema)

	// A migration locks every table, so it can be the victim of a deadlock with a running engine.
	const maxAttempts = 5
	for attempt := 1; ; attempt++ {
		if err := s.applyMigrations(ctx); getSQLState(err) != deadlockDetected || attempt == maxAttempts {
			return err
		}
	}
}

func (s *Store) applyMigrations(ctx context.Context) error {
	scripts := loadMigrations()
	return pgx.BeginTxFunc(ctx, s.cfg.Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		version, _, err := s.readSchemaVersion(ctx, tx, scripts)
		if err != nil || version == len(scripts) {
			return err
		}
		const lock = `SELECT set_config('idle_in_transaction_session_timeout', '30s', true), pg_advisory_xact_lock(hashtext($1))`
		if _, err := tx.Exec(ctx, `SET LOCAL statement_timeout = 0; SET LOCAL jit = off`); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, lock, formatTablePrefix(s.cfg.Schema)); err != nil {
			return err
		}
		version, hasSchema, err := s.readSchemaVersion(ctx, tx, scripts)
		if err != nil || version == len(scripts) {
			return err
		}
		script := s.names.Replace(scripts.BuildScript(version))
		if !hasSchema { // CREATE SCHEMA IF NOT EXISTS needs the right to create one, even if it does.
			script = "CREATE SCHEMA " + pgx.Identifier{s.cfg.Schema}.Sanitize() + ";\n" + script
		}
		if err := tx.Conn().PgConn().Exec(ctx, script).Close(); err != nil {
			return fmt.Errorf("migrating the schema %q from version %d: %w", s.cfg.Schema, version, err)
		}
		return nil
	})
}

// readSchemaVersion reads the catalogs as tables, since their caches can miss objects created during a lock wait.
func (s *Store) readSchemaVersion(ctx context.Context, tx pgx.Tx, scripts sqlstore.Migrations) (version int, hasSchema bool, err error) {
	const exists = `SELECT count(n.oid) > 0, count(c.oid) FILTER (WHERE c.relname = 'hookretry_schema') > 0, count(c.oid) > 0
		FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname IN ('hookretry_schema', 'hookretry_endpoints')
		WHERE n.nspname = $1`
	var hasVersionTable, hasTables bool
	if err = tx.QueryRow(ctx, exists, s.cfg.Schema).Scan(&hasSchema, &hasVersionTable, &hasTables); err == nil && hasVersionTable {
		err = tx.QueryRow(ctx, s.expandSQL(sqlstore.VersionQuery)).Scan(&version)
	}
	switch {
	case err != nil:
	case hasTables && version == 0:
		err = fmt.Errorf("the table hookretry_schema is missing or empty; %s", incompleteRestoreHint)
	default:
		err = scripts.CheckVersion(version, !s.cfg.NoMigrate)
	}
	if err != nil {
		err = fmt.Errorf("in the schema %q: %w", s.cfg.Schema, err)
	}
	return version, hasSchema, err
}
