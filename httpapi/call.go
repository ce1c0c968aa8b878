package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/hookretry/hookretry"
)

const (
	maxBodyBytes    = 64 << 10
	defaultPageSize = 50
	maxPageSize     = 250
	timeDescription = "an RFC 3339 time, such as 2027-01-31T09:00:00Z"
)

// call is an authenticated request. api is its only access to the engine.
type call struct {
	handler *handler
	writer  http.ResponseWriter
	request *http.Request
	query   url.Values
	tenant  string
	api     hookretry.API
}

func (c *call) getEndpointID() string { return c.request.PathValue("endpoint_id") }
func (c *call) getDeliveryID() string { return c.request.PathValue("delivery_id") }

// parseQuery refuses a parameter that is not in allowed, since ignoring a misspelled filter would list everything.
func parseQuery(rawQuery string, allowed []string) (url.Values, error) {
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, newProblem(http.StatusUnprocessableEntity, "invalid_query", "the query string is not percent-encoded correctly")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case !slices.Contains(allowed, name):
			return nil, newFieldProblem(name, "is not a query parameter of this route")
		case len(query[name]) > 1:
			return nil, newFieldProblem(name, "is given %d times, expected once", len(query[name]))
		}
	}
	return query, nil
}

func (c *call) parseLimit() (int, error) {
	text := c.query.Get("limit")
	if text == "" {
		return defaultPageSize, nil
	}
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > maxPageSize {
		return 0, newFieldProblem("limit", "must be an integer from 1 to %d", maxPageSize)
	}
	return limit, nil
}

// parseTime returns the zero time if the query parameter is absent.
func (c *call) parseTime(name string) (parsed time.Time, err error) {
	// A query string decodes the unescaped "+" of a UTC offset as a space.
	text := strings.ReplaceAll(c.query.Get(name), " ", "+")
	if text != "" && parsed.UnmarshalText([]byte(text)) != nil {
		return time.Time{}, newFieldProblem(name, "must be %s", timeDescription)
	}
	return parsed, nil
}

func checkTimeRange(since, until time.Time) error {
	if !until.IsZero() && until.Before(since) {
		return newFieldProblem("until", "is before since")
	}
	return nil
}

// bodyField is a member that a request's JSON object may have.
type bodyField struct {
	name string
	// description completes "must be", for a value that decode refuses.
	description string
	decode      func(json.RawMessage) error
}

func bindField[T any](name, description string, destination *T) bodyField {
	return bodyField{name, description, func(value json.RawMessage) error { return json.Unmarshal(value, destination) }}
}

// decodeBody decodes a JSON object that has no members but fields. An empty body is an empty object, and
// a null member is an absent one. Decoding by member lets each error name its field.
func (c *call) decodeBody(fields ...bodyField) error {
	body, err := io.ReadAll(http.MaxBytesReader(c.writer, c.request.Body, maxBodyBytes))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return newProblem(http.StatusRequestEntityTooLarge, "body_too_large", "the body exceeds the limit of %d bytes", maxBodyBytes)
	case err != nil:
		return newMalformedProblem("could not be read to its end")
	case len(body) == 0:
		return nil
	}
	if mediaType, _, _ := mime.ParseMediaType(c.request.Header.Get("Content-Type")); mediaType != "application/json" {
		return newProblem(http.StatusUnsupportedMediaType, "unsupported_media_type", "the Content-Type must be application/json")
	}
	if !utf8.Valid(body) { // encoding/json would replace the invalid bytes.
		return newMalformedProblem("is not valid UTF-8")
	}
	var members map[string]json.RawMessage
	err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), &members)
	if syntaxErr, ok := errors.AsType[*json.SyntaxError](err); ok {
		return newMalformedProblem("is not valid JSON at byte " + strconv.FormatInt(syntaxErr.Offset, 10) + ": " + syntaxErr.Error())
	}
	if err != nil || members == nil {
		return newMalformedProblem("must be a JSON object")
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		index := slices.IndexFunc(fields, func(field bodyField) bool { return field.name == name })
		if index < 0 {
			return newFieldProblem(name, "is not a field that this route can set; %s", describeValidFields(fields))
		}
		if fields[index].decode(members[name]) != nil {
			return newFieldProblem(name, "must be %s", fields[index].description)
		}
	}
	return nil
}

func describeValidFields(fields []bodyField) string {
	if len(fields) == 0 {
		return "it has no fields"
	}
	names := make([]string, len(fields))
	for index, field := range fields {
		names[index] = field.name
	}
	return "the valid fields are " + strings.Join(names, ", ")
}

func newMalformedProblem(predicate string) error {
	return newProblem(http.StatusBadRequest, "malformed_body", "the body %s", predicate)
}

// convertSeconds returns the value of a body field as a duration of at most limit.
func convertSeconds(field string, seconds int64, limit time.Duration) (time.Duration, error) {
	if maxSeconds := int64(limit / time.Second); seconds < 0 || seconds > maxSeconds {
		return 0, newFieldProblem(field, "is %d, and must be from 0 to %d", seconds, maxSeconds)
	}
	return time.Duration(seconds) * time.Second, nil
}

func writeJSON[T any](c *call, status int, value T) error {
	body, err := json.Marshal(value)
	if err == nil {
		c.writeBody(status, "application/json", body)
	}
	return err
}

func (c *call) writeBody(status int, contentType string, body []byte) {
	c.writer.Header().Set("Content-Type", contentType)
	c.writer.WriteHeader(status)
	_, _ = c.writer.Write(body) // It fails only if the client has disconnected.
}
