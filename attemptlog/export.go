package attemptlog

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/microtime"
)

// Format is the syntax of an exported log.
type Format string

// The formats of Export.
const (
	FormatCSV       Format = "csv"
	FormatJSONLines Format = "jsonl"
)

// ExportOptions selects the rows of Export and their format. The zero value is all rows, as CSV.
type ExportOptions struct {
	Format     Format
	EndpointID string
	// Since and Until bound started_at. Since is inclusive, Until is not, and zero is no bound.
	Since, Until time.Time
	// OnProgress, if set, is called after each delivery with the number of rows written.
	OnProgress func(rowCount int)
}

// exportedRow is a row of an exported log.
type exportedRow struct {
	DeliveryID string `json:"delivery_id,omitempty"`
	EndpointID string `json:"endpoint_id"`
	StartedAt  string `json:"started_at"`
	StatusCode *int   `json:"status_code"`
	FinishedAt string `json:"finished_at,omitempty"`
	RowType    string `json:"row_type"`
	PolicyName string `json:"policy_name,omitempty"`
}

type exporter struct {
	api         hookretry.API
	options     ExportOptions
	writeRow    func(exportedRow) error
	policyNames map[string]string
	// isPaused, lastResumes and lastDisables are by endpoint id, and ignore Since and Until.
	lastDisables map[string]time.Time
	isPaused     map[string]bool
	lastResumes  map[string]time.Time
	// firstStarts has the earliest started_at of each endpoint.
	firstStarts map[string]time.Time
	rowCount    int
}

// Export writes an engine's log in the format that Verify reads: the publish and the attempts of each
// delivery that has any, its redeliveries and cancel, and the enables, disables, pauses and resumes
// of the audit log. Where the store lacks a fact, a row marks what depends on it, which Verify then skips.
func Export(ctx context.Context, api hookretry.API, output io.Writer, options ExportOptions) error {
	if !options.Until.IsZero() && options.Until.Before(options.Since) {
		return &hookretry.InvalidError{Field: "Until", Problem: "is before Since"}
	}
	e := exporter{
		api: api, options: options, policyNames: map[string]string{},
		isPaused: map[string]bool{}, lastResumes: map[string]time.Time{}, lastDisables: map[string]time.Time{},
		firstStarts: map[string]time.Time{},
	}
	buffered := bufio.NewWriter(output)
	flush := buffered.Flush
	switch cmp.Or(options.Format, FormatCSV) {
	case FormatCSV:
		writer := csv.NewWriter(buffered)
		names := listColumnNames()
		if err := writer.Write(append(names[:columnRetryAfter], names[columnPolicyName])); err != nil {
			return err
		}
		e.writeRow = func(r exportedRow) error { return writer.Write(formatCSVFields(r)) }
		flush = func() error { writer.Flush(); return cmp.Or(writer.Error(), buffered.Flush()) }
	case FormatJSONLines:
		encoder := json.NewEncoder(buffered)
		e.writeRow = func(r exportedRow) error { return encoder.Encode(r) }
	default:
		return &hookretry.InvalidError{Field: "the format", Problem: fmt.Sprintf("is %.40q, and must be csv or jsonl", options.Format)}
	}
	if err := e.exportAuditEntries(ctx); err != nil {
		return err
	}
	if err := e.exportDeliveries(ctx); err != nil {
		return err
	}
	if err := e.exportUnloggedResets(); err != nil {
		return err
	}
	return flush()
}

func formatCSVFields(r exportedRow) []string {
	statusCode := ""
	if r.StatusCode != nil {
		statusCode = strconv.Itoa(*r.StatusCode)
	}
	return []string{r.DeliveryID, r.EndpointID, r.StartedAt, statusCode, r.FinishedAt, r.RowType, r.PolicyName}
}

func (e *exporter) isPastUntil(at time.Time) bool {
	return !e.options.Until.IsZero() && !at.Before(e.options.Until)
}

func (e *exporter) addRow(kind rowType, startedAt time.Time, r exportedRow) error {
	if startedAt.Before(e.options.Since) || e.isPastUntil(startedAt) {
		return nil
	}
	e.rowCount++
	e.firstStarts[r.EndpointID] = microtime.PickEarliest(e.firstStarts[r.EndpointID], startedAt)
	r.RowType = kind.String()
	r.StartedAt = formatTime(startedAt)
	r.PolicyName = e.policyNames[r.EndpointID]
	return e.writeRow(r)
}

func (e *exporter) exportDeliveries(ctx context.Context) error {
	// Unlike Endpoint, a listing also returns an endpoint whose encryption key is retired.
	for endpoint, err := range e.api.Endpoints(ctx, hookretry.EndpointFilter{Limit: 1000}) {
		if err != nil {
			return err
		}
		e.policyNames[endpoint.ID] = endpoint.Policy
		e.isPaused[endpoint.ID] = endpoint.Paused
	}
	// Since does not bound the publish: an older delivery can have attempts in the period.
	for delivery, err := range e.api.Deliveries(ctx, hookretry.DeliveryFilter{EndpointID: e.options.EndpointID, Until: e.options.Until, Limit: 1000}) {
		if err != nil {
			return err
		}
		// A delivery that was pruned or deleted since it was listed is omitted.
		if err := e.exportDelivery(ctx, delivery); err != nil && !errors.Is(err, hookretry.ErrNotFound) {
			return err
		}
		if e.options.OnProgress != nil {
			e.options.OnProgress(e.rowCount)
		}
	}
	return nil
}

