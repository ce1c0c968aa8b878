package hookretry

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/redact"
	"github.com/hookretry/hookretry/internal/settings"
	"github.com/hookretry/hookretry/internal/subscribers"
	"github.com/hookretry/hookretry/internal/validate"
)

// Secret is text that prints, logs and marshals as "[redacted]". Reveal returns the value.
type Secret string

// Reveal returns the text itself.
func (s Secret) Reveal() string { return string(s) }

// String returns "[redacted]".
func (Secret) String() string { return redact.Placeholder }

// Format redacts under every verb.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, s.String()) }

// LogValue redacts for log/slog.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// MarshalText redacts for JSON and other encodings.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// generateSecret returns a secret that suits both schemes.
func generateSecret() Secret {
	var key [32]byte
	_, _ = rand.Read(key[:]) // It never fails.
	return Secret(validate.SecretPrefix + base64.StdEncoding.EncodeToString(key[:]))
}

// Scheme is a way to sign requests.
type Scheme string

const (
	// SchemeTimestamped is the default: a signature header of the form t=<seconds>,v1=<hex>.
	SchemeTimestamped Scheme = ""
	// SchemeStandard follows the Standard Webhooks specification.
	SchemeStandard Scheme = "standard"
)

// RateLimit spaces out the starts of an endpoint's attempts, across all engines. Waiting for it
// uses no attempt. The zero value is no limit.
type RateLimit struct {
	PerSecond float64 `json:"per_second"`
	// Burst is how many may start at once after an idle period, 1 if zero.
	Burst int `json:"burst,omitempty"`
}

// EndpointConfig is the application's description of an endpoint. Only URL is required.
//
// It prints, logs and marshals without its secrets, and with only the origin of its URL. As JSON it
// has "[redacted]" in their place, which AddEndpoint and EditEndpoint refuse.
type EndpointConfig struct {
	// ID is unique across all tenants, and is generated if empty.
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	// URL is stored as a browser would send it: with a Punycode host and percent-encoding.
	URL string `json:"url"`
	// Secret is generated if empty, unless the endpoint is Unsigned.
	Secret Secret `json:"secret,omitempty"`
	// Unsigned is for a receiver whose URL is the secret, such as a chat service.
	Unsigned bool   `json:"unsigned"`
	Scheme   Scheme `json:"scheme,omitempty"`
	// EventTypes are exact types, or the patterns "*" and "order.*". None means all.
	EventTypes []string `json:"event_types,omitempty"`
	// Headers are added to each request.
	Headers map[string]Secret `json:"headers,omitempty"`
	// Metadata is the application's own, and is passed to the Sender.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Policy names one of Config.Policies. Empty means Config.Policy.
	Policy string `json:"policy,omitempty"`
	// MaxInFlight caps the attempts in flight across all engines, at 128 if zero.
	MaxInFlight int       `json:"max_in_flight,omitempty"`
	RateLimit   RateLimit `json:"rate_limit,omitzero"`
}

