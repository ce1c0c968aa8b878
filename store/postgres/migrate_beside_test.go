package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/postgres"
)

// restoreSample restores the released sample of a schema version, and runs script.
func restoreSample(t *testing.T, version int, script string) (url string, pool *pgxpool.Pool) {
	url = server.Schema(t)
	pool = newPool(t, url+"&default_query_exec_mode=exec")
	Must(pool.Exec(t.Context(), string(Must(os.ReadFile(fmt.Sprintf("../../testdata/v%d/sample.sql", version))))+script))
	return url, pool
}

// startOpen opens and closes a store in a goroutine.
func startOpen(ctx context.Context, url string) <-chan error {
	result := make(chan error, 1)
	go func() {
		s, err := postgres.Open(ctx, url)
		if err == nil {
			err = s.Close()
		}
		result <- err
	}()
	return result
}

func getSchemaVersion(t *testing.T, pool *pgxpool.Pool) int {
	return queryValue[int](t, pool, "SELECT max(version) FROM hookretry_schema")
}

func TestMigrationWaitsForALongReaderAndBlocksNoWriter(t *testing.T) {
	for version, table := range map[int]string{1: "hookretry_audit", 2: "hookretry_history"} {
		ctx := t.Context()
		name := rand.Text()
		url, pool := restoreSample(t, version, "")
		reader := Must(newPool(t, url+"&application_name=backup").Begin(ctx))
		defer func() { _ = reader.Rollback(ctx) }()
		Must(reader.Exec(ctx, "LOCK "+table+" IN ACCESS SHARE MODE"))

		canceledCtx, cancel := context.WithCancel(ctx)
		canceledName := rand.Text()
		canceled := startOpen(canceledCtx, url+"&application_name="+canceledName)
		result := startOpen(ctx, url+"&application_name="+name)
		waitUntilPollingForLocks(t, pool, name)
		waitUntilPollingForLocks(t, pool, canceledName)
		for range 50 {
			Must(pool.Exec(ctx, "BEGIN; LOCK hookretry_endpoints, hookretry_events, "+table+" IN ROW EXCLUSIVE MODE NOWAIT; COMMIT"))
		}
		cancel()
		RequireErrorContains(t, <-canceled, "waiting for the locks of process", "(backup)")
		RequireEqual(t, "the version during the read", getSchemaVersion(t, pool), version)
		RequireNoError(t, errors.Join(reader.Commit(ctx), <-result))
		RequireEqual(t, "the version afterwards", getSchemaVersion(t, pool), 3)
	}
}

// holdMigrationLock takes the lock of a replica that is migrating.
func holdMigrationLock(t *testing.T, pool *pgxpool.Pool) (release func() error) {
	tx := Must(pool.Begin(t.Context()))
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	Must(tx.Exec(t.Context(), `SELECT pg_advisory_xact_lock(hashtext('"' || current_schema() || '".hookretry_'))`))
	return func() error { return tx.Commit(t.Context()) }
}

func TestMigrationReleasesItsLocksIfAReaderStartsFirst(t *testing.T) {
	ctx := t.Context()
	name := rand.Text()
	url, pool := restoreSample(t, 2, "")
	release := holdMigrationLock(t, pool)
	result := startOpen(ctx, url+"&application_name="+name)
	waitUntil(t, pool, "("+countLockWaiters+") = 1", name)
	reader := Must(pool.Begin(ctx))
	defer func() { _ = reader.Rollback(ctx) }()
	Must(reader.Exec(ctx, "LOCK hookretry_history IN ACCESS SHARE MODE"))
	RequireNoError(t, release())
	waitUntilPollingForLocks(t, pool, name)
	Must(pool.Exec(ctx, "UPDATE hookretry_endpoints SET streak = streak"))
	RequireNoError(t, errors.Join(reader.Commit(ctx), <-result))
}

func TestReplicasMigrateUnderTheTimeoutsOfTheirRole(t *testing.T) {
	const timeout = 500 * time.Millisecond
	name := rand.Text()
	url, pool := restoreSample(t, 1, "")
	url += fmt.Sprintf("&application_name=%s&lock_timeout=1&statement_timeout=%d", name, timeout.Milliseconds())
	if getMajorVersion(t, pool) >= 17 {
		url += fmt.Sprint("&transaction_timeout=", timeout.Milliseconds())
	}
	release := holdMigrationLock(t, pool)
	first := startOpen(t.Context(), url)
	second := startOpen(t.Context(), url)
	waitUntil(t, pool, "("+countLockWaiters+" AND clock_timestamp() - query_start > $2::bigint * interval '1 ms') = 2", name, timeout.Milliseconds()+100)
	RequireNoError(t, errors.Join(release(), <-first, <-second))
}

