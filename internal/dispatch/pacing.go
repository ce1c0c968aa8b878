package dispatch

import (
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/microtime"
)

// pollSchedule decides when Run polls. A complete poll reads all due wake times. A recent poll reads those
// of the last PollInterval, which skips the rows that were seen and the dead rows before them. One of each
// can be in progress, so that a long complete poll hides no new work.
type pollSchedule struct {
	complete, recent pollTimer
	// earliestAt bounds the store's time in recent polls.
	earliestAt       time.Time
	followUpInterval time.Duration
	// lastUntil is the end of the previous recent poll's range, on the engine's clock. The other times are real.
	lastUntil time.Time
}

type pollTimer struct {
	isRunning bool
	dueAt     time.Time
}

func (t *pollTimer) computeDelay(now time.Time) time.Duration {
	if t.isRunning {
		return scheduler.PollInterval
	}
	return t.dueAt.Sub(now)
}

// startFollowUps polls again at growing intervals. A signal can precede its commit: the engine does
// not see when the application's transaction ends.
func (s *pollSchedule) startFollowUps() { s.followUpInterval = scheduler.MinPollInterval }

// computeDelay returns how long to wait before the next poll.
func (s *pollSchedule) computeDelay(now time.Time, isNeeded bool) time.Duration {
	if isNeeded {
		s.recent.dueAt = now
	}
	recentDelay := max(s.recent.computeDelay(now), s.earliestAt.Sub(now))
	return min(s.complete.computeDelay(now), recentDelay)
}

// beginPoll returns the timer of the poll that is due, and the start of its range.
func (s *pollSchedule) beginPoll(now, engineNow time.Time) (timer *pollTimer, from time.Time) {
	if s.complete.computeDelay(now) <= 0 {
		s.complete.isRunning = true
		return &s.complete, time.Time{}
	}
	s.recent.isRunning = true
	s.recent.dueAt = now.Add(scheduler.PollInterval)
	if s.followUpInterval > 0 && s.followUpInterval < scheduler.PollInterval {
		s.recent.dueAt = now.Add(s.followUpInterval)
		s.followUpInterval = s.followUpInterval * scheduler.FollowUpPercent / 100
	}
	return &s.recent, microtime.PickEarliest(s.lastUntil, engineNow).Add(-scheduler.PollInterval)
}

func (s *pollSchedule) endPoll(timer *pollTimer, startedAt time.Time, p *poll) {
	now := time.Now()
	timer.isRunning = false
	// A pause of the process, or a wait for a connection, is no measure of the poll's cost.
	restTime := scheduler.IdleFactor * min(now.Sub(startedAt), scheduler.PollInterval)
	switch {
	case p.err != nil:
	case timer == &s.complete:
		timer.dueAt = microtime.PickLatest(startedAt.Add(scheduler.PollInterval), now.Add(restTime))
	default:
		s.earliestAt = now.Add(min(restTime, scheduler.MaxPollRest))
		s.lastUntil = p.query.Until
	}
}

// wakeTimer is a timer on the engine's clock.
type wakeTimer struct {
	clock clock.Clock
	at    time.Time
	timer *clock.Timer
}

// waitUntil returns a channel that receives at that time, or nil for the zero time.
func (w *wakeTimer) waitUntil(at time.Time) <-chan time.Time {
	if at.IsZero() {
		w.stop()
		return nil
	}
	wait := w.clock.Until(at)
	if wait <= 0 { // A timer in the past would set a clock.Mock back.
		w.stop()
		elapsed := make(chan time.Time)
		close(elapsed)
		return elapsed
	}
	if w.timer == nil || !at.Equal(w.at) {
		w.stop()
		w.at = at
		w.timer = w.clock.Timer(wait)
	}
	return w.timer.C
}

func (w *wakeTimer) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}
