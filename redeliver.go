package hookretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/dispatch"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// Redeliver gives a delivery one more attempt, due now, under the same id. For a finished delivery
// that attempt is final, and cannot lengthen the streak. A pending one keeps its position in the
// schedule if it fails. While an attempt is due or in flight, Redeliver does nothing. On a
// disabled endpoint it returns ErrDisabled.
func (a API) Redeliver(ctx context.Context, deliveryID string) error {
	found, err := a.findDelivery(ctx, deliveryID)
	if err != nil {
		return err
	}
	_, err = a.requeueDeliveries(ctx, found.EndpointID, []store.DeliveryKey{found.Key}, func(batch *requeueBatch) error {
		if len(batch.existing) == 0 {
			return ErrNotFound
		}
		if batch.update.IsInFlight(found.Key.Event) {
			return nil
		}
		return batch.redeliver(batch.existing[0], batch.update.Now, journalRedelivered)
	})
	if errors.Is(err, ErrNotFound) {
		return newNotFoundError("delivery", deliveryID)
	}
	return err
}

// CancelDelivery gives a pending or failed delivery ReasonCanceled. It changes no streak, and Recover
// skips it; Redeliver does not. Canceling it again does nothing. It returns ErrInFlight while an
// attempt is in flight, and ErrConflict if the delivery has succeeded.
func (a API) CancelDelivery(ctx context.Context, deliveryID string) error {
	found, err := a.findDelivery(ctx, deliveryID)
	if err != nil {
		return err
	}
	err = a.updateDeliveries(ctx, found.EndpointID, []store.DeliveryKey{found.Key}, func(update *dispatch.EndpointUpdate, existing []store.Delivery) error {
		if len(existing) == 0 {
			return ErrNotFound
		}
		switch state := loadDeliveryState(&existing[0].State); {
		case update.IsInFlight(found.Key.Event):
			return fmt.Errorf("%w for delivery %q; cancel it again after that attempt ends", ErrInFlight, deliveryID)
		case Cancel(EndpointState(update.Endpoint.State), &state):
			update.SetDeliveryState(existing[0], storeDeliveryState(&state))
			update.AddJournalEntry(found.Key, journalCanceled, "")
		case state.Reason != ReasonCanceled:
			return fmt.Errorf("%w: delivery %q has already %s", ErrConflict, deliveryID, state.Status)
		}
		return nil
	})
	if errors.Is(err, ErrNotFound) {
		return newNotFoundError("delivery", deliveryID)
	}
	return err
}

// updateDeliveries calls apply under the endpoint's lock, with those of keys that exist, in key
// order. It does nothing if keys is empty.
func (a API) updateDeliveries(ctx context.Context, endpointID string, keys []store.DeliveryKey, apply func(*dispatch.EndpointUpdate, []store.Delivery) error) error {
	if len(keys) == 0 {
		return nil
	}
	return a.updateEndpoint(ctx, endpointID, func(update *dispatch.EndpointUpdate) error {
		if update.Endpoint.Key != keys[0].Endpoint { // It was deleted, and its id reused.
			return newNotFoundError("endpoint", endpointID)
		}
		existing, err := update.GetDeliveries(keys)
		if err != nil {
			return err
		}
		slices.SortFunc(existing, func(x, y store.Delivery) int { return x.Key.Compare(y.Key) })
		return apply(update, existing)
	})
}

// requeueBatch is one commit that makes deliveries of an enabled endpoint due.
type requeueBatch struct {
	update *dispatch.EndpointUpdate
	// existing are those of the requested deliveries that exist, in key order.
	existing []store.Delivery
	count    int
	observed []RequeuedDelivery
}

// requeueDeliveries calls apply under the endpoint's lock, and returns how many deliveries it made due.
func (a API) requeueDeliveries(ctx context.Context, endpointID string, keys []store.DeliveryKey, apply func(*requeueBatch) error) (int, error) {
	var batch requeueBatch
	err := a.updateDeliveries(ctx, endpointID, keys, func(update *dispatch.EndpointUpdate, existing []store.Delivery) error {
		if update.Endpoint.State.Disabled {
			return newDisabledError(endpointID)
		}
		batch.update, batch.existing = update, existing
		return apply(&batch)
	})
	if err != nil {
		return 0, err
	}
	for _, requeued := range batch.observed {
		callObserver(ctx, a.engine.config.Logger, a.engine.config.Observer.Requeued, requeued)
	}
	return batch.count, nil
}

