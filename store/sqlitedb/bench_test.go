package sqlitedb

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// BenchmarkStorage reports the cost of a delivery in the store alone. "publish" appends, "drain" finishes
// a backlog, and "both" alternates, which keeps the queue short.
func BenchmarkStorage(b *testing.B) {
	for _, c := range []struct {
		work                           string
		eventsPerCommit, endpointCount int
	}{{"publish", 12, 1}, {"publish", 500, 1}, {"drain", 256, 1}, {"both", 12, 3}, {"both", 100, 1}} {
		for _, mode := range listModes() {
			b.Run(fmt.Sprintf("%s/events=%d/endpoints=%d/%s", c.work, c.eventsPerCommit, c.endpointCount, mode), func(b *testing.B) {
				w := newWorkload(b, openStore(b, newPath(b), mode), 10, c.endpointCount)
				deliveriesPerCommit := c.eventsPerCommit * c.endpointCount
				if c.work == "drain" {
					for range b.N/deliveriesPerCommit + 1 {
						w.publishEvents(c.eventsPerCommit)
					}
				}
				b.ReportAllocs()
				b.ResetTimer()
				for count := 0; count < b.N; count += deliveriesPerCommit {
					if c.work != "drain" {
						w.publishEvents(c.eventsPerCommit)
					}
					if c.work != "publish" {
						w.finishDeliveries(deliveriesPerCommit)
					}
				}
			})
		}
	}
}

// BenchmarkApplicationTransaction reports how long a write on another connection takes while two
// goroutines keep the store's writer busy. Run it with -benchtime 200x.
func BenchmarkApplicationTransaction(b *testing.B) {
	for _, mode := range listModes() {
		b.Run(string(mode), func(b *testing.B) {
			path := newPath(b)
			db := openApplicationDB(b, path)
			execScript(b, db, "CREATE TABLE orders (id)")
			s := openStore(b, path, mode)
			if mode == shared {
				db = s.connections.db
			}
			w := newWorkload(b, s, 10, 3)
			var stopped atomic.Bool
			var deliveryCount atomic.Int64
			var group sync.WaitGroup
			group.Go(func() {
				for !stopped.Load() {
					w.publishEvents(80)
				}
			})
			group.Go(func() {
				for !stopped.Load() {
					deliveryCount.Add(int64(w.finishDeliveries(256)))
				}
			})
			time.Sleep(time.Second)
			aloneRate := float64(deliveryCount.Swap(0))
			var durations []time.Duration
			for random := rand.New(rand.NewPCG(1, 2)); b.Loop(); {
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
				start := time.Now()
				execScript(b, db, "INSERT INTO orders VALUES (1)")
				durations = append(durations, time.Since(start))
			}
			stopped.Store(true)
			group.Wait()
			b.ReportMetric(aloneRate, "deliveries/s-alone")
			b.ReportMetric(float64(deliveryCount.Load())/b.Elapsed().Seconds(), "deliveries/s")
			b.ReportMetric(durations[0].Seconds()*1000, "first-ms")
			slices.Sort(durations)
			b.ReportMetric(durations[len(durations)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(durations[(len(durations)-1)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
