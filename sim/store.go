package sim

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/memory"
)

const storeCheckTimeout = 30 * time.Second

// selectStore returns cfg.Store if a simulation may write to it, or a new memory store if it is nil.
func selectStore(cfg Config) (store.Store, error) {
	if cfg.Store == nil {
		return memory.New(), nil
	}
	if reflect.ValueOf(cfg.Store).Comparable() && cfg.Store == cfg.Engine.Store {
		return nil, newStoreError("is the same store as Config.Engine.Store")
	}
	reader, err := hookretry.New(hookretry.Config{Store: cfg.Store, EncryptionKeys: cfg.Engine.EncryptionKeys})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeCheckTimeout)
	defer cancel()
	endpoints, endpointsErr := reader.ListEndpoints(ctx, hookretry.EndpointFilter{Limit: 1})
	events, eventsErr := reader.ListEvents(ctx, hookretry.EventFilter{Limit: 1})
	auditEntries, auditErr := reader.ListAudit(ctx, hookretry.AuditFilter{Limit: 1})
	if err := errors.Join(endpointsErr, eventsErr, auditErr); err != nil {
		return nil, fmt.Errorf("sim: checking that Config.Store is empty: %w", err)
	}
	if len(endpoints.Items)+len(events.Items)+len(auditEntries.Items) > 0 {
		return nil, newStoreError("contains endpoints, events or audit entries")
	}
	return cfg.Store, nil
}

func newStoreError(problem string) error {
	return &hookretry.InvalidError{
		Field:   "sim.Config.Store",
		Problem: problem + "; a simulation writes simulated results to it, so pass a separate empty store, or nil for a memory store",
	}
}
