// Package headerlog encodes response headers for the attempt log, bounded and without credentials.
package headerlog

import (
	"maps"
	"slices"
	"strings"

	"github.com/hookretry/hookretry/internal/redact"
)

const (
	maxNameBytes  = 128
	maxValueBytes = 512
	maxTotalBytes = 4096
	maxFieldCount = 64
)

// Encode returns a line "name: value" for each header, in name order, until a limit is reached.
// sanitize must remove secrets and line breaks from text, and truncate it to maxBytes.
func Encode(headers map[string][]string, sanitize func(text string, maxBytes int) string) string {
	names := slices.Sorted(maps.Keys(headers))
	var lines strings.Builder
	for _, name := range names[:min(len(names), maxFieldCount)] {
		value := redact.Placeholder
		if !isCredential(name) {
			value = sanitize(strings.Join(headers[name], ", "), maxValueBytes)
		}
		line := sanitize(name, maxNameBytes) + ": " + value + "\n"
		if lines.Len()+len(line) > maxTotalBytes {
			break
		}
		lines.WriteString(line)
	}
	return lines.String()
}

// Decode returns the headers that Encode kept, or nil if there are none.
func Decode(encoded string) map[string]string {
	if encoded == "" {
		return nil
	}
	headers := map[string]string{}
	for line := range strings.Lines(encoded) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		headers[name] = value
	}
	return headers
}

// isCredential reports whether a header's name suggests that its value grants access.
func isCredential(name string) bool {
	name = strings.ToLower(name)
	if strings.HasSuffix(name, "-authenticate") { // A challenge explains a 401 or a 407.
		return false
	}
	return slices.ContainsFunc([]string{"auth", "cookie", "credential", "jwt", "key", "password", "secret", "session", "signature", "token"},
		func(word string) bool { return strings.Contains(name, word) })
}
