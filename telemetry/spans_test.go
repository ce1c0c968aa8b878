package telemetry_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/fakeclock"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/memory"
	"github.com/hookretry/hookretry/telemetry"
)

func newRecordingTelemetry(sendTraceparent bool) (*telemetry.Telemetry, trace.Tracer, *tracetest.SpanRecorder) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	return Must(telemetry.New(telemetry.Config{TracerProvider: provider, SendTraceparent: sendTraceparent})), provider.Tracer("application"), recorder
}

func getKindAttribute(span sdktrace.ReadOnlySpan) hookretry.ErrorKind {
	attributes := attribute.NewSet(span.Attributes()...)
	value, _ := attributes.Value("kind")
	return hookretry.ErrorKind(value.AsString())
}

func TestEachAttemptSpanLinksToPublisherAndIsInSenderContext(t *testing.T) {
	var server pgtest.Server
	t.Cleanup(func() { RequireNoError(t, server.Stop()) })
	for _, kind := range ListStoreKinds() {
		for _, sendTraceparent := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/SendTraceparent=%t", kind, sendTraceparent), func(t *testing.T) {
				tel, tracer, recorder := newRecordingTelemetry(sendTraceparent)
				db, clock := NewDatabase(t, &server, kind), fakeclock.New(time.Now())
				publisher := Must(hookretry.New(hookretry.Config{Store: db.Open(), Clock: clock, Observer: tel.Observer()}))
				Must(publisher.AddEndpoint(t.Context(), hookretry.EndpointConfig{URL: "https://shop.example"}))
				publishContext, publishSpan := tracer.Start(t.Context(), "checkout")
				Must(publisher.Publish(publishContext, hookretry.Event{Type: "order.paid"}))

				var senderSpans []trace.SpanContext
				var headers []string
				worker := Must(hookretry.New(hookretry.Config{
					Store: db.Open(), Clock: clock, Observer: tel.Observer(),
					Sender: hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
						senderSpans, headers = append(senderSpans, trace.SpanContextFromContext(ctx)), append(headers, req.Headers["traceparent"].Reveal())
						return hookretry.Response{StatusCode: 503}, nil
					}),
				}))
				for range 2 {
					Must(worker.Tick(publishContext))
					clock.Add(time.Minute)
				}

				RequireEqual(t, "span count", len(recorder.Ended()), 2)
				for index, span := range recorder.Ended() {
					link, own, expectedHeader := span.Links()[0].SpanContext, span.SpanContext(), ""
					RequireEqual(t, "link", link.WithRemote(false), publishSpan.SpanContext())
					RequireEqual(t, "the span has a parent", span.Parent().IsValid(), false)
					RequireEqual(t, "the span in the Sender's context", senderSpans[index], own)
					if sendTraceparent {
						expectedHeader = fmt.Sprintf("00-%s-%s-%s", own.TraceID(), own.SpanID(), own.TraceFlags())
					}
					RequireEqual(t, "traceparent", headers[index], expectedHeader)
				}
			})
		}
	}
}

func TestSpanHasSameKindAsAttemptLog(t *testing.T) {
	for expectedKind, send := range map[hookretry.ErrorKind]func(ctx context.Context, cancelTick func()) error{
		hookretry.KindPanic: func(context.Context, func()) error { panic("sender defect") },
		hookretry.KindLocal: func(context.Context, func()) error { return hookretry.LocalFault(context.Canceled) },
		hookretry.KindTimeout: func(ctx context.Context, _ func()) error {
			<-ctx.Done()
			return ctx.Err()
		},
		hookretry.KindShutdown: func(ctx context.Context, cancelTick func()) error {
			cancelTick()
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		t.Run(string(expectedKind), func(t *testing.T) {
			tel, _, recorder := newRecordingTelemetry(false)
			tickContext, cancelTick := context.WithCancel(t.Context())
			defer cancelTick()
			config := hookretry.Config{
				Store: memory.New(), Observer: tel.Observer(), Logger: slog.New(slog.DiscardHandler),
				Sender: hookretry.SenderFunc(func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
					return hookretry.Response{}, send(ctx, cancelTick)
				}),
			}
			if expectedKind == hookretry.KindTimeout {
				config.Policy.Timeout = time.Millisecond
			}
			engine := Must(hookretry.New(config))
			Must(engine.AddEndpoint(t.Context(), hookretry.EndpointConfig{URL: "https://shop.example"}))
			published := Must(engine.Publish(t.Context(), hookretry.Event{Type: "order.paid"}))
			_, _ = engine.Tick(tickContext) // It fails if it is canceled.

			spans, attempts := recorder.Ended(), Must(engine.Attempts(t.Context(), published.Deliveries[0].ID))
			RequireEqual(t, "span, link and attempt counts", []int{len(spans), len(spans[0].Links()), len(attempts)}, []int{1, 0, 1})
			RequireEqual(t, "kinds", []hookretry.ErrorKind{getKindAttribute(spans[0]), attempts[0].Kind}, []hookretry.ErrorKind{expectedKind, expectedKind})
		})
	}
}

func TestLostAttemptGetsSpanWithLoggedTimes(t *testing.T) {
	tel, _, recorder := newRecordingTelemetry(false)
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	tel.Observer().Attempt(t.Context(), hookretry.ObservedAttempt{Attempt: hookretry.Attempt{Kind: hookretry.KindLost, Start: start, Duration: time.Minute}})
	span := recorder.Ended()[0]
	RequireEqual(t, "span", []any{getKindAttribute(span), span.StartTime(), span.EndTime()}, []any{hookretry.KindLost, start, start.Add(time.Minute)})
}
