package policycheck

import (
	"encoding/json"
	"math"

	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
)

// Result is the outcome of one expectation or one invariant check.
type Result struct {
	Name string `json:"name"`
	// Line is that of the expectation. An invariant check has that of its policy's expect section, or 1.
	Line int  `json:"line"`
	OK   bool `json:"ok"`
	// Expected, Actual and Covers are text for people. Covers describes what Actual was measured over.
	Expected string `json:"expected"`
	Actual   string `json:"actual"`
	Covers   string `json:"covers,omitempty"`

	// Policy is a name under policies, and empty for the top-level policy.
	Policy   string `json:"policy,omitempty"`
	Scenario string `json:"scenario,omitempty"`
	// Metric, Unit and the ranges are zero for an invariant check. Unit is "ns", "ratio" or "count".
	Metric        policyfile.Metric `json:"metric,omitempty"`
	Unit          string            `json:"unit,omitempty"`
	ExpectedRange Range             `json:"expected_range,omitzero"`
	ActualRange   Range             `json:"actual_range,omitzero"`
	// Counts has the size of what was checked, such as its deliveries or states.
	Counts map[string]int `json:"counts,omitempty"`
	// Seed is the first seed with which the check failed, if it ran with seeds.
	Seed *uint64 `json:"seed,omitempty"`
	// Timeline holds up to 10 entries that explain a failure.
	Timeline sim.Timeline `json:"timeline,omitempty"`
}

// Range is an inclusive range in a Result's Unit. An omitted bound is nil.
type Range struct {
	Min *Bound `json:"min,omitempty"`
	Max *Bound `json:"max,omitempty"`
}

// Bound is a value of a metric. +Inf means never, and is null in JSON.
type Bound float64

// MarshalJSON implements json.Marshaler.
func (b Bound) MarshalJSON() ([]byte, error) {
	if math.IsInf(float64(b), 1) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(b))
}

func (r Result) describeActual() string {
	if r.Covers == "" {
		return r.Actual
	}
	return r.Actual + " (" + r.Covers + ")"
}

func getUnit(m policyfile.Metric) string {
	switch {
	case m.IsDuration():
		return "ns"
	case m == policyfile.LostShare || m == policyfile.RequestsPerDelivery:
		return "ratio"
	}
	return "count"
}

// evaluateExpectation returns a Result that is OK if [low, high] is within the range of e.
func evaluateExpectation(e policyfile.Expectation, low, high float64, timeline sim.Timeline) Result {
	newBound := func(v float64) *Bound { return new(Bound(e.Metric.Round(v))) }
	r := Result{
		Name: string(e.Metric), Line: e.Line, OK: e.Contains(low) && e.Contains(high), Expected: e.String(), Actual: e.Metric.Format(low),
		Metric: e.Metric, Unit: getUnit(e.Metric), ActualRange: Range{newBound(low), newBound(high)},
	}
	if highText := e.Metric.Format(high); highText != r.Actual {
		r.Actual += " to " + highText
	}
	if !math.IsInf(e.Min, -1) {
		r.ExpectedRange.Min = newBound(e.Min)
	}
	if !math.IsInf(e.Max, 1) || e.AllowsNever {
		r.ExpectedRange.Max = newBound(e.Max)
	}
	if !r.OK {
		r.Timeline = timeline[max(len(timeline)-maxTraceEntries, 0):]
	}
	return r
}
