package enginetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

func TestResultIsStoredOnceAfterCommitErrors(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		failures int
		commits  bool
	}{
		"twice":            {failures: 2},
		"100 times":        {failures: 100},
		"after the commit": {failures: 1, commits: true},
	} {
		t.Run(name, func(t *testing.T) {
			ForEachStore(t, &server, func(f *Fixture) {
				f.CreateEndpoint("a")
				id, failures := f.AdvanceToLastAttempt(1)[0], 0
				f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
					if method != "Update" || failures == 0 {
						return call()
					}
					if failures--; c.commits {
						RequireNoError(f, call())
					}
					return errStore
				})
				var failuresMutex sync.Mutex // The next Update starts after this send has returned.
				f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
					failuresMutex.Lock()
					defer failuresMutex.Unlock()
					failures = c.failures
					return hookretry.Response{StatusCode: 500}, nil
				})
				if _, err := f.Tick(f.Context()); c.failures == 100 {
					AssertErrorIs(f, err, errStore)
					AssertErrorIs(f, GetError(f.Tick(f.Context())), errStore)
					failures = 0
				} else {
					RequireNoError(f, err)
				}
				f.TickUntilIdle()
				RequireEqual(f, "requests and log entries", []int{len(f.TakeRequests()), len(f.GetErrorKinds(id))}, []int{1, 6})
				f.AssertEndpoint("a", ExpectedEndpoint{Enabled: true, Streak: 1})
			})
		})
	}
}

func TestUnconfirmedClaimIsReleased(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id, nextErr := f.AdvanceToLastAttempt(1)[0], errStore
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) (err error) {
			if err = call(); method == "Update" {
				err, nextErr = errors.Join(err, nextErr), nil
			}
			return err
		})
		RequireEqual(f, "TickReport", f.RunTick(), hookretry.TickReport{Started: 1, Failed: 1})
		RequireEqual(f, "log entries", len(f.GetErrorKinds(id)), 6)
	})
}

func TestRepeatedCommitErrorsDoNotGrowTheHeap(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	f.PublishEvents(200, "t")
	f.Reconfigure(func(c *hookretry.Config) { c.Store = failingCommitStore{c.Store} })
	measureHeap := func(ticks int) int {
		for range ticks {
			AssertErrorIs(f, GetError(f.Tick(f.Context())), errStore)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := measureHeap(1)
	growth := measureHeap(10) - before
	RequireEqual(f, fmt.Sprint("grew by ", growth, " bytes"), growth > 1<<20, false)
	runtime.KeepAlive(f.Engine)
}

type failingCommitStore struct{ store.Store }

func (s failingCommitStore) Update(ctx context.Context, sel store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	return s.Store.Update(ctx, sel, func(tx store.Tx, locked []store.Endpoint) error { return errors.Join(decide(tx, locked), errStore) })
}

func TestCrashAtAnyStoreCallLosesNoEvent(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.SetPolicy(hookretry.Policy{Schedule: hookretry.Schedule{0, time.Minute}})
		f.CreateEndpoint("a")
		originalConfig := f.Config
		for crashIndex, crashed := 1, true; crashed; crashIndex++ {
			var remainingCalls atomic.Int64
			remainingCalls.Store(int64(crashIndex))
			countCallAndCheckCrash := func() bool { return remainingCalls.Add(-1) <= 0 }
			f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
				countCallAndCheckCrash()
				if req.Attempt == 1 {
					return hookretry.Response{StatusCode: 500}, nil
				}
				return hookretry.Response{StatusCode: 200}, nil
			})
			f.InjectStoreFaults(func(_ context.Context, _ string, call func() error) error {
				if countCallAndCheckCrash() || call() != nil || countCallAndCheckCrash() {
					return context.Canceled
				}
				return nil
			})
			event := hookretry.Event{ID: fmt.Sprint(crashIndex), Type: "t"}
			_, publishErr := f.Publish(f.Context(), event)
			for i := 0; i < 2 && remainingCalls.Load() > 0; i++ {
				_, _ = f.Tick(f.Context())
				f.Clock.Add(time.Minute)
			}
			crashed = remainingCalls.Load() <= 0

			f.Reconfigure(func(c *hookretry.Config) { *c = originalConfig })
			republished := Must(f.Publish(f.Context(), event))
			RequireEqual(f, "an accepted event was lost", publishErr == nil && !republished.Duplicate, false)
			f.TickUntilIdle()
			f.AssertDelivery(republished.Deliveries[0].ID, ExpectedDelivery{Status: Succeeded, Attempts: 2})
			RequireEqual(f, "ids sent", slices.Compact(GetDeliveryIDs(f.TakeRequests())), []string{republished.Deliveries[0].ID})
		}
	})
}

func TestRunRecoversFromAStoreOutage(t *testing.T) {
	for name, outage := range map[string]func(context.Context) error{
		"down":    func(context.Context) error { return errStore },
		"hanging": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		runWithSynctest(t, func(f *Fixture) {
			var down atomic.Bool
			var calls atomic.Int64
			var log bytes.Buffer
			f.CreateEndpoint("a")
			f.Config.Logger = slog.New(slog.NewTextHandler(&log, nil))
			other := f.NewSecondEngine()
			f.InjectStoreFaults(func(ctx context.Context, _ string, call func() error) error {
				if !down.Load() {
					return call()
				}
				calls.Add(1)
				return outage(ctx)
			})
			f.SetSender(respondAfter(time.Second, 200))
			stop := f.startRun(f.Engine)
			defer stop()
			f.PublishEvent()
			advanceTime(0)
			down.Store(true)
			Must(other.Publish(f.Context(), hookretry.Event{Type: "t"}))
			advanceTime(10 * time.Minute)
			down.Store(false)
			advanceTime(20 * time.Second)
			stop()
			RequireEqual(f, name+": requests and pending", []int{len(f.TakeRequests()), Must(f.Stats(f.Context())).Pending}, []int{2, 0})
			RequireEqual(f, fmt.Sprint(name, ": ", calls.Load(), " store calls exceed 200"), calls.Load() > 200, false)
			RequireEqual(f, name+": errors are reported", strings.Contains(log.String(), "error while delivering"), true)
		})
	}
}

func TestRunReturnsAnErrorForUncommittedResults(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		ctx, cancel := context.WithCancel(f.Context())
		f.CreateEndpoint("a")
		id, down := f.PublishEvent(), atomic.Bool{}
		f.InjectStoreFaults(func(_ context.Context, _ string, call func() error) error {
			if down.Load() {
				return errStore
			}
			return call()
		})
		f.SetSender(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			down.Store(true)
			cancel()
			return hookretry.Response{StatusCode: 200}, nil
		})
		AssertErrorIs(f, f.Engine.Run(ctx), errStore)
		down.Store(false)
		f.RunDueTicks(1)
		f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 1})
	})
}
