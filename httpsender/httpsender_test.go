package httpsender_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
	"github.com/hookretry/hookretry/internal/fakeclock"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/signature"
	"github.com/hookretry/hookretry/store/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var loopbackNetworks = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}

func newSender(t *testing.T, config httpsender.Config) *httpsender.Sender {
	if config.Transport == nil {
		config.AllowNetworks = loopbackNetworks
	}
	return CloseOnCleanup(t, Must(httpsender.New(config)))
}

func startServer(t *testing.T, h http.HandlerFunc) string {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.URL
}

// startTCPServer calls handle for each connection, and closes them all when the test ends.
func startTCPServer(t *testing.T, handle func(*net.TCPConn)) string {
	l := Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	var all sync.WaitGroup
	all.Go(func() {
		for conn, err := l.AcceptTCP(); err == nil; conn, err = l.AcceptTCP() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			all.Go(func() { handle(conn) })
		}
	})
	t.Cleanup(func() { _ = l.Close(); all.Wait() })
	return "http://" + l.Addr().String()
}

func readRequest(conn net.Conn) *http.Request {
	req, err := http.ReadRequest(bufio.NewReader(conn))
	if err != nil {
		return &http.Request{}
	}
	_, _ = io.Copy(io.Discard, req.Body)
	return req
}

// dnsSilence makes a fake resolver leave a query without a response.
const dnsSilence dnsmessage.RCode = 0xffff

// newFakeResolver responds in memory. For RCodeSuccess, an A query gets 127.0.0.<lastOctet>.
func newFakeResolver(t *testing.T, lookUpName func(name string) (code dnsmessage.RCode, lastOctet byte)) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer func() { _ = server.Close() }()
			buffer, message := make([]byte, 1500), dnsmessage.Message{}
			if n, err := server.Read(buffer); err != nil || message.Unpack(buffer[2:n]) != nil {
				return
			}
			question := message.Questions[0]
			code, lastOctet := lookUpName(question.Name.String())
			if code == dnsSilence {
				<-t.Context().Done()
				return
			}
			message.Response, message.Authoritative, message.RCode = true, true, code
			if code == dnsmessage.RCodeSuccess && question.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
				message.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, lastOctet}}}}
			}
			packed := Must(message.Pack())
			_, _ = server.Write(append([]byte{0, byte(len(packed))}, packed...))
		}()
		return client, nil
	}}
}

// newTLSConfig returns a client configuration that trusts the certificate of all httptest servers.
func newTLSConfig(server *httptest.Server) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return &tls.Config{RootCAs: roots}
}

func sendAndDescribe(t *testing.T, s *httpsender.Sender, req hookretry.Request) string {
	response, err := s.Send(t.Context(), req)
	return fmt.Sprint(response.StatusCode, " ", hookretry.Result{Response: response, Err: err}.Kind())
}

func TestRequestHeadersAndSignature(t *testing.T) {
	requests := make(chan *http.Request, 1)
	target := startServer(t, func(_ http.ResponseWriter, r *http.Request) { requests <- r })
	captureHeaders := func(config httpsender.Config, req hookretry.Request) http.Header {
		config.Clock, req.URL, req.DeliveryID, req.Body = fakeclock.New(time.Unix(1636936200, 0)), strings.Replace(target, "//", "//"+req.URL, 1), "d1", []byte("hello !")
		Must(newSender(t, config).Send(t.Context(), req))
		r := <-requests
		RequireEqual(t, "the method and the length", r.Method+r.Header.Get("Content-Length"), "POST7")
		RequireEqual(t, "Accept-Encoding", r.Header.Get("Accept-Encoding"), "identity")
		r.Header.Del("Content-Length")
		r.Header.Del("Accept-Encoding")
		return r.Header
	}
	const v1 = "v1=1b3d69df55f1e52f05224ba94a5162abeb17ef52cd7f4948c390f810d6a87e98"
	RequireEqual(t, "by default", captureHeaders(httpsender.Config{}, hookretry.Request{Secrets: []hookretry.Secret{"secret"}}), http.Header{
		"Hotcodepush-Signature": {"t=1636936200," + v1}, "Hotcodepush-Delivery-Id": {"d1"}, "Content-Type": {"application/json"},
		"User-Agent": {"HotCodePush-Webhooks/1.0 (+https://hotcodepush.com/docs/webhooks)"},
	})
	custom := map[string]hookretry.Secret{"content-type": "text/plain", "acme-delivery-id": "forged", "X-Key": "k"}
	RequireEqual(t, "branded and unsigned", captureHeaders(httpsender.Config{Brand: "Acme"}, hookretry.Request{URL: "u:p@", Headers: custom}), http.Header{
		"Acme-Delivery-Id": {"d1"}, "Content-Type": {"text/plain"}, "User-Agent": {"Acme-Webhooks/1.0"}, "X-Key": {"k"}, "Authorization": {"Basic dTpw"},
	})
	rotating := captureHeaders(httpsender.Config{UserAgent: "mine"}, hookretry.Request{Secrets: []hookretry.Secret{"new", "secret"}})
	RequireEqual(t, "the old secret signs last", strings.HasSuffix(rotating.Get("HotCodePush-Signature"), ","+v1), true)
	RequireEqual(t, "User-Agent", rotating.Get("User-Agent"), "mine")
	overridden := captureHeaders(httpsender.Config{UserAgent: "mine"}, hookretry.Request{Headers: map[string]hookretry.Secret{"user-agent": "endpoint/1"}})
	RequireEqual(t, "the endpoint's User-Agent", overridden["User-Agent"], []string{"endpoint/1"})
	standard := captureHeaders(httpsender.Config{}, hookretry.Request{Scheme: hookretry.SchemeStandard, Secrets: []hookretry.Secret{"whsec_AAAA"}})
	RequireEqual(t, "the standard id", standard.Get("webhook-id"), "d1")
}

