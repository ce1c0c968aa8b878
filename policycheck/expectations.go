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

func checkPolicy(ctx context.Context, p hookretry.Policy, expectations []policyfile.Expectation) (results []Result, err error) {
	for _, e := range expectations {
		result, err := checkPolicyExpectation(ctx, p, e)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	states, err := checkReachableStates(ctx, p, p)
	if err != nil {
		return nil, err
	}
	runs, err := checkSeededRuns(ctx, p, p)
	return append(results, states, runs), err
}

func checkPolicyExpectation(ctx context.Context, p hookretry.Policy, e policyfile.Expectation) (Result, error) {
	checks := map[policyfile.Metric]func(context.Context, hookretry.Policy, policyfile.Expectation) (Result, error){
		policyfile.Attempts: checkAttempts, policyfile.DisableAfter: checkDisableAfter, policyfile.Window: checkWindow, policyfile.SurvivesOutage: checkSurvivesOutage,
		policyfile.WorstCaseWindow: checkWorstCaseWindow,
	}
	return checks[e.Metric](ctx, p, e)
}

func checkAttempts(ctx context.Context, p hookretry.Policy, e policyfile.Expectation) (Result, error) {
	low, high, err := measureExtremes(ctx, p, func(attempts sim.Timeline) float64 { return float64(len(attempts)) })
	return evaluateExtremes(e, low, high), err
}

func checkWindow(ctx context.Context, p hookretry.Policy, e policyfile.Expectation) (Result, error) {
	low, high, err := measureExtremes(ctx, p, func(attempts sim.Timeline) float64 { return float64(attempts[len(attempts)-1].At) })
	return evaluateExtremes(e, low, high), err
}

func checkWorstCaseWindow(_ context.Context, p hookretry.Policy, e policyfile.Expectation) (Result, error) {
	window := float64(p.WorstCaseWindow())
	return evaluateExpectation(e, window, window, nil), nil
}

// checkSurvivesOutage measures the worst case: the outage starts at the first attempt, the jitter is the
// least favorable, and the endpoint is busy. An outage that ends exactly at the last attempt loses nothing.
func checkSurvivesOutage(ctx context.Context, p hookretry.Policy, e policyfile.Expectation) (Result, error) {
	low, _, err := measureExtremes(ctx, p, func(attempts sim.Timeline) float64 { return float64(attempts[len(attempts)-1].At - attempts[0].At) })
	var covers string
	limitByDisable := func(limit time.Duration, cause string) {
		if float64(limit) < low.value {
			low = measurement{value: float64(limit)}
			covers = "after that, a busy endpoint is disabled by " + cause
		}
	}
	if p.DisableAfterFailing > 0 {
		limitByDisable(p.DisableAfterFailing, "disable_after_failing")
	}
	if p.StreakCountsAttempts && p.DisableAfter != hookretry.NeverDisable {
		limitByDisable(p.MinFailingTime, "its streak of attempts")
	}
	result := evaluateExtremes(e, low, low)
	result.Covers = covers
	return result, err
}

// checkDisableAfter measures the streak at which an endpoint is disabled, once it has been failing for
// p.MinFailingTime.
func checkDisableAfter(ctx context.Context, p hookretry.Policy, e policyfile.Expectation) (Result, error) {
	p.DisableAfterFailing = 0 // The traffic below is too sparse to reach the streak before that time.
	var recent recentEntries
	streak := math.Inf(1)
	w, err := sim.New(sim.Config{Engine: hookretry.Config{Policy: p, Retention: time.Hour}, MaxTimeline: 1, Watch: func(entry sim.Entry) {
		if math.IsInf(streak, 1) {
			recent.add(entry)
		}
		if entry.Action == hookretry.ActionDisabled {
			streak = float64(entry.Streak)
		}
	}})
	if err != nil {
		return Result{}, err
	}
	w.AddEndpoint(hookretry.EndpointConfig{ID: "endpoint"}, sim.Dead())
	if _, err = w.Engine.SendTest(ctx, "endpoint", hookretry.Event{ID: "probe"}); err == nil {
		err = w.Run(ctx, p.MinFailingTime)
	}
	const burstSize, minEventCount = 200, 1000
	for eventCount := 0; err == nil && math.IsInf(streak, 1) && eventCount < max(p.DisableAfter+burstSize, minEventCount); eventCount += burstSize {
		w.AddTraffic(sim.Traffic{Burst: burstSize})
		err = w.RunUntilIdle(ctx)
	}
	return evaluateExpectation(e, streak, streak, sim.Timeline(recent)), err
}

// recentEntries keeps the last maxTraceEntries timeline entries.
type recentEntries sim.Timeline

func (t *recentEntries) add(e sim.Entry) {
	if len(*t) == maxTraceEntries {
		*t = slices.Delete(*t, 0, 1)
	}
	*t = append(*t, e)
}
