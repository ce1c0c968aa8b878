package attributes

import "strings"

// extraLine starts the attributes of an extra attempt. No header line equals it, since each contains ": ".
const extraLine = "extra\n"

// EncodeAttempt returns the text of store.Attempt.Attributes. headers is from headerlog.Encode.
// The result is empty for a scheduled attempt without headers.
func EncodeAttempt(headers string, isExtra bool) string {
	if isExtra {
		return extraLine + headers
	}
	return headers
}

// DecodeAttempt is the inverse of EncodeAttempt.
func DecodeAttempt(encoded string) (headers string, isExtra bool) {
	return strings.CutPrefix(encoded, extraLine)
}
