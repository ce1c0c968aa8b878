package sqlstore

import (
	"math"
	"strings"

	"github.com/hookretry/hookretry/store"
)

// partition is a set of deliveries that has an index in the order of a listing.
type partition int

const (
	queuedRows  partition = iota // all of @queue
	currentRows                  // those of queuedRows that are not stale
	staleRows
	succeededRows
	failedRows
)

// listPartitions returns the disjoint partitions that match status.
func listPartitions(status store.Status) []partition {
	switch status {
	case store.StatusPending:
		return []partition{currentRows}
	case store.StatusSucceeded:
		return []partition{succeededRows}
	case store.StatusFailed:
		return []partition{staleRows, failedRows}
	}
	return []partition{queuedRows, succeededRows, failedRows}
}

func (p partition) isFinished() bool { return p == succeededRows || p == failedRows }

func (p partition) getTable() string {
	if p.isFinished() {
		return "@history"
	}
	return "@queue"
}

func (p partition) getDeliveryColumns() string {
	if p.isFinished() {
		return HistoryAsDelivery
	}
	return QueueAsDelivery
}

// buildStatusCondition compares column, an expression of d.status, with the partition's status.
func (p partition) buildStatusCondition(column string) string {
	switch p {
	case succeededRows:
		return column + " = 1"
	case failedRows:
		return column + " = 2"
	default:
		return "true"
	}
}

func (p partition) buildSource() string {
	return " FROM " + p.getTable() + " d WHERE " + p.buildStatusCondition("d.status")
}

// queueByEpoch is SQLite's index of @queue that starts with endpoint_key and epoch.
const queueByEpoch = "@queue_by_due"

// getEndpointIndex returns the index that starts with endpoint_key. That of @history continues in key
// order. That of @queue continues in queue order, since every publish would pay for a second one.
func (p partition) getEndpointIndex() string {
	if p.isFinished() {
		return "@history_by_endpoint"
	}
	return queueByEpoch
}

// buildEndpointIndexOrder returns the order of one endpoint's rows in getEndpointIndex.
func (p partition) buildEndpointIndexOrder() string {
	if p.isFinished() {
		return " ORDER BY d.event_key"
	}
	return " ORDER BY d.epoch, d.due_at, d.seq"
}

// buildSourceByEndpoint returns the rows of p that belong to the endpoint whose key is the expression endpointKey.
func (b *builder) buildSourceByEndpoint(p partition, endpointKey string) string {
	return " FROM " + p.getTable() + " d" + b.buildIndexHint(p.getEndpointIndex()) + " WHERE " + p.buildStatusCondition("d.status") +
		" AND d.endpoint_key = " + endpointKey
}

// filterEpoch compares column with endpointEpoch, which is NULL if no delivery of the endpoint matches.
func (p partition) filterEpoch(column, endpointEpoch string) string {
	switch p {
	case currentRows:
		return " AND " + column + " >= " + endpointEpoch
	case staleRows:
		return " AND " + column + " < " + endpointEpoch
	default:
		return " AND " + endpointEpoch + " IS NOT NULL"
	}
}

func (b *builder) filterLiveEndpoint(tenant *string) string {
	return " AND " + disableIndex("e.id") + " IS NOT NULL" + b.filterTenant(disableIndex("e.tenant"), tenant)
}

// filterByEndpointRow matches the rows of p whose endpoint is live and in the query's tenant. A subquery
// leaves the planner no other join order.
func (b *builder) filterByEndpointRow(query store.DeliveryQuery, p partition) string {
	return p.filterEpoch(disableIndex("d.epoch"), "(SELECT e.epoch FROM @endpoints e WHERE e.endpoint_key = d.endpoint_key"+b.filterLiveEndpoint(query.Tenant)+")")
}

// filterResidual returns the conditions for which no path uses an index.
func (b *builder) filterResidual(query store.DeliveryQuery) (conditions string) {
	if query.After != nil {
		conditions = " AND (" + disableIndex("d.event_key") + ", d.endpoint_key + 0)" + b.buildCursorComparison(query)
	}
	if query.EventType != "" {
		conditions += " AND (SELECT ev.type FROM @events ev WHERE ev.event_key = d.event_key) = " + b.bindArgument(query.EventType)
	}
	return conditions
}

func (b *builder) buildCursorComparison(query store.DeliveryQuery) string {
	operator := " < ("
	if query.Ascending {
		operator = " > ("
	}
	return operator + b.bindArgument(query.After.Event[:]) + ", CAST(" + b.bindArgument(int64(query.After.Endpoint)) + " AS bigint))"
}

func (b *builder) filterEndpoint(column string, query store.DeliveryQuery) string {
	if query.Endpoint == 0 {
		return ""
	}
	return b.filterEqual(column, int64(query.Endpoint))
}

// narrowToCursor removes the events before query.After from the range.
func narrowToCursor(query store.DeliveryQuery) store.DeliveryQuery {
	switch after := query.After; {
	case after == nil:
	case query.Ascending && after.Event.Compare(query.From) > 0:
		query.From = after.Event
	case !query.Ascending && after.Event.Compare(query.To) < 0:
		query.To = after.Event.Next()
	}
	return query
}

