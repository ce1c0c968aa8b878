package groupcommit_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry/internal/groupcommit"
)

// fixture is a queue whose commits block until release is closed.
type fixture struct {
	queue   groupcommit.Queue[int]
	release chan struct{}
	batches [][]int
}

func (f *fixture) commit(items []int) {
	<-f.release
	f.batches = append(f.batches, items)
}

// submit returns once the caller is committing or waiting.
func (f *fixture) submit(ctx context.Context, item int) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f.queue.Submit(ctx, item, groupcommit.MaxBatchWeight/3, f.commit) }()
	synctest.Wait()
	return result
}

func (f *fixture) assertBatches(t *testing.T, expected ...[]int) {
	t.Helper()
	close(f.release)
	synctest.Wait()
	if !slices.EqualFunc(f.batches, expected, slices.Equal) {
		t.Fatalf("batches are %v, expected %v", f.batches, expected)
	}
}

func TestCallersThatArriveDuringACommitShareTheNextUpToItsWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{release: make(chan struct{})}
		var results []<-chan error
		for item := range 5 {
			results = append(results, f.submit(t.Context(), item))
		}
		f.assertBatches(t, []int{0}, []int{1, 2, 3}, []int{4})
		for _, result := range results {
			if err := <-result; err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestACanceledCallerLeavesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{release: make(chan struct{})}
		ctx, cancel := context.WithCancel(t.Context())
		f.submit(t.Context(), 0)
		canceled := f.submit(ctx, 1)
		f.submit(t.Context(), 2)
		cancel()
		if err := <-canceled; !errors.Is(err, context.Canceled) {
			t.Fatalf("Submit returned %v, expected context.Canceled", err)
		}
		f.assertBatches(t, []int{0}, []int{2})
	})
}

func TestAPanicInACommitDoesNotBlockLaterCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{release: make(chan struct{})}
		func() {
			defer func() { _ = recover() }()
			_ = f.queue.Submit(t.Context(), 0, 1, func([]int) { panic("commit") })
		}()
		f.submit(t.Context(), 1)
		f.assertBatches(t, []int{1})
	})
}

func TestTheNextBatchDoesNotWaitForABlockedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{release: make(chan struct{})}
		f.submit(t.Context(), 0)
		start := time.Now()
		if err := f.queue.Submit(t.Context(), 1, 1, func([]int) {}); err != nil || time.Since(start) != 50*time.Millisecond {
			t.Fatalf("Submit returned %v after %v, expected nil after 50ms", err, time.Since(start))
		}
		f.assertBatches(t, []int{0})
	})
}
