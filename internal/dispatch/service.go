// Package dispatch claims due deliveries, runs their attempts and stores the results. It knows no
// policy: every decision about a delivery or a streak comes from [Rules].
//
// From the bottom up:
//
//   - A transaction is one Store.Update over locked endpoints. Read runPlan in transaction.go, whose
//     steps are in results.go, queue.go and claim.go.
//   - A dispatcher (dispatcher.go) tracks attempts in flight and turns them into plans for
//     transactions. It learns of due endpoints in poll.go, orders them in scheduler.go, and shares
//     capacity in limiter.go.
//   - Tick (tick.go), Run (loop.go) and a Stepper (stepper.go) each drive a dispatcher. The first two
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
	Observer     Observer
	Maintenance  Maintenance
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
	limiter *limiter
	watcher store.Watcher // nil if the store is not a Watcher
	// workSignal asks for a poll, and publishSignal reports that published has elements.
	workSignal, publishSignal background.Signal

	health       health
	freeAttempts sync.Pool // of zeroed *Attempt

	mutex           sync.Mutex
	saved           uncommittedWork // left by a dispatcher that stopped, for the next one
	published       []DueEndpoint
	subscriberCount int       // dispatchers that take published
	latestPollTime  time.Time // on the engine's clock
}

// DueEndpoint is an endpoint with a delivery that is committed and due.
type DueEndpoint struct {
	Key    store.EndpointKey
	Tenant string
}

// NewService starts no goroutine, and does not call the store.
func NewService(config Config) *Service {
	watcher, _ := config.Store.(store.Watcher)
	return &Service{
		config: config, limiter: newLimiter(config.Concurrency), watcher: watcher,
		workSignal: background.NewSignal(), publishSignal: background.NewSignal(),
	}
}

func (s *Service) newAttempt() *Attempt {
	if attempt, ok := s.freeAttempts.Get().(*Attempt); ok {
		return attempt
	}
	return &Attempt{}
}

// recycleAttempt takes an attempt whose result is stored.
func (s *Service) recycleAttempt(attempt *Attempt) {
	*attempt = Attempt{}
	s.freeAttempts.Put(attempt)
}

func (s *Service) readClock() time.Time { return microtime.Truncate(s.config.Clock.Now()) }

// NotifyWork notifies each Run on the store that a wake time has changed, or will at a commit.
func (s *Service) NotifyWork() {
	s.workSignal.Raise()
	s.notifyOtherProcesses()
}

func (s *Service) notifyOtherProcesses() {
	if s.watcher != nil {
		s.watcher.Notify()
	}
}

// maxPublished bounds Service.published. A poll finds the rest.
const maxPublished = 4096

// NotifyPublished is NotifyWork for publications that are committed. It saves this engine a poll.
func (s *Service) NotifyPublished(publications []store.Publication) {
	now, signal := s.readClock(), s.publishSignal
	s.mutex.Lock()
	for i := 0; i < len(publications) && s.subscriberCount > 0; i++ {
		for j := range publications[i].Deliveries {
			if delivery := &publications[i].Deliveries[j]; len(s.published) < maxPublished && !delivery.State.Due.After(now) {
				s.published = append(s.published, DueEndpoint{delivery.Key.Endpoint, publications[i].Event.Tenant})
			} else {
				signal = s.workSignal
			}
		}
	}
	s.mutex.Unlock()
	signal.Raise()
	s.notifyOtherProcesses()
}

// notifyUpdated is NotifyWork for one endpoint. If that is due, its wake time can be older than the range
// of a frequent poll, so this engine is told directly.
func (s *Service) notifyUpdated(key store.EndpointKey, tenant string, isDue bool) {
	s.mutex.Lock()
	if isDue && s.subscriberCount > 0 && len(s.published) < maxPublished {
		s.published = append(s.published, DueEndpoint{key, tenant})
	}
	s.mutex.Unlock()
	s.NotifyWork()
}

func (s *Service) subscribeToPublishes() (unsubscribe func()) {
	add := func(delta int) {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.subscriberCount += delta
	}
	add(1)
	return func() { add(-1) }
}

// takePublishes returns what NotifyPublished has collected, and keeps buffer for the next ones.
func (s *Service) takePublishes(buffer []DueEndpoint) []DueEndpoint {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	published := s.published
	s.published = buffer[:0]
	return published
}

// maxClockRegression is how far the clock can go back before stored wake times are recomputed.
const maxClockRegression = time.Minute

// detectClockRegression returns the zero time, unless the clock was far ahead of now at an earlier
// call. Wake times from then may be too late, and it returns the latest that a rate limit can have set.
func (s *Service) detectClockRegression(now time.Time) (skewedUntil time.Time) {
	const maxStartInterval = 24 * time.Hour
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.latestPollTime.Sub(now) > maxClockRegression {
		skewedUntil = s.latestPollTime.Add(maxStartInterval + time.Hour)
	}
	s.latestPollTime = microtime.PickLatest(s.latestPollTime, now)
	return skewedUntil
}

// acknowledgeClockRegression follows a successful poll up to the result of detectClockRegression.
func (s *Service) acknowledgeClockRegression() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.latestPollTime = time.Time{}
}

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
	s.saved.add(work)
}
