package sqlitedb

import (
	"context"
	"fmt"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
	"github.com/hookretry/hookretry/store/sqlite/migrations"
)

// Migrations returns the SQL that migrates a database from schema version from, or 0 for an empty
// database, to the latest version. New runs the same SQL. From version 1, run it with foreign_keys off.
// It fails, before it changes anything, if it would drop or break an object of the application's.
func Migrations(from int) (string, error) {
	if _, err := migrations.Load().Export(from); err != nil {
		return "", err
	}
	return expandSQL(buildAttachmentGuard(from) + buildScript(from)), nil
}

// buildScript returns the SQL from a version that is in range. Version 2 renames tables and columns, for
// which SQLite resolves every view and trigger in the file. writable_schema makes it skip those that do
// not resolve.
func buildScript(from int) string {
	script := migrations.Load().BuildScript(from)
	if from >= 2 {
		return script
	}
	return "PRAGMA writable_schema = ON;\n\n" + script + resetWritableSchema + "\n"
}

const resetWritableSchema = "PRAGMA writable_schema = OFF;"

// migrate checks the schema version before the pragmas, so that it leaves the journal mode of a
// rejected file unchanged.
func (s *Store) migrate(ctx context.Context, mayMigrate bool) error {
	scripts := migrations.Load()
	var version int
	checkSchema := func(c *session) (err error) {
		if version, err = c.readSchemaVersion(); err != nil {
			return err
		}
		if err := scripts.CheckVersion(version, mayMigrate); err != nil || version < len(scripts) {
			return err
		}
		return c.requireCompleteDatabase()
	}
	err := s.connections.withShortRead(ctx, func(c *session) error {
		if err := c.requireSafeVersion(); err != nil {
			return err
		}
		if err := c.withSnapshot(checkSchema); err != nil {
			return err
		}
		return s.connections.requireDurability(c)
	})
	if err != nil || version == len(scripts) {
		return err
	}
	// DROP TABLE deletes the rows first, which would cascade to the application's. The pragma cannot
	// change inside a transaction.
	foreignKeysOff := pragmaRange{name: "foreign_keys", min: 0, max: 0}
	return s.connections.withWriteTransaction(ctx, func(c *session) error {
		if err := checkSchema(c); err != nil || version == len(scripts) {
			return err
		}
		if err := c.rejectAttachedObjects(version); err != nil {
			return err
		}
		c.restoreScript += resetWritableSchema
		if err := c.execScript(buildScript(version)); err != nil {
			return fmt.Errorf("migrating from schema version %d, which it still has: %w", version, err)
		}
		return c.requireCompleteDatabase()
	}, foreignKeysOff)
}

// readSchemaVersion returns 0 for a database that has none of our tables.
func (c *session) readSchemaVersion() (version int, err error) {
	names, err := c.listSchemaObjects()
	if err == nil && names["schema"] {
		err = c.scan(sqlstore.VersionQuery, nil, &version)
	}
	if err == nil && version == 0 && (names["schema"] || names["endpoints"] || names["events"]) {
		err = newIncompleteRestoreError("it has hookretry tables, but no version in hookretry_schema")
	}
	return version, err
}
