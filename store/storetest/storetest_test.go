package storetest

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

type decision = func(store.Tx, []store.Endpoint) error

// readWithoutLock returns what an Update would lock, and releases the locks.
func readWithoutLock(ctx context.Context, s store.Store, selection store.Selection) (endpoints []store.Endpoint) {
	_ = s.Update(ctx, selection, func(_ store.Tx, locked []store.Endpoint) error {
		endpoints = slices.Clone(locked)
		return errRollback
	})
	runtime.Gosched()
	return endpoints
}

// noLock runs each call of a Tx in a transaction of its own.
type noLock struct{ store.Store }

func (s noLock) Update(ctx context.Context, selection store.Selection, decide decision) error {
	return decide(autocommitTx{run: func(f func(store.Tx) error) error {
		return s.Store.Update(ctx, selection, func(tx store.Tx, _ []store.Endpoint) error { return f(tx) })
	}}, readWithoutLock(ctx, s.Store, selection))
}

type autocommitTx struct {
	store.Tx
	run func(func(store.Tx) error) error
}

func (t autocommitTx) GetDeliveries(keys []store.DeliveryKey) (found []store.Delivery, err error) {
	err = t.run(func(tx store.Tx) (err error) {
		found, err = tx.GetDeliveries(keys)
		return err
	})
	return found, err
}

func (t autocommitTx) Write(changes store.Changes) error {
	return t.run(func(tx store.Tx) error { return tx.Write(changes) })
}

type readsBeforeLock struct{ store.Store }

func (s readsBeforeLock) Update(ctx context.Context, selection store.Selection, decide decision) error {
	early := readWithoutLock(ctx, s.Store, selection)
	return s.Store.Update(ctx, selection, func(tx store.Tx, _ []store.Endpoint) error { return decide(tx, early) })
}

type commitsAfterError struct{ store.Store }

func (s commitsAfterError) Update(ctx context.Context, selection store.Selection, decide decision) (failure error) {
	err := s.Store.Update(ctx, selection, func(tx store.Tx, locked []store.Endpoint) error {
		failure = decide(tx, locked)
		return nil
	})
	return errors.Join(err, failure)
}

// alteredWrites passes each Changes through alter.
type alteredWrites struct {
	store.Store
	alter func(*store.Changes)
}

type alteredTx struct {
	store.Tx
	alter func(*store.Changes)
}

func (s alteredWrites) Update(ctx context.Context, selection store.Selection, decide decision) error {
	return s.Store.Update(ctx, selection, func(tx store.Tx, locked []store.Endpoint) error { return decide(alteredTx{tx, s.alter}, locked) })
}

func (t alteredTx) Write(changes store.Changes) error {
	t.alter(&changes)
	return t.Tx.Write(changes)
}

func dropUnknownFields(changes *store.Changes) {
	changes.Endpoints = convertEach(changes.Endpoints, func(endpoint store.Endpoint) store.Endpoint {
		endpoint.Dispatch.UnknownFields = ""
		return endpoint
	})
}

type appendsOneByOne struct{ store.Store }

func (s appendsOneByOne) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) (err error) {
	for i := 0; err == nil && i < len(publications); i++ {
		err = s.Store.Append(ctx, publications[i:i+1], versions)
	}
	return err
}

type checksFirstVersion struct{ store.Store }

func (s checksFirstVersion) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	return s.Store.Append(ctx, publications, versions[:min(len(versions), 1)])
}

// acceptsCopiedID stores an id that was generated for another key without checking it.
type acceptsCopiedID struct{ store.Store }

func (s acceptsCopiedID) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	return s.Store.Append(ctx, convertEach(publications, func(publication store.Publication) store.Publication {
		if key, ok := ids.ParseGeneratedEventID(publication.Event.ID); ok && key != publication.Event.Key {
			publication.Event.ID += "-unchecked"
		}
		return publication
	}), versions)
}

// losesWakeTime overwrites the wake time of each Append, as a concurrent Update might.
type losesWakeTime struct{ store.Store }

func (s losesWakeTime) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	err := s.Store.Append(ctx, publications, versions)
	return errors.Join(err, s.Update(ctx, selectKeys(publications[0].Deliveries[0].Key.Endpoint), func(tx store.Tx, locked []store.Endpoint) error {
		locked[0].WakeAt = newTime(farFuture)
		return tx.Write(store.Changes{Endpoints: locked})
	}))
}

type ignoresLimits struct{ store.Store }

func (s ignoresLimits) Prune(ctx context.Context, query store.PruneQuery) (store.PruneResult, error) {
	query.Limit = largeLimit
	return s.Store.Prune(ctx, query)
}

func (s ignoresLimits) PurgeTenant(ctx context.Context, tenant string, _ int) (bool, error) {
	return s.Store.PurgeTenant(ctx, tenant, largeLimit)
}

type ignoresEventType struct{ store.Store }

