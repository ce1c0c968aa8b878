package postgres

import (
	"errors"
	"sync"
	"time"
)

// poolResetInterval bounds the reconnects of a pool whose server stays read-only.
const poolResetInterval = time.Second

// resetLimiter allows one reset of the pool in each poolResetInterval.
type resetLimiter struct {
	mutex     sync.Mutex
	lastReset time.Time
}

func (l *resetLimiter) allowReset() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if time.Since(l.lastReset) < poolResetInterval {
		return false
	}
	l.lastReset = time.Now()
	return true
}

// resetPoolIfReadOnly returns err. If that came from a read-only server, it first makes the pool
// reconnect: after a failover, connections to the former primary stay healthy, so the pool would
// keep them for their whole lifetime. Connections in use are closed when they are released.
func (s *Store) resetPoolIfReadOnly(err error) error {
	if (errors.Is(err, errReadOnly) || getSQLState(err) == readOnlyTransaction) && s.resets.allowReset() {
		s.cfg.Pool.Reset()
	}
	return err
}

var errReadOnly = errors.New("the PostgreSQL connection is read-only (transaction_read_only is on); hookretry needs the primary server")

// isReadOnly is an expression for the reads that need the primary. A former primary serves them
// without an error, but its rows lack new subscribers and new wake times.
const isReadOnly = `current_setting('transaction_read_only') = 'on'`
