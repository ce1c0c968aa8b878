package sim

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/dispatch"
)

// Advance advances mock by d, and calls engine.Tick at each due time in between. It is for tests that
// have their own engine and Sender. Each Tick costs the 1 ms of real time that clock.Mock sleeps.
//
// If no attempt in flight ends for 1 second of real time, Advance takes the Sender to be waiting for its
// context or for mock. It then adds 1 second to mock per 100 ms of real time until an attempt ends, even
// past d. Inside a testing/synctest bubble that takes no real time.
func Advance(ctx context.Context, engine *hookretry.Engine, mock *clock.Mock, d time.Duration) error {
	for end := mock.Now().Add(d); ; {
		at, ok, err := engine.NextDue(ctx)
		if err != nil {
			return err
		}
		last := !ok || at.After(end)
		if last {
			at = end
		}
		if at.After(mock.Now()) {
			mock.Set(at)
		}
		if err := runTick(ctx, engine, mock); err != nil || last {
			return err
		}
	}
}

// The real time for which a Tick is blocked before its clock first moves, and between later moves.
const (
	stallTimeout      = time.Second
	clockStepInterval = 100 * time.Millisecond
)

// runTick calls engine.Tick, and advances mock while that is blocked on attempts in flight.
func runTick(ctx context.Context, engine *hookretry.Engine, mock *clock.Mock) error {
	var progress atomic.Int64
	monitorCtx, stopMonitor := context.WithCancel(ctx)
	var monitor sync.WaitGroup
	defer monitor.Wait()
	defer stopMonitor()
	monitor.Go(func() { advanceWhileStalled(monitorCtx, engine, mock, &progress) })
	_, err := engine.Tick(dispatch.WithProgressCounter(ctx, &progress))
	return err
}

func advanceWhileStalled(ctx context.Context, engine *hookretry.Engine, mock *clock.Mock, progress *atomic.Int64) {
	lastProgress, lastProgressAt := int64(0), time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(clockStepInterval):
		}
		if current := progress.Load(); current != lastProgress {
			lastProgress, lastProgressAt = current, time.Now()
		}
		if time.Since(lastProgressAt) < stallTimeout {
			continue
		}
		// A slow OnAudit has nothing in flight. Tick reports a store error itself.
		if stats, err := engine.Stats(ctx); err == nil && stats.InFlight > 0 && progress.Load() == lastProgress {
			mock.Add(time.Second)
		}
	}
}
