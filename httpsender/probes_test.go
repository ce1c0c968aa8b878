package httpsender_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// runConcurrently runs subtests that wait for a timeout, without the limit of -parallel.
func runConcurrently[C any](t *testing.T, cases map[string]C, runCase func(*testing.T, C)) {
	var subtests sync.WaitGroup
	for name, c := range cases {
		subtests.Go(func() { t.Run(name, func(t *testing.T) { runCase(t, c) }) })
	}
	subtests.Wait()
}

func TestADNSFailureIsLocalIfTheControlQueryFailsToo(t *testing.T) {
	const notFound, serverFailure, refused = dnsmessage.RCodeNameError, dnsmessage.RCodeServerFailure, dnsmessage.RCodeRefused
	type testCase struct {
		receiverCode, otherCode dnsmessage.RCode
		expected                string
	}
	runConcurrently(t, map[string]testCase{
		"SERVFAIL for all": {serverFailure, serverFailure, "0 local"},
		"REFUSED for all":  {refused, refused, "0 local"},
		"silent for all":   {dnsSilence, dnsSilence, "0 local"},
		"SERVFAIL for one": {serverFailure, notFound, "0 dns"},
		"REFUSED for one":  {refused, dnsmessage.RCodeSuccess, "0 dns"},
		"silent for one":   {dnsSilence, notFound, "0 dns"},
		"NXDOMAIN":         {notFound, serverFailure, "0 dns"},
	}, func(t *testing.T, c testCase) {
		sender := newSender(t, httpsender.Config{Resolver: newFakeResolver(t, func(name string) (dnsmessage.RCode, byte) {
			if strings.HasPrefix(name, "receiver.") {
				return c.receiverCode, 1
			}
			return c.otherCode, 1
		})})
		RequireEqual(t, "the result", sendAndDescribe(t, sender, hookretry.Request{URL: "http://receiver.invalid.", Timeout: time.Second}), c.expected)
	})
}

// startSOCKSProxy reads a message and writes a reply, for each of replies. It then closes the
// connection, or leaves it open after an empty reply.
func startSOCKSProxy(t *testing.T, replies ...string) string {
	return strings.Replace(startTCPServer(t, func(conn *net.TCPConn) {
		for _, reply := range replies {
			_, _ = conn.Read(make([]byte, 4096))
			if reply == "" {
				return
			}
			_, _ = io.WriteString(conn, reply)
		}
		_ = conn.Close()
	}), "http://", "socks5://user:password@", 1)
}

