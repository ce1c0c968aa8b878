package postgres_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

func requireErrorIs(t *testing.T, label string, actual, expected error) {
	t.Helper()
	if !errors.Is(actual, expected) {
		t.Fatalf("%s: got the error %v, expected %v", label, actual, expected)
	}
}

// runWithEachOutbox calls test with the pool and with each kind of transaction, all through a proxy.
func runWithEachOutbox(t *testing.T, test func(*testing.T, *pgtest.Proxy, store.Outbox, store.EndpointKey)) {
	kinds := listTransactionKinds()
	kinds["pool"] = func(_ *testing.T, s *postgres.Store, _, _ string) applicationTx { return applicationTx{outbox: s} }
	for name, begin := range kinds {
		t.Run(name, func(t *testing.T) {
			proxy := pgtest.StartProxy(t, server.Schema(t))
			s := openStore(t, postgres.Config{Pool: newSingleConnectionPool(t, proxy.URL)})
			endpoint := addEndpoint(t, s, "a")
			test(t, proxy, begin(t, s, proxy.URL, "READ COMMITTED").outbox, endpoint)
		})
	}
}

func TestAppendOfOneEventTakesOneRoundTrip(t *testing.T) {
	runWithEachOutbox(t, func(t *testing.T, proxy *pgtest.Proxy, outbox store.Outbox, endpoint store.EndpointKey) {
		versions := lookUpVersions(t, outbox)
		RequireNoError(t, appendEvent(t, outbox, 1, formatGeneratedID(1), endpoint)) // prepares the statements
		for _, c := range []struct {
			name        string
			publication store.Publication
			versions    []store.TenantVersion
			expected    error
		}{
			{"a generated id", newPublication(2, formatGeneratedID(2), endpoint), versions, nil},
			{"a caller's id", newPublication(3, "id", endpoint), versions, nil},
			{"a duplicate id", newPublication(4, "id", endpoint), versions, store.ErrConflict},
			{"a duplicate key", newPublication(3, "other", endpoint), versions, store.ErrConflict},
			{"a stale version", newPublication(6, "new", endpoint), []store.TenantVersion{{}}, store.ErrStaleVersion},
			{"no deliveries", newPublication(6, "new"), versions, nil},
		} {
			RequireEqual(t, "round trips with "+c.name, proxy.CountRoundTrips(func() {
				requireErrorIs(t, c.name, outbox.Append(t.Context(), []store.Publication{c.publication}, c.versions), c.expected)
			}), 1)
		}
	})
}

func TestBatchAppendStoresAllOrNothingAtEachSize(t *testing.T) {
	runWithEachOutbox(t, func(t *testing.T, _ *pgtest.Proxy, outbox store.Outbox, endpoint store.EndpointKey) {
		ctx := t.Context()
		versions := lookUpVersions(t, outbox)
		RequireNoError(t, errors.Join(appendEvent(t, outbox, 1, "id"), appendEvent(t, outbox, 2, formatGeneratedID(2))))
		var lastSeq int64
		for i, size := range []struct{ eventCount, bodyBytes int }{{3, 0}, {600, 10}, {4, 600_000}} {
			first := 1000 * (i + 1)
			batch := newPublications(first, size.eventCount, endpoint)
			names := []store.Name{}
			for j := range batch {
				event := &batch[j].Event
				delivery := &batch[j].Deliveries[0]
				event.Body = bytes.Repeat([]byte{byte(j)}, size.bodyBytes)
				event.Attributes = `{"a\"}`
				event.Missed = []store.EndpointKey{7}
				delivery.BodyBytes = size.bodyBytes
				delivery.State.Step = j % 3
				delivery.State.Attempts = j % 2
				if j%2 == 1 {
					delivery.ImportedID = "NULL"
					delivery.LastAttemptAt = getBaseTime()
					delivery.LastStatusCode = 500
				}
				names = append(names, store.Name{ID: event.ID})
			}
			for _, duplicateID := range []string{"id", formatGeneratedID(2), formatGeneratedID(first)} {
				requireErrorIs(t, duplicateID, outbox.Append(ctx, append(slices.Clone(batch), newPublication(first+999, duplicateID)), versions), store.ErrConflict)
			}
			requireErrorIs(t, "a stale version", outbox.Append(ctx, batch, []store.TenantVersion{{}}), store.ErrStaleVersion)
			RequireNoError(t, outbox.Append(ctx, batch, versions))

			found := Must(outbox.Lookup(ctx, store.LookupQuery{Events: names}))
			RequireEqual(t, "event and delivery counts", []int{len(found.Events), len(found.Deliveries)}, []int{len(batch), len(batch)})
			for j, expected := range batch {
				seq := found.Events[j].Seq
				RequireEqual(t, "seq increases", seq > lastSeq, true)
				RequireEqual(t, "the body is intact", bytes.Equal(found.Events[j].Body, expected.Event.Body), true)
				lastSeq = seq
				expected.Event.Seq = seq
				expected.Deliveries[0].Seq = seq
				expected.Event.Body = nil
				found.Events[j].Body = nil
				expected.Event.BodyBytes = size.bodyBytes
				RequireEqual(t, "the event", found.Events[j], expected.Event)
				RequireEqual(t, "the delivery", found.Deliveries[j].Delivery, expected.Deliveries[0])
			}
		}
	})
}

