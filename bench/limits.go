package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/sim"
	"github.com/hookretry/hookretry/store/memory"
)

func (b *bench) runLimitsSuite() {
	fmt.Println("| measurement | store | result | target | |\n|---|---|--:|--:|---|")
	b.reportAgainstMinimum("share of bare net/http", "memory", 0.8, b.compareWithBareHTTP)
	b.reportAgainstMinimum("sim against stepping a clock.Mock", "memory", 200, b.compareWithMockClock)
	if name := "peak memory of a month of 1,000 endpoints in check"; b.matchesFilter(name) {
		b.reportPeakMemory(name, database{kind: "memory"}, 256)
	}
	for _, kind := range b.listStoreKinds() {
		b.reportAgainstMinimum("share of slots that are busy with slow receivers", kind, 0.9, func() float64 {
			return b.measureMedians(func() float64 { return b.measureSlotUtilization(kind) })[0]
		})
	}
	for _, kind := range b.storeKinds {
		b.reportAgainstMinimum("share of its throughput beside 100 hanging endpoints", kind, 0.5, func() float64 { return b.measureWithHangingEndpoints(kind) })
		b.measureLargeBodyMemory(kind)
		b.measureGrowth(kind)
	}
}

func (b *bench) reportAgainstMinimum(name, kind string, minimum float64, measure func() float64) {
	if b.matchesFilter(name) {
		actual := measure()
		fmt.Printf("| %s | %s | %.2f | ≥ %g | %s |\n", name, kind, actual, minimum, formatVerdict(actual >= minimum))
	}
}

// withEngine calls f with an engine on a new database.
func (b *bench) withEngine(kind string, s setup, f func(*engineSystem)) {
	db := b.newDatabase(kind)
	defer db.drop()
	if s.body == nil {
		s.body = newJSONBody(1024)
	}
	o := b.newEngineSystem(db, s)
	defer o.close()
	f(o)
}

// measureDrainRate publishes n events, and returns the deliveries per second of an engine that uses
// send.
func (o *engineSystem) measureDrainRate(n int, send hookretry.SenderFunc) float64 {
	sent := newCountingSender(send, n)
	o.configure(hookretry.Config{Sender: sent})
	o.preloadBacklog(o, n)
	var stop func()
	elapsedSeconds := measureSeconds(func() {
		stop = o.start()
		o.waitForSignal(sent.reached)
	})
	stop()
	sent.requireExpectedCount()
	return float64(n) / elapsedSeconds
}

func (b *bench) compareWithBareHTTP() float64 {
	const n = 40_000
	sender := newHTTPSender()
	body := newJSONBody(1024)
	defer func() { panicOnError(sender.Close()) }()
	measures := []func() float64{func() (rate float64) {
		b.withEngine("memory", setup{tenants: 100}, func(o *engineSystem) { rate = o.measureDrainRate(n, sender.Send) })
		return rate
	}}
	for _, concurrency := range []int{16, 64, 250} {
		measures = append(measures, func() float64 {
			client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: concurrency}}
			defer client.CloseIdleConnections()
			return n / measureSeconds(func() {
				runInParallel(concurrency, n, func(int) {
					response, err := client.Do(must(http.NewRequestWithContext(b.ctx, http.MethodPost, b.receiver.URL, bytes.NewReader(body))))
					panicOnError(err)
					panicOnError(response.Body.Close())
				})
			})
		})
	}
	rates := b.measureMedians(measures...)
	return rates[0] / slices.Max(rates[1:])
}

func runInParallel(workers, n int, do func(i int)) {
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			for i := worker; i < n; i += workers {
				do(i)
			}
		})
	}
	group.Wait()
}