func TestNewNamesTheField(t *testing.T) {
	for field, config := range map[string]httpsender.Config{
		"Brand": {Brand: "Acme Inc"}, "UserAgent": {UserAgent: "a\nb"}, "AllowNetworks": {AllowNetworks: []netip.Prefix{{}}},
		"MaxSockets": {MaxSockets: 6},
		"Proxy":      {Proxy: &url.URL{Scheme: "ftp", Host: "proxy"}}, "Transport": {Transport: &http.Transport{}, AllowNetworks: loopbackNetworks},
	} {
		_, err := httpsender.New(config)
		RequireErrorContains(t, err, "Config."+field)
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	target := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		var code int
		if _, err := fmt.Sscanf(r.URL.Path, "/%d", &code); err != nil {
			t.Error("a redirect was followed")
			return
		}
		http.Redirect(w, r, "/elsewhere", code)
	})
	for _, config := range []httpsender.Config{{}, {Transport: &http.Transport{DisableKeepAlives: true}}} {
		for _, code := range []int{301, 302, 303, 307, 308} {
			RequireEqual(t, "the result", sendAndDescribe(t, newSender(t, config), hookretry.Request{URL: fmt.Sprint(target, "/", code)}), fmt.Sprint(code, " status"))
		}
	}
}

func startTLSServer(t *testing.T, h http.HandlerFunc, config *tls.Config) *httptest.Server {
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog, s.TLS, s.EnableHTTP2 = log.New(io.Discard, "", 0), config, true
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func TestEachFailureHasItsKindAndLeaksNoSecret(t *testing.T) {
	for kind, base := range map[hookretry.ErrorKind]string{
		"dns":      "http://unknown.invalid",
		"url":      "gopher://127.0.0.1",
		"refused":  "http://127.0.0.1:" + Must(pgtest.FreePort()),
		"tls":      startTLSServer(t, nil, nil).URL,
		"reset":    startTCPServer(t, func(c *net.TCPConn) { readRequest(c); _ = c.SetLinger(0); _ = c.Close() }),
		"eof":      startTCPServer(t, func(c *net.TCPConn) { readRequest(c); _ = c.Close() }),
		"protocol": startTCPServer(t, func(c *net.TCPConn) { _, _ = fmt.Fprintf(c, "SSH-2.0 %s\r\n\r\n", readRequest(c).RequestURI) }),
		"status": startServer(t, func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "Cannot POST "+r.RequestURI+" with "+r.Header.Get("X-Key"), http.StatusNotFound)
		}),
	} {
		var output bytes.Buffer
		ctx, clock, logger := t.Context(), fakeclock.New(time.Now()), slog.New(slog.NewTextHandler(&output, nil))
		printValue := func(value any) {
			logger.Info("value", "v", value)
			fmt.Fprintf(&output, "%v %+[1]v %#[1]v %s", value, Must(json.Marshal(value)))
		}
		sender := newSender(t, httpsender.Config{TLS: &tls.Config{RootCAs: x509.NewCertPool()}, Resolver: newFakeResolver(t, func(string) (dnsmessage.RCode, byte) { return dnsmessage.RCodeNameError, 0 })})
		engine := Must(hookretry.New(hookretry.Config{Store: memory.New(), Clock: clock, Logger: logger, Policy: hookretry.Policy{DisableAfter: 1},
			Sender: hookretry.SenderFunc(func(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
				response, err := sender.Send(ctx, req)
				printValue(req)
				printValue(err)
				return response, err
			})}))
		c := hookretry.EndpointConfig{
			URL:    strings.Replace(base, "//", "//MARKERuser:MARKERpassword@", 1) + "/MARKERpath?key=MARKERquery",
			Secret: "MARKERsecret", Headers: map[string]hookretry.Secret{"X-Key": "MARKERheader"},
		}
		printValue(c)
		fmt.Fprintf(&output, "%+v", Must(engine.AddEndpoint(ctx, c)))
		id := Must(engine.Publish(ctx, hookretry.Event{Type: "t"})).Deliveries[0].ID
		for range 8 {
			Must(engine.Tick(ctx))
			clock.Add(11 * time.Hour)
		}
		var kinds []hookretry.ErrorKind
		for _, a := range Must(engine.Attempts(ctx, id)) {
			kinds = append(kinds, a.Kind)
			printValue(a)
		}
		printValue(Must(engine.ListAudit(ctx, hookretry.AuditFilter{})).Items[0])
		RequireEqual(t, "kinds", kinds, slices.Repeat([]hookretry.ErrorKind{kind}, 6))
		if before, _, leaked := strings.Cut(output.String(), "MARKER"); leaked {
			t.Errorf("%s: a marker follows %q", kind, before[max(len(before)-200, 0):])
		}
	}
}

