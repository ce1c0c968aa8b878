// Package store holds the records that the engine keeps, and the contract for keeping them.
//
// A store knows no policy and reads no clock. It offers two things beyond reads and inserts.
//
// An endpoint is the lock for its deliveries: [Store.Update] locks a batch of endpoints, the engine
// decides, and the store commits what was decided, whole or not at all.
//
// An endpoint can have a wake time: when the engine should next lock it. [Outbox.Append] moves it
// earlier, Update replaces it, and [Store.ListWakeups] is how the engine finds work.
//
// To use a store, see the packages memory, sqlite, sqlitedb and postgres. To write one, implement
// [Store] and run package storetest against it.
//
// Every method is safe for concurrent use, and durable when it returns nil. If its context has
// already ended, it stores nothing and returns an error that wraps the context's.
//
// A store returns each field of a record as it was given, except where a comment specifies otherwise; a
// nil and an empty slice are interchangeable. It keeps no reference to a slice that it was given, and
// a caller may change any slice that it gets. Times are in UTC and in whole microseconds, and may be
// at or before 1970. Strings are UTF-8 without NUL.
package store

import (
	"context"
	"errors"
	"time"
)

// The errors that the engine tests for with errors.Is. After each, nothing was stored.
var (
	// ErrConflict means that an id or a key already exists.
	ErrConflict = errors.New("hookretry: conflict")
	// ErrStaleVersion means that a TenantVersion is not the tenant's current one.
	ErrStaleVersion = errors.New("hookretry: the tenant's subscribers have changed")
	// ErrLocked means that an open transaction has published the same event id. The engine calls
	// again later, so that waiting holds no connection.
	ErrLocked = errors.New("hookretry: an open transaction has published the same event id")
)

// Store is what the engine needs of a database.
type Store interface {
	Outbox
	History

	// AddEndpoint stores endpoint, with no wake time, and subscribes it to types. If endpoint.Key
	// is zero, the store picks a key that is higher than any that it has ever held. It returns the
	// key, or ErrConflict if that key exists or a live endpoint has the same ID.
	AddEndpoint(ctx context.Context, endpoint Endpoint, types []string) (EndpointKey, error)

	// Update locks the endpoints that selection names, reads their rows after acquiring the locks,
	// clears their wake times, and passes the rows to decide, in any order. It calls decide at most
	// once, and before it returns nil, even if it locked nothing. It commits what decide wrote,
	// unless decide panics or returns an error, which Update returns or wraps. Then the wake times
	// stay too. The rows are decide's only until it returns.
	Update(ctx context.Context, selection Selection, decide func(Tx, []Endpoint) error) error

	// ListWakeups returns the endpoints, deleted or not, whose wake time is in the query's range,
	// ordered by that time and then by key. next is the earliest wake time after query.Until, or
	// the zero time.
	//
	// A store may keep each time that Append or Update gave an endpoint until the next Update, and
	// not only the earliest. It then returns the endpoint once, with its earliest time in the range.
	ListWakeups(ctx context.Context, query WakeupQuery) (due []Wakeup, next time.Time, err error)

	// GetNextPendingAudit returns the audit entry whose Hook.Due is earliest, with the lowest key
	// among equals. Entries with a zero Hook.Due do not count.
	GetNextPendingAudit(ctx context.Context) (entry Audit, ok bool, err error)

	// CompareAndSwapHookState replaces an audit entry's Hook if it equals old, and reports whether it did.
	CompareAndSwapHookState(ctx context.Context, key Key, old, next HookState) (bool, error)
}

// Outbox is the part of a store that publishing needs. It takes no endpoint's lock, so it can be
// bound to the application's transaction, which ErrConflict and ErrStaleVersion must leave usable.
type Outbox interface {
	// Lookup reads what query names. The engine caches the subscribers, so that most publishes call
	// only Append.
	Lookup(ctx context.Context, query LookupQuery) (LookupResult, error)

	// Append stores all of the events and their deliveries, which are pending, or none. It ignores
	// the Seq fields that it is given: it numbers the events upward, from above the Seq of every event
	// that it holds, and gives each delivery the Seq of its event. It moves each
	// endpoint's wake time back to the earliest State.Due of its new deliveries, unless it is earlier.
	// A delivery's BodyBytes is the length of its event's Body, and its endpoint is of the same tenant.
	//
	// It returns ErrStaleVersion if one of expectedVersions is not current, and ErrConflict if an
	// event's Key exists, or its ID exists in its Tenant, counting the call's own events. It may
	// return ErrLocked. An ID that the engine generated encodes the event's random Key, so no earlier
	// event has it, and a store need not check.
	Append(ctx context.Context, publications []Publication, expectedVersions []TenantVersion) error
}

// Watcher is a Store that can signal engines in other processes. It is optional: engines also poll.
type Watcher interface {
	// Notify makes Watch call notified in other processes, soon. It does not block, and may merge
	// calls or lose one.
	Notify()
	// Watch calls notified once it is listening and after each signal, until ctx ends or it fails.
	Watch(ctx context.Context, notified func()) error
}

// Parallel is a Store whose Updates of different endpoints run concurrently. It is optional.
type Parallel interface {
	// Parallelism returns how many Updates one Run may have in progress.
	Parallelism() int
}

// Selection names the endpoints that an Update locks, deleted or not. A key appears once in it, and
// one that does not exist is left out.
type Selection struct {
	// Keys are worth waiting for: a store leaves one out only if its lock is held for long, such as
	// a quarter of a second. Concurrent Updates must not deadlock, whatever the order of their keys.
	Keys []EndpointKey
	// OptionalKeys may be left out if they are locked.
	OptionalKeys []EndpointKey
}

