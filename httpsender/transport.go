package httpsender

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"
)

// connectTimeout limits a dial and a TLS handshake, which net/http continues after their request has ended.
const connectTimeout = 30 * time.Second

func (s *Sender) newTransport() *http.Transport {
	transport := &http.Transport{
		DialContext: s.dialSocket, TLSClientConfig: s.cloneTLSConfig(), TLSHandshakeTimeout: connectTimeout,
		MaxIdleConns: maxIdleSockets, MaxIdleConnsPerHost: maxIdleSockets, IdleConnTimeout: 30 * time.Second,
		DisableCompression: true, MaxResponseHeaderBytes: 64 << 10, Protocols: &http.Protocols{},
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second, WriteByteTimeout: 30 * time.Second},
	}
	transport.Protocols.SetHTTP1(true)
	transport.Protocols.SetHTTP2(true)
	if s.config.Proxy != nil {
		s.configureProxy(transport)
	}
	return transport
}

// newSingleUseTransport returns a transport for one request, which gets a new connection.
func (s *Sender) newSingleUseTransport() *http.Transport {
	transport := s.newTransport()
	transport.DisableKeepAlives = true
	return transport
}

func (s *Sender) cloneTLSConfig() *tls.Config {
	config := s.config.TLS.Clone()
	if config == nil {
		config = &tls.Config{}
	}
	config.NextProtos = nil // Each transport offers its own protocols.
	if config.Renegotiation == tls.RenegotiateNever {
		config.Renegotiation = tls.RenegotiateOnceAsClient // IIS renegotiates to request a client certificate.
	}
	return config
}

// dialSocket opens every TCP connection of every transport of s, to a receiver or to the proxy.
func (s *Sender) dialSocket(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectTimeout}
	if s.config.Proxy == nil { // Otherwise address is the proxy's, which may be private.
		dialer.Control = s.guard.checkSocket
	}
	request := getProgress(ctx)
	if request.exchange != nil {
		request.exchange.watchDial(request)
	}
	return request.reservation.dialSocket(request.traceDial(ctx), &dialer, network, address)
}
