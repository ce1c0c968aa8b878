package httpsender

import (
	"net"
	"net/netip"
	"testing"

	. "github.com/hookretry/hookretry/internal/testkit"
)

// These addresses are only data: nothing here opens a socket.
func TestOnlyPublicAddressesPass(t *testing.T) {
	g := newGuard([]netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00:1::/32")})
	for host, allowed := range map[string]bool{
		"93.184.216.34": true, "2606:2800:220:1::1": true, "10.1.2.3": true, "fd00:1::1": true,
		"10.2.0.1": false, "127.0.0.1": false, "0.0.0.0": false, "169.254.169.254": false, "100.64.0.1": false, "192.168.1.1": false,
		"::1": false, "::": false, "fd00:2::1": false, "fe80::1%eth0": false, "::ffff:127.0.0.1": false, "64:ff9b::7f00:1": false, "2002:7f00:1::1": false,
	} {
		network := "tcp6"
		if netip.MustParseAddr(host).Is4() {
			network = "tcp4"
		}
		RequireEqual(t, "dialing "+host, g.checkSocket(network, net.JoinHostPort(host, "8443"), nil) == nil, allowed)
		RequireEqual(t, "asking a proxy for "+host, g.checkHost(host) == nil, allowed)
	}
	for host, allowed := range map[string]bool{"example.com": true, "LocalHost.": false, "a.localhost": false, "2130706433": false, "0x7f.1": false} {
		RequireEqual(t, "asking a proxy for "+host, g.checkHost(host) == nil, allowed)
	}
}
