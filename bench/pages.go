package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
)

const pageSize = 50

// pageEndpoint is an endpoint of the pages suite. Its id is also the one event type that it subscribes to.
type pageEndpoint struct{ tenant, id string }

func listStatuses() []hookretry.Status {
	return []hookretry.Status{hookretry.StatusPending, hookretry.StatusSucceeded, hookretry.StatusFailed}
}

// runPagesSuite reports the cost of a full first page beside b.otherRowCount other deliveries, as a
// multiple of its cost without them. Those are newer, have one status and belong to one endpoint, so
// a query that lacks an index for its status or its scope has to skip all of them.
func (b *bench) runPagesSuite() {
	fmt.Println("| other rows | store | scope | pending | succeeded | failed | any | target | |\n|---|---|---|--:|--:|--:|--:|--:|---|")
	for _, kind := range b.storeKinds {
		for _, status := range listStatuses() {
			if name := fmt.Sprintf("pages beside %d %s", b.otherRowCount, status); b.matchesFilter(name) {
				b.withEngine(kind, setup{}, func(preloaded *engineSystem) {
					b.withEngine(kind, setup{}, func(baseline *engineSystem) { b.comparePages(name, status, preloaded, baseline) })
				})
			}
		}
	}
}

func (b *bench) comparePages(name string, otherStatus hookretry.Status, preloaded, baseline *engineSystem) {
	large, sibling, unrelated := pageEndpoint{"large", "large"}, pageEndpoint{"large", "sibling"}, pageEndpoint{"small", "unrelated"}
	for _, o := range []*engineSystem{preloaded, baseline} {
		for _, endpoint := range []pageEndpoint{unrelated, sibling, large} {
			must(o.AddEndpoint(b.ctx, hookretry.EndpointConfig{ID: endpoint.id, Tenant: endpoint.tenant, EventTypes: []string{endpoint.id}, URL: b.receiver.URL, MaxInFlight: 1000}))
			for _, status := range listStatuses() {
				o.createDeliveries(endpoint, status, pageSize+1)
			}
		}
	}
	preloaded.createDeliveries(large, otherStatus, b.otherRowCount)

	for _, scope := range []struct {
		name   string
		filter pageEndpoint // an empty field matches all
	}{
		{"all", pageEndpoint{}},
		{"their tenant", pageEndpoint{tenant: large.tenant}}, {"another tenant", pageEndpoint{tenant: unrelated.tenant}},
		{"their endpoint", large}, {"another endpoint of their tenant", sibling},
	} {
		cells, worstRatio := "", 0.0
		for _, status := range append(listStatuses(), "") {
			ratio := b.measureMedians(func() float64 {
				return measureCostRatio(preloaded.newPageReader(scope.filter, status), baseline.newPageReader(scope.filter, status))
			})[0]
			cells, worstRatio = cells+fmt.Sprintf(" %.2fx |", ratio), max(worstRatio, ratio)
		}
		fmt.Printf("| %s | %s | %s |%s ≤ 1.5x | %s |\n", name, preloaded.db.kind, scope.name, cells, formatVerdict(worstRatio <= 1.5))
	}
}

// createDeliveries adds count deliveries with status to endpoint. Pending ones are due in 24 hours.
func (o *engineSystem) createDeliveries(endpoint pageEndpoint, status hookretry.Status, count int) {
	firstWait, statusCode := time.Duration(0), http.StatusNoContent
	switch status {
	case hookretry.StatusPending:
		firstWait = 24 * time.Hour
	case hookretry.StatusFailed:
		statusCode = http.StatusServiceUnavailable
	}
	o.configure(hookretry.Config{
		Policy: hookretry.Policy{Schedule: hookretry.Schedule{firstWait}, DisableAfter: hookretry.NeverDisable},
		Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			return hookretry.Response{StatusCode: statusCode}, nil
		}),
	})
	filter := hookretry.DeliveryFilter{EndpointID: endpoint.id, Status: status}
	initialCount := must(o.CountDeliveries(o.ctx, filter))
	for from := 0; from < count; from += 1000 {
		must(o.PublishBatch(o.ctx, slices.Repeat([]hookretry.Event{{Tenant: endpoint.tenant, Type: endpoint.id}}, min(1000, count-from))))
	}
	must(o.Tick(o.ctx))
	requireCount(fmt.Sprintf("new %s deliveries", status), must(o.CountDeliveries(o.ctx, filter))-initialCount, count)
}

func (o *engineSystem) newPageReader(scope pageEndpoint, status hookretry.Status) func() {
	view := o.API
	if scope.tenant != "" {
		view = o.Tenant(scope.tenant)
	}
	return func() {
		page := must(view.ListDeliveries(o.ctx, hookretry.DeliveryFilter{EndpointID: scope.id, Status: status, Limit: pageSize}))
		mismatches := func(d hookretry.Delivery) bool {
			return status != "" && d.Status != status || scope.tenant != "" && d.Tenant != scope.tenant || scope.id != "" && d.EndpointID != scope.id
		}
		requireCount("deliveries in the page that match its filter", len(slices.DeleteFunc(page.Items, mismatches)), pageSize)
	}
}

// measureCostRatio alternates call and baseline, up to 100 times within one second, and returns the
// ratio of their median durations.
func measureCostRatio(call, baseline func()) float64 {
	var durations, baselineDurations []float64
	for start := time.Now(); len(durations) < 100 && time.Since(start) < time.Second; {
		durations, baselineDurations = append(durations, measureSeconds(call)), append(baselineDurations, measureSeconds(baseline))
	}
	return computeQuantile(durations, 0.5) / computeQuantile(baselineDurations, 0.5)
}
