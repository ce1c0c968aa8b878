package postgres

import (
	"context"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// historyDB implements sqlstore.DB.
type historyDB struct{ store *Store }

func (historyDB) Dialect() sqlstore.Dialect { return sqlstore.PostgreSQL }

func (db historyDB) runWithPermits(ctx context.Context, f func() error) error {
	limits := &db.store.limits
	return runWithPermit(ctx, limits.history, func() error { return runWithPermit(ctx, limits.callers, f) })
}

func (db historyDB) Query(ctx context.Context, query string, args []any, scanRow func(sqlstore.Row) error) error {
	return db.runWithPermits(ctx, func() error {
		return db.store.sendPipeline(ctx, db.store.cfg.Pool, statement{sql: useGenericPlans}, newQuery(scanRow, query, args...))
	})
}

func (db historyDB) Exec(ctx context.Context, query string, args ...any) (rowCount int, err error) {
	err = db.Transact(ctx, func(querier sqlstore.Querier) (err error) {
		rowCount, err = querier.Exec(ctx, query, args...)
		return err
	})
	return rowCount, err
}

func (db historyDB) Transact(ctx context.Context, body func(sqlstore.Querier) error) error {
	return db.runWithPermits(ctx, func() error {
		return db.store.runTransaction(ctx, defaultLockTimeout, func(t *transaction) error {
			// A removal must not take a hidden row for an absent one.
			if err := t.flush(ctx, db.store.buildRowSecurityCheck()); err != nil {
				return err
			}
			return body(historyTx{t})
		})
	})
}

// historyTx implements sqlstore.Querier.
type historyTx struct{ transaction *transaction }

func (t historyTx) Query(ctx context.Context, query string, args []any, scanRow func(sqlstore.Row) error) error {
	return t.transaction.flush(ctx, newQuery(scanRow, query, args...))
}

func (t historyTx) Exec(ctx context.Context, query string, args ...any) (rowCount int, err error) {
	err = t.transaction.flush(ctx, statement{sql: query, args: args, rowCount: &rowCount})
	return rowCount, err
}
