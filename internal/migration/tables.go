package migration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hookretry/hookretry/internal/ids"
	"github.com/hookretry/hookretry/internal/settings"
	"github.com/hookretry/hookretry/internal/subscribers"
	"github.com/hookretry/hookretry/store"
)

const (
	endpointPageRows = 250
	pageRows         = 2000
	// maxBatchBytes bounds the bodies or the attempts of one commit. A single record may exceed it.
	maxBatchBytes = 8 << 20
	// attemptReaderCount is the number of concurrent calls of ListAttempts, which takes a round trip
	// for each delivery.
	attemptReaderCount = 8
	// attemptOverheadBytes approximates the size of a store.Attempt without its strings.
	attemptOverheadBytes = 200
)

// listTables returns the tables in an order in which each refers only to earlier ones.
func (c *copier) listTables() []tableCopy {
	allKeys := store.KeyRange{To: store.MaxKey()}
	return []tableCopy{
		&table[store.Endpoint]{
			copier: c, name: "endpoints", countQuery: store.EndpointQuery{}, listPage: listEndpoints, writeRows: c.writeEndpoint,
			describeRow: func(row *store.Endpoint) string { return fmt.Sprintf("endpoint %q", row.ID) },
		},
		&table[store.Event]{
			copier: c, name: "events", countQuery: store.EventQuery{KeyRange: allKeys}, listPage: listEvents, writeRows: c.writeEvents,
			describeRow: describeEvent,
		},
		&table[store.Delivery]{
			copier: c, name: "deliveries", countQuery: store.DeliveryQuery{KeyRange: allKeys}, listPage: listDeliveries, writeRows: c.writeDeliveries,
			describeRow: describeDelivery,
		},
		&table[store.Audit]{
			copier: c, name: "audit entries", countQuery: store.AuditQuery{KeyRange: allKeys}, listPage: listAudit, writeRows: c.writeAudit,
			describeRow: func(row *store.Audit) string { return "audit entry " + ids.Format(ids.Audit, row.Key) },
		},
		&table[store.JournalEntry]{
			copier: c, name: "journal entries", countQuery: store.JournalQuery{KeyRange: allKeys}, listPage: listJournal, writeRows: c.writeJournal,
			describeRow: func(row *store.JournalEntry) string {
				return fmt.Sprintf("a journal entry of endpoint %q", row.EndpointID)
			},
		},
	}
}

func describeEvent(row *store.Event) string       { return fmt.Sprintf("event %q", row.ID) }
func describeDelivery(row *store.Delivery) string { return "delivery " + ids.FormatDelivery(row.Key) }

// listEndpoints clears queue positions, because each store assigns its own Seq.
func listEndpoints(ctx context.Context, s store.Store, after *store.Endpoint) ([]store.Endpoint, error) {
	query := store.EndpointQuery{Limit: endpointPageRows}
	if after != nil {
		query.Below = after.Key
	}
	rows, err := s.ListEndpoints(ctx, query)
	for index := range rows {
		state := &rows[index].Dispatch
		state.QueueCursor, state.Claims = store.QueuePosition{}, normalizeEmpty(state.Claims)
		for claimIndex := range state.Claims {
			state.Claims[claimIndex].Position = store.QueuePosition{}
		}
	}
	return rows, err
}

func normalizeEmpty[T any](values []T) []T {
	if len(values) == 0 {
		return nil
	}
	return values
}

func (c *copier) writeEndpoint(ctx context.Context, rows []store.Endpoint) (int, error) {
	row := rows[0]
	// EventTypes is never encrypted, so the copy needs no key.
	decoded, err := settings.Codec{}.Decode(row.ID, row.Settings.Reveal())
	if err != nil && !errors.Is(err, settings.ErrNoKey) {
		return 0, labelError("source", fmt.Errorf("the settings of endpoint %q cannot be decoded: %w", row.ID, err))
	}
	_, err = c.destination.AddEndpoint(ctx, row, subscribers.ListSubscriptions(decoded.EventTypes))
	if errors.Is(err, store.ErrConflict) {
		return 0, newForeignRecordError(fmt.Sprintf("a deleted endpoint with the key of %q", row.ID))
	}
	return 1, labelError("destination", err)
}

// listEvents omits the bodies.
func listEvents(ctx context.Context, s store.Store, after *store.Event) ([]store.Event, error) {
	query := store.EventQuery{KeyRange: store.KeyRange{To: store.MaxKey(), Limit: pageRows}, Ascending: true}
	if after != nil {
		query.From = after.Key.Next()
	}
	rows, err := s.ListEvents(ctx, query)
	for index := range rows {
		rows[index].Seq, rows[index].Missed = 0, normalizeEmpty(rows[index].Missed)
	}
	return rows, err
}

