package sqlitedb

import (
	"context"
	"fmt"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
	"github.com/hookretry/hookretry/store/sqlite/migrations"
)

// Migrations returns the SQL that migrates a database from schema version from, or 0 for an empty
// database, to the latest version. New runs the same SQL.
func Migrations(from int) (string, error) {
	script, err := migrations.Load().Export(from)
	return expandSQL(script), err
}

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
		if err := c.withSnapshot(checkSchema); err != nil {
			return err
		}
		return s.connections.requireDurability(c)
	})
	if err != nil || version == len(scripts) {
		return err
	}
	return s.connections.withWriteTransaction(ctx, func(c *session) error {
		if err := checkSchema(c); err != nil || version == len(scripts) {
			return err
		}
		if err := c.execScript(scripts.BuildScript(version)); err != nil {
			return fmt.Errorf("migrating from schema version %d, which it still has: %w", version, err)
		}
		return c.requireCompleteDatabase()
	})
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
