package policycheck

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
)

// measurement is a value, with the timeline of the run that had it.
type measurement struct {
	value    float64
	timeline sim.Timeline
}

// measureExtremes sends one event to a dead endpoint under each extreme of p's jitter, and returns the
// lowest and the highest value that measure gives for the attempts.
func measureExtremes(ctx context.Context, p hookretry.Policy, measure func(attempts sim.Timeline) float64) (low, high measurement, err error) {
	low.value, high.value = math.Inf(1), math.Inf(-1)
	for _, schedule := range listExtremeSchedules(p) {
		p.Schedule, p.Jitter, p.FullJitter = schedule, 0, false
		w, err := sim.New(sim.Config{Engine: hookretry.Config{Policy: p}})
		if err != nil {
			return low, high, err
		}
		w.AddEndpoint(hookretry.EndpointConfig{ID: "endpoint"}, sim.Dead())
		w.AddTraffic(sim.Traffic{})
		if err := w.RunUntilIdle(ctx); err != nil {
			return low, high, err
		}
		m := measurement{measure(slices.DeleteFunc(w.Timeline(), func(e sim.Entry) bool { return e.Kind != sim.Attempted })), w.Timeline()}
		if m.value < low.value {
			low = m
		}
		if m.value > high.value {
			high = m
		}
	}
	return low, high, nil
}

// evaluateExtremes is evaluateExpectation with the timeline of the extreme that is out of range.
func evaluateExtremes(e policyfile.Expectation, low, high measurement) Result {
	if e.Contains(low.value) {
		return evaluateExpectation(e, low.value, high.value, high.timeline)
	}
	return evaluateExpectation(e, low.value, high.value, low.timeline)
}

// listExtremeSchedules returns the schedules that p's jitter can produce and that end a delivery
// earliest or latest: every wait at its minimum, every wait at its maximum, and those that put an
// attempt on either side of a time limit of p.
func listExtremeSchedules(p hookretry.Policy) []hookretry.Schedule {
	shortest, longest := make(hookretry.Schedule, len(p.Schedule)), make(hookretry.Schedule, len(p.Schedule))
	for i := range p.Schedule {
		shortest[i], longest[i] = p.WaitRange(i + 1)
	}
	schedules := []hookretry.Schedule{shortest, longest}
	// addSchedule adds those whose waits from first to last sum to total, with the earlier waits at either bound.
	addSchedule := func(first, last int, total time.Duration) {
		schedule := slices.Concat(longest[:first], shortest[first:last+1], longest[last+1:])
		for _, wait := range shortest[first : last+1] {
			total -= wait
		}
		lengthenWait := func(i int) {
			extra := min(max(total, 0), longest[i]-schedule[i])
			schedule[i], total = schedule[i]+extra, total-extra
		}
		// This order minimizes the failing time at each attempt before last, so that none of them disables.
		if first == 0 {
			lengthenWait(0)
		}
		for i := last; i >= first; i-- {
			lengthenWait(i)
		}
		if total == 0 {
			schedules = append(schedules, schedule, slices.Concat(shortest[:first], schedule[first:]))
		}
	}
	for i := range p.Schedule {
		if p.MaxAge > 0 {
			addSchedule(0, i, p.MaxAge)
		}
		if p.MaxAge > 0 && i > 0 {
			addSchedule(0, i-1, p.MaxAge-longest[i]+time.Microsecond)
		}
		for _, failingTime := range []time.Duration{p.DisableAfterFailing, p.MinFailingTime} {
			if failingTime > 0 && i > 0 {
				addSchedule(1, i, failingTime)
				addSchedule(1, i, failingTime-time.Microsecond)
			}
		}
	}
	return slices.CompactFunc(schedules, slices.Equal)
}
