package sqlstore

import (
	"context"
	"slices"
	"strings"

	"github.com/hookretry/hookretry/store"
)

// Deliveries have no index by tenant or by staleness, nor @queue one by endpoint in key order, which
// every write would pay for. Statistics cannot predict where the matches of a page are. So a search alternates between a bounded scan in key order
// and a test of whether the query has few endpoints, and raises the bound until one of them ends it.
// Its cost is within a constant factor of the cheaper of the two.
const (
	// minScanRows is the least bound of the first scan, which is otherwise twice the page size.
	minScanRows = 64
	// scanGrowthFactor multiplies the bound after each round.
	scanGrowthFactor = 4
	// probesPerScanRow is the number of endpoints, or of rows to sort, that cost as much as a row of a scan.
	probesPerScanRow = 8
)

// ListDeliveries implements store.History.
func (h History) ListDeliveries(ctx context.Context, query store.DeliveryQuery) ([]store.LoggedDelivery, error) {
	query = narrowToCursor(query)
	partitions := listPartitions(query.Status)
	switch {
	case query.ImportedID != "":
		return h.readPage(ctx, query, partitions, (*builder).buildImportedPath)
	case query.EventID != "":
		return h.readPage(ctx, query, partitions, (*builder).buildEventPath)
	case query.From.Next() == query.To:
		return h.readPage(ctx, query, partitions, (*builder).buildTablePath)
	case query.Status != store.StatusFailed:
		return h.searchPage(ctx, query, partitions)
	}
	// The two partitions have different cheapest paths. A delivery that is swept between the searches
	// is in both results, and the stable sort keeps the later one.
	stale, err := h.searchPage(ctx, query, []partition{staleRows})
	if err != nil {
		return nil, err
	}
	failed, err := h.searchPage(ctx, query, []partition{failedRows})
	if err != nil {
		return nil, err
	}
	page := slices.CompactFunc(sortPage(append(failed, stale...), query.Ascending), func(a, b store.LoggedDelivery) bool { return a.Key == b.Key })
	return page[:min(len(page), query.Limit)], nil
}

func sortPage(page []store.LoggedDelivery, ascending bool) []store.LoggedDelivery {
	slices.SortStableFunc(page, func(a, b store.LoggedDelivery) int {
		if ascending {
			return a.Key.Compare(b.Key)
		}
		return b.Key.Compare(a.Key)
	})
	return page
}

// readPage reads all partitions in one statement, so that a delivery that moves between them appears once.
func (h History) readPage(ctx context.Context, query store.DeliveryQuery, partitions []partition, build path) ([]store.LoggedDelivery, error) {
	b := h.newBuilder()
	text := "SELECT " + DeliveryColumns + LoggedColumns + " FROM (" + b.buildUnion(query, partitions, build) + ") d" +
		b.buildJoin("@events", "ev", "", "ev.event_key = d.event_key") + b.buildJoin("@endpoints", "e", "", "e.endpoint_key = d.endpoint_key")
	page, err := queryRows(ctx, h.db, text, b.args, NewDeliveryScanner().ScanLogged)
	return sortPage(page, query.Ascending), err
}

func (h History) searchPage(ctx context.Context, query store.DeliveryQuery, partitions []partition) (page []store.LoggedDelivery, err error) {
	// One endpoint usually has few rows in @queue, and stale rows are rare, so these need no scan first.
	skipScan := query.Endpoint != 0 || partitions[0] == staleRows
	for scanRows := max(2*query.Limit, minScanRows); ; scanRows, skipScan = scanRows*scanGrowthFactor, false {
		if !skipScan {
			scanned, build, err := h.planScan(ctx, query, partitions, scanRows)
			if err != nil {
				return nil, err
			}
			rows, err := h.readPage(ctx, scanned, partitions, build)
			if err != nil {
				return nil, err
			}
			if page = append(page, rows...); len(rows) == query.Limit || scanned.KeyRange == query.KeyRange {
				return page, nil
			}
			if query.Limit -= len(rows); query.Ascending {
				query.From = scanned.To
			} else {
				query.To = scanned.From
			}
		}
		build, ok, err := h.planByEndpoint(ctx, query, partitions[0], scanRows*probesPerScanRow)
		if err != nil {
			return nil, err
		}
		if ok {
			rows, err := h.readPage(ctx, query, partitions, build)
			return append(page, rows...), err
		}
	}
}

