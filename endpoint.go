package hookretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/dispatch"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/internal/settings"
	"github.com/hookretry/hookretry/internal/subscribers"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/store"
)

// newEndpointView returns an error if the settings are corrupt, or if the engine has keys and none opens them.
func (e *Engine) newEndpointView(row store.Endpoint) (Endpoint, error) {
	err := e.loadAdapter(&row).decodeErr
	if err != nil && (e.codec.HasKeys() || !errors.Is(err, settings.ErrNoKey)) {
		return Endpoint{}, err
	}
	return e.newListedEndpoint(row), nil
}

// newListedEndpoint marks an endpoint whose settings cannot be read as Sealed, so that it hides no other.
func (e *Engine) newListedEndpoint(row store.Endpoint) Endpoint {
	adapter := e.loadAdapter(&row)
	s := adapter.settings
	view := Endpoint{
		ID: row.ID, Tenant: row.Tenant, URL: s.Private.URL, Secret: Secret(s.Private.Secret), Unsigned: s.Unsigned, Scheme: Scheme(s.Scheme),
		EventTypes: slices.Clone(s.EventTypes), Headers: convertMap[Secret](s.Private.Headers), Metadata: maps.Clone(s.Metadata),
		Policy: row.Policy, MaxInFlight: s.MaxInFlight, RateLimit: RateLimit(s.RateLimit), Sealed: adapter.decodeErr != nil,
		Enabled: !row.State.Disabled, Streak: row.State.Streak, FailingSince: row.State.FailingSince, CreatedAt: row.Created,
		Paused: row.State.Paused, LastSuccessAt: row.Dispatch.Activity.LastSuccessAt, LastFailureAt: row.Dispatch.Activity.LastFailureAt,
	}
	now := e.readClock()
	view.RecentSuccesses, view.RecentFailures = countRecentAttempts(&row.Dispatch.Activity, now)
	for _, previous := range s.Private.ListUnexpiredSecrets(now) {
		view.OverlapEndsAt = microtime.PickLatest(view.OverlapEndsAt, previous.ExpiresAt)
	}
	return view
}

// countRecentAttempts sums the hours of activity that are among the last store.ActivityHours at now.
func countRecentAttempts(activity *store.Activity, now time.Time) (successCount, failureCount int) {
	latest := microtime.PickLatest(activity.LastSuccessAt, activity.LastFailureAt)
	idleHours := max(now.Truncate(time.Hour).Sub(latest.Truncate(time.Hour))/time.Hour, 0)
	for hour := range store.ActivityHours - int(idleHours) {
		successCount += int(activity.Succeeded[hour])
		failureCount += int(activity.Failed[hour])
	}
	return successCount, failureCount
}

// AddEndpoint registers a receiver. The result has its Secret, for the application to show to its
// owner. An ID that exists is ErrConflict.
func (a API) AddEndpoint(ctx context.Context, config EndpointConfig) (Endpoint, error) {
	e := a.engine
	if err := a.assignTenant("EndpointConfig.Tenant", &config.Tenant); err != nil {
		return Endpoint{}, err
	}
	initial, err := e.buildSettings(config, EndpointConfig{})
	if err != nil {
		return Endpoint{}, err
	}
	row := store.Endpoint{ID: config.ID, Tenant: config.Tenant, Policy: config.Policy, Created: e.readClock()}
	if row.ID == "" {
		key, err := e.keys.Next(row.Created)
		if err != nil {
			return Endpoint{}, err
		}
		row.ID = ids.Format(ids.Endpoint, key)
	}
	if err := e.encodeSettings(&row, initial); err != nil {
		return Endpoint{}, err
	}
	switch row.Key, err = e.config.Store.AddEndpoint(ctx, row, subscribers.ListSubscriptions(initial.EventTypes)); {
	case errors.Is(err, ErrConflict):
		return Endpoint{}, fmt.Errorf("%w: endpoint %q exists", ErrConflict, row.ID)
	case err != nil:
		return Endpoint{}, wrapStoreError(err)
	}
	return e.newEndpointView(row)
}

// buildSettings validates config, which replaces stored. The endpoint may keep stored.Policy even if
// this engine does not know it.
func (e *Engine) buildSettings(config, stored EndpointConfig) (*settings.Settings, error) {
	if err := config.validate(stored); err != nil {
		return nil, err
	}
	if _, known := e.findPolicy(config.Policy); !known && config.Policy != stored.Policy {
		return nil, newInvalidError("EndpointConfig.Policy", "is %q, which is not in Config.Policies", config.Policy)
	}
	return newSettings(config), nil
}

