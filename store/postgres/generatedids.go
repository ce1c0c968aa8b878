package postgres

import (
	"context"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
)

// rejectGeneratedIDs returns ErrConflict if the id of one of publications is one that was generated for
// another event of its tenant. The unique index lacks generated ids, so it goes by the key that the id encodes.
//
// A read would miss an event whose transaction is still open, and would lock index pages under SERIALIZABLE.
// So it inserts each key, which waits for such a transaction, and rolls that back. The row has the event's
// own tenant, id and type, so that it meets the application's constraints on them.
func rejectGeneratedIDs(ctx context.Context, execute executor, publications []store.Publication) error {
	const probe = `WITH named (event_key, tenant, id, type) AS (SELECT * FROM unnest($1::bytea[], $2::text[], $3::text[], $4::text[])),
		probed AS (INSERT INTO @events AS ev (` + eventColumns + `)
			SELECT DISTINCT ON (event_key) -1, event_key, tenant, id, true, type, '', ''::bytea, ''::bytea FROM named ORDER BY event_key
			ON CONFLICT (event_key) DO UPDATE SET seq = ev.seq WHERE ev.id_generated AND (ev.event_key, ev.tenant) IN (SELECT event_key, tenant FROM named)
			RETURNING seq)
		SELECT count(*) > 0 FROM probed WHERE seq >= 0`
	var keys []store.Key
	var tenants, eventIDs, eventTypes []string
	names := map[store.Name]bool{}
	for i := range publications {
		event := &publications[i].Event
		if hasGeneratedID(event) {
			continue
		}
		if key, ok := ids.ParseGeneratedEventID(event.ID); ok {
			keys = append(keys, key)
			tenants = append(tenants, event.Tenant)
			eventIDs = append(eventIDs, event.ID)
			eventTypes = append(eventTypes, event.Type)
			names[store.Name{Tenant: event.Tenant, ID: event.ID}] = true
		}
	}
	if len(keys) == 0 {
		return nil
	}
	for i := range publications {
		if event := &publications[i].Event; hasGeneratedID(event) && names[store.Name{Tenant: event.Tenant, ID: event.ID}] {
			return store.ErrConflict
		}
	}
	var isConflict bool
	err := execute(ctx, statement{sql: createSavepoint}, newQuery(scanInto(&isConflict), probe, encodeEventKeys(keys), tenants, eventIDs, eventTypes),
		statement{sql: rollBackToSavepoint}, statement{sql: releaseSavepoint})
	if err == nil && isConflict {
		return store.ErrConflict
	}
	return err
}
