// Package memory is a store that lives as long as its process. It is for tests, for simulations,
// and for senders that can afford to lose their queue.
//
//	engine, err := hookretry.New(hookretry.Config{Store: memory.New(), Sender: sender})
package memory

import (
	"cmp"
	"context"
	"sync"

	"github.com/hookretry/hookretry/store"
)

// Store is a store.Store in memory. Several engines can share one.
type Store struct {
	mutex sync.Mutex // guards all other fields

	endpoints       *table[store.EndpointKey, *endpoint]
	endpointsByID   map[string]*endpoint // the live ones
	lastEndpointKey store.EndpointKey
	subscribers     map[store.Topic][]*endpoint
	versions        map[string]int64 // by tenant
	lastVersion     int64
	wakeups         *orderedMap[wakeupKey, *endpoint]

	events       *table[store.Key, *event]
	eventsByName *orderedMap[store.Name, *event]
	lastSeq      int64
	deliveries   *table[store.DeliveryKey, *delivery]

	audit        *table[store.Key, *auditEntry]
	pendingAudit *orderedMap[pendingAuditKey, *auditEntry]
	journal      *table[store.Key, *journalEntry]

	tx tx // reused by each Update, with its buffers
}

var _ store.Store = (*Store)(nil)

// New returns an empty store.
func New() *Store {
	s := &Store{
		endpoints:     newTable[store.EndpointKey, *endpoint](cmp.Compare),
		endpointsByID: map[string]*endpoint{},
		subscribers:   map[store.Topic][]*endpoint{},
		versions:      map[string]int64{},
		wakeups:       newOrderedMap[wakeupKey, *endpoint](compareWakeupKeys),
		events:        newTable[store.Key, *event](store.Key.Compare),
		eventsByName:  newOrderedMap[store.Name, *event](compareNames),
		deliveries:    newTable[store.DeliveryKey, *delivery](store.DeliveryKey.Compare),
		audit:         newTable[store.Key, *auditEntry](store.Key.Compare),
		pendingAudit:  newOrderedMap[pendingAuditKey, *auditEntry](comparePendingAuditKeys),
		journal:       newTable[store.Key, *journalEntry](store.Key.Compare),
	}
	s.tx.store = s
	return s
}

// lock acquires s.mutex, unless ctx has ended.
func (s *Store) lock(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mutex.Lock()
	return nil
}

// cloneSlice returns nil for an empty slice. The store shares no slice with its callers.
func cloneSlice[T any](items []T) []T { return append([]T(nil), items...) }
