// Package fakeclock has a clock that moves only when it is set, at no cost. A clock.Mock sleeps for a
// real millisecond each time.
package fakeclock

import (
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"
)

// Clock is a clock.Clock whose timers never fire. It is safe for concurrent use.
type Clock struct {
	*clock.Mock // for its timers, which no other package can make
	micros      atomic.Int64
}

// New returns a clock that stands at a time.
func New(at time.Time) *Clock {
	c := &Clock{Mock: clock.NewMock()}
	c.Set(at)
	return c
}

// Set moves the clock, to the microsecond.
func (c *Clock) Set(at time.Time) { c.micros.Store(at.UnixMicro()) }

// Add moves the clock by so much.
func (c *Clock) Add(d time.Duration) { c.micros.Add(d.Microseconds()) }

// Now implements clock.Clock.
func (c *Clock) Now() time.Time { return time.UnixMicro(c.micros.Load()).UTC() }

// Since implements clock.Clock.
func (c *Clock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Until implements clock.Clock.
func (c *Clock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }
