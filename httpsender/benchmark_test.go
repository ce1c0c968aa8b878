package httpsender_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// BenchmarkSend compares a signed Send with an unsigned POST by http.Client, with 16 requests in
// flight per CPU. The receiver is in the same process, so its time and allocations are included.
func BenchmarkSend(b *testing.B) {
	for _, c := range []struct {
		protocol, response string
		bodyBytes          int
	}{{"http1", "", 1 << 10}, {"http1", "ok", 1 << 10}, {"http1", "", 256 << 10}, {"http2", "ok", 1 << 10}} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, c.response)
		}))
		config := httpsender.Config{AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}
		if server.EnableHTTP2 = c.protocol == "http2"; server.EnableHTTP2 {
			server.StartTLS()
			config.TLS = newTLSConfig(server)
		} else {
			server.Start()
		}
		client, sender := server.Client(), Must(httpsender.New(config))
		client.Transport.(*http.Transport).MaxIdleConnsPerHost = 1024
		req := hookretry.Request{URL: server.URL + "/hooks/orders", Body: make([]byte, c.bodyBytes), DeliveryID: "d1", Secrets: []hookretry.Secret{"secret"}}
		runClient := func(name string, post func() error) {
			b.Run(fmt.Sprintf("%s/request=%d/response=%d/%s", c.protocol, c.bodyBytes, len(c.response), name), func(b *testing.B) {
				b.ReportAllocs()
				b.SetParallelism(16)
				b.RunParallel(func(iterations *testing.PB) {
					for iterations.Next() {
						if err := post(); err != nil {
							b.Error(err)
						}
					}
				})
			})
		}
		runClient("bare", func() error {
			response, err := client.Post(req.URL, "application/json", bytes.NewReader(req.Body)) //nolint:noctx // The baseline has no timeout.
			if err != nil {
				return err
			}
			_, _ = io.Copy(io.Discard, response.Body)
			return response.Body.Close()
		})
		runClient("Send", func() error {
			_, err := sender.Send(b.Context(), req)
			return err
		})
		_ = sender.Close()
		server.Close()
	}
}
