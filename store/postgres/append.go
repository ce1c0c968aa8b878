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
	isLarge, lockTimeout := len(publications) >= minCopyEvents || countChunkEvents(publications) < len(publications), "10ms"
	if isLarge { // It is costly to repeat.
		lockTimeout = "100ms"
	}
	var outcome appendOutcome
	err := s.limits.callers.runWithPermit(ctx, func() error {
		return s.runTransaction(ctx, chooseLockTimeout(publications, lockTimeout), func(t *transaction) error {
			switch {
			case isLarge:
				return copyPublications(ctx, t, publications, expectedVersions)
			case isSingleAppend(publications, expectedVersions):
				t.buffered = append(t.buffered, buildSingleAppend(publications, expectedVersions, &outcome))
			default:
				t.buffered = append(t.buffered, buildBatchAppend(publications, newAppendChecks(publications, expectedVersions), &outcome))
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

// findReferencedKey returns the key of the other event whose generated id would be event.ID. The
// unique index lacks generated ids, so that key must be read.
func findReferencedKey(event *store.Event) (store.Key, bool) {
	if hasGeneratedID(event) {
		return store.Key{}, false
	}
	return ids.ParseGeneratedEventID(event.ID)
}

// appendOutcome is the row that an append yields. If a field is set, it stored nothing.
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
	deliveries, eventIndexes := make([]*store.Delivery, 0, len(publications)), make([]int64, 0, len(publications))
	for i := range publications {
		for j := range publications[i].Deliveries {
			deliveries, eventIndexes = append(deliveries, &publications[i].Deliveries[j]), append(eventIndexes, int64(i))
		}
	}
	return slices.Concat(encodeQueueRows(deliveries), []any{eventIndexes}, encodeWakeups(publications))
}

func isSingleAppend(publications []store.Publication, expectedVersions []store.TenantVersion) bool {
	return len(publications) == 1 && len(expectedVersions) <= 1
}

// buildSingleAppend returns a statement that raises no error for a conflict or a stale version, and
// so needs no savepoint. Unless findReferencedKey succeeds it reads only @tenants, which no
// SERIALIZABLE transaction writes, so it causes no serialization failure between unrelated events.
func buildSingleAppend(publications []store.Publication, expectedVersions []store.TenantVersion, outcome *appendOutcome) statement {
	const query = `WITH checks AS MATERIALIZED (
			SELECT $14::text IS NOT NULL AND $15::bigint <> coalesce((SELECT version FROM @tenants WHERE tenant = $14::text), 0) AS is_stale),
		base AS (INSERT INTO @events (` + eventColumns + `)
			SELECT ` + reserveSeqs + `, $17::bytea, $18::text, $19::text, $20::boolean, $21::text, $22::text, $23::bytea, $24::bytea FROM checks
			WHERE NOT is_stale AND ($16::bytea IS NULL OR (SELECT id_generated AND tenant = $18::text FROM @events WHERE event_key = $16::bytea) IS NOT TRUE)
			ON CONFLICT DO NOTHING RETURNING seq),` + insertDeliveries + `
		SELECT is_stale, NOT EXISTS (SELECT FROM base) FROM checks`
	event := &publications[0].Event
	var versionTenant, version, referencedKey any // NULL unless set
	if len(expectedVersions) > 0 {
		versionTenant, version = expectedVersions[0].Tenant, expectedVersions[0].Version
	}
	if key, ok := findReferencedKey(event); ok {
		referencedKey = key[:]
	}
	return newQuery(outcome.scanRow, query, append(encodeNewDeliveries(publications), versionTenant, version, referencedKey,
		event.Key[:], event.Tenant, event.ID, hasGeneratedID(event), event.Type, event.Attributes, codec.EncodeKeys(event.Missed), sqlstore.EnsureNonNil(event.Body))...)
}

// appendChecks are the values of checkArguments.
type appendChecks []any

func newAppendChecks(publications []store.Publication, expectedVersions []store.TenantVersion) appendChecks {
	referencedTenants, referencedKeys, referencedNames := []string{}, [][]byte{}, map[store.Name]bool{}
	for i := range publications {
		event := &publications[i].Event
		if key, ok := findReferencedKey(event); ok {
			referencedTenants, referencedKeys = append(referencedTenants, event.Tenant), append(referencedKeys, slices.Clone(key[:]))
			referencedNames[store.Name{Tenant: event.Tenant, ID: event.ID}] = true
		}
	}
	referencesOwnEvent := len(referencedNames) > 0 && slices.ContainsFunc(publications, func(p store.Publication) bool {
		return referencedNames[store.Name{Tenant: p.Event.Tenant, ID: p.Event.ID}] && hasGeneratedID(&p.Event)
	})
	return appendChecks{
		mapColumn(expectedVersions, func(v store.TenantVersion) string { return v.Tenant }),
		mapColumn(expectedVersions, func(v store.TenantVersion) int64 { return v.Version }),
		referencedTenants, referencedKeys, referencesOwnEvent,
	}
}

// checkColumns yields an appendOutcome from a row of arguments that holds an appendChecks.
const checkColumns = `
	EXISTS (SELECT FROM unnest(version_tenants, versions) v(tenant, version)
		WHERE v.version <> coalesce((SELECT version FROM @tenants WHERE tenant = v.tenant), 0)) AS is_stale,
	references_own_event OR EXISTS (SELECT FROM unnest(referenced_tenants, referenced_keys) r(tenant, event_key)
		WHERE (SELECT id_generated AND tenant = r.tenant FROM @events WHERE event_key = r.event_key)) AS is_conflict`

const checkArguments = ` arguments(version_tenants, versions, referenced_tenants, referenced_keys, references_own_event)`

// buildBatchAppend returns a statement that raises a unique violation for a duplicate key or id.
func buildBatchAppend(publications []store.Publication, checks appendChecks, outcome *appendOutcome) statement {
	const query = `WITH checks AS MATERIALIZED (
			SELECT ` + checkColumns + ` FROM (SELECT $14::text[], $15::bigint[], $16::text[], $17::bytea[], $18::boolean)` + checkArguments + `),
		base AS MATERIALIZED (SELECT ` + reserveSeqs + ` AS seq FROM checks WHERE NOT is_stale AND NOT is_conflict),
		events AS (INSERT INTO @events (` + eventColumns + `)
			SELECT base.seq + generate_series(0, cardinality($19::bytea[]) - 1), unnest($19::bytea[]), unnest($20::text[]), unnest($21::text[]),
				unnest($22::boolean[]), unnest($23::text[]), unnest($24::text[]), unnest($25::bytea[]), unnest($26::bytea[]) FROM base),` + insertDeliveries + `
		SELECT is_stale, is_conflict FROM checks`
	events := make([]*store.Event, len(publications))
	for i := range publications {
		events[i] = &publications[i].Event
	}
	return newQuery(outcome.scanRow, query, slices.Concat(encodeNewDeliveries(publications), checks, []any{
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
	const maxChunkBytes, bytesPerRow = 1 << 20, 100
	for byteCount := 0; eventCount < len(publications) && byteCount < maxChunkBytes; eventCount++ {
		publication := &publications[eventCount]
		byteCount += len(publication.Event.Body) + len(publication.Event.Attributes) + bytesPerRow*(1+len(publication.Deliveries))
	}
	return eventCount
}
