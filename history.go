package hookretry

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/headerlog"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/store"
)

// Delivery is one event addressed to one endpoint.
type Delivery struct {
	// ID stays the same across retries and redeliveries.
	ID string `json:"id"`
	// ImportedID is its id in the sender that it was imported from, or empty. The receiver gets it in
	// place of ID, and every call that takes a delivery's id accepts either.
	ImportedID string `json:"imported_id,omitempty"`
	EventID    string `json:"event_id"`
	EventType  string `json:"event_type"`
	EndpointID string `json:"endpoint_id"`
	Tenant     string `json:"tenant"`
	Status     Status `json:"status"`
	Reason     Reason `json:"reason,omitempty"`
	// Attempts counts those that succeeded or failed, and not those that were interrupted.
	Attempts int `json:"attempts"`
	// NextAttemptAt is zero unless the delivery is pending. It is past while one is in flight.
	NextAttemptAt time.Time `json:"next_attempt_at,omitzero"`
	// LastAttemptAt is when the latest attempt started, and LastStatusCode its response's status.
	// Each is zero if there was none.
	LastAttemptAt  time.Time `json:"last_attempt_at,omitzero"`
	LastStatusCode int       `json:"last_status_code,omitempty"`
	PublishedAt    time.Time `json:"published_at"`
}

func newDeliveryView(d store.LoggedDelivery) Delivery {
	state := loadDeliveryState(&d.State)
	Drop(EndpointState{Epoch: d.EndpointEpoch}, &state)
	return Delivery{
		ID: ids.FormatDelivery(d.Key), EventID: d.EventID, EventType: d.EventType, EndpointID: d.EndpointID, Tenant: d.Tenant,
		Status: state.Status, Reason: state.Reason, Attempts: state.Attempts,
		NextAttemptAt: state.Due, PublishedAt: d.Key.Event.Time(),
		ImportedID: d.ImportedID, LastAttemptAt: d.LastAttemptAt, LastStatusCode: d.LastStatusCode,
	}
}

// Attempt is an entry of a delivery's log.
type Attempt struct {
	DeliveryID string `json:"delivery_id"`
	// Number is the Request's Attempt. An interrupted attempt shares it with the one after.
	Number   int           `json:"number"`
	Start    time.Time     `json:"start"`
	Duration time.Duration `json:"duration_ns"`
	Outcome  Outcome       `json:"outcome"`
	// StatusCode is zero if no response came.
	StatusCode int       `json:"status_code,omitempty"`
	Kind       ErrorKind `json:"kind,omitempty"`
	Error      string    `json:"error,omitempty"`
	// Response is the first 4,096 bytes of the response's body, with any echo of the endpoint's
	// secrets, headers or URL redacted. It is the receiver's text: escape it to show it.
	Response string `json:"response,omitempty"`
	// ResponseHeaders are kept for a failed attempt: at most 64, in 4,096 bytes, each value truncated
	// to 512. They are redacted as Response is, and so are cookies and other credentials.
	ResponseHeaders map[string]string `json:"response_headers,omitempty"`
	// RetryAfter is how long the receiver asked the sender to wait, whether or not the policy used it.
	RetryAfter time.Duration `json:"retry_after_ns,omitempty"`
	// Extra reports that Redeliver, Recover or SendTest requested it, so that it is not part of the schedule.
	Extra bool `json:"extra,omitempty"`
	// Late reports that the result came after its claim was taken over, and so changed nothing.
	Late bool `json:"late,omitempty"`
}

func newAttemptView(deliveryID string, a store.Attempt) Attempt {
	optional := attributes.DecodeAttempt(a.Attributes)
	return Attempt{
		DeliveryID: deliveryID, Number: a.Number, Start: a.Start, Duration: a.Duration, Outcome: ErrorKind(a.Kind).Outcome(),
		StatusCode: a.StatusCode, Kind: ErrorKind(a.Kind), Error: a.Error, Response: string(a.Response), Late: a.Late,
		ResponseHeaders: headerlog.Decode(optional.Headers), RetryAfter: optional.RetryAfter, Extra: optional.IsExtra,
	}
}

