package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/storetest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{
		"by default":                "",
		"with the simple protocol":  "&default_query_exec_mode=simple_protocol",
		"with a pool of one":        "&pool_max_conns=1",
		"if serializable is preset": "&default_transaction_isolation=serializable",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runContract(t, postgres.Config{URL: server.Schema(t) + options})
		})
	}
}

func TestStoreWorksBehindPgBouncer(t *testing.T) {
	t.Parallel()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		pgtest.Require(t, fmt.Errorf("pgbouncer is not on the PATH: %w", pgtest.ErrNotInstalled))
	}
	cluster, err := pgtest.NewCluster()
	pgtest.Require(t, err)
	t.Cleanup(func() { RequireNoError(t, cluster.Remove()) })
	port, ini := Must(pgtest.FreePort()), filepath.Join(cluster.Dir, "pgbouncer.ini")
	RequireNoError(t, os.WriteFile(ini, fmt.Appendf(nil, "[databases]\npostgres = host=127.0.0.1 port=%d user=postgres\n[pgbouncer]\n"+
		"listen_addr = 127.0.0.1\nlisten_port = %s\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n",
		Must(pgx.ParseConfig(cluster.URL)).Port, port), 0o644))
	pgbouncer := cluster.Command(program, ini)
	RequireNoError(t, pgbouncer.Start())
	t.Cleanup(func() {
		RequireNoError(t, pgbouncer.Process.Kill())
		_ = pgbouncer.Wait()
	})
	url := "postgres://postgres@127.0.0.1:" + port + "/postgres?sslmode=disable&default_query_exec_mode=exec"
	RequireNoError(t, backoff.Retry(func() error { return pgtest.Exec(t.Context(), url, "SELECT") }, backoff.WithMaxRetries(backoff.NewConstantBackOff(1e7), 1000)))

	runContract(t, postgres.Config{URL: url, NoListen: true})
}

// runContract empties one schema for each case, which is much faster than migrating a new one.
func runContract(t *testing.T, cfg postgres.Config) {
	s, pool := openStore(t, cfg), newPool(t, cfg.URL)
	script := queryValue[string](t, pool, `SELECT string_agg('DELETE FROM ' || tablename, ';') FROM pg_tables
		WHERE schemaname = current_schema() AND tablename <> 'hookretry_schema'`)
	storetest.Run(t, func(t *testing.T) store.Store {
		Must(pool.Exec(t.Context(), script+"; SELECT setval('hookretry_endpoint_key_seq', 1, false)"))
		return s
	})
}

func TestConcurrentMigrationsSucceed(t *testing.T) {
	url := server.Schema(t)
	schema := `a "new" schema's @name $1`
	t.Cleanup(func() {
		RequireNoError(t, pgtest.Exec(context.Background(), url, "DROP SCHEMA "+pgx.Identifier{schema}.Sanitize()+" CASCADE"))
	})
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			s, err := postgres.New(t.Context(), postgres.Config{URL: url, Schema: schema})
			if err == nil {
				err = errors.Join(s.Append(t.Context(), []store.Publication{{Event: store.Event{Key: store.Key{byte(i)}, ID: fmt.Sprint(i)}}}, nil), s.Close())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
}

func TestApplicationCanApplyMigrations(t *testing.T) {
	url := server.Schema(t)
	_, err := postgres.New(t.Context(), postgres.Config{URL: url, NoMigrate: true})
	RequireErrorContains(t, err, "no hookretry tables")

	RequireNoError(t, pgtest.Exec(t.Context(), url, Must(postgres.Migrations("", 0))))
	pool := newPool(t, url)
	RequireNoError(t, openStore(t, postgres.Config{Pool: pool, NoMigrate: true}).Close())
	Must(pool.Exec(t.Context(), "INSERT INTO hookretry_schema VALUES (99)"))
	_, err = postgres.Open(t.Context(), url)
	RequireErrorContains(t, err, "version 99", "upgrade")
}

func TestOpenErrorNamesCauseAndOmitsPassword(t *testing.T) {
	port := Must(pgtest.FreePort())
	for cause, cfg := range map[string]postgres.Config{
		"either a URL or a Pool": {},
		"at most 63 bytes":       {URL: "postgres://127.0.0.1:" + port, Schema: strings.Repeat("x", 64)},
		"refused":                {URL: "postgres://u:hunter2@127.0.0.1:" + port + "/db"},
		"cannot parse":           {URL: "postgres://u:hunter2@127.0.0.1:port/db"},
	} {
		_, err := postgres.New(t.Context(), cfg)
		RequireErrorContains(t, err, cause)
		RequireEqual(t, "the password is in "+err.Error(), strings.Contains(err.Error(), "hunter2"), false)
	}
}

func TestPublishCommitsWithApplicationTransaction(t *testing.T) {
	for name, begin := range listTransactionKinds() {
		t.Run(name, func(t *testing.T) {
			url, ctx := server.Schema(t), t.Context()
			s := openStore(t, postgres.Config{URL: url})
			var sent []string
			engine := Must(hookretry.New(hookretry.Config{Store: s, Sender: hookretry.SenderFunc(func(_ context.Context, r hookretry.Request) (hookretry.Response, error) {
				sent = append(sent, string(r.Body))
				return hookretry.Response{StatusCode: 200}, nil
			})}))
			const tenant, body = `{"a,b"} \ NULL`, "late \x00\xff\\"
			Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "a", Tenant: tenant, URL: "https://example.com"}))
			event := func(id, body string) hookretry.Event {
				return hookretry.Event{ID: id, Tenant: tenant, Type: "t", Body: []byte(body)}
			}

			rolledBack, late := begin(t, s, url, "READ COMMITTED"), begin(t, s, url, "READ COMMITTED")
			Must(engine.WithTx(rolledBack.outbox).Publish(ctx, event("rolled back", "")))
			RequireNoError(t, late.exec("SET LOCAL search_path = pg_catalog"))
			first := Must(engine.WithTx(late.outbox).Publish(ctx, event("late", body)))
			RequireEqual(t, "a repeat", Must(engine.WithTx(late.outbox).Publish(ctx, event("late", body))).Deliveries, first.Deliveries)

			RequireNoError(t, late.exec("SELECT 1 / (current_setting('enable_seqscan') = 'on')::int"))

			Must(engine.Publish(ctx, event("newer", "newer")))
			Must(engine.Tick(ctx))
			RequireEqual(t, "sent beside the open transactions", sent, []string{"newer"})

			conflicting := []store.Publication{{Event: store.Event{Key: store.Key{1}, Tenant: tenant, ID: "newer"}}}
			RequireEqual(t, "a duplicate id is ErrConflict", errors.Is(late.outbox.Append(ctx, conflicting, nil), store.ErrConflict), true)
			RequireNoError(t, errors.Join(rolledBack.rollback(), late.exec("SELECT"), late.commit()))
			Must(engine.Tick(ctx))
			RequireEqual(t, "sent in all", sent, []string{"newer", body})

			// A publisher that read the endpoint before a disable and an enable gets a failed delivery.
			stale := begin(t, s, url, "READ COMMITTED")
			published := Must(engine.WithTx(stale.outbox).Publish(ctx, event("stale", "")))
			RequireNoError(t, errors.Join(engine.Disable(ctx, "a"), engine.Enable(ctx, "a"), stale.commit()))
			RequireEqual(t, "the reason", Must(engine.Delivery(ctx, published.Deliveries[0].ID)).Reason, hookretry.ReasonDisabled)
			RequireEqual(t, "the tick", Must(engine.Tick(ctx)), hookretry.TickReport{Dropped: 1})
		})
	}
}
