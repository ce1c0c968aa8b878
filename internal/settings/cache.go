package settings

import (
	"github.com/hookretry/hookretry/internal/boundedcache"
	"github.com/hookretry/hookretry/store"
)

const (
	// entryOverheadBytes estimates an entry without its text: about 150 bytes of map, 200 of Settings,
	// and 300 for the policy and limits in the engine's value.
	entryOverheadBytes = 650
	// maxCacheBytes bounds a Cache. An entry holds its settings twice, as stored and as decoded. A URL
	// and a secret take about 200 bytes, so an entry takes about 1 KiB, and about 64,000 endpoints fit.
	maxCacheBytes = 64 << 20
)

// Cache holds a value derived from each endpoint's settings and policy name. The zero value is
// ready, and safe for concurrent use.
type Cache[V any] struct {
	entries boundedcache.Cache[store.EndpointKey, cacheEntry[V]]
}

type cacheEntry[V any] struct {
	id, policy string
	settings   store.Secret
	value      V
}

// GetOrBuild calls build unless the cache has a value for the same id, settings and policy name. It
// holds no lock during build, so concurrent calls for one endpoint may each build a value.
func (c *Cache[V]) GetOrBuild(row *store.Endpoint, build func() V) V {
	entry, ok := c.entries.Get(row.Key)
	if ok && entry.settings == row.Settings && entry.policy == row.Policy && entry.id == row.ID {
		return entry.value
	}
	value := build()
	c.entries.Set(row.Key, cacheEntry[V]{row.ID, row.Policy, row.Settings, value}, entryOverheadBytes+2*len(row.Settings), maxCacheBytes)
	return value
}
