package sqlitedb

import (
	"fmt"
	"strings"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// requiredSchemaObjects are the tables and indexes of the latest schema version, without their prefix.
const requiredSchemaObjects = `schema tenants attempts
	endpoints endpoints_by_id endpoints_by_tenant endpoints_disabled endpoints_nonzero_epoch
	endpoints_failing endpoints_failing_by_tenant endpoints_paused journal journal_by_tenant sending_pauses
	subscriptions subscriptions_by_endpoint endpoint_wakeups endpoint_wakeups_by_time
	events events_by_key events_by_id events_by_tenant
	queue queue_by_due queue_by_imported_id history history_by_endpoint history_by_imported_id
	audit audit_by_tenant audit_by_endpoint audit_pending_hooks`

func newIncompleteRestoreError(finding string) error {
	return fmt.Errorf("%s; the database was restored incompletely or edited, so restore all hookretry_ tables and indexes from one backup", finding)
}

// listSchemaObjects returns the names of our tables and indexes, without their prefix.
func (c *session) listSchemaObjects() (map[string]bool, error) {
	names := map[string]bool{}
	const query = `SELECT substr(name, length('@') + 1) FROM sqlite_schema WHERE name GLOB '@*' AND type IN ('table', 'index')`
	return names, c.query(query, nil, func(row sqlstore.Row) error {
		var name string
		err := row.Scan(&name)
		names[name] = true
		return err
	})
}

// requireCompleteDatabase returns an error if a table or an index is missing, or if the rows at the
// ends of an index refer to missing rows. Its cost does not depend on the size of the database.
func (c *session) requireCompleteDatabase() error {
	names, err := c.listSchemaObjects()
	if err != nil {
		return err
	}
	var missing []string
	for name := range strings.FieldsSeq(requiredSchemaObjects) {
		if !names[name] {
			missing = append(missing, expandSQL("@"+name))
		}
	}
	if len(missing) > 0 {
		return newIncompleteRestoreError("it lacks " + strings.Join(missing, ", "))
	}
	// A new endpoint would get such a key, and with it another endpoint's subscriptions and deliveries.
	const unassignedKey = `WITH highest (name, endpoint_key) AS (
			SELECT '@subscriptions', max(endpoint_key) FROM @subscriptions UNION ALL SELECT '@endpoint_wakeups', max(endpoint_key) FROM @endpoint_wakeups
			UNION ALL SELECT '@queue', max(endpoint_key) FROM @queue UNION ALL SELECT '@history', max(endpoint_key) FROM @history)
		SELECT name || ' refers to endpoint_key ' || endpoint_key || ', which is not in @endpoints' FROM highest
		WHERE endpoint_key > (SELECT coalesce(max(endpoint_key), 0) FROM @endpoints)
			AND endpoint_key > (SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = '@endpoints')`
	const missingEvent = `SELECT '@queue refers to event_key ' || hex(q.event_key) || ', which is not in @events'
		FROM (SELECT * FROM (SELECT event_key, endpoint_key FROM @queue ORDER BY event_key LIMIT 1)
			UNION ALL SELECT * FROM (SELECT event_key, endpoint_key FROM @queue ORDER BY event_key DESC LIMIT 1)) q
		CROSS JOIN @endpoints e WHERE e.endpoint_key = q.endpoint_key AND e.id IS NOT NULL
			AND NOT EXISTS (SELECT 1 FROM @events WHERE event_key = q.event_key)`
	var finding string
	if err := c.scan(unassignedKey+" UNION ALL "+missingEvent+" LIMIT 1", nil, &finding); err != nil || finding == "" {
		return err
	}
	return newIncompleteRestoreError(finding)
}
