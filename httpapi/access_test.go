package httpapi

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

func TestEveryRouteHidesAnotherTenantsRecords(t *testing.T) {
	forEachStore(t, func(t *testing.T, database Database) {
		f := newStoreFixture(t, database.Open())
		for _, route := range listRoutes() {
			endpointID := f.addEndpoint().ID
			deliveryID := f.publishEvent(endpointID, "order.paid")
			eventID := Must(f.acme.Delivery(t.Context(), deliveryID)).EventID
			before := f.takeSnapshot()
			serveAsOtherTenant := func(endpointID, deliveryID, query string) *httptest.ResponseRecorder {
				request := f.newRouteRequest(route, endpointID, deliveryID)
				request.Header.Set(tenantHeader, "globex")
				request.URL.RawQuery = query
				return f.serveRequest(request)
			}
			label, responses := route.method+" "+route.path, []*httptest.ResponseRecorder{serveAsOtherTenant(endpointID, deliveryID, "")}
			if strings.Contains(route.path, "{") {
				RequireEqual(t, label, responses[0].Code, http.StatusNotFound)
				RequireEqual(t, label+", against an id that does not exist", responses[0].Body.String(), serveAsOtherTenant("missing", "missing", "").Body.String())
			}
			for name, id := range map[string]string{"endpoint_id": endpointID, "event_id": eventID, "event_type": "order.paid", "cursor": deliveryID} {
				if slices.Contains(route.queryParameters, name) {
					responses = append(responses, serveAsOtherTenant(endpointID, deliveryID, name+"="+id))
				}
			}
			for _, response := range responses {
				body := response.Body.String()
				RequireEqual(t, label+" discloses an id in "+body, strings.Contains(body, deliveryID) || strings.Contains(body, endpointID), false)
			}
			RequireEqual(t, "the records after "+label, f.takeSnapshot(), before)
			ownerStatus := f.serveRequest(f.newRouteRequest(route, endpointID, deliveryID)).Code
			RequireEqual(t, label+" succeeds for the owner", ownerStatus/100, 2)
		}
	})
}

func TestEveryRouteIs401WithoutAValidTenant(t *testing.T) {
	for name, result := range map[string]struct {
		tenant     string
		err        error
		allowEmpty bool
	}{
		"error":                       {err: errors.New(internalText)},
		"error beside a tenant":       {tenant: "acme", err: errors.New(internalText)},
		"error with AllowEmptyTenant": {err: errors.New(internalText), allowEmpty: true},
		"empty":                       {},
		"control character":           {tenant: "acme\n"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.configure(func(config *Config) {
				config.AllowEmptyTenant = result.allowEmpty
				config.Tenant = func(*http.Request) (string, error) { return result.tenant, result.err }
			})
			for _, route := range listRoutes() {
				f.requireProblem(f.newRouteRequest(route, "id", "id"), http.StatusUnauthorized, "unauthorized")
			}
			RequireEqual(t, "the endpoint count", Must(f.engine.CountEndpoints(t.Context(), hookretry.EndpointFilter{})), 0)
		})
	}
}

func TestAllowedEmptyTenantSeesOnlyItsOwnEndpoints(t *testing.T) {
	f := newFixture(t)
	f.addEndpoint()
	f.configure(func(config *Config) {
		config.AllowEmptyTenant, config.Tenant = true, func(*http.Request) (string, error) { return "", nil }
	})
	f.createEndpoint(`{"url": "` + receiverURL + `"}`)
	RequireEqual(t, "the endpoint count", len(requireOK[pageResponse[endpointResponse]](f, "GET /endpoints", "").Items), 1)
}

func TestCrossOriginWritesAreRefusedUnlessTrusted(t *testing.T) {
	f := newFixture(t)
	f.configure(func(config *Config) { config.TrustedOrigins = []string{"https://app.example"} })
	for _, route := range listRoutes() {
		endpointID := f.addEndpoint().ID
		deliveryID := f.publishEvent(endpointID, "order.paid")
		isRefused := func(origin, fetchSite string) bool {
			request := f.newRouteRequest(route, endpointID, deliveryID)
			request.Header.Set("Origin", origin)
			request.Header.Set("Sec-Fetch-Site", fetchSite)
			return f.serveRequest(request).Code == http.StatusForbidden
		}
		before, label := f.takeSnapshot(), route.method+" "+route.path
		for _, fetchSite := range []string{"cross-site", "same-site", ""} {
			RequireEqual(t, label+" is refused with Sec-Fetch-Site: "+fetchSite, isRefused("https://other.example", fetchSite), route.method != http.MethodGet)
		}
		RequireEqual(t, "the records after "+label, f.takeSnapshot(), before)
		RequireEqual(t, label+" is refused from a trusted origin", isRefused("https://app.example", "cross-site"), false)
		RequireEqual(t, label+" is refused from the same origin", isRefused("http://example.com", "same-origin"), false)
	}
}

// unreadableStore fails the reads with which each route begins.
type unreadableStore struct{ store.Store }

func (unreadableStore) ListEndpoints(context.Context, store.EndpointQuery) ([]store.Endpoint, error) {
	return nil, errors.New(internalText)
}

