// Package telemetry reports an engine's activity as OpenTelemetry metrics and spans.
//
//	tel, err := telemetry.New(telemetry.Config{})
//	engine, err := hookretry.New(hookretry.Config{Observer: tel.Observer(), ...})
//	backlog, err := tel.WatchBacklog(engine)
//	defer backlog.Unregister()
//
// Each attempt is a span, "hookretry.attempt", which is in the Sender's context. It is the root of a
// trace of its own, since it may be hours after the publish, and links to the span that published its event.
//
// The attributes of metrics come from fixed lists, so their cardinality does not grow with tenants or
// endpoints. Spans carry the ids. Neither has a URL, a secret or a receiver's text.
//
//	hookretry.attempts             counter    outcome, kind
//	hookretry.attempt.duration     histogram  outcome
//	hookretry.attempt.lateness     histogram
//	hookretry.deliveries           counter    status, reason
//	hookretry.disables             counter    cause
//	hookretry.backlog.pending      gauge
//	hookretry.backlog.in_flight    gauge
//	hookretry.backlog.oldest_due   gauge
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/hookretry/hookretry"
)

// Config names the providers. A nil provider means the global one.
type Config struct {
	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	// SendTraceparent adds the W3C traceparent header of the attempt's span to each request. It
	// reveals no id of the publishing trace, and neither tracestate nor baggage is sent.
	SendTraceparent bool
}

// Telemetry holds the instruments. It is safe for concurrent use.
type Telemetry struct {
	meter                          metric.Meter
	tracer                         trace.Tracer
	sendTraceparent                bool
	attempts, deliveries, disables metric.Int64Counter
	duration, lateness             metric.Float64Histogram
}

// New creates the instruments.
func New(cfg Config) (*Telemetry, error) {
	const scope = "github.com/hookretry/hookretry"
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	t := &Telemetry{meter: cfg.MeterProvider.Meter(scope), tracer: cfg.TracerProvider.Tracer(scope), sendTraceparent: cfg.SendTraceparent}
	seconds, buckets := metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
	var errs [5]error
	t.attempts, errs[0] = t.meter.Int64Counter("hookretry.attempts", metric.WithDescription("Attempts that ended."))
	t.deliveries, errs[1] = t.meter.Int64Counter("hookretry.deliveries", metric.WithDescription("Deliveries that finished."))
	t.disables, errs[2] = t.meter.Int64Counter("hookretry.disables", metric.WithDescription("Endpoints that were disabled."))
	t.duration, errs[3] = t.meter.Float64Histogram("hookretry.attempt.duration", seconds, buckets, metric.WithDescription("How long an attempt took."))
	t.lateness, errs[4] = t.meter.Float64Histogram("hookretry.attempt.lateness", seconds, buckets,
		metric.WithDescription("How long after its due time an attempt started."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return t, nil
}

// Observer returns the value for hookretry.Config.Observer.
func (t *Telemetry) Observer() hookretry.Observer {
	return hookretry.Observer{
		CaptureTraceContext: formatTraceparent, WrapSender: t.wrapSender, Attempt: t.recordAttempt,
		Finished: func(ctx context.Context, d hookretry.FinishedDelivery) {
			t.deliveries.Add(ctx, 1, metric.WithAttributes(attribute.String("status", string(d.Status)), attribute.String("reason", string(d.Reason))))
		},
		Audit: func(ctx context.Context, a hookretry.AuditEntry) {
			if a.Action == hookretry.ActionDisabled {
				t.disables.Add(ctx, 1, metric.WithAttributes(attribute.String("cause", string(a.Cause))))
			}
		},
	}
}

func (t *Telemetry) recordAttempt(ctx context.Context, a hookretry.ObservedAttempt) {
	outcome, kind := attribute.String("outcome", string(a.Outcome)), attribute.String("kind", string(normalizeKind(a.Kind)))
	t.attempts.Add(ctx, 1, metric.WithAttributes(outcome, kind))
	t.duration.Record(ctx, a.Duration.Seconds(), metric.WithAttributes(outcome))
	t.lateness.Record(ctx, a.Lateness.Seconds())
	if a.Kind == hookretry.KindLost {
		t.recordLostAttempt(ctx, &a)
	}
}

// normalizeKind maps the custom kinds of a Sender to KindOther, which bounds the cardinality.
func normalizeKind(kind hookretry.ErrorKind) hookretry.ErrorKind {
	if kind.Outcome() != hookretry.OutcomeFailed || slices.Contains([]hookretry.ErrorKind{
		hookretry.KindStatus, hookretry.KindTimeout, hookretry.KindDNS, hookretry.KindRefused, hookretry.KindReset,
		hookretry.KindEOF, hookretry.KindTLS, hookretry.KindProtocol, hookretry.KindBlocked, hookretry.KindURL,
	}, kind) {
		return kind
	}
	return hookretry.KindOther
}

// WatchBacklog reports the engine's Stats at each collection. They cover all engines on the store,
// so one process is enough. If the query fails or exceeds 5 seconds, that collection omits the
// backlog gauges, and the error goes to [otel.Handle].
func (t *Telemetry) WatchBacklog(engine *hookretry.Engine) (metric.Registration, error) {
	pending, err1 := t.meter.Int64ObservableGauge("hookretry.backlog.pending", metric.WithDescription("Pending deliveries."))
	inFlight, err2 := t.meter.Int64ObservableGauge("hookretry.backlog.in_flight", metric.WithDescription("Attempts in flight."))
	oldest, err3 := t.meter.Float64ObservableGauge("hookretry.backlog.oldest_due", metric.WithUnit("s"),
		metric.WithDescription("The longest that a pending delivery has been due."))
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	return t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, computeBacklogTimeout(ctx))
		defer cancel()
		stats, err := engine.Stats(ctx)
		if err != nil {
			// An error from a callback would cancel the export of all of the application's metrics.
			otel.Handle(fmt.Errorf("hookretry: cannot read the backlog: %w", err))
			return nil
		}
		o.ObserveInt64(pending, int64(stats.Pending))
		o.ObserveInt64(inFlight, int64(stats.InFlight))
		o.ObserveFloat64(oldest, stats.OldestDue.Seconds())
		return nil
	}, pending, inFlight, oldest)
}

// computeBacklogTimeout leaves at least half of the collection's time to other callbacks and the export.
func computeBacklogTimeout(collection context.Context) time.Duration {
	const maxTimeout = 5 * time.Second // Prometheus allows a scrape 10 seconds by default.
	if deadline, ok := collection.Deadline(); ok {
		return min(maxTimeout, time.Until(deadline)/2)
	}
	return maxTimeout
}
