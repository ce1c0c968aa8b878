package scheduler

import "container/heap"

// priorityQueue is a binary heap whose items record their own positions, so that any can be removed or reordered.
type priorityQueue[T any] struct {
	items []T
	order *ordering[T]
}

type ordering[T any] struct {
	isBefore func(a, b T) bool
	// getPosition returns the item's field for its index plus one. That is zero while it is not in the queue.
	getPosition func(T) *int
}

// setMember adds item or restores its order, or else removes it.
func (q *priorityQueue[T]) setMember(item T, isMember bool) {
	index := *q.order.getPosition(item) - 1
	switch {
	case isMember && index >= 0:
		heap.Fix(q, index)
	case isMember:
		heap.Push(q, item)
	case index >= 0:
		heap.Remove(q, index)
	}
}

// findFirst returns the first item for which accept is true. It visits only rejected items and their children.
func (q *priorityQueue[T]) findFirst(accept func(T) bool) (first T, found bool) {
	var visit func(index int)
	visit = func(index int) {
		switch {
		case index >= len(q.items):
		case found && q.order.isBefore(first, q.items[index]):
		case accept(q.items[index]):
			first = q.items[index]
			found = true
		default:
			visit(2*index + 1)
			visit(2*index + 2)
		}
	}
	visit(0)
	return first, found
}

// Len, Less, Swap, Push and Pop implement heap.Interface.

func (q *priorityQueue[T]) Len() int { return len(q.items) }

func (q *priorityQueue[T]) Less(i, j int) bool { return q.order.isBefore(q.items[i], q.items[j]) }

func (q *priorityQueue[T]) Swap(i, j int) {
	q.items[i], q.items[j] = q.items[j], q.items[i]
	*q.order.getPosition(q.items[i]) = i + 1
	*q.order.getPosition(q.items[j]) = j + 1
}

func (q *priorityQueue[T]) Push(value any) {
	item, _ := value.(T)
	q.items = append(q.items, item)
	*q.order.getPosition(item) = len(q.items)
}

func (q *priorityQueue[T]) Pop() any {
	last := len(q.items) - 1
	*q.order.getPosition(q.items[last]) = 0
	clear(q.items[last:])
	q.items = q.items[:last]
	return nil
}
