package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
)

// runCallsSuite times each API call, on a small log and on a large one.
func (b *bench) runCallsSuite() {
	var names []string
	cells := map[string]string{}
	header, separator := "| call, in µs |", "|---|"
	for _, kind := range b.storeKinds {
		for _, n := range []int{1000, 50_000} {
			header, separator = header+fmt.Sprintf(" %s, %d |", kind, n), separator+"--:|"
			recordTiming := func(name string, elapsedSeconds float64) {
				if !slices.Contains(names, name) {
					names = append(names, name)
				}
				cells[name] += fmt.Sprintf(" %.0f |", 1e6*elapsedSeconds)
			}
			b.withEngine(kind, setup{tenants: 100}, func(o *engineSystem) { o.measureAPICalls(n, recordTiming) })
			b.measureSendVariants(kind, n, recordTiming)
		}
	}
	fmt.Println(header + "\n" + separator)
	for _, name := range names {
		fmt.Printf("| %s |%s\n", name, cells[name])
	}
}

func (o *engineSystem) measureAPICalls(n int, recordTiming func(string, float64)) {
	ctx, measurePerItem := o.ctx, func(f func()) float64 { return measureSeconds(f) / float64(n) }
	o.configure(hookretry.Config{Sender: hookretry.SenderFunc(sendNoOp)})
	addEndpoint := func() hookretry.Endpoint {
		return must(o.AddEndpoint(ctx, hookretry.EndpointConfig{Tenant: "one", URL: o.receiver.URL, EventTypes: []string{"t"}}))
	}
	id, events := addEndpoint().ID, make([]hookretry.Event, n)
	for i := range events {
		events[i] = hookretry.Event{ID: fmt.Sprint("event-", i), Tenant: "one", Type: "t", Body: o.body}
	}
	recordTiming("PublishBatch with ids, for each event", measurePerItem(func() { must(o.PublishBatch(ctx, events)) }))
	recordTiming("PublishBatch again, for each event", measurePerItem(func() { must(o.PublishBatch(ctx, events)) }))
	recordTiming("Stats", measureMedianSeconds(func() { must(o.Stats(ctx)) }))
	panicOnError(o.Disable(ctx, id))
	must(o.PublishBatch(ctx, slices.Repeat([]hookretry.Event{{Tenant: "one", Type: "t", Body: o.body}}, n)))
	panicOnError(o.Enable(ctx, id))
	unthrottledReplay := hookretry.Replay{PerSecond: million}
	recordTiming("Recover, for each delivery", measurePerItem(func() { requireCount("recovered", must(o.Recover(ctx, id, unthrottledReplay)), n) }))
	recordTiming("Backfill, for each delivery", measurePerItem(func() { requireCount("backfilled", must(o.Backfill(ctx, id, unthrottledReplay)), n) }))
	recordTiming("Tick, for each delivery", measurePerItem(func() { requireCount("sent", must(o.Tick(ctx)).Succeeded, 2*n) })/2)

	delivery := must(o.ListDeliveries(ctx, hookretry.DeliveryFilter{EventID: "event-7"})).Items[0].ID
	for _, c := range []struct {
		name string
		call func()
	}{
		{"Delivery", func() { must(o.Delivery(ctx, delivery)) }},
		{"Attempts", func() { must(o.Attempts(ctx, delivery)) }},
		{"Event", func() { must(o.Tenant("one").Event(ctx, "event-7")) }},
		{"Endpoint", func() { must(o.Tenant("one").Endpoint(ctx, id)) }},
		{"ListDeliveries of an endpoint", func() { must(o.ListDeliveries(ctx, hookretry.DeliveryFilter{EndpointID: id})) }},
		{"ListDeliveries of an event", func() { must(o.Tenant("one").ListDeliveries(ctx, hookretry.DeliveryFilter{EventID: "event-7"})) }},
		{"ListDeliveries that failed", func() {
			must(o.ListDeliveries(ctx, hookretry.DeliveryFilter{EndpointID: id, Status: hookretry.StatusFailed}))
		}},
		{"CountDeliveries", func() { must(o.CountDeliveries(ctx, hookretry.DeliveryFilter{EndpointID: id})) }},
		{"Redeliver", func() { panicOnError(o.Redeliver(ctx, delivery)) }},
		{"SendTest", func() { must(o.SendTest(ctx, id, hookretry.Event{})) }},
		{"RotateSecret", func() { must(o.RotateSecret(ctx, id, hookretry.Rotation{Overlap: 1})) }},
		{"AddEndpoint and DeleteEndpoint", func() { panicOnError(o.DeleteEndpoint(ctx, addEndpoint().ID)) }},
	} {
		recordTiming(c.name, measureMedianSeconds(c.call))
	}
	recordTiming("Prune, for each event", measurePerItem(func() { requireCount("pruned", must(o.Prune(ctx, time.Now())).Events, 2*n-1) })/2)
}

// measureSendVariants times publishing plus draining, for several body sizes, tenant distributions and
// transports.
func (b *bench) measureSendVariants(kind string, n int, recordTiming func(string, float64)) {
	tlsServer, sender := b.receiver.startTLSReceiver(true)
	defer tlsServer.Close()
	defer func() { panicOnError(sender.Close()) }()

	for _, c := range []struct {
		name, url string
		size, n   int
		skewed    bool
	}{
		{"100 B", b.receiver.URL, 100, n / 2, false}, {"256 KiB", b.receiver.URL, 256 << 10, n / 50, false},
		{"TLS and HTTP/2", tlsServer.URL, 1024, n / 2, false}, {"one tenant with 90%", b.receiver.URL, 1024, n / 2, true},
	} {
		b.withEngine(kind, setup{tenants: 100, body: newJSONBody(c.size), url: c.url, skewed: c.skewed}, func(o *engineSystem) {
			recordTiming("publish and deliver, "+c.name, measureSeconds(func() { o.measureDrainRate(c.n, sender.Send) })/float64(c.n))
		})
	}
}
