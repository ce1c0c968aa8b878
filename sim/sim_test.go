package sim_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/sim"
	"github.com/hookretry/hookretry/store/memory"
)

var server pgtest.Server

func TestMain(m *testing.M) { Main(m, &server) }

func runWorld(t testing.TB, cfg sim.Config, r sim.Receiver, traffic sim.Traffic) *sim.World {
	w := Must(sim.New(cfg))
	w.AddEndpoint(hookretry.EndpointConfig{ID: "a", Secret: "secret"}, r)
	w.AddTraffic(traffic)
	RequireNoError(t, w.RunUntilIdle(t.Context()))
	return w
}

func TestBuiltInReceiversDetermineOutcomeAndDuration(t *testing.T) {
	type outcome struct {
		Delivered, Requests int
		End                 time.Duration
	}
	const window = 12*time.Hour + 36*time.Minute
	for name, c := range map[string]struct {
		receiver sim.Receiver
		expected outcome
	}{
		"healthy":                         {sim.Healthy(), outcome{3, 3, 0}},
		"dead":                            {sim.Dead(), outcome{0, 18, window}},
		"recovers at the last attempt":    {sim.Down(0, window, nil), outcome{3, 18, window}},
		"recovers after the last attempt": {sim.Down(0, window+1000, nil), outcome{0, 18, window}},
		"scripted":                        {sim.Script(500, 200, 503, 204), outcome{3, 5, time.Minute}},
		"slow":                            {sim.Slow(9*time.Second, nil), outcome{3, 3, 9 * time.Second}},
		"too slow":                        {sim.Slow(10*time.Second, nil), outcome{0, 18, window + time.Minute}},
		"hanging with added latency":      {sim.Slow(time.Hour, sim.Hanging()), outcome{0, 18, window + time.Minute}},
		"overloaded":                      {sim.Overloaded(1, nil), outcome{3, 6, 6 * time.Minute}},
		"failing each of its requests":    {sim.Flaky(1, nil), outcome{0, 18, window}},
	} {
		w := runWorld(t, sim.Config{}, c.receiver, sim.Traffic{Burst: 3})
		RequireEqual(t, name, outcome{w.Summary().Delivered, w.Summary().Requests, w.Elapsed()}, c.expected)
	}
}

func TestResponseLatencyOccupiesSlot(t *testing.T) {
	w := runWorld(t, sim.Config{Engine: hookretry.Config{Concurrency: 1}}, sim.Slow(time.Second, nil), sim.Traffic{Burst: 100})
	RequireEqual(t, "latency", w.Summary().Latency, sim.Latency{P50: 50 * time.Second, P90: 90 * time.Second, P99: 99 * time.Second, Max: 100 * time.Second})
}

func TestTrafficPublishesAtConfiguredTimes(t *testing.T) {
	listPublishMinutes := func(traffic sim.Traffic) (at []time.Duration) {
		runWorld(t, sim.Config{Watch: func(e sim.Entry) {
			if e.Kind == sim.Published {
				at = append(at, e.At/time.Minute)
			}
		}}, nil, traffic)
		return at
	}
	RequireEqual(t, "steady", listPublishMinutes(sim.Traffic{PerHour: 3, For: time.Hour, After: time.Minute}), []time.Duration{1, 21, 41})
	RequireEqual(t, "bursts", listPublishMinutes(sim.Traffic{PerHour: 4, For: time.Hour, Burst: 2}), []time.Duration{0, 0, 30, 30})
	n := len(listPublishMinutes(sim.Traffic{PerHour: 100, For: 100 * time.Hour, Random: true}))
	RequireEqual(t, "random traffic is near its mean, and not on it", n > 9600 && n < 10400 && n != 10000, true)
}

func TestSummaryCountsEventsWithoutSubscribers(t *testing.T) {
	RequireEqual(t, "events of another tenant", runWorld(t, sim.Config{}, nil, sim.Traffic{Event: hookretry.Event{Tenant: "x"}}).Summary().Unheard, 1)
}

func TestRunReturnsErrorForInvalidTraffic(t *testing.T) {
	for _, invalid := range []sim.Traffic{{PerHour: 1}, {For: 1}, {PerHour: math.NaN(), For: 1}, {Burst: -1}} {
		w := Must(sim.New(sim.Config{}))
		w.AddTraffic(invalid)
		RequireErrorContains(t, w.Run(t.Context(), 0), "Traffic")
	}
}