// A path returns a query for the first query.Limit matches in a partition, as DeliveryColumns.
type path func(b *builder, query store.DeliveryQuery, p partition) string

func (b *builder) buildDeliveryOrder(query store.DeliveryQuery, eventKey string) string {
	return buildOrder(query.Ascending, eventKey, "d.endpoint_key") + b.buildLimit(query.Limit)
}

// buildUnion returns the first query.Limit rows of the queries that build returns for partitions.
func (b *builder) buildUnion(query store.DeliveryQuery, partitions []partition, build path) string {
	if len(partitions) == 1 {
		return build(b, query, partitions[0])
	}
	var queries []string
	for _, p := range partitions {
		queries = append(queries, "SELECT * FROM ("+build(b, query, p)+") d")
	}
	return "SELECT * FROM (" + strings.Join(queries, " UNION ALL ") + ") d" + b.buildDeliveryOrder(query, "d.event_key")
}

// buildTablePath scans the primary key, or the index of @history by endpoint if the query has one.
func (b *builder) buildTablePath(query store.DeliveryQuery, p partition) string {
	return "SELECT " + p.getDeliveryColumns() + b.buildTableSource(query, p) + b.buildDeliveryOrder(query, "d.event_key")
}

func (b *builder) buildTableSource(query store.DeliveryQuery, p partition) string {
	return b.buildTableRange(query, p) + b.filterEndpoint("d.endpoint_key + 0", query) + b.filterByEndpointRow(query, p) + b.filterResidual(query)
}

// buildTableRange starts the scan at the cursor itself if it can, since one event may have thousands of rows.
func (b *builder) buildTableRange(query store.DeliveryQuery, p partition) string {
	const key = " AND (d.event_key, d.endpoint_key)"
	switch after := query.After; {
	case query.Endpoint != 0 && query.From.Next() == query.To:
		return p.buildSource() + b.filterEqual("d.event_key", query.From[:]) + b.filterEndpoint("d.endpoint_key", query)
	case query.Endpoint != 0 && p.isFinished():
		return b.buildSourceByEndpoint(p, b.bindArgument(int64(query.Endpoint))) + b.filterRange("d.event_key", query.KeyRange)
	case after != nil && query.Ascending && after.Event == query.From:
		return p.buildSource() + key + b.buildCursorComparison(query) + " AND d.event_key < " + b.bindArgument(query.To[:])
	case after != nil && !query.Ascending && after.Event.Next() == query.To:
		return p.buildSource() + key + b.buildCursorComparison(query) + " AND d.event_key >= " + b.bindArgument(query.From[:])
	}
	return p.buildSource() + b.filterRange("d.event_key", query.KeyRange)
}

// buildImportedPath sorts the rows that have query.ImportedID.
func (b *builder) buildImportedPath(query store.DeliveryQuery, p partition) string {
	return "SELECT " + p.getDeliveryColumns() + b.buildImportedSource(query, p) + b.buildDeliveryOrder(query, disableIndex("d.event_key"))
}

func (b *builder) buildImportedSource(query store.DeliveryQuery, p partition) string {
	source := " FROM " + p.getTable() + " d" + b.buildIndexHint(p.getTable()+"_by_imported_id") + " WHERE " + p.buildStatusCondition("d.status + 0") +
		b.filterEqual("d.imported_id", query.ImportedID) + b.filterRange(disableIndex("d.event_key"), query.KeyRange) + b.filterEndpoint("d.endpoint_key + 0", query)
	if query.EventID != "" {
		source += " AND (SELECT ev.id FROM @events ev WHERE ev.event_key = d.event_key) = " + b.bindArgument(query.EventID)
	}
	return source + b.filterByEndpointRow(query, p) + b.filterResidual(query)
}

// buildEventPath probes the primary key for each event that has the query's tenant, id and range.
func (b *builder) buildEventPath(query store.DeliveryQuery, p partition) string {
	events := b.buildEventPage("ev.event_key", store.EventQuery{
		KeyRange: store.KeyRange{Tenant: query.Tenant, From: query.From, To: query.To, Limit: math.MaxInt32},
		ID:       query.EventID, Type: query.EventType, Ascending: query.Ascending,
	})
	return b.buildRowsOfEvents(p.getDeliveryColumns(), events, query, p,
		b.filterEndpoint("d.endpoint_key", query)+b.filterByEndpointRow(query, p)+b.filterResidual(query))
}

// buildRowsOfEvents returns columns of the first query.Limit rows of p that match conditions, for the
// keys that the query events yields in order. It reads at most that many matches of any one event.
func (b *builder) buildRowsOfEvents(columns, events string, query store.DeliveryQuery, p partition, conditions string) string {
	if b.dialect == SQLite {
		return "SELECT " + columns + p.buildSource() + " AND d.event_key IN (" + events + ")" + conditions + b.buildDeliveryOrder(query, "d.event_key")
	}
	return "SELECT " + columns + " FROM (" + events + ") listed CROSS JOIN LATERAL (SELECT *" + p.buildSource() + " AND d.event_key BETWEEN listed.event_key AND listed.event_key" + conditions +
		buildOrder(query.Ascending, "d.event_key", "d.endpoint_key") + b.buildLimit(query.Limit) + ") d" + b.buildDeliveryOrder(query, "listed.event_key")
}

