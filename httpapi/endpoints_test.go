package httpapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

func TestSecretIsReturnedOnlyOnCreationAndRotation(t *testing.T) {
	f := newFixture(t)
	created := f.createEndpoint(`{"url": "` + receiverURL + `"}`)
	RequireEqual(t, "the secret", created.Secret, f.loadEndpoint(created.ID).Secret.Reveal())
	for _, route := range listRoutes() {
		id := f.addEndpoint().ID
		secret := f.loadEndpoint(id).Secret
		body := f.serveRequest(f.newRouteRequest(route, id, f.publishEvent(id, "order.paid"))).Body.String()
		expected := route.method == http.MethodPost && (route.path == "/endpoints" || strings.HasSuffix(route.path, "/rotate-secret"))
		RequireEqual(t, route.path+" returns a secret", strings.Contains(body, "whsec_"), expected)
		RequireEqual(t, route.path+" returns the earlier secret", strings.Contains(body, secret.Reveal()), false)
	}
}

func TestRotationOverlapsOrRevokes(t *testing.T) {
	f := newFixture(t)
	id := f.addEndpoint().ID
	rotate, start := "POST /endpoints/"+id+"/rotate-secret", time.Now()
	rotated := requireOK[endpointResponse](f, rotate, "")
	RequireEqual(t, "the secret", rotated.Secret, f.loadEndpoint(id).Secret.Reveal())
	RequireEqual(t, "the overlap", rotated.OverlapEndsAt.Sub(start).Round(time.Hour), 24*time.Hour)
	for range 3 {
		rotated = requireOK[endpointResponse](f, rotate, `{"overlap_seconds": 3600}`)
	}
	f.requireProblem(f.newRequest(rotate, ""), http.StatusConflict, "rotation_limit")

	revoked := requireOK[endpointResponse](f, rotate, `{"overlap_seconds": 0}`)
	RequireEqual(t, "the secret is unchanged", revoked.Secret == rotated.Secret, false)
	var signingSecrets []hookretry.Secret
	f.send.Store(new(hookretry.SenderFunc(func(_ context.Context, request hookretry.Request) (hookretry.Response, error) {
		signingSecrets = request.Secrets
		return hookretry.Response{StatusCode: http.StatusOK}, nil
	})))
	f.publishEvent(id, "order.paid")
	f.runTick()
	RequireEqual(t, "the secrets that sign", signingSecrets, []hookretry.Secret{hookretry.Secret(revoked.Secret)})
}

func TestCustomersCannotSetTheApplicationsFields(t *testing.T) {
	f := newFixture(t)
	endpoint := f.addEndpoint()
	before := f.takeSnapshot()
	config := endpoint.Config()
	config.Scheme = hookretry.SchemeStandard
	var members map[string]json.RawMessage
	RequireNoError(t, json.Unmarshal(Must(json.Marshal(config)), &members))
	delete(members, "url")
	delete(members, "headers")
	RequireEqual(t, "the number of the application's fields is at least 9", len(members) >= 9, true)
	for name, value := range members {
		for _, requestLine := range []string{"POST /endpoints", "PATCH /endpoints/" + endpoint.ID} {
			f.requireFieldProblem(requestLine, `{"url": "`+receiverURL+`", "`+name+`": `+string(value)+`}`, name, "is not a field")
		}
	}
	RequireEqual(t, "the records", f.takeSnapshot(), before)
}

func TestPrepareEndpointSetsTheApplicationsFields(t *testing.T) {
	f := newFixture(t)
	f.configure(func(config *Config) {
		config.PrepareEndpoint = func(_ *http.Request, endpoint *hookretry.EndpointConfig) {
			endpoint.Policy, endpoint.Scheme = internalText, hookretry.SchemeStandard
		}
	})
	created := f.createEndpoint(`{"url": "` + receiverURL + `"}`)
	RequireEqual(t, "the signature", created.Signature, "standard")
	RequireEqual(t, "the policy", f.loadEndpoint(created.ID).Policy, internalText)
}

