// Package background has what the engine's loops share: signals, retries of store calls, and
// error logging. Its waits use real time, because a mock clock does not advance for a failing store.
package background

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// StoreTimeout bounds a store call, so that one which hangs is abandoned and retried.
const StoreTimeout = 10 * time.Second

// DetachContext returns a context for one store call that must complete even after ctx ends.
func DetachContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), StoreTimeout)
}

// WrapStoreError marks err as coming from the store. It returns nil for nil.
func WrapStoreError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("hookretry: store: %w", err)
}

// Signal wakes a loop that may be waiting.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks. Raises that the loop has not received yet count as one.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// RetryBriefly calls operation up to four times within about 70 ms, but not again after a call
// that took StoreTimeout.
func RetryBriefly(operation func() error) error {
	waits := backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond),
		backoff.WithMultiplier(2), backoff.WithMaxElapsedTime(StoreTimeout))
	return backoff.Retry(operation, backoff.WithMaxRetries(waits, 3))
}

// NewStoreBackOff spaces out calls to a failing store, from initial to about 5 seconds apart.
func NewStoreBackOff(initial time.Duration) backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(initial), backoff.WithMultiplier(2),
		backoff.WithMaxInterval(5*time.Second), backoff.WithMaxElapsedTime(0))
}

// Sleep returns after duration, when wakeup is raised, or when ctx ends. wakeup may be nil.
func Sleep(ctx context.Context, duration time.Duration, wakeup Signal) {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wakeup:
	case <-ctx.Done():
	}
}

// RunPeriodically calls task until ctx ends: once a second, when wakeup is raised, and with backoff
// after an error, which it logs under activity.
func RunPeriodically(ctx context.Context, logger *slog.Logger, activity string, wakeup Signal, task func() error) {
	failures := NewStoreBackOff(100 * time.Millisecond)
	for ctx.Err() == nil {
		if err := task(); err != nil && ctx.Err() == nil {
			LogError(ctx, logger, activity, err)
			Sleep(ctx, failures.NextBackOff(), nil)
			continue
		}
		failures.Reset()
		Sleep(ctx, time.Second, wakeup)
	}
}

// LogError logs an error that the caller will retry after, unless it is the end of ctx.
func LogError(ctx context.Context, logger *slog.Logger, activity string, err error) {
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		logger.ErrorContext(ctx, "hookretry: error while "+activity+"; will try again", "error", err)
	}
}
