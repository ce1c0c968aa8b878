package scalingtest

import (
	"fmt"
	"testing"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/postgres"
)

const (
	maxRows = 100
	// largeBytes is the size of a large body or response.
	largeBytes = 16 * store.PruneBytesPerRow
)

func newPruneQuery(keys store.KeyRange) store.PruneQuery {
	return store.PruneQuery{KeyRange: keys, IsExpired: func(store.FinishedEvent) bool { return true }}
}

// sumWeight returns the rows that are subject to maxRows, with their bytes converted to rows.
func (db database) sumWeight() int {
	return db.queryInteger(fmt.Sprintf(`SELECT CAST((SELECT count(*) FROM @queue) + (SELECT count(*) FROM @endpoints) +
		(SELECT coalesce(sum(1 + length(body) / %d), 0) FROM @events) +
		(SELECT coalesce(sum(2 + length(response) / %[1]d), 0) FROM @history) +
		(SELECT coalesce(sum(1 + length(response) / %[1]d), 0) FROM @attempts) AS bigint)`, store.PruneBytesPerRow))
}

// insertMixedHistory adds narrow events, wide ones, large bodies and large responses, in that order.
func (db database) insertMixedHistory(tenant string) {
	db.insertEndpoints(tenant, interval{1, 150}, 1)
	db.insertEvents(tenant, interval{1, 124}, 0)
	db.insertDeliveries(interval{1, 120}, interval{1, 1}, succeeded, 0)
	db.insertDeliveries(interval{121, 124}, interval{1, 70}, failed, 0)
	db.insertDeliveries(interval{121, 124}, interval{71, 150}, succeeded, 0)
	db.insertAttempts(interval{121, 124}, interval{1, 150}, 0)
	db.insertEvents(tenant, interval{125, 150}, largeBytes)
	db.insertDeliveries(interval{149, 150}, interval{1, 15}, failed, largeBytes)
	db.insertAttempts(interval{149, 150}, interval{1, 15}, largeBytes)
	db.insertAudit(tenant, interval{1, 250})
}

// requireBoundedSteps calls step until it is done. A step may pass maxRows by its last delivery or event.
func requireBoundedSteps(t *testing.T, db database, step func() (done bool)) {
	t.Helper()
	const maxOvershoot = 3 + 2*largeBytes/store.PruneBytesPerRow
	for stepCount, done := 0, false; !done; stepCount++ {
		weight := db.sumWeight()
		auditCount := db.queryInteger("SELECT count(*) FROM @audit")
		done = step()
		if removed := weight - db.sumWeight(); removed >= maxRows+maxOvershoot {
			t.Fatalf("step %d removed the weight of %d rows with maxRows %d", stepCount, removed, maxRows)
		}
		if removed := auditCount - db.queryInteger("SELECT count(*) FROM @audit"); removed > maxRows {
			t.Fatalf("step %d removed %d audit entries with maxRows %d", stepCount, removed, maxRows)
		}
		if stepCount > 100 {
			t.Fatal("not done after 100 steps")
		}
	}
}

func requireRowCounts(t *testing.T, db database, expected map[string]int) {
	t.Helper()
	for _, table := range tables {
		if rowCount := db.queryInteger("SELECT count(*) FROM " + table); rowCount != expected[table] {
			t.Errorf("%s has %d rows, expected %d", table, rowCount, expected[table])
		}
	}
}

func TestPruneStepsAreBoundedAndKeepEventsWithPendingDeliveries(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, db database) {
		db.insertMixedHistory("a")
		db.insertEndpoints("a", interval{151, 151}, 1)
		db.insertDeliveries(interval{122, 122}, interval{151, 151}, pending, 0)
		db.insertDeliveries(interval{123, 123}, interval{151, 151}, stale, 0)
		keys := store.KeyRange{To: store.MaxKey(), Limit: maxRows}
		total := store.PruneResult{}
		requireBoundedSteps(t, db, func() bool {
			result, err := db.store.Prune(t.Context(), newPruneQuery(keys))
			requireNoError(t, err)
			total.Events = total.Events + result.Events
			total.Deliveries = total.Deliveries + result.Deliveries
			total.Audit = total.Audit + result.Audit
			keys.From = result.Next
			return result.Done
		})
		if expected := (store.PruneResult{Events: 148, Deliveries: 120 + 2*150 + 30, Audit: 250}); total != expected {
			t.Errorf("Prune reported %+v, expected %+v", total, expected)
		}
		requireRowCounts(t, db, map[string]int{"@endpoints": 151, "@events": 2, "@queue": 2, "@history": 300, "@attempts": 300})
	})
}

