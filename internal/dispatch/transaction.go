package dispatch

import (
	"context"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/dispatch/scheduler"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// runPlan makes the plan's commit, and fills in its outcome.
func (s *Service) runPlan(ctx context.Context, p *Plan) {
	p.transaction = transaction{service: s, plan: p}
	p.err = background.WrapStoreError(s.config.Store.Update(ctx, p.buildSelection(), p.transaction.runSteps))
	if p.err == nil {
		s.config.OnCommit(ctx, &p.commit)
		s.discardWorkOfRemovedEndpoints(ctx, p)
	}
}

// buildSelection waits for the endpoints that have results to store, and skips others that are locked.
func (p *Plan) buildSelection() (selection store.Selection) {
	for i := range p.step.Turns {
		key := store.EndpointKey(p.step.Turns[i].Key)
		if p.work[i].countItems() > 0 {
			selection.Keys = append(selection.Keys, key)
		} else {
			selection.OptionalKeys = append(selection.OptionalKeys, key)
		}
	}
	return selection
}

// discardWorkOfRemovedEndpoints distinguishes an endpoint whose row DeleteTenant has removed from one that is
// locked, since Update leaves out both. After an error the work stays, and is checked again.
func (s *Service) discardWorkOfRemovedEndpoints(ctx context.Context, p *Plan) {
	for i := range p.step.Turns {
		if p.step.Turns[i].Outcome.Status != scheduler.Skipped || p.work[i].countItems() == 0 {
			continue
		}
		key := store.EndpointKey(p.step.Turns[i].Key)
		live, err := s.config.Store.ListEndpoints(ctx, store.EndpointQuery{Below: key + 1, Limit: 1})
		if err == nil && (len(live) == 0 || live[0].Key != key) {
			p.work[i] = uncommittedWork{}
			p.hasProgress = true
		}
	}
}

// runSteps is the decide function of the Update.
func (t *transaction) runSteps(tx store.Tx, locked []store.Endpoint) error {
	t.loadEndpoints(tx, locked)
	t.releaseUnconfirmedClaims()
	t.applyResults()
	t.expireLeases()
	t.migrateInFlightToNewEpoch()
	t.purgeDeletedEndpoints()
	t.readQueues()
	t.claimAttempts()
	t.loadEvents()
	t.setWakeTimes(t.dueCutoff)
	return t.flushChanges()
}

// transaction is one Store.Update. Every change to an endpoint or to its deliveries goes through
// one, so that wake times and queue cursors are computed in one place.
type transaction struct {
	service *Service
	plan    *Plan
	tx      store.Tx
	// What was due by dueCutoff can start.
	now, dueCutoff time.Time

	rows      []store.Endpoint // those of endpoints
	endpoints []lockedEndpoint // in the order of the plan's turns
	changes   store.Changes
	// err is the first error of tx. After it, no further call reaches tx.
	err error
}

// lockedEndpoint is an endpoint within a transaction.
type lockedEndpoint struct {
	row          *store.Endpoint
	turn         *scheduler.Turn
	work         uncommittedWork
	rules        Rules
	initialEpoch int64
	queue        []store.Delivery // the head of its queue, without the deliveries in flight
}

func (e *lockedEndpoint) isDeleted() bool { return e.row.ID == "" }

func (e *lockedEndpoint) hasClaim(event store.Key) bool {
	for i := range e.row.Dispatch.Claims {
		if e.row.Dispatch.Claims[i].Event == event {
			return true
		}
	}
	return false
}

func (t *transaction) loadEndpoints(tx store.Tx, locked []store.Endpoint) {
	p := t.plan
	t.tx = tx
	t.rows = locked
	t.now = t.service.readClock()
	t.dueCutoff = microtime.PickEarliest(t.now, p.tickTime)
	p.commit.Time = t.now
	rows := make(map[store.EndpointKey]*store.Endpoint, len(locked))
	for i := range locked {
		rows[locked[i].Key] = &locked[i]
	}
	t.endpoints = reuseBuffer(&p.buffers.endpoints, len(locked))
	for i := range p.step.Turns {
		turn := &p.step.Turns[i]
		row := rows[store.EndpointKey(turn.Key)]
		if row == nil {
			continue
		}
		turn.Outcome.Status = scheduler.Committed
		endpoint := lockedEndpoint{row: row, turn: turn, work: p.work[i], rules: t.service.config.LoadRules(row), initialEpoch: row.State.Epoch}
		endpoint.restoreCursor()
		row.Dispatch.RateLimitTime = endpoint.rules.Limits().clampRateLimitTime(row.Dispatch.RateLimitTime, t.now)
		t.endpoints = append(t.endpoints, endpoint)
	}
}

// readDeliveries returns those of the deliveries that exist, by key.
func (t *transaction) readDeliveries(keys []store.DeliveryKey) map[store.DeliveryKey]store.Delivery {
	if t.err != nil || len(keys) == 0 {
		return nil
	}
	var deliveries []store.Delivery
	deliveries, t.err = t.tx.GetDeliveries(keys)
	byKey := make(map[store.DeliveryKey]store.Delivery, len(deliveries))
	for _, delivery := range deliveries {
		byKey[delivery.Key] = delivery
	}
	return byKey
}

// flushChanges writes t.changes, and returns t.err.
func (t *transaction) flushChanges() error {
	c := &t.changes
	if t.err == nil && len(c.Endpoints)+len(c.Edits)+len(c.Deliveries)+len(c.Reopened)+len(c.Added)+len(c.Attempts)+len(c.Audit)+len(c.Journal) > 0 {
		t.err = t.tx.Write(*c)
		t.changes = store.Changes{}
	}
	return t.err
}

// migrateInFlightToNewEpoch sets State.Epoch of each claimed delivery to its endpoint's new epoch,
// so that queries report it as pending. Claim.Stake.Epoch keeps the old value, by which
// Rules.Finish detects the disable.
func (t *transaction) migrateInFlightToNewEpoch() {
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		row := endpoint.row
		if row.State.Epoch == endpoint.initialEpoch {
			continue
		}
		t.plan.commit.DisabledCount++
		endpoint.rewindCursor(store.QueuePosition{})
		keys := make([]store.DeliveryKey, len(row.Dispatch.Claims))
		for j := range keys {
			keys[j] = store.DeliveryKey{Event: row.Dispatch.Claims[j].Event, Endpoint: row.Key}
		}
		deliveries := t.readDeliveries(keys)
		for _, key := range keys {
			if delivery, ok := deliveries[key]; ok {
				delivery.State.Epoch = row.State.Epoch
				t.changes.Deliveries = append(t.changes.Deliveries, delivery)
			}
		}
	}
}

