package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

var pg pgtest.Server

func TestMain(m *testing.M) { Main(m, &pg) }

const (
	tenantHeader = "Test-Tenant"
	receiverURL  = "https://receiver.example/hooks"
	// internalText marks the values and errors of the application. The fixture fails if a response has it.
	internalText = "application-internal"
	replayBody   = `{"since": "2020-01-01T00:00:00Z"}`
)

// fixture is a handler on an engine with a fake Sender and a fake CheckURL. It validates each response.
type fixture struct {
	t       testing.TB
	engine  *hookretry.Engine
	acme    hookretry.API
	config  Config
	handler http.Handler
	log     bytes.Buffer
	// send is the Sender's behaviour. If nil, the receiver responds with 200.
	send atomic.Pointer[hookretry.SenderFunc]
	// observed has a key such as "GET /endpoints 200" for each validated response.
	observed *sync.Map
}

func newFixture(t testing.TB) *fixture { return newStoreFixture(t, memory.New()) }

func newStoreFixture(t testing.TB, db store.Store) *fixture {
	f := &fixture{t: t, observed: new(sync.Map)}
	policy := hookretry.Policy{Schedule: hookretry.Schedule{0}}
	f.engine = Must(hookretry.New(hookretry.Config{
		Store: db, Policy: policy, Policies: map[string]hookretry.Policy{internalText: policy}, Logger: slog.New(slog.DiscardHandler),
		Sender: hookretry.SenderFunc(func(ctx context.Context, request hookretry.Request) (hookretry.Response, error) {
			if send := f.send.Load(); send != nil {
				return (*send)(ctx, request)
			}
			return hookretry.Response{StatusCode: http.StatusOK}, nil
		}),
	}))
	f.acme = f.engine.Tenant("acme")
	f.config = Config{
		Engine: f.engine, Logger: slog.New(slog.NewTextHandler(&f.log, nil)),
		Tenant:   func(r *http.Request) (string, error) { return r.Header.Get(tenantHeader), nil },
		CheckURL: func(context.Context, string) error { return nil },
	}
	f.configure(func(*Config) {})
	return f
}

func forEachStore(t *testing.T, test func(*testing.T, Database)) {
	for _, kind := range ListStoreKinds() {
		t.Run(kind, func(t *testing.T) { test(t, NewDatabase(t, &pg, kind)) })
	}
}

func (f *fixture) configure(edit func(*Config)) {
	edit(&f.config)
	f.handler = Must(New(f.config))
}

func (f *fixture) setResult(response hookretry.Response, err error) {
	f.send.Store(new(hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) { return response, err })))
}

func (f *fixture) startEngine() {
	ctx, cancel := context.WithCancel(f.t.Context())
	result := make(chan error, 1)
	go func() { result <- f.engine.Run(ctx) }()
	f.t.Cleanup(func() {
		cancel()
		RequireNoError(f.t, <-result)
	})
}

func (f *fixture) runTick() { Must(f.engine.Tick(f.t.Context())) }

// addEndpoint adds an endpoint of acme that has every field of the application's own.
func (f *fixture) addEndpoint() hookretry.Endpoint {
	return Must(f.acme.AddEndpoint(f.t.Context(), hookretry.EndpointConfig{
		URL: receiverURL + "?token=" + internalText, Headers: map[string]hookretry.Secret{"Authorization": internalText},
		Policy: internalText, Metadata: map[string]string{"plan": internalText}, MaxInFlight: 7, RateLimit: hookretry.RateLimit{PerSecond: 1e5, Burst: 100},
	}))
}

func (f *fixture) loadEndpoint(id string) hookretry.Endpoint {
	return Must(f.acme.Endpoint(f.t.Context(), id))
}

// publishEvent returns the id of a pending delivery to the endpoint.
func (f *fixture) publishEvent(endpointID, eventType string) string {
	event := hookretry.Event{Type: eventType, Body: []byte(`{"order":1}`), EndpointIDs: []string{endpointID}, Metadata: map[string]string{"trace": internalText}}
	return Must(f.acme.Publish(f.t.Context(), event)).Deliveries[0].ID
}

