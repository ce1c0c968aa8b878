package httpsender_test

import (
	"bytes"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestASendWithNoSocketIsALocalErrorAndEvictsNoBusyConnection(t *testing.T) {
	arrivals, respond := make(chan struct{}), make(chan struct{})
	busyURL := startServer(t, func(http.ResponseWriter, *http.Request) { arrivals <- struct{}{}; <-respond })
	other := hookretry.Request{URL: startServer(t, func(http.ResponseWriter, *http.Request) {})}
	sender := newSender(t, httpsender.Config{MaxSockets: 9})
	RequireEqual(t, "MaxConcurrency", sender.MaxConcurrency(), 2)
	results := make(chan string, 3)
	for range cap(results) { // A connection needs fewer sockets than a dial, so a third Send fits.
		go func() { results <- sendAndDescribe(t, sender, hookretry.Request{URL: busyURL}) }()
		<-arrivals
	}
	_, err := sender.Send(t.Context(), other)
	close(respond)
	RequireErrorContains(t, err, "Config.MaxSockets")
	RequireEqual(t, "the kind", hookretry.Result{Err: err}.Kind(), hookretry.KindLocal)
	for range cap(results) {
		RequireEqual(t, "a busy request", <-results, "200 ")
	}
	RequireEqual(t, "after the connections became idle", sendAndDescribe(t, sender, other), "200 ")
}

func TestEvictionNeitherFailsNorDuplicatesARequest(t *testing.T) {
	const sendsPerWorker = 150
	var requestCount atomic.Int64
	var servers []*httptest.Server
	for index := range 12 {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requestCount.Add(1) }))
		server.EnableHTTP2, server.Config.ErrorLog = index%3 == 0, log.New(io.Discard, "", 0)
		if index%3 == 2 {
			server.Start()
		} else {
			server.StartTLS()
		}
		t.Cleanup(server.Close)
		servers = append(servers, server)
	}
	sender := newSender(t, httpsender.Config{MaxSockets: 21, TLS: newTLSConfig(servers[0])})
	var workers sync.WaitGroup
	for seed := range uint64(sender.MaxConcurrency()) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range sendsPerWorker {
				req := hookretry.Request{URL: servers[random.IntN(len(servers))].URL, Body: make([]byte, random.IntN(2))}
				if _, err := sender.Send(t.Context(), req); err != nil {
					t.Errorf("Send to %s: %v", req.URL, err)
				}
			}
		})
	}
	workers.Wait()
	RequireEqual(t, "the request count", int(requestCount.Load()), sender.MaxConcurrency()*sendsPerWorker)
}

func TestACustomTransportHasNoConcurrencyLimit(t *testing.T) {
	RequireEqual(t, "MaxConcurrency", newSender(t, httpsender.Config{Transport: &http.Transport{}}).MaxConcurrency(), math.MaxInt)
}

func TestABodyLargerThanTheWriteBufferArrivesIntact(t *testing.T) {
	bodies := make(chan []byte, 1)
	target := startServer(t, func(_ http.ResponseWriter, r *http.Request) { bodies <- Must(io.ReadAll(r.Body)) })
	sender := newSender(t, httpsender.Config{})
	for _, length := range []int{4 << 10, 256<<10 + 1, 1} {
		body := make([]byte, length)
		_, _ = rand.NewChaCha8([32]byte{}).Read(body)
		RequireEqual(t, "the result", sendAndDescribe(t, sender, hookretry.Request{URL: target, Body: body}), "200 ")
		RequireEqual(t, "the bodies are equal", bytes.Equal(<-bodies, body), true)
	}
}
