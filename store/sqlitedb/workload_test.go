package sqlitedb

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	_ "modernc.org/sqlite"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
)

type ownership string

const dedicated, shared ownership = "dedicated", "shared"

func listModes() []ownership { return []ownership{dedicated, shared} }

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireEqual[V any](t testing.TB, label string, actual, expected V) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Fatalf("%s (-expected +actual):\n%s", label, diff)
	}
}

func requireErrorContains(t testing.TB, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Fatalf("got the error %v, expected one containing %q", err, expected)
	}
}

// getFileSize returns 0 for a file that does not exist.
func getFileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "webhooks.db") }

func openDB(t testing.TB, dataSourceName string) *sql.DB {
	db, err := sql.Open("sqlite", dataSourceName)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, db.Close()) })
	return db
}

func openApplicationDB(t testing.TB, path string) *sql.DB {
	return openDB(t, path+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
}

func openStore(t testing.TB, path string, mode ownership) *Store {
	cfg := Config{DB: openApplicationDB(t, path)}
	if mode == dedicated {
		cfg = Config{DB: openDB(t, path), Dedicated: true}
	}
	s, err := New(t.Context(), cfg)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, s.Close()) })
	return s
}

func execScript(t testing.TB, db *sql.DB, script string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), expandSQL(script))
	requireNoError(t, err)
}

func queryValue[V any](t testing.TB, db *sql.DB, query string) (value V) {
	t.Helper()
	requireNoError(t, db.QueryRowContext(t.Context(), expandSQL(query)).Scan(&value))
	return value
}

// workload makes the calls of an engine whose attempts all succeed, with bodies of 1 KiB.
type workload struct {
	t                  testing.TB
	store              *Store
	keys               *ids.Source
	endpoints          []store.EndpointKey
	endpointsPerTenant int
	eventCount         int
}

func newWorkload(t testing.TB, s *Store, tenantCount, endpointsPerTenant int) *workload {
	w := &workload{t: t, store: s, keys: &ids.Source{Rand: rand.Reader}, endpointsPerTenant: endpointsPerTenant}
	for i := range tenantCount * endpointsPerTenant {
		key, err := s.AddEndpoint(t.Context(), store.Endpoint{ID: fmt.Sprint("ep", i), Tenant: fmt.Sprint("tenant", i/endpointsPerTenant)}, []string{""})
		requireNoError(t, err)
		w.endpoints = append(w.endpoints, key)
	}
	return w
}

func (w *workload) publishEvents(count int) {
	now, body := time.Now().Truncate(time.Microsecond), make([]byte, 1024)
	publications := make([]store.Publication, count)
	for i := range publications {
		key, err := w.keys.Next(now)
		if err != nil {
			w.t.Fatal(err)
		}
		tenant := w.eventCount % (len(w.endpoints) / w.endpointsPerTenant)
		w.eventCount++
		publications[i].Event = store.Event{Key: key, ID: ids.Format(ids.Event, key), Tenant: fmt.Sprint("tenant", tenant), Type: "order.paid", Body: body}
		for _, endpoint := range w.endpoints[tenant*w.endpointsPerTenant:][:w.endpointsPerTenant] {
			publications[i].Deliveries = append(publications[i].Deliveries, store.Delivery{
				Key: store.DeliveryKey{Event: key, Endpoint: endpoint}, BodyBytes: len(body), State: store.DeliveryState{Status: store.StatusPending, Due: now},
			})
		}
	}
	requireNoError(w.t, w.store.Append(w.t.Context(), publications, nil))
}

// finishDeliveries finishes about limit deliveries in one commit, and returns how many.
func (w *workload) finishDeliveries(limit int) (count int) {
	now := time.Now().Truncate(time.Microsecond)
	requireNoError(w.t, w.store.Update(w.t.Context(), store.Selection{Keys: w.endpoints}, func(tx store.Tx, endpoints []store.Endpoint) error {
		reads := make([]store.QueueRead, len(endpoints))
		for i := range endpoints {
			reads[i] = store.QueueRead{Endpoint: endpoints[i].Key, Until: now, Limit: limit/len(endpoints) + 1}
			endpoints[i].Dispatch.LastClaim++
		}
		queues, err := tx.ReadQueues(reads)
		if err != nil {
			return err
		}
		changes, loaded := store.Changes{Endpoints: endpoints}, map[store.Key]bool{}
		var eventKeys []store.Key
		for _, queue := range queues {
			for _, delivery := range queue {
				delivery.State, delivery.LastAttemptAt, delivery.LastStatusCode = store.DeliveryState{Status: store.StatusSucceeded, Attempts: 1}, now, 200
				changes.Deliveries = append(changes.Deliveries, delivery)
				changes.Attempts = append(changes.Attempts, store.Attempt{Delivery: delivery.Key, Seq: 1, Number: 1, Start: now, Duration: time.Millisecond, StatusCode: 200})
				if !loaded[delivery.Key.Event] {
					loaded[delivery.Key.Event], eventKeys = true, append(eventKeys, delivery.Key.Event)
				}
			}
		}
		count = len(changes.Deliveries)
		tx.LoadEvents(eventKeys, func(store.Event) {})
		return tx.Write(changes)
	}))
	return count
}
