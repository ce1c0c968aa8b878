package httpapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// BenchmarkRoutes times each route on a tenant with a history of succeeded deliveries.
func BenchmarkRoutes(b *testing.B) {
	for _, kind := range []string{"sqlite", "postgres"} {
		for _, size := range []struct{ endpointCount, eventCount int }{{2, 50}, {1000, 50_000}} {
			b.Run(fmt.Sprintf("%s/events=%d", kind, size.eventCount), func(b *testing.B) {
				f := newStoreFixture(b, NewDatabase(b, &pg, kind).Open())
				f.configure(func(config *Config) { config.MaxEndpoints = 1 << 30 })
				endpointID := Must(f.acme.AddEndpoint(b.Context(), hookretry.EndpointConfig{URL: receiverURL})).ID
				deliveryID := f.publishEvent(endpointID, "order.rare")
				batch := slices.Repeat([]hookretry.Event{{Type: "order.paid", Body: []byte(`{"order":1}`)}}, min(size.eventCount, 1000))
				for range size.eventCount / len(batch) {
					Must(f.acme.PublishBatch(b.Context(), batch))
					f.runTick()
				}
				for range size.endpointCount - 1 {
					f.addEndpoint()
				}
				timeRequests := func(name string, newRequest func() *http.Request) {
					b.Run(strings.ReplaceAll(name, "/", "_"), func(b *testing.B) {
						for b.Loop() {
							b.StopTimer()
							request, response := newRequest(), httptest.NewRecorder()
							b.StartTimer()
							if f.handler.ServeHTTP(response, request); response.Code/100 != 2 {
								b.Fatal(response.Body)
							}
						}
					})
				}
				for _, query := range []string{"status=failed", "event_type=order.rare", "event_type=order.paid", "endpoint_id=" + endpointID} {
					name := strings.TrimSuffix(query, "="+endpointID)
					timeRequests("GET /deliveries by "+name, func() *http.Request { return f.newRequest("GET /deliveries?"+query, "") })
				}
				for _, route := range listRoutes() {
					timeRequests(route.method+" "+route.path, func() *http.Request {
						switch { // These routes cannot be repeated on one record, or undo the next one's precondition.
						case route.method == http.MethodDelete, strings.HasSuffix(route.path, "/rotate-secret"), strings.HasSuffix(route.path, "/disable"):
							return f.newRouteRequest(route, f.addEndpoint().ID, "")
						case strings.HasSuffix(route.path, "/cancel"):
							return f.newRouteRequest(route, "", f.publishEvent(endpointID, "order.paid"))
						}
						RequireNoError(b, f.acme.ResumeEndpoint(b.Context(), endpointID))
						return f.newRouteRequest(route, endpointID, deliveryID)
					})
				}
			})
		}
	}
}
