package httpsender

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/redact"
)

// rule is one row of the classification table.
type rule struct {
	stages  stage
	matches func(failure) bool
	kind    hookretry.ErrorKind
	message string // replaces the error's own text, unless it is empty
}

// listRules returns the classification table, in which the first matching row decides. An error is
// local only if no receiver can cause it. Where either side can, the row's condition runs a check
// from probes.go, which involves no receiver. docs/http-errors.md has the same rows.
func listRules() []rule {
	const local = hookretry.KindLocal
	const transfer = stageWrite | stageRead
	return []rule{
		{anyStage, failure.isResourceExhausted, local, ""},

		{stageResolve, failure.isNameNotFound, hookretry.KindDNS, ""},
		{stageResolve, failure.isResolverUnreachable, local, ""},
		{stageResolve, failure.isResolverDown, local, "the DNS resolver failed for the receiver's host and for a control query"},
		{stageResolve, failure.isAnyError, hookretry.KindDNS, ""},

		{stageDial, failure.isAddressBlocked, hookretry.KindBlocked, ""},
		{stageDial, failure.needsMissingIPv6, hookretry.KindOther, "the receiver's address is IPv6, and this machine has only an IPv4 route"},
		{stageDial, failure.isRouteMissing, local, ""},
		{stageDial, failure.isPortRangeExhausted, local, ""},

		{stageProxy, failure.isTimeout, local, "the proxy did not complete its handshake within the timeout"},
		{stageProxy, failure.isAnyError, local, ""},
		{stageTunnel | transfer, failure.isDeniedByProxy, hookretry.KindBlocked, ""},
		{stageTunnel, failure.isProxyAuthRequired, local, ""},
		{stageTunnel, failure.isTunnelRefused, hookretry.KindRefused, ""},
		{stageTunnel | transfer, failure.isProxyDown, local, "the proxy failed this request and a control request: it is down, or rejects the credentials in Config.Proxy"},

		{stageTLS, failure.lacksRootCAs, local, "this machine has no root CA certificates: install them, or set Config.TLS.RootCAs"},

		{anyStage, failure.isTimeout, hookretry.KindTimeout, ""},
		{anyStage, failure.isConnectionRefused, hookretry.KindRefused, ""},
		{anyStage, failure.isReset, hookretry.KindReset, ""},
		{anyStage, failure.isEOF, hookretry.KindEOF, "the receiver closed the connection without a response"},
		{anyStage, failure.isTLSError, hookretry.KindTLS, ""},
		{transfer, failure.exceedsHeaderLimit, hookretry.KindProtocol, "the response headers are too large (the default limit is 64 KiB)"},
		{transfer, failure.isHTTP2Error, hookretry.KindProtocol, ""},
		// net/http would quote the receiver's bytes, which can contain the request's secrets in any encoding.
		{transfer, failure.isMalformedResponse, hookretry.KindProtocol, "the response is not valid HTTP"},
	}
}

// failure is the input of the classification table.
type failure struct {
	err   error
	stage stage
	// isForwarded is set if an HTTP proxy reads the request itself, as it does for an http URL.
	isForwarded bool
	probes      connectivityProbes
}

