package main

import (
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hookretry/hookretry"
)

// runDeployedSuite measures what a service does in production.
func (b *bench) runDeployedSuite() {
	sender := newHTTPSender()
	defer func() { panicOnError(sender.Close()) }()
	sustained := newSustainedWorkload(b, sender.Send)
	slowSender := newSlowSender(10*time.Millisecond, 70*time.Millisecond)
	b.runComparisons([]comparisonRow{
		{"remote: 20 callers insert a row and publish in one transaction", map[string]float64{"remote": 1}, b.measureTransactionRate, false},
		{"remote: drain with receivers of 10 to 70 ms, 2,000 slots", map[string]float64{"remote": 2}, b.newDrainMeasurement(setup{tenants: 100, slots: riverSlots}, slowSender, 20_000), false},
		{"sustained: 24 callers publish while Run sends, 3 endpoints an event", newTargets(4, 3), sustained.measureRate, false},
		{"PostgreSQL CPU per delivery, in µs", map[string]float64{"postgres": 3}, sustained.newCostMeasurement(b.readServerCPUMicroseconds), true},
		{"WAL bytes per delivery", map[string]float64{"postgres": 6}, sustained.newCostMeasurement(b.readWALPosition), true},
		{"drain over signed HTTP, skewed tenants", newTargets(2, 2), b.newDrainMeasurement(setup{tenants: 100, skewed: true}, sender.Send, 15_000), false},
		{"Publish from 24 callers", newTargets(5, 3), newPublishMeasurement(24, 7200), false},
		{"PublishBatch of 1,000", newTargets(2, 2), measureBatchPublish, false},
	})
	b.reportRoundTrips()
}

// runVariantsSuite varies the number of engines, the transport and the body size. It has no targets.
func (b *bench) runVariantsSuite() {
	sender := newHTTPSender()
	defer func() { panicOnError(sender.Close()) }()
	bothStores := newTargets(noTarget, noTarget)
	var rows []comparisonRow
	for _, engineCount := range []int{1, 2, 4} {
		rows = append(rows, comparisonRow{
			fmt.Sprintf("drain over signed HTTP, engines: %d", engineCount), map[string]float64{"postgres": noTarget},
			b.newReplicatedDrainMeasurement(engineCount, setup{tenants: 100}, sender.Send, 12_000), false,
		})
	}
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2"} {
		rows = append(rows, comparisonRow{"drain over TLS, " + protocol, bothStores, func(t trial) float64 {
			// Each trial has its own connections, so that both systems pay for their handshakes.
			// River has 250 workers, because 2,000 spend most of the trial on handshakes.
			server, tlsSender := b.receiver.startTLSReceiver(protocol == "HTTP/2")
			defer server.Close()
			defer func() { panicOnError(tlsSender.Close()) }()
			return b.newDrainMeasurement(setup{tenants: 100, url: server.URL, riverWorkers: 250}, tlsSender.Send, 8000)(t)
		}, false})
	}
	b.runComparisons(append(rows,
		comparisonRow{"sustained, bodies of 100 B", bothStores, sustainedWorkload{b, setup{tenants: 100, body: newJSONBody(100)}, sender.Send, 3600, false}.measureRate, false},
		comparisonRow{"sustained, bodies of 256 KiB", bothStores, sustainedWorkload{b, setup{tenants: 100, body: newJSONBody(256 << 10)}, sender.Send, 192, false}.measureRate, false},
	))
}

// measureTransactionRate returns the transactions per second of an application that inserts an order
// and publishes its event. Both systems use the application's pool, which has a connection per caller
// and four more.
func (b *bench) measureTransactionRate(t trial) float64 {
	const callerCount, warmUpCount, n = 20, 100, 1500
	pool := must(pgxpool.New(b.ctx, fmt.Sprint(t.db.address, "&pool_max_conns=", callerCount+4)))
	defer pool.Close()
	must(pool.Exec(b.ctx, `CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, amount int NOT NULL)`))
	s := t.openSystem(setup{tenants: 100, pool: pool, publishOnly: true})
	defer s.close()
	insertOrder := func(i int) {
		panicOnError(pgx.BeginFunc(b.ctx, pool, func(tx pgx.Tx) error {
			must(tx.Exec(b.ctx, `INSERT INTO orders (amount) VALUES ($1)`, i))
			s.publishInTx(tx, i)
			return nil
		}))
	}
	runInParallel(callerCount, warmUpCount, insertOrder)
	elapsedSeconds := measureSeconds(func() { runInParallel(callerCount, n, insertOrder) })

	var orderCount int
	panicOnError(pool.QueryRow(b.ctx, `SELECT count(*) FROM orders`).Scan(&orderCount))
	requireCount("orders", orderCount, warmUpCount+n)
	requireCount("pending deliveries", s.countDeliveries(false), warmUpCount+n)
	return n / elapsedSeconds
}

// sustainedWorkload has 24 callers publish eventCount events while the system sends them.
type sustainedWorkload struct {
	bench      *bench
	setup      setup
	send       hookretry.SenderFunc
	eventCount int
	bare       bool // runBareLoop replaces the engine
}

func newSustainedWorkload(b *bench, send hookretry.SenderFunc) sustainedWorkload {
	return sustainedWorkload{bench: b, setup: setup{tenants: 100, endpointsPerTenant: 3}, send: send, eventCount: 6000}
}

// measurePerDelivery returns the increase of readCounter per delivery, from the first publish until
// the last result is stored.
func (w sustainedWorkload) measurePerDelivery(t trial, readCounter func() float64) float64 {
	deliveryCount := w.eventCount * w.setup.getEndpointsPerTenant()
	sent := newCountingSender(w.send, deliveryCount)
	w.setup.sender = sent
	s := t.openSystem(w.setup)
	defer s.close()
	stop, publishAll := func() {}, func() { runInParallel(24, w.eventCount, s.publish) }
	if engine, isEngine := s.(*engineSystem); isEngine && w.bare {
		publishAll = func() { engine.runBareLoop(w.eventCount) }
	} else {
		stop = s.start()
	}
	initialValue := readCounter()
	publishAll()
	w.bench.waitForResults(s, sent)
	increase := readCounter() - initialValue
	stop()
	sent.requireExpectedCount()
	requireCount("deliveries that succeeded", s.countDeliveries(true), deliveryCount)
	return increase / float64(deliveryCount)
}

// measureRate returns deliveries per second.
func (w sustainedWorkload) measureRate(t trial) float64 {
	start := time.Now()
	return 1 / w.measurePerDelivery(t, func() float64 { return time.Since(start).Seconds() })
}

func (w sustainedWorkload) newCostMeasurement(readCounter func() float64) func(trial) float64 {
	return func(t trial) float64 { return w.measurePerDelivery(t, readCounter) }
}
