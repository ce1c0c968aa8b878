package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/fakeclock"
	"github.com/hookretry/hookretry/policycheck"
	"github.com/hookretry/hookretry/policyfile"
)

const million = 1_000_000

// measureGrowth compares a preloaded database with an empty one, in alternating runs.
func (b *bench) measureGrowth(kind string) {
	preloadEndpoint := hookretry.EndpointConfig{Tenant: "preload", URL: b.receiver.URL}
	publish := func(o *engineSystem, n int, body []byte) {
		for range n / 1000 {
			must(o.PublishBatch(b.ctx, slices.Repeat([]hookretry.Event{{Tenant: "preload", Type: "t", Body: body}}, 1000)))
		}
	}
	b.compareWithEmptyDatabase("a million not yet due", kind, func(o *engineSystem) {
		o.configure(hookretry.Config{Policy: hookretry.Policy{Schedule: hookretry.Schedule{24 * time.Hour}}})
		named := preloadEndpoint
		named.ID = "preload"
		must(o.AddEndpoint(b.ctx, named))
		publish(o, million, o.body)
	}, func(preloaded, empty *engineSystem) {
		b.reportPeakMemory("peak memory of Run with a backlog of a million", preloaded.db, 100)
		must(empty.AddEndpoint(b.ctx, hookretry.EndpointConfig{ID: "preload", URL: b.receiver.URL}))
		b.reportCostRatio("a disable with a million pending", preloaded, empty, func(o *engineSystem) float64 {
			return measureMedianSeconds(func() {
				panicOnError(o.Enable(b.ctx, "preload"))
				panicOnError(o.Disable(b.ctx, "preload"))
			})
		})
	})
	b.compareWithEmptyDatabase("a million finished", kind, func(o *engineSystem) {
		for range 100 {
			must(o.AddEndpoint(b.ctx, preloadEndpoint))
		}
		publish(o, million/100, nil)
		sent := newCountingSender(sendNoOp, million)
		o.configure(hookretry.Config{Sender: sent})
		b.timeDrain(sent, o)
	}, nil)
	b.compareWithEmptyDatabase("100,000 idle endpoints", kind, func(o *engineSystem) {
		runInParallel(4, 100_000, func(int) { must(o.AddEndpoint(b.ctx, preloadEndpoint)) })
	}, nil)
}

func (b *bench) compareWithEmptyDatabase(preloadName, kind string, load func(*engineSystem), measureMore func(preloaded, empty *engineSystem)) {
	if !b.matchesFilter(preloadName) {
		return
	}
	b.withEngine(kind, setup{tenants: 100}, func(preloaded *engineSystem) {
		load(preloaded)
		b.withEngine(kind, setup{tenants: 100}, func(empty *engineSystem) {
			b.reportCostRatio("a drain beside "+preloadName, preloaded, empty, func(o *engineSystem) float64 { return 1 / o.measureDrainRate(10_000, sendNoOp) })
			b.reportCostRatio("an idle Tick beside "+preloadName, preloaded, empty, func(o *engineSystem) float64 { return measureMedianSeconds(func() { must(o.Tick(b.ctx)) }) })
			b.reportCostRatio("a Publish beside "+preloadName, preloaded, empty, func(o *engineSystem) float64 { return measureMedianSeconds(func() { o.publish(0) }) })
			b.reportCostRatio("pages of the log beside "+preloadName, preloaded, empty, func(o *engineSystem) float64 { return measureMedianSeconds(o.readListings) })
			if measureMore != nil {
				measureMore(preloaded, empty)
			}
		})
	})
}

// readListings reads one page of each listing, for all tenants and for one.
func (o *engineSystem) readListings() {
	for _, view := range []hookretry.API{o.API, o.Tenant(formatTenantName(0))} {
		for _, status := range []hookretry.Status{"", hookretry.StatusPending, hookretry.StatusSucceeded, hookretry.StatusFailed} {
			must(view.ListDeliveries(o.ctx, hookretry.DeliveryFilter{Status: status}))
		}
		must(view.ListEvents(o.ctx, hookretry.EventFilter{}))
		must(view.ListEndpoints(o.ctx, hookretry.EndpointFilter{}))
		must(view.ListAudit(o.ctx, hookretry.AuditFilter{}))
	}
}

// measureMedianSeconds returns the median duration of up to 100 calls within one second.
func measureMedianSeconds(call func()) float64 {
	var durations []float64
	for start := time.Now(); len(durations) < 100 && time.Since(start) < time.Second; {
		durations = append(durations, measureSeconds(call))
	}
	return computeQuantile(durations, 0.5)
}

func (b *bench) reportCostRatio(name string, preloaded, empty *engineSystem, measure func(*engineSystem) float64) {
	m := b.measureMedians(func() float64 { return measure(preloaded) }, func() float64 { return measure(empty) })
	fmt.Printf("| cost of %s | %s | %.2fx | ≤ 1.5x | %s |\n", name, preloaded.db.kind, m[0]/m[1], formatVerdict(m[0]/m[1] <= 1.5))
}

func (b *bench) measureLargeBodyMemory(kind string) {
	if name := "peak memory of Run with 1 MiB bodies"; b.matchesFilter(name) {
		b.withEngine(kind, setup{tenants: 1, endpointsPerTenant: 100, body: newJSONBody(1 << 20)}, func(o *engineSystem) {
			for range 100 {
				o.publish(0)
			}
			b.reportPeakMemory(name, o.db, 256)
		})
	}
}

// reportPeakMemory runs runMemoryWorkload in a child process, and reports its peak resident memory
// (VmHWM).
func (b *bench) reportPeakMemory(name string, db database, mebibytes int) {
	var peak int
	elapsedSeconds := measureSeconds(func() {
		status := must(exec.CommandContext(b.ctx, must(os.Executable()), "memory-workload", db.kind, db.address).Output())
		peak = must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindSubmatch(status)[1]))) >> 10
	})
	fmt.Printf("| %s | %s | %d MiB in %.0f s | < %d MiB | %s |\n", name, db.kind, peak, elapsedSeconds, mebibytes, formatVerdict(peak < mebibytes))
}

// monthPolicyFile has a scenario of a million deliveries to 1,000 endpoints over 30 days.
const monthPolicyFile = `
scenarios:
  - name: month
    duration: 30d
    endpoints: 1000
    traffic: {per_hour: 1.38889, random: true}
    receiver: {failure_rate: 5%}
    expect:
      delivered: {min: 995000, max: 1005000}
`

// runMemoryWorkload runs an engine on a database for 5 seconds, or checks monthPolicyFile.
func (b *bench) runMemoryWorkload(kind, address string) {
	if kind == "memory" {
		report := must(policycheck.Check(b.ctx, must(policyfile.Parse("month.yaml", []byte(monthPolicyFile))), nil))
		if !report.OK {
			panic(report.String())
		}
	} else {
		o := &engineSystem{bench: b, store: b.openStore(database{kind: kind, address: address})}
		o.configure(hookretry.Config{Sender: newHTTPSender(), Clock: fakeclock.New(time.Now().Add(25 * time.Hour))})
		stop := o.start()
		time.Sleep(5 * time.Second)
		stop()
	}
	must(os.Stdout.Write(must(os.ReadFile("/proc/self/status"))))
}
