// Package weburl converts a URL as it is typed into a browser to the form that an HTTP request needs.
package weburl

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// Normalize trims white space from raw and, if its scheme is http or https, lowercases the scheme and
// the host, converts an internationalized host to Punycode, and percent-encodes the bytes that a URL
// cannot contain. Existing escapes are kept, so Normalize is idempotent. A URL with another scheme
// belongs to a custom Sender: it is only trimmed and parsed.
//
// An error is a predicate whose subject is the URL, such as "has no host". It never quotes the URL,
// which may be a secret.
func Normalize(raw string) (string, error) {
	raw = strings.TrimFunc(raw, isPadding)
	if !utf8.ValidString(raw) || strings.ContainsFunc(raw, unicode.IsControl) {
		return "", errors.New("contains a control character or invalid UTF-8")
	}
	scheme, rest, _ := strings.Cut(raw, ":")
	if scheme = strings.ToLower(scheme); scheme != "http" && scheme != "https" {
		if parsed, err := url.Parse(raw); err != nil || parsed.Scheme == "" {
			return "", errors.New("is not an absolute URL, such as https://example.com/hooks")
		}
		return raw, nil
	}
	rest, hasAuthority := strings.CutPrefix(rest, "//")
	if !hasAuthority {
		return "", fmt.Errorf("has no host, expected one after %s://", scheme)
	}
	authority, resource := rest, ""
	if index := strings.IndexAny(rest, "/?#"); index >= 0 {
		authority, resource = rest[:index], rest[index:]
	}
	authority, err := normalizeAuthority(authority)
	if err != nil {
		return "", err
	}
	resource, fragment, hasFragment := strings.Cut(resource, "#")
	normalized := scheme + "://" + authority + escapeBytes(resource, resourceDelimiters)
	if hasFragment {
		normalized += "#" + escapeBytes(fragment, resourceDelimiters)
	}
	return normalized, nil
}

// isPadding reports whether r is white space, a zero-width space or a byte order mark.
func isPadding(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' }

func normalizeAuthority(authority string) (string, error) {
	if strings.Contains(authority, `\`) { // A browser ends the host there and net/url does not.
		return "", errors.New("has a backslash before its path")
	}
	userInfo, host, port := "", authority, ""
	if index := strings.LastIndexByte(host, '@'); index >= 0 {
		userInfo, host = escapeBytes(host[:index], userInfoDelimiters)+"@", host[index+1:]
	}
	if index := strings.LastIndexByte(host, ':'); index > strings.LastIndexByte(host, ']') {
		host, port = host[:index], host[index+1:]
	}
	host, err := normalizeHost(host)
	if err != nil || port == "" {
		return userInfo + host, err
	}
	switch number, err := strconv.ParseUint(port, 10, 20); {
	case err != nil: // It is not quoted, because it may be the start of a password that contains a slash.
		return "", errors.New("has an invalid port, expected a number from 1 to 65535")
	case number < 1 || number > 65535:
		return "", fmt.Errorf("has port %d, but a valid port is from 1 to 65535", number)
	default:
		return userInfo + host + ":" + strconv.FormatUint(number, 10), nil
	}
}

// The limits of DNS, in bytes.
const maxHostLength, maxLabelLength = 253, 63

func normalizeHost(host string) (string, error) {
	if host == "" {
		return "", errors.New("has no host")
	}
	if host[0] == '[' {
		if parsed, err := url.Parse("//" + host); err == nil && strings.HasSuffix(host, "]") {
			if address, err := netip.ParseAddr(parsed.Hostname()); err == nil && address.Is6() {
				return host, nil
			}
		}
		return "", errors.New("has a host in brackets that is not an IPv6 address")
	}
	host, err := url.PathUnescape(host)
	if err == nil && strings.ContainsFunc(host, func(r rune) bool { return r >= utf8.RuneSelf }) {
		// These are the options of the WHATWG URL Standard, which allows "_" and "--" in a label.
		host, err = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(host)
	}
	if err != nil || strings.ContainsFunc(host, func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("-_.", r) }) {
		return "", errors.New("has a host with a character that is not valid in a domain name")
	}
	name := strings.TrimSuffix(host, ".")
	if len(name) > maxHostLength {
		return "", fmt.Errorf("has a host of %d bytes, but the limit is %d", len(name), maxHostLength)
	}
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabelLength {
			return "", fmt.Errorf("has a host with a label of %d bytes, expected 1 to %d", len(label), maxLabelLength)
		}
	}
	return strings.ToLower(host), nil
}

// The punctuation that is not escaped: what RFC 3986 allows, and the brackets of "?ids[]=1".
const (
	userInfoDelimiters = "-._~!$&'()*+,;=:"
	resourceDelimiters = userInfoDelimiters + "@/?[]"
)

// escapeBytes percent-encodes each byte of text that is not alphanumeric, in delimiters, or the start
// of an escape. net/url cannot do this: it encodes the decoded text again, which turns %2F into "/".
func escapeBytes(text, delimiters string) string {
	var escaped strings.Builder
	escaped.Grow(len(text))
	for index := range len(text) {
		if b := text[index]; isAlphanumeric(rune(b)) || strings.IndexByte(delimiters, b) >= 0 || hasEscapePrefix(text[index:]) {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", b)
		}
	}
	return escaped.String()
}

func hasEscapePrefix(text string) bool {
	const hexDigits = "0123456789ABCDEFabcdef"
	return len(text) >= 3 && text[0] == '%' && strings.Trim(text[1:3], hexDigits) == ""
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}
