package enginetest

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

var loadScale = flag.Int("load-scale", 1, "multiply the endpoints and backlogs of the fairness and bounds tests by this")

var isUnpinned = flag.Bool("unpinned", false, "draw the cases of the property tests from a random seed")

// hangingLatency is longer than the default timeout.
const hangingLatency = time.Hour

// workload is a group of endpoints with one event type, and the backlog that each starts with.
type workload struct {
	// TenantCount is 0 for a workload in the victim's tenant. Otherwise its endpoints are spread over that many.
	TenantCount   int
	EndpointCount int
	EventCount    int
	BodyBytes     int
	Latency       time.Duration
	// RespondedBefore gives each endpoint one success before the test starts.
	RespondedBefore bool
}

// fairnessRun is a default engine on the memory store, under synctest, with two workloads: the
// "noisy" one and the "victim".
type fairnessRun struct {
	t      *testing.T
	engine *hookretry.Engine
	stop   func()

	mutex                sync.Mutex
	latencies            map[string]time.Duration // by event type
	victimStartDelays    []time.Duration
	slotCount, bodyBytes int // in flight
	maxSlots, maxBytes   int
}

func startFairnessRun(t *testing.T) *fairnessRun {
	r := &fairnessRun{t: t, latencies: map[string]time.Duration{}}
	r.engine = Must(hookretry.New(hookretry.Config{
		Store: memory.New(), Sender: hookretry.SenderFunc(r.sendRequest), Logger: slog.New(slog.DiscardHandler), Grace: 1,
		Observer: hookretry.Observer{Attempt: func(_ context.Context, attempt hookretry.ObservedAttempt) {
			r.mutex.Lock()
			if strings.HasPrefix(attempt.EndpointID, "victim") && attempt.Outcome == hookretry.OutcomeSucceeded {
				r.victimStartDelays = append(r.victimStartDelays, attempt.Lateness)
			}
			r.mutex.Unlock()
		}},
	}))
	r.stop = (&Fixture{T: t}).startRun(r.engine)
	return r
}

func (r *fairnessRun) sendRequest(ctx context.Context, request hookretry.Request) (hookretry.Response, error) {
	addInFlight := func(sign int) time.Duration {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.slotCount += sign
		r.bodyBytes += sign * len(request.Body)
		r.maxSlots = max(r.maxSlots, r.slotCount)
		r.maxBytes = max(r.maxBytes, r.bodyBytes)
		return r.latencies[request.EventType]
	}
	defer addInFlight(-1)
	return respondAfter(addInFlight(1), 200)(ctx, request)
}

func (w workload) listTenants(name string) (tenants []string) {
	for i := range w.TenantCount {
		tenants = append(tenants, fmt.Sprint(name, i))
	}
	if len(tenants) == 0 {
		return []string{"victim"}
	}
	return tenants
}

func (r *fairnessRun) addEndpoints(name string, w workload) {
	tenants := w.listTenants(name)
	for i := range w.EndpointCount {
		Must(r.engine.AddEndpoint(r.t.Context(), hookretry.EndpointConfig{
			ID: fmt.Sprint(name, i), Tenant: tenants[i%len(tenants)], URL: "https://example.com", Unsigned: true, EventTypes: []string{name},
		}))
	}
	if w.RespondedBefore {
		r.publishEvents(name, workload{TenantCount: w.TenantCount}, 1)
		advanceTime(time.Second)
	}
	r.setLatency(name, w.Latency)
}

func (r *fairnessRun) setLatency(name string, latency time.Duration) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.latencies[name] = latency
}

func (r *fairnessRun) publishEvents(name string, w workload, eventCount int) {
	body := make([]byte, w.BodyBytes)
	for _, tenant := range w.listTenants(name) {
		for range eventCount {
			Must(r.engine.Publish(r.t.Context(), hookretry.Event{Tenant: tenant, Type: name, Body: body}))
		}
	}
}

// takeVictimResults returns the victim's successes since the previous call, and their longest wait.
func (r *fairnessRun) takeVictimResults() (successCount int, maxStartDelay time.Duration) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	successCount = len(r.victimStartDelays)
	maxStartDelay = slices.Max(append(r.victimStartDelays, 0))
	r.victimStartDelays = nil
	return successCount, maxStartDelay
}

