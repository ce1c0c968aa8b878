package sim_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/signature"
	"github.com/hookretry/hookretry/sim"
)

func TestHandlerReceivesSignedRequests(t *testing.T) {
	var bodies []string
	handler := signature.Verifier{Secrets: []string{"secret"}, Brand: "Acme"}.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if bodies = append(bodies, string(Must(io.ReadAll(r.Body)))); len(bodies) == 1 {
			panic("handler bug")
		}
	}))
	traffic := sim.Traffic{Event: hookretry.Event{Body: []byte("hello")}}
	runWorld(t, sim.Config{}, sim.Handler(handler, httpsender.Config{Brand: "Acme"}), traffic)
	RequireEqual(t, "bodies", bodies, []string{"hello", "hello"})
	RequireEqual(t, "status with another Brand", runWorld(t, sim.Config{}, sim.Handler(handler, httpsender.Config{}), traffic).Timeline()[1].StatusCode, 401)
}

func TestHandlerResultFollowsHTTPSemantics(t *testing.T) {
	type result struct {
		StatusCode int
		Error      hookretry.ErrorKind
		Took       time.Duration
	}
	timedOut, succeeded := result{Error: hookretry.KindTimeout, Took: 10 * time.Second}, result{StatusCode: 200}
	flush := func(w http.ResponseWriter) error { return http.NewResponseController(w).Flush() }
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		expected result
	}{
		"returns before the timeout": {func(http.ResponseWriter, *http.Request) { time.Sleep(9 * time.Second) }, succeeded},
		"returns after the timeout":  {func(http.ResponseWriter, *http.Request) { time.Sleep(time.Hour) }, timedOut},
		"waits for its context":      {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, timedOut},
		"sets a status without flushing, then blocks": {func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusOK)
			<-r.Context().Done()
		}, timedOut},
		"flushes a status, then blocks": {func(w http.ResponseWriter, r *http.Request) {
			_ = flush(w)
			<-r.Context().Done()
		}, succeeded},
		"streams an endless body": {func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1024))
			}
		}, succeeded},
		"sends 103 before 200": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusOK)
		}, succeeded},
		"panics": {func(http.ResponseWriter, *http.Request) { panic("handler bug") }, result{Error: hookretry.KindEOF}},
		"panics after flushing a status": {func(w http.ResponseWriter, _ *http.Request) {
			_ = flush(w)
			panic("handler bug")
		}, succeeded},
		"hijacks and closes the connection": {func(w http.ResponseWriter, _ *http.Request) {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_ = conn.Close()
			}
		}, result{Error: hookretry.KindEOF}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				traffic := sim.Traffic{Event: hookretry.Event{Body: make([]byte, 512<<10)}} // No handler reads it.
				attempt := runWorld(t, sim.Config{}, sim.Handler(c.handler, httpsender.Config{}), traffic).Timeline()[1]
				RequireEqual(t, "first attempt", result{attempt.StatusCode, attempt.Error, attempt.Took}, c.expected)
				time.Sleep(time.Hour) // Advances the bubble's clock until every handler has returned.
			})
		})
	}
}

func TestHandlerTimesOutInRealTime(t *testing.T) {
	cfg := sim.Config{Engine: hookretry.Config{Policy: hookretry.Policy{Schedule: hookretry.Schedule{0}, Timeout: 20 * time.Millisecond}}}
	handler := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })
	w := runWorld(t, cfg, sim.Handler(handler, httpsender.Config{}), sim.Traffic{})
	RequireEqual(t, "error kind", w.Timeline()[1].Error, hookretry.KindTimeout)
	RequireEqual(t, "exhausted deliveries", w.Summary().Exhausted, 1)
}

func TestCancellingRunCancelsHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		w, start := Must(sim.New(sim.Config{})), time.Now()
		handler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		w.AddEndpoint(hookretry.EndpointConfig{ID: "a"}, sim.Handler(handler, httpsender.Config{}))
		w.AddTraffic(sim.Traffic{Burst: 3})
		RequireEqual(t, "the run returns the context's error", errors.Is(w.RunUntilIdle(ctx), context.DeadlineExceeded), true)
		RequireEqual(t, "duration of the run", time.Since(start), time.Second)
	})
}
