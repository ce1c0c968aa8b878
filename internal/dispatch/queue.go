package dispatch

import (
	"math"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// An endpoint's QueueCursor lets a read skip the deliveries in flight, and the dead rows before
// them. Every pending delivery with no claim is at or after it, or has a wake time that no Update has
// cleared. So whatever makes a delivery pending and unclaimed must rewind the cursor.

func getPosition(delivery *store.Delivery) store.QueuePosition {
	return store.QueuePosition{Due: delivery.State.Due, Seq: delivery.Seq}
}

func (e *lockedEndpoint) rewindCursor(position store.QueuePosition) {
	if cursor := &e.row.Dispatch.QueueCursor; position.Compare(*cursor) < 0 {
		*cursor = position
	}
}

// restoreCursor covers the wake time that the Update cleared. With nothing in flight it starts at the
// head of the queue, so an error in a stored cursor does not last.
func (e *lockedEndpoint) restoreCursor() {
	if len(e.row.Dispatch.Claims) == 0 {
		e.rewindCursor(store.QueuePosition{})
	} else if !e.row.WakeAt.IsZero() {
		e.rewindCursor(store.QueuePosition{Due: e.row.WakeAt, Seq: math.MinInt64})
	}
}

// countClaimsFromCursor returns how many rows in flight a read from the cursor may return.
func (e *lockedEndpoint) countClaimsFromCursor() (count int) {
	state := &e.row.Dispatch
	for i := range state.Claims {
		if position := state.Claims[i].Position; position.Due.IsZero() || position.Compare(state.QueueCursor) >= 0 {
			count++
		}
	}
	return count
}

// readQueues reads the head of each endpoint's queue: what might start, and one more row for the
// wake time. It also looks for stale deliveries, which only a cleanup fails.
func (t *transaction) readQueues() {
	reads := reuseBuffer(&t.plan.buffers.queueReads, len(t.endpoints))
	owners := make([]*lockedEndpoint, 0, len(t.endpoints))
	staleLimit := t.computeCleanupShare()
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		if endpoint.isDeleted() {
			continue
		}
		row := endpoint.row
		if capacity := endpoint.computeCapacity(); capacity > 0 {
			limit := endpoint.countClaimsFromCursor() + min(endpoint.turn.Grant.AttemptCount(), capacity) + 1
			reads = append(reads, store.QueueRead{Endpoint: row.Key, Epoch: row.State.Epoch, From: row.Dispatch.QueueCursor, Until: t.dueCutoff, Limit: limit})
			owners = append(owners, endpoint)
		}
		if row.State.Epoch > 0 {
			reads = append(reads, store.QueueRead{Endpoint: row.Key, Epoch: row.State.Epoch, Stale: true, Limit: staleLimit + 1})
			owners = append(owners, endpoint)
		}
	}
	err := t.flushChanges()
	if err != nil || len(reads) == 0 {
		return
	}
	var queues [][]store.Delivery
	queues, t.err = t.tx.ReadQueues(reads)
	for i, queue := range queues {
		if reads[i].Stale {
			t.failStaleDeliveries(owners[i], queue, staleLimit)
		} else {
			owners[i].setQueue(queue, t.dueCutoff)
		}
	}
}

func (e *lockedEndpoint) setQueue(rows []store.Delivery, dueCutoff time.Time) {
	if e.countClaimsFromCursor() > 0 {
		// A row that is not due stays even if it is claimed, since the store may stop reading at it.
		rows = slices.DeleteFunc(rows, func(delivery store.Delivery) bool {
			return !delivery.State.Due.After(dueCutoff) && e.hasClaim(delivery.Key.Event)
		})
	}
	e.queue = rows
	if len(rows) > 0 {
		e.row.Dispatch.QueueCursor = getPosition(&rows[0])
	}
}

// popQueue removes the head of the queue, which has just been claimed.
func (e *lockedEndpoint) popQueue() {
	e.row.Dispatch.QueueCursor = getPosition(&e.queue[0])
	e.row.Dispatch.QueueCursor.Seq++
	e.queue = e.queue[1:]
}

// computeCleanupShare returns how many rows each endpoint may clean up.
func (t *transaction) computeCleanupShare() int {
	if !t.plan.step.IsCleanup {
		return 0
	}
	return scheduler.MaxCleanupRows / max(len(t.endpoints), 1)
}

// failStaleDeliveries stores up to limit deliveries as dropped, which readers already report.
func (t *transaction) failStaleDeliveries(endpoint *lockedEndpoint, stale []store.Delivery, limit int) {
	endpoint.turn.Outcome.NeedsCleanup = len(stale) > limit
	droppedAt := t.now
	if state := &endpoint.row.Dispatch; state.LastDisableEpoch == endpoint.row.State.Epoch {
		droppedAt = state.LastDisable.At
	}
	for _, delivery := range stale[:min(len(stale), limit)] {
		endpoint.rules.Drop(endpoint.row.State, &delivery.State)
		setFinishTime(&delivery, microtime.PickLatest(droppedAt, microtime.PickLatest(delivery.LastAttemptAt, delivery.Key.Event.Time())))
		t.saveDelivery(endpoint, &delivery)
		t.plan.commit.DroppedCount++
		t.plan.hasProgress = true
	}
}

// purgeDeletedEndpoints removes deliveries of the deleted endpoints, if the plan is a cleanup.
func (t *transaction) purgeDeletedEndpoints() {
	for i := range t.endpoints {
		if endpoint := &t.endpoints[i]; endpoint.isDeleted() {
			t.purgeEndpoint(endpoint, t.computeCleanupShare())
		}
	}
}

func (t *transaction) purgeEndpoint(endpoint *lockedEndpoint, maxRows int) {
	endpoint.row.Dispatch.Claims = nil
	endpoint.turn.Outcome.NeedsCleanup = true
	if maxRows == 0 {
		return
	}
	err := t.flushChanges()
	if err != nil {
		return
	}
	var deliveryCount int
	deliveryCount, t.err = t.tx.Purge(endpoint.row.Key, maxRows)
	endpoint.turn.Outcome.NeedsCleanup = deliveryCount > 0
	t.plan.hasProgress = true
}