// compareWithMockClock gives sim and clock.Mock the same workload: events 1 second apart, to a failing
// endpoint that is never disabled.
func (b *bench) compareWithMockClock() float64 {
	policy := hookretry.Policy{DisableAfter: hookretry.NeverDisable}
	rates := b.measureMedians(func() float64 {
		w := must(sim.New(sim.Config{Engine: hookretry.Config{Policy: policy}}))
		w.AddEndpoint(hookretry.EndpointConfig{}, sim.Script(http.StatusServiceUnavailable))
		w.AddTraffic(sim.Traffic{PerHour: 3600, For: 10 * time.Hour, Random: true})
		elapsedSeconds := measureSeconds(func() { panicOnError(w.RunUntilIdle(b.ctx)) })
		return float64(w.Summary().Requests) / elapsedSeconds
	}, func() float64 {
		const events = 100
		mock := clock.NewMock()
		sender := func(context.Context, hookretry.Request) (hookretry.Response, error) {
			return hookretry.Response{StatusCode: http.StatusServiceUnavailable}, nil
		}
		engine := must(hookretry.New(hookretry.Config{Store: memory.New(), Clock: mock, Policy: policy, Sender: hookretry.SenderFunc(sender)}))
		must(engine.AddEndpoint(b.ctx, hookretry.EndpointConfig{URL: b.receiver.URL}))
		return 6 * events / measureSeconds(func() {
			for range events {
				must(engine.Publish(b.ctx, hookretry.Event{Type: "t"}))
				panicOnError(sim.Advance(b.ctx, engine, mock, 1001*time.Millisecond))
			}
			panicOnError(sim.Advance(b.ctx, engine, mock, 13*time.Hour))
		})
	})
	return rates[0] / rates[1]
}

func (b *bench) measureWithHangingEndpoints(kind string) float64 {
	sender := newHTTPSender()
	defer func() { panicOnError(sender.Close()) }()
	newMeasurement := func(hangingCount int) func() float64 {
		return func() (rate float64) {
			b.withEngine(kind, setup{tenants: 1}, func(o *engineSystem) {
				for i := range hangingCount {
					must(o.AddEndpoint(b.ctx, hookretry.EndpointConfig{ID: fmt.Sprint("hanging", i), Tenant: "hanging", URL: b.receiver.URL}))
				}
				must(o.PublishBatch(b.ctx, slices.Repeat([]hookretry.Event{{Tenant: "hanging", Type: "t"}}, 100)))
				o.grace = time.Millisecond
				rate = o.measureDrainRate(10_000, func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
					if !strings.HasPrefix(req.EndpointID, "hanging") {
						return sender.Send(ctx, req)
					}
					<-ctx.Done()
					return hookretry.Response{}, ctx.Err()
				})
			})
			return rate
		}
	}
	rates := b.measureMedians(newMeasurement(100), newMeasurement(0))
	return rates[0] / rates[1]
}

// measureSlotUtilization returns throughput as a share of slots ÷ latency, at the default Concurrency.
func (b *bench) measureSlotUtilization(kind string) (share float64) {
	const slots, latency = 1024, 200 * time.Millisecond
	const n = 20 * slots
	b.withEngine(kind, setup{tenants: 100}, func(o *engineSystem) {
		share = latency.Seconds() / slots * o.measureDrainRate(n, newSlowSender(latency, latency))
		requireCount("deliveries that succeeded", o.countDeliveries(true), n)
	})
	return share
}

// runSoakSuite publishes at the engine's own throughput, by bounding the number of pending deliveries,
// and prunes continuously.
func (b *bench) runSoakSuite() {
	const minutes, batchSize = 5, 100
	pendingSlots := make(chan struct{}, 5000)
	finishedPerMinute := make([]int, minutes+1)
	b.withEngine("postgres", setup{tenants: 100}, func(o *engineSystem) {
		start := time.Now()
		var mu sync.Mutex
		o.configure(hookretry.Config{Sender: hookretry.SenderFunc(sendNoOp), Retention: 20 * time.Second, Observer: hookretry.Observer{
			Finished: func(context.Context, hookretry.FinishedDelivery) {
				<-pendingSlots
				mu.Lock()
				defer mu.Unlock()
				finishedPerMinute[min(time.Since(start)/time.Minute, minutes)]++
			},
		}})
		defer o.start()()
		for time.Since(start) < minutes*time.Minute {
			for range batchSize {
				pendingSlots <- struct{}{}
			}
			o.publishBatch(0, batchSize)
		}
	})
	ratio := float64(finishedPerMinute[minutes-1]) / float64(finishedPerMinute[1])
	fmt.Printf("deliveries in each minute: %v; the last against the second: %.2f, %s\n", finishedPerMinute[:minutes], ratio, formatVerdict(ratio >= 0.8))
}
