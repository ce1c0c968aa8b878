//go:build unix

package crashtest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/signature"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

// fixture is a database with the endpoints "healthy" and "failing", and the HTTP receiver of both.
type fixture struct {
	*testing.T
	engine       *hookretry.Engine // For API calls only; the child processes deliver.
	address      string
	timeout      time.Duration
	processCount int
	accepted     []string

	mu               sync.Mutex
	requests         map[string][]string // the delivery ids received for "/endpoint event"
	onHealthyRequest func()
}

func newFixture(t *testing.T, db Database) *fixture {
	f := &fixture{T: t, address: db.Address, timeout: time.Second, requests: map[string][]string{}}
	f.engine = Must(hookretry.New(hookretry.Config{Store: db.Open(), Policies: createPolicies(f.timeout)}))
	receiver := httptest.NewServer(signature.Verifier{Secrets: []string{"secret"}}.Middleware(f))
	t.Cleanup(receiver.Close)
	for _, id := range []string{"healthy", "failing"} {
		Must(f.engine.AddEndpoint(t.Context(), hookretry.EndpointConfig{ID: id, Policy: id, URL: receiver.URL + "/" + id, Secret: "secret", EventTypes: []string{"t", id}}))
	}
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := r.URL.Path + " " + string(Must(io.ReadAll(r.Body)))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests[key] = append(f.requests[key], r.Header.Get(signature.DeliveryHeader("")))
	if r.URL.Path == "/failing" {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else if f.onHealthyRequest != nil {
		f.onHealthyRequest()
		f.onHealthyRequest = nil
	}
}

type process struct {
	*exec.Cmd
	f   *fixture
	in  io.Writer
	out *bufio.Scanner
}

func (f *fixture) startProcess() *process {
	f.processCount++
	p := &process{Cmd: exec.CommandContext(f.Context(), os.Args[0]), f: f}
	p.Env = append(os.Environ(), "CRASHTEST_DB="+f.address, fmt.Sprint("CRASHTEST_NAME=", f.processCount), fmt.Sprint("CRASHTEST_TIMEOUT=", f.timeout))
	p.Stderr, p.in, p.out = os.Stderr, Must(p.StdinPipe()), bufio.NewScanner(Must(p.StdoutPipe()))
	RequireNoError(f, p.Start())
	f.Cleanup(func() { _ = p.Wait() })
	p.waitForLines("ready", 1)
	return p
}

func (p *process) sendCommand(command string) *process {
	Must(fmt.Fprintln(p.in, command))
	return p
}

// waitForLines reads stdout until n lines have started with prefix, or until EOF if n is negative.
func (p *process) waitForLines(prefix string, n int) {
	for n != 0 && p.out.Scan() {
		first, id, _ := strings.Cut(p.out.Text(), " ")
		if first == "accepted" {
			p.f.accepted = append(p.f.accepted, id)
		}
		if first == prefix {
			n--
		}
	}
	RequireEqual(p.f, "the process ended early", n > 0, false)
}

func (p *process) stopWithSignal(signal os.Signal) error {
	RequireNoError(p.f, p.Process.Signal(signal))
	p.waitForLines("", -1)
	return p.Wait()
}

func (f *fixture) waitUntilIdle() {
	RequireNoError(f, backoff.Retry(func() error {
		stats, err := f.engine.Stats(f.Context())
		if stats.Pending > 0 {
			return fmt.Errorf("deliveries are still pending: %+v", stats)
		}
		return err
	}, backoff.WithMaxRetries(backoff.NewConstantBackOff(50*time.Millisecond), 2400)))
}

// enableFailingEndpoint enables the endpoint only if it is disabled, so that each Enable follows
// a streak of disableAfter.
func (f *fixture) enableFailingEndpoint() {
	if ep, err := f.engine.Endpoint(f.Context(), "failing"); err == nil && !ep.Enabled {
		RequireNoError(f, f.engine.Enable(f.Context(), "failing"))
	}
}

// stopAndVerify waits until no delivery is pending, stops the running processes, and compares the
// received requests with the stored records.
func (f *fixture) stopAndVerify(running ...*process) {
	f.waitUntilIdle()
	for _, p := range running {
		RequireNoError(f, p.stopWithSignal(syscall.SIGTERM))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	ctx, repeats := f.Context(), 0
	for _, id := range f.accepted {
		RequireEqual(f, "the accepted event "+id+" arrived", len(f.requests["/healthy "+id]) > 0, true)
		repeats += len(f.requests["/healthy "+id]) - 1
	}
	for key, ids := range f.requests {
		RequireEqual(f, "the ids of "+key, len(slices.Compact(slices.Clone(ids))), 1)
	}
	RequireEqual(f, "failures of the healthy endpoint", Must(f.engine.CountDeliveries(ctx, hookretry.DeliveryFilter{EndpointID: "healthy", Status: hookretry.StatusFailed})), 0)

	exhausted, disables, disabled := 0, 0, false
	for d, err := range f.engine.Deliveries(ctx, hookretry.DeliveryFilter{EndpointID: "failing", Limit: 1000}) {
		if RequireNoError(f, err); d.Reason == hookretry.ReasonExhausted {
			exhausted++
		}
	}
	audit := Must(f.engine.ListAudit(ctx, hookretry.AuditFilter{Limit: 1000})).Items
	for _, a := range slices.Backward(audit) {
		if disabled = !disabled; disabled {
			disables++
			RequireEqual(f, "an audit entry", []any{a.Action, a.Streak}, []any{hookretry.ActionDisabled, disableAfter})
		}
	}
	failing := Must(f.engine.Endpoint(ctx, "failing"))
	RequireEqual(f, "Endpoint.Enabled", failing.Enabled, !disabled)
	RequireEqual(f, "exhausted deliveries", exhausted, disables*disableAfter+failing.Streak%disableAfter)
	f.Logf("%d processes, %d events accepted, %d repeats, %d disables", f.processCount, len(f.accepted), repeats, disables)
}

func TestKilledProcessesLoseNoEvent(t *testing.T) {
	for _, kind := range []string{"sqlite", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f, random := newFixture(t, NewDatabase(t, &server, kind)), rand.New(rand.NewPCG(1, 2))
			for range *rounds {
				p := f.startProcess().sendCommand("publish")
				p.waitForLines("accepted", 1+random.IntN(140))
				RequireErrorContains(t, p.stopWithSignal(syscall.SIGKILL), "killed")
				f.enableFailingEndpoint()
			}
			f.stopAndVerify(f.startProcess())
		})
	}
}

