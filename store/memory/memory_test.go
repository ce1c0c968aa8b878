package memory_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
	"github.com/hookretry/hookretry/store/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return memory.New() })
}

func TestContractWithIndexesFromTheStart(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store {
		s := memory.New()
		for _, tenant := range []*string{nil, new("")} {
			keys := store.KeyRange{Tenant: tenant, To: store.MaxKey()}
			for _, query := range []store.Query{
				store.EndpointQuery{Tenant: tenant}, store.EventQuery{KeyRange: keys}, store.AuditQuery{KeyRange: keys},
				store.DeliveryQuery{KeyRange: keys}, store.DeliveryQuery{KeyRange: keys, Status: store.StatusFailed},
			} {
				_, err := s.CountRows(t.Context(), query)
				requireNoError(t, err)
			}
		}
		return s
	})
}

func requireNoError(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}

// workload makes the calls of an engine for events with one delivery, which succeeds at once.
type workload struct {
	store      *memory.Store
	eventCount int
}

const endpointCount = 1000

func newWorkload(tb testing.TB) *workload {
	tb.Helper()
	w := &workload{store: memory.New()}
	for i := range endpointCount {
		_, err := w.store.AddEndpoint(tb.Context(), store.Endpoint{ID: fmt.Sprint(i), Tenant: "tenant"}, nil)
		requireNoError(tb, err)
	}
	return w
}

func (w *workload) deliverEvent(tb testing.TB) {
	w.eventCount++
	now := time.Unix(1_800_000_000+int64(w.eventCount), 0).UTC()
	key := store.DeliveryKey{Event: store.NewKey(now, 1), Endpoint: store.EndpointKey(1 + w.eventCount%endpointCount)}
	requireNoError(tb, w.store.Append(tb.Context(), []store.Publication{{
		Event:      store.Event{Key: key.Event, Tenant: "tenant", ID: ids.Format(ids.Event, key.Event), Type: "order.paid", Body: []byte(`{"id":1}`)},
		Deliveries: []store.Delivery{{Key: key, State: store.DeliveryState{Status: store.StatusPending, Due: now}}},
	}}, nil))
	due, _, err := w.store.ListWakeups(tb.Context(), store.WakeupQuery{Until: now, Limit: 1})
	requireNoError(tb, err)
	requireNoError(tb, w.store.Update(tb.Context(), store.Selection{Keys: []store.EndpointKey{due[0].Endpoint}}, func(tx store.Tx, _ []store.Endpoint) error {
		queues, err := tx.ReadQueues([]store.QueueRead{{Endpoint: key.Endpoint, Until: now, Limit: 1}})
		tx.LoadEvents([]store.Key{key.Event}, func(store.Event) {})
		start := now.Add(time.Millisecond)
		delivery := &queues[0][0]
		delivery.State = store.DeliveryState{Status: store.StatusSucceeded, Attempts: 1}
		delivery.LastAttemptAt = start
		delivery.LastStatusCode = 200
		return errors.Join(err, tx.Write(store.Changes{Deliveries: queues[0], Attempts: []store.Attempt{{
			Delivery: key, Seq: int64(w.eventCount / endpointCount), Number: 1, Start: start, Duration: 50 * time.Millisecond, StatusCode: 200,
		}}}))
	}))
}

func BenchmarkDeliverEvent(b *testing.B) {
	w := newWorkload(b)
	b.ReportAllocs()
	for b.Loop() {
		w.deliverEvent(b)
	}
}

func BenchmarkListDeliveries(b *testing.B) {
	for _, eventCount := range []int{100_000, 1_000_000} {
		w := newWorkload(b)
		for range eventCount {
			w.deliverEvent(b)
		}
		keys := store.KeyRange{To: store.MaxKey(), Limit: 50}
		for name, query := range map[string]store.DeliveryQuery{
			"all": {KeyRange: keys}, "failed": {KeyRange: keys, Status: store.StatusFailed}, "endpoint": {KeyRange: keys, Endpoint: 1},
		} {
			b.Run(fmt.Sprint(eventCount, "/", name), func(b *testing.B) {
				start := time.Now()
				_, err := w.store.ListDeliveries(b.Context(), query)
				firstPage := time.Since(start)
				for b.Loop() && err == nil {
					_, err = w.store.ListDeliveries(b.Context(), query)
				}
				requireNoError(b, err)
				b.ReportMetric(firstPage.Seconds(), "s/first-page")
			})
		}
	}
}