func TestEditChangesOnlyTheGivenFields(t *testing.T) {
	f := newFixture(t)
	expected := f.addEndpoint()
	patch := "PATCH /endpoints/" + expected.ID
	assertEdit := func(body string) {
		t.Helper()
		requireOK[endpointResponse](f, patch, body)
		RequireEqual(t, "the endpoint after "+body, f.loadEndpoint(expected.ID), expected)
	}
	expected.EventTypes = []string{"order.*"}
	assertEdit(`{"event_types": ["order.*"]}`)
	assertEdit(`{"url": null, "event_types": null, "headers": null}`)

	shown := requireOK[endpointResponse](f, "GET /endpoints/"+expected.ID, "")
	RequireEqual(t, "the URL as shown", shown.URL, receiverURL+"#[redacted]")
	assertEdit(`{"url": "` + shown.URL + `", "headers": ` + string(Must(json.Marshal(shown.Headers))) + `}`)

	expected.Headers = map[string]hookretry.Secret{"authorization": internalText, "Team": "billing"}
	assertEdit(`{"headers": {"authorization": "[redacted]", "Team": "billing", "Other": null}}`)
	expected.URL = receiverURL + "/v2"
	assertEdit(`{"url": " ` + receiverURL + `/v2\n"}`)
	expected.URL, expected.Headers, expected.EventTypes = "https://moved.example/", nil, nil
	assertEdit(`{"url": "https://moved.example/", "headers": {}, "event_types": []}`)
}

func TestEditRefusesPlaceholdersAndStoredHeadersForAnotherOrigin(t *testing.T) {
	f := newFixture(t)
	patch := "PATCH /endpoints/" + f.addEndpoint().ID
	before := f.takeSnapshot()
	f.requireFieldProblem(patch, `{"url": "`+receiverURL+`/v2#[redacted]"}`, "url", "placeholder")
	f.requireFieldProblem(patch, `{"url": "`+receiverURL+`#%5Bredacted%5d"}`, "url", "placeholder")
	f.requireFieldProblem(patch, `{"headers": {"Renamed": "[redacted]"}}`, `headers["Renamed"]`, "placeholder")
	f.requireFieldProblem(patch, `{"headers": {"Authorization": "Bearer [redacted]"}}`, `headers["Authorization"]`, "placeholder")
	f.requireFieldProblem(patch, `{"url": "https://moved.example/", "event_types": ["a"]}`, "headers", "another origin")
	f.requireFieldProblem(patch, `{"url": "https://moved.example/", "headers": {"Authorization": "[redacted]"}}`, "headers", "another origin")
	RequireEqual(t, "the records", f.takeSnapshot(), before)
}

func TestUnsignedEndpointShowsOnlyItsOrigin(t *testing.T) {
	f := newFixture(t)
	endpoint := Must(f.acme.AddEndpoint(t.Context(), hookretry.EndpointConfig{URL: receiverURL + "/" + internalText, Unsigned: true}))
	shown := requireOK[endpointResponse](f, "PATCH /endpoints/"+endpoint.ID, `{"url": "https://receiver.example#[redacted]"}`)
	RequireEqual(t, "the signature", shown.Signature, "none")
	RequireEqual(t, "the endpoint", f.loadEndpoint(endpoint.ID), endpoint)
	f.requireProblem(f.newRequest("POST /endpoints/"+endpoint.ID+"/rotate-secret", `{"overlap_seconds": 0}`), http.StatusConflict, "endpoint_unsigned")
}

func TestDefaultURLCheckRefusesLoopbackAndOtherSchemes(t *testing.T) {
	f := newFixture(t)
	f.configure(func(config *Config) { config.CheckURL = nil })
	for _, requestLine := range []string{"POST /endpoints", "PATCH /endpoints/" + f.addEndpoint().ID} {
		for _, url := range []string{"http://127.0.0.1/", "https://[::1]/", "http://[::ffff:127.0.0.1]/", "ftp://127.0.0.1/", "file:///spool"} {
			f.requireFieldProblem(requestLine, `{"url": "`+url+`"}`, "url", "public address")
		}
	}
	sender := CloseOnCleanup(t, Must(httpsender.New(httpsender.Config{AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}})))
	f.configure(func(config *Config) { config.CheckURL = sender.CheckURL })
	f.createEndpoint(`{"url": "http://127.0.0.1/"}`)
}

func TestCheckURLGetsTheStoredFormAndShowsOnlyAnInvalidError(t *testing.T) {
	f := newFixture(t)
	var checkedURL string
	var result error
	f.configure(func(config *Config) {
		config.CheckURL = func(_ context.Context, url string) error { checkedURL = url; return result }
	})
	id := f.createEndpoint(`{"url": "HTTPS://Bücher.example/ü"}`).ID
	RequireEqual(t, "the checked URL", checkedURL, "https://xn--bcher-kva.example/%C3%BC")
	RequireEqual(t, "the stored URL", f.loadEndpoint(id).URL, checkedURL)

	result = errors.New(internalText)
	f.requireFieldProblem("POST /endpoints", `{"url": "`+receiverURL+`"}`, "url", "public address")
	requireOK[endpointResponse](f, "PATCH /endpoints/"+id, `{"url": "`+f.loadEndpoint(id).URL+`"}`) // It is unchanged, so it is not checked.
	result = &hookretry.InvalidError{Problem: "must be https"}
	f.requireFieldProblem("POST /endpoints", `{"url": "http://receiver.example"}`, "url", "url must be https")
}

