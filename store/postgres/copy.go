package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// minCopyEvents is the batch size from which COPY saves more than its three extra round trips cost.
const minCopyEvents = 500

// copyPublications streams a large batch, so that it holds no second copy of it in memory.
func copyPublications(ctx context.Context, t *transaction, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	const prepare = `SELECT EXISTS (SELECT FROM unnest($1::text[], $2::bigint[])` + hasStaleVersion + `,
		row_security_active('@events') OR row_security_active('@queue'), array(SELECT ` + reserveSeqs + ` FROM generate_series(0, $3::integer))`
	var isStale, hasRowSecurity bool
	var seqBases []int64
	args := append(encodeVersions(expectedVersions), len(publications)>>seqBits)
	switch err := t.flush(ctx, newQuery(scanInto(&isStale, &hasRowSecurity, &seqBases), prepare, args...)); {
	case err != nil:
		return err
	case isStale:
		return store.ErrStaleVersion
	case hasRowSecurity: // PostgreSQL refuses COPY under any policy.
		return appendChunks(ctx, t.flush, publications, nil)
	}
	getSeq := func(eventIndex int) int64 { return seqBases[eventIndex>>seqBits] + int64(eventIndex%(1<<seqBits)) }
	if err := t.copyRows(ctx, "events", eventColumns, encodeEventCopy(publications, getSeq)); err != nil {
		return err
	}
	if err := t.copyRows(ctx, "queue", queueColumns, encodeQueueCopy(publications, getSeq)); err != nil {
		return err
	}
	t.queueStatement(`INSERT INTO @endpoint_wakeups (endpoint_key, wake_at) SELECT unnest($1::bigint[]), unnest($2::bigint[])`, encodeWakeups(publications)...)
	return nil
}

// encodeEventCopy returns rows of eventColumns.
func encodeEventCopy(publications []store.Publication, getSeq func(int) int64) pgx.CopyFromSource {
	row := make([]any, 0, 9)
	return pgx.CopyFromSlice(len(publications), func(i int) ([]any, error) {
		e := &publications[i].Event
		return append(row, getSeq(i), e.Key[:], e.Tenant, e.ID, hasGeneratedID(e), e.Type, e.Attributes, codec.EncodeKeys(e.Missed), sqlstore.EnsureNonNil(e.Body)), nil
	})
}

// encodeQueueCopy returns rows of queueColumns.
func encodeQueueCopy(publications []store.Publication, getSeq func(int) int64) pgx.CopyFromSource {
	row, eventIndex, deliveryIndex := make([]any, 0, 11), 0, 0
	return pgx.CopyFromFunc(func() ([]any, error) {
		for eventIndex < len(publications) && deliveryIndex == len(publications[eventIndex].Deliveries) {
			eventIndex, deliveryIndex = eventIndex+1, 0
		}
		if eventIndex == len(publications) {
			return nil, nil
		}
		d := &publications[eventIndex].Deliveries[deliveryIndex]
		deliveryIndex++
		var importedID any // NULL unless set
		if d.ImportedID != "" {
			importedID = d.ImportedID
		}
		return append(row, d.Key.Event[:], int64(d.Key.Endpoint), d.State.Epoch, int64(d.BodyBytes), int64(d.State.Attempts), sqlstore.EncodeNullableTime(d.LastAttemptAt),
			int64(d.LastStatusCode), importedID, codec.AppendRetryState([]byte{}, d), d.State.Due.UnixMicro(), getSeq(eventIndex)), nil
	})
}

func (t *transaction) copyRows(ctx context.Context, table, columns string, rows pgx.CopyFromSource) error {
	_, err := t.conn.CopyFrom(ctx, pgx.Identifier{t.store.cfg.Schema, "hookretry_" + table}, strings.Split(columns, ", "), rows)
	return err
}
