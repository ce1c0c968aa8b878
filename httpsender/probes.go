package httpsender

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"net"
	"net/http"
	"sync"

	"golang.org/x/sync/singleflight"
)

// connectivityProbes are checks of the sending side that involve no receiver. They decide an error that either
// side can cause.
type connectivityProbes interface {
	isResolverDown() bool
	isProxyDown() bool
	hasRoute(ip net.IP) bool
	hasRootCAs() bool
}

const (
	// probeDomain is reserved for documentation, but unlike "invalid" a resolver must forward it.
	probeDomain = "example.com."
	// probeURL has a reserved host that never resolves, so only the proxy can respond.
	probeURL = "http://hookretry-control.invalid/"
	// probeIPv4 is reserved for documentation, so only a default route matches it.
	probeIPv4 = "192.0.2.1"
)

// sharedProbes keeps the control checks of all attempts of a Sender within probeSockets.
type sharedProbes struct {
	sockets         *socketBudget
	resolver, proxy singleflight.Group
	routeMutex      sync.Mutex
}

func newSharedProbes(resolver *net.Resolver) *sharedProbes {
	return &sharedProbes{sockets: newSocketBudget(probeSockets-1, resolver)} // routeMutex guards the remaining one.
}

// runSharedProbe returns the result of the probe that is in progress in group, or else of its own. It
// returns false if ctx ends before there is a result. probe must return when ctx ends.
func runSharedProbe(ctx context.Context, group *singleflight.Group, probe func() bool) (succeeded bool) {
	for ctx.Err() == nil {
		results := group.DoChan("", func() (any, error) {
			succeeded := probe()
			return succeeded, ctx.Err()
		})
		select {
		case result := <-results:
			if result.Err == nil { // Otherwise the probe ended with its attempt, and is inconclusive.
				return result.Val.(bool)
			}
		case <-ctx.Done():
		}
	}
	return false
}

// attemptProbes implements connectivityProbes for one attempt. Each query runs at most once, and fails when
// the attempt's context ends.
type attemptProbes struct {
	sender *Sender
	ctx    context.Context //nolint:containedctx // The value lives only as long as its attempt.

	resolverOnce, proxyOnce     sync.Once
	resolverFailed, proxyFailed bool
}

// isResolverDown queries a random name, which no cache has. "No such host" is a success.
func (c *attemptProbes) isResolverDown() bool {
	c.resolverOnce.Do(func() {
		if c.sender.ownsTransport() { // The resolver of Config.Transport is unknown.
			c.resolverFailed = !runSharedProbe(c.ctx, &c.sender.probes.resolver, c.sendProbeQuery)
		}
	})
	return c.resolverFailed
}

func (c *attemptProbes) sendProbeQuery() (succeeded bool) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	budget := c.sender.probes.sockets
	reserved, err := (&socketReservation{budget: budget}).reserveSocket(ctx, cancel)
	if err != nil {
		return false
	}
	defer func() { _ = reserved.Close() }()
	defer budget.updateCounts(reserved.endDial)
	_, err = budget.resolver.LookupNetIP(context.WithValue(ctx, socketKey{}, reserved), "ip4", rand.Text()+"."+probeDomain)
	return err == nil || isNameNotFound(err)
}

// isProxyDown sends a request to an HTTP proxy. Any response but a demand for credentials is a success.
func (c *attemptProbes) isProxyDown() bool {
	c.proxyOnce.Do(func() {
		if c.sender.hasHTTPProxy() {
			c.proxyFailed = !runSharedProbe(c.ctx, &c.sender.probes.proxy, c.sendProbeRequest)
		}
	})
	return c.proxyFailed
}

func (c *attemptProbes) sendProbeRequest() (succeeded bool) {
	current := &progress{reservation: socketReservation{budget: c.sender.probes.sockets}}
	defer current.reservation.release()
	request, err := http.NewRequestWithContext(current.traceRequest(c.ctx), http.MethodOptions, probeURL, nil)
	if err != nil {
		return false
	}
	request.Header = http.Header{"Max-Forwards": {"0"}, "User-Agent": {c.sender.config.UserAgent}}
	transport := c.sender.newSingleUseTransport()
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return !newProxyResponseError(response).isAuthRequired()
}

// hasRoute asks the kernel for a route and a source address. Connecting a UDP socket sends no packet.
func (c *attemptProbes) hasRoute(ip net.IP) bool {
	if ip == nil {
		return false
	}
	const discardPort = 9
	c.sender.probes.routeMutex.Lock()
	defer c.sender.probes.routeMutex.Unlock()
	conn, err := net.DialUDP("udp", nil, &net.UDPAddr{IP: ip, Port: discardPort})
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// hasRootCAs is false in a container image that has no CA certificates.
func (c *attemptProbes) hasRootCAs() bool {
	if config := c.sender.config; !c.sender.ownsTransport() || config.TLS != nil && config.TLS.RootCAs != nil {
		return true
	}
	pool, err := x509.SystemCertPool()
	return err == nil && !pool.Equal(x509.NewCertPool())
}
