package httpsender_test

import (
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/http2"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/signature"
)

func TestAStaleConnectionCausesOneResend(t *testing.T) {
	for name, endConnection := range map[string]func(*net.TCPConn){
		"FIN": func(*net.TCPConn) {},
		"RST": func(c *net.TCPConn) { _ = c.SetLinger(0) },
		"408": func(c *net.TCPConn) {
			_, _ = io.WriteString(c, "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n")
		},
	} {
		for _, body := range []string{"{}", ""} {
			var requestCount atomic.Int64
			target := startTCPServer(t, func(c *net.TCPConn) {
				for req := readRequest(c); req.Method != "" && req.ContentLength == int64(len(body)) && requestCount.Add(1) != 2; req = readRequest(c) {
					_, _ = io.WriteString(c, "HTTP/1.1 204 No Content\r\n\r\n")
				}
				endConnection(c)
				_ = c.Close()
			})
			sender, req := newSender(t, httpsender.Config{}), hookretry.Request{URL: target, Body: []byte(body)}
			RequireEqual(t, name, []string{sendAndDescribe(t, sender, req), sendAndDescribe(t, sender, req)}, []string{"204 ", "204 "})
			RequireEqual(t, name+": requests", requestCount.Load(), 3)
		}
	}
}

func TestANewConnectionThatClosesCausesNoResend(t *testing.T) {
	var requestCount atomic.Int64
	target := startTCPServer(t, func(c *net.TCPConn) {
		for readRequest(c).Header.Get("Idempotency-Key") == "k" && requestCount.Add(1) == 1 {
			_, _ = io.WriteString(c, "HTTP/1.1 204 No Content\r\n\r\n")
		}
		_ = c.Close()
	})
	sender, req := newSender(t, httpsender.Config{}), hookretry.Request{URL: target, Body: []byte("{}"), Headers: map[string]hookretry.Secret{"Idempotency-Key": "k"}}
	for _, expected := range []string{"204  after 1", "0 eof after 3", "0 eof after 4"} {
		RequireEqual(t, "the result and the request count", fmt.Sprint(sendAndDescribe(t, sender, req), " after ", requestCount.Load()), expected)
	}
}

// startHTTP2FrameServer calls onHeaders for each HTTP/2 request, and responds 200 over HTTP/1.1.
func startHTTP2FrameServer(t *testing.T, onHeaders func(framer *http2.Framer, streamID uint32) error) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, c *tls.Conn, _ http.Handler) {
		_, _ = io.CopyN(io.Discard, c, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(c, c)
		for err := framer.WriteSettings(); err == nil; {
			var frame http2.Frame
			if frame, err = framer.ReadFrame(); err == nil && frame.Header().Type == http2.FrameHeaders {
				err = onHeaders(framer, frame.Header().StreamID)
			}
		}
	}}
	server.StartTLS()
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server
}

func TestHTTP2ErrorsCauseABoundedNumberOfRequests(t *testing.T) {
	for _, c := range []struct {
		code          http2.ErrCode
		isGoAway      bool
		expected      string
		expectedCount int64
	}{
		{http2.ErrCodeProtocol, false, "0 reset", 3},
		{http2.ErrCodeRefusedStream, false, "0 reset", 3},
		{http2.ErrCodeInternal, false, "0 reset", 1},
		{http2.ErrCodeNo, true, "0 reset", 3},
		{http2.ErrCodeHTTP11Required, false, "200 ", 1},
		{http2.ErrCodeHTTP11Required, true, "200 ", 1},
	} {
		for _, body := range []string{"{}", ""} {
			var requestCount atomic.Int64
			server := startHTTP2FrameServer(t, func(framer *http2.Framer, streamID uint32) error {
				if requestCount.Add(1); c.isGoAway {
					return framer.WriteGoAway(0, c.code, nil)
				}
				return framer.WriteRSTStream(streamID, c.code)
			})
			sender, label := newSender(t, httpsender.Config{TLS: newTLSConfig(server)}), fmt.Sprintf("%+v with the body %q", c, body)
			RequireEqual(t, label, sendAndDescribe(t, sender, hookretry.Request{URL: server.URL, Body: []byte(body)}), c.expected)
			RequireEqual(t, label+": HTTP/2 requests", requestCount.Load(), c.expectedCount)
		}
	}
}

func TestAnErrorNamesItsCause(t *testing.T) {
	server := startHTTP2FrameServer(t, func(framer *http2.Framer, streamID uint32) error {
		return framer.WriteRSTStream(streamID, http2.ErrCodeEnhanceYourCalm)
	})
	for target, expected := range map[string]string{
		server.URL: "ENHANCE_YOUR_CALM",
		strings.Replace(startServer(t, nil), "http", "https", 1):                                                          "does not look like a TLS handshake",
		startTCPServer(t, func(c *net.TCPConn) { readRequest(c); _, _ = io.WriteString(c, "SSH-2.0\r\n") }):               "not valid HTTP",
		startServer(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("A", strings.Repeat("x", 65<<10)) }): "headers are too large",
	} {
		_, err := newSender(t, httpsender.Config{TLS: newTLSConfig(server)}).Send(t.Context(), hookretry.Request{URL: target})
		RequireErrorContains(t, err, expected)
	}
}

