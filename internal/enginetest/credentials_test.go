package enginetest

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

func TestEndpointReportsTheEndOfTheOverlap(t *testing.T) {
	f := NewMemoryFixture(t)
	RequireEqual(t, "before a rotation", f.CreateEndpoint("a").OverlapEndsAt, time.Time{})
	Must(f.RotateSecret(f.Context(), "a", hookretry.Rotation{Overlap: 2 * time.Hour}))
	rotated := Must(f.RotateSecret(f.Context(), "a", hookretry.Rotation{Overlap: time.Hour}))
	RequireEqual(t, "the later of two overlaps", rotated.OverlapEndsAt, GetStartTime().Add(2*time.Hour))
	f.Clock.Add(2 * time.Hour)
	RequireEqual(t, "after the overlap", Must(f.Endpoint(f.Context(), "a")).OverlapEndsAt, time.Time{})
}

func TestAMarshaledEndpointCannotBeAddedWithRedactedValues(t *testing.T) {
	f := NewMemoryFixture(t)
	for field, config := range map[string]hookretry.EndpointConfig{
		"Secret":  {URL: "https://example.com"},
		"URL":     {URL: "https://example.com/services/token", Unsigned: true},
		"Headers": {URL: "https://example.com", Unsigned: true, Headers: map[string]hookretry.Secret{"Authorization": "token"}},
	} {
		config.EventTypes, config.MaxInFlight = []string{"order.paid"}, 3
		endpoint := Must(f.AddEndpoint(f.Context(), config))
		for _, marshaled := range [][]byte{Must(json.Marshal(endpoint)), Must(json.Marshal(endpoint.Config()))} {
			var decoded hookretry.EndpointConfig
			RequireNoError(t, json.Unmarshal(marshaled, &decoded))
			RequireEqual(t, "EventTypes", decoded.EventTypes, config.EventTypes)
			RequireEqual(t, "MaxInFlight", decoded.MaxInFlight, 3)
			decoded.ID = ""
			RequireErrorContains(t, GetError(f.AddEndpoint(f.Context(), decoded)), "EndpointConfig."+field, "[redacted]")
		}
	}
	f.CreateEndpoint("a")
	RequireErrorContains(t, GetError(f.RotateSecret(f.Context(), "a", hookretry.Rotation{Secret: "[redacted]"})), "Rotation.Secret", "placeholder")
	RequireErrorContains(t, GetError(f.EditEndpoint(f.Context(), "a", func(c *hookretry.EndpointConfig) { c.Secret = "[redacted]" })), "placeholder")
}

func TestEndpointConfigHasTheJSONKeysOfEndpoint(t *testing.T) {
	endpoint := hookretry.Endpoint{
		Secret: "s", Scheme: "x", EventTypes: []string{"t"}, Headers: map[string]hookretry.Secret{"k": "v"},
		Metadata: map[string]string{"k": "v"}, Policy: "p", MaxInFlight: 1, RateLimit: hookretry.RateLimit{PerSecond: 1},
	}
	var endpointKeys, configKeys map[string]json.RawMessage
	RequireNoError(t, json.Unmarshal(Must(json.Marshal(endpoint)), &endpointKeys))
	RequireNoError(t, json.Unmarshal(Must(json.Marshal(endpoint.Config())), &configKeys))
	maps.DeleteFunc(endpointKeys, func(key string, _ json.RawMessage) bool { return configKeys[key] != nil })
	RequireEqual(t, "keys of EndpointConfig", len(configKeys), 12)
	RequireEqual(t, "other keys of Endpoint", slices.Sorted(maps.Keys(endpointKeys)), []string{"created_at", "enabled", "paused", "recent_failures", "recent_successes", "streak"})
	RequireErrorContains(t, json.Unmarshal([]byte(`{"EventTypes": ["t"]}`), new(hookretry.EndpointConfig)), `unknown field "EventTypes"`)
}

func TestCredentialsThatAReceiverWouldRejectAreRefused(t *testing.T) {
	f := NewMemoryFixture(t)
	for _, value := range []hookretry.Secret{" token", "token ", "token\u00a0", "\ufefftoken", "token\u200b"} {
		config := hookretry.EndpointConfig{URL: "https://example.com", Secret: value}
		RequireErrorContains(t, GetError(f.AddEndpoint(f.Context(), config)), "EndpointConfig.Secret", "white space")
		config.Secret, config.Headers = "", map[string]hookretry.Secret{"Key": value}
		RequireErrorContains(t, GetError(f.AddEndpoint(f.Context(), config)), `Headers["Key"]`, "white space")
	}
	for keyBytes, accepted := range map[int]bool{1: false, 23: false, 24: true, 64: true, 65: false} {
		secret := hookretry.Secret("whsec_" + base64.StdEncoding.EncodeToString(make([]byte, keyBytes)))
		_, err := f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://example.com", Scheme: hookretry.SchemeStandard, Secret: secret})
		if accepted {
			RequireNoError(t, err)
		} else {
			RequireErrorContains(t, err, "24 to 64")
		}
	}
}

func TestStoredCredentialsThatAreNowRefusedStillWork(t *testing.T) {
	f := NewMemoryFixture(t)
	const stored = `{"private": {"url": "https://example.com:84430/", "secret": " padded ", "headers": {"Key": "value "}}}`
	Must(f.Config.Store.AddEndpoint(f.Context(), store.Endpoint{ID: "a", Settings: stored}, []string{""}))
	Must(f.EditEndpoint(f.Context(), "a", func(c *hookretry.EndpointConfig) { c.MaxInFlight = 2 }))
	f.PublishEvent()
	f.RunTick()
	request := f.TakeRequests()[0]
	RequireEqual(t, "credentials", []string{request.Secrets[0].Reveal(), request.Headers["Key"].Reveal()}, []string{" padded ", "value "})
}

func TestURLsAreNormalizedWhenAdded(t *testing.T) {
	f := NewMemoryFixture(t)
	endpoint := Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://bäckerei.test/a%2Fb?q=zürich"}))
	RequireEqual(t, "URL", endpoint.URL, "https://xn--bckerei-5wa.test/a%2Fb?q=z%C3%BCrich")
	RequireErrorContains(t, GetError(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{URL: "https://example.com:84430/"})), "EndpointConfig.URL", "84430")
}
