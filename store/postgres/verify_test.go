package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

func TestOpenNamesMissingGrantsAndWorksWithDocumentedOnes(t *testing.T) {
	url, ctx, role := server.Schema(t), t.Context(), "role_"+strings.ToLower(rand.Text())
	pool := newPool(t, url)
	openStore(t, postgres.Config{Pool: pool})
	grant := func(privileges string) {
		Must(pool.Exec(ctx, fmt.Sprintf("GRANT %s SCHEMA %s TO %s", privileges, queryValue[string](t, pool, "SELECT current_schema()::text"), role)))
	}
	Must(pool.Exec(ctx, "CREATE ROLE "+role+"; GRANT "+role+" TO CURRENT_USER"))
	t.Cleanup(func() {
		RequireNoError(t, pgtest.Exec(context.Background(), url, "DROP OWNED BY "+role+"; DROP ROLE "+role))
	})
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
	RequireEqual(t, "pruned events", Must(s.Prune(ctx, getAllKeys())).Events, 9)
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
