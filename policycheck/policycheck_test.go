package policycheck

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/policyfile"
)

func checkText(t *testing.T, text string) (Report, error) {
	return Check(t.Context(), Must(policyfile.Parse("p.yaml", []byte(text))), nil)
}

func TestUnmetExpectationFailsWithActualValueAndTrace(t *testing.T) {
	const shortPolicy = "policy: {schedule: [0, 1h], disable_after: 3}\n"
	formatScenario := func(receiver, expect string) string {
		return shortPolicy + "scenarios:\n- {name: s, duration: 10h, traffic: {per_hour: 1}, receiver: " + receiver + ", expect: {" + expect + "}}"
	}
	for text, expected := range map[string]string{
		shortPolicy + "expect: {attempts: 6}":                                               "6 | 2",
		shortPolicy + "expect: {disable_after: 50}":                                         "50 | 3",
		shortPolicy + "expect: {disable_after: never}":                                      "never | 3",
		"policy: {schedule: [0], disable_after: never}\nexpect: {disable_after: 50}":        "50 | never",
		shortPolicy + "expect: {window: {min: 61m, max: 2h}}":                               "1h1m to 2h | 1h",
		"policy: {schedule: [0, 1h], jitter: 50%}\nexpect: {window: {max: 1h}}":             "at most 1h | 30m to 1h30m",
		"policy: {schedule: [9h, 1h], jitter: 50%}\nexpect: {survives_outage: 1h}":          "at least 1h | 30m",
		shortPolicy + "policies: {chat: {schedule: [0], expect: {attempts: 2}}}":            "2 | 1",
		formatScenario("dead", "disabled_within: 2h"):                                       "at most 2h | 3h",
		formatScenario("healthy", "disabled_within: 2h"):                                    "at most 2h | never",
		formatScenario("hanging", "disabled: never"):                                        "0 | 1",
		formatScenario("dead", "exhausted: 2"):                                              "2 | 3",
		formatScenario("dead", "dropped: 0"):                                                "0 | 1",
		formatScenario("dead", "missed: {max: 5}"):                                          "at most 5 | 6",
		formatScenario("{down: {until: 90m}}", "delivered: 10"):                             "10 | 9",
		formatScenario("{down: {until: 90m}}", "lost: 0"):                                   "0 | 1",
		formatScenario("{down: {until: 90m}}", "lost_share: {max: 1%}"):                     "at most 1% | 10%",
		formatScenario("{script: [500, 200]}", "requests_per_delivery: 1"):                  "1 | 1.1",
		formatScenario("{latency: 2s}", "latency_p50: {max: 1s}"):                           "at most 1s | 2s",
		formatScenario("{script: [500, 200], max_per_second: 9}", "latency_p99: {max: 1s}"): "at most 1s | 1h",
	} {
		report := Must(checkText(t, text))
		failed := slices.DeleteFunc(slices.Clone(report.Results), func(r Result) bool { return r.OK })
		RequireEqual(t, "failures of "+text, len(failed), 1)
		actual, _, _ := strings.Cut(failed[0].Actual, "; fails with seed")
		RequireEqual(t, text, failed[0].Expected+" | "+actual, expected)
		RequireEqual(t, "a short timeline comes with "+text, !report.OK && len(failed[0].Timeline) > 0 && len(failed[0].Timeline) <= 10, true)
	}
}

func TestBoundsAreInclusiveAndEveryOptionPreservesInvariants(t *testing.T) {
	for _, text := range []string{
		"expect: {attempts: 6, disable_after: 50, window: {min: 12h36m, max: 12h36m}, survives_outage: 12h36m}",
		"policy: {schedule: [1s, 1m, 1h], jitter: 100%, max_retry_after: 2h, disable_on_gone: true, min_failing_time: 1d, warn_after: 7, disable_after: 20}\nexpect: {disable_after: 20}",
		"policy: {schedule: [0], disable_after: 1, timeout: 1h}\nexpect: {attempts: 1}",
		"policy: {schedule: [0, 1ms], disable_after: never, timeout: 1ms}\nexpect: {disable_after: never}",
	} {
		report := Must(checkText(t, text))
		RequireEqual(t, report.String(), report.OK, true)
	}
}