// classifyError converts an error from exchange.roundTrip. ctx is the attempt's context.
func (x *exchange) classifyError(ctx context.Context, err error) error {
	if sendError, ok := errors.AsType[*hookretry.SendError](err); ok {
		return sendError
	}
	if isBlocked, _ := x.progress.reservation.status(); errors.Is(err, errNoSocket) || isBlocked && x.progress.stage() < stageWrite && !x.isResend {
		return hookretry.LocalFault(errNoSocket)
	}
	if cause := context.Cause(ctx); errors.Is(cause, hookretry.ErrTimeout) {
		err = cause
	} else if cause != nil {
		return &hookretry.SendError{Kind: hookretry.KindShutdown, Err: cause}
	}
	kind, message := failure{err, x.progress.stage(), x.isForwarded, &x.probes}.classify()
	if cause := context.Cause(ctx); x.isResend && errors.Is(cause, hookretry.ErrTimeout) {
		// The receiver decides how much time is left for a resend, so its stage proves nothing.
		return &hookretry.SendError{Kind: hookretry.KindTimeout, Err: cause}
	}
	switch opError, isNetworkError := errors.AsType[*net.OpError](err); {
	case message != "":
		err = errors.New(message)
	case isNetworkError:
		err = opError
	case kind == hookretry.KindDNS && errors.Is(err, hookretry.ErrTimeout):
		err = fmt.Errorf("resolving the receiver's host: %w", err)
	case !errors.Is(err, hookretry.ErrTimeout):
		var secrets []string
		for _, value := range x.request.Headers {
			secrets = append(secrets, value.Reveal())
		}
		err = errors.New(redact.Scrub(err.Error(), x.request.URL, secrets))
	}
	return &hookretry.SendError{Kind: kind, Err: err}
}

func (f failure) classify() (kind hookretry.ErrorKind, message string) {
	// Config.Transport may report no progress, so an error that identifies its stage takes precedence.
	switch operation := f.getOperation(); {
	case operation == "proxyconnect" || f.stage == stageProxy:
		f.stage = stageProxy
	case errors.As(f.err, new(*net.DNSError)):
		f.stage = stageResolve
	case operation == "dial":
		f.stage = stageDial
	}
	for _, row := range listRules() {
		if row.stages&f.stage != 0 && row.matches(f) {
			return row.kind, row.message
		}
	}
	return hookretry.KindOther, ""
}

// The error numbers of Windows sockets, which differ from syscall.EMFILE and the like there. No Unix
// system uses these numbers, so they need no build constraint.
const (
	wsaEMFILE        syscall.Errno = 10024
	wsaEAFNOSUPPORT  syscall.Errno = 10047
	wsaEADDRINUSE    syscall.Errno = 10048
	wsaEADDRNOTAVAIL syscall.Errno = 10049
	wsaENETDOWN      syscall.Errno = 10050
	wsaENETUNREACH   syscall.Errno = 10051
	wsaECONNABORTED  syscall.Errno = 10053
	wsaECONNRESET    syscall.Errno = 10054
	wsaENOBUFS       syscall.Errno = 10055
	wsaETIMEDOUT     syscall.Errno = 10060
	wsaECONNREFUSED  syscall.Errno = 10061
)

func (f failure) hasErrno(errnos ...syscall.Errno) bool {
	dnsError, isDNSError := errors.AsType[*net.DNSError](f.err) // It keeps only the text of its cause.
	return slices.ContainsFunc(errnos, func(errno syscall.Errno) bool {
		return errors.Is(f.err, errno) || isDNSError && strings.HasSuffix(dnsError.Err, errno.Error())
	})
}

// hasText is for the errors of net/http and x/net that have no exported type. It ignores an error's
// text from the first quotation mark, where the receiver's bytes start.
func (f failure) hasText(substrings ...string) bool {
	text, _, _ := strings.Cut(f.err.Error(), `"`)
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(text, substring) })
}

func (f failure) getOpError() *net.OpError {
	opError, _ := errors.AsType[*net.OpError](f.err)
	return cmp.Or(opError, &net.OpError{})
}

func (f failure) getOperation() string { return f.getOpError().Op }

func (failure) isAnyError() bool { return true }

func (f failure) isResourceExhausted() bool {
	return f.hasErrno(syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENETDOWN, wsaEMFILE, wsaENOBUFS, wsaENETDOWN)
}

func (f failure) isNameNotFound() bool { return isNameNotFound(f.err) }

func isNameNotFound(err error) bool {
	dnsError, ok := errors.AsType[*net.DNSError](err)
	return ok && dnsError.IsNotFound
}

func (f failure) isResolverUnreachable() bool {
	return f.hasErrno(syscall.ECONNREFUSED, syscall.ENETUNREACH, wsaECONNREFUSED, wsaENETUNREACH) || f.isPortRangeExhausted()
}

