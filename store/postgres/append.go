package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/codec"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// One value of @event_seq reserves the values of seq that have it above their low seqBits bits.
const (
	seqBits     = 20
	seqBitsSQL  = "20"
	reserveSeqs = `nextval('@event_seq') << ` + seqBitsSQL
)

// Append implements store.Outbox. A small batch takes one round trip.
func (s *Store) Append(ctx context.Context, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	isLarge := len(publications) >= minCopyEvents || countChunkEvents(publications) < len(publications)
	lockTimeout := "10ms"
	if isLarge { // It is costly to repeat.
		lockTimeout = "100ms"
	}
	var outcome appendOutcome
	err := runWithPermit(ctx, s.limits.callers, func() error {
		return s.runTransaction(ctx, chooseLockTimeout(publications, lockTimeout), func(t *transaction) error {
			if err := rejectGeneratedIDs(ctx, t.flush, publications); err != nil {
				return err
			}
			switch {
			case isLarge:
				return copyPublications(ctx, t, publications, expectedVersions)
			case isSingleAppend(publications, expectedVersions):
				t.buffered = append(t.buffered, buildSingleAppend(publications, expectedVersions, &outcome))
			default:
				t.buffered = append(t.buffered, buildBatchAppend(raiseConflict, publications, expectedVersions, &outcome))
			}
			return nil
		})
	})
	switch getSQLState(err) {
	case uniqueViolation:
		return store.ErrConflict
	case lockNotAvailable, deadlockDetected:
		return store.ErrLocked
	}
	return cmp.Or(err, outcome.getError())
}

// chooseLockTimeout returns timeout if another transaction can hold one of the ids. Otherwise it
// sets no limit, since lock_timeout also ends a wait to extend a table.
func chooseLockTimeout(publications []store.Publication, timeout string) string {
	for i := range publications {
		if !hasGeneratedID(&publications[i].Event) {
			return timeout
		}
	}
	return "0"
}

func hasGeneratedID(event *store.Event) bool { return ids.IsGeneratedEventID(event.ID, event.Key) }

// appendOutcome is the row that an append yields. If a field is set, it stored nothing, except under skipConflict.
type appendOutcome struct{ isStale, isConflict bool }

func (o *appendOutcome) scanRow(row sqlstore.Row) error { return row.Scan(&o.isStale, &o.isConflict) }

func (o *appendOutcome) getError() error {
	switch {
	case o.isStale:
		return store.ErrStaleVersion
	case o.isConflict:
		return store.ErrConflict
	}
	return nil
}

const (
	eventColumns = `seq, event_key, tenant, id, id_generated, type, attributes, missed_endpoint_keys, body`
	// insertDeliveries takes the arguments of encodeNewDeliveries, and inserts nothing if base has no row.
	insertDeliveries = `
		deliveries AS (INSERT INTO @queue (` + queueColumns + `) SELECT ` + deliveryValues + `, unnest($10::bigint[]), base.seq + unnest($11::bigint[]) FROM base),
		wakeups AS (INSERT INTO @endpoint_wakeups (endpoint_key, wake_at) SELECT unnest($12::bigint[]), unnest($13::bigint[]) FROM base)`
)

// encodeNewDeliveries returns the arguments $1 to $13.
func encodeNewDeliveries(publications []store.Publication) []any {
	deliveries := make([]*store.Delivery, 0, len(publications))
	eventIndexes := make([]int64, 0, len(publications))
	for i := range publications {
		for j := range publications[i].Deliveries {
			deliveries = append(deliveries, &publications[i].Deliveries[j])
			eventIndexes = append(eventIndexes, int64(i))
		}
	}
	return slices.Concat(encodeQueueRows(deliveries), []any{eventIndexes}, encodeWakeups(publications))
}

func isSingleAppend(publications []store.Publication, expectedVersions []store.TenantVersion) bool {
	return len(publications) == 1 && len(expectedVersions) <= 1
}

// buildSingleAppend returns a statement that raises no error for a conflict or a stale version, and
// so needs no savepoint. It reads only @tenants, which no SERIALIZABLE transaction writes, so it causes
// no serialization failure between unrelated events.
func buildSingleAppend(publications []store.Publication, expectedVersions []store.TenantVersion, outcome *appendOutcome) statement {
	const query = `WITH checks AS MATERIALIZED (
			SELECT $14::text IS NOT NULL AND $15::bigint <> coalesce((SELECT version FROM @tenants WHERE tenant = $14::text), 0) AS is_stale),
		base AS (INSERT INTO @events (` + eventColumns + `)
			SELECT ` + reserveSeqs + `, $16::bytea, $17::text, $18::text, $19::boolean, $20::text, $21::text, $22::bytea, $23::bytea FROM checks WHERE NOT is_stale
			ON CONFLICT DO NOTHING RETURNING seq),` + insertDeliveries + `
		SELECT is_stale, NOT EXISTS (SELECT FROM base) FROM checks`
	event := &publications[0].Event
	var versionTenant, version any // NULL unless set
	if len(expectedVersions) > 0 {
		versionTenant = expectedVersions[0].Tenant
		version = expectedVersions[0].Version
	}
	return newQuery(outcome.scanRow, query, append(encodeNewDeliveries(publications), versionTenant, version,
		event.Key[:], event.Tenant, event.ID, hasGeneratedID(event), event.Type, event.Attributes, codec.EncodeKeys(event.Missed), sqlstore.EnsureNonNil(event.Body))...)
}

