package postgres

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// statement is SQL with its arguments. Its result is discarded, unless scanRow or rowCount is set.
type statement struct {
	sql      string
	args     []any
	scanRow  func(sqlstore.Row) error
	rowCount *int // receives the number of changed rows; not in a *sql.Tx
}

func newQuery(scanRow func(sqlstore.Row) error, query string, args ...any) statement {
	return statement{sql: query, args: args, scanRow: scanRow}
}

func scanInto(destinations ...any) func(sqlstore.Row) error {
	return func(row sqlstore.Row) error { return row.Scan(destinations...) }
}

// executor runs statements in order, and stops at the first error.
type executor func(ctx context.Context, statements ...statement) error

type batchSender interface {
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

// sendPipeline runs statements in one round trip. Outside a transaction they form an implicit one.
func (s *Store) sendPipeline(ctx context.Context, sender batchSender, statements ...statement) error {
	batch := pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, len(statements))}
	for _, statement := range statements {
		queued := batch.Queue(s.expandSQL(statement.sql), statement.args...)
		if scanRow := statement.scanRow; scanRow != nil {
			queued.Query(func(rows pgx.Rows) error { return scanRows(rows, scanRow) })
		} else if rowCount := statement.rowCount; rowCount != nil {
			queued.Exec(func(tag pgconn.CommandTag) error {
				*rowCount = int(tag.RowsAffected())
				return nil
			})
		}
	}
	return s.resetPoolIfReadOnly(sender.SendBatch(ctx, &batch).Close())
}

type rowIterator interface {
	sqlstore.Row
	Next() bool
	Err() error
}

func scanRows(rows rowIterator, scanRow func(sqlstore.Row) error) error {
	for rows.Next() {
		if scanRow == nil {
			continue
		}
		if err := scanRow(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// querySQLTx passes arrays as text, since database/sql has none.
func (s *Store) querySQLTx(ctx context.Context, tx *sql.Tx, statement statement) error {
	types, args := pgtype.NewMap(), make([]any, len(statement.args))
	for i, arg := range statement.args {
		switch arg.(type) {
		case nil, bool, int64, string, []byte:
			args[i] = arg
		default:
			text, err := types.Encode(0, pgtype.TextFormatCode, arg, []byte{})
			if err != nil {
				return err
			}
			args[i] = string(text)
		}
	}
	rows, err := tx.QueryContext(ctx, s.expandSQL(statement.sql), args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	return scanRows(rows, statement.scanRow)
}

// useGenericPlans sets the planner's options until the transaction ends. A queue grows a thousandfold between
// two runs of ANALYZE, and a plan that suited its empty tables would then scan or sort them.
const useGenericPlans = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true), set_config('enable_sort', 'off', true),
	set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true)`

// transaction buffers its statements until a result is needed, so that they share a round trip.
type transaction struct {
	store    *Store
	conn     *pgxpool.Conn
	buffered []statement
	// afterCommit statements follow the COMMIT, in its round trip.
	afterCommit []statement
}

func (t *transaction) queueStatement(query string, args ...any) {
	t.buffered = append(t.buffered, statement{sql: query, args: args})
}

func (t *transaction) queueAll(statements []sqlstore.Statement) {
	for _, statement := range statements {
		t.queueStatement(statement.SQL, statement.Args...)
	}
}

// flush runs the buffered statements, and then others.
func (t *transaction) flush(ctx context.Context, others ...statement) error {
	t.buffered = append(t.buffered, others...)
	defer func() { t.buffered = t.buffered[:0] }()
	return t.store.sendPipeline(ctx, t.conn, t.buffered...)
}

// setTimeouts takes lock_timeout as $1. The other two timeouts end the transaction of a frozen process, and
// with it the locks that others need.
const (
	setTimeouts       = `, set_config('lock_timeout', $1, true), set_config('idle_in_transaction_session_timeout', '5s', true)`
	setTCPUserTimeout = `, set_config('tcp_user_timeout', '5s', true)`
)

const defaultLockTimeout = "5s"

// runTransaction runs body in a transaction. What body leaves buffered is sent with the commit.
func (s *Store) runTransaction(ctx context.Context, lockTimeout string, body func(*transaction) error) error {
	conn, err := s.cfg.Pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release() // The pool closes a connection that is still in a transaction.
	defer rollBackIfOpen(ctx, conn)
	t := &transaction{store: s, conn: conn, buffered: make([]statement, 0, 8)}
	t.queueStatement(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	t.queueStatement(s.transactionSettings, lockTimeout)
	if err := body(t); err != nil {
		return err
	}
	if conn.Conn().PgConn().TxStatus() == 'E' { // body ignored an error, and COMMIT would report none.
		return pgx.ErrTxCommitRollback
	}
	t.queueStatement(`COMMIT`)
	return t.flush(ctx, t.afterCommit...)
}

func rollBackIfOpen(ctx context.Context, conn *pgxpool.Conn) {
	if pgConn := conn.Conn().PgConn(); pgConn.TxStatus() != 'I' && !pgConn.IsBusy() {
		_, _ = conn.Exec(ctx, `ROLLBACK`)
	}
}