func TestTheDialedAddressIsChecked(t *testing.T) {
	var requests atomic.Int64
	port := Must(url.Parse(startServer(t, func(w http.ResponseWriter, _ *http.Request) { requests.Add(1); w.Header().Set("Connection", "close") }))).Port()
	_, err := CloseOnCleanup(t, Must(httpsender.New(httpsender.Config{}))).Send(t.Context(), hookretry.Request{URL: "http://127.0.0.1:" + port})
	RequireErrorContains(t, err, "not a public address", "AllowNetworks")

	// The name moves to another loopback address, which is not allowed.
	var addressOffset atomic.Int32
	t.Setenv("HTTP_PROXY", startServer(t, func(http.ResponseWriter, *http.Request) { t.Error("the environment's proxy was used") }))
	s := newSender(t, httpsender.Config{Resolver: newFakeResolver(t, func(string) (dnsmessage.RCode, byte) { return dnsmessage.RCodeSuccess, byte(1 + addressOffset.Load()) })})
	req := hookretry.Request{URL: "http://rebinding.invalid:" + port}
	RequireNoError(t, s.CheckURL(t.Context(), req.URL))
	RequireEqual(t, "before the DNS change", sendAndDescribe(t, s, req), "200 ")
	addressOffset.Store(1)
	RequireEqual(t, "after the DNS change", sendAndDescribe(t, s, req), "0 blocked")
	RequireErrorContains(t, s.CheckURL(t.Context(), req.URL), "AllowNetworks")
	RequireErrorContains(t, s.CheckURL(t.Context(), "http://example.invalid:99999"), "valid port")
	RequireEqual(t, "requests", requests.Load(), 1)
}

