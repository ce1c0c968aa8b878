package sqlitedb

import (
	"bufio"
	"database/sql"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/sqlite/migrations"
)

var (
	migrationDeliveries = flag.Int("migration-deliveries", 0, "time the migration of this many deliveries")
	migrationKills      = flag.Int("migration-kills", 8, "how many migrations to kill")
	childPath           = flag.String("migrate-file", "", "the file that a child process of the kill test migrates")
)

func copyFile(t *testing.T, source string) (path string) {
	content, err := os.ReadFile(source)
	requireNoError(t, err)
	path = newPath(t)
	requireNoError(t, os.WriteFile(path, content, 0o600))
	return path
}

const samplePath = "../../testdata/v1/sample.sqlite"

// createVersion1File gives each delivery an event of 1 KiB and one attempt. A tenth are pending.
func createVersion1File(t *testing.T, deliveryCount int) (path string) {
	path = newPath(t)
	db := openDB(t, path+"?_pragma=synchronous(OFF)")
	selectFrom := func(count int) string {
		return fmt.Sprintf(` FROM (WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT %d) SELECT i, unhex(printf('%%032x', i)) AS key FROM n);`, count)
	}
	execScript(t, db, "BEGIN;"+migrations.Load()[:1].BuildScript(0)+
		`INSERT INTO @endpoints SELECT i, 'ep' || i, 'tenant' || i, 0, '', '{}', 0, 0, 0, 0, zeroblob(8)`+selectFrom(100)+
		`INSERT INTO @events SELECT i, key, 'tenant' || (i % 100 + 1), 'event' || i, 't', x'', zeroblob(1024)`+selectFrom(deliveryCount)+
		`INSERT INTO @deliveries SELECT key, i % 100 + 1, i, 'tenant' || (i % 100 + 1), 1024, i % 10 > 0, 0, iif(i % 10 = 0, i, NULL), x'00020000000000'`+selectFrom(deliveryCount)+
		`INSERT INTO @attempts SELECT key, i % 100 + 1, 1, 1, i, 1000, 200, '', '', x'', 0`+selectFrom(deliveryCount)+
		`COMMIT; PRAGMA journal_mode = WAL`)
	requireNoError(t, db.Close())
	return path
}

func dumpRows(t *testing.T, db *sql.DB, columns, source string) string {
	row := "quote(" + strings.ReplaceAll(columns, ", ", ") || ',' || quote(") + ")"
	return queryValue[string](t, db, "SELECT coalesce(group_concat(line, char(10)), '') FROM (SELECT "+row+" AS line FROM "+source+" ORDER BY 1)")
}

// dumpData returns the values that all schema versions hold in plain columns.
func dumpData(t *testing.T, db *sql.DB, version int) (tables []string) {
	for _, table := range [][2][2]string{
		{
			{"key, id, tenant, created, policy, settings, disabled, epoch, streak, in_flight, '01' || hex(traffic)", "@endpoints"},
			{"endpoint_key, id, tenant, created_at, policy, settings, disabled, epoch, streak, in_flight, hex(dispatch_state)", "@endpoints"},
		},
		{{"tenant, type, endpoint", "@subscriptions"}, {"tenant, type, endpoint_key", "@subscriptions"}},
		{{"endpoint, at", "@wakes"}, {"endpoint_key, wake_at", "@endpoint_wakeups"}},
		{{"seq, key, tenant, id, type, missed, body", "@events"}, {"seq, event_key, tenant, id, type, missed_endpoint_keys, body", "@events"}},
		{
			{"event, endpoint, seq, size, epoch, due", "@deliveries WHERE status = 0"},
			{"event_key, endpoint_key, seq, body_bytes, epoch, due_at", "@queue"},
		},
		{
			{"event, endpoint, seq, size, epoch, status", "@deliveries WHERE status > 0"},
			{"event_key, endpoint_key, seq, body_bytes, epoch, status", "@history"},
		},
		{
			{"event, endpoint, seq, number, start, duration, status_code, kind, error, response, late", "@attempts"},
			{"event_key, endpoint_key, seq, number, started_at, duration_ns, status_code, kind, error, response, late", "@attempts"},
		},
		{
			{"key, tenant, endpoint_id, action, cause, streak, notice_due, notice_tries", "@audit"},
			{"audit_key, tenant, endpoint_id, action, cause, streak, hook_due_at, hook_attempt_count", "@audit"},
		},
	} {
		tables = append(tables, dumpRows(t, db, table[min(version, 2)-1][0], table[min(version, 2)-1][1]))
	}
	return tables
}

