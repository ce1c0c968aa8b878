package sqlitedb

import (
	"context"
	"os"
	"sync"
	"time"
)

// SQLite reuses its WAL only at a moment when no reader has a snapshot in it, and never shrinks the
// file. The store makes such a moment once the file is larger than walLimitBytes, and truncates it.
const (
	walLimitBytes = 32 << 20
	// Writes stop for up to walWaitPerLimit for each walLimitBytes in the file, and maxWALWait in all,
	// so that readers that are not the store's can finish.
	walWaitPerLimit = 250 * time.Millisecond
	maxWALWait      = 2 * time.Second
	// walRetryInterval separates the attempts that follow a failed one. They do not wait, unless the
	// file has doubled since, so that a reader that never ends costs little.
	walRetryInterval = time.Second
)

// walLimiter decides when to truncate the WAL.
type walLimiter struct {
	path       string
	limitBytes int64
	// readGate is held by the long read that waits for the others to end.
	readGate permitPool

	mutex       sync.Mutex
	failedBytes int64 // The size at the last failed attempt that waited, or 0 after a success.
	attemptedAt time.Time
}

// planTruncation reports whether to try now, and how long that attempt may wait for readers.
func (w *walLimiter) planTruncation() (sizeBytes int64, timeout time.Duration, due bool) {
	info, err := os.Stat(w.path) // Unlike opening the file, this cannot release a POSIX lock.
	if err != nil || info.Size() <= w.limitBytes {
		return 0, 0, false
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	sizeBytes = info.Size()
	if sizeBytes >= 2*w.failedBytes {
		return sizeBytes, min(maxWALWait, walWaitPerLimit*time.Duration(sizeBytes/w.limitBytes)), true
	}
	return w.failedBytes, 0, time.Since(w.attemptedAt) >= walRetryInterval
}

// recordAttempt takes the size from planTruncation, or 0 if the file is now empty.
func (w *walLimiter) recordAttempt(sizeBytes int64) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.failedBytes = sizeBytes
	w.attemptedAt = time.Now()
}

// truncateWALBetweenReads blocks new long reads until those in progress have ended, if the WAL is
// too large, and then truncates it. Writes go on while it waits.
func (p *connections) truncateWALBetweenReads(ctx context.Context) {
	if _, _, due := p.wal.planTruncation(); !due {
		return
	}
	gate, err := p.acquirePermit(ctx, p.wal.readGate)
	if err != nil {
		return
	}
	defer func() { p.wal.readGate <- gate }()
	sizeBytes, _, due := p.wal.planTruncation()
	if !due {
		return
	}
	for range maxLongReaders {
		reader, err := p.acquirePermit(ctx, p.longReaders)
		if err != nil {
			return
		}
		defer func() { p.longReaders <- reader }()
	}
	// The writer may be waiting for a transaction of the goroutine that called this read.
	writerCtx, cancel := context.WithTimeout(ctx, maxWALWait)
	defer cancel()
	writer, err := p.acquirePermit(writerCtx, p.writer)
	if err != nil {
		p.wal.recordAttempt(sizeBytes)
		return
	}
	defer func() { p.writer <- writer }()
	p.truncateWAL(ctx, writer)
}

// truncateWAL empties the WAL if it is too large. It reports no failure, which loses nothing and is
// retried after a later call.
func (p *connections) truncateWAL(ctx context.Context, writer *connectionPermit) {
	sizeBytes, timeout, due := p.wal.planTruncation()
	if !due {
		return
	}
	const pollInterval = 5 * time.Millisecond
	deadline := time.Now().Add(timeout)
	ctx, cancel := context.WithTimeout(ctx, maxWALWait) // A shared sql.DB may have no free connection.
	defer cancel()
	for {
		truncated := false
		err := p.runOnConnection(ctx, writer, func(c *session) (err error) {
			err = p.overrideSharedPragmas(c)
			if err == nil {
				truncated, err = c.tryTruncateWAL()
			}
			return err
		})
		if truncated {
			p.wal.recordAttempt(0)
			return
		}
		if err != nil || !time.Now().Before(deadline) || sleepContext(ctx, pollInterval) != nil {
			p.wal.recordAttempt(sizeBytes)
			return
		}
	}
}

// tryTruncateWAL copies the pages in a passive checkpoint, because a truncating one holds the write lock.
func (c *session) tryTruncateWAL() (truncated bool, err error) {
	for _, mode := range []string{"PASSIVE", "TRUNCATE"} {
		var busy, frameCount, copiedCount int
		err := c.conn.QueryRowContext(context.Background(), "PRAGMA main.wal_checkpoint("+mode+")").Scan(&busy, &frameCount, &copiedCount)
		if err != nil || busy != 0 || copiedCount < frameCount {
			return false, err
		}
	}
	return true, nil
}
