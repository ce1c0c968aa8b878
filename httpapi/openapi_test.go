package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// specification is openapi.yaml. The schemas of OpenAPI 3.1 are JSON Schema 2020-12, which jsonschema validates.
type specification struct {
	operations map[string]operationObject // by "GET /endpoints"
	components componentsObject
	schemas    map[string]*jsonschema.Schema // by $ref
}

type (
	referenceObject struct {
		Ref string `json:"$ref"`
	}
	contentObject struct {
		Content map[string]struct{ Schema referenceObject }
	}
	parameterObject struct {
		Ref  string `json:"$ref"`
		Name string
	}
	responseObject struct {
		Ref string `json:"$ref"`
		contentObject
	}
	operationObject struct {
		Parameters  []parameterObject
		RequestBody contentObject
		Responses   map[string]responseObject
	}
	componentsObject struct {
		Parameters map[string]parameterObject
		Responses  map[string]responseObject
		Schemas    map[string]json.RawMessage
	}
)

var loadSpecification = sync.OnceValue(func() *specification {
	var tree any
	Must(0, yaml.Unmarshal([]byte(openAPIDocument), &tree))
	encoded := Must(json.Marshal(tree))
	var document struct {
		Paths      map[string]map[string]json.RawMessage
		Components componentsObject
	}
	Must(0, json.Unmarshal(encoded, &document))
	s := &specification{operations: map[string]operationObject{}, components: document.Components, schemas: map[string]*jsonschema.Schema{}}
	for routePath, item := range document.Paths {
		delete(item, "parameters")
		for method, encodedOperation := range item {
			var operation operationObject
			Must(0, json.Unmarshal(encodedOperation, &operation))
			s.operations[strings.ToUpper(method)+" "+routePath] = operation
		}
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	Must(0, compiler.AddResource("openapi.json", Must(jsonschema.UnmarshalJSON(bytes.NewReader(encoded)))))
	for name := range document.Components.Schemas {
		s.schemas["#/components/schemas/"+name] = compiler.MustCompile("openapi.json#/components/schemas/" + name)
	}
	return s
})

// validateResponse returns a key such as "GET /endpoints 200", which is empty if no operation matches.
func (s *specification) validateResponse(method, routePath string, response *httptest.ResponseRecorder) (string, error) {
	operation, found := s.operations[method+" "+routePath]
	if !found {
		if response.Code != http.StatusNotFound && response.Code != http.StatusMethodNotAllowed {
			return "", fmt.Errorf("the undocumented operation %s %s responded with %d", method, routePath, response.Code)
		}
		return "", s.validateJSON("#/components/schemas/Problem", response.Body.Bytes())
	}
	key := fmt.Sprint(method, " ", routePath, " ", response.Code)
	documented, found := operation.Responses[strconv.Itoa(response.Code)]
	if !found {
		return key, fmt.Errorf("%s is not documented", key)
	}
	if documented.Ref != "" {
		documented = s.components.Responses[path.Base(documented.Ref)]
	}
	contentType := response.Header().Get("Content-Type")
	media, found := documented.Content[contentType]
	switch {
	case len(documented.Content) == 0 && response.Body.Len() == 0, found && contentType == "application/yaml":
		return key, nil
	case !found:
		return key, fmt.Errorf("the content type %q is not documented", contentType)
	}
	return key, s.validateJSON(media.Schema.Ref, response.Body.Bytes())
}

func (s *specification) validateJSON(schemaRef string, body []byte) error {
	instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err != nil {
		return err
	}
	return s.schemas[schemaRef].Validate(instance)
}

func TestOpenAPIHasExactlyTheRoutesAndTheirQueryParameters(t *testing.T) {
	s, implemented, documented := loadSpecification(), map[string][]string{}, map[string][]string{}
	for _, route := range listRoutes() {
		implemented[route.method+" "+route.path] = route.queryParameters
	}
	for name, operation := range s.operations {
		documented[name] = nil
		for _, parameter := range operation.Parameters {
			if parameter.Ref != "" {
				parameter = s.components.Parameters[path.Base(parameter.Ref)]
			}
			documented[name] = append(documented[name], parameter.Name)
		}
	}
	RequireEqual(t, "the documented routes", documented, implemented)
}

func TestSchemaValidationRefusesASecretInAnEndpoint(t *testing.T) {
	f := newFixture(t)
	body := f.serveRequest(f.newRequest("POST /endpoints", `{"url": "`+receiverURL+`"}`)).Body.Bytes()
	RequireErrorContains(t, loadSpecification().validateJSON("#/components/schemas/Endpoint", body), "secret")
}

// The fixture refuses a response that is not documented. This test checks the converse.
func TestEveryDocumentedResponseOccurs(t *testing.T) {
	s, observed := loadSpecification(), new(sync.Map)
	for _, route := range listRoutes() {
		db := NewDatabase(t, &pg, "memory").Open()
		f := newStoreFixture(t, db)
		f.observed = observed
		endpointID := f.addEndpoint().ID
		deliveryID := f.publishEvent(endpointID, "order.paid")
		serveVariant := func(edit func(*http.Request)) {
			request := f.newRouteRequest(route, endpointID, deliveryID)
			edit(request)
			f.serveRequest(request)
		}
		if media, found := s.operations[route.method+" "+route.path].RequestBody.Content["application/json"]; found {
			if body := Must(io.ReadAll(f.newRouteRequest(route, endpointID, deliveryID).Body)); len(body) > 0 {
				RequireNoError(t, s.validateJSON(media.Schema.Ref, body))
			}
		}
		if route.method == http.MethodPost || route.method == http.MethodPatch {
			serveVariant(func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader("{")) })
			serveVariant(func(r *http.Request) { r.Body = io.NopCloser(strings.NewReader(strings.Repeat(" ", maxBodyBytes+1))) })
			serveVariant(func(r *http.Request) {
				r.Body = io.NopCloser(strings.NewReader("{}"))
				r.Header.Set("Content-Type", "text/plain")
			})
		}
		serveVariant(func(r *http.Request) { r.Header.Del(tenantHeader) })
		serveVariant(func(r *http.Request) { r.URL.RawQuery = "unknown=1" })
		serveVariant(func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") })
		serveVariant(func(*http.Request) {})
		f.serveRequest(f.newRouteRequest(route, "missing", "missing"))

		failing := newStoreFixture(t, unreadableStore{db})
		failing.observed = observed
		failing.serveRequest(failing.newRouteRequest(route, endpointID, deliveryID))
	}

	f := newFixture(t)
	f.observed = observed
	f.configure(func(config *Config) { config.MaxEndpoints = 1 })
	endpointID := Must(f.acme.AddEndpoint(t.Context(), hookretry.EndpointConfig{URL: receiverURL, Unsigned: true})).ID
	deliveryID := f.publishEvent(endpointID, "order.paid")
	f.startEngine()
	Must(f.acme.WaitForDelivery(t.Context(), deliveryID))
	f.serveRequest(f.newRequest("POST /endpoints/"+endpointID+"/test", ""))
	f.serveRequest(f.newRequest("GET /deliveries?endpoint_id=missing", ""))
	for _, route := range listRoutes() { // These conflict with the limit, the disable, the pause, or the lack of a secret.
		if route.method == http.MethodPost {
			RequireNoError(t, f.acme.PauseEndpoint(t.Context(), endpointID))
			RequireNoError(t, f.acme.Disable(t.Context(), endpointID))
			f.serveRequest(f.newRouteRequest(route, endpointID, deliveryID))
		}
	}

	var missing error
	for _, name := range slices.Sorted(maps.Keys(s.operations)) {
		for status := range s.operations[name].Responses {
			if _, found := observed.Load(name + " " + status); !found {
				missing = errors.Join(missing, fmt.Errorf("%s never responded with %s", name, status))
			}
		}
	}
	RequireNoError(t, missing)
}
