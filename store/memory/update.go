package memory

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry/store"
)

// tx implements store.Tx. It defers the changes to endpoints until the commit, since a store.Tx cannot
// read them. It applies all other changes at once, and keeps an undo log.
type tx struct {
	store    *Store
	locked   []*endpoint
	rows     []store.Endpoint // copies of locked, for decide
	deferred []store.Changes
	undoLog  []func()
	writeErr error // the error of a Write, which prevents the commit
}

// Update implements store.Store.
func (s *Store) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.mutex.Unlock()
	t := &s.tx
	defer t.close()
	t.lockEndpoints(selection.Keys)
	t.lockEndpoints(selection.OptionalKeys)
	if err := decide(t, t.rows); err != nil {
		return err
	}
	return t.commit()
}

func (t *tx) lockEndpoints(keys []store.EndpointKey) {
	for _, key := range keys {
		if e := t.store.endpoints.get(key); e != nil {
			t.locked = append(t.locked, e)
			t.rows = append(t.rows, e.cloneWithWakeTime())
		}
	}
}

// close undoes what was not committed, and resets t for the next Update.
func (t *tx) close() {
	for _, undo := range slices.Backward(t.undoLog) {
		undo()
	}
	t.locked = resetSlice(t.locked)
	t.rows = resetSlice(t.rows)
	t.deferred = resetSlice(t.deferred)
	t.undoLog = resetSlice(t.undoLog)
	t.writeErr = nil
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
	for _, changes := range t.deferred {
		for i := range changes.Endpoints {
			t.store.writeEndpoint(&changes.Endpoints[i])
		}
		for _, edit := range changes.Edits {
			t.store.applyEdit(edit)
		}
	}
	return nil
}

func (t *tx) Write(changes store.Changes) error {
	if t.writeErr == nil {
		t.writeErr = t.applyChanges(changes)
	}
	return t.writeErr
}

func (t *tx) applyChanges(changes store.Changes) error {
	t.deferred = append(t.deferred, changes)
	for _, record := range changes.Deliveries {
		t.updateDelivery(record)
	}
	for _, record := range changes.Reopened {
		t.updateDelivery(record)
	}
	for _, record := range changes.Added {
		if err := t.addDelivery(record); err != nil {
			return err
		}
	}
	for _, attempt := range changes.Attempts {
		t.addAttempt(attempt)
	}
	for _, record := range changes.Audit {
		if t.store.audit.get(record.Key) != nil {
			return store.ErrConflict
		}
		entry := &auditEntry{record}
		t.store.insertAudit(entry)
		t.undoLog = append(t.undoLog, func() { t.store.deleteAudit(entry) })
	}
	for _, record := range changes.Journal {
		if t.store.journal.get(record.Key) != nil {
			return store.ErrConflict
		}
		entry := &journalEntry{record}
		t.store.journal.insert(entry)
		t.undoLog = append(t.undoLog, func() { t.store.journal.delete(entry) })
	}
	return nil
}

func (t *tx) updateDelivery(record store.Delivery) {
	d := t.store.deliveries.get(record.Key)
	if d == nil {
		return
	}
	previous := d.Delivery
	record.Seq = previous.Seq
	record.BodyBytes = previous.BodyBytes
	record.ImportedID = previous.ImportedID
	t.store.updateDelivery(d, record)
	t.undoLog = append(t.undoLog, func() { t.store.updateDelivery(d, previous) })
}

func (t *tx) addDelivery(record store.Delivery) error {
	ev := t.store.events.get(record.Key.Event)
	if ev == nil {
		return fmt.Errorf("memory: Changes.Added names event key %x, which does not exist", record.Key.Event)
	}
	if t.store.deliveries.get(record.Key) != nil {
		return store.ErrConflict
	}
	d := newDelivery(record, ev, t.store.endpoints.get(record.Key.Endpoint))
	t.store.insertDelivery(d)
	t.undoLog = append(t.undoLog, func() { t.store.deleteDelivery(d) })
	return nil
}

func (t *tx) addAttempt(attempt store.Attempt) {
	d := t.store.deliveries.get(attempt.Delivery)
	hasSameSeq := func(stored store.Attempt) bool { return stored.Seq == attempt.Seq }
	if d == nil || (attempt.Late && slices.ContainsFunc(d.attempts, hasSameSeq)) {
		return
	}
	previous := d.attempts
	attempt.Response = cloneSlice(attempt.Response)
	d.attempts = append(d.attempts, attempt)
	t.undoLog = append(t.undoLog, func() { d.attempts = previous })
}

func (t *tx) Purge(key store.EndpointKey, maxRows int) (int, error) {
	deleted, _ := t.store.deleteDeliveries(collectFirst(t.store.scanEndpointDeliveries(key), maxRows), maxRows)
	for _, d := range deleted {
		t.undoLog = append(t.undoLog, func() { t.store.insertDelivery(d) })
	}
	return len(deleted), nil
}

func (t *tx) ReadQueues(reads []store.QueueRead) ([][]store.Delivery, error) {
	queues := make([][]store.Delivery, len(reads))
	for i, read := range reads {
		e := t.store.endpoints.get(read.Endpoint)
		if read.Stale {
			queues[i] = e.readStaleDeliveries(read)
		} else {
			queues[i] = e.readQueue(read)
		}
	}
	return queues, nil
}

func (e *endpoint) readQueue(read store.QueueRead) []store.Delivery {
	var found []store.Delivery
	for key, d := range e.queue.scanAscending(queueKey{read.Epoch, read.From}) {
		if key.epoch != read.Epoch {
			break
		}
		found = append(found, d.Delivery)
		if len(found) >= read.Limit || d.State.Due.After(read.Until) {
			break
		}
	}
	return found
}

func (e *endpoint) readStaleDeliveries(read store.QueueRead) []store.Delivery {
	var found []store.Delivery
	for key, d := range e.queue.scanAll() {
		if key.epoch >= read.Epoch || len(found) >= read.Limit {
			break
		}
		found = append(found, d.Delivery)
	}
	return found
}

func (t *tx) GetDeliveries(keys []store.DeliveryKey) ([]store.Delivery, error) {
	found := make([]store.Delivery, 0, len(keys))
	for _, key := range keys {
		if d := t.store.deliveries.get(key); d != nil {
			found = append(found, d.Delivery)
		}
	}
	return found, nil
}

func (t *tx) GetEvents(keys []store.Key) ([]store.Event, error) {
	found := make([]store.Event, 0, len(keys))
	for _, key := range keys {
		if ev := t.store.events.get(key); ev != nil {
			found = append(found, ev.cloneWithoutBody())
		}
	}
	return found, nil
}

func (t *tx) LoadEvents(keys []store.Key, receive func(store.Event)) {
	for _, key := range keys {
		if ev := t.store.events.get(key); ev != nil {
			receive(ev.cloneWithBody())
		}
	}
}
