package postgres_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

var server pgtest.Server

func TestMain(m *testing.M) { Main(m, &server) }

func openStore(t *testing.T, cfg postgres.Config) *postgres.Store {
	return CloseOnCleanup(t, Must(postgres.New(t.Context(), cfg)))
}

func newPool(t *testing.T, url string) *pgxpool.Pool {
	pool := Must(pgxpool.New(t.Context(), url))
	t.Cleanup(pool.Close)
	return pool
}

func queryValue[V any](t *testing.T, pool *pgxpool.Pool, query string, args ...any) (value V) {
	t.Helper()
	RequireNoError(t, pool.QueryRow(t.Context(), query, args...).Scan(&value))
	return value
}

// waitUntil polls a query that yields a boolean.
func waitUntil(t *testing.T, pool *pgxpool.Pool, query string, args ...any) {
	t.Helper()
	RequireNoError(t, backoff.Retry(func() error {
		return pool.QueryRow(t.Context(), "SELECT WHERE ("+query+")", args...).Scan()
	}, backoff.WithMaxRetries(backoff.NewConstantBackOff(2*time.Millisecond), 10_000)))
}

// countLockWaiters counts the connections whose application_name is $1 and that wait for a lock.
const countLockWaiters = `SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'`

// countRowsRead returns the table rows that have been read in the schema. pool must have one connection.
func countRowsRead(t *testing.T, pool *pgxpool.Pool) int {
	if getMajorVersion(t, pool) < 15 {
		t.Skip("pg_stat_force_next_flush needs PostgreSQL 15")
	}
	Must(pool.Exec(t.Context(), "SELECT pg_stat_force_next_flush()"))
	return queryValue[int](t, pool, `SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables WHERE schemaname = current_schema()`)
}

// countEntriesRead is countRowsRead plus the index entries, which include those of dead rows.
func countEntriesRead(t *testing.T, pool *pgxpool.Pool) int {
	return countRowsRead(t, pool) + queryValue[int](t, pool, `SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE schemaname = current_schema()`)
}

func getBaseTime() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

func newKey(number int) store.Key { return store.NewKey(getBaseTime(), uint64(number)) }

func formatGeneratedID(number int) string { return ids.Format(ids.Event, newKey(number)) }

func newPublication(number int, id string, endpoints ...store.EndpointKey) store.Publication {
	publication := store.Publication{Event: store.Event{Key: newKey(number), ID: id, Type: "t", Body: []byte("body \x00\xff")}}
	for _, endpoint := range endpoints {
		publication.Deliveries = append(publication.Deliveries, store.Delivery{
			Key:   store.DeliveryKey{Event: publication.Event.Key, Endpoint: endpoint},
			State: store.DeliveryState{Status: store.StatusPending, Due: getBaseTime()},
		})
	}
	return publication
}

// newPublications returns events with generated ids and the numbers from first up.
func newPublications(first, count int, endpoints ...store.EndpointKey) []store.Publication {
	publications := make([]store.Publication, count)
	for i := range publications {
		publications[i] = newPublication(first+i, formatGeneratedID(first+i), endpoints...)
	}
	return publications
}

func appendEvent(t *testing.T, outbox store.Outbox, number int, id string, endpoints ...store.EndpointKey) error {
	return outbox.Append(t.Context(), []store.Publication{newPublication(number, id, endpoints...)}, nil)
}

func addEndpoint(t *testing.T, s *postgres.Store, id string) store.EndpointKey {
	return Must(s.AddEndpoint(t.Context(), store.Endpoint{ID: id}, []string{"t"}))
}

func lookUpVersions(t *testing.T, outbox store.Outbox) []store.TenantVersion {
	return []store.TenantVersion{{Version: Must(outbox.Lookup(t.Context(), store.LookupQuery{Topics: []store.Topic{{Type: "t"}}})).Versions[""]}}
}

func getAllKeys() store.KeyRange { return store.KeyRange{To: store.MaxKey(), Limit: 1 << 20} }

// newPruneQuery returns a query under which every finished event is expired.
func newPruneQuery() store.PruneQuery {
	return store.PruneQuery{KeyRange: getAllKeys(), IsExpired: func(store.FinishedEvent) bool { return true }}
}

func countEvents(t *testing.T, s *postgres.Store) int {
	return Must(s.CountRows(t.Context(), store.EventQuery{KeyRange: getAllKeys()}))
}

// applicationTx is a transaction of either kind.
type applicationTx struct {
	outbox           store.Outbox
	exec             func(sql string) error
	commit, rollback func() error
}

type beginFunc func(t *testing.T, s *postgres.Store, url, isolationLevel string) applicationTx

func listTransactionKinds() map[string]beginFunc {
	return map[string]beginFunc{"pgx": beginPgxTx, "database/sql": beginSQLTx}
}

func beginPgxTx(t *testing.T, s *postgres.Store, url, isolationLevel string) applicationTx {
	ctx := t.Context()
	tx := Must(newPool(t, url).BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.TxIsoLevel(isolationLevel)}))
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	exec := func(sql string) error { _, err := tx.Exec(ctx, sql); return err }
	return applicationTx{s.Tx(tx), exec, func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) }}
}

func beginSQLTx(t *testing.T, s *postgres.Store, url, isolationLevel string) applicationTx {
	tx := Must(CloseOnCleanup(t, Must(sql.Open("pgx", url))).BeginTx(context.WithoutCancel(t.Context()), nil))
	t.Cleanup(func() { _ = tx.Rollback() })
	exec := func(sql string) error { _, err := tx.ExecContext(t.Context(), sql); return err }
	RequireNoError(t, exec("SET TRANSACTION ISOLATION LEVEL "+isolationLevel))
	return applicationTx{s.SQLTx(tx), exec, tx.Commit, tx.Rollback}
}

// newSingleConnectionPool returns a pool that never pings, so that its round trips are the store's.
func newSingleConnectionPool(t *testing.T, url string) *pgxpool.Pool {
	config := Must(pgxpool.ParseConfig(url))
	config.MaxConns, config.ShouldPing = 1, func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	pool := Must(pgxpool.NewWithConfig(t.Context(), config))
	t.Cleanup(pool.Close)
	return pool
}

// waitUntilPollingForLocks waits until a connection whose application_name is name has ended one check for lock holders.
func waitUntilPollingForLocks(t *testing.T, pool *pgxpool.Pool, name string) {
	t.Helper()
	waitUntil(t, pool, `SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = $1 AND query = 'ROLLBACK'`, name)
}

// createRole returns a role that lasts for the test, and that the user of url can assume.
func createRole(t *testing.T, url string) string {
	role := "role_" + strings.ToLower(rand.Text())
	RequireNoError(t, pgtest.Exec(t.Context(), url, "CREATE ROLE "+role+"; GRANT "+role+" TO CURRENT_USER"))
	t.Cleanup(func() {
		RequireNoError(t, pgtest.Exec(context.Background(), url, "DROP OWNED BY "+role+"; DROP ROLE "+role))
	})
	return role
}

func getMajorVersion(t *testing.T, pool *pgxpool.Pool) int {
	return queryValue[int](t, pool, "SELECT current_setting('server_version_num')::integer / 10000")
}
