package subscribers

import (
	"strconv"
	"testing"

	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

func TestANewVersionInvalidatesOnlyTheOtherSetsOfItsTenant(t *testing.T) {
	var cache Cache
	topics := []store.Topic{{Tenant: "a", Type: "refreshed"}, {Tenant: "a", Type: "stale"}, {Tenant: "b", Type: "stale"}}
	for _, topic := range topics {
		cache.storeSet(topic, Set{Version: 1})
	}
	cache.storeSet(topics[0], Set{Version: 2})
	var versions []int64
	for _, topic := range topics {
		set, _ := cache.Get(topic)
		versions = append(versions, set.Version)
	}
	RequireEqual(t, "cached versions", versions, []int64{2, 0, 1})
}

func TestAFullCacheEvictsOneSetForEachNewOne(t *testing.T) {
	const topicCount = 300
	const fittingCount = 100
	// Each set takes slightly more than 1/(fittingCount+1) of the cache.
	set := Set{Subscribers: make([]store.Subscriber, maxCacheBytes/(fittingCount+1)/subscriberBytes+1)}
	var cache Cache
	for i := range topicCount {
		cache.storeSet(store.Topic{Type: strconv.Itoa(i)}, set)
		cachedCount := 0
		for j := range i + 1 {
			if _, ok := cache.Get(store.Topic{Type: strconv.Itoa(j)}); ok {
				cachedCount++
			}
		}
		RequireEqual(t, "cached sets", cachedCount, min(i+1, fittingCount))
	}
}
