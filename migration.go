package hookretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/internal/migration"
	"github.com/hookretry/hookretry/internal/subscribers"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/store"
)

// ImportedEndpoint is an endpoint of another sender.
type ImportedEndpoint struct {
	// Config must have an ID, and a Secret unless it is Unsigned.
	Config           EndpointConfig
	Disabled, Paused bool
	// Streak and FailingSince are as in [Endpoint]. A streak at or above Policy.DisableAfter disables
	// the endpoint when it next grows.
	Streak       int
	FailingSince time.Time
	// CreatedAt is now if zero.
	CreatedAt time.Time
}

// ImportedDelivery is a pending delivery of another sender.
type ImportedDelivery struct {
	// ID is the id that the receiver knows. It stays the delivery's id on the wire.
	ID         string
	EndpointID string
	// Event is stored once for all deliveries with the same Event.ID, which is ID if empty. Its
	// Tenant is the endpoint's if empty. It must have neither DeliverAfter nor EndpointIDs.
	Event Event
	// PublishedAt is now if zero. Policy.MaxAge counts from it.
	PublishedAt time.Time
	// Attempts counts the failed attempts, which are skipped in the schedule. A delivery that is past
	// the end of the schedule gets one last attempt.
	Attempts int
	// NextAttemptAt is now if zero.
	NextAttemptAt time.Time
}

// ImportResult counts the records of an import. After an error it has only those that were Added.
type ImportResult struct {
	Added int `json:"added"`
	// Existing counts those that were stored already, and were left unchanged.
	Existing int `json:"existing"`
}

// ImportError is the error of the record at Index of an import.
type ImportError struct {
	Index int
	Err   error
}

func (e *ImportError) Error() string {
	return fmt.Sprintf("%v (at index %d of the import)", e.Err, e.Index)
}

func (e *ImportError) Unwrap() error { return e.Err }

const (
	// maxImportedCount bounds a streak and an attempt count.
	maxImportedCount = 1_000_000
	// maxClockSkew is how far ahead of the engine's clock another sender's past times may be.
	maxClockSkew = 5 * time.Minute
)

// ImportEndpoints adds endpoints with their state. It writes no audit entry, so OnAudit is not called.
// It validates all of them first, and then commits each. It is safe to repeat: an endpoint whose ID
// exists is left unchanged, or is ErrConflict if that one is another tenant's. So is an ID that
// endpoints has twice with different values.
func (a API) ImportEndpoints(ctx context.Context, endpoints []ImportedEndpoint) (result ImportResult, err error) {
	rows, subscriptions, now := make([]store.Endpoint, len(endpoints)), make([][]string, len(endpoints)), a.engine.readClock()
	for index := range endpoints {
		if rows[index], subscriptions[index], err = a.prepareImportedEndpoint(endpoints[index], now); err != nil {
			return result, &ImportError{index, err}
		}
	}
	if err := findContradiction(endpoints, func(e *ImportedEndpoint) string { return fmt.Sprintf("endpoint %q", e.Config.ID) }); err != nil {
		return result, err
	}
	for index, row := range rows {
		_, err := a.engine.config.Store.AddEndpoint(ctx, row, subscriptions[index])
		if err == nil {
			result.Added++
			continue
		}
		if !errors.Is(err, ErrConflict) {
			return ImportResult{Added: result.Added}, wrapStoreError(err)
		}
		if _, err = a.engine.Tenant(row.Tenant).findEndpoint(ctx, row.ID); errors.Is(err, ErrNotFound) {
			err = &ImportError{index, fmt.Errorf("%w: endpoint %q exists in another tenant", ErrConflict, row.ID)}
		}
		if err != nil {
			return ImportResult{Added: result.Added}, err
		}
		result.Existing++
	}
	return result, nil
}

