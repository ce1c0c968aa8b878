package attemptlog

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hookretry/hookretry/internal/durations"
	"github.com/hookretry/hookretry/internal/redact"
)

// Kind classifies a finding.
type Kind string

// The kinds of violation.
const (
	KindEarly        Kind = "early"         // an attempt started before its shortest wait had elapsed
	KindLate         Kind = "late"          // a retry started after its longest wait plus the tolerance
	KindAfterSuccess Kind = "after_success" // an attempt followed a success
	KindPastSchedule Kind = "past_schedule" // an attempt followed the end of the delivery
	KindAbandoned    Kind = "abandoned"     // an attempt was due, and the log does not have it
	KindAfterDisable Kind = "after_disable" // an attempt started after the endpoint should have been disabled
)

// The kinds of finding that could not be judged.
const (
	KindUnknownStart        Kind = "unknown_start"        // the delivery may have attempts before the log starts
	KindStillPending        Kind = "still_pending"        // the log ends before the next attempt is overdue
	KindPossiblyEnded       Kind = "possibly_ended"       // the log does not determine whether another attempt was due
	KindUnknownStreak       Kind = "unknown_streak"       // the endpoint's streak before the log is unknown
	KindPossiblyDisabled    Kind = "possibly_disabled"    // a disable may explain a missing attempt
	KindConcurrentDisable   Kind = "concurrent_disable"   // the attempt may have started before the disable
	KindAmbiguousRedelivery Kind = "ambiguous_redelivery" // the delivery's state at a redelivery is unknown
	KindPaused              Kind = "paused"               // the endpoint was paused while an attempt was due
	KindPossibleReset       Kind = "possible_reset"       // a reset that the log omits may explain a missing disable
	KindPossibleTest        Kind = "possible_test"        // the request to a disabled endpoint may be a test event
)

// Report is the result of Verify.
type Report struct {
	// OK reports that there is no violation. Unjudged does not affect it.
	OK            bool `json:"ok"`
	RowCount      int  `json:"row_count"`
	AttemptCount  int  `json:"attempt_count"`
	DeliveryCount int  `json:"delivery_count"`
	EndpointCount int  `json:"endpoint_count"`
	// RetryCount counts the retries whose start was compared with the schedule.
	RetryCount int `json:"retry_count"`
	// LogStart and LogEnd are the period for which the log was assumed to be complete.
	LogStart time.Time `json:"log_start"`
	LogEnd   time.Time `json:"log_end"`
	// Violations and Unjudged are sorted by kind.
	Violations []Group `json:"violations"`
	Unjudged   []Group `json:"unjudged"`
}

// Group is the findings of one kind.
type Group struct {
	Kind  Kind `json:"kind"`
	Count int  `json:"count"`
	// Findings has at most Options.MaxFindings of them.
	Findings []Finding `json:"findings"`
}

// Finding is one violation, or one thing that could not be judged.
type Finding struct {
	EndpointID string `json:"endpoint_id"`
	DeliveryID string `json:"delivery_id,omitempty"`
	// Deadline is the bound that was missed: the earliest start for KindEarly, the latest due time for
	// KindLate and KindAbandoned, and the time of the disable for KindAfterDisable.
	Deadline time.Time `json:"deadline,omitzero"`
	// Rows are the evidence: the row that caused the expectation, if there is one, and then the row concerned.
	Rows []Row `json:"rows"`
}

