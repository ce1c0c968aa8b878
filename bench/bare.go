package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
)

// runBareSuite replaces the engine by a loop that makes only its writes and its requests, with no
// read and no rule. Its ratios are what an engine with no overhead would reach on the same schema.
func (b *bench) runBareSuite() {
	sender := newHTTPSender()
	defer func() { panicOnError(sender.Close()) }()
	sustained := newSustainedWorkload(b, sender.Send)
	sustained.bare = true
	b.runComparisons([]comparisonRow{
		{"bare loop: sustained", newTargets(noTarget, noTarget), sustained.measureRate, false},
		{"bare loop: WAL bytes per delivery", map[string]float64{"postgres": noTarget}, sustained.newCostMeasurement(b.readWALPosition), true},
		{"bare loop: Publish from 24 callers", newTargets(noTarget, noTarget), func(t trial) float64 {
			const n = 7200
			return timePublishing(t, setup{tenants: 100}, n, func(s system) {
				if engine, isEngine := s.(*engineSystem); isEngine {
					engine.appendBareEvents(0, engine.tenants, n)
				} else {
					runInParallel(24, n, s.publish)
				}
			})
		}, false},
	})
}

// appendBareEvents stores eventCount events for tenantCount tenants in rotation, 24 to a commit.
func (o *engineSystem) appendBareEvents(firstTenant, tenantCount, eventCount int) (deliveries []store.Delivery) {
	publications := make([]store.Publication, eventCount)
	for i := range publications {
		tenantIndex, now := firstTenant+i%tenantCount, time.Now()
		key := store.NewKey(now, rand.Uint64()>>1)
		publications[i].Event = store.Event{Key: key, Tenant: formatTenantName(tenantIndex), ID: ids.Format(ids.Event, key), Type: "order.paid", Body: o.body}
		for j := range o.getEndpointsPerTenant() {
			publications[i].Deliveries = append(publications[i].Deliveries, store.Delivery{
				Key:       store.DeliveryKey{Event: key, Endpoint: store.EndpointKey(1 + tenantIndex + j*o.tenants)},
				BodyBytes: len(o.body), State: store.DeliveryState{Status: store.StatusPending, Due: key.Time()},
			})
		}
		deliveries = append(deliveries, publications[i].Deliveries...)
	}
	for group := range slices.Chunk(publications, 24) {
		panicOnError(o.store.Append(o.ctx, group, nil))
	}
	return deliveries
}

// runBareLoop publishes, sends and finishes eventCount events. Two loops split the tenants, and each
// round of a loop writes an endpoint once for 3 deliveries.
func (o *engineSystem) runBareLoop(eventCount int) {
	const loopCount, eventsPerTenant = 2, 3
	tenantCount := o.tenants / loopCount
	runInParallel(loopCount, loopCount, func(loopIndex int) {
		for range eventCount / (o.tenants * eventsPerTenant) {
			deliveries := o.appendBareEvents(loopIndex*tenantCount, tenantCount, tenantCount*eventsPerTenant)
			runInParallel(32, len(deliveries), func(i int) {
				must(o.sender.Send(o.ctx, hookretry.Request{
					DeliveryID: ids.FormatDelivery(deliveries[i].Key), URL: o.receiver.URL, Body: o.body, Attempt: 1,
					Secrets: []hookretry.Secret{"a secret of the receiver's"}, Timeout: 10 * time.Second,
				}))
			})
			o.finishBareDeliveries(deliveries)
		}
	})
}

func (o *engineSystem) finishBareDeliveries(deliveries []store.Delivery) {
	now, changes := time.Now().Truncate(time.Microsecond), store.Changes{Deliveries: deliveries}
	var keys []store.EndpointKey
	for i := range deliveries {
		d := &deliveries[i]
		d.State, d.LastAttemptAt, d.LastStatusCode = store.DeliveryState{Status: store.StatusSucceeded, Attempts: 1}, now, 204
		changes.Attempts = append(changes.Attempts, store.Attempt{Delivery: d.Key, Seq: 1, Number: 1, Start: now, StatusCode: 204})
		keys = append(keys, d.Key.Endpoint)
	}
	slices.Sort(keys)
	panicOnError(o.store.Update(o.ctx, store.Selection{Keys: slices.Compact(keys)}, func(tx store.Tx, locked []store.Endpoint) error {
		for i := range locked {
			locked[i].WakeAt = time.Time{}
		}
		changes.Endpoints = locked
		return tx.Write(changes)
	}))
}
