package scheduler

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain makes the property tests short and seeded, unless the command line has -rapid.checks or -rapid.seed.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.checks": "25", "rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// divideMaxMin is the model: it raises all shares together, and stops each at its demand.
func divideMaxMin(capacity float64, demands []float64) []float64 {
	shares := make([]float64, len(demands))
	for range demands {
		var unsatisfied []int
		for i := range demands {
			if shares[i] < demands[i] {
				unsatisfied = append(unsatisfied, i)
			}
		}
		part := capacity / float64(len(unsatisfied))
		for _, i := range unsatisfied {
			increase := min(part, demands[i]-shares[i])
			shares[i] += increase
			capacity -= increase
		}
	}
	return shares
}

func TestSlotTimeIsMaxMinFair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: rapid.IntRange(20, 120).Draw(t, "slots")})}
		capacity := float64(s.scheduler.shared.size)
		tenants := make([][]*receiver, rapid.IntRange(1, 8).Draw(t, "tenants"))
		tenantDemands := make([]float64, len(tenants))
		for i := range tenants {
			for range rapid.IntRange(1, 100).Draw(t, "endpoints") {
				r := s.addReceiver(receiver{
					tenant: fmt.Sprint(i), latency: drawLatency(t, 50*time.Millisecond),
					maxInFlight: rapid.SampledFrom([]int{1, 5, 128}).Draw(t, "MaxInFlight"), hasEndlessBacklog: true,
				})
				tenants[i] = append(tenants[i], r)
				tenantDemands[i] += float64(r.maxInFlight)
			}
			s.runFor(drawLatency(t, time.Second))
		}
		s.runFor(6 * timeout)
		for _, r := range s.receivers {
			r.slotTime = 0
		}
		const duration = 15 * timeout
		s.runFor(duration)

		// An attempt is indivisible, so a share can be short by a few of them.
		requireShare := func(name string, slotTime time.Duration, share float64) {
			if slotTime+3*timeout < time.Duration(0.85*share*float64(duration)) {
				t.Fatalf("%s held %.2f slots, and its max-min share is %.2f", name, slotTime.Seconds()/duration.Seconds(), share)
			}
		}
		for i, tenantShare := range divideMaxMin(capacity, tenantDemands) {
			var demands []float64
			var slotTime time.Duration
			for _, r := range tenants[i] {
				demands = append(demands, float64(r.maxInFlight))
				slotTime += r.slotTime
			}
			if len(tenants) > 1 {
				tenantShare = min(tenantShare, capacity/2)
			}
			requireShare(fmt.Sprint("tenant ", i), slotTime, tenantShare)
			for j, share := range divideMaxMin(tenantShare, demands) {
				requireShare(fmt.Sprintf("endpoint %d of tenant %d, with a latency of %v,", j, i, tenants[i][j].latency), tenants[i][j].slotTime, share)
			}
		}
	})
}

// addBacklogs adds endpoints that saturate the scheduler, in one tenant or in many.
func (s *simulation) addBacklogs(tenantCount int) (endpointCount int) {
	t := s.t
	endpointCount = max(tenantCount, rapid.SampledFrom([]int{9, 100, 1100, 3000}).Draw(t, "endpoints with a backlog"))
	r := receiver{maxInFlight: 128, hasEndlessBacklog: true, bodyBytes: rapid.SampledFrom([]int{100, 100, 1 << 20}).Draw(t, "body bytes")}
	r.latency = min(drawLatency(t, 200*time.Millisecond)*11/10, timeout)
	for i := range endpointCount {
		r.tenant = fmt.Sprint(i % tenantCount)
		s.addReceiver(r)
	}
	s.runFor(time.Duration(rapid.IntRange(1, 300).Draw(t, "warm-up")) * 100 * time.Millisecond)
	return endpointCount
}

// requirePromptStarts publishes one event a second to receivers.
func (s *simulation) requirePromptStarts(receivers []*receiver) {
	for range 30 {
		for _, r := range receivers {
			s.publishTo(r)
		}
		s.runFor(time.Second)
		for _, r := range receivers {
			if len(r.dueTimes) > 0 || r.maxStartDelay > 100*time.Millisecond {
				s.t.Fatalf("at %v, %d deliveries are waiting, and one has started after %v", s.now, len(r.dueTimes), r.maxStartDelay)
			}
		}
	}
}

func TestTenantBelowItsShareStartsWithin100Milliseconds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: 1024})}
		s.addBacklogs(rapid.SampledFrom([]int{1, 2, 40, 900, 2600}).Draw(t, "tenants"))
		var receivers []*receiver
		fanOut := rapid.IntRange(1, 100).Draw(t, "fan-out")
		slotTimePerEvent := time.Duration(rapid.IntRange(1, 100).Draw(t, "slot time per event")) * time.Millisecond
		for range fanOut {
			receivers = append(receivers, s.addReceiver(receiver{tenant: "light", latency: slotTimePerEvent / time.Duration(fanOut), maxInFlight: 128}))
		}
		s.requirePromptStarts(receivers)
	})
}

func TestFirstDeliveriesOfAnyFanOutStartWithin100Milliseconds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: 1024})}
		s.addBacklogs(rapid.SampledFrom([]int{1, 2, 40, 900, 2600}).Draw(t, "tenants"))
		s.runFor(timeout)
		var receivers []*receiver
		for range rapid.IntRange(1, 100).Draw(t, "fan-out") {
			r := s.addReceiver(receiver{tenant: "light", latency: drawLatency(t, time.Millisecond), maxInFlight: 128})
			receivers = append(receivers, r)
			s.publishTo(r)
		}
		s.runFor(100 * time.Millisecond)
		startCount := 0
		for _, r := range receivers {
			startCount += 1 - len(r.dueTimes)
		}
		if startCount < min(len(receivers), 10) {
			t.Fatalf("%d of %d deliveries have started", startCount, len(receivers))
		}
	})
}

