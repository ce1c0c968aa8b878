package memory

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

// tx changes deliveries and attempts in place and keeps an undo log. It buffers the changes that a
// store.Tx cannot read until the commit.
type tx struct {
	store    *Store
	locked   []*endpoint
	rows     []store.Endpoint
	undoLog  []undoRecord
	buffered []store.Changes
	writeErr error // the error of a Write, which prevents the commit

	queued    []store.Delivery // reused by ReadQueues
	queueEnds []int            // likewise
}

type undoRecord struct {
	key      store.DeliveryKey
	previous packedDelivery // empty if it did not exist
}

// Update implements store.Store.
func (s *Store) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	_, err := withLock(ctx, s, func() (none struct{}, _ error) {
		t := &s.tx
		defer t.rollBack()
		t.lockEndpoints(selection.Keys)
		t.lockEndpoints(selection.OptionalKeys)
		if err := decide(t, t.rows); err != nil {
			return none, err
		}
		return none, t.commit()
	})
	return err
}

func (t *tx) lockEndpoints(keys []store.EndpointKey) {
	for _, key := range keys {
		if e := t.store.endpoints[key]; e != nil {
			// The spare element lets decide add a claim without allocating.
			e.claimsCopy = slices.Grow(append(e.claimsCopy[:0], e.record.Dispatch.Claims...), 1)
			t.locked, t.rows = append(t.locked, e), append(t.rows, e.record)
			t.rows[len(t.rows)-1].Dispatch.Claims = e.claimsCopy
		}
	}
}

// rollBack undoes what was not committed, and resets t for reuse.
func (t *tx) rollBack() {
	for _, undo := range slices.Backward(t.undoLog) {
		if t.store.deleteDelivery(undo.key); undo.previous != "" {
			delivery, attempts := undo.previous.unpackDelivery(undo.key)
			t.store.putDelivery(&delivery, attempts)
		}
	}
	t.locked, t.rows, t.undoLog, t.buffered, t.writeErr = resetSlice(t.locked), resetSlice(t.rows), resetSlice(t.undoLog), resetSlice(t.buffered), nil
}

func resetSlice[T any](items []T) []T { return slices.Delete(items, 0, len(items)) }

func (t *tx) commit() error {
	if t.writeErr != nil {
		return t.writeErr
	}
	t.undoLog = resetSlice(t.undoLog)
	for _, e := range t.locked {
		t.store.setWakeTime(e, time.Time{})
	}
	for _, changes := range t.buffered {
		for i := range changes.Endpoints {
			t.store.writeEndpoint(&changes.Endpoints[i])
		}
		for _, edit := range changes.Edits {
			t.store.applyEdit(edit)
		}
		for _, entry := range changes.Audit {
			t.store.insertAudit(entry)
		}
		for _, entry := range changes.Journal {
			t.store.journal.setRow(entry.Key, entry)
			t.store.journalIndexes.addRecord(toIndexKey(entry.Key))
		}
	}
	return nil
}

func (t *tx) deleteDelivery(key store.DeliveryKey) {
	t.undoLog = append(t.undoLog, undoRecord{key, t.store.getDelivery(key)})
	t.store.deleteDelivery(key)
}

func (t *tx) Write(changes store.Changes) error {
	if t.writeErr == nil {
		t.writeErr = t.applyChanges(&changes)
	}
	return t.writeErr
}

func (t *tx) applyChanges(changes *store.Changes) error {
	for _, entry := range changes.Audit {
		if t.hasAudit(entry.Key) {
			return store.ErrConflict
		}
	}
	for _, entry := range changes.Journal {
		if t.store.journal.findValue(entry.Key) != nil {
			return store.ErrConflict
		}
	}
	t.buffered = append(t.buffered, *changes)
	t.updateDeliveries(changes.Deliveries)
	t.updateDeliveries(changes.Reopened)
	for _, delivery := range changes.Added {
		event := t.store.getEvent(delivery.Key.Event)
		if event == "" {
			return fmt.Errorf("memory: Changes.Added names event key %x, which does not exist", delivery.Key.Event)
		}
		if t.store.getDelivery(delivery.Key) != "" {
			return store.ErrConflict
		}
		fields := event.readFields()
		delivery.Seq, delivery.BodyBytes = fields.seq, len(fields.body)
		t.undoLog = append(t.undoLog, undoRecord{key: delivery.Key})
		t.store.putDelivery(&delivery, "")
	}
	for i := range changes.Attempts {
		t.addAttempt(&changes.Attempts[i])
	}
	return nil
}