func TestReleasedSampleMigratesWhole(t *testing.T) {
	for _, mode := range listModes() {
		path := copyFile(t, samplePath)
		db := openApplicationDB(t, path)
		before := dumpData(t, db, 1)
		s := openStore(t, path, mode)
		requireEqual(t, "rows", dumpData(t, db, 2), before)
		requireEqual(t, "rows of the view", queryValue[string](t, db, `SELECT group_concat(line, ', ') FROM
			(SELECT format('%s/%s/%d: %d', status, reason, attempt_count, count(*)) AS line FROM @delivery_status GROUP BY status, reason, attempt_count ORDER BY 1)`),
			"failed/disabled/0: 2, failed/exhausted/1: 2, failed/interrupted/0: 1, pending//0: 3, pending//1: 3, succeeded//1: 1")

		endpoints, err := s.ListEndpoints(t.Context(), store.EndpointQuery{ID: "plain", Limit: 1})
		requireNoError(t, err)
		name := store.Name{ID: "plain:in flight"}
		found, err := s.Lookup(t.Context(), store.LookupQuery{Events: []store.Name{name}, Topics: []store.Topic{{Type: "plain"}}})
		requireNoError(t, err)
		requireEqual(t, "claims", len(endpoints[0].Dispatch.Claims), 1)
		requireEqual(t, "the claimed event", endpoints[0].Dispatch.Claims[0].Event, found.Events[0].Key)
		requireEqual(t, "the tenant has a version", found.Versions[""] != 0, true)
		err = s.Append(t.Context(), []store.Publication{{Event: store.Event{Key: store.Key{1}, ID: name.ID}}}, nil)
		requireEqual(t, "a repeated id is ErrConflict", errors.Is(err, store.ErrConflict), true)
	}
}

func TestMigrationDecodesProgressInEveryEncoding(t *testing.T) {
	for _, encoding := range []string{"UTF-8", "UTF-16le"} {
		path := newPath(t)
		db := openDB(t, path+"?_pragma=synchronous(OFF)")
		db.SetMaxOpenConns(1)
		execScript(t, db, "PRAGMA encoding = '"+encoding+"';"+migrations.Load()[:1].BuildScript(0)+
			`INSERT INTO @endpoints VALUES (1, 'a', '', 0, '', '', 0, 0, 0, 0, x'0600000A00000000')`)
		var expected []store.Delivery
		for i, attemptCount := range []int{0, 1, 63, 64, 8191, 8192, 1 << 20, 1 << 27, math.MaxInt32} {
			d := store.Delivery{
				Key: store.DeliveryKey{Event: store.Key{byte(i)}, Endpoint: 1}, Seq: int64(i), LastAttemptAt: codec.DecodeTime(20), LastStatusCode: 502,
				State: store.DeliveryState{Status: store.StatusFailed, Attempts: attemptCount},
			}
			fields, status, dueAt := []int64{int64(i/2%3 + 1), int64(attemptCount), 0, 0, 0, 0, 0}, 2, any(nil)
			d.State.Reason = []store.Reason{"exhausted", "disabled", "interrupted"}[i/2%3]
			if i%2 == 1 {
				d.State = store.DeliveryState{
					Status: store.StatusPending, Attempts: attemptCount, Due: codec.DecodeTime(7), Step: 20 * i, Resume: codec.DecodeTime(int64(i)),
					Interruptions: 2, Crashes: 3, Once: i == 3,
				}
				fields, status, dueAt = []int64{0, int64(attemptCount), int64(20 * i), int64(i) - codec.ZeroTimeMicros, 2, 3, 0}, 0, 7
				if d.State.Once {
					fields[6] = 1
				}
			}
			var progress []byte
			for _, field := range fields {
				progress = binary.AppendVarint(progress, field)
			}
			execScript(t, db, fmt.Sprintf(`INSERT INTO @events VALUES (%d, x'%[2]x', '', %[1]d, 't', x'', x'');
				INSERT INTO @attempts VALUES (x'%[2]x', 1, 1, 1, 10, 0, 501, '', '', x'', 0), (x'%[2]x', 1, 2, 2, 20, 0, 502, '', '', x'', 0),
					(x'%[2]x', 1, 3, 2, 30, 0, 503, '', '', x'', 1)`, i, d.Key.Event[:]))
			_, err := db.ExecContext(t.Context(), expandSQL(`INSERT INTO @deliveries VALUES (?, 1, ?, '', 0, ?, 0, ?, ?)`), d.Key.Event[:], i, status, dueAt, progress)
			requireNoError(t, err)
			expected = append(expected, d)
		}
		requireNoError(t, openStore(t, path, dedicated).Update(t.Context(), store.Selection{Keys: []store.EndpointKey{1}}, func(tx store.Tx, endpoints []store.Endpoint) error {
			requireEqual(t, "AtStake and LastClaim", []int{endpoints[0].State.AtStake, int(endpoints[0].Dispatch.LastClaim)}, []int{3, 5})
			for _, d := range expected {
				actual, err := tx.GetDeliveries([]store.DeliveryKey{d.Key})
				requireNoError(t, err)
				requireEqual(t, "the delivery in "+encoding, actual, []store.Delivery{d})
			}
			return nil
		}))
	}
}

