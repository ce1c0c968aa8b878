package memory

import (
	"strings"

	"github.com/hookretry/hookretry/store"
)

type event struct{ store.Event }

func (e *event) primaryKey() store.Key { return e.Key }
func (e *event) columns() columns      { return columns{tenant: e.Tenant, eventType: e.Type} }
func (e *event) name() store.Name      { return store.Name{Tenant: e.Tenant, ID: e.ID} }

func (e *event) cloneWithoutBody() store.Event {
	clone := e.Event
	clone.Body = nil
	clone.Missed = cloneSlice(e.Missed)
	return clone
}

func (e *event) cloneWithBody() store.Event {
	clone := e.cloneWithoutBody()
	clone.Body = cloneSlice(e.Body)
	return clone
}

// compareNames orders by ID first, so that the events of all tenants with one ID are adjacent.
func compareNames(a, b store.Name) int {
	if a.ID != b.ID {
		return strings.Compare(a.ID, b.ID)
	}
	return strings.Compare(a.Tenant, b.Tenant)
}

// insertEvent stores a copy of published with the next Seq, or returns ErrConflict.
func (s *Store) insertEvent(published *store.Event) error {
	e := &event{*published}
	if s.events.get(e.Key) != nil || s.eventsByName.get(e.name()) != nil {
		return store.ErrConflict
	}
	s.lastSeq++
	e.Seq = s.lastSeq
	e.Body = cloneSlice(e.Body)
	e.BodyBytes = len(e.Body)
	e.Missed = cloneSlice(e.Missed)
	s.events.insert(e)
	s.eventsByName.set(e.name(), e)
	return nil
}

// deleteEvent removes an event that has no deliveries.
func (s *Store) deleteEvent(e *event) {
	s.events.delete(e)
	s.eventsByName.delete(e.name())
}

// findEventsByID searches one tenant, or all if tenant is nil.
func (s *Store) findEventsByID(tenant *string, id string) []*event {
	first := store.Name{ID: id}
	if tenant != nil {
		first.Tenant = *tenant
	}
	var found []*event
	for name, e := range s.eventsByName.scanAscending(first) {
		if name.ID != id || (tenant != nil && name.Tenant != *tenant) {
			break
		}
		found = append(found, e)
	}
	return found
}
