// Package groupcommit lets concurrent callers share one commit, with no goroutine of its own.
package groupcommit

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// MaxBatchWeight bounds the total weight of a batch that has more than one item.
	MaxBatchWeight = 1024
	// maxBatchWait is how long the next batch waits for the previous one to end.
	maxBatchWait = 50 * time.Millisecond
)

// Queue runs one batch at a time, unless that is slow. A caller that finds it idle is the leader and
// runs at once. Those that arrive meanwhile form the next batch, led by the first of them. The zero
// value is ready.
type Queue[T any] struct {
	mutex   sync.Mutex
	running bool
	waiting []*member[T]
	// callerCount is the callers that were running or waiting when the latest batch ended.
	callerCount int
}

type member[T any] struct {
	item   T
	weight int
	// promoted receives true if this member is to lead, and is closed once another leader has run its item.
	promoted chan bool
}

// Submit returns nil once item has been in a call of commit, this caller's or another's. If ctx ends
// first it returns the context's error, and another caller may still be using item.
func (q *Queue[T]) Submit(ctx context.Context, item T, weight int, commit func([]T)) error {
	self := &member[T]{item: item, weight: weight, promoted: make(chan bool, 1)}
	q.mutex.Lock()
	q.waiting = append(q.waiting, self)
	if !q.running {
		q.promoteNextLeader()
	}
	q.mutex.Unlock()

	var isLeader bool
	select {
	case isLeader = <-self.promoted:
	case <-ctx.Done():
		q.mutex.Lock()
		q.waiting = slices.DeleteFunc(q.waiting, func(m *member[T]) bool { return m == self })
		q.mutex.Unlock()
		select {
		case isLeader = <-self.promoted:
		default:
			return ctx.Err()
		}
		if isLeader { // It was promoted as ctx ended.
			q.startNextBatch()
			return ctx.Err()
		}
	}
	if isLeader {
		q.runBatch(q.collectBatch(self), commit)
	}
	return nil
}

// collectBatch takes the waiting members that fit beside leader. Callers of the previous batch often
// submit again at once, so it first yields for as long as more of them arrive. Otherwise the callers
// would stay split between two alternating batches.
func (q *Queue[T]) collectBatch(leader *member[T]) []*member[T] {
	const maxIdleYields = 4
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for idleYields := 0; idleYields < maxIdleYields && 1+len(q.waiting) < q.callerCount; {
		previousCount := len(q.waiting)
		q.mutex.Unlock()
		runtime.Gosched()
		if q.mutex.Lock(); len(q.waiting) <= previousCount {
			idleYields++
		}
	}
	size := 0
	for weight := leader.weight; size < len(q.waiting) && weight+q.waiting[size].weight <= MaxBatchWeight; size++ {
		weight += q.waiting[size].weight
	}
	batch := append(append(make([]*member[T], 0, 1+size), leader), q.waiting[:size]...)
	q.waiting = slices.Delete(q.waiting, 0, size)
	return batch
}

func (q *Queue[T]) runBatch(batch []*member[T], commit func([]T)) {
	slowBatchTimer := time.AfterFunc(maxBatchWait, q.startNextBatch)
	defer func() {
		q.mutex.Lock()
		q.callerCount = len(batch) + len(q.waiting)
		if slowBatchTimer.Stop() {
			q.promoteNextLeader()
		}
		q.mutex.Unlock()
		for _, follower := range batch[1:] {
			close(follower.promoted)
		}
	}()
	items := make([]T, len(batch))
	for i, m := range batch {
		items[i] = m.item
	}
	commit(items)
}

func (q *Queue[T]) startNextBatch() {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.promoteNextLeader()
}

// promoteNextLeader takes the first waiting member out of the queue to lead. The caller holds q.mutex.
func (q *Queue[T]) promoteNextLeader() {
	if q.running = len(q.waiting) > 0; q.running {
		q.waiting[0].promoted <- true
		q.waiting = slices.Delete(q.waiting, 0, 1)
	}
}
