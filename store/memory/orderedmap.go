package memory

import (
	"iter"

	"github.com/tidwall/btree"
)

// orderedMap is a map that is sorted by key. It must not be modified during a scan.
type orderedMap[K, V any] struct {
	tree *btree.BTreeG[mapEntry[K, V]]
	// hint is the path of the previous search. Most searches are for the same key or a new highest one.
	hint btree.PathHint
}

type mapEntry[K, V any] struct {
	key   K
	value V
}

func newOrderedMap[K, V any](compareKeys func(a, b K) int) *orderedMap[K, V] {
	isLess := func(a, b mapEntry[K, V]) bool { return compareKeys(a.key, b.key) < 0 }
	return &orderedMap[K, V]{tree: btree.NewBTreeGOptions(isLess, btree.Options{NoLocks: true})}
}

// get returns the zero value if key does not exist.
func (m *orderedMap[K, V]) get(key K) V {
	entry, _ := m.tree.GetHint(mapEntry[K, V]{key: key}, &m.hint)
	return entry.value
}

func (m *orderedMap[K, V]) set(key K, value V) {
	m.tree.SetHint(mapEntry[K, V]{key, value}, &m.hint)
}

func (m *orderedMap[K, V]) delete(key K) {
	m.tree.DeleteHint(mapEntry[K, V]{key: key}, &m.hint)
}

func (m *orderedMap[K, V]) isEmpty() bool { return m.tree.Len() == 0 }

// scanAll yields every entry, ascending.
func (m *orderedMap[K, V]) scanAll() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		m.tree.Scan(func(entry mapEntry[K, V]) bool { return yield(entry.key, entry.value) })
	}
}

// scanAscending yields the entries at or above first.
func (m *orderedMap[K, V]) scanAscending(first K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		m.tree.AscendHint(mapEntry[K, V]{key: first}, func(entry mapEntry[K, V]) bool { return yield(entry.key, entry.value) }, &m.hint)
	}
}

// scanDescending yields the entries at or below first.
func (m *orderedMap[K, V]) scanDescending(first K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		m.tree.Descend(mapEntry[K, V]{key: first}, func(entry mapEntry[K, V]) bool { return yield(entry.key, entry.value) })
	}
}
