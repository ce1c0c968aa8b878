package pgtest_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hookretry/hookretry/internal/pgtest"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openConnection(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url+"&default_query_exec_mode=exec")
	requireNoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func TestProxy(t *testing.T) {
	var server pgtest.Server
	t.Cleanup(func() { requireNoError(t, server.Stop()) })
	serverURL, ctx := server.Schema(t), t.Context()
	proxy := pgtest.StartProxy(t, serverURL)
	conn := openConnection(t, proxy.URL)
	executeSQL := func(t *testing.T, conn *pgx.Conn, sql string) {
		t.Helper()
		_, err := conn.Exec(ctx, sql)
		requireNoError(t, err)
	}

	for _, c := range []struct {
		name          string
		expectedCount int
		call          func(*testing.T)
	}{
		{"counts each sequential statement", 3, func(t *testing.T) {
			for range 3 {
				executeSQL(t, conn, "SELECT 1")
			}
		}},
		{"counts a pipeline once", 1, func(t *testing.T) {
			var batch pgx.Batch
			for range 3 {
				batch.Queue("SELECT 1")
			}
			requireNoError(t, conn.SendBatch(ctx, &batch).Close())
		}},
		{"forwards a multi-chunk request and response as one round trip", 1, func(t *testing.T) {
			expected, actual := strings.Repeat(rand.Text(), 200_000), ""
			requireNoError(t, conn.QueryRow(ctx, "SELECT $1::text", expected).Scan(&actual))
			if actual != expected {
				t.Errorf("the %d bytes returned differ from the %d bytes sent", len(actual), len(expected))
			}
		}},
		{"counts LISTEN but not the notification", 1, func(t *testing.T) {
			executeSQL(t, conn, "LISTEN proxy_test")
			executeSQL(t, openConnection(t, serverURL), "NOTIFY proxy_test")
			_, err := conn.WaitForNotification(ctx)
			requireNoError(t, err)
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if actualCount := proxy.CountRoundTrips(func() { c.call(t) }); actualCount != c.expectedCount {
				t.Errorf("got %d round trips, expected %d", actualCount, c.expectedCount)
			}
		})
	}

	t.Run("delays a request, and disconnects clients on Close", func(t *testing.T) {
		const delay = 20 * time.Millisecond
		delayingProxy, err := pgtest.NewProxy(serverURL, delay)
		requireNoError(t, err)
		conn := openConnection(t, delayingProxy.URL)
		start := time.Now()
		executeSQL(t, conn, "SELECT 1")
		if elapsed := time.Since(start); elapsed < delay {
			t.Errorf("the round trip took %v, expected at least %v", elapsed, delay)
		}
		requireNoError(t, delayingProxy.Close())
		if conn.Ping(ctx) == nil {
			t.Error("Ping succeeded after Close")
		}
	})
}