func TestLargeBatchAllocatesLessThanItsBodies(t *testing.T) {
	s := openStore(t, postgres.Config{URL: server.Schema(t)})
	batch := newPublications(1, 40, addEndpoint(t, s, "a"))
	body := make([]byte, 1<<20)
	for i := range batch {
		batch[i].Event.Body = body
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	RequireNoError(t, s.Append(t.Context(), batch, nil))
	runtime.ReadMemStats(&after)
	if byteCount := int(after.TotalAlloc - before.TotalAlloc); byteCount > len(batch)*len(body)/2 {
		t.Errorf("Append allocated %d bytes for %d bytes of bodies", byteCount, len(batch)*len(body))
	}
}

func TestOutboxLeavesApplicationSettingsUnchanged(t *testing.T) {
	url := server.Schema(t)
	s := openStore(t, postgres.Config{URL: url})
	for name, begin := range listTransactionKinds() {
		tx := begin(t, s, url, "READ COMMITTED")
		RequireNoError(t, tx.exec("CREATE TEMPORARY TABLE initial AS SELECT name, setting FROM pg_settings"))
		RequireNoError(t, errors.Join(appendEvent(t, tx.outbox, 1, name), tx.outbox.Append(t.Context(), newPublications(2, 2), lookUpVersions(t, tx.outbox))))
		Must(tx.outbox.Lookup(t.Context(), store.LookupQuery{Events: []store.Name{{ID: name}}}))
		RequireNoError(t, tx.exec("SELECT 1 / (count(*) = 0)::int FROM (SELECT name, setting FROM pg_settings EXCEPT TABLE initial) changed"))
		RequireNoError(t, tx.rollback())
	}
}

func TestSerializablePublishersOfUnrelatedEventsAllCommit(t *testing.T) {
	for name, begin := range listTransactionKinds() {
		t.Run(name, func(t *testing.T) {
			url := server.Schema(t)
			s := openStore(t, postgres.Config{URL: url})
			endpoint := addEndpoint(t, s, "a")
			transactions := []applicationTx{begin(t, s, url, "SERIALIZABLE"), begin(t, s, url, "SERIALIZABLE"), begin(t, s, url, "SERIALIZABLE")}
			eventCount := 0
			// Ten rounds cover custom and generic plans.
			for range 10 {
				for _, tx := range transactions {
					batch := []store.Publication{
						newPublication(eventCount, ids.NewEnvelopeID(newKey(eventCount)), endpoint),
						newPublication(eventCount+1, fmt.Sprint(eventCount), endpoint),
						newPublication(eventCount+2, formatGeneratedID(eventCount+2), endpoint),
					}
					eventCount += len(batch)
					versions := lookUpVersions(t, tx.outbox)
					RequireNoError(t, errors.Join(tx.outbox.Append(t.Context(), batch[:1], versions), tx.outbox.Append(t.Context(), batch[1:], versions)))
				}
			}
			for _, tx := range transactions {
				RequireNoError(t, tx.commit())
			}
			RequireEqual(t, "stored events", countEvents(t, s), eventCount)
		})
	}
}

func TestDeadlockInApplicationTransactionIsTheDriversError(t *testing.T) {
	for name, begin := range listTransactionKinds() {
		for _, batchSize := range []int{1, 2} {
			t.Run(fmt.Sprintf("%s/batchSize=%d", name, batchSize), func(t *testing.T) {
				t.Parallel()
				url := server.Schema(t)
				s := openStore(t, postgres.Config{URL: url})
				transactions := []applicationTx{begin(t, s, url, "READ COMMITTED"), begin(t, s, url, "READ COMMITTED")}
				results := make(chan error)
				for i, tx := range transactions {
					RequireNoError(t, appendEvent(t, tx.outbox, i, fmt.Sprint(i)))
				}
				for i, tx := range transactions {
					go func() {
						batch := append(newPublications(10+i, batchSize-1), newPublication(20+i, fmt.Sprint(1-i)))
						err := tx.outbox.Append(t.Context(), batch, nil)
						results <- errors.Join(err, tx.rollback())
					}()
				}
				err := errors.Join(<-results, <-results)
				var driverErr *pgconn.PgError
				if !errors.As(err, &driverErr) || driverErr.Code != "40P01" || errors.Is(err, store.ErrConflict) {
					t.Errorf("got the error %v, expected SQLSTATE 40P01", err)
				}
			})
		}
	}
}

func TestIDHeldByOpenTransactionIsErrLocked(t *testing.T) {
	url := server.Schema(t)
	s := openStore(t, postgres.Config{URL: url + "&pool_max_conns=1"})
	tx := beginPgxTx(t, s, url, "READ COMMITTED")
	RequireNoError(t, appendEvent(t, tx.outbox, 0, "held"))
	for _, otherCount := range []int{0, 1, 600} {
		err := s.Append(t.Context(), append(newPublications(10, otherCount), newPublication(1, "held")), nil)
		requireErrorIs(t, fmt.Sprint("beside ", otherCount, " other events"), err, store.ErrLocked)
	}
	RequireNoError(t, errors.Join(appendEvent(t, s, 2, "other"), tx.commit()))
	requireErrorIs(t, "after the commit", appendEvent(t, s, 1, "held"), store.ErrConflict)
	RequireEqual(t, "stored events", countEvents(t, s), 2)
}

func TestGeneratedIDHeldByOpenTransactionIsStoredOnce(t *testing.T) {
	url := server.Schema(t)
	name := rand.Text()
	s := openStore(t, postgres.Config{URL: url})
	pool := newPool(t, url)
	eventCount := 0
	for kind, begin := range listTransactionKinds() {
		for _, otherCount := range []int{0, 1, 600} {
			for _, commits := range []bool{true, false} {
				first := 1000 * (eventCount + 1)
				holder := begin(t, s, url, "READ COMMITTED")
				repeater := begin(t, s, url+"&application_name="+name, "READ COMMITTED")
				RequireNoError(t, appendEvent(t, holder.outbox, first, formatGeneratedID(first)))
				batch := append(newPublications(first+2, otherCount), newPublication(first+1, formatGeneratedID(first)))
				requireErrorIs(t, "on the pool", s.Append(t.Context(), batch, nil), store.ErrLocked)
				result := make(chan error)
				go func() { result <- repeater.outbox.Append(t.Context(), batch, nil) }()
				waitUntil(t, pool, "("+countLockWaiters+") = 1", name)
				eventCount++
				if commits {
					RequireNoError(t, holder.commit())
					requireErrorIs(t, kind, <-result, store.ErrConflict)
				} else {
					RequireNoError(t, errors.Join(holder.rollback(), <-result))
					eventCount += otherCount
				}
				RequireNoError(t, repeater.commit())
				RequireEqual(t, "stored events", countEvents(t, s), eventCount)
			}
		}
	}
}

func TestIDThatCommittedAfterTheSnapshotIsASerializationFailure(t *testing.T) {
	url := server.Schema(t)
	s := openStore(t, postgres.Config{URL: url})
	engine := Must(hookretry.New(hookretry.Config{Store: s}))
	for kind, begin := range listTransactionKinds() {
		for _, isolationLevel := range []string{"REPEATABLE READ", "SERIALIZABLE"} {
			for _, id := range []string{kind + isolationLevel, ""} {
				single := begin(t, s, url, isolationLevel)
				batch := begin(t, s, url, isolationLevel)
				RequireNoError(t, errors.Join(single.exec("SELECT 1"), batch.exec("SELECT 1")))
				repeated := hookretry.Event{ID: Must(engine.Publish(t.Context(), hookretry.Event{ID: id, Type: "t"})).EventID, Type: "t"}
				_, singleErr := engine.WithTx(single.outbox).Publish(t.Context(), repeated)
				_, batchErr := engine.WithTx(batch.outbox).PublishBatch(t.Context(), []hookretry.Event{{Type: "t"}, repeated})
				for _, err := range []error{singleErr, batchErr} {
					if driverErr, ok := errors.AsType[*pgconn.PgError](err); !ok || driverErr.Code != "40001" || errors.Is(err, store.ErrConflict) {
						t.Errorf("%s, %s, id %q: got the error %v, expected SQLSTATE 40001", kind, isolationLevel, id, err)
					}
				}
				RequireNoError(t, errors.Join(single.rollback(), batch.rollback()))
			}
		}
	}
}

// The transactions hold every connection of the store's pool.
func TestSerializablePublishersThatRepeatStoredIDsAllCommit(t *testing.T) {
	const transactionCount = 4
	ctx := t.Context()
	pool := newPool(t, server.Schema(t)+fmt.Sprint("&pool_max_conns=", transactionCount))
	s := openStore(t, postgres.Config{Pool: pool})
	engine := Must(hookretry.New(hookretry.Config{Store: s}))
	Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{URL: "https://example.com"}))
	for round, idFormat := range []string{"stored-%d", ""} {
		var stored []hookretry.Published
		for i := range transactionCount {
			event := hookretry.Event{Type: "t"}
			if idFormat != "" {
				event.ID = fmt.Sprintf(idFormat, i)
			}
			stored = append(stored, Must(engine.Publish(ctx, event)))
		}
		var transactions []pgx.Tx
		for i := range transactionCount {
			tx := Must(pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.Serializable}))
			defer func() { _ = tx.Rollback(ctx) }()
			transactions = append(transactions, tx)
			repeated := hookretry.Event{ID: stored[i].EventID, Type: "t"}
			published := Must(engine.WithTx(s.Tx(tx)).PublishBatch(ctx, []hookretry.Event{{ID: fmt.Sprint("new", round, i), Type: "t"}, repeated}))
			stored[i].Duplicate = true
			RequireEqual(t, "the repeat in a batch", published[1], stored[i])
			RequireEqual(t, "the repeat alone", Must(engine.WithTx(s.Tx(tx)).Publish(ctx, repeated)), stored[i])
		}
		for _, tx := range transactions {
			Must(engine.WithTx(s.Tx(tx)).Publish(ctx, hookretry.Event{Type: "t"}))
		}
		for _, tx := range transactions {
			RequireNoError(t, tx.Commit(ctx))
		}
	}
}

