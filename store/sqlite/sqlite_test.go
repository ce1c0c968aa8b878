package sqlite_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/sqlite"
	"github.com/hookretry/hookretry/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "webhooks.db") }

func openStore(t *testing.T, path string) *sqlite.Store {
	return CloseOnCleanup(t, Must(sqlite.Open(t.Context(), path)))
}

func openApplicationDB(t *testing.T, path string) *sql.DB {
	return CloseOnCleanup(t, Must(sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(10000)")))
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return openStore(t, newPath(t)) })
}

func TestOpenCreatesPrivateFilesUnderAnyName(t *testing.T) {
	for _, name := range []string{"a b.db", "what?mode=ro", "50%25 #1.db", "file:x", "日本語.db", "-x", "a'b\"c"} {
		dir := t.TempDir()
		t.Chdir(dir)
		s := openStore(t, name)
		Must(s.AddEndpoint(t.Context(), store.Endpoint{ID: "a"}, nil))
		var files []string
		for _, entry := range Must(os.ReadDir(dir)) {
			files = append(files, entry.Name())
			RequireEqual(t, "the mode of "+entry.Name(), Must(entry.Info()).Mode().Perm(), 0o600)
		}
		RequireEqual(t, "files", files, []string{name, name + "-shm", name + "-wal"})
	}
}

func TestOpenErrorNamesCause(t *testing.T) {
	dir := t.TempDir()
	textFile, newer, foreign := filepath.Join(dir, "text"), filepath.Join(dir, "newer"), filepath.Join(dir, "foreign")
	text := strings.Repeat("not a database\n", 100)
	RequireNoError(t, os.WriteFile(textFile, []byte(text), 0o600))
	RequireNoError(t, openStore(t, newer).Close())
	Must(openApplicationDB(t, newer).ExecContext(t.Context(), "INSERT INTO hookretry_schema VALUES (99)"))
	Must(openApplicationDB(t, foreign).ExecContext(t.Context(), "CREATE TABLE orders (id)"))

	for path, cause := range map[string]string{
		"": "must be a file", ":memory:": "must be a file", dir: "is a directory", textFile: "not a database",
		newer: "version 99", filepath.Join(dir, "no", "such"): "no such file",
	} {
		_, err := sqlite.Open(t.Context(), path)
		RequireErrorContains(t, err, cause)
	}
	RequireEqual(t, "the text file", string(Must(os.ReadFile(textFile))), text)

	_, err := sqlite.OpenExisting(t.Context(), foreign)
	RequireErrorContains(t, err, "no hookretry tables")
	_, err = sqlite.OpenExisting(t.Context(), filepath.Join(dir, "missing"))
	RequireErrorContains(t, err, "no such file")
	_, err = os.Stat(filepath.Join(dir, "missing"))
	RequireEqual(t, "the file is still missing", errors.Is(err, os.ErrNotExist), true)
}

func TestExportedMigrationsCreateSchema(t *testing.T) {
	path := newPath(t)
	Must(openApplicationDB(t, path).ExecContext(t.Context(), Must(sqlite.Migrations(0))))
	s := CloseOnCleanup(t, Must(sqlite.OpenExisting(t.Context(), path)))
	RequireEqual(t, "the first key", Must(s.AddEndpoint(t.Context(), store.Endpoint{ID: "a"}, nil)), 1)
	RequireEqual(t, "migrations from the present version", Must(sqlite.Migrations(3)), "")
}

func TestConcurrentOpensSucceed(t *testing.T) {
	path := newPath(t)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if s, err := sqlite.Open(t.Context(), path); err != nil || s.Close() != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
}

func TestCallsAfterCloseFail(t *testing.T) {
	s := openStore(t, newPath(t))
	RequireNoError(t, s.Close())
	_, _, err := s.ListWakeups(t.Context(), store.WakeupQuery{Limit: 1})
	RequireErrorContains(t, err, "closed")
}

