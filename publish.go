package hookretry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v4"

	"github.com/hookretry/hookretry/internal/attributes"
	"github.com/hookretry/hookretry/internal/background"
	"github.com/hookretry/hookretry/internal/groupcommit"
	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/store"
)

// Event is what the application publishes.
type Event struct {
	// ID is generated if empty. Give one to make publishing safe to repeat.
	ID     string `json:"id"`
	Tenant string `json:"tenant"`
	Type   string `json:"type"`
	// Body is sent byte for byte.
	Body []byte `json:"body,omitempty"`
	// ContentType is the media type of Body. If it is empty, httpsender sends application/json.
	ContentType string `json:"content_type,omitempty"`
	// Metadata is the application's own, up to 8 KiB. The Sender gets it, and the receiver does not.
	Metadata map[string]string `json:"metadata,omitempty"`
	// DeliverAfter is when the schedule starts, at most 366 days ahead. A zero or past time is now.
	DeliverAfter time.Time `json:"deliver_after,omitzero"`
	// EndpointIDs, unless nil, are from 1 to 100 endpoints that get the event in place of its
	// subscribers, whatever they subscribe to. One that is not of the event's tenant is ErrNotFound.
	EndpointIDs []string `json:"endpoint_ids,omitempty"`
}

// Published is the outcome of publishing an event.
type Published struct {
	EventID string `json:"event_id"`
	// Duplicate reports that the event already existed, and that Deliveries are those it had.
	Duplicate  bool       `json:"duplicate"`
	Deliveries []Delivery `json:"deliveries"`
	// Missed counts the subscribers that got no delivery because they were disabled.
	Missed int `json:"missed"`
}

// Publisher is implemented by an Engine, by its view for a tenant, and by either of them bound to a transaction.
type Publisher interface {
	Publish(ctx context.Context, event Event) (Published, error)
	PublishBatch(ctx context.Context, events []Event) ([]Published, error)
}

// Envelope returns event with the usual JSON body, {"id", "type", "time", "data"}, so that the id in
// the payload is the event's. If event has no ID it gets one.
func (a API) Envelope(event Event, at time.Time, data any) (Event, error) {
	if event.ID == "" {
		key, err := a.engine.keys.Next(a.engine.readClock())
		if err != nil {
			return Event{}, err
		}
		event.ID = ids.NewEnvelopeID(key)
	}
	body, err := json.Marshal(struct {
		ID   string    `json:"id"`
		Type string    `json:"type"`
		Time time.Time `json:"time"`
		Data any       `json:"data"`
	}{event.ID, event.Type, at.UTC(), data})
	if err != nil {
		return Event{}, newInvalidError("data", "cannot be written as JSON: %v", err)
	}
	event.Body = body
	return event, nil
}

// Publish stores an event, with a delivery for each enabled endpoint of its tenant that subscribes
// to its type. When it returns nil all of that is durable; otherwise all or nothing is.
//
// Publishing an ID again in the same tenant makes nothing new, and sets Duplicate. With another
// Type, Body, ContentType, Metadata or EndpointIDs it is ErrConflict. The first DeliverAfter stays.
func (a API) Publish(ctx context.Context, event Event) (Published, error) {
	e := a.engine
	prepared, err := a.prepareEvent(event, e.readClock(), e.captureTraceContext(ctx))
	if err != nil {
		return Published{}, err
	}
	call := &publishCall{ctx: ctx, events: [1]preparedEvent{prepared}}
	if err := (fanOut{engine: e, outbox: e.config.Store, events: call.events[:]}).resolveRecipients(ctx); err != nil {
		return Published{}, err
	}
	// Callers share a commit, unless this one's rows would slow it down for the others.
	if rowCount := 1 + len(call.events[0].recipients.Subscribers) + (len(event.Body)+len(prepared.Attributes))/1024; rowCount <= groupcommit.MaxBatchWeight/8 {
		call.events[0].Body = bytes.Clone(event.Body) // The leader may use it after this caller has returned.
		if err := e.publishQueue.Submit(ctx, call, rowCount, func(calls []*publishCall) { e.commitGroup(ctx, calls) }); err != nil {
			return Published{}, err
		}
		if call.done {
			return call.published, call.err
		}
	}
	return getFirstResult(e.publishWhenUnlocked(ctx, call.events[:]))
}

// PublishBatch publishes events in one commit: all of them, or none. The limits are 100,000 events
// and 500,000 deliveries.
func (a API) PublishBatch(ctx context.Context, events []Event) ([]Published, error) {
	prepared, err := a.prepareBatch(ctx, events)
	if err != nil || len(prepared) == 0 {
		return nil, err
	}
	return a.engine.publishWhenUnlocked(ctx, prepared)
}

// WithTx returns a Publisher whose events commit or roll back with the application's transaction.
// The SQLite and PostgreSQL stores make an Outbox of one:
//
//	engine.WithTx(db.Tx(tx)).Publish(ctx, event)
func (a API) WithTx(tx store.Outbox) Publisher { return transactionPublisher{a, tx} }

