package postgres

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// rejectAttachedObjects returns an error that names what the application has attached to the table which
// the migration from version 1 drops. PostgreSQL would drop these with it, and refuses by itself to drop
// what an object of another table depends on.
func (s *Store) rejectAttachedObjects(ctx context.Context, conn *pgx.Conn) error {
	const query = `SELECT array(
		SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
		WHERE refclassid = 'pg_class'::regclass AND refobjid = '@deliveries'::regclass AND deptype = 'a'
			AND NOT (classid = 'pg_class'::regclass AND objid IN (SELECT oid FROM pg_class WHERE relname::text = ANY($1::text[])))
			AND NOT (classid = 'pg_constraint'::regclass AND objid IN (SELECT oid FROM pg_constraint WHERE contype IN ('p', 'n')))
		UNION SELECT pg_describe_object('pg_class'::regclass, attrelid, attnum) FROM pg_attribute
		WHERE attrelid = '@deliveries'::regclass AND attnum > $2::integer AND NOT attisdropped
		ORDER BY 1)`
	const ownColumnCount = 9
	ownIndexes := []string{
		"hookretry_queue", "hookretry_deliveries_by_endpoint", "hookretry_deliveries_by_tenant",
		"hookretry_failed", "hookretry_failed_by_endpoint", "hookretry_failed_by_tenant",
	}
	var objects []string
	if err := conn.QueryRow(ctx, s.expandSQL(query), ownIndexes, ownColumnCount).Scan(&objects); err != nil || len(objects) == 0 {
		return err
	}
	return fmt.Errorf("the migration from schema version 1 replaces hookretry_deliveries, and would drop these with it: %s; "+
		"drop them first, and afterwards create them again for hookretry_queue and hookretry_history", strings.Join(objects, "; "))
}

// rejectPositionalTriggers returns an error that names the triggers which expand a whole row of a table
// that gets a column in version 3. Each write that fired one would fail afterwards.
func (s *Store) rejectPositionalTriggers(ctx context.Context, conn *pgx.Conn) error {
	const query = `SELECT array(SELECT pg_describe_object('pg_trigger'::regclass, t.oid, 0) FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
		WHERE t.tgrelid IN (to_regclass('@endpoints'), to_regclass('@history')) AND t.tgenabled <> 'D' AND p.prosrc ~* $1 ORDER BY 1)`
	const rowExpansion = `\m(new|old)\)?\.\*`
	var triggers []string
	if err := conn.QueryRow(ctx, s.expandSQL(query), rowExpansion).Scan(&triggers); err != nil || len(triggers) == 0 {
		return err
	}
	return fmt.Errorf("the migration to schema version 3 adds a column, which would break these: %s; "+
		"in their functions, name the columns instead of NEW.* or OLD.*", strings.Join(triggers, "; "))
}

// saveViewOptions returns a statement that restores the options that the application has set on our view,
// such as security_invoker, or the empty string. CREATE OR REPLACE VIEW resets them.
func (s *Store) saveViewOptions(ctx context.Context, conn *pgx.Conn) (restore string, err error) {
	const query = `SELECT coalesce((SELECT format('ALTER VIEW %s SET (%s);', oid::regclass, array_to_string(reloptions, ', '))
		FROM pg_class WHERE oid = to_regclass('@delivery_status') AND reloptions IS NOT NULL), '')`
	err = conn.QueryRow(ctx, s.expandSQL(query)).Scan(&restore)
	return restore, err
}
