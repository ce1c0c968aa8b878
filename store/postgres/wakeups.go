package postgres

import (
	"context"
	"database/sql"
	"math"
	"time"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// selectWakeups groups the first $3 rows of the range by endpoint. It yields at least one row, whose
// last three columns are NULL if no endpoint is due. A transaction that commits after PurgeTenant can leave
// a row with no endpoint, which is not the next wake time, but is listed when due so that Update clears it.
const selectWakeups = `WITH scanned AS MATERIALIZED (
		SELECT endpoint_key, wake_at FROM @endpoint_wakeups WHERE wake_at BETWEEN $1 AND $2 ORDER BY wake_at, endpoint_key LIMIT $3)
	SELECT ` + isReadOnly + `, (SELECT count(*) FROM scanned), (SELECT wake_at FROM @endpoint_wakeups w
		WHERE wake_at > $2 AND (SELECT true FROM @endpoints WHERE endpoint_key = w.endpoint_key) ORDER BY wake_at LIMIT 1), due.*
	FROM (SELECT) summary LEFT JOIN (
		SELECT w.endpoint_key, w.wake_at, e.tenant
		FROM (SELECT endpoint_key, min(wake_at) AS wake_at FROM scanned GROUP BY endpoint_key ORDER BY 2, 1) w
			LEFT JOIN LATERAL (SELECT tenant FROM @endpoints WHERE endpoint_key = w.endpoint_key OFFSET 0) e ON true
		ORDER BY w.wake_at, w.endpoint_key LIMIT $4) due ON true
	ORDER BY due.wake_at, due.endpoint_key`

// ListWakeups implements store.Store. An endpoint has a row for each Append since its last Update, so
// the scan has a limit of its own, which grows until it yields query.Limit endpoints or covers the range.
func (s *Store) ListWakeups(ctx context.Context, query store.WakeupQuery) (due []store.Wakeup, next time.Time, err error) {
	for rowLimit := 1024 + 4*int64(min(query.Limit, math.MaxInt32)); ; rowLimit *= 16 {
		var readOnly bool
		var scannedCount int64
		var nextAt, endpointKey, wakeAt sql.NullInt64
		var tenant sql.NullString
		destinations := []any{&readOnly, &scannedCount, &nextAt, &endpointKey, &wakeAt, &tenant}
		due = due[:0]
		err = s.sendPipeline(ctx, s.cfg.Pool, statement{sql: useGenericPlans}, newQuery(func(row sqlstore.Row) error {
			err := row.Scan(destinations...)
			if endpointKey.Valid {
				due = append(due, store.Wakeup{Endpoint: store.EndpointKey(endpointKey.Int64), At: codec.DecodeTime(wakeAt.Int64), Tenant: tenant.String})
			}
			return err
		}, selectWakeups, query.From.UnixMicro(), query.Until.UnixMicro(), rowLimit, query.Limit))
		switch {
		case err != nil:
			return nil, time.Time{}, err
		case readOnly:
			return nil, time.Time{}, s.resetPoolIfReadOnly(errReadOnly)
		case len(due) == query.Limit || scannedCount < rowLimit:
			return due, sqlstore.DecodeNullableTime(nextAt), nil
		}
	}
}
