package httpapi

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestInvalidInputNamesItsField(t *testing.T) {
	f := newFixture(t)
	endpoint := "/endpoints/" + f.addEndpoint().ID
	before := f.takeSnapshot()
	for _, c := range []struct{ requestLine, body, field, detail string }{
		{"POST /endpoints", ``, "url", "is required"},
		{"POST /endpoints", `{"url": 1}`, "url", "must be a string"},
		{"POST /endpoints", `{"url": "receiver.example/hooks"}`, "url", "not an absolute URL"},
		{"POST /endpoints", `{"URL": "` + receiverURL + `"}`, "URL", "is not a field that this route can set; the valid fields are url, "},
		{"PATCH " + endpoint, `{"url": ""}`, "url", "not an absolute URL"},
		{"PATCH " + endpoint, `{"event_types": "order.paid"}`, "event_types", "an array of strings"},
		{"PATCH " + endpoint, `{"event_types": ["order.paid", ""]}`, "event_types[1]", "is empty"},
		{"PATCH " + endpoint, `{"headers": {"Host": "a"}}`, "headers", "belongs to the connection"},
		{"PATCH " + endpoint, `{"headers": {"Team": "a\nb"}}`, `headers["Team"]`, "control character"},
		{"POST " + endpoint + "/pause", `{"until": "tomorrow"}`, "until", "is not a field that this route can set; it has no fields"},
		{"POST " + endpoint + "/rotate-secret", `{"overlap_seconds": 9223372036854775807}`, "overlap_seconds", "from 0 to 2592000"},
		{"POST " + endpoint + "/test", `{"wait_seconds": -1}`, "wait_seconds", "from 0 to 60"},
		{"POST " + endpoint + "/recover", `{}`, "since", "is required"},
		{"POST " + endpoint + "/recover", `{"since": "2027-01-31"}`, "since", "RFC 3339"},
		{"POST " + endpoint + "/backfill", `{"since": "2027-01-31T00:00:00Z", "until": "2027-01-30T00:00:00Z"}`, "until", "is before since"},
		{"GET /endpoints?enabled=yes", "", "enabled", "true or false"},
		{"GET /endpoints?cursor=x", "", "cursor", "does not come from a page"},
		{"GET /endpoints?limit=0", "", "limit", "from 1 to 250"},
		{"GET /deliveries?limit=251", "", "limit", "from 1 to 250"},
		{"GET /deliveries?cursor=x", "", "cursor", "does not come from a page"},
		{"GET /deliveries?status=done", "", "status", "pending, succeeded or failed"},
		{"GET /deliveries?status=failed&status=pending", "", "status", "2 times"},
		{"GET /deliveries?tenant=globex", "", "tenant", "not a query parameter"},
		{"GET /deliveries?until=now", "", "until", "RFC 3339"},
		{"GET /deliveries?event_id=%00", "", "event_id", "control character"},
		{"GET /deliveries?event_type=%FF", "", "event_type", "UTF-8"},
	} {
		f.requireFieldProblem(c.requestLine, c.body, c.field, c.detail)
	}
	f.requireProblem(f.newRequest("GET /deliveries?status=%zz", ""), http.StatusUnprocessableEntity, "invalid_query")
	RequireEqual(t, "the records", f.takeSnapshot(), before)
}

func TestMalformedBodyNamesItsCause(t *testing.T) {
	f := newFixture(t)
	for body, expected := range map[string]string{`{"url":}`: "at byte 8", `{} {}`: "after top-level value", `[]`: "JSON object", `null`: "JSON object", "{\"url\": \"\xff\"}": "UTF-8"} {
		p := f.requireProblem(f.newRequest("POST /endpoints", body), http.StatusBadRequest, "malformed_body")
		RequireErrorContains(t, &p, expected)
	}
}

func TestBodyAtTheLimitWithAByteOrderMarkAndACharsetIsAccepted(t *testing.T) {
	f := newFixture(t)
	body := "\ufeff{\r\n\"url\": \"" + receiverURL + "\"}"
	body += strings.Repeat(" ", maxBodyBytes-len(body))
	request := f.newRequest("POST /endpoints", body)
	request.Header.Set("Content-Type", "Application/JSON; charset=utf-8")
	requireResponse[endpointResponse](f, request, http.StatusCreated)
	f.requireProblem(f.newRequest("POST /endpoints", body+" "), http.StatusRequestEntityTooLarge, "body_too_large")
}

func FuzzInputNeverCausesAnInternalError(fuzzer *testing.F) {
	fuzzer.Add("status=failed&limit=1", `{"url": "https://a.example", "headers": {"A": "[redacted]"}, "event_types": ["a.*"]}`)
	fuzzer.Add("since=0000-01-01T00:00:00Z&until=9999-12-31T23:59:59+23:59", `{"since": "9999-12-31T23:59:59Z"}`)
	fuzzer.Add("cursor=9223372036854775807", `{"overlap_seconds": 1e3}`)
	fuzzer.Fuzz(func(t *testing.T, query, body string) {
		f := newFixture(t)
		id := f.addEndpoint().ID
		for _, requestLine := range []string{
			"GET /endpoints", "GET /deliveries", "POST /endpoints", "PATCH /endpoints/" + id, "POST /endpoints/" + id + "/rotate-secret", "POST /endpoints/" + id + "/recover",
		} {
			request := f.newRequest(requestLine, body)
			if request.Method == http.MethodGet {
				request.URL.RawQuery = query
			}
			RequireEqual(t, requestLine+" failed: "+f.log.String(), f.serveRequest(request).Code == http.StatusInternalServerError, false)
		}
	})
}
