package postgres

import (
	"context"
	"database/sql"
	"slices"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// Update implements store.Store. A step takes three round trips: the locks, ReadQueues, and the
// writes with the commit and LoadEvents.
func (s *Store) Update(ctx context.Context, selection store.Selection, decide func(store.Tx, []store.Endpoint) error) error {
	hasDecided := false
	update := func(selection store.Selection) error {
		return s.runTransaction(ctx, "250ms", func(t *transaction) error {
			locked, err := lockEndpoints(ctx, t, selection)
			if err != nil {
				return err
			}
			hasDecided = true
			tx := &updateTx{ctx: ctx, transaction: t, scanner: sqlstore.NewDeliveryScanner(), versions: sqlstore.NewVersionTracker(locked)}
			if err := decide(tx, locked); err != nil {
				return err
			}
			t.queueAll(tx.versions.BuildStatements())
			return nil
		})
	}
	err := update(selection)
	if !hasDecided && getSQLState(err) == lockNotAvailable {
		return update(store.Selection{OptionalKeys: slices.Concat(selection.Keys, selection.OptionalKeys)})
	}
	return err
}

// lockEndpoints waits for locks only in the order of their keys and before it takes any other, so two
// calls cannot deadlock.
//
// The second statement needs a snapshot from after the locks, to see the wake times that their last
// holder stored. It gets the locked keys from a transaction-local setting, which saves a round trip.
// It precedes every read of a queue, so a publisher is either seen or keeps its wake time. Rows
// past its limit only cause another Update.
func lockEndpoints(ctx context.Context, t *transaction, selection store.Selection) ([]store.Endpoint, error) {
	const lock = `SELECT set_config('lock_timeout', '` + defaultLockTimeout + `', true), set_config('hookretry.locked_keys',
			(required.keys || array(SELECT endpoint_key FROM @endpoints WHERE endpoint_key = ANY($2::bigint[]) FOR NO KEY UPDATE SKIP LOCKED))::text, true) IS NULL
		FROM (SELECT array(SELECT endpoint_key FROM @endpoints WHERE endpoint_key = ANY($1::bigint[]) ORDER BY endpoint_key FOR NO KEY UPDATE) AS keys OFFSET 0) required`
	const clearAndRead = `WITH locked AS MATERIALIZED (
			SELECT k.endpoint_key, w.* FROM unnest(current_setting('hookretry.locked_keys')::bigint[]) k(endpoint_key), LATERAL (
				SELECT min(wake_at) AS wake_at, array_agg(ctid) AS row_ids
				FROM (SELECT wake_at, ctid FROM @endpoint_wakeups WHERE endpoint_key = k.endpoint_key LIMIT 100000) w) w),
		cleared AS (DELETE FROM @endpoint_wakeups WHERE ctid = ANY(array(SELECT unnest(row_ids) FROM locked)))
		SELECT ` + sqlstore.EndpointColumns + `, locked.wake_at
		FROM locked, LATERAL (SELECT * FROM @endpoints WHERE endpoint_key = locked.endpoint_key OFFSET 0) e`
	locked := make([]store.Endpoint, 0, len(selection.Keys)+len(selection.OptionalKeys))
	var wakeAt sql.NullInt64
	t.queueStatement(lock, encodeEndpointKeys(selection.Keys), encodeEndpointKeys(selection.OptionalKeys))
	err := t.flush(ctx, newQuery(func(row sqlstore.Row) error {
		endpoint, err := sqlstore.ScanEndpoint(row, &wakeAt)
		endpoint.WakeAt = sqlstore.DecodeNullableTime(wakeAt)
		locked = append(locked, endpoint)
		return err
	}, clearAndRead))
	if err == nil && len(locked) < len(selection.Keys)+len(selection.OptionalKeys) {
		// A publisher that commits after PurgeTenant leaves wake times of endpoints that have no row.
		t.queueStatement(`DELETE FROM @endpoint_wakeups WHERE endpoint_key = ANY(array(SELECT k FROM unnest($1::bigint[]) k
			WHERE (SELECT 1 FROM @endpoints WHERE endpoint_key = k) IS NULL))`, encodeEndpointKeys(slices.Concat(selection.Keys, selection.OptionalKeys)))
	}
	return locked, err
}

// updateTx implements store.Tx. It buffers its writes until the next read or the commit.
type updateTx struct {
	ctx         context.Context //nolint:containedctx // It lives within one call of Update.
	transaction *transaction
	scanner     *sqlstore.DeliveryScanner
	versions    sqlstore.VersionTracker
}
