package sim

import (
	"container/heap"
	"time"

	"github.com/hookretry/hookretry/internal/dispatch"
)

// scheduledEvent is the end of an attempt or a traffic burst, due at a simulated time.
type scheduledEvent struct {
	at            time.Duration
	attempt       *dispatch.Attempt
	entry         Entry // zero unless the attempt reached the Sender
	requestCount  int   // of the attempt; a Sender wrapper may make any number
	trafficSource *trafficSource
}

// eventQueue is a min-heap of events, by time and then by the order of scheduling.
type eventQueue struct {
	items          []queueItem
	scheduledCount int
}

// queueItem has the sort key inline, so that a comparison follows no pointer.
type queueItem struct {
	at       time.Duration
	sequence int
	event    *scheduledEvent
}

func (q *eventQueue) scheduleEvent(event *scheduledEvent) { heap.Push(q, event) }

func (q *eventQueue) removeNext() *scheduledEvent {
	event := q.items[0].event
	heap.Pop(q)
	return event
}

func (q *eventQueue) getNextTime() (at time.Duration, ok bool) {
	if len(q.items) == 0 {
		return 0, false
	}
	return q.items[0].at, true
}

func (q *eventQueue) Len() int { return len(q.items) }

func (q *eventQueue) Less(i, j int) bool {
	a, b := &q.items[i], &q.items[j]
	return a.at < b.at || (a.at == b.at && a.sequence < b.sequence)
}

func (q *eventQueue) Swap(i, j int) { q.items[i], q.items[j] = q.items[j], q.items[i] }

func (q *eventQueue) Push(value any) {
	event, _ := value.(*scheduledEvent)
	q.scheduledCount++
	q.items = append(q.items, queueItem{event.at.Truncate(time.Microsecond), q.scheduledCount, event})
}

func (q *eventQueue) Pop() any {
	last := len(q.items) - 1
	event := q.items[last].event
	q.items[last], q.items = queueItem{}, q.items[:last]
	return event
}