func (b *requeueBatch) redeliver(delivery store.Delivery, due time.Time, journalAction string) error {
	endpoint, state := b.update.Endpoint, loadDeliveryState(&delivery.State)
	if state.Status != StatusPending {
		b.observed = append(b.observed, RequeuedDelivery{
			ID: ids.FormatDelivery(delivery.Key), EndpointID: endpoint.ID, Tenant: endpoint.Tenant, PreviousStatus: state.Status, PreviousReason: state.Reason,
		})
	}
	err := Redeliver(EndpointState(endpoint.State), &state, due)
	if requeued := storeDeliveryState(&state); requeued != delivery.State {
		b.update.SetDeliveryState(delivery, requeued)
		b.update.AddJournalEntry(delivery.Key, journalAction, "")
	}
	b.count++
	return err
}

func (b *requeueBatch) addDelivery(event *store.Event, policy Policy, publishedAt time.Time) {
	endpoint := b.update.Endpoint
	key := store.DeliveryKey{Event: event.Key, Endpoint: endpoint.Key}
	id := ids.FormatDelivery(key)
	state, _ := policy.NewDelivery(EndpointState(endpoint.State), id, publishedAt)
	b.update.AddDelivery(store.Delivery{Key: key, Seq: event.Seq, BodyBytes: event.BodyBytes, State: storeDeliveryState(&state)})
	b.update.AddJournalEntry(key, journalBackfilled, "")
	b.observed = append(b.observed, RequeuedDelivery{ID: id, EndpointID: endpoint.ID, Tenant: endpoint.Tenant, Backfilled: true})
	b.count++
}

// Replay is the range and the rate of a Recover or a Backfill.
type Replay struct {
	// Since and Until bound the time of publishing. Since is inclusive, and zero is no bound.
	Since, Until time.Time
	// PerSecond is how many deliveries fall due each second, oldest first, so that new events are
	// sent between them. If zero it is 100, or half of the endpoint's rate limit if that is less.
	PerSecond int
}

// replayBatchSize is the number of deliveries in one commit of a replay.
const replayBatchSize = 500

// replayProgress is a Recover or a Backfill in progress.
type replayProgress struct {
	endpoint       store.Endpoint
	keys           store.KeyRange
	start          time.Time
	perSecond      float64
	committedCount int
}

func (a API) startReplay(ctx context.Context, endpointID string, replay Replay) (*replayProgress, error) {
	keys, err := a.buildKeyRange(replay.Since, replay.Until, 0)
	if err != nil {
		return nil, err
	}
	if replay.PerSecond < 0 {
		return nil, newInvalidError("Replay.PerSecond", "is %d, and must not be negative", replay.PerSecond)
	}
	endpoint, err := a.findEnabledEndpoint(ctx, endpointID)
	if err != nil {
		return nil, err
	}
	keys.Tenant, keys.Limit = &endpoint.Tenant, replayBatchSize
	defaultRate := 100.0
	if limit := a.engine.loadAdapter(&endpoint).settings.RateLimit; limit.PerSecond > 0 {
		defaultRate = min(defaultRate, limit.PerSecond/2)
	}
	return &replayProgress{endpoint: endpoint, keys: keys, start: a.engine.readClock(), perSecond: cmp.Or(float64(replay.PerSecond), defaultRate)}, nil
}

func (a API) findEnabledEndpoint(ctx context.Context, id string) (store.Endpoint, error) {
	endpoint, err := a.findEndpoint(ctx, id)
	if err == nil && endpoint.State.Disabled {
		err = newDisabledError(id)
	}
	return endpoint, err
}

// computeNextDue returns the due time of the next delivery that batch requeues, given its event's attributes.
func (p *replayProgress) computeNextDue(batch *requeueBatch, encodedAttributes string) (time.Time, error) {
	const maxSeconds = 100 * 365 * 86400
	due := p.start.Add(time.Duration(min(float64(p.committedCount+batch.count)/p.perSecond, maxSeconds)) * time.Second)
	event, err := attributes.Decode(encodedAttributes)
	return microtime.PickLatest(due, event.DeliverAfter), err
}

