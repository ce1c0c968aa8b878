package dispatch

import (
	"context"
	"maps"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// maxWakeupsPerPoll bounds the endpoints that one poll adds to the scheduler.
const maxWakeupsPerPoll = 100_000

// poll is one read of the store's wake times.
type poll struct {
	query store.WakeupQuery
	// outcomeCount is the dispatcher's at the start. The poll may predate any later outcome.
	outcomeCount   uint64
	clockRegressed bool

	due  []store.Wakeup
	next time.Time
	err  error
}

// planPoll returns a poll of the wake times since from. The zero time covers all of them.
func (d *dispatcher) planPoll(from time.Time) poll {
	now := d.service.readClock()
	until := microtime.PickEarliest(now, d.options.dueCutoff)
	skewedUntil := d.service.detectClockRegression(now)
	if !skewedUntil.IsZero() {
		from, until = time.Time{}, skewedUntil
	}
	d.pollNeeded, d.nextWakeAt = false, time.Time{}
	return poll{query: store.WakeupQuery{From: from, Until: until, Limit: maxWakeupsPerPoll}, outcomeCount: d.outcomeCount, clockRegressed: !skewedUntil.IsZero()}
}

func (s *Service) runPoll(ctx context.Context, p *poll) {
	p.due, p.next, p.err = s.config.Store.ListWakeups(ctx, p.query)
	p.err = background.WrapStoreError(p.err)
}

// handlePoll queues the due endpoints that a poll found, and returns its error.
func (d *dispatcher) handlePoll(p *poll) error {
	if p.err != nil {
		d.pollNeeded = true
		return p.err
	}
	if p.clockRegressed {
		d.service.acknowledgeClockRegression()
	}
	d.nextWakeAt = microtime.PickEarliest(d.nextWakeAt, p.next)
	now := d.service.readClock()
	for _, wakeup := range p.due {
		switch endpoint := d.getEntry(wakeup.Endpoint); {
		case endpoint.suspended:
			endpoint.polledWhileSuspended = true
		case endpoint.lastOutcome > p.outcomeCount: // That transaction may have cleared this wake time.
			d.pollNeeded = d.pollNeeded || endpoint.position.queue == nil
		default:
			if wakeup.Responsive && endpoint.request.class >= neverAttempted {
				d.scheduler.remove(endpoint)
				endpoint.request.class = respondedEarlier
			}
			d.enqueueDue(endpoint, wakeup.Tenant, now)
		}
	}
	return nil
}

// handlePublishes queues the endpoints to which this engine has published, which saves a poll.
func (d *dispatcher) handlePublishes(published []DueEndpoint) {
	if len(published) == 0 {
		return
	}
	now, contended := d.service.readClock(), d.scheduler.waitingCount > 0
	for _, due := range published {
		endpoint := d.getEntry(due.Key)
		if endpoint.suspended {
			endpoint.publishedWhileSuspended = true
			continue
		}
		// If it has to wait, it should do so in the lane of its stored responsiveness.
		d.pollNeeded = d.pollNeeded || (contended && endpoint.lastOutcome == 0 && endpoint.position.queue == nil)
		d.enqueueDue(endpoint, due.Tenant, now)
	}
}

func (d *dispatcher) enqueueDue(endpoint *endpointEntry, tenant string, now time.Time) {
	if endpoint.position.queue != nil {
		return
	}
	request := &endpoint.request
	if request.class == respondedRecently && now.Sub(endpoint.lastPlannedAt) >= recentResponseAge {
		request.class = respondedEarlier
	}
	request.tenant, request.busy, request.bodyBytes = tenant, endpoint.inFlightCount > 0, 0
	d.scheduler.enqueue(endpoint)
}

// evictIdleEntries forgets the endpoints that have had no work for recentResponseAge.
func (d *dispatcher) evictIdleEntries() {
	now := d.service.readClock()
	maps.DeleteFunc(d.endpoints, func(_ store.EndpointKey, e *endpointEntry) bool {
		return !e.suspended && !e.needsCleanup && e.position.queue == nil && e.inFlightCount+e.uncommitted.countItems() == 0 &&
			now.Sub(e.lastPlannedAt).Abs() >= recentResponseAge
	})
}
