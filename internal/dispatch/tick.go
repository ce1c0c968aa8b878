package dispatch

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
)

var errEndpointLocked = errors.New("hookretry: results cannot be stored while another process holds their endpoint's lock")

// sequentialLoop runs a dispatcher's plans one at a time, in the caller's goroutine. It is all of a
// Tick, and the end of a Run.
type sequentialLoop struct {
	dispatcher *dispatcher
	workers    *workerPool
	onCommit   func(*Commit)
	// hasProgress reports that a plan has changed something since the latest poll.
	hasProgress bool
	// lastErr is that of the latest plan that failed, and failingSince is set until a plan makes progress.
	lastErr      error
	failingSince time.Time
}

type progressCounterKey struct{}

// WithProgressCounter returns a context with which Tick increments counter before each plan and after
// each wait for the Sender. The counter is constant while Tick is blocked.
func WithProgressCounter(ctx context.Context, counter *atomic.Int64) context.Context {
	return context.WithValue(ctx, progressCounterKey{}, counter)
}

// Tick sends what is due when it is called, stores the results, runs the maintenance and returns. It
// passes each of its commits to onCommit.
func (s *Service) Tick(ctx context.Context, onCommit func(*Commit)) error {
	l := &sequentialLoop{dispatcher: s.newDispatcher(s.config.Clock, s.readClock()), workers: s.newWorkerPool(ctx), onCommit: onCommit}
	defer l.workers.interrupt() // in case the store panics
	stopInterrupt := context.AfterFunc(ctx, l.workers.interrupt)
	defer stopInterrupt()
	drainErr := l.drainDue(ctx)
	shutdownErr := l.shutDown(ctx)
	if err := cmp.Or(errors.Join(drainErr, shutdownErr), ctx.Err()); err != nil {
		return err
	}
	return s.config.Maintenance.RunDue(ctx, s.readClock())
}

// drainDue returns when nothing is in flight, and a poll has found nothing that can make progress.
func (l *sequentialLoop) drainDue(ctx context.Context) error {
	for {
		err := background.RetryBriefly(func() error {
			ctx, cancel := background.DetachContext(ctx)
			defer cancel()
			return l.dispatcher.pollAll(ctx)
		})
		l.hasProgress = false
		if err == nil {
			err = l.runUntilIdle(ctx)
		}
		if err != nil || !l.hasProgress || ctx.Err() != nil {
			return err
		}
	}
}

// runUntilIdle returns when there is no plan to run and none to wait for. Once ctx has ended it starts no attempt.
func (l *sequentialLoop) runUntilIdle(ctx context.Context) error {
	d := l.dispatcher
	progressCounter, _ := ctx.Value(progressCounterKey{}).(*atomic.Int64)
	for {
		if progressCounter != nil {
			progressCounter.Add(1)
		}
		if ctx.Err() != nil {
			d.scheduler.Stop(d.stopwatch.readElapsed())
		}
		l.workers.collectResults(d)
		p := d.planNext()
		delay, hasDeadline := d.computeTimeToDeadline()
		switch {
		case p != nil:
			if err := l.runPlan(ctx, p); err != nil {
				return err
			}
		case hasDeadline: // An endpoint is backing off. The engine's clock may be stopped.
			time.Sleep(delay)
			d.scheduler.EndWaits(d.stopwatch.readElapsed())
		case d.inFlightCount > 0:
			d.completeAttempt(<-l.workers.completed)
		default:
			return nil
		}
	}
}

// runPlan runs p, even after the end of ctx, since it may hold results. A plan that fails is retried in
// later ones, so this returns an error only once nothing has succeeded for StoreTimeout.
func (l *sequentialLoop) runPlan(ctx context.Context, p *Plan) error {
	ctx, cancel := background.DetachContext(ctx)
	defer cancel()
	start := time.Now()
	l.dispatcher.service.runPlan(ctx, p)
	started, err := l.dispatcher.finishPlan(p)
	if err != nil {
		l.lastErr = err
		l.failingSince = microtime.PickEarliest(l.failingSince, start)
		if time.Since(l.failingSince) >= background.StoreTimeout {
			return err
		}
		return nil
	}
	l.workers.startAttempts(started)
	l.onCommit(&p.commit)
	if p.hasProgress {
		l.hasProgress = true
		l.failingSince = time.Time{}
	}
	return nil
}

// shutDown waits for the attempts in flight and stores their results, or saves them for the next
// dispatcher. It returns an error if an endpoint's transactions kept failing.
func (l *sequentialLoop) shutDown(ctx context.Context) error {
	d := l.dispatcher
	d.scheduler.Stop(d.stopwatch.readElapsed())
	err := l.runUntilIdle(ctx)
	l.workers.close()
	l.workers.collectResults(d)
	d.close()
	if err == nil && d.scheduler.AbandonedCount() > 0 {
		return cmp.Or(l.lastErr, errEndpointLocked)
	}
	return err
}
