package memory

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/hookretry/hookretry/store"
)

// deliveryRowKey is a store.DeliveryKey with an alignment of 1, so that its rows have no padding.
type deliveryRowKey struct {
	event    store.Key
	endpoint [8]byte
}

func toRowKey(key store.DeliveryKey) deliveryRowKey {
	rowKey := deliveryRowKey{event: key.Event}
	binary.LittleEndian.PutUint64(rowKey.endpoint[:], uint64(key.Endpoint))
	return rowKey
}

func (k deliveryRowKey) toDeliveryKey() store.DeliveryKey {
	return store.DeliveryKey{Event: k.event, Endpoint: store.EndpointKey(binary.LittleEndian.Uint64(k.endpoint[:]))}
}

func compareDeliveryRowKeys(a, b deliveryRowKey) int {
	if order := compareKeys(a.event, b.event); order != 0 {
		return order
	}
	return compareIntegers(int64(binary.LittleEndian.Uint64(a.endpoint[:])), int64(binary.LittleEndian.Uint64(b.endpoint[:])))
}

// queueKey is the sort key of a pending delivery among its endpoint's.
type queueKey struct{ epoch, due, seq int64 }

func getFirstQueueKey(epoch int64) queueKey { return queueKey{epoch: epoch, due: math.MinInt64} }

func compareQueueKeys(a, b queueKey) int {
	return cmp.Or(compareIntegers(a.epoch, b.epoch), compareIntegers(a.due, b.due), compareIntegers(a.seq, b.seq))
}

// getDelivery returns the empty string if the delivery does not exist.
func (s *Store) getDelivery(key store.DeliveryKey) packedDelivery {
	return packedDelivery(s.deliveries.getValue(toRowKey(key)))
}

// putDelivery inserts a delivery that does not exist or was unlinked, followed by its packed attempts.
func (s *Store) putDelivery(delivery *store.Delivery, attempts string) {
	s.deliveries.setValue(toRowKey(delivery.Key), s.packDelivery(delivery, attempts), nil)
	s.deliveryIndexes.addRecord(delivery.Key)
	if delivery.State.Status == store.StatusPending {
		s.endpoints[delivery.Key.Endpoint].queue.setRow(getQueueKey(delivery), delivery.Key.Event)
	}
}

// unlinkDelivery removes a delivery, as it is stored, from its queue and the indexes.
func (s *Store) unlinkDelivery(stored *store.Delivery) {
	s.deliveryIndexes.removeRecord(stored.Key)
	if stored.State.Status == store.StatusPending {
		s.endpoints[stored.Key.Endpoint].queue.deleteRow(getQueueKey(stored))
	}
}

// deleteDelivery does nothing if the delivery does not exist.
func (s *Store) deleteDelivery(key store.DeliveryKey) {
	if packed := s.getDelivery(key); packed != "" {
		stored, _ := packed.unpackDelivery(key)
		s.unlinkDelivery(&stored)
		s.deliveries.deleteRow(toRowKey(key))
	}
}

func getQueueKey(delivery *store.Delivery) queueKey {
	return queueKey{epoch: delivery.State.Epoch, due: delivery.State.Due.UnixMicro(), seq: delivery.Seq}
}

func (s *Store) listEventDeliveries(event store.Key) (keys []store.DeliveryKey) {
	for key := range s.deliveries.scanKeysFrom(deliveryRowKey{event: event}) {
		if key.event != event {
			break
		}
		keys = append(keys, key.toDeliveryKey())
	}
	return keys
}
