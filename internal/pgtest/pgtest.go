// Package pgtest gives tests and benchmarks a real PostgreSQL: the server in
// HOOKRETRY_TEST_POSTGRES, or else a temporary cluster created with the installed initdb.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
)

// Server is the PostgreSQL of one test binary. It starts when first used. The zero value is ready,
// and TestMain must call Stop.
type Server struct {
	once    sync.Once
	url     string
	cluster *Cluster
	err     error

	mutex       sync.Mutex
	idleSchemas []reusableSchema
}

type reusableSchema struct {
	url  string
	drop func() error
}

// URL returns the address of the server.
func (s *Server) URL() (string, error) {
	s.once.Do(func() {
		if s.url = os.Getenv("HOOKRETRY_TEST_POSTGRES"); s.url == "" {
			if s.cluster, s.err = NewCluster(); s.err == nil {
				s.url = s.cluster.URL
			}
		}
	})
	return s.url, s.err
}

// Stop removes the cluster, or the schemas that remain on an external server.
func (s *Server) Stop() error {
	if s.cluster != nil {
		return s.cluster.Remove()
	}
	var err error
	for _, schema := range s.idleSchemas {
		err = errors.Join(err, schema.drop())
	}
	return err
}

// NewSchema creates an empty schema, and returns a URL whose search path is that schema.
func (s *Server) NewSchema(ctx context.Context) (schemaURL string, drop func() error, err error) {
	base, err := s.URL()
	if err != nil {
		return "", nil, err
	}
	u, err := url.Parse(base)
	if err != nil {
		return "", nil, errors.New("HOOKRETRY_TEST_POSTGRES is not a URL")
	}
	name, query := "test_"+strings.ToLower(rand.Text()), u.Query()
	query.Set("search_path", name)
	u.RawQuery = query.Encode()
	drop = func() error { return Exec(context.WithoutCancel(ctx), base, "DROP SCHEMA "+name+" CASCADE") }
	return u.String(), drop, Exec(ctx, base, "CREATE SCHEMA "+name)
}

// Schema is NewSchema for the duration of a test.
func (s *Server) Schema(tb testing.TB) string {
	tb.Helper()
	schemaURL, drop, err := s.NewSchema(tb.Context())
	Require(tb, err)
	tb.Cleanup(func() {
		if err := drop(); err != nil {
			tb.Error(err)
		}
	})
	return schemaURL
}

// resetSchema deletes every row but the schema version, and restarts the sequences.
const resetSchema = `DO $$ DECLARE r record; BEGIN
	FOR r IN SELECT oid::regclass AS name, relkind FROM pg_class
		WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'S') AND relname <> 'hookretry_schema'
	LOOP
		EXECUTE format(CASE r.relkind WHEN 'r' THEN 'DELETE FROM %s' ELSE 'ALTER SEQUENCE %s RESTART' END, r.name);
	END LOOP;
END $$`

// BorrowSchema is Schema, except that the schema may have the emptied tables of an earlier test,
// which saves their migration. The test must not change the tables' definitions.
func (s *Server) BorrowSchema(tb testing.TB) string {
	tb.Helper()
	var schema reusableSchema
	s.mutex.Lock()
	if last := len(s.idleSchemas) - 1; last >= 0 {
		schema, s.idleSchemas = s.idleSchemas[last], s.idleSchemas[:last]
	}
	s.mutex.Unlock()
	if schema.url == "" {
		var err error
		schema.url, schema.drop, err = s.NewSchema(tb.Context())
		Require(tb, err)
	}
	tb.Cleanup(func() {
		if err := Exec(context.Background(), schema.url, resetSchema); err != nil {
			tb.Error(errors.Join(err, schema.drop()))
			return
		}
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.idleSchemas = append(s.idleSchemas, schema)
	})
	return schema.url
}

// Require ends a test that cannot have a server. Without PostgreSQL it is skipped, but not in CI.
func Require(tb testing.TB, err error) {
	tb.Helper()
	switch {
	case errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "":
		tb.Skip(err)
	case err != nil:
		tb.Fatal(err)
	}
}

// Exec runs SQL on a connection of its own.
func Exec(ctx context.Context, url, sql string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return fmt.Errorf("connecting to PostgreSQL: %w", err)
	}
	return errors.Join(conn.PgConn().Exec(ctx, sql).Close(), conn.Close(ctx))
}