func TestRunRecoversFromPostgreSQLCrashesAndDisconnects(t *testing.T) {
	t.Parallel()
	cluster, err := pgtest.NewCluster()
	pgtest.Require(t, err)
	t.Cleanup(func() { RequireNoError(t, cluster.Remove()) })
	f := newFixture(t, Database{Address: cluster.URL, Open: func() store.Store { return CloseOnCleanup(t, Must(postgres.Open(t.Context(), cluster.URL))) }})
	p := f.startProcess()
	for round := range min(*rounds, 20) {
		if p.sendCommand("publish").waitForLines("accepted", 50); round%2 == 0 {
			RequireNoError(t, errors.Join(cluster.Crash(), cluster.Start()))
		} else {
			RequireNoError(t, pgtest.Exec(t.Context(), cluster.URL, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'"))
		}
		p.waitForLines("accepted", 100)
	}
	f.stopAndVerify(p)
}

func TestSuspendedEngineIsTakenOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t, NewDatabase(t, &server, "postgres"))
	p, frozen := f.startProcess(), make(chan error)
	p.sendCommand("publish").waitForLines("accepted", 150)
	f.mu.Lock()
	f.onHealthyRequest = func() { frozen <- p.Process.Signal(syscall.SIGSTOP) }
	f.mu.Unlock()
	p.sendCommand("publish")
	RequireNoError(t, <-frozen)

	other := f.startProcess()
	other.sendCommand("publish").waitForLines("accepted", 150)
	f.waitUntilIdle()
	RequireNoError(t, p.Process.Signal(syscall.SIGCONT))
	p.waitForLines("accepted", 150)
	f.stopAndVerify(p, other)
}

func TestRunRecoversFromAFullSQLiteDisk(t *testing.T) {
	t.Parallel()
	f := newFixture(t, NewDatabase(t, &server, "sqlite"))
	p := f.startProcess()
	p.sendCommand("publish").waitForLines("accepted", 150)
	p.sendCommand("fill the disk").sendCommand("publish").waitForLines("rejected", 10)
	p.sendCommand("free the disk").waitForLines("accepted", 300-len(f.accepted))
	f.stopAndVerify(p)
}

func TestThreeProcessesSendEachDeliveryOnce(t *testing.T) {
	f := newFixture(t, NewDatabase(t, &server, "postgres"))
	f.timeout = time.Minute
	processes := []*process{f.startProcess(), f.startProcess(), f.startProcess()}
	var events []hookretry.Event
	for i := range 10_200 {
		ev := hookretry.Event{Type: "failing", Body: fmt.Append(nil, i)}
		if i >= 200 {
			ev.Type, f.accepted = "healthy", append(f.accepted, fmt.Sprint(i))
		}
		events = append(events, ev)
	}
	Must(f.engine.PublishBatch(t.Context(), events))
	f.stopAndVerify(processes...)

	counts := map[string]int{}
	for key, ids := range f.requests {
		path, _, _ := strings.Cut(key, " ")
		counts[fmt.Sprint(path, " ", len(ids))]++
	}
	RequireEqual(t, "healthy deliveries with 1 request, and failing deliveries with 2", []int{counts["/healthy 1"], counts["/failing 2"]}, []int{10_000, disableAfter})
}
