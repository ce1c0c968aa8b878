package httpsender

import (
	"context"
	"testing"
	"testing/synctest"

	"golang.org/x/sync/singleflight"

	. "github.com/hookretry/hookretry/internal/testkit"
)

// startSharedProbe returns the channel for the result of runSharedProbe, once that call has blocked or returned.
func startSharedProbe(ctx context.Context, group *singleflight.Group, probe func() bool) <-chan bool {
	result := make(chan bool, 1)
	go func() { result <- runSharedProbe(ctx, group, probe) }()
	synctest.Wait()
	return result
}

func TestWaitingAttemptsShareTheResultOfAProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group singleflight.Group
		probeResult := make(chan bool)
		first := startSharedProbe(t.Context(), &group, func() bool { return <-probeResult })
		second := startSharedProbe(t.Context(), &group, func() bool { return false })
		probeResult <- true
		RequireEqual(t, "results", []bool{<-first, <-second}, []bool{true, true})
	})
}

func TestAProbeWhoseAttemptEndsDoesNotFailTheWaitingAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var group singleflight.Group
		ctx, cancel := context.WithCancel(t.Context())
		first := startSharedProbe(ctx, &group, func() bool {
			<-ctx.Done()
			return false
		})
		second := startSharedProbe(t.Context(), &group, func() bool { return true })
		cancel()
		RequireEqual(t, "results", []bool{<-first, <-second}, []bool{false, true})
	})
}
