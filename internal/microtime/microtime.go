// Package microtime handles times as they are stored: in UTC, in whole microseconds, and with the
// zero time meaning never.
package microtime

import "time"

// Truncate rounds t down to the microsecond.
func Truncate(t time.Time) time.Time { return time.UnixMicro(t.UnixMicro()).UTC() }

// AddRoundedUp returns t+wait rounded up to the microsecond, so that a due time is never early.
func AddRoundedUp(t time.Time, wait time.Duration) time.Time {
	return Truncate(t.Add(wait + time.Microsecond - 1))
}

// PickEarliest returns the earlier of a and b, ignoring a zero time.
func PickEarliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// PickLatest returns the later of a and b.
func PickLatest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// IsDue reports whether at is set and is not after now.
func IsDue(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }
