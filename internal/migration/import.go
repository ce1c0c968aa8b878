package migration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

const (
	// maxImportRows bounds the events and deliveries of one commit, and so how long it blocks publishers.
	maxImportRows = 4000
	// minHighFanOut is the number of deliveries that cost as much to read as one call of the store.
	minHighFanOut = 8
	// maxImportTries bounds the tries of a batch that races with other writers.
	maxImportTries = 5
	// importRetryWait is the wait between those tries.
	importRetryWait = 50 * time.Millisecond
)

// RecordError is an error about the input record at Index.
type RecordError struct {
	Index int
	Err   error
}

func (e *RecordError) Error() string { return fmt.Sprintf("%v (at index %d)", e.Err, e.Index) }
func (e *RecordError) Unwrap() error { return e.Err }

// Import groups deliveries by event, and stores those that a store does not have. The zero value is empty.
type Import struct {
	groups       []eventGroup
	groupIndexes map[store.Name]int
	importedIDs  map[recipient]string
	// skipLookup is set after a batch whose events were all new. Append detects an event that is not.
	skipLookup bool
}

type recipient struct {
	groupIndex int
	endpoint   store.EndpointKey
}

type eventGroup struct {
	event      store.Event
	deliveries []indexedDelivery
}

type indexedDelivery struct {
	index    int // in the input
	eventID  string
	delivery store.Delivery
}

// AddDelivery adds the input record at index. It sets delivery's Key.Event and BodyBytes. Of the
// events with the same tenant and id, only the first is stored.
func (i *Import) AddDelivery(index int, event *store.Event, delivery store.Delivery) error {
	if i.groupIndexes == nil {
		i.groupIndexes, i.importedIDs = map[store.Name]int{}, map[recipient]string{}
	}
	groupIndex, exists := i.groupIndexes[getEventName(event)]
	if !exists {
		groupIndex = len(i.groups)
		i.groupIndexes[getEventName(event)], i.groups = groupIndex, append(i.groups, eventGroup{event: *event})
	}
	group, key := &i.groups[groupIndex], recipient{groupIndex, delivery.Key.Endpoint}
	if err := checkSameEvent(&group.event, event); err != nil {
		return err
	}
	delivery.BodyBytes = len(event.Body)
	record := indexedDelivery{index, event.ID, delivery}
	if importedID, exists := i.importedIDs[key]; exists {
		return record.checkStoredID(importedID)
	}
	i.importedIDs[key], group.deliveries = delivery.ImportedID, append(group.deliveries, record)
	return nil
}

func getEventName(event *store.Event) store.Name {
	return store.Name{Tenant: event.Tenant, ID: event.ID}
}

func checkSameEvent(existing, imported *store.Event) error {
	if existing.Type != imported.Type || !bytes.Equal(existing.Body, imported.Body) || !attributes.MatchContent(existing.Attributes, imported.Attributes) {
		return fmt.Errorf("%w: event %q exists with another type, body, content type or metadata", store.ErrConflict, imported.ID)
	}
	return nil
}

// checkStoredID checks the ImportedID of the existing delivery of the same event to the same endpoint.
func (d *indexedDelivery) checkStoredID(storedID string) error {
	if storedID != d.delivery.ImportedID {
		return fmt.Errorf("%w: event %q has a delivery to this endpoint with an id other than %q", store.ErrConflict, d.eventID, d.delivery.ImportedID)
	}
	return nil
}

// Commit stores the deliveries in batches, and returns how many it added, also with an error.
func (i *Import) Commit(ctx context.Context, s store.Store) (addedCount int, err error) {
	for groups := i.groups; len(groups) > 0; {
		groupCount := 0
		for rowCount, byteCount := 0, 0; groupCount < len(groups) && rowCount < maxImportRows && byteCount < maxBatchBytes; groupCount++ {
			rowCount, byteCount = rowCount+1+len(groups[groupCount].deliveries), byteCount+len(groups[groupCount].event.Body)
		}
		for tryCount := 1; ; tryCount++ {
			count, err := i.commitGroups(ctx, s, groups[:groupCount])
			if addedCount += count; err == nil {
				break
			}
			if errors.As(err, new(*RecordError)) {
				return addedCount, err
			}
			isRace := errors.Is(err, store.ErrConflict) || errors.Is(err, store.ErrLocked) || errors.Is(err, errParentMissing)
			if !isRace || tryCount == maxImportTries {
				return addedCount, background.WrapStoreError(err)
			}
			if !i.skipLookup {
				background.Sleep(ctx, importRetryWait, nil)
			}
			i.skipLookup = false
		}
		groups = groups[groupCount:]
	}
	return addedCount, nil
}

