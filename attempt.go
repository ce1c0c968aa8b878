package hookretry

import (
	"math/bits"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
)

// DeliveryState is all that the rules know of a delivery. [Policy.NewDelivery] makes one.
type DeliveryState struct {
	Status Status
	Reason Reason
	// Epoch is the endpoint's epoch at the publish or the latest redelivery.
	Epoch int64
	// Attempts counts the attempts that succeeded or failed, including redeliveries.
	Attempts int
	// Step counts the failed attempts of the schedule.
	Step int
	// Due is the earliest start of the next attempt. It is zero unless the delivery is pending.
	Due time.Time
	// Resume is set while the next attempt is an extra one. It becomes Due if that attempt fails.
	Resume time.Time
	// Interruptions counts the consecutive interrupted attempts, and Crashes those of them that
	// were panics or lost claims.
	Interruptions, Crashes int
	// Once reports that the next attempt is the only one left, and is not part of the schedule.
	Once bool
	// ScheduleStart is the time from which Policy.MaxAge counts. An import always sets it, and
	// otherwise it is set only under such a policy.
	ScheduleStart time.Time
}

// Stake is what [Policy.Start] records about an attempt, and [Policy.Finish] needs again.
type Stake struct {
	// Epoch is the endpoint's epoch when the attempt started.
	Epoch int64
	// Last reports that it is the last of the schedule, so that its failure lengthens the streak.
	Last bool
	// AtRisk reports that it is not Last, but that its failure may lengthen the streak or disable the
	// endpoint under one of the options of Policy.
	AtRisk bool
}

// affectsEndpoint reports whether the attempt counts in EndpointState.AtStake. The failure of any
// other attempt neither lengthens the streak nor disables, which keeps the disable exact.
func (s Stake) affectsEndpoint() bool { return s.Last || s.AtRisk }

// Status is whether a delivery is pending, or how it ended.
type Status string

// The statuses of a delivery.
const (
	StatusPending   Status = "pending"
	StatusSucceeded Status = "succeeded"
	StatusFailed    Status = "failed"
)

// Reason is why a delivery failed. It is empty under any other status.
type Reason string

// The reasons for a failed delivery.
const (
	ReasonExhausted   Reason = "exhausted"   // an attempt failed, and the policy allows no retry
	ReasonDisabled    Reason = "disabled"    // its endpoint was disabled
	ReasonInterrupted Reason = "interrupted" // 100 consecutive attempts panicked or were lost
	ReasonCanceled    Reason = "canceled"    // the application canceled it
)

// Result is how an attempt ended.
type Result struct {
	DeliveryID string
	Start, End time.Time
	Response   Response
	// Err is the Sender's error. For a claim that was lost, it is a [*SendError] of KindLost.
	Err error
}

// Kind classifies the failure. It is empty for a success.
func (r Result) Kind() ErrorKind {
	switch {
	case r.Err != nil:
		return classifyError(r.Err)
	case r.Response.StatusCode >= 200 && r.Response.StatusCode <= 299:
		return ""
	}
	return KindStatus
}

const (
	maxCrashes = 100
	statusGone = 410
)

// NewDelivery returns the delivery of an event that is published now. A disabled endpoint gets none.
func (p Policy) NewDelivery(ep EndpointState, deliveryID string, now time.Time) (d DeliveryState, ok bool) {
	if ep.Disabled {
		return DeliveryState{}, false
	}
	d = DeliveryState{Status: StatusPending, Epoch: ep.Epoch, Due: microtime.AddRoundedUp(now, p.computeWait(deliveryID, 1))}
	if p.MaxAge > 0 {
		d.ScheduleStart = microtime.AddRoundedUp(now, 0)
	}
	return d, true
}

// Drop fails a pending delivery if its endpoint has been disabled since, and reports whether it did.
// Apply it before showing or starting a delivery, unless that has an attempt in flight.
func Drop(ep EndpointState, d *DeliveryState) bool {
	if d.Status != StatusPending || d.Epoch == ep.Epoch {
		return false
	}
	setTerminalStatus(d, StatusFailed, ReasonDisabled)
	return true
}

// Refusal is why an attempt may not start. The empty value means that it may.
type Refusal string

// The reasons to refuse a start, each with what the caller should do next.
const (
	RefusalFinished Refusal = "finished" // the delivery is not pending; remove it from the queue
	RefusalDropped  Refusal = "dropped"  // its endpoint has been disabled since; apply Drop
	RefusalPaused   Refusal = "paused"   // retry after Resume
	RefusalNotDue   Refusal = "not_due"  // retry at DeliveryState.Due
	RefusalAtStake  Refusal = "at_stake" // the attempts in flight could disable the endpoint; retry after its next Finish
)

