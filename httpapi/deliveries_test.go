package httpapi

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// listIDs follows the cursors of a listing whose target has a query.
func (f *fixture) listIDs(target string) (ids []string) {
	f.t.Helper()
	for cursor := ""; ; {
		page := requireOK[pageResponse[struct{ ID string }]](f, "GET "+target+"&cursor="+cursor, "")
		for _, item := range page.Items {
			ids = append(ids, item.ID)
		}
		if cursor = page.NextCursor; cursor == "" {
			return ids
		}
	}
}

func TestListingsFilterAndFollowCursors(t *testing.T) {
	forEachStore(t, func(t *testing.T, database Database) {
		f := newStoreFixture(t, database.Open())
		first, second, third := f.addEndpoint().ID, f.addEndpoint().ID, f.addEndpoint().ID
		succeeded := f.publishEvent(first, "order.paid")
		f.runTick()
		paid, refunded := f.publishEvent(second, "order.paid"), f.publishEvent(first, "order.refunded")
		delivery := requireOK[deliveryResponse](f, "GET /deliveries/"+paid, "")
		publishedAt := formatTime(delivery.PublishedAt.In(time.FixedZone("", 3600))) // Its "+" is not escaped.
		for target, expected := range map[string][]string{
			"/endpoints?limit=2":                       {third, second, first},
			"/deliveries?limit=1":                      {refunded, paid, succeeded},
			"/deliveries?limit=1&endpoint_id=" + first: {refunded, succeeded},
			"/deliveries?event_type=order.paid":        {paid, succeeded},
			"/deliveries?event_id=" + delivery.EventID: {paid},
			"/deliveries?status=succeeded":             {succeeded},
			"/deliveries?since=" + publishedAt:         {refunded, paid},
			"/deliveries?until=" + publishedAt:         {succeeded},
		} {
			RequireEqual(t, target, f.listIDs(target), expected)
		}
	})
}

func TestPageSizeHasADefault(t *testing.T) {
	f := newFixture(t)
	id := f.addEndpoint().ID
	for range 51 {
		f.publishEvent(id, "order.paid")
	}
	RequireEqual(t, "the page size", len(requireOK[pageResponse[deliveryResponse]](f, "GET /deliveries", "").Items), 50)
}

func TestLogHasTheReceiversResponseAndNoErrorText(t *testing.T) {
	f := newFixture(t)
	endpointID := f.addEndpoint().ID
	id := f.publishEvent(endpointID, "order.paid")
	f.setResult(hookretry.Response{StatusCode: http.StatusBadGateway, Body: []byte("<h1>down</h1>"), Headers: http.Header{"Server": {"nginx"}}}, nil)
	f.runTick()
	delivery := requireOK[deliveryResponse](f, "GET /deliveries/"+id, "")
	RequireEqual(t, "the last status code", delivery.LastStatusCode, http.StatusBadGateway)
	endpoint := requireOK[endpointResponse](f, "GET /endpoints/"+endpointID, "")
	RequireEqual(t, "the streak and the recent counts", []int{endpoint.Streak, endpoint.RecentFailures, endpoint.RecentSuccesses}, []int{1, 1, 0})
	RequireEqual(t, "last_failure_at", endpoint.LastFailureAt, f.loadEndpoint(endpointID).LastFailureAt)

	// The engine redacts internalText, which is also a header value of this endpoint, so these use another text.
	const errorText = "dial tcp 127.0.0.1:3128"
	for _, err := range []error{&hookretry.SendError{Kind: hookretry.KindDNS, Err: errors.New(errorText)}, hookretry.LocalFault(errors.New(errorText))} {
		f.setResult(hookretry.Response{}, err)
		requireOK[deliveryResponse](f, "POST /deliveries/"+id+"/redeliver", "")
		f.runTick()
	}
	attempts := requireOK[pageResponse[attemptResponse]](f, "GET /deliveries/"+id+"/attempts", "").Items
	RequireEqual(t, "last_attempt_at", delivery.LastAttemptAt, attempts[0].StartedAt)
	for i := range attempts {
		attempts[i].StartedAt, attempts[i].DurationMS = time.Time{}, 0
	}
	RequireEqual(t, "the attempts", attempts, []attemptResponse{
		{Number: 1, Outcome: "failed", ErrorKind: "status", StatusCode: 502, ResponseBody: "<h1>down</h1>", ResponseHeaders: map[string]string{"Server": "nginx"}},
		{Number: 2, Outcome: "failed", Extra: true, ErrorKind: "dns"},
		{Number: 3, Outcome: "interrupted", Extra: true},
	})
}

