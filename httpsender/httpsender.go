// Package httpsender is the Sender for production: it signs each attempt and POSTs it.
//
//	sender, err := httpsender.New(httpsender.Config{Brand: "Acme"})
//	defer sender.Close()
//
// Receivers are untrusted, so it follows no redirect, reads a bounded part of each response, applies
// the policy's timeout to the whole exchange, and dials only public addresses unless
// [Config.AllowNetworks] has others. Its errors contain no secret, and no part of a URL but the host.
package httpsender

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/benbjohnson/clock"
	"golang.org/x/net/http/httpguts"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/signature"
)

// Config configures a Sender. The zero value is ready for production.
type Config struct {
	// Brand replaces "HotCodePush" in the header names and in the User-Agent.
	Brand string
	// UserAgent replaces the whole User-Agent. An endpoint's own User-Agent header takes precedence.
	UserAgent string
	// WireFormat, unless nil, replaces the signature and delivery id headers. Brand then affects only
	// the User-Agent.
	WireFormat *WireFormat

	// AllowNetworks may be dialed although they are not public.
	AllowNetworks []netip.Prefix
	// Proxy is an http, https or socks5 proxy for all requests. Environment variables are ignored. A
	// proxy resolves host names itself, so it must reject those that have private addresses.
	Proxy *url.URL
	// TLS sets a private CA or a client certificate.
	TLS *tls.Config
	// Resolver is net.DefaultResolver if nil.
	Resolver *net.Resolver
	// MaxSockets bounds the sockets that are dialing, busy or idle, including those of DNS queries and
	// control checks. If zero, it is half of RLIMIT_NOFILE, or 8,192 where there is no such limit.
	MaxSockets int
	// Transport replaces the built-in transport, with its address check, resends and control queries.
	// It cannot be combined with the five fields above.
	Transport http.RoundTripper

	// Clock provides the signature timestamps, and is the system clock if nil. Timeouts always run in real time.
	Clock clock.Clock
}

// Sender is a hookretry.Sender over HTTP. It is safe for concurrent use.
type Sender struct {
	config    Config
	guard     guard
	transport http.RoundTripper
	format    wireFormat
	sockets   *socketBudget
	probes    *sharedProbes
}

// New validates config and returns a Sender.
func New(config Config) (*Sender, error) {
	if err := config.validateFields(); err != nil {
		return nil, err
	}
	userAgent := cmp.Or(config.Brand, signature.DefaultBrand) + "-Webhooks/1.0"
	if config.Brand == "" {
		userAgent += " (+https://hotcodepush.com/docs/webhooks)"
	}
	config.UserAgent = cmp.Or(config.UserAgent, userAgent)
	config.TLS = config.TLS.Clone()
	if config.Clock == nil {
		config.Clock = clock.New()
	}
	config.MaxSockets = cmp.Or(config.MaxSockets, max(getDescriptorLimit()/2, minSockets))
	s := &Sender{
		config: config, guard: newGuard(config.AllowNetworks), transport: config.Transport,
		format:  newWireFormat(&config),
		sockets: newSocketBudget(config.MaxSockets-probeSockets, config.Resolver), probes: newSharedProbes(config.Resolver),
	}
	if s.ownsTransport() {
		s.transport = s.newTransport()
	}
	return s, nil
}

func (c Config) validateFields() error {
	newError := func(field, problem string) error {
		return &hookretry.InvalidError{Field: "httpsender.Config." + field, Problem: problem}
	}
	for _, network := range c.AllowNetworks {
		if !network.IsValid() || network.Addr().Is4In6() {
			return newError("AllowNetworks", "has an invalid or IPv4-mapped IPv6 prefix")
		}
	}
	if c.WireFormat != nil {
		if err := c.WireFormat.validateFields(); err != nil {
			return newError("WireFormat", err.Error())
		}
	}
	switch {
	case !httpguts.ValidHeaderFieldName(signature.DeliveryHeader(c.Brand)):
		return newError("Brand", "must be valid in a header name, with no space")
	case !httpguts.ValidHeaderFieldValue(c.UserAgent):
		return newError("UserAgent", "has a control character")
	case c.Proxy != nil && (c.Proxy.Host == "" || getDefaultProxyPort(c.Proxy.Scheme) == ""):
		return newError("Proxy", "must be an http, https or socks5 URL with a host")
	case c.MaxSockets != 0 && c.MaxSockets < minSockets:
		return newError("MaxSockets", fmt.Sprintf("is %d, and must be 0 or at least %d", c.MaxSockets, minSockets))
	case c.Transport != nil && (c.Proxy != nil || c.TLS != nil || c.Resolver != nil || c.AllowNetworks != nil || c.MaxSockets != 0):
		return newError("Transport", "is set, so AllowNetworks, Proxy, TLS, Resolver and MaxSockets would have no effect")
	}
	return nil
}

func (s *Sender) ownsTransport() bool { return s.config.Transport == nil }

// MaxConcurrency returns the number of concurrent Sends that always get a socket within
// [Config.MaxSockets]. A further Send fails immediately with a local error if it gets none. The result
// is math.MaxInt with [Config.Transport], whose sockets the Sender does not control.
func (s *Sender) MaxConcurrency() int {
	if !s.ownsTransport() {
		return math.MaxInt
	}
	return s.sockets.limit / socketsPerDial
}

// Close closes the idle connections. The Sender can still be used.
func (s *Sender) Close() error {
	if s.ownsTransport() {
		(&http.Client{Transport: s.transport}).CloseIdleConnections()
	}
	return nil
}

// Send implements hookretry.Sender. Its errors are of type *hookretry.SendError.
func (s *Sender) Send(ctx context.Context, req hookretry.Request) (hookretry.Response, error) {
	if req.Timeout == 0 {
		req.Timeout = hookretry.DefaultPolicy().Timeout
	}
	startTime := time.Now()
	// This starts no timer if ctx has an earlier deadline.
	ctx, cancel := context.WithDeadlineCause(ctx, startTime.Add(req.Timeout), hookretry.ErrTimeout)
	defer cancel()
	x := &exchange{sender: s, request: req, probes: attemptProbes{sender: s, ctx: ctx}, probeTime: startTime.Add(req.Timeout / 2)}
	if err := x.preparePost(); err != nil {
		return hookretry.Response{}, err
	}
	defer x.releaseSocket()
	response, err := x.roundTrip(ctx)
	if err != nil {
		return hookretry.Response{}, x.classifyError(ctx, err)
	}
	if err := x.checkProxyResponse(response); err != nil {
		_ = response.Body.Close()
		return hookretry.Response{}, x.classifyError(ctx, err)
	}
	body := s.readBody(ctx, cancel, response)
	return hookretry.Response{
		StatusCode: response.StatusCode, Body: body, RetryAfter: s.parseRetryAfter(response.Header.Get("Retry-After")),
		Headers: response.Header, // No copy is needed, and the engine reads it only after a failure.
	}, nil
}

// CheckURL returns nil if rawURL is an http or https URL whose host currently has an allowed address.
// It dials nothing. Use it to validate a customer's input; Send checks each address again as it dials.
func (s *Sender) CheckURL(ctx context.Context, rawURL string) error {
	target, err := parseURL(rawURL)
	switch {
	case err != nil || !s.ownsTransport():
		return err
	case s.config.Proxy != nil:
		return s.guard.checkHost(target.Hostname())
	}
	addresses, err := s.config.Resolver.LookupNetIP(ctx, "ip", target.Hostname())
	for _, address := range addresses {
		err = s.guard.checkAddress(address.Unmap())
		if err == nil {
			break
		}
	}
	return err
}
