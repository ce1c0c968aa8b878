package httpsender

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

// getDefaultProxyPort returns "" for a scheme that is not supported.
func getDefaultProxyPort(scheme string) string {
	return map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}[scheme]
}

func (s *Sender) getProxyAddress() string {
	proxyURL := s.config.Proxy
	return net.JoinHostPort(proxyURL.Hostname(), cmp.Or(proxyURL.Port(), getDefaultProxyPort(proxyURL.Scheme)))
}

func (s *Sender) hasHTTPProxy() bool {
	return s.config.Proxy != nil && (s.config.Proxy.Scheme == "http" || s.config.Proxy.Scheme == "https")
}

func (s *Sender) configureProxy(transport *http.Transport) {
	if !s.hasHTTPProxy() {
		transport.DialContext = s.dialThroughSOCKS
		return
	}
	// dialHTTPProxy adds the TLS of an https proxy. net/http would offer it h2, and then speak HTTP/1.1.
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", User: s.config.Proxy.User, Host: s.getProxyAddress()})
	transport.DialContext = s.dialHTTPProxy
	transport.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, response *http.Response) error {
		if response.StatusCode == http.StatusOK {
			return nil
		}
		return newProxyResponseError(response)
	}
}

func (s *Sender) dialHTTPProxy(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := s.dialSocket(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if s.config.Proxy.Scheme == "https" {
		config := s.cloneTLSConfig()
		config.ServerName = cmp.Or(config.ServerName, s.config.Proxy.Hostname())
		handshakeContext, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		tlsConn := tls.Client(conn, config)
		if err := tlsConn.HandshakeContext(handshakeContext); err != nil {
			_ = conn.Close()
			return nil, err
		}
		conn = tlsConn
	}
	getProgress(ctx).enterStage(stageTunnel)
	return conn, nil
}

// socksOperation is the net.OpError.Op of an error in a SOCKS5 handshake.
const socksOperation = "socks connect"

func (s *Sender) dialThroughSOCKS(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var credentials *proxy.Auth
	if user := s.config.Proxy.User; user != nil {
		password, _ := user.Password()
		credentials = &proxy.Auth{User: user.Username(), Password: password}
	}
	conn, err := s.dialSocket(ctx, network, s.getProxyAddress())
	if err != nil {
		return nil, &net.OpError{Op: "proxyconnect", Net: network, Err: err}
	}
	dialer, err := proxy.SOCKS5(network, s.getProxyAddress(), credentials, socksHandshake{conn, func() { getProgress(ctx).enterStage(stageTunnel) }})
	if err == nil {
		_, err = dialer.(proxy.ContextDialer).DialContext(ctx, network, address)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// socksHandshake is the connection to a SOCKS5 proxy during the handshake. It calls onConnectCommand
// when authentication has passed, because only a later error can depend on the receiver.
type socksHandshake struct {
	net.Conn
	onConnectCommand func()
}

func (h socksHandshake) Dial(_, _ string) (net.Conn, error) { return h, nil }

func (h socksHandshake) Write(message []byte) (int, error) {
	// RFC 1928: version 5, CONNECT, a reserved byte, an address. A greeting can equal the first 3 bytes.
	if address, ok := bytes.CutPrefix(message, []byte{5, 1, 0}); ok && len(address) > 0 {
		h.onConnectCommand()
	}
	return h.Conn.Write(message)
}

// proxyResponseError is a response in which an HTTP proxy declines a request.
type proxyResponseError struct {
	statusCode int
	isDenial   bool // Smokescreen denies a destination with a 407 and a header
}

func newProxyResponseError(response *http.Response) proxyResponseError {
	isDenial := response.StatusCode == http.StatusProxyAuthRequired && response.Header["X-Smokescreen-Error"] != nil
	return proxyResponseError{response.StatusCode, isDenial}
}

func (e proxyResponseError) isAuthRequired() bool {
	return e.statusCode == http.StatusProxyAuthRequired && !e.isDenial
}

func (e proxyResponseError) Error() string {
	switch {
	case e.isDenial:
		return "the proxy denied the destination (status 407 with X-Smokescreen-Error)"
	case e.isAuthRequired():
		return "the proxy rejected the credentials in Config.Proxy (status 407)"
	}
	return fmt.Sprintf("the proxy responded to CONNECT with status %d", e.statusCode)
}
