package httpapi

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/hookretry/hookretry"
)

// The responses embed no type of the engine, so a field that is added there does not reach customers.

type pageResponse[T any] struct {
	Items      []T    `json:"items"`
	NextCursor string `json:"next_cursor,omitempty"`
}

func newPageResponse[From, To any](page hookretry.Page[From], convert func(From) To) pageResponse[To] {
	return pageResponse[To]{Items: convertItems(page.Items, convert), NextCursor: page.Next}
}

func convertItems[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

type endpointResponse struct {
	ID              string            `json:"id"`
	URL             string            `json:"url"`
	EventTypes      []string          `json:"event_types"`
	Headers         map[string]string `json:"headers"`
	Signature       string            `json:"signature"`
	Enabled         bool              `json:"enabled"`
	Paused          bool              `json:"paused"`
	Streak          int               `json:"streak"`
	RecentSuccesses int               `json:"recent_successes"`
	RecentFailures  int               `json:"recent_failures"`
	CreatedAt       time.Time         `json:"created_at"`
	FailingSince    time.Time         `json:"failing_since,omitzero"`
	LastSuccessAt   time.Time         `json:"last_success_at,omitzero"`
	LastFailureAt   time.Time         `json:"last_failure_at,omitzero"`
	OverlapEndsAt   time.Time         `json:"overlap_ends_at,omitzero"`
	// Secret is set only by newSecretResponse.
	Secret string `json:"secret,omitempty"`
}

func newEndpointResponse(e hookretry.Endpoint) endpointResponse {
	response := endpointResponse{
		ID: e.ID, URL: redactURL(e), EventTypes: append([]string{}, e.EventTypes...), Headers: make(map[string]string, len(e.Headers)),
		Signature: "timestamped", Enabled: e.Enabled, Paused: e.Paused, Streak: e.Streak,
		RecentSuccesses: e.RecentSuccesses, RecentFailures: e.RecentFailures, CreatedAt: e.CreatedAt,
		FailingSince: e.FailingSince, LastSuccessAt: e.LastSuccessAt, LastFailureAt: e.LastFailureAt, OverlapEndsAt: e.OverlapEndsAt,
	}
	for name, value := range e.Headers {
		response.Headers[name] = value.String()
	}
	switch {
	case e.Unsigned:
		response.Signature = "none"
	case e.Scheme == hookretry.SchemeStandard:
		response.Signature = "standard"
	}
	return response
}

func newSecretResponse(e hookretry.Endpoint) endpointResponse {
	response := newEndpointResponse(e)
	response.Secret = e.Secret.Reveal()
	return response
}

// redactURL returns the URL as Endpoint.MarshalJSON shows it, which is where that rule is defined.
func redactURL(e hookretry.Endpoint) string {
	var redacted struct{ URL string }
	encoded, _ := hookretry.Endpoint{URL: e.URL, Unsigned: e.Unsigned}.MarshalJSON() // A string and a bool always encode.
	_ = json.Unmarshal(encoded, &redacted)
	return redacted.URL
}

type deliveryResponse struct {
	ID             string           `json:"id"`
	ImportedID     string           `json:"imported_id,omitempty"`
	EndpointID     string           `json:"endpoint_id"`
	EventID        string           `json:"event_id"`
	EventType      string           `json:"event_type"`
	Status         hookretry.Status `json:"status"`
	Reason         hookretry.Reason `json:"reason,omitempty"`
	AttemptCount   int              `json:"attempt_count"`
	PublishedAt    time.Time        `json:"published_at"`
	NextAttemptAt  time.Time        `json:"next_attempt_at,omitzero"`
	LastAttemptAt  time.Time        `json:"last_attempt_at,omitzero"`
	LastStatusCode int              `json:"last_status_code,omitempty"`
}

func newDeliveryResponse(d hookretry.Delivery) deliveryResponse {
	return deliveryResponse{
		ID: d.ID, ImportedID: d.ImportedID, EndpointID: d.EndpointID, EventID: d.EventID, EventType: d.EventType,
		Status: d.Status, Reason: d.Reason, AttemptCount: d.Attempts,
		PublishedAt: d.PublishedAt, NextAttemptAt: d.NextAttemptAt, LastAttemptAt: d.LastAttemptAt, LastStatusCode: d.LastStatusCode,
	}
}

// attemptResponse omits Attempt.Error, which can hold a panic, or the address of a proxy, a resolver or a local socket.
type attemptResponse struct {
	Number          int                 `json:"number"`
	StartedAt       time.Time           `json:"started_at"`
	DurationMS      int64               `json:"duration_ms"`
	Outcome         hookretry.Outcome   `json:"outcome"`
	Extra           bool                `json:"extra,omitempty"`
	ErrorKind       hookretry.ErrorKind `json:"error_kind,omitempty"`
	StatusCode      int                 `json:"status_code,omitempty"`
	ResponseHeaders map[string]string   `json:"response_headers,omitempty"`
	ResponseBody    string              `json:"response_body,omitempty"`
}

func newAttemptResponse(a hookretry.Attempt) attemptResponse {
	response := attemptResponse{Number: a.Number, StartedAt: a.Start, DurationMS: a.Duration.Milliseconds(), Outcome: a.Outcome, Extra: a.Extra}
	if a.Outcome != hookretry.OutcomeInterrupted { // The details of a local error are the application's.
		response.ErrorKind, response.StatusCode, response.ResponseHeaders, response.ResponseBody = a.Kind, a.StatusCode, a.ResponseHeaders, a.Response
	}
	return response
}

type payloadResponse struct {
	ContentType string  `json:"content_type,omitempty"`
	Body        *string `json:"body,omitempty"`
	BodyBase64  []byte  `json:"body_base64,omitempty"`
}

func newPayloadResponse(event hookretry.Event) payloadResponse {
	if !utf8.Valid(event.Body) {
		return payloadResponse{ContentType: event.ContentType, BodyBase64: event.Body}
	}
	return payloadResponse{ContentType: event.ContentType, Body: new(string(event.Body))}
}

type testResponse struct {
	Delivery deliveryResponse  `json:"delivery"`
	Attempts []attemptResponse `json:"attempts"`
}

type replayResponse struct {
	Count int `json:"count"`
}