// LoggedEvent is an entry of the event log. In a listing it has no Body.
type LoggedEvent struct {
	Event
	PublishedAt time.Time `json:"published_at"`
	// Missed counts the subscribers that got no delivery because they were disabled.
	Missed int `json:"missed,omitempty"`
}

func newEventView(ev store.Event) (LoggedEvent, error) {
	optional, err := attributes.Decode(ev.Attributes)
	return LoggedEvent{Event{
		ID: ev.ID, Tenant: ev.Tenant, Type: ev.Type, Body: ev.Body,
		ContentType: optional.ContentType, Metadata: optional.Metadata, DeliverAfter: optional.DeliverAfter, EndpointIDs: optional.EndpointIDs,
	}, ev.Key.Time(), len(ev.Missed)}, err
}

// AuditEntry is an entry of the audit log.
type AuditEntry struct {
	// ID is the same each time that OnAudit gets the entry.
	ID         string `json:"id"`
	Tenant     string `json:"tenant"`
	EndpointID string `json:"endpoint_id"`
	Action     Action `json:"action"`
	Cause      Cause  `json:"cause"`
	// Streak is the endpoint's, just after the action.
	Streak int       `json:"streak"`
	At     time.Time `json:"at"`
}

func newAuditView(a store.Audit) AuditEntry {
	return AuditEntry{
		ID: ids.Format(ids.Audit, a.Key), Tenant: a.Tenant, EndpointID: a.EndpointID,
		Action: Action(a.Action), Cause: Cause(a.Cause), Streak: a.Streak, At: a.Key.Time(),
	}
}

// The actions of the journal, which records what neither the audit log nor the attempt log shows.
const (
	journalStreakReset   = "streak_reset"   // Enable reset the streak or the failing time of an enabled endpoint
	journalPolicyChanged = "policy_changed" // the detail is the name of the previous policy
	journalCanceled      = "canceled"
	journalRedelivered   = "redelivered"
	journalRecovered     = "recovered"
	journalBackfilled    = "backfilled"
)

// Delivery returns a delivery, or ErrNotFound.
func (a API) Delivery(ctx context.Context, id string) (Delivery, error) {
	d, err := a.findDelivery(ctx, id)
	if err != nil {
		return Delivery{}, err
	}
	return newDeliveryView(d), nil
}

// findDelivery finds a delivery by its id, or else by its imported id.
func (a API) findDelivery(ctx context.Context, id string) (store.LoggedDelivery, error) {
	if key, ok := ids.ParseDelivery(id); ok {
		if found, exists, err := a.readDelivery(ctx, key); exists || err != nil {
			return found, err
		}
	}
	if validate.CheckID(id) != nil || a.checkTenant() != nil {
		return store.LoggedDelivery{}, newNotFoundError("delivery", id)
	}
	found, err := a.engine.config.Store.ListDeliveries(ctx, store.DeliveryQuery{
		KeyRange: store.KeyRange{Tenant: a.tenant, To: store.MaxKey(), Limit: 2}, ImportedID: id,
	})
	switch {
	case err != nil || len(found) == 0:
		return store.LoggedDelivery{}, cmp.Or(wrapStoreError(err), newNotFoundError("delivery", id))
	case len(found) > 1:
		return store.LoggedDelivery{}, newInvalidError("the delivery id", "%q is the imported id of several deliveries, among them %s and %s; use one of those ids",
			id, ids.FormatDelivery(found[0].Key), ids.FormatDelivery(found[1].Key))
	}
	return found[0], nil
}

func (a API) readDelivery(ctx context.Context, key store.DeliveryKey) (delivery store.LoggedDelivery, exists bool, err error) {
	found, err := a.engine.config.Store.ListDeliveries(ctx, store.DeliveryQuery{
		KeyRange: store.KeyRange{From: key.Event, To: key.Event.Next(), Limit: 1}, Endpoint: key.Endpoint,
	})
	if err != nil || len(found) == 0 || !a.canAccessTenant(found[0].Tenant) {
		return store.LoggedDelivery{}, false, wrapStoreError(err)
	}
	return found[0], true, nil
}

