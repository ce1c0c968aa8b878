// Package sim runs the real engine in simulated time, against simulated receivers. Half a day of
// retries takes less than a millisecond, and a seed reproduces a run byte for byte.
//
// Create a [World] from your hookretry.Config, add endpoints and traffic, run it, and read
// [World.Summary] or [World.Timeline]. The application can call [World.Engine] between runs.
package sim

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/dispatch"
	"github.com/hookretry/hookretry/internal/fakeclock"
	"github.com/hookretry/hookretry/store"
)

// Config configures a World. The zero value has the default policy.
type Config struct {
	// Engine is the application's configuration. Its Store, Sender, Clock and Rand are never used: the
	// simulation has its own. Its OnAudit, Observer and Logger are called.
	Engine hookretry.Config
	// WrapSender applies the application's own Sender wrapper. New calls it once, with a Sender that
	// reaches the simulated receivers, and the engine sends through its result.
	WrapSender func(next hookretry.Sender) hookretry.Sender
	// Store is the store that the simulation writes to, a new memory store if nil. New returns an
	// error if it contains records or is Engine.Store. No other engine may run on it.
	Store store.Store
	// Seed determines every random value, including generated ids.
	Seed uint64
	// Start is the initial simulated time, 2030-01-01 00:00 UTC if zero.
	Start time.Time
	// MaxTimeline is the maximum number of entries that Timeline keeps, 10,000 if zero.
	MaxTimeline int
	// Watch is called with every timeline entry, regardless of MaxTimeline.
	Watch func(Entry)
}

// World is an engine with a simulated clock, receivers and traffic. It is not safe for concurrent use.
type World struct {
	// Engine is a real engine. Every method but Tick and Run may be called.
	Engine *hookretry.Engine

	cfg     Config
	clock   *fakeclock.Clock
	stepper *dispatch.Stepper
	err     error // first error of a method that returns none; the next run returns it

	receivers      map[string]*receiverState // by endpoint id
	eventQueue     eventQueue
	currentAttempt scheduledEvent // the attempt whose Send call is in progress
	publishedCount int
	eventBuffer    []hookretry.Event // reused by each burst
	trafficCount   int
	recorder       recorder
}

// New returns a World with no endpoints.
func New(cfg Config) (*World, error) {
	simulationStore, err := selectStore(cfg)
	if err != nil {
		return nil, err
	}
	if cfg.Start.IsZero() {
		cfg.Start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	cfg.Start = cfg.Start.Truncate(time.Microsecond)
	cfg.MaxTimeline = cmp.Or(cfg.MaxTimeline, 10_000)
	w := &World{
		cfg: cfg, clock: fakeclock.New(cfg.Start), receivers: map[string]*receiverState{}, recorder: newRecorder(),
	}
	engine := cfg.Engine
	engine.Rand = rand.NewChaCha8([32]byte(binary.LittleEndian.AppendUint64(make([]byte, 24), cfg.Seed)))
	engine.Store = simulationStore
	engine.Clock = w.clock
	engine.Observer = w.wrapObserver(engine.Observer)
	engine.Sender, err = w.newSender()
	if err != nil {
		return nil, err
	}
	w.Engine, err = hookretry.New(engine)
	if err != nil {
		return nil, err
	}
	w.stepper = dispatch.NewStepper(w.Engine)
	return w, nil
}

// Clock returns the simulated clock. Its timers never fire.
func (w *World) Clock() clock.Clock { return w.clock }

// Elapsed returns the simulated time since Config.Start. All times in this package are relative to it.
func (w *World) Elapsed() time.Duration { return w.clock.Since(w.cfg.Start) }

// AddEndpoint adds an endpoint with receiver r. c.URL is optional. The next run returns any error.
func (w *World) AddEndpoint(c hookretry.EndpointConfig, r Receiver) hookretry.Endpoint {
	c.URL = cmp.Or(c.URL, "https://receiver.example/")
	ep, err := w.Engine.AddEndpoint(context.Background(), c)
	w.err = cmp.Or(w.err, err)
	if err == nil {
		delete(w.receivers, ep.ID) // of a deleted endpoint with the same id
		w.getReceiverState(ep.ID).receiver = r
	}
	return ep
}

// SetReceiver replaces an endpoint's receiver. An endpoint added through World.Engine starts as
// [Healthy]. If the endpoint does not exist, the next run returns an error.
func (w *World) SetReceiver(endpointID string, r Receiver) {
	if _, err := w.Engine.Endpoint(context.Background(), endpointID); err != nil {
		w.err = cmp.Or(w.err, fmt.Errorf("sim: SetReceiver: %w", err))
		return
	}
	w.getReceiverState(endpointID).receiver = r
}

// randomStream is a generator that holds its own source, which saves a cache miss. It must not be copied.
type randomStream struct {
	rand   rand.Rand
	source rand.PCG
}

// seedStream seeds one named stream. Each traffic source and each receiver has its own, so that the
// number of requests, which depends on the policy, changes no other stream.
func (w *World) seedStream(stream *randomStream, name string) {
	sum := sha256.Sum256(binary.LittleEndian.AppendUint64([]byte(name), w.cfg.Seed))
	stream.source.Seed(binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:]))
	stream.rand = *rand.New(&stream.source)
}

