// Package maintenance is the engine's work beside delivery: it passes audit entries to the
// application's hook, and prunes history.
package maintenance

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// Config is what a Runner needs.
type Config struct {
	Store  store.Store
	Clock  clock.Clock
	Logger *slog.Logger
	// AuditHook is the application's OnAudit, or nil if it has none.
	AuditHook func(context.Context, store.Audit) error
	// ComputeHookWait returns the wait after failureCount failures of AuditHook for one entry.
	ComputeHookWait func(failureCount int) time.Duration
	// TimeoutCause is the cause with which the context of AuditHook ends at its timeout.
	TimeoutCause error
	// Retention is the age at which history is pruned. Zero keeps everything.
	Retention time.Duration
}

// Runner does one engine's maintenance. It is safe for concurrent use.
type Runner struct {
	config      Config
	auditSignal background.Signal

	// retentionMutex is held during a pass of Config.Retention, and guards the fields below.
	retentionMutex sync.Mutex
	lastPassAt     time.Time
	segments       []segment
}

// NewRunner starts no goroutine.
func NewRunner(config Config) *Runner {
	return &Runner{config: config, auditSignal: background.NewSignal()}
}

func (r *Runner) readClock() time.Time { return microtime.Truncate(r.config.Clock.Now()) }

// NotifyAudit notifies Run that an audit entry was committed.
func (r *Runner) NotifyAudit() { r.auditSignal.Raise() }

// RunDue does the work that was due at dueCutoff, and returns.
func (r *Runner) RunDue(ctx context.Context, dueCutoff time.Time) error {
	if err := r.deliverAuditEntries(ctx, dueCutoff); err != nil {
		return err
	}
	return r.pruneExpired(ctx)
}

// GetNextDue returns when RunDue next has an audit entry to deliver, or the zero time.
func (r *Runner) GetNextDue(ctx context.Context) (time.Time, error) {
	entry, err := r.getNextAuditEntry(ctx)
	return entry.Hook.Due, err
}

// Run does the work as it falls due, until ctx ends.
func (r *Runner) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	if r.config.AuditHook != nil {
		tasks.Go(func() {
			background.RunPeriodically(ctx, r.config.Logger, "running OnAudit", r.auditSignal, func() error {
				return r.deliverAuditEntries(ctx, r.readClock())
			})
		})
	}
	if r.config.Retention > 0 {
		tasks.Go(func() {
			background.RunPeriodically(ctx, r.config.Logger, "pruning", nil, func() error { return r.pruneExpired(ctx) })
		})
	}
}
