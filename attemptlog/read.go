package attemptlog

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// parsedLog is the rows of a log, grouped by endpoint.
type parsedLog struct {
	endpoints              map[string]*endpointLog
	rowCount, attemptCount int
	// firstStart and lastStart are the extremes of started_at, in Unix microseconds.
	firstStart, lastStart int64
	resolution            time.Duration
}

type endpointLog struct {
	id, policyName string
	rows           []row
}

// recordHandler receives each record of a log, and the number of the line on which it starts.
type recordHandler func(line int, fields *record) error

func readLog(ctx context.Context, input io.Reader, options *Options) (*parsedLog, error) {
	columns, err := newColumnMapping(options.Columns)
	if err != nil {
		return nil, err
	}
	log := &parsedLog{endpoints: map[string]*endpointLog{}, firstStart: math.MaxInt64}
	parser := rowParser{columnNames: columns.names, timestamps: newTimestampParser(options)}
	handleRecord := func(line int, fields *record) error {
		for i := range fields {
			fields[i] = strings.TrimSpace(fields[i])
		}
		parsed, err := parser.parseRow(fields)
		if parsed.line = int32(line); err == nil {
			err = log.addRow(parsed, fields[columnEndpointID], fields[columnPolicyName])
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
		if log.rowCount%progressInterval == 0 {
			return options.reportProgress(ctx, log.rowCount, 0)
		}
		return nil
	}

	reader := bufio.NewReaderSize(transform.NewReader(input, textunicode.BOMOverride(transform.Nop)), 64<<10)
	prefix, err := reader.Peek(1024)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch prefix = bytes.TrimSpace(prefix); {
	case len(prefix) == 0:
		err = errors.New("the log is empty")
	case prefix[0] == '{':
		err = readJSONLines(reader, columns, handleRecord)
	case prefix[0] == '[':
		err = errors.New("the log is a JSON array, and must be JSON Lines; convert it with jq -c '.[]'")
	case bytes.IndexByte(prefix, 0) >= 0:
		err = errors.New("the log is binary, such as a workbook or a compressed file, and must be CSV or JSON Lines in UTF-8")
	default:
		err = readCSV(reader, columns, handleRecord)
	}
	if err == nil && log.attemptCount == 0 {
		err = errors.New("the log has no attempts, so there is nothing to verify")
	}
	log.resolution = parser.timestamps.resolution
	return log, err
}

func (l *parsedLog) addRow(parsed row, endpointID, policyName string) error {
	endpoint := l.endpoints[endpointID]
	if endpoint == nil {
		endpoint = &endpointLog{id: strings.Clone(endpointID)}
		l.endpoints[endpoint.id] = endpoint
	}
	if !isNull(policyName) && policyName != endpoint.policyName {
		if endpoint.policyName != "" {
			return fmt.Errorf("endpoint %.60q has the policy %.60q here and %.60q on an earlier line", endpointID, policyName, endpoint.policyName)
		}
		endpoint.policyName = strings.Clone(policyName)
	}
	endpoint.rows = append(endpoint.rows, parsed)
	l.firstStart, l.lastStart = min(l.firstStart, parsed.startedAt), max(l.lastStart, parsed.startedAt)
	l.rowCount++
	if parsed.rowType == rowAttempt {
		l.attemptCount++
	}
	return nil
}

// columnMapping resolves the names in a log to column indexes.
type columnMapping struct {
	names      [columnCount]string
	isRequired [columnCount]bool
	// indexes is keyed by normalized name.
	indexes map[string]int
}

func newColumnMapping(overrides map[string]string) (*columnMapping, error) {
	standardNames := listColumnNames()
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		if !slices.Contains(standardNames[:], name) {
			return nil, fmt.Errorf("the column mapping has the key %q, which must be one of %s", name, strings.Join(standardNames[:], ", "))
		}
	}
	mapping := &columnMapping{indexes: map[string]int{}}
	for column, standardName := range standardNames {
		name := cmp.Or(overrides[standardName], standardName)
		if other, found := mapping.indexes[normalizeColumnName(name)]; found {
			return nil, fmt.Errorf("the column mapping uses %q for both %s and %s", name, standardNames[other], standardName)
		}
		mapping.names[column], mapping.indexes[normalizeColumnName(name)] = name, column
		mapping.isRequired[column] = column < columnFinishedAt || overrides[standardName] != ""
	}
	return mapping, nil
}

// normalizeColumnName makes "Delivery ID", "deliveryId" and "delivery_id" equal.
func normalizeColumnName(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// findColumn returns the index of the column that the log calls name, or -1.
func (m *columnMapping) findColumn(name string) int {
	if column, found := m.indexes[normalizeColumnName(name)]; found {
		return column
	}
	return -1
}

func (m *columnMapping) listMissingColumns(isPresent [columnCount]bool) (names []string) {
	for column, name := range m.names {
		if m.isRequired[column] && !isPresent[column] {
			names = append(names, name)
		}
	}
	return names
}

func newMissingColumnsError(missing, actual []string) error {
	return fmt.Errorf("the log has no column %s; its columns are %.40q; map them as in --column started_at=NAME",
		strings.Join(missing, ", "), actual[:min(len(actual), 30)])
}
