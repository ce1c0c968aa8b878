// Command bench measures hookretry: against River, against its performance targets, and per API call.
//
//	go run . [-runs 3] [-db sqlite,postgres] [-only regexp] [-solo] [-cpuprofile file] [suite]
//
// The suites are:
//
//	deployed  against River: in transactions, on a remote database, and publishing while sending
//	river     against River: draining and publishing, each alone
//	bare      against River: the writes and requests of some deployed rows, with no engine
//	variants  against River: several engines, TLS and body sizes
//	limits    slot utilization, memory and growth
//	pages     each page of deliveries beside -rows other rows
//	isolation one tenant's latency beside another's load, and the application's beside a drain
//	calls     each API call
//	soak      five minutes of load with pruning
//	proxy     the accuracy and the CPU cost of the proxy that "remote" rows use
//
// A profile never includes River or the proxy. The preloading of a backlog has the label phase=setup,
// so "go tool pprof -tagignore phase=setup" excludes it.
//
// It needs Linux, a C compiler for River's SQLite driver, and a PostgreSQL as the tests do, on this
// host and with a superuser. All load goes to loopback.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/hookretry/hookretry/internal/pgtest"
)

// bench holds the options and shared resources of one invocation.
type bench struct {
	ctx           context.Context
	runs          int
	storeKinds    []string
	nameFilter    *regexp.Regexp
	otherRowCount int
	skipRiver     bool
	pg            pgtest.Server
	receiver      *receiver
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	b := &bench{ctx: ctx, nameFilter: regexp.MustCompile("")}
	flag.IntVar(&b.runs, "runs", 3, "runs per measurement; the median is reported")
	flag.Func("only", "measure only the rows whose name matches this regular expression", func(pattern string) (err error) {
		b.nameFilter, err = regexp.Compile(pattern)
		return err
	})
	flag.IntVar(&b.otherRowCount, "rows", million, "the number of other rows in the pages suite")
	flag.BoolVar(&b.skipRiver, "solo", false, "skip River")
	storeKinds := flag.String("db", "sqlite,postgres", "the databases")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file; implies -solo")
	flag.Parse()
	b.storeKinds = strings.Split(*storeKinds, ",")
	switch flag.Arg(0) { // the child processes
	case "memory-workload":
		b.runMemoryWorkload(flag.Arg(1), flag.Arg(2))
		return
	case "proxy-process":
		runProxyProcess()
		return
	}

	suites := map[string]func(){
		"deployed": b.runDeployedSuite, "river": b.runRiverSuite, "variants": b.runVariantsSuite, "limits": b.runLimitsSuite,
		"pages": b.runPagesSuite, "bare": b.runBareSuite,
		"isolation": b.runIsolationSuite, "calls": b.runCallsSuite, "soak": b.runSoakSuite, "proxy": b.runProxySuite,
	}
	suite, ok := suites[cmp.Or(flag.Arg(0), "deployed")]
	if !ok || flag.NArg() > 1 {
		log.Fatalf("invalid arguments %q: expected flags, then one of the suites %q", flag.Args(), slices.Sorted(maps.Keys(suites)))
	}
	if *profile != "" {
		b.skipRiver = true
		panicOnError(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	defer func() { panicOnError(b.pg.Stop()) }()
	b.receiver = newReceiver()
	defer b.receiver.Close()
	fmt.Printf("%s, %d cores, medians of %d runs\n\n", runtime.Version(), runtime.NumCPU(), b.runs)
	suite()
}

func (b *bench) matchesFilter(name string) bool { return b.nameFilter.MatchString(name) }

// measureMedians runs measures in alternation, b.runs times each, and returns the median of each.
func (b *bench) measureMedians(measures ...func() float64) []float64 {
	results := make([][]float64, len(measures))
	for range b.runs {
		for i, measure := range measures {
			runtime.GC()
			results[i] = append(results[i], measure())
		}
	}
	medians := make([]float64, len(measures))
	for i := range results {
		medians[i] = computeQuantile(results[i], 0.5)
	}
	return medians
}

func computeQuantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

func measureSeconds(f func()) float64 {
	start := time.Now()
	f()
	return time.Since(start).Seconds()
}

func formatVerdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// panicOnError panics instead of exiting, so that deferred calls remove the databases.
func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func requireCount(label string, actual, expected int) {
	if actual != expected {
		panic(fmt.Sprintf("%s: got %d, expected %d", label, actual, expected))
	}
}
