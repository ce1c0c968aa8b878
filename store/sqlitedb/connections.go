package sqlitedb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// connections limits the store's use of a sql.DB. Listings and counts have their own slots, so that
// they never delay delivery.
type connections struct {
	db                                *sql.DB
	dedicated                         bool
	writer, shortReaders, longReaders slots
	// borrowCount and returnCount count the connections taken from db and given back to it.
	borrowCount, returnCount atomic.Int64
	throttle                 writeThrottle // Guarded by the writer's slot.
	wal                      walLimiter
	closed                   chan struct{}
	close                    func() error
}

const maxShortReaders, maxLongReaders = 2, 4

// slots is a semaphore that serves its waiters in FIFO order, as a channel does. On a dedicated
// database, each slot retains its connection between calls.
type slots chan *slot

// slot has a nil conn and session while it is not connected.
type slot struct {
	conn    *sql.Conn
	session *session
}

func newSlots(count int) slots {
	free := make(slots, count)
	for range count {
		free <- &slot{}
	}
	return free
}

func newConnections(db *sql.DB, dedicated bool) *connections {
	if dedicated {
		db.SetMaxOpenConns(1 + maxShortReaders + maxLongReaders)
		db.SetMaxIdleConns(0) // A connection that a slot drops after an error must close.
	}
	p := &connections{
		db: db, dedicated: dedicated, writer: newSlots(1), shortReaders: newSlots(maxShortReaders), longReaders: newSlots(maxLongReaders),
		wal: walLimiter{limitBytes: walLimitBytes, readGate: newSlots(1)}, closed: make(chan struct{}),
	}
	p.close = sync.OnceValue(p.closeSlots)
	return p
}

func (p *connections) closeSlots() (err error) {
	close(p.closed)
	for _, free := range []slots{p.longReaders, p.shortReaders, p.writer} {
		for range cap(free) {
			err = errors.Join(err, p.disconnect(<-free))
		}
	}
	if p.dedicated {
		err = errors.Join(err, p.db.Close())
	}
	return err
}

// withLongRead runs a listing or a count, whose snapshot keeps SQLite from reusing the WAL.
func (p *connections) withLongRead(ctx context.Context, read func(*session) error) error {
	p.truncateWALBetweenReads(ctx)
	err := p.withSlot(ctx, p.longReaders, read)
	if len(p.longReaders) == maxLongReaders {
		p.truncateWALBetweenReads(ctx)
	}
	return err
}

// withShortRead prefers the writer's connection of a dedicated database if that is idle, because
// each commit invalidates the page caches of the other connections.
func (p *connections) withShortRead(ctx context.Context, read func(*session) error) error {
	if p.dedicated {
		select {
		case s := <-p.writer:
			defer func() { p.writer <- s }()
			return p.retryWhileBusy(ctx, s, read)
		default:
		}
	}
	return p.withSlot(ctx, p.shortReaders, read)
}

// withWriteTransaction runs write at most once, in a transaction that holds the file's write lock, and
// with each of pragmas in its range.
func (p *connections) withWriteTransaction(ctx context.Context, write func(*session) error, pragmas ...pragmaRange) error {
	s, err := p.acquireSlot(ctx, p.writer)
	if err != nil {
		return err
	}
	defer func() { p.writer <- s }()
	if err := sleepContext(ctx, p.throttle.computePause(time.Now(), p.isUsedByApplication)); err != nil {
		return err
	}
	var writeErr error // Kept from retryWhileBusy, which would run write again.
	err = p.retryWhileBusy(ctx, s, func(c *session) error {
		if err := p.overrideSharedPragmas(c); err != nil {
			return err
		}
		if err := c.overridePragmas(pragmas); err != nil {
			return err
		}
		if err := c.begin("BEGIN IMMEDIATE"); err != nil {
			return err
		}
		lockedAt := time.Now()
		writeErr = c.finishTransaction(func(c *session) error {
			if err := p.throttle.detectOtherWriters(s, lockedAt); err != nil {
				return err
			}
			return write(c)
		})
		p.throttle.recordTransaction(lockedAt, time.Now())
		return nil
	})
	if err != nil {
		return err
	}
	if len(p.longReaders) == maxLongReaders {
		p.truncateWAL(ctx, s)
	}
	return writeErr
}

func (p *connections) overrideSharedPragmas(c *session) error {
	if p.dedicated {
		return nil
	}
	return c.overridePragmas(listWritePragmas())
}

// isUsedByApplication reports whether the application has a connection of db, on which it may be
// waiting for the write lock. The order of the reads keeps the store's own from being counted.
func (p *connections) isUsedByApplication() bool {
	returnCount := p.returnCount.Load()
	inUseCount := int64(p.db.Stats().InUse)
	return !p.dedicated && inUseCount > p.borrowCount.Load()-returnCount
}

func (p *connections) acquireSlot(ctx context.Context, free slots) (*slot, error) {
	select {
	case s := <-free:
		return s, nil
	case <-p.closed:
		return nil, errors.New("the SQLite store is closed")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *connections) withSlot(ctx context.Context, free slots, call func(*session) error) error {
	s, err := p.acquireSlot(ctx, free)
	if err != nil {
		return err
	}
	defer func() { free <- s }()
	return p.retryWhileBusy(ctx, s, call)
}

func sleepContext(ctx context.Context, duration time.Duration) error {
	if duration <= 0 {
		return nil
	}
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// retryWhileBusy repeats call until it does not find the file locked, or ctx is done.
func (p *connections) retryWhileBusy(ctx context.Context, s *slot, call func(*session) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for {
		if err := p.runOnConnection(ctx, s, call); !isBusy(err) {
			return err
		}
		if err := sleepContext(ctx, time.Millisecond); err != nil {
			return fmt.Errorf("waiting for another connection to release the SQLite database: %w", err)
		}
	}
}

func (p *connections) runOnConnection(ctx context.Context, s *slot, call func(*session) error) (err error) {
	retain := false
	defer func() {
		if !retain {
			_ = p.disconnect(s) // The result of call stands, and a connection that fails here is discarded.
		}
	}()
	if s.conn == nil {
		p.borrowCount.Add(1)
		if s.conn, err = p.db.Conn(ctx); err != nil {
			p.returnCount.Add(1)
			return err
		}
		if s.session = newSession(s.conn); p.dedicated {
			s.session.longLived = true
			if err := s.session.execScript(dedicatedPragmas); err != nil {
				return err
			}
		}
	}
	err = call(s.session)
	retain = p.dedicated && !s.session.inTransaction && (err == nil || isBusy(err)) && s.session.restorePragmas() == nil
	return err
}

// disconnect returns the connection to the sql.DB as it was borrowed. It discards one that is still
// in a transaction, or whose pragmas cannot be restored.
func (p *connections) disconnect(s *slot) error {
	conn, c := s.conn, s.session
	if *s = (slot{}); conn == nil {
		return nil
	}
	defer p.returnCount.Add(1)
	err := c.closeStatements()
	if err == nil && !c.inTransaction {
		err = c.restorePragmas()
	}
	if err != nil || c.inTransaction {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // Closes conn, and returns that error.
		return err
	}
	return conn.Close()
}
