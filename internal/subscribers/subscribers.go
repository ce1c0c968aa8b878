// Package subscribers finds the endpoints that get an event, and caches them so that most publishes
// need no read. The store verifies the cache: see store.TenantVersion.
package subscribers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/hookretry/hookretry/store"
)

// allTypes is what an endpoint with no event types subscribes to. No event has it as its type.
const allTypes = ""

// ListSubscriptions returns the types under which the store indexes an endpoint with eventTypes.
func ListSubscriptions(eventTypes []string) []string {
	if len(eventTypes) == 0 {
		return []string{allTypes}
	}
	return eventTypes
}

// CheckPattern refuses an asterisk that is not all of pattern, or all of its last segment.
func CheckPattern(pattern string) error {
	if pattern != "*" && strings.Contains(strings.TrimSuffix(pattern, ".*"), "*") {
		return errors.New("has an asterisk that is not a pattern; write * for all types, or a prefix such as order.*")
	}
	return nil
}

// listMatchingSubscriptions returns each subscription that matches eventType. It may have duplicates.
func listMatchingSubscriptions(eventType string) []string {
	subscriptions := []string{eventType, allTypes, "*"}
	for index := range len(eventType) {
		if eventType[index] == '.' {
			subscriptions = append(subscriptions, eventType[:index+1]+"*")
		}
	}
	return subscriptions
}

// Set is the subscribers of one event type in one tenant, at one version of that tenant.
type Set struct {
	// Subscribers is in key order. It is shared, and must not be changed.
	Subscribers []store.Subscriber
	Version     int64
}

// maxCacheBytes bounds a Cache, which is emptied when it is full.
const maxCacheBytes = 32 << 20

// Cache holds the latest Set of each topic. The zero value is ready, and safe for concurrent use.
type Cache struct {
	mutex     sync.RWMutex
	tenants   map[string]*tenantSets
	byteCount int
}

type tenantSets struct {
	version   int64
	byType    map[string][]store.Subscriber
	byteCount int
}

// Get returns the Set that was last looked up for topic, which may be stale.
func (c *Cache) Get(topic store.Topic) (Set, bool) {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	tenant := c.tenants[topic.Tenant]
	if tenant == nil {
		return Set{}, false
	}
	subscribers, ok := tenant.byType[topic.Type]
	return Set{subscribers, tenant.version}, ok
}

func (c *Cache) storeSet(topic store.Topic, set Set) {
	const topicOverheadBytes, subscriberBytes = 400, 150
	size := topicOverheadBytes + len(topic.Tenant) + len(topic.Type) + subscriberBytes*len(set.Subscribers)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.tenants == nil || c.byteCount+size > maxCacheBytes {
		c.tenants, c.byteCount = map[string]*tenantSets{}, 0
	}
	tenant := c.tenants[topic.Tenant]
	if tenant == nil || tenant.version != set.Version {
		if tenant != nil {
			c.byteCount -= tenant.byteCount
		}
		tenant = &tenantSets{version: set.Version, byType: map[string][]store.Subscriber{}}
		c.tenants[strings.Clone(topic.Tenant)] = tenant
	}
	if _, ok := tenant.byType[topic.Type]; !ok {
		tenant.byType[strings.Clone(topic.Type)] = set.Subscribers
		tenant.byteCount, c.byteCount = tenant.byteCount+size, c.byteCount+size
	}
}

// Lookup sets each element of sets to the current Set of its key, and caches it. The same call of
// outbox also reads what query names, which is in the result.
func (c *Cache) Lookup(ctx context.Context, outbox store.Outbox, sets map[store.Topic]Set, query store.LookupQuery) (store.LookupResult, error) {
	indexes := map[store.Topic]int{}
	for topic := range sets {
		for _, subscription := range listMatchingSubscriptions(topic.Type) {
			stored := store.Topic{Tenant: topic.Tenant, Type: subscription}
			if _, ok := indexes[stored]; !ok {
				indexes[stored], query.Topics = len(query.Topics), append(query.Topics, stored)
			}
		}
	}
	result, err := outbox.Lookup(ctx, query)
	if err != nil {
		return result, err
	}
	for topic := range sets {
		set := Set{Version: result.Versions[topic.Tenant]}
		for _, subscription := range listMatchingSubscriptions(topic.Type) {
			set.Subscribers = append(set.Subscribers, result.Subscribers[indexes[store.Topic{Tenant: topic.Tenant, Type: subscription}]]...)
		}
		slices.SortFunc(set.Subscribers, func(a, b store.Subscriber) int { return cmp.Compare(a.Key, b.Key) })
		set.Subscribers = slices.CompactFunc(set.Subscribers, func(a, b store.Subscriber) bool { return a.Key == b.Key })
		sets[topic] = set
		c.storeSet(topic, set)
	}
	return result, nil
}