// Run advances simulated time by d, and processes everything that is due up to and including the end.
func (w *World) Run(ctx context.Context, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("sim: the duration passed to Run is %v, and must not be negative", d)
	}
	end := w.Elapsed() + d
	for {
		next, ok, err := w.processDueWork(ctx)
		if err != nil || w.Elapsed() >= end.Truncate(time.Microsecond) {
			return err
		}
		if !ok || next > end {
			next = end
		}
		w.clock.Set(w.cfg.Start.Add(next))
	}
}

// RunUntilIdle runs until the traffic has ended and nothing is pending.
func (w *World) RunUntilIdle(ctx context.Context) error {
	const idleTimeout = 62 * 24 * time.Hour // twice the maximum delay in a schedule
	for w.recorder.lastProgress = w.Elapsed(); ; {
		next, ok, err := w.processDueWork(ctx)
		if err != nil || !ok {
			return err
		}
		if w.eventQueue.Len() == 0 && w.Elapsed()-w.recorder.lastProgress > idleTimeout {
			return errors.New("sim: RunUntilIdle made no progress for 62 simulated days: every attempt was interrupted, or Config.OnAudit kept returning an error")
		}
		w.clock.Set(w.cfg.Start.Add(next))
	}
}

// processDueWork processes everything that is due now, and returns the next due time, if any.
func (w *World) processDueWork(ctx context.Context) (next time.Duration, ok bool, err error) {
	if err := cmp.Or(w.err, ctx.Err()); err != nil {
		return 0, false, err
	}
	now := w.clock.Now()
	for {
		if err := w.processDueEvents(ctx); err != nil {
			return 0, false, err
		}
		committed, err := w.runStep(ctx)
		if err != nil {
			return 0, false, err
		}
		if committed {
			continue
		}
		maintenanceAt, err := w.stepper.GetNextMaintenanceTime(ctx)
		hookDue := !maintenanceAt.IsZero() && !maintenanceAt.After(now)
		if err == nil && (hookDue || w.cfg.Engine.Retention > 0) {
			err = w.stepper.RunMaintenance(ctx)
		}
		err = cmp.Or(err, ctx.Err())
		if err != nil || !hookDue {
			next, ok = w.findNextDueTime(now, w.stepper.GetNextWakeTime(), maintenanceAt)
			return next, ok, err
		}
	}
}

func (w *World) findNextDueTime(now time.Time, times ...time.Time) (first time.Duration, ok bool) {
	first, ok = w.eventQueue.getNextTime()
	for _, t := range times {
		if at := t.Sub(w.cfg.Start); t.After(now) && (!ok || at < first) {
			first = at
			ok = true
		}
	}
	return first, ok
}

// processDueEvents completes the attempts and publishes the traffic that are due.
func (w *World) processDueEvents(ctx context.Context) (err error) {
	for now := w.Elapsed(); err == nil; {
		if at, ok := w.eventQueue.getNextTime(); !ok || at > now {
			break
		}
		if event := w.eventQueue.removeNext(); event.trafficSource != nil {
			err = w.publishBurst(ctx, event.trafficSource)
		} else {
			w.completeAttempt(event)
		}
	}
	return err
}

func (w *World) runStep(ctx context.Context) (committed bool, err error) {
	started, committed, err := w.stepper.Step(ctx)
	clear(w.recorder.endedEventIDs)
	for _, attempt := range started {
		w.currentAttempt = scheduledEvent{at: w.Elapsed(), attempt: attempt}
		w.stepper.SendAttempt(ctx, attempt)
		if w.currentAttempt.entry.Took == 0 {
			w.completeAttempt(&w.currentAttempt)
		} else {
			w.currentAttempt.at += w.currentAttempt.entry.Took
			w.eventQueue.scheduleEvent(new(w.currentAttempt))
		}
	}
	return committed, err
}

func (w *World) completeAttempt(event *scheduledEvent) {
	w.stepper.CompleteAttempt(event.attempt)
	w.recorder.requestCount += event.requestCount
	if event.entry.Kind == Attempted {
		event.entry.StatusCode = event.attempt.Result.StatusCode
		event.entry.Error = hookretry.ErrorKind(event.attempt.Result.Log.Kind)
		w.recordAttempt(&event.entry)
	}
}