// setWakeTimes writes each endpoint with its wake time. That for a delivery is no earlier than earliest. A
// step passes its own time, so that an endpoint which could continue at once is ordered behind all that wait.
func (t *transaction) setWakeTimes(earliest time.Time) {
	p := t.plan
	t.changes.Endpoints = t.rows
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		row := endpoint.row
		var wakeAt time.Time
		for j := range row.Dispatch.Claims {
			wakeAt = microtime.PickEarliest(wakeAt, row.Dispatch.Claims[j].Expires)
		}
		delivery, startAt := t.peekNextDelivery(endpoint)
		t.describeBacklog(endpoint, delivery, startAt)
		if startAt.After(t.dueCutoff) {
			wakeAt = microtime.PickEarliest(wakeAt, startAt)
		}
		if wakeAt.After(t.dueCutoff) {
			p.nextWakeAt = microtime.PickEarliest(p.nextWakeAt, wakeAt)
		}
		if delivery != nil {
			wakeAt = microtime.PickEarliest(wakeAt, microtime.PickLatest(startAt, earliest))
		}
		if endpoint.turn.Outcome.NeedsCleanup {
			wakeAt = microtime.PickEarliest(wakeAt, t.dueCutoff)
		}
		row.WakeAt = wakeAt
		p.hasProgress = p.hasProgress || !microtime.IsDue(wakeAt, t.dueCutoff)
	}
}

// describeBacklog tells the scheduler what the endpoint can do next, given the results of peekNextDelivery.
func (t *transaction) describeBacklog(endpoint *lockedEndpoint, next *store.Delivery, startAt time.Time) {
	outcome := &endpoint.turn.Outcome
	outcome.Capacity = endpoint.computeCapacity()
	outcome.KeepsTimingOut = endpoint.keepsTimingOut()
	isHeadDue := len(endpoint.queue) > 0 && !endpoint.queue[0].State.Due.After(t.dueCutoff)
	if isHeadDue {
		outcome.NextBodyBytes = endpoint.queue[0].BodyBytes
	}
	switch {
	case next != nil:
		outcome.HasBacklog = !startAt.After(t.dueCutoff)
	case isHeadDue || outcome.Capacity == 0: // With no capacity, the queue was not read.
		outcome.HasBacklog = true
		outcome.Capacity = 0
	}
}
