package enginetest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

type callerIndexKey struct{}

// publishInOneGroup publishes eventIDs in one group commit, whose Append commits and then returns
// appendErr. The context of each caller has its index under callerIndexKey.
func (f *Fixture) publishInOneGroup(appendErr error, eventIDs ...string) []hookretry.Published {
	var appendCount atomic.Int64
	release := make(chan struct{})
	f.InjectStoreFaults(func(_ context.Context, method string, call func() error) error {
		if method != "Append" {
			return call()
		}
		switch appendCount.Add(1) {
		case 1:
			<-release
		case 2:
			if err := call(); err != nil {
				return err
			}
			return appendErr
		}
		return call()
	})
	defer f.startRun(f.Engine)()
	var callers sync.WaitGroup
	callers.Go(func() { Must(f.Publish(f.Context(), hookretry.Event{Type: "unsubscribed"})) })
	results := make([]hookretry.Published, len(eventIDs))
	for i, id := range eventIDs {
		synctest.Wait()
		callers.Go(func() {
			results[i] = Must(f.Publish(context.WithValue(f.Context(), callerIndexKey{}, i), hookretry.Event{ID: id, Type: "t"}))
		})
	}
	synctest.Wait()
	close(release)
	callers.Wait()
	advanceTime(20 * time.Millisecond) // less than the polling interval
	return results
}

func TestDuplicatesInAGroupCommitDoNotShareDeliveries(t *testing.T) {
	for _, isStored := range []bool{false, true} {
		runWithSynctest(t, func(f *Fixture) {
			f.CreateEndpoint("a", "t")
			if isStored {
				Must(f.Publish(f.Context(), hookretry.Event{ID: "x", Type: "t"}))
			}
			results := f.publishInOneGroup(nil, "x", "x")
			RequireEqual(f, "Duplicate", []bool{results[0].Duplicate, results[1].Duplicate}, []bool{isStored, true})
			results[0].Deliveries[0].EndpointID = "overwritten"
			RequireEqual(f, "EndpointID of the second caller", results[1].Deliveries[0].EndpointID, "a")
		})
	}
}

func TestGroupCommitNotifiesOncePerEventWithItsCallersContext(t *testing.T) {
	for name, appendErr := range map[string]error{"success": nil, "error after the commit": errStore} {
		t.Run(name, func(t *testing.T) {
			runWithSynctest(t, func(f *Fixture) {
				f.CreateEndpoint("a", "t")
				f.CreateEndpoint("b", "t")
				RequireNoError(f, f.Disable(f.Context(), "b"))
				var mutex sync.Mutex
				observed := make([][]hookretry.ObservedEvent, 3)
				f.Config.Observer.Published = func(ctx context.Context, event hookretry.ObservedEvent) {
					mutex.Lock()
					defer mutex.Unlock()
					if index, ok := ctx.Value(callerIndexKey{}).(int); ok {
						observed[index] = append(observed[index], event)
					}
				}
				results := f.publishInOneGroup(appendErr, "x", "y", "y")
				RequireEqual(f, "Duplicate", MapSlice(results, func(p hookretry.Published) bool { return p.Duplicate }), []bool{false, false, true})
				RequireEqual(f, "events by caller", observed, [][]hookretry.ObservedEvent{
					{{ID: "x", Type: "t", DeliveryCount: 1, MissedEndpointIDs: []string{"b"}}}, {{ID: "y", Type: "t", DeliveryCount: 1, MissedEndpointIDs: []string{"b"}}}, nil,
				})
				RequireEqual(f, "requests before the next poll", len(f.TakeRequests()), 2)
			})
		})
	}
}
