package sim_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/sim"
)

func TestSummaryCountsEachDeliveryAfterDisableOrDelete(t *testing.T) {
	for name, remove := range map[string]func(hookretry.API, context.Context, string) error{
		"Disable": hookretry.API.Disable, "DeleteEndpoint": hookretry.API.DeleteEndpoint,
	} {
		for state, receiver := range map[string]sim.Receiver{"waiting": sim.Dead(), "in flight": sim.Hanging()} {
			w := Must(sim.New(sim.Config{}))
			w.AddEndpoint(hookretry.EndpointConfig{ID: "a"}, receiver)
			w.AddTraffic(sim.Traffic{Burst: 10})
			RequireNoError(t, errors.Join(w.Run(t.Context(), time.Second), remove(w.Engine.API, t.Context(), "a")))
			RequireEqual(t, "pending plus dropped after "+name+" while "+state, w.Summary().Pending+w.Summary().Dropped, 10)
			RequireNoError(t, w.RunUntilIdle(t.Context()))
			s := w.Summary()
			RequireEqual(t, "pending, dropped and lost when idle after "+name+" while "+state, []int{s.Pending, s.Dropped, s.Lost}, []int{0, 10, 10})
		}
	}
}

func TestSummaryCountsDeliveriesRecoveredBeforeTheNextRun(t *testing.T) {
	ctx, w := t.Context(), Must(sim.New(sim.Config{}))
	w.AddEndpoint(hookretry.EndpointConfig{ID: "a"}, sim.Down(0, time.Second, nil))
	w.AddTraffic(sim.Traffic{Burst: 10})
	RequireNoError(t, errors.Join(w.Run(ctx, time.Second), w.Engine.Disable(ctx, "a"), w.Engine.Enable(ctx, "a")))
	Must(w.Engine.Recover(ctx, "a", hookretry.Replay{}))
	RequireEqual(t, "pending and lost", []int{w.Summary().Pending, w.Summary().Lost}, []int{10, 0})
	RequireNoError(t, w.RunUntilIdle(ctx))
	RequireEqual(t, "delivered and lost", []int{w.Summary().Delivered, w.Summary().Lost}, []int{10, 0})
}

func TestDeliveryTimeCountsLostDeliveriesAsNever(t *testing.T) {
	cfg := sim.Config{Engine: hookretry.Config{Policy: hookretry.Policy{Schedule: hookretry.Schedule{0}}}}
	s := runWorld(t, cfg, sim.Slow(time.Second, sim.Script(500, 200)), sim.Traffic{Burst: 10}).Summary()
	RequireEqual(t, "Latency.P99", s.Latency.P99, time.Second)
	RequireEqual(t, "DeliveryTime", s.DeliveryTime, sim.Latency{P50: time.Second, P90: time.Second, P99: sim.Never, Max: sim.Never})
}

func TestRunReturnsErrorForReceiverOfUnknownEndpoint(t *testing.T) {
	w := runWorld(t, sim.Config{}, nil, sim.Traffic{})
	w.SetReceiver("mistyped", sim.Dead())
	RequireErrorContains(t, w.Run(t.Context(), 0), "SetReceiver", "mistyped")
}

func TestTrafficDoesNotDependOnPolicy(t *testing.T) {
	listPublishTimes := func(policy hookretry.Policy) (times []time.Duration) {
		w := Must(sim.New(sim.Config{Seed: 3, Engine: hookretry.Config{Policy: policy}, Watch: func(e sim.Entry) {
			if e.Kind == sim.Published {
				times = append(times, e.At)
			}
		}}))
		w.AddEndpoint(hookretry.EndpointConfig{}, sim.Flaky(0.5, nil))
		for range 2 {
			w.AddTraffic(sim.Traffic{PerHour: 10, For: 10 * time.Hour, Random: true})
		}
		RequireNoError(t, w.RunUntilIdle(t.Context()))
		return times
	}
	expected := listPublishTimes(hookretry.Policy{})
	RequireEqual(t, "publish times", listPublishTimes(hookretry.Policy{Schedule: hookretry.Schedule{0, time.Second}, Jitter: 0.5}), expected)
	RequireEqual(t, "distinct times of two streams", len(slices.Compact(slices.Clone(expected))), len(expected))
}

func TestSummaryCountsCanceledDeliveryAsDropped(t *testing.T) {
	ctx, w := t.Context(), Must(sim.New(sim.Config{}))
	w.AddEndpoint(hookretry.EndpointConfig{ID: "a"}, sim.Dead())
	published := Must(w.Engine.Publish(ctx, hookretry.Event{Type: "t"}))
	RequireNoError(t, errors.Join(w.Engine.CancelDelivery(ctx, published.Deliveries[0].ID), w.RunUntilIdle(ctx)))
	RequireEqual(t, "dropped and lost", []int{w.Summary().Dropped, w.Summary().Lost}, []int{1, 1})
}
