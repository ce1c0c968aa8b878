package sqlstore

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/hookretry/hookretry/store"
)

// builder numbers the arguments of one statement. A value never goes into the SQL itself.
type builder struct {
	dialect Dialect
	args    []any
}

func (b *builder) bindArgument(value any) string {
	b.args = append(b.args, value)
	return "$" + strconv.Itoa(len(b.args))
}

// A method whose name starts with filter returns conditions that each start with AND.

func (b *builder) filterEqual(column string, value any) string {
	return " AND " + column + " = " + b.bindArgument(value)
}

func (b *builder) filterTenant(column string, tenant *string) string {
	if tenant == nil {
		return ""
	}
	return b.filterEqual(column, *tenant)
}

func (b *builder) filterRange(column string, keys store.KeyRange) string {
	return " AND " + column + " >= " + b.bindArgument(keys.From[:]) + " AND " + column + " < " + b.bindArgument(keys.To[:])
}

// filterKeys matches any of keys, which is not empty. The SQL does not depend on their number.
func (b *builder) filterKeys(column string, keys []store.Key) string {
	if b.dialect == PostgreSQL {
		return " AND " + column + " = ANY(" + b.bindKeyArray(keys) + ")"
	}
	packed, size := b.bindArgument(slices.Concat(encodeKeys(keys)...)), strconv.Itoa(len(store.Key{}))
	return " AND " + column + " IN (WITH RECURSIVE offsets (i) AS (SELECT 1 UNION ALL SELECT i + " + size + " FROM offsets LIMIT " +
		b.bindArgument(len(keys)) + ") SELECT substr(" + packed + ", i, " + size + ") FROM offsets)"
}

// filterIntegers is filterKeys for integers.
func (b *builder) filterIntegers(column string, values []int64) string {
	if b.dialect == PostgreSQL {
		return " AND " + column + " = ANY(CAST(" + b.bindArgument(values) + " AS bigint[]))"
	}
	list, _ := json.Marshal(values) // Integers always encode.
	return " AND " + column + " IN (SELECT value FROM json_each(" + b.bindArgument(string(list)) + "))"
}

// bindKeyArray is for PostgreSQL.
func (b *builder) bindKeyArray(keys []store.Key) string {
	return "CAST(" + b.bindArgument(encodeKeys(keys)) + " AS bytea[])"
}

func encodeKeys(keys []store.Key) [][]byte {
	values := make([][]byte, len(keys))
	for i := range keys {
		values[i] = keys[i][:]
	}
	return values
}

func (b *builder) buildLimit(rowCount int) string { return " LIMIT " + b.bindArgument(rowCount) }

// buildLock returns clause, or nothing on SQLite, where a write transaction excludes all others.
func (b *builder) buildLock(clause string) string {
	if b.dialect == PostgreSQL {
		return " " + clause
	}
	return ""
}

// buildIndexHint makes SQLite use an index regardless of the statistics, which can date from when one
// tenant or endpoint had all of the rows. On PostgreSQL the schema overrides those statistics.
func (b *builder) buildIndexHint(index string) string {
	if b.dialect == SQLite {
		return " INDEXED BY " + index
	}
	return ""
}

// buildJoin joins the rows of table that match condition, as the inner side of a nested loop. The
// planner can choose no other join order.
func (b *builder) buildJoin(table, alias, indexHint, condition string) string {
	if b.dialect == PostgreSQL {
		return " CROSS JOIN LATERAL (SELECT * FROM " + table + " " + alias + " WHERE " + condition + " OFFSET 0) " + alias
	}
	return " CROSS JOIN " + table + " " + alias + indexHint + " ON " + condition
}

func buildOrder(ascending bool, columns ...string) string {
	clause, separator, direction := "", " ORDER BY ", " DESC"
	if ascending {
		direction = " ASC"
	}
	for _, column := range columns {
		clause, separator = clause+separator+column+direction, ", "
	}
	return clause
}

// disableIndex wraps column in an expression, for which a planner cannot use an index.
func disableIndex(column string) string { return "coalesce(" + column + ", " + column + ")" }

func queryRows[T any](ctx context.Context, db Querier, sql string, args []any, scan func(Row) (T, error)) (found []T, err error) {
	if err := db.Query(ctx, sql, args, AppendRowsTo(&found, scan)); err != nil {
		return nil, err
	}
	return found, nil
}

func queryRow(ctx context.Context, db Querier, sql string, args []any, destinations ...any) error {
	return db.Query(ctx, sql, args, func(row Row) error { return row.Scan(destinations...) })
}

// scanKey reads a key column, and then any others.
func scanKey(row Row, key *store.Key, others ...any) error {
	var column []byte
	if err := row.Scan(append([]any{&column}, others...)...); err != nil {
		return err
	}
	return DecodeKey(key, column)
}
