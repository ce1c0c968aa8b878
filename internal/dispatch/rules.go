package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/store"
)

// Rules is all that this package knows of one endpoint's policy, settings and Sender. A value is
// immutable and safe for concurrent use.
type Rules interface {
	// Limits returns the endpoint's limits.
	Limits() *Limits
	// Start begins an attempt at delivery if the policy allows one at now, and updates endpoint.
	Start(endpoint *store.Endpoint, delivery *store.Delivery, now time.Time) (store.Stake, bool)
	// CancelStart undoes a Start whose attempt was never made.
	CancelStart(endpoint *store.EndpointState, stake store.Stake)
	// Finish applies attempt.Result to endpoint and delivery, and returns the audit entry that this requires, if any.
	Finish(endpoint *store.Endpoint, delivery *store.Delivery, attempt *Attempt, now time.Time) (action, cause string)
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
	Delivery           store.Delivery
	Claim              store.Claim
	EndpointID, Tenant string
	// These are the event's. Body is released when the attempt ends.
	EventID, EventType, EventAttributes string
	Body                                []byte
	Result                              Result

	rules         Rules
	grant         scheduler.Grant
	isEventLoaded bool
	isCompleted   bool // it has a Result
	isClaimAbsent bool // its commit reported an error, and stored no claim that can be released
	isClaimLost   bool // it stands for another engine's expired claim
}

// Result is how an attempt ended.
type Result struct {
	Start, End time.Time
	Ending     scheduler.Ending
	Kind       string
	StatusCode int
	RetryAfter time.Duration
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

// Commit is what one transaction stored.
type Commit struct {
	// Time is the transaction's, on the engine's clock.
	Time                                      time.Time
	StartedCount, DroppedCount, DisabledCount int
	// Attempts are those whose results it stored.
	Attempts []LoggedAttempt
	// Finished are the deliveries that became succeeded or failed.
	Finished []EndpointDelivery
	Audit    []store.Audit
}

// LoggedAttempt is an attempt with its entry for the attempt log.
type LoggedAttempt struct {
	*Attempt
	Entry store.Attempt
}

// EndpointDelivery is a delivery with the names of its endpoint.
type EndpointDelivery struct {
	*store.Delivery
	EndpointID, Tenant string
}
