package migration

import (
	"context"
	"errors"
	"time"

	"github.com/hookretry/hookretry/store"
)

// markerName is the id and the tenant of a temporary endpoint. The API refuses control characters in
// both, so it cannot collide with an application's.
const markerName = "\x01hookretry-copy"

// reserveEndpointKeys keeps the destination from assigning any key that the source has assigned.
// Events and delivery ids still name the keys of deleted endpoints, which no listing returns. Only
// AddEndpoint reveals the highest key, and only AddEndpoint raises it.
func (c *copier) reserveEndpointKeys(ctx context.Context) error {
	key, err := addAndRemoveMarker(ctx, c.source, 0)
	if err != nil {
		return labelError("source", err)
	}
	if _, err = addAndRemoveMarker(ctx, c.destination, key); errors.Is(err, store.ErrConflict) {
		return nil // The destination has assigned that key already.
	}
	return labelError("destination", err)
}

func addAndRemoveMarker(ctx context.Context, s store.Store, key store.EndpointKey) (store.EndpointKey, error) {
	key, err := s.AddEndpoint(ctx, store.Endpoint{
		Key: key, ID: markerName, Tenant: markerName, Created: time.Unix(0, 0).UTC(), Settings: "{}", State: store.EndpointState{Disabled: true, Epoch: 1},
	}, nil)
	if err != nil {
		return 0, err
	}
	return key, removeMarker(ctx, s)
}

// removeMarker removes the temporary endpoint and its tombstone, if either exists.
func removeMarker(ctx context.Context, s store.Store) error {
	rows, err := s.ListEndpoints(ctx, store.EndpointQuery{ID: markerName, Limit: 1})
	if err == nil && len(rows) > 0 {
		err = updateEndpoints(ctx, s, []store.EndpointKey{rows[0].Key}, func(tx store.Tx, _ []store.Endpoint) error {
			return tx.Write(store.Changes{Edits: []store.Edit{{Key: rows[0].Key, Deleted: true}}})
		})
	}
	for done := false; err == nil && !done; {
		done, err = s.PurgeTenant(ctx, markerName, pageRows)
	}
	return err
}
