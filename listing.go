package hookretry

import (
	"cmp"
	"context"
	"iter"
	"strconv"
	"time"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/internal/validate"
	"github.com/hookretry/hookretry/store"
)

const maxPageSize = 1000

// Page is a part of a listing, newest first.
type Page[T any] struct {
	Items []T `json:"items"`
	// Next is the Cursor of the next page, or empty on the last. Following it neither skips nor
	// repeats a record, whatever is added or removed meanwhile.
	Next string `json:"next,omitempty"`
}

// EndpointFilter selects endpoints. In every filter a zero field matches all, and Limit is the
// size of a page: 100 if zero, and at most 1,000. To select a tenant, use [Engine.Tenant].
type EndpointFilter struct {
	Enabled *bool
	Cursor  string
	Limit   int
}

// DeliveryFilter selects deliveries.
type DeliveryFilter struct {
	EndpointID string
	EventID    string
	EventType  string // exact, not a pattern
	Status     Status
	// Since and Until bound the time of publishing. Since is inclusive, and Until is not.
	Since, Until time.Time
	Cursor       string
	Limit        int
}

// EventFilter selects events.
type EventFilter struct {
	Type         string // exact, not a pattern
	Since, Until time.Time
	Cursor       string
	Limit        int
}

// AuditFilter selects audit entries.
type AuditFilter struct {
	EndpointID   string
	Since, Until time.Time
	Cursor       string
	Limit        int
}

// ListEndpoints returns a page of endpoints. One whose settings this engine cannot read is Sealed.
func (a API) ListEndpoints(ctx context.Context, f EndpointFilter) (Page[Endpoint], error) {
	q, err := a.buildEndpointQuery(f)
	if err != nil {
		return Page[Endpoint]{}, err
	}
	rows, err := a.engine.config.Store.ListEndpoints(ctx, q)
	formatCursor := func(ep store.Endpoint) string { return strconv.FormatInt(int64(ep.Key), 10) }
	return buildPage(rows, q.Limit, a.engine.newListedEndpoint, formatCursor), wrapStoreError(err)
}

// ListDeliveries returns a page of deliveries. An EndpointID that does not exist is ErrNotFound.
func (a API) ListDeliveries(ctx context.Context, f DeliveryFilter) (Page[Delivery], error) {
	q, err := a.buildDeliveryQuery(ctx, f)
	if err != nil {
		return Page[Delivery]{}, err
	}
	rows, err := a.engine.config.Store.ListDeliveries(ctx, q)
	return buildPage(rows, q.Limit, newDeliveryView, func(d store.LoggedDelivery) string { return ids.FormatDelivery(d.Key) }), wrapStoreError(err)
}

// ListEvents returns a page of events, without their bodies.
func (a API) ListEvents(ctx context.Context, f EventFilter) (Page[LoggedEvent], error) {
	q, err := a.buildEventQuery(f)
	if err != nil {
		return Page[LoggedEvent]{}, err
	}
	rows, err := a.engine.config.Store.ListEvents(ctx, q)
	var decodeErr error
	page := buildPage(rows, q.Limit, func(ev store.Event) LoggedEvent {
		view, err := newEventView(ev)
		decodeErr = cmp.Or(decodeErr, err)
		return view
	}, func(ev store.Event) string { return ids.Format(ids.Event, ev.Key) })
	return page, cmp.Or(wrapStoreError(err), decodeErr)
}

// ListAudit returns a page of the audit log, which outlives the endpoints that it names.
func (a API) ListAudit(ctx context.Context, f AuditFilter) (Page[AuditEntry], error) {
	q, err := a.buildAuditQuery(f)
	if err != nil {
		return Page[AuditEntry]{}, err
	}
	rows, err := a.engine.config.Store.ListAudit(ctx, q)
	return buildPage(rows, q.Limit, newAuditView, func(entry store.Audit) string { return ids.Format(ids.Audit, entry.Key) }), wrapStoreError(err)
}

// Endpoints ranges over every page of ListEndpoints. It ends after an error.
func (a API) Endpoints(ctx context.Context, f EndpointFilter) iter.Seq2[Endpoint, error] {
	return iteratePages(ctx, a.ListEndpoints, f, func(f *EndpointFilter) *string { return &f.Cursor })
}

// Deliveries ranges over every page of ListDeliveries. It ends after an error.
func (a API) Deliveries(ctx context.Context, f DeliveryFilter) iter.Seq2[Delivery, error] {
	return iteratePages(ctx, a.ListDeliveries, f, func(f *DeliveryFilter) *string { return &f.Cursor })
}

// Events ranges over every page of ListEvents. It ends after an error.
func (a API) Events(ctx context.Context, f EventFilter) iter.Seq2[LoggedEvent, error] {
	return iteratePages(ctx, a.ListEvents, f, func(f *EventFilter) *string { return &f.Cursor })
}

// Audit ranges over every page of ListAudit. It ends after an error.
func (a API) Audit(ctx context.Context, f AuditFilter) iter.Seq2[AuditEntry, error] {
	return iteratePages(ctx, a.ListAudit, f, func(f *AuditFilter) *string { return &f.Cursor })
}

// CountEndpoints counts what Endpoints would range over.
func (a API) CountEndpoints(ctx context.Context, f EndpointFilter) (int, error) {
	q, err := a.buildEndpointQuery(f)
	return a.countRows(ctx, q, err)
}

