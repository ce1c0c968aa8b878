package enginetest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
)

func TestAnyResultOfASenderCanBeStored(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		for _, sender := range []hookretry.SenderFunc{
			FailWithError(&hookretry.SendError{Kind: "nul\x00"}),
			FailWithError(&hookretry.SendError{Kind: "\xff\xfe", Err: errors.New("\x00\xff")}),
			FailWithError(&hookretry.SendError{Kind: hookretry.ErrorKind(strings.Repeat("é", 1<<20))}),
			RespondWithStatus(math.MaxInt), RespondWithStatus(math.MinInt),
		} {
			f.SetSender(sender)
			id := f.PublishEvent()
			RequireEqual(f, "report", f.RunTick(), hookretry.TickReport{Started: 1, Failed: 1})
			kind := f.GetErrorKinds(id)[0]
			RequireEqual(f, "the kind has 1 to 64 bytes", len(kind) > 0 && len(kind) <= 64, true)
		}
	})
}

func TestAPanicOfTheStoreSurfacesFromRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // A hang would fail as a deadlock.
		f := NewMemoryFixture(t)
		f.Config.Retention, f.Config.OnAudit = time.Hour, func(context.Context, hookretry.AuditEntry) error { return nil }
		f.CreateEndpoint("a")
		f.PublishEvent()
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if method == "Update" {
				panic("store panic")
			}
			return call()
		})
		defer func() { RequireErrorContains(t, fmt.Errorf("%v", recover()), "store panic") }()
		_ = f.Engine.Run(context.Background())
	})
}

func TestRepeatedLocalErrorsKeepABoundedLog(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	f.SetSender(FailWithError(hookretry.LocalFault(errors.New("no route"))))
	id := f.PublishEvent()
	f.RunDueTicks(1100)
	RequireEqual(t, "requests", len(f.TakeRequests()), 1100)
	RequireEqual(t, "log entries: the first 8, then the 16th to the 1,024th", len(f.GetErrorKinds(id)), 8+7)
	f.SetSender(RespondWithStatus(200))
	f.RunDueTicks(1)
	RequireEqual(t, "log entries after the success", len(f.GetErrorKinds(id)), 16)
}

func TestStartAcceptsTheTimeThatADeliveryWasScheduledFor(t *testing.T) {
	now := GetStartTime().Add(123 * time.Nanosecond)
	for _, wait := range []time.Duration{0, time.Second} {
		policy, endpoint := hookretry.Policy{Schedule: hookretry.Schedule{wait}}, hookretry.EndpointState{}
		delivery, _ := policy.NewDelivery(endpoint, "d", now)
		_, early := policy.Start(&endpoint, delivery, now.Add(wait-time.Microsecond))
		_, onTime := policy.Start(&endpoint, delivery, now.Add(wait))
		RequireEqual(t, "starts a microsecond early, and on time", []bool{early, onTime}, []bool{false, true})
	}
}

func TestWaitRangeClampsTheAttemptNumber(t *testing.T) {
	policy := hookretry.Policy{Schedule: hookretry.Schedule{time.Second, time.Minute}}
	for attempt, expected := range map[int]time.Duration{math.MinInt: time.Second, 0: time.Second, 1: time.Second, math.MaxInt: time.Minute} {
		shortest, longest := policy.WaitRange(attempt)
		RequireEqual(t, "range", []time.Duration{shortest, longest}, []time.Duration{expected, expected})
	}
}

// failingEndpointStore fails each Update that selects one endpoint, as a corrupt row would.
type failingEndpointStore struct {
	store.Store
	key store.EndpointKey
}

func (s failingEndpointStore) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	if slices.Contains(selection.Keys, s.key) || slices.Contains(selection.OptionalKeys, s.key) {
		return errStore
	}
	return s.Store.Update(ctx, selection, decide)
}

func TestAnEndpointWhoseTransactionsFailBlocksNoOther(t *testing.T) {
	for name, deliver := range map[string]func(*Fixture){
		"Tick": func(f *Fixture) { AssertErrorIs(f, GetError(f.Tick(f.Context())), errStore) },
		"Run": func(f *Fixture) {
			defer f.startRun(f.Engine)()
			advanceTime(100 * time.Millisecond)
		},
	} {
		runWithSynctest(t, func(f *Fixture) {
			for i := range 10 {
				f.CreateEndpoint(fmt.Sprint(i))
			}
			f.PublishEvents(3, "t")
			f.Reconfigure(func(c *hookretry.Config) { c.Store = failingEndpointStore{c.Store, 4} })
			deliver(f)
			RequireEqual(f, name+": requests and pending", []int{len(f.TakeRequests()), Must(f.Stats(f.Context())).Pending}, []int{27, 3})
		})
	}
}

func TestTickReturnsTheErrorOfAStoreThatFailsAfterItsPoll(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	f.PublishEvent()
	callCount := 0
	f.InjectStoreFaults(func(_ context.Context, _ string, call func() error) error {
		if callCount++; callCount > 1 {
			return errStore
		}
		return call()
	})
	AssertErrorIs(t, GetError(f.Tick(f.Context())), errStore)
}

// claimLosingStore reports success for its first Update and rolls it back, as an asynchronous failover can.
type claimLosingStore struct {
	store.Store
	hasLost *bool
}

func (s claimLosingStore) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	if *s.hasLost {
		return s.Store.Update(ctx, selection, decide)
	}
	*s.hasLost = true
	_ = s.Store.Update(ctx, selection, func(tx store.Tx, locked []store.Endpoint) error { return errors.Join(decide(tx, locked), errStore) })
	return nil
}

func TestAClaimThatTheDatabaseLostKeepsItsNumber(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.CreateEndpoint("a")
		id := f.PublishEvent()
		f.Reconfigure(func(c *hookretry.Config) { c.Store = claimLosingStore{c.Store, new(false)} })
		f.SetSender(RespondWithStatus(500))
		f.RunTick()
		f.AssertDelivery(id, ExpectedDelivery{Status: Pending, Attempts: 1})
		RequireEqual(f, "Late of each attempt", MapSlice(Must(f.Attempts(f.Context(), id)), func(a hookretry.Attempt) bool { return a.Late }), []bool{true, false})
	})
}