// planScan returns the start of the query's range that has about scanRows rows of each partition, or
// scanRows events of its tenant, whichever is longer, and the path that reads it.
func (h History) planScan(ctx context.Context, query store.DeliveryQuery, partitions []partition, scanRows int) (store.DeliveryQuery, path, error) {
	b := h.newBuilder()
	var subqueries []string
	offset := " LIMIT 1 OFFSET " + b.bindArgument(scanRows)
	for _, p := range partitions {
		subqueries = append(subqueries, "SELECT d.event_key"+b.buildTableRange(query, p)+buildOrder(query.Ascending, "d.event_key")+offset)
	}
	hasEventPath := query.Tenant != nil && query.Endpoint == 0
	if hasEventPath {
		subqueries = append(subqueries, "SELECT ev.event_key"+b.buildEventSource(store.EventQuery{KeyRange: query.KeyRange, Type: query.EventType})+buildOrder(query.Ascending, "ev.event_key")+offset)
	}
	lastKeys, destinations := make([][]byte, len(subqueries)), make([]any, len(subqueries))
	for i := range lastKeys {
		destinations[i] = &lastKeys[i]
	}
	if err := queryRow(ctx, h.db, "SELECT ("+strings.Join(subqueries, "), (")+")", b.args, destinations...); err != nil {
		return query, nil, err
	}
	byTable, err := truncateRange(query, lastKeys[:len(partitions)])
	if err != nil || !hasEventPath {
		return byTable, (*builder).buildTablePath, err
	}
	byEvent, err := truncateRange(query, lastKeys[len(partitions):])
	// The last event in byTable can be another tenant's, with any number of rows.
	if byTable.KeyRange != query.KeyRange && byEvent.From.Compare(byTable.From) <= 0 && byEvent.To.Compare(byTable.To) >= 0 {
		return byEvent, (*builder).buildEventPath, err
	}
	return byTable, (*builder).buildTablePath, err
}

// truncateRange ends the query's range after the first of lastKeys in its order. A NULL is no bound.
func truncateRange(query store.DeliveryQuery, lastKeys [][]byte) (store.DeliveryQuery, error) {
	for _, column := range lastKeys {
		if len(column) == 0 {
			continue
		}
		var key store.Key
		switch err := DecodeKey(&key, column); {
		case err != nil:
			return query, err
		case query.Ascending && key.Compare(query.To) < 0:
			query.To = key.Next()
		case !query.Ascending && key.Compare(query.From) > 0:
			query.From = key
		}
	}
	return query, nil
}

// planByEndpoint returns a path through the query's endpoints, if there is one that examines fewer
// than maxRows endpoints and fewer than maxRows rows that are not in the page.
func (h History) planByEndpoint(ctx context.Context, query store.DeliveryQuery, p partition, maxRows int) (build path, ok bool, err error) {
	hasFewRows := func(buildSource func(*builder) string) (few bool) {
		if b := h.newBuilder(); err == nil {
			text := "SELECT NOT EXISTS (SELECT 1" + buildSource(b) + " LIMIT 1 OFFSET " + b.bindArgument(maxRows) + ")"
			err = queryRow(ctx, h.db, text, b.args, &few)
		}
		return few
	}
	index := scopeIndex
	switch {
	case query.Endpoint != 0:
	case p == staleRows && hasFewRows(func(b *builder) string { return b.buildEndpointRange(query, nonzeroEpochIndex) }):
		index = nonzeroEpochIndex
	case !hasFewRows(func(b *builder) string { return b.buildEndpointRange(query, scopeIndex) }):
		return nil, false, err
	}
	if !p.isFinished() && !hasFewRows(func(b *builder) string { return b.buildEndpointRows(query, p, index, "") }) {
		return nil, false, err
	}
	return func(b *builder, query store.DeliveryQuery, p partition) string {
		if p.isFinished() {
			return b.buildMergePath(query, p, index)
		}
		return b.buildSortPath(query, p, index)
	}, true, err
}
