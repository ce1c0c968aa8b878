// Package redact removes secrets from text that is stored or displayed, and escapes untrusted text.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/hookretry/hookretry/internal/weburl"
)

// Placeholder stands for a value that was removed.
const Placeholder = "[redacted]"

// Origin returns a URL's scheme and host. Any other part of it may be a secret.
func Origin(rawURL string) string { return trimURL(rawURL, false) }

// Location returns a URL's origin and path.
func Location(rawURL string) string { return trimURL(rawURL, true) }

func trimURL(rawURL string, keepPath bool) string {
	u, err := url.Parse(rawURL)
	switch {
	case rawURL == "":
		return ""
	case err != nil || u.Scheme == "" || u.Opaque != "":
		return Placeholder
	case keepPath:
		return u.Scheme + "://" + u.Host + u.EscapedPath()
	}
	return u.Scheme + "://" + u.Host
}

// minSecretBytes is the length below which a value is too common in other text to be redacted.
const minSecretBytes = 6

// Scrub replaces secrets, and each part of rawURL but its origin, in text. It finds a value as it is,
// percent-encoded, HTML-escaped, and in a JSON string.
func Scrub(text, rawURL string, secrets []string) string {
	if len(text) < minSecretBytes {
		return text
	}
	values := appendURLParts(make([]string, 0, 32), rawURL)
	if len(values) == 0 || strings.ContainsFunc(rawURL, mayNeedEscaping) { // Otherwise Normalize changes only the origin.
		if normalized, err := weburl.Normalize(rawURL); err == nil && normalized != rawURL {
			values = appendURLParts(values, normalized)
		}
	}
	for _, secret := range secrets {
		secret = strings.TrimSpace(secret)
		_, token, _ := strings.Cut(secret, " ") // as in "Bearer token"
		values = append(values, secret, token)
	}
	var matches []string
	for _, value := range values {
		// No encoding shortens a value or changes its letters and digits.
		if len(value) < minSecretBytes || len(value) > len(text) || !strings.Contains(text, findLongestAlphanumericRun(value)) {
			continue
		}
		for _, encoded := range listEncodings(value) {
			if strings.Contains(text, encoded) {
				matches = append(matches, encoded)
			}
		}
	}
	slices.SortFunc(matches, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, match := range slices.Compact(matches) {
		text = strings.ReplaceAll(text, match, Placeholder)
	}
	return text
}

// listEncodings returns the forms in which a receiver may echo value.
func listEncodings(value string) []string {
	quoted, _ := json.Marshal(value) // A string cannot fail to marshal.
	inJSON := string(quoted[1 : len(quoted)-1])
	escapeSlashes := func(text string) string { return strings.ReplaceAll(text, "/", `\/`) }
	return []string{value, url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value), escapeSlashes(value), inJSON, escapeSlashes(inJSON)}
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func mayNeedEscaping(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("/.:-_?=&~", r) }

func findLongestAlphanumericRun(value string) string {
	longest, start := "", 0
	for index := range len(value) {
		if !isAlphanumeric(rune(value[index])) {
			start = index + 1
		} else if index+1-start > len(longest) {
			longest = value[start : index+1]
		}
	}
	return longest
}

// appendURLParts appends the parts of rawURL that may be secrets, both escaped and unescaped. A token can
// be any path segment or query value, and a receiver may echo it alone.
func appendURLParts(parts []string, rawURL string) []string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return parts
	}
	escapedPath := u.EscapedPath()
	parts = append(parts, u.Path, escapedPath, u.RawQuery, u.Fragment, u.EscapedFragment(), u.Opaque)
	if u.User != nil {
		password, _ := u.User.Password()
		basicCredentials := base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
		parts = append(parts, u.User.String(), u.User.Username(), password, basicCredentials)
	}
	for segment := range strings.SplitSeq(escapedPath, "/") {
		unescaped, _ := url.PathUnescape(segment)
		parts = append(parts, segment, unescaped)
	}
	for parameter := range strings.SplitSeq(u.RawQuery, "&") {
		name, value, _ := strings.Cut(parameter, "=")
		value = cmp.Or(value, name) // as in "?token"
		unescaped, _ := url.QueryUnescape(value)
		parts = append(parts, value, unescaped)
	}
	return parts
}

// EscapeControlCharacters returns valid UTF-8 in which every character that a terminal could act on is escaped.
func EscapeControlCharacters(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Cut truncates valid UTF-8 to at most maxBytes, at a character boundary.
func Cut(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "")
}
