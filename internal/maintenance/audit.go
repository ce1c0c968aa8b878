package maintenance

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// An engine holds an audit entry for hookLease, and renews that lease while the hook runs.
const (
	hookLease           = 25 * time.Second
	hookRenewalInterval = 5 * time.Second
	hookTimeout         = 5 * time.Minute
)

// getNextAuditEntry returns the entry that is due first, or the zero value.
func (r *Runner) getNextAuditEntry(ctx context.Context) (store.Audit, error) {
	if r.config.AuditHook == nil {
		return store.Audit{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, background.StoreTimeout)
	defer cancel()
	entry, _, err := r.config.Store.GetNextPendingAudit(ctx)
	return entry, background.WrapStoreError(err)
}

// deliverAuditEntries passes the hook each entry that was due at dueCutoff.
func (r *Runner) deliverAuditEntries(ctx context.Context, dueCutoff time.Time) error {
	for ctx.Err() == nil {
		entry, err := r.getNextAuditEntry(ctx)
		if err != nil || !microtime.IsDue(entry.Hook.Due, microtime.PickEarliest(dueCutoff, r.readClock())) {
			return err
		}
		leased, err := r.swapHookState(ctx, &entry, store.HookState{Due: r.readClock().Add(hookLease), AttemptCount: entry.Hook.AttemptCount + 1})
		if leased {
			err = r.runHook(ctx, entry)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// swapHookState replaces the entry's hook state, unless another engine has since it was read.
func (r *Runner) swapHookState(ctx context.Context, entry *store.Audit, next store.HookState) (swapped bool, err error) {
	ctx, cancel := background.DetachContext(ctx)
	defer cancel()
	err = background.RetryBriefly(func() (err error) {
		swapped, err = r.config.Store.CompareAndSwapHookState(ctx, entry.Key, entry.Hook, next)
		return err
	})
	if swapped {
		entry.Hook = next
	}
	return swapped, background.WrapStoreError(err)
}

// runHook calls the hook for an entry that this engine has leased, and stores the outcome.
func (r *Runner) runHook(ctx context.Context, entry store.Audit) error {
	hookCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer r.config.Clock.AfterFunc(hookTimeout, func() { cancel(r.config.TimeoutCause) }).Stop()
	renewal := r.config.Clock.Ticker(hookRenewalInterval)
	defer renewal.Stop()

	outcome := make(chan error, 1)
	go r.callHook(hookCtx, entry, outcome)
	for {
		select {
		case <-renewal.C:
			renewed := store.HookState{Due: r.readClock().Add(hookLease), AttemptCount: entry.Hook.AttemptCount}
			if leased, err := r.swapHookState(ctx, &entry, renewed); !leased && err == nil {
				cancel(errors.New("hookretry: another engine took over the lease of the audit entry"))
			}
		case hookErr := <-outcome:
			next := store.HookState{AttemptCount: entry.Hook.AttemptCount}
			if hookErr != nil {
				background.LogError(ctx, r.config.Logger, "running OnAudit for "+ids.Format(ids.Audit, entry.Key), hookErr)
				next.Due = microtime.AddRoundedUp(r.readClock(), r.config.ComputeHookWait(next.AttemptCount))
			}
			_, err := r.swapHookState(ctx, &entry, next)
			return err
		}
	}
}

// callHook sends exactly one value to outcome, even if the hook panics or calls runtime.Goexit.
func (r *Runner) callHook(ctx context.Context, entry store.Audit, outcome chan<- error) {
	err := errors.New("the hook called runtime.Goexit")
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
		outcome <- err
	}()
	err = r.config.AuditHook(ctx, entry)
}
