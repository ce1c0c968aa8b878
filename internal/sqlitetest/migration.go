package sqlitetest

import (
	"database/sql"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/hookretry/hookretry/store/sqlitedb"
)

// openSample returns a copy of the released sample of a schema version, or an empty database for 0, after
// it has run script. It has one connection, with foreign_keys on.
func (d Driver) openSample(t *testing.T, version int, script string) *sql.DB {
	path := NewPath(t)
	if version > 0 {
		_, source, _, _ := runtime.Caller(0)
		sample := filepath.Join(filepath.Dir(source), "../../testdata/v"+strconv.Itoa(version), "sample.sqlite")
		RequireEqual(t, "WriteFile", os.WriteFile(path, Must(os.ReadFile(sample)), 0o600), nil)
	}
	db := d.OpenDB(t, path)
	db.SetMaxOpenConns(1)
	Must(db.ExecContext(t.Context(), "PRAGMA foreign_keys = ON;"+script))
	return db
}

// applyExportedMigration runs the script in one transaction, as the application's tool would.
func applyExportedMigration(t *testing.T, db *sql.DB, from int) error {
	tx := Must(db.BeginTx(t.Context(), nil))
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(t.Context(), Must(sqlitedb.Migrations(from))); err != nil {
		return err
	}
	return tx.Commit()
}

func requireScriptError(t *testing.T, db *sql.DB, from int, expected string) {
	t.Helper()
	if err := applyExportedMigration(t, db, from); err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("the exported migration returned %v, expected an error containing %q", err, expected)
	}
}

func testMigrationKeepsReferencingRows(t *testing.T, d Driver) {
	const script = `CREATE TABLE by_id (id REFERENCES hookretry_endpoints (id) ON DELETE CASCADE);
		CREATE TABLE by_key (id REFERENCES "HOOKRETRY_ENDPOINTS" ON DELETE SET NULL);
		CREATE TABLE by_seq (id REFERENCES hookretry_events (seq) ON DELETE RESTRICT);
		CREATE TABLE by_audit (id REFERENCES hookretry_audit (key) ON DELETE CASCADE);
		CREATE VIEW audit_keys AS SELECT key AS audit FROM hookretry_audit;
		INSERT INTO by_id VALUES ('plain'); INSERT INTO by_key VALUES (1); INSERT INTO by_seq SELECT min(seq) FROM hookretry_events;
		INSERT INTO by_audit SELECT min(key) FROM hookretry_audit`
	requireIntact := func(db *sql.DB) {
		for _, table := range []string{"by_id", "by_key", "by_seq", "by_audit"} {
			RequireEqual(t, "rows of "+table, QueryValue[int](t, db, "SELECT count(id) FROM "+table), 1)
		}
		RequireEqual(t, "the view has rows", QueryValue[bool](t, db, "SELECT count(audit) > 0 FROM audit_keys"), true)
		RequireEqual(t, "foreign key violations", QueryValue[int](t, db, "SELECT count(*) FROM pragma_foreign_key_check"), 0)
	}
	db := d.openSample(t, 1, script)
	NewStore(t, sqlitedb.Config{DB: db})
	requireIntact(db)
	RequireEqual(t, "foreign_keys afterwards", QueryValue[int](t, db, "PRAGMA foreign_keys"), 1)
	RequireEqual(t, "writable_schema afterwards", QueryValue[int](t, db, "PRAGMA writable_schema"), 0)

	db = d.openSample(t, 1, script)
	requireScriptError(t, db, 1, "PRAGMA foreign_keys = OFF")
	Must(db.ExecContext(t.Context(), "PRAGMA foreign_keys = OFF"))
	RequireEqual(t, "the exported migration", applyExportedMigration(t, db, 1), nil)
	requireIntact(db)
}

func testMigrationNamesWhatItWouldBreak(t *testing.T, d Driver) {
	for _, c := range []struct {
		version          int
		script, expected string
	}{
		{1, "CREATE TRIGGER hookretry_notify AFTER INSERT ON hookretry_events BEGIN SELECT 1; END", "the trigger hookretry_notify"},
		{1, "CREATE TABLE users (id); CREATE TRIGGER forget AFTER DELETE ON users BEGIN DELETE FROM [Hookretry_Wakes]; END", "the trigger forget"},
		{1, "CREATE INDEX by_policy ON hookretry_endpoints (policy)", "the index by_policy"},
		{1, "CREATE VIEW report AS SELECT * FROM hookretry_deliveries", "the view report"},
		{1, "ALTER TABLE hookretry_endpoints ADD owner", "the column hookretry_endpoints.owner"},
		{1, "CREATE TABLE notes (id REFERENCES hookretry_endpoints (key))", "the foreign key from notes to hookretry_endpoints"},
		{1, "CREATE TABLE notes (a, b, FOREIGN KEY (a, b) REFERENCES hookretry_deliveries)", "the foreign key from notes to hookretry_deliveries"},
		{2, "CREATE TRIGGER edit INSTEAD OF DELETE ON hookretry_delivery_status BEGIN SELECT 1; END", "the trigger edit"},
	} {
		db := d.openSample(t, c.version, c.script)
		requireRejection(t, sqlitedb.Config{DB: db}, "would drop or break "+c.expected+";")
		requireScriptError(t, db, c.version, "would drop or break an object")
		RequireEqual(t, "the version", QueryValue[int](t, db, "SELECT max(version) FROM hookretry_schema"), c.version)
		RequireEqual(t, "foreign_keys afterwards", QueryValue[int](t, db, "PRAGMA foreign_keys"), 1)
	}
}

func testMigrationIgnoresUnresolvedObjects(t *testing.T, d Driver) {
	const script = `CREATE TABLE dropped (id); CREATE TABLE users (id); CREATE VIEW report AS SELECT id FROM dropped;
		CREATE VIEW scores AS SELECT unregistered_function(id) FROM users;
		CREATE TRIGGER forget AFTER DELETE ON users BEGIN DELETE FROM dropped; END; DROP TABLE dropped`
	const listObjects = "SELECT group_concat(sql) FROM sqlite_schema WHERE name IN ('users', 'report', 'scores', 'forget')"
	for version := range 3 {
		db := d.openSample(t, version, script)
		expected := QueryValue[string](t, db, listObjects)
		NewStore(t, sqlitedb.Config{DB: db})
		RequireEqual(t, "the application's objects", QueryValue[string](t, db, listObjects), expected)
		RequireEqual(t, "the exported migration", applyExportedMigration(t, d.openSample(t, version, script), version), nil)
	}
}
