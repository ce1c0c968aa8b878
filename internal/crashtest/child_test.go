//go:build unix

package crashtest

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
	"github.com/hookretry/hookretry/store/sqlite"
)

var (
	server pgtest.Server
	rounds = flag.Int("rounds", 4, "how many times each process is killed")
)

func TestMain(m *testing.M) {
	if address := os.Getenv("CRASHTEST_DB"); address != "" {
		runChild(address, os.Getenv("CRASHTEST_NAME"), Must(time.ParseDuration(os.Getenv("CRASHTEST_TIMEOUT"))))
		return
	}
	Main(m, &server)
}

const disableAfter = 50

// createPolicies returns a policy of 100 attempts for the endpoint that must receive every event,
// and a policy of 2 attempts for the endpoint that always fails.
func createPolicies(timeout time.Duration) map[string]hookretry.Policy {
	schedule := make(hookretry.Schedule, 100)
	for i := range schedule[1:] {
		schedule[i+1] = 10 * time.Millisecond
	}
	return map[string]hookretry.Policy{
		"healthy": {Schedule: schedule, Timeout: timeout}, "failing": {Schedule: schedule[:2], Timeout: timeout, DisableAfter: disableAfter},
	}
}

// runChild is the main function of a child process. It runs the engine and reads commands from
// stdin. It prints "accepted ID" or "rejected" for each call of Publish.
func runChild(address, name string, timeout time.Duration) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var db store.Store
	if strings.HasPrefix(address, "postgres") {
		db = Must(postgres.Open(ctx, address))
	} else {
		db = Must(sqlite.Open(ctx, address))
	}
	engine := Must(hookretry.New(hookretry.Config{
		Store: db, Sender: Must(httpsender.New(httpsender.Config{AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}})),
		Policy: hookretry.Policy{Timeout: timeout}, Policies: createPolicies(timeout), Lease: timeout + 500*time.Millisecond, Logger: slog.New(slog.DiscardHandler),
	}))

	var remainingEvents atomic.Int64
	publishRequested := make(chan struct{}, 1000)
	go func() {
		defer stop() // Stdin closes when the parent process exits.
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			var limit syscall.Rlimit
			panicUnlessCanceled(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
			switch in.Text() {
			case "publish":
				remainingEvents.Store(150)
				publishRequested <- struct{}{}
			case "fill the disk":
				panicUnlessCanceled(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 256 << 10, Max: limit.Max}))
			case "free the disk":
				panicUnlessCanceled(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit.Max, Max: limit.Max}))
			}
		}
	}()
	go func() {
		for n := 0; ; n++ {
			for remainingEvents.Add(-1) < 0 {
				<-publishRequested
			}
			id := fmt.Sprint(name, "-", n)
			_ = backoff.RetryNotify(func() error {
				_, err := engine.Publish(ctx, hookretry.Event{ID: id, Type: "t", Body: []byte(id)})
				return err
			}, backoff.NewConstantBackOff(20*time.Millisecond), func(error, time.Duration) { fmt.Println("rejected") })
			fmt.Println("accepted", id)
		}
	}()
	fmt.Println("ready")
	panicUnlessCanceled(engine.Run(ctx))
}

func panicUnlessCanceled(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		panic(err)
	}
}
