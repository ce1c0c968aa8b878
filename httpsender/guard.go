package httpsender

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"code.dny.dev/ssrf"
)

// guard rejects addresses that are neither public nor allowed.
type guard struct{ guardian *ssrf.Guardian }

var errBlocked = errors.New("is not a public address; add its network to httpsender.Config.AllowNetworks to send to it")

func newGuard(allowed []netip.Prefix) guard {
	var ipv4Prefixes, ipv6Prefixes []netip.Prefix
	for _, network := range allowed {
		if network.Addr().Is4() {
			ipv4Prefixes = append(ipv4Prefixes, network)
		} else {
			ipv6Prefixes = append(ipv6Prefixes, network)
		}
	}
	return guard{ssrf.New(ssrf.WithAnyPort(), ssrf.WithAllowedV4Prefixes(ipv4Prefixes...), ssrf.WithAllowedV6Prefixes(ipv6Prefixes...))}
}

// checkSocket runs between socket creation and connect, so it checks the address that is dialed.
func (g guard) checkSocket(network, address string, _ syscall.RawConn) error {
	if g.guardian.Safe(network, address, nil) != nil {
		return fmt.Errorf("%s %w", address, errBlocked)
	}
	return nil
}

func (g guard) checkAddress(addr netip.Addr) error {
	if g.guardian.SafeAddr(addr) != nil {
		return fmt.Errorf("%s %w", addr, errBlocked)
	}
	return nil
}

// checkHost rejects a host that is known to be private without a DNS query.
func (g guard) checkHost(host string) error {
	if addr, err := netip.ParseAddr(host); err == nil {
		return g.checkAddress(addr)
	}
	labels := strings.Split(strings.TrimSuffix(strings.ToLower(host), "."), ".")
	lastLabel := labels[len(labels)-1]
	if lastLabel == "localhost" {
		return g.checkAddress(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	if _, err := strconv.ParseUint(lastLabel, 0, 64); err == nil { // A proxy may read 0x7f.1 as an address.
		return fmt.Errorf("%s %w", host, errBlocked)
	}
	return nil
}
