package enginetest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestPublishCountsDisabledSubscribers(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	RequireNoError(f, f.Disable(f.Context(), "a"))
	for range 2 {
		RequireEqual(f, "missed", Must(f.Publish(f.Context(), hookretry.Event{ID: "e", Type: "t"})).Missed, 1)
	}
}

func TestSendTestUsesTheGivenOrDefaultBody(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	custom := Must(f.SendTest(f.Context(), "a", hookretry.Event{Body: []byte("custom")}))
	Must(f.SendTest(f.Context(), "a", hookretry.Event{}))
	f.Reconfigure(func(c *hookretry.Config) { c.Concurrency = 1 })
	f.RunTick()
	sent := f.TakeRequests()
	RequireEqual(f, "first result", []string{sent[0].DeliveryID, string(sent[0].Body)}, []string{custom.ID, "custom"})
	RequireEqual(f, "second result", string(sent[1].Body[:6]), `{"id":`)
}

func TestUnconfirmedPublishIsNotStoredTwice(t *testing.T) {
	f := NewMemoryFixture(t)
	f.CreateEndpoint("a")
	var appends atomic.Int64
	f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
		if err := call(); err != nil || method != "Append" || appends.Add(1)%2 == 0 {
			return err
		}
		time.Sleep(time.Millisecond) // Simulates commit latency, so that the queued callers share the next group commit.
		return errStore
	})
	var group sync.WaitGroup
	for range 200 {
		group.Go(func() {
			if p, err := f.Publish(f.Context(), hookretry.Event{Type: "t"}); p.Duplicate || (err != nil && !errors.Is(err, errStore)) {
				t.Errorf("got %v, %v", p, err)
			}
		})
	}
	group.Wait()
	RequireEqual(t, "pending", Must(f.Stats(f.Context())).Pending, 200)
}

func TestABlockedPublishDelaysOthersBy50Milliseconds(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		var first atomic.Bool
		unblock := make(chan struct{})
		f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
			if method == "Append" && first.CompareAndSwap(false, true) {
				<-unblock
			}
			return call()
		})
		waiter, start := make(chan error), time.Now()
		go func() { waiter <- GetError(f.Publish(context.Background(), hookretry.Event{Type: "t"})) }()
		advanceTime(0)
		for range 10 {
			Must(f.Publish(f.Context(), hookretry.Event{Type: "t"}))
		}
		RequireEqual(f, "duration of 10 publishes", time.Since(start), 50*time.Millisecond)
		close(unblock)
		RequireNoError(f, <-waiter)
	})
}

func TestPublishConflictNamesTheFieldThatDiffers(t *testing.T) {
	f := NewMemoryFixture(t)
	Must(f.Publish(f.Context(), hookretry.Event{ID: "e", Type: "t", Body: []byte("1")}))
	RequireErrorContains(t, GetError(f.Publish(f.Context(), hookretry.Event{ID: "e", Type: "u", Body: []byte("1")})), `the type "t", not "u"`)
	RequireErrorContains(t, GetError(f.Publish(f.Context(), hookretry.Event{ID: "e", Type: "t", Body: []byte("22")})), "another body (1 bytes then, 2 now)")
}
