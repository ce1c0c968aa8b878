package maintenance

import (
	"context"
	"time"

	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// maxRowsPerCommit bounds a commit of Prune, as store.History.Prune counts rows.
const maxRowsPerCommit = 1000

// Prune removes the finished history of tenant, or of all tenants if it is nil, from before cutoff.
// It commits in batches, and returns their totals even with an error.
func (r *Runner) Prune(ctx context.Context, tenant *string, cutoff time.Time) (total store.PruneResult, err error) {
	keys := store.KeyRange{Tenant: tenant, To: store.NewKey(microtime.AddRoundedUp(cutoff, 0), 0), Limit: maxRowsPerCommit}
	for !total.Done && err == nil {
		var batch store.PruneResult
		batchCtx, cancel := context.WithTimeout(ctx, 6*background.StoreTimeout)
		batch, err = r.config.Store.Prune(batchCtx, keys)
		cancel()
		total.Events, total.Deliveries, total.Audit = total.Events+batch.Events, total.Deliveries+batch.Deliveries, total.Audit+batch.Audit
		total.Done, keys.From = batch.Done, batch.Next
	}
	return total, background.WrapStoreError(err)
}

// pruneExpired prunes by Config.Retention, at most once a minute or per quarter of the retention.
func (r *Runner) pruneExpired(ctx context.Context) error {
	if r.config.Retention == 0 {
		return nil
	}
	now := r.readClock()
	r.mutex.Lock()
	due := !now.Before(r.nextPruneAt)
	if due {
		r.nextPruneAt = now.Add(min(r.config.Retention/4, time.Minute))
	}
	r.mutex.Unlock()
	if !due {
		return nil
	}
	_, err := r.Prune(ctx, nil, now.Add(-r.config.Retention))
	return err
}
