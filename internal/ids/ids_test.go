package ids

import (
	"testing"

	"github.com/hookretry/hookretry/store"
)

// FuzzParse checks that a key has one id or cursor, and no other.
func FuzzParse(f *testing.F) {
	f.Add(Format(Event, store.MaxKey()))
	f.Add(FormatDelivery(store.DeliveryKey{Endpoint: 1}))
	f.Fuzz(func(t *testing.T, id string) {
		if key, ok := Parse(Event, id); ok && Format(Event, key) != id {
			t.Errorf("%q is another name of %v", id, key)
		}
		if key, ok := ParseDelivery(id); ok && (FormatDelivery(key) != id || key.Endpoint < 1) {
			t.Errorf("%q is another name of %v", id, key)
		}
	})
}