func TestSerializableBatchCanRepeatAStoredIDAndOneOfItsOwn(t *testing.T) {
	url := server.Schema(t)
	s := openStore(t, postgres.Config{URL: url})
	engine := Must(hookretry.New(hookretry.Config{Store: s}))
	events := []hookretry.Event{{ID: "stored", Type: "t"}, {ID: "own", Type: "t"}, {ID: "new", Type: "t"}}
	Must(engine.Publish(t.Context(), events[0]))
	publisher := engine.WithTx(beginPgxTx(t, s, url, "SERIALIZABLE").outbox)
	Must(publisher.Publish(t.Context(), events[1]))
	published := Must(publisher.PublishBatch(t.Context(), events))
	RequireEqual(t, "Duplicate", []bool{published[0].Duplicate, published[1].Duplicate, published[2].Duplicate}, []bool{true, true, false})
}

func TestRepeatOfAGeneratedIDMeetsTheApplicationsConstraints(t *testing.T) {
	pool := newPool(t, server.Schema(t))
	s := openStore(t, postgres.Config{Pool: pool})
	Must(pool.Exec(t.Context(), "ALTER TABLE hookretry_events ADD CHECK (id <> '' AND type <> '')"))
	RequireNoError(t, appendEvent(t, s, 1, formatGeneratedID(1)))
	requireErrorIs(t, "the repeat", appendEvent(t, s, 2, formatGeneratedID(1)), store.ErrConflict)
	RequireNoError(t, appendEvent(t, s, 3, formatGeneratedID(4)))
}
