package maintenance

import (
	"context"
	"time"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

const (
	// maxRowsPerCommit bounds a commit of Prune, as store.History.Prune counts rows.
	maxRowsPerCommit = 1000
	// pruneTimeout bounds one such commit, which can remove a single event of any size.
	pruneTimeout = time.Minute
)

// getAgeStart returns the time from which an event's age counts: the latest of its publish, its
// DeliverAfter, and the finish of each of its deliveries.
func getAgeStart(event store.FinishedEvent) time.Time {
	optional, _ := attributes.Decode(event.Attributes) // An event with corrupt attributes cannot be sent, so it has no delay to wait for.
	return microtime.PickLatest(microtime.PickLatest(event.Key.Time(), optional.DeliverAfter), event.FinishedAt)
}

// getCutoffKey returns the lowest key of a record that was not made before cutoff.
func getCutoffKey(cutoff time.Time) store.Key {
	return store.NewKey(microtime.AddRoundedUp(cutoff, 0), 0)
}

// Prune removes the history of tenant, or of all tenants if it is nil, whose age counts from before
// cutoff. It commits in batches, and returns their totals even with an error.
func (r *Runner) Prune(ctx context.Context, tenant *string, cutoff time.Time) (total store.PruneResult, err error) {
	keys := store.KeyRange{Tenant: tenant, To: getCutoffKey(cutoff)}
	for !total.Done {
		batch, _, err := r.pruneBatch(ctx, keys, cutoff)
		if err != nil {
			return total, err
		}
		total.Events += batch.Events
		total.Deliveries += batch.Deliveries
		total.Audit += batch.Audit
		total.Done = batch.Done
		keys.From = batch.Next
	}
	return total, r.pruneEndpoints(ctx, tenant)
}

// pruneBatch makes one commit. It also returns the earliest age start of the finished events that it
// kept, or the zero time.
func (r *Runner) pruneBatch(ctx context.Context, keys store.KeyRange, cutoff time.Time) (result store.PruneResult, earliestKept time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, pruneTimeout)
	defer cancel()
	keys.Limit = maxRowsPerCommit
	result, err = r.config.Store.Prune(ctx, store.PruneQuery{KeyRange: keys, IsExpired: func(event store.FinishedEvent) bool {
		ageStart := getAgeStart(event)
		if ageStart.Before(cutoff) {
			return true
		}
		earliestKept = microtime.PickEarliest(earliestKept, ageStart)
		return false
	}})
	return result, earliestKept, background.WrapStoreError(err)
}

// pruneEndpoints removes the rows of deleted endpoints whose deliveries are gone.
func (r *Runner) pruneEndpoints(ctx context.Context, tenant *string) error {
	for {
		batchCtx, cancel := context.WithTimeout(ctx, pruneTimeout)
		endpointCount, err := r.config.Store.PruneEndpoints(batchCtx, tenant, maxRowsPerCommit)
		cancel()
		if err != nil || endpointCount < maxRowsPerCommit {
			return background.WrapStoreError(err)
		}
	}
}
