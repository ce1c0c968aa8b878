package dispatch

import (
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// pollSchedule decides when Run polls, and how far back.
type pollSchedule struct {
	inProgress bool
	// These are in real time. No poll starts before earliestAt, which bounds the store's time in polls.
	earliestAt, completeAt, followUpAt time.Time
	followUpInterval                   time.Duration
	// lastUntil is the end of the previous poll's range, on the engine's clock.
	lastUntil time.Time
}

// startFollowUps polls again at growing intervals. A signal can precede its commit: the engine does
// not see when the application's transaction ends.
func (s *pollSchedule) startFollowUps() { s.followUpInterval = time.Millisecond }

// computeDelay returns how long to wait before the next poll.
func (s *pollSchedule) computeDelay(now time.Time, needed bool) time.Duration {
	switch {
	case s.inProgress:
		return pollInterval
	case needed:
		return s.earliestAt.Sub(now)
	}
	return microtime.PickLatest(microtime.PickEarliest(s.completeAt, s.followUpAt), s.earliestAt).Sub(now)
}

// beginPoll returns the start of the poll's range, which is the zero time for a complete poll.
func (s *pollSchedule) beginPoll(now, engineNow time.Time) time.Time {
	s.inProgress, s.followUpAt = true, time.Time{}
	if s.followUpInterval > 0 && s.followUpInterval < pollInterval {
		s.followUpAt = now.Add(s.followUpInterval)
		s.followUpInterval += s.followUpInterval / 2
	}
	if !now.Before(s.completeAt) {
		return time.Time{}
	}
	return microtime.PickEarliest(s.lastUntil, engineNow).Add(-pollInterval)
}

func (s *pollSchedule) endPoll(startedAt time.Time, query store.WakeupQuery, succeeded bool) {
	now := time.Now()
	// A pause of the process, or a wait for a connection, is no measure of the poll's cost.
	duration := min(now.Sub(startedAt), pollInterval)
	s.inProgress, s.earliestAt = false, now.Add(min(2*duration, pollInterval/10))
	if !succeeded {
		return
	}
	if s.lastUntil = query.Until; query.From.IsZero() {
		s.completeAt = startedAt.Add(max(pollInterval, 5*duration))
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
		w.at, w.timer = at, w.clock.Timer(wait)
	}
	return w.timer.C
}

func (w *wakeTimer) stop() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}
