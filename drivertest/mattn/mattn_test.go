package mattn_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	_ "github.com/mattn/go-sqlite3"
	gormsqlite "gorm.io/driver/sqlite"

	"github.com/hookretry/hookretry/drivertest/gormtest"
	"github.com/hookretry/hookretry/internal/sqlitetest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/sqlite"
)

var driver = sqlitetest.Driver{Name: "sqlite3", PragmaFormat: "_%s=%s"}

func TestDriver(t *testing.T) { sqlitetest.Run(t, driver) }

func TestContractVariants(t *testing.T) { sqlitetest.RunContractVariants(t, driver) }

func TestGORM(t *testing.T) { gormtest.Run(t, driver, gormsqlite.Open) }

func TestOpenBeforeApplicationFailsAndCreatesNoFile(t *testing.T) {
	path := sqlitetest.NewPath(t)
	_, err := sqlite.Open(t.Context(), path)
	RequireErrorContains(t, err, `the driver "sqlite3"`, "sqlitedb.New")
	RequireEqual(t, "file count", len(Must(os.ReadDir(filepath.Dir(path)))), 0)
}

// A second copy of SQLite that closed the file would delete the WAL that the application is using,
// and the rows inserted afterwards would be lost.
func TestOpenAfterApplicationFailsAndLosesNoRows(t *testing.T) {
	path := sqlitetest.NewPath(t)
	db := driver.OpenDB(t, path)
	Must(db.ExecContext(t.Context(), "CREATE TABLE orders (id)"))
	for _, open := range []func(context.Context, string) (*sqlite.Store, error){sqlite.Open, sqlite.OpenExisting} {
		_, err := open(t.Context(), path)
		RequireErrorContains(t, err, "sqlitedb.New")
		Must(os.Stat(path + "-wal"))
		Must(db.ExecContext(t.Context(), "INSERT INTO orders VALUES (1)"))
	}
	RequireNoError(t, db.Close())
	db = driver.OpenDB(t, path)
	RequireEqual(t, "orders", sqlitetest.QueryValue[int](t, db, "SELECT count(*) FROM orders"), 2)
	RequireEqual(t, "integrity_check", sqlitetest.QueryValue[string](t, db, "PRAGMA integrity_check"), "ok")
}
