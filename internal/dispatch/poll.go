package dispatch

import (
	"context"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// poll is one read of the store's wake times.
type poll struct {
	id                scheduler.PollID
	query             store.WakeupQuery
	hasClockRegressed bool

	due  []store.Wakeup
	next time.Time
	err  error
}

// planPoll returns a poll of the wake times since from. The zero time covers all of them.
func (d *dispatcher) planPoll(from time.Time) *poll {
	now := d.service.readClock()
	p := &poll{
		id:    d.scheduler.BeginPoll(),
		query: store.WakeupQuery{From: from, Until: microtime.PickEarliest(now, d.tickTime), Limit: scheduler.MaxWakeupsPerPoll},
	}
	skewedUntil := d.service.detectClockRegression(now)
	if !skewedUntil.IsZero() {
		p.hasClockRegressed = true
		p.query.From = time.Time{}
		p.query.Until = skewedUntil
	}
	return p
}

func (s *Service) runPoll(ctx context.Context, p *poll) {
	p.due, p.next, p.err = s.config.Store.ListWakeups(ctx, p.query)
	p.err = background.WrapStoreError(p.err)
}

// finishPoll passes the scheduler the due endpoints that a poll found, and returns its error.
func (d *dispatcher) finishPoll(p *poll) error {
	if p.err != nil {
		d.scheduler.RequestPoll()
		return p.err
	}
	if p.hasClockRegressed {
		d.service.acknowledgeClockRegression()
	}
	d.nextWakeAt = microtime.PickEarliest(d.nextWakeAt, p.next)
	now := d.stopwatch.readElapsed()
	for _, wakeup := range p.due {
		d.scheduler.AddWakeup(scheduler.EndpointKey(wakeup.Endpoint), wakeup.Tenant, p.id, now)
	}
	return nil
}

// pollAll makes a complete poll in the caller's goroutine.
func (d *dispatcher) pollAll(ctx context.Context) error {
	d.nextWakeAt = time.Time{}
	p := d.planPoll(time.Time{})
	d.service.runPoll(ctx, p)
	return d.finishPoll(p)
}

// collectNotifications passes the scheduler what this engine has published, and the wake time if it is due.
func (d *dispatcher) collectNotifications() {
	now := d.stopwatch.readElapsed()
	for _, due := range d.service.takeNotifications() {
		d.scheduler.AddDelivery(scheduler.EndpointKey(due.key), due.tenant, due.bodyBytes, now)
	}
	if microtime.IsDue(d.nextWakeAt, d.service.readClock()) {
		d.scheduler.RequestPoll()
		d.nextWakeAt = time.Time{}
	}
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
