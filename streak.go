package hookretry

import (
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
)

// EndpointState is all that the rules know of an endpoint: its enabled flag, its epoch and its
// streak. The zero value is a new, enabled endpoint.
type EndpointState struct {
	Disabled bool
	// Epoch increases with each disable. A pending delivery of an earlier epoch is dropped.
	Epoch int64
	// Streak counts the consecutive deliveries that failed their last attempt, or with
	// Policy.StreakCountsAttempts the consecutive failed attempts.
	Streak int
	// AtStake counts the in-flight attempts of this epoch whose Stake is Last or AtRisk.
	AtStake int
	// FailingSince is the start of the first failed attempt since the last success, enable or resume.
	FailingSince time.Time
	// Warned reports that the audit log has a warning about the current streak.
	Warned bool
	// Paused reports that no attempt may start. Its deliveries wait.
	Paused bool
}

// Action is what an audit entry records.
type Action string

// The actions of the audit log. The last two need Policy.WarnAfter.
const (
	ActionDisabled  Action = "webhook.disabled"
	ActionEnabled   Action = "webhook.enabled"
	ActionPaused    Action = "webhook.paused"
	ActionResumed   Action = "webhook.resumed"
	ActionFailing   Action = "webhook.failing"
	ActionRecovered Action = "webhook.recovered"
)

// Cause is what triggered an action.
type Cause string

// The causes of an action.
const (
	CauseStreak      Cause = "streak"       // deliveries failed in a row
	CauseManual      Cause = "manual"       // the application requested it
	CauseFailingTime Cause = "failing_time" // all attempts failed for Policy.DisableAfterFailing
	CauseGone        Cause = "gone"         // the receiver responded 410
	CauseSuccess     Cause = "success"      // a delivery succeeded
)

// Change is an entry that a transition requires in the audit log, in the same commit as the state.
// The zero value means none.
type Change struct {
	Action Action
	Cause  Cause
}

// Enable enables an endpoint and resets its streak.
func Enable(ep *EndpointState) Change {
	resetStreak(ep)
	if !ep.Disabled {
		return Change{}
	}
	ep.Disabled = false
	return Change{ActionEnabled, CauseManual}
}

// Disable disables an endpoint and leaves its streak unchanged. That drops its pending
// deliveries without a write to any of them: see [Drop].
func Disable(ep *EndpointState) Change { return disableWithCause(ep, CauseManual) }

// Pause stops attempts from starting. It is independent of Disable, and changes no delivery.
func Pause(ep *EndpointState) Change {
	if ep.Paused {
		return Change{}
	}
	ep.Paused = true
	return Change{ActionPaused, CauseManual}
}

// Resume ends a pause, and leaves the streak unchanged. It clears FailingSince, so that the pause
// does not count as failing time. Under Policy.MaxAge, first apply [ResumeDelivery] to each delivery.
func Resume(ep *EndpointState) Change {
	if !ep.Paused {
		return Change{}
	}
	ep.Paused, ep.FailingSince = false, time.Time{}
	return Change{ActionResumed, CauseManual}
}

func disableWithCause(ep *EndpointState, cause Cause) Change {
	if ep.Disabled {
		return Change{}
	}
	ep.Disabled = true
	ep.Epoch++
	ep.AtStake = 0 // what is in flight is of the old epoch now, and cannot touch the streak
	return Change{ActionDisabled, cause}
}

func resetStreak(ep *EndpointState) {
	ep.Streak, ep.FailingSince, ep.Warned = 0, time.Time{}, false
}

func recordSuccess(ep *EndpointState) Change {
	warned := ep.Warned
	resetStreak(ep)
	if warned {
		return Change{ActionRecovered, CauseSuccess}
	}
	return Change{}
}

// recordFailure records a failed attempt. By default it lengthens the streak only if it has
// exhausted its delivery's schedule.
func (p Policy) recordFailure(ep *EndpointState, s Stake, exhausted bool, start time.Time) Change {
	if ep.FailingSince.IsZero() {
		ep.FailingSince = microtime.Truncate(start)
	}
	if !s.affectsEndpoint() {
		return Change{}
	}
	lengthened := exhausted || p.StreakCountsAttempts
	if lengthened {
		ep.Streak++
	}
	switch {
	case lengthened && p.reachesDisableThreshold(ep.Streak) && p.reachesMinFailingTime(ep.FailingSince, start):
		return disableWithCause(ep, CauseStreak)
	case p.hasFailedTooLong(ep.FailingSince, start):
		return disableWithCause(ep, CauseFailingTime)
	case lengthened && p.WarnAfter > 0 && ep.Streak >= p.WarnAfter && !ep.Warned:
		ep.Warned = true
		return Change{ActionFailing, CauseStreak}
	}
	return Change{}
}

// couldDisable reports whether the attempts in flight would disable the endpoint by all failing. For
// MinFailingTime, a zero FailingSince counts as the distant past, since one of them would set it.
func (p Policy) couldDisable(ep EndpointState, now time.Time) bool {
	return ep.AtStake > 0 && (p.hasFailedTooLong(ep.FailingSince, now) ||
		p.reachesDisableThreshold(ep.Streak+ep.AtStake) && p.reachesMinFailingTime(ep.FailingSince, now))
}

func (p Policy) hasFailedTooLong(failingSince, now time.Time) bool {
	return p.DisableAfterFailing > 0 && !failingSince.IsZero() && now.Sub(failingSince) >= p.DisableAfterFailing
}

func (p Policy) reachesDisableThreshold(streak int) bool {
	return p.DisableAfter != NeverDisable && streak >= p.DisableAfter
}

func (p Policy) reachesMinFailingTime(failingSince, now time.Time) bool {
	return p.MinFailingTime == 0 || now.Sub(failingSince) >= p.MinFailingTime
}

// newImportedEndpointState returns the initial state of an imported endpoint.
func newImportedEndpointState(imported *ImportedEndpoint) EndpointState {
	state := EndpointState{Paused: imported.Paused, Streak: imported.Streak, FailingSince: truncateOrDefault(imported.FailingSince, time.Time{})}
	if imported.Disabled {
		Disable(&state) // The other sender has recorded this change.
	}
	return state
}