func TestProxyErrorsAreLocalOnlyIfNoReceiverCanCauseThem(t *testing.T) {
	respondWith := func(statusCode int, headerName string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(headerName, "x")
			w.WriteHeader(statusCode)
		}
	}
	// This proxy works, and relays what the receiver does.
	startRelay := func(receiver http.HandlerFunc) string {
		return startServer(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodOptions {
				receiver(w, r)
			}
		})
	}
	const usePassword, authenticated, boundAddress = "\x05\x02", "\x01\x00", "\x00\x01\x00\x00\x00\x00\x00\x00"
	closedAddress := "127.0.0.1:" + Must(pgtest.FreePort())
	type testCase struct{ proxyURL, expectedHTTP, expectedHTTPS string }
	runConcurrently(t, map[string]testCase{
		"down":                  {"http://" + closedAddress, "0 local", "0 local"},
		"accepts and closes":    {startTCPServer(t, func(c *net.TCPConn) { _ = c.Close() }), "0 local", "0 local"},
		"silent":                {startTCPServer(t, func(*net.TCPConn) {}), "0 local", "0 local"},
		"not HTTP":              {startTCPServer(t, func(c *net.TCPConn) { readRequest(c); _, _ = io.WriteString(c, "SSH-2.0\r\n") }), "0 local", "0 local"},
		"untrusted certificate": {startTLSServer(t, nil, nil).URL, "0 local", "0 local"},
		"wrong password":        {startServer(t, respondWith(407, "Proxy-Authenticate")), "0 local", "0 local"},
		"Smokescreen denial":    {startServer(t, respondWith(407, "X-Smokescreen-Error")), "0 blocked", "0 blocked"},
		"bad gateway":           {startServer(t, respondWith(502, "X-Smokescreen-Error")), "502 status", "0 refused"},
		"receiver sends 407":    {startRelay(respondWith(407, "Proxy-Authenticate")), "407 status", ""},
		"receiver closes":       {startRelay(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), "0 eof", "0 eof"},
		"receiver hangs":        {startRelay(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }), "0 timeout", "0 timeout"},

		"SOCKS down":             {"socks5://" + closedAddress, "0 local", "0 local"},
		"SOCKS closes":           {startSOCKSProxy(t), "0 local", "0 local"},
		"SOCKS silent":           {startSOCKSProxy(t, ""), "0 local", "0 local"},
		"SOCKS no method":        {startSOCKSProxy(t, "\x05\xff"), "0 local", "0 local"},
		"SOCKS wrong password":   {startSOCKSProxy(t, usePassword, "\x01\x01"), "0 local", "0 local"},
		"SOCKS denial":           {startSOCKSProxy(t, usePassword, authenticated, "\x05\x02"+boundAddress), "0 blocked", "0 blocked"},
		"SOCKS receiver refuses": {startSOCKSProxy(t, usePassword, authenticated, "\x05\x05"+boundAddress), "0 refused", "0 refused"},
		"SOCKS receiver hangs":   {startSOCKSProxy(t, usePassword, authenticated, ""), "0 timeout", "0 timeout"},
		"SOCKS delivers":         {startSOCKSProxy(t, usePassword, authenticated, "\x05\x00"+boundAddress, "HTTP/1.1 204 No Content\r\n\r\n"), "204 ", "0 tls"},
	}, func(t *testing.T, c testCase) {
		for scheme, expected := range map[string]string{"http": c.expectedHTTP, "https": c.expectedHTTPS} {
			if expected != "" {
				sender := newSender(t, httpsender.Config{Proxy: Must(url.Parse(c.proxyURL))})
				RequireEqual(t, scheme, sendAndDescribe(t, sender, hookretry.Request{URL: scheme + "://receiver.invalid", Timeout: time.Second}), expected)
			}
		}
	})
}

func TestAnHTTPSProxyThatOffersHTTP2Works(t *testing.T) {
	receiver := startTLSServer(t, func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(200 + r.ProtoMajor) }, nil)
	proxy := startTLSServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		upstream := Must(new(net.Dialer).DialContext(t.Context(), "tcp", receiver.Listener.Addr().String()))
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, upstream); _ = client.Close() }()
		_, _ = io.Copy(upstream, client)
		_ = upstream.Close()
	}, &tls.Config{NextProtos: []string{"h2", "http/1.1"}})
	sender := newSender(t, httpsender.Config{Proxy: Must(url.Parse(proxy.URL)), TLS: newTLSConfig(proxy)})
	// The proxy dials only the loopback receiver, whose certificate is for example.com.
	RequireEqual(t, "tunneled", sendAndDescribe(t, sender, hookretry.Request{URL: "https://example.com"}), "202 ")
	RequireEqual(t, "forwarded", sendAndDescribe(t, sender, hookretry.Request{URL: "http://receiver.invalid"}), "204 ")
}

func TestATimeoutDuringAResendIsNotLocal(t *testing.T) {
	var requestCount atomic.Int32
	port := Must(url.Parse(startServer(t, func(http.ResponseWriter, *http.Request) {
		if requestCount.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	}))).Port()
	sender := newSender(t, httpsender.Config{Resolver: newFakeResolver(t, func(string) (dnsmessage.RCode, byte) {
		if requestCount.Load() > 0 {
			return dnsSilence, 0
		}
		return dnsmessage.RCodeSuccess, 1
	})})
	req := hookretry.Request{URL: "http://receiver.invalid.:" + port}
	RequireEqual(t, "the first attempt", sendAndDescribe(t, sender, req), "200 ")
	req.Timeout = 300 * time.Millisecond
	RequireEqual(t, "the second attempt", sendAndDescribe(t, sender, req), "0 timeout")
}
