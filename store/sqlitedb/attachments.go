package sqlitedb

import (
	"fmt"
	"strings"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// attachedToVersion1 describes each object of the application's that the migration from version 1 would
// drop or break, since that replaces four tables. A foreign key survives if its parent key does.
const attachedToVersion1 = `WITH replaced (name, column_count) AS (VALUES ('@endpoints', 11), ('@wakes', 2), ('@events', 7), ('@deliveries', 9))
    SELECT DISTINCT 'the ' || s.type || ' ' || s.name AS description FROM sqlite_schema s JOIN replaced r
    WHERE (s.type = 'index' AND s.tbl_name = r.name COLLATE NOCASE AND s.sql IS NOT NULL
        OR s.type IN ('trigger', 'view') AND lower(s.sql) || ' ' GLOB '*[^a-z0-9_]' || r.name || '[^a-z0-9_]*')
    AND s.name NOT IN ('@endpoints_by_tenant', '@endpoints_off', '@endpoints_ever_off', '@wakes_by_time', '@events_by_tenant', '@queue',
        '@deliveries_by_endpoint', '@deliveries_by_tenant', '@failed', '@failed_by_endpoint', '@failed_by_tenant')
    UNION SELECT 'the column ' || r.name || '.' || c.name FROM replaced r JOIN pragma_table_xinfo(r.name) c WHERE c.cid >= r.column_count
    UNION SELECT 'the foreign key from ' || k.child || ' to ' || k.parent FROM (` + listForeignKeys + `) k JOIN replaced r ON r.name = k.parent
    WHERE k.parent || '.' || k.parent_column NOT IN ('@endpoints.', '@endpoints.id', '@events.', '@events.seq')`

const listForeignKeys = `SELECT s.name AS child, lower(k."table") AS parent, lower(coalesce(k."to", '')) AS parent_column
        FROM sqlite_schema s JOIN pragma_foreign_key_list(s.name) k WHERE s.type = 'table'`

// attachedToVersion2 is the same for version 2, whose view is replaced.
const attachedToVersion2 = `SELECT 'the trigger ' || name AS description FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = '@delivery_status' COLLATE NOCASE`

// getAttachmentQuery returns the query for a version, or the empty string if its migration drops nothing.
func getAttachmentQuery(version int) string {
	return map[int]string{1: attachedToVersion1, 2: attachedToVersion2}[version]
}

func (c *session) rejectAttachedObjects(version int) error {
	query := getAttachmentQuery(version)
	if query == "" {
		return nil
	}
	var descriptions []string
	err := c.query(query, nil, sqlstore.AppendRowsTo(&descriptions, func(row sqlstore.Row) (description string, err error) {
		err = row.Scan(&description)
		return description, err
	}))
	if err != nil || len(descriptions) == 0 {
		return err
	}
	return fmt.Errorf("the migration from schema version %d would drop or break %s; remove each, and create it again for the new tables afterwards",
		version, strings.Join(descriptions, ", "))
}

// buildAttachmentGuard returns SQL that fails where New would refuse, or where a foreign key could cascade.
// Plain SQL can raise an error only through a constraint, so the constraint's name is the message.
func buildAttachmentGuard(version int) string {
	query := getAttachmentQuery(version)
	if query == "" {
		return ""
	}
	cascadeCount := "0"
	if version == 1 {
		cascadeCount = "(SELECT count(*) FROM pragma_foreign_keys p JOIN (" + listForeignKeys + ") k WHERE p.foreign_keys AND k.parent GLOB '@*')"
	}
	return `-- Stop at the first error. The query below lists the application's objects that prevent the migration.
CREATE TEMP TABLE @guard (
    object_count CONSTRAINT "the migration would drop or break an object of the application, which the first query of this script lists" CHECK (object_count = 0),
    cascade_count CONSTRAINT "run PRAGMA foreign_keys = OFF before the transaction, or rows that reference hookretry tables are deleted" CHECK (cascade_count = 0)
);
INSERT INTO @guard SELECT (SELECT count(*) FROM (
    ` + query + `)),
    ` + cascadeCount + `;
DROP TABLE temp.@guard;

`
}
