package attemptlog

import (
	"math"
	"sort"
	"time"

	"github.com/hookretry/hookretry"
)

// maxCommitDelay is how long after its timestamp a result or a disable may take effect.
const maxCommitDelay = time.Second

// streakBounds brackets the state of an endpoint. A log shows neither the streak at its start nor the
// order in which concurrent results were applied, so a request is a violation only if lower is
// disabled, and a missing attempt only if upper would not have been.
type streakBounds struct {
	// lower omits each failure that is concurrent with a reset. Its Disabled and Epoch are the replay's.
	// upper starts at the worst possible streak, omits each reset that is concurrent with a failure,
	// and is never disabled.
	lower, upper hookretry.EndpointState
	// isKnown reports that the log has had a reset.
	isKnown bool
	// hasUnloggedResets reports that the log may omit resets, so that a streak alone does not disable lower.
	hasUnloggedResets bool
	// disableCause is the row that last disabled lower.
	disableCause *row
	// certainDisables and possibleDisables are those of lower and of upper, in order.
	certainDisables, possibleDisables timeRanges
	// isLastPossibleDisableOpen reports that a later request can still disprove the last of possibleDisables.
	isLastPossibleDisableOpen bool
}

func newStreakBounds() streakBounds {
	return streakBounds{upper: hookretry.EndpointState{Streak: math.MaxInt32 / 2, FailingSince: time.Unix(0, 0)}}
}

func (s *streakBounds) addPossibleDisable(at timeRange) {
	if s.isLastPossibleDisableOpen {
		last := &s.possibleDisables[len(s.possibleDisables)-1]
		if at.to.After(last.to) {
			last.to = at.to
		}
		return
	}
	s.possibleDisables, s.isLastPossibleDisableOpen = append(s.possibleDisables, at), true
}

// observeRequest discards a possible disable that a request at start disproves.
func (s *streakBounds) observeRequest(start time.Time) {
	if last := len(s.possibleDisables) - 1; s.isLastPossibleDisableOpen && start.After(s.possibleDisables[last].to) {
		s.possibleDisables, s.isLastPossibleDisableOpen = s.possibleDisables[:last], false
	}
}

// isDisableInProgress reports whether the last disable of lower may not have taken effect at the given time.
func (s *streakBounds) isDisableInProgress(at time.Time) bool {
	return len(s.certainDisables) > 0 && !at.After(s.certainDisables[len(s.certainDisables)-1].to)
}

// timeRange is the inclusive bounds of the time of an event.
type timeRange struct{ from, to time.Time }

// timeRanges is in chronological order.
type timeRanges []timeRange

// overlapsPeriod reports whether one of the events may have happened from start to end.
func (r timeRanges) overlapsPeriod(start, end time.Time) bool {
	index := sort.Search(len(r), func(i int) bool { return !r[i].to.Before(start) })
	return index < len(r) && !r[index].from.After(end)
}

// overlapFinder finds whether a row is concurrent with any row of one class, in amortized constant time.
type overlapFinder struct {
	isInClass func(*row) bool
	// nextIndex is the first row of the class that has not been passed, and latestEffect the latest
	// time at which one that has been passed took effect.
	nextIndex    int
	latestEffect time.Time
}

// hasOverlap must be called with increasing indexes.
func (f *overlapFinder) hasOverlap(rows []row, index int, getEffectRange func(*row) timeRange) bool {
	for ; f.nextIndex < len(rows); f.nextIndex++ {
		other := &rows[f.nextIndex]
		if !f.isInClass(other) {
			continue
		}
		if f.nextIndex > index {
			break
		}
		if effect := getEffectRange(other).to; effect.After(f.latestEffect) {
			f.latestEffect = effect
		}
	}
	effect := getEffectRange(&rows[index])
	return !f.latestEffect.Before(effect.from) || f.nextIndex < len(rows) && !rows[f.nextIndex].getStart().After(effect.to)
}
