package settings

import (
	"sync"

	"github.com/hookretry/hookretry/store"
)

// maxCacheBytes bounds a Cache, which is emptied when it is full.
const maxCacheBytes = 16 << 20

// Cache holds a value derived from each endpoint's settings and policy name. The zero value is
// ready, and safe for concurrent use.
type Cache[V any] struct {
	mutex     sync.Mutex
	entries   map[store.EndpointKey]cacheEntry[V]
	byteCount int
}

type cacheEntry[V any] struct {
	id, policy string
	settings   store.Secret
	value      V
}

// GetOrBuild calls build unless the cache has a value for the same id, settings and policy name.
func (c *Cache[V]) GetOrBuild(row *store.Endpoint, build func() V) V {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if entry, ok := c.entries[row.Key]; ok && entry.settings == row.Settings && entry.policy == row.Policy && entry.id == row.ID {
		return entry.value
	}
	const entryOverheadBytes = 600
	if c.byteCount += 2*len(row.Settings) + entryOverheadBytes; c.entries == nil || c.byteCount > maxCacheBytes {
		c.entries, c.byteCount = map[store.EndpointKey]cacheEntry[V]{}, 0
	}
	value := build()
	c.entries[row.Key] = cacheEntry[V]{row.ID, row.Policy, row.Settings, value}
	return value
}
