package dispatch

import (
	"context"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
)

// Handle gives NewStepper the Service of the engine that embeds it, and adds nothing to that engine's API.
type Handle struct{ service *Service }

// NewHandle returns the Handle of service.
func NewHandle(service *Service) Handle { return Handle{service} }

func (h Handle) getService() *Service { return h.service }

// Stepper lets a simulator make the steps of Run one at a time, with no goroutine and no timer. It is
// for one goroutine.
type Stepper struct {
	service    *Service
	dispatcher *dispatcher
}

// NewStepper returns a Stepper with no attempts in flight for engine, which is a *hookretry.Engine.
func NewStepper(engine interface{ getService() *Service }) *Stepper {
	s := engine.getService()
	s.addSubscribers(1)
	return &Stepper{service: s, dispatcher: s.newDispatcher(s.config.Clock, time.Time{})}
}

// Step makes one commit, if there is anything to do now: it stores the results of the completed
// attempts and claims what is due, or else cleans up. After an error it keeps the results for the next
// Step. If it made no commit, there is nothing to do before GetNextWakeTime, or until an attempt completes.
// started is valid until the next Step.
func (s *Stepper) Step(ctx context.Context) (started []*Attempt, committed bool, err error) {
	p, err := s.FindPlan(ctx)
	if p == nil {
		return nil, false, err
	}
	s.RunPlan(ctx, p)
	started, err = s.FinishPlan(p)
	return started, err == nil, err
}

// FindPlan is the first part of Step, and returns nil if there is nothing to do. As in Run, it may be
// called while other plans are in progress.
func (s *Stepper) FindPlan(ctx context.Context) (*Plan, error) {
	d := s.dispatcher
	d.scheduler.EndWaits(d.stopwatch.readElapsed())
	d.collectNotifications()
	select {
	case <-s.service.workSignal:
		d.scheduler.RequestPoll()
	default:
	}
	if !d.scheduler.NeedsPoll() {
		// With nothing to do, a poll finds other engines' work and the exact next wake time. It costs as
		// much as there are queued endpoints, so it is left out while those wait for attempts in flight.
		p := d.planNext()
		if p != nil || d.inFlightCount > 0 && d.scheduler.QueuedCount() > 0 {
			return p, nil
		}
	}
	if err := d.pollAll(ctx); err != nil {
		return nil, err
	}
	return d.planNext(), nil
}

// RunPlan is the second part of Step: the transaction.
func (s *Stepper) RunPlan(ctx context.Context, p *Plan) { s.service.runPlan(ctx, p) }

// FinishPlan is the last part of Step.
func (s *Stepper) FinishPlan(p *Plan) (started []*Attempt, err error) {
	return s.dispatcher.finishPlan(p)
}

// GetNextWakeTime returns when a Step next has work, as of a Step that made no commit, or the zero time.
func (s *Stepper) GetNextWakeTime() time.Time {
	d := s.dispatcher
	delay, ok := d.computeTimeToDeadline()
	if !ok {
		return d.nextWakeAt
	}
	return microtime.PickEarliest(d.nextWakeAt, microtime.AddRoundedUp(s.service.readClock(), delay))
}

// SendAttempt calls the Sender, with no timeout.
func (s *Stepper) SendAttempt(ctx context.Context, attempt *Attempt) {
	s.service.sendAttempt(ctx, attempt)
}

// CompleteAttempt ends a sent attempt now, and passes its result to the next Step.
func (s *Stepper) CompleteAttempt(attempt *Attempt) {
	attempt.Result.End = s.service.readClock()
	s.dispatcher.completeAttempt(attempt)
}

// RunMaintenance runs the audit hook on what is due, and prunes.
func (s *Stepper) RunMaintenance(ctx context.Context) error {
	return s.service.config.Maintenance.RunDue(ctx, s.service.readClock())
}

// GetNextMaintenanceTime returns when the audit hook is next due, or the zero time.
func (s *Stepper) GetNextMaintenanceTime(ctx context.Context) (time.Time, error) {
	return s.service.config.Maintenance.GetNextDue(ctx)
}
