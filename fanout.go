package hookretry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/internal/subscribers"
	"github.com/hookretry/hookretry/store"
)

// maxBatchDeliveries bounds the memory of a PublishBatch.
const maxBatchDeliveries = 500_000

// preparedEvent is an event that has been validated and has its key.
type preparedEvent struct {
	store.Event
	generated     bool // its ID was generated from its key
	commitUnknown bool // an Append of it reported an error, and may have committed
	// isTest gives it a single attempt, to recipients alone.
	isTest       bool
	deliverAfter time.Time
	// endpointIDs, unless nil, are its recipients. unknownEndpointID is one that its tenant lacks.
	endpointIDs       []string
	unknownEndpointID string

	recipients subscribers.Set
	resolved   bool // recipients is set
}

func (p *preparedEvent) getName() store.Name   { return store.Name{Tenant: p.Tenant, ID: p.ID} }
func (p *preparedEvent) getTopic() store.Topic { return store.Topic{Tenant: p.Tenant, Type: p.Type} }

// fanOut turns prepared events into deliveries, and stores them in one commit.
type fanOut struct {
	engine *Engine
	outbox store.Outbox
	// inApplicationTx reports that outbox commits later, unseen by the engine.
	inApplicationTx bool
	events          []preparedEvent
	// calls has the Publish of each event in a group commit, and is otherwise empty.
	calls []*publishCall
}

// existingEvent is an event whose id a publish repeats.
type existingEvent struct {
	event     *store.Event
	published Published
}

// publish usually makes one Append, with cached subscribers. It reads first only if it has none, if
// they turn out stale, or if an event's ID turns out to exist.
func (f fanOut) publish(ctx context.Context) ([]Published, error) {
	// Even recipients that were just read are verified, since DeleteTenant can remove their rows. After
	// maxStaleVersions they are not, so that constant edits of endpoints cannot starve a publish.
	const maxConflicts, maxStaleVersions = 5, 4
	checkIDs := slices.ContainsFunc(f.events, func(event preparedEvent) bool { return event.commitUnknown })
	var existing map[store.Name]existingEvent
	for conflictCount, staleCount := 0, 0; conflictCount < maxConflicts; {
		if err := f.resolveRecipients(ctx); err != nil {
			return nil, err
		}
		// A repeat is a duplicate even if one of its endpoints has been deleted since.
		if checkIDs || slices.ContainsFunc(f.events, func(event preparedEvent) bool { return event.unknownEndpointID != "" }) {
			if existing == nil {
				existing = map[store.Name]existingEvent{}
			}
			if err := f.lookUpExistingEvents(ctx, existing); err != nil {
				return nil, err
			}
		}
		plan, err := f.buildPlan(existing)
		if err != nil {
			return nil, err
		}
		if staleCount == maxStaleVersions {
			plan.expectedVersions = nil
		}
		if len(plan.publications) > 0 {
			err = f.outbox.Append(ctx, plan.publications, plan.expectedVersions)
		}
		switch {
		case err == nil:
			return f.reportCommit(ctx, &plan), nil
		case errors.Is(err, store.ErrStaleVersion) && len(plan.expectedVersions) > 0:
			staleCount++
			if err := f.refreshRecipients(ctx); err != nil {
				return nil, err
			}
		case errors.Is(err, ErrConflict):
			checkIDs, conflictCount = true, conflictCount+1
		default:
			for i := range f.events {
				f.events[i].commitUnknown = f.events[i].commitUnknown || !errors.Is(err, store.ErrLocked)
			}
			return nil, wrapStoreError(err)
		}
	}
	return nil, fmt.Errorf("%w: Append returned a duplicate key %d times, but Lookup found no matching event; "+
		"two engines may have the same Config.Rand seed", ErrConflict, maxConflicts)
}

// resolveRecipients gives each event its recipients, from the cache where it can.
func (f fanOut) resolveRecipients(ctx context.Context) error {
	if err := f.lookUpNamedEndpoints(ctx); err != nil {
		return err
	}
	for i := range f.events {
		if event := &f.events[i]; !event.resolved {
			event.recipients, event.resolved = f.engine.subscribers.Get(event.getTopic())
		}
	}
	return f.lookUpSubscribers(ctx)
}

