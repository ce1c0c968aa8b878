package postgres

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"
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
	callers *semaphore.Weighted
	// history bounds listings and pruning, which leaves connections to publishers.
	history *semaphore.Weighted
}

func newPoolLimits(poolSize int) poolLimits {
	parallelism := min(max(poolSize/2, 1), maxParallelism)
	callerCount := int64(max(poolSize-parallelism-1, poolSize/2, 1))
	return poolLimits{parallelism, semaphore.NewWeighted(callerCount), semaphore.NewWeighted((callerCount + 1) / 2)}
}

// Parallelism implements store.Parallel. It is half of the pool, from 1 to 4.
func (s *Store) Parallelism() int { return s.limits.parallelism }

// runWithPermit waits for one of permits, and holds it during f.
func runWithPermit(ctx context.Context, permits *semaphore.Weighted, f func() error) error {
	if err := permits.Acquire(ctx, 1); err != nil {
		return err
	}
	defer permits.Release(1)
	return f()
}

// sidePool is one connection beside Config.Pool, which is opened at its first use. It serves a call that
// is inside a transaction of the application's, where a wait for Config.Pool could deadlock.
type sidePool struct {
	mutex    sync.Mutex
	pool     *pgxpool.Pool
	isClosed bool
}

func (p *sidePool) open(ctx context.Context, main *pgxpool.Pool) (_ *pgxpool.Pool, err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.isClosed {
		return nil, errors.New("the PostgreSQL store is closed")
	}
	if p.pool == nil {
		config := main.Config()
		config.MaxConns = 1
		config.MinConns = 0
		config.MinIdleConns = 0
		p.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	}
	return p.pool, err
}

func (p *sidePool) close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.isClosed = true
	if p.pool != nil {
		p.pool.Close()
	}
}
