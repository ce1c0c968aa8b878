package sqlstore

import (
	"context"
)

// Querier runs statements. Their arguments are int, int64, bool, string, []byte or nil, and on
// PostgreSQL also [][]byte and []int64.
type Querier interface {
	// Query calls row for each row of the result.
	Query(ctx context.Context, sql string, args []any, row func(Row) error) error
	// Exec runs a statement, and returns the number of rows that it changed.
	Exec(ctx context.Context, sql string, args ...any) (int, error)
}

// DB is a database as History needs it. Its own Query only reads, and its own Exec commits.
//
// On PostgreSQL every statement runs with enable_seqscan, enable_bitmapscan, enable_hashjoin,
// enable_mergejoin, enable_sort and jit off, so that an index serves each ORDER BY that one can.
// It has a generic plan, since a plan for a frequent tenant would scan other tenants' rows to find its own.
type DB interface {
	Querier
	Dialect() Dialect
	// Transact calls body in a write transaction, and commits unless body returns an error. On
	// PostgreSQL the isolation level is READ COMMITTED.
	Transact(ctx context.Context, body func(Querier) error) error
}

// Dialect is what differs between the databases in the SQL of History.
type Dialect int

// The dialects.
const (
	SQLite Dialect = iota + 1
	// PostgreSQL locks the events that it prunes FOR UPDATE, which conflicts with the FOR KEY SHARE of
	// Tx.GetDeliveries.
	PostgreSQL
)
