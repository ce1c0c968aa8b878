package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/hookretry/hookretry/store"
)

// Rules is all that this package knows of one endpoint's policy, settings and Sender. A value is
// immutable and safe for concurrent use.
type Rules interface {
	// GetLimits returns the endpoint's limits.
	GetLimits() *Limits
	// Start begins an attempt at delivery if the policy allows one at now, and updates endpoint.
	Start(endpoint *store.Endpoint, delivery *store.Delivery, now time.Time) (store.Stake, bool)
	// CancelStart undoes a Start whose attempt was never made.
	CancelStart(endpoint *store.EndpointState, stake store.Stake)
	// Finish applies attempt.Result to endpoint and delivery, and returns the audit entry that this requires.
	Finish(endpoint *store.Endpoint, delivery *store.Delivery, attempt *Attempt, now time.Time) AuditChange
	// Drop fails a pending delivery whose endpoint has been disabled since it was published.
	Drop(endpoint store.EndpointState, delivery *store.DeliveryState)
	// Send makes the request. It may panic. The Start and End of its result are ignored.
	Send(ctx context.Context, attempt *Attempt) Result
	// Interrupt returns the result of an attempt that got none from Send. cause wraps
	// ErrSenderPanicked, is ErrClaimLost, or is any other local error.
	Interrupt(attempt *Attempt, cause error) Result
}

// The causes that Rules.Interrupt distinguishes.
var (
	ErrSenderPanicked = errors.New("the Sender panicked")
	ErrClaimLost      = errors.New("the lease expired with no result stored; the request may have been sent")
)

// Limits bound the attempts to one endpoint, across all engines.
type Limits struct {
	MaxInFlight int
	// StartInterval is the mean time between starts, or zero for no rate limit. Up to Burst
	// attempts may start at once.
	StartInterval time.Duration
	Burst         int
	// Timeout bounds an attempt, and Lease its claim.
	Timeout, Lease time.Duration
}

// Attempt is one request, from its claim until its result is stored.
type Attempt struct {
	// Delivery is as it was claimed. Nothing else changes it while the claim is held.
	Delivery store.Delivery
	Claim    store.Claim
	// These are the event's. Body is released when the attempt ends.
	EventID, EventType, EventAttributes string
	Body                                []byte
	Result                              Result

	rules       Rules
	entry       *endpointEntry
	slot        slot
	nextOfEvent *Attempt // links the attempts of one event while that is loaded
	startPeriod uint     // from congestionControl
	eventLoaded bool
	completed   bool // it has a Result
	claimAbsent bool // its commit reported an error, and stored no claim that can be released
	claimLost   bool // it stands for another engine's expired claim
}

// Result is how an attempt ended.
type Result struct {
	Start, End time.Time
	Outcome    Outcome
	Kind       string
	StatusCode int
	RetryAfter time.Duration
	TimedOut   bool
	Log        LogText
}

// LogText is a result's text for the attempt log: redacted, bounded and safe for any store. No rule reads it.
type LogText struct {
	Kind, Error     string
	Response        []byte
	ResponseHeaders string
	// Omit keeps the attempt out of the stored log.
	Omit bool
}

// Outcome is what an attempt counts as.
type Outcome int8

// The outcomes of an attempt.
const (
	Succeeded Outcome = iota
	Failed
	Interrupted
)

// AuditChange is an audit entry that a transition requires. The zero value means none.
type AuditChange struct{ Action, Cause string }

// Observer receives what a transaction stored, after its commit. Attempt and Finished may be nil.
type Observer struct {
	Attempt  func(context.Context, AttemptRecord)
	Finished func(context.Context, FinishedRecord)
	Audit    func(context.Context, store.Audit)
}

// AttemptRecord is an attempt whose result was stored.
type AttemptRecord struct {
	Attempt            store.Attempt
	EndpointID, Tenant string
	EventAttributes    string
	Due                time.Time
}

// FinishedRecord is a delivery that became succeeded or failed.
type FinishedRecord struct {
	Delivery           store.Delivery
	EndpointID, Tenant string
	At                 time.Time
}

// Report counts what a dispatcher stored. It has the fields of hookretry.TickReport.
type Report struct {
	Started                        int
	Succeeded, Failed, Interrupted int
	Dropped                        int
	Disabled                       int
}

func (r *Report) add(other Report) {
	r.Started += other.Started
	r.Succeeded += other.Succeeded
	r.Failed += other.Failed
	r.Interrupted += other.Interrupted
	r.Dropped += other.Dropped
	r.Disabled += other.Disabled
}
