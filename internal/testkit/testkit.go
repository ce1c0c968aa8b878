// Package testkit provides the assertions and databases that the tests of several packages share.
package testkit

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/hookretry/hookretry/internal/pgtest"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlite"
)

// Main runs a package's tests, stops pg, and fails if a goroutine has leaked.
func Main(m *testing.M, pg *pgtest.Server) {
	code := m.Run()
	err := pg.Stop()
	if err == nil && code == 0 {
		err = goleak.Find()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// T is the subset of methods that testing.T and rapid.T share.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// RequireNoError ends the test on an error.
func RequireNoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// Must returns value, and panics if err is not nil. It is for calls that are not under test.
func Must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// RequireEqual ends the test unless the values are equal. Empty and nil slices or maps are equal.
func RequireEqual[V any](t T, label string, actual, expected V) {
	t.Helper()
	if !cmp.Equal(expected, actual, cmpopts.EquateEmpty()) {
		t.Fatalf("%s (-expected +actual):\n%s", label, cmp.Diff(expected, actual, cmpopts.EquateEmpty()))
	}
}

// RequireErrorContains ends the test unless the error's text contains each of parts.
func RequireErrorContains(t T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, expected one containing %q", parts)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %q, expected one containing %q", err, part)
		}
	}
}

// ScaleCaseCount returns the number of random cases to run: caseCount, or a quarter under -short.
func ScaleCaseCount(caseCount int) int {
	if testing.Short() {
		return (caseCount + 3) / 4
	}
	return caseCount
}

// CloseOnCleanup closes a value at the end of the test.
func CloseOnCleanup[C io.Closer](tb testing.TB, c C) C {
	tb.Cleanup(func() { RequireNoError(tb, c.Close()) })
	return c
}

// Database is an empty database, which any number of handles can open.
type Database struct {
	// Address is a path or a URL, and empty for the memory store.
	Address string
	Open    func() store.Store
}

// ListStoreKinds returns the values of kind that NewDatabase accepts.
func ListStoreKinds() []string { return []string{"memory", "sqlite", "postgres"} }

// NewDatabase returns a database with no records, for the duration of the test. Only "postgres" uses pg.
func NewDatabase(tb testing.TB, pg *pgtest.Server, kind string) Database {
	tb.Helper()
	switch kind {
	case "sqlite":
		path := filepath.Join(tb.TempDir(), "webhooks.db")
		return Database{path, func() store.Store { return CloseOnCleanup(tb, Must(sqlite.Open(tb.Context(), path))) }}
	case "postgres":
		return newPostgresDatabase(tb, pg.BorrowSchema(tb))
	}
	s := memory.New()
	return Database{Open: func() store.Store { return s }}
}

// NewUnmigratedDatabase is NewDatabase, with no tables until the first Open.
func NewUnmigratedDatabase(tb testing.TB, pg *pgtest.Server, kind string) Database {
	tb.Helper()
	if kind == "postgres" {
		return newPostgresDatabase(tb, pg.Schema(tb))
	}
	return NewDatabase(tb, pg, kind)
}

func newPostgresDatabase(tb testing.TB, url string) Database {
	return Database{url, func() store.Store { return CloseOnCleanup(tb, Must(postgres.Open(tb.Context(), url))) }}
}
