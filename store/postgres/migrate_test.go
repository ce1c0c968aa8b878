package postgres_test

import (
	cryptorand "crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hookretry/hookretry/internal/ids"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

var migrationDeliveryCount = flag.Int("migration-deliveries", 0, "time the migration from schema version 1 with this many deliveries")

// createVersion1 restores testdata/v1, and adds deliveries of one event and one attempt each, of which a tenth are pending.
func createVersion1(t *testing.T, extraCount int) (url string, pool *pgxpool.Pool) {
	url, pool = restoreSample(t, 1, "")
	Must(pool.Exec(t.Context(), fmt.Sprintf(`WITH n AS (SELECT i, int8send(1) || int8send(i) AS key FROM generate_series(1, %d) i),
		events AS (INSERT INTO hookretry_events SELECT i, key, '', md5(i::text), 't', '', convert_to(repeat(md5(i::text), 8), 'UTF8') FROM n),
		attempts AS (INSERT INTO hookretry_attempts SELECT 1, i, i, 1, 1, 200, false, key, '', '', '' FROM n)
		INSERT INTO hookretry_deliveries SELECT 1, i, 0, CASE WHEN i %% 10 = 0 THEN i END, 256, (i %% 10 <> 0)::int, key, '', '\x00020000000000' FROM n`, extraCount)))
	return url, pool
}

// hashSchema returns a hash of each table's and view's rows, and an empty string for every other relation.
func hashSchema(t *testing.T, pool *pgxpool.Pool) map[string]string {
	return queryValue[map[string]string](t, pool, `SELECT json_object_agg(relname, CASE WHEN relkind IN ('r', 'v') THEN
		query_to_xml(format('SELECT md5(string_agg(r::text, '','' ORDER BY r::text)) FROM %I r', relname), true, true, '')::text ELSE '' END)
		FROM pg_class WHERE relnamespace = current_schema()::regnamespace`)
}

func TestVersion1SampleMigratesWhole(t *testing.T) {
	ctx := t.Context()
	url, pool := createVersion1(t, 0)
	unchanged := map[string]string{
		"SELECT key, created, epoch, streak, in_flight, disabled, id, tenant, policy, settings, '\\x01'::bytea || traffic FROM hookretry_endpoints": "SELECT endpoint_key, created_at, epoch, streak, in_flight, disabled, id, tenant, policy, settings, dispatch_state FROM hookretry_endpoints",
		"SELECT endpoint, event, seq, epoch, due, size, status FROM hookretry_deliveries": "SELECT endpoint_key, event_key, seq, epoch, due_at, body_bytes, 0 FROM hookretry_queue " +
			"UNION ALL SELECT endpoint_key, event_key, seq, epoch, NULL, body_bytes, status FROM hookretry_history",
		"SELECT *, false, '' FROM hookretry_events": "TABLE hookretry_events",
		"SELECT *, '' FROM hookretry_attempts":      "TABLE hookretry_attempts",
		"TABLE hookretry_wakes":                     "TABLE hookretry_endpoint_wakeups",
		"TABLE hookretry_subscriptions":             "TABLE hookretry_subscriptions",
		"TABLE hookretry_audit":                     "TABLE hookretry_audit",
	}
	dumpRows := func(query string) []string {
		return queryValue[[]string](t, pool, "SELECT array_agg(r::text ORDER BY r::text) FROM ("+query+") r")
	}
	expectedRows := map[string][]string{}
	for before, after := range unchanged {
		expectedRows[after] = dumpRows(before)
	}
	s := openStore(t, postgres.Config{URL: url})
	for query, expected := range expectedRows {
		RequireEqual(t, query, dumpRows(query), expected)
	}

	// The view shows what version 1 reported of each delivery.
	type deliveryStatus struct {
		EventID    string `json:"event_id"`
		EndpointID string `json:"endpoint_id"`
		Status     string `json:"status"`
		Reason     string `json:"reason"`
		Attempts   int    `json:"attempts"`
	}
	expected := map[string]deliveryStatus{}
	for line := range strings.Lines(string(Must(os.ReadFile("../../testdata/v1/records.jsonl")))) {
		if strings.HasPrefix(line, `{"id":"dlv_`) {
			var record deliveryStatus
			RequireNoError(t, json.Unmarshal([]byte(line), &record))
			expected[record.EventID] = record
		}
	}
	RequireEqual(t, "hookretry_delivery_status", queryValue[map[string]deliveryStatus](t, pool,
		"SELECT json_object_agg(event_id, d) FROM (SELECT *, attempt_count AS attempts FROM hookretry_delivery_status) d"), expected)

	claimCount := 0
	for _, endpoint := range Must(s.ListEndpoints(ctx, store.EndpointQuery{Limit: 10})) {
		claimCount += len(endpoint.Dispatch.Claims)
	}
	RequireEqual(t, "claims in flight", claimCount, queryValue[int](t, pool, "SELECT nullif(sum(in_flight), 0) FROM hookretry_endpoints"))
	requireErrorIs(t, "a migrated id", appendEvent(t, s, 1, "plain:fresh"), store.ErrConflict)
	RequireEqual(t, "the tenant has a version", lookUpVersions(t, s)[0].Version != 0, true)
	RequireEqual(t, "the next endpoint key", addEndpoint(t, s, "new"), 5)
}

func TestMigrationDecodesProgressAndFindsLastAttempt(t *testing.T) {
	ctx := t.Context()
	url, pool := createVersion1(t, 0)
	var expected []store.Delivery
	for i, attemptCount := range []int{0, 63, 64, 8191, 8192, 1 << 20, 1 << 27, math.MaxInt32} {
		delivery := newPublication(i, "", 1).Deliveries[0]
		state, key := &delivery.State, delivery.Key.Event[:]
		state.Attempts, state.Step, state.Crashes = attemptCount, i*100, i%2
		delivery.LastAttemptAt, delivery.LastStatusCode = time.UnixMicro(1).UTC(), 502
		var progress []byte
		for _, value := range []int{0, state.Attempts, state.Step, 0, 0, state.Crashes, 0} {
			progress = binary.AppendVarint(progress, int64(value))
		}
		Must(pool.Exec(ctx, `WITH events AS (INSERT INTO hookretry_events VALUES (0, $1, '', $2, 'progress', '', '')),
			attempts AS (INSERT INTO hookretry_attempts SELECT 1, i, 3 - i, 0, 1, 500 + i, i = 3, $1, '', '', '' FROM generate_series(1, 3) i)
			INSERT INTO hookretry_deliveries VALUES (1, 0, 0, $3, 0, 0, $1, '', $4)`, key, ids.Format(ids.Event, delivery.Key.Event), state.Due.UnixMicro(), progress))
		expected = append(expected, delivery)
	}
	s := openStore(t, postgres.Config{URL: url})
	var actual []store.Delivery
	for _, logged := range Must(s.ListDeliveries(ctx, store.DeliveryQuery{KeyRange: getAllKeys(), EventType: "progress", Ascending: true})) {
		actual = append(actual, logged.Delivery)
	}
	RequireEqual(t, "deliveries", actual, expected)
	requireErrorIs(t, "an id that version 1 generated", appendEvent(t, s, 100, formatGeneratedID(1)), store.ErrConflict)
}

func TestKilledMigrationLeavesOneWholeVersion(t *testing.T) {
	const extraCount = 2000
	hashMigrated := func(pool *pgxpool.Pool) map[string]string {
		hashes := hashSchema(t, pool)
		delete(hashes, "hookretry_tenants") // Versions are random.
		return hashes
	}
	referenceURL, referencePool := createVersion1(t, extraCount)
	start := time.Now()
	openStore(t, postgres.Config{URL: referenceURL})
	maxDelay := time.Since(start)

	url, pool := createVersion1(t, extraCount)
	version1, name, random := hashSchema(t, pool), cryptorand.Text(), rand.New(rand.NewPCG(1, 2))
	const isConnected = ` FROM pg_stat_activity WHERE application_name = $1`
	killCount := 0
	// Each kill comes a random step later than the one before, until a migration commits.
	for delay := time.Duration(0); ; delay += time.Duration(random.Int64N(int64(maxDelay) / 6)) {
		result := startOpen(t.Context(), url+"&application_name="+name)
		time.Sleep(delay)
		Must(pool.Exec(t.Context(), `SELECT pg_terminate_backend(pid)`+isConnected, name))
		err := <-result
		waitUntil(t, pool, `SELECT count(*) = 0`+isConnected, name)
		if queryValue[int](t, pool, "SELECT max(version) FROM hookretry_schema") > 1 {
			if killCount > 0 {
				break
			}
			url, pool = createVersion1(t, extraCount) // The kill came before the connection.
			continue
		}
		killCount++
		RequireEqual(t, "Open failed", err != nil, true)
		RequireEqual(t, fmt.Sprint("version 1 after a kill at ", delay), hashSchema(t, pool), version1)
	}
	t.Logf("%d migrations were killed", killCount)
	RequireEqual(t, "the latest version", hashMigrated(pool), hashMigrated(referencePool))
}

// listVersion1Writes returns the targets and columns of each statement with which release 0.1.0
// writes, with literals for its arguments. The last one deletes the rows that others need.
func listVersion1Writes() []string {
	return []string{
		`WITH base AS MATERIALIZED (SELECT nextval('@appends'::text::regclass) << 20 AS seq),
			ev AS (INSERT INTO @events (key, tenant, id, type, missed, body, seq) SELECT 'k', '', 'new', 't', '', '', seq FROM base),
			w AS (INSERT INTO @wakes SELECT 1, 1),
			d AS (INSERT INTO @deliveries (event, endpoint, status, epoch, due, progress, seq, tenant, size) SELECT 'k', 1, 0, 0, 1, '\x00000000000000', seq, '', 0 FROM base)
			SELECT 1`,
		`INSERT INTO @endpoints (id, tenant, created, policy, settings, disabled, epoch, streak, in_flight, traffic)
			VALUES ('new', '', 0, '', '', false, 0, 0, 0, '') ON CONFLICT DO NOTHING RETURNING key`,
		`DELETE FROM @subscriptions WHERE endpoint = 1`,
		`INSERT INTO @subscriptions (tenant, type, endpoint) SELECT tenant, 'new', key FROM @endpoints WHERE key = 1`,
		`DELETE FROM @wakes WHERE ctid = ANY(array(SELECT ctid FROM @wakes WHERE endpoint = ANY('{1}') LIMIT 100000))`,
		`WITH w AS (INSERT INTO @wakes SELECT 1, 2) UPDATE @endpoints e SET epoch = 1, streak = 1, in_flight = 0, disabled = true, traffic = '' WHERE e.key = 1`,
		`UPDATE @endpoints SET policy = '', settings = '', id = CASE WHEN true THEN NULL ELSE id END WHERE key = 1`,
		`UPDATE @deliveries d SET status = 1, epoch = 0, due = NULL, progress = '\x00020000000000' WHERE d.event = 'k' AND d.endpoint = 1`,
		`INSERT INTO @deliveries (event, endpoint, status, epoch, due, progress, seq, tenant, size) SELECT 'k', 2, 0, 0, 1, '\x00000000000000', 1, '', 0`,
		`INSERT INTO @attempts (event, endpoint, seq, number, start, duration, status_code, kind, error, response, late) SELECT 'k', 1, 1, 1, 1, 1, 200, '', '', '', false`,
		`INSERT INTO @audit (key, tenant, endpoint_id, action, cause, streak, notice_due, notice_tries) VALUES ('k', '', '', '', '', 0, 1, 0)`,
		`UPDATE @audit SET notice_due = NULL, notice_tries = 1 WHERE key = 'k' AND notice_due = 1 AND notice_tries = 0`,
		`DELETE FROM @audit WHERE key IN (SELECT key FROM @audit WHERE notice_due IS NULL ORDER BY key LIMIT 10)`,
		`WITH d AS (DELETE FROM @deliveries WHERE ctid = ANY(array(SELECT ctid FROM @deliveries WHERE endpoint = 2 ORDER BY event LIMIT 10 FOR UPDATE SKIP LOCKED)) RETURNING event),
			a AS (DELETE FROM @attempts WHERE event = ANY(array(SELECT event FROM d)) AND endpoint = 2) SELECT count(*) FROM d`,
		`WITH a AS (DELETE FROM @attempts WHERE event = 'k'), d AS (DELETE FROM @deliveries WHERE event = 'k' RETURNING 1),
			ev AS (DELETE FROM @events WHERE key = 'k' RETURNING 1) SELECT count(*) FROM ev`,
	}
}

func TestVersion1WritesFailAfterMigrationAndChangeNothing(t *testing.T) {
	ctx, name := t.Context(), cryptorand.Text()
	url, pool := createVersion1(t, 0)
	conn := Must(newPool(t, url).Acquire(ctx))
	defer conn.Release()
	writes := listVersion1Writes()
	execute := func(index int) error { // as a prepared statement
		_, err := conn.Exec(ctx, fmt.Sprint("write", index))
		return err
	}
	Must(conn.Exec(ctx, "BEGIN"))
	for i, write := range writes {
		Must(conn.Conn().Prepare(ctx, fmt.Sprint("write", i), strings.ReplaceAll(write, "@", "hookretry_")))
		RequireNoError(t, execute(i))
	}
	Must(conn.Exec(ctx, "ROLLBACK; BEGIN"))

	// The migration waits for a publish that is in progress, and includes it.
	RequireNoError(t, execute(0))
	result := startOpen(ctx, url+"&application_name="+name)
	waitUntilPollingForLocks(t, pool, name)
	Must(conn.Exec(ctx, "COMMIT"))
	RequireNoError(t, <-result)
	RequireEqual(t, "deliveries of that publish", queryValue[int](t, pool, "SELECT count(*) FROM hookretry_queue WHERE event_key = 'k'"), 1)

	expected := hashSchema(t, pool)
	for i, write := range writes {
		var driverErr *pgconn.PgError
		if err := execute(i); !errors.As(err, &driverErr) || (driverErr.Code != "42P01" && driverErr.Code != "42703") {
			t.Errorf("got the error %v, expected an undefined table or column, from %s", err, write)
		}
	}
	RequireEqual(t, "the schema", hashSchema(t, pool), expected)
}

func TestMigrationOfManyDeliveries(t *testing.T) {
	if *migrationDeliveryCount == 0 {
		t.Skip("set -migration-deliveries")
	}
	url, pool := createVersion1(t, *migrationDeliveryCount)
	expectedCount := queryValue[int](t, pool, "SELECT count(*) FROM hookretry_deliveries")
	start := time.Now()
	openStore(t, postgres.Config{URL: url})
	t.Logf("migrated %d deliveries in %v", expectedCount, time.Since(start))
	RequireEqual(t, "deliveries", queryValue[int](t, pool, "SELECT (SELECT count(*) FROM hookretry_queue) + (SELECT count(*) FROM hookretry_history)"), expectedCount)
}