func (t *tx) hasAudit(key store.Key) bool {
	return t.store.audit.findValue(key) != nil || slices.ContainsFunc(t.buffered, func(changes store.Changes) bool {
		return slices.ContainsFunc(changes.Audit, func(entry store.Audit) bool { return entry.Key == key })
	})
}

func (t *tx) updateDeliveries(deliveries []store.Delivery) {
	for _, delivery := range deliveries {
		if previous := t.store.getDelivery(delivery.Key); previous != "" {
			stored, attempts := previous.unpackDelivery(delivery.Key)
			delivery.Seq, delivery.BodyBytes, delivery.ImportedID = stored.Seq, stored.BodyBytes, stored.ImportedID
			t.undoLog = append(t.undoLog, undoRecord{delivery.Key, previous})
			t.store.unlinkDelivery(&stored)
			t.store.putDelivery(&delivery, attempts)
		}
	}
}

func (t *tx) addAttempt(attempt *store.Attempt) {
	packed := t.store.getDelivery(attempt.Delivery)
	hasSameSeq := func(stored store.Attempt) bool { return stored.Seq == attempt.Seq }
	if packed == "" || (attempt.Late && slices.ContainsFunc(packed.unpackAttempts(attempt.Delivery), hasSameSeq)) {
		return
	}
	t.undoLog = append(t.undoLog, undoRecord{attempt.Delivery, packed})
	t.store.deliveries.setValue(toRowKey(attempt.Delivery), t.store.appendAttempt(packed, attempt), nil)
}

func (t *tx) ReadQueues(reads []store.QueueRead) ([][]store.Delivery, error) {
	for i := range reads {
		t.readQueue(&reads[i])
		t.queueEnds = append(t.queueEnds, len(t.queued))
	}
	queues, deliveries, start := make([][]store.Delivery, len(reads)), append([]store.Delivery(nil), t.queued...), 0
	for i, end := range t.queueEnds {
		queues[i], start = deliveries[start:end:end], end
	}
	t.queued, t.queueEnds = resetSlice(t.queued), t.queueEnds[:0]
	return queues, nil
}

// readQueue appends the result of read to t.queued.
func (t *tx) readQueue(read *store.QueueRead) {
	from, until, remaining := queueKey{read.Epoch, read.From.Due.UnixMicro(), read.From.Seq}, read.Until.UnixMicro(), read.Limit
	if read.Stale {
		from, until = getFirstQueueKey(math.MinInt64), math.MaxInt64
	}
	for position, event := range t.store.endpoints[read.Endpoint].queue.scanFrom(from) {
		if position.epoch > read.Epoch || (read.Stale && position.epoch == read.Epoch) {
			break
		}
		key := store.DeliveryKey{Event: event, Endpoint: read.Endpoint}
		delivery, _ := t.store.getDelivery(key).unpackDelivery(key)
		t.queued = append(t.queued, delivery)
		if remaining--; remaining == 0 || position.due > until {
			break
		}
	}
}

func (t *tx) GetDeliveries(keys []store.DeliveryKey) ([]store.Delivery, error) {
	found := make([]store.Delivery, 0, len(keys))
	for _, key := range keys {
		if packed := t.store.getDelivery(key); packed != "" {
			delivery, _ := packed.unpackDelivery(key)
			found = append(found, delivery)
		}
	}
	return found, nil
}

func (t *tx) GetEvents(keys []store.Key) ([]store.Event, error) {
	found := make([]store.Event, 0, len(keys))
	for _, key := range keys {
		if event := t.store.getEvent(key); event != "" {
			found = append(found, t.store.unpackEvent(key, event, false))
		}
	}
	return found, nil
}

func (t *tx) LoadEvents(keys []store.Key, receive func(store.Event)) {
	for _, key := range keys {
		if event := t.store.getEvent(key); event != "" {
			receive(t.store.unpackEvent(key, event, true))
		}
	}
}

func (t *tx) Purge(endpoint store.EndpointKey, maxRows int) (int, error) {
	deliveryCount, _ := t.store.deleteDeliveries(t.store.listEndpointDeliveries(endpoint, maxRows), maxRows, t.deleteDelivery)
	return deliveryCount, nil
}
