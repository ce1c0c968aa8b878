package main

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
)

// noisyTenant is one tenant's endpoints, and the backlog that they have when another tenant publishes.
type noisyTenant struct {
	name                      string
	endpointCount, eventCount int
	bodyBytes                 int
	hangs                     bool
}

// runIsolationSuite measures on real databases what the fairness tests show in simulated time.
func (b *bench) runIsolationSuite() {
	fmt.Println("| measurement | database | median | p99 | target | |\n|---|---|--:|--:|--:|---|")
	report := func(name, kind string, measure func() []float64) {
		if b.matchesFilter(name) {
			milliseconds := measure()
			p99 := computeQuantile(milliseconds, 0.99)
			fmt.Printf("| %s | %s | %.1f ms | %.1f ms | 100 ms | %s |\n", name, kind, computeQuantile(milliseconds, 0.5), p99, formatVerdict(p99 <= 100))
		}
	}
	for _, kind := range b.storeKinds {
		for _, noisy := range []noisyTenant{
			{"10,000 endpoints that hang", 10_000, 10, 1024, true},
			{"10,000 fast endpoints with a backlog", 10_000, 20, 1024, false},
			{"100 fast endpoints with 1 MiB bodies", 100, 200, 1 << 20, false},
		} {
			report("from publish to request, beside "+noisy.name, kind, func() []float64 { return b.measureStartDelays(kind, noisy) })
		}
		if kind == "sqlite" {
			report("the application's write during a drain", kind, b.measureApplicationWrites)
		}
	}
}

// samplingInterval and sampleCount make a measurement last about 4 seconds.
const samplingInterval, sampleCount = 20 * time.Millisecond, 150

func sampleMilliseconds(operation func()) (samples []float64) {
	for range sampleCount {
		time.Sleep(samplingInterval)
		samples = append(samples, 1000*measureSeconds(operation))
	}
	return samples
}

func (o *engineSystem) requireBacklogRemains() {
	if o.isIdle() {
		panic("the backlog was drained before the measurement ended")
	}
}

func (b *bench) measureStartDelays(kind string, noisy noisyTenant) (milliseconds []float64) {
	b.withEngine(kind, setup{tenants: 1}, func(o *engineSystem) {
		runInParallel(8, noisy.endpointCount, func(int) {
			must(o.AddEndpoint(b.ctx, hookretry.EndpointConfig{Tenant: "noisy", URL: b.receiver.URL}))
		})
		must(o.PublishBatch(b.ctx, slices.Repeat([]hookretry.Event{{Tenant: "noisy", Type: "t", Body: newJSONBody(noisy.bodyBytes)}}, noisy.eventCount)))
		arrived, sender := make(chan struct{}, 1), newHTTPSender()
		defer func() { panicOnError(sender.Close()) }()
		o.grace = time.Millisecond
		o.configure(hookretry.Config{Sender: hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
			if req.Tenant != "noisy" {
				arrived <- struct{}{}
			} else if noisy.hangs {
				<-ctx.Done()
				return hookretry.Response{}, ctx.Err()
			}
			return sender.Send(ctx, req)
		})})
		defer o.start()()
		milliseconds = sampleMilliseconds(func() {
			o.publish(0)
			b.waitForSignal(arrived)
		})
		o.requireBacklogRemains()
	})
	return milliseconds
}

func (b *bench) measureApplicationWrites() (milliseconds []float64) {
	b.withEngine("sqlite", setup{tenants: 100, sender: hookretry.SenderFunc(sendNoOp)}, func(o *engineSystem) {
		application := must(sql.Open("sqlite", o.db.address+"?_txlock=immediate&_pragma=busy_timeout(10000)"))
		defer func() { panicOnError(application.Close()) }()
		must(application.ExecContext(b.ctx, `CREATE TABLE orders (id INTEGER PRIMARY KEY)`))
		publishBacklog(o, 250_000)
		defer o.start()()
		milliseconds = sampleMilliseconds(func() { must(application.ExecContext(b.ctx, `INSERT INTO orders DEFAULT VALUES`)) })
		o.requireBacklogRemains()
	})
	return milliseconds
}