// runWithNoise calls measure beside the noisy workload, once that has been running for warmUp.
func runWithNoise(t *testing.T, noisy, victim workload, warmUp time.Duration, measure func(*fairnessRun)) {
	synctest.Test(t, func(t *testing.T) {
		r := startFairnessRun(t)
		defer r.stop()
		r.addEndpoints("noisy", noisy)
		r.addEndpoints("victim", victim)
		r.publishEvents("victim", victim, victim.EventCount)
		advanceTime(victim.Latency / 2)
		r.publishEvents("noisy", noisy, noisy.EventCount)
		advanceTime(warmUp)
		r.takeVictimResults()
		measure(r)
		r.stop()
		if r.maxSlots > 1024 || r.maxBytes > 65<<20 {
			t.Errorf("%d attempts and %d body bytes were in flight, expected at most 1,024 and 65 MiB", r.maxSlots, r.maxBytes)
		}
	})
}

// measureVictimThroughput counts the victim's successes in 10 seconds, with a backlog that outlasts them.
// It starts counting after one timeout, since a slot cannot be taken back before that.
func measureVictimThroughput(t *testing.T, noisy, victim workload) (successCount int) {
	maxInFlight := min(1024, 128*victim.EndpointCount, (64<<20)/victim.BodyBytes)
	eventCount := int(23*time.Second/victim.Latency)*maxInFlight/victim.EndpointCount + 1
	if victim.RespondedBefore { // It is responding when the noise starts.
		victim.EventCount = eventCount
		eventCount = 0
	}
	runWithNoise(t, noisy, victim, time.Second, func(r *fairnessRun) {
		r.publishEvents("victim", victim, eventCount)
		advanceTime(11 * time.Second)
		r.takeVictimResults()
		advanceTime(10 * time.Second)
		successCount, _ = r.takeVictimResults()
	})
	return successCount
}

func drawNoisyWorkload(t *rapid.T) workload {
	w := workload{
		TenantCount:     1,
		EndpointCount:   rapid.SampledFrom([]int{1, 9, 40, 1100, 3000}).Draw(t, "noisy endpoints") * *loadScale,
		BodyBytes:       rapid.SampledFrom([]int{100, 40 << 10, 1 << 20}).Draw(t, "noisy body bytes"),
		Latency:         time.Duration(rapid.IntRange(5, 110).Draw(t, "noisy latency in tenths of a second")) * time.Second / 10,
		RespondedBefore: rapid.Bool().Draw(t, "noisy responded before"),
	}
	w.EventCount = min(12_000**loadScale/w.EndpointCount, (40<<20)/w.BodyBytes)
	return w
}

