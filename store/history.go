package store

import (
	"context"
	"time"
)

// History is the part of a store that lists and removes records. It shows nothing of a deleted
// endpoint but its audit and journal entries. A listing has the first Limit matches, from the highest key down
// unless Ascending is set. Limit is at least 1. Its cost should not depend on the number of other rows.
type History interface {
	ListEndpoints(ctx context.Context, query EndpointQuery) ([]Endpoint, error)
	ListDeliveries(ctx context.Context, query DeliveryQuery) ([]LoggedDelivery, error)
	ListEvents(ctx context.Context, query EventQuery) ([]Event, error)
	ListAudit(ctx context.Context, query AuditQuery) ([]Audit, error)
	ListJournal(ctx context.Context, query JournalQuery) ([]JournalEntry, error)

	// ListAttempts returns a delivery's attempts by ascending Seq.
	ListAttempts(ctx context.Context, key DeliveryKey) ([]Attempt, error)

	// CountRows returns how many rows query matches, whatever its Limit.
	CountRows(ctx context.Context, query Query) (int, error)

	// GetBacklog sums up the pending deliveries of one tenant, or of all if tenant is nil.
	GetBacklog(ctx context.Context, tenant *string) (Backlog, error)

	// Prune makes one bounded step of removing history, through the keys of the range from the lowest
	// up. It removes each event that has no delivery stored as pending and that query.IsExpired
	// accepts, with its deliveries and attempts. It also removes the journal entries, and the audit
	// entries whose Hook.Due is zero.
	//
	// query.Limit bounds a commit: it examines at most that many records of each type. It also stops
	// after the delivery or event with which it has removed that many rows. A delivery or an attempt is
	// one row, and an event is one for each whole PruneBytesPerRow of its body; a store may count
	// responses likewise. So it may stop between two deliveries of an event. Each call that does not
	// report Done must remove something or advance Next.
	Prune(ctx context.Context, query PruneQuery) (PruneResult, error)

	// PruneEndpoints removes up to limit deleted endpoints that have no delivery, with their wake times,
	// and returns how many. It covers one tenant, or all if tenant is nil. Their keys are not reused.
	PruneEndpoints(ctx context.Context, tenant *string, limit int) (endpointCount int, err error)

	// PurgeTenant makes one step of removing every record that names tenant, bounded by maxRows as
	// Prune is: its events, its audit and journal entries, its version, and its deleted endpoints with their
	// deliveries, attempts and wake times. It reports whether none is left. It returns ErrConflict,
	// and removes nothing, if the tenant has a live endpoint.
	PurgeTenant(ctx context.Context, tenant string, maxRows int) (done bool, err error)
}

// PruneBytesPerRow converts the size of a body to rows, for the bound of History.Prune.
const PruneBytesPerRow = 4096

// Query is one of EndpointQuery, DeliveryQuery, EventQuery, AuditQuery and JournalQuery.
type Query interface{ isQuery() }

func (EndpointQuery) isQuery() {}
func (KeyRange) isQuery()      {}

// EndpointQuery selects live endpoints. A zero field matches all.
type EndpointQuery struct {
	Tenant   *string
	ID       string
	Disabled *bool
	Below    EndpointKey
	Limit    int
}

// KeyRange selects a tenant's records by key, or everyone's if Tenant is nil.
type KeyRange struct {
	Tenant *string
	From   Key // inclusive
	To     Key // exclusive
	Limit  int
}

// DeliveryQuery selects deliveries whose event is in the range, ordered by DeliveryKey. A zero
// field matches all.
//
// A delivery is stale if it is stored as pending with an epoch below its endpoint's. A stale
// delivery matches StatusFailed and not StatusPending, and is returned as it is stored.
type DeliveryQuery struct {
	KeyRange
	Endpoint   EndpointKey
	EventID    string
	EventType  string
	ImportedID string
	Status     Status
	// After is the last key of the previous page.
	After     *DeliveryKey
	Ascending bool
}

// EventQuery selects events. An empty ID or Type matches all.
type EventQuery struct {
	KeyRange
	ID, Type  string
	Bodies    bool // without it, Body is nil
	Ascending bool
}

// AuditQuery selects audit entries. An empty EndpointID matches all.
type AuditQuery struct {
	KeyRange
	EndpointID string
}

// JournalQuery selects journal entries.
type JournalQuery struct{ KeyRange }

// LoggedDelivery is a delivery with what a reader needs of its event and its endpoint.
type LoggedDelivery struct {
	Delivery
	Tenant        string
	EventID       string
	EventType     string
	EndpointID    string
	EndpointEpoch int64
}

// Backlog sums up pending deliveries. Stale deliveries and deleted endpoints do not count.
type Backlog struct {
	Pending int
	// Claims sums the claims of the endpoints that have such a delivery.
	Claims      int
	EarliestDue time.Time // leaves out paused endpoints, and is zero if nothing else is pending
}

// PruneQuery is one step of History.Prune.
type PruneQuery struct {
	KeyRange
	// IsExpired decides whether an event is removed. A store calls it from the goroutine of Prune, while
	// no Update can change the event's deliveries.
	IsExpired func(FinishedEvent) bool
}

// FinishedEvent is an event that has no delivery stored as pending.
type FinishedEvent struct {
	Key        Key
	Attributes string
	// FinishedAt is the latest FinishedAt of its deliveries, or zero if it has none. For a delivery
	// without one, LastAttemptAt counts, or a later time at which the store knows it was pending.
	FinishedAt time.Time
}

// PruneResult is what one Prune removed.
type PruneResult struct {
	Events, Deliveries, Audit int
	// Kept counts the events and audit entries below Next that the step examined and did not remove.
	Kept int
	// Next is the From of the next call. Done reports that it is the end of the range.
	Next Key
	Done bool
}
