package dispatch

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/store"
)

// runLoop is the goroutine of Run. It owns the dispatcher, and starts a goroutine for each store call,
// so that steps, a cleanup and polls overlap. Timeouts and due times use the engine's clock. Pacing
// uses real time.
type runLoop struct {
	service     *Service
	dispatcher  *dispatcher
	workers     *workerPool
	parallelism int
	// finishedCalls has, for each store call that has returned, the function that processes its outcome.
	finishedCalls chan func() error

	// callCount is the store calls in progress, and stepCount those of them that are steps.
	callCount, stepCount int
	isCleaning           bool
	nextCleanupAt        time.Time
	polls                pollSchedule
	wakeTimer            wakeTimer

	failures  backoff.BackOff
	isFailing bool      // the latest call failed
	retryAt   time.Time // no call starts before it
}

// Run delivers until ctx ends, then waits up to Config.Grace for the attempts in flight and stores
// their results.
func (s *Service) Run(ctx context.Context) error {
	s.addSubscribers(1)
	defer s.addSubscribers(-1)
	markStopped := s.health.trackRun()
	defer markStopped()
	l := &runLoop{
		service: s, dispatcher: s.newDispatcher(clock.New(), time.Time{}), workers: s.newWorkerPool(ctx), parallelism: 1,
		failures: background.NewStoreBackOff(scheduler.MinRetryDelay), wakeTimer: wakeTimer{clock: s.config.Clock},
	}
	if parallel, ok := s.config.Store.(store.Parallel); ok {
		l.parallelism = max(parallel.Parallelism(), 1)
	}
	const otherCallCount = 3 // a cleanup and two polls
	l.finishedCalls = make(chan func() error, l.parallelism+otherCallCount)

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // If the store panics, this ends the tasks so that the panic surfaces.
	defer l.workers.interrupt()
	tasks.Go(func() {
		<-ctx.Done()
		background.Sleep(l.workers.ctx, s.config.Grace, nil)
		l.workers.interrupt()
	})
	if s.watcher != nil {
		tasks.Go(func() {
			background.RunPeriodically(ctx, s.config.Logger, "listening for work", nil, func() error {
				return background.WrapStoreError(s.watcher.Watch(ctx, s.workSignal.Raise))
			})
		})
	}
	tasks.Go(func() { s.config.Maintenance.Run(ctx) })

	l.runUntilCanceled(ctx)
	for range l.callCount {
		finish := <-l.finishedCalls
		_ = finish() // After an error, shutDown offers the results again.
	}
	last := sequentialLoop{dispatcher: l.dispatcher, workers: l.workers, onCommit: func(*Commit) {}}
	return last.shutDown(ctx)
}

func (l *runLoop) runUntilCanceled(ctx context.Context) {
	d := l.dispatcher
	pacing := time.NewTimer(scheduler.PollInterval)
	defer pacing.Stop()
	defer l.wakeTimer.stop()
	for ctx.Err() == nil {
		l.workers.collectResults(d)
		d.collectNotifications()
		pacing.Reset(l.startCalls(ctx))

		completed := l.workers.completed
		if l.stepCount == l.parallelism {
			completed = nil // No step can start, so results are collected after one ends.
		}
		select {
		case attempt := <-completed:
			d.completeAttempt(attempt)
			runtime.Gosched() // Attempts that end at once can then share a step.
		case finish := <-l.finishedCalls:
			l.callCount--
			err := finish()
			l.isFailing = err != nil
			if l.isFailing {
				background.LogError(ctx, l.service.config.Logger, "delivering", err)
				l.retryAt = time.Now().Add(l.failures.NextBackOff())
			}
		case <-l.service.notificationSignal:
		case <-l.service.workSignal:
			d.scheduler.RequestPoll()
			l.polls.startFollowUps()
		case <-l.wakeTimer.waitUntil(d.nextWakeAt):
		case <-pacing.C:
		case <-ctx.Done():
		}
	}
}

