package scalingtest

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/hookretry/hookretry/store"
)

var otherRowCount = flag.Int("rows", 8_000, "the number of other deliveries beside which listings are measured")

const (
	pageSize = 10
	// The other rows are on both sides of middleEvent, so that a scan in either direction meets them.
	middleEvent = 10_000_000
	// A sample has pageSize events in each deliveryState.
	sampleSize = 4 * pageSize
	// baselineRowCount is enough for each search to use the path that it uses at any larger size.
	baselineRowCount = 1200

	largeEndpoint, smallEndpoint, wideEndpoint = 1, 2, 3
	largeSample, smallSample, wideSample       = middleEvent, middleEvent + sampleSize, middleEvent + 2*sampleSize
)

func (db database) insertSample(tenant string, firstEvent, endpoint int) {
	db.insertEvents(tenant, interval{firstEvent, firstEvent + sampleSize - 1}, 0)
	db.insertAudit(tenant, interval{firstEvent, firstEvent + sampleSize - 1})
	for i, state := range deliveryStates {
		db.insertDeliveries(interval{firstEvent + i*pageSize, firstEvent + (i+1)*pageSize - 1}, interval{endpoint, endpoint}, state, 0)
	}
}

// insertOtherRows raises their number from previousCount to rowCount.
func (db database) insertOtherRows(tenant string, endpoint int, state deliveryState, previousCount, rowCount int) {
	near, far := 3*sampleSize+previousCount/2, 3*sampleSize+rowCount/2-1
	for _, events := range []interval{{middleEvent - far, middleEvent - near}, {middleEvent + near, middleEvent + far}} {
		db.insertEvents(tenant, events, 0)
		db.insertDeliveries(events, interval{endpoint, endpoint}, state, 0)
		if state == succeeded {
			db.insertAudit(tenant, events)
		}
	}
}

// costs maps the name of a call to what it reads.
type costs map[string]int

func selectPage(tenant *string) store.KeyRange {
	return store.KeyRange{Tenant: tenant, To: store.MaxKey(), Limit: pageSize}
}

func (c costs) measurePages(t *testing.T, db database, scope string, query store.DeliveryQuery, expectedCount int) {
	for _, query.Status = range []store.Status{"", store.StatusPending, store.StatusSucceeded, store.StatusFailed} {
		for _, query.Ascending = range []bool{false, true} {
			name := fmt.Sprintf("ListDeliveries of %s, status %q, ascending %t", scope, query.Status, query.Ascending)
			c[name] = db.measureReads(func() {
				page, err := db.store.ListDeliveries(t.Context(), query)
				requireNoError(t, err)
				// A scope of one delivery has a pending one.
				if expected := expectedCount; len(page) != expected && (expected != 1 || query.Status == "" || query.Status == store.StatusPending) {
					t.Fatalf("%s returned %d rows, expected %d", name, len(page), expected)
				}
			})
		}
	}
}