func (s ignoresEventType) ListDeliveries(ctx context.Context, query store.DeliveryQuery) ([]store.LoggedDelivery, error) {
	query.EventType = ""
	return s.Store.ListDeliveries(ctx, query)
}

type aliasesBodies struct {
	store.Store
	bodies *sync.Map
}

func (s aliasesBodies) Append(ctx context.Context, publications []store.Publication, versions []store.TenantVersion) error {
	s.bodies.Store(publications[0].Event.Key, publications[0].Event.Body)
	return s.Store.Append(ctx, publications, versions)
}

func (s aliasesBodies) ListEvents(ctx context.Context, query store.EventQuery) ([]store.Event, error) {
	events, err := s.Store.ListEvents(ctx, query)
	for i := range events {
		body, _ := s.bodies.Load(events[i].Key)
		events[i].Body, _ = body.([]byte)
	}
	return events, err
}

func TestBrokenStoresAreRejected(t *testing.T) {
	for name, c := range map[string]struct {
		broken store.Store
		run    func(*fixture)
	}{
		"no lock":                   {noLock{memory.New()}, testUpdatesAreSerialized},
		"a read before the lock":    {readsBeforeLock{memory.New()}, testUpdatesAreSerialized},
		"a partial Update":          {commitsAfterError{memory.New()}, testUpdateIsAtomic},
		"a partial Append":          {appendsOneByOne{memory.New()}, testAppendIsAtomic},
		"an aliased body":           {aliasesBodies{memory.New(), &sync.Map{}}, testSlicesAreCopied},
		"a dropped field":           {alteredWrites{memory.New(), dropUnknownFields}, testEndpointRoundTrip},
		"an ignored Reopened":       {alteredWrites{memory.New(), func(changes *store.Changes) { changes.Reopened = nil }}, testReopened},
		"an unchecked version":      {checksFirstVersion{memory.New()}, testStaleVersion},
		"an unchecked generated id": {acceptsCopiedID{memory.New()}, testGeneratedEventIDs},
		"a lost wake time":          {losesWakeTime{memory.New()}, testAppendKeepsWakeTime},
		"an unbounded Prune":        {ignoresLimits{memory.New()}, testPruneBounds},
		"an unbounded PurgeTenant":  {ignoresLimits{memory.New()}, testPurgeTenant},
		"an ignored filter":         {ignoresEventType{memory.New()}, testDeliveryListings},
	} {
		t.Run(name, func(t *testing.T) {
			if err := runCase(t.Context(), memory.New(), c.run); err != nil {
				t.Fatalf("the correct store failed: %v", err)
			}
			if runCase(t.Context(), c.broken, c.run) == nil {
				t.Error("the broken store passed")
			}
		})
	}
}

func TestFaultyPassesCallsThrough(t *testing.T) {
	Run(t, func(*testing.T) store.Store {
		return Faulty{memory.New(), func(_ context.Context, _ string, call func() error) error { return call() }}
	})
}

func TestFaultyInterceptsCallsByMethodName(t *testing.T) {
	ctx, faulty := t.Context(), Faulty{Around: func(_ context.Context, method string, _ func() error) error { return errors.New(method) }}
	_, _, wakeupsErr := faulty.ListWakeups(ctx, store.WakeupQuery{})
	_, _, auditErr := faulty.GetNextPendingAudit(ctx)
	for method, err := range map[string]error{
		"AddEndpoint": getError(faulty.AddEndpoint(ctx, store.Endpoint{}, nil)), "Lookup": getError(faulty.Lookup(ctx, store.LookupQuery{})),
		"Append": faulty.Append(ctx, nil, nil), "Update": faulty.Update(ctx, store.Selection{}, nil), "ListWakeups": wakeupsErr,
		"GetNextPendingAudit": auditErr, "Prune": getError(faulty.Prune(ctx, store.PruneQuery{})), "PruneEndpoints": getError(faulty.PruneEndpoints(ctx, nil, 1)),
		"PurgeTenant":             getError(faulty.PurgeTenant(ctx, "", 1)),
		"CompareAndSwapHookState": getError(faulty.CompareAndSwapHookState(ctx, store.Key{}, store.HookState{}, store.HookState{})),
	} {
		if err == nil || err.Error() != method {
			t.Errorf("%s returned %v, expected the error of Around", method, err)
		}
	}
}

func getError[T any](_ T, err error) error { return err }

type parallelStore struct{ store.Store }

func (parallelStore) Parallelism() int { return 3 }

func TestFaultyReportsParallelismOfWrappedStore(t *testing.T) {
	for expected, wrapped := range map[int]store.Store{1: memory.New(), 3: parallelStore{}} {
		if actual := store.Parallel(Faulty{Store: wrapped}).Parallelism(); actual != expected {
			t.Errorf("Parallelism around %T is %d, expected %d", wrapped, actual, expected)
		}
	}
}
