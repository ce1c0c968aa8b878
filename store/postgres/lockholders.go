package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hookretry/hookretry/internal/background"
)

const (
	maxLockPollInterval = time.Second
	// lockWarningDelay is how long a start waits silently. It is above the duration of any of our own transactions.
	lockWarningDelay = 5 * time.Second
)

// selectLockHolders yields the transactions that have a lock on a table or view that the migration from
// version $2 locks exclusively, and a description of each. $3, unless NULL, limits them.
// It omits vacuums, since PostgreSQL cancels an autovacuum only for a request that waits in the queue.
const selectLockHolders = `SELECT coalesce(array_agg(virtualtransaction), '{}'), coalesce(array_agg(description), '{}') FROM (
	SELECT DISTINCT l.virtualtransaction, coalesce('process ' || l.pid, 'a prepared transaction') || coalesce(' (' || nullif(a.application_name, '') || ')', '') AS description
	FROM pg_locks l JOIN pg_class c ON c.oid = l.relation LEFT JOIN pg_stat_activity a ON a.pid = l.pid
	WHERE l.granted AND l.mode <> 'ShareUpdateExclusiveLock' AND l.pid IS DISTINCT FROM pg_backend_pid() AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)
		AND (c.relname IN ('hookretry_endpoints', 'hookretry_history', 'hookretry_delivery_status') OR $2::integer = 1 AND starts_with(c.relname::text, 'hookretry_'))
		AND ($3::text[] IS NULL OR l.virtualtransaction = ANY($3::text[]))) holders`

// waitForLockHolders returns when the schema is up to date, or when the transactions whose locks
// block a migration have ended. Later ones are mostly short, so a brief wait for the locks then succeeds.
func (s *Store) waitForLockHolders(ctx context.Context) (isCurrent bool, err error) {
	var holders, descriptions []string
	warnAt := time.Now().Add(lockWarningDelay)
	for interval := 5 * time.Millisecond; ; interval = min(2*interval, maxLockPollInterval) {
		err := s.withMigrationTransaction(ctx, func(conn *pgx.Conn) error {
			version, _, err := s.readSchemaVersion(ctx, conn)
			isCurrent = version == len(loadMigrations())
			if err != nil || isCurrent {
				return err
			}
			return conn.QueryRow(ctx, selectLockHolders, s.cfg.Schema, version, holders).Scan(&holders, &descriptions)
		})
		if ctx.Err() != nil && len(descriptions) > 0 {
			return false, fmt.Errorf("the migration was waiting for the locks of %s: %w", strings.Join(descriptions, ", "), ctx.Err())
		}
		if err != nil || isCurrent || len(holders) == 0 {
			return isCurrent, err
		}
		if !warnAt.IsZero() && time.Now().After(warnAt) {
			slog.WarnContext(ctx, "hookretry: the schema migration waits for other transactions to end", "lock_holders", descriptions)
			warnAt = time.Time{}
		}
		background.Sleep(ctx, interval, nil)
	}
}
