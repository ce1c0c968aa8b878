package httpsender

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
)

// socket is a dial that counts against a socketBudget, and then the resulting connection.
type socket struct {
	net.Conn   // nil until the dial succeeds; written under budget.mutex
	budget     *socketBudget
	cancelDial context.CancelFunc
	closeOnce  sync.Once

	// budget.mutex guards these fields.
	weight           int // the number of descriptors that it may have
	reservationCount int
	idleElement      *list.Element
	isDiscarded      bool // evicted or closed
	isEvicted        bool
	isDialing        bool
	// resolverSocketCount is the number of open sockets of its DNS lookup, which weight covers while it is dialing.
	resolverSocketCount int
}

// socketKey is the context key under which a dial passes its *socket to the resolver.
type socketKey struct{}

// findSocket returns the socket under the TLS layers of conn, or nil if there is none.
func findSocket(conn net.Conn) *socket {
	if tlsConn, ok := conn.(*tls.Conn); ok {
		return findSocket(tlsConn.NetConn())
	}
	found, _ := conn.(*socket)
	return found
}

// dialSocket dials address within the budget of r.
func (r *socketReservation) dialSocket(ctx context.Context, dialer *net.Dialer, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := r.reserveSocket(ctx, cancel)
	if err != nil {
		return nil, err
	}
	b := r.budget
	dialer.Resolver = b.resolver
	conn, err := dialer.DialContext(context.WithValue(ctx, socketKey{}, s), network, address)
	b.updateCounts(func() {
		s.endDial()
		s.Conn = conn
		if s.isEvicted {
			err = errNoSocket
		} else if err == nil {
			b.reservedCount -= s.weight - 1
			b.openCount -= s.weight - 1
			s.weight = 1
		}
	})
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// endDial moves the resolver sockets that are still open to the budget's own count. It requires budget.mutex.
func (s *socket) endDial() {
	s.isDialing = false
	s.budget.orphanedSocketCount += s.resolverSocketCount
}

// Close closes the connection, if there is one, and returns its capacity to the budget.
func (s *socket) Close() (err error) {
	s.closeOnce.Do(func() {
		if s.Conn != nil {
			err = s.Conn.Close()
		}
		s.budget.updateCounts(func() {
			s.budget.discardSocket(s)
			s.budget.openCount -= s.weight
		})
	})
	return err
}

// abort closes an evicted socket, or cancels its dial, which then closes it.
func (s *socket) abort() {
	s.cancelDial()
	s.budget.mutex.Lock()
	isConnected := s.Conn != nil
	s.budget.mutex.Unlock()
	if isConnected {
		_ = s.Close()
	}
}

// ReadFrom writes the rest of a request body in one call, where io.Copy would allocate a buffer and
// write 32 KiB at a time. net/http limits the body to its Content-Length, which is its whole length.
func (s *socket) ReadFrom(reader io.Reader) (int64, error) {
	limited, isLimited := reader.(*io.LimitedReader)
	if !isLimited {
		return io.Copy(s.Conn, reader)
	}
	byteCount, err := io.Copy(s.Conn, limited.R)
	limited.N -= byteCount
	return byteCount, err
}

// countResolverSocket adds delta to the resolver sockets of owner, which may be nil.
func (b *socketBudget) countResolverSocket(owner *socket, delta int) {
	b.updateCounts(func() {
		if owner != nil && owner.isDialing {
			owner.resolverSocketCount += delta
		} else {
			b.orphanedSocketCount += delta
		}
	})
}

// wrapResolver returns a copy of base whose sockets are counted, and are closed when their lookup is
// canceled. Package net would keep them open until the query's timeout.
func (b *socketBudget) wrapResolver(base *net.Resolver) *net.Resolver {
	if base == nil {
		base = net.DefaultResolver
	}
	dial := base.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return &net.Resolver{
		PreferGo: base.PreferGo, StrictErrors: base.StrictErrors,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			owner, _ := ctx.Value(socketKey{}).(*socket)
			b.countResolverSocket(owner, 1)
			if err := ctx.Err(); err != nil {
				b.countResolverSocket(owner, -1)
				return nil, err
			}
			conn, err := dial(ctx, network, address)
			context.AfterFunc(ctx, func() { // Package net ends ctx after each query.
				if err == nil && errors.Is(ctx.Err(), context.Canceled) { // At a deadline, it reports a timeout and closes conn.
					_ = conn.Close()
				}
				b.countResolverSocket(owner, -1)
			})
			return conn, err
		},
	}
}
