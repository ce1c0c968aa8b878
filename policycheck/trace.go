package policycheck

import (
	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
)

const maxTraceEntries = 10

// failureTrace keeps the timeline entries that explain a failed expectation.
type failureTrace struct {
	recent                   recentEntries
	refusedCount             int // the requests during the outage
	firstLoss, latestDisable sim.Timeline
	pendingAttempts          map[string]sim.Timeline // attempts by delivery id, for pending deliveries that have failed
	longest                  sim.Timeline            // the delivery with the most attempts
}

func (trace *failureTrace) add(e sim.Entry) {
	trace.recent.add(e)
	if e.Error == hookretry.KindRefused {
		trace.refusedCount++
	}
	switch e.Kind {
	case sim.Audited:
		if e.Action == hookretry.ActionDisabled {
			trace.latestDisable = append(sim.Timeline{}, trace.recent...)
		}
	case sim.Attempted:
		const maxTrackedDeliveries = 10_000
		if trace.pendingAttempts == nil {
			trace.pendingAttempts = map[string]sim.Timeline{}
		}
		if attemptTrace, ok := trace.pendingAttempts[e.Delivery]; ok || (e.Error != "" && e.Attempt == 1 && len(trace.pendingAttempts) < maxTrackedDeliveries) {
			trace.pendingAttempts[e.Delivery] = append(attemptTrace, e)
		}
	case sim.Delivered, sim.Exhausted, sim.Dropped, sim.Interrupted:
		attemptTrace := trace.pendingAttempts[e.Delivery]
		delete(trace.pendingAttempts, e.Delivery)
		if e.Kind != sim.Delivered && trace.firstLoss == nil {
			trace.firstLoss = append(attemptTrace[:len(attemptTrace):len(attemptTrace)], e)
		}
		if len(attemptTrace) > 0 && len(attemptTrace) >= len(trace.longest) {
			trace.longest = append(attemptTrace, e)
		}
	default:
	}
}

func (trace *failureTrace) selectEntries(m policyfile.Metric) sim.Timeline {
	candidates := []sim.Timeline{trace.firstLoss, trace.longest}
	switch m {
	case policyfile.Disabled, policyfile.DisabledWithin, policyfile.TimeToDisable, policyfile.Dropped, policyfile.Missed:
		candidates = []sim.Timeline{trace.latestDisable}
	case policyfile.RequestsPerDelivery, policyfile.LatencyP50, policyfile.LatencyP99:
		candidates = []sim.Timeline{trace.longest}
	default:
	}
	for _, timeline := range candidates {
		if timeline != nil {
			return timeline
		}
	}
	return sim.Timeline(trace.recent)
}