// WakeupQuery selects wake times from From to Until, both inclusive. Limit is at least 1.
type WakeupQuery struct {
	From, Until time.Time
	Limit       int
}

// Wakeup is an endpoint's wake time, with what the engine needs to schedule it fairly.
type Wakeup struct {
	Endpoint EndpointKey
	At       time.Time
	Tenant   string
}

// Tx reads and writes the deliveries of locked endpoints. A read sees the earlier writes of the same
// Tx, and the deliveries of every Append whose wake time the Update cleared.
type Tx interface {
	// ReadQueues returns the result of each read, in order.
	ReadQueues(reads []QueueRead) ([][]Delivery, error)
	// GetDeliveries returns those that exist, in any order. Until the Tx ends, Prune removes nothing
	// of the events in keys.
	GetDeliveries(keys []DeliveryKey) ([]Delivery, error)
	// GetEvents returns those that exist, without their bodies, in any order.
	GetEvents(keys []Key) ([]Event, error)
	// LoadEvents passes each of the events that exists to receive, with its body but not necessarily
	// its Seq, Tenant or Missed. It may do so at any time before Update returns nil, even after the
	// commit, so that it needs no round trip of its own and holds no lock.
	LoadEvents(keys []Key, receive func(Event))
	// Write applies changes, whose slices it may use until Update returns. Its error may come from a
	// later call, or from Update.
	Write(changes Changes) error
	// Purge removes deliveries of a deleted endpoint, with their attempts, and returns how many. It
	// stops after the delivery with which it has removed maxRows deliveries and attempts together,
	// or sooner. It returns 0 only if there are none.
	Purge(endpoint EndpointKey, maxRows int) (deliveryCount int, err error)
}

// QueuePosition orders an endpoint's pending deliveries: by State.Due, and then by Seq. The zero
// value is before every delivery.
type QueuePosition struct {
	Due time.Time
	Seq int64
}

// QueueRead asks for the first Limit pending deliveries of Endpoint whose State.Epoch is Epoch, in
// queue order, from the position From, inclusive. The result may end after the first one that is
// due later than Until. Limit is at least 1.
//
// With Stale set, it asks for any Limit pending deliveries of earlier epochs, and From and Until are
// not used. One call has at most one read of each kind for an endpoint.
type QueueRead struct {
	Endpoint EndpointKey
	Epoch    int64
	Stale    bool
	From     QueuePosition
	Until    time.Time
	Limit    int
}

// Changes is a set of writes to locked endpoints. No record is in it twice, and no endpoint is in
// Endpoints twice in one Tx.
type Changes struct {
	// Endpoints replace State and Dispatch, and set the wake time to WakeAt.
	Endpoints []Endpoint
	// Edits replace the rest of an endpoint.
	Edits []Edit
	// Deliveries replace deliveries that are stored as pending. Their Seq, BodyBytes and ImportedID
	// are as stored.
	Deliveries []Delivery
	// Reopened are like Deliveries, but are pending and replace ones that are stored as finished.
	Reopened []Delivery
	// Added are new deliveries, of any status, of events that exist. Their Seq and BodyBytes are
	// their event's. Neither Added nor Reopened sets a wake time.
	Added []Delivery
	// Attempts are added to the logs of deliveries that exist. Only a Late one can have a key that
	// exists, and is then ignored.
	Attempts []Attempt
	// Audit and Journal entries are added, and may name any endpoint. A key that exists is an error.
	Audit   []Audit
	Journal []JournalEntry
}

// Edit replaces an endpoint's policy, settings and subscriptions. With Deleted set, it also clears
// the ID, which frees it. The row stays as a tombstone, which only Update and ListWakeups return, until
// PruneEndpoints or PurgeTenant removes it.
type Edit struct {
	Key      EndpointKey
	Deleted  bool
	Policy   string
	Settings Secret
	Types    []string
}

// LookupQuery names what a Lookup reads. No element of a list appears twice.
type LookupQuery struct {
	Topics    []Topic
	Endpoints []Name
	Events    []Name
}

// LookupResult is what a Lookup found.
type LookupResult struct {
	// Subscribers has a list, in any order, for each of the query's Topics.
	Subscribers [][]Subscriber
	// Endpoints are the live ones among the query's, in any order.
	Endpoints []Subscriber
	// Versions has each tenant of the query's Topics and Endpoints. A version is read no later than
	// the tenant's Subscribers and Endpoints.
	Versions map[string]int64
	// Events are those of the query's that exist, with their bodies, in any order. An Outbox that is bound
	// to a transaction may leave out that transaction's own if it returns others. The engine then asks again.
	Events []Event
	// Deliveries are those of Events to live endpoints, in any order.
	Deliveries []LoggedDelivery
}

// Topic is what an endpoint subscribes to. The store compares both parts exactly.
type Topic struct{ Tenant, Type string }

// Name is how the application refers to an event or an endpoint.
type Name struct{ Tenant, ID string }

// Subscriber is the part of a live endpoint that publishing needs.
type Subscriber struct {
	Key        EndpointKey
	Tenant, ID string
	Policy     string
	Disabled   bool
	Epoch      int64
}

// TenantVersion identifies the state of a tenant's subscribers. The store picks Version. It changes
// it, to a value that the tenant has not had, in each commit that adds one of the tenant's endpoints,
// has an Edit of one, or changes one's State.Disabled or State.Epoch. Other commits leave it as it is.
type TenantVersion struct {
	Tenant  string
	Version int64
}

// Publication is an event and the deliveries that it starts with.
type Publication struct {
	Event      Event
	Deliveries []Delivery
}
