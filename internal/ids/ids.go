// Package ids makes keys, and turns them into the ids and cursors that users see.
package ids

import (
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/hookretry/hookretry/store"
)

// The prefixes of ids.
const (
	Event    = "evt_"
	Endpoint = "ep_"
	Audit    = "aud_"
	delivery = "dlv_"
)

// The alphabet is in byte order, so ids sort as their keys do.
var encoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// Source makes keys that increase within a microsecond. It is safe for concurrent use.
type Source struct {
	Rand io.Reader

	mu   sync.Mutex
	last store.Key
}

// Next returns a new key of the given time.
func (s *Source) Next(now time.Time) (store.Key, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.Time().Equal(now) {
		s.last = s.last.Next()
		return s.last, nil
	}
	var random [8]byte
	if _, err := io.ReadFull(s.Rand, random[:]); err != nil {
		return store.Key{}, fmt.Errorf("hookretry: reading Config.Rand: %w", err)
	}
	// The top bit stays clear, so that counting up cannot carry into the time.
	s.last = store.NewKey(now, binary.BigEndian.Uint64(random[:])>>1)
	return s.last, nil
}

// NewEnvelopeID returns an event id made from key, for an event that will be stored under another
// key. ParseGeneratedEventID rejects it, so a store need not search for it among the keys.
func NewEnvelopeID(key store.Key) string {
	key[8] |= envelopeBit
	return Format(Event, key)
}

// envelopeBit is the top bit of a key's number, which is clear in every key from a Source.
const envelopeBit = 0x80

// ParseGeneratedEventID returns the key of the event for which the engine would generate id. An
// event whose ID parses to its own Key can be found by that key, and needs no index of ids.
func ParseGeneratedEventID(id string) (store.Key, bool) {
	key, ok := Parse(Event, id)
	return key, ok && key[8]&envelopeBit == 0
}

// IsGeneratedEventID reports whether ParseGeneratedEventID(id) is key.
func IsGeneratedEventID(id string, key store.Key) bool {
	var buffer [48]byte
	return key[8]&envelopeBit == 0 && id == string(encoding.AppendEncode(append(buffer[:0], Event...), key[:]))
}

// Format returns the id of a key.
func Format(prefix string, k store.Key) string { return format(prefix, k[:]) }

// Parse undoes Format.
func Parse(prefix, id string) (store.Key, bool) {
	var k store.Key
	ok := parse(prefix, id, k[:])
	return k, ok
}

// FormatDelivery returns the id of a delivery.
func FormatDelivery(k store.DeliveryKey) string {
	var raw [24]byte
	copy(raw[:], k.Event[:])
	binary.BigEndian.PutUint64(raw[16:], uint64(k.Endpoint))
	return format(delivery, raw[:])
}

// ParseDelivery undoes FormatDelivery.
func ParseDelivery(id string) (store.DeliveryKey, bool) {
	var raw [24]byte
	ok := parse(delivery, id, raw[:])
	k := store.DeliveryKey{Event: store.Key(raw[:16]), Endpoint: store.EndpointKey(binary.BigEndian.Uint64(raw[16:]))}
	return k, ok && k.Endpoint > 0
}

func format(prefix string, raw []byte) string {
	var buf [48]byte
	return string(encoding.AppendEncode(append(buf[:0], prefix...), raw))
}

// parse accepts only what format gives, so that a key has one id.
func parse(prefix, id string, destination []byte) bool {
	text, ok := strings.CutPrefix(id, prefix)
	if !ok || len(text) != encoding.EncodedLen(len(destination)) {
		return false
	}
	_, err := encoding.Decode(destination, []byte(text))
	return err == nil && format(prefix, destination) == id
}