// Endpoint is a registered receiver: the fields of its [EndpointConfig], and its state.
//
// It prints and logs without its secrets and with only the origin of its URL. As JSON it has the
// URL's path too, unless it is Unsigned, and "[redacted]" in place of what is left out.
type Endpoint struct {
	ID          string            `json:"id"`
	Tenant      string            `json:"tenant"`
	URL         string            `json:"url"`
	Secret      Secret            `json:"secret,omitempty"`
	Unsigned    bool              `json:"unsigned"`
	Scheme      Scheme            `json:"scheme,omitempty"`
	EventTypes  []string          `json:"event_types,omitempty"`
	Headers     map[string]Secret `json:"headers,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Policy      string            `json:"policy,omitempty"`
	MaxInFlight int               `json:"max_in_flight,omitempty"`
	RateLimit   RateLimit         `json:"rate_limit,omitzero"`

	Enabled bool `json:"enabled"`
	// Paused reports that its deliveries wait for ResumeEndpoint. It is independent of Enabled.
	Paused bool `json:"paused"`
	// Streak counts the consecutive deliveries that failed their last attempt.
	Streak int `json:"streak"`
	// FailingSince is the start of the first failed attempt since the last success, enable or resume.
	FailingSince time.Time `json:"failing_since,omitzero"`
	// LastSuccessAt and LastFailureAt are when the latest attempt with that outcome ended.
	LastSuccessAt time.Time `json:"last_success_at,omitzero"`
	LastFailureAt time.Time `json:"last_failure_at,omitzero"`
	// RecentSuccesses and RecentFailures count the attempts of the current UTC hour and the 23 before it.
	RecentSuccesses int       `json:"recent_successes"`
	RecentFailures  int       `json:"recent_failures"`
	CreatedAt       time.Time `json:"created_at"`
	// OverlapEndsAt is when the last secret that RotateSecret replaced stops signing, or zero if none signs.
	OverlapEndsAt time.Time `json:"overlap_ends_at,omitzero"`
	// Sealed reports that URL, Secret and Headers are left empty, because this engine cannot read
	// them: they are encrypted with a key that is not in Config.EncryptionKeys, or are corrupt.
	Sealed bool `json:"sealed,omitempty"`
}

// Config returns what AddEndpoint needs to make the same endpoint in another store.
func (e Endpoint) Config() EndpointConfig {
	return EndpointConfig{
		ID: e.ID, Tenant: e.Tenant, URL: e.URL, Secret: e.Secret, Unsigned: e.Unsigned, Scheme: e.Scheme, EventTypes: e.EventTypes,
		Headers: e.Headers, Metadata: e.Metadata, Policy: e.Policy, MaxInFlight: e.MaxInFlight, RateLimit: e.RateLimit,
	}
}

// These are EndpointConfig and Endpoint without their methods.
type (
	endpointConfigFields EndpointConfig
	endpointFields       Endpoint
)

// Format implements fmt.Formatter.
func (c EndpointConfig) Format(f fmt.State, verb rune) {
	c.URL = redact.Origin(c.URL)
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), endpointConfigFields(c))
}

// MarshalJSON implements json.Marshaler.
func (c EndpointConfig) MarshalJSON() ([]byte, error) {
	c.URL = markOmission(redact.Origin(c.URL), c.URL)
	return json.Marshal(endpointConfigFields(c))
}

// UnmarshalJSON accepts the keys of an [Endpoint], and refuses any other: ignoring a misspelled
// "event_types" would subscribe the endpoint to all events.
func (c *EndpointConfig) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(new(endpointFields)); err != nil {
		return fmt.Errorf("hookretry: decoding an EndpointConfig: %w", err)
	}
	return json.Unmarshal(data, (*endpointConfigFields)(c))
}

func (e Endpoint) redactFields() endpointFields {
	e.URL = redact.Origin(e.URL)
	return endpointFields(e)
}

// Format implements fmt.Formatter.
func (e Endpoint) Format(f fmt.State, verb rune) {
	_, _ = fmt.Fprintf(f, fmt.FormatString(f, verb), e.redactFields())
}

// LogValue implements slog.LogValuer.
func (e Endpoint) LogValue() slog.Value { return slog.AnyValue(e.redactFields()) }

// MarshalJSON implements json.Marshaler.
func (e Endpoint) MarshalJSON() ([]byte, error) {
	if e.Unsigned {
		e.URL = markOmission(redact.Origin(e.URL), e.URL)
	} else {
		e.URL = markOmission(redact.Location(e.URL), e.URL)
	}
	return json.Marshal(endpointFields(e))
}

// markOmission appends the placeholder to a shortened URL, so that it cannot be stored as a complete one.
func markOmission(shortened, complete string) string {
	if shortened == complete || shortened+"/" == complete || shortened == redact.Placeholder {
		return shortened
	}
	return shortened + "#" + redact.Placeholder
}

const (
	maxEventTypes  = 1000
	maxMaxInFlight = 1024
	maxRate        = 1_000_000
	minRate        = 1.0 / 86400
)

// validate checks c and normalizes its URL. It accepts a URL, a secret, a header value or a type that is
// the same as in stored, so that an endpoint added under laxer checks can still be edited.
func (c *EndpointConfig) validate(stored EndpointConfig) error {
	if len(c.EventTypes) > maxEventTypes {
		return newInvalidError("EndpointConfig.EventTypes", "has %d types, and the limit is %d", len(c.EventTypes), maxEventTypes)
	}
	for i, eventType := range c.EventTypes {
		if err := cmp.Or(validate.CheckID(eventType), subscribers.CheckPattern(eventType)); err != nil && !slices.Contains(stored.EventTypes, eventType) {
			return checkField(fmt.Sprintf("EndpointConfig.EventTypes[%d]", i), err)
		}
	}
	switch rate := c.RateLimit; {
	case c.Scheme != SchemeTimestamped && c.Scheme != SchemeStandard:
		return newInvalidError("EndpointConfig.Scheme", "is %.80q, and must be SchemeTimestamped or SchemeStandard", c.Scheme)
	case c.Unsigned && c.Secret != "":
		return newInvalidError("EndpointConfig.Secret", "is set, but the endpoint is Unsigned")
	case c.MaxInFlight < 0 || c.MaxInFlight > maxMaxInFlight:
		return newInvalidError("EndpointConfig.MaxInFlight", "is %d, and must be from 0 to %d", c.MaxInFlight, maxMaxInFlight)
	case rate != (RateLimit{}) && !(rate.PerSecond >= minRate && rate.PerSecond <= maxRate): // NaN fails both
		return newInvalidError("EndpointConfig.RateLimit.PerSecond", "is %v, and must be from one a day to %d", rate.PerSecond, maxRate)
	case rate.Burst < 0 || rate.Burst > maxMaxInFlight:
		return newInvalidError("EndpointConfig.RateLimit.Burst", "is %d, and must be from 0 to %d", rate.Burst, maxMaxInFlight)
	}
	var urlErr, secretErr error
	if c.URL == "" || c.URL != stored.URL {
		c.URL, urlErr = validate.NormalizeURL(c.URL)
	}
	if c.Secret != stored.Secret || c.Scheme != stored.Scheme {
		secretErr = checkSecret(c.Secret, c.Scheme)
	}
	return cmp.Or(
		checkField("EndpointConfig.ID", validate.CheckName(c.ID)), checkField("EndpointConfig.Tenant", validate.CheckName(c.Tenant)),
		checkField("EndpointConfig.Policy", validate.CheckName(c.Policy)),
		checkField("EndpointConfig.Secret", secretErr), checkField("EndpointConfig.URL", urlErr),
		checkField("EndpointConfig.Metadata", validate.CheckMap(c.Metadata)), checkHeaders(c.Headers, stored.Headers),
	)
}

func checkSecret(secret Secret, scheme Scheme) error {
	if err := validate.CheckSecret(secret.Reveal()); err != nil || secret == "" || scheme != SchemeStandard {
		return err
	}
	return validate.CheckStandardSecret(secret.Reveal())
}

func checkHeaders(headers, stored map[string]Secret) error {
	const field = "EndpointConfig.Headers"
	names := slices.Sorted(maps.Keys(headers))
	if err := cmp.Or(validate.CheckMap(headers), validate.CheckHeaderNames(names)); err != nil {
		return checkField(field, err)
	}
	for _, name := range names {
		if err := validate.CheckHeaderValue(headers[name].Reveal()); err != nil && headers[name] != stored[name] {
			return checkField(fmt.Sprintf("%s[%q]", field, name), err)
		}
	}
	return nil
}

// newSettings returns the stored form of a valid configuration, and generates a secret if it needs one.
func newSettings(c EndpointConfig) *settings.Settings {
	if c.Secret == "" && !c.Unsigned {
		c.Secret = generateSecret()
	}
	return &settings.Settings{
		EventTypes: slices.Compact(slices.Sorted(slices.Values(c.EventTypes))), Metadata: convertMap[string](c.Metadata),
		Scheme: string(c.Scheme), Unsigned: c.Unsigned, MaxInFlight: c.MaxInFlight, RateLimit: settings.RateLimit(c.RateLimit),
		Private: settings.Private{URL: c.URL, Headers: convertMap[string](c.Headers), Secret: c.Secret.Reveal()},
	}
}

// convertMap returns a copy of entries, or nil if it is empty.
func convertMap[To, From ~string](entries map[string]From) map[string]To {
	if len(entries) == 0 {
		return nil
	}
	converted := make(map[string]To, len(entries))
	for key, value := range entries {
		converted[key] = To(value)
	}
	return converted
}