func TestResponsesAreBoundedInTimeAndSize(t *testing.T) {
	var bomb bytes.Buffer
	zip := gzip.NewWriter(&bomb)
	Must(zip.Write(make([]byte, 4<<20)))
	RequireNoError(t, zip.Close())
	writeRepeatedly := func(prefix, chunk string, interval time.Duration) func(*net.TCPConn) {
		return func(c *net.TCPConn) {
			readRequest(c)
			for _, err := io.WriteString(c, prefix); err == nil && chunk != ""; _, err = io.WriteString(c, chunk) {
				time.Sleep(interval)
			}
		}
	}
	const statusLine = "HTTP/1.1 200 OK\r\n"
	for name, c := range map[string]struct {
		handle   func(*net.TCPConn)
		expected string
	}{
		"an endless body":            {writeRepeatedly(statusLine+"\r\n", strings.Repeat("x", 4096), 0), "200 "},
		"a gzip bomb":                {writeRepeatedly(fmt.Sprintf("%sContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%s", statusLine, bomb.Len(), &bomb), "", 0), "200 "},
		"200 and then a stall":       {writeRepeatedly(statusLine+"Content-Length: 9\r\n\r\n", "", 0), "200 "},
		"101 and an open connection": {writeRepeatedly("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "", 0), "101 status"},
		"101 and endless bytes":      {writeRepeatedly("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n", "x", time.Millisecond), "101 status"},
		"101 without Upgrade":        {writeRepeatedly("HTTP/1.1 101 Switching Protocols\r\n\r\n", "", 0), "101 status"},
		"100 and then a stall":       {writeRepeatedly("HTTP/1.1 100 Continue\r\n\r\n", "", 0), "0 timeout"},
		"endless trailers":           {writeRepeatedly(statusLine+"Transfer-Encoding: chunked\r\n\r\n0\r\n", "A: b\r\n", 10*time.Millisecond), "200 "},
		"huge headers":               {writeRepeatedly(statusLine, "A: "+strings.Repeat("x", 4096)+"\r\n", 0), "0 protocol"},
		"endless 1xx responses":      {writeRepeatedly("", "HTTP/1.1 103 Early Hints\r\n\r\n", 0), "0 protocol"},
		"a byte at a time":           {writeRepeatedly(statusLine+"A: ", "x", 10*time.Millisecond), "0 timeout"},
		"a request never read":       {func(*net.TCPConn) {}, "0 timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			response, err := newSender(t, httpsender.Config{}).Send(t.Context(), hookretry.Request{URL: startTCPServer(t, c.handle), Body: make([]byte, 1<<20), Timeout: 2 * time.Second})
			RequireEqual(t, "the result", fmt.Sprint(response.StatusCode, " ", hookretry.Result{Response: response, Err: err}.Kind()), c.expected)
			RequireEqual(t, "the body exceeds 16 KiB, or is decompressed", len(response.Body) > 16<<10 || bytes.HasPrefix(response.Body, []byte{0}), false)
		})
	}
}

func TestOwnCAAndClientCertificateOverHTTP2(t *testing.T) {
	s := startTLSServer(t, func(w http.ResponseWriter, r *http.Request) { w.WriteHeader(200 + r.ProtoMajor) }, &tls.Config{ClientAuth: tls.RequireAnyClientCert})
	tlsConfig := newTLSConfig(s)
	tlsConfig.Certificates = s.TLS.Certificates
	sender := newSender(t, httpsender.Config{TLS: tlsConfig})
	RequireEqual(t, "the result", sendAndDescribe(t, sender, hookretry.Request{URL: s.URL}), "202 ")
}

func TestEachAttemptHasANewSignature(t *testing.T) {
	ctx, clock := t.Context(), fakeclock.New(time.Now())
	verifier := signature.Verifier{Secrets: []string{"secret"}, Now: clock.Now}
	target := startServer(t, verifier.Middleware(http.NotFoundHandler()).ServeHTTP)
	engine := Must(hookretry.New(hookretry.Config{Store: memory.New(), Clock: clock, Sender: newSender(t, httpsender.Config{Clock: clock})}))
	Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{URL: target, Secret: "secret"}))
	id := Must(engine.Publish(ctx, hookretry.Event{Type: "t", Body: []byte("é")})).Deliveries[0].ID
	for i := range 7 {
		if i == 6 {
			RequireNoError(t, engine.Redeliver(ctx, id))
		}
		Must(engine.Tick(ctx))
		RequireEqual(t, "the status behind the verifier", Must(engine.Attempts(ctx, id))[i].StatusCode, 404)
		clock.Add(7 * 24 * time.Hour)
	}
}

func Example() {
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println(r.UserAgent(), r.Header.Get("Acme-Delivery-Id"))
	}))
	defer receiver.Close()
	sender, err := httpsender.New(httpsender.Config{Brand: "Acme", AllowNetworks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}})
	if err == nil {
		response, err := sender.Send(context.Background(), hookretry.Request{URL: receiver.URL, DeliveryID: "d1"})
		fmt.Println(response.StatusCode, err)
		_ = sender.Close()
	}
	// Output:
	// Acme-Webhooks/1.0 d1
	// 200 <nil>
}
