// Package dispatch claims due deliveries, runs their attempts and stores the results. It knows no
// policy: every decision about a delivery or a streak comes from [Rules].
//
// From the bottom up:
//
//   - Package scheduler decides which endpoints each transaction locks, and grants their slots.
//   - A transaction is one Store.Update over those endpoints. Read runSteps in transaction.go, whose
//     steps are in results.go, queue.go and claim.go.
//   - A dispatcher (step.go, poll.go) connects the two, and keeps the results until they are stored.
//   - Tick (tick.go), Run (run.go) and a Stepper (stepper.go) each drive a dispatcher. The first two
//     run attempts in workers.go.
package dispatch

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// Config is what a Service needs.
type Config struct {
	Store  store.Store
	Clock  clock.Clock
	Logger *slog.Logger
	// LoadRules returns the rules of an endpoint as it is stored.
	LoadRules func(*store.Endpoint) Rules
	// Concurrency is the maximum number of attempts in flight.
	Concurrency int
	// Grace is how long a stopping Run waits for attempts in flight.
	Grace time.Duration
	// TimeoutCause is the cause with which an attempt's context ends at Limits.Timeout.
	TimeoutCause error
	// OnCommit is called after each commit, in the goroutine that made it.
	OnCommit    func(context.Context, *Commit)
	Maintenance Maintenance
}

// Maintenance is the work that Tick, Run and a Stepper do beside delivery.
type Maintenance interface {
	// RunDue does the work that was due at dueCutoff.
	RunDue(ctx context.Context, dueCutoff time.Time) error
	// GetNextDue returns when RunDue next has work, or the zero time.
	GetNextDue(ctx context.Context) (time.Time, error)
	// Run does the work as it falls due, until ctx ends.
	Run(ctx context.Context)
}

// Service is the state that all of one engine's dispatchers share. It is safe for concurrent use.
type Service struct {
	config  Config
	watcher store.Watcher // nil if the store is not a Watcher
	// workSignal asks for a poll, and notificationSignal reports that notifications has elements.
	workSignal, notificationSignal background.Signal
	health                         health

	slotMutex     sync.Mutex
	heldSlotCount int // by all dispatchers, which share Config.Concurrency

	mutex           sync.Mutex
	saved           uncommittedWork // left by a dispatcher that stopped, for the next one
	notifications   []notification
	subscriberCount int       // dispatchers that take notifications
	latestPollTime  time.Time // on the engine's clock
}

// NewService starts no goroutine, and does not call the store.
func NewService(config Config) *Service {
	watcher, _ := config.Store.(store.Watcher)
	return &Service{config: config, watcher: watcher, workSignal: background.NewSignal(), notificationSignal: background.NewSignal()}
}

func (s *Service) readClock() time.Time { return microtime.Truncate(s.config.Clock.Now()) }

// GetNextDue returns the first time at which a Tick could do something, or the zero time.
func (s *Service) GetNextDue(ctx context.Context) (time.Time, error) {
	_, wakeAt, err := s.config.Store.ListWakeups(ctx, store.WakeupQuery{Limit: 1})
	if err != nil {
		return time.Time{}, background.WrapStoreError(err)
	}
	maintenanceAt, err := s.config.Maintenance.GetNextDue(ctx)
	if err != nil {
		return time.Time{}, err
	}
	now := s.readClock()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.saved.countItems() > 0 || (!wakeAt.IsZero() && s.latestPollTime.Sub(now) > maxClockRegression) {
		wakeAt = microtime.PickEarliest(wakeAt, now)
	}
	return microtime.PickEarliest(wakeAt, maintenanceAt), nil
}

func (s *Service) takeUncommittedWork() uncommittedWork {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	work := s.saved
	s.saved = uncommittedWork{}
	return work
}

func (s *Service) saveUncommittedWork(work uncommittedWork) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.saved = s.saved.appendWork(work)
}
