package memory

import (
	"cmp"
	"iter"

	"github.com/hookretry/hookretry/store"
)

type delivery struct {
	store.Delivery
	event    *event
	endpoint *endpoint
	attempts []store.Attempt // in the order in which they were added
}

func newDelivery(record store.Delivery, ev *event, e *endpoint) *delivery {
	record.Seq = ev.Seq
	record.BodyBytes = ev.BodyBytes
	return &delivery{Delivery: record, event: ev, endpoint: e}
}

func (d *delivery) primaryKey() store.DeliveryKey { return d.Key }

func (d *delivery) columns() columns {
	values := d.event.columns()
	values.id = d.ImportedID
	values.endpoint = d.Key.Endpoint
	values.deleted = d.endpoint.isDeleted()
	values.status = d.State.Status
	if d.isPending() && d.State.Epoch < d.endpoint.State.Epoch {
		values.status = store.StatusFailed
	}
	return values
}

func (d *delivery) isPending() bool { return d.State.Status == store.StatusPending }

func (d *delivery) toLoggedDelivery() store.LoggedDelivery {
	return store.LoggedDelivery{
		Delivery:      d.Delivery,
		Tenant:        d.event.Tenant,
		EventID:       d.event.ID,
		EventType:     d.event.Type,
		EndpointID:    d.endpoint.ID,
		EndpointEpoch: d.endpoint.State.Epoch,
	}
}

// queueKey orders the pending deliveries of one endpoint.
type queueKey struct {
	epoch    int64
	position store.QueuePosition
}

func compareQueueKeys(a, b queueKey) int {
	return cmp.Or(cmp.Compare(a.epoch, b.epoch), a.position.Compare(b.position))
}

func (d *delivery) queueKey() queueKey {
	return queueKey{d.State.Epoch, store.QueuePosition{Due: d.State.Due, Seq: d.Seq}}
}

func (d *delivery) addToQueue() {
	if d.isPending() {
		d.endpoint.queue.set(d.queueKey(), d)
	}
}

func (d *delivery) removeFromQueue() {
	if d.isPending() {
		d.endpoint.queue.delete(d.queueKey())
	}
}

func (s *Store) insertDelivery(d *delivery) {
	s.deliveries.insert(d)
	d.addToQueue()
}

func (s *Store) deleteDelivery(d *delivery) {
	d.removeFromQueue()
	s.deliveries.delete(d)
}

// updateDelivery replaces the stored fields of d with record, which has the same key.
func (s *Store) updateDelivery(d *delivery, record store.Delivery) {
	d.removeFromQueue()
	s.deliveries.removeFromIndexes(d)
	d.Delivery = record
	s.deliveries.addToIndexes(d)
	d.addToQueue()
}

func (s *Store) listEventDeliveries(eventKey store.Key) []*delivery {
	var found []*delivery
	for key, d := range s.deliveries.records.scanAscending(store.DeliveryKey{Event: eventKey}) {
		if key.Event != eventKey {
			break
		}
		found = append(found, d)
	}
	return found
}

func (s *Store) scanEndpointDeliveries(key store.EndpointKey) iter.Seq[*delivery] {
	allKeys := keyRange[store.DeliveryKey]{to: store.DeliveryKey{Event: store.MaxKey()}, ascending: true}
	return s.deliveries.scan(newFilter(nil, columns{endpoint: key}), allKeys)
}