// newRequest takes a method and a target, as in "GET /endpoints".
func (f *fixture) newRequest(requestLine, body string) *http.Request {
	method, target, _ := strings.Cut(requestLine, " ")
	request := httptest.NewRequestWithContext(f.t.Context(), method, target, strings.NewReader(body))
	request.Header.Set(tenantHeader, "acme")
	request.Header.Set("Content-Type", "application/json")
	return request
}

// newRouteRequest returns a valid request for a route.
func (f *fixture) newRouteRequest(route route, endpointID, deliveryID string) *http.Request {
	target := strings.NewReplacer("{endpoint_id}", endpointID, "{delivery_id}", deliveryID).Replace(route.path)
	body := map[string]string{
		"POST /endpoints": `{"url": "` + receiverURL + `"}`, "PATCH /endpoints/{endpoint_id}": `{"event_types": ["order.*"]}`,
		"POST /endpoints/{endpoint_id}/test":    `{"wait_seconds": 0}`,
		"POST /endpoints/{endpoint_id}/recover": replayBody, "POST /endpoints/{endpoint_id}/backfill": replayBody,
	}[route.method+" "+route.path]
	return f.newRequest(route.method+" "+target, body)
}

func (f *fixture) serveRequest(request *http.Request) *httptest.ResponseRecorder {
	f.t.Helper()
	response := httptest.NewRecorder()
	f.handler.ServeHTTP(response, request)
	if err := f.validateResponse(request, response); err != nil {
		f.t.Errorf("%s %s: %v\n%s", request.Method, request.URL, err, response.Body)
	}
	return response
}

func (f *fixture) validateResponse(request *http.Request, response *httptest.ResponseRecorder) error {
	switch {
	case strings.Contains(response.Body.String(), internalText):
		return errors.New("the response discloses a value of the application")
	case response.Header().Get("Cache-Control") != "no-store":
		return errors.New("the response can be cached")
	}
	_, routePath, _ := strings.Cut(request.Pattern, f.config.Prefix+"/")
	key, err := loadSpecification().validateResponse(request.Method, "/"+routePath, response)
	f.observed.Store(key, true)
	return err
}

func requireResponse[T any](f *fixture, request *http.Request, expectedStatus int) (decoded T) {
	f.t.Helper()
	response := f.serveRequest(request)
	RequireEqual(f.t, "the status of "+request.Method+" "+request.URL.String()+" with "+response.Body.String(), response.Code, expectedStatus)
	RequireNoError(f.t, json.Unmarshal(response.Body.Bytes(), &decoded))
	return decoded
}

func requireOK[T any](f *fixture, requestLine, body string) T {
	f.t.Helper()
	return requireResponse[T](f, f.newRequest(requestLine, body), http.StatusOK)
}

func (f *fixture) createEndpoint(body string) endpointResponse {
	f.t.Helper()
	return requireResponse[endpointResponse](f, f.newRequest("POST /endpoints", body), http.StatusCreated)
}

func (f *fixture) requireProblem(request *http.Request, expectedStatus int, expectedCode string) problem {
	f.t.Helper()
	p := requireResponse[problem](f, request, expectedStatus)
	RequireEqual(f.t, "the problem's status", p.Status, expectedStatus)
	RequireEqual(f.t, "the code of "+p.Detail, p.Code, expectedCode)
	return p
}

func (f *fixture) requireFieldProblem(requestLine, body, expectedField, expectedDetail string) {
	f.t.Helper()
	p := f.requireProblem(f.newRequest(requestLine, body), http.StatusUnprocessableEntity, "invalid_field")
	RequireEqual(f.t, "the field of "+p.Detail, p.Field, expectedField)
	RequireErrorContains(f.t, &p, expectedDetail)
}

// tenantSnapshot is everything that a request could change.
type tenantSnapshot struct {
	Endpoints  []hookretry.Endpoint
	Deliveries []hookretry.Delivery
	Audit      []hookretry.AuditEntry
}

func (f *fixture) takeSnapshot() tenantSnapshot {
	ctx := f.t.Context()
	return tenantSnapshot{
		Must(f.acme.ListEndpoints(ctx, hookretry.EndpointFilter{})).Items, Must(f.acme.ListDeliveries(ctx, hookretry.DeliveryFilter{})).Items,
		Must(f.acme.ListAudit(ctx, hookretry.AuditFilter{})).Items,
	}
}

func formatTime(at time.Time) string { return at.Format(time.RFC3339Nano) }