// On SQLite an Update excludes Prune altogether.
func TestPruneOnPostgresSkipsAnEventThatIsBeingRedelivered(t *testing.T) {
	ctx := t.Context()
	url := server.Schema(t)
	db := openPostgres(t, url)
	other, err := postgres.Open(ctx, url)
	requireNoError(t, err)
	defer func() { requireNoError(t, other.Close()) }()
	db.insertEndpoints("a", interval{1, 2}, 0)
	db.insertEvents("a", interval{1, 2}, 0)
	db.insertDeliveries(interval{1, 2}, interval{1, 2}, failed, 0)
	all := store.KeyRange{To: store.MaxKey(), Limit: maxRows}
	requireNoError(t, other.Update(ctx, store.Selection{Keys: []store.EndpointKey{1}}, func(tx store.Tx, _ []store.Endpoint) error {
		deliveries, err := tx.GetDeliveries([]store.DeliveryKey{{Event: newKey(1), Endpoint: 1}})
		requireNoError(t, err)
		requireNoError(t, getError(db.store.Prune(ctx, newPruneQuery(all))))
		deliveries[0].State = store.DeliveryState{Status: store.StatusPending, Due: newKey(1).Time()}
		return tx.Write(store.Changes{Reopened: deliveries})
	}))
	requireNoError(t, getError(db.store.Prune(ctx, newPruneQuery(all))))
	requireRowCounts(t, db, map[string]int{"@endpoints": 2, "@events": 1, "@queue": 1, "@history": 1, "@attempts": 1})
}

func TestPurgeTenantStepsAreBoundedAndKeepOtherTenants(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, db database) {
		db.insertMixedHistory("a")
		db.insertDeliveries(interval{1, 120}, interval{2, 3}, pending, 0)
		db.insertEndpoints("b", interval{200, 200}, 1)
		db.insertSample("b", smallSample, 200)
		db.exec(`UPDATE @endpoints SET id = NULL WHERE tenant = 'a'; INSERT INTO @tenants (tenant, version) VALUES ('a', 1), ('b', 1);
			INSERT INTO @endpoint_wakeups (endpoint_key, wake_at) VALUES (2, 1), (200, 1)`)
		requireBoundedSteps(t, db, func() bool {
			done, err := db.store.PurgeTenant(t.Context(), "a", maxRows)
			requireNoError(t, err)
			return done
		})
		requireRowCounts(t, db, map[string]int{
			"@endpoints": 1, "@tenants": 1, "@endpoint_wakeups": 1, "@events": sampleSize, "@audit": sampleSize, "@queue": sampleSize / 2, "@history": sampleSize / 2,
		})
	})
}

func TestRemovalCostIsFlatBesideOtherRows(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, db database) {
		nextEndpoint := smallEndpoint
		measure := func() costs {
			tenant := fmt.Sprint("small", nextEndpoint)
			endpoint := nextEndpoint
			nextEndpoint++
			db.insertEndpoints(tenant, interval{endpoint, endpoint}, 1)
			db.insertSample(tenant, smallSample, endpoint)
			db.exec(fmt.Sprintf("UPDATE @endpoints SET id = NULL WHERE endpoint_key = %d", endpoint))
			before := db.countReads()
			result, err := db.store.Prune(t.Context(), newPruneQuery(store.KeyRange{Tenant: &tenant, To: store.MaxKey(), Limit: maxRows}))
			requireNoError(t, err)
			afterPrune := db.countReads()
			done, err := db.store.PurgeTenant(t.Context(), tenant, maxRows)
			if err != nil || !done || !result.Done {
				t.Fatalf("Prune returned %+v, and PurgeTenant %t, %v; expected both to be done", result, done, err)
			}
			return costs{"Prune": afterPrune - before, "PurgeTenant": db.countReads() - afterPrune}
		}
		db.insertEndpoints("large", interval{largeEndpoint, largeEndpoint}, 1)
		db.insertOtherRows("large", largeEndpoint, succeeded, 0, baselineRowCount)
		baseline := measure()
		db.insertOtherRows("large", largeEndpoint, succeeded, baselineRowCount, *otherRowCount)
		db.insertAttempts(interval{1, *otherRowCount}, interval{largeEndpoint, largeEndpoint}, 0)
		requireFlat(t, baseline, measure())
		db.analyze()
		requireFlat(t, baseline, measure())
	})
}

func TestPruneEndpointsKeepsTheRowsThatTheApplicationCanReference(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, db database) {
		db.insertEndpoints("", interval{1, 2}, 0)
		db.exec("UPDATE @endpoints SET id = NULL; CREATE TABLE notes (endpoint bigint REFERENCES @endpoints ON DELETE CASCADE); INSERT INTO notes VALUES (1)")
		for _, expected := range []int{0, 2} {
			actual, err := db.store.PruneEndpoints(t.Context(), nil, 10)
			requireNoError(t, err)
			if actual != expected {
				t.Fatalf("removed %d endpoints, expected %d", actual, expected)
			}
			db.exec("DROP TABLE IF EXISTS notes")
		}
	})
}
