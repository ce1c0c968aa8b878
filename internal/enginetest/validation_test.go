package enginetest

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestEventTypeOverlapAndBatchLimits(t *testing.T) {
	f := NewMemoryFixture(t)
	types := make([]string, 1001)
	for i := range types {
		types[i] = fmt.Sprint(i)
	}
	f.CreateEndpoint("a", types[:1000]...)
	assertInvalidField(t, GetError(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://example.com", EventTypes: types})), "EventTypes")
	Must(f.RotateSecret(f.Context(), "a", hookretry.Rotation{Overlap: 30 * 24 * time.Hour}))
	assertInvalidField(t, GetError(f.RotateSecret(f.Context(), "a", hookretry.Rotation{Overlap: 30*24*time.Hour + 1})), "Overlap")
	full := append(slices.Repeat([]hookretry.Event{{Type: "t"}}, 99_999), hookretry.Event{})
	RequireErrorContains(t, GetError(f.PublishBatch(f.Context(), full)), "Event.Type", "index 99999")
}

func assertInvalidField(t *testing.T, err error, field string) {
	t.Helper()
	if e, ok := errors.AsType[*hookretry.InvalidError](err); !ok || !strings.Contains(e.Field, field) || len(err.Error()) > 400 {
		t.Fatalf("got the error %.500v, expected an InvalidError of at most 400 bytes for %s", err, field)
	}
}

func TestSizeLimitsAreEnforcedAtTheBoundary(t *testing.T) {
	const url = "https://example.com/"
	text := url + strings.Repeat("x", 64<<20)
	body := []byte(text)
	ForEachStore(t, &server, func(f *Fixture) {
		publish := func(ev hookretry.Event) error { return GetError(f.Publish(f.Context(), ev)) }
		add := func(c hookretry.EndpointConfig) error { return GetError(f.AddEndpoint(f.Context(), c)) }
		for field, c := range map[string]struct {
			limit int
			call  func(n int) error
		}{
			"Event.Body":            {1 << 20, func(n int) error { return publish(hookretry.Event{Type: "t", Body: body[:n]}) }},
			"Event.ID":              {255, func(n int) error { return publish(hookretry.Event{Type: "t", ID: text[:n]}) }},
			"Event.Tenant":          {255, func(n int) error { return publish(hookretry.Event{Type: "t", Tenant: text[:n]}) }},
			"Event.Type":            {255, func(n int) error { return publish(hookretry.Event{Type: text[:n]}) }},
			"EndpointConfig.ID":     {255, func(n int) error { return add(hookretry.EndpointConfig{URL: url, ID: text[:n]}) }},
			"EndpointConfig.Tenant": {255, func(n int) error { return add(hookretry.EndpointConfig{URL: url, Tenant: text[:n]}) }},
			"EventTypes":            {255, func(n int) error { return add(hookretry.EndpointConfig{URL: url, EventTypes: []string{text[:n]}}) }},
			"URL":                   {4096, func(n int) error { return add(hookretry.EndpointConfig{URL: text[:n]}) }},
			"Secret":                {1024, func(n int) error { return add(hookretry.EndpointConfig{URL: url, Secret: hookretry.Secret(text[:n])}) }},
			"Metadata": {8192, func(n int) error {
				return add(hookretry.EndpointConfig{URL: url, Metadata: map[string]string{"k": text[1:n]}})
			}},
			"Headers": {8192, func(n int) error {
				return add(hookretry.EndpointConfig{URL: url, Headers: map[string]hookretry.Secret{"k": hookretry.Secret(text[1:n])}})
			}},
			"MaxInFlight": {1024, func(n int) error { return add(hookretry.EndpointConfig{URL: url, MaxInFlight: n}) }},
			"Limit":       {1000, func(n int) error { return GetError(f.ListEvents(f.Context(), hookretry.EventFilter{Limit: n})) }},
		} {
			RequireNoError(f, c.call(c.limit))
			assertInvalidField(f.T, c.call(c.limit+1), field)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			assertInvalidField(f.T, c.call(len(text)), field)
			runtime.ReadMemStats(&after)
			RequireEqual(f, "rejecting "+field+" allocates more than 1 MiB", after.TotalAlloc-before.TotalAlloc > 1<<20, false)
		}
		assertInvalidField(f.T, GetError(f.PublishBatch(f.Context(), make([]hookretry.Event, 100_001))), "batch")
		RequireEqual(f, "events", Must(f.CountEvents(f.Context(), hookretry.EventFilter{})), 4)
	})
}

func TestMalformedEndpointsAreRejected(t *testing.T) {
	f := NewMemoryFixture(t)
	Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "file:///spool"}))
	for field, changes := range map[string][]hookretry.EndpointConfig{
		"URL":       {{URL: "example.com/hooks"}, {URL: "https://example.com/ "}, {URL: "https://example.com/\u200b"}, {URL: "https:///x"}, {URL: "example.com:8443/x"}},
		"ID":        {{ID: "a\n"}, {ID: "\xff"}},
		"Headers":   {{Headers: map[string]hookretry.Secret{"K": "a\r\nB: c"}}, {Headers: map[string]hookretry.Secret{"a b": ""}}, {Headers: map[string]hookretry.Secret{"Host": "x"}}, {Headers: map[string]hookretry.Secret{"k": "", "K": ""}}},
		"Secret":    {{Secret: "s", Unsigned: true}, {Secret: "not base64!", Scheme: hookretry.SchemeStandard}},
		"Scheme":    {{Scheme: "other"}},
		"RateLimit": {{RateLimit: hookretry.RateLimit{PerSecond: math.NaN()}}, {RateLimit: hookretry.RateLimit{Burst: 1}}},
	} {
		for _, c := range changes {
			if c.URL == "" {
				c.URL = "https://example.com"
			}
			assertInvalidField(t, GetError(f.AddEndpoint(f.Context(), c)), field)
		}
	}
}

