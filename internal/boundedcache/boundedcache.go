// Package boundedcache is a map with a bound on the bytes of its entries.
//
// It evicts random entries, so its hit rate falls gradually when the keys in use exceed the bound.
// Evicting the least recently used would miss every time on keys that are used in rotation.
package boundedcache

import "sync"

// Cache is safe for concurrent use. The zero value is empty and ready.
type Cache[K comparable, V any] struct {
	mutex     sync.RWMutex
	entries   map[K]entry[V]
	byteCount int
}

type entry[V any] struct {
	value     V
	byteCount int
}

// Get returns the value of key, unless it was never set or has been evicted.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	found, ok := c.entries[key]
	return found.value, ok
}

// Set replaces the entry of key with one of byteCount bytes, and evicts others until the total is at
// most maxBytes. If byteCount alone exceeds maxBytes, it only removes the entry of key.
func (c *Cache[K, V]) Set(key K, value V, byteCount, maxBytes int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.removeEntry(key)
	if byteCount > maxBytes {
		return
	}
	for c.byteCount+byteCount > maxBytes {
		c.removeRandomEntry()
	}
	if c.entries == nil {
		c.entries = map[K]entry[V]{}
	}
	c.entries[key] = entry[V]{value, byteCount}
	c.byteCount += byteCount
}

func (c *Cache[K, V]) removeRandomEntry() {
	for key := range c.entries { // Each iteration over a map starts at a random entry.
		c.removeEntry(key)
		return
	}
}

func (c *Cache[K, V]) removeEntry(key K) {
	c.byteCount -= c.entries[key].byteCount
	delete(c.entries, key)
}