// refreshRecipients reads the recipients of all events again, bypassing the cache.
func (f fanOut) refreshRecipients(ctx context.Context) error {
	for i := range f.events {
		event := &f.events[i]
		event.recipients, event.unknownEndpointID, event.resolved = subscribers.Set{}, "", false
	}
	if err := f.lookUpNamedEndpoints(ctx); err != nil {
		return err
	}
	return f.lookUpSubscribers(ctx)
}

// lookUpNamedEndpoints resolves the events that have endpointIDs, in one read.
func (f fanOut) lookUpNamedEndpoints(ctx context.Context) error {
	var events []*preparedEvent
	for i := range f.events {
		if event := &f.events[i]; !event.resolved && event.endpointIDs != nil {
			events = append(events, event)
		}
	}
	if events == nil {
		return nil
	}
	endpoints := map[store.Name]*store.Subscriber{}
	for _, event := range events {
		for _, id := range event.endpointIDs {
			endpoints[store.Name{Tenant: event.Tenant, ID: id}] = nil
		}
	}
	found, err := f.outbox.Lookup(ctx, store.LookupQuery{Endpoints: slices.Collect(maps.Keys(endpoints))})
	if err != nil {
		return wrapStoreError(err)
	}
	for i, endpoint := range found.Endpoints {
		endpoints[store.Name{Tenant: endpoint.Tenant, ID: endpoint.ID}] = &found.Endpoints[i]
	}
	for _, event := range events {
		for _, id := range event.endpointIDs {
			if endpoint := endpoints[store.Name{Tenant: event.Tenant, ID: id}]; endpoint != nil {
				event.recipients.Subscribers = append(event.recipients.Subscribers, *endpoint)
			} else {
				event.unknownEndpointID = id
			}
		}
		slices.SortFunc(event.recipients.Subscribers, func(a, b store.Subscriber) int { return cmp.Compare(a.Key, b.Key) })
		event.recipients.Version, event.resolved = found.Versions[event.Tenant], true
	}
	return nil
}

// lookUpSubscribers resolves the remaining events by their topics, in one read.
func (f fanOut) lookUpSubscribers(ctx context.Context) error {
	var sets map[store.Topic]subscribers.Set
	for i := range f.events {
		if event := &f.events[i]; !event.resolved {
			if sets == nil {
				sets = map[store.Topic]subscribers.Set{}
			}
			sets[event.getTopic()] = subscribers.Set{}
		}
	}
	if sets == nil {
		return nil
	}
	if _, err := f.engine.subscribers.Lookup(ctx, f.outbox, sets, store.LookupQuery{}); err != nil {
		return wrapStoreError(err)
	}
	for i := range f.events {
		if event := &f.events[i]; !event.resolved {
			event.recipients, event.resolved = sets[event.getTopic()], true
		}
	}
	return nil
}

// lookUpExistingEvents adds to existing the stored events that have the same ids, and that it lacks.
func (f fanOut) lookUpExistingEvents(ctx context.Context, existing map[store.Name]existingEvent) error {
	var names []store.Name
	for i := range f.events {
		event := &f.events[i]
		if _, isKnown := existing[event.getName()]; !isKnown && (!event.generated || event.commitUnknown) {
			names = append(names, event.getName())
		}
	}
	slices.SortFunc(names, func(a, b store.Name) int { return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.ID, b.ID)) })
	found, err := f.outbox.Lookup(ctx, store.LookupQuery{Events: slices.Compact(names)})
	if err != nil {
		return wrapStoreError(err)
	}
	slices.SortFunc(found.Deliveries, func(a, b store.LoggedDelivery) int { return a.Key.Compare(b.Key) })
	deliveries := map[store.Key][]Delivery{}
	for _, delivery := range found.Deliveries {
		deliveries[delivery.Key.Event] = append(deliveries[delivery.Key.Event], newDeliveryView(delivery))
	}
	for i := range found.Events {
		event := &found.Events[i]
		existing[store.Name{Tenant: event.Tenant, ID: event.ID}] = existingEvent{
			event, Published{EventID: event.ID, Deliveries: deliveries[event.Key], Missed: len(event.Missed)},
		}
	}
	return nil
}