// WaitForDelivery returns a delivery once it has succeeded or failed, in any engine. It polls the
// store, at intervals that grow from 1 to 250 ms. With an error, such as that of ctx, it returns
// the delivery as it was last read.
func (a API) WaitForDelivery(ctx context.Context, deliveryID string) (Delivery, error) {
	const maxInterval = 250 * time.Millisecond
	delivery, err := a.Delivery(ctx, deliveryID)
	for interval := time.Millisecond; err == nil && delivery.Status == StatusPending; interval = min(interval*3/2, maxInterval) {
		background.Sleep(ctx, interval, nil)
		var current Delivery
		if current, err = a.Delivery(ctx, delivery.ID); err == nil {
			delivery = current
		} else if ctx.Err() != nil {
			err = fmt.Errorf("hookretry: delivery %q is still pending: %w", deliveryID, ctx.Err())
		}
	}
	return delivery, err
}

// Attempts returns a delivery's log, oldest first. Of consecutive local errors it has
// the first 8, and then the 16th, the 32nd and so on.
func (a API) Attempts(ctx context.Context, deliveryID string) ([]Attempt, error) {
	d, err := a.findDelivery(ctx, deliveryID)
	if err != nil {
		return nil, err
	}
	log, err := a.engine.config.Store.ListAttempts(ctx, d.Key)
	attempts := make([]Attempt, len(log))
	for i, entry := range log {
		attempts[i] = newAttemptView(ids.FormatDelivery(d.Key), entry)
	}
	return attempts, wrapStoreError(err)
}

// Event returns an event with its body, or ErrNotFound. If several tenants have one with that id,
// call it through [Engine.Tenant].
func (a API) Event(ctx context.Context, id string) (LoggedEvent, error) {
	if validate.CheckID(id) != nil || a.checkTenant() != nil {
		return LoggedEvent{}, newNotFoundError("event", id)
	}
	found, err := a.engine.config.Store.ListEvents(ctx, store.EventQuery{
		KeyRange: store.KeyRange{Tenant: a.tenant, To: store.MaxKey(), Limit: 2}, ID: id, Bodies: true,
	})
	switch {
	case err != nil || len(found) == 0:
		return LoggedEvent{}, cmp.Or(wrapStoreError(err), newNotFoundError("event", id))
	case len(found) > 1:
		return LoggedEvent{}, newInvalidError("the event id", "%q is in use by several tenants; call it through Engine.Tenant", id)
	}
	return newEventView(found[0])
}

// Stats is the work that is not done.
type Stats struct {
	// Pending counts the pending deliveries, and InFlight those of them that are being sent.
	Pending  int `json:"pending"`
	InFlight int `json:"in_flight"`
	// OldestDue is the longest that one of them has been due, or zero if none is. It leaves out
	// paused endpoints.
	OldestDue time.Duration `json:"oldest_due_ns"`
}

// Stats counts the pending deliveries of all engines. It takes time in proportion to their number.
func (a API) Stats(ctx context.Context) (Stats, error) {
	if err := a.checkTenant(); err != nil {
		return Stats{}, err
	}
	b, err := a.engine.config.Store.GetBacklog(ctx, a.tenant)
	stats := Stats{Pending: b.Pending, InFlight: b.Claims}
	if !b.EarliestDue.IsZero() {
		stats.OldestDue = max(a.engine.readClock().Sub(b.EarliestDue), 0)
	}
	return stats, wrapStoreError(err)
}

// Pruned counts what Prune removed.
type Pruned struct {
	Events     int `json:"events"`
	Deliveries int `json:"deliveries"`
	Audit      int `json:"audit"`
}

// Prune removes old events with their deliveries and attempts, the audit entries from before a time, and
// the rows of deleted endpoints. An event is old if its publish, its DeliverAfter and the finish of each
// of its deliveries are all before that time. It commits in small batches.
//
// It keeps an event that has a pending delivery, and an audit entry that no OnAudit has accepted.
// It changes no streak. The id of a pruned event can be published again, as a new event.
func (a API) Prune(ctx context.Context, before time.Time) (Pruned, error) {
	if before.IsZero() {
		return Pruned{}, newInvalidError("before", "is the zero time")
	}
	if err := a.checkTenant(); err != nil {
		return Pruned{}, err
	}
	total, err := a.engine.maintenance.Prune(ctx, a.tenant, before)
	return Pruned{total.Events, total.Deliveries, total.Audit}, err
}
