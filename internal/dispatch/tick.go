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

// sequentialLoop runs a dispatcher's plans one at a time, in the caller's goroutine. It is all of a
// Tick, and the end of a Run.
type sequentialLoop struct {
	dispatcher *dispatcher
	workers    *workerPool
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

// Tick sends what is due when it is called, stores the results, runs the maintenance and returns.
func (s *Service) Tick(ctx context.Context) (Report, error) {
	l := &sequentialLoop{dispatcher: s.newDispatcher(dispatcherOptions{dueCutoff: s.readClock(), orderResults: true}), workers: s.newWorkerPool(ctx)}
	defer l.workers.interrupt() // in case the store panics
	defer context.AfterFunc(ctx, l.workers.interrupt)()
	err := l.drainDue(ctx)
	err = errors.Join(err, l.shutDown(ctx))
	if err = cmp.Or(err, ctx.Err()); err == nil {
		err = s.config.Maintenance.RunDue(ctx, s.readClock())
	}
	return l.dispatcher.report, err
}

// drainDue returns when nothing is in flight, and a poll has found nothing that can make progress.
func (l *sequentialLoop) drainDue(ctx context.Context) error {
	d := l.dispatcher
	progressCounter, _ := ctx.Value(progressCounterKey{}).(*atomic.Int64)
	for progressSincePoll := true; ctx.Err() == nil; {
		if progressCounter != nil {
			progressCounter.Add(1)
		}
		l.workers.collectResults(d)
		ran, progress, err := l.runNextPlan(ctx)
		progressSincePoll = progressSincePoll || progress
		switch {
		case err != nil:
			return err
		case ran:
		case d.inFlightCount > 0 && !d.options.useReservedSlots:
			// Every due endpoint has had its turn, and dueCutoff is fixed, so the reserved slots can be used.
			d.options.useReservedSlots = true
		case d.inFlightCount > 0:
			d.completeAttempt(<-l.workers.completed)
		case !progressSincePoll:
			return nil
		default:
			progressSincePoll = false
			if err := background.RetryBriefly(func() error { return l.pollStore(ctx) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *sequentialLoop) pollStore(ctx context.Context) error {
	ctx, cancel := background.DetachContext(ctx)
	defer cancel()
	p := l.dispatcher.planPoll(time.Time{})
	l.dispatcher.service.runPoll(ctx, &p)
	return l.dispatcher.handlePoll(&p)
}

// runNextPlan reports whether there was a plan to run. The end of ctx does not cancel its transaction,
// since that may hold results. A plan that fails is retried in later ones, so this returns an error
// only once nothing has succeeded for StoreTimeout.
func (l *sequentialLoop) runNextPlan(ctx context.Context) (ran, progress bool, err error) {
	d := l.dispatcher
	d.options.stopClaiming = d.options.stopClaiming || ctx.Err() != nil
	p := d.planNext()
	if p == nil {
		return false, false, nil
	}
	storeCtx, cancel := background.DetachContext(ctx)
	defer cancel()
	start, previousFailureCount := time.Now(), d.maxFailureCount
	d.service.runPlan(storeCtx, p)
	if progress, err = d.handleOutcome(p, l.workers.startAttempt); progress {
		l.failingSince = time.Time{}
	}
	if err != nil {
		if l.lastErr, l.failingSince = err, microtime.PickEarliest(l.failingSince, start); time.Since(l.failingSince) >= background.StoreTimeout {
			return true, false, err
		}
	}
	if d.maxFailureCount > previousFailureCount && d.maxFailureCount < quarantineFailures {
		time.Sleep(5 * time.Millisecond << d.maxFailureCount)
	}
	return true, progress, nil
}

// planNext returns a step or a cleanup, alternating if both are needed, or nil.
func (d *dispatcher) planNext() *plan {
	if d.preferCleanup = !d.preferCleanup; d.preferCleanup {
		if p := d.planCleanup(); p != nil {
			return p
		}
	}
	if p := d.planStep(); p != nil {
		return p
	}
	return d.planCleanup()
}

// shutDown waits for the attempts in flight and stores their results, or saves them for the next
// dispatcher. It returns an error if an endpoint's transactions kept failing.
func (l *sequentialLoop) shutDown(ctx context.Context) (err error) {
	d := l.dispatcher
	d.options.stopClaiming = true
	for ran := true; err == nil && (ran || d.inFlightCount > 0); {
		if !ran {
			d.completeAttempt(<-l.workers.completed)
		}
		l.workers.collectResults(d)
		ran, _, err = l.runNextPlan(ctx)
	}
	l.workers.close()
	l.workers.collectResults(d)
	d.saveUncommittedWork()
	if err == nil && len(d.quarantined) > 0 {
		err = cmp.Or(l.lastErr, errEndpointLocked)
	}
	return err
}
