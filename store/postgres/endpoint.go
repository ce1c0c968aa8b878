package postgres

import (
	"cmp"
	"context"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

// AddEndpoint implements store.Store.
func (s *Store) AddEndpoint(ctx context.Context, endpoint store.Endpoint, types []string) (key store.EndpointKey, err error) {
	err = runWithPermit(ctx, s.limits.callers, func() error {
		return s.runTransaction(ctx, defaultLockTimeout, func(t *transaction) (err error) {
			key, err = insertEndpoint(ctx, t, &endpoint)
			if err != nil {
				return err
			}
			t.queueAll(append(sqlstore.BuildSubscribeStatements(key, types), sqlstore.BuildVersionChange(endpoint.Tenant)))
			return nil
		})
	})
	return key, err
}

func insertEndpoint(ctx context.Context, t *transaction, endpoint *store.Endpoint) (key store.EndpointKey, err error) {
	// The advisory lock keeps a nextval from running between the read of the sequence and its setval.
	if endpoint.Key == 0 {
		t.queueStatement(`SELECT pg_advisory_xact_lock_shared(hashtext('@endpoint_key_seq'))`)
	} else {
		t.queueStatement(`SELECT pg_advisory_xact_lock(hashtext('@endpoint_key_seq'))`)
		t.queueStatement(`SELECT setval('@endpoint_key_seq', $1::bigint) FROM @endpoint_key_seq WHERE last_value <= $1::bigint`, int64(endpoint.Key))
	}
	insert := sqlstore.BuildInsertEndpoint(endpoint, `coalesce(nullif($1::bigint, 0), nextval('@endpoint_key_seq'))`)
	err = t.flush(ctx, newQuery(scanInto((*int64)(&key)), insert.SQL, insert.Args...))
	if err != nil || key != 0 {
		return key, err
	}
	if endpoint.Key != 0 {
		return 0, store.ErrConflict
	}
	var isKeyInUse bool
	err = t.flush(ctx, newQuery(scanInto(&isKeyInUse), `SELECT EXISTS (SELECT FROM @endpoints WHERE endpoint_key = (SELECT currval('@endpoint_key_seq')))`))
	if isKeyInUse {
		return 0, t.store.newSequenceError(getEndpointSequence())
	}
	return 0, cmp.Or(err, store.ErrConflict)
}