func (e *exporter) exportDelivery(ctx context.Context, delivery hookretry.Delivery) error {
	if _, found := e.policyNames[delivery.EndpointID]; !found {
		endpoint, err := e.api.Endpoint(ctx, delivery.EndpointID)
		if err != nil {
			return err
		}
		e.policyNames[delivery.EndpointID] = endpoint.Policy
		e.isPaused[delivery.EndpointID] = endpoint.Paused
	}
	attempts, err := e.api.Attempts(ctx, delivery.ID)
	// Without an attempt, the publish would look abandoned if the delivery was backfilled.
	if err != nil || len(attempts) == 0 || e.isPastUntil(attempts[0].Start) {
		return err
	}
	ids := exportedRow{DeliveryID: delivery.ID, EndpointID: delivery.EndpointID}
	if err := e.exportScheduleStart(delivery, attempts, ids); err != nil {
		return err
	}
	var lastScheduled, last hookretry.Attempt
	for _, attempt := range attempts {
		if attempt.Late { // It changed nothing, and the log has the same attempt as interrupted.
			continue
		}
		last = attempt
		if !attempt.Extra {
			lastScheduled = attempt
		} else if err := e.addRow(rowRedeliver, attempt.Start, ids); err != nil { // The store has no time for the request.
			return err
		}
		kind := rowAttempt
		r := ids
		r.FinishedAt = formatTime(attempt.Start.Add(attempt.Duration))
		if attempt.Outcome == hookretry.OutcomeInterrupted {
			kind = rowInterrupted
		}
		if attempt.StatusCode != 0 {
			r.StatusCode = &attempt.StatusCode
		}
		if err := e.addRow(kind, attempt.Start, r); err != nil {
			return err
		}
	}
	// The store has no time for a cancel, and a Redeliver overwrites its reason. A pause can prevent
	// the extra attempt that would show that Redeliver.
	wasPaused := e.isPaused[delivery.EndpointID] || !e.lastResumes[delivery.EndpointID].Before(last.Start)
	isUnfinished := delivery.Status == hookretry.StatusPending || delivery.Reason == hookretry.ReasonDisabled
	// Retention can remove the entry of a disable before the event, if another of its deliveries finished later.
	isDisablePruned := delivery.Reason == hookretry.ReasonDisabled && e.lastDisables[delivery.EndpointID].Before(last.Start)
	if (last.Extra || wasPaused && isUnfinished || isDisablePruned) && !lastScheduled.Start.IsZero() {
		if err := e.addRow(rowPossibleCancel, lastScheduled.Start, ids); err != nil {
			return err
		}
	}
	if delivery.Reason == hookretry.ReasonCanceled {
		return e.addRow(rowCancel, last.Start, ids)
	}
	return nil
}

// exportScheduleStart writes a publish row, or an unlogged_attempts row if the schedule did not begin
// with attempts[0]. It writes neither before an extra attempt, since a test event has no schedule.
func (e *exporter) exportScheduleStart(delivery hookretry.Delivery, attempts []hookretry.Attempt, ids exportedRow) error {
	if delivery.ImportedID == "" && attempts[0].Number <= 1 {
		if attempts[0].Extra {
			return nil
		}
		return e.addRow(rowPublish, delivery.PublishedAt, ids)
	}
	index := slices.IndexFunc(attempts, func(attempt hookretry.Attempt) bool { return !attempt.Late && !attempt.Start.Before(e.options.Since) })
	if index < 0 || attempts[index].Extra {
		return nil
	}
	return e.addRow(rowUnloggedAttempts, attempts[index].Start, ids)
}

func (e *exporter) exportAuditEntries(ctx context.Context) error {
	// pauseBalances counts the pauses minus the resumes of each endpoint before Since.
	pauseBalances := map[string]int{}
	for entry, err := range e.api.Audit(ctx, hookretry.AuditFilter{EndpointID: e.options.EndpointID, Limit: 1000}) {
		if err != nil {
			return err
		}
		kind := rowAutoDisable
		balanceChange := 0
		switch {
		case entry.Action == hookretry.ActionEnabled:
			kind = rowEnable
		case entry.Action == hookretry.ActionPaused:
			kind = rowPause
			balanceChange = 1
		case entry.Action == hookretry.ActionResumed:
			kind = rowResume
			balanceChange = -1
			e.lastResumes[entry.EndpointID] = microtime.PickLatest(e.lastResumes[entry.EndpointID], entry.At)
		case entry.Action != hookretry.ActionDisabled:
			continue
		case entry.Cause == hookretry.CauseManual:
			kind = rowDisable
		}
		if entry.Action == hookretry.ActionDisabled {
			e.lastDisables[entry.EndpointID] = microtime.PickLatest(e.lastDisables[entry.EndpointID], entry.At)
		}
		if entry.At.Before(e.options.Since) {
			pauseBalances[entry.EndpointID] += balanceChange
		} else if err := e.addRow(kind, entry.At, exportedRow{EndpointID: entry.EndpointID}); err != nil {
			return err
		}
	}
	for _, id := range slices.Sorted(maps.Keys(pauseBalances)) {
		if pauseBalances[id] > 0 {
			if err := e.addRow(rowPause, e.options.Since, exportedRow{EndpointID: id}); err != nil {
				return err
			}
		}
	}
	return nil
}

// exportUnloggedResets marks each endpoint, since the store does not record an Enable of an enabled one.
func (e *exporter) exportUnloggedResets() error {
	for _, id := range slices.Sorted(maps.Keys(e.firstStarts)) {
		if err := e.addRow(rowUnloggedResets, e.firstStarts[id], exportedRow{EndpointID: id}); err != nil {
			return err
		}
	}
	return nil
}
