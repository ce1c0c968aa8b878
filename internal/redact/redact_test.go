package redact_test

import (
	"testing"

	"github.com/hookretry/hookretry/internal/redact"
)

func TestScrubRemovesEachEchoedPart(t *testing.T) {
	const rawURL = "https://chat.example/v1/bot12345:key/T0/zürich-token/last%2Ftoken/?sig=a%2bb%2bc%2bd&baretoken"
	for text, expected := range map[string]string{
		"no hook last%2Ftoken":      "no hook [redacted]",
		"no hook last/token":        "no hook [redacted]",
		`{"hook":"last\/token"}`:    `{"hook":"[redacted]"}`,
		"no bot bot12345:key":       "no bot [redacted]",
		"no bot bot12345%3Akey":     "no bot [redacted]",
		"zürich-token":              "[redacted]",
		"z%C3%BCrich-token":         "[redacted]",
		"a%2bb%2bc%2bd or a+b+c+d":  "[redacted] or [redacted]",
		"baretoken":                 "[redacted]",
		"<p>key&amp;value</p>":      "<p>[redacted]</p>",
		`{"echo":"key\u0026value"}`: `{"echo":"[redacted]"}`,
		"chat.example has no v1/T0": "chat.example has no v1/T0",
	} {
		if actual := redact.Scrub(text, rawURL, []string{" Bearer key&value "}); actual != expected {
			t.Errorf("Scrub(%q) = %q, expected %q", text, actual, expected)
		}
	}
}

func BenchmarkScrub(b *testing.B) {
	secrets := []string{"whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2La+aSw", "Bearer 4f6c1d0e9b7a"}
	b.ReportAllocs()
	for b.Loop() {
		redact.Scrub(`{"received":true}`, "https://shop.example/webhooks/orders?token=8c1f0a77d2", secrets)
	}
}
