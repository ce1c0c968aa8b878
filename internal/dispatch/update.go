package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/store"
)

// ErrEndpointUnavailable means that UpdateEndpoint changed nothing, because the endpoint is deleted
// or another process has held its lock for long.
var ErrEndpointUnavailable = errors.New("the endpoint is deleted or locked")

// UpdateEndpoint locks one endpoint for a call of the application's, and commits what apply changed.
// It claims nothing and fails no stale delivery, so its cost does not depend on the backlog. An
// error from apply is returned as it is.
func (s *Service) UpdateEndpoint(ctx context.Context, key store.EndpointKey, apply func(*EndpointUpdate) error) error {
	step := &scheduler.Step{Turns: []scheduler.Turn{{Key: scheduler.EndpointKey(key)}}}
	t := &transaction{service: s, plan: &Plan{step: step, work: make([]uncommittedWork, 1)}}
	var applyErr error
	var tenant string
	err := s.config.Store.Update(ctx, store.Selection{Keys: []store.EndpointKey{key}}, func(tx store.Tx, locked []store.Endpoint) error {
		t.loadEndpoints(tx, locked)
		if len(t.endpoints) == 0 || t.endpoints[0].isDeleted() {
			applyErr = ErrEndpointUnavailable
		} else {
			applyErr = apply(&EndpointUpdate{Endpoint: t.endpoints[0].row, Now: t.now, transaction: t, locked: &t.endpoints[0]})
		}
		if applyErr != nil {
			return applyErr
		}
		tenant = t.endpoints[0].row.Tenant
		t.migrateInFlightToNewEpoch()
		t.readQueues()
		// The caller's clock may be ahead of every engine's, so it must not postpone what is due already.
		t.setWakeTimes(time.Time{})
		return t.flushChanges()
	})
	if applyErr != nil {
		return applyErr
	}
	if err != nil {
		return background.WrapStoreError(err)
	}
	s.config.OnCommit(ctx, &t.plan.commit)
	outcome := step.Turns[0].Outcome
	s.notifyUpdated(notification{key, tenant, outcome.NextBodyBytes}, outcome.HasBacklog && outcome.Capacity > 0)
	return nil
}

// EndpointUpdate is a locked endpoint within UpdateEndpoint.
type EndpointUpdate struct {
	// Endpoint is stored with any change to its State.
	Endpoint *store.Endpoint
	Now      time.Time

	transaction *transaction
	locked      *lockedEndpoint
}

// GetDeliveries returns those of the endpoint's deliveries that exist, in any order.
func (u *EndpointUpdate) GetDeliveries(keys []store.DeliveryKey) ([]store.Delivery, error) {
	deliveries, err := u.transaction.tx.GetDeliveries(keys)
	return deliveries, background.WrapStoreError(err)
}

// GetEvents returns those of the events that exist, without their bodies, in any order.
func (u *EndpointUpdate) GetEvents(keys []store.Key) ([]store.Event, error) {
	events, err := u.transaction.tx.GetEvents(keys)
	return events, background.WrapStoreError(err)
}

// IsInFlight reports whether the delivery of event has an attempt in flight, in any engine.
func (u *EndpointUpdate) IsInFlight(event store.Key) bool { return u.locked.hasClaim(event) }

// SetDeliveryState replaces the state of a stored delivery that is not in flight.
func (u *EndpointUpdate) SetDeliveryState(delivery store.Delivery, state store.DeliveryState) {
	t := u.transaction
	previous := delivery
	delivery.State = state
	setFinishTime(&delivery, u.Now)
	switch {
	case previous.State.Status == store.StatusPending:
		t.saveDelivery(u.locked, &delivery)
	case state.Status == store.StatusPending:
		t.changes.Reopened = append(t.changes.Reopened, delivery)
		t.trackDelivery(u.locked, &delivery)
	default:
		// A store replaces a finished delivery only by a pending one. The Observer has seen it finish already.
		previous.State = store.DeliveryState{Status: store.StatusPending, Epoch: state.Epoch, Due: u.Now}
		setFinishTime(&previous, u.Now)
		t.changes.Reopened = append(t.changes.Reopened, previous)
		_ = t.flushChanges() // The transaction keeps the error.
		t.changes.Deliveries = append(t.changes.Deliveries, delivery)
	}
}

// AddDelivery adds a pending delivery of an event that exists.
func (u *EndpointUpdate) AddDelivery(delivery store.Delivery) {
	u.transaction.changes.Added = append(u.transaction.changes.Added, delivery)
	u.transaction.trackDelivery(u.locked, &delivery)
}

// AddAuditEntry records action, unless it is empty.
func (u *EndpointUpdate) AddAuditEntry(action, cause string) {
	u.transaction.addAuditEntry(u.locked, action, cause)
}

// AddJournalEntry records an action on delivery, or on the endpoint if delivery is the zero key.
func (u *EndpointUpdate) AddJournalEntry(delivery store.DeliveryKey, action, detail string) {
	t := u.transaction
	row := u.Endpoint
	row.Dispatch.LastJournal++
	t.changes.Journal = append(t.changes.Journal, store.JournalEntry{
		Key: t.newEntryKey(row.Key, row.Dispatch.LastJournal), Tenant: row.Tenant, EndpointID: row.ID, Delivery: delivery, Action: action, Detail: detail,
	})
}

// Edit replaces the endpoint's policy, settings and subscriptions.
func (u *EndpointUpdate) Edit(policy string, settings store.Secret, types []string) {
	previous := u.locked.rules.Limits()
	u.Endpoint.Policy = policy
	u.Endpoint.Settings = settings
	u.locked.rules = u.transaction.service.config.LoadRules(u.Endpoint)
	if limits := u.locked.rules.Limits(); limits.StartInterval != previous.StartInterval || limits.Burst != previous.Burst {
		u.Endpoint.Dispatch.RateLimitTime = time.Time{}
	}
	u.transaction.changes.Edits = []store.Edit{{Key: u.Endpoint.Key, Policy: policy, Settings: settings, Types: types}}
}

// Delete deletes the endpoint, and as many of its deliveries as one cleanup does.
func (u *EndpointUpdate) Delete() {
	u.Endpoint.ID = ""
	u.transaction.changes.Edits = []store.Edit{{Key: u.Endpoint.Key, Deleted: true}}
	u.transaction.purgeEndpoint(u.locked, scheduler.MaxCleanupRows)
}
