package sqlitedb

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/hookretry/hookretry/store"
)

func TestVersionsWithTheWALResetBugAreRefused(t *testing.T) {
	for _, version := range []string{"3.9.9", "3.44.5", "3.45.1", "3.49.9", "3.50.6", "3.51.2"} {
		requireErrorContains(t, checkVersion(version), "SQLite "+version+", whose WAL-reset bug")
	}
	for _, version := range []string{"3.44.6", "3.50.7", "3.51.3", "3.52.0", "3.100.0", "4.0.0"} {
		requireNoError(t, checkVersion(version))
	}
}

func TestRequiredSchemaObjectsMatchMigrations(t *testing.T) {
	db := openStore(t, newPath(t), shared).connections.db
	created := queryValue[string](t, db, `SELECT group_concat(replace(name, '@', ''), ' ') FROM sqlite_schema WHERE name GLOB '@*' AND type <> 'view'`)
	requireEqual(t, "tables and indexes", slices.Sorted(strings.FieldsSeq(requiredSchemaObjects)), slices.Sorted(strings.FieldsSeq(created)))
}

func TestNewNamesWhatIncompleteRestoreLacks(t *testing.T) {
	for damage, expected := range map[string]string{
		"DROP TABLE @tenants":      "it lacks hookretry_tenants",
		"DROP INDEX @events_by_id": "it lacks hookretry_events_by_id",
		"DROP TABLE @schema":       "no version in hookretry_schema",
		"DELETE FROM @schema":      "no version in hookretry_schema",
		"DELETE FROM @events":      "which is not in hookretry_events",

		"DELETE FROM @endpoints WHERE endpoint_key = 2; DELETE FROM sqlite_sequence": "endpoint_key 2, which is not in hookretry_endpoints",
	} {
		s := openStore(t, newPath(t), shared)
		newWorkload(t, s, 2, 1).publishEvents(2)
		execScript(t, s.connections.db, damage)
		_, err := New(t.Context(), Config{DB: s.connections.db})
		requireErrorContains(t, err, expected)
		requireErrorContains(t, err, "restored incompletely")
	}
}

func TestOrphanedRowsCauseNoErrConflict(t *testing.T) {
	s := openStore(t, newPath(t), shared)
	newWorkload(t, s, 1, 1)
	key := store.DeliveryKey{Event: store.Key{1}, Endpoint: 1}
	publications := []store.Publication{{Event: store.Event{Key: key.Event, ID: "e"}, Deliveries: []store.Delivery{{Key: key}}}}
	requireNoError(t, s.Append(t.Context(), publications, nil))
	execScript(t, s.connections.db, "DELETE FROM @events; DELETE FROM @endpoints; DELETE FROM sqlite_sequence")
	_, addErr := s.AddEndpoint(t.Context(), store.Endpoint{ID: "new", Tenant: "tenant0"}, []string{""})
	for _, err := range []error{addErr, s.Append(t.Context(), publications, nil)} {
		requireErrorContains(t, err, "restored incompletely")
		requireEqual(t, "is ErrConflict", errors.Is(err, store.ErrConflict), false)
	}
}
