package policycheck

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
)

// evaluateText returns the result of the first expectation in text. It skips the invariant checks.
func evaluateText(t *testing.T, text string) (Result, error) {
	f, err := policyfile.Parse("p.yaml", []byte(text))
	if err == nil {
		err = validateFile(f, map[string]hookretry.Policy{"": f.Policy})
	}
	if err != nil {
		return Result{}, err
	}
	if len(f.Scenarios) == 0 {
		return checkPolicyExpectation(t.Context(), f.Policy, f.Expect[""][0])
	}
	results, err := checkScenario(t.Context(), f.Name, f.Policy, f.Scenarios[0], nil)
	if err != nil {
		return Result{}, err
	}
	return results[0], nil
}

func formatFile(policy, scenario, expectation string) string {
	if scenario == "" {
		return fmt.Sprintf("policy: {%s}\nexpect: {%s}", policy, expectation)
	}
	return fmt.Sprintf("policy: {%s}\nscenarios:\n- {name: s, %s, expect: {%s}}", policy, scenario, expectation)
}

func TestExpectationMeasuresWhatItsKeyNames(t *testing.T) {
	const (
		short      = "schedule: [0, 1h], disable_after: 3"
		dead       = "duration: 10h, traffic: {per_hour: 1}, receiver: dead"
		lateOutage = "duration: 2d, traffic: {per_hour: 1}, receiver: {down: {from: 1d}}"
		sevenLost  = "traffic: {burst: 1000}, receiver: {script: [500, 500, 500, 500, 500, 500, 500, 200]}"
	)
	for _, c := range []struct{ policy, scenario, expectation, expected string }{
		{"disable_after: never", dead, "disabled_within: {min: 5h}", "FAIL never (from the start of the scenario, 0 of 1 endpoints disabled"},
		{"disable_after: never", dead, "disabled_within: {min: 5h, max: never}", "ok never"},
		{"disable_after: never", dead, "disabled_within: never", "ok never"},
		{short, dead, "disabled_within: never", "FAIL 3h"},
		{"disable_after: never", "", "disable_after: {min: 10}", "FAIL never"},
		{short, dead, "latency_p50: {min: 1s}", "FAIL never"},
		{short, "endpoints: 30, duration: 2d, traffic: {per_hour: 1, random: true}, receiver: dead", "disabled_within: {min: 3h}", "FAIL "},
		{"schedule: [0]", sevenLost, "lost_share: {max: 0.7%}", "ok 0.7% (of 1000 events)"},
		{"schedule: [0]", sevenLost, "lost_share: {max: 0.69999%}", "FAIL 0.7%"},
		{short, lateOutage, "latency_p99: {max: 1s}", "ok 0s (of the 24 delivered, without the 24 lost)"},
		{short, lateOutage, "delivery_time_p99: {max: 1s}", "FAIL never (of 48 events, with the 24 lost as never"},
		{short, lateOutage, "delivery_time_p50: {max: 1s}", "ok 0s"},
		{short, lateOutage, "disabled_within: 4h", "FAIL 27h (from the start of the scenario"},
		{short, lateOutage, "time_to_disable: 4h", "ok 3h (from the start of the outage at 24h"},
		{"schedule: [0, 1h], timeout: 10s, max_retry_after: 2h", "", "worst_case_window: 2h", "FAIL 2h20s"},
		{"schedule: [0, 1h], timeout: 10s", "", "worst_case_window: 2h", "ok 1h20s"},
		{"schedule: [0, 1h], jitter: full", "", "window: {min: 1m}", "FAIL 1ms to 1h"},
		{"schedule: [0, 1h, 1h], jitter: 50%, max_age: 2h", "", "attempts: 3", "FAIL 2 to 3"},
		{"schedule: [0, 1h, 1h], jitter: 50%, max_age: 2h", "", "window: {max: 100m}", "FAIL 30m1µs to 2h"},
		{"disable_after_failing: 1h", "", "survives_outage: 2h", "FAIL 1h (after that"},
		{"streak_counts: attempts", "", "survives_outage: 1m", "FAIL 0s (after that"},
		{"streak_counts: attempts, min_failing_time: 1d", "", "survives_outage: 12h", "ok 12h36m"},
		{"streak_counts: attempts, disable_after: 3, min_failing_time: 1d", "", "disable_after: 3", "ok 3"},
	} {
		text := formatFile(c.policy, c.scenario, c.expectation)
		result := Must(evaluateText(t, text))
		actual := map[bool]string{true: "ok ", false: "FAIL "}[result.OK] + result.describeActual()
		RequireEqual(t, text+"\n"+actual, strings.HasPrefix(actual, c.expected), true)
	}
}