// checkProperty runs caseCount seeded cases, or with -unpinned that many from a random seed.
func checkProperty(t *testing.T, caseCount int, property func(*rapid.T)) {
	if *loadScale == 1 {
		RequireNoError(t, flag.Set("rapid.checks", fmt.Sprint(caseCount)))
	}
	if !*isUnpinned {
		RequireNoError(t, flag.Set("rapid.seed", "1"))
	}
	RequireNoError(t, flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}

func TestAnotherTenantsDeliveriesStartWithin100Milliseconds(t *testing.T) {
	checkProperty(t, 12, func(rt *rapid.T) {
		noisy := drawNoisyWorkload(rt)
		victim := workload{
			EndpointCount:   rapid.IntRange(1, 3).Draw(rt, "victim endpoints"),
			BodyBytes:       rapid.SampledFrom([]int{100, 1 << 20}).Draw(rt, "victim body bytes"),
			Latency:         rapid.SampledFrom([]time.Duration{time.Millisecond, 40 * time.Millisecond}).Draw(rt, "victim latency"),
			RespondedBefore: rapid.Bool().Draw(rt, "victim responded before"),
		}
		warmUp := time.Duration(rapid.IntRange(0, 20).Draw(rt, "warm-up seconds")) * time.Second
		runWithNoise(t, noisy, victim, warmUp, func(r *fairnessRun) {
			const eventCount = 60
			for range eventCount {
				r.publishEvents("victim", victim, 1)
				advanceTime(200 * time.Millisecond)
			}
			if successCount, delay := r.takeVictimResults(); successCount != eventCount*victim.EndpointCount || delay > 100*time.Millisecond {
				rt.Errorf("%d of %d deliveries succeeded, and the longest wait was %v", successCount, eventCount*victim.EndpointCount, delay)
			}
		})
	})
}

func TestLightTenantAndEndpointStartWithin100MillisecondsBesideThousandsOfSlowOnes(t *testing.T) {
	victim := workload{EndpointCount: 1, Latency: 50 * time.Millisecond}
	for _, tenantCount := range []int{0, 2600} {
		noisy := workload{TenantCount: tenantCount, EndpointCount: 2600, EventCount: 6, Latency: 2300 * time.Millisecond}
		runWithNoise(t, noisy, victim, time.Second, func(r *fairnessRun) {
			const eventCount = 25
			for range eventCount {
				r.publishEvents("victim", victim, 1)
				advanceTime(time.Second)
			}
			successCount, delay := r.takeVictimResults()
			if successCount != eventCount || delay > 100*time.Millisecond {
				t.Errorf("beside %d tenants, %d of %d deliveries succeeded, and the longest wait was %v", tenantCount, successCount, eventCount, delay)
			}
		})
	}
}

func TestOneTimeoutDoesNotQueueAnEndpointBehindThoseThatHang(t *testing.T) {
	noisy := workload{TenantCount: 5000, EndpointCount: 5000, EventCount: 3, Latency: hangingLatency}
	victim := workload{EndpointCount: 1}
	for _, c := range []struct {
		warmUp, idleTime time.Duration
		eventCount       int
	}{{3 * time.Minute, time.Minute, 1}, {time.Second, time.Minute, 3}, {time.Second, time.Second, 20}} {
		runWithNoise(t, noisy, victim, c.warmUp, func(r *fairnessRun) {
			r.publishEvents("victim", victim, 1)
			advanceTime(c.idleTime)
			r.takeVictimResults()
			r.setLatency("victim", hangingLatency)
			r.publishEvents("victim", victim, c.eventCount)
			advanceTime(time.Second)
			r.setLatency("victim", 0)
			advanceTime(10 * time.Second)
			r.publishEvents("victim", victim, 1)
			advanceTime(10 * time.Second)
			successCount, _ := r.takeVictimResults()
			endpoint := Must(r.engine.Endpoint(t.Context(), "victim0"))
			if endpoint.LastFailureAt.IsZero() || successCount == 0 {
				t.Errorf("%+v: the last timeout was at %v, and %d deliveries succeeded within a timeout of it", c, endpoint.LastFailureAt, successCount)
			}
		})
	}
}

func TestPublishOfAnotherProcessIsFoundBeside105000DueEndpoints(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		f.Reconfigure(func(c *hookretry.Config) { c.Grace = 1 })
		f.SetSender(func(ctx context.Context, request hookretry.Request) (hookretry.Response, error) {
			return respondAfter(map[string]time.Duration{"noisy": hangingLatency}[request.Tenant], 200)(ctx, request)
		})
		for i := range 105_000 {
			Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{Tenant: "noisy", URL: "https://example.com", Unsigned: true, EventTypes: []string{fmt.Sprint(i % 21)}}))
		}
		for i := range 21 {
			Must(f.Publish(f.Context(), hookretry.Event{Tenant: "noisy", Type: fmt.Sprint(i)}))
		}
		f.CreateEndpoint("victim")
		advanceTime(time.Second)
		f.Reconfigure(func(c *hookretry.Config) { c.Store = slowPollStore{c.Store} })
		defer f.startRun(f.NewSecondEngine())()
		for range 10 {
			advanceTime(130 * time.Millisecond)
			id := f.PublishEvent()
			advanceTime(250 * time.Millisecond)
			f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 1})
		}
	})
}

// slowPollStore takes as long as a database to list 100,000 wake times.
type slowPollStore struct{ store.Store }

func (s slowPollStore) ListWakeups(ctx context.Context, query store.WakeupQuery) ([]store.Wakeup, time.Time, error) {
	due, next, err := s.Store.ListWakeups(ctx, query)
	if query.From.IsZero() {
		time.Sleep(400 * time.Millisecond)
	}
	return due, next, err
}

func TestAnotherTenantKeepsHalfOfItsThroughput(t *testing.T) {
	checkProperty(t, 6, func(rt *rapid.T) {
		noisy := drawNoisyWorkload(rt)
		victim := workload{
			EndpointCount: rapid.SampledFrom([]int{1, 20, 300}).Draw(rt, "victim endpoints"), Latency: time.Second,
			BodyBytes: rapid.SampledFrom([]int{100, 256 << 10}).Draw(rt, "victim body bytes"),
		}
		alone := measureVictimThroughput(t, workload{}, victim)
		shared := measureVictimThroughput(t, noisy, victim)
		const successesOfOneAttempt = 10 // An odd number of attempts in flight has no exact half.
		if alone == 0 || shared+successesOfOneAttempt < alone/2 {
			rt.Errorf("the victim had %d successes beside the noisy tenant, and %d alone", shared, alone)
		}
	})
}