func TestCheckRejectsFilesWithoutExpectationsOrOverLimits(t *testing.T) {
	for text, expected := range map[string]string{
		"policy: {timeout: 1s}":                                             "p.yaml:1: the file expects nothing",
		"scenarios:\n- {name: s, traffic: {burst: 2000001}}":                `p.yaml:2: the scenario "s" has 2000001 deliveries`,
		"scenarios:\n- {name: s, traffic: {per_hour: 1e300}, duration: 1h}": "the limit is 2000000",
		"scenarios:\n- {name: s, traffic: {per_hour: 1}, duration: 367d}":   "367 days",
		"scenarios:\n- {name: s, traffic: {burst: 1}, seeds: 1001}":         "1001 seeds",
		"policy: {disable_after: 2000000000}\nexpect: {disable_after: 50}":  "p.yaml:2: reaching a streak",
	} {
		_, err := checkText(t, text)
		RequireErrorContains(t, err, expected)
	}
}

// faultyRules injects a bug: afterFinish runs after each Finish, and startPolicy decides each Start.
type faultyRules struct {
	hookretry.Policy
	afterFinish func(*hookretry.EndpointState, *hookretry.DeliveryState)
	startPolicy hookretry.Policy
}

func (p faultyRules) Start(ep *hookretry.EndpointState, d hookretry.DeliveryState, now time.Time) (hookretry.Stake, bool) {
	return p.startPolicy.Start(ep, d, now)
}

func (p faultyRules) Finish(ep *hookretry.EndpointState, d *hookretry.DeliveryState, s hookretry.Stake, r hookretry.Result) hookretry.Change {
	change := p.Policy.Finish(ep, d, s, r)
	if p.afterFinish != nil {
		p.afterFinish(ep, d)
	}
	return change
}

func TestInvariantChecksDetectInjectedBugs(t *testing.T) {
	p := hookretry.DefaultPolicy()
	extraAttempt, shorterWaits := hookretry.Policy{Schedule: append(slices.Clone(p.Schedule), time.Hour)}, hookretry.Policy{Schedule: slices.Repeat(hookretry.Schedule{time.Second}, 6)}
	for expected, bug := range map[string]faultyRules{
		"could disable":             {Policy: p, startPolicy: hookretry.Policy{DisableAfter: hookretry.NeverDisable}},
		"disabled at disable_after": {Policy: hookretry.Policy{DisableAfter: 51}},
		"ends the delivery":         {Policy: extraAttempt, startPolicy: extraAttempt},
		"the next wait":             {Policy: shorterWaits},
		"resets the streak": {Policy: p, afterFinish: func(ep *hookretry.EndpointState, d *hookretry.DeliveryState) {
			if d.Status == hookretry.StatusSucceeded {
				ep.Streak = 1
			}
		}},
	} {
		result := Must(checkReachableStates(t.Context(), p, bug))
		RequireEqual(t, result.Actual, !result.OK && strings.Contains(result.Actual, expected), true)
	}
	for expected, enginePolicy := range map[string]hookretry.Policy{"past the schedule": extraAttempt, "is early": shorterWaits, "at disable_after": {DisableAfter: 9}} {
		result := Must(checkSeededRuns(t.Context(), p, enginePolicy))
		RequireEqual(t, result.Actual, !result.OK && strings.Contains(result.Actual, expected), true)
	}
}

type stdoutTB struct{}

func (stdoutTB) Helper()                           {}
func (stdoutTB) Context() context.Context          { return context.Background() }
func (stdoutTB) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func ExampleTest() {
	t := stdoutTB{} // In a test, this is its *testing.T.
	Test(t, "missing.yaml")
	// Output: open missing.yaml: no such file or directory
}

func ExampleCheck() {
	file, err := policyfile.Parse("webhooks.yaml", []byte("policy: {schedule: [0, 1h]}\nexpect: {survives_outage: 12h}"))
	if err != nil {
		return
	}
	if report, err := Check(context.Background(), file, nil); err == nil {
		fmt.Println(report.OK, report.Results[0].Expected, "but", report.Results[0].Actual)
	}
	// Output: false at least 12h but 1h
}
