package postgres

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// getChannelName returns the NOTIFY channel of the schema. A hash collision between two schemas
// only causes spurious wake-ups.
func (s *Store) getChannelName() string {
	return fmt.Sprintf("hookretry_%08x", crc32.ChecksumIEEE([]byte(s.cfg.Schema)))
}

// Notify implements store.Watcher. A NOTIFY holds a cluster-wide lock until its transaction has
// committed, so it is never part of one that writes.
func (s *Store) Notify() {
	if !s.cfg.NoListen {
		s.notifier.scheduleNotification()
	}
}

// sendNotification ignores an error, since engines also poll.
func (s *Store) sendNotification(ctx context.Context, senderID string) {
	_, _ = s.cfg.Pool.Exec(ctx, `SELECT pg_notify($1, $2)`, s.getChannelName(), senderID)
}

// Watch implements store.Watcher. It detaches its connection from the pool, so that it does not
// exhaust a pool of one.
func (s *Store) Watch(ctx context.Context, notified func()) error {
	if s.cfg.NoListen {
		notified()
		<-ctx.Done()
		return ctx.Err()
	}
	pooled, err := s.cfg.Pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(ctx)
		<-conn.PgConn().CleanupDone()
	}()
	if _, err := conn.Exec(ctx, "LISTEN "+s.getChannelName()); err != nil {
		return err
	}
	notified()
	for {
		notification, err := waitForNotification(ctx, conn)
		if err != nil {
			return err
		}
		if notification != nil && notification.Payload != s.notifier.senderID {
			notified()
		}
	}
}

// waitForNotification pings the server after an idle minute, and then returns no notification.
func waitForNotification(ctx context.Context, conn *pgx.Conn) (*pgconn.Notification, error) {
	idleContext, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	notification, err := conn.WaitForNotification(idleContext)
	if ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded) {
		return notification, err
	}
	pingContext, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return nil, conn.Ping(pingContext)
}