// measureTenant measures the calls whose cost should depend only on a tenant's sample.
func (c costs) measureTenant(t *testing.T, db database, tenant string, firstEvent, endpoint int) {
	ctx, keys, eventID := t.Context(), selectPage(&tenant), fmt.Sprint("event", firstEvent)
	key := store.DeliveryKey{Event: newKey(firstEvent), Endpoint: store.EndpointKey(endpoint)}
	c.measurePages(t, db, "tenant "+tenant, store.DeliveryQuery{KeyRange: keys}, pageSize)
	c.measurePages(t, db, "an endpoint of "+tenant, store.DeliveryQuery{KeyRange: keys, Endpoint: key.Endpoint}, pageSize)
	c.measurePages(t, db, "an event id of "+tenant, store.DeliveryQuery{KeyRange: keys, EventID: eventID}, 1)
	c.measurePages(t, db, "an imported id of "+tenant, store.DeliveryQuery{KeyRange: keys, ImportedID: fmt.Sprint("imported", firstEvent)}, 1)
	c.measurePages(t, db, "a key of "+tenant, store.DeliveryQuery{KeyRange: store.KeyRange{From: key.Event, To: key.Event.Next(), Limit: 1}, Endpoint: key.Endpoint}, 1)
	for name, call := range map[string]func() error{
		"ListAttempts": func() error { return getError(db.store.ListAttempts(ctx, key)) },
		"ListEndpoints": func() error {
			return getError(db.store.ListEndpoints(ctx, store.EndpointQuery{Tenant: &tenant, Limit: pageSize}))
		},
		"ListEvents": func() error { return getError(db.store.ListEvents(ctx, store.EventQuery{KeyRange: keys})) },
		"ListEvents by id": func() error {
			return getError(db.store.ListEvents(ctx, store.EventQuery{KeyRange: keys, ID: eventID}))
		},
		"CountRows by event id": func() error {
			return getError(db.store.CountRows(ctx, store.DeliveryQuery{KeyRange: keys, EventID: eventID}))
		},
		"ListAudit": func() error { return getError(db.store.ListAudit(ctx, store.AuditQuery{KeyRange: keys})) },
		"ListAudit by endpoint": func() error {
			return getError(db.store.ListAudit(ctx, store.AuditQuery{KeyRange: selectPage(nil), EndpointID: tenant}))
		},
	} {
		c[name+" of "+tenant] = db.measureReads(func() { requireNoError(t, call()) })
	}
}

func getError[T any](_ T, err error) error { return err }

// requireFlat allows for a deeper B-tree, but not for a scan of the added rows.
func requireFlat(t *testing.T, baseline, grown costs) {
	t.Helper()
	worstName, worstRatio := "", 0.0
	for _, name := range slices.Sorted(maps.Keys(baseline)) {
		if baseline[name] == 0 {
			t.Errorf("%s: no read was counted", name)
		}
		if grown[name] > 2*baseline[name]+20 {
			t.Errorf("%s: reads grew from %d to %d", name, baseline[name], grown[name])
		}
		if ratio := float64(grown[name]) / float64(baseline[name]); ratio > worstRatio {
			worstName, worstRatio = name, ratio
		}
	}
	t.Logf("worst ratio of %d calls: %.2f (%d to %d reads), %s", len(baseline), worstRatio, baseline[worstName], grown[worstName], worstName)
}

func TestListingCostIsFlatBesideOtherRows(t *testing.T) {
	for _, state := range deliveryStates {
		for _, analyzed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,analyzed=%t", state, analyzed), func(t *testing.T) {
				runOnEachDatabase(t, func(t *testing.T, db database) { checkCostBesideOtherRows(t, db, state, analyzed) })
			})
		}
	}
}

// checkCostBesideOtherRows measures with no statistics, or if analyzed is set, with outdated and then current ones.
func checkCostBesideOtherRows(t *testing.T, db database, state deliveryState, analyzed bool) {
	measure := func() costs {
		c := costs{}
		c.measurePages(t, db, "all tenants", store.DeliveryQuery{KeyRange: selectPage(nil)}, pageSize)
		c.measureTenant(t, db, "large", largeSample, largeEndpoint)
		c.measureTenant(t, db, "small", smallSample, smallEndpoint)
		c["GetBacklog of small"] = db.measureReads(func() { requireNoError(t, getError(db.store.GetBacklog(t.Context(), new("small")))) })
		c["CountRows of small"] = db.measureReads(func() {
			requireNoError(t, getError(db.store.CountRows(t.Context(), store.DeliveryQuery{KeyRange: selectPage(new("small"))})))
		})
		return c
	}
	db.insertEndpoints("large", interval{largeEndpoint, largeEndpoint}, 1)
	db.insertOtherRows("large", largeEndpoint, state, 0, baselineRowCount)
	if analyzed {
		db.analyze() // The statistics now record one tenant, one endpoint and one status.
	}
	db.insertEndpoints("small", interval{smallEndpoint, smallEndpoint}, 1)
	db.insertSample("large", largeSample, largeEndpoint)
	db.insertSample("small", smallSample, smallEndpoint)
	baseline := measure()
	db.insertOtherRows("large", largeEndpoint, state, baselineRowCount, *otherRowCount)
	requireFlat(t, baseline, measure())
	if analyzed {
		db.analyze()
		requireFlat(t, baseline, measure())
	}
}

