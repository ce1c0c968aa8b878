package memory

import (
	"context"
	"math"

	"github.com/hookretry/hookretry/store"
)

type pendingAuditKey struct {
	due int64
	key store.Key
}

func (s *Store) insertAudit(entry store.Audit) {
	s.audit.setRow(entry.Key, entry)
	s.auditIndexes.addRecord(toIndexKey(entry.Key))
	if !entry.Hook.Due.IsZero() {
		s.pendingAudit.setRow(pendingAuditKey{entry.Hook.Due.UnixMicro(), entry.Key}, struct{}{})
	}
}

func (s *Store) deleteAudit(key store.Key) {
	s.pendingAudit.deleteRow(pendingAuditKey{s.audit.findValue(key).Hook.Due.UnixMicro(), key})
	s.auditIndexes.removeRecord(toIndexKey(key))
	s.audit.deleteRow(key)
}

// GetNextPendingAudit implements store.Store.
func (s *Store) GetNextPendingAudit(ctx context.Context) (entry store.Audit, ok bool, err error) {
	ok, err = withLock(ctx, s, func() (bool, error) {
		for first := range s.pendingAudit.scanFrom(pendingAuditKey{due: math.MinInt64}) {
			entry = *s.audit.findValue(first.key)
			return true, nil
		}
		return false, nil
	})
	return entry, ok, err
}

// CompareAndSwapHookState implements store.Store.
func (s *Store) CompareAndSwapHookState(ctx context.Context, key store.Key, old, next store.HookState) (bool, error) {
	return withLock(ctx, s, func() (bool, error) {
		stored := s.audit.findValue(key)
		if stored == nil || stored.Hook.AttemptCount != old.AttemptCount || !stored.Hook.Due.Equal(old.Due) {
			return false, nil
		}
		entry := *stored
		entry.Hook = next
		s.deleteAudit(key)
		s.insertAudit(entry)
		return true, nil
	})
}
