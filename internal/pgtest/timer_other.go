//go:build !linux

package pgtest

import "time"

// preciseTimer has the resolution of time.Sleep on systems without timerfd.
type preciseTimer struct{}

func newPreciseTimer() (preciseTimer, error) { return preciseTimer{}, nil }

func (preciseTimer) sleepUntil(deadline time.Time) error {
	time.Sleep(time.Until(deadline))
	return nil
}

func (preciseTimer) close() {}
