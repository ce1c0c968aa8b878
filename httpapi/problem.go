package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/redact"
)

// problem is an RFC 9457 problem detail, and the only error whose text reaches the customer.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Code   string `json:"code"`
	Field  string `json:"field,omitempty"`
}

func (p *problem) Error() string { return p.Detail }

func newProblem(status int, code, format string, args ...any) *problem {
	return &problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

// newFieldProblem refuses a body field or a query parameter. format is a predicate whose subject is field.
func newFieldProblem(field, format string, args ...any) *problem {
	const maxFieldBytes = 300 // The name of an unknown field is the client's text.
	field = redact.Cut(field, maxFieldBytes)
	p := newProblem(http.StatusUnprocessableEntity, "invalid_field", "%s %s", field, fmt.Sprintf(format, args...))
	p.Field = field
	return p
}

// findProblem returns the response for an error that the request caused, or nil for an internal error.
func findProblem(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if invalid, ok := errors.AsType[*hookretry.InvalidError](err); ok {
		if field, ok := translateField(invalid.Field); ok {
			return newFieldProblem(field, "%s", invalid.Problem)
		}
	}
	switch {
	case errors.Is(err, hookretry.ErrNotFound):
		return newProblem(http.StatusNotFound, "not_found", "no record has this id")
	case errors.Is(err, hookretry.ErrDisabled):
		return newProblem(http.StatusConflict, "endpoint_disabled", "the endpoint is disabled; enable it first")
	case errors.Is(err, hookretry.ErrPaused):
		return newProblem(http.StatusConflict, "endpoint_paused", "the endpoint is paused; resume it first")
	case errors.Is(err, hookretry.ErrInFlight):
		return newProblem(http.StatusConflict, "attempt_in_flight", "an attempt is in flight; repeat the request after it ends")
	}
	return nil
}

// translateField returns the request's name for an InvalidError.Field, with any index, as in
// "event_types[2]". It returns false for a field that only the application sets.
func translateField(engineField string) (string, bool) {
	base, _, _ := strings.Cut(engineField, "[")
	name, ok := map[string]string{
		"EndpointConfig.URL": "url", "EndpointConfig.EventTypes": "event_types", "EndpointConfig.Headers": "headers", "Cursor": "cursor",
		"DeliveryFilter.EventID": "event_id", "DeliveryFilter.EventType": "event_type", "DeliveryFilter.Status": "status",
		"the delivery id": "delivery_id",
	}[base]
	return name + engineField[len(base):], ok
}

func (h *handler) writeError(w http.ResponseWriter, r *http.Request, err error) {
	p := findProblem(err)
	if p == nil {
		p = newProblem(http.StatusInternalServerError, "internal", "the request failed because of an internal error")
		if clientDisconnected := errors.Is(err, context.Canceled) && r.Context().Err() != nil; !clientDisconnected {
			h.config.Logger.ErrorContext(r.Context(), "httpapi: a request failed", "method", r.Method, "route", r.Pattern, "error", err)
		}
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // It fails only if the client has disconnected.
}
