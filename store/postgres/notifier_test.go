package postgres

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestNotifierSendsAtOnceAndThenOncePerInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var actual []int64
		n := newNotifier(func(context.Context, string) { actual = append(actual, time.Since(start).Milliseconds()) })
		for _, scheduledAt := range []time.Duration{0, 1, 2, 9, 11, 12, 45} {
			time.Sleep(time.Until(start.Add(scheduledAt * time.Millisecond)))
			n.scheduleNotification()
		}
		n.close()
		if expected := []int64{0, 10, 20, 45}; !slices.Equal(actual, expected) {
			t.Errorf("sent at %v ms, expected %v", actual, expected)
		}
	})
}
