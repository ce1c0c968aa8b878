package httpapi

import (
	"context"
	_ "embed"
	"net/http"

	"github.com/hookretry/hookretry"
)

// route is an operation of openapi.yaml.
type route struct {
	method, path string
	// serve writes a response, or returns an error before it has written any.
	serve           func(*call, context.Context) error
	queryParameters []string
}

func listRoutes() []route {
	const endpoint, delivery = "/endpoints/{endpoint_id}", "/deliveries/{delivery_id}"
	return []route{
		{http.MethodGet, "/openapi.yaml", (*call).getOpenAPI, nil},

		{http.MethodGet, "/endpoints", (*call).listEndpoints, []string{"enabled", "cursor", "limit"}},
		{http.MethodPost, "/endpoints", (*call).createEndpoint, nil},
		{http.MethodGet, endpoint, (*call).getEndpoint, nil},
		{http.MethodPatch, endpoint, (*call).editEndpoint, nil},
		{http.MethodDelete, endpoint, (*call).deleteEndpoint, nil},
		{http.MethodPost, endpoint + "/rotate-secret", (*call).rotateSecret, nil},
		{http.MethodPost, endpoint + "/pause", newEndpointAction(hookretry.API.PauseEndpoint), nil},
		{http.MethodPost, endpoint + "/resume", newEndpointAction(hookretry.API.ResumeEndpoint), nil},
		{http.MethodPost, endpoint + "/enable", newEndpointAction(hookretry.API.Enable), nil},
		{http.MethodPost, endpoint + "/disable", newEndpointAction(hookretry.API.Disable), nil},
		{http.MethodPost, endpoint + "/test", (*call).sendTest, nil},
		{http.MethodPost, endpoint + "/recover", newReplayAction(hookretry.API.Recover), nil},
		{http.MethodPost, endpoint + "/backfill", newReplayAction(hookretry.API.Backfill), nil},

		{http.MethodGet, "/deliveries", (*call).listDeliveries, []string{"endpoint_id", "event_id", "event_type", "status", "since", "until", "cursor", "limit"}},
		{http.MethodGet, delivery, (*call).getDelivery, nil},
		{http.MethodGet, delivery + "/attempts", (*call).listAttempts, nil},
		{http.MethodGet, delivery + "/payload", (*call).getPayload, nil},
		{http.MethodPost, delivery + "/redeliver", newDeliveryAction(hookretry.API.Redeliver), nil},
		{http.MethodPost, delivery + "/cancel", newDeliveryAction(cancelDelivery), nil},
	}
}

//go:embed openapi.yaml
var openAPIDocument string

func (c *call) getOpenAPI(context.Context) error {
	c.writeBody(http.StatusOK, "application/yaml", []byte(openAPIDocument))
	return nil
}