// CheckStart returns why Start would return false for the same arguments, or the empty Refusal.
func (p Policy) CheckStart(ep EndpointState, d DeliveryState, now time.Time) Refusal {
	p = p.WithDefaults()
	return p.findRefusal(&ep, &d, microtime.AddRoundedUp(now, 0))
}

func (p Policy) findRefusal(ep *EndpointState, d *DeliveryState, now time.Time) Refusal {
	switch {
	case d.Status != StatusPending:
		return RefusalFinished
	case d.Epoch != ep.Epoch:
		return RefusalDropped
	case ep.Paused:
		return RefusalPaused
	case d.Due.After(now):
		return RefusalNotDue
	case p.couldDisable(*ep, now):
		return RefusalAtStake
	}
	return ""
}

// Start begins an attempt at a delivery that has none in flight, unless [Policy.CheckStart] has a
// reason to refuse it. Store the endpoint and the stake before sending, and call either Finish or
// [CancelStart] once for each Start that returns true.
func (p Policy) Start(ep *EndpointState, d DeliveryState, now time.Time) (s Stake, ok bool) {
	p = p.WithDefaults()
	now = microtime.AddRoundedUp(now, 0) // as d.Due was rounded
	if p.findRefusal(ep, &d, now) != "" {
		return Stake{}, false
	}
	scheduled := !d.Once && d.Resume.IsZero()
	s = Stake{Epoch: ep.Epoch, Last: scheduled && d.Step+1 >= len(p.Schedule)}
	s.AtRisk = scheduled && !s.Last && (p.StreakCountsAttempts || len(p.NoRetryOn) > 0 ||
		p.MaxAge > 0 && p.couldExceedMaxAge(&d, now) || p.DisableAfterFailing > 0 && p.hasFailedTooLong(ep.FailingSince, now))
	if s.affectsEndpoint() {
		ep.AtStake++
	}
	return s, true
}

// couldExceedMaxAge reports whether the retry of an attempt that starts now could be past MaxAge.
func (p Policy) couldExceedMaxAge(d *DeliveryState, now time.Time) bool {
	_, longestWait := p.WaitRange(d.Step + 2)
	latestDue := now.Add(p.Timeout + leaseMargin + max(longestWait, p.MaxRetryAfter))
	return p.exceedsMaxAge(latestDue.Sub(p.getScheduleStart(d)))
}

// CancelStart undoes the Start that returned s, such as after a crash before the request was made.
// If the request may have been made, call Finish with KindLost, which backs off and bounds a crash loop.
func CancelStart(ep *EndpointState, s Stake) {
	if s.affectsEndpoint() && s.Epoch == ep.Epoch {
		ep.AtStake--
	}
}

// Finish applies the result of the attempt that Start gave the stake for.
func (p Policy) Finish(ep *EndpointState, d *DeliveryState, s Stake, r Result) Change {
	return p.WithDefaults().applyResult(ep, d, s, r, r.Kind())
}

func (p Policy) applyResult(ep *EndpointState, d *DeliveryState, s Stake, r Result, kind ErrorKind) Change {
	CancelStart(ep, s)
	outcome := kind.Outcome()
	if outcome != OutcomeInterrupted {
		d.Attempts++
		d.Interruptions, d.Crashes = 0, 0
	}
	disabledInFlight := s.Epoch != ep.Epoch

	switch {
	case (disabledInFlight || ep.Disabled) && outcome == OutcomeSucceeded:
		setTerminalStatus(d, StatusSucceeded, "")
	case disabledInFlight:
		setTerminalStatus(d, StatusFailed, ReasonDisabled)
	case outcome == OutcomeSucceeded:
		setTerminalStatus(d, StatusSucceeded, "")
		return recordSuccess(ep)
	case outcome == OutcomeInterrupted:
		recordInterruption(d, kind, r.End)
	case ep.Disabled: // Only a test event starts on a disabled endpoint, whose state it must not change.
		setTerminalStatus(d, StatusFailed, ReasonExhausted)
	case p.DisableOnGone && kind == KindStatus && r.Response.StatusCode == statusGone:
		setTerminalStatus(d, StatusFailed, ReasonDisabled)
		return disableWithCause(ep, CauseGone)
	default:
		p.scheduleRetry(d, s, r)
		return p.recordFailure(ep, s, d.Status == StatusFailed, r.Start)
	}
	return Change{}
}

