package policycheck

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/policyfile"
	"github.com/hookretry/hookretry/sim"
)

// The size limits of one scenario, summed over all of its seeds.
const (
	maxDeliveries = 2_000_000
	maxRequests   = 12_000_000
	maxEndpoints  = 100_000
	maxSeeds      = 1000
	maxDuration   = 366 * 24 * time.Hour
)

// Admit returns an error if s exceeds a size limit under p.
func Admit(p hookretry.Policy, s policyfile.Scenario) error {
	endpoints := float64(s.Endpoints) * float64(s.Seeds)
	deliveries := max(s.Traffic.PerHour*s.Duration.Hours(), float64(s.Traffic.Burst)) * endpoints
	for _, size := range []struct {
		unit             string
		requested, limit float64
	}{
		{"days", math.Ceil(s.Duration.Hours() / 24), maxDuration.Hours() / 24},
		{"seeds", float64(s.Seeds), maxSeeds},
		{"endpoints over all seeds", endpoints, maxEndpoints},
		{"deliveries over all seeds", deliveries, maxDeliveries},
		{"requests if all fail", deliveries * float64(len(p.WithDefaults().Schedule)), maxRequests},
	} {
		if size.requested > size.limit {
			return fmt.Errorf("the scenario %q has %.0f %s, and the limit is %.0f", s.Name, size.requested, size.unit, size.limit)
		}
	}
	return nil
}

// NewWorld returns a World that is configured for s and has not run yet. The endpoints are named
// endpoint-1, endpoint-2 and so on, and each has its own tenant.
func NewWorld(cfg sim.Config, s policyfile.Scenario) (*sim.World, error) {
	if err := Admit(cfg.Engine.Policy, s); err != nil {
		return nil, err
	}
	w, err := sim.New(cfg)
	if err != nil {
		return nil, err
	}
	c := s.Receiver
	r := sim.Script(c.Script...)
	if c.FailureRate > 0 {
		r = sim.Flaky(c.FailureRate, r)
	}
	if c.MaxPerSecond > 0 {
		r = sim.Overloaded(c.MaxPerSecond, r)
	}
	r = sim.Down(c.DownFrom, c.DownUntil, sim.Slow(c.Latency, r))
	for i := range s.Endpoints {
		name := "endpoint-" + strconv.Itoa(i+1)
		w.AddEndpoint(hookretry.EndpointConfig{ID: name, Tenant: name}, r)
		w.AddTraffic(sim.Traffic{
			Event: hookretry.Event{Tenant: name}, Burst: s.Traffic.Burst, PerHour: s.Traffic.PerHour, For: s.Duration, Random: s.Traffic.Random,
		})
	}
	return w, nil
}

// runScenario runs s to completion, with the policy and the seed of cfg. After each step it prunes the
// finished deliveries, which the summary has already counted, to bound the memory of the store.
func runScenario(ctx context.Context, cfg sim.Config, s policyfile.Scenario, progress Progress) (sim.Summary, error) {
	w, err := NewWorld(cfg, s)
	if err != nil {
		return sim.Summary{}, err
	}
	const stepCount = 100
	for i := range stepCount {
		if progress != nil {
			progress(s.Name, float64(i)/stepCount)
		}
		if err := w.Run(ctx, s.Duration/stepCount); err != nil {
			return sim.Summary{}, err
		}
		if _, err := w.Engine.Prune(ctx, w.Clock().Now()); err != nil {
			return sim.Summary{}, err
		}
	}
	if err := w.RunUntilIdle(ctx); err != nil {
		return sim.Summary{}, err
	}
	return w.Summary(), nil
}
