package migration

import (
	"testing"
	"time"

	"github.com/hookretry/hookretry/store"
)

func TestImportedDeliveryIsUnattemptedUntilItsFirstResult(t *testing.T) {
	state := store.DeliveryState{Status: store.StatusPending, Attempts: 2}
	for _, test := range []struct {
		delivery store.Delivery
		expected bool
	}{
		{store.Delivery{State: state, ImportedID: "msg_1"}, true},
		{store.Delivery{State: state, ImportedID: "msg_1", LastAttemptAt: time.Unix(1, 0)}, false},
		{store.Delivery{State: state}, false},
	} {
		if actual := isUnattempted(&test.delivery); actual != test.expected {
			t.Errorf("isUnattempted(%+v) = %v, expected %v", test.delivery, actual, test.expected)
		}
	}
}