func (e *Engine) encodeSettings(row *store.Endpoint, s *settings.Settings) error {
	encoded, err := e.codec.Encode(row.ID, *s)
	row.Settings = store.Secret(encoded)
	return err
}

// Endpoint returns an endpoint, or ErrNotFound.
func (a API) Endpoint(ctx context.Context, id string) (Endpoint, error) {
	row, err := a.findEndpoint(ctx, id)
	if err != nil {
		return Endpoint{}, err
	}
	return a.engine.newEndpointView(row)
}

func (a API) findEndpoint(ctx context.Context, id string) (store.Endpoint, error) {
	if validate.CheckID(id) != nil || a.checkTenant() != nil {
		return store.Endpoint{}, newNotFoundError("endpoint", id)
	}
	rows, err := a.engine.config.Store.ListEndpoints(ctx, store.EndpointQuery{Tenant: a.tenant, ID: id, Limit: 1})
	if err != nil || len(rows) == 0 {
		return store.Endpoint{}, cmp.Or(wrapStoreError(err), newNotFoundError("endpoint", id))
	}
	return rows[0], nil
}

// updateEndpoint calls apply with the endpoint locked, and commits what it changed.
func (a API) updateEndpoint(ctx context.Context, id string, apply func(*dispatch.EndpointUpdate) error) error {
	for {
		row, err := a.findEndpoint(ctx, id)
		if err != nil {
			return err
		}
		if err := a.engine.dispatch.UpdateEndpoint(ctx, row.Key, apply); !errors.Is(err, dispatch.ErrEndpointUnavailable) {
			return err
		}
	}
}

// EditEndpoint changes an endpoint's configuration, but not its ID or its Tenant. Its enabled flag
// and its streak are unchanged, and the next attempt uses the new values. A new Secret replaces the
// old at once; RotateSecret lets both sign for a period.
//
// The function runs outside any lock, and runs again after a concurrent edit.
func (a API) EditEndpoint(ctx context.Context, id string, edit func(*EndpointConfig)) (Endpoint, error) {
	return a.editSettings(ctx, id, func(row *store.Endpoint, old *settings.Settings) (*settings.Settings, error) {
		view, err := a.engine.newEndpointView(*row)
		if err != nil {
			return nil, err
		}
		stored, config := view.Config(), view.Config()
		config.Headers, config.EventTypes = maps.Clone(config.Headers), slices.Clone(config.EventTypes)
		edit(&config)
		if config.ID != row.ID || config.Tenant != row.Tenant {
			return nil, newInvalidError("EndpointConfig.ID and Tenant", "cannot be changed")
		}
		if config.Unsigned && config.Secret == stored.Secret {
			config.Secret = ""
		}
		edited, err := a.engine.buildSettings(config, stored)
		if err != nil {
			return nil, err
		}
		edited.UnknownKeys, edited.Private.UnknownKeys = old.UnknownKeys, old.Private.UnknownKeys
		if edited.Private.Secret == old.Private.Secret {
			edited.Private.PreviousSecrets = slices.DeleteFunc(slices.Clone(old.Private.PreviousSecrets), func(previous settings.PreviousSecret) bool {
				return config.Scheme != stored.Scheme && checkSecret(Secret(previous.Secret), config.Scheme) != nil
			})
		}
		row.Policy = config.Policy
		return edited, nil
	})
}

// Rotation describes a change of an endpoint's secret.
type Rotation struct {
	// Secret is the new one, and is generated if empty.
	Secret Secret
	// Overlap is how long the old one continues to sign beside it, 24 hours if zero.
	Overlap time.Duration
}

const maxPreviousSecrets = 4

// RotateSecret gives an endpoint a new secret, which is in the result. Until Endpoint.OverlapEndsAt,
// each request is signed with both, so the receiver can switch at any time.
func (a API) RotateSecret(ctx context.Context, id string, rotation Rotation) (Endpoint, error) {
	if rotation.Overlap < 0 || rotation.Overlap > maxWait {
		return Endpoint{}, newInvalidError("Rotation.Overlap", "is %v, and must be from 0 to 30 days", rotation.Overlap)
	}
	return a.editSettings(ctx, id, func(_ *store.Endpoint, old *settings.Settings) (*settings.Settings, error) {
		edited, now := *old, a.engine.readClock()
		if edited.Unsigned {
			return nil, newInvalidError("the endpoint", "is Unsigned, and has no secret to rotate")
		}
		overlapEnd := microtime.AddRoundedUp(now, cmp.Or(rotation.Overlap, 24*time.Hour))
		edited.Private.RotateSecret(cmp.Or(rotation.Secret, generateSecret()).Reveal(), now, overlapEnd)
		if len(edited.Private.PreviousSecrets) > maxPreviousSecrets {
			return nil, newInvalidError("the endpoint", "has %d old secrets that still sign, which is the limit; "+
				"wait for an overlap to end, or replace them all with EditEndpoint", maxPreviousSecrets)
		}
		return &edited, checkField("Rotation.Secret", checkSecret(rotation.Secret, Scheme(edited.Scheme)))
	})
}