func TestNoBusyAndNoLossUnderContention(t *testing.T) {
	path := newPath(t)
	engines := []*hookretry.Engine{
		Must(hookretry.New(hookretry.Config{Store: openStore(t, path)})), Must(hookretry.New(hookretry.Config{Store: openStore(t, path)})),
	}
	Must(engines[0].AddEndpoint(t.Context(), hookretry.EndpointConfig{ID: "a", URL: "https://example.com"}))
	var group sync.WaitGroup
	var acknowledged sync.Map
	for w := range 16 {
		group.Go(func() {
			random, engine := rand.New(rand.NewPCG(1, uint64(w))), engines[w%2]
			for i := range 30 {
				timeout := time.Minute
				if i%2 == 0 {
					timeout = time.Duration(random.IntN(3000)) * time.Microsecond
				}
				ctx, cancel := context.WithTimeout(t.Context(), timeout)
				id := fmt.Sprint(w, "/", i)
				_, err := engine.Publish(ctx, hookretry.Event{ID: id, Type: "t"})
				if err == nil {
					acknowledged.Store(id, true)
					err = engine.Enable(ctx, "a")
				}
				if err != nil && (i%2 == 1 || !errors.Is(err, context.DeadlineExceeded)) {
					t.Error(err)
				}
				cancel()
			}
		})
	}
	group.Wait()
	for id := range acknowledged.Range {
		RequireEqual(t, "deliveries", Must(engines[0].CountDeliveries(t.Context(), hookretry.DeliveryFilter{EventID: fmt.Sprint(id)})), 1)
	}
}

func TestApplicationWritesWhileSendBlocks(t *testing.T) {
	path := newPath(t)
	s, applicationDB := openStore(t, path), openApplicationDB(t, path)
	applicationDB.SetMaxOpenConns(1)
	engine := Must(hookretry.New(hookretry.Config{Store: s, Sender: hookretry.SenderFunc(func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
		_, err := applicationDB.ExecContext(ctx, "CREATE TABLE orders (id)")
		return hookretry.Response{StatusCode: 200}, err
	})}))
	Must(engine.AddEndpoint(t.Context(), hookretry.EndpointConfig{URL: "https://example.com"}))
	Must(engine.Publish(t.Context(), hookretry.Event{Type: "t"}))
	RequireEqual(t, "successes", Must(engine.Tick(t.Context())).Succeeded, 1)
}

func TestPublishCommitsWithApplicationTransaction(t *testing.T) {
	path, ctx := newPath(t), t.Context()
	s, applicationDB := openStore(t, path), openApplicationDB(t, path)
	Must(applicationDB.ExecContext(ctx, "CREATE TABLE orders (id)"))
	engine := Must(hookretry.New(hookretry.Config{Store: s}))
	Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{URL: "https://example.com"}))
	for expected, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
		tx := Must(applicationDB.BeginTx(ctx, nil))
		publisher := engine.WithTx(s.Tx(tx))
		Must(publisher.Publish(ctx, hookretry.Event{ID: "e", Type: "t"}))
		RequireEqual(t, "a repeat is a duplicate", Must(publisher.Publish(ctx, hookretry.Event{ID: "e", Type: "t"})).Duplicate, true)
		conflicting := []store.Publication{{Event: store.Event{Key: store.Key{1}, ID: "f"}}, {Event: store.Event{Key: store.Key{2}, ID: "e"}}}
		RequireEqual(t, "a duplicate id is ErrConflict", errors.Is(s.Tx(tx).Append(ctx, conflicting, nil), store.ErrConflict), true)
		Must(tx.ExecContext(ctx, "INSERT INTO orders VALUES (1)"))
		RequireNoError(t, end(tx))
		var orders int
		RequireNoError(t, applicationDB.QueryRowContext(ctx, "SELECT count(*) FROM orders").Scan(&orders))
		events := Must(engine.CountEvents(ctx, hookretry.EventFilter{}))
		RequireEqual(t, "orders, events and deliveries", []int{orders, events, Must(engine.Stats(ctx)).Pending}, []int{expected, expected, expected})
	}
}

func TestOpenAcceptsModerncUnderAnotherDriverName(t *testing.T) {
	if !slices.Contains(sql.Drivers(), "sqlite3") { // Registration outlasts the test under -count.
		sql.Register("sqlite3", struct{ driver.Driver }{openApplicationDB(t, newPath(t)).Driver()})
	}
	Must(openStore(t, newPath(t)).AddEndpoint(t.Context(), store.Endpoint{ID: "a"}, nil))
}

func TestOpenCreatesPrivateFileInDirectoryWithURICharacters(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "a b+c&d=%41?#")
	RequireNoError(t, os.Mkdir(directory, 0o700))
	path := filepath.Join(directory, "webhooks.db")
	openStore(t, path)
	RequireEqual(t, "file mode", Must(os.Stat(path)).Mode().Perm(), 0o600)
}