// Recover redelivers each of an endpoint's failed deliveries but the canceled ones, and counts
// them. None is due before its Event.DeliverAfter. It commits in batches; after an error, the count
// is of those committed and it is safe to call again.
func (a API) Recover(ctx context.Context, endpointID string, replay Replay) (int, error) {
	progress, err := a.startReplay(ctx, endpointID, replay)
	if err != nil {
		return 0, err
	}
	query := store.DeliveryQuery{KeyRange: progress.keys, Endpoint: progress.endpoint.Key, Status: store.StatusFailed, Ascending: true}
	for {
		failed, err := a.engine.config.Store.ListDeliveries(ctx, query)
		if err != nil || len(failed) == 0 {
			return progress.committedCount, wrapStoreError(err)
		}
		keys := make([]store.DeliveryKey, len(failed))
		for i := range failed {
			keys[i] = failed[i].Key
		}
		query.After = &keys[len(keys)-1]
		count, err := a.requeueDeliveries(ctx, endpointID, keys, progress.redeliverFailed)
		if progress.committedCount += count; err != nil {
			return progress.committedCount, err
		}
	}
}

func (p *replayProgress) redeliverFailed(batch *requeueBatch) error {
	var failed []store.Delivery
	var unattempted []store.Key // Only these can be before their Event.DeliverAfter, unless Redeliver overrode it.
	for _, delivery := range batch.existing {
		state := loadDeliveryState(&delivery.State)
		if Drop(EndpointState(batch.update.Endpoint.State), &state); state.Status != StatusFailed || state.Reason == ReasonCanceled {
			continue
		}
		if failed = append(failed, delivery); state.Attempts == 0 {
			unattempted = append(unattempted, delivery.Key.Event)
		}
	}
	events, err := batch.update.GetEvents(unattempted)
	if err != nil {
		return err
	}
	encodedAttributes := make(map[store.Key]string, len(events))
	for i := range events {
		encodedAttributes[events[i].Key] = events[i].Attributes
	}
	for _, delivery := range failed {
		due, err := p.computeNextDue(batch, encodedAttributes[delivery.Key.Event])
		if err != nil {
			return err
		}
		if err := batch.redeliver(delivery, due, journalRecovered); err != nil {
			return err
		}
	}
	return nil
}

// Backfill makes a delivery, with the whole schedule ahead of it, for each event that an endpoint
// missed because it was disabled, and counts them. It is safe to repeat: an event gets one.
func (a API) Backfill(ctx context.Context, endpointID string, replay Replay) (int, error) {
	progress, err := a.startReplay(ctx, endpointID, replay)
	if err != nil {
		return 0, err
	}
	query := store.EventQuery{KeyRange: progress.keys, Ascending: true}
	for {
		events, err := a.engine.config.Store.ListEvents(ctx, query)
		if err != nil || len(events) == 0 {
			return progress.committedCount, wrapStoreError(err)
		}
		query.From = events[len(events)-1].Key.Next()
		var keys []store.DeliveryKey
		for _, event := range events {
			if slices.Contains(event.Missed, progress.endpoint.Key) {
				keys = append(keys, store.DeliveryKey{Event: event.Key, Endpoint: progress.endpoint.Key})
			}
		}
		count, err := a.requeueDeliveries(ctx, endpointID, keys, func(batch *requeueBatch) error {
			return progress.addMissingDeliveries(batch, keys, a.engine.loadAdapter(batch.update.Endpoint).policy)
		})
		if progress.committedCount += count; err != nil {
			return progress.committedCount, err
		}
	}
}

func (p *replayProgress) addMissingDeliveries(batch *requeueBatch, keys []store.DeliveryKey, policy Policy) error {
	var missing []store.Key
	existing := batch.existing
	for _, key := range keys {
		if len(existing) > 0 && existing[0].Key == key {
			existing = existing[1:]
		} else {
			missing = append(missing, key.Event)
		}
	}
	events, err := batch.update.GetEvents(missing) // A prune may have removed some since they were listed.
	slices.SortFunc(events, func(x, y store.Event) int { return x.Key.Compare(y.Key) })
	for i := range events {
		due, err := p.computeNextDue(batch, events[i].Attributes)
		if err != nil {
			return err
		}
		batch.addDelivery(&events[i], policy, due)
	}
	return err
}
