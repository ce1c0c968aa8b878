// Package validate checks the text that the application asks the engine to store.
//
// An error is a predicate whose subject is the value, such as "is empty". It never quotes a value
// that may be a secret.
package validate

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hookretry/hookretry/internal/redact"
	"github.com/hookretry/hookretry/internal/weburl"
)

const (
	maxNameBytes   = 255
	maxURLBytes    = 4096
	maxSecretBytes = 1024
	// MaxMapBytes bounds the keys and values of a map together.
	MaxMapBytes = 8 << 10
	// SecretPrefix starts a Standard Webhooks secret.
	SecretPrefix = "whsec_"
)

var (
	errInvalidUTF8 = errors.New("is not valid UTF-8")
	errPlaceholder = errors.New("contains the placeholder " + redact.Placeholder + " of a printed or marshaled value; set the real value")
)

func checkSize(size, limit int) error {
	if size > limit {
		return fmt.Errorf("is %d bytes, and the limit is %d", size, limit)
	}
	return nil
}

func checkText(text string, limit int) error {
	switch {
	case len(text) > limit:
		return checkSize(len(text), limit)
	case !utf8.ValidString(text):
		return errInvalidUTF8
	case strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("has a control character, such as a line break")
	}
	return nil
}

// CheckName checks an id, a tenant or a type that may be empty.
func CheckName(name string) error { return checkText(name, maxNameBytes) }

// CheckID is CheckName for a value that is required.
func CheckID(id string) error {
	if id == "" {
		return errors.New("is empty")
	}
	return CheckName(id)
}

func isInvisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// NormalizeURL checks an endpoint's URL, and returns it as it is stored and sent.
func NormalizeURL(raw string) (string, error) {
	if err := checkText(raw, maxURLBytes); err != nil {
		return "", err
	}
	if strings.ContainsFunc(raw, isInvisible) {
		return "", errors.New("has a space or an invisible character; remove it, or percent-encode it")
	}
	if strings.Contains(raw, redact.Placeholder) {
		return "", errPlaceholder
	}
	normalized, err := weburl.Normalize(raw)
	if err != nil {
		return "", err
	}
	if parsed, err := url.Parse(normalized); err != nil || (parsed.Hostname() == "" && parsed.Path == "") {
		return "", errors.New("is not a URL with a scheme and a host, such as https://example.com/hooks")
	}
	return normalized, checkSize(len(normalized), maxURLBytes)
}

// checkCredential checks a value that the receiver must have byte for byte.
func checkCredential(value string, limit int) error {
	switch err := checkText(value, limit); {
	case err != nil:
		return err
	case strings.Contains(value, redact.Placeholder):
		return errPlaceholder
	case strings.TrimFunc(value, isInvisible) != value:
		return errors.New("starts or ends with white space or an invisible character; remove it")
	}
	return nil
}

// CheckSecret checks a signing secret.
func CheckSecret(secret string) error { return checkCredential(secret, maxSecretBytes) }

// CheckStandardSecret checks what Standard Webhooks requires of a secret beyond CheckSecret.
func CheckStandardSecret(secret string) error {
	const minKeyBytes, maxKeyBytes = 24, 64
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, SecretPrefix))
	if err != nil {
		return fmt.Errorf("must be %s and then base64 under SchemeStandard", SecretPrefix)
	}
	if len(key) < minKeyBytes || len(key) > maxKeyBytes {
		return fmt.Errorf("decodes to %d bytes, and SchemeStandard requires %d to %d", len(key), minKeyBytes, maxKeyBytes)
	}
	return nil
}

// CheckMap checks the size and the encoding of a map.
func CheckMap[V ~string](entries map[string]V) error {
	size := 0
	for key, value := range entries {
		size += len(key) + len(value)
	}
	if err := checkSize(size, MaxMapBytes); err != nil {
		return err
	}
	for key, value := range entries {
		if !utf8.ValidString(key) || !utf8.ValidString(string(value)) {
			return errInvalidUTF8
		}
	}
	return nil
}

// CheckHeaderNames checks the names of an endpoint's headers. An error's subject is the map.
func CheckHeaderNames(names []string) error {
	isNotToken := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	seen := map[string]bool{}
	for _, name := range names {
		lower := strings.ToLower(name)
		switch {
		case name == "" || strings.ContainsFunc(name, isNotToken):
			return errors.New("has a name that is empty, or holds a character that no header name may")
		case seen[lower]:
			return fmt.Errorf("has %s twice", name)
		}
		switch seen[lower] = true; lower {
		case "connection", "content-length", "expect", "host", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade":
			return fmt.Errorf("has %s, which belongs to the connection", name)
		}
	}
	return nil
}

// CheckHeaderValue checks the value of one header.
func CheckHeaderValue(value string) error { return checkCredential(value, MaxMapBytes) }
