package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hookretry/hookretry"
)

// system is hookretry or River.
type system interface {
	publish(i int)                // event i, to every endpoint of its tenant
	publishInTx(tx pgx.Tx, i int) // the same, in a transaction from setup.pool
	publishBatch(from, n int)
	start() (stop func())
	isIdle() bool                       // every result is stored
	countDeliveries(succeeded bool) int // succeeded deliveries, or else pending ones
	close()
}

type setup struct {
	tenants            int
	endpointsPerTenant int           // 1 if zero
	retries            bool          // a failure is due again at a random time within retryWindow
	skewed             bool          // the first tenant gets 90% of the events
	publishOnly        bool          // start is never called
	replica            bool          // another system has already added the endpoints to this database
	slots              int           // hookretry's Concurrency, or its default if zero
	riverWorkers       int           // River's MaxWorkers, or riverSlots if zero
	pool               *pgxpool.Pool // the application's pool; if nil, each system opens its own
	url                string        // the receiver's URL if empty
	sender             hookretry.Sender
	body               []byte // 1 KiB if nil
}

func (s setup) getEndpointsPerTenant() int { return max(s.endpointsPerTenant, 1) }

// selectTenant returns the tenant of event i.
func (s setup) selectTenant(i int) string {
	switch {
	case !s.skewed:
		return formatTenantName(i % s.tenants)
	case i%10 != 0:
		return formatTenantName(0)
	}
	return formatTenantName(1 + i/10%(s.tenants-1))
}

const retryWindow = 500 * time.Millisecond

// trial is one run of one system, on a database that is initially empty.
type trial struct {
	db        database
	newSystem func(database, setup) system
}

func (t trial) openSystem(s setup) system {
	if s.body == nil {
		s.body = newJSONBody(1024)
	}
	return t.newSystem(t.db, s)
}

type comparisonRow struct {
	name          string
	targets       map[string]float64  // by the store kinds that the row runs on
	measure       func(trial) float64 // a rate, or a cost if lowerIsBetter
	lowerIsBetter bool
}

// noTarget is the target of a row that is only reported.
const noTarget = 0

func newTargets(sqlite, postgres float64) map[string]float64 {
	return map[string]float64{"sqlite": sqlite, "postgres": postgres}
}

func (b *bench) runRiverSuite() {
	sender := newHTTPSender()
	defer func() { panicOnError(sender.Close()) }()
	const n = 30_000
	b.runComparisons([]comparisonRow{
		{"drain over signed HTTP, 100 endpoints", newTargets(2, 2), b.newDrainMeasurement(setup{tenants: 100}, sender.Send, n), false},
		{"drain with a no-op sender", newTargets(2, 3), b.newDrainMeasurement(setup{tenants: 100}, sendNoOp, n), false},
		{"drain when half of the attempts fail", newTargets(2, 2), b.newDrainMeasurement(setup{tenants: 100, retries: true}, failFirstAttempt, n), false},
		{"drain over signed HTTP, 1 endpoint", newTargets(1.5, 1.5), b.newDrainMeasurement(setup{tenants: 1}, sender.Send, n), false},
		{"drain over signed HTTP, 10,000 endpoints", newTargets(1.5, 1.5), b.newDrainMeasurement(setup{tenants: 10_000}, sender.Send, n), false},
		{"Publish from 1 caller", newTargets(1.5, 1.5), newPublishMeasurement(1, 2000), false},
		{"Publish from 32 callers", newTargets(5, 3), newPublishMeasurement(32, 9600), false},
		{"PublishBatch of 1,000", newTargets(2, 2), measureBatchPublish, false},
		{"one event to 100 endpoints", newTargets(5, 5), measureFanOut, false},
		{"p99 from publish to request when idle, in µs", newTargets(2, 2), b.newLatencyMeasurement(sender), true},
	})
}

func (b *bench) runComparisons(rows []comparisonRow) {
	fmt.Println("| work | database | hookretry | River | ratio | target | |\n|---|---|--:|--:|--:|--:|---|")
	for _, r := range rows {
		for _, kind := range b.listStoreKinds() {
			if _, applies := r.targets[kind]; applies && b.matchesFilter(r.name) {
				b.compareWithRiver(kind, r)
			}
		}
	}
}

func (b *bench) compareWithRiver(kind string, r comparisonRow) {
	bindFactory := func(newSystem func(database, setup) system) func() float64 {
		return func() float64 {
			db := b.newDatabase(kind)
			defer db.drop()
			return r.measure(trial{db, newSystem})
		}
	}
	measureEngine := bindFactory(func(db database, s setup) system { return b.newEngineSystem(db, s) })
	if b.skipRiver {
		fmt.Printf("| %s | %s | %.0f |\n", r.name, kind, b.measureMedians(measureEngine)[0])
		return
	}
	m := b.measureMedians(measureEngine, bindFactory(b.newRiver))
	ratio := m[0] / m[1]
	if r.lowerIsBetter {
		ratio = 1 / ratio
	}
	verdict := "|"
	if target := r.targets[kind]; target != noTarget {
		verdict = fmt.Sprintf("%gx | %s", target, formatVerdict(ratio >= target))
	}
	fmt.Printf("| %s | %s | %.0f | %.0f | %.2fx | %s |\n", r.name, kind, m[0], m[1], ratio, verdict)
}