func (a API) prepareImportedEndpoint(imported ImportedEndpoint, now time.Time) (row store.Endpoint, subscriptions []string, err error) {
	config := imported.Config
	if config.Secret == "" && !config.Unsigned {
		return row, nil, newInvalidError("EndpointConfig.Secret", "is empty, and the receiver could not verify a generated one; give its secret, or mark it unsigned")
	}
	if err := cmp.Or(
		a.assignTenant("EndpointConfig.Tenant", &config.Tenant), checkField("EndpointConfig.ID", validate.CheckID(config.ID)),
		checkImportedCount("ImportedEndpoint.Streak", imported.Streak),
		checkImportedTime("ImportedEndpoint.FailingSince", imported.FailingSince, now.Add(maxClockSkew)),
		checkImportedTime("ImportedEndpoint.CreatedAt", imported.CreatedAt, now.Add(maxClockSkew)),
	); err != nil {
		return row, nil, err
	}
	initial, err := a.engine.buildSettings(config, EndpointConfig{})
	if err != nil {
		return row, nil, err
	}
	row = store.Endpoint{
		ID: config.ID, Tenant: config.Tenant, Policy: config.Policy, Created: truncateOrDefault(imported.CreatedAt, now),
		State: store.EndpointState(newImportedEndpointState(&imported)),
	}
	err = a.engine.encodeSettings(&row, initial)
	return row, subscribers.ListSubscriptions(initial.EventTypes), err
}

// ImportDeliveries adds pending deliveries to existing endpoints, whatever those subscribe to. One to a
// disabled endpoint is stored as failed, for [API.Recover]. It calls neither OnAudit nor the Observer.
//
// It validates all of them first, and then commits in batches. It is safe to repeat until their events
// are pruned: a delivery that exists is left unchanged, even if it has finished. An event id that
// exists with other content is ErrConflict, and so is a delivery that deliveries has twice with different values.
func (a API) ImportDeliveries(ctx context.Context, deliveries []ImportedDelivery) (ImportResult, error) {
	err := findContradiction(deliveries, func(d *ImportedDelivery) string { return fmt.Sprintf("delivery %q to endpoint %q", d.ID, d.EndpointID) })
	if err != nil {
		return ImportResult{}, err
	}
	var batch migration.Import
	endpoints, now := map[string]store.Subscriber{}, a.engine.readClock()
	for index := range deliveries {
		imported := &deliveries[index]
		endpoint, isCached := endpoints[imported.EndpointID]
		if !isCached {
			row, err := a.findEndpoint(ctx, imported.EndpointID)
			if err != nil {
				return ImportResult{}, &ImportError{index, err}
			}
			endpoint = store.Subscriber{Key: row.Key, Tenant: row.Tenant, Disabled: row.State.Disabled, Epoch: row.State.Epoch}
			endpoints[imported.EndpointID] = endpoint
		}
		event, delivery, err := a.engine.prepareImportedDelivery(imported, &endpoint, now)
		if err == nil {
			err = batch.AddDelivery(index, &event, delivery)
		}
		if err != nil {
			return ImportResult{}, &ImportError{index, err}
		}
	}
	addedCount, err := batch.Commit(ctx, a.engine.config.Store)
	if addedCount > 0 {
		a.engine.dispatch.NotifyWork()
	}
	if recordErr, ok := errors.AsType[*migration.RecordError](err); ok {
		err = (*ImportError)(recordErr)
	}
	if err != nil {
		return ImportResult{Added: addedCount}, err
	}
	return ImportResult{Added: addedCount, Existing: len(deliveries) - addedCount}, nil
}

