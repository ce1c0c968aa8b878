package sqlstore

import (
	"context"

	"github.com/hookretry/hookretry/store"
)

// maxPurgedQueues bounds the endpoints whose deliveries one commit removes, since each takes five statements.
const maxPurgedQueues = 32

// PurgeTenant implements store.History. It removes endpoints first, under their locks, so that no
// Update can write a delivery of an event that is gone.
func (h History) PurgeTenant(ctx context.Context, tenant string, maxRows int) (done bool, err error) {
	scope := store.KeyRange{Tenant: &tenant, To: store.MaxKey(), Limit: max(maxRows, 1)}
	err = h.runRemover(ctx, scope.Limit, func(r *remover) error {
		// These are read before the test for a live endpoint, so they have no record of one that is added meanwhile.
		b := r.newBuilder()
		text := b.buildEventPage("ev.event_key", store.EventQuery{KeyRange: scope, Ascending: true})
		eventKeys, err := queryKeys(ctx, r.tx, text, b.args)
		if err != nil {
			return err
		}
		logKeys := map[logTable][]store.Key{auditLog: nil, journalLog: nil}
		for table := range logKeys {
			if logKeys[table], err = r.listLogKeys(ctx, table, scope); err != nil {
				return err
			}
		}
		var version int64
		var hasLiveEndpoint bool
		b = r.newBuilder()
		text = "SELECT coalesce((SELECT version FROM @tenants WHERE tenant = " + b.bindArgument(tenant) + "), 0), (SELECT 1" +
			b.buildEndpointSource(store.EndpointQuery{Tenant: &tenant}) + " ORDER BY e.endpoint_key DESC LIMIT 1) IS NOT NULL"
		if err := queryRow(ctx, r.tx, text, b.args, &version, &hasLiveEndpoint); err != nil {
			return err
		}
		if hasLiveEndpoint {
			return store.ErrConflict
		}
		for _, table := range []logTable{auditLog, journalLog} {
			if _, err := r.removeLogEntries(ctx, table, logKeys[table]); err != nil {
				return err
			}
		}
		if allRemoved, err := r.removeEndpoints(ctx, tenant); err != nil || !allRemoved {
			return err
		}
		events, err := r.lockEvents(ctx, eventKeys)
		if err != nil {
			return err
		}
		deliveries, err := r.listEventWeights(ctx, events)
		if err != nil {
			return err
		}
		eventCount, _, err := r.removeEvents(ctx, events, deliveries)
		if err != nil || eventCount < len(eventKeys) || len(eventKeys) == scope.Limit {
			return err
		}
		// Entries remain if there were more than scope.Limit, or if an Update that held an endpoint's lock has added one.
		for table := range logKeys {
			if remaining, err := r.listLogKeys(ctx, table, scope); err != nil || len(remaining) > 0 {
				return err
			}
		}
		rowCount, err := r.tx.Exec(ctx, "DELETE FROM @tenants WHERE tenant = $1 AND version = $2", tenant, version)
		done = rowCount == 1 || version == 0
		return err
	})
	return done && err == nil, err
}

// removeEndpoints removes a tenant's deleted endpoints in key order, and reports whether none is left
// and some of the budget is.
func (r *remover) removeEndpoints(ctx context.Context, tenant string) (allRemoved bool, err error) {
	buildSource := func(b *builder) string {
		return b.buildTenantSource("@endpoints", "e", &tenant) + " AND " + disableIndex("e.id") + " IS NULL"
	}
	b := r.newBuilder()
	text := "SELECT e.endpoint_key" + buildSource(b) + " ORDER BY e.endpoint_key" + b.buildLimit(r.remainingRows) + b.buildLock("FOR UPDATE")
	locked, err := queryRows(ctx, r.tx, text, b.args, scanEndpointKey)
	if len(locked) == 0 {
		return err == nil, err
	}
	b = r.newBuilder()
	text = "SELECT e.endpoint_key" + buildSource(b) + " AND e.endpoint_key <= " + b.bindArgument(locked[len(locked)-1]) +
		" AND " + b.buildHasDeliveries() + " ORDER BY e.endpoint_key"
	nonEmpty, err := queryRows(ctx, r.tx, text, b.args, scanEndpointKey)
	if err != nil {
		return false, err
	}
	removedCount := 0
	for purgedCount := 0; removedCount < len(locked) && purgedCount < maxPurgedQueues && r.remainingRows > 0; removedCount++ {
		if purgedCount < len(nonEmpty) && nonEmpty[purgedCount] == locked[removedCount] {
			if _, err := r.removeDeliveries(ctx, locked[removedCount]); err != nil {
				return false, err
			}
			if purgedCount++; r.remainingRows <= 0 {
				break
			}
		}
		r.remainingRows--
	}
	if removedCount == 0 {
		return false, nil
	}
	err = r.removeEndpointRows(ctx, locked[:removedCount])
	return removedCount == len(locked) && r.remainingRows > 0, err
}

// PurgeEndpoint implements store.Tx.Purge, in a transaction that has locked endpoint.
func PurgeEndpoint(ctx context.Context, tx Querier, dialect Dialect, endpoint store.EndpointKey, maxRows int) (deliveryCount int, err error) {
	r := remover{tx: tx, dialect: dialect, remainingRows: max(maxRows, 1)}
	return r.removeDeliveries(ctx, int64(endpoint))
}

// removeDeliveries removes a locked endpoint's deliveries. None is left if some of the budget is.
func (r *remover) removeDeliveries(ctx context.Context, endpointKey int64) (deliveryCount int, err error) {
	deliveries, err := r.listWeights(ctx, func(b *builder, columns string, query store.DeliveryQuery, p partition) string {
		return "SELECT " + columns + b.buildSourceByEndpoint(p, b.bindArgument(endpointKey)) + p.buildEndpointIndexOrder() + b.buildLimit(query.Limit)
	})
	if len(deliveries) == 0 {
		return 0, err
	}
	var eventKeys []store.Key
	for i := 0; i < len(deliveries) && r.remainingRows > 0; i++ {
		eventKeys, r.remainingRows = append(eventKeys, deliveries[i].key.Event), r.remainingRows-deliveries[i].rowCount
	}
	return len(eventKeys), r.deleteRowsOfEvents(ctx, listDeliveryTables(), eventKeys, func(b *builder) string {
		if b.dialect == SQLite {
			return " AND endpoint_key = " + b.bindArgument(endpointKey)
		}
		// An index that starts with endpoint_key cannot serve this, and would be scanned for each event.
		key := "(k.listed_key, CAST(" + b.bindArgument(endpointKey) + " AS bigint))"
		return " AND (event_key, endpoint_key) BETWEEN " + key + " AND " + key
	})
}