func TestMigrationNamesWhatItWouldDrop(t *testing.T) {
	for script, expected := range map[string]string{
		"CREATE TRIGGER notify BEFORE UPDATE ON hookretry_deliveries FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()": "trigger notify",
		"CREATE INDEX hookretry_by_size ON hookretry_deliveries (size)":                                                                  "index hookretry_by_size",
		"ALTER TABLE hookretry_deliveries ADD owner text":                                                                                "column owner",
		"ALTER TABLE hookretry_deliveries ADD CONSTRAINT positive CHECK (size >= 0)":                                                     "constraint positive",
		"CREATE POLICY everyone ON hookretry_deliveries USING (true)":                                                                    "policy everyone",
		"CREATE VIEW report AS SELECT status FROM hookretry_deliveries":                                                                  "view report",
		"CREATE TABLE notes (e bytea, k bigint, FOREIGN KEY (e, k) REFERENCES hookretry_deliveries)":                                     "on table notes",
	} {
		url, pool := restoreSample(t, 1, script)
		RequireErrorContains(t, <-startOpen(t.Context(), url), expected)
		RequireEqual(t, "the version", getSchemaVersion(t, pool), 1)
	}
}

func TestMigrationKeepsWhatTheApplicationAttached(t *testing.T) {
	url, pool := restoreSample(t, 2, `CREATE TABLE notes (id text COLLATE "C" REFERENCES hookretry_endpoints (id) ON DELETE CASCADE);
		INSERT INTO notes VALUES ('plain'); CREATE VIEW report AS SELECT * FROM hookretry_delivery_status;
		ALTER VIEW hookretry_delivery_status SET (security_barrier = true)`)
	const describe = `SELECT format('%s, %s, %s', (SELECT count(*) FROM notes), (SELECT string_agg(r::text, ' ' ORDER BY r::text) FROM report r),
		(SELECT reloptions FROM pg_class WHERE oid = 'hookretry_delivery_status'::regclass))`
	const listRowVersions = `SELECT array_agg(v ORDER BY v) FROM (SELECT ctid || '' || xmin FROM hookretry_events UNION ALL
		SELECT ctid || '' || xmin FROM hookretry_queue UNION ALL SELECT ctid || '' || xmin FROM hookretry_history) r(v)`
	expected := queryValue[string](t, pool, describe)
	expectedRows := queryValue[[]string](t, pool, listRowVersions)
	openStore(t, postgres.Config{URL: url})
	RequireEqual(t, "the application's objects", queryValue[string](t, pool, describe), expected)
	RequireEqual(t, "row versions", queryValue[[]string](t, pool, listRowVersions), expectedRows)
}

func TestMigrationNamesATriggerThatANewColumnWouldBreak(t *testing.T) {
	const createTrigger = `; CREATE TABLE archive (LIKE %s); CREATE FUNCTION archive_row() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN %s; RETURN NULL; END$$;
		CREATE CONSTRAINT TRIGGER archiver AFTER UPDATE ON %[1]s INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION archive_row()`
	for _, table := range []string{"hookretry_endpoints", "hookretry_history"} {
		url, pool := restoreSample(t, 2, fmt.Sprintf(createTrigger, table, "INSERT INTO archive VALUES (OLD.*)"))
		RequireErrorContains(t, <-startOpen(t.Context(), url), "trigger archiver", table)
		RequireEqual(t, "the version", getSchemaVersion(t, pool), 2)
		url, _ = restoreSample(t, 2, fmt.Sprintf(createTrigger, table, "PERFORM OLD.endpoint_key"))
		RequireNoError(t, <-startOpen(t.Context(), url))
	}
}

func TestMigrationQueuesBehindAVacuumAndBlocksNoWriter(t *testing.T) {
	for version, table := range map[int]string{1: "hookretry_deliveries", 2: "hookretry_history"} {
		ctx := t.Context()
		name := rand.Text()
		url, pool := restoreSample(t, version, "")
		vacuum := Must(pool.Begin(ctx))
		defer func() { _ = vacuum.Rollback(ctx) }()
		Must(vacuum.Exec(ctx, "LOCK "+table+" IN SHARE UPDATE EXCLUSIVE MODE"))
		result := startOpen(ctx, url+"&application_name="+name)
		waitUntil(t, pool, "("+countLockWaiters+" AND clock_timestamp() - query_start > current_setting('deadlock_timeout')::interval) = 1", name)
		Must(pool.Exec(ctx, "BEGIN; LOCK hookretry_endpoints, "+table+" IN ROW EXCLUSIVE MODE NOWAIT; COMMIT"))
		RequireNoError(t, errors.Join(vacuum.Commit(ctx), <-result))
	}
}
