//go:build unix

package crashtest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

var (
	previousRelease   = flag.String("previous-release", "", "the git revision from which TestRollingUpgrade upgrades")
	upgradeDeliveries = flag.Int("upgrade-deliveries", 2000, "how many deliveries that release stores first")
	maxUpgradePause   = flag.Duration("max-upgrade-pause", 0, "unless 0, fail if that release pauses for longer")
)

// buildPreviousRelease returns the path of testdata/previous, built in the tree of the previous release.
func buildPreviousRelease(t *testing.T) string {
	const script = `git -C ../.. archive "$1" | tar -x -C "$2" && cp -r testdata/previous "$2/service" && go -C "$2" build -o previous ./service`
	directory := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", *previousRelease, directory).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return filepath.Join(directory, "previous")
}

// startDump returns once pg_dump has its locks. It keeps them for at least the given time, as a slow backup does.
func startDump(t *testing.T, address string, duration time.Duration) (wait func() error) {
	dump := exec.CommandContext(t.Context(), "pg_dump", "-n", Must(url.Parse(address)).Query().Get("search_path"), Must(server.URL()))
	output := Must(dump.StdoutPipe())
	RequireNoError(t, dump.Start())
	Must(output.Read(make([]byte, 1)))
	result := make(chan error, 1)
	time.AfterFunc(duration, func() {
		_, err := io.Copy(io.Discard, output)
		result <- errors.Join(err, dump.Wait())
	})
	return func() error { return <-result }
}

// TestRollingUpgrade migrates beside a process of the previous release, and then runs both engines.
func TestRollingUpgrade(t *testing.T) {
	if *previousRelease == "" {
		t.Skip("set -previous-release")
	}
	program := buildPreviousRelease(t)
	for _, kind := range []string{"sqlite", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			ctx, database := t.Context(), NewUnmigratedDatabase(t, &server, kind)
			var errorOutput bytes.Buffer
			previous := exec.CommandContext(ctx, program, kind, database.Address, strconv.Itoa(*upgradeDeliveries))
			previous.Stderr = io.MultiWriter(os.Stderr, &errorOutput)
			input, output := Must(previous.StdinPipe()), bufio.NewReader(Must(previous.StdoutPipe()))
			RequireNoError(t, previous.Start())
			RequireEqual(t, "the first line", Must(output.ReadString('\n')), "ready\n")

			waitForDump := func() error { return nil }
			if kind == "postgres" {
				waitForDump = startDump(t, database.Address, 3*time.Second)
			}
			start := time.Now()
			var requestCount atomic.Int64
			engine := Must(hookretry.New(hookretry.Config{
				Store: database.Open(), Retention: time.Hour,
				Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
					requestCount.Add(1)
					return hookretry.Response{StatusCode: 200}, nil
				}),
			}))
			t.Logf("Open took %v", time.Since(start))
			RequireNoError(t, waitForDump())

			// The previous release rewrites rows that have this release's fields, and sends what this one publishes.
			for range 20 {
				RequireNoError(t, errors.Join(engine.PauseEndpoint(ctx, "0"), engine.ResumeEndpoint(ctx, "0")))
				published := Must(engine.Publish(ctx, hookretry.Event{Type: "new", EndpointIDs: []string{"0"}}))
				Must(engine.WaitForDelivery(ctx, published.Deliveries[0].ID))
				RequireNoError(t, engine.Redeliver(ctx, published.Deliveries[0].ID))
				Must(engine.Tick(ctx))
			}
			RequireNoError(t, input.Close())
			var report map[string]struct{ MaxPause time.Duration }
			RequireNoError(t, errors.Join(json.NewDecoder(output).Decode(&report), previous.Wait()))
			RequireEqual(t, "errors of the previous release", errorOutput.String(), "")
			t.Logf("its longest pauses: %v; requests of the new engine: %d", report, requestCount.Load())
			if pause := max(report["publishes"].MaxPause, report["deliveries"].MaxPause); *maxUpgradePause > 0 && pause > *maxUpgradePause {
				t.Errorf("it paused for %v", pause)
			}
			Must(engine.Tick(ctx))
			RequireEqual(t, "deliveries that have succeeded", Must(engine.CountDeliveries(ctx, hookretry.DeliveryFilter{Status: hookretry.StatusSucceeded})),
				Must(engine.CountDeliveries(ctx, hookretry.DeliveryFilter{})))
		})
	}
}
