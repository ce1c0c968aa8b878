package attemptlog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hookretry/hookretry"
)

// The indexes of the columns in a record. Those before columnFinishedAt are required.
const (
	columnDeliveryID = iota
	columnEndpointID
	columnStartedAt
	columnStatusCode
	columnFinishedAt
	columnRowType
	columnRetryAfter
	columnPolicyName
	columnCount
)

func listColumnNames() [columnCount]string {
	return [...]string{"delivery_id", "endpoint_id", "started_at", "status_code", "finished_at", "row_type", "retry_after", "policy_name"}
}

// record is the text of one row, by column index.
type record [columnCount]string

// rowType is what a row records. Rows with equal timestamps are replayed in this order.
type rowType uint8

const (
	rowDisable rowType = iota
	rowEnable
	rowPause
	rowResume
	rowUnloggedResets
	rowPublish
	rowUnloggedAttempts
	rowRedeliver
	rowInterrupted
	rowAttempt
	rowPossibleCancel
	rowCancel
	rowAutoDisable
)

func listRowTypeNames() []string {
	return []string{
		"disable", "enable", "pause", "resume", "unlogged_resets", "publish", "unlogged_attempts",
		"redeliver", "interrupted", "attempt", "possible_cancel", "cancel", "auto_disable",
	}
}

func (t rowType) hasDelivery() bool { return t >= rowPublish && t <= rowCancel }

func (t rowType) String() string { return listRowTypeNames()[t] }

// row is a parsed record. It is compact because the whole log is held in memory.
type row struct {
	deliveryID string
	// startedAt and finishedAt are Unix microseconds. finishedAt is 0 if it is unknown.
	startedAt, finishedAt int64
	line                  int32
	// nextIndex is the index of the delivery's next row among the endpoint's sorted rows, or 0.
	nextIndex int32
	// retryAfterSeconds is negative if it is unknown.
	retryAfterSeconds int32
	statusCode        int16
	rowType           rowType
}

func (r *row) getStart() time.Time { return time.UnixMicro(r.startedAt).UTC() }

func (r *row) isSuccess() bool {
	return r.rowType == rowAttempt && hookretry.Result{Response: hookretry.Response{StatusCode: int(r.statusCode)}}.Kind() == ""
}

// compareRows orders rows by their content, so that the order of the input has no effect.
func compareRows(a, b row) int {
	if a.startedAt != b.startedAt {
		return cmp.Compare(a.startedAt, b.startedAt)
	}
	return cmp.Or(cmp.Compare(a.rowType, b.rowType), strings.Compare(a.deliveryID, b.deliveryID), cmp.Compare(a.finishedAt, b.finishedAt),
		cmp.Compare(b.statusCode, a.statusCode), cmp.Compare(a.line, b.line))
}

// isNull reports whether text is a missing value, as databases export it.
func isNull(text string) bool { return text == "" || text == `\N` || strings.EqualFold(text, "null") }

// rowParser converts records to rows.
type rowParser struct {
	columnNames [columnCount]string
	timestamps  *timestampParser
}

func (p *rowParser) newFieldError(fields *record, column int, problem error) error {
	return fmt.Errorf("%s is %.60q: %w", p.columnNames[column], fields[column], problem)
}

func (p *rowParser) parseRow(fields *record) (parsed row, err error) {
	parsed = row{rowType: rowAttempt, retryAfterSeconds: -1}
	if text := fields[columnRowType]; !isNull(text) {
		index := slices.Index(listRowTypeNames(), strings.ToLower(text))
		if index < 0 {
			return parsed, p.newFieldError(fields, columnRowType, fmt.Errorf("expected one of %s", strings.Join(listRowTypeNames(), ", ")))
		}
		parsed.rowType = rowType(index)
	}
	if err := validateID(fields[columnEndpointID]); err != nil {
		return parsed, p.newFieldError(fields, columnEndpointID, err)
	}
	if parsed.rowType.hasDelivery() {
		if err := validateID(fields[columnDeliveryID]); err != nil {
			return parsed, p.newFieldError(fields, columnDeliveryID, err)
		}
		parsed.deliveryID = strings.Clone(fields[columnDeliveryID]) // A substring would retain the whole line.
	}
	if parsed.startedAt, err = p.timestamps.parseTimestamp(fields[columnStartedAt]); err != nil {
		return parsed, p.newFieldError(fields, columnStartedAt, err)
	}
	if parsed.rowType != rowAttempt {
		return parsed, nil
	}
	return parsed, p.parseResult(fields, &parsed)
}

func (p *rowParser) parseResult(fields *record, parsed *row) (err error) {
	if text := fields[columnFinishedAt]; !isNull(text) {
		if parsed.finishedAt, err = p.timestamps.parseTimestamp(text); err != nil {
			return p.newFieldError(fields, columnFinishedAt, err)
		}
		if parsed.finishedAt < parsed.startedAt {
			return p.newFieldError(fields, columnFinishedAt, fmt.Errorf("it is before %s", p.columnNames[columnStartedAt]))
		}
	}
	if text := fields[columnStatusCode]; !isNull(text) {
		code, ok := parseNonNegativeInteger(text)
		if !ok || code > 999 || (code > 0 && code < 100) {
			return p.newFieldError(fields, columnStatusCode, errors.New("expected an HTTP status code, or an empty value or 0 for no response"))
		}
		parsed.statusCode = int16(code)
	}
	if text := fields[columnRetryAfter]; !isNull(text) {
		var ok bool
		if parsed.retryAfterSeconds, ok = parseNonNegativeInteger(text); !ok {
			return p.newFieldError(fields, columnRetryAfter, errors.New("expected a whole number of seconds"))
		}
	}
	return nil
}

// parseNonNegativeInteger also accepts "200.0", which is how data frames export a nullable integer.
func parseNonNegativeInteger(text string) (int32, bool) {
	integer, fraction, _ := strings.Cut(text, ".")
	value, err := strconv.ParseUint(integer, 10, 31)
	return int32(value), err == nil && strings.Trim(fraction, "0") == ""
}

func validateID(text string) error {
	if isNull(text) {
		return errors.New("expected an id")
	}
	if mantissa, exponent, found := strings.Cut(text, "E+"); found && strings.Trim(mantissa+exponent, "0123456789.,") == "" {
		return errors.New("a spreadsheet has rounded this id; export the column as text")
	}
	return nil
}