func (f failure) isResolverDown() bool { return f.probes.isResolverDown() }

func (f failure) isAddressBlocked() bool { return errors.Is(f.err, errBlocked) }

// isRouteMissing distinguishes a missing local route from an ICMP message by the receiver's network,
// and from port exhaustion, which have the same error numbers.
func (f failure) isRouteMissing() bool {
	return f.hasErrno(syscall.ENETUNREACH, syscall.EADDRNOTAVAIL, syscall.EAFNOSUPPORT, wsaENETUNREACH, wsaEADDRNOTAVAIL, wsaEAFNOSUPPORT) &&
		!f.probes.hasRoute(f.getDialedIP())
}

func (f failure) needsMissingIPv6() bool {
	ip := f.getDialedIP()
	return ip != nil && ip.To4() == nil && f.isRouteMissing() && f.probes.hasRoute(net.ParseIP(probeIPv4))
}

func (f failure) getDialedIP() net.IP {
	if address, ok := f.getOpError().Addr.(*net.TCPAddr); ok && address != nil {
		return address.IP
	}
	return nil
}

func (f failure) isPortRangeExhausted() bool {
	return f.hasErrno(syscall.EADDRNOTAVAIL, syscall.EADDRINUSE, wsaEADDRNOTAVAIL, wsaEADDRINUSE)
}

func (f failure) isDeniedByProxy() bool {
	response, ok := errors.AsType[proxyResponseError](f.err)
	return ok && response.isDenial || f.getOperation() == socksOperation && f.hasText("not allowed by ruleset")
}

func (f failure) isProxyAuthRequired() bool {
	response, ok := errors.AsType[proxyResponseError](f.err)
	return ok && response.isAuthRequired()
}

func (f failure) isTunnelRefused() bool {
	return errors.As(f.err, new(proxyResponseError)) || f.getOperation() == socksOperation && !f.isTimeout()
}

func (f failure) isProxyDown() bool {
	return (f.stage == stageTunnel || f.isForwarded) && f.probes.isProxyDown()
}

func (f failure) lacksRootCAs() bool {
	return errors.As(f.err, new(x509.SystemRootsError)) || errors.As(f.err, new(x509.UnknownAuthorityError)) && !f.probes.hasRootCAs()
}

func (f failure) isTimeout() bool {
	netError, ok := errors.AsType[net.Error](f.err)
	return ok && netError.Timeout() || errors.Is(f.err, hookretry.ErrTimeout) || f.hasErrno(wsaETIMEDOUT)
}

func (f failure) isConnectionRefused() bool { return f.hasErrno(syscall.ECONNREFUSED, wsaECONNREFUSED) }

func (f failure) isReset() bool {
	return f.hasErrno(syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE, wsaECONNRESET, wsaECONNABORTED) ||
		errors.Is(f.err, errNotProcessed) || f.isStreamError() && f.hasText("received from peer") || f.hasText("GOAWAY")
}

func (f failure) isStreamError() bool { return f.hasText("stream error: ") }

func (f failure) isEOF() bool {
	return errors.Is(f.err, io.EOF) || errors.Is(f.err, io.ErrUnexpectedEOF) || errors.Is(f.err, net.ErrClosed) ||
		f.hasText("server closed idle connection", "client connection lost", "client conn could not be established")
}

func (f failure) isTLSError() bool {
	return f.stage == stageTLS || errors.As(f.err, new(*tls.CertificateVerificationError)) || errors.As(f.err, new(tls.RecordHeaderError)) || f.hasText("tls: ")
}

func (f failure) exceedsHeaderLimit() bool {
	return f.hasText("response headers exceeded", "header list larger", "header list too large")
}

func (f failure) isHTTP2Error() bool {
	return f.isStreamError() || f.hasText("http2: ", "connection error: ")
}

func (f failure) isMalformedResponse() bool {
	return f.getOperation() == "" && f.hasText("transport connection broken")
}
