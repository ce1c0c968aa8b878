package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/redact"
	"github.com/hookretry/hookretry/internal/validate"
)

const (
	checkURLTimeout = 5 * time.Second
	defaultOverlap  = 24 * time.Hour
	maxOverlap      = 30 * 24 * time.Hour
)

// endpointInput is the fields that a customer can set. A nil field is absent from the request.
type endpointInput struct {
	url        *string
	eventTypes []string
	headers    map[string]*string
}

func (c *call) decodeEndpointInput() (input endpointInput, err error) {
	err = c.decodeBody(
		bindField("url", "a string", &input.url),
		bindField("event_types", "an array of strings", &input.eventTypes),
		bindField("headers", "an object whose values are strings", &input.headers),
	)
	return input, err
}

// applyTo changes config only if it returns nil. A header whose value is the placeholder keeps its stored
// value, unless the URL moves to another origin: that would disclose a value that the API never returns.
func (input endpointInput) applyTo(config *hookretry.EndpointConfig) error {
	headers, keepsStoredValue := config.Headers, len(config.Headers) > 0
	if input.headers != nil {
		headers, keepsStoredValue = mergeHeaders(input.headers, config.Headers)
	}
	if input.url != nil {
		if keepsStoredValue && redact.Origin(*input.url) != redact.Origin(config.URL) {
			return newFieldProblem("headers", "must be sent with their values, or be empty, when url changes to another origin")
		}
		config.URL = *input.url
	}
	if input.eventTypes != nil {
		config.EventTypes = input.eventTypes
	}
	config.Headers = headers
	return nil
}

// mergeHeaders leaves a placeholder that has no stored value in the result, for the engine to refuse.
func mergeHeaders(requested map[string]*string, stored map[string]hookretry.Secret) (merged map[string]hookretry.Secret, keepsStoredValue bool) {
	storedValues := make(map[string]hookretry.Secret, len(stored))
	for name, value := range stored {
		storedValues[http.CanonicalHeaderKey(name)] = value
	}
	merged = make(map[string]hookretry.Secret, len(requested))
	for name, value := range requested {
		if value == nil {
			continue
		}
		merged[name] = hookretry.Secret(*value)
		if storedValue, found := storedValues[http.CanonicalHeaderKey(name)]; found && *value == redact.Placeholder {
			merged[name], keepsStoredValue = storedValue, true
		}
	}
	return merged, keepsStoredValue
}

// checkURL returns an entered URL in the form that the engine stores, if Config.CheckURL accepts that form.
func (c *call) checkURL(ctx context.Context, enteredURL string) (*string, error) {
	normalized, err := validate.NormalizeURL(strings.TrimSpace(enteredURL))
	if err != nil {
		return nil, newFieldProblem("url", "%v", err)
	}
	if strings.Contains(strings.ToLower(normalized), strings.ToLower(url.QueryEscape(redact.Placeholder))) {
		return nil, newFieldProblem("url", "contains the percent-encoded placeholder %s; set the real value", redact.Placeholder)
	}
	checkCtx, cancel := context.WithTimeout(ctx, checkURLTimeout)
	defer cancel()
	if err = c.handler.config.CheckURL(checkCtx, normalized); err == nil {
		return &normalized, nil
	}
	if invalid, ok := errors.AsType[*hookretry.InvalidError](err); ok {
		return nil, newFieldProblem("url", "%s", invalid.Problem)
	}
	// The error can name the resolver or a private address, and shows which internal names exist.
	c.handler.config.Logger.DebugContext(ctx, "httpapi: Config.CheckURL refused a URL", "origin", redact.Origin(normalized), "error", err)
	return nil, newFieldProblem("url", "must be an http or https URL whose host resolves to a public address")
}

func (c *call) listEndpoints(ctx context.Context) (err error) {
	filter := hookretry.EndpointFilter{Cursor: c.query.Get("cursor")}
	if filter.Limit, err = c.parseLimit(); err != nil {
		return err
	}
	switch enabled := c.query.Get("enabled"); enabled {
	case "":
	case "true", "false":
		filter.Enabled = new(enabled == "true")
	default:
		return newFieldProblem("enabled", "must be true or false")
	}
	page, err := c.api.ListEndpoints(ctx, filter)
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, newPageResponse(page, newEndpointResponse))
}

