package enginetest

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/fakeclock"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/storetest"
)

// Fixture is an engine on an empty database, with a fake clock and a replaceable Sender that
// records its requests. The Sender responds with 200 until SetSender is called.
type Fixture struct {
	*hookretry.Engine
	*testing.T
	Database Database
	Clock    *fakeclock.Clock
	Config   hookretry.Config

	mu       sync.Mutex
	sender   hookretry.SenderFunc
	requests []hookretry.Request
}

// GetStartTime returns the initial time of every fake clock in these tests.
func GetStartTime() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

// ForEachStore runs test as a subtest on each kind of store.
func ForEachStore(t *testing.T, server *pgtest.Server, test func(*Fixture)) {
	for _, kind := range ListStoreKinds() {
		t.Run(kind, func(t *testing.T) { test(NewFixture(t, NewDatabase(t, server, kind))) })
	}
}

// NewMemoryFixture returns a Fixture on the memory store.
func NewMemoryFixture(t *testing.T) *Fixture { return NewFixture(t, NewDatabase(t, nil, "memory")) }

// NewFixture returns a Fixture on database.
func NewFixture(t *testing.T, database Database) *Fixture {
	f := &Fixture{T: t, Database: database, Clock: fakeclock.New(GetStartTime()), sender: RespondWithStatus(200)}
	f.Config = hookretry.Config{
		Store: database.Open(), Clock: f.Clock, Rand: rand.NewChaCha8([32]byte{}), Logger: slog.New(slog.DiscardHandler),
		Sender: hookretry.SenderFunc(f.recordAndSend),
	}
	f.Engine = Must(hookretry.New(f.Config))
	return f
}

func (f *Fixture) recordAndSend(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
	f.mu.Lock()
	f.requests = append(f.requests, req)
	sender := f.sender
	f.mu.Unlock()
	return sender(ctx, req)
}

// Reconfigure applies change to f.Config and replaces the engine, as a deployment would.
func (f *Fixture) Reconfigure(change func(*hookretry.Config)) {
	change(&f.Config)
	f.Engine = Must(hookretry.New(f.Config))
}

// SetPolicy replaces the engine by one whose Config.Policy is policy.
func (f *Fixture) SetPolicy(policy hookretry.Policy) {
	f.Reconfigure(func(c *hookretry.Config) { c.Policy = policy })
}

// NewSecondEngine returns another engine on the same database, with its own store handle.
func (f *Fixture) NewSecondEngine() *hookretry.Engine {
	config := f.Config
	config.Store, config.Rand = f.Database.Open(), nil
	return Must(hookretry.New(config))
}

var errStore = errors.New("injected store failure")

// InjectStoreFaults replaces the engine by one whose store calls go through around.
func (f *Fixture) InjectStoreFaults(around func(ctx context.Context, method string, call func() error) error) {
	f.Reconfigure(func(c *hookretry.Config) { c.Store = storetest.Faulty{Store: c.Store, Around: around} })
}

// RespondWithStatus returns a Sender that responds to every request with statusCode.
func RespondWithStatus(statusCode int) hookretry.SenderFunc {
	return func(context.Context, hookretry.Request) (hookretry.Response, error) {
		return hookretry.Response{StatusCode: statusCode}, nil
	}
}

// FailWithError returns a Sender that returns err for every request.
func FailWithError(err error) hookretry.SenderFunc {
	return func(context.Context, hookretry.Request) (hookretry.Response, error) { return hookretry.Response{}, err }
}

// SetSender makes sender handle the later requests of all of the fixture's engines.
func (f *Fixture) SetSender(sender hookretry.SenderFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sender = sender
}

// TakeRequests returns the requests recorded since the previous call.
func (f *Fixture) TakeRequests() (requests []hookretry.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	requests, f.requests = f.requests, nil
	return requests
}

// CreateEndpoint adds an endpoint that subscribes to eventTypes, or to all types if there are none.
func (f *Fixture) CreateEndpoint(id string, eventTypes ...string) hookretry.Endpoint {
	return Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: id, URL: "https://example.com/" + id, EventTypes: eventTypes}))
}

// PublishEvent publishes an event of type "t" and returns the id of its first delivery.
func (f *Fixture) PublishEvent() string { return f.PublishEvents(1, "t")[0] }

// PublishEvents publishes eventCount events and returns the id of the first delivery of each.
func (f *Fixture) PublishEvents(eventCount int, eventType string) (deliveryIDs []string) {
	for _, published := range Must(f.PublishBatch(f.Context(), slices.Repeat([]hookretry.Event{{Type: eventType}}, eventCount))) {
		deliveryIDs = append(deliveryIDs, published.Deliveries[0].ID)
	}
	return deliveryIDs
}

// RunTick calls Tick, which must succeed.
func (f *Fixture) RunTick() hookretry.TickReport { return Must(f.Tick(f.Context())) }

// TickAtNextDue advances the clock to NextDue and calls Tick. It reports whether anything was due.
func (f *Fixture) TickAtNextDue() bool {
	due, ok, err := f.NextDue(f.Context())
	if RequireNoError(f, err); ok {
		if due.After(f.Clock.Now()) {
			f.Clock.Set(due)
		}
		f.RunTick()
	}
	return ok
}

// RunDueTicks calls TickAtNextDue tickCount times, and fails the test if nothing is due.
func (f *Fixture) RunDueTicks(tickCount int) {
	f.Helper()
	for range tickCount {
		RequireEqual(f, "NextDue returned a time", f.TickAtNextDue(), true)
	}
}

// TickUntilIdle calls TickAtNextDue until nothing is due.
func (f *Fixture) TickUntilIdle() {
	f.Helper()
	for tickCount := 0; f.TickAtNextDue(); tickCount++ {
		if tickCount > 2000 {
			f.Fatalf("NextDue still returns a time after %d ticks", tickCount)
		}
	}
}

// ExhaustDeliveries publishes eventCount events, fails all of their attempts with 500, and
// returns their delivery ids.
func (f *Fixture) ExhaustDeliveries(eventCount int) []string {
	f.SetSender(RespondWithStatus(500))
	deliveryIDs := f.PublishEvents(eventCount, "t")
	f.TickUntilIdle()
	f.TakeRequests()
	return deliveryIDs
}

// AdvanceToLastAttempt publishes eventCount events, fails five attempts of each with 500,
// advances the clock to the sixth, and returns their delivery ids.
func (f *Fixture) AdvanceToLastAttempt(eventCount int) []string {
	f.SetSender(RespondWithStatus(500))
	deliveryIDs := f.PublishEvents(eventCount, "t")
	f.RunDueTicks(5)
	f.Clock.Add(10 * time.Hour)
	f.TakeRequests()
	return deliveryIDs
}

// StartBlockedAttempt starts a Tick on engine whose first attempt blocks until finishAttempt is
// called. Later requests get a 200.
func (f *Fixture) StartBlockedAttempt(engine *hookretry.Engine) (finishAttempt func(statusCode int)) {
	started, statusCodes, done := make(chan struct{}), make(chan int), make(chan error)
	f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
		f.SetSender(RespondWithStatus(200))
		close(started)
		return hookretry.Response{StatusCode: <-statusCodes}, nil
	})
	go func() { done <- GetError(engine.Tick(f.Context())) }()
	<-started
	return func(statusCode int) {
		statusCodes <- statusCode
		RequireNoError(f, <-done)
	}
}
