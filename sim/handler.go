package sim

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/httpsender"
)

// Handler returns a Receiver that calls h with the request that httpsender would send under cfg. It
// runs net/http's client and server over an in-memory connection, and opens no socket. The signature
// has the real time, unless cfg.Clock is [World.Clock].
//
// h runs in real time. If it sends no response headers within Policy.Timeout, its request context is
// cancelled, and the attempt is a timeout that takes Policy.Timeout of simulated time. Any other
// result takes no simulated time. Inside a testing/synctest bubble a timeout takes no real time.
func Handler(h http.Handler, cfg httpsender.Config) Receiver {
	return func(c *Call) Answer {
		server := startPipeServer(h, c.URL)
		defer server.stop(min(c.Timeout, maxHandlerExitWait))
		sender, err := httpsender.New(httpsender.Config{Brand: cfg.Brand, UserAgent: cfg.UserAgent, Clock: cfg.Clock, Transport: server.newTransport()})
		if err != nil {
			return Answer{Err: hookretry.LocalFault(err)}
		}
		response, err := sender.Send(cmp.Or(c.runContext, context.Background()), c.Request)
		answer := Answer{Response: response, Err: err}
		if (hookretry.Result{Response: response, Err: err}).Kind() == hookretry.KindTimeout {
			answer.Latency = c.Timeout
		}
		return answer
	}
}

// maxHandlerExitWait bounds the real time for which an attempt that has ended waits for its handler.
const maxHandlerExitWait = time.Second

// pipeServer serves one in-memory HTTP/1.1 connection.
type pipeServer struct {
	clientConn net.Conn
	done       chan struct{} // closed when the server has finished with the connection
}

func startPipeServer(h http.Handler, rawURL string) *pipeServer {
	clientConn, serverConn := net.Pipe()
	s := &pipeServer{clientConn: clientConn, done: make(chan struct{})}
	server := &http.Server{ //nolint:gosec // The only client is the attempt, which has a timeout.
		Handler:  wrapHandler(h, strings.HasPrefix(rawURL, "https:")),
		ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				close(s.done)
			}
		},
	}
	_ = server.Serve(&singleConnListener{conn: serverConn}) // It returns net.ErrClosed, and keeps serving serverConn.
	return s
}

// wrapHandler gives each request what a socket would: a buffered body, so that the result does not
// depend on how much of it h reads, a remote address, and the TLS state of an https URL.
func wrapHandler(h http.Handler, isHTTPS bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r = r.WithContext(r.Context())
		r.Body, r.RemoteAddr = io.NopCloser(bytes.NewReader(body)), "192.0.2.1:1234" // as in httptest.NewRequest
		if isHTTPS {
			r.TLS = &tls.ConnectionState{Version: tls.VersionTLS13, HandshakeComplete: true, ServerName: r.Host}
		}
		h.ServeHTTP(w, r)
	})
}

// newTransport returns a transport that uses the server's connection for every URL.
func (s *pipeServer) newTransport() *http.Transport {
	dial := func(context.Context, string, string) (net.Conn, error) { return s.clientConn, nil }
	return &http.Transport{DialContext: dial, DialTLSContext: dial, DisableCompression: true}
}

// stop closes the connection, which cancels the request context, and waits up to timeout for the
// handler to return, so that it does not run concurrently with the next attempt or with the test.
func (s *pipeServer) stop(timeout time.Duration) {
	_ = s.clientConn.Close()
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-s.done:
	case <-timer.C:
	}
}

// singleConnListener accepts conn, and then reports that it is closed.
type singleConnListener struct {
	conn     net.Conn
	accepted bool
}

func (l *singleConnListener) Accept() (net.Conn, error) {
	if l.accepted {
		return nil, net.ErrClosed
	}
	l.accepted = true
	return l.conn, nil
}

func (l *singleConnListener) Close() error { return nil }

func (l *singleConnListener) Addr() net.Addr { return l.conn.LocalAddr() }
