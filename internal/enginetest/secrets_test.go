package enginetest

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

func TestCredentialsInAResponseAreRedacted(t *testing.T) {
	f := NewMemoryFixture(t)
	Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{
		URL: "https://name:password@example.com", Headers: map[string]hookretry.Secret{"Authorization": "Bearer t0k3n-t0k3n"},
	}))
	f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
		return hookretry.Response{StatusCode: 401, Body: []byte("neither t0k3n-t0k3n nor Basic bmFtZTpwYXNzd29yZA==")}, nil
	})
	id := f.PublishEvent()
	f.RunTick()
	RequireEqual(f, "Attempt.Response", Must(f.Attempts(f.Context(), id))[0].Response, "neither [redacted] nor Basic [redacted]")
}

func TestBothSecretsSignDuringARotation(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		getSecretsAfter := func(after time.Duration) []hookretry.Secret {
			f.Clock.Add(after)
			f.PublishEvent()
			f.RunTick()
			return f.TakeRequests()[0].Secrets
		}
		first := f.CreateEndpoint("a").Secret
		second := Must(f.RotateSecret(f.Context(), "a", hookretry.Rotation{})).Secret
		Must(f.RotateSecret(f.Context(), "a", hookretry.Rotation{Secret: "third", Overlap: time.Hour}))
		RequireEqual(f, "secrets after the rotation", getSecretsAfter(0), []hookretry.Secret{"third", second, first})
		RequireEqual(f, "secrets 1µs before the overlap ends", getSecretsAfter(24*time.Hour-time.Microsecond), []hookretry.Secret{"third", first})
		RequireEqual(f, "secrets after the overlap", getSecretsAfter(time.Microsecond), []hookretry.Secret{"third"})
		for range 4 {
			Must(f.RotateSecret(f.Context(), "a", hookretry.Rotation{}))
		}
		RequireErrorContains(f, GetError(f.RotateSecret(f.Context(), "a", hookretry.Rotation{})), "4 old secrets")
		Must(f.EditEndpoint(f.Context(), "a", func(c *hookretry.EndpointConfig) { c.Secret = "replacement" }))
		RequireEqual(f, "secrets after EditEndpoint", getSecretsAfter(0), []hookretry.Secret{"replacement"})
	})
}

func TestSecretsAreEncryptedAndAWrongKeyIsALocalError(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		setKeys := func(names string) {
			f.Reconfigure(func(c *hookretry.Config) {
				c.EncryptionKeys = MapSlice([]byte(names), func(b byte) []byte { return bytes.Repeat([]byte{b}, 32) })
			})
		}
		setKeys("a")
		Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: "a", URL: "https://example.com/MARKER", Secret: "MARKER", Headers: map[string]hookretry.Secret{"K": "MARKER"}}))
		stored := Must(f.Config.Store.ListEndpoints(f.Context(), store.EndpointQuery{Limit: 1}))[0].Settings.Reveal()
		RequireEqual(f, "a marker is in "+stored, strings.Contains(stored, "MARKER"), false)

		setKeys("")
		RequireEqual(f, "sealed", Must(f.Endpoint(f.Context(), "a")).Sealed, true)
		setKeys("b")
		RequireErrorContains(f, GetError(f.Endpoint(f.Context(), "a")), "no key in Config.EncryptionKeys opens")
		f.CreateEndpoint("readable", "other")
		listed := Must(f.ListEndpoints(f.Context(), hookretry.EndpointFilter{})).Items
		RequireEqual(f, "Sealed in a listing", MapSlice(listed, func(e hookretry.Endpoint) bool { return e.Sealed }), []bool{false, true})
		id := f.PublishEvent()
		f.RunTick()
		RequireEqual(f, "attempt log", f.GetErrorKinds(id), []hookretry.ErrorKind{hookretry.KindLocal})

		setKeys("ba")
		Must(f.EditEndpoint(f.Context(), "a", func(*hookretry.EndpointConfig) {}))
		setKeys("b")
		f.TickUntilIdle()
		req := f.TakeRequests()[0]
		RequireEqual(f, "request", []any{req.URL, req.Secrets[0].Reveal(), req.Headers["K"].Reveal()}, []any{"https://example.com/MARKER", "MARKER", "MARKER"})
	})
}

func TestRecordsMarshalWithoutSecrets(t *testing.T) {
	f := NewMemoryFixture(t)
	for unsigned, expected := range map[bool]string{false: `"url":"https://example.com/hooks#[redacted]"`, true: `"url":"https://example.com#[redacted]"`} {
		ep := Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{
			URL: "https://u:MARKER@example.com/hooks?k=MARKER", Unsigned: unsigned, Headers: map[string]hookretry.Secret{"K": "MARKER"},
		}))
		text := string(Must(json.Marshal(ep)))
		RequireEqual(t, text, strings.Contains(text, expected) && !strings.Contains(text, "MARKER") && !strings.Contains(text, "whsec_"), true)
	}
}

func TestRedactionChangesNoOutcome(t *testing.T) {
	for _, kind := range []hookretry.ErrorKind{hookretry.KindShutdown, hookretry.KindTimeout, hookretry.KindRefused, "private"} {
		f := NewMemoryFixture(t)
		f.SetPolicy(hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1})
		Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{ID: "a", URL: "https://example.com/hooks/" + string(kind)}))
		f.SetSender(FailWithError(&hookretry.SendError{Kind: kind}))
		id := f.PublishEvent()
		f.RunTick()
		attempt := Must(f.Attempts(f.Context(), id))[0]
		RequireEqual(t, "Outcome", attempt.Outcome, kind.Outcome())
		RequireEqual(t, "the kind "+string(kind)+" is redacted", attempt.Kind != kind, kind == "private")
		RequireEqual(t, "Enabled", Must(f.Endpoint(f.Context(), "a")).Enabled, kind == hookretry.KindShutdown)
	}
}
