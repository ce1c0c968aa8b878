package sqlitedb_test

import (
	"database/sql"
	"testing"

	"go.uber.org/goleak"
	_ "modernc.org/sqlite"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/sqlitetest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/sqlitedb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var modernc = sqlitetest.Driver{Name: "sqlite", PragmaFormat: sqlitetest.PragmaParameter}

// The module in drivertest runs the same suite on the other drivers.
func TestModernc(t *testing.T) { sqlitetest.Run(t, modernc) }

func BenchmarkPublish(b *testing.B) {
	for name, dedicated := range map[string]bool{"shared": false, "dedicated": true} {
		b.Run(name, func(b *testing.B) {
			db := CloseOnCleanup(b, Must(sql.Open(modernc.Name, modernc.FormatDSN(b.TempDir()+"/app.db"))))
			s := CloseOnCleanup(b, Must(sqlitedb.New(b.Context(), sqlitedb.Config{DB: db, Dedicated: dedicated})))
			engine := Must(hookretry.New(hookretry.Config{Store: s}))
			Must(engine.AddEndpoint(b.Context(), hookretry.EndpointConfig{URL: "https://example.com"}))
			for b.Loop() {
				Must(engine.Publish(b.Context(), hookretry.Event{Type: "t"}))
			}
		})
	}
}