func publishBacklog(s system, n int) {
	for from := 0; from < n; from += 1000 {
		s.publishBatch(from, min(1000, n-from))
	}
}

// preloadBacklog is publishBacklog with the profiler label phase=setup.
func (b *bench) preloadBacklog(s system, n int) {
	pprof.Do(b.ctx, pprof.Labels("phase", "setup"), func(context.Context) { publishBacklog(s, n) })
}

// newDrainMeasurement times a backlog of n deliveries from the start of the workers until the last
// result is stored.
func (b *bench) newDrainMeasurement(s setup, send hookretry.SenderFunc, n int) func(trial) float64 {
	return b.newReplicatedDrainMeasurement(1, s, send, n)
}

// newReplicatedDrainMeasurement drains with engineCount systems, each with its own pool.
func (b *bench) newReplicatedDrainMeasurement(engineCount int, s setup, send hookretry.SenderFunc, n int) func(trial) float64 {
	return func(t trial) float64 {
		sent := newCountingSender(send, n)
		systems := make([]system, engineCount)
		for i := range systems {
			s.sender, s.replica = sent, i > 0
			systems[i] = t.openSystem(s)
			defer systems[i].close()
		}
		b.preloadBacklog(systems[0], n)
		rate := float64(n) / b.timeDrain(sent, systems...)
		requireCount("deliveries that succeeded", systems[0].countDeliveries(true), n)
		return rate
	}
}

// timeDrain runs systems, which share a database, until it has no pending delivery.
func (b *bench) timeDrain(sent *countingSender, systems ...system) float64 {
	stops := make([]func(), len(systems))
	elapsedSeconds := measureSeconds(func() {
		for i, s := range systems {
			stops[i] = s.start()
		}
		b.waitForResults(systems[0], sent)
	})
	for _, stop := range stops {
		stop()
	}
	sent.requireExpectedCount()
	return elapsedSeconds
}

// waitForResults waits until every expected request has succeeded and its result is stored.
func (b *bench) waitForResults(s system, sent *countingSender) {
	b.waitForSignal(sent.reached)
	for !s.isIdle() {
		time.Sleep(time.Millisecond)
	}
}

func (b *bench) waitForSignal(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(5 * time.Minute):
		panic("the workload did not finish within 5 minutes")
	case <-b.ctx.Done():
		panic(b.ctx.Err())
	}
}

func timePublishing(t trial, s setup, deliveries int, publish func(system)) float64 {
	s.publishOnly, s.sender = true, hookretry.SenderFunc(sendNoOp)
	sys := t.openSystem(s)
	defer sys.close()
	elapsedSeconds := measureSeconds(func() { publish(sys) })
	requireCount("pending deliveries", sys.countDeliveries(false), deliveries)
	return float64(deliveries) / elapsedSeconds
}

func newPublishMeasurement(callers, n int) func(trial) float64 {
	return func(t trial) float64 {
		return timePublishing(t, setup{tenants: 100}, n, func(s system) { runInParallel(callers, n, s.publish) })
	}
}

func measureBatchPublish(t trial) float64 {
	return timePublishing(t, setup{tenants: 100}, 30_000, func(s system) { publishBacklog(s, 30_000) })
}

func measureFanOut(t trial) float64 {
	return timePublishing(t, setup{tenants: 1, endpointsPerTenant: 100}, 300*100, func(s system) {
		for range 300 {
			s.publishBatch(0, 1)
		}
	})
}

func (b *bench) newLatencyMeasurement(sender hookretry.Sender) func(trial) float64 {
	return func(t trial) float64 {
		s := t.openSystem(setup{tenants: 100, sender: sender})
		defer s.close()
		defer s.start()()
		arrived := make(chan struct{}, 1)
		b.receiver.arrived.Store(new(func() { arrived <- struct{}{} }))
		defer b.receiver.arrived.Store(nil)
		const warmUpCount = 20
		latencies := make([]float64, warmUpCount+300)
		for i := range latencies {
			time.Sleep(3*time.Millisecond + rand.N(10*time.Millisecond))
			latencies[i] = 1e6 * measureSeconds(func() {
				s.publish(i)
				b.waitForSignal(arrived)
			})
		}
		return computeQuantile(latencies[warmUpCount:], 0.99)
	}
}