func (unreadableStore) ListDeliveries(context.Context, store.DeliveryQuery) ([]store.LoggedDelivery, error) {
	return nil, errors.New(internalText)
}

func (unreadableStore) CountRows(context.Context, store.Query) (int, error) {
	return 0, errors.New(internalText)
}

func TestInternalErrorsGoOnlyToTheLog(t *testing.T) {
	f := newStoreFixture(t, unreadableStore{memory.New()})
	f.requireProblem(f.newRequest("GET /endpoints", ""), http.StatusInternalServerError, "internal")
	RequireErrorContains(t, errors.New(f.log.String()), internalText, "route=/endpoints")

	f = newFixture(t)
	f.configure(func(config *Config) {
		config.PrepareEndpoint = func(_ *http.Request, endpoint *hookretry.EndpointConfig) { endpoint.Policy = internalText + "-unknown" }
	})
	f.requireProblem(f.newRequest("POST /endpoints", `{"url": "`+receiverURL+`"}`), http.StatusInternalServerError, "internal")
	RequireErrorContains(t, errors.New(f.log.String()), "EndpointConfig.Policy")
}

func TestHandlerWorksUnderAnyMountPrefix(t *testing.T) {
	for name, mount := range map[string]struct{ pattern, prefix, stripped, base string }{
		"root":                       {pattern: "/"},
		"Prefix":                     {pattern: "/api/webhooks/", prefix: "/api/webhooks", base: "/api/webhooks"},
		"Prefix with a slash":        {pattern: "/endpoints/", prefix: "/endpoints/", base: "/endpoints"},
		"Prefix with a wildcard":     {pattern: "/{tenant}/webhooks/", prefix: "/{tenant}/webhooks", base: "/acme/webhooks"},
		"StripPrefix":                {pattern: "/api/webhooks/", stripped: "/api/webhooks", base: "/api/webhooks"},
		"StripPrefix with its slash": {pattern: "/api/webhooks/", stripped: "/api/webhooks/", base: "/api/webhooks"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			const id = "a/b c"
			f.configure(func(config *Config) {
				config.Prefix = mount.prefix
				config.PrepareEndpoint = func(_ *http.Request, endpoint *hookretry.EndpointConfig) { endpoint.ID = id }
				if strings.Contains(mount.prefix, "{") {
					config.Tenant = func(r *http.Request) (string, error) { return r.PathValue("tenant"), nil }
				}
			})
			mux := http.NewServeMux()
			mux.Handle(mount.pattern, http.StripPrefix(mount.stripped, f.handler))
			serveMounted := func(request *http.Request, expectedStatus int) http.Header {
				response := httptest.NewRecorder()
				mux.ServeHTTP(response, request)
				RequireEqual(t, request.URL.String()+": "+response.Body.String(), response.Code, expectedStatus)
				return response.Header()
			}
			create := f.newRequest("POST "+mount.base+"/endpoints", `{"url": "`+receiverURL+`"}`)
			location := create.URL.ResolveReference(Must(url.Parse(serveMounted(create, http.StatusCreated).Get("Location"))))
			serveMounted(f.newRequest("GET "+location.String(), ""), http.StatusOK)
			serveMounted(f.newRequest("HEAD "+mount.base+"/openapi.yaml", ""), http.StatusOK)
			serveMounted(f.newRequest("GET "+mount.base+"/", ""), http.StatusNotFound)
			RequireEqual(t, "the stored URL", f.loadEndpoint(id).URL, receiverURL)
		})
	}
}

func TestUnknownPathsAndMethodsAreProblems(t *testing.T) {
	f := newFixture(t)
	for _, target := range []string{"/", "/unknown", "/endpoints/", "/deliveries/../endpoints", "/endpoints//pause"} {
		p := f.requireProblem(f.newRequest("GET "+target, ""), http.StatusNotFound, "unknown_path")
		RequireErrorContains(t, &p, `the path "`+target+`"`)
	}
	response := f.serveRequest(f.newRequest("PUT /endpoints", ""))
	RequireEqual(t, "the status", response.Code, http.StatusMethodNotAllowed)
	RequireEqual(t, "Allow", response.Header().Get("Allow"), "GET, HEAD, POST")
}

func TestNewNamesTheInvalidField(t *testing.T) {
	for expected, edit := range map[string]func(*Config){
		"Config.Engine is nil":         func(config *Config) { config.Engine = nil },
		"Config.Tenant is nil":         func(config *Config) { config.Tenant = nil },
		"Config.MaxEndpoints is -1":    func(config *Config) { config.MaxEndpoints = -1 },
		"must start with a slash":      func(config *Config) { config.Prefix = "webhooks" },
		"Config.Prefix is not a valid": func(config *Config) { config.Prefix = "/{endpoint_id}" },
		"Config.TrustedOrigins":        func(config *Config) { config.TrustedOrigins = []string{"app.example"} },
	} {
		config := newFixture(t).config
		edit(&config)
		_, err := New(config)
		RequireErrorContains(t, err, expected)
	}
}
