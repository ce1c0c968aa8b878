package main

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/policyfile"
)

// policyOptions is the JSON form of the fields of a Policy that are disabled by default.
type policyOptions struct {
	Jitter              float64       `json:"jitter"`
	FullJitter          bool          `json:"full_jitter"`
	MaxAge              time.Duration `json:"max_age_ns"`
	NoRetryOn           [][2]int      `json:"no_retry_on"`
	RetryOn             [][2]int      `json:"retry_on"`
	MaxRetryAfter       time.Duration `json:"max_retry_after_ns"`
	DisableOnGone       bool          `json:"disable_on_gone"`
	DisableAfterFailing time.Duration `json:"disable_after_failing_ns"`
	StreakCounts        string        `json:"streak_counts"`
	MinFailingTime      time.Duration `json:"min_failing_time_ns"`
	WarnAfter           int           `json:"warn_after"`
}

func newPolicyOptions(p hookretry.Policy) policyOptions {
	convertRanges := func(ranges []hookretry.StatusRange) [][2]int {
		pairs := [][2]int{}
		for _, r := range ranges {
			pairs = append(pairs, [2]int{r.Min, r.Max})
		}
		return pairs
	}
	return policyOptions{
		p.Jitter, p.FullJitter, p.MaxAge, convertRanges(p.NoRetryOn), convertRanges(p.RetryOn), p.MaxRetryAfter, p.DisableOnGone,
		p.DisableAfterFailing, getStreakUnit(p), p.MinFailingTime, p.WarnAfter,
	}
}

func getStreakUnit(p hookretry.Policy) string {
	if p.StreakCountsAttempts {
		return "attempts"
	}
	return "deliveries"
}

// policyField is a key of a policy file, with its value as text.
type policyField struct{ key, text string }

// listPolicyFields returns every field of p but its Schedule.
func listPolicyFields(p hookretry.Policy) []policyField {
	selectText := func(isSpecial bool, specialText, text string) string {
		if isSpecial {
			return specialText
		}
		return text
	}
	formatRanges := func(ranges []hookretry.StatusRange) string {
		var texts []string
		for _, r := range ranges {
			texts = append(texts, r.String())
		}
		return strings.Join(texts, ", ")
	}
	return []policyField{
		{"jitter", selectText(p.FullJitter, "full", policyfile.LostShare.Format(p.Jitter))},
		{"timeout", durations.Format(p.Timeout)},
		{"max_age", selectText(p.MaxAge == 0, "", durations.Format(p.MaxAge))},
		{"no_retry_on", formatRanges(p.NoRetryOn)},
		{"retry_on", formatRanges(p.RetryOn)},
		{"max_retry_after", durations.Format(p.MaxRetryAfter)},
		{"disable_after", selectText(p.DisableAfter == hookretry.NeverDisable, "never", strconv.Itoa(p.DisableAfter))},
		{"streak_counts", getStreakUnit(p)},
		{"min_failing_time", durations.Format(p.MinFailingTime)},
		{"disable_after_failing", selectText(p.DisableAfterFailing == 0, "", durations.Format(p.DisableAfterFailing))},
		{"disable_on_gone", strconv.FormatBool(p.DisableOnGone)},
		{"warn_after", selectText(p.WarnAfter == 0, "", strconv.Itoa(p.WarnAfter))},
	}
}

// listChangedKeys returns the keys of a policy file in which p differs from baseline.
func listChangedKeys(baseline, p hookretry.Policy) (keys []string) {
	if !slices.Equal(baseline.Schedule, p.Schedule) {
		keys = append(keys, "schedule")
	}
	baselineFields := listPolicyFields(baseline)
	for i, field := range listPolicyFields(p) {
		if field != baselineFields[i] {
			keys = append(keys, field.key)
		}
	}
	return keys
}
