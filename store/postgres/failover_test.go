package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

// failoverProxy routes new connections to its target and leaves existing ones open, as a DNS change does.
type failoverProxy struct {
	url    string
	target atomic.Pointer[pgtest.Cluster]
}

func startFailoverProxy(t *testing.T, target *pgtest.Cluster) *failoverProxy {
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	proxy := &failoverProxy{url: "postgres://postgres@" + listener.Addr().String() + "/postgres?sslmode=disable&pool_max_conns=8&pool_min_conns=8"}
	proxy.target.Store(target)
	var group sync.WaitGroup
	copyAndClose := func(destination, source net.Conn) {
		_, _ = io.Copy(destination, source)
		_ = destination.Close()
	}
	group.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			backend := Must(new(net.Dialer).DialContext(context.Background(), "tcp", fmt.Sprint("127.0.0.1:", Must(pgx.ParseConfig(proxy.target.Load().URL)).Port)))
			group.Go(func() { copyAndClose(client, backend) })
			group.Go(func() { copyAndClose(backend, client) })
		}
	})
	t.Cleanup(func() {
		RequireNoError(t, listener.Close())
		group.Wait()
	})
	return proxy
}

// The standby stands for a former primary: it is read-only, and receives no further changes.
func TestPoolLeavesReadOnlyServerAfterFailover(t *testing.T) {
	t.Parallel()
	primary, err := pgtest.NewCluster()
	pgtest.Require(t, err)
	t.Cleanup(func() { RequireNoError(t, primary.Remove()) })
	healthyStore := openStore(t, postgres.Config{URL: primary.URL})
	standby := Must(primary.NewDetachedStandby())
	t.Cleanup(func() { RequireNoError(t, standby.Remove()) })
	healthy := Must(hookretry.New(hookretry.Config{Store: healthyStore}))
	Must(healthy.AddEndpoint(t.Context(), hookretry.EndpointConfig{ID: "a", URL: "https://example.com"}))
	event := hookretry.Event{Type: "t"}
	Must(healthy.Publish(t.Context(), event))

	publish := func(t *testing.T, s *postgres.Store, outbox store.Outbox) error {
		published, err := Must(hookretry.New(hookretry.Config{Store: s})).WithTx(outbox).Publish(t.Context(), event)
		if err == nil {
			RequireEqual(t, "deliveries to the endpoint that the standby lacks", len(published.Deliveries), 1)
		}
		return err
	}
	type operation func(*testing.T, *postgres.Store, postgres.Config) error
	operations := map[string]operation{
		"Publish": func(t *testing.T, s *postgres.Store, _ postgres.Config) error { return publish(t, s, s) },
		"Append": func(t *testing.T, s *postgres.Store, _ postgres.Config) error {
			return s.Append(t.Context(), []store.Publication{{Event: store.Event{Key: store.NewKey(time.Now(), 0), ID: t.Name()}}}, nil)
		},
		"AddEndpoint": func(t *testing.T, s *postgres.Store, _ postgres.Config) error {
			_, err := s.AddEndpoint(t.Context(), store.Endpoint{ID: t.Name()}, nil)
			return err
		},
		"ListWakeups": func(t *testing.T, s *postgres.Store, _ postgres.Config) error {
			due, _, err := s.ListWakeups(t.Context(), store.WakeupQuery{Until: time.Now(), Limit: 1})
			RequireEqual(t, "the standby's empty queue is reported without an error", err == nil && len(due) == 0, false)
			return err
		},
	}
	// Each operation must fail on the standby, and succeed within 5 seconds of the failover.
	check := func(name string, applicationPool bool, operation operation) {
		t.Run(fmt.Sprintf("%s/applicationPool=%t", name, applicationPool), func(t *testing.T) {
			proxy := startFailoverProxy(t, standby)
			cfg := postgres.Config{URL: proxy.url, NoListen: true}
			if applicationPool {
				cfg.URL, cfg.Pool = "", newPool(t, proxy.url)
			}
			s := openStore(t, cfg)
			Must(s.CountRows(t.Context(), store.EndpointQuery{})) // Listings work on a standby.
			proxy.target.Store(primary)
			RequireErrorContains(t, operation(t, s, cfg), "read-only")
			RequireNoError(t, backoff.Retry(func() error { return operation(t, s, cfg) }, backoff.WithMaxRetries(backoff.NewConstantBackOff(50*time.Millisecond), 100)))
		})
	}
	for name, operation := range operations {
		check(name, false, operation)
		check(name, true, operation)
	}
	check("PublishInTransaction", true, func(t *testing.T, s *postgres.Store, cfg postgres.Config) error {
		return pgx.BeginFunc(t.Context(), cfg.Pool, func(tx pgx.Tx) error { return publish(t, s, s.Tx(tx)) })
	})

	t.Run("RunDeliversWithNoListen", func(t *testing.T) {
		proxy := startFailoverProxy(t, standby)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		engine := Must(hookretry.New(hookretry.Config{
			Store: openStore(t, postgres.Config{Pool: newPool(t, proxy.url), NoListen: true}),
			Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
				cancel()
				return hookretry.Response{StatusCode: 200}, nil
			}),
		}))
		proxy.target.Store(primary)
		RequireNoError(t, engine.Run(ctx))
		RequireEqual(t, "the Sender was called before the timeout", errors.Is(ctx.Err(), context.Canceled), true)
	})
}
