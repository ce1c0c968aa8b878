package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const incompleteRestoreHint = "the database may have been restored incompletely"

// listRequiredRelations returns the tables, sequences and indexes of the latest schema version.
func listRequiredRelations() []string {
	return mapColumn([]string{
		"schema", "schema_pkey", "endpoint_key_seq", "event_seq",
		"endpoints", "endpoints_pkey", "endpoints_id_key", "endpoints_by_tenant", "endpoints_disabled", "endpoints_nonzero_epoch",
		"endpoints_failing", "endpoints_failing_by_tenant", "endpoints_paused",
		"journal", "journal_pkey", "journal_by_tenant", "sending_pauses", "sending_pauses_pkey",
		"tenants", "tenants_pkey",
		"subscriptions", "subscriptions_pkey", "subscriptions_by_endpoint",
		"endpoint_wakeups", "endpoint_wakeups_by_time", "endpoint_wakeups_by_endpoint",
		"events", "events_pkey", "events_by_id", "events_by_tenant",
		"queue", "queue_pkey", "queue_by_due_at", "queue_by_imported_id",
		"history", "history_pkey", "history_by_endpoint", "history_by_imported_id",
		"attempts", "attempts_pkey",
		"audit", "audit_pkey", "audit_by_tenant", "audit_by_endpoint", "audit_by_hook_due_at",
	}, func(name string) string { return "hookretry_" + name })
}

// verifySchema returns an error that names what is missing, before a call can fail obscurely or
// store a duplicate. A role that cannot insert events only lists, and needs only SELECT on tables.
func (s *Store) verifySchema(ctx context.Context) error {
	const inspect = `WITH relation AS (
			SELECT r.name, c.oid, c.relkind FROM unnest($2::text[]) r(name)
			LEFT JOIN pg_class c ON c.relname = r.name::name AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)
				AND NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = c.oid AND NOT indisvalid)),
		role AS (SELECT coalesce(has_table_privilege(oid, 'INSERT'), false) AS is_writer FROM relation WHERE name = 'hookretry_events')
		SELECT current_user::text, is_writer, array(SELECT name FROM relation WHERE oid IS NULL ORDER BY name),
			array(SELECT string_agg(privilege, ', ' ORDER BY privilege) || ' on ' || name
				FROM relation, unnest('{SELECT,INSERT,UPDATE,DELETE,USAGE}'::text[]) privilege
				WHERE CASE WHEN relkind = 'S' AND is_writer AND privilege IN ('SELECT', 'USAGE') THEN NOT has_sequence_privilege(oid, privilege)
					WHEN relkind = 'r' AND (privilege = 'SELECT' OR is_writer AND privilege <> 'USAGE' AND name <> 'hookretry_schema')
					THEN NOT has_table_privilege(oid, privilege) END
				GROUP BY name ORDER BY name)
		FROM role`
	var role string
	var isWriter bool
	var missingRelations, missingGrants []string
	query := newQuery(scanInto(&role, &isWriter, &missingRelations, &missingGrants), inspect, s.cfg.Schema, listRequiredRelations())
	switch err := s.sendPipeline(ctx, s.cfg.Pool, query); {
	case err != nil:
		return err
	case len(missingRelations) > 0:
		return fmt.Errorf("the schema %q lacks these tables, sequences or valid indexes: %s; %s", s.cfg.Schema, strings.Join(missingRelations, ", "), incompleteRestoreHint)
	case len(missingGrants) > 0:
		return fmt.Errorf("the role %q needs these grants in the schema %q: %s", role, s.cfg.Schema, strings.Join(missingGrants, "; "))
	case !isWriter:
		return nil
	}
	return s.verifySequences(ctx)
}

// sequence is one of the store's sequences, and a query for the highest of its values in its table.
type sequence struct{ name, usedValueQuery string }

func getEndpointSequence() sequence {
	return sequence{"@endpoint_key_seq", `SELECT max(endpoint_key) FROM @endpoints`}
}

// getEventSequence reads only the latest events, since seq has no index.
func getEventSequence() sequence {
	return sequence{"@event_seq", `SELECT max(seq) >> ` + seqBitsSQL + ` FROM (SELECT seq FROM @events ORDER BY event_key DESC LIMIT 1000) latest`}
}

func (s *Store) verifySequences(ctx context.Context) error {
	sequences := []sequence{getEndpointSequence(), getEventSequence()}
	isBehind, queries := make([]bool, len(sequences)), make([]statement, len(sequences))
	for i, sequence := range sequences {
		queries[i] = newQuery(scanInto(&isBehind[i]), `SELECT coalesce((`+sequence.usedValueQuery+`) >= last_value + is_called::integer, false) FROM `+sequence.name)
	}
	if err := s.sendPipeline(ctx, s.cfg.Pool, queries...); err != nil {
		return err
	}
	if index := slices.Index(isBehind, true); index >= 0 {
		return s.newSequenceError(sequences[index])
	}
	return nil
}

func (s *Store) newSequenceError(sequence sequence) error {
	return fmt.Errorf("the sequence %s is behind its table; %s. To advance it, run: %s", s.names.Replace(sequence.name),
		incompleteRestoreHint, s.names.Replace("SELECT setval('"+sequence.name+"', ("+sequence.usedValueQuery+"))"))
}
