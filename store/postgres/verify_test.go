package postgres_test

import (
	"errors"
	"fmt"
	neturl "net/url"
	"strings"
	"testing"

	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

func TestOpenNamesMissingGrantsAndWorksWithDocumentedOnes(t *testing.T) {
	url := server.Schema(t)
	ctx := t.Context()
	role := createRole(t, url)
	pool := newPool(t, url)
	openStore(t, postgres.Config{Pool: pool})
	grant := func(privileges string) {
		Must(pool.Exec(ctx, fmt.Sprintf("GRANT %s SCHEMA %s TO %s", privileges, queryValue[string](t, pool, "SELECT current_schema()::text"), role)))
	}
	cfg := postgres.Config{URL: url + "&role=" + role, NoMigrate: true, Schema: queryValue[string](t, pool, "SELECT current_schema()::text")}
	requireOpenError := func(parts ...string) {
		_, err := postgres.New(ctx, cfg)
		RequireErrorContains(t, err, parts...)
	}

	requireOpenError("permission denied for schema")
	grant("USAGE ON")
	grant("SELECT ON ALL TABLES IN")
	RequireEqual(t, "events that a read-only role counts", countEvents(t, openStore(t, cfg)), 0)
	grant("INSERT, UPDATE ON ALL TABLES IN")
	requireOpenError(role, "DELETE on hookretry_queue")
	grant("DELETE ON ALL TABLES IN")
	requireOpenError("SELECT, USAGE on hookretry_endpoint_key_seq", "SELECT, USAGE on hookretry_event_seq")
	grant("USAGE, SELECT ON ALL SEQUENCES IN")

	s := openStore(t, cfg)
	endpoint := addEndpoint(t, s, "a")
	RequireNoError(t, s.Append(ctx, newPublications(0, 600, endpoint), lookUpVersions(t, s)))
	runStep(t, s, endpoint, store.QueuePosition{})
	RequireEqual(t, "pruned events", Must(s.Prune(ctx, newPruneQuery())).Events, 9)
}

func TestOpenNamesEachMissingTableSequenceAndIndex(t *testing.T) {
	pool := newSingleConnectionPool(t, server.Schema(t))
	openStore(t, postgres.Config{Pool: pool})
	names := queryValue[[]string](t, pool, `SELECT array_agg(relname::text) FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind <> 'v'`)
	for _, name := range names {
		Must(pool.Exec(t.Context(), "ALTER TABLE "+name+" RENAME TO missing"))
		_, err := postgres.New(t.Context(), postgres.Config{Pool: pool})
		RequireErrorContains(t, err, name, "restored incompletely")
		Must(pool.Exec(t.Context(), "ALTER TABLE missing RENAME TO "+name))
	}
}

func TestSequenceBehindItsTableIsNamedAndIsNotErrConflict(t *testing.T) {
	pool := newPool(t, server.Schema(t))
	s := openStore(t, postgres.Config{Pool: pool})
	RequireNoError(t, appendEvent(t, s, 1, "id", addEndpoint(t, s, "a")))
	for _, name := range []string{"hookretry_event_seq", "hookretry_endpoint_key_seq"} {
		Must(pool.Exec(t.Context(), "SELECT setval($1, 1, false)", name))
		_, err := postgres.New(t.Context(), postgres.Config{Pool: pool})
		RequireErrorContains(t, err, name+" is behind its table")
		_, repair, _ := strings.Cut(err.Error(), "run: ")
		Must(pool.Exec(t.Context(), repair))
		openStore(t, postgres.Config{Pool: pool})
	}

	Must(pool.Exec(t.Context(), "SELECT setval('hookretry_endpoint_key_seq', 1, false)"))
	_, err := s.AddEndpoint(t.Context(), store.Endpoint{ID: "b"}, nil)
	RequireErrorContains(t, err, "hookretry_endpoint_key_seq is behind its table")
	RequireEqual(t, "the error is ErrConflict", errors.Is(err, store.ErrConflict), false)
}

func TestRowSecurityIsRefusedUnlessItHidesNothing(t *testing.T) {
	url := server.Schema(t)
	ctx := t.Context()
	role := createRole(t, url)
	pool := newPool(t, url)
	owner := openStore(t, postgres.Config{Pool: pool})
	endpoint := addEndpoint(t, owner, "a")
	Must(pool.Exec(ctx, fmt.Sprintf(`GRANT USAGE ON SCHEMA %s TO %s; GRANT ALL ON ALL TABLES IN SCHEMA %[1]s TO %[2]s; GRANT ALL ON ALL SEQUENCES IN SCHEMA %[1]s TO %[2]s`,
		queryValue[string](t, pool, "SELECT current_schema()::text"), role)))
	setPolicies := func(policies ...string) {
		for _, table := range queryValue[[]string](t, pool, "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = current_schema()") {
			script := fmt.Sprintf("ALTER TABLE %s ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS p0 ON %[1]s; DROP POLICY IF EXISTS p1 ON %[1]s", table)
			for i, policy := range policies {
				script += fmt.Sprintf("; CREATE POLICY p%d ON %s %s", i, table, policy)
			}
			Must(pool.Exec(ctx, script))
		}
	}
	cfg := postgres.Config{URL: url + "&role=" + role}
	for _, policies := range [][]string{
		nil, {"USING (false)"}, {"TO CURRENT_USER USING (true)"}, {"FOR SELECT USING (true)"}, {"USING (true) WITH CHECK (false)"}, {"WITH CHECK (true)"},
		{"USING (current_setting('app.tenant', true) = 'a')"}, {"AS RESTRICTIVE USING (true)"}, {"USING (true)", "AS RESTRICTIVE FOR DELETE USING (false)"},
	} {
		setPolicies(policies...)
		_, err := postgres.New(ctx, cfg)
		RequireErrorContains(t, err, "row-level security", role, "hookretry_subscriptions")
	}

	// The owner is exempt, but a transaction of its application may have another role.
	for _, begin := range listTransactionKinds() {
		tx := begin(t, openStore(t, postgres.Config{Pool: pool}), cfg.URL, "READ COMMITTED")
		_, err := tx.outbox.Lookup(ctx, store.LookupQuery{Topics: []store.Topic{{Type: "t"}}})
		RequireErrorContains(t, err, "row-level security", role)
		RequireNoError(t, tx.rollback())
	}

	setPolicies("USING (true)")
	running := openStore(t, cfg)
	RequireNoError(t, appendEvent(t, running, 5000, "pending", endpoint))
	Must(pool.Exec(ctx, "DROP POLICY p0 ON hookretry_endpoints"))
	_, err := running.Prune(ctx, store.PruneQuery{KeyRange: getAllKeys(), IsExpired: func(store.FinishedEvent) bool { return true }})
	RequireErrorContains(t, err, "row-level security", "hookretry_endpoints")
	RequireEqual(t, "events after the prune", countEvents(t, owner), 1)

	for i, policies := range [][]string{{"USING (true)"}, {"TO " + role + " USING (true) WITH CHECK (true)", "USING (false)"}} {
		setPolicies(policies...)
		s := openStore(t, cfg)
		first := 1000 * i
		RequireNoError(t, s.Append(ctx, newPublications(first, 600, endpoint), lookUpVersions(t, s)))
		requireErrorIs(t, "a large batch with a duplicate", s.Append(ctx, newPublications(first+599, 600, endpoint), nil), store.ErrConflict)
		requireErrorIs(t, "a generated id", appendEvent(t, s, first+999, formatGeneratedID(first)), store.ErrConflict)
		RequireEqual(t, "stored events", countEvents(t, s), 1+600*(i+1))
	}
}

// shadowCatalogFunction returns a URL under which a function of the schema takes the place of a built-in one.
func shadowCatalogFunction(t *testing.T, definition string) string {
	parsed := Must(neturl.Parse(server.Schema(t)))
	RequireNoError(t, pgtest.Exec(t.Context(), parsed.String(), "CREATE FUNCTION "+definition+" LANGUAGE sql"))
	query := parsed.Query()
	query.Set("search_path", query.Get("search_path")+",pg_catalog")
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

func TestOpenNamesTheMinimumServerVersion(t *testing.T) {
	_, err := postgres.Open(t.Context(), shadowCatalogFunction(t, `current_setting(text) RETURNS text AS $$SELECT '110022'$$`))
	RequireErrorContains(t, err, "PostgreSQL 11, and the minimum version is 12")
}

func TestTCPUserTimeoutIsSetOnlyWhereTheServerHasIt(t *testing.T) {
	for build, expected := range map[string]bool{"x86_64-pc-linux-gnu": true, "aarch64-apple-darwin": false, "x86_64-windows": false} {
		url := shadowCatalogFunction(t, `version() RETURNS text AS $$SELECT 'PostgreSQL on `+build+`'$$`)
		pool := newSingleConnectionPool(t, url)
		addEndpoint(t, openStore(t, postgres.Config{Pool: pool}), "a")
		RequireEqual(t, build, queryValue[bool](t, pool, `SELECT count(*) > 0 FROM pg_prepared_statements WHERE statement LIKE $1`, "%tcp_user_timeout%"), expected)
	}
}
