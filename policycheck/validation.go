package policycheck

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/policyfile"
)

func newFileError(file string, line int, format string, args ...any) error {
	return &policyfile.Error{File: file, Line: max(line, 1), Problem: fmt.Sprintf(format, args...)}
}

// validateFile returns an error for what is known before any run to be too large, or to test nothing.
func validateFile(f *policyfile.File, policies map[string]hookretry.Policy) error {
	for _, name := range slices.Sorted(maps.Keys(f.Expect)) {
		if len(f.Expect[name]) == 0 {
			return newFileError(f.Name, f.ExpectLines[name], "expect is empty; add an expectation such as \"attempts: 6\", or remove it")
		}
		for _, e := range f.Expect[name] {
			if p := policies[name]; e.Metric == policyfile.DisableAfter && p.DisableAfter > maxRequests/len(p.Schedule) {
				return newFileError(f.Name, e.Line, "reaching a streak of %d takes more than the limit of %d requests", p.DisableAfter, maxRequests)
			}
			if err := requireFalsifiable(f.Name, e, 0, 0); err != nil {
				return err
			}
		}
	}
	for _, s := range f.Scenarios {
		if err := Admit(policies[s.Policy], s); err != nil {
			return newFileError(f.Name, s.Line, "%v", err)
		}
		if len(s.Expect) == 0 {
			return newFileError(f.Name, s.Line, "the scenario %q expects nothing; add a key such as \"expect: {lost: 0}\"", s.Name)
		}
	}
	if len(f.Expect)+len(f.Scenarios) == 0 {
		return newFileError(f.Name, 1, "the file expects nothing; add a section such as \"expect: {attempts: 6}\"")
	}
	return nil
}

// requireFalsifiable returns an error if e contains every value that its metric can have in a run with
// that many endpoints and events.
func requireFalsifiable(file string, e policyfile.Expectation, endpointCount, eventCount int) error {
	lowest, highest := 0.0, math.Inf(1)
	switch e.Metric {
	case policyfile.Attempts, policyfile.DisableAfter:
		lowest = 1
	case policyfile.Delivered, policyfile.Exhausted, policyfile.Dropped, policyfile.Missed, policyfile.Lost:
		highest = float64(eventCount)
	case policyfile.LostShare:
		highest = 1
	case policyfile.Disabled:
		highest = float64(endpointCount)
	default:
	}
	if e.Min > lowest || e.Max < highest || (e.Metric.CanBeNever() && !e.AllowsNever) {
		return nil
	}
	possible := "never below " + e.Metric.Format(lowest)
	if !math.IsInf(highest, 1) {
		possible = "always from " + e.Metric.Format(lowest) + " to " + e.Metric.Format(highest)
	}
	return newFileError(file, e.Line, "%s is expected to be %s, which cannot fail, because it is %s; narrow the range", e.Metric, e, possible)
}