func TestFailedMigrationKeepsVersion1(t *testing.T) {
	path := copyFile(t, samplePath)
	db := openApplicationDB(t, path)
	execScript(t, db, `UPDATE @deliveries SET progress = x'0080' WHERE status = 1`)
	before := dumpData(t, db, 1)
	_, err := New(t.Context(), Config{DB: db})
	requireErrorContains(t, err, "migrating from schema version 1")
	requireEqual(t, "rows", dumpData(t, db, 1), before)
}

// runMigrationProcess kills the child after delay, unless it has exited, and returns how long it ran.
func runMigrationProcess(t *testing.T, path string, delay time.Duration) time.Duration {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-migrate-file="+path)
	output, err := child.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, child.Start())
	lines := bufio.NewScanner(output)
	requireEqual(t, "the child has started", lines.Scan(), true)
	start, timer := time.Now(), time.AfterFunc(delay, func() { _ = child.Process.Kill() })
	lines.Scan()
	duration := time.Since(start)
	if err := child.Wait(); timer.Stop() {
		requireNoError(t, err)
	}
	return duration
}

func TestKilledMigrationLeavesOneWholeVersion(t *testing.T) {
	if *childPath != "" {
		// The small cache makes SQLite write uncommitted pages to the WAL, as a large migration does.
		db := openDB(t, *childPath+"?_pragma=busy_timeout(1000)&_pragma=cache_size(20)")
		fmt.Println("started")
		_, err := New(t.Context(), Config{DB: db})
		requireNoError(t, errors.Join(err, db.Close()))
		fmt.Println("migrated")
		return
	}
	original := createVersion1File(t, 1000)
	expected := dumpData(t, openDB(t, copyFile(t, original)), 1)
	fullDuration, random := runMigrationProcess(t, copyFile(t, original), time.Hour), rand.New(rand.NewPCG(1, 2))
	versionCounts := map[int]int{}
	for range *migrationKills {
		path := copyFile(t, original)
		runMigrationProcess(t, path, time.Duration(random.Float64()*1.2*float64(fullDuration)))
		db := openApplicationDB(t, path)
		version := queryValue[int](t, db, "SELECT max(version) FROM @schema")
		versionCounts[version]++
		requireEqual(t, "integrity_check", queryValue[string](t, db, "PRAGMA integrity_check"), "ok")
		requireEqual(t, "rows after the kill", dumpData(t, db, version), expected)
		requireNoError(t, openStore(t, path, dedicated).Close())
		requireEqual(t, "rows after the next start", dumpData(t, db, 2), expected)
		requireNoError(t, db.Close())
	}
	t.Log("kills by the version that they left:", versionCounts)
}

func TestLargeDatabaseMigrates(t *testing.T) {
	if *migrationDeliveries == 0 {
		t.Skip("set -migration-deliveries")
	}
	path := createVersion1File(t, *migrationDeliveries)
	sizeBefore, start := getFileSize(path), time.Now()
	s := openStore(t, path, dedicated)
	t.Logf("migrated %d deliveries in %v; the file grew from %d to %d MiB, and the WAL has %d MiB",
		*migrationDeliveries, time.Since(start), sizeBefore>>20, getFileSize(path)>>20, getFileSize(path+"-wal")>>20)
	count, err := s.CountRows(t.Context(), store.DeliveryQuery{KeyRange: store.KeyRange{To: store.MaxKey()}})
	requireNoError(t, err)
	requireEqual(t, "deliveries", count, *migrationDeliveries)
}

