package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/internal/pgtest"
)

// database is an empty database for one run.
type database struct {
	kind, address string
	drop          func()
}

// listStoreKinds returns the kinds of -db, and "remote" if those include "postgres".
func (b *bench) listStoreKinds() []string {
	if slices.Contains(b.storeKinds, "postgres") {
		return append(slices.Clone(b.storeKinds), "remote")
	}
	return b.storeKinds
}

func (b *bench) newDatabase(kind string) database {
	switch kind {
	case "memory":
		return database{kind, "", func() {}}
	case "sqlite":
		directory := must(os.MkdirTemp("", "hookretry-bench-"))
		return database{kind, filepath.Join(directory, "bench.db"), func() { panicOnError(os.RemoveAll(directory)) }}
	}
	url, drop, err := b.pg.NewSchema(b.ctx)
	panicOnError(err)
	panicOnError(pgtest.Exec(b.ctx, url, "CHECKPOINT"))
	if kind == "remote" {
		proxy := b.startProxyProcess(url + remoteCommitSettings)
		return database{kind, proxy.url, func() {
			proxy.stop()
			panicOnError(drop())
		}}
	}
	return database{kind, url, func() { panicOnError(drop()) }}
}

// newJSONBody returns a JSON object of exactly size bytes, with 16 fields of random letters.
func newJSONBody(size int) []byte {
	const overhead = 16*len(`"a":"",`) + 1
	fields, random := map[string]string{}, rand.New(rand.NewPCG(1, 2))
	for i := range 16 {
		value := make([]byte, max(size-overhead+i, 0)/16)
		for j := range value {
			value[j] = byte('a' + random.IntN(26))
		}
		fields[string(rune('a'+i))] = string(value)
	}
	return must(json.Marshal(fields))
}

// receiver responds with 204 on loopback.
type receiver struct {
	*httptest.Server
	arrived atomic.Pointer[func()]
}

func newReceiver() *receiver {
	r := &receiver{}
	r.Server = httptest.NewServer(r)
	return r
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if arrived := r.arrived.Load(); arrived != nil {
		(*arrived)()
	}
	_, _ = io.Copy(io.Discard, req.Body)
	w.WriteHeader(http.StatusNoContent)
}

func listLoopbackNetworks() []netip.Prefix {
	return []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
}

func newHTTPSender() *httpsender.Sender {
	return must(httpsender.New(httpsender.Config{AllowNetworks: listLoopbackNetworks()}))
}

// startTLSReceiver returns a TLS server for r and a sender that trusts it. The caller closes both.
func (r *receiver) startTLSReceiver(enableHTTP2 bool) (*httptest.Server, *httpsender.Sender) {
	server := httptest.NewUnstartedServer(r)
	server.EnableHTTP2 = enableHTTP2
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // Close interrupts the handshakes of unused connections.
	server.StartTLS()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return server, must(httpsender.New(httpsender.Config{AllowNetworks: listLoopbackNetworks(), TLS: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}))
}

// newSlowSender returns a sender that succeeds after a uniformly random latency, without HTTP, so that
// slots limit throughput before the CPU does.
func newSlowSender(minLatency, maxLatency time.Duration) hookretry.SenderFunc {
	return func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
		time.Sleep(minLatency + rand.N(maxLatency-minLatency+1))
		return sendNoOp(ctx, req)
	}
}

func sendNoOp(context.Context, hookretry.Request) (hookretry.Response, error) {
	return hookretry.Response{StatusCode: http.StatusNoContent}, nil
}

func failFirstAttempt(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
	if req.Attempt == 1 {
		return hookretry.Response{StatusCode: http.StatusServiceUnavailable}, nil
	}
	return sendNoOp(ctx, req)
}

// countingSender counts successful responses, and closes reached at expectedCount.
type countingSender struct {
	send          hookretry.SenderFunc
	successes     atomic.Int64
	expectedCount int64
	reached       chan struct{}
}

func newCountingSender(send hookretry.SenderFunc, expectedCount int) *countingSender {
	return &countingSender{send: send, expectedCount: int64(expectedCount), reached: make(chan struct{})}
}

func (t *countingSender) Send(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
	response, err := t.send(ctx, req)
	if response.StatusCode == http.StatusNoContent && t.successes.Add(1) == t.expectedCount {
		close(t.reached)
	}
	return response, err
}

func (t *countingSender) requireExpectedCount() {
	requireCount("requests that succeeded", int(t.successes.Load()), int(t.expectedCount))
}

func formatTenantName(index int) string { return fmt.Sprint("tenant-", index) }