// fanOutPlan is what a publish will store. Its other fields have an element for each event.
type fanOutPlan struct {
	publications     []store.Publication
	expectedVersions []store.TenantVersion
	// published is set for the events that exist, and sourceIndex is that of the first event with
	// the same id for the others. It is noSource for the former.
	published   []Published
	sourceIndex []int
	// missedKeys has Event.Missed, by index, for the events that an Append stored before it reported an error.
	missedKeys map[int][]store.EndpointKey
}

const noSource = -1

func (f fanOut) buildPlan(existing map[store.Name]existingEvent) (fanOutPlan, error) {
	count, deliveryCount := len(f.events), 0
	for i := range f.events {
		deliveryCount += len(f.events[i].recipients.Subscribers)
	}
	if count > 1 && deliveryCount > maxBatchDeliveries {
		return fanOutPlan{}, newInvalidError("the batch", "makes %d deliveries, and the limit is %d; split it", deliveryCount, maxBatchDeliveries)
	}
	plan := fanOutPlan{publications: make([]store.Publication, 0, count), published: make([]Published, count), sourceIndex: make([]int, count)}
	firstIndexes, seenVersions := map[store.Name]int{}, map[store.TenantVersion]bool{}
	for i := range f.events {
		event := &f.events[i]
		var original *store.Event
		if stored, ok := existing[event.getName()]; ok {
			original, plan.published[i], plan.sourceIndex[i] = stored.event, stored.published, noSource
			plan.published[i].Deliveries = slices.Clone(stored.published.Deliveries)
			if plan.published[i].Duplicate = !event.commitUnknown || stored.event.Key != event.Key; !plan.published[i].Duplicate {
				if plan.missedKeys == nil {
					plan.missedKeys = map[int][]store.EndpointKey{}
				}
				plan.missedKeys[i] = stored.event.Missed
			}
		} else if first, ok := firstIndexes[event.getName()]; ok {
			original, plan.sourceIndex[i] = &f.events[first].Event, first
		}
		if original != nil {
			if original.Type != event.Type {
				return fanOutPlan{}, fmt.Errorf("%w: event %q was published before with the type %q, not %q; give a new event its own id",
					ErrConflict, event.ID, original.Type, event.Type)
			}
			if !bytes.Equal(original.Body, event.Body) {
				return fanOutPlan{}, fmt.Errorf("%w: event %q was published before with another body (%d bytes then, %d now); "+
					"repeat the same bytes, or give a new event its own id", ErrConflict, event.ID, len(original.Body), len(event.Body))
			}
			if !attributes.MatchContent(original.Attributes, event.Attributes) {
				return fanOutPlan{}, fmt.Errorf("%w: event %q was published before with another ContentType, Metadata or EndpointIDs", ErrConflict, event.ID)
			}
			continue
		}
		if event.unknownEndpointID != "" {
			return fanOutPlan{}, fmt.Errorf("%w (in Event.EndpointIDs)", newNotFoundError("endpoint", event.unknownEndpointID))
		}
		if plan.sourceIndex[i] = i; !event.generated && count > 1 {
			firstIndexes[event.getName()] = i
		}
		if version := (store.TenantVersion{Tenant: event.Tenant, Version: event.recipients.Version}); !seenVersions[version] {
			seenVersions[version], plan.expectedVersions = true, append(plan.expectedVersions, version)
		}
		plan.publications = append(plan.publications, f.createDeliveries(event))
	}
	return plan, nil
}

