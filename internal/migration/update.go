package migration

import (
	"context"
	"errors"
	"slices"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// errParentMissing means that nothing was written, because a delivery's event or endpoint is unavailable.
var errParentMissing = errors.New("an event or an endpoint was removed, or is locked by another transaction")

// updateEndpoints calls decide only if it has locked all of keys, and none is deleted.
func updateEndpoints(ctx context.Context, s store.Store, keys []store.EndpointKey, decide func(store.Tx, []store.Endpoint) error) error {
	return s.Update(ctx, store.Selection{Keys: keys}, func(tx store.Tx, locked []store.Endpoint) error {
		if len(locked) != len(keys) || slices.ContainsFunc(locked, func(row store.Endpoint) bool { return row.ID == "" }) {
			return errParentMissing
		}
		return decide(tx, locked)
	})
}

// deliveryUpdate is what updateWithDeliveries has read.
type deliveryUpdate struct {
	locked []store.Endpoint
	// missing are the deliveries that the store does not have, each with the Seq of its event there.
	missing []store.Delivery
	// storedImportedIDs has an entry for each of the others.
	storedImportedIDs map[store.DeliveryKey]string
}

// updateWithDeliveries locks the endpoints of deliveries, whose events must exist, and calls decide.
func updateWithDeliveries(ctx context.Context, s store.Store, deliveries []store.Delivery, decide func(store.Tx, *deliveryUpdate) error) error {
	keys, endpointKeys, eventKeys := make([]store.DeliveryKey, len(deliveries)), make([]store.EndpointKey, len(deliveries)), make([]store.Key, len(deliveries))
	for index := range deliveries {
		key := deliveries[index].Key
		keys[index], endpointKeys[index], eventKeys[index] = key, key.Endpoint, key.Event
	}
	slices.Sort(endpointKeys)
	slices.SortFunc(eventKeys, store.Key.Compare)
	endpointKeys, eventKeys = slices.Compact(endpointKeys), slices.Compact(eventKeys)
	return updateEndpoints(ctx, s, endpointKeys, func(tx store.Tx, locked []store.Endpoint) error {
		existing, err := tx.GetDeliveries(keys) // This also keeps Prune from removing the events.
		if err != nil {
			return err
		}
		events, err := tx.GetEvents(eventKeys)
		if err != nil {
			return err
		}
		if len(events) != len(eventKeys) {
			return errParentMissing
		}
		storedIDs, seqs := make(map[store.DeliveryKey]string, len(existing)), make(map[store.Key]int64, len(events))
		for index := range existing {
			storedIDs[existing[index].Key] = existing[index].ImportedID
		}
		for index := range events {
			seqs[events[index].Key] = events[index].Seq
		}
		missing := make([]store.Delivery, 0, len(deliveries))
		for _, delivery := range deliveries {
			if _, isStored := storedIDs[delivery.Key]; !isStored {
				delivery.Seq = seqs[delivery.Key.Event]
				missing = append(missing, delivery)
			}
		}
		return decide(tx, &deliveryUpdate{locked, missing, storedIDs})
	})
}

// setWakeTimes wakes each endpoint no later than the earliest due time of its pending deliveries,
// including stale and claimed ones. The dispatcher then computes the exact time.
func setWakeTimes(ctx context.Context, s store.Store) error {
	for query := (store.EndpointQuery{Limit: endpointPageRows}); ; {
		page, err := s.ListEndpoints(ctx, query)
		if err != nil || len(page) == 0 {
			return err
		}
		keys := make([]store.EndpointKey, len(page))
		for index := range page {
			keys[index], query.Below = page[index].Key, page[index].Key
		}
		if err := updateEndpoints(ctx, s, keys, wakeAtQueueHeads); err != nil {
			return err
		}
	}
}

func wakeAtQueueHeads(tx store.Tx, locked []store.Endpoint) error {
	reads := make([]store.QueueRead, 0, 2*len(locked))
	for index := range locked {
		key, epoch := locked[index].Key, locked[index].State.Epoch
		reads = append(reads, store.QueueRead{Endpoint: key, Epoch: epoch, Until: locked[index].Created, Limit: 1}, store.QueueRead{Endpoint: key, Epoch: epoch, Stale: true, Limit: 1})
	}
	queues, err := tx.ReadQueues(reads)
	if err != nil {
		return err
	}
	for index, queue := range queues {
		if row := &locked[index/2]; len(queue) > 0 {
			row.WakeAt = microtime.PickEarliest(row.WakeAt, queue[0].State.Due)
		}
	}
	return tx.Write(store.Changes{Endpoints: locked})
}
