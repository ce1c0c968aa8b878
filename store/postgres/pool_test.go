package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"testing"
	"time"

	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

func TestParallelismFollowsPoolSize(t *testing.T) {
	url := server.Schema(t)
	for option, expected := range map[string]int{"": 4, "&pool_max_conns=1": 1, "&pool_max_conns=4": 2, "&pool_max_conns=50": 4} {
		RequireEqual(t, "Parallelism with "+option, openStore(t, postgres.Config{URL: url + option}).Parallelism(), expected)
	}
}

// Each listing waits for a table lock and each publish for an event key, on a connection if it gets one.
func TestBlockedCallersLeaveConnectionsToOthers(t *testing.T) {
	for _, c := range []struct {
		option                    string
		historyCount, callerCount int
	}{{"", 4, 7}, {"&pool_max_conns=4", 1, 2}, {"&pool_max_conns=2", 1, 1}} {
		t.Run(fmt.Sprintf("option=%q", c.option), func(t *testing.T) {
			url, name := server.Schema(t), rand.Text()
			s, observer := openStore(t, postgres.Config{URL: url + c.option + "&application_name=" + name}), newPool(t, url)
			endpoint, blocker := addEndpoint(t, s, "a"), beginPgxTx(t, s, url, "READ COMMITTED")
			RequireNoError(t, blocker.exec("LOCK hookretry_audit"))
			RequireNoError(t, appendEvent(t, blocker.outbox, 1, formatGeneratedID(1)))
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			var callers sync.WaitGroup
			defer callers.Wait()
			defer func() { RequireNoError(t, blocker.commit()) }()

			for range 20 {
				callers.Go(func() { Must(s.ListAudit(ctx, store.AuditQuery{KeyRange: getAllKeys()})) })
			}
			waitUntil(t, observer, "("+countLockWaiters+") = $2", name, c.historyCount)
			if c.callerCount > c.historyCount {
				RequireNoError(t, s.Append(ctx, newPublications(2, 1, endpoint), nil))
			}
			for range 20 {
				callers.Go(func() { _ = s.Append(ctx, newPublications(1, 1), nil) })
			}
			waitUntil(t, observer, "("+countLockWaiters+") = $2", name, c.callerCount)
			_, _, err := s.ListWakeups(ctx, store.WakeupQuery{Until: getBaseTime(), Limit: 1})
			RequireNoError(t, err)
			RequireNoError(t, s.Update(ctx, selectKeys(endpoint), func(store.Tx, []store.Endpoint) error { return nil }))
			RequireEqual(t, "connections that wait", queryValue[int](t, observer, countLockWaiters, name), c.callerCount)
		})
	}
}
