package memory

import (
	"iter"
	"slices"
	"sort"
	"strings"
)

// table is an ordered map, held as a list of sorted pages. Keys that arrive in ascending order fill
// each page, where a general B-tree would leave half of each node unused.
type table[K, V any] struct {
	compare func(a, b K) int
	pages   []tablePage[K, V] // none is empty, unless it is the only one
	// The position of the latest search. Most searches are for the same row, or for a new highest key.
	lastPage, lastIndex int
}

type tablePage[K, V any] struct {
	rows   []row[K, V]
	buffer *strings.Builder // of a packedTable; the halves of a split page share it
}

type row[K, V any] struct {
	value V // first, because a trailing field of size zero is padded
	key   K
}

// minSplitRows is the length from which a page at its capacity is split instead of reallocated.
const minSplitRows = 128

func newTable[K, V any](compare func(a, b K) int) *table[K, V] {
	return &table[K, V]{compare: compare, pages: make([]tablePage[K, V], 1)}
}

// findPosition returns where key is, or where it would be inserted.
func (t *table[K, V]) findPosition(key K) (page, index int, found bool) {
	page = min(t.lastPage, len(t.pages)-1)
	if rows := t.pages[page].rows; len(rows) > 0 {
		index = min(t.lastIndex, len(rows)-1)
		switch order := t.compare(key, rows[index].key); {
		case order == 0:
			return page, index, true
		case order > 0 && index+1 == len(rows) && page+1 == len(t.pages):
			t.lastIndex = len(rows)
			return page, len(rows), false
		}
	}
	endsBeforeNextPage := func(page int) bool { return page+1 == len(t.pages) || t.compare(key, t.pages[page+1].rows[0].key) < 0 }
	if !endsBeforeNextPage(page) || (page > 0 && endsBeforeNextPage(page-1)) {
		page = sort.Search(len(t.pages), endsBeforeNextPage)
	}
	rows := t.pages[page].rows
	index, found = sort.Find(len(rows), func(i int) int { return t.compare(key, rows[i].key) })
	t.lastPage, t.lastIndex = page, index
	return page, index, found
}

// findValue returns a pointer that is valid until the next insertion or deletion, or nil.
func (t *table[K, V]) findValue(key K) *V {
	if page, index, found := t.findPosition(key); found {
		return &t.pages[page].rows[index].value
	}
	return nil
}

func (t *table[K, V]) setRow(key K, value V) {
	_, stored, _ := t.findOrInsertRow(key)
	*stored = value
}

// findOrInsertRow gives a new row the zero value. Its pointers are valid until the next insertion or deletion.
func (t *table[K, V]) findOrInsertRow(key K) (page *tablePage[K, V], value *V, found bool) {
	pageIndex, index, found := t.findPosition(key)
	page = &t.pages[pageIndex]
	switch rows := page.rows; {
	case found:
	case len(rows) < max(cap(rows), minSplitRows):
		page.rows = slices.Insert(rows, index, row[K, V]{key: key})
	case index == len(rows) && pageIndex+1 == len(t.pages):
		t.pages = append(t.pages, tablePage[K, V]{rows: append(slices.Grow([]row[K, V](nil), minSplitRows), row[K, V]{key: key})})
		t.lastPage, t.lastIndex = pageIndex+1, 0
		page, index = &t.pages[pageIndex+1], 0
	default:
		half := len(rows) / 2
		t.pages = slices.Insert(t.pages, pageIndex, tablePage[K, V]{slices.Clone(rows[:half]), page.buffer})
		t.pages[pageIndex+1].rows = slices.Delete(rows, 0, half)
		return t.findOrInsertRow(key)
	}
	return page, &page.rows[index].value, found
}

func (t *table[K, V]) deleteRow(key K) {
	page, index, found := t.findPosition(key)
	if !found {
		return
	}
	rows := slices.Delete(t.pages[page].rows, index, index+1)
	switch t.pages[page].rows = rows; {
	case len(rows) == 0 && len(t.pages) > 1:
		t.pages = slices.Delete(t.pages, page, page+1)
	case len(rows) == cap(rows)/8 && cap(rows) >= minSplitRows:
		t.pages[page].rows = slices.Clone(rows) // The few rows that outlive a Prune must not retain a full page.
	}
}

func (t *table[K, V]) isEmpty() bool { return len(t.pages[0].rows) == 0 }

// scanFrom yields the rows at or above from, ascending. The loop must not insert or delete rows.
func (t *table[K, V]) scanFrom(from K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for page, index, _ := t.findPosition(from); page < len(t.pages); page, index = page+1, 0 {
			for _, row := range t.pages[page].rows[index:] {
				if !yield(row.key, row.value) {
					return
				}
			}
		}
	}
}

// scanBelow yields the rows below to, descending. The loop must not insert or delete rows.
func (t *table[K, V]) scanBelow(to K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		page, index, _ := t.findPosition(to)
		for rows := t.pages[page].rows[:index]; ; rows = t.pages[page].rows {
			for _, row := range slices.Backward(rows) {
				if !yield(row.key, row.value) {
					return
				}
			}
			if page--; page < 0 {
				return
			}
		}
	}
}
