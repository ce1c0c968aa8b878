package memory

import (
	"cmp"
	"hash/maphash"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/store"
)

// getEvent returns the empty string if the event does not exist.
func (s *Store) getEvent(key store.Key) packedEvent { return packedEvent(s.events.getValue(key)) }

// insertEvent stores event with the next Seq, or returns ErrConflict.
func (s *Store) insertEvent(event *store.Event) error {
	isGenerated := ids.IsGeneratedEventID(event.ID, event.Key)
	if (!isGenerated && len(s.findEventsByID(&event.Tenant, event.ID)) > 0) || s.getEvent(event.Key) != "" {
		return store.ErrConflict
	}
	s.lastSeq++
	topicNumber := s.topics.retainTopic(store.Topic{Tenant: event.Tenant, Type: event.Type})
	s.events.setValue(event.Key, s.packEvent(event, s.lastSeq, topicNumber, isGenerated), event.Body)
	s.eventIndexes.addRecord(toIndexKey(event.Key))
	if !isGenerated {
		s.eventKeysByName.addKey(s.hashName(event.Tenant, event.ID), event.Key)
		if s.eventKeysByID != nil {
			s.eventKeysByID.setRow(s.getIDKey(event.ID, event.Key), struct{}{})
		}
	}
	return nil
}

// deleteEvent removes an event that has no deliveries.
func (s *Store) deleteEvent(key store.Key) {
	fields := s.getEvent(key).readFields()
	if !fields.hasGeneratedID {
		s.eventKeysByName.removeKey(s.hashName(s.topics.getTopic(fields.topicNumber).Tenant, fields.givenID), key)
		if s.eventKeysByID != nil {
			s.eventKeysByID.deleteRow(s.getIDKey(fields.givenID, key))
		}
	}
	s.eventIndexes.removeRecord(toIndexKey(key))
	s.events.deleteRow(key)
	s.topics.releaseTopic(fields.topicNumber)
}

// findEventsByID searches one tenant, or all if tenant is nil.
func (s *Store) findEventsByID(tenant *string, id string) (keys []store.Key) {
	addIfMatching := func(key store.Key, isGenerated bool) {
		if event := s.getEvent(key); event != "" {
			fields := event.readFields()
			if fields.hasGeneratedID == isGenerated && (isGenerated || fields.givenID == id) && matchesTenant(tenant, s.topics.getTopic(fields.topicNumber).Tenant) {
				keys = append(keys, key)
			}
		}
	}
	if tenant != nil {
		for key := range s.eventKeysByName.scanKeys(s.hashName(*tenant, id)) {
			addIfMatching(key, false)
		}
	} else {
		first := s.getIDKey(id, store.Key{})
		for entry := range s.loadIDIndex().scanFrom(first) {
			if entry.hash != first.hash {
				break
			}
			addIfMatching(entry.event, false)
		}
	}
	if key, ok := ids.ParseGeneratedEventID(id); ok {
		addIfMatching(key, true)
	}
	return keys
}

func matchesTenant(scope *string, tenant string) bool { return scope == nil || *scope == tenant }

func (s *Store) hashName(tenant, id string) uint64 {
	return maphash.Comparable(s.hashSeed, store.Name{Tenant: tenant, ID: id})
}

// idKey is an entry of Store.eventKeysByID. Any number of tenants can have the same ID, which would
// make a long probe sequence in a hashIndex.
type idKey struct {
	hash  uint64
	event store.Key
}

func (s *Store) getIDKey(id string, event store.Key) idKey {
	return idKey{maphash.String(s.hashSeed, id), event}
}

// loadIDIndex returns s.eventKeysByID, which its first call builds.
func (s *Store) loadIDIndex() *table[idKey, struct{}] {
	if s.eventKeysByID == nil {
		s.eventKeysByID = newTable[idKey, struct{}](func(a, b idKey) int {
			return cmp.Or(compareIntegers(a.hash, b.hash), compareKeys(a.event, b.event))
		})
		for key := range s.events.scanKeysFrom(store.Key{}) {
			if fields := s.getEvent(key).readFields(); !fields.hasGeneratedID {
				s.eventKeysByID.setRow(s.getIDKey(fields.givenID, key), struct{}{})
			}
		}
	}
	return s.eventKeysByID
}
