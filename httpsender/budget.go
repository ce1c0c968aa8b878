package httpsender

import (
	"container/list"
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// assumedDescriptorLimit applies where RLIMIT_NOFILE is absent or unlimited.
	assumedDescriptorLimit = 16384
	// socketsPerDial covers the concurrent A and AAAA queries, and then the concurrent IPv6 and IPv4 connects.
	socketsPerDial = 2
	// probeSockets is the part of Config.MaxSockets that Sends cannot take: one control query, one
	// control request and one route check.
	probeSockets = 2*socketsPerDial + 1
	minSockets   = probeSockets + socketsPerDial
	// maxIdleSockets bounds the memory of idle connections where Config.MaxSockets is large.
	maxIdleSockets = 1024
	// evictionTimeout bounds the wait for evicted sockets to close. That needs no round trip, but can take seconds on a saturated CPU.
	evictionTimeout = 5 * time.Second
)

var (
	errNoSocket      = errors.New("no socket is available within httpsender.Config.MaxSockets: raise it, or keep concurrent Sends within Sender.MaxConcurrency")
	errDialNotNeeded = errors.New("the request ended or got another connection before its dial started")
)

// socketBudget bounds the sockets of dials and connections. net/http pools the connections, and the
// budget tracks which of them requests use. Any other is idle and can be evicted, even while it is
// still resolving, connecting or in a handshake.
type socketBudget struct {
	limit    int
	resolver *net.Resolver

	mutex sync.Mutex
	// reservedCount is the weight of the sockets that are not evicted, including those that wait to open.
	reservedCount int
	// openCount is the weight of the sockets that may have descriptors, including evicted ones.
	openCount int
	// orphanedSocketCount is the number of resolver sockets that no dial's weight covers: a canceled lookup
	// returns before its sockets close.
	orphanedSocketCount int
	idleSockets         list.List // of *socket, least recently used first
	waiters             list.List // of chan struct{}, one for each dial that waits for capacity, oldest first
}

func newSocketBudget(limit int, resolver *net.Resolver) *socketBudget {
	budget := &socketBudget{limit: limit}
	budget.resolver = budget.wrapResolver(resolver)
	return budget
}

// socketReservation protects one socket from eviction for one request: first the one that it dials, and then the
// one that net/http assigns to it. budget.mutex guards its other fields.
type socketReservation struct {
	budget     *socketBudget
	socket     *socket
	state      reservationState
	isBlocked  bool // its dial is waiting for evicted sockets to close
	wasEvicted bool // its connection was evicted before the request could be written
}

type reservationState uint8

const (
	reservationConnecting reservationState = iota
	reservationConnected
	reservationReleased
)

// update moves r to state and to target, which may be nil.
func (r *socketReservation) update(state reservationState, target *socket) {
	b := r.budget
	b.mutex.Lock()
	if r.state != reservationReleased {
		r.state = state
		r.wasEvicted = target != nil && target.isEvicted
		r.replaceSocket(target)
	}
	var evicted *socket
	if target != nil && target.isEvicted {
		evicted = target // It may still be open. Closing it before the write keeps the resend from being a duplicate.
	} else if b.idleSockets.Len() > maxIdleSockets {
		evicted = b.discardOldestIdle()
	}
	b.mutex.Unlock()
	if evicted != nil {
		evicted.abort()
	}
}

func (r *socketReservation) release() { r.update(reservationReleased, nil) }

// replaceSocket requires budget.mutex.
func (r *socketReservation) replaceSocket(target *socket) {
	if target != nil {
		target.reservationCount++
		r.budget.removeFromIdle(target)
	}
	if previous := r.socket; previous != nil {
		previous.reservationCount--
		if previous.reservationCount == 0 && !previous.isDiscarded {
			previous.idleElement = r.budget.idleSockets.PushBack(previous)
		}
	}
	r.socket = target
}

func (r *socketReservation) status() (isBlocked, wasEvicted bool) {
	r.budget.mutex.Lock()
	defer r.budget.mutex.Unlock()
	return r.isBlocked, r.wasEvicted
}

// reserveSocket returns a socket that may be dialed, and that the caller must close. It evicts idle
// sockets as needed, and returns errNoSocket if there are too few. Evicting the result calls cancelDial.
func (r *socketReservation) reserveSocket(ctx context.Context, cancelDial context.CancelFunc) (*socket, error) {
	b := r.budget
	b.mutex.Lock()
	if r.state != reservationConnecting {
		b.mutex.Unlock()
		return nil, errDialNotNeeded
	}
	r.replaceSocket(nil)
	var evicted []*socket
	for b.reservedCount+socketsPerDial > b.limit && b.idleSockets.Len() > 0 {
		evicted = append(evicted, b.discardOldestIdle())
	}
	var reserved *socket
	if b.reservedCount+socketsPerDial <= b.limit {
		reserved = &socket{budget: b, cancelDial: cancelDial, weight: socketsPerDial, isDialing: true}
		b.reservedCount += socketsPerDial
		r.replaceSocket(reserved)
	}
	b.mutex.Unlock()
	for _, s := range evicted {
		s.abort()
	}
	if reserved == nil {
		return nil, errNoSocket
	}
	if err := r.waitForCapacity(ctx); err != nil {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		b.discardSocket(reserved)
		return nil, err
	}
	return reserved, nil
}

// waitForCapacity adds one dial to openCount as soon as enough evicted sockets have closed.
func (r *socketReservation) waitForCapacity(ctx context.Context) error {
	b := r.budget
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.tryOpenDial() {
		return nil
	}
	admitted := make(chan struct{})
	waiter := b.waiters.PushBack(admitted)
	r.isBlocked = true
	b.mutex.Unlock()
	select {
	case <-admitted:
	case <-ctx.Done():
	case <-time.After(evictionTimeout):
	}
	b.mutex.Lock()
	select {
	case <-admitted:
		r.isBlocked = false
		return nil
	default:
		b.waiters.Remove(waiter)
		return errNoSocket
	}
}

// tryOpenDial adds one dial to openCount if it fits. It requires the mutex.
func (b *socketBudget) tryOpenDial() bool {
	if b.openCount+b.orphanedSocketCount+socketsPerDial > b.limit {
		return false
	}
	b.openCount += socketsPerDial
	return true
}

// updateCounts calls update under the mutex, and then admits the waiting dials that fit.
func (b *socketBudget) updateCounts(update func()) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	update()
	for b.waiters.Len() > 0 && b.tryOpenDial() {
		close(b.waiters.Remove(b.waiters.Front()).(chan struct{}))
	}
}

// discardOldestIdle requires the mutex. The caller aborts the result after unlocking.
func (b *socketBudget) discardOldestIdle() *socket {
	oldest := b.idleSockets.Front().Value.(*socket)
	oldest.isEvicted = true
	b.discardSocket(oldest)
	return oldest
}

// discardSocket ends the reservation of s. It requires the mutex.
func (b *socketBudget) discardSocket(s *socket) {
	if !s.isDiscarded {
		s.isDiscarded = true
		b.reservedCount -= s.weight
		b.removeFromIdle(s)
	}
}

func (b *socketBudget) removeFromIdle(s *socket) {
	if s.idleElement != nil {
		b.idleSockets.Remove(s.idleElement)
		s.idleElement = nil
	}
}
