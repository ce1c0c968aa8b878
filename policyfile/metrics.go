package policyfile

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hookretry/hookretry/internal/durations"
)

// Metric is a key under expect.
type Metric string

// The metrics of a policy.
const (
	Attempts        Metric = "attempts"
	DisableAfter    Metric = "disable_after"
	Window          Metric = "window"
	SurvivesOutage  Metric = "survives_outage"
	WorstCaseWindow Metric = "worst_case_window"
)

// The metrics of a scenario.
const (
	Delivered           Metric = "delivered"
	Exhausted           Metric = "exhausted"
	Dropped             Metric = "dropped"
	Missed              Metric = "missed"
	Lost                Metric = "lost"
	LostShare           Metric = "lost_share"
	RequestsPerDelivery Metric = "requests_per_delivery"
	LatencyP50          Metric = "latency_p50"
	LatencyP99          Metric = "latency_p99"
	DeliveryTimeP50     Metric = "delivery_time_p50"
	DeliveryTimeP99     Metric = "delivery_time_p99"
	Disabled            Metric = "disabled"
	DisabledWithin      Metric = "disabled_within"
	TimeToDisable       Metric = "time_to_disable"
)

func listPolicyMetrics() []Metric {
	return []Metric{Attempts, DisableAfter, Window, WorstCaseWindow, SurvivesOutage}
}

func listScenarioMetrics() []Metric {
	return []Metric{
		Delivered, Exhausted, Dropped, Missed, Lost, LostShare, RequestsPerDelivery,
		LatencyP50, LatencyP99, DeliveryTimeP50, DeliveryTimeP99, Disabled, DisabledWithin, TimeToDisable,
	}
}

// IsDuration reports whether the metric's values are nanoseconds.
func (m Metric) IsDuration() bool {
	return m == Window || m == WorstCaseWindow || m == SurvivesOutage || (m != DisableAfter && m.CanBeNever())
}

// CanBeNever reports whether the metric measures something that may not happen. Its value is then +Inf.
func (m Metric) CanBeNever() bool {
	return slices.Contains([]Metric{DisableAfter, LatencyP50, LatencyP99, DeliveryTimeP50, DeliveryTimeP99, DisabledWithin, TimeToDisable}, m)
}

// Round returns v at the precision at which the metric is both printed and compared: 9 significant
// digits for a ratio, and exact otherwise.
func (m Metric) Round(v float64) float64 {
	if m != LostShare && m != RequestsPerDelivery {
		return v
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 9, 64), 64)
	return rounded
}

// Format formats a value of the metric in the syntax of a policy file.
func (m Metric) Format(v float64) string {
	switch {
	case math.IsInf(v, 1):
		return "never"
	case m.IsDuration():
		return durations.Format(time.Duration(v))
	case m == LostShare:
		return strconv.FormatFloat(m.Round(100*m.Round(v)), 'f', -1, 64) + "%"
	}
	return strconv.FormatFloat(m.Round(v), 'f', -1, 64)
}

// Contains reports whether v is in the range. +Inf, which is "never", is in it only if AllowsNever is set.
func (e Expectation) Contains(v float64) bool {
	if math.IsInf(v, 1) {
		return e.AllowsNever
	}
	v = e.Metric.Round(v)
	return v >= e.Metric.Round(e.Min) && v <= e.Metric.Round(e.Max)
}

// String describes the range.
func (e Expectation) String() string {
	switch {
	case e.Min == e.Max:
		return e.Metric.Format(e.Min)
	case math.IsInf(e.Min, -1):
		return "at most " + e.Metric.Format(e.Max)
	case math.IsInf(e.Max, 1) && !e.AllowsNever:
		return "at least " + e.Metric.Format(e.Min)
	}
	return e.Metric.Format(e.Min) + " to " + e.Metric.Format(e.Max)
}

// newExpectationsParser returns a function that parses an expect section, whose keys must be among
// metrics, and appends its expectations to list.
func (p *parser) newExpectationsParser(list *[]Expectation, metrics ...Metric) func(value) {
	return func(section value) {
		var keys []field
		for _, m := range metrics {
			keys = append(keys, field{string(m), func(v value) { *list = append(*list, p.parseExpectation(m, v)) }})
		}
		p.parseFields(section, keys...)
	}
}

// parseExpectation parses {min, max} or a single value. A single value is exact, except that it is a
// minimum for SurvivesOutage and a maximum for DisabledWithin, TimeToDisable and WorstCaseWindow.
// A plain "never" is always exact.
func (p *parser) parseExpectation(m Metric, v value) Expectation {
	e := Expectation{Metric: m, Min: math.Inf(-1), Max: math.Inf(1), Line: v.line}
	parseBound := func(v value) float64 {
		bound := p.parseMetricValue(m, v)
		e.AllowsNever = e.AllowsNever || math.IsInf(bound, 1)
		return bound
	}
	if v.isMapping() {
		p.parseFields(v, bindField("min", &e.Min, parseBound), bindField("max", &e.Max, parseBound))
		if len(v.Content) == 0 {
			p.recordError(v, "needs a min, a max or both")
		} else if e.Min > e.Max {
			p.recordError(v, "has a min above its max")
		}
		return e
	}
	switch bound := parseBound(v); {
	case m == SurvivesOutage:
		e.Min = bound
	case !e.AllowsNever && (m == DisabledWithin || m == TimeToDisable || m == WorstCaseWindow):
		e.Max = bound
	default:
		e.Min, e.Max = bound, bound
	}
	return e
}

func (p *parser) parseMetricValue(m Metric, v value) float64 {
	switch {
	case m.CanBeNever() && strings.EqualFold(v.Value, "never"):
		return math.Inf(1)
	case m.IsDuration():
		return float64(p.parseDuration(v))
	case m == DisableAfter:
		return float64(p.parseDisableAfter(v))
	case m == Disabled && v.Value == "never":
		return 0
	case m == Attempts:
		return float64(p.parseInteger(v, 1))
	case m == LostShare:
		return p.parseFraction(v)
	case m == RequestsPerDelivery:
		return p.parseNumber(v)
	}
	return float64(p.parseInteger(v, 0))
}
