package hookretry

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
)

// Policy defines when attempts are made and when an endpoint is disabled. It is plain data, and a
// zero field takes its default. The fields after DisableAfter are disabled by default.
type Policy struct {
	// Schedule is the wait before each attempt; its length is the number of attempts.
	Schedule Schedule
	// Timeout is how long an attempt waits for a response.
	Timeout time.Duration
	// DisableAfter is the streak at which an endpoint is disabled, or NeverDisable.
	DisableAfter int

	// Jitter moves each wait by up to this share of it, either way: 0.1 is ±10%. It is a hash of
	// the delivery's id and the attempt's number, so every replica and every rerun agrees.
	Jitter float64
	// FullJitter draws each wait from zero to its scheduled length, by the same hash. It excludes Jitter.
	FullJitter bool
	// MaxAge fails a delivery whose next attempt would be due more than this long after its publish.
	MaxAge time.Duration
	// NoRetryOn lists the statuses that fail a delivery at once, and RetryOn the exceptions to it.
	NoRetryOn, RetryOn []StatusRange
	// MaxRetryAfter lets a receiver's Retry-After lengthen the next wait, up to this long.
	MaxRetryAfter time.Duration
	// DisableOnGone disables an endpoint as soon as it responds 410 Gone.
	DisableOnGone bool
	// DisableAfterFailing disables an endpoint, whatever its streak, once all of its attempts have
	// failed for this long. With it, the default of DisableAfter is NeverDisable.
	DisableAfterFailing time.Duration
	// StreakCountsAttempts makes each failed attempt of a schedule lengthen the streak, not only the last.
	StreakCountsAttempts bool
	// MinFailingTime keeps the streak from disabling an endpoint until all of its attempts have
	// failed for this long.
	MinFailingTime time.Duration
	// WarnAfter is the streak at which the audit log gets a warning. It gets another entry when a
	// success ends that streak.
	WarnAfter int
}

// Schedule is the wait before each attempt. The first runs from the publish, and each other from
// the end of the attempt before it.
type Schedule []time.Duration

// StatusRange is an inclusive range of HTTP status codes: {400, 499}, or {429, 429} for one.
type StatusRange struct{ Min, Max int }

// String formats the range as a policy file has it: 400-499, or 429.
func (r StatusRange) String() string {
	if r.Min == r.Max {
		return strconv.Itoa(r.Min)
	}
	return fmt.Sprintf("%d-%d", r.Min, r.Max)
}

func containsStatus(ranges []StatusRange, statusCode int) bool {
	return slices.ContainsFunc(ranges, func(r StatusRange) bool { return r.Min <= statusCode && statusCode <= r.Max })
}

// NeverDisable as Policy.DisableAfter lets a streak grow without limit.
const NeverDisable = -1

// The bounds of a policy.
const (
	maxSteps   = 100
	minWait    = time.Millisecond
	maxWait    = 30 * 24 * time.Hour
	maxTimeout = time.Hour
)

// DefaultPolicy makes six attempts of 10 seconds over 12 h 36 min, and disables an endpoint after
// 50 deliveries in a row have failed them all.
func DefaultPolicy() Policy { return Policy{}.WithDefaults() }

// WithDefaults returns the policy with its zero fields filled in.
func (p Policy) WithDefaults() Policy {
	if p.Schedule == nil {
		p.Schedule = Schedule{0, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 10 * time.Hour}
	}
	p.Timeout = cmp.Or(p.Timeout, 10*time.Second)
	if p.DisableAfter == 0 && p.DisableAfterFailing != 0 {
		p.DisableAfter = NeverDisable
	}
	p.DisableAfter = cmp.Or(p.DisableAfter, 50)
	return p
}

func getMinWait(stepIndex int) time.Duration {
	if stepIndex == 0 {
		return 0
	}
	return minWait
}

// WaitRange returns the shortest and the longest that jitter can make the wait before an attempt,
// counted from 1. A lower number counts as 1, and one past the end of the schedule as its last.
func (p Policy) WaitRange(attempt int) (shortest, longest time.Duration) {
	p = p.WithDefaults()
	attempt = max(attempt, 1)
	wait := p.Schedule[min(attempt, len(p.Schedule))-1]
	spread := time.Duration(float64(wait) * p.Jitter)
	lowerBound := getMinWait(attempt - 1)
	if p.FullJitter {
		return lowerBound, wait
	}
	return max(wait-spread, lowerBound), max(min(wait+spread, maxWait), lowerBound)
}

// WorstCaseWindow returns the longest time from a publish to the end of its delivery's last attempt:
// each attempt takes all of Timeout, and each wait is the longest that jitter, MaxRetryAfter and
// MaxAge allow. It assumes that attempts start when they are due, and that none is interrupted.
func (p Policy) WorstCaseWindow() time.Duration {
	p = p.WithDefaults()
	earliestStart, latestStart := p.WaitRange(1)
	for attempt := 2; attempt <= len(p.Schedule); attempt++ {
		shortest, longest := p.WaitRange(attempt)
		if earliestStart += shortest; p.exceedsMaxAge(earliestStart) {
			break
		}
		if latestStart += p.Timeout + max(longest, p.MaxRetryAfter); p.exceedsMaxAge(latestStart) {
			latestStart = p.MaxAge
		}
	}
	return latestStart + p.Timeout
}

func (p Policy) exceedsMaxAge(age time.Duration) bool { return p.MaxAge > 0 && age > p.MaxAge }

// getScheduleStart returns the time from which MaxAge counts. For a delivery that was created under
// a policy without MaxAge, that is the latest publish time that its Step and Due allow.
func (p Policy) getScheduleStart(d *DeliveryState) time.Time {
	if !d.ScheduleStart.IsZero() {
		return d.ScheduleStart
	}
	start := d.Due
	for attempt := 1; attempt <= min(d.Step+1, len(p.Schedule)); attempt++ {
		shortest, _ := p.WaitRange(attempt)
		start = start.Add(-shortest)
	}
	return microtime.AddRoundedUp(start, 0)
}

// computeWait derives the wait before an attempt from deliveryID, within WaitRange.
func (p Policy) computeWait(deliveryID string, attempt int) time.Duration {
	shortest, longest := p.WaitRange(attempt)
	if shortest == longest {
		return shortest
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%d", deliveryID, attempt))
	return shortest + time.Duration(binary.BigEndian.Uint64(sum[:])%uint64(longest-shortest))
}

// computeInterruptionWait returns the wait after interruptionCount consecutive local errors. It
// doubles from 1 second to 10 minutes.
func computeInterruptionWait(interruptionCount int) time.Duration {
	return min(time.Second<<min(interruptionCount-1, 10), 10*time.Minute)
}
