package telemetry

import (
	"context"
	"errors"
	"maps"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/hookretry/hookretry"
)

const traceparentHeader = "traceparent"

// formatTraceparent returns the W3C traceparent of the span in ctx, or "" if there is none.
func formatTraceparent(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparentHeader]
}

func parseTraceparent(traceparent string) trace.SpanContext {
	if traceparent == "" {
		return trace.SpanContext{}
	}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparentHeader: traceparent}))
}

func (t *Telemetry) startSpan(ctx context.Context, req *hookretry.Request, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	options = append(options, trace.WithNewRoot(), trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(
		attribute.String("hookretry.delivery.id", req.DeliveryID), attribute.String("hookretry.endpoint.id", req.EndpointID),
		attribute.String("hookretry.tenant", req.Tenant), attribute.Int("hookretry.attempt", req.Attempt)))
	if publisher := parseTraceparent(req.TraceContext); publisher.IsValid() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: publisher}))
	}
	return t.tracer.Start(ctx, "hookretry.attempt", options...) //nolint:spancheck // The caller calls endSpan.
}

func endSpan(span trace.Span, kind hookretry.ErrorKind, statusCode int, options ...trace.SpanEndOption) {
	kind = normalizeKind(kind)
	span.SetAttributes(attribute.String("outcome", string(kind.Outcome())), attribute.String("kind", string(kind)))
	if statusCode != 0 {
		span.SetAttributes(attribute.Int("http.response.status_code", statusCode))
	}
	if kind != "" {
		span.SetStatus(codes.Error, string(kind))
	}
	span.End(options...)
}

// wrapSender runs each call of sender in a span.
func (t *Telemetry) wrapSender(sender hookretry.Sender) hookretry.Sender {
	return hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
		ctx, span := t.startSpan(ctx, &req)
		kind, statusCode := hookretry.KindPanic, 0 // These remain if Send does not return.
		defer func() { endSpan(span, kind, statusCode) }()
		if t.sendTraceparent {
			setTraceparent(&req, formatTraceparent(ctx))
		}
		response, err := sender.Send(ctx, req)
		if kind = classifyResult(ctx, response, err); err == nil {
			statusCode = response.StatusCode
		}
		return response, err
	})
}

// setTraceparent replaces the endpoint's own header of that name, unless traceparent is empty.
func setTraceparent(req *hookretry.Request, traceparent string) {
	if traceparent == "" {
		return
	}
	if req.Headers == nil {
		req.Headers = make(map[string]hookretry.Secret, 1)
	}
	maps.DeleteFunc(req.Headers, func(name string, _ hookretry.Secret) bool { return strings.EqualFold(name, traceparentHeader) })
	req.Headers[traceparentHeader] = hookretry.Secret(traceparent)
}

// classifyResult returns the kind that the engine logs. The engine attributes an error to the end of
// ctx, unless it is a local error.
func classifyResult(ctx context.Context, response hookretry.Response, err error) hookretry.ErrorKind {
	switch kind, cause := (hookretry.Result{Response: response, Err: err}).Kind(), context.Cause(ctx); {
	case err == nil || cause == nil || kind == hookretry.KindLocal:
		return kind
	case errors.Is(cause, hookretry.ErrTimeout):
		return hookretry.KindTimeout
	}
	return hookretry.KindShutdown
}

// recordLostAttempt makes the span of an attempt whose own engine did not report its end.
func (t *Telemetry) recordLostAttempt(ctx context.Context, a *hookretry.ObservedAttempt) {
	_, span := t.startSpan(ctx, &hookretry.Request{
		DeliveryID: a.DeliveryID, EndpointID: a.EndpointID, Tenant: a.Tenant, Attempt: a.Number, TraceContext: a.TraceContext,
	}, trace.WithTimestamp(a.Start))
	endSpan(span, a.Kind, 0, trace.WithTimestamp(a.Start.Add(a.Duration)))
}
