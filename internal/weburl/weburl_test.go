package weburl_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/hookretry/hookretry/internal/weburl"
)

func listNormalizedURLs() map[string]string {
	return map[string]string{
		"https://example.com":                     "https://example.com",
		"https://example.com/?q=zürich":           "https://example.com/?q=z%C3%BCrich",
		"https://bäckerei.test/":                  "https://xn--bckerei-5wa.test/",
		"https://b%C3%A4ckerei.test/":             "https://xn--bckerei-5wa.test/",
		"https://straße。test":                     "https://xn--strae-oqa.test",
		"\ufeff HTTPS://Example.COM.:0443/A\r\n":  "https://example.com.:443/A",
		"http://my_service:/a%2fb/ü c?x=%2B+ y":   "http://my_service/a%2fb/%C3%BC%20c?x=%2B+%20y",
		"http://r3---sn.example/100%?ids[]={1}|%": "http://r3---sn.example/100%25?ids[]=%7B1%7D%7C%25",
		"http://me@work:pä%20ss@[::1]:80/#a#b":    "http://me%40work:p%C3%A4%20ss@[::1]:80/#a%23b",
		"http://example.com/a/../b//c?":           "http://example.com/a/../b//c?",
		"sqs://Queue/ü":                           "sqs://Queue/ü",
		"mailto:ops@example.com":                  "mailto:ops@example.com",
	}
}

func TestNormalizeEscapesOnlyWhatARequestNeeds(t *testing.T) {
	for raw, expected := range listNormalizedURLs() {
		if actual, err := weburl.Normalize(raw); err != nil || actual != expected {
			t.Errorf("Normalize(%q) = %q, %v; expected %q", raw, actual, err, expected)
		}
	}
}

func TestNormalizeNamesTheCauseWithoutQuotingTheURL(t *testing.T) {
	for raw, expected := range map[string]string{
		"https://example.com:84430/token":         "has port 84430",
		"https://example.com:0/token":             "has port 0",
		"https://user:token/x@example.com":        "has an invalid port",
		"https:///token":                          "has no host",
		"https:/example.com/token":                "has no host",
		"example.com/token":                       "is not an absolute URL",
		"":                                        "is not an absolute URL",
		"https://example.com/token\nX: y":         "control character",
		"https://example.com/token\xff":           "invalid UTF-8",
		`https://example.com\token@example.org`:   "backslash",
		"https://token .example":                  "not valid in a domain name",
		"https://token／.example":                  "not valid in a domain name",
		"https://token..example":                  "label of 0 bytes",
		"https://" + strings.Repeat("token", 13):  "label of 65 bytes",
		"https://" + strings.Repeat("token.", 50): "host of 299 bytes",
		"https://[token]/":                        "not an IPv6 address",
	} {
		if _, err := weburl.Normalize(raw); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "token") {
			t.Errorf("Normalize(%q) returned the error %v, expected %q", raw, err, expected)
		}
	}
}

// FuzzNormalize checks that a result is a fixed point, and that net/url sends it unchanged.
func FuzzNormalize(f *testing.F) {
	validURLs := listNormalizedURLs()
	for raw := range validURLs {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		normalized, err := weburl.Normalize(raw)
		if err != nil {
			if _, isValid := validURLs[raw]; isValid {
				t.Fatalf("Normalize(%q): %v", raw, err)
			}
			return
		}
		if again, err := weburl.Normalize(normalized); err != nil || again != normalized {
			t.Fatalf("Normalize(%q) = %q, %v; expected no change", normalized, again, err)
		}
		parsed, err := url.Parse(normalized)
		if err != nil {
			t.Fatal(err)
		}
		if parsed.Scheme != "http" && parsed.Scheme != "https" {
			return
		}
		withoutFragment, _, _ := strings.Cut(normalized, "#")
		if target := parsed.RequestURI(); parsed.Hostname() == "" || !strings.HasSuffix(withoutFragment, target[1:]) ||
			strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q has the host %q and the request target %q", normalized, parsed.Host, target)
		}
	})
}