func TestPayloadIsExact(t *testing.T) {
	f := newFixture(t)
	endpointID := f.addEndpoint().ID
	payload := requireOK[payloadResponse](f, "GET /deliveries/"+f.publishEvent(endpointID, "order.paid")+"/payload", "")
	RequireEqual(t, "a text payload", payload, payloadResponse{Body: new(`{"order":1}`)})
	published := Must(f.acme.Publish(t.Context(), hookretry.Event{Type: "order.paid", ContentType: "application/cbor", Body: []byte{0xff, 0}}))
	payload = requireOK[payloadResponse](f, "GET /deliveries/"+published.Deliveries[0].ID+"/payload", "")
	RequireEqual(t, "a binary payload", payload, payloadResponse{ContentType: "application/cbor", BodyBase64: []byte{0xff, 0}})
}

func TestTestEventReturnsItsResultAndEnablesNothing(t *testing.T) {
	f := newFixture(t)
	id := f.addEndpoint().ID
	sendTest := "POST /endpoints/" + id + "/test"
	pending := requireResponse[testResponse](f, f.newRequest(sendTest, `{"wait_seconds": 0}`), http.StatusAccepted)
	RequireEqual(t, "the status with no engine running", pending.Delivery.Status, hookretry.StatusPending)

	RequireNoError(t, f.acme.Disable(t.Context(), id))
	f.startEngine()
	for statusCode, expected := range map[int]hookretry.Status{http.StatusOK: hookretry.StatusSucceeded, http.StatusTeapot: hookretry.StatusFailed} {
		f.setResult(hookretry.Response{StatusCode: statusCode}, nil)
		result := requireOK[testResponse](f, sendTest, "")
		RequireEqual(t, "the status", result.Delivery.Status, expected)
		RequireEqual(t, "the attempt's status code", result.Attempts[0].StatusCode, statusCode)
		RequireEqual(t, "extra", result.Attempts[0].Extra, true)
	}
	RequireEqual(t, "enabled", f.loadEndpoint(id).Enabled, false)
	RequireNoError(t, f.acme.PauseEndpoint(t.Context(), id))
	f.requireProblem(f.newRequest(sendTest, ""), http.StatusConflict, "endpoint_paused")
}

func TestRecoverAndBackfillResendAnOutage(t *testing.T) {
	f := newFixture(t)
	id := f.addEndpoint().ID
	endpoint := "POST /endpoints/" + id
	older, dropped, canceled := f.publishEvent(id, "order.paid"), f.publishEvent(id, "order.paid"), f.publishEvent(id, "order.paid")
	RequireEqual(t, "the reason", requireOK[deliveryResponse](f, "POST /deliveries/"+canceled+"/cancel", "").Reason, hookretry.ReasonCanceled)
	requireOK[endpointResponse](f, endpoint+"/disable", "")
	Must(f.acme.Publish(t.Context(), hookretry.Event{Type: "order.missed", Body: []byte("{}")}))
	f.requireProblem(f.newRequest(endpoint+"/recover", replayBody), http.StatusConflict, "endpoint_disabled")

	requireOK[endpointResponse](f, endpoint+"/enable", "")
	since := `{"since": "` + formatTime(Must(f.acme.Delivery(t.Context(), dropped)).PublishedAt) + `"}`
	RequireEqual(t, "the recovered count", requireOK[replayResponse](f, endpoint+"/recover", since).Count, 1)
	RequireEqual(t, "the backfilled count", requireOK[replayResponse](f, endpoint+"/backfill", since).Count, 1)
	f.runTick()
	RequireEqual(t, "the failed deliveries", f.listIDs("/deliveries?status=failed"), []string{canceled, older})
	RequireEqual(t, "the succeeded deliveries", f.listIDs("/deliveries?status=succeeded"), slices.Concat(f.listIDs("/deliveries?event_type=order.missed"), []string{dropped}))
}

func TestCancelConflictsWithAnAttemptInFlightAndWithAResult(t *testing.T) {
	f := newFixture(t)
	id := f.publishEvent(f.addEndpoint().ID, "order.paid")
	started := make(chan struct{})
	blocked, release := context.WithCancel(t.Context())
	defer release()
	f.send.Store(new(hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
		close(started)
		<-blocked.Done()
		return hookretry.Response{StatusCode: http.StatusOK}, nil
	})))
	f.startEngine()
	<-started
	f.requireProblem(f.newRequest("POST /deliveries/"+id+"/cancel", ""), http.StatusConflict, "attempt_in_flight")
	release()
	Must(f.acme.WaitForDelivery(t.Context(), id))
	f.requireProblem(f.newRequest("POST /deliveries/"+id+"/cancel", ""), http.StatusConflict, "delivery_finished")
}
