package sim_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/sim"
	"github.com/hookretry/hookretry/store/memory"
)

func waitForContext(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
	<-ctx.Done()
	return hookretry.Response{}, ctx.Err()
}

func acceptConflict(next hookretry.Sender) hookretry.Sender {
	return hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
		response, err := next.Send(ctx, req)
		if response.StatusCode == 409 {
			response.StatusCode = 200
		}
		return response, err
	})
}

func resendOnce(next hookretry.Sender) hookretry.Sender {
	return hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
		if response, err := next.Send(ctx, req); response.StatusCode == 200 {
			return response, err
		}
		return next.Send(ctx, req)
	})
}

func TestSenderWrapperDeterminesTheAttempt(t *testing.T) {
	for expected, c := range map[string]struct {
		wrap         func(hookretry.Sender) hookretry.Sender
		receiver     sim.Receiver
		requestCount int
	}{
		"0s  e1 to a: attempt 1, status 200":          {acceptConflict, sim.Script(409), 1},
		"8s  e1 to a: attempt 1, status 200 after 8s": {resendOnce, sim.Slow(4*time.Second, sim.Script(500, 200)), 2},
		"10s  e1 to a: attempt 1, timeout after 10s":  {resendOnce, sim.Slow(6*time.Second, sim.Script(500, 200)), 2},
		"attempt 1, timeout after 10s":                {func(hookretry.Sender) hookretry.Sender { return hookretry.SenderFunc(waitForContext) }, nil, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg := sim.Config{WrapSender: c.wrap, Engine: hookretry.Config{Policy: hookretry.Policy{Schedule: hookretry.Schedule{0}}}}
			w := runWorld(t, cfg, c.receiver, sim.Traffic{})
			RequireEqual(t, w.Timeline().String(), strings.Contains(w.Timeline().String(), expected+"\n"), true)
			RequireEqual(t, "requests of "+expected, w.Summary().Requests, c.requestCount)
		})
	}
}

func TestNewWarnsOfSenderThatItDoesNotRun(t *testing.T) {
	var logged bytes.Buffer
	engine := hookretry.Config{Sender: hookretry.SenderFunc(waitForContext), Logger: slog.New(slog.NewTextHandler(&logged, nil))}
	Must(sim.New(sim.Config{Engine: engine, WrapSender: acceptConflict}))
	RequireEqual(t, "the log with WrapSender", logged.String(), "")
	Must(sim.New(sim.Config{Engine: engine}))
	RequireEqual(t, "the log names WrapSender", strings.Contains(logged.String(), "sim.Config.WrapSender"), true)
}

// advanceOneDay publishes eventCount events, and returns the attempts and the time on the clock.
func advanceOneDay(t *testing.T, eventCount int, send hookretry.SenderFunc) (attempts []hookretry.ObservedAttempt, elapsed time.Duration) {
	mock, ctx := clock.NewMock(), t.Context()
	start := mock.Now()
	engine := Must(hookretry.New(hookretry.Config{Store: memory.New(), Clock: mock, Sender: send, Concurrency: 1, Observer: hookretry.Observer{
		Attempt: func(_ context.Context, a hookretry.ObservedAttempt) { attempts = append(attempts, a) },
	}}))
	Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{URL: "https://receiver.example/"}))
	for range eventCount {
		Must(engine.Publish(ctx, hookretry.Event{Type: "t"}))
	}
	RequireNoError(t, sim.Advance(ctx, engine, mock, 24*time.Hour))
	return attempts, mock.Since(start)
}

func TestAdvanceTimesOutSenderThatWaitsForItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts, elapsed := advanceOneDay(t, 2, waitForContext)
		RequireEqual(t, "attempts", len(attempts), 12)
		for _, a := range attempts {
			RequireEqual(t, "the kind", a.Kind, hookretry.KindTimeout)
			RequireEqual(t, "the duration", a.Duration, 10*time.Second)
		}
		RequireEqual(t, "the clock", elapsed, 24*time.Hour)
	})
}

func TestAdvanceKeepsClockStoppedWhileAttemptsComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempts, _ := advanceOneDay(t, 30, func(context.Context, hookretry.Request) (hookretry.Response, error) {
			time.Sleep(700 * time.Millisecond)
			return hookretry.Response{StatusCode: 200}, nil
		})
		RequireEqual(t, "attempts", len(attempts), 30)
		RequireEqual(t, "the start of the last attempt", attempts[29].Start, attempts[0].Start)
	})
}
