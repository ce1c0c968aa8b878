package httpsender

import (
	"crypto/x509"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/testkit"
)

// fakeProbes describes a sending machine. The zero value has a working resolver and nothing else.
type fakeProbes struct{ hasIPv4, hasIPv6, hasCAs bool }

func (fakeProbes) isResolverDown() bool { return false }
func (fakeProbes) isProxyDown() bool    { return false }
func (c fakeProbes) hasRootCAs() bool   { return c.hasCAs }
func (c fakeProbes) hasRoute(ip net.IP) bool {
	if ip.To4() != nil {
		return c.hasIPv4
	}
	return c.hasIPv6
}

// These addresses are only data: the test opens no socket.
func TestDialErrorsAreLocalOnlyIfNoReceiverCanCauseThem(t *testing.T) {
	const ipv4, ipv6 = "198.51.100.7", "2001:db8::7"
	offline := fakeProbes{}
	ipv4Only := fakeProbes{hasIPv4: true}
	ipv6Only := fakeProbes{hasIPv6: true}
	dualStack := fakeProbes{hasIPv4: true, hasIPv6: true}
	type errnos = []syscall.Errno
	unreachable := errnos{syscall.ENETUNREACH, 10051}
	unavailable := errnos{syscall.EADDRNOTAVAIL, 10049}
	for name, c := range map[string]struct {
		errnos   errnos
		ip       string
		machine  fakeProbes
		expected hookretry.ErrorKind
	}{
		"no route at all":                  {unreachable, ipv4, offline, "local"},
		"no route at all, IPv6 receiver":   {unreachable, ipv6, offline, "local"},
		"no IPv4 route":                    {unreachable, ipv4, ipv6Only, "local"},
		"ICMP from the receiver's network": {unreachable, ipv4, ipv4Only, "other"},
		"ICMPv6":                           {unreachable, ipv6, ipv6Only, "other"},
		"IPv6-only receiver":               {errnos{syscall.EADDRNOTAVAIL, syscall.ENETUNREACH, syscall.EAFNOSUPPORT, 10047, 10049, 10051}, ipv6, ipv4Only, "other"},
		"no free port":                     {append(unavailable, syscall.EADDRINUSE, 10048), ipv4, ipv4Only, "local"},
		"no free port for IPv6":            {unavailable, ipv6, dualStack, "local"},
		"no descriptor or buffer":          {errnos{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.ENETDOWN, 10024, 10050, 10055}, ipv4, dualStack, "local"},
		"refused":                          {errnos{syscall.ECONNREFUSED, 10061}, ipv4, dualStack, "refused"},
		"reset":                            {errnos{syscall.ECONNRESET, 10053, 10054}, ipv4, dualStack, "reset"},
		"timed out":                        {errnos{syscall.ETIMEDOUT, 10060}, ipv4, dualStack, "timeout"},
		"host unreachable or filtered":     {errnos{syscall.EHOSTUNREACH, syscall.EACCES}, ipv4, dualStack, "other"},
	} {
		for _, errno := range c.errnos {
			err := &net.OpError{Op: "dial", Addr: &net.TCPAddr{IP: net.ParseIP(c.ip)}, Err: os.NewSyscallError("connect", errno)}
			kind, _ := failure{err: err, stage: stageUnknown, probes: c.machine}.classify()
			RequireEqual(t, name+": "+errno.Error(), kind, c.expected)
		}
	}
}

func TestClassificationDependsOnTheStage(t *testing.T) {
	for name, c := range map[string]struct {
		err      error
		stage    stage
		hasCAs   bool
		expected hookretry.ErrorKind
	}{
		"no socket for DNS":     {&net.DNSError{Err: "socket: " + syscall.EMFILE.Error()}, stageResolve, true, "local"},
		"resolver port closed":  {&net.DNSError{Err: "read: " + syscall.ECONNREFUSED.Error()}, stageResolve, true, "local"},
		"SERVFAIL":              {&net.DNSError{Err: "server misbehaving"}, stageResolve, true, "dns"},
		"proxy name not found":  {&net.DNSError{IsNotFound: true}, stageProxy, true, "local"},
		"unknown CA":            {x509.UnknownAuthorityError{}, stageTLS, true, "tls"},
		"no CA installed":       {x509.UnknownAuthorityError{}, stageTLS, false, "local"},
		"ICMP during a read":    {&net.OpError{Op: "read", Err: syscall.ENETUNREACH}, stageWrite, true, "other"},
		"custom transport text": {errors.New("?"), stageUnknown, true, "other"},
	} {
		kind, _ := failure{err: c.err, stage: c.stage, probes: fakeProbes{hasCAs: c.hasCAs}}.classify()
		RequireEqual(t, name, kind, c.expected)
	}
}

func TestTheRouteCheckFindsLoopback(t *testing.T) {
	RequireEqual(t, "hasRoute", (&attemptProbes{sender: Must(New(Config{}))}).hasRoute(net.IPv4(127, 0, 0, 1)), true)
}
