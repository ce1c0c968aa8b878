// Package migration copies one store into another, and stores imported deliveries. It uses only the
// store contract, and knows no policy.
package migration

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/hookretry/hookretry/store"
)

// ErrSourceChanged means that the source was written to during a copy.
var ErrSourceChanged = errors.New("hookretry: the source changed during the copy")

// Progress has the fields of hookretry.CopyProgress.
type Progress struct {
	Stage       string
	Done, Total int
}

// Copy implements hookretry.CopyStore.
//
// Each table is copied in listing order, one commit after another, so an interrupted copy leaves a
// prefix of each. One comparison therefore refuses foreign records, finds where to resume, and at the
// end detects writes to the source.
func Copy(ctx context.Context, destination, source store.Store, onProgress func(Progress)) error {
	c := &copier{destination: destination, source: source, onProgress: onProgress}
	if err := errors.Join(labelError("source", removeMarker(ctx, source)), labelError("destination", removeMarker(ctx, destination))); err != nil {
		return err
	}
	tables := c.listTables()
	for _, table := range tables {
		if err := table.findResumePoint(ctx); err != nil {
			return err
		}
	}
	if err := c.reserveEndpointKeys(ctx); err != nil {
		return err
	}
	for _, table := range tables {
		if err := table.copyRows(ctx); err != nil {
			return err
		}
	}
	for _, table := range tables {
		if err := table.verifyCopy(ctx); err != nil {
			return err
		}
	}
	// Until now the destination has had no wake time, so no engine sends from a partial copy.
	return labelError("destination", setWakeTimes(ctx, destination))
}

type copier struct {
	destination, source store.Store
	onProgress          func(Progress)
}

func labelError(storeName string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("hookretry: the %s store: %w", storeName, err)
}

// tableCopy is a table of any row type.
type tableCopy interface {
	findResumePoint(ctx context.Context) error
	copyRows(ctx context.Context) error
	verifyCopy(ctx context.Context) error
}

// table copies the records of one type.
type table[Row any] struct {
	copier     *copier
	name       string
	countQuery store.Query
	// listPage returns the page that follows after, or the first if after is nil. It clears the
	// fields in which a copy may differ.
	listPage func(ctx context.Context, s store.Store, after *Row) ([]Row, error)
	// writeRows commits one or more of the first rows to the destination, and returns how many.
	writeRows   func(ctx context.Context, rows []Row) (int, error)
	describeRow func(*Row) string

	lastCopied              *Row
	copiedCount, totalCount int
}

// comparison is how a table of the destination relates to the source's.
type comparison[Row any] struct {
	// equalCount is the length of the common prefix, and lastEqual its last row.
	equalCount int
	lastEqual  *Row
	// different is the destination's row after that prefix. missing is the source's, if the
	// destination has none.
	different, missing *Row
}

func (t *table[Row]) compareRows(ctx context.Context, stage string) (result comparison[Row], err error) {
	for {
		actual, err := t.listPage(ctx, t.copier.destination, result.lastEqual)
		if err != nil {
			return result, labelError("destination", err)
		}
		expected, err := t.listPage(ctx, t.copier.source, result.lastEqual)
		if err != nil {
			return result, labelError("source", err)
		}
		for index := range actual {
			if index == len(expected) || !reflect.DeepEqual(&actual[index], &expected[index]) {
				result.different = &actual[index]
				return result, nil
			}
			result.equalCount, result.lastEqual = result.equalCount+1, &actual[index]
		}
		if len(expected) > len(actual) {
			result.missing = &expected[len(actual)]
		}
		if len(actual) == 0 {
			return result, nil
		}
		if t.reportProgress(stage, result.equalCount); result.missing != nil {
			return result, nil
		}
	}
}

func (t *table[Row]) reportProgress(stage string, doneCount int) {
	t.copier.onProgress(Progress{Stage: stage + " " + t.name, Done: doneCount, Total: max(t.totalCount, doneCount)})
}

func (t *table[Row]) findResumePoint(ctx context.Context) (err error) {
	if t.totalCount, err = t.copier.source.CountRows(ctx, t.countQuery); err != nil {
		return labelError("source", err)
	}
	result, err := t.compareRows(ctx, "comparing")
	if result.different != nil {
		return newForeignRecordError(t.describeRow(result.different))
	}
	t.lastCopied, t.copiedCount = result.lastEqual, result.equalCount
	return err
}

func newForeignRecordError(record string) error {
	return fmt.Errorf("%w: the destination has records that differ from the source's, such as %s; copy into an empty database", store.ErrConflict, record)
}

func (t *table[Row]) copyRows(ctx context.Context) error {
	for {
		rows, err := t.listPage(ctx, t.copier.source, t.lastCopied)
		if err != nil || len(rows) == 0 {
			return labelError("source", err)
		}
		for len(rows) > 0 {
			rowCount, err := t.writeRows(ctx, rows)
			if err != nil {
				return err
			}
			t.lastCopied, t.copiedCount, rows = &rows[rowCount-1], t.copiedCount+rowCount, rows[rowCount:]
			t.reportProgress("copying", t.copiedCount)
		}
	}
}

func (t *table[Row]) verifyCopy(ctx context.Context) error {
	result, err := t.compareRows(ctx, "verifying")
	for _, row := range []*Row{result.different, result.missing} {
		if row != nil {
			return newSourceChangedError(t.describeRow(row))
		}
	}
	return err
}

func newSourceChangedError(record string) error {
	return fmt.Errorf("%w, at %s; stop all processes that use either database, and copy into an empty one", ErrSourceChanged, record)
}
