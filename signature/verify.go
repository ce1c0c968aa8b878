package signature

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The reasons for which a request is rejected.
var (
	ErrMalformed = errors.New("signature: the headers are missing or malformed")
	ErrTimestamp = errors.New("signature: the timestamp is too far from now")
	ErrMismatch  = errors.New("signature: no signature matches")
)

// Verifier checks signed requests. Only Secrets is required.
type Verifier struct {
	// Secrets are all accepted, so that a receiver can list the old and the new one during a rotation.
	Secrets []string
	// Standard, Brand and HeaderName must equal those of the Signer.
	Standard   bool
	Brand      string
	HeaderName string
	// Tolerance is how far a timestamp may be from now, in either direction: 5 minutes if zero.
	Tolerance time.Duration
	// MaxBodyBytes is the size limit of a body in Middleware: 1 MiB if zero.
	MaxBodyBytes int64
	// Now is time.Now if nil.
	Now func() time.Time
}

// Verify returns nil if one of Secrets signed body within Tolerance of now. body must be exactly as
// received, before any parsing.
func (v Verifier) Verify(header http.Header, body []byte) error {
	id, timestamp, received := v.parseHeaders(header)
	expected, err := computeSignatures(v.Secrets, v.Standard, id, timestamp, body)
	if err != nil {
		return err
	}
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil || len(received) == 0 || (v.Standard && id == "") {
		return ErrMalformed
	}
	clock := v.Now
	if clock == nil {
		clock = time.Now
	}
	now, tolerance := clock().Unix(), int64(cmp.Or(v.Tolerance, 5*time.Minute)/time.Second)
	if seconds < now-tolerance || seconds > now+tolerance {
		return ErrTimestamp
	}
	if hasMatch(received, expected) {
		return nil
	}
	// A sender may have a stored secret with padding, so padding is an error only where it caused the mismatch.
	for index, secret := range v.Secrets {
		if trimmed := trimPadding(secret); trimmed != secret {
			if expected, err := computeSignatures([]string{trimmed}, v.Standard, id, timestamp, body); err == nil && hasMatch(received, expected) {
				return newPaddingError(index)
			}
		}
	}
	return ErrMismatch
}

func hasMatch(received, expected []string) bool {
	for _, expectedSignature := range expected {
		for _, receivedSignature := range received {
			if hmac.Equal([]byte(receivedSignature), []byte(expectedSignature)) {
				return true
			}
		}
	}
	return false
}

// parseHeaders accepts a signature header that an intermediary has split into several lines at its
// commas, or joined with commas and optional white space (RFC 9110, section 5.3).
func (v Verifier) parseHeaders(header http.Header) (id, timestamp string, signatures []string) {
	isSeparator := func(r rune) bool { return r == ',' || r == ' ' || r == '\t' }
	if v.Standard {
		previous := ""
		for token := range strings.FieldsFuncSeq(getFieldValue(header, standardSignature), isSeparator) {
			if previous == "v1" {
				signatures = append(signatures, token)
			}
			previous = token
		}
		return getFirstLine(header, standardID), getFirstLine(header, standardTimestamp), signatures
	}
	for token := range strings.FieldsFuncSeq(getFieldValue(header, getSignatureHeader(v.HeaderName, v.Brand)), isSeparator) {
		switch name, value, _ := strings.Cut(token, "="); name {
		case "t":
			timestamp = value
		case "v1":
			signatures = append(signatures, value)
		}
	}
	return "", timestamp, signatures
}

// getLines returns the lines of a header field. It also finds a name that is not in canonical case,
// as in a map that was built from a serverless platform's event.
func getLines(header http.Header, name string) []string {
	if lines := header.Values(name); len(lines) > 0 {
		return lines
	}
	for key, lines := range header {
		if strings.EqualFold(key, name) {
			return lines
		}
	}
	return nil
}

func getFieldValue(header http.Header, name string) string {
	return strings.Join(getLines(header, name), ",")
}

func getFirstLine(header http.Header, name string) string {
	if lines := getLines(header, name); len(lines) > 0 {
		return strings.Trim(lines[0], " \t")
	}
	return ""
}

// Middleware calls next only for requests that verify, with a body that can be read again. It responds
// 401 to the others, 413 to a body larger than MaxBodyBytes, and 500 if Verify returns ErrSecret.
func (v Verifier) Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, cmp.Or(v.MaxBodyBytes, 1<<20)))
		if errors.As(err, new(*http.MaxBytesError)) {
			http.Error(w, "signature: the body is too large", http.StatusRequestEntityTooLarge)
			return
		}
		if err != nil {
			http.Error(w, "signature: the body could not be read", http.StatusBadRequest)
			return
		}
		switch err := v.Verify(r.Header, body); {
		case errors.Is(err, ErrSecret):
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case err != nil:
			http.Error(w, err.Error(), http.StatusUnauthorized)
		default:
			verified := *r
			verified.Body = io.NopCloser(bytes.NewReader(body))
			next.ServeHTTP(w, &verified)
		}
	})
}
