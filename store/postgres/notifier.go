package postgres

import (
	"context"
	"crypto/rand"
	"sync"
	"time"
)

const (
	notifyInterval = 10 * time.Millisecond
	notifyTimeout  = time.Second
)

// notifier coalesces notifications: it sends the first at once, and then at most one in each
// notifyInterval. It has a goroutine only while it has something to send.
type notifier struct {
	senderID string // the payload, by which Watch ignores this store's own notifications
	send     func(ctx context.Context, senderID string)

	mutex                          sync.Mutex
	isPending, isRunning, isClosed bool
	goroutine                      sync.WaitGroup
}

func newNotifier(send func(context.Context, string)) *notifier {
	return &notifier{senderID: rand.Text(), send: send}
}

func (n *notifier) scheduleNotification() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.isClosed {
		return
	}
	n.isPending = true
	if !n.isRunning {
		n.isRunning = true
		n.goroutine.Go(n.sendPending)
	}
}

func (n *notifier) sendPending() {
	for n.takePending() {
		ctx, cancel := context.WithTimeout(context.Background(), notifyTimeout)
		n.send(ctx, n.senderID)
		cancel()
		time.Sleep(notifyInterval)
	}
}

func (n *notifier) takePending() bool {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.isRunning, n.isPending = n.isPending, false
	return n.isRunning
}

// close waits for the pending notification, so that a process which publishes and exits sends it.
func (n *notifier) close() {
	n.mutex.Lock()
	n.isClosed = true
	n.mutex.Unlock()
	n.goroutine.Wait()
}
