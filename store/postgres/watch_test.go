package postgres_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/postgres"
)

func TestWatchReportsOnlyNotifyOfOtherStores(t *testing.T) {
	url := server.Schema(t)
	listener, other := openStore(t, postgres.Config{URL: url + "&pool_max_conns=1"}), openStore(t, postgres.Config{URL: url})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var callCount atomic.Int64
	notified, done := make(chan struct{}, 10), make(chan error)
	go func() {
		done <- listener.Watch(ctx, func() {
			callCount.Add(1)
			notified <- struct{}{}
		})
	}()
	<-notified
	RequireNoError(t, appendEvent(t, other, 1, "id", addEndpoint(t, listener, "a")))
	listener.Notify()
	other.Notify()
	<-notified
	RequireNoError(t, errors.Join(other.Close(), listener.Close()))
	cancel()
	requireErrorIs(t, "Watch", <-done, context.Canceled)
	RequireEqual(t, "calls of notified", callCount.Load(), 2)
}

func TestNotifySendsNothingUnderNoListenOrAfterClose(t *testing.T) {
	proxy := pgtest.StartProxy(t, server.Schema(t))
	pool := newSingleConnectionPool(t, proxy.URL)
	countRoundTrips := func(s *postgres.Store) int {
		return proxy.CountRoundTrips(func() {
			s.Notify()
			RequireNoError(t, s.Close())
		})
	}
	s := openStore(t, postgres.Config{Pool: pool})
	RequireEqual(t, "Close waits for the notification", countRoundTrips(s) > 0, true)
	RequireEqual(t, "round trips after Close", countRoundTrips(s), 0)
	RequireEqual(t, "round trips under NoListen", countRoundTrips(openStore(t, postgres.Config{Pool: pool, NoListen: true})), 0)
}