// CountDeliveries counts what Deliveries would range over.
func (a API) CountDeliveries(ctx context.Context, f DeliveryFilter) (int, error) {
	q, err := a.buildDeliveryQuery(ctx, f)
	return a.countRows(ctx, q, err)
}

// CountEvents counts what Events would range over.
func (a API) CountEvents(ctx context.Context, f EventFilter) (int, error) {
	q, err := a.buildEventQuery(f)
	return a.countRows(ctx, q, err)
}

// CountAudit counts what Audit would range over.
func (a API) CountAudit(ctx context.Context, f AuditFilter) (int, error) {
	q, err := a.buildAuditQuery(f)
	return a.countRows(ctx, q, err)
}

func (a API) countRows(ctx context.Context, q store.Query, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	n, err := a.engine.config.Store.CountRows(ctx, q)
	return n, wrapStoreError(err)
}

// buildPage takes rows that were read with one more than a page for a limit.
func buildPage[R, T any](rows []R, limit int, view func(R) T, cursor func(R) string) Page[T] {
	var page Page[T]
	if len(rows) == limit {
		rows = rows[:limit-1]
		page.Next = cursor(rows[len(rows)-1])
	}
	page.Items = make([]T, len(rows))
	for i, row := range rows {
		page.Items[i] = view(row)
	}
	return page
}

func iteratePages[F, T any](ctx context.Context, list func(context.Context, F) (Page[T], error), first F, cursor func(*F) *string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for f := first; ; {
			page, err := list(ctx, f)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if *cursor(&f) = page.Next; page.Next == "" {
				return
			}
		}
	}
}

// buildKeyRange checks what all filters have in common. Its limit is one more than a page.
func (a API) buildKeyRange(since, until time.Time, limit int) (store.KeyRange, error) {
	keys := store.KeyRange{Tenant: a.tenant, To: store.MaxKey(), Limit: cmp.Or(limit, 100) + 1}
	if !since.IsZero() {
		keys.From = store.NewKey(microtime.AddRoundedUp(since, 0), 0)
	}
	if !until.IsZero() {
		keys.To = store.NewKey(microtime.AddRoundedUp(until, 0), 0)
	}
	switch {
	case limit < 0 || limit > maxPageSize:
		return keys, newInvalidError("Limit", "is %d, and must be from 0 to %d", limit, maxPageSize)
	case !until.IsZero() && until.Before(since):
		return keys, newInvalidError("Until", "is before Since")
	}
	return keys, a.checkTenant()
}

func newCursorError() error {
	return newInvalidError("Cursor", "does not come from a page of this listing")
}

// applyCursor narrows a keys to what comes after a cursor.
func applyCursor(keys *store.KeyRange, prefix, cursor string) error {
	if cursor == "" {
		return nil
	}
	key, ok := ids.Parse(prefix, cursor)
	if !ok {
		return newCursorError()
	}
	if key.Compare(keys.To) < 0 {
		keys.To = key
	}
	return nil
}

func (a API) buildEndpointQuery(f EndpointFilter) (store.EndpointQuery, error) {
	keys, err := a.buildKeyRange(time.Time{}, time.Time{}, f.Limit)
	q := store.EndpointQuery{Tenant: a.tenant, Limit: keys.Limit}
	if f.Enabled != nil {
		q.Disabled = new(!*f.Enabled)
	}
	if f.Cursor != "" {
		below, parseErr := strconv.ParseInt(f.Cursor, 10, 64)
		if q.Below = store.EndpointKey(below); parseErr != nil || below <= 0 {
			return q, newCursorError()
		}
	}
	return q, err
}

func (a API) buildDeliveryQuery(ctx context.Context, f DeliveryFilter) (store.DeliveryQuery, error) {
	keys, err := a.buildKeyRange(f.Since, f.Until, f.Limit)
	q := store.DeliveryQuery{KeyRange: keys, EventID: f.EventID, EventType: f.EventType, Status: store.Status(f.Status)}
	if err = cmp.Or(err, checkField("DeliveryFilter.EventID", validate.CheckName(f.EventID)),
		checkField("DeliveryFilter.EventType", validate.CheckName(f.EventType))); err != nil {
		return q, err
	}
	switch f.Status {
	case "", StatusPending, StatusSucceeded, StatusFailed:
	default:
		return q, newInvalidError("DeliveryFilter.Status", "is %.80q, and must be pending, succeeded or failed", f.Status)
	}
	if f.Cursor != "" {
		key, ok := ids.ParseDelivery(f.Cursor)
		if q.After = &key; !ok {
			return q, newCursorError()
		}
	}
	if f.EndpointID != "" {
		var ep store.Endpoint
		ep, err = a.findEndpoint(ctx, f.EndpointID)
		q.Endpoint = ep.Key
	}
	return q, err
}

func (a API) buildEventQuery(f EventFilter) (store.EventQuery, error) {
	keys, err := a.buildKeyRange(f.Since, f.Until, f.Limit)
	err = cmp.Or(err, applyCursor(&keys, ids.Event, f.Cursor), checkField("EventFilter.Type", validate.CheckName(f.Type)))
	return store.EventQuery{KeyRange: keys, Type: f.Type}, err
}

func (a API) buildAuditQuery(f AuditFilter) (store.AuditQuery, error) {
	keys, err := a.buildKeyRange(f.Since, f.Until, f.Limit)
	err = cmp.Or(err, applyCursor(&keys, ids.Audit, f.Cursor), checkField("AuditFilter.EndpointID", validate.CheckName(f.EndpointID)))
	return store.AuditQuery{KeyRange: keys, EndpointID: f.EndpointID}, err
}