func (e *Engine) prepareImportedDelivery(imported *ImportedDelivery, endpoint *store.Subscriber, now time.Time) (store.Event, store.Delivery, error) {
	event, publishedAt := imported.Event, truncateOrDefault(imported.PublishedAt, now)
	event.ID = cmp.Or(event.ID, imported.ID)
	err := cmp.Or(
		checkField("ImportedDelivery.ID", validate.CheckID(imported.ID)), checkImportedCount("ImportedDelivery.Attempts", imported.Attempts),
		checkImportedTime("ImportedDelivery.PublishedAt", imported.PublishedAt, now.Add(maxClockSkew)),
		checkImportedTime("ImportedDelivery.NextAttemptAt", imported.NextAttemptAt, now.Add(maxWait+maxClockSkew)),
	)
	switch {
	case err != nil:
	case event.Tenant != "" && event.Tenant != endpoint.Tenant:
		err = newInvalidError("Event.Tenant", "is %.80q, but endpoint %q is of tenant %q", event.Tenant, imported.EndpointID, endpoint.Tenant)
	case !event.DeliverAfter.IsZero() || event.EndpointIDs != nil:
		err = newInvalidError("ImportedDelivery.Event", "has DeliverAfter or EndpointIDs; use NextAttemptAt and EndpointID")
	}
	if err != nil {
		return store.Event{}, store.Delivery{}, err
	}
	prepared, err := e.Tenant(endpoint.Tenant).prepareEvent(event, publishedAt, "")
	due := imported.NextAttemptAt
	if due.IsZero() {
		due = now
	}
	state := newImportedDeliveryState(EndpointState{Disabled: endpoint.Disabled, Epoch: endpoint.Epoch}, imported.Attempts, publishedAt, due)
	delivery := store.Delivery{Key: store.DeliveryKey{Endpoint: endpoint.Key}, State: storeDeliveryState(&state), ImportedID: imported.ID}
	if state.Status != StatusPending {
		delivery.FinishedAt = now
	}
	return prepared.Event, delivery, err
}

// findContradiction returns an ImportError for the first of records that has the identity of an earlier
// one and other content. Skipping it as a repeat would lose that content silently.
func findContradiction[Record any](records []Record, getIdentity func(*Record) string) error {
	firstIndexes := make(map[string]int, len(records))
	for index := range records {
		identity := getIdentity(&records[index])
		firstIndex, isRepeat := firstIndexes[identity]
		if !isRepeat {
			firstIndexes[identity] = index
		} else if !reflect.DeepEqual(&records[firstIndex], &records[index]) {
			return &ImportError{index, fmt.Errorf("%w: %s is also at index %d, with other values", ErrConflict, identity, firstIndex)}
		}
	}
	return nil
}

func truncateOrDefault(at, fallback time.Time) time.Time {
	if at.IsZero() {
		return fallback
	}
	return microtime.Truncate(at)
}

func checkImportedCount(field string, count int) error {
	if count < 0 || count > maxImportedCount {
		return newInvalidError(field, "is %d, and must be from 0 to %d", count, maxImportedCount)
	}
	return nil
}

func checkImportedTime(field string, at, latest time.Time) error {
	if at.After(latest) {
		return newInvalidError(field, "is %s, and must not be after %s", at.UTC().Format(time.RFC3339), latest.Format(time.RFC3339))
	}
	return nil
}

// CopyStore copies all endpoints, events, deliveries, attempts and audit entries of source, with
// their ids and state, in bounded memory. It needs no encryption key. Stop all processes that use
// either store first: if it detects that source changed, it returns an error.
//
// The destination must be empty or hold an earlier copy of the unchanged source, which is completed.
// Otherwise it returns ErrConflict and copies nothing. Its only write to source is a temporary
// endpoint, by which it learns the highest endpoint key that source has assigned.
func CopyStore(ctx context.Context, destination, source store.Store) error {
	return CopyStoreWithProgress(ctx, destination, source, func(CopyProgress) {})
}

// CopyProgress is the position of a copy within one of its stages.
type CopyProgress struct {
	// Stage is "comparing", "copying" or "verifying", a space, and "endpoints", "events",
	// "deliveries", "audit entries" or "journal entries".
	Stage string
	// Done and Total count the records of that stage.
	Done, Total int
}

// CopyStoreWithProgress is [CopyStore], and calls onProgress after each batch, from the calling goroutine.
func CopyStoreWithProgress(ctx context.Context, destination, source store.Store, onProgress func(CopyProgress)) error {
	if destination == nil || source == nil || onProgress == nil {
		return newInvalidError("destination, source and onProgress", "must not be nil")
	}
	return migration.Copy(ctx, destination, source, func(progress migration.Progress) { onProgress(CopyProgress(progress)) })
}
