package migration_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/fakeclock"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

var (
	server    pgtest.Server
	startTime = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
)

func TestMain(m *testing.M) { Main(m, &server) }

// fixture is an engine whose receivers respond 200, or 503 if the endpoint's id is not "healthy".
type fixture struct {
	*hookretry.Engine
	store store.Store
	clock *fakeclock.Clock

	mutex        sync.Mutex
	requests     []hookretry.Request
	audit        []hookretry.AuditEntry
	responseBody []byte
	beforeSend   func()
}

func newFixture(tb testing.TB, kind string, policy hookretry.Policy) *fixture {
	f := &fixture{store: NewDatabase(tb, &server, kind).Open(), clock: fakeclock.New(startTime), beforeSend: func() {}, responseBody: []byte("down\x00\xff")}
	f.Engine = Must(hookretry.New(hookretry.Config{
		Store: f.store, Clock: f.clock, Policy: policy, Sender: hookretry.SenderFunc(f.send), OnAudit: f.receiveAudit,
		EncryptionKeys: [][]byte{make([]byte, 32)}, Logger: slog.New(slog.DiscardHandler),
	}))
	return f
}

func (f *fixture) send(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.beforeSend()
	if f.requests = append(f.requests, req); req.EndpointID == "healthy" {
		return hookretry.Response{StatusCode: 200}, nil
	}
	return hookretry.Response{StatusCode: 503, Body: f.responseBody, Headers: map[string][]string{"X-Request-Id": {"r1"}}}, nil
}

func (f *fixture) receiveAudit(_ context.Context, entry hookretry.AuditEntry) error {
	f.audit = append(f.audit, entry)
	return nil
}

// tickUntilIdle advances the clock to each due time until nothing is left to do.
func (f *fixture) tickUntilIdle(t *testing.T) {
	for range 1000 {
		due, ok, err := f.NextDue(t.Context())
		if RequireNoError(t, err); !ok {
			return
		}
		if due.After(f.clock.Now()) {
			f.clock.Set(due)
		}
		Must(f.Tick(t.Context()))
	}
	t.Fatal("the engine is not idle after 1,000 ticks")
}

func forEachStore(t *testing.T, test func(t *testing.T, kind string)) {
	for _, kind := range ListStoreKinds() {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

func newImportedEndpoint(id string) hookretry.ImportedEndpoint {
	return hookretry.ImportedEndpoint{Config: hookretry.EndpointConfig{ID: id, Tenant: "acme", URL: "https://" + id + ".example/", Secret: "old secret"}}
}

func newImportedDelivery(id, endpointID string) hookretry.ImportedDelivery {
	return hookretry.ImportedDelivery{ID: id, EndpointID: endpointID, Event: hookretry.Event{Type: "order.paid", Body: []byte("{}")}}
}

func requireErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got the error %v, expected %v", err, expected)
	}
}
