package ncruces_test

import (
	"os/exec"
	"strings"
	"testing"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/hookretry/hookretry/internal/sqlitetest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/sqlite"
)

var driver = sqlitetest.Driver{Name: "sqlite3", PragmaFormat: sqlitetest.PragmaParameter}

func TestDriver(t *testing.T) { sqlitetest.Run(t, driver) }

func TestContractVariants(t *testing.T) { sqlitetest.RunContractVariants(t, driver) }

func TestOpenRejectsSecondSQLiteCopy(t *testing.T) {
	_, err := sqlite.Open(t.Context(), sqlitetest.NewPath(t))
	RequireErrorContains(t, err, `the driver "sqlite3"`, "sqlitedb.New")
}

// This needs a program of its own, because the build information of a test binary lists no modules.
func TestOpenRejectsSQLiteCopyThatRegistersNoDriver(t *testing.T) {
	output := string(Must(exec.CommandContext(t.Context(), "go", "run", "./testdata/nodriver", sqlitetest.NewPath(t)).Output()))
	RequireEqual(t, output, strings.Contains(output, "another copy of SQLite (the module github.com/ncruces/go-sqlite3)"), true)
}
