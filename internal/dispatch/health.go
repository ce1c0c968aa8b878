package dispatch

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hookretry/hookretry/internal/background"
)

// maxStall is how long Run may go without a successful store call. One call can take StoreTimeout.
const maxStall = background.StoreTimeout + 5*time.Second

// health records, in real time, whether Run makes progress.
type health struct {
	mutex      sync.Mutex
	runCount   int
	lastPollAt time.Time
	// commitErr is the error of the latest transaction, and commitsFailingSince when they began to fail.
	commitErr           error
	commitsFailingSince time.Time
}

func (h *health) trackRun() (markStopped func()) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.runCount++
	h.lastPollAt = time.Now()
	h.commitErr = nil
	return func() {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		h.runCount--
	}
}

// recordPoll takes a poll's error, and whether no work is left that a commit could fail on.
func (h *health) recordPoll(err error, isIdle bool) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if err != nil {
		return
	}
	h.lastPollAt = time.Now()
	if isIdle {
		h.commitErr = nil
	}
}

func (h *health) recordCommit(err error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.commitErr == nil {
		h.commitsFailingSince = time.Now()
	}
	h.commitErr = err
}

// CheckRun returns an error unless a Run is in progress, has read the store within 15 seconds, and has
// not had only failed commits for that long.
func (s *Service) CheckRun() error {
	h := &s.health
	h.mutex.Lock()
	defer h.mutex.Unlock()
	switch {
	case h.runCount == 0:
		return errors.New("hookretry: Run is not running in this engine")
	case h.commitErr != nil && time.Since(h.commitsFailingSince) > maxStall:
		return fmt.Errorf("hookretry: Run has committed nothing for %v: %w", time.Since(h.commitsFailingSince).Round(time.Second), h.commitErr)
	case time.Since(h.lastPollAt) > maxStall:
		return fmt.Errorf("hookretry: Run has not read the store for %v", time.Since(h.lastPollAt).Round(time.Second))
	}
	return nil
}