func TestTenantStopsAtHalfWhileAnotherWaits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: rapid.IntRange(8, 300).Draw(t, "slots")})}
		// The first has used far more slot time, so rule 1 alone would give the second everything.
		s.addReceiver(receiver{tenant: "first", latency: drawLatency(t, 500*time.Millisecond), maxInFlight: 1000, hasEndlessBacklog: true})
		s.runFor(6 * timeout)
		second := s.addReceiver(receiver{tenant: "second", latency: drawLatency(t, 500*time.Millisecond), maxInFlight: 1000, hasEndlessBacklog: true})
		for range 30 {
			s.runFor(time.Second)
			if second.claimCount > s.scheduler.config.SlotCount/2+1 {
				t.Fatalf("the second tenant holds %d slots", second.claimCount)
			}
		}
	})
}

func TestNewEndpointsGetTheHalfThatAnotherTenantCannotUse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: 200})}
		latency := drawLatency(t, 2*time.Second)
		for range 2000 {
			s.addReceiver(receiver{tenant: "first", latency: latency, maxInFlight: 128, hasEndlessBacklog: true})
		}
		s.runFor(latency / 2)
		for range 3000 {
			s.publishTo(s.addReceiver(receiver{tenant: "second", latency: time.Second, maxInFlight: 128}))
		}
		s.runFor(2 * timeout)
		if heldCount := s.scheduler.tenants["second"].heldCount; heldCount < s.scheduler.shared.size/2 {
			t.Fatalf("the second tenant holds %d of %d slots", heldCount, s.scheduler.shared.size)
		}
	})
}

func TestEndpointBelowItsShareStartsWithin100Milliseconds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: 1024})}
		endpointCount := s.addBacklogs(1)
		// Its slot time each second is up to half of an equal share, in at most two slots.
		latency := min(512*time.Second/time.Duration(endpointCount), 2*time.Second) * time.Duration(rapid.IntRange(1, 100).Draw(t, "percent")) / 100
		s.requirePromptStarts([]*receiver{s.addReceiver(receiver{tenant: "0", latency: latency, maxInFlight: 128})})
	})
}

func TestEndpointsThatKeepTimingOutLeaveHalfOfTheSlotsFree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: rapid.IntRange(10, 1024).Draw(t, "slots")})}
		tenantCount := rapid.IntRange(1, 100).Draw(t, "tenants")
		for i := range rapid.IntRange(10, 100).Draw(t, "endpoints") {
			s.addReceiver(receiver{tenant: fmt.Sprint(i % tenantCount), latency: timeout, maxInFlight: 128, hasEndlessBacklog: true})
		}
		s.runFor(100 * timeout)
		if len(s.inFlight) == 0 || len(s.inFlight) > s.scheduler.config.SlotCount/2 {
			t.Fatalf("%d attempts are in flight", len(s.inFlight))
		}
	})
}

func TestAllWorkStartsAndNothingIsLeft(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: rapid.IntRange(1, 200).Draw(t, "slots"), IsFinite: rapid.Bool().Draw(t, "finite")})}
		for range rapid.IntRange(1, 100).Draw(t, "endpoints") {
			s.addReceiver(receiver{
				tenant: fmt.Sprint(rapid.IntRange(0, 5).Draw(t, "tenant")), latency: min(drawLatency(t, time.Millisecond)*2, timeout),
				maxInFlight: rapid.IntRange(1, 10).Draw(t, "MaxInFlight"), bodyBytes: rapid.SampledFrom([]int{0, 1 << 20, 20 << 20}).Draw(t, "body bytes"),
			})
		}
		const deliveryCount = 300
		for range deliveryCount {
			s.publishTo(s.receivers[rapid.IntRange(0, len(s.receivers)-1).Draw(t, "endpoint")])
			s.runFor(time.Duration(rapid.IntRange(0, 100).Draw(t, "interval")) * time.Millisecond)
		}
		s.runFor(deliveryCount * timeout)
		for _, r := range s.receivers {
			if len(r.dueTimes)+r.claimCount > 0 {
				t.Fatalf("an endpoint has work left: %+v", r)
			}
		}
		s.runFor(usagePeriod)
		if scheduler := s.scheduler; scheduler.counts != (counts{}) || scheduler.HeldSlotCount()+len(scheduler.endpoints)+len(scheduler.tenants) > 0 {
			t.Fatalf("the idle scheduler has %+v, %d slots and %d endpoints", scheduler.counts, scheduler.HeldSlotCount(), len(scheduler.endpoints))
		}
	})
}

func TestEndpointsAtTheirShareStayOutOfTheReserve(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{t: t, scheduler: New(Config{SlotCount: 1024})}
		// Most of them are at MaxInFlight, and so do not wait.
		for range 9 {
			s.addReceiver(receiver{latency: time.Duration(rapid.IntRange(200, 1000).Draw(t, "latency")) * time.Millisecond, maxInFlight: 128, hasEndlessBacklog: true})
		}
		s.runFor(100 * time.Millisecond)
		s.requirePromptStarts([]*receiver{s.addReceiver(receiver{latency: 20 * time.Millisecond, maxInFlight: 128})})
	})
}
