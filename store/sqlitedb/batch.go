package sqlitedb

import (
	"context"
	"database/sql"
	"strings"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// batch is a statement with a list of rows between prefix and suffix. One statement for many rows
// spreads the fixed cost that database/sql, the driver and SQLite have for each execution.
//
// An INSERT has OR FAIL, so that SQLite keeps no statement journal. Its caller rolls back.
type batch struct{ prefix, row, suffix string }

// statementKey identifies a prepared statement. That of plain SQL has only a prefix.
type statementKey struct {
	batch
	rowCount int
}

func (k statementKey) buildSQL() string {
	return expandSQL(k.prefix + strings.TrimSuffix(strings.Repeat(k.row+",", k.rowCount), ",") + k.suffix)
}

// chooseChunkSize returns how many of rowCount rows the next statement takes. Few sizes keep the
// statement cache small. A session that lasts for one call must use a statement several times to
// regain the cost of preparing it.
func (c *session) chooseChunkSize(rowCount int) int {
	const large, medium, small, minimumUses = 64, 16, 4, 8
	for _, size := range [...]int{large, medium, small} {
		if rowCount >= size && c.longLived || rowCount >= size*minimumUses {
			return size
		}
	}
	return 1
}

// forEachChunk calls run with a statement for each part of args, which has the values of all rows.
func (c *session) forEachChunk(b batch, args []any, run func(*sql.Stmt, []any) error) error {
	for width := strings.Count(b.row, "?"); len(args) > 0; {
		rowCount := c.chooseChunkSize(len(args) / width)
		stmt, err := c.prepare(statementKey{b, rowCount})
		if err == nil {
			err = run(stmt, args[:rowCount*width])
		}
		if err != nil {
			return err
		}
		args = args[rowCount*width:]
	}
	return nil
}

func (c *session) execBatch(b batch, args []any) error {
	return c.forEachChunk(b, args, func(stmt *sql.Stmt, chunk []any) error {
		_, err := execStatement(stmt, chunk)
		return err
	})
}

func (c *session) queryBatch(b batch, args []any, row func(sqlstore.Row) error) error {
	return c.forEachChunk(b, args, func(stmt *sql.Stmt, chunk []any) error {
		return queryStatement(context.Background(), stmt, chunk, row)
	})
}
