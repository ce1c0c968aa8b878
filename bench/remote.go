package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hookretry/hookretry/internal/pgtest"
)

// A "remote" database is PostgreSQL behind a proxy that adds remoteDelay to each round trip, with
// session settings that add 2 ms to each WAL flush.
const (
	remoteDelay          = time.Millisecond
	remoteCommitSettings = "&commit_delay=2000&commit_siblings=0"
)

// proxyProcess is a pgtest.Proxy in a child process, where the workload's goroutines cannot delay it.
type proxyProcess struct {
	url     string
	command *exec.Cmd
	stdin   io.WriteCloser
}

// startProxyProcess starts the proxy at a high priority. Without the privilege for that, nice prints a
// warning and the delay grows under CPU load; the proxy suite measures by how much.
func (b *bench) startProxyProcess(serverURL string) proxyProcess {
	command := exec.CommandContext(b.ctx, "nice", "-n", "-39", must(os.Executable()), "proxy-process")
	command.Env, command.Stderr = append(os.Environ(), "GOMAXPROCS=1"), os.Stderr
	stdin, stdout := must(command.StdinPipe()), must(command.StdoutPipe())
	panicOnError(command.Start())
	must(fmt.Fprintln(stdin, serverURL))
	return proxyProcess{readLine(stdout), command, stdin}
}

func (p proxyProcess) stop() {
	panicOnError(p.stdin.Close())
	panicOnError(p.command.Wait())
}

// runProxyProcess reads the server's URL from stdin, prints the proxy's URL, and serves until stdin closes.
func runProxyProcess() {
	proxy := must(pgtest.NewProxy(readLine(os.Stdin), remoteDelay))
	fmt.Println(proxy.URL)
	must(io.Copy(io.Discard, os.Stdin))
	panicOnError(proxy.Close())
}

func readLine(reader io.Reader) string {
	return strings.TrimSpace(must(bufio.NewReader(reader).ReadString('\n')))
}

// runProxySuite reports the latency that the proxy adds, and its CPU time.
func (b *bench) runProxySuite() {
	serverURL := must(b.pg.URL())
	proxy := b.startProxyProcess(serverURL)
	defer proxy.stop()
	fmt.Println("| load | added median, µs | added mean, µs | proxy CPU per round trip, µs |\n|---|--:|--:|--:|")
	for _, busyCount := range []int{0, runtime.NumCPU()} {
		// The additional Ps keep the busy loops from delaying the clients in the Go scheduler.
		previousProcs := runtime.GOMAXPROCS(busyCount + runtime.NumCPU())
		stopBusyLoops := startBusyLoops(busyCount)
		direct := b.measurePingLatencies(serverURL)
		initialCPU := readCPUMicroseconds(proxy.command.Process.Pid)
		proxied := b.measurePingLatencies(proxy.url)
		proxyCPU := readCPUMicroseconds(proxy.command.Process.Pid) - initialCPU
		stopBusyLoops()
		runtime.GOMAXPROCS(previousProcs)
		fmt.Printf("| %d busy threads | %.0f | %.0f | %.0f |\n", busyCount,
			computeQuantile(proxied, 0.5)-computeQuantile(direct, 0.5), computeMean(proxied)-computeMean(direct), proxyCPU/float64(len(proxied)))
	}
}

func startBusyLoops(count int) (stop func()) {
	var stopped atomic.Bool
	var group sync.WaitGroup
	for range count {
		group.Go(func() {
			for !stopped.Load() {
				continue
			}
		})
	}
	return func() {
		stopped.Store(true)
		group.Wait()
	}
}

// measurePingLatencies returns round-trip times in microseconds, from 8 concurrent connections.
func (b *bench) measurePingLatencies(url string) []float64 {
	latencies := make([][]float64, 8)
	runInParallel(len(latencies), len(latencies), func(i int) {
		conn := must(pgx.Connect(b.ctx, url))
		for range 500 {
			latencies[i] = append(latencies[i], 1e6*measureSeconds(func() { panicOnError(conn.Ping(b.ctx)) }))
		}
		panicOnError(conn.Close(b.ctx))
	})
	return slices.Concat(latencies...)
}

func computeMean(values []float64) (mean float64) {
	for _, value := range values {
		mean += value / float64(len(values))
	}
	return mean
}
