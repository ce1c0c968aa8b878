package sim_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store/memory"
)

func TestRunUnderSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var attemptCount atomic.Int64
		hanging := hookretry.SenderFunc(func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
			attemptCount.Add(1)
			<-ctx.Done()
			return hookretry.Response{}, ctx.Err()
		})
		engine, err := hookretry.New(hookretry.Config{Store: memory.New(), Sender: hanging})
		if err != nil {
			t.Fatal(err)
		}
		go engine.Run(t.Context()) //nolint:errcheck // It returns when the test ends.
		if _, err := engine.AddEndpoint(t.Context(), hookretry.EndpointConfig{URL: "https://shop.example/"}); err != nil {
			t.Fatal(err)
		}
		if _, err := engine.Publish(t.Context(), hookretry.Event{Type: "order.paid"}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(40 * time.Minute)
		synctest.Wait()
		if attemptCount.Load() != 4 {
			t.Fatalf("%d attempts, expected 4", attemptCount.Load())
		}
	})
}