func TestCheckRefusesExpectationsThatTestNothing(t *testing.T) {
	const burst = "traffic: {burst: 5}"
	for text, expected := range map[string]string{
		"policy: {}\nexpect:":                              "p.yaml:2: expect is empty",
		formatFile("", burst, ""):                          `p.yaml:3: the scenario "s" expects nothing`,
		"scenarios:\n- {name: s, traffic: {burst: 1}}":     `p.yaml:2: the scenario "s" expects nothing`,
		formatFile("", "", "attempts: {min: 1}"):           "p.yaml:2: attempts is expected to be at least 1, which cannot fail",
		formatFile("", "", "survives_outage: 0"):           "cannot fail",
		formatFile("", "", "disable_after: {max: never}"):  "cannot fail",
		formatFile("", burst, "lost: {max: 5}"):            "it is always from 0 to 5",
		formatFile("", burst, "lost_share: {max: 100%}"):   "cannot fail",
		formatFile("", burst, "disabled: {max: 1}"):        "cannot fail",
		formatFile("", burst, "latency_p99: {max: never}"): "cannot fail",

		formatFile("schedule: [0]", "duration: 1s, traffic: {per_hour: 0.001, random: true}", "lost: 0"):             "publishes no event with seed 1",
		formatFile("schedule: [0]", "duration: 1h, traffic: {per_hour: 9}, receiver: {down: {from: 2h}}", "lost: 0"): "makes no request during its outage",
	} {
		_, err := checkText(t, text)
		RequireErrorContains(t, err, expected)
	}
}

func pickOne(random *rand.Rand, options ...string) string { return options[random.IntN(len(options))] }

func generatePolicy(random *rand.Rand) string {
	return pickOne(random, "schedule: [0]", "schedule: [0, 1h]", "schedule: [1m, 7m, 1h, 2h]") +
		pickOne(random, ", disable_after: never", ", disable_after: 1", ", disable_after: 4") +
		pickOne(random, "", ", jitter: 33%", ", jitter: full") + pickOne(random, "", ", max_age: 90m") +
		pickOne(random, "", ", streak_counts: attempts") + pickOne(random, "", ", disable_after_failing: 50m", ", min_failing_time: 20m") +
		pickOne(random, "", ", no_retry_on: [400-599], retry_on: [429]") + pickOne(random, "", ", max_retry_after: 2h, disable_on_gone: true")
}

// TestCheckAndItsNegationNeverBothPass also checks that the printed actual value passes as the expected one.
func TestCheckAndItsNegationNeverBothPass(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	policyMetrics := []string{"attempts", "disable_after", "window", "worst_case_window", "survives_outage"}
	metrics := append(strings.Fields("delivered exhausted dropped missed lost lost_share requests_per_delivery latency_p50 latency_p99 "+
		"delivery_time_p50 delivery_time_p99 disabled disabled_within time_to_disable"), policyMetrics...)
	passCount := 0
	roundCount := ScaleCaseCount(8)
	for i := range roundCount * len(metrics) {
		metric, policy, scenario := policyfile.Metric(metrics[i%len(metrics)]), generatePolicy(random), ""
		if i%len(metrics) < len(metrics)-len(policyMetrics) {
			scenario = "duration: 7h, traffic: {per_hour: 3, random: true}" + pickOne(random, "", ", endpoints: 3", ", seeds: 2") +
				", receiver: " + pickOne(random, "healthy", "dead", "hanging", "{failure_rate: 60%, latency: 1234us}", "{down: {from: 2h, until: 5h}}")
		} else if metric == policyfile.DisableAfter {
			policy = strings.Replace(policy, "[1m, 7m, 1h, 2h]", "[1m]", 1) // It takes 1,000 deliveries to measure never.
		}
		evaluate := func(format string, args ...any) (Result, error) {
			return evaluateText(t, formatFile(policy, scenario, string(metric)+": "+fmt.Sprintf(format, args...)))
		}
		passes := func(format string, args ...any) bool {
			result, err := evaluate(format, args...)
			return err == nil && result.OK
		}
		step := 1.0
		if getUnit(metric) == "ratio" {
			step = 1e-6
		}
		measured := Must(evaluate("{min: %[1]s, max: %[1]s}", metric.Format(step)))
		label := fmt.Sprintf("%s is %s under {%s} {%s}", metric, measured.Actual, policy, scenario)
		low, high := float64(*measured.ActualRange.Min), float64(*measured.ActualRange.Max)
		if low, high, isRange := strings.Cut(measured.Actual, " to "); !isRange {
			RequireEqual(t, "as expected: "+label, passes("{min: %[1]s, max: %[1]s}", low), true)
		} else if result, err := evaluate("{min: %s, max: %s}", low, high); err != nil {
			RequireErrorContains(t, err, "cannot fail")
		} else {
			RequireEqual(t, "as expected: "+label, result.OK, true)
		}
		for _, bound := range []float64{low - step, low, high - step, high} {
			if math.IsInf(bound, 1) {
				bound = 1000 * step
			}
			atMost, above := passes("{max: %s}", metric.Format(bound)), passes("{min: %s}", metric.Format(bound+step))
			RequireEqual(t, "both sides of "+metric.Format(bound)+" pass: "+label, atMost && above, false)
			RequireEqual(t, "a bound passes for never: "+label, math.IsInf(high, 1) && (atMost || above), false)
			if atMost || above {
				passCount++
			}
		}
	}
	RequireEqual(t, "more than 25 checks passed in each round", passCount > 25*roundCount, true)
}

