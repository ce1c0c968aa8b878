package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// minMajorVersion is the first with plan_cache_mode and MATERIALIZED.
const minMajorVersion = 12

// inspectServer refuses a server that cannot hold the store. It also resolves Config.Schema, so that the
// search path of an application's transaction does not matter.
func (s *Store) inspectServer(ctx context.Context) error {
	const query = `SELECT coalesce(nullif($1, ''), (SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = to_regclass('hookretry_schema')), current_schema()::text, ''),
		current_setting('server_encoding'), current_setting('server_version_num')::integer / 10000, version()`
	var encoding, build string
	var majorVersion int
	switch err := s.cfg.Pool.QueryRow(ctx, query, s.cfg.Schema).Scan(&s.cfg.Schema, &encoding, &majorVersion, &build); {
	case err != nil:
		return err
	case majorVersion < minMajorVersion:
		return fmt.Errorf("the server is PostgreSQL %d, and the minimum version is %d", majorVersion, minMajorVersion)
	case s.cfg.Schema == "":
		return errors.New("no schema of the search path exists; set Config.Schema")
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return fmt.Errorf("its encoding is %s, which cannot hold all text; use UTF8", encoding)
	}
	s.names = newNameReplacer(s.cfg.Schema)
	s.transactionSettings = useGenericPlans + setTimeouts
	// A server without the socket option logs a line each time that it is set, so trying it is no test.
	if strings.Contains(build, "linux") {
		s.transactionSettings += setTCPUserTimeout
	}
	return nil
}
