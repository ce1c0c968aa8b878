package postgres_test

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

func selectKeys(keys ...store.EndpointKey) store.Selection { return store.Selection{Keys: keys} }

// runStep reads ten deliveries from a position, retries the last, finishes the others, and loads their events.
func runStep(t *testing.T, s *postgres.Store, endpoint store.EndpointKey, from store.QueuePosition) (next store.QueuePosition) {
	const deliveryCount = 10
	loadedCount := 0
	RequireNoError(t, s.Update(t.Context(), selectKeys(endpoint), func(tx store.Tx, locked []store.Endpoint) error {
		queue := Must(tx.ReadQueues([]store.QueueRead{{Endpoint: endpoint, From: from, Until: getBaseTime(), Limit: deliveryCount}}))[0]
		changes := store.Changes{Endpoints: locked, Deliveries: queue}
		var eventKeys []store.Key
		for i := range queue {
			delivery := &queue[i]
			next, eventKeys = store.QueuePosition{Due: delivery.State.Due, Seq: delivery.Seq + 1}, append(eventKeys, delivery.Key.Event)
			delivery.State, delivery.LastAttemptAt = store.DeliveryState{Status: store.StatusSucceeded}, getBaseTime()
			changes.Attempts = append(changes.Attempts, store.Attempt{Delivery: delivery.Key, Seq: 1, Start: getBaseTime()})
		}
		queue[len(queue)-1].State = store.DeliveryState{Status: store.StatusPending, Due: getBaseTime().Add(time.Hour)}
		tx.LoadEvents(eventKeys, func(store.Event) { loadedCount++ })
		return tx.Write(changes)
	}))
	RequireEqual(t, "loaded events", loadedCount, deliveryCount)
	return next
}

func TestStepTakesThreeRoundTripsAndPollTakesOne(t *testing.T) {
	proxy := pgtest.StartProxy(t, server.Schema(t))
	s := openStore(t, postgres.Config{Pool: newSingleConnectionPool(t, proxy.URL)})
	endpoint := addEndpoint(t, s, "a")
	RequireNoError(t, s.Append(t.Context(), newPublications(0, 20, endpoint), nil))
	poll := func() {
		due, _, err := s.ListWakeups(t.Context(), store.WakeupQuery{Until: getBaseTime(), Limit: 10})
		RequireNoError(t, err)
		RequireEqual(t, "wakeups", due, []store.Wakeup{{Endpoint: endpoint, At: getBaseTime()}})
	}
	poll() // The first of each call prepares its statements.
	next := runStep(t, s, endpoint, store.QueuePosition{})
	RequireEqual(t, "round trips of a step", proxy.CountRoundTrips(func() { runStep(t, s, endpoint, next) }), 3)
	RequireEqual(t, "round trips of ListWakeups", proxy.CountRoundTrips(poll), 1)
}

// The plans are cached while the statistics record that the tables are nearly empty, and an open
// snapshot keeps every dead row in the indexes.
func TestStepReadsNeitherBacklogNorDeadRows(t *testing.T) {
	url := server.Schema(t)
	pool := newSingleConnectionPool(t, url)
	s := openStore(t, postgres.Config{Pool: pool})
	endpoint := addEndpoint(t, s, "a")
	Must(pool.Exec(t.Context(), "VACUUM ANALYZE hookretry_queue, hookretry_events, hookretry_history, hookretry_endpoints, hookretry_endpoint_wakeups"))
	RequireNoError(t, s.Append(t.Context(), newPublications(0, 10, endpoint), nil))
	next := runStep(t, s, endpoint, store.QueuePosition{})

	RequireNoError(t, beginPgxTx(t, s, url, "REPEATABLE READ").exec("SELECT"))
	RequireNoError(t, s.Append(t.Context(), newPublications(10, 3000, endpoint), nil))
	for range 40 {
		next = runStep(t, s, endpoint, next)
	}
	initialCount := countEntriesRead(t, pool)
	runStep(t, s, endpoint, next)
	if rowCount := countEntriesRead(t, pool) - initialCount; rowCount > 300 {
		t.Errorf("a step of 10 deliveries read %d rows and index entries", rowCount)
	}
}

func TestLockedEndpointDoesNotBlockOthers(t *testing.T) {
	s := openStore(t, postgres.Config{URL: server.Schema(t)})
	a, b := addEndpoint(t, s, "a"), addEndpoint(t, s, "b")
	RequireNoError(t, s.Update(t.Context(), selectKeys(a), func(store.Tx, []store.Endpoint) error {
		RequireNoError(t, appendEvent(t, s, 1, "id", a, b))
		return s.Update(t.Context(), selectKeys(a, b), func(_ store.Tx, locked []store.Endpoint) error {
			RequireEqual(t, "locked", []any{len(locked), locked[0].ID}, []any{1, "b"})
			return nil
		})
	}))
	due, _, err := s.ListWakeups(t.Context(), store.WakeupQuery{Until: getBaseTime(), Limit: 10})
	RequireNoError(t, err)
	RequireEqual(t, "wakeups", due, []store.Wakeup{{Endpoint: a, At: getBaseTime()}})
}

func TestUpdateClearsWakeTimeStoredDuringItsLockWait(t *testing.T) {
	url, name := server.Schema(t), rand.Text()
	s, observer := openStore(t, postgres.Config{URL: url + "&application_name=" + name}), newPool(t, url)
	endpoint, result := addEndpoint(t, s, "a"), make(chan error)
	Must(observer.Exec(t.Context(), "SELECT"))
	var clearedAt time.Time
	RequireNoError(t, s.Update(t.Context(), selectKeys(endpoint), func(tx store.Tx, locked []store.Endpoint) error {
		go func() {
			var err error
			for isLocked := false; err == nil && !isLocked; { // It leaves the endpoint out after a long wait.
				err = s.Update(t.Context(), selectKeys(endpoint), func(_ store.Tx, locked []store.Endpoint) error {
					if isLocked = len(locked) > 0; isLocked {
						clearedAt = locked[0].WakeAt
					}
					return nil
				})
			}
			result <- err
		}()
		waitUntil(t, observer, "("+countLockWaiters+") = 1", name)
		locked[0].WakeAt = getBaseTime()
		return tx.Write(store.Changes{Endpoints: locked})
	}))
	RequireNoError(t, <-result)
	RequireEqual(t, "WakeAt", clearedAt, getBaseTime())
}

func TestListWakeupsFindsEndpointBehindManyRowsOfAnother(t *testing.T) {
	pool := newPool(t, server.Schema(t))
	s := openStore(t, postgres.Config{Pool: pool})
	a, b := addEndpoint(t, s, "a"), addEndpoint(t, s, "b")
	Must(pool.Exec(t.Context(), "INSERT INTO hookretry_endpoint_wakeups SELECT $1, generate_series(1, 5000)", int64(a)))
	RequireNoError(t, appendEvent(t, s, 1, "id", b))
	due, _, err := s.ListWakeups(t.Context(), store.WakeupQuery{Until: getBaseTime(), Limit: 2})
	RequireNoError(t, err)
	RequireEqual(t, "wakeups", due, []store.Wakeup{{Endpoint: a, At: time.UnixMicro(1).UTC()}, {Endpoint: b, At: getBaseTime()}})
}
