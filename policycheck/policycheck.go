// Package policycheck verifies a policy file, by running the real engine and its real rules in
// simulated time. In a test:
//
//	func TestRetryPolicy(t *testing.T) { policycheck.Test(t, "webhooks.yaml") }
//
// The command "hookretry check" does the same. The format is in docs/policy-checks.md.
package policycheck

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/policyfile"
)

// Report is the result of checking one file.
type Report struct {
	File string `json:"file"`
	// OK reports whether every result is OK.
	OK      bool     `json:"ok"`
	Results []Result `json:"results"`
}

// String formats one line per result, with details for each failure.
func (r Report) String() string {
	var text strings.Builder
	failedCount := 0
	for _, result := range r.Results {
		if result.OK {
			fmt.Fprintf(&text, "ok    %s: %s\n", result.Name, result.describeActual())
			continue
		}
		failedCount++
		fmt.Fprintf(&text, "FAIL  %s (%s:%d)\n      expected: %s\n      actual:   %s\n%s",
			result.Name, r.File, result.Line, result.Expected, result.describeActual(), result.Timeline)
	}
	if failedCount > 0 {
		return fmt.Sprintf("%s%s: %d of %d checks failed\n", &text, r.File, failedCount, len(r.Results))
	}
	return fmt.Sprintf("%s%s: all %d checks hold\n", &text, r.File, len(r.Results))
}

// TB is the subset of testing.TB that Test uses.
type TB interface {
	Helper()
	Context() context.Context
	Errorf(format string, args ...any)
}

// Test fails t unless the file at path is valid and all of its checks pass.
func Test(t TB, path string) {
	t.Helper()
	f, err := policyfile.Load(path)
	var report Report
	if err == nil {
		report, err = Check(t.Context(), f, nil)
	}
	if err != nil {
		t.Errorf("%v", err)
	} else if !report.OK {
		t.Errorf("\n%s", report)
	}
}

// Progress is called with the completed fraction of a scenario's run, from 0 to 1. It may be nil.
type Progress func(scenario string, done float64)

// Check evaluates each expectation of f, and the engine's invariants under each of its policies. It
// returns a *policyfile.Error if f exceeds a size limit, which it finds before running anything, or if
// f has no expectation, or one that cannot fail.
func Check(ctx context.Context, f *policyfile.File, progress Progress) (Report, error) {
	policies := map[string]hookretry.Policy{"": f.Policy.WithDefaults()}
	for name, p := range f.Policies {
		policies[name] = p.WithDefaults()
	}
	if err := validateFile(f, policies); err != nil {
		return Report{}, err
	}
	report := Report{File: f.Name}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		results, err := checkPolicy(ctx, policies[name], f.Expect[name])
		if err != nil {
			return Report{}, err
		}
		report.add(name, "", max(f.ExpectLines[name], 1), results)
	}
	for _, s := range f.Scenarios {
		results, err := checkScenario(ctx, f.Name, policies[s.Policy], s, progress)
		if err != nil {
			return Report{}, err
		}
		report.add(s.Policy, s.Name, s.Line, results)
	}
	report.OK = !slices.ContainsFunc(report.Results, func(r Result) bool { return !r.OK })
	return report, nil
}

func (r *Report) add(policy, scenario string, defaultLine int, results []Result) {
	for _, result := range results {
		result.Policy, result.Scenario, result.Line = policy, scenario, cmp.Or(result.Line, defaultLine)
		if subject := cmp.Or(scenario, policy); subject != "" {
			result.Name = subject + ": " + result.Name
		}
		r.Results = append(r.Results, result)
	}
}