// scheduleRetry advances a delivery's schedule after the receiver failed.
func (p Policy) scheduleRetry(d *DeliveryState, s Stake, r Result) {
	switch {
	case s.Last || d.Once:
		setTerminalStatus(d, StatusFailed, ReasonExhausted)
	case !d.Resume.IsZero():
		d.Due, d.Resume = d.Resume, time.Time{}
	case r.Err == nil && containsStatus(p.NoRetryOn, r.Response.StatusCode) && !containsStatus(p.RetryOn, r.Response.StatusCode):
		setTerminalStatus(d, StatusFailed, ReasonExhausted)
	default:
		if p.MaxAge > 0 {
			d.ScheduleStart = p.getScheduleStart(d)
		}
		d.Step++
		retryAfter := min(r.Response.RetryAfter, p.MaxRetryAfter)
		d.Due = microtime.AddRoundedUp(r.End, max(p.computeWait(r.DeliveryID, d.Step+1), retryAfter))
		if p.MaxAge > 0 && p.exceedsMaxAge(d.Due.Sub(d.ScheduleStart)) {
			setTerminalStatus(d, StatusFailed, ReasonExhausted)
		}
	}
}

// recordInterruption postpones a delivery after a local error.
func recordInterruption(d *DeliveryState, kind ErrorKind, now time.Time) {
	d.Interruptions++
	d.Due = microtime.AddRoundedUp(now, computeInterruptionWait(d.Interruptions))
	if kind == KindPanic || kind == KindLost {
		d.Crashes++
	}
	if d.Crashes >= maxCrashes {
		setTerminalStatus(d, StatusFailed, ReasonInterrupted)
	}
}

// shouldLogAttempt bounds the attempt log of a delivery, since a local error can repeat
// without end: of consecutive ones it keeps the first 8, and then the 16th, the 32nd and so on.
func shouldLogAttempt(kind ErrorKind, previousInterruptions int) bool {
	count := uint(previousInterruptions + 1)
	return kind != KindLocal || count <= 8 || bits.OnesCount(count) == 1
}

func setTerminalStatus(d *DeliveryState, status Status, reason Reason) {
	*d = DeliveryState{Status: status, Reason: reason, Epoch: d.Epoch, Attempts: d.Attempts}
}

// Cancel marks a delivery that has no attempt in flight as canceled, unless it has succeeded or is canceled
// already, and reports whether it did. That includes a failed one, which a recovery would otherwise send.
// It changes no streak.
func Cancel(_ EndpointState, d *DeliveryState) bool {
	if d.Status == StatusSucceeded || d.Reason == ReasonCanceled {
		return false
	}
	setTerminalStatus(d, StatusFailed, ReasonCanceled)
	return true
}

// ResumeDelivery excludes from Policy.MaxAge the time for which a delivery with no attempt in flight
// was overdue at now, the end of a pause. It reports whether it changed d, and is safe to repeat. So it
// can be applied later, just before Start, with the same time.
func ResumeDelivery(d *DeliveryState, now time.Time) bool {
	scheduledAt := &d.Due
	if !d.Resume.IsZero() {
		scheduledAt = &d.Resume
	}
	if now = microtime.Truncate(now); d.ScheduleStart.IsZero() || !scheduledAt.Before(now) {
		return false
	}
	d.ScheduleStart, *scheduledAt = d.ScheduleStart.Add(now.Sub(*scheduledAt)), now
	return true
}

// Redeliver gives a delivery that has no attempt in flight one more, due at the given time. It
// does nothing to one that is due by then anyway, and returns ErrDisabled for a disabled endpoint.
func Redeliver(ep EndpointState, d *DeliveryState, at time.Time) error {
	if ep.Disabled {
		return ErrDisabled
	}
	Drop(ep, d)
	at = microtime.Truncate(at)
	switch {
	case d.Status != StatusPending:
		*d = newSingleAttemptDelivery(ep, d.Attempts, at)
	case !d.Due.After(at):
	case d.Once || !d.Resume.IsZero():
		d.Due = at // the attempt that was requested earlier has not been made yet
	default:
		d.Due, d.Resume = at, d.Due
	}
	return nil
}

// newSingleAttemptDelivery returns a delivery with one attempt left, which cannot lengthen the streak.
func newSingleAttemptDelivery(ep EndpointState, attemptCount int, due time.Time) DeliveryState {
	return DeliveryState{Status: StatusPending, Epoch: ep.Epoch, Attempts: attemptCount, Due: due, Once: true}
}

// newImportedDeliveryState returns the initial state of an imported delivery. It does not depend on the
// policy, which the importing process may not know. A disabled endpoint's delivery is failed, as a
// disable would have left it.
func newImportedDeliveryState(ep EndpointState, attemptCount int, publishedAt, due time.Time) DeliveryState {
	state := DeliveryState{
		Status: StatusPending, Epoch: ep.Epoch, Attempts: attemptCount, Step: attemptCount,
		Due: microtime.AddRoundedUp(due, 0), ScheduleStart: publishedAt,
	}
	if ep.Disabled {
		setTerminalStatus(&state, StatusFailed, ReasonDisabled)
	}
	return state
}
