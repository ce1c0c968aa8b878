package policycheck

import (
	"context"
	"fmt"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/sim"
)

// checkSeededRuns runs the engine under enginePolicy, and checks its timeline against expectedPolicy.
// They differ only in this package's tests.
func checkSeededRuns(ctx context.Context, expectedPolicy, enginePolicy hookretry.Policy) (Result, error) {
	const seedCount, eventCount = 10, 80
	result := Result{Name: "invariants, by seeded runs", Expected: "no run breaks an invariant"}
	scheduleDuration := time.Minute
	for _, wait := range expectedPolicy.Schedule {
		scheduleDuration += wait
	}
	requestCount, deliveries := 0, 0
	for seed := range uint64(seedCount) {
		m := &invariantMonitor{policy: expectedPolicy, deliveries: map[string]*deliveryProgress{}, published: map[string]time.Duration{}, endpoints: map[string]*endpointProgress{}}
		w, err := sim.New(sim.Config{Engine: hookretry.Config{Policy: enginePolicy, Concurrency: 1 << (seed % 8)}, Seed: seed, MaxTimeline: 1, Watch: m.checkEntry})
		if err != nil {
			return result, err
		}
		for i, r := range []sim.Receiver{sim.Dead(), sim.Hanging(), sim.Down(scheduleDuration/2, 2*scheduleDuration, nil), sim.Slow(expectedPolicy.Timeout/2, sim.Flaky(0.7, nil))} {
			w.AddEndpoint(hookretry.EndpointConfig{ID: fmt.Sprint("endpoint-", i+1)}, r)
		}
		burst := 1 + int(seed%2)*19
		w.AddTraffic(sim.Traffic{PerHour: eventCount / (2 * scheduleDuration).Hours(), For: 2 * scheduleDuration, Random: burst == 1, Burst: burst})
		if err := w.RunUntilIdle(ctx); err != nil {
			return result, err
		}
		s := w.Summary()
		m.requireInvariant(s.Pending == 0 && s.Delivered+s.Lost == 4*s.Events, "every delivery finishes")
		if m.violation != "" {
			result.Seed = &seed
			result.Actual, result.Timeline = fmt.Sprintf("violated with seed %d: %s", seed, m.violation), sim.Timeline(m.recent)
			return result, nil
		}
		requestCount, deliveries = requestCount+s.Requests, deliveries+s.Delivered+s.Lost-s.Missed
	}
	result.Counts = map[string]int{"runs": seedCount, "deliveries": deliveries, "requests": requestCount}
	result.OK, result.Actual = true, fmt.Sprintf("%d runs, %d deliveries, %d requests", seedCount, deliveries, requestCount)
	return result, nil
}

// invariantMonitor checks the invariants on each timeline entry, and keeps the first violation.
type invariantMonitor struct {
	policy     hookretry.Policy
	published  map[string]time.Duration // by event
	deliveries map[string]*deliveryProgress
	endpoints  map[string]*endpointProgress
	recent     recentEntries
	violation  string
}

type deliveryProgress struct {
	attempts  int
	waitStart time.Duration
	// final reports that the latest attempt succeeded, was the last of the schedule, or is not retried.
	final bool
}

type endpointProgress struct {
	streak                           int // a lower bound, since it omits the deliveries that max_age ended
	failing, failedTooLong, disabled bool
	failingSince, disabledAt         time.Duration
}

func (m *invariantMonitor) requireInvariant(condition bool, invariant string) {
	if !condition && m.violation == "" {
		m.violation = invariant
	}
}

func (m *invariantMonitor) checkEntry(e sim.Entry) {
	if m.violation != "" {
		return
	}
	m.recent.add(e)
	d := m.deliveries[e.Delivery]
	if d == nil {
		d = &deliveryProgress{waitStart: m.published[e.Event]}
		m.deliveries[e.Delivery] = d
	}
	ep := m.endpoints[e.Endpoint]
	if ep == nil {
		ep = &endpointProgress{}
		m.endpoints[e.Endpoint] = ep
	}
	p := m.policy
	switch e.Kind {
	case sim.Published:
		m.published[e.Event] = e.At
	case sim.Attempted:
		m.checkAttempt(e, d, ep)
	case sim.Exhausted:
		_, longest := p.WaitRange(d.attempts + 1)
		m.requireInvariant(d.final || m.exceedsMaxAge(e, d.waitStart+longest+time.Microsecond), "a delivery gets all of its attempts")
	case sim.Dropped, sim.Missed:
		m.requireInvariant(ep.disabled, "only a disabled endpoint loses deliveries without a request")
	case sim.Audited:
		if e.Action == hookretry.ActionDisabled {
			byStreak := p.DisableAfter > 0 && (e.Streak == p.DisableAfter || (e.Streak > p.DisableAfter && p.MinFailingTime > 0))
			m.requireInvariant(!ep.disabled && (byStreak || ep.failedTooLong), "an endpoint is disabled once, at disable_after or disable_after_failing")
			ep.disabled, ep.disabledAt = true, e.At
		}
	default:
	}
}

func (m *invariantMonitor) exceedsMaxAge(e sim.Entry, due time.Duration) bool {
	return m.policy.MaxAge > 0 && due-m.published[e.Event] > m.policy.MaxAge
}

func (m *invariantMonitor) checkAttempt(e sim.Entry, d *deliveryProgress, ep *endpointProgress) {
	p, start := m.policy, e.At-e.Took
	d.attempts++
	shortest, _ := p.WaitRange(d.attempts)
	m.requireInvariant(!d.final && d.attempts == e.Attempt, "no attempt after a success, after a status that is not retried, or past the schedule")
	m.requireInvariant(start >= d.waitStart+shortest, "no attempt is early")
	m.requireInvariant(d.attempts == 1 || !m.exceedsMaxAge(e, d.waitStart+shortest), "no attempt is due after max_age")
	m.requireInvariant(!ep.disabled || start <= ep.disabledAt, "no attempt to a disabled endpoint")
	d.waitStart, d.final = e.At, e.Error == "" || d.attempts == len(p.Schedule) || forbidsRetry(p, e.StatusCode)
	switch {
	case ep.disabled:
	case e.Error == "":
		ep.streak, ep.failing = 0, false
	default:
		if !ep.failing {
			ep.failing, ep.failingSince = true, start
		}
		if d.final || p.StreakCountsAttempts {
			ep.streak++
		}
		ep.failedTooLong = ep.failedTooLong || (p.DisableAfterFailing > 0 && start-ep.failingSince >= p.DisableAfterFailing)
		m.requireInvariant(p.DisableAfter < 0 || p.MinFailingTime > 0 || ep.streak <= p.DisableAfter, "the streak never exceeds disable_after")
	}
}