// assertBurstIsDelivered sends 128 requests at once, and expects a 200 for each.
func assertBurstIsDelivered(t *testing.T, sender *httpsender.Sender, target, body string) {
	var sends sync.WaitGroup
	for range 128 {
		sends.Go(func() {
			if response, err := sender.Send(t.Context(), hookretry.Request{URL: target, Body: []byte(body)}); response.StatusCode != http.StatusOK {
				t.Errorf("got status %d and the error %v, expected 200", response.StatusCode, err)
			}
		})
	}
	sends.Wait()
}

func TestABurstExceedingTheHTTP2StreamLimitIsDelivered(t *testing.T) {
	for _, body := range []string{"{}", ""} {
		var requestCount atomic.Int64
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			requestCount.Add(1)
			time.Sleep(20 * time.Millisecond) // the receiver's processing time
		}))
		server.EnableHTTP2, server.Config.HTTP2, server.Config.ErrorLog = true, &http.HTTP2Config{MaxConcurrentStreams: 10}, log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		assertBurstIsDelivered(t, newSender(t, httpsender.Config{TLS: newTLSConfig(server)}), server.URL, body)
		RequireEqual(t, "processed requests", requestCount.Load(), 128)
	}
}

type fixedResponseTransport struct{ response *http.Response }

func (f fixedResponseTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return f.response, nil
}

func TestABodyThatIgnoresCancellationDoesNotBlockSend(t *testing.T) {
	body, writer := io.Pipe()
	CloseOnCleanup(t, writer)
	sender := newSender(t, httpsender.Config{Transport: fixedResponseTransport{&http.Response{StatusCode: http.StatusOK, Body: body}}})
	RequireEqual(t, "the result", sendAndDescribe(t, sender, hookretry.Request{URL: "http://receiver.invalid", Timeout: 50 * time.Millisecond}), "200 ")
}

func TestAnErrorPageIsReadableText(t *testing.T) {
	target := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/always" && r.Header.Get("Accept-Encoding") == "identity" {
			http.Error(w, "database is down", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusInternalServerError)
		encoder := gzip.NewWriter(w)
		_, _ = io.WriteString(encoder, "database is down\n"+strings.Repeat(" ", 1<<20))
		_ = encoder.Close()
	})
	for path, expectedLength := range map[string]int{"/negotiated": 17, "/always": 16 << 10} {
		body := Must(newSender(t, httpsender.Config{}).Send(t.Context(), hookretry.Request{URL: target + path})).Body
		RequireEqual(t, path, strings.TrimSpace(string(body)), "database is down")
		RequireEqual(t, path+": length", len(body), expectedLength)
	}
}

func TestCheckURLAndSendNormalizeAURLTheSameWay(t *testing.T) {
	port := Must(url.Parse(startServer(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host+r.RequestURI) }))).Port()
	sender := newSender(t, httpsender.Config{Resolver: newFakeResolver(t, func(name string) (dnsmessage.RCode, byte) {
		if name == "xn--bckerei-5wa.test." {
			return dnsmessage.RCodeSuccess, 1
		}
		return dnsmessage.RCodeNameError, 0
	})})
	target := "HTTP://Bäckerei.test:" + port + "/a%2Fb/ü?q=zürich&r=%2B#fragment"
	RequireNoError(t, sender.CheckURL(t.Context(), target))
	RequireEqual(t, "the received URL", string(Must(sender.Send(t.Context(), hookretry.Request{URL: target})).Body),
		"xn--bckerei-5wa.test:"+port+"/a%2Fb/%C3%BC?q=z%C3%BCrich&r=%2B")
	_, err := sender.Send(t.Context(), hookretry.Request{URL: "http://bäckerei.test:84430"})
	RequireErrorContains(t, err, "the URL has port 84430")
}

func TestAReceiverThatReadsOneSignatureVerifiesByTheSecondAttempt(t *testing.T) {
	for secret, expected := range map[string][]string{"old": {"404 status", "401 status", "404 status"}, "new": {"401 status", "404 status", "401 status"}} {
		handler := signature.Verifier{Secrets: []string{secret}}.Middleware(http.NotFoundHandler())
		target := startServer(t, func(w http.ResponseWriter, r *http.Request) {
			fields := strings.Split(r.Header.Get("HotCodePush-Signature"), ",")
			r.Header.Set("HotCodePush-Signature", fields[0]+","+fields[len(fields)-1])
			handler.ServeHTTP(w, r)
		})
		for index := range expected {
			req := hookretry.Request{URL: target, Attempt: index + 1, Secrets: []hookretry.Secret{"new", "old"}}
			RequireEqual(t, fmt.Sprint(secret, " secret, attempt ", req.Attempt), sendAndDescribe(t, newSender(t, httpsender.Config{}), req), expected[index])
		}
	}
}