// createDeliveries makes an event's deliveries, in the order in which the endpoints were added.
func (f fanOut) createDeliveries(event *preparedEvent) store.Publication {
	publication := store.Publication{Event: event.Event, Deliveries: make([]store.Delivery, 0, len(event.recipients.Subscribers))}
	now := microtime.PickLatest(event.Key.Time(), event.deliverAfter)
	for i := range event.recipients.Subscribers {
		subscriber := &event.recipients.Subscribers[i]
		key, endpoint := store.DeliveryKey{Event: event.Key, Endpoint: subscriber.Key}, EndpointState{Disabled: subscriber.Disabled, Epoch: subscriber.Epoch}
		policy, _ := f.engine.findPolicy(subscriber.Policy)
		state, ok := policy.NewDelivery(endpoint, formatIDForJitter(&policy, key), now)
		if event.isTest {
			state, ok = newSingleAttemptDelivery(endpoint, 0, now), true
		}
		if !ok {
			publication.Event.Missed = append(publication.Event.Missed, subscriber.Key)
			continue
		}
		publication.Deliveries = append(publication.Deliveries, store.Delivery{Key: key, BodyBytes: len(event.Body), State: storeDeliveryState(&state)})
	}
	return publication
}

// reportCommit notifies the dispatcher and the observer, and returns the result of each event.
func (f fanOut) reportCommit(ctx context.Context, plan *fanOutPlan) []Published {
	switch {
	case len(plan.publications) == 0:
	case f.inApplicationTx:
		f.engine.dispatch.NotifyWork()
	default:
		f.engine.dispatch.NotifyPublished(plan.publications)
	}
	publications := plan.publications
	for i, source := range plan.sourceIndex {
		switch source {
		case noSource:
			if published := &plan.published[i]; !published.Duplicate { // An earlier Append stored it, but reported an error.
				f.engine.dispatch.NotifyWork()
				f.observePublished(ctx, i, len(published.Deliveries), plan.missedKeys[i])
			}
		case i:
			plan.published[i] = buildPublished(&f.events[i], &publications[0])
			f.observePublished(ctx, i, len(publications[0].Deliveries), publications[0].Event.Missed)
			publications[0], publications = store.Publication{}, publications[1:] // A large batch need not be in memory twice.
		default:
			plan.published[i] = plan.published[source]
			plan.published[i].Duplicate, plan.published[i].Deliveries = true, slices.Clone(plan.published[source].Deliveries)
		}
	}
	return plan.published
}

func buildPublished(event *preparedEvent, publication *store.Publication) Published {
	published := Published{EventID: event.ID, Deliveries: make([]Delivery, 0, len(publication.Deliveries)), Missed: len(publication.Event.Missed)}
	for _, subscriber := range event.recipients.Subscribers {
		index := len(published.Deliveries)
		if index == len(publication.Deliveries) || publication.Deliveries[index].Key.Endpoint != subscriber.Key {
			continue
		}
		published.Deliveries = append(published.Deliveries, newDeliveryView(store.LoggedDelivery{
			Delivery: publication.Deliveries[index], Tenant: event.Tenant, EventID: event.ID, EventType: event.Type,
			EndpointID: subscriber.ID, EndpointEpoch: subscriber.Epoch,
		}))
	}
	return published
}

// observePublished calls Observer.Published for f.events[index], with the context of that event's caller.
// missedKeys is in ascending order, as the recipients are.
func (f fanOut) observePublished(ctx context.Context, index, deliveryCount int, missedKeys []store.EndpointKey) {
	config, event := &f.engine.config, &f.events[index]
	if f.inApplicationTx || config.Observer.Published == nil {
		return
	}
	if len(f.calls) > 0 {
		ctx = f.calls[index].ctx
	}
	var missedIDs []string
	for _, subscriber := range event.recipients.Subscribers {
		if _, isMissed := slices.BinarySearch(missedKeys, subscriber.Key); isMissed {
			missedIDs = append(missedIDs, subscriber.ID)
		}
	}
	callObserver(ctx, config.Logger, config.Observer.Published, ObservedEvent{event.ID, event.Tenant, event.Type, deliveryCount, missedIDs})
}

// formatIDForJitter returns a delivery's id if policy needs it. Formatting one allocates.
func formatIDForJitter(policy *Policy, key store.DeliveryKey) string {
	if policy.Jitter == 0 && !policy.FullJitter {
		return ""
	}
	return ids.FormatDelivery(key)
}
