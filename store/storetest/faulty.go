package storetest

import (
	"context"
	"time"

	"github.com/hookretry/hookretry/store"
)

// Faulty is a store whose calls for publishing and delivering can be made to fail. The calls that
// list or count history bypass Around.
type Faulty struct {
	store.Store
	// Around intercepts each call, possibly from several goroutines, with the name of its method. It
	// can fail before the commit by not invoking call, fail after the commit by returning an error
	// anyway, or block.
	Around func(ctx context.Context, method string, call func() error) error
}

func interceptCall[T any](ctx context.Context, f Faulty, method string, call func() (T, error)) (result T, err error) {
	err = f.Around(ctx, method, func() (err error) {
		result, err = call()
		return err
	})
	if err != nil {
		return *new(T), err
	}
	return result, nil
}

// Parallelism implements store.Parallel. It is that of the wrapped store, or 1 if that does not
// implement store.Parallel.
func (f Faulty) Parallelism() int {
	if parallel, ok := f.Store.(store.Parallel); ok {
		return parallel.Parallelism()
	}
	return 1
}

// AddEndpoint implements store.Store.
func (f Faulty) AddEndpoint(ctx context.Context, endpoint store.Endpoint, types []string) (store.EndpointKey, error) {
	return interceptCall(ctx, f, "AddEndpoint", func() (store.EndpointKey, error) { return f.Store.AddEndpoint(ctx, endpoint, types) })
}

// Lookup implements store.Store.
func (f Faulty) Lookup(ctx context.Context, query store.LookupQuery) (store.LookupResult, error) {
	return interceptCall(ctx, f, "Lookup", func() (store.LookupResult, error) { return f.Store.Lookup(ctx, query) })
}

// Append implements store.Store.
func (f Faulty) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	return f.Around(ctx, "Append", func() error { return f.Store.Append(ctx, publications, expectedVersions) })
}

// Update implements store.Store.
func (f Faulty) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	return f.Around(ctx, "Update", func() error { return f.Store.Update(ctx, selection, decide) })
}

// ListWakeups implements store.Store.
func (f Faulty) ListWakeups(ctx context.Context, query store.WakeupQuery) (due []store.Wakeup, next time.Time, err error) {
	err = f.Around(ctx, "ListWakeups", func() (err error) {
		due, next, err = f.Store.ListWakeups(ctx, query)
		return err
	})
	if err != nil {
		return nil, time.Time{}, err
	}
	return due, next, nil
}

// GetNextPendingAudit implements store.Store.
func (f Faulty) GetNextPendingAudit(ctx context.Context) (entry store.Audit, ok bool, err error) {
	entry, err = interceptCall(ctx, f, "GetNextPendingAudit", func() (entry store.Audit, err error) {
		entry, ok, err = f.Store.GetNextPendingAudit(ctx)
		return entry, err
	})
	return entry, ok && err == nil, err
}

// CompareAndSwapHookState implements store.Store.
func (f Faulty) CompareAndSwapHookState(ctx context.Context, key store.Key, old, next store.HookState) (bool, error) {
	return interceptCall(ctx, f, "CompareAndSwapHookState", func() (bool, error) { return f.Store.CompareAndSwapHookState(ctx, key, old, next) })
}

// Prune implements store.Store.
func (f Faulty) Prune(ctx context.Context, query store.PruneQuery) (store.PruneResult, error) {
	return interceptCall(ctx, f, "Prune", func() (store.PruneResult, error) { return f.Store.Prune(ctx, query) })
}

// PruneEndpoints implements store.Store.
func (f Faulty) PruneEndpoints(ctx context.Context, tenant *string, limit int) (int, error) {
	return interceptCall(ctx, f, "PruneEndpoints", func() (int, error) { return f.Store.PruneEndpoints(ctx, tenant, limit) })
}

// PurgeTenant implements store.Store.
func (f Faulty) PurgeTenant(ctx context.Context, tenant string, maxRows int) (bool, error) {
	return interceptCall(ctx, f, "PurgeTenant", func() (bool, error) { return f.Store.PurgeTenant(ctx, tenant, maxRows) })
}
