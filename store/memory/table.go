package memory

import "iter"

// record is a row of a table.
type record[K any] interface {
	primaryKey() K
	columns() columns
}

// table holds records by key. It has an index for each columnSet that a scan has used. The first such
// scan builds it, so a store that is never listed maintains none.
type table[K any, R record[K]] struct {
	compareKeys func(a, b K) int
	records     *orderedMap[K, R]
	indexes     map[columnSet]index[K, R]
}

// index groups records by their values in one columnSet. No group is empty.
type index[K, R any] map[columns]*orderedMap[K, R]

func newTable[K any, R record[K]](compareKeys func(a, b K) int) *table[K, R] {
	return &table[K, R]{compareKeys, newOrderedMap[K, R](compareKeys), map[columnSet]index[K, R]{}}
}

// get returns nil if key does not exist.
func (t *table[K, R]) get(key K) R { return t.records.get(key) }

func (t *table[K, R]) insert(r R) {
	t.records.set(r.primaryKey(), r)
	t.addToIndexes(r)
}

func (t *table[K, R]) delete(r R) {
	t.removeFromIndexes(r)
	t.records.delete(r.primaryKey())
}

// addToIndexes must follow each change to the columns of r.
func (t *table[K, R]) addToIndexes(r R) {
	for set := range t.indexes {
		t.addToIndex(set, r)
	}
}

func (t *table[K, R]) addToIndex(set columnSet, r R) {
	values := set.selectColumns(r.columns())
	group := t.indexes[set][values]
	if group == nil {
		group = newOrderedMap[K, R](t.compareKeys)
		t.indexes[set][values] = group
	}
	group.set(r.primaryKey(), r)
}

// removeFromIndexes must precede each change to the columns of r.
func (t *table[K, R]) removeFromIndexes(r R) {
	for set, index := range t.indexes {
		values := set.selectColumns(r.columns())
		index[values].delete(r.primaryKey())
		if index[values].isEmpty() {
			delete(index, values)
		}
	}
}

// findGroup returns the records that match f, or nil if there are none.
func (t *table[K, R]) findGroup(f filter) *orderedMap[K, R] {
	if f.compared == (columnSet{}) {
		return t.records
	}
	if t.indexes[f.compared] == nil {
		t.indexes[f.compared] = index[K, R]{}
		for _, r := range t.records.scanAll() {
			t.addToIndex(f.compared, r)
		}
	}
	return t.indexes[f.compared][f.values]
}

// keyRange selects the keys between from, inclusive, and to, exclusive.
type keyRange[K any] struct {
	from, to  K
	ascending bool
}

// scan yields the records in keys that match f. The table must not be modified during a scan.
func (t *table[K, R]) scan(f filter, keys keyRange[K]) iter.Seq[R] {
	return t.scanGroup(t.findGroup(f), keys)
}

// scanCandidates is scan over a few records, which need no index.
func (t *table[K, R]) scanCandidates(candidates []R, f filter, keys keyRange[K]) iter.Seq[R] {
	group := newOrderedMap[K, R](t.compareKeys)
	for _, r := range candidates {
		if f.matchesColumns(r.columns()) {
			group.set(r.primaryKey(), r)
		}
	}
	return t.scanGroup(group, keys)
}

func (t *table[K, R]) scanGroup(group *orderedMap[K, R], keys keyRange[K]) iter.Seq[R] {
	return func(yield func(R) bool) {
		switch {
		case group == nil:
		case keys.ascending:
			for key, r := range group.scanAscending(keys.from) {
				if t.compareKeys(key, keys.to) >= 0 || !yield(r) {
					return
				}
			}
		default:
			for key, r := range group.scanDescending(keys.to) {
				if t.compareKeys(key, keys.to) == 0 {
					continue
				}
				if t.compareKeys(key, keys.from) < 0 || !yield(r) {
					return
				}
			}
		}
	}
}

// collectFirst returns the first limit records.
func collectFirst[R any](records iter.Seq[R], limit int) []R {
	var collected []R
	for r := range records {
		if len(collected) >= limit {
			break
		}
		collected = append(collected, r)
	}
	return collected
}
