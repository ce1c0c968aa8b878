package dispatch

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/hookretry/hookretry/internal/ids"
)

// workerPool runs attempts in goroutines, each within its timeout.
type workerPool struct {
	service *Service
	ctx     context.Context //nolint:containedctx // It is the parent of the attempts, and lives as long as they do.
	// interrupt cancels the attempts in flight, and those that start later.
	interrupt context.CancelFunc
	idle      chan *Attempt // received by the workers that have no attempt
	completed chan *Attempt // nil before the first attempt, since an idle Tick needs none
	workers   sync.WaitGroup
}

func (s *Service) newWorkerPool(ctx context.Context) *workerPool {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	return &workerPool{service: s, ctx: ctx, interrupt: cancel, idle: make(chan *Attempt)}
}

func (p *workerPool) startAttempts(attempts []*Attempt) {
	for _, attempt := range attempts {
		if p.completed == nil {
			p.completed = make(chan *Attempt, p.service.config.Concurrency)
		}
		select {
		case p.idle <- attempt:
		default:
			p.workers.Go(func() { p.runWorker(attempt) })
		}
	}
}

// collectResults passes d the attempts that have ended, without waiting.
func (p *workerPool) collectResults(d *dispatcher) {
	for range len(p.completed) {
		d.completeAttempt(<-p.completed)
	}
}

// runWorker makes attempts until the pool is closed, which saves growing a new stack for each.
func (p *workerPool) runWorker(attempt *Attempt) {
	for ; attempt != nil; attempt = <-p.idle {
		p.executeAttempt(attempt)
	}
}

func (p *workerPool) executeAttempt(attempt *Attempt) {
	config := &p.service.config
	ctx, cancel := context.WithCancelCause(p.ctx)
	timer := config.Clock.AfterFunc(attempt.rules.Limits().Timeout, func() { cancel(config.TimeoutCause) })
	defer func() {
		timer.Stop()
		cancel(nil)
		attempt.Result.End = p.service.readClock()
		p.completed <- attempt
	}()
	p.service.sendAttempt(ctx, attempt)
}

// close waits for the attempts in flight.
func (p *workerPool) close() {
	close(p.idle)
	p.workers.Wait()
	p.interrupt()
}

// sendAttempt sets all of attempt.Result but its End, even if the Sender panics or calls runtime.Goexit.
func (s *Service) sendAttempt(ctx context.Context, attempt *Attempt) {
	start := s.readClock()
	returned := false
	defer func() {
		if !returned {
			attempt.Result = attempt.rules.Interrupt(attempt, fmt.Errorf("%w: %v", ErrSenderPanicked, recover()))
			s.config.Logger.ErrorContext(ctx, "hookretry: the Sender panicked", "delivery", ids.FormatDelivery(attempt.Delivery.Key),
				"error", attempt.Result.Log.Error, "stack", string(debug.Stack()))
		}
		attempt.Result.Start = start
		attempt.Body = nil
	}()
	switch {
	case !attempt.isEventLoaded:
		attempt.Result = attempt.rules.Interrupt(attempt, errors.New("the event is missing from the store"))
	case !start.Before(attempt.Claim.Expires):
		attempt.Result = attempt.rules.Interrupt(attempt, errors.New("the store took longer than the lease to commit the claim"))
	default:
		attempt.Result = attempt.rules.Send(ctx, attempt)
	}
	returned = true
}