func TestSeedReproducesRunOnEveryStore(t *testing.T) {
	runTimeline := func(cfg sim.Config) sim.Timeline {
		cfg.Engine.Policy.Jitter = 0.2
		return runWorld(t, cfg, sim.Slow(time.Second, sim.Flaky(0.6, nil)), sim.Traffic{PerHour: 20, For: time.Hour, Random: true, Burst: 4}).Timeline()
	}
	expected := runTimeline(sim.Config{Seed: 7})
	RequireEqual(t, "another seed gives the same timeline", runTimeline(sim.Config{Seed: 8}).String() == expected.String(), false)
	for _, kind := range ListStoreKinds() {
		t.Run(kind, func(t *testing.T) {
			RequireEqual(t, "the timeline", runTimeline(sim.Config{Seed: 7, Store: NewDatabase(t, &server, kind).Open()}), expected)
		})
	}
}

func TestSummaryCountsRecoveredDeliveriesOnce(t *testing.T) {
	ctx, finishedCount := t.Context(), 0
	cfg := sim.Config{MaxTimeline: 5, Engine: hookretry.Config{Observer: hookretry.Observer{Finished: func(context.Context, hookretry.FinishedDelivery) { finishedCount++ }}}}
	w := runWorld(t, cfg, sim.Down(0, 48*time.Hour, nil), sim.Traffic{PerHour: 100, For: 48 * time.Hour})
	RequireEqual(t, "the summary", w.Summary().String(), "4800 events: 0 delivered, 50 exhausted, 1260 dropped, 3490 missed, 0 pending; 6264 requests; disabled at 13h5m24s")
	RequireEqual(t, "Observer.Finished calls", finishedCount, 1310)
	RequireEqual(t, "last timeline entry", w.Timeline()[5].Kind, sim.Truncated)

	RequireNoError(t, errors.Join(w.Run(ctx, time.Hour), w.Engine.Enable(ctx, "a")))
	Must(w.Engine.Recover(ctx, "a", hookretry.Replay{}))
	Must(w.Engine.Backfill(ctx, "a", hookretry.Replay{}))
	RequireEqual(t, "pending", w.Summary().Pending, 4800)
	RequireNoError(t, w.RunUntilIdle(ctx))
	RequireEqual(t, "delivered and lost", []int{w.Summary().Delivered, w.Summary().Lost}, []int{4800, 0})
}

func TestRunUntilIdleFailsWithoutProgress(t *testing.T) {
	w := Must(sim.New(sim.Config{Engine: hookretry.Config{
		Logger: slog.New(slog.DiscardHandler), OnAudit: func(context.Context, hookretry.AuditEntry) error { return errors.New("no mail") },
	}}))
	w.AddEndpoint(hookretry.EndpointConfig{ID: "a"}, nil)
	RequireNoError(t, w.Engine.Disable(t.Context(), "a"))
	RequireErrorContains(t, w.RunUntilIdle(t.Context()), "made no progress")
}

func TestRunReturnsAddEndpointError(t *testing.T) {
	w := runWorld(t, sim.Config{}, nil, sim.Traffic{})
	w.AddEndpoint(hookretry.EndpointConfig{ID: "a"}, nil)
	RequireErrorContains(t, w.RunUntilIdle(t.Context()), "exists")
}

func TestAdvanceStopsAtEachAttempt(t *testing.T) {
	mock, ctx := clock.NewMock(), t.Context()
	var at []time.Duration
	engine := Must(hookretry.New(hookretry.Config{Store: memory.New(), Clock: mock, Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
		at = append(at, mock.Since(time.Unix(0, 0))/time.Minute)
		return hookretry.Response{}, hookretry.ErrTimeout
	})}))
	Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{URL: "https://example.com"}))
	Must(engine.Publish(ctx, hookretry.Event{Type: "t"}))
	RequireNoError(t, sim.Advance(ctx, engine, mock, 36*time.Minute))
	RequireEqual(t, "minutes", at, []time.Duration{0, 1, 6, 36})
	RequireNoError(t, sim.Advance(ctx, engine, mock, 24*time.Hour))
	RequireEqual(t, "attempts and the clock", []int{len(at), int(mock.Now().Unix() / 60)}, []int{6, 1476})
}

func BenchmarkHalfADay(b *testing.B) {
	for b.Loop() {
		runWorld(b, sim.Config{}, sim.Dead(), sim.Traffic{})
	}
}

func BenchmarkSteadyTraffic(b *testing.B) {
	b.ReportAllocs()
	runWorld(b, sim.Config{}, nil, sim.Traffic{PerHour: 1000, For: time.Duration(b.N) * time.Hour / 1000})
}
