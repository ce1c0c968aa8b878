package attributes

import (
	"strconv"
	"strings"
	"time"
)

// Attempt is the optional fields of an entry of the attempt log.
type Attempt struct {
	IsExtra    bool
	RetryAfter time.Duration
	// Headers is from headerlog.Encode.
	Headers string
}

// These lines precede the header lines. No header line can be read as one, since each contains ": ".
const (
	extraLine        = "extra\n"
	retryAfterPrefix = "retry_after_ns="
)

// EncodeAttempt returns the text of store.Attempt.Attributes, which is empty for the zero value.
func EncodeAttempt(attempt Attempt) string {
	encoded := attempt.Headers
	if attempt.RetryAfter > 0 {
		encoded = retryAfterPrefix + strconv.FormatInt(int64(attempt.RetryAfter), 10) + "\n" + encoded
	}
	if attempt.IsExtra {
		encoded = extraLine + encoded
	}
	return encoded
}

// DecodeAttempt is the inverse of EncodeAttempt.
func DecodeAttempt(encoded string) (attempt Attempt) {
	attempt.Headers, attempt.IsExtra = strings.CutPrefix(encoded, extraLine)
	line, rest, _ := strings.Cut(attempt.Headers, "\n")
	digits, hasPrefix := strings.CutPrefix(line, retryAfterPrefix)
	nanoseconds, err := strconv.ParseInt(digits, 10, 64)
	if hasPrefix && err == nil {
		attempt.RetryAfter = time.Duration(nanoseconds)
		attempt.Headers = rest
	}
	return attempt
}
