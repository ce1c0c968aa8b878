package policycheck

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
)

// seedRun is the run of a scenario with one seed.
type seedRun struct {
	seed    uint64
	summary sim.Summary
	trace   failureTrace
}

// checkScenario evaluates each expectation of s for every seed. file is the name for errors.
func checkScenario(ctx context.Context, file string, p hookretry.Policy, s policyfile.Scenario, progress Progress) (results []Result, err error) {
	runs, maxEventCount := make([]seedRun, s.Seeds), 0
	for i := range runs {
		run := &runs[i]
		run.seed = uint64(i + 1)
		cfg := sim.Config{Engine: hookretry.Config{Policy: p}, Seed: run.seed, MaxTimeline: 1, Watch: run.trace.add}
		switch run.summary, err = runScenario(ctx, cfg, s, progress); {
		case err != nil:
			return nil, err
		case run.summary.Events == 0:
			return nil, newFileError(file, s.Line, "the scenario %q publishes no event with seed %d; raise per_hour or duration", s.Name, run.seed)
		case s.Receiver.DownUntil > 0 && run.trace.refusedCount == 0:
			return nil, newFileError(file, s.Line, "the scenario %q makes no request during its outage with seed %d; move the outage, or raise per_hour or duration", s.Name, run.seed)
		}
		run.trace.pendingAttempts, maxEventCount = nil, max(maxEventCount, run.summary.Events)
	}
	for _, e := range s.Expect {
		if err := requireFalsifiable(file, e, s.Endpoints, maxEventCount); err != nil {
			return nil, err
		}
		results = append(results, evaluateRuns(e, s, runs))
	}
	return results, nil
}

func evaluateRuns(e policyfile.Expectation, s policyfile.Scenario, runs []seedRun) Result {
	if e.Metric == policyfile.TimeToDisable {
		e.Min = max(e.Min, 0) // A disable before the outage is negative, and is not the one that was expected.
	}
	low, high := math.Inf(1), math.Inf(-1)
	counts := map[string]int{"seeds": len(runs)}
	var failed *seedRun
	var timeline sim.Timeline
	for i := range runs {
		run := &runs[i]
		runLow, runHigh := measureMetric(e.Metric, s, &run.summary)
		low, high = min(low, runLow), max(high, runHigh)
		if failed == nil && (!e.Contains(runLow) || !e.Contains(runHigh)) {
			failed, timeline = run, run.trace.selectEntries(e.Metric)
		}
		counts["events"] += run.summary.Events
		counts["delivered"] += run.summary.Delivered
		counts["lost"] += run.summary.Lost
		counts["endpoints"] += s.Endpoints
		counts["disabled"] += len(run.summary.Disables)
	}
	result := evaluateExpectation(e, low, high, timeline)
	result.Counts, result.Covers = counts, describeCoverage(e.Metric, s, counts)
	if failed != nil {
		result.Seed = &failed.seed
		result.Covers += fmt.Sprintf("; fails with seed %d: %s", failed.seed, failed.summary)
	}
	return result
}

func describeCoverage(m policyfile.Metric, s policyfile.Scenario, counts map[string]int) string {
	disables := fmt.Sprintf("%d of %d endpoints disabled", counts["disabled"], counts["endpoints"])
	text := fmt.Sprintf("of %d events", counts["events"])
	switch m {
	case policyfile.LatencyP50, policyfile.LatencyP99:
		text = fmt.Sprintf("of the %d delivered, without the %d lost", counts["delivered"], counts["lost"])
	case policyfile.DeliveryTimeP50, policyfile.DeliveryTimeP99:
		text += fmt.Sprintf(", with the %d lost as never", counts["lost"])
	case policyfile.Disabled:
		text = fmt.Sprintf("of %d endpoints", counts["endpoints"])
	case policyfile.DisabledWithin:
		text = "from the start of the scenario, " + disables
	case policyfile.TimeToDisable:
		text = "from the start of the outage at " + m.Format(float64(s.Receiver.DownFrom)) + ", " + disables
	default:
	}
	if s.Seeds > 1 {
		text += fmt.Sprintf(", in %d seeds", s.Seeds)
	}
	return text
}

// measureMetric returns the value of m in one run. Only a time of disabling has a range, over the endpoints.
func measureMetric(m policyfile.Metric, s policyfile.Scenario, summary *sim.Summary) (low, high float64) {
	switch m {
	case policyfile.DisabledWithin:
		return measureDisableTimes(summary.Disables, s.Endpoints, 0)
	case policyfile.TimeToDisable:
		return measureDisableTimes(summary.Disables, s.Endpoints, s.Receiver.DownFrom)
	default:
	}
	convertPercentile := func(d time.Duration) float64 {
		if d == sim.Never || summary.Delivered == 0 {
			return math.Inf(1)
		}
		return float64(d)
	}
	value := map[policyfile.Metric]float64{
		policyfile.Delivered: float64(summary.Delivered), policyfile.Exhausted: float64(summary.Exhausted), policyfile.Dropped: float64(summary.Dropped),
		policyfile.Missed: float64(summary.Missed), policyfile.Lost: float64(summary.Lost), policyfile.LostShare: summary.LostShare,
		policyfile.RequestsPerDelivery: summary.RequestsPerDelivery, policyfile.Disabled: float64(len(summary.Disables)),
		policyfile.LatencyP50: convertPercentile(summary.Latency.P50), policyfile.LatencyP99: convertPercentile(summary.Latency.P99),
		policyfile.DeliveryTimeP50: convertPercentile(summary.DeliveryTime.P50), policyfile.DeliveryTimeP99: convertPercentile(summary.DeliveryTime.P99),
	}[m]
	return value, value
}

// measureDisableTimes returns how long after origin the first and the last endpoint were disabled.
func measureDisableTimes(disables sim.Timeline, endpointCount int, origin time.Duration) (first, last float64) {
	first, last = math.Inf(1), math.Inf(1)
	if len(disables) > 0 {
		first = float64(disables[0].At - origin)
	}
	if len(disables) == endpointCount {
		last = float64(disables[endpointCount-1].At - origin)
	}
	return first, last
}
