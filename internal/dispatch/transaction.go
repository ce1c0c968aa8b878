package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// runPlan makes the plan's commit, and fills in its outcome.
func (s *Service) runPlan(ctx context.Context, p *plan) {
	t := &p.buffers.transaction
	if t.plan == nil {
		t.plan, t.decide, t.receiveEvent = p, t.runSteps, t.assignEvent
	}
	t.service, t.endpoints, t.changes, t.err = s, nil, store.Changes{}, nil
	p.err = background.WrapStoreError(s.config.Store.Update(ctx, p.buildSelection(), t.decide))
	for _, key := range p.buffers.eventKeys {
		delete(p.buffers.attemptsByEvent, key)
	}
	if p.buffers.eventKeys = p.buffers.eventKeys[:0]; p.err == nil {
		t.notifyObserver(ctx)
		s.discardWorkOfRemovedEndpoints(ctx, p)
	}
	t.observed.clearRecords()
}

// discardWorkOfRemovedEndpoints distinguishes an endpoint whose row DeleteTenant has removed from one that is
// locked, since Update leaves out both. After an error the work stays, and is checked again.
func (s *Service) discardWorkOfRemovedEndpoints(ctx context.Context, p *plan) {
	for i := range p.endpoints {
		if planned := &p.endpoints[i]; !planned.locked && planned.work.countItems() > 0 {
			live, err := s.config.Store.ListEndpoints(ctx, store.EndpointQuery{Below: planned.key + 1, Limit: 1})
			if err == nil && (len(live) == 0 || live[0].Key != planned.key) {
				planned.work, p.progress = uncommittedWork{}, true
			}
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
	t.setWakeTimes(t.plan.dueCutoff)
	return t.flushChanges()
}

// transaction is one Store.Update. Every change to an endpoint or to its deliveries goes through
// one, so that wake times and queue cursors are computed in one place.
type transaction struct {
	service       *Service
	plan          *plan
	tx            store.Tx
	now           time.Time
	lastHangStart time.Time // the limiter's

	endpoints []lockedEndpoint // in the order of plan.endpoints
	changes   store.Changes
	// err is the first error of tx. After it, no further call reaches tx.
	err error

	observed observedRecords

	// These are runSteps and assignEvent. Each evaluation of a method value allocates.
	decide       func(store.Tx, []store.Endpoint) error
	receiveEvent func(store.Event)
}

// observedRecords are passed to the Observer after the commit.
type observedRecords struct {
	attempts []AttemptRecord
	finished []FinishedRecord
	audit    []store.Audit
}

// clearRecords keeps the capacity for the next transaction.
func (o *observedRecords) clearRecords() {
	o.attempts, o.finished, o.audit = resetBuffer(&o.attempts, 0), resetBuffer(&o.finished, 0), resetBuffer(&o.audit, 0)
}

// lockedEndpoint is an endpoint within a transaction.
type lockedEndpoint struct {
	row          *store.Endpoint
	planned      *plannedEndpoint
	rules        Rules
	initialEpoch int64

	queue       []store.Delivery // the head of its queue, without the deliveries in flight
	groupIndex  int
	startLimit  int
	resultCount int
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

// resetBuffer returns an empty slice with at least the given capacity.
func resetBuffer[T any](buffer *[]T, capacity int) []T {
	clear(*buffer)
	*buffer = slices.Grow((*buffer)[:0], capacity)[:capacity]
	return (*buffer)[:0]
}

func (t *transaction) loadEndpoints(tx store.Tx, locked []store.Endpoint) {
	p := t.plan
	t.tx, t.now, t.lastHangStart = tx, t.service.readClock(), t.service.limiter.getLastHangStart()
	p.dueCutoff = microtime.PickEarliest(t.now, p.options.dueCutoff)
	t.endpoints = resetBuffer(&p.buffers.endpoints, len(locked))
	// Most stores return the rows in the order of the selection, which needs no map.
	inPlanOrder := len(locked) == len(p.endpoints)
	for i := 0; inPlanOrder && i < len(locked); i++ {
		inPlanOrder = locked[i].Key == p.endpoints[i].key
	}
	if !inPlanOrder {
		p.buffers.indexRows(locked)
	}
	for i := range p.endpoints {
		planned, index := &p.endpoints[i], i
		if planned.locked = true; !inPlanOrder {
			if index, planned.locked = p.buffers.rowIndexes[planned.key]; !planned.locked {
				continue
			}
			delete(p.buffers.rowIndexes, planned.key)
		}
		row := &locked[index]
		t.endpoints = append(t.endpoints, lockedEndpoint{row: row, planned: planned, rules: t.service.config.LoadRules(row), initialEpoch: row.State.Epoch})
		endpoint := &t.endpoints[len(t.endpoints)-1]
		endpoint.restoreCursor()
		row.Dispatch.RateLimitTime = endpoint.rules.GetLimits().clampRateLimitTime(row.Dispatch.RateLimitTime, t.now)
	}
}

func (b *buffers) indexRows(rows []store.Endpoint) {
	if b.rowIndexes == nil {
		b.rowIndexes = map[store.EndpointKey]int{}
	}
	for i := range rows {
		b.rowIndexes[rows[i].Key] = i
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
		t.plan.report.Disabled++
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
	t.changes.Endpoints = resetBuffer(&p.buffers.endpointRows, len(t.endpoints))
	for i := range t.endpoints {
		endpoint := &t.endpoints[i]
		row, planned := endpoint.row, endpoint.planned
		row.WakeAt, planned.nextRequest = time.Time{}, t.buildSlotRequest(endpoint, 0)
		planned.hasDueWork = len(row.Dispatch.Claims) >= endpoint.rules.GetLimits().MaxInFlight || (len(endpoint.queue) > 0 && !endpoint.queue[0].State.Due.After(p.dueCutoff))
		if planned.needsCleanup {
			row.WakeAt = p.dueCutoff
		}
		if delivery, startAt := t.peekNextDelivery(endpoint); delivery != nil {
			row.WakeAt = microtime.PickEarliest(row.WakeAt, microtime.PickLatest(startAt, earliest))
			planned.canStart, planned.nextRequest.bodyBytes = !startAt.After(p.dueCutoff), delivery.BodyBytes
			if !planned.canStart {
				planned.wakeAt = startAt
			}
		}
		for j := range row.Dispatch.Claims {
			planned.wakeAt = microtime.PickEarliest(planned.wakeAt, row.Dispatch.Claims[j].Expires)
		}
		row.WakeAt = microtime.PickEarliest(row.WakeAt, planned.wakeAt)
		p.progress = p.progress || !microtime.IsDue(row.WakeAt, p.dueCutoff)
		t.changes.Endpoints = append(t.changes.Endpoints, *row)
	}
}

func (t *transaction) notifyObserver(ctx context.Context) {
	observer := &t.service.config.Observer
	for _, record := range t.observed.attempts {
		observer.Attempt(ctx, record)
	}
	for _, entry := range t.observed.audit {
		observer.Audit(ctx, entry)
	}
	for _, record := range t.observed.finished {
		observer.Finished(ctx, record)
	}
}
