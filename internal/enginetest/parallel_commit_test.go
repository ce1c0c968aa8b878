package enginetest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/storetest"
)

// overlapCountingStore counts the transactions that started deciding while another held its locks.
type overlapCountingStore struct {
	store.Store
	store.Parallel
	activeCount, overlapCount atomic.Int64
}

func (s *overlapCountingStore) Update(ctx context.Context, sel store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	return s.Store.Update(ctx, sel, func(tx store.Tx, locked []store.Endpoint) error {
		defer s.activeCount.Add(-1)
		if s.activeCount.Add(1) > 1 {
			s.overlapCount.Add(1)
		}
		return decide(tx, locked)
	})
}

// parallelFaultInjector fails half of the Updates that start while another is running: alternately
// before and after the commit. The Update that was already running succeeds.
type parallelFaultInjector struct {
	activeCount, parallelCount, failedBeforeCommit, failedAfterCommit atomic.Int64
}

func (p *parallelFaultInjector) injectFault(_ context.Context, method string, call func() error) error {
	if method != "Update" {
		return call()
	}
	defer p.activeCount.Add(-1)
	if p.activeCount.Add(1) == 1 {
		return call()
	}
	switch p.parallelCount.Add(1) % 4 {
	case 1:
		if err := call(); err != nil {
			return err
		}
		p.failedAfterCommit.Add(1)
		return errStore
	case 3:
		p.failedBeforeCommit.Add(1)
		return errStore
	}
	return call()
}

func TestParallelCommitsStayExactUnderFaults(t *testing.T) {
	t.Parallel()
	const endpointsPerKind, eventCount, disableAfter, minCount, maxRounds = 12, 30, 20, 2, 20
	f := NewFixture(t, NewDatabase(t, &server, "postgres"))
	injector := &parallelFaultInjector{}
	counting := &overlapCountingStore{
		Store: storetest.Faulty{Store: f.Config.Store, Around: injector.injectFault}, Parallel: f.Config.Store.(store.Parallel),
	}
	f.Reconfigure(func(c *hookretry.Config) {
		c.Store, c.Clock = counting, nil
		c.Policy = hookretry.Policy{Schedule: hookretry.Schedule{0, time.Millisecond}, DisableAfter: disableAfter}
	})
	f.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
		if strings.HasPrefix(req.EndpointID, "healthy") || (strings.HasPrefix(req.EndpointID, "flaky") && req.Attempt == 2) {
			return hookretry.Response{StatusCode: 200}, nil
		}
		return hookretry.Response{StatusCode: 500}, nil
	})
	expectations := map[string]struct {
		endpoint               ExpectedEndpoint
		delivery               ExpectedDelivery
		deliveryCount, dropped int
		auditCount             int
	}{
		"healthy": {endpoint: ExpectedEndpoint{Enabled: true}, delivery: ExpectedDelivery{Status: Succeeded, Attempts: 1}, deliveryCount: eventCount},
		"flaky":   {endpoint: ExpectedEndpoint{Enabled: true}, delivery: ExpectedDelivery{Status: Succeeded, Attempts: 2}, deliveryCount: eventCount},
		"failing": {
			endpoint: ExpectedEndpoint{Streak: disableAfter}, delivery: ExpectedDelivery{Status: Failed, Reason: Exhausted, Attempts: 2},
			deliveryCount: disableAfter, dropped: eventCount - disableAfter, auditCount: 1,
		},
	}

	// Whether commits overlap depends on scheduling, so rounds repeat until enough of them have.
	for round := 0; min(counting.overlapCount.Load(), injector.failedBeforeCommit.Load(), injector.failedAfterCommit.Load()) < minCount; round++ {
		if round == maxRounds {
			t.Fatalf("after %d rounds, %d transactions overlapped, %d failed before the commit and %d after it; expected at least %d of each",
				round, counting.overlapCount.Load(), injector.failedBeforeCommit.Load(), injector.failedAfterCommit.Load(), minCount)
		}
		eventType, kindByEndpoint := fmt.Sprint("round", round), map[string]string{}
		for i := range endpointsPerKind {
			for _, kind := range slices.Sorted(maps.Keys(expectations)) {
				kindByEndpoint[f.CreateEndpoint(fmt.Sprint(kind, "-", round, "-", i), eventType).ID] = kind
			}
		}
		f.PublishEvents(eventCount, eventType)
		f.runUntilNonePending()

		sentAttempts := map[string][]int{}
		for _, req := range f.TakeRequests() {
			sentAttempts[req.DeliveryID] = append(sentAttempts[req.DeliveryID], req.Attempt)
		}
		for id, kind := range kindByEndpoint {
			expected, deliveryCount, droppedCount := expectations[kind], 0, 0
			f.AssertEndpoint(id, expected.endpoint)
			RequireEqual(t, "audit entries of "+id, Must(f.CountAudit(f.Context(), hookretry.AuditFilter{EndpointID: id})), expected.auditCount)
			for _, d := range CollectItems(f.Deliveries(f.Context(), hookretry.DeliveryFilter{EndpointID: id})) {
				if d.Reason == Disabled {
					droppedCount++
				} else {
					deliveryCount++
					RequireEqual(t, "delivery to "+id, ExpectedDelivery{Status: d.Status, Reason: d.Reason, Attempts: d.Attempts}, expected.delivery)
				}
				numbers := []int{1, 2, 3}[:d.Attempts]
				RequireEqual(t, "attempts sent for "+d.ID, sentAttempts[d.ID], numbers)
				RequireEqual(t, "attempts logged for "+d.ID, MapSlice(Must(f.Attempts(f.Context(), d.ID)), func(a hookretry.Attempt) int { return a.Number }), numbers)
			}
			RequireEqual(t, "completed and dropped deliveries of "+id, []int{deliveryCount, droppedCount}, []int{expected.deliveryCount, expected.dropped})
		}
	}
	t.Logf("%d transactions overlapped, %d failed before the commit and %d after it",
		counting.overlapCount.Load(), injector.failedBeforeCommit.Load(), injector.failedAfterCommit.Load())
}

// runUntilNonePending calls Run until Stats reports no pending delivery, for at most one minute.
func (f *Fixture) runUntilNonePending() {
	f.Helper()
	defer f.startRun(f.Engine)()
	RequireNoError(f, backoff.Retry(func() error {
		if stats := Must(f.Stats(f.Context())); stats.Pending > 0 {
			return fmt.Errorf("deliveries are still pending: %+v", stats)
		}
		return nil
	}, backoff.WithMaxRetries(backoff.NewConstantBackOff(20*time.Millisecond), 3000)))
}
