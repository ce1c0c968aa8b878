package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/sim"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
	"github.com/hookretry/hookretry/telemetry"
)

func collectMetrics(t *testing.T, reader metric.Reader) map[string]float64 {
	var all metricdata.ResourceMetrics
	RequireNoError(t, reader.Collect(t.Context(), &all))
	values := map[string]float64{}
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(set attribute.Set, value float64) {
			values[strings.TrimSpace(m.Name+" "+set.Encoded(attribute.DefaultEncoder()))] = value
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, float64(p.Value))
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Sum)
			}
		case metricdata.Gauge[int64]:
			add(data.DataPoints[0].Attributes, float64(data.DataPoints[0].Value))
		case metricdata.Gauge[float64]:
			add(data.DataPoints[0].Attributes, data.DataPoints[0].Value)
		}
	}
	return values
}

func TestMetricsAndSpans(t *testing.T) {
	reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
	tel := Must(telemetry.New(telemetry.Config{
		MeterProvider: metric.NewMeterProvider(metric.WithReader(reader)), TracerProvider: trace.NewTracerProvider(trace.WithSpanProcessor(spans)),
	}))
	w := Must(sim.New(sim.Config{Engine: hookretry.Config{
		Observer: tel.Observer(), Concurrency: 1, Policy: hookretry.Policy{Schedule: hookretry.Schedule{0}, DisableAfter: 1},
	}}))
	Must(tel.WatchBacklog(w.Engine))
	w.AddEndpoint(hookretry.EndpointConfig{ID: "good"}, sim.Slow(2*time.Second, nil))
	w.AddEndpoint(hookretry.EndpointConfig{ID: "bad", URL: "https://example.com/MARKER"}, func(*sim.Call) sim.Answer {
		return sim.Answer{Err: &hookretry.SendError{Kind: "MARKER", Err: errors.New("MARKER")}, Latency: time.Second}
	})
	w.AddTraffic(sim.Traffic{Burst: 2})
	RequireNoError(t, w.Run(t.Context(), 4*time.Second))

	RequireEqual(t, "metrics", collectMetrics(t, reader), map[string]float64{
		"hookretry.attempts kind=,outcome=succeeded": 1, "hookretry.attempts kind=other,outcome=failed": 1,
		"hookretry.attempt.duration outcome=succeeded": 2, "hookretry.attempt.duration outcome=failed": 1, "hookretry.attempt.lateness": 2,
		"hookretry.deliveries reason=,status=succeeded": 1, "hookretry.deliveries reason=exhausted,status=failed": 1,
		"hookretry.deliveries reason=disabled,status=failed": 1, "hookretry.disables cause=streak": 1,
		"hookretry.backlog.pending": 1, "hookretry.backlog.in_flight": 1, "hookretry.backlog.oldest_due": 4,
	})
	ended := spans.Ended()
	RequireEqual(t, "spans", []any{len(ended), ended[1].Status().Code}, []any{3, codes.Error})
	RequireEqual(t, "a marker is in a span", strings.Contains(fmt.Sprint(ended[1].Attributes(), ended[1].Status()), "MARKER"), false)
}

// unavailableStore fails or blocks in GetBacklog.
type unavailableStore struct {
	store.Store
	fail func(context.Context) error
}

func (s unavailableStore) GetBacklog(ctx context.Context, _ *string) (store.Backlog, error) {
	return store.Backlog{}, s.fail(ctx)
}

func TestBacklogFailureDoesNotStopExportOfOtherMetrics(t *testing.T) {
	block := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for name, c := range map[string]struct {
		fail              func(context.Context) error
		collectionTimeout time.Duration
		expectedError     string
	}{
		"store error":              {func(context.Context) error { return errors.New("connection refused") }, time.Minute, "connection refused"},
		"blocked store":            {block, time.Hour, "deadline exceeded"},
		"short collection timeout": {block, time.Second, "deadline exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var handled error
				otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { handled = err }))
				reader := metric.NewManualReader()
				provider := metric.NewMeterProvider(metric.WithReader(reader))
				Must(provider.Meter("application").Int64Counter("orders")).Add(t.Context(), 1)
				engine := Must(hookretry.New(hookretry.Config{Store: unavailableStore{memory.New(), c.fail}}))
				Must(Must(telemetry.New(telemetry.Config{MeterProvider: provider})).WatchBacklog(engine))

				ctx, cancel := context.WithTimeout(t.Context(), c.collectionTimeout)
				defer cancel()
				var collected metricdata.ResourceMetrics
				startTime := time.Now()
				RequireNoError(t, reader.Collect(ctx, &collected))
				RequireEqual(t, "the collection took at most 5 simulated seconds", time.Since(startTime) <= 5*time.Second, true)
				RequireEqual(t, "scopes", []any{len(collected.ScopeMetrics), collected.ScopeMetrics[0].Metrics[0].Name}, []any{1, "orders"})
				RequireErrorContains(t, handled, "backlog", c.expectedError)
			})
		})
	}
}

func Example() {
	reader := metric.NewManualReader()
	tel, err := telemetry.New(telemetry.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	if err != nil {
		return
	}
	engine, err := hookretry.New(hookretry.Config{Store: memory.New(), Observer: tel.Observer()})
	if err != nil {
		return
	}
	var all metricdata.ResourceMetrics
	if _, err := tel.WatchBacklog(engine); err == nil && reader.Collect(context.Background(), &all) == nil {
		fmt.Println(all.ScopeMetrics[0].Metrics[0].Name)
	}
	// Output: hookretry.backlog.pending
}
