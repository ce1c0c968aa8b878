// Package gormtest tests package sqlitedb on a database that GORM opened.
package gormtest

import (
	"database/sql"
	"errors"
	"testing"

	"gorm.io/gorm"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/sqlitetest"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/sqlitedb"
	"github.com/hookretry/hookretry/store/storetest"
)

type order struct{ ID int }

// Run runs the store contract, and publishes in GORM's transactions as docs/embedding.md describes.
func Run(t *testing.T, driver sqlitetest.Driver, newDialector func(dsn string) gorm.Dialector) {
	openStore := func(t *testing.T, cfg *gorm.Config) (*gorm.DB, *sqlitedb.Store) {
		orm := sqlitetest.Must(gorm.Open(newDialector(driver.FormatDSN(sqlitetest.NewPath(t))), cfg))
		db := sqlitetest.Must(orm.DB())
		t.Cleanup(func() { sqlitetest.RequireEqual(t, "Close", db.Close(), nil) })
		return orm, sqlitetest.NewStore(t, sqlitedb.Config{DB: db})
	}
	storetest.Run(t, func(t *testing.T) store.Store {
		_, s := openStore(t, &gorm.Config{})
		return s
	})
	for name, cfg := range map[string]*gorm.Config{"Transaction": {}, "TransactionWithPrepareStmt": {PrepareStmt: true}} {
		t.Run(name, func(t *testing.T) {
			orm, s := openStore(t, cfg)
			sqlitetest.RequireEqual(t, "AutoMigrate", orm.AutoMigrate(&order{}), nil)
			engine := sqlitetest.NewEngine(t, hookretry.Config{Store: s})
			for expected, result := range []error{errors.New("roll back"), nil} {
				err := orm.Transaction(func(tx *gorm.DB) error {
					sqlitetest.Must(engine.WithTx(s.Tx(getSQLTx(tx))).Publish(t.Context(), hookretry.Event{Type: "order.paid"}))
					sqlitetest.RequireEqual(t, "Create", tx.Create(&order{}).Error, nil)
					return result
				})
				sqlitetest.RequireEqual(t, "Transaction returns the callback's result", errors.Is(err, result), true)
				orderCount := sqlitetest.QueryValue[int](t, sqlitetest.Must(orm.DB()), "SELECT count(*) FROM orders")
				pending := sqlitetest.Must(engine.Stats(t.Context())).Pending
				sqlitetest.RequireEqual(t, "orders and deliveries", []int{orderCount, pending}, []int{expected, expected})
			}
		})
	}
}

func getSQLTx(tx *gorm.DB) *sql.Tx {
	if prepared, ok := tx.Statement.ConnPool.(*gorm.PreparedStmtTX); ok {
		return prepared.Tx.(*sql.Tx)
	}
	return tx.Statement.ConnPool.(*sql.Tx)
}