// The statistics show that the first tenant has half of the rows, but not that they are all at one end.
func TestListingCostIsFlatBesideANewerTenantOfTheSameSize(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, db database) {
		measure := func() costs {
			db.analyze()
			c := costs{}
			c.measureTenant(t, db, "older", largeSample, largeEndpoint)
			return c
		}
		insertRows := func(distances interval) {
			older, newer := interval{middleEvent - distances.last, middleEvent - distances.first}, interval{middleEvent + distances.first, middleEvent + distances.last}
			for tenant, events := range map[string]interval{"older": older, "newer": newer} {
				endpoint := map[string]int{"older": largeEndpoint, "newer": smallEndpoint}[tenant]
				db.insertEvents(tenant, events, 0)
				db.insertAudit(tenant, events)
				db.insertDeliveries(events, interval{endpoint, endpoint}, succeeded, 0)
			}
		}
		db.insertEndpoints("older", interval{largeEndpoint, largeEndpoint}, 1)
		db.insertEndpoints("newer", interval{smallEndpoint, smallEndpoint}, 1)
		db.insertSample("older", largeSample, largeEndpoint)
		insertRows(interval{sampleSize, baselineRowCount / 2})
		baseline := measure()
		insertRows(interval{baselineRowCount/2 + 1, *otherRowCount / 2})
		requireFlat(t, baseline, measure())
	})
}

func TestListingCostIsFlatInTheNumberOfEndpoints(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, db database) {
		measure := func() costs {
			c := costs{}
			c.measurePages(t, db, "all tenants", store.DeliveryQuery{KeyRange: selectPage(nil)}, pageSize)
			c.measureTenant(t, db, "wide", wideSample, wideEndpoint)
			c.measureTenant(t, db, "small", smallSample, smallEndpoint)
			return c
		}
		db.insertEndpoints("small", interval{smallEndpoint, smallEndpoint}, 1)
		db.insertEndpoints("wide", interval{wideEndpoint, wideEndpoint}, 1)
		db.insertEndpoints("wide", interval{wideEndpoint + 1, 100}, 0)
		db.insertSample("small", smallSample, smallEndpoint)
		db.insertSample("wide", wideSample, wideEndpoint)
		db.insertOtherRows("wide", wideEndpoint+1, succeeded, 0, baselineRowCount)
		baseline := measure()
		db.insertEndpoints("wide", interval{101, 10_000}, 0)
		db.insertOtherRows("wide", wideEndpoint+1, succeeded, baselineRowCount, *otherRowCount)
		requireFlat(t, baseline, measure())
		db.analyze()
		requireFlat(t, baseline, measure())
	})
}

func TestBacklogCostIsFlatInTheNumberOfIdleEndpoints(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, db database) {
		measure := func() costs {
			c := costs{}
			for name, tenant := range map[string]*string{"all tenants": nil, "wide": new("wide")} {
				c["GetBacklog of "+name] = db.measureReads(func() { requireNoError(t, getError(db.store.GetBacklog(t.Context(), tenant))) })
			}
			return c
		}
		db.insertEndpoints("wide", interval{1, 10}, 1)
		baseline := measure()
		db.insertEndpoints("wide", interval{11, 10_000}, 1)
		requireFlat(t, baseline, measure())
		db.analyze()
		requireFlat(t, baseline, measure())
	})
}
