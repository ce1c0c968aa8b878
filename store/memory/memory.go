// Package memory is a store that lives as long as its process. It is for tests, for simulations,
// and for senders that can afford to lose their queue.
//
//	engine, err := hookretry.New(hookretry.Config{Store: memory.New(), Sender: sender})
package memory

import (
	"cmp"
	"context"
	"hash/maphash"
	"sync"

	"github.com/hookretry/hookretry/store"
)

// Store is a store.Store in memory. Several engines can share one.
type Store struct {
	mu sync.Mutex

	endpoints       map[store.EndpointKey]*endpoint
	endpointsByID   map[string]*endpoint
	lastEndpointKey store.EndpointKey
	subscribers     map[store.Topic][]*endpoint
	versions        map[string]int64 // by tenant
	lastVersion     int64
	wakeups         *table[wakeupKey, *endpoint]

	events     *packedTable[store.Key] // of packedEvent
	topics     topicSet
	lastSeq    int64
	deliveries *packedTable[deliveryRowKey] // of packedDelivery

	// These omit an ID that is generated from its event's key.
	eventKeysByName hashIndex
	eventKeysByID   *table[idKey, struct{}] // nil until a search in all tenants
	hashSeed        maphash.Seed

	audit        *table[store.Key, store.Audit]
	pendingAudit *table[pendingAuditKey, struct{}]
	journal      *table[store.Key, store.JournalEntry]

	endpointIndexes, eventIndexes, deliveryIndexes, auditIndexes, journalIndexes *indexes

	tx     tx     // reused by each Update
	buffer []byte // reused for packing
}

var _ store.Store = (*Store)(nil)

// New returns an empty store.
func New() *Store {
	s := &Store{
		endpoints: map[store.EndpointKey]*endpoint{}, endpointsByID: map[string]*endpoint{},
		subscribers: map[store.Topic][]*endpoint{}, versions: map[string]int64{},
		wakeups:    newTable[wakeupKey, *endpoint](compareWakeupKeys),
		events:     newPackedTable(compareKeys),
		deliveries: newPackedTable(compareDeliveryRowKeys),
		topics:     topicSet{numbers: map[store.Topic]int{}},
		hashSeed:   maphash.MakeSeed(),
		audit:      newTable[store.Key, store.Audit](compareKeys),
		journal:    newTable[store.Key, store.JournalEntry](compareKeys),
		pendingAudit: newTable[pendingAuditKey, struct{}](func(a, b pendingAuditKey) int {
			return cmp.Or(cmp.Compare(a.due, b.due), a.key.Compare(b.key))
		}),
	}
	s.tx.store = s
	s.endpointIndexes = &indexes{scanKeys: s.scanEndpointKeys, getColumns: s.getEndpointColumns, byColumnSets: map[columnSet]index{}}
	s.eventIndexes = newIndexes(s.events.offsets, toIndexKey, s.getEventColumns)
	s.auditIndexes = newIndexes(s.audit, toIndexKey, s.getAuditColumns)
	s.journalIndexes = newIndexes(s.journal, toIndexKey, func(key store.DeliveryKey) columns { return columns{tenant: s.journal.findValue(key.Event).Tenant} })
	s.deliveryIndexes = newIndexes(s.deliveries.offsets, deliveryRowKey.toDeliveryKey, s.getDeliveryColumns)
	return s
}

func toIndexKey(key store.Key) store.DeliveryKey { return store.DeliveryKey{Event: key} }

// withLock runs f under the store's lock, unless ctx has ended.
func withLock[T any](ctx context.Context, s *Store, f func() (T, error)) (T, error) {
	if err := ctx.Err(); err != nil {
		return *new(T), err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return f()
}