func TestConcurrentCreatesStayWithinTheLimit(t *testing.T) {
	const limit, requestCount = 5, 24
	forEachStore(t, func(t *testing.T, database Database) {
		first := newStoreFixture(t, database.Open())
		for tenant, replicas := range map[string][]*fixture{"one-replica": {first}, "two-replicas": {first, newStoreFixture(t, database.Open())}} {
			for _, f := range replicas {
				f.configure(func(config *Config) { config.MaxEndpoints = limit })
			}
			var createdCount, refusedCount atomic.Int64
			var group sync.WaitGroup
			for i := range requestCount {
				group.Go(func() {
					f := replicas[i%len(replicas)]
					request := f.newRequest("POST /endpoints", `{"url": "`+receiverURL+`"}`)
					request.Header.Set(tenantHeader, tenant)
					switch f.serveRequest(request).Code {
					case http.StatusCreated:
						createdCount.Add(1)
					case http.StatusConflict:
						refusedCount.Add(1)
					}
				})
			}
			group.Wait()
			storedCount := Must(first.engine.Tenant(tenant).CountEndpoints(t.Context(), hookretry.EndpointFilter{}))
			RequireEqual(t, "the 201s and 409s", []int64{createdCount.Load(), refusedCount.Load()}, []int64{int64(storedCount), int64(requestCount - storedCount)})
			// Two replicas that insert the last endpoint at the same time can both delete it again.
			if storedCount > limit || storedCount <= limit-len(replicas) {
				t.Errorf("%s: stored %d endpoints with a limit of %d", tenant, storedCount, limit)
			}
		}
	})
}

// interceptingStore calls afterAdd once an endpoint is committed.
type interceptingStore struct {
	store.Store
	afterAdd func()
}

func (s interceptingStore) AddEndpoint(ctx context.Context, endpoint store.Endpoint, types []string) (store.EndpointKey, error) {
	defer s.afterAdd()
	return s.Store.AddEndpoint(ctx, endpoint, types)
}

func TestCreateThatLosesARaceIsUndoneEvenAfterADisconnect(t *testing.T) {
	db := memory.New()
	otherReplica := newStoreFixture(t, db)
	ctx, disconnect := context.WithCancel(t.Context())
	var winnerID string
	f := newStoreFixture(t, interceptingStore{db, func() {
		winnerID = otherReplica.addEndpoint().ID
		disconnect()
	}})
	f.configure(func(config *Config) { config.MaxEndpoints = 1 })
	f.requireProblem(f.newRequest("POST /endpoints", `{"url": "`+receiverURL+`"}`).WithContext(ctx), http.StatusConflict, "endpoint_limit")
	RequireEqual(t, "the endpoints", f.takeSnapshot().Endpoints, []hookretry.Endpoint{f.loadEndpoint(winnerID)})
}

func TestEndpointActionsChangeItsState(t *testing.T) {
	f := newFixture(t)
	id := f.addEndpoint().ID
	for _, step := range []struct {
		action          string
		enabled, paused bool
	}{{"pause", true, true}, {"resume", true, false}, {"disable", false, false}, {"enable", true, false}} {
		endpoint := requireOK[endpointResponse](f, "POST /endpoints/"+id+"/"+step.action, "")
		RequireEqual(t, "enabled and paused after "+step.action, []bool{endpoint.Enabled, endpoint.Paused}, []bool{step.enabled, step.paused})
		disabled := requireOK[pageResponse[endpointResponse]](f, "GET /endpoints?enabled=false", "")
		RequireEqual(t, "no endpoint is listed as disabled after "+step.action, len(disabled.Items) == 0, step.enabled)
	}
	RequireEqual(t, "the status of DELETE", f.serveRequest(f.newRequest("DELETE /endpoints/"+id, "")).Code, http.StatusNoContent)
	f.requireProblem(f.newRequest("GET /endpoints/"+id, ""), http.StatusNotFound, "not_found")
}
