// Package attributes encodes the optional fields of an event as store.Event.Attributes.
package attributes

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Attributes are the optional fields of an event. Decode ignores keys that a later release adds.
type Attributes struct {
	ContentType string            `json:"content_type,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	// EndpointIDs is sorted, and has no duplicates.
	EndpointIDs  []string  `json:"endpoint_ids,omitempty"`
	DeliverAfter time.Time `json:"deliver_after,omitzero"`
	TraceContext string    `json:"trace_context,omitempty"`
}

// Encode returns the empty string, without allocating, if no field is set.
func Encode(a Attributes) (string, error) {
	if a.ContentType == "" && len(a.Metadata) == 0 && len(a.EndpointIDs) == 0 && a.DeliverAfter.IsZero() && a.TraceContext == "" {
		return "", nil
	}
	encoded, err := json.Marshal(a)
	return string(encoded), err
}

// Decode is the inverse of Encode.
func Decode(encoded string) (Attributes, error) {
	if encoded == "" {
		return Attributes{}, nil
	}
	var a Attributes
	if err := json.Unmarshal([]byte(encoded), &a); err != nil {
		return Attributes{}, fmt.Errorf("hookretry: the stored attributes of an event cannot be decoded: %w", err)
	}
	return a, nil
}

// MatchContent reports whether two encodings can be of the same event. It ignores DeliverAfter and
// TraceContext, which differ when a caller repeats a publish. An invalid encoding matches only itself.
func MatchContent(first, second string) bool {
	if first == second {
		return true
	}
	a, firstErr := Decode(first)
	b, secondErr := Decode(second)
	return firstErr == nil && secondErr == nil &&
		a.ContentType == b.ContentType && maps.Equal(a.Metadata, b.Metadata) && slices.Equal(a.EndpointIDs, b.EndpointIDs)
}