func (c *copier) writeEvents(ctx context.Context, rows []store.Event) (int, error) {
	rowCount, byteCount := 1, rows[0].BodyBytes
	for ; rowCount < len(rows) && byteCount+rows[rowCount].BodyBytes <= maxBatchBytes; rowCount++ {
		byteCount += rows[rowCount].BodyBytes
	}
	keys := store.KeyRange{From: rows[0].Key, To: rows[rowCount-1].Key.Next(), Limit: rowCount}
	events, err := c.source.ListEvents(ctx, store.EventQuery{KeyRange: keys, Bodies: true, Ascending: true})
	if err != nil {
		return 0, labelError("source", err)
	}
	if len(events) != rowCount {
		return 0, newSourceChangedError(describeEvent(&rows[0]))
	}
	publications := make([]store.Publication, rowCount)
	for index := range events {
		publications[index].Event = events[index]
	}
	return rowCount, labelError("destination", c.destination.Append(ctx, publications, nil))
}

func listDeliveries(ctx context.Context, s store.Store, after *store.Delivery) ([]store.Delivery, error) {
	query := store.DeliveryQuery{KeyRange: store.KeyRange{To: store.MaxKey(), Limit: pageRows}, Ascending: true}
	if after != nil {
		query.After = &after.Key
	}
	logged, err := s.ListDeliveries(ctx, query)
	rows := make([]store.Delivery, len(logged))
	for index := range logged {
		rows[index] = logged[index].Delivery
		rows[index].Seq = 0
	}
	return rows, err
}

func (c *copier) writeDeliveries(ctx context.Context, rows []store.Delivery) (int, error) {
	attempts, rowCount, err := c.readAttempts(ctx, rows)
	if err != nil {
		return 0, labelError("source", err)
	}
	err = updateWithDeliveries(ctx, c.destination, rows[:rowCount], func(tx store.Tx, update *deliveryUpdate) error {
		return tx.Write(store.Changes{Added: update.missing, Attempts: attempts})
	})
	if errors.Is(err, errParentMissing) {
		return 0, newSourceChangedError(describeDelivery(&rows[0]))
	}
	return rowCount, labelError("destination", err)
}

// readAttempts returns the attempts of the first rowCount rows. It starts no read after maxBatchBytes.
func (c *copier) readAttempts(ctx context.Context, rows []store.Delivery) (attempts []store.Attempt, rowCount int, err error) {
	var nextIndex, byteCount atomic.Int64
	var readers sync.WaitGroup
	logs := make([][]store.Attempt, len(rows))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for range attemptReaderCount {
		readers.Go(func() {
			for ctx.Err() == nil && byteCount.Load() < maxBatchBytes {
				index := int(nextIndex.Add(1)) - 1
				if index >= len(rows) {
					return
				}
				if isUnattempted(&rows[index]) {
					continue
				}
				log, err := c.source.ListAttempts(ctx, rows[index].Key)
				if logs[index] = log; err != nil {
					cancel(err)
				}
				for _, attempt := range log {
					byteCount.Add(int64(attemptOverheadBytes + len(attempt.Error) + len(attempt.Response) + len(attempt.Attributes)))
				}
			}
		})
	}
	readers.Wait()
	for _, log := range logs {
		attempts = append(attempts, log...)
	}
	return attempts, min(int(nextIndex.Load()), len(rows)), context.Cause(ctx)
}

// isUnattempted reports whether a delivery has never had a result, and so has an empty attempt log.
// Finishing resets Interruptions, and a delivery that was reopened since has Once.
// The Attempts of an imported delivery include those of the other sender, which are not logged.
func isUnattempted(delivery *store.Delivery) bool {
	state := &delivery.State
	hasNoCountedAttempt := state.Attempts == 0 || delivery.ImportedID != "" && delivery.LastAttemptAt.IsZero()
	return state.Status == store.StatusPending && hasNoCountedAttempt && state.Interruptions == 0 && !state.Once
}

func listAudit(ctx context.Context, s store.Store, after *store.Audit) ([]store.Audit, error) {
	query := store.AuditQuery{KeyRange: store.KeyRange{To: store.MaxKey(), Limit: pageRows}}
	if after != nil {
		query.To = after.Key
	}
	return s.ListAudit(ctx, query)
}

func (c *copier) writeAudit(ctx context.Context, rows []store.Audit) (int, error) {
	return len(rows), c.writeEntries(ctx, store.Changes{Audit: rows})
}

func listJournal(ctx context.Context, s store.Store, after *store.JournalEntry) ([]store.JournalEntry, error) {
	query := store.JournalQuery{KeyRange: store.KeyRange{To: store.MaxKey(), Limit: pageRows}}
	if after != nil {
		query.To = after.Key
	}
	return s.ListJournal(ctx, query)
}

func (c *copier) writeJournal(ctx context.Context, rows []store.JournalEntry) (int, error) {
	return len(rows), c.writeEntries(ctx, store.Changes{Journal: rows})
}

// writeEntries commits changes that need no endpoint's lock.
func (c *copier) writeEntries(ctx context.Context, changes store.Changes) error {
	err := c.destination.Update(ctx, store.Selection{}, func(tx store.Tx, _ []store.Endpoint) error { return tx.Write(changes) })
	return labelError("destination", err)
}
