package enginetest

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// runWithSynctest runs test under synctest with Config.Clock unset. Sleeps take no real time, and a
// leaked goroutine fails the test.
func runWithSynctest(t *testing.T, test func(*Fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := NewMemoryFixture(t)
		f.Reconfigure(func(c *hookretry.Config) { c.Clock = nil })
		test(f)
	})
}

// startRun calls engine.Run in a goroutine, until stop is called.
func (f *Fixture) startRun(engine *hookretry.Engine) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	done := make(chan error, 1)
	go func() { done <- engine.Run(ctx) }()
	return sync.OnceFunc(func() {
		cancel()
		RequireNoError(f, <-done)
	})
}

func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func respondAfter(d time.Duration, code int) hookretry.SenderFunc {
	return func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
		select {
		case <-time.After(d):
			return hookretry.Response{StatusCode: code}, nil
		case <-ctx.Done():
			return hookretry.Response{}, ctx.Err()
		}
	}
}
