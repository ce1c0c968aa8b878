package attemptlog_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/attemptlog"
	. "github.com/hookretry/hookretry/internal/testkit"
)

var baseTime = time.Date(2026, 1, 31, 12, 0, 0, 0, time.UTC)

// countKinds returns the number of violations and of unjudged findings of each kind.
func countKinds(report attemptlog.Report) map[attemptlog.Kind]int {
	counts := map[attemptlog.Kind]int{}
	for _, group := range append(report.Violations, report.Unjudged...) {
		counts[group.Kind] = group.Count
	}
	return counts
}

func listSubjectLines(groups []attemptlog.Group, kind attemptlog.Kind) (lines []int) {
	for _, group := range groups {
		for _, finding := range group.Findings {
			if group.Kind == kind {
				lines = append(lines, finding.Rows[len(finding.Rows)-1].Line)
			}
		}
	}
	return lines
}

// buildLog expands rows of the form "DELIVERY OFFSET STATUS_OR_ROW_TYPE [RETRY_AFTER]", separated by
// semicolons, for one endpoint. Attempts take no time. The first row is on line 2.
func buildLog(rows string) string {
	text := "delivery_id,endpoint_id,started_at,finished_at,status_code,row_type,retry_after\n"
	for row := range strings.SplitSeq(rows, ";") {
		fields := append(strings.Fields(row), "")
		at := baseTime.Add(Must(time.ParseDuration(fields[1]))).Format(time.RFC3339Nano)
		result := fields[2] + ","
		if fields[2][0] > '9' {
			result = "," + fields[2]
		}
		text += fmt.Sprintf("%s,shop,%s,%s,%s,%s\n", fields[0], at, at, result, fields[3])
	}
	return text
}

