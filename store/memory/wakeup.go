package memory

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/hookretry/hookretry/store"
)

type wakeupKey struct {
	at       time.Time
	endpoint store.EndpointKey
}

func compareWakeupKeys(a, b wakeupKey) int {
	return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.endpoint, b.endpoint))
}

// setWakeTime clears the wake time of e if at is zero.
func (s *Store) setWakeTime(e *endpoint, at time.Time) {
	if !e.WakeAt.IsZero() {
		s.wakeups.delete(wakeupKey{e.WakeAt, e.Key})
	}
	e.WakeAt = at
	if !at.IsZero() {
		s.wakeups.set(wakeupKey{at, e.Key}, e)
	}
}

// ListWakeups implements store.Store.
func (s *Store) ListWakeups(ctx context.Context, query store.WakeupQuery) (due []store.Wakeup, next time.Time, err error) {
	if err := s.lock(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer s.mutex.Unlock()
	for key, e := range s.wakeups.scanAscending(wakeupKey{at: query.From}) {
		if key.at.After(query.Until) || len(due) >= query.Limit {
			break
		}
		due = append(due, store.Wakeup{Endpoint: e.Key, At: e.WakeAt, Tenant: e.Tenant})
	}
	for key := range s.wakeups.scanAscending(wakeupKey{at: query.Until, endpoint: math.MaxInt64}) {
		return due, key.at, nil
	}
	return due, time.Time{}, nil
}