// Row is a row of the log.
type Row struct {
	Line       int       `json:"line"`
	Type       string    `json:"row_type"`
	DeliveryID string    `json:"delivery_id,omitempty"`
	StartedAt  time.Time `json:"started_at"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// StatusCode is zero if there was no response.
	StatusCode int `json:"status_code,omitempty"`
}

func newRowView(r *row) Row {
	view := Row{Line: int(r.line), Type: r.rowType.String(), DeliveryID: r.deliveryID, StartedAt: r.getStart(), StatusCode: int(r.statusCode)}
	if r.finishedAt != 0 {
		view.FinishedAt = time.UnixMicro(r.finishedAt).UTC()
	}
	return view
}

// findingCollector counts findings by kind, and keeps the first maxFindings of each.
type findingCollector struct {
	maxFindings int
	groups      []Group
}

// addFinding records a finding about subject. cause may be nil.
func (c *findingCollector) addFinding(kind Kind, endpointID string, deadline time.Time, cause, subject *row) {
	index, found := slices.BinarySearchFunc(c.groups, kind, func(group Group, kind Kind) int { return cmp.Compare(group.Kind, kind) })
	if !found {
		c.groups = slices.Insert(c.groups, index, Group{Kind: kind})
	}
	group := &c.groups[index]
	if group.Count++; group.Count > c.maxFindings {
		return
	}
	finding := Finding{EndpointID: endpointID, DeliveryID: subject.deliveryID, Deadline: deadline}
	if cause != nil {
		finding.Rows = append(finding.Rows, newRowView(cause))
	}
	finding.Rows = append(finding.Rows, newRowView(subject))
	group.Findings = append(group.Findings, finding)
}

// String formats the report for a terminal, with control characters escaped.
func (r Report) String() string {
	var lines []string
	addLine := func(format string, args ...any) {
		lines = append(lines, redact.EscapeControlCharacters(fmt.Sprintf(format, args...)))
	}
	addLine("%s to %s", formatTime(r.LogStart), formatTime(r.LogEnd))
	addLine("attempts: %d, deliveries: %d, endpoints: %d, retries compared with the schedule: %d", r.AttemptCount, r.DeliveryCount, r.EndpointCount, r.RetryCount)
	violationCount := 0
	for _, group := range r.Violations {
		violationCount += group.Count
		addLine("FAIL %s (%d): %s", group.Kind, group.Count, describeKind(group.Kind))
		for _, finding := range group.Findings {
			addLine("  delivery %s, endpoint %s%s", finding.DeliveryID, finding.EndpointID, describeDeadline(group.Kind, finding))
			for _, evidence := range finding.Rows {
				addLine("    line %d: %s", evidence.Line, describeRow(evidence))
			}
		}
		if omittedCount := group.Count - len(group.Findings); omittedCount > 0 {
			addLine("  and %d more", omittedCount)
		}
	}
	for _, group := range r.Unjudged {
		var lineNumbers []string
		for _, finding := range group.Findings {
			lineNumbers = append(lineNumbers, strconv.Itoa(finding.Rows[len(finding.Rows)-1].Line))
		}
		if group.Count > len(group.Findings) {
			lineNumbers = append(lineNumbers, "...")
		}
		addLine("not judged: %s (%d): %s", group.Kind, group.Count, describeKind(group.Kind))
		addLine("    line %s", strings.Join(lineNumbers, ", "))
	}
	if r.OK {
		addLine("ok: no violation of the policy")
	} else {
		addLine("FAIL: the log does not follow the policy; violations: %d", violationCount)
	}
	return strings.Join(lines, "\n") + "\n"
}

func formatTime(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }

func describeRow(r Row) string {
	text := strings.TrimSpace(fmt.Sprintf("%s %s %s", formatTime(r.StartedAt), r.Type, r.DeliveryID))
	if r.Type != rowAttempt.String() {
		return text
	}
	if r.StatusCode == 0 {
		text += ", no response"
	} else {
		text += fmt.Sprintf(", status %d", r.StatusCode)
	}
	if !r.FinishedAt.IsZero() {
		text += " after " + durations.Format(r.FinishedAt.Sub(r.StartedAt))
	}
	return text
}

func describeDeadline(kind Kind, finding Finding) string {
	deadline := formatTime(finding.Deadline)
	difference := durations.Format(finding.Rows[len(finding.Rows)-1].StartedAt.Sub(finding.Deadline).Abs())
	switch kind {
	case KindEarly:
		return fmt.Sprintf(": %s early, not due before %s", difference, deadline)
	case KindLate:
		return fmt.Sprintf(": %s late, due by %s", difference, deadline)
	case KindAbandoned:
		return ": due by " + deadline
	case KindAfterDisable:
		return ": disabled by " + deadline
	default:
		return ""
	}
}

func describeKind(kind Kind) string {
	return map[Kind]string{
		KindEarly:               "attempts before they were due, with no redeliver row",
		KindLate:                "retries later than the tolerance allows",
		KindAfterSuccess:        "attempts after a success, with no redeliver row",
		KindPastSchedule:        "attempts after the delivery should have ended, with no redeliver row",
		KindAbandoned:           "deliveries whose next attempt is missing",
		KindAfterDisable:        "requests after the endpoint should have been disabled, with no enable or redeliver row",
		KindUnknownStart:        "deliveries that may have attempts before the log starts",
		KindStillPending:        "deliveries whose next attempt is not overdue when the log ends",
		KindPossiblyEnded:       "deliveries with no further attempt, whose last row may have ended them",
		KindUnknownStreak:       "endpoints whose streak before the log is unknown, so a disable may have been due earlier",
		KindPossiblyDisabled:    "deliveries with no further attempt, whose endpoint may have been disabled",
		KindConcurrentDisable:   "attempts that may have started before the disable took effect",
		KindPaused:              "attempts that a pause may have delayed",
		KindPossibleReset:       "failures that required a disable, unless the streak had a reset that the log omits",
		KindPossibleTest:        "requests to a disabled endpoint that may be test events",
		KindAmbiguousRedelivery: "deliveries whose state at a redelivery is unknown, from that row on",
	}[kind]
}
