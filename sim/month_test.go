package sim_test

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/sim"
)

// BenchmarkMonth simulates a million deliveries to 1,000 endpoints over 30 days.
func BenchmarkMonth(b *testing.B) { simulateMonth(b, 0) }

func BenchmarkMonthWithRetention(b *testing.B) { simulateMonth(b, 24*time.Hour) }

func simulateMonth(b *testing.B, retention time.Duration) {
	for b.Loop() {
		w := Must(sim.New(sim.Config{Engine: hookretry.Config{Retention: retention}}))
		for i := range 1000 {
			tenant := "tenant-" + strconv.Itoa(i)
			w.AddEndpoint(hookretry.EndpointConfig{Tenant: tenant}, sim.Flaky(0.05, nil))
			w.AddTraffic(sim.Traffic{Event: hookretry.Event{Tenant: tenant}, PerHour: 1000.0 / 720, For: 720 * time.Hour, Random: true})
		}
		RequireNoError(b, w.RunUntilIdle(b.Context()))
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		b.ReportMetric(float64(memory.HeapAlloc>>20), "live-MiB")
		b.ReportMetric(float64(memory.Sys>>20), "total-MiB")
		b.ReportMetric(float64(w.Summary().Delivered), "deliveries")
	}
}
