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

// connections limits the store's use of a sql.DB. Listings and counts have their own permits, so that
// they never delay delivery.
type connections struct {
	db                                *sql.DB
	dedicated                         bool
	writer, shortReaders, longReaders permitPool
	// borrowCount and returnCount count the connections taken from db and given back to it.
	borrowCount, returnCount atomic.Int64
	throttle                 writeThrottle // Guarded by the writer's permit.
	wal                      walLimiter
	closed                   chan struct{}
	close                    func() error
}

const (
	maxShortReaders = 2
	maxLongReaders  = 4
)

// permitPool is a semaphore that serves its waiters in FIFO order, as a channel does. On a dedicated
// database, each permit retains its connection between calls.
type permitPool chan *connectionPermit

// connectionPermit has a nil conn and session while it is not connected.
type connectionPermit struct {
	conn    *sql.Conn
	session *session
}

func newPermitPool(count int) permitPool {
	free := make(permitPool, count)
	for range count {
		free <- &connectionPermit{}
	}
	return free
}

func newConnections(db *sql.DB, dedicated bool) *connections {
	if dedicated {
		db.SetMaxOpenConns(1 + maxShortReaders + maxLongReaders)
		db.SetMaxIdleConns(0) // A connection that a permit drops after an error must close.
	}
	p := &connections{
		db: db, dedicated: dedicated, writer: newPermitPool(1), shortReaders: newPermitPool(maxShortReaders), longReaders: newPermitPool(maxLongReaders),
		wal: walLimiter{limitBytes: walLimitBytes, readGate: newPermitPool(1)}, closed: make(chan struct{}),
	}
	p.close = sync.OnceValue(p.closeConnections)
	return p
}

func (p *connections) closeConnections() (err error) {
	close(p.closed)
	for _, free := range []permitPool{p.longReaders, p.shortReaders, p.writer} {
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
	err := p.withPermit(ctx, p.longReaders, read)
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
		case permit := <-p.writer:
			defer func() { p.writer <- permit }()
			return p.retryWhileBusy(ctx, permit, read)
		default:
		}
	}
	return p.withPermit(ctx, p.shortReaders, read)
}

// withWriteTransaction runs write at most once, in a transaction that holds the file's write lock, and
// with each of pragmas in its range.
func (p *connections) withWriteTransaction(ctx context.Context, write func(*session) error, pragmas ...pragmaRange) error {
	permit, err := p.acquirePermit(ctx, p.writer)
	if err != nil {
		return err
	}
	defer func() { p.writer <- permit }()
	if err := sleepContext(ctx, p.throttle.computePause(time.Now(), p.isUsedByApplication)); err != nil {
		return err
	}
	var writeErr error // Kept from retryWhileBusy, which would run write again.
	err = p.retryWhileBusy(ctx, permit, func(c *session) error {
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
			if err := p.throttle.detectOtherWriters(permit, lockedAt); err != nil {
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
		p.truncateWAL(ctx, permit)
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

func (p *connections) acquirePermit(ctx context.Context, free permitPool) (*connectionPermit, error) {
	select {
	case permit := <-free:
		return permit, nil
	case <-p.closed:
		return nil, errors.New("the SQLite store is closed")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *connections) withPermit(ctx context.Context, free permitPool, call func(*session) error) error {
	permit, err := p.acquirePermit(ctx, free)
	if err != nil {
		return err
	}
	defer func() { free <- permit }()
	return p.retryWhileBusy(ctx, permit, call)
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
func (p *connections) retryWhileBusy(ctx context.Context, permit *connectionPermit, call func(*session) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for {
		err := p.runOnConnection(ctx, permit, call)
		if !isBusy(err) {
			return err
		}
		if err := sleepContext(ctx, time.Millisecond); err != nil {
			return fmt.Errorf("waiting for another connection to release the SQLite database: %w", err)
		}
	}
}

func (p *connections) runOnConnection(ctx context.Context, permit *connectionPermit, call func(*session) error) (err error) {
	retain := false
	defer func() {
		if !retain {
			_ = p.disconnect(permit) // The result of call stands, and a connection that fails here is discarded.
		}
	}()
	if permit.conn == nil {
		p.borrowCount.Add(1)
		permit.conn, err = p.db.Conn(ctx)
		if err != nil {
			p.returnCount.Add(1)
			return err
		}
		permit.session = newSession(permit.conn)
		if p.dedicated {
			permit.session.longLived = true
			if err := permit.session.execScript(dedicatedPragmas); err != nil {
				return err
			}
		}
	}
	err = call(permit.session)
	retain = p.dedicated && !permit.session.inTransaction && (err == nil || isBusy(err)) && permit.session.restorePragmas() == nil
	return err
}

// disconnect returns the connection to the sql.DB as it was borrowed. It discards one that is still
// in a transaction, or whose pragmas cannot be restored.
func (p *connections) disconnect(permit *connectionPermit) error {
	conn := permit.conn
	c := permit.session
	*permit = connectionPermit{}
	if conn == nil {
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