// editSettings calls edit with no lock held, and stores its result if the endpoint's settings have
// not changed meanwhile. Otherwise it starts again.
func (a API) editSettings(ctx context.Context, id string, edit func(*store.Endpoint, *settings.Settings) (*settings.Settings, error)) (Endpoint, error) {
	for {
		original, err := a.findEndpoint(ctx, id)
		if err != nil {
			return Endpoint{}, err
		}
		adapter, row := a.engine.loadAdapter(&original), original
		if adapter.decodeErr != nil {
			return Endpoint{}, adapter.decodeErr
		}
		edited, err := edit(&row, adapter.settings)
		if err == nil {
			err = a.engine.encodeSettings(&row, edited)
		}
		if err != nil {
			return Endpoint{}, err
		}
		stored := false
		err = a.updateEndpoint(ctx, id, func(update *dispatch.EndpointUpdate) error {
			current := update.Endpoint
			if stored = current.Key == original.Key && current.Settings == original.Settings && current.Policy == original.Policy; stored {
				row.State, row.Dispatch.Activity = current.State, current.Dispatch.Activity
				if row.Policy != current.Policy {
					update.AddJournalEntry(store.DeliveryKey{}, journalPolicyChanged, current.Policy)
				}
				update.Edit(row.Policy, row.Settings, subscribers.ListSubscriptions(edited.EventTypes))
			}
			return nil
		})
		if err != nil {
			return Endpoint{}, err
		}
		if stored {
			return a.engine.newEndpointView(row)
		}
	}
}

// Enable enables an endpoint and resets its streak. It resends nothing: see Recover and Backfill.
func (a API) Enable(ctx context.Context, endpointID string) error {
	return a.applyEndpointTransition(ctx, endpointID, Enable)
}

// Disable disables an endpoint. Its pending deliveries are failed from that moment, except those
// with an attempt in flight, which end with it.
func (a API) Disable(ctx context.Context, endpointID string) error {
	return a.applyEndpointTransition(ctx, endpointID, Disable)
}

// PauseEndpoint stops attempts to an endpoint from starting; those in flight end as usual. It still
// gets a delivery of each event, and these wait with their whole schedule. The streak is unchanged.
func (a API) PauseEndpoint(ctx context.Context, endpointID string) error {
	return a.applyEndpointTransition(ctx, endpointID, Pause)
}

// ResumeEndpoint ends a pause, whose duration counts toward neither Policy.MaxAge nor failing time.
// It does not enable a disabled endpoint.
func (a API) ResumeEndpoint(ctx context.Context, endpointID string) error {
	return a.applyEndpointTransition(ctx, endpointID, Resume)
}

func (a API) applyEndpointTransition(ctx context.Context, id string, transition func(*EndpointState) Change) error {
	return a.updateEndpoint(ctx, id, func(update *dispatch.EndpointUpdate) error {
		previous := update.Endpoint.State
		change := transition((*EndpointState)(&update.Endpoint.State))
		if change == (Change{}) && update.Endpoint.State != previous { // Only Enable does that.
			update.AddJournalEntry(store.DeliveryKey{}, journalStreakReset, "")
		}
		update.AddAuditEntry(recordChange(update.Endpoint, change, update.Now))
		return nil
	})
}

// DeleteEndpoint removes an endpoint with its deliveries and their attempts, and frees its ID. Its
// audit entries stay. No reader sees any of the rest afterwards; past the first 1,000 deliveries,
// Tick and Run free the space.
func (a API) DeleteEndpoint(ctx context.Context, endpointID string) error {
	return a.updateEndpoint(ctx, endpointID, func(update *dispatch.EndpointUpdate) error {
		update.Delete()
		return nil
	})
}

// deleteEndpointPage deletes up to maxPageSize of a's endpoints, without decoding their settings.
func (a API) deleteEndpointPage(ctx context.Context) error {
	rows, err := a.engine.config.Store.ListEndpoints(ctx, store.EndpointQuery{Tenant: a.tenant, Limit: maxPageSize})
	for i := range rows {
		if err := a.DeleteEndpoint(ctx, rows[i].ID); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return wrapStoreError(err)
}
