package durations

import (
	"strings"
	"testing"
	"time"
)

func TestParseAcceptsUnitNamesAndISO8601(t *testing.T) {
	for expected, texts := range map[time.Duration][]string{
		0:                       {"0", "0 sec", "PT0S", "P0D"},
		1500 * time.Millisecond: {"1.5 seconds", "1500 ms", "1500 milliseconds", "PT1.5S"},
		5 * time.Minute:         {"5 min", "5min", "5 mins", "5 Minutes", "5\u00a0min", " 5m ", "300 secs", "300S", "PT5M", "pt5m"},
		156 * time.Minute:       {"2 h 36 min", "2 hours 36 minutes", "2 hours and 36 minutes", "2hrs36m", "PT2H36M"},
		36 * time.Hour:          {"1 day 12 hours", "1.5 days", "36H", "P1DT12H"},
		14 * 24 * time.Hour:     {"2 weeks", "P2W", "P14D"},
	} {
		for _, text := range texts {
			if actual, err := Parse(text); err != nil || actual != expected {
				t.Errorf("Parse(%q) = %v, %v; expected %v", text, actual, err, expected)
			}
		}
	}
}

func TestParseErrorNamesCause(t *testing.T) {
	for expected, texts := range map[string][]string{
		"months or years":   {"P5M", "P1Y", "1 month", "2y", "3 mo"},
		"minutes or months": {"5M"},
		"several durations": {"1 min 5 min", "5 minutes 2 hours"},
		"no unit":           {"60", "2 h 36"},
		"negative":          {"-5 min"},
		"not a duration":    {"", "P", "PT", "PT5", "PT5S2H", "min", "5 parsecs", "1,5h", "1 0s", "5 mss", "P999999D"},
	} {
		for _, text := range texts {
			if actual, err := Parse(text); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("Parse(%q) = %v, %v; expected an error with %q", text, actual, err, expected)
			}
		}
	}
}

// FuzzParse checks that Parse accepts the output of Format for every non-negative duration, and that
// any accepted text survives a round trip.
func FuzzParse(f *testing.F) {
	for i, text := range []string{"0", "90s", "1h 30m", "1.5d", "2w", "47h59m59.999s", "106751d", "106752d", "-1s", "60", "PT5M", "2 hours"} {
		f.Add(text, uint32(i*i*10_000_001))
	}
	f.Fuzz(func(t *testing.T, text string, milliseconds uint32) {
		assertRoundTrip(t, time.Duration(milliseconds)*time.Millisecond)
		if d, err := Parse(text); err == nil {
			assertRoundTrip(t, d)
		}
	})
}

func assertRoundTrip(t *testing.T, expected time.Duration) {
	t.Helper()
	if actual, err := Parse(Format(expected)); err != nil || actual != expected {
		t.Errorf("Parse(%q) = %v, %v; expected %v", Format(expected), actual, err, expected)
	}
}