// commitGroups appends the new events with their pending deliveries, and then adds the other deliveries.
func (i *Import) commitGroups(ctx context.Context, s store.Store, groups []eventGroup) (addedCount int, err error) {
	var found store.LookupResult
	if !i.skipLookup {
		if found, err = findStoredEvents(ctx, s, groups); err != nil {
			return 0, err
		}
	}
	publications, others, err := planImport(groups, &found)
	if err == nil && len(publications) > 0 {
		err = s.Append(ctx, publications, nil)
	}
	if err != nil {
		return 0, err
	}
	i.skipLookup = len(found.Events) == 0
	for index := range publications {
		addedCount += len(publications[index].Deliveries)
	}
	if len(others) == 0 {
		return addedCount, nil
	}
	otherCount, err := addToStoredEvents(ctx, s, others)
	return addedCount + otherCount, err
}

// planImport splits the deliveries that found lacks into those that Append can store, and the others.
func planImport(groups []eventGroup, found *store.LookupResult) (publications []store.Publication, others []indexedDelivery, err error) {
	storedEvents, storedIDs := make(map[store.Name]*store.Event, len(found.Events)), make(map[store.DeliveryKey]string, len(found.Deliveries))
	for index := range found.Events {
		storedEvents[getEventName(&found.Events[index])] = &found.Events[index]
	}
	for index := range found.Deliveries {
		storedIDs[found.Deliveries[index].Key] = found.Deliveries[index].ImportedID
	}
	for groupIndex := range groups {
		group := &groups[groupIndex]
		event, isEventStored := storedEvents[getEventName(&group.event)]
		if !isEventStored {
			event, publications = &group.event, append(publications, store.Publication{Event: group.event})
		} else if err := checkSameEvent(event, &group.event); err != nil {
			return nil, nil, &RecordError{group.deliveries[0].index, err}
		}
		for _, record := range group.deliveries {
			delivery := &record.delivery
			delivery.Key.Event = event.Key
			switch storedID, isStored := storedIDs[delivery.Key]; {
			case isStored:
				if err := record.checkStoredID(storedID); err != nil {
					return nil, nil, &RecordError{record.index, err}
				}
			case isEventStored || delivery.State.Status != store.StatusPending:
				others = append(others, record)
			default:
				publication := &publications[len(publications)-1]
				publication.Deliveries = append(publication.Deliveries, *delivery)
			}
		}
	}
	return publications, others, nil
}

// addToStoredEvents adds those of records that s does not have in one commit, and moves wake times
// earlier exactly as Append does.
func addToStoredEvents(ctx context.Context, s store.Store, records []indexedDelivery) (addedCount int, err error) {
	deliveries := make([]store.Delivery, len(records))
	for index := range records {
		deliveries[index] = records[index].delivery
	}
	err = updateWithDeliveries(ctx, s, deliveries, func(tx store.Tx, update *deliveryUpdate) error {
		for index := range records {
			if storedID, isStored := update.storedImportedIDs[records[index].delivery.Key]; isStored {
				if err := records[index].checkStoredID(storedID); err != nil {
					return &RecordError{records[index].index, err}
				}
			}
		}
		earliestDue := make(map[store.EndpointKey]time.Time, len(update.locked))
		for index := range update.missing {
			key := update.missing[index].Key.Endpoint
			earliestDue[key] = microtime.PickEarliest(earliestDue[key], update.missing[index].State.Due)
		}
		for index := range update.locked {
			row := &update.locked[index]
			row.WakeAt = microtime.PickEarliest(row.WakeAt, earliestDue[row.Key])
		}
		addedCount = len(update.missing)
		return tx.Write(store.Changes{Endpoints: update.locked, Added: update.missing})
	})
	if err != nil {
		return 0, err
	}
	return addedCount, nil
}

// findStoredEvents returns the events of groups that s has, and may return their deliveries.
//
// Lookup takes one call, but reads every delivery of each event, which is quadratic in the fan-out if
// the input is sorted by endpoint. So if the first event has many, it reads the events one by one.
func findStoredEvents(ctx context.Context, s store.Store, groups []eventGroup) (found store.LookupResult, err error) {
	keys := store.KeyRange{Tenant: &groups[0].event.Tenant, To: store.MaxKey(), Limit: minHighFanOut}
	sample, err := s.ListDeliveries(ctx, store.DeliveryQuery{KeyRange: keys, EventID: groups[0].event.ID})
	if err != nil {
		return found, err
	}
	if len(sample) < minHighFanOut {
		names := make([]store.Name, len(groups))
		for index := range groups {
			names[index] = getEventName(&groups[index].event)
		}
		return s.Lookup(ctx, store.LookupQuery{Events: names})
	}
	for index := range groups {
		keys.Tenant = &groups[index].event.Tenant
		events, err := s.ListEvents(ctx, store.EventQuery{KeyRange: keys, ID: groups[index].event.ID, Bodies: true})
		if err != nil {
			return found, err
		}
		found.Events = append(found.Events, events...)
	}
	return found, nil
}
