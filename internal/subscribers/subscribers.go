// Package subscribers finds the endpoints that get an event, and caches them so that most publishes
// need no read. The store verifies the cache: see store.TenantVersion.
package subscribers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/hookretry/hookretry/internal/boundedcache"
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

const (
	// entryOverheadBytes estimates a map entry without its strings, and subscriberBytes a store.Subscriber with its own.
	entryOverheadBytes = 200
	subscriberBytes    = 150
	// maxCacheBytes bounds each map of a Cache. It fits about 90,000 topics with one subscriber each.
	maxCacheBytes = 32 << 20
)

// Cache holds the latest Set of each topic. The zero value is ready, and safe for concurrent use.
type Cache struct {
	sets boundedcache.Cache[store.Topic, Set]
	// versions has the version of each tenant's latest lookup, which invalidates its sets of other versions.
	versions boundedcache.Cache[string, int64]
}

// Get returns the Set that was last looked up for topic, which may be stale.
func (c *Cache) Get(topic store.Topic) (Set, bool) {
	set, hasSet := c.sets.Get(topic)
	version, hasVersion := c.versions.Get(topic.Tenant)
	if !hasSet || !hasVersion || set.Version != version {
		return Set{}, false
	}
	return set, true
}

func (c *Cache) storeSet(topic store.Topic, set Set) {
	// The caller's strings may be parts of larger ones.
	topic = store.Topic{Tenant: strings.Clone(topic.Tenant), Type: strings.Clone(topic.Type)}
	setBytes := entryOverheadBytes + len(topic.Tenant) + len(topic.Type) + subscriberBytes*len(set.Subscribers)
	c.sets.Set(topic, set, setBytes, maxCacheBytes)
	c.versions.Set(topic.Tenant, set.Version, entryOverheadBytes+len(topic.Tenant), maxCacheBytes)
}

// Lookup sets each element of sets to the current Set of its key, and caches it. The same call of
// outbox also reads what query names, which is in the result.
func (c *Cache) Lookup(ctx context.Context, outbox store.Outbox, sets map[store.Topic]Set, query store.LookupQuery) (store.LookupResult, error) {
	indexes := map[store.Topic]int{}
	for topic := range sets {
		for _, subscription := range listMatchingSubscriptions(topic.Type) {
			stored := store.Topic{Tenant: topic.Tenant, Type: subscription}
			if _, ok := indexes[stored]; !ok {
				indexes[stored] = len(query.Topics)
				query.Topics = append(query.Topics, stored)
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
