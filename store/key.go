package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"time"
)

// Key identifies an event or an audit entry. Keys sort as bytes, and by time first.
type Key [16]byte

// signBit is flipped in a key's time, so that times before 1970 sort first.
const signBit = 1 << 63

// NewKey makes the key of a time and a number that distinguishes records of that microsecond.
func NewKey(at time.Time, n uint64) Key {
	var k Key
	binary.BigEndian.PutUint64(k[:8], uint64(at.UnixMicro())^signBit)
	binary.BigEndian.PutUint64(k[8:], n)
	return k
}

// MaxKey is above every key in use.
func MaxKey() Key { return NewKey(time.UnixMicro(math.MaxInt64), math.MaxUint64) }

// Time returns the time that the key was made of.
func (k Key) Time() time.Time {
	return time.UnixMicro(int64(binary.BigEndian.Uint64(k[:8]) ^ signBit)).UTC()
}

// Next returns the lowest key above k.
func (k Key) Next() Key {
	for i := len(k) - 1; i >= 0; i-- {
		if k[i]++; k[i] != 0 {
			break
		}
	}
	return k
}

// Compare returns -1, 0 or 1 as k sorts before, with or after o.
func (k Key) Compare(o Key) int { return bytes.Compare(k[:], o[:]) }

// EndpointKey identifies an endpoint permanently: one that is deleted and added again gets another.
type EndpointKey int64

// DeliveryKey identifies a delivery.
type DeliveryKey struct {
	Event    Key
	Endpoint EndpointKey
}

// Compare orders by event and then by endpoint.
func (k DeliveryKey) Compare(o DeliveryKey) int {
	return cmp.Or(k.Event.Compare(o.Event), cmp.Compare(k.Endpoint, o.Endpoint))
}

// Compare returns -1, 0 or 1 as p is before, at or after other.
func (p QueuePosition) Compare(other QueuePosition) int {
	return cmp.Or(p.Due.Compare(other.Due), cmp.Compare(p.Seq, other.Seq))
}
