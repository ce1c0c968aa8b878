package boundedcache_test

import (
	"testing"

	"github.com/hookretry/hookretry/internal/boundedcache"
	. "github.com/hookretry/hookretry/internal/testkit"
)

const (
	entryBytes = 10
	capacity   = 1000
	maxBytes   = capacity * entryBytes
)

func newFullCache() *boundedcache.Cache[int, int] {
	cache := &boundedcache.Cache[int, int]{}
	for key := range capacity {
		cache.Set(key, key, entryBytes, maxBytes)
	}
	return cache
}

// countOriginalKeys counts the keys of newFullCache that cache still has.
func countOriginalKeys(cache *boundedcache.Cache[int, int]) int {
	count := 0
	for key := range capacity {
		if _, ok := cache.Get(key); ok {
			count++
		}
	}
	return count
}

func TestSetEvictsOnlyAsManyEntriesAsItNeeds(t *testing.T) {
	for name, c := range map[string]struct {
		key, byteCount, expectedCount int
		isStored                      bool
	}{
		"a new key":                       {capacity, entryBytes, capacity - 1, true},
		"a new key of three entries":      {capacity, 3 * entryBytes, capacity - 3, true},
		"an existing key":                 {0, entryBytes, capacity, true},
		"a new key above the bound":       {capacity, maxBytes + 1, capacity, false},
		"an existing key above the bound": {0, maxBytes + 1, capacity - 1, false},
	} {
		cache := newFullCache()
		cache.Set(c.key, -1, c.byteCount, maxBytes)
		value, ok := cache.Get(c.key)
		RequireEqual(t, name+": has the new value", ok && value == -1, c.isStored)
		RequireEqual(t, name+": original keys", countOriginalKeys(cache), c.expectedCount)
	}
}

func TestMostKeysHitInARotationSlightlyAboveTheBound(t *testing.T) {
	const keyCount, roundCount = capacity + capacity/10, 20
	cache := newFullCache()
	missCount := 0
	for i := range roundCount * keyCount {
		if _, ok := cache.Get(i % keyCount); !ok {
			missCount++
			cache.Set(i%keyCount, i, entryBytes, maxBytes)
		}
	}
	if missCount > roundCount*keyCount/2 {
		t.Errorf("%d of %d reads missed, expected at most half", missCount, roundCount*keyCount)
	}
}
