package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/durations"
)

// Kind is the type of an Entry.
type Kind string

// The kinds of entry.
const (
	Published   Kind = "published"
	Missed      Kind = "missed" // no delivery was created, because the endpoint was disabled
	Attempted   Kind = "attempt"
	Delivered   Kind = "delivered"
	Exhausted   Kind = "exhausted"
	Dropped     Kind = "dropped"
	Interrupted Kind = "interrupted"
	Audited     Kind = "audit"
	Truncated   Kind = "truncated"
)

// Entry is one timeline record. The fields that do not apply to its Kind are zero.
type Entry struct {
	At       time.Duration `json:"at_ns"`
	Kind     Kind          `json:"kind"`
	Endpoint string        `json:"endpoint,omitempty"`
	Event    string        `json:"event,omitempty"`
	Delivery string        `json:"delivery,omitempty"`

	// For an attempt, At is the end time and Took is the duration.
	Attempt    int                 `json:"attempt,omitempty"`
	StatusCode int                 `json:"status_code,omitempty"`
	Error      hookretry.ErrorKind `json:"error,omitempty"`
	Took       time.Duration       `json:"took_ns,omitempty"`

	Action hookretry.Action `json:"action,omitempty"`
	Cause  hookretry.Cause  `json:"cause,omitempty"`
	Streak int              `json:"streak,omitempty"`
}

// String formats the entry as one line, without the generated delivery id.
func (e Entry) String() string {
	description := e.Event + " to " + e.Endpoint + ": " + string(e.Kind)
	switch e.Kind {
	case Published:
		description = e.Event + " published"
	case Truncated:
		description = "more follows; raise Config.MaxTimeline to see it"
	case Audited:
		description = fmt.Sprintf("%s: %s (%s), streak %d", e.Endpoint, e.Action, e.Cause, e.Streak)
	case Attempted:
		if e.Error == "" || e.Error == hookretry.KindStatus {
			description += fmt.Sprintf(" %d, status %d", e.Attempt, e.StatusCode)
		} else {
			description += fmt.Sprintf(" %d, %s", e.Attempt, e.Error)
		}
		if e.Took > 0 {
			description += " after " + durations.Format(e.Took)
		}
	default:
	}
	return fmt.Sprintf("%14s  %s", durations.Format(e.At.Round(time.Millisecond)), description)
}

// Timeline is a list of entries in chronological order.
type Timeline []Entry

// String formats one line per entry, and is stable enough for a golden file.
func (t Timeline) String() string {
	var text strings.Builder
	for _, e := range t {
		text.WriteString(e.String() + "\n")
	}
	return text.String()
}

// Timeline returns the entries so far. After Config.MaxTimeline entries, it ends with one of kind
// Truncated.
func (w *World) Timeline() Timeline { return slices.Clone(w.recorder.timeline) }
