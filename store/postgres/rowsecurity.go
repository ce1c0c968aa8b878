package postgres

import (
	"fmt"
	"strings"

	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// buildRowSecurityCheck returns a statement that fails if row-level security can hide a row of our tables
// from the current role, or reject one. A hidden row raises no error of its own: a publish would find no
// subscriber, and an engine no work.
//
// For each command that the role may run, a permissive policy must be true, and so must each restrictive
// one. The check cannot prove that of any expression but the constant.
func (s *Store) buildRowSecurityCheck() statement {
	const query = `SELECT current_user::text, array(SELECT c.relname::text FROM pg_class c
		WHERE c.relname = ANY($2::text[]::name[]) AND c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1)
			AND CASE WHEN c.relrowsecurity THEN row_security_active(c.oid) END AND EXISTS (
				SELECT FROM (VALUES ('r', 'SELECT'), ('a', 'INSERT'), ('w', 'UPDATE'), ('d', 'DELETE')) command(code, privilege)
				WHERE has_table_privilege(c.oid, command.privilege) AND (
					SELECT bool_or(polpermissive AND is_true) AND bool_and(polpermissive OR is_true) FROM pg_policy,
						LATERAL (SELECT coalesce(pg_get_expr(polqual, polrelid), CASE WHEN command.code = 'a' OR NOT polpermissive THEN 'true' END) = 'true'
							AND (command.code IN ('r', 'd') OR coalesce(pg_get_expr(polwithcheck, polrelid), pg_get_expr(polqual, polrelid)) = 'true') AS is_true) p
					WHERE polrelid = c.oid AND polcmd::text IN ('*', command.code)
						AND EXISTS (SELECT FROM unnest(polroles) role WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(role, 'USAGE') END)) IS NOT TRUE)
		ORDER BY 1)::text`
	return newQuery(func(row sqlstore.Row) error {
		var role, tables string
		if err := row.Scan(&role, &tables); err != nil || tables == "{}" {
			return err
		}
		return fmt.Errorf("row-level security can hide rows from the role %q in %s; for each of them, run "+
			"ALTER TABLE ... DISABLE ROW LEVEL SECURITY, or CREATE POLICY ... TO that role USING (true) and drop its restrictive policies",
			role, strings.ReplaceAll(strings.Trim(tables, "{}"), ",", ", "))
	}, query, s.cfg.Schema, listRequiredRelations())
}
