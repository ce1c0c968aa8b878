package postgres

import (
	"context"
	"slices"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// Lookup implements store.Outbox.
func (s *Store) Lookup(ctx context.Context, query store.LookupQuery) (store.LookupResult, error) {
	var result store.LookupResult
	var readOnly bool
	statements := slices.Concat([]statement{{sql: useGenericPlans}, newQuery(scanInto(&readOnly), `SELECT `+isReadOnly)},
		s.buildSubscriberQueries(&query, &result), buildEventQueries(query.Events, &result))
	err := runWithPermit(ctx, s.limits.callers, func() error { return s.sendPipeline(ctx, s.cfg.Pool, statements...) })
	if readOnly {
		return store.LookupResult{}, s.resetPoolIfReadOnly(errReadOnly)
	}
	return result, err
}

// buildSubscriberQueries returns the statements that fill in the Versions, Subscribers and Endpoints
// of result. Here and below, OFFSET 0 restricts a join to one index lookup for each outer row.
func (s *Store) buildSubscriberQueries(query *store.LookupQuery, result *store.LookupResult) (statements []statement) {
	result.Subscribers = make([][]store.Subscriber, len(query.Topics))
	result.Versions = map[string]int64{}
	topicTenants := mapColumn(query.Topics, func(topic store.Topic) string { return topic.Tenant })
	endpointTenants, endpointIDs := encodeNames(query.Endpoints)
	tenants := slices.Concat(topicTenants, endpointTenants)
	slices.Sort(tenants)
	if len(tenants) > 0 {
		// The application's transaction can have another role than New checked, and policies can change.
		statements = append(statements, s.buildRowSecurityCheck(), newQuery(func(row sqlstore.Row) error {
			var version store.TenantVersion
			err := row.Scan(&version.Tenant, &version.Version)
			result.Versions[version.Tenant] = version.Version
			return err
		}, `SELECT t.tenant, coalesce((SELECT version FROM @tenants WHERE tenant = t.tenant), 0) FROM unnest($1::text[]) t(tenant)`, slices.Compact(tenants)))
	}
	if len(query.Topics) > 0 {
		var topicOrdinal int64
		statements = append(statements, newQuery(func(row sqlstore.Row) error {
			subscriber, err := sqlstore.ScanSubscriber(row, &topicOrdinal)
			if err == nil {
				result.Subscribers[topicOrdinal-1] = append(result.Subscribers[topicOrdinal-1], subscriber)
			}
			return err
		}, `SELECT `+sqlstore.SubscriberColumns+`, t.ordinal FROM unnest($1::text[], $2::text[]) WITH ORDINALITY t(tenant, type, ordinal),
			LATERAL (SELECT endpoint_key FROM @subscriptions WHERE tenant = t.tenant AND type = t.type OFFSET 0) s,
			LATERAL (SELECT * FROM @endpoints WHERE endpoint_key = s.endpoint_key OFFSET 0) e`,
			topicTenants, mapColumn(query.Topics, func(topic store.Topic) string { return topic.Type })))
	}
	if len(query.Endpoints) > 0 {
		scanSubscriber := func(row sqlstore.Row) (store.Subscriber, error) { return sqlstore.ScanSubscriber(row) }
		statements = append(statements, newQuery(sqlstore.AppendRowsTo(&result.Endpoints, scanSubscriber),
			`SELECT `+sqlstore.SubscriberColumns+` FROM unnest($1::text[], $2::text[]) n(tenant, id),
			LATERAL (SELECT * FROM @endpoints WHERE id = n.id AND tenant || '' = n.tenant OFFSET 0) e`, endpointTenants, endpointIDs))
	}
	return statements
}

func encodeNames(names []store.Name) (tenants, nameIDs []string) {
	return mapColumn(names, func(name store.Name) string { return name.Tenant }), mapColumn(names, func(name store.Name) string { return name.ID })
}

// buildEventQueries returns the statements that fill in the Events and Deliveries of result.
func buildEventQueries(names []store.Name, result *store.LookupResult) []statement {
	if len(names) == 0 {
		return nil
	}
	// The concatenation keeps the planner from choosing the index of tenants.
	const events = ` FROM unnest($1::text[], $2::text[], $3::bytea[]) n(tenant, id, generated_key), LATERAL (
		SELECT * FROM @events WHERE id = n.id AND NOT id_generated AND tenant || '' = n.tenant UNION ALL
		SELECT * FROM @events WHERE n.generated_key <> '' AND event_key = n.generated_key AND id_generated AND tenant || '' = n.tenant OFFSET 0) ev`
	const deliveries = `SELECT ` + sqlstore.DeliveryColumns + sqlstore.LoggedColumns + events + `, LATERAL (
			(SELECT ` + sqlstore.QueueAsDelivery + ` FROM @queue d WHERE event_key = ev.event_key ORDER BY event_key, endpoint_key) UNION ALL
			SELECT d.* FROM (VALUES (1), (2)) s(status),
				LATERAL (SELECT ` + sqlstore.HistoryAsDelivery + ` FROM @history d WHERE status = s.status AND event_key = ev.event_key OFFSET 0) d OFFSET 0) d,
		LATERAL (SELECT id, epoch FROM @endpoints WHERE endpoint_key = d.endpoint_key OFFSET 0) e WHERE e.id IS NOT NULL`
	tenants, eventIDs := encodeNames(names)
	generatedKeys := mapColumn(names, func(name store.Name) []byte {
		if key, ok := ids.ParseGeneratedEventID(name.ID); ok {
			return key[:]
		}
		return []byte{}
	})
	// An event that commits between the two statements is left out, with its deliveries.
	isFound := map[store.Key]bool{}
	scanner := sqlstore.NewDeliveryScanner()
	return []statement{
		newQuery(func(row sqlstore.Row) error {
			event, err := sqlstore.ScanEvent(row)
			result.Events = append(result.Events, event)
			isFound[event.Key] = true
			return err
		}, `SELECT `+sqlstore.EventColumns+events, tenants, eventIDs, generatedKeys),
		newQuery(func(row sqlstore.Row) error {
			delivery, err := scanner.ScanLogged(row)
			if isFound[delivery.Key.Event] {
				result.Deliveries = append(result.Deliveries, delivery)
			}
			return err
		}, deliveries, tenants, eventIDs, generatedKeys),
	}
}
