package scalingtest

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

const drawnEventCount, drawnEndpointCount = 1500, 700

var drawnTenants = []string{"narrow", "medium", "wide"}

// listEndpointKeys returns the endpoints of drawnTenants[tenantIndex].
func listEndpointKeys(tenantIndex int) interval {
	return []interval{{1, 1}, {2, 20}, {21, drawnEndpointCount}}[tenantIndex]
}

func formatEventID(number int) string {
	if number%2 == 0 {
		return ids.Format(ids.Event, newKey(number))
	}
	return fmt.Sprint("event", number)
}

// fillStore adds the same rows to any store. Tenants and states come in runs, so that the matches
// of a query are dense in some ranges and absent from others.
func fillStore(t *testing.T, target store.Store) {
	random := rand.New(rand.NewPCG(1, 2))
	var endpoints []store.EndpointKey
	for i, tenant := range drawnTenants {
		for key := listEndpointKeys(i).first; key <= listEndpointKeys(i).last; key++ {
			endpoint := store.Endpoint{Key: store.EndpointKey(key), ID: fmt.Sprint(key), Tenant: tenant, Settings: "{}", State: store.EndpointState{Epoch: 1}}
			requireNoError(t, getError(target.AddEndpoint(t.Context(), endpoint, nil)))
			endpoints = append(endpoints, endpoint.Key)
		}
	}
	var publications []store.Publication
	changes := store.Changes{Edits: []store.Edit{{Key: 5, Deleted: true, Settings: "{}"}, {Key: 30, Deleted: true, Settings: "{}"}}}
	tenantIndex, state := 0, pending
	for number := 1; number <= drawnEventCount; number++ {
		if random.IntN(60) == 0 {
			tenantIndex, state = random.IntN(len(drawnTenants)), deliveryStates[random.IntN(len(deliveryStates))]
		}
		event := store.Event{Key: newKey(number), Tenant: drawnTenants[tenantIndex], ID: formatEventID(number), Type: fmt.Sprint("type", random.IntN(3))}
		publications = append(publications, store.Publication{Event: event})
		keys, fanOut := listEndpointKeys(tenantIndex), []int{0, 1, 1, 2, 4}[random.IntN(5)]
		if random.IntN(60) == 0 {
			fanOut = 300
		}
		first := keys.first + random.IntN(keys.last-keys.first+1)
		for key := first; key <= keys.last && key < first+fanOut; key++ {
			delivery := store.Delivery{Key: store.DeliveryKey{Event: event.Key, Endpoint: store.EndpointKey(key)}, ImportedID: fmt.Sprint("imported", number%50)}
			states := map[deliveryState]store.DeliveryState{
				pending: {Status: store.StatusPending, Epoch: 1, Due: time.UnixMicro(int64(number)).UTC()}, stale: {Status: store.StatusPending, Due: time.UnixMicro(1).UTC()},
				succeeded: {Status: store.StatusSucceeded}, failed: {Status: store.StatusFailed, Reason: "exhausted"},
			}
			if delivery.State = states[state]; random.IntN(40) == 0 {
				delivery.State = states[deliveryStates[random.IntN(len(deliveryStates))]]
			}
			changes.Added = append(changes.Added, delivery)
		}
	}
	requireNoError(t, target.Append(t.Context(), publications, nil))
	events, err := target.ListEvents(t.Context(), store.EventQuery{KeyRange: store.KeyRange{To: store.MaxKey(), Limit: drawnEventCount}})
	requireNoError(t, err)
	sequenceNumbers := map[store.Key]int64{}
	for _, event := range events {
		sequenceNumbers[event.Key] = event.Seq
	}
	for i := range changes.Added {
		changes.Added[i].Seq = sequenceNumbers[changes.Added[i].Key.Event]
	}
	requireNoError(t, target.Update(t.Context(), store.Selection{Keys: endpoints}, func(tx store.Tx, _ []store.Endpoint) error { return tx.Write(changes) }))
}

func drawQuery(random *rand.Rand) store.DeliveryQuery {
	query := store.DeliveryQuery{
		KeyRange: store.KeyRange{To: store.MaxKey(), Limit: []int{1, 7, 40, 300}[random.IntN(4)]}, Ascending: random.IntN(2) == 0,
		Status: []store.Status{"", store.StatusPending, store.StatusSucceeded, store.StatusFailed}[random.IntN(4)],
	}
	if random.IntN(4) != 0 {
		query.Tenant = &drawnTenants[random.IntN(len(drawnTenants))]
	}
	if random.IntN(4) == 0 {
		query.Endpoint = store.EndpointKey(1 + random.IntN(1+random.IntN(30)))
	}
	if random.IntN(4) == 0 {
		query.From, query.To = newKey(random.IntN(drawnEventCount/2)), newKey(drawnEventCount/3+random.IntN(drawnEventCount))
	}
	if random.IntN(8) == 0 {
		query.EventID = formatEventID(random.IntN(drawnEventCount))
	}
	if random.IntN(8) == 0 {
		query.ImportedID = fmt.Sprint("imported", random.IntN(50))
	}
	if random.IntN(6) == 0 {
		query.EventType = fmt.Sprint("type", random.IntN(4))
	}
	if random.IntN(3) == 0 {
		query.After = &store.DeliveryKey{Event: newKey(random.IntN(drawnEventCount)), Endpoint: store.EndpointKey(random.IntN(drawnEndpointCount))}
	}
	return query
}

// listPage clears Seq, which each store picks.
func listPage(t *testing.T, source store.Store, query store.DeliveryQuery) (page []store.LoggedDelivery) {
	rows, err := source.ListDeliveries(t.Context(), query)
	requireNoError(t, err)
	for _, row := range rows {
		row.Seq = 0
		page = append(page, row)
	}
	return page
}

func TestPagesCountsAndBacklogsMatchTheMemoryStore(t *testing.T) {
	reference := memory.New()
	fillStore(t, reference)
	runOnEachDatabase(t, func(t *testing.T, db database) {
		fillStore(t, db.store)
		random, fullPageCount := rand.New(rand.NewPCG(3, 4)), 0
		for range 250 {
			query := drawQuery(random)
			expectedCount, err := reference.CountRows(t.Context(), query)
			requireNoError(t, err)
			if rowCount, err := db.store.CountRows(t.Context(), query); err != nil || rowCount != expectedCount {
				t.Fatalf("CountRows(%+v) returned %d, %v; expected %d", query, rowCount, err, expectedCount)
			}
			for range 2 {
				page, expected := listPage(t, db.store, query), listPage(t, reference, query)
				if !reflect.DeepEqual(page, expected) {
					index := 0
					for index < min(len(page), len(expected)) && page[index] == expected[index] {
						index++
					}
					t.Fatalf("ListDeliveries(%+v) from row %d:\n%+v\nexpected\n%+v", query, index, page[index:min(index+1, len(page))], expected[index:min(index+1, len(expected))])
				}
				if len(page) < query.Limit {
					break
				}
				query.After, fullPageCount = &page[len(page)-1].Key, fullPageCount+1
			}
		}
		if fullPageCount < 100 {
			t.Errorf("only %d pages were full, expected at least 100", fullPageCount)
		}
		for _, tenant := range []*string{nil, &drawnTenants[0], &drawnTenants[1], &drawnTenants[2], new("absent")} {
			expected, err := reference.GetBacklog(t.Context(), tenant)
			requireNoError(t, err)
			if backlog, err := db.store.GetBacklog(t.Context(), tenant); err != nil || backlog != expected {
				t.Errorf("GetBacklog returned %+v, %v; expected %+v", backlog, err, expected)
			}
		}
	})
}
