package httpsender

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/hookretry/hookretry"
)

// exchange is the state of one call to Send.
type exchange struct {
	sender      *Sender
	request     hookretry.Request
	url         *url.URL
	header      http.Header
	probes      attemptProbes
	probeTime   time.Time // half of the timeout after the start
	isForwarded bool
	isResend    bool
	progress    *progress // of the latest request
}

// maxRequestsPerAttempt bounds the first request and its resends.
const maxRequestsPerAttempt = 3

// errNotProcessed stops a replay by net/http, so that exchange.roundTrip resends instead. net/http
// replays with no limit, with waits of seconds, and onto shared HTTP/2 connections whose stream limit
// it does not know yet.
var errNotProcessed = errors.New("the receiver reset the HTTP/2 stream, or closed the connection, before it processed the request")

// roundTrip sends the request on a pooled connection. If that connection rather than the request was the
// problem, it resends on a new connection that no other request shares.
func (x *exchange) roundTrip(ctx context.Context) (*http.Response, error) {
	response, err := x.sendRequest(ctx, x.sender.transport)
	if !x.sender.ownsTransport() {
		return response, err
	}
	requiresHTTP1 := false
	for range maxRequestsPerAttempt - 1 {
		if err != nil && (failure{err: err}).hasText("HTTP_1_1_REQUIRED") {
			requiresHTTP1 = true
		} else if !errors.Is(err, errNotProcessed) && !x.wasConnectionStale(response, err) {
			break
		}
		if ctx.Err() != nil {
			break
		}
		if err == nil {
			_ = response.Body.Close()
		}
		transport := x.sender.newSingleUseTransport()
		transport.Protocols.SetHTTP2(!requiresHTTP1)
		context.AfterFunc(ctx, transport.CloseIdleConnections)
		x.isResend = true
		response, err = x.sendRequest(ctx, transport)
	}
	return response, err
}

// wasConnectionStale reports whether the receiver ended a reused connection with no response, or with
// the 408 that some servers send when a connection has been idle for too long, or whether the
// connection was evicted just as net/http assigned it.
func (x *exchange) wasConnectionStale(response *http.Response, err error) bool {
	latest := x.progress
	if err != nil {
		if _, wasEvicted := latest.reservation.status(); wasEvicted {
			return true
		}
	}
	switch {
	case !latest.reusedConnection.Load():
		return false
	case err == nil:
		return response.StatusCode == http.StatusRequestTimeout && response.Close
	default:
		return latest.stage() != stageRead && !(failure{err: err}).isStreamError()
	}
}

func (x *exchange) sendRequest(ctx context.Context, transport http.RoundTripper) (*http.Response, error) {
	x.releaseSocket()
	current := &progress{reservation: socketReservation{budget: x.sender.sockets}, exchange: x}
	x.progress = current
	if !x.sender.ownsTransport() {
		return transport.RoundTrip(x.newPost(current.traceDial(current.traceRequest(ctx))))
	}
	if x.sender.config.Proxy != nil {
		current.enterStage(stageProxy)
	}
	if x.isForwarded && time.Now().Before(x.probeTime) {
		defer x.scheduleProbes(current).Stop()
	}
	// net/http calls GetBody before a replay. A request with no body has to be cancelled instead.
	if len(x.request.Body) == 0 {
		ctx, current.cancelReplay = context.WithCancelCause(ctx) // Send cancels the parent context.
	}
	response, err := transport.RoundTrip(x.newPost(current.traceRequest(ctx)))
	if err != nil && errors.Is(context.Cause(ctx), errNotProcessed) {
		err = errNotProcessed
	}
	return response, err
}

// releaseSocket makes the socket of the latest request evictable.
func (x *exchange) releaseSocket() {
	if x.progress != nil {
		x.progress.reservation.release()
	}
}

// scheduleProbes starts a control query if the resolver or the proxy is still silent after half of
// the timeout, so that its result is known when the timeout expires.
func (x *exchange) scheduleProbes(request *progress) *time.Timer {
	return time.AfterFunc(time.Until(x.probeTime), func() {
		switch current := request.stage(); {
		case current == stageResolve:
			x.probes.isResolverDown()
		case current == stageTunnel || x.isForwarded:
			x.probes.isProxyDown()
		}
	})
}

// watchDial schedules the probes for a request that dials, until the attempt ends. A request on a
// pooled connection thus needs no timer for them.
func (x *exchange) watchDial(request *progress) {
	if !x.isForwarded && time.Now().Before(x.probeTime) {
		timer := x.scheduleProbes(request)
		context.AfterFunc(x.probes.ctx, func() { timer.Stop() })
	}
}

// checkProxyResponse returns an error if response is a forwarding proxy's own 407. A receiver can send
// a 407 too, which is an ordinary failed status.
func (x *exchange) checkProxyResponse(response *http.Response) error {
	if !x.isForwarded || response.StatusCode != http.StatusProxyAuthRequired {
		return nil
	}
	if err := newProxyResponseError(response); err.isDenial || x.probes.isProxyDown() {
		return err
	}
	return nil
}
