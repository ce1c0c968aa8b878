package dispatch

import (
	"context"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
)

// Stepper lets a simulator make the steps of Tick and Run one at a time, with no goroutine and no
// timer. It is for one goroutine.
type Stepper struct {
	service    *Service
	dispatcher *dispatcher
	published  []DueEndpoint
	started    []*Attempt
}

// NewStepper returns a Stepper with no attempts in flight.
func (s *Service) NewStepper() *Stepper {
	s.subscribeToPublishes()
	return &Stepper{service: s, dispatcher: s.newDispatcher(dispatcherOptions{})}
}

// Step makes one commit, if there is anything to do now: it stores the results of the completed
// attempts and claims what is due, or else cleans up. After an error it keeps the results for the next
// Step. If it made no commit, there is nothing to do before GetNextWakeTime, or until an attempt
// completes. started is valid until the next Step.
func (s *Stepper) Step(ctx context.Context) (started []*Attempt, committed bool, err error) {
	d := s.dispatcher
	d.endQuarantine()
	p, err := s.findPlan(ctx)
	if p == nil {
		return nil, false, err
	}
	s.service.runPlan(ctx, p)
	s.started = s.started[:0]
	_, err = d.handleOutcome(p, func(attempt *Attempt) { s.started = append(s.started, attempt) })
	return s.started, err == nil, err
}

func (s *Stepper) findPlan(ctx context.Context) (*plan, error) {
	d := s.dispatcher
	s.published = s.service.takePublishes(s.published)
	d.handlePublishes(s.published)
	select {
	case <-s.service.workSignal:
		d.pollNeeded = true
	default:
	}
	if !d.pollNeeded && !microtime.IsDue(d.nextWakeAt, s.service.readClock()) {
		// With nothing to do, a poll finds other engines' work and the exact next wake time. It costs
		// as much as there are waiting endpoints.
		const maxWaitingForCheapPoll = 16
		if p := d.planNext(); p != nil || d.scheduler.waitingCount > maxWaitingForCheapPoll {
			return p, nil
		}
	}
	p := d.planPoll(time.Time{})
	s.service.runPoll(ctx, &p)
	if err := d.handlePoll(&p); err != nil {
		return nil, err
	}
	return d.planNext(), nil
}

// GetNextWakeTime returns when a Step next has work, as of a Step that made no commit, or the zero time.
func (s *Stepper) GetNextWakeTime() time.Time { return s.dispatcher.nextWakeAt }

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
