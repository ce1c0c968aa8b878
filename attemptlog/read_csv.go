package attemptlog

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// maxHeaderLine is the last line on which the header is searched for. Exports may have a title above it.
const maxHeaderLine = 20

type csvHeader struct {
	line      int
	delimiter rune
	names     []string
	// columns has the column index of each field, or -1.
	columns      []int
	missingNames []string
}

func readCSV(input *bufio.Reader, mapping *columnMapping, handleRecord recordHandler) error {
	header, err := findCSVHeader(input, mapping)
	if err != nil {
		return err
	}
	reader := newCSVReader(input, header.delimiter)
	var fields record
	for {
		values, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if parseErr, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d: invalid CSV: %w", header.line+parseErr.StartLine, parseErr.Err)
		}
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(values, isNotBlank) || slices.Equal(values, header.names) { // Concatenated exports repeat the header.
			continue
		}
		line, _ := reader.FieldPos(0)
		line += header.line
		if len(values) < len(header.columns) && !header.hasRequiredFields(len(values)) ||
			len(values) > len(header.columns) && slices.ContainsFunc(values[len(header.columns):], isNotBlank) {
			return fmt.Errorf("line %d: the row has %d fields, and the header on line %d has %d", line, len(values), header.line, len(header.columns))
		}
		fields = record{}
		for i, column := range header.columns[:min(len(values), len(header.columns))] {
			if column >= 0 {
				fields[column] = values[i]
			}
		}
		if err := handleRecord(line, &fields); err != nil {
			return err
		}
	}
}

// hasRequiredFields reports whether a row of fieldCount fields omits only optional columns.
func (h *csvHeader) hasRequiredFields(fieldCount int) bool {
	return !slices.ContainsFunc(h.columns[fieldCount:], func(column int) bool { return column >= 0 && column < columnFinishedAt })
}

func isNotBlank(text string) bool { return strings.TrimSpace(text) != "" }

func newCSVReader(input io.Reader, delimiter rune) *csv.Reader {
	reader := csv.NewReader(input)
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord, reader.TrimLeadingSpace = delimiter, -1, true, delimiter != '\t'
	return reader
}

// findCSVHeader consumes input up to the first line that has the required columns under some delimiter.
func findCSVHeader(input *bufio.Reader, mapping *columnMapping) (*csvHeader, error) {
	closest := &csvHeader{missingNames: mapping.listMissingColumns([columnCount]bool{})}
	for line := 1; line <= maxHeaderLine; line++ {
		data, err := input.ReadSlice('\n')
		text := string(data)
		switch {
		case strings.Contains(strings.TrimSpace(text), "\r"):
			return nil, fmt.Errorf("line %d: lines end with CR, and must end with LF or CRLF", line)
		case strings.HasPrefix(text, "{"):
			return nil, fmt.Errorf("line %d: JSON follows other text; remove the lines before it", line)
		case errors.Is(err, bufio.ErrBufferFull):
			return nil, fmt.Errorf("line %d: expected a CSV header of at most %d bytes", line, input.Size())
		case err != nil && !errors.Is(err, io.EOF):
			return nil, err
		}
		for _, delimiter := range ",;\t|" {
			names, err := newCSVReader(strings.NewReader(text), delimiter).Read()
			if err != nil {
				continue
			}
			header := &csvHeader{line: line, delimiter: delimiter, names: names}
			if err := header.resolveColumns(mapping); err != nil || len(header.missingNames) == 0 {
				return header, err
			}
			if difference := len(header.missingNames) - len(closest.missingNames); difference < 0 || difference == 0 && len(names) > len(closest.names) {
				closest = header
			}
		}
	}
	return nil, newMissingColumnsError(closest.missingNames, closest.names)
}

func (h *csvHeader) resolveColumns(mapping *columnMapping) error {
	var isPresent [columnCount]bool
	for _, name := range h.names {
		column := mapping.findColumn(name)
		if h.columns = append(h.columns, column); column < 0 {
			continue
		}
		if isPresent[column] {
			return fmt.Errorf("line %d: the header has the column %s twice", h.line, mapping.names[column])
		}
		isPresent[column] = true
	}
	h.missingNames = mapping.listMissingColumns(isPresent)
	return nil
}