type transactionPublisher struct {
	api    API
	outbox store.Outbox
}

func (p transactionPublisher) Publish(ctx context.Context, event Event) (Published, error) {
	prepared, err := p.api.prepareEvent(event, p.api.engine.readClock(), p.api.engine.captureTraceContext(ctx))
	if err != nil {
		return Published{}, err
	}
	return getFirstResult(p.publishPrepared(ctx, []preparedEvent{prepared}))
}

func (p transactionPublisher) PublishBatch(ctx context.Context, events []Event) ([]Published, error) {
	prepared, err := p.api.prepareBatch(ctx, events)
	if err != nil || len(prepared) == 0 {
		return nil, err
	}
	return p.publishPrepared(ctx, prepared)
}

func (p transactionPublisher) publishPrepared(ctx context.Context, events []preparedEvent) ([]Published, error) {
	return fanOut{engine: p.api.engine, outbox: p.outbox, inApplicationTx: true, events: events}.publish(ctx)
}

// SendTest publishes an event to one endpoint alone, whatever that subscribes to. It gets a single
// attempt, due now, whose failure does not lengthen the streak. An event with no Type is of type
// "webhook.test", and one with no Body gets an Envelope with empty data.
//
// A disabled endpoint gets it too, and stays disabled with the same streak. A paused one is
// ErrPaused. WaitForDelivery returns the result.
func (a API) SendTest(ctx context.Context, endpointID string, event Event) (Delivery, error) {
	e := a.engine
	endpoint, err := a.findEndpoint(ctx, endpointID)
	switch {
	case err != nil:
		return Delivery{}, err
	case endpoint.State.Paused:
		return Delivery{}, fmt.Errorf("%w: %q", ErrPaused, endpointID)
	case event.EndpointIDs != nil || !event.DeliverAfter.IsZero():
		return Delivery{}, newInvalidError("Event.EndpointIDs and DeliverAfter", "cannot be set for SendTest")
	}
	event.Type = cmp.Or(event.Type, "webhook.test")
	if event.Body == nil {
		event, err = a.Envelope(event, e.readClock(), struct{}{})
		if err != nil {
			return Delivery{}, err
		}
	}
	prepared, err := e.Tenant(endpoint.Tenant).prepareEvent(event, e.readClock(), e.captureTraceContext(ctx))
	if err != nil {
		return Delivery{}, err
	}
	prepared.isTest = true
	prepared.endpointIDs = []string{endpointID}
	published, err := getFirstResult(e.publishWhenUnlocked(ctx, []preparedEvent{prepared}))
	if err != nil {
		return Delivery{}, err
	}
	for _, delivery := range published.Deliveries {
		if delivery.EndpointID == endpointID {
			return delivery, nil
		}
	}
	return Delivery{}, fmt.Errorf("%w: event %q was published before, and not to this endpoint", ErrConflict, published.EventID)
}

func getFirstResult(published []Published, err error) (Published, error) {
	if err != nil {
		return Published{}, err
	}
	return published[0], nil
}

func (e *Engine) captureTraceContext(ctx context.Context) string {
	const maxTraceContextBytes = 1024
	if capture := e.config.Observer.CaptureTraceContext; capture != nil {
		if traceContext := capture(ctx); len(traceContext) <= maxTraceContextBytes && utf8.ValidString(traceContext) {
			return traceContext
		}
	}
	return ""
}

// buildAttributes validates the optional fields of event.
func buildAttributes(event *Event, now time.Time) (attributes.Attributes, error) {
	const maxEndpointIDs, maxDelayDays = 100, 366
	optional := attributes.Attributes{ContentType: event.ContentType, Metadata: event.Metadata}
	if event.DeliverAfter.Sub(now) > maxDelayDays*24*time.Hour {
		return optional, newInvalidError("Event.DeliverAfter", "is %v, and the limit is %d days from now", event.DeliverAfter.UTC(), maxDelayDays)
	}
	if event.DeliverAfter.After(now) {
		optional.DeliverAfter = microtime.AddRoundedUp(event.DeliverAfter, 0)
	}
	if event.EndpointIDs != nil {
		if count := len(event.EndpointIDs); count == 0 || count > maxEndpointIDs {
			return optional, newInvalidError("Event.EndpointIDs", "has %d ids, and must have from 1 to %d, or be nil for all subscribers", count, maxEndpointIDs)
		}
		optional.EndpointIDs = slices.Compact(slices.Sorted(slices.Values(event.EndpointIDs)))
	}
	for _, id := range optional.EndpointIDs {
		if err := validate.CheckID(id); err != nil {
			return optional, newInvalidError("Event.EndpointIDs", "has an id that %v", err)
		}
	}
	return optional, cmp.Or(checkField("Event.ContentType", checkContentType(event.ContentType)), checkField("Event.Metadata", validate.CheckMap(event.Metadata)))
}

