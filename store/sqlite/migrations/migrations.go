// Package migrations embeds the SQLite schema for package sqlitedb. Applications get the SQL from
// sqlitedb.Migrations.
package migrations

import (
	"embed"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

//go:embed *.sql
var files embed.FS

// Load returns one script for each schema version, with "@" in place of the table prefix.
func Load() sqlstore.Migrations { return sqlstore.LoadMigrations(files, "*.sql") }
