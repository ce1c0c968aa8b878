package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// defaultPoolSize follows the latency of a remote database, where pgx's default follows the CPU count.
	defaultPoolSize = 12
	maxParallelism  = 4
)

func openPool(ctx context.Context, url string) (*pgxpool.Pool, error) {
	poolConfig, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// pgxpool.ParseConfig removes its own parameters, and pgx.ParseConfig keeps them.
	connConfig, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	if _, ok := connConfig.RuntimeParams["pool_max_conns"]; !ok {
		poolConfig.MaxConns = max(defaultPoolSize, poolConfig.MinConns, poolConfig.MinIdleConns)
	}
	return pgxpool.NewWithConfig(ctx, poolConfig)
}

// poolLimits divides the pool, so that callers wait outside it and Update and ListWakeups find a
// connection. In a pool of one, those two wait for at most one other call.
type poolLimits struct {
	parallelism int
	// callers bounds publishes, AddEndpoint and history calls together.
	callers semaphore
	// history bounds listings and pruning, which leaves connections to publishers.
	history semaphore
}

func newPoolLimits(poolSize int) poolLimits {
	parallelism := min(max(poolSize/2, 1), maxParallelism)
	callerCount := max(poolSize-parallelism-1, poolSize/2, 1)
	return poolLimits{parallelism, make(semaphore, callerCount), make(semaphore, (callerCount+1)/2)}
}

// Parallelism implements store.Parallel. It is half of the pool, from 1 to 4.
func (s *Store) Parallelism() int { return s.limits.parallelism }

type semaphore chan struct{}

// runWithPermit waits for a permit, and holds it during f.
func (s semaphore) runWithPermit(ctx context.Context, f func() error) error {
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}