// startCalls starts the store calls that are useful now, and returns how soon it should be called again.
func (l *runLoop) startCalls(ctx context.Context) time.Duration {
	now := time.Now()
	if now.Before(l.retryAt) {
		return l.retryAt.Sub(now)
	}
	cleanupDelay := l.startCleanup(ctx, now)
	stepDelay := l.startSteps(ctx)
	delay := min(cleanupDelay, stepDelay, scheduler.PollInterval)
	if l.isFailing && l.callCount > 0 {
		return delay // The calls in progress find out whether the store has recovered.
	}
	return min(delay, l.startPolls(ctx, now))
}

func (l *runLoop) startSteps(ctx context.Context) time.Duration {
	d := l.dispatcher
	for l.stepCount < l.parallelism {
		delay := d.scheduler.ComputeBatchDelay(d.stopwatch.readElapsed())
		if delay > 0 {
			return delay
		}
		p := d.planStep()
		if p == nil {
			delay, _ = d.computeTimeToDeadline()
			return delay
		}
		l.stepCount++
		l.startPlan(ctx, p, func() { l.stepCount-- })
	}
	return scheduler.PollInterval
}

// startCleanup gives cleanups a fifth of the time while attempts are in flight, and half otherwise.
func (l *runLoop) startCleanup(ctx context.Context, now time.Time) time.Duration {
	if now.Before(l.nextCleanupAt) {
		return l.nextCleanupAt.Sub(now)
	}
	if l.isCleaning {
		return scheduler.PollInterval
	}
	p := l.dispatcher.planCleanup()
	if p != nil {
		l.isCleaning = true
		l.startPlan(ctx, p, func() {
			restTime := min(time.Since(now), scheduler.PollInterval)
			if l.dispatcher.inFlightCount > 0 {
				restTime *= scheduler.IdleFactor
			}
			l.isCleaning = false
			l.nextCleanupAt = time.Now().Add(restTime)
		})
	}
	return scheduler.PollInterval
}

func (l *runLoop) startPlan(ctx context.Context, p *Plan, markFinished func()) {
	l.startCall(ctx, func(ctx context.Context) { l.service.runPlan(ctx, p) }, func() error {
		markFinished()
		started, err := l.dispatcher.finishPlan(p)
		l.workers.startAttempts(started)
		l.service.health.recordCommit(err)
		if err == nil {
			l.failures.Reset()
		}
		return err
	})
}

func (l *runLoop) startPolls(ctx context.Context, now time.Time) time.Duration {
	d := l.dispatcher
	for {
		delay := l.polls.computeDelay(now, d.scheduler.NeedsPoll())
		if delay > 0 {
			return delay
		}
		timer, from := l.polls.beginPoll(now, l.service.readClock())
		p := d.planPoll(from)
		l.startCall(ctx, func(ctx context.Context) { l.service.runPoll(ctx, p) }, func() error {
			l.polls.endPoll(timer, now, p)
			isIdle := len(p.due) == 0 && len(d.uncommitted) == 0 && l.stepCount == 0
			l.service.health.recordPoll(p.err, isIdle)
			if p.err == nil && isIdle {
				l.failures.Reset()
			}
			return d.finishPoll(p)
		})
	}
}

// startCall runs call in a goroutine, and has the loop run finish after it. The end of ctx does
// not cancel call, since it may hold results. A panic in call is raised again in the loop.
func (l *runLoop) startCall(ctx context.Context, call func(context.Context), finish func() error) {
	l.callCount++
	go func() {
		ctx, cancel := background.DetachContext(ctx)
		defer func() {
			value := recover()
			if value != nil {
				stack := debug.Stack()
				finish = func() error { panic(fmt.Sprintf("hookretry: the store panicked: %v\n\n%s", value, stack)) }
			}
			cancel()
			l.finishedCalls <- finish
		}()
		call(ctx)
	}()
}
