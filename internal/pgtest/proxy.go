package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Proxy is a loopback TCP proxy that counts the round trips to a PostgreSQL server, and adds a delay
// to each. It shares the Go scheduler with its process, so a CPU-bound process lengthens the delay:
// run it in a process of its own for timings.
type Proxy struct {
	// URL is the server's URL with the proxy's address.
	URL string

	serverAddress string
	delay         time.Duration
	listener      net.Listener
	cancel        context.CancelFunc
	goroutines    sync.WaitGroup
	roundTrips    atomic.Int64
}

// NewProxy starts a proxy to serverURL, which must have a host and a port. It forwards each request
// after delay, and each response immediately. Pipelined requests are delayed concurrently.
func NewProxy(serverURL string, delay time.Duration) (*Proxy, error) {
	parsed, err := url.Parse(serverURL)
	if err != nil || parsed.Port() == "" {
		return nil, errors.New("serverURL must be a URL with a host and a port")
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("starting the proxy: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{serverAddress: parsed.Host, delay: delay, listener: listener, cancel: cancel}
	parsed.Host = listener.Addr().String()
	p.URL = parsed.String()
	p.goroutines.Go(func() { p.acceptConnections(ctx) })
	return p, nil
}

// StartProxy is NewProxy with no delay, for the duration of a test.
func StartProxy(tb testing.TB, serverURL string) *Proxy {
	tb.Helper()
	p, err := NewProxy(serverURL, 0)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := p.Close(); err != nil {
			tb.Error(err)
		}
	})
	return p
}

// CountRoundTrips returns the number of round trips, on all connections, that complete during call.
// A round trip is a response that follows a request, so a pipeline is one and a notification is none.
// Connection startup, statement preparation and a pool's ping all count: warm the connection up first.
func (p *Proxy) CountRoundTrips(call func()) int {
	initialCount := p.roundTrips.Load()
	call()
	return int(p.roundTrips.Load() - initialCount)
}

// Close closes the listener and every connection, and waits for the proxy's goroutines.
func (p *Proxy) Close() error {
	err := p.listener.Close()
	p.cancel()
	p.goroutines.Wait()
	return err
}

func (p *Proxy) acceptConnections(ctx context.Context) {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.goroutines.Go(func() { p.serveConnection(ctx, client) })
	}
}

// serveConnection forwards in both directions until either peer disconnects or ctx is canceled. The
// client sees any error as a closed connection.
func (p *Proxy) serveConnection(ctx context.Context, client net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", p.serverAddress)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })

	c := &proxyConnection{client: client, server: server, requests: make(chan chunk, maxQueuedChunks), buffers: make(chan []byte, maxQueuedChunks)}
	p.goroutines.Go(func() { c.readRequests(ctx, p.delay) })
	p.goroutines.Go(func() {
		defer cancel()
		c.writeRequests()
	})
	c.forwardResponses(&p.roundTrips)
}

// A connection has at most 4 MiB of delayed requests, which limits it to 4 GiB/s at a 1 ms delay.
const (
	chunkSize       = 64 << 10
	maxQueuedChunks = 64
)

// chunk is the result of one read from the client.
type chunk struct {
	data      []byte
	forwardAt time.Time
}

type proxyConnection struct {
	client, server   net.Conn
	requests         chan chunk
	buffers          chan []byte // free list
	awaitingResponse atomic.Bool
}

func (c *proxyConnection) readRequests(ctx context.Context, delay time.Duration) {
	defer close(c.requests)
	for {
		var buffer []byte
		select {
		case buffer = <-c.buffers:
		default:
			buffer = make([]byte, chunkSize)
		}
		byteCount, err := c.client.Read(buffer)
		if err != nil {
			return
		}
		select {
		case c.requests <- chunk{buffer[:byteCount], time.Now().Add(delay)}:
		case <-ctx.Done():
			return
		}
	}
}

func (c *proxyConnection) writeRequests() {
	timer, err := newPreciseTimer()
	if err != nil {
		return
	}
	defer timer.close()
	for request := range c.requests {
		if err := timer.sleepUntil(request.forwardAt); err != nil {
			return
		}
		c.awaitingResponse.Store(true)
		if _, err := c.server.Write(request.data); err != nil {
			return
		}
		select {
		case c.buffers <- request.data[:chunkSize]:
		default:
		}
	}
}

// forwardResponses increments roundTrips before it writes, so a client that has its response sees the count.
func (c *proxyConnection) forwardResponses(roundTrips *atomic.Int64) {
	buffer := make([]byte, chunkSize)
	for {
		byteCount, err := c.server.Read(buffer)
		if err != nil {
			return
		}
		if c.awaitingResponse.Swap(false) {
			roundTrips.Add(1)
		}
		if _, err := c.client.Write(buffer[:byteCount]); err != nil {
			return
		}
	}
}
