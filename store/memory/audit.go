package memory

import (
	"cmp"
	"context"
	"time"

	"github.com/hookretry/hookretry/store"
)

type auditEntry struct{ store.Audit }

func (a *auditEntry) primaryKey() store.Key { return a.Key }
func (a *auditEntry) columns() columns      { return columns{tenant: a.Tenant, id: a.EndpointID} }

type journalEntry struct{ store.JournalEntry }

func (j *journalEntry) primaryKey() store.Key { return j.Key }
func (j *journalEntry) columns() columns      { return columns{tenant: j.Tenant} }

type pendingAuditKey struct {
	due time.Time
	key store.Key
}

func comparePendingAuditKeys(a, b pendingAuditKey) int {
	return cmp.Or(a.due.Compare(b.due), a.key.Compare(b.key))
}

func (s *Store) insertAudit(entry *auditEntry) {
	s.audit.insert(entry)
	if !entry.Hook.Due.IsZero() {
		s.pendingAudit.set(pendingAuditKey{entry.Hook.Due, entry.Key}, entry)
	}
}

func (s *Store) deleteAudit(entry *auditEntry) {
	s.pendingAudit.delete(pendingAuditKey{entry.Hook.Due, entry.Key})
	s.audit.delete(entry)
}

// GetNextPendingAudit implements store.Store.
func (s *Store) GetNextPendingAudit(ctx context.Context) (entry store.Audit, ok bool, err error) {
	if err := s.lock(ctx); err != nil {
		return store.Audit{}, false, err
	}
	defer s.mutex.Unlock()
	for _, first := range s.pendingAudit.scanAll() {
		return first.Audit, true, nil
	}
	return store.Audit{}, false, nil
}

// CompareAndSwapHookState implements store.Store.
func (s *Store) CompareAndSwapHookState(ctx context.Context, key store.Key, old, next store.HookState) (bool, error) {
	if err := s.lock(ctx); err != nil {
		return false, err
	}
	defer s.mutex.Unlock()
	entry := s.audit.get(key)
	if entry == nil || entry.Hook.AttemptCount != old.AttemptCount || !entry.Hook.Due.Equal(old.Due) {
		return false, nil
	}
	s.deleteAudit(entry)
	entry.Hook = next
	s.insertAudit(entry)
	return true, nil
}
