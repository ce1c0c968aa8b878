package attemptlog_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/attemptlog"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/memory"
)

func TestLogsOfOverlappingAttemptsHaveNoViolation(t *testing.T) {
	for seed := range *runCount / 10 {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 4))
			run := engineRun{policy: hookretry.Policy{
				Schedule: hookretry.Schedule{0, 20 * time.Second, time.Minute}, DisableAfter: 2 + random.IntN(6), Jitter: 0.2, StreakCountsAttempts: seed%3 == 0,
			}}
			var mutex sync.Mutex
			run.engine = Must(hookretry.New(hookretry.Config{
				Store: memory.New(), Policy: run.policy,
				Sender: hookretry.SenderFunc(func(ctx context.Context, _ hookretry.Request) (hookretry.Response, error) {
					mutex.Lock()
					latency, statusCode := time.Duration(random.IntN(12000))*time.Millisecond, []int{200, 500, 500, 503}[random.IntN(4)]
					mutex.Unlock()
					select {
					case <-time.After(latency):
						return hookretry.Response{StatusCode: statusCode}, nil
					case <-ctx.Done():
						return hookretry.Response{}, ctx.Err()
					}
				}),
			}))
			ctx, cancel := context.WithCancel(t.Context())
			Must(run.engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "shop", URL: "https://example.com/"}))
			var group sync.WaitGroup
			group.Go(func() { _ = run.engine.Run(ctx) })
			for range 60 {
				Must(run.engine.Publish(ctx, hookretry.Event{Type: "order.paid"}))
				time.Sleep(3 * time.Second)
			}
			time.Sleep(5 * time.Minute)
			cancel()
			group.Wait()

			// Near a disable, the engine holds attempts back until those in flight have ended.
			var log strings.Builder
			RequireNoError(t, attemptlog.Export(t.Context(), run.engine.API, &log, attemptlog.ExportOptions{}))
			report := Must(attemptlog.Verify(t.Context(), run.policy, strings.NewReader(log.String()), attemptlog.Options{LogEnd: time.Now()}))
			RequireEqual(t, fmt.Sprintf("seed %d: %s", seed, report), report.OK && report.AttemptCount > 0, true)
		})
	}
}
