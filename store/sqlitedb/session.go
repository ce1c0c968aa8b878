package sqlitedb

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// session is a connection or the application's transaction, with the statements prepared on it.
//
// Only queryContext takes a context: a cancelable one costs a goroutine for each statement, and an
// interrupted write would roll back the application's transaction.
type session struct {
	conn       executor
	statements map[statementKey]*sql.Stmt
	// longLived is set if the session serves many calls.
	longLived bool
	// inTransaction is set from a successful begin to a successful COMMIT or ROLLBACK.
	inTransaction bool
	// restoreScript undoes overridePragmas.
	restoreScript string
}

// executor is a *sql.Conn or a *sql.Tx.
type executor interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func newSession(conn executor) *session {
	return &session{conn: conn, statements: map[statementKey]*sql.Stmt{}}
}

// expandSQL translates sqlstore's notation. SQLite numbers $1 and $2 in order of appearance, and
// ?1 and ?2 by their digits.
var expandSQL = strings.NewReplacer("@", "hookretry_", "$", "?").Replace

// Each driver has its own error type, but all of them include SQLite's message.

func isBusy(err error) bool {
	return err != nil && strings.Contains(err.Error(), "database is locked")
}

func isUniqueViolation(err error) bool {
	return err != nil && strings.Contains(err.Error(), "UNIQUE constraint failed")
}

func (c *session) begin(statement string) error {
	_, err := c.exec(statement)
	c.inTransaction = err == nil
	return err
}

// finishTransaction runs body and commits. It rolls back if body fails or panics, or the commit fails.
func (c *session) finishTransaction(body func(*session) error) error {
	defer func() {
		if c.inTransaction {
			_, err := c.exec("ROLLBACK")
			c.inTransaction = err != nil
		}
	}()
	if err := body(c); err != nil {
		return err
	}
	_, err := c.exec("COMMIT")
	c.inTransaction = err != nil
	return err
}

// withSnapshot runs read in a transaction that takes no write lock.
func (c *session) withSnapshot(read func(*session) error) error {
	if err := c.begin("BEGIN"); err != nil {
		return err
	}
	return c.finishTransaction(read)
}

// execScript runs any number of statements, which a prepared statement cannot do on every driver.
func (c *session) execScript(script string) error {
	_, err := c.conn.ExecContext(context.Background(), expandSQL(script))
	return err
}

func (c *session) prepare(key statementKey) (stmt *sql.Stmt, err error) {
	if stmt = c.statements[key]; stmt == nil {
		if stmt, err = c.conn.PrepareContext(context.Background(), key.buildSQL()); err == nil {
			c.statements[key] = stmt
		}
	}
	return stmt, err
}

// exec returns the number of rows that query changed.
func (c *session) exec(query string, args ...any) (int, error) {
	stmt, err := c.prepare(statementKey{batch: batch{prefix: query}})
	if err != nil {
		return 0, err
	}
	return execStatement(stmt, args)
}

func execStatement(stmt *sql.Stmt, args []any) (int, error) {
	result, err := stmt.ExecContext(context.Background(), args...)
	if err != nil {
		return 0, err
	}
	rowCount, err := result.RowsAffected()
	return int(rowCount), err
}

func (c *session) execAll(statements []sqlstore.Statement) error {
	for _, s := range statements {
		if _, err := c.exec(s.SQL, s.Args...); err != nil {
			return err
		}
	}
	return nil
}

// errStopIteration is returned by a row callback to end its query without an error.
var errStopIteration = errors.New("stop iteration")

func (c *session) query(query string, args []any, row func(sqlstore.Row) error) error {
	return c.queryContext(context.Background(), query, args, row)
}

func (c *session) queryContext(ctx context.Context, query string, args []any, row func(sqlstore.Row) error) error {
	stmt, err := c.prepare(statementKey{batch: batch{prefix: query}})
	if err != nil {
		return err
	}
	return queryStatement(ctx, stmt, args, row)
}

func queryStatement(ctx context.Context, stmt *sql.Stmt, args []any, row func(sqlstore.Row) error) error {
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for err == nil && rows.Next() {
		err = row(rows)
	}
	if err != nil && !errors.Is(err, errStopIteration) {
		return err
	}
	return rows.Err()
}

// scan reads a result of at most one row into dest.
func (c *session) scan(query string, args []any, dest ...any) error {
	return c.query(query, args, func(row sqlstore.Row) error { return row.Scan(dest...) })
}

func (c *session) closeStatements() (err error) {
	for _, stmt := range c.statements {
		err = errors.Join(err, stmt.Close())
	}
	return err
}