// These are the writes of release 0.1.0, with fewer filters in the last two. They are prepared
// before the migration as a running engine has them.
func TestWritesOfVersion1FailAfterMigration(t *testing.T) {
	path := copyFile(t, samplePath)
	db := openApplicationDB(t, path)
	db.SetMaxOpenConns(1)
	const purged = ` WHERE (event, endpoint) IN (SELECT event, endpoint FROM @deliveries INDEXED BY hookretry_deliveries_by_endpoint WHERE endpoint = ? ORDER BY event LIMIT ?)`
	statements := map[string]*sql.Stmt{}
	for _, query := range []string{
		`DELETE FROM @wakes WHERE endpoint = 0`,
		`DELETE FROM @wakes WHERE endpoint = ?`,
		`REPLACE INTO @wakes VALUES (?, ?)`,
		`INSERT INTO @wakes VALUES (?, ?) ON CONFLICT (endpoint) DO UPDATE SET at = excluded.at WHERE excluded.at < at`,
		`INSERT INTO @events (key, tenant, id, type, missed, body) VALUES (?, ?, ?, ?, ?, ?)`,
		`DELETE FROM @events WHERE key = ? AND NOT EXISTS (SELECT 1 FROM @deliveries WHERE event = ?1 AND +due IS NOT NULL)`,
		`INSERT INTO @deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		`UPDATE @deliveries SET status = ?, epoch = ?, due = ?, progress = ? WHERE event = ? AND endpoint = ?`,
		`DELETE FROM @deliveries WHERE event = ?`,
		`DELETE FROM @deliveries` + purged,
		`INSERT OR IGNORE INTO @attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		`DELETE FROM @attempts WHERE event = ?`,
		`DELETE FROM @attempts` + purged,
		`UPDATE @endpoints SET disabled = ?, epoch = ?, streak = ?, in_flight = ?, traffic = ? WHERE key = ?`,
		`UPDATE @endpoints SET policy = $2, settings = $3, id = CASE WHEN $4 THEN NULL ELSE id END WHERE key = $1`,
		`INSERT INTO @endpoints (id, tenant, created, policy, settings, disabled, epoch, streak, in_flight, traffic)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING RETURNING key`,
		`INSERT INTO @subscriptions (tenant, type, endpoint) SELECT tenant, $2, key FROM @endpoints WHERE key = $1`,
		`DELETE FROM @subscriptions WHERE endpoint = $1`,
		`INSERT INTO @audit (key, tenant, endpoint_id, action, cause, streak, notice_due, notice_tries) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		`UPDATE @audit SET notice_due = $1, notice_tries = $2 WHERE key = $3`,
		`DELETE FROM @audit WHERE key IN (SELECT key FROM @audit WHERE key < $1 AND notice_due IS NULL)`,
	} {
		stmt, err := db.PrepareContext(t.Context(), expandSQL(query))
		requireNoError(t, err)
		t.Cleanup(func() { requireNoError(t, stmt.Close()) })
		statements[query] = stmt
	}
	execStatements := func(check func(query string, err error)) {
		for query, stmt := range statements {
			args := make([]any, strings.Count(query, "?")-strings.Count(query, "?1")+strings.Count(query, "$"))
			for i := range args {
				args[i] = 1
			}
			_, err := stmt.ExecContext(t.Context(), args...)
			check(query, err)
		}
	}
	execScript(t, db, "BEGIN")
	execStatements(func(query string, err error) {
		if err != nil && !isUniqueViolation(err) {
			t.Errorf("%s failed on version 1: %v", query, err)
		}
	})
	execScript(t, db, "ROLLBACK")
	before := dumpData(t, db, 1)
	openStore(t, path, dedicated)
	execStatements(func(query string, err error) {
		if err == nil || isUniqueViolation(err) {
			t.Errorf("%s returned %v on version 2, expected an error about the schema", query, err)
		}
	})
	requireEqual(t, "rows", dumpData(t, db, 2), before)
}
