package enginetest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestFailingDeliveriesDoNotBlockOthers(t *testing.T) {
	t.Parallel()
	ForEachStore(t, &server, func(f *Fixture) {
		f.Reconfigure(func(c *hookretry.Config) {
			c.Concurrency, c.Observer.Attempt = 8, func(context.Context, hookretry.ObservedAttempt) { panic("injected panic") }
			c.OnAudit = func(context.Context, hookretry.AuditEntry) error { panic("injected panic") }
		})
		for i := range 140 {
			f.CreateEndpoint(fmt.Sprint("bad", i), "bad")
		}
		f.CreateEndpoint("good", "good")
		RequireNoError(f, f.Disable(f.Context(), "bad0"))
		bad := Must(f.Publish(f.Context(), hookretry.Event{Type: "bad"})).Deliveries
		good := f.PublishEvents(1, "good")[0]
		f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
			switch req.EndpointID {
			case "good":
				return hookretry.Response{StatusCode: 200}, nil
			case "bad1":
				panic("injected panic")
			}
			return hookretry.Response{}, &hookretry.SendError{Kind: hookretry.KindURL}
		})
		f.RunTick()
		f.AssertDelivery(good, ExpectedDelivery{Status: Succeeded, Attempts: 1})
		for range 100 {
			f.Clock.Add(10 * time.Hour)
			f.RunTick()
		}
		f.AssertDelivery(bad[0].ID, ExpectedDelivery{Status: Failed, Reason: hookretry.ReasonInterrupted, Attempts: 0})
		f.AssertDelivery(bad[138].ID, ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 6})
	})
}

func TestHangingEndpointsDoNotBlockOthers(t *testing.T) {
	for _, respondedBefore := range []bool{false, true} {
		runWithSynctest(t, func(f *Fixture) {
			for i := range 100 {
				f.CreateEndpoint(fmt.Sprint("hanging", i), "old")
			}
			f.CreateEndpoint("healthy", "new")
			defer f.startRun(f.Engine)()
			if respondedBefore {
				f.PublishEvents(1, "old")
				advanceTime(time.Second)
			}
			f.SetSender(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
				if req.EndpointID == "healthy" {
					return hookretry.Response{StatusCode: 200}, nil
				}
				return respondAfter(time.Hour, 0)(ctx, req)
			})
			f.PublishEvents(100, "old")
			for range 5 {
				advanceTime(4100 * time.Millisecond)
				ids := f.PublishEvents(50, "new")
				advanceTime(0)
				f.AssertDelivery(ids[49], ExpectedDelivery{Status: Succeeded, Attempts: 1})
			}
		})
	}
}

func TestHangingEndpointsWithLargeBodiesDoNotBlockOthers(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		for i := range 300 {
			f.CreateEndpoint(fmt.Sprint(i), "old")
		}
		f.CreateEndpoint("healthy", "new")
		f.SetSender(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
			if req.EndpointID == "healthy" {
				return hookretry.Response{StatusCode: 200}, nil
			}
			return respondAfter(time.Hour, 0)(ctx, req)
		})
		defer f.startRun(f.Engine)()
		Must(f.Publish(f.Context(), hookretry.Event{Type: "old", Body: make([]byte, 1<<20)}))
		for _, size := range []int{256 << 10, 1 << 20} { // After its first response, the endpoint may be sent a body of any size.
			advanceTime(3 * time.Second)
			id := Must(f.Publish(f.Context(), hookretry.Event{Type: "new", Body: make([]byte, size)})).Deliveries[0].ID
			advanceTime(100 * time.Millisecond)
			f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 1})
		}
	})
}

func TestSlowOnAuditRunsOnOneEngineAndBlocksNoDelivery(t *testing.T) {
	runWithSynctest(t, func(f *Fixture) {
		var calls atomic.Int64
		f.Reconfigure(func(c *hookretry.Config) {
			c.Retention = time.Minute
			c.OnAudit = func(ctx context.Context, _ hookretry.AuditEntry) error {
				if calls.Add(1) == 1 {
					<-ctx.Done()
				}
				return ctx.Err()
			}
		})
		f.CreateEndpoint("a")
		f.CreateEndpoint("disabled")
		defer f.startRun(f.Engine)()
		defer f.startRun(f.NewSecondEngine())()
		RequireNoError(f, f.Disable(f.Context(), "disabled"))
		advanceTime(time.Second)
		id := f.PublishEvent()
		advanceTime(0)
		f.AssertDelivery(id, ExpectedDelivery{Status: Succeeded, Attempts: 1})
		advanceTime(4 * time.Minute)
		RequireEqual(f, "calls while the first runs", calls.Load(), 1)
		AssertErrorIs(f, GetError(f.Delivery(f.Context(), id)), hookretry.ErrNotFound)
		advanceTime(2 * time.Minute)
		RequireEqual(f, "calls after it has timed out", calls.Load(), 2)
	})
}