func (c *call) createEndpoint(ctx context.Context) error {
	input, err := c.decodeEndpointInput()
	if err != nil {
		return err
	}
	if input.url == nil {
		return newFieldProblem("url", "is required")
	}
	if input.url, err = c.checkURL(ctx, *input.url); err != nil {
		return err
	}
	var config hookretry.EndpointConfig
	if err := input.applyTo(&config); err != nil {
		return err
	}
	if prepare := c.handler.config.PrepareEndpoint; prepare != nil {
		prepare(c.request, &config)
	}
	endpoint, err := c.addEndpointWithinQuota(ctx, config)
	if err != nil {
		return err
	}
	c.writer.Header().Set("Location", "endpoints/"+url.PathEscape(endpoint.ID)) // Relative, to suit any prefix.
	return writeJSON(c, http.StatusCreated, newSecretResponse(endpoint))
}

func (c *call) getEndpoint(ctx context.Context) error {
	endpoint, err := c.api.Endpoint(ctx, c.getEndpointID())
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, newEndpointResponse(endpoint))
}

func (c *call) editEndpoint(ctx context.Context) error {
	input, err := c.decodeEndpointInput()
	if err != nil {
		return err
	}
	endpoint, err := c.api.Endpoint(ctx, c.getEndpointID())
	switch {
	case err != nil:
	case input.url == nil || *input.url == redactURL(endpoint):
		input.url = nil
	default:
		input.url, err = c.checkURL(ctx, *input.url)
	}
	if err != nil {
		return err
	}
	var applyErr error
	endpoint, err = c.api.EditEndpoint(ctx, endpoint.ID, func(config *hookretry.EndpointConfig) { applyErr = input.applyTo(config) })
	if err = cmp.Or(applyErr, err); err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, newEndpointResponse(endpoint))
}

func (c *call) deleteEndpoint(ctx context.Context) error {
	err := c.api.DeleteEndpoint(ctx, c.getEndpointID())
	if err == nil {
		c.writer.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c *call) rotateSecret(ctx context.Context) error {
	overlapSeconds := int64(defaultOverlap / time.Second)
	if err := c.decodeBody(bindField("overlap_seconds", "an integer", &overlapSeconds)); err != nil {
		return err
	}
	overlap, err := convertSeconds("overlap_seconds", overlapSeconds, maxOverlap)
	if err != nil {
		return err
	}
	endpoint, err := c.api.Endpoint(ctx, c.getEndpointID())
	switch {
	case err != nil:
	case endpoint.Unsigned:
		err = newProblem(http.StatusConflict, "endpoint_unsigned", "the endpoint is unsigned, and has no secret to rotate")
	case overlap == 0: // The engine generates a secret, and discards all earlier ones.
		endpoint, err = c.api.EditEndpoint(ctx, endpoint.ID, func(config *hookretry.EndpointConfig) { config.Secret = "" })
	default:
		endpoint, err = c.api.RotateSecret(ctx, endpoint.ID, hookretry.Rotation{Overlap: overlap})
		if errors.As(err, new(*hookretry.InvalidError)) { // The other causes are excluded above.
			err = newProblem(http.StatusConflict, "rotation_limit", "too many old secrets still sign; wait for an overlap to end, or set overlap_seconds to 0")
		}
	}
	if err != nil {
		return err
	}
	return writeJSON(c, http.StatusOK, newSecretResponse(endpoint))
}

// newEndpointAction returns a route's function that calls action, and responds with the endpoint.
func newEndpointAction(action func(hookretry.API, context.Context, string) error) func(*call, context.Context) error {
	return func(c *call, ctx context.Context) error {
		if err := c.decodeBody(); err != nil {
			return err
		}
		if err := action(c.api, ctx, c.getEndpointID()); err != nil {
			return err
		}
		return c.getEndpoint(ctx)
	}
}