func encodeVersions(expectedVersions []store.TenantVersion) []any {
	return []any{
		mapColumn(expectedVersions, func(v store.TenantVersion) string { return v.Tenant }),
		mapColumn(expectedVersions, func(v store.TenantVersion) int64 { return v.Version }),
	}
}

// hasStaleVersion follows "EXISTS (SELECT FROM unnest(...)" over the arrays of encodeVersions.
const hasStaleVersion = ` v(tenant, version) WHERE v.version <> coalesce((SELECT version FROM @tenants WHERE tenant = v.tenant), 0))`

// conflictClause is what a batch does about a duplicate key or id.
type conflictClause string

const (
	// raiseConflict raises a unique violation, which also stops a COMMIT in the same round trip.
	raiseConflict conflictClause = ""
	// skipConflict reports it in the outcome, and the caller rolls back. If the transaction's snapshot
	// lacks the other event, PostgreSQL raises a serialization failure.
	skipConflict conflictClause = "ON CONFLICT DO NOTHING"
)

// appendChunks encodes one chunk at a time. After an error the caller must roll back.
func appendChunks(ctx context.Context, execute executor, publications []store.Publication, expectedVersions []store.TenantVersion) error {
	for {
		var outcome appendOutcome
		eventCount := countChunkEvents(publications)
		err := execute(ctx, buildBatchAppend(skipConflict, publications[:eventCount], expectedVersions, &outcome))
		if err := cmp.Or(err, outcome.getError()); err != nil || eventCount == len(publications) {
			return err
		}
		publications = publications[eventCount:]
		expectedVersions = nil
	}
}

func buildBatchAppend(onConflict conflictClause, publications []store.Publication, expectedVersions []store.TenantVersion, outcome *appendOutcome) statement {
	query := `WITH checks AS MATERIALIZED (SELECT EXISTS (SELECT FROM unnest($14::text[], $15::bigint[])` + hasStaleVersion + ` AS is_stale),
		reserved AS MATERIALIZED (SELECT ` + reserveSeqs + ` AS seq FROM checks WHERE NOT is_stale),
		events AS (INSERT INTO @events (` + eventColumns + `)
			SELECT reserved.seq + generate_series(0, cardinality($16::bytea[]) - 1), unnest($16::bytea[]), unnest($17::text[]), unnest($18::text[]),
				unnest($19::boolean[]), unnest($20::text[]), unnest($21::text[]), unnest($22::bytea[]), unnest($23::bytea[]) FROM reserved
			` + string(onConflict) + ` RETURNING 1),
		base AS MATERIALIZED (SELECT seq FROM reserved WHERE (SELECT count(*) FROM events) = cardinality($16::bytea[])),` + insertDeliveries + `
		SELECT is_stale, NOT EXISTS (SELECT FROM base) FROM checks`
	events := make([]*store.Event, len(publications))
	for i := range publications {
		events[i] = &publications[i].Event
	}
	return newQuery(outcome.scanRow, query, slices.Concat(encodeNewDeliveries(publications), encodeVersions(expectedVersions), []any{
		mapColumn(events, func(e *store.Event) []byte { return e.Key[:] }),
		mapColumn(events, func(e *store.Event) string { return e.Tenant }),
		mapColumn(events, func(e *store.Event) string { return e.ID }),
		mapColumn(events, hasGeneratedID),
		mapColumn(events, func(e *store.Event) string { return e.Type }),
		mapColumn(events, func(e *store.Event) string { return e.Attributes }),
		mapColumn(events, func(e *store.Event) []byte { return codec.EncodeKeys(e.Missed) }),
		mapColumn(events, func(e *store.Event) []byte { return sqlstore.EnsureNonNil(e.Body) }),
	})...)
}

// countChunkEvents returns how many of the first publications one statement takes. That bounds its
// memory, and is far fewer than one value of @event_seq can number.
func countChunkEvents(publications []store.Publication) (eventCount int) {
	const maxChunkBytes = 1 << 20
	const bytesPerRow = 100
	for byteCount := 0; eventCount < len(publications) && byteCount < maxChunkBytes; eventCount++ {
		publication := &publications[eventCount]
		byteCount += len(publication.Event.Body) + len(publication.Event.Attributes) + bytesPerRow*(1+len(publication.Deliveries))
	}
	return eventCount
}
