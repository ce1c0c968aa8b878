package sqlitedb

import (
	"context"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// historyDB implements sqlstore.DB.
type historyDB struct{ connections *connections }

func (historyDB) Dialect() sqlstore.Dialect { return sqlstore.SQLite }

func (db historyDB) Query(ctx context.Context, sql string, args []any, row func(sqlstore.Row) error) error {
	return db.connections.withLongRead(ctx, func(c *session) error { return c.queryContext(ctx, sql, args, row) })
}

func (db historyDB) Exec(ctx context.Context, sql string, args ...any) (rowCount int, err error) {
	err = db.connections.withWriteTransaction(ctx, func(c *session) (err error) {
		rowCount, err = c.exec(sql, args...)
		return err
	})
	return rowCount, err
}

func (db historyDB) Transact(ctx context.Context, body func(sqlstore.Querier) error) error {
	return db.connections.withWriteTransaction(ctx, func(c *session) error { return body(historyTx{c}) })
}

// historyTx implements sqlstore.Querier. It checks the context only between statements.
type historyTx struct{ session *session }

func (t historyTx) Query(ctx context.Context, sql string, args []any, row func(sqlstore.Row) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return t.session.query(sql, args, row)
}

func (t historyTx) Exec(ctx context.Context, sql string, args ...any) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return t.session.exec(sql, args...)
}