func TestInvariantsHoldUnderGeneratedPolicies(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range ScaleCaseCount(8) {
		text := formatFile(generatePolicy(random), "", "attempts: {max: 9}")
		report := Must(checkText(t, text))
		RequireEqual(t, text+"\n"+report.String(), report.OK, true)
	}
}

func TestInvariantChecksDetectIgnoredOptions(t *testing.T) {
	base := hookretry.Policy{Schedule: hookretry.Schedule{0, time.Minute, time.Hour}, DisableAfter: 5}.WithDefaults()
	for name, setOption := range map[string]func(*hookretry.Policy){
		"MaxAge":               func(p *hookretry.Policy) { p.MaxAge = 30 * time.Minute },
		"NoRetryOn":            func(p *hookretry.Policy) { p.NoRetryOn = []hookretry.StatusRange{{Min: 500, Max: 500}} },
		"StreakCountsAttempts": func(p *hookretry.Policy) { p.StreakCountsAttempts = true },
		"DisableAfterFailing":  func(p *hookretry.Policy) { p.DisableAfterFailing = time.Minute },
	} {
		withOption := base
		setOption(&withOption)
		RequireEqual(t, "enumeration accepts rules that ignore "+name, Must(checkReachableStates(t.Context(), withOption, base)).OK, false)
		RequireEqual(t, "seeded runs accept a mismatch of "+name,
			Must(checkSeededRuns(t.Context(), withOption, base)).OK && Must(checkSeededRuns(t.Context(), base, withOption)).OK, false)
	}
}

func TestExtremesBoundEveryJitteredDelivery(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range ScaleCaseCount(200) {
		text := generatePolicy(random)
		p := Must(policyfile.Parse("p", []byte("policy: {"+text+"}"))).Policy
		window := Must(checkWindow(t.Context(), p, policyfile.Expectation{Metric: policyfile.Window})).ActualRange
		w := Must(sim.New(sim.Config{Engine: hookretry.Config{Policy: p}, Watch: func(e sim.Entry) {
			if e.Kind == sim.Exhausted || e.Kind == sim.Dropped {
				RequireEqual(t, fmt.Sprint(e, " under ", text), Bound(e.At) >= *window.Min && Bound(e.At) <= *window.Max, true)
			}
		}}))
		for range 40 {
			w.AddEndpoint(hookretry.EndpointConfig{}, sim.Dead())
		}
		w.AddTraffic(sim.Traffic{})
		RequireNoError(t, w.RunUntilIdle(t.Context()))
	}
}

func TestResultMarshalsNumbers(t *testing.T) {
	result := Must(evaluateText(t, formatFile("", "traffic: {burst: 2}, receiver: dead", "latency_p50: {max: 1s}")))
	data := string(Must(json.Marshal(result)))
	for _, expected := range []string{`"line":3`, `"unit":"ns"`, `"expected_range":{"max":1000000000}`, `"actual_range":{"min":null,"max":null}`, `"lost":2`, `"seed":1`} {
		RequireEqual(t, data+" contains "+expected, strings.Contains(data, expected), true)
	}
}
