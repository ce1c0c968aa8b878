package store

import "time"

// Status is whether a delivery is pending, or how it finished.
type Status string

// The statuses of a delivery.
const (
	StatusPending   Status = "pending"
	StatusSucceeded Status = "succeeded"
	StatusFailed    Status = "failed"
)

// Reason is why a delivery failed. It is empty under any other status, and a store does not interpret it.
type Reason string

// EndpointState has the fields of hookretry.EndpointState. A store interprets Disabled, Epoch, Paused,
// and whether FailingSince is set.
type EndpointState struct {
	Disabled     bool
	Epoch        int64
	Streak       int
	AtStake      int
	FailingSince time.Time
	Warned       bool
	Paused       bool
}

// DeliveryState has the fields of hookretry.DeliveryState. A store interprets Status, Epoch and Due.
// A finished delivery has only Status, Reason, Epoch and Attempts.
type DeliveryState struct {
	Status                 Status
	Reason                 Reason
	Epoch                  int64
	Attempts               int
	Step                   int
	Due                    time.Time
	Resume                 time.Time
	Interruptions, Crashes int
	Once                   bool
	ScheduleStart          time.Time
}

// Stake has the fields of hookretry.Stake.
type Stake struct {
	Epoch  int64
	Last   bool
	AtRisk bool
}

// Endpoint is a registered receiver.
type Endpoint struct {
	Key     EndpointKey
	ID      string // empty once it is deleted
	Tenant  string
	Created time.Time
	Policy  string
	// Settings is text that only the engine reads.
	Settings Secret

	State    EndpointState
	Dispatch DispatchState
	// WakeAt is the wake time, or zero for none. In a row that Update passes to decide it is the
	// earliest time that was cleared, and in a listing it is zero.
	WakeAt time.Time
}

// DispatchState is the engine's record of the attempts to one endpoint. A store interprets only
// the length of Claims.
type DispatchState struct {
	// Claims are the attempts in flight, in the order in which they started.
	Claims []Claim
	// LastClaim, LastAudit and LastJournal number claims, audit entries and journal entries. None ever decreases.
	LastClaim, LastAudit, LastJournal int64
	// RateLimitTime is the time up to which the rate limit is consumed.
	RateLimitTime time.Time
	// Responsive reports that the latest attempt ended before its timeout.
	Responsive bool
	// QueueCursor is at or before every pending delivery that has no claim and no wake time.
	QueueCursor QueuePosition
	Activity    Activity
	// LastDisable describes the current State.Epoch only if that equals LastDisableEpoch, since
	// release 0.2.0 disables without recording it.
	LastDisable           Transition
	LastDisableEpoch      int64
	LastPause, LastResume Transition
	// UnknownFields holds what a later release stored and this one cannot read. The engine writes
	// it back unchanged.
	UnknownFields string
}

// Transition is when and why an endpoint's state changed. The zero value means that none is recorded.
type Transition struct {
	At    time.Time
	Cause string
}

// ActivityHours is the number of hours that Activity counts.
const ActivityHours = 24

// Activity summarizes an endpoint's recent attempts.
type Activity struct {
	LastSuccessAt, LastFailureAt time.Time
	// Succeeded[i] and Failed[i] count the attempts of the hour that is i before that of the later
	// of the two times.
	Succeeded, Failed [ActivityHours]uint32
}

// Claim is the right to make one attempt and to store its result.
type Claim struct {
	Number int64
	Event  Key
	// Position is the delivery's in the queue. It is zero in a claim from schema version 1.
	Position QueuePosition
	// Token identifies the commit that made the claim, for an engine that does not know its outcome.
	Token uint64
	Stake Stake
	Start time.Time
	// Expires is the end of the lease, after which any engine may take the claim over.
	Expires time.Time
	// Resume is the delivery's State.Resume.
	Resume time.Time
}

// Event is what the application published. The time of its Key is when.
type Event struct {
	Key    Key
	Seq    int64
	Tenant string
	ID     string
	Type   string
	// Attributes is text that only the engine reads.
	Attributes string
	Body       []byte
	// BodyBytes is the length of Body. Append ignores it, and a read sets it even without the body.
	BodyBytes int
	// Missed lists the subscribers that were disabled at the time.
	Missed []EndpointKey
}

// Delivery is one event addressed to one endpoint.
type Delivery struct {
	Key       DeliveryKey
	Seq       int64 // of the event
	BodyBytes int   // of the event
	State     DeliveryState
	// LastAttemptAt and LastStatusCode are of its latest attempt, or zero.
	LastAttemptAt  time.Time
	LastStatusCode int
	// FinishedAt is when it succeeded or failed. It is zero while it is pending, and if a release
	// before schema version 3 finished it.
	FinishedAt time.Time
	// ImportedID is the id that it had in another sender, or empty. It need not be unique.
	ImportedID string
	// UnknownFields is as in DispatchState.
	UnknownFields string
}

// Attempt is an entry of the attempt log. Delivery and Seq are its key.
type Attempt struct {
	Delivery   DeliveryKey
	Seq        int64
	Number     int
	Start      time.Time
	Duration   time.Duration // in nanoseconds
	StatusCode int
	Kind       string
	Error      string
	Response   []byte // any bytes
	// Attributes is text that only the engine reads.
	Attributes string
	Late       bool
}

// Audit is an entry of the audit log. The time of its Key is when it was made.
type Audit struct {
	Key        Key
	Tenant     string
	EndpointID string
	Action     string
	Cause      string
	Streak     int
	Hook       HookState
}

// HookState is the progress of passing an audit entry to the application's hook.
type HookState struct {
	// Due is when an engine may next lease the entry, or zero once a hook has accepted it.
	Due          time.Time
	AttemptCount int
}

// JournalEntry records a change that neither the audit log nor the attempt log shows, such as a cancel
// that a redelivery overwrites. The time of its Key is when it was made.
type JournalEntry struct {
	Key        Key
	Tenant     string
	EndpointID string
	// Delivery is zero in an entry about the endpoint itself.
	Delivery DeliveryKey
	Action   string
	// Detail is text that only the engine reads.
	Detail string
}