func TestRespondingEndpointsKeepHalfOfTheirThroughput(t *testing.T) {
	victim := workload{EndpointCount: 20, Latency: time.Second, BodyBytes: 100, RespondedBefore: true}
	alone := measureVictimThroughput(t, workload{}, victim)
	count := 3000 * *loadScale
	for name, noisy := range map[string]workload{
		"new endpoints of the same tenant":        {EndpointCount: count, EventCount: 3},
		"responsive endpoints of the same tenant": {EndpointCount: count, EventCount: 3, RespondedBefore: true},
		"eight busy endpoints of the same tenant": {EndpointCount: 8, EventCount: 1000, RespondedBefore: true},
		"one new endpoint in each tenant":         {TenantCount: count, EndpointCount: count, EventCount: 3},
		"one responsive endpoint in each tenant":  {TenantCount: count, EndpointCount: count, EventCount: 3, RespondedBefore: true},
	} {
		noisy.Latency = hangingLatency
		if shared := measureVictimThroughput(t, noisy, victim); 2*shared < alone {
			t.Errorf("beside %s that hang: %d successes, against %d alone", name, shared, alone)
		}
	}
}

func TestOneTenantUsesIdleCapacity(t *testing.T) {
	for _, endpointCount := range []int{8, 3000} {
		noisy := workload{TenantCount: 1, EndpointCount: endpointCount, EventCount: 9000 / endpointCount, Latency: 2 * time.Second}
		runWithNoise(t, noisy, workload{}, 5*time.Second, func(r *fairnessRun) {
			if inFlight := Must(r.engine.Stats(r.t.Context())).InFlight; inFlight < 1024*95/100 {
				t.Errorf("%d endpoints have %d attempts in flight, expected at least 95%% of 1,024", endpointCount, inFlight)
			}
		})
	}
}

func TestLargeBodyIsNotStarvedByThoseOfOtherEndpoints(t *testing.T) {
	noisy := workload{EndpointCount: 40, EventCount: 20, BodyBytes: 1 << 20, Latency: hangingLatency}
	victim := workload{EndpointCount: 1, BodyBytes: 1 << 20}
	runWithNoise(t, noisy, victim, time.Second, func(r *fairnessRun) {
		r.publishEvents("victim", victim, 1)
		advanceTime(20 * time.Second)
		successCount, _ := r.takeVictimResults()
		RequireEqual(t, "successes within two timeouts", successCount, 1)
	})
}

// The store is the bottleneck here: each commit takes 10 ms, and receivers respond at once.
func TestAnotherTenantKeepsHalfOfItsTurnsInTheStore(t *testing.T) {
	countSuccesses := func(noisyEndpointCount int) (successCount int) {
		runWithSynctest(t, func(f *Fixture) {
			for i := range noisyEndpointCount + 1 {
				tenant := map[bool]string{true: "victim", false: "noisy"}[i == 0]
				Must(f.AddEndpoint(f.Context(), hookretry.EndpointConfig{Tenant: tenant, URL: "https://example.com", Unsigned: true}))
			}
			for tenant, eventCount := range map[string]int{"noisy": 10, "victim": 8000} {
				Must(f.PublishBatch(f.Context(), slices.Repeat([]hookretry.Event{{Tenant: tenant, Type: "t"}}, eventCount)))
			}
			f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
				if method == "Update" {
					time.Sleep(10 * time.Millisecond)
				}
				return call()
			})
			stop := f.startRun(f.Engine)
			advanceTime(500 * time.Millisecond)
			stop()
			successCount = Must(f.Tenant("victim").CountDeliveries(f.Context(), hookretry.DeliveryFilter{Status: Succeeded}))
		})
		return successCount
	}
	alone := countSuccesses(0)
	shared := countSuccesses(3000 * *loadScale)
	if alone == 0 || 2*shared < alone {
		t.Errorf("the victim had %d successes beside the noisy tenant, and %d alone", shared, alone)
	} else {
		t.Logf("%d successes beside the noisy tenant, and %d alone", shared, alone)
	}
}