// summarizeFindings formats each finding as its kind and the lines of its rows.
func summarizeFindings(report attemptlog.Report) string {
	var parts []string
	for _, group := range append(report.Violations, report.Unjudged...) {
		for _, finding := range group.Findings {
			part := string(group.Kind)
			for _, row := range finding.Rows {
				part += fmt.Sprint(" ", row.Line)
			}
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, "; ")
}

func TestFindingsNameTheirKindAndRows(t *testing.T) {
	type policy = hookretry.Policy
	// The success on line 2 starts the log a day early, and makes the streak known.
	const prefix, suffix = "first -24h 200;", ";last 24h 200"
	const twoExhausted = prefix + "a 0 500; a 1m 500; a 11m 500; b 20m 500; b 21m 500; b 31m 500;"
	for name, c := range map[string]struct {
		policy         policy
		rows, expected string
	}{
		"conforming":                 {rows: prefix + "a 0 500; a 1m30s 0; a 11m30s 200" + suffix},
		"early":                      {rows: prefix + "a 0 500; a 59s 200", expected: "early 3 4"},
		"late":                       {rows: prefix + "a 0 500; a 1m31s 200", expected: "late 3 4"},
		"after success":              {rows: prefix + "a 0 200; a 1m 500", expected: "after_success 3 4"},
		"past schedule":              {rows: prefix + "a 0 500; a 1m 500; a 11m 500; a 21m 500", expected: "past_schedule 5 6"},
		"abandoned":                  {rows: prefix + "a 0 500; a 1m 500" + suffix, expected: "abandoned 4"},
		"published and never sent":   {rows: prefix + "a 0 publish" + suffix, expected: "abandoned 3"},
		"canceled":                   {rows: prefix + "a 0 500; a 5s cancel" + suffix},
		"after disable":              {rows: twoExhausted + "c 32m 200", expected: "after_disable 8 9"},
		"concurrent with disable":    {rows: twoExhausted + "c 31m1s 500", expected: "concurrent_disable 9"},
		"dropped by disable":         {rows: twoExhausted + "c 30m30s 500" + ";- 24h enable"},
		"enabled":                    {rows: twoExhausted + "- 40m enable; c 41m 200"},
		"dropped and enabled":        {rows: prefix + "a 0 500; - 10s disable; - 20s enable; a 1m 200", expected: "after_disable 4 6"},
		"success resets streak":      {rows: twoExhausted + "c 15m 200; d 40m 200"},
		"concurrent success":         {rows: twoExhausted + "c 31m 200; d 40m 200"},
		"redelivered after success":  {rows: prefix + "a 0 200; a 1h redeliver; a 1h 500" + suffix},
		"redelivered while pending":  {rows: prefix + "a 0 500; a 20s redeliver; a 20s 500; a 1m 200"},
		"redelivery is one attempt":  {rows: prefix + "a 0 200; a 1h redeliver; a 1h 500; a 1h1m 500", expected: "past_schedule 5 6"},
		"redelivery never sent":      {rows: prefix + "a 0 200; a 1h redeliver" + suffix, expected: "abandoned 4"},
		"redelivery of unknown":      {rows: prefix + "a 0 redeliver; a 0 500" + suffix, expected: "ambiguous_redelivery 3"},
		"interrupted":                {rows: prefix + "a 0 500; a 1m interrupted; a 9m 500; a 19m 200"},
		"ends in mid-delivery":       {rows: prefix + "a 0 500; b 1m30s 200", expected: "still_pending 3"},
		"starts in mid-delivery":     {rows: "a 0 500; a 10m 500" + suffix, expected: "unknown_start 2; unknown_streak 3"},
		"starts at the last attempt": {rows: "b 0 200; a 5m 500" + suffix, expected: "possibly_ended 3; unknown_start 3"},
		"disabled by earlier streak": {
			rows: "z -24h publish; z -24h cancel; a 0 500; a 1m 500; a 11m 500; b 10m30s 500; - 24h enable", expected: "possibly_disabled 7; unknown_streak 6",
		},
		"both ends of jitter": {policy: policy{Jitter: 0.5}, rows: prefix + "a 0 500; a 30s 500; a 16m 200"},
		"outside jitter":      {policy: policy{Jitter: 0.5}, rows: prefix + "a 0 500; a 29s 500; a 16m 200", expected: "early 3 4; late 4 5"},
		"full jitter":         {policy: policy{FullJitter: true}, rows: prefix + "a 0 500; a 1s 500; a 11m 200", expected: "late 4 5"},
		"unknown Retry-After": {policy: policy{MaxRetryAfter: time.Hour}, rows: prefix + "a 0 429; a 1h 0; a 2h 200", expected: "late 4 5"},
		"known Retry-After":   {policy: policy{MaxRetryAfter: time.Hour}, rows: prefix + "a 0 429 600; a 1m 200", expected: "early 3 4"},
		"gone":                {policy: policy{DisableOnGone: true}, rows: prefix + "a 0 410; b 0 200; c 1m 200", expected: "after_disable 3 5; concurrent_disable 4"},
		"max age":             {policy: policy{MaxAge: 5 * time.Minute}, rows: prefix + "a 0 500; a 1m 500; a 11m 200", expected: "past_schedule 4 5"},
		"max age with jitter": {
			policy: policy{MaxAge: 5 * time.Minute, FullJitter: true}, expected: "past_schedule 7 8",
			rows: prefix + "a 0 500; a 1m 500; a 4m 200; b 1h 500; b 1h1m 500; b 1h9m 200",
		},
		"status not retried": {
			policy: policy{NoRetryOn: []hookretry.StatusRange{{Min: 400, Max: 499}}, RetryOn: []hookretry.StatusRange{{Min: 429, Max: 429}}},
			rows:   prefix + "a 0 429; a 1m 404; a 11m 200", expected: "past_schedule 4 5",
		},
		"streak counts attempts": {policy: policy{StreakCountsAttempts: true}, rows: prefix + "a 0 500; a 1m 500; a 11m 200", expected: "after_disable 4 5"},
		"disable after failing":  {policy: policy{DisableAfterFailing: time.Minute}, rows: prefix + "a 0 500; a 1m 500; a 11m 200", expected: "after_disable 4 5"},
	} {
		t.Run(name, func(t *testing.T) {
			c.policy.Schedule, c.policy.DisableAfter = hookretry.Schedule{0, time.Minute, 10 * time.Minute}, 2
			report := Must(attemptlog.Verify(t.Context(), c.policy, strings.NewReader(buildLog(c.rows)), attemptlog.Options{}))
			RequireEqual(t, report.String(), summarizeFindings(report), c.expected)
			RequireEqual(t, "OK", report.OK, len(report.Violations) == 0)
		})
	}
}

func TestMissingFinishTimeAllowsTheWholeTimeout(t *testing.T) {
	for offset, expected := range map[string]string{"00:59": "early 2 3", "01:00": "", "01:11": "", "01:12": "late 2 3"} {
		log := "delivery_id,endpoint_id,started_at,status_code\na,shop,2026-01-31T12:00:00Z,\na,shop,2026-01-31T12:" + offset + "Z,200"
		options := attemptlog.Options{Tolerance: time.Second, LogStart: baseTime.Add(-24 * time.Hour)}
		RequireEqual(t, offset, summarizeFindings(Must(attemptlog.Verify(t.Context(), hookretry.Policy{}, strings.NewReader(log), options))), expected)
	}
}

func TestAllFindingsAreCountedAndMaxFindingsAreListed(t *testing.T) {
	log := buildLog("a 0 200" + strings.Repeat(";a 1m 200", 5))
	report := Must(attemptlog.Verify(t.Context(), hookretry.Policy{}, strings.NewReader(log), attemptlog.Options{MaxFindings: 2}))
	RequireEqual(t, "count and listed findings", []int{report.Violations[0].Count, len(report.Violations[0].Findings)}, []int{5, 2})
	RequireEqual(t, report.String(), strings.Contains(report.String(), "and 3 more"), true)
}

func TestProgressCoversBothPhasesAndCancellationStopsVerify(t *testing.T) {
	log := buildLog("a 0 200" + strings.Repeat(";a 1m 200", 9999))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var calls [][2]int
	_, err := attemptlog.Verify(ctx, hookretry.Policy{}, strings.NewReader(log), attemptlog.Options{OnProgress: func(readCount, replayedCount int) {
		if calls = append(calls, [2]int{readCount, replayedCount}); replayedCount > 0 {
			cancel()
		}
	}})
	RequireEqual(t, "the error is context.Canceled", errors.Is(err, context.Canceled), true)
	RequireEqual(t, "progress", calls, [][2]int{{4096, 0}, {8192, 0}, {10000, 4096}})
}

// recordingTB records the failures of attemptlog.Test.
type recordingTB struct {
	*testing.T
	failures string
}

func (r *recordingTB) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }

func TestTestFailsOnViolationsAndOnBadInput(t *testing.T) {
	policyPath, logPath := filepath.Join(t.TempDir(), "webhooks.yaml"), filepath.Join(t.TempDir(), "attempts.csv")
	RequireNoError(t, os.WriteFile(policyPath, []byte("policy: {schedule: [0s, 1m]}"), 0o600))
	for log, expected := range map[string]string{
		buildLog("a 0 500; a 1m 200"): "", buildLog("a 0 500; a 9s 200"): "51s early", "": "attempts.csv: the log is empty",
	} {
		RequireNoError(t, os.WriteFile(logPath, []byte(log), 0o600))
		recorder := &recordingTB{T: t}
		attemptlog.Test(recorder, policyPath, logPath, attemptlog.Options{})
		RequireEqual(t, recorder.failures, strings.Contains(recorder.failures, expected) && (expected == "") == (recorder.failures == ""), true)
	}
}
