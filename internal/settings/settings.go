// Package settings is the stored form of an endpoint's configuration.
package settings

import (
	"encoding/json"
	"slices"
	"time"
)

// Settings is stored as JSON, so its keys are part of the stored format. A decoded value is shared
// between goroutines, and must not be changed.
type Settings struct {
	EventTypes  []string          `json:"event_types,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Scheme      string            `json:"scheme,omitempty"`
	Unsigned    bool              `json:"unsigned,omitempty"`
	MaxInFlight int               `json:"max_in_flight,omitempty"`
	RateLimit   RateLimit         `json:"rate_limit,omitzero"`
	// With encryption keys, Private is stored in Encrypted.
	Private   Private `json:"private,omitzero"`
	Encrypted []byte  `json:"sealed,omitempty"`
	// UnknownKeys are those that a later release stored. An edit must carry them over.
	UnknownKeys map[string]json.RawMessage `json:"-"`
}

// RateLimit has the fields of hookretry.RateLimit.
type RateLimit struct {
	PerSecond float64 `json:"per_second"`
	Burst     int     `json:"burst,omitempty"`
}

// Private is the part of Settings that may hold credentials.
type Private struct {
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers,omitempty"`
	Secret  string            `json:"secret,omitempty"`
	// PreviousSecrets are those that a rotation replaced, newest first.
	PreviousSecrets []PreviousSecret `json:"retiring,omitempty"`
	// UnknownKeys are as in Settings.
	UnknownKeys map[string]json.RawMessage `json:"-"`
}

// PreviousSecret signs beside the current secret before ExpiresAt.
type PreviousSecret struct {
	Secret    string    `json:"secret"`
	ExpiresAt time.Time `json:"until"`
}

// ListUnexpiredSecrets returns the PreviousSecrets that still sign at now.
func (p *Private) ListUnexpiredSecrets(now time.Time) []PreviousSecret {
	return slices.DeleteFunc(slices.Clone(p.PreviousSecrets), func(s PreviousSecret) bool { return !now.Before(s.ExpiresAt) })
}

// RotateSecret makes secret the current one. The one that it replaces signs until overlapEnd.
func (p *Private) RotateSecret(secret string, now, overlapEnd time.Time) {
	previous := append([]PreviousSecret{{p.Secret, overlapEnd}}, p.ListUnexpiredSecrets(now)...)
	p.Secret = secret
	p.PreviousSecrets = slices.DeleteFunc(previous, func(s PreviousSecret) bool { return s.Secret == secret })
}
