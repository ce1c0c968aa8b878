package httpsender

import (
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	s := Must(New(Config{Clock: clock.NewMock()}))
	for value, expected := range map[string]time.Duration{
		"120": 2 * time.Minute, "Thu, 01 Jan 1970 01:00:00 GMT": time.Hour, "-1": 0, "junk": 0, "1.5": 0, "Wed, 31 Dec 1969 00:00:00 GMT": 0,
		"9223372037": 9223372036 * time.Second, "99999999999999999999999": 9223372036 * time.Second, "Fri, 31 Dec 9999 23:59:59 GMT": 1<<63 - 1,
	} {
		RequireEqual(t, value, s.parseRetryAfter(value), expected)
	}
}

func FuzzRetryAfter(f *testing.F) {
	s := Must(New(Config{}))
	f.Add("9223372037")
	f.Add("Sunday, 06-Nov-94 08:49:37 GMT")
	f.Fuzz(func(t *testing.T, value string) {
		RequireEqual(t, "the wait is negative", s.parseRetryAfter(value) < 0, false)
	})
}
