// Quickstart sends real signed webhooks to three receivers on loopback, with a SQLite file in a
// temporary directory, and advances a mock clock through a day of retries.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/signature"
	"github.com/hookretry/hookretry/sim"
	"github.com/hookretry/hookretry/store/sqlite"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	directory, err := os.MkdirTemp("", "hookretry-quickstart-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(directory)) }()
	db, err := sqlite.Open(ctx, filepath.Join(directory, "webhooks.db"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	// Loopback is not a public network, so it has to be allowed.
	sender, err := httpsender.New(httpsender.Config{AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sender.Close()) }()

	mock := clock.NewMock() // In production, leave Clock out and call engine.Run.
	t := &timeline{clock: mock, start: mock.Now()}
	engine, err := hookretry.New(hookretry.Config{
		Store: db, Sender: sender, Clock: mock, Concurrency: 1,
		Observer: hookretry.Observer{Attempt: t.printAttempt, Finished: t.printFinished},
		OnAudit: func(_ context.Context, a hookretry.AuditEntry) error {
			t.printLine("%s: %s, streak %d", a.EndpointID, a.Action, a.Streak) // A real application notifies the customer here.
			return nil
		},
	})
	if err != nil {
		return err
	}
	for i, name := range []string{"healthy", "flaky", "dead"} {
		receiver := newReceiver(name+"-secret", []int64{0, 2, 1 << 62}[i])
		defer receiver.Close()
		if _, err := engine.AddEndpoint(ctx, hookretry.EndpointConfig{
			ID: name, URL: receiver.URL, Secret: hookretry.Secret(name + "-secret"), EventTypes: []string{"order.paid", name + ".only"},
		}); err != nil {
			return err
		}
	}

	publishAndAdvance := func(eventCount int, eventType string, d time.Duration) error {
		t.printLine("publish %d x %s", eventCount, eventType)
		if _, err := engine.PublishBatch(ctx, slices.Repeat([]hookretry.Event{{Type: eventType, Body: []byte(`{"order":1}`)}}, eventCount)); err != nil {
			return err
		}
		return sim.Advance(ctx, engine, mock, d)
	}
	if err := publishAndAdvance(1, "order.paid", 13*time.Hour); err != nil {
		return err
	}
	t.quiet = true
	if err := errors.Join(publishAndAdvance(49, "dead.only", time.Hour), publishAndAdvance(1, "dead.only", 12*time.Hour), engine.Enable(ctx, "dead")); err != nil {
		return err
	}
	_, err = engine.Tick(ctx)
	return err
}

// newReceiver verifies each signature, responds with 503 to the first failureCount requests, and then
// with 200.
func newReceiver(secret string, failureCount int64) *httptest.Server {
	var requestCount atomic.Int64
	verifier := signature.Verifier{Secrets: []string{secret}}
	return httptest.NewServer(verifier.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requestCount.Add(1) <= failureCount {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})))
}

// timeline prints the engine's activity. With quiet set, it omits attempts and exhausted deliveries.
type timeline struct {
	clock clock.Clock
	start time.Time
	quiet bool
}

func (t *timeline) printLine(format string, args ...any) {
	elapsed := t.clock.Since(t.start)
	fmt.Printf("%02d:%02d  %s\n", int(elapsed.Hours()), int(elapsed.Minutes())%60, fmt.Sprintf(format, args...))
}

func (t *timeline) printAttempt(_ context.Context, a hookretry.ObservedAttempt) {
	if !t.quiet {
		t.printLine("%s: attempt %d got %d", a.EndpointID, a.Number, a.StatusCode)
	}
}

func (t *timeline) printFinished(_ context.Context, d hookretry.FinishedDelivery) {
	switch {
	case d.Status == hookretry.StatusSucceeded:
		t.printLine("%s: delivered", d.EndpointID)
	case d.Reason == hookretry.ReasonDisabled:
		t.printLine("%s: a pending delivery is dropped, after %d attempts", d.EndpointID, d.Attempts)
	case !t.quiet:
		t.printLine("%s: failed permanently", d.EndpointID)
	}
}