func TestPolicyAndConfigBoundsAreValidated(t *testing.T) {
	type policy = hookretry.Policy
	const month = 30 * 24 * time.Hour
	store := NewMemoryFixture(t).Config.Store
	for _, p := range []policy{
		{Schedule: slices.Repeat(hookretry.Schedule{month}, 100), Timeout: time.Hour, Jitter: 1, MaxRetryAfter: month},
		{Schedule: hookretry.Schedule{0, time.Millisecond}, Timeout: time.Millisecond, DisableAfter: hookretry.NeverDisable},
	} {
		RequireNoError(t, p.Validate())
	}
	for field, policies := range map[string][]policy{
		"Schedule": {
			{Schedule: hookretry.Schedule{}}, {Schedule: slices.Repeat(hookretry.Schedule{time.Second}, 101)}, {Schedule: hookretry.Schedule{-1}},
			{Schedule: hookretry.Schedule{0, time.Millisecond - 1}}, {Schedule: hookretry.Schedule{month + 1}},
		},
		"Timeout": {{Timeout: time.Millisecond - 1}, {Timeout: time.Hour + 1}}, "DisableAfter": {{DisableAfter: -2}},
		"Jitter": {{Jitter: math.NaN()}, {Jitter: -0.1}, {Jitter: 1.1}}, "MaxRetryAfter": {{MaxRetryAfter: -1}, {MaxRetryAfter: month + 1}},
		"MinFailingTime": {{MinFailingTime: -1}}, "WarnAfter": {{WarnAfter: -1}},
	} {
		for _, p := range policies {
			assertInvalidField(t, GetError(hookretry.New(hookretry.Config{Store: store, Policy: p})), field)
			assertInvalidField(t, GetError(hookretry.New(hookretry.Config{Store: store, Policies: map[string]policy{"named": p}})), field)
		}
	}
	for field, cfg := range map[string]hookretry.Config{
		"Store": {}, "Concurrency": {Store: store, Concurrency: -1}, "MaxBodyBytes": {Store: store, MaxBodyBytes: -1}, "Grace": {Store: store, Grace: -1},
		"Retention": {Store: store, Retention: -1}, "EncryptionKeys": {Store: store, EncryptionKeys: [][]byte{{1}}},
	} {
		assertInvalidField(t, GetError(hookretry.New(cfg)), field)
	}

	wide := policy{Schedule: hookretry.Schedule{time.Second, time.Second, month}, Jitter: 1}
	RequireEqual(t, "ranges", MapSlice([]int{1, 2, 3, 4}, func(n int) [2]time.Duration {
		shortest, longest := wide.WaitRange(n)
		return [2]time.Duration{shortest, longest}
	}), [][2]time.Duration{{0, 2 * time.Second}, {time.Millisecond, 2 * time.Second}, {time.Millisecond, month}, {time.Millisecond, month}})
}

func TestImportRefusesOneIDWithDifferentValues(t *testing.T) {
	f := NewMemoryFixture(t)
	first := hookretry.ImportedEndpoint{Config: hookretry.EndpointConfig{ID: "a", URL: "https://example.com/1", Unsigned: true}}
	second := first
	second.Config.URL = "https://example.com/2"
	RequireErrorContains(t, GetError(f.ImportEndpoints(f.Context(), []hookretry.ImportedEndpoint{first, first, second})), "also at index 0", "at index 2")
	RequireEqual(t, "an exact repeat", Must(f.ImportEndpoints(f.Context(), []hookretry.ImportedEndpoint{first, first})), hookretry.ImportResult{Added: 1, Existing: 1})
	delivery := hookretry.ImportedDelivery{ID: "d", EndpointID: "a", Event: hookretry.Event{Type: "t"}}
	retried := delivery
	retried.Attempts = 1
	RequireErrorContains(t, GetError(f.ImportDeliveries(f.Context(), []hookretry.ImportedDelivery{delivery, retried})), "also at index 0", "at index 1")
}