func checkContentType(contentType string) error {
	if err := validate.CheckName(contentType); err != nil || contentType == "" {
		return err
	}
	if mediaType, _, err := mime.ParseMediaType(contentType); err != nil || !strings.Contains(mediaType, "/") {
		return fmt.Errorf("is %q, and must be a media type such as application/json", contentType)
	}
	return nil
}

func (a API) prepareEvent(event Event, now time.Time, traceContext string) (preparedEvent, error) {
	if limit := a.engine.config.MaxBodyBytes; len(event.Body) > limit {
		return preparedEvent{}, newInvalidError("Event.Body", "is %d bytes, and the limit is %d (Config.MaxBodyBytes)", len(event.Body), limit)
	}
	if err := a.assignTenant("Event.Tenant", &event.Tenant); err != nil {
		return preparedEvent{}, err
	}
	if err := cmp.Or(checkField("Event.ID", validate.CheckName(event.ID)), checkField("Event.Tenant", validate.CheckName(event.Tenant)),
		checkField("Event.Type", validate.CheckID(event.Type))); err != nil {
		return preparedEvent{}, err
	}
	optional, err := buildAttributes(&event, now)
	if err != nil {
		return preparedEvent{}, err
	}
	optional.TraceContext = traceContext
	encoded, err := attributes.Encode(optional)
	if err != nil {
		return preparedEvent{}, err
	}
	key, err := a.engine.keys.Next(now)
	prepared := preparedEvent{
		Event:        store.Event{Key: key, Tenant: event.Tenant, ID: event.ID, Type: event.Type, Attributes: encoded, Body: event.Body},
		deliverAfter: optional.DeliverAfter, endpointIDs: optional.EndpointIDs,
	}
	if event.ID == "" {
		prepared.ID = ids.Format(ids.Event, key)
		prepared.generated = true
	}
	return prepared, err
}

func (a API) prepareBatch(ctx context.Context, events []Event) (prepared []preparedEvent, err error) {
	const maxBatchEvents = 100_000
	if len(events) > maxBatchEvents {
		return nil, newInvalidError("the batch", "has %d events, and the limit is %d", len(events), maxBatchEvents)
	}
	prepared = make([]preparedEvent, len(events))
	now := a.engine.readClock()
	traceContext := a.engine.captureTraceContext(ctx)
	for i, event := range events {
		prepared[i], err = a.prepareEvent(event, now, traceContext)
		if err != nil {
			return nil, fmt.Errorf("%w (at index %d of the batch)", err, i)
		}
	}
	return prepared, nil
}

// publishCall is a Publish that waits for a group commit.
type publishCall struct {
	ctx       context.Context //nolint:containedctx // The goroutine that commits the group passes it to Observer.Published.
	events    [1]preparedEvent
	done      bool
	published Published
	err       error
}

// groupCommitTimeout bounds how long a broken connection keeps the callers that shared its commit.
const groupCommitTimeout = time.Second

// commitGroup tries one commit for all of the calls. If that fails each continues alone, so that no
// caller gets an error for another's event or context.
func (e *Engine) commitGroup(ctx context.Context, calls []*publishCall) {
	events := make([]preparedEvent, len(calls))
	for i, call := range calls {
		events[i] = call.events[0]
	}
	if len(calls) > 1 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, groupCommitTimeout)
		defer cancel()
	}
	published, err := fanOut{engine: e, outbox: e.config.Store, events: events, calls: calls}.publish(ctx)
	done := err == nil || (len(calls) == 1 && !errors.Is(err, store.ErrLocked))
	for i, call := range calls {
		call.events[0] = events[i]
		call.done = done
		call.err = err
		if err == nil {
			call.published = published[i]
		}
	}
}

// publishWhenUnlocked publishes in a commit of its own. While an open transaction holds one of the
// ids it waits with no connection, and all such callers together retry on at most one.
func (e *Engine) publishWhenUnlocked(ctx context.Context, events []preparedEvent) ([]Published, error) {
	publisher := fanOut{engine: e, outbox: e.config.Store, events: events}
	published, err := publisher.publish(ctx)
	if !errors.Is(err, store.ErrLocked) {
		return published, err
	}
	waits := backoff.NewExponentialBackOff(backoff.WithInitialInterval(5*time.Millisecond), backoff.WithMaxInterval(500*time.Millisecond), backoff.WithMaxElapsedTime(0))
	for errors.Is(err, store.ErrLocked) {
		background.Sleep(ctx, waits.NextBackOff(), nil)
		err = e.lockedRetries.Acquire(ctx, 1)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", store.ErrLocked, err)
		}
		published, err = func() ([]Published, error) {
			defer e.lockedRetries.Release(1)
			return publisher.publish(ctx)
		}()
		if ctx.Err() != nil && err != nil {
			return nil, fmt.Errorf("%w: %w", store.ErrLocked, ctx.Err())
		}
	}
	return published, err
}