// endpointIndex is an index of @endpoints with a range that has every endpoint that a query can match.
type endpointIndex int

const (
	scopeIndex        endpointIndex = iota // the query's endpoint, or else its tenant's, or else all
	nonzeroEpochIndex                      // only for staleRows
)

func (b *builder) buildEndpointRange(query store.DeliveryQuery, index endpointIndex) string {
	switch {
	case query.Endpoint != 0:
		return " FROM @endpoints e WHERE e.endpoint_key = " + b.bindArgument(int64(query.Endpoint))
	case index == nonzeroEpochIndex:
		return " FROM @endpoints e" + b.buildIndexHint("@endpoints_nonzero_epoch") + " WHERE e.epoch > 0"
	}
	return b.buildTenantSource("@endpoints", "e", query.Tenant)
}

// buildMergePath merges the endpoints' ranges of @history's index by endpoint. It first reads one match of
// each, since only the query.Limit endpoints whose first matches come first can have a row in the page.
func (b *builder) buildMergePath(query store.DeliveryQuery, p partition, index endpointIndex) string {
	matches := b.buildSourceByEndpoint(p, "e.endpoint_key") + b.filterRange("d.event_key", query.KeyRange) +
		p.filterEpoch(disableIndex("d.epoch"), "e.epoch") + b.filterResidual(query) + buildOrder(query.Ascending, "d.event_key")
	endpoints := "SELECT e.endpoint_key, e.epoch" + b.buildEndpointRange(query, index) + b.filterLiveEndpoint(query.Tenant)
	if query.Endpoint == 0 {
		endpoints += buildOrder(query.Ascending, "(SELECT d.event_key"+matches+" LIMIT 1)") + " NULLS LAST," +
			strings.TrimPrefix(buildOrder(query.Ascending, "e.endpoint_key"), " ORDER BY") + b.buildLimit(query.Limit)
	}
	matches += b.buildLimit(query.Limit)
	join := " CROSS JOIN LATERAL (SELECT *" + matches + ") d"
	if b.dialect == SQLite {
		join = b.buildJoin(p.getTable(), "d", b.buildIndexHint(p.getEndpointIndex()),
			p.buildStatusCondition("d.status")+" AND d.endpoint_key = e.endpoint_key AND d.event_key IN (SELECT d.event_key"+matches+")")
	}
	return "SELECT " + p.getDeliveryColumns() + " FROM (" + endpoints + ") e" + join + b.buildDeliveryOrder(query, disableIndex("d.event_key"))
}

// buildEndpointRows returns the source of all rows of p that belong to the query's endpoints and
// match conditions, in no order.
func (b *builder) buildEndpointRows(query store.DeliveryQuery, p partition, index endpointIndex, conditions string) string {
	return " FROM (SELECT e.endpoint_key, e.epoch" + b.buildEndpointRange(query, index) + b.filterLiveEndpoint(query.Tenant) + ") e" +
		b.buildJoin(p.getTable(), "d", b.buildIndexHint(p.getEndpointIndex()), p.buildStatusCondition("d.status")+" AND d.endpoint_key = e.endpoint_key"+p.filterEpoch("d.epoch", "e.epoch")+conditions)
}

func (b *builder) buildEndpointMatches(query store.DeliveryQuery, p partition, index endpointIndex) string {
	eventKey := "d.event_key"
	if !p.isFinished() {
		eventKey = disableIndex(eventKey)
	}
	return b.buildEndpointRows(query, p, index, b.filterRange(eventKey, query.KeyRange)+b.filterResidual(query))
}

// buildSortPath sorts all of the matches of the query's endpoints.
func (b *builder) buildSortPath(query store.DeliveryQuery, p partition, index endpointIndex) string {
	return "SELECT " + p.getDeliveryColumns() + b.buildEndpointMatches(query, p, index) + b.buildDeliveryOrder(query, disableIndex("d.event_key"))
}

// buildCountSource returns the source of all matches in p.
func (b *builder) buildCountSource(query store.DeliveryQuery, p partition) string {
	switch query = narrowToCursor(query); {
	case query.ImportedID != "":
		return b.buildImportedSource(query, p)
	case query.EventID != "":
		query.Limit = math.MaxInt32
		return " FROM (" + b.buildEventPath(query, p) + ") d"
	case query.Tenant == nil && p == staleRows:
		return b.buildEndpointMatches(query, p, nonzeroEpochIndex)
	case query.Tenant == nil && query.Endpoint == 0:
		return b.buildTableSource(query, p)
	}
	return b.buildEndpointMatches(query, p, scopeIndex)
}
