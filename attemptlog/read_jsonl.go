package attemptlog

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	maxJSONLineBytes = 16 << 20
	maxCachedKeys    = 1024
)

// jsonDecoder extracts records from JSON objects.
type jsonDecoder struct {
	mapping *columnMapping
	// columnsByKey caches mapping.findColumn.
	columnsByKey map[string]int
	// isPresent reports the columns that any object has had. An object may omit a null value.
	isPresent [columnCount]bool
	// keys are the distinct keys so far, for error messages.
	keys []string
}

func readJSONLines(input io.Reader, mapping *columnMapping, handleRecord recordHandler) error {
	scanner := bufio.NewScanner(input)
	scanner.Buffer(make([]byte, 64<<10), maxJSONLineBytes)
	decoder := jsonDecoder{mapping: mapping, columnsByKey: map[string]int{}}
	var fields record
	line := 1
	for ; scanner.Scan(); line++ {
		text := strings.TrimSpace(scanner.Text())
		if text == "" {
			continue
		}
		if text[0] != '{' || !gjson.Valid(text) {
			return fmt.Errorf("line %d: invalid JSON; expected one complete object on each line", line)
		}
		decoder.decodeRecord(text, &fields)
		hasDeliveryID := decoder.isPresent[columnDeliveryID] || decoder.isPresent[columnRowType] // An enable has none.
		if !hasDeliveryID || !decoder.isPresent[columnEndpointID] || !decoder.isPresent[columnStartedAt] {
			return decoder.checkColumns()
		}
		if err := handleRecord(line, &fields); err != nil {
			return err
		}
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d: longer than the limit of %d bytes", line, maxJSONLineBytes)
	} else if err != nil {
		return err
	}
	return decoder.checkColumns()
}

func (d *jsonDecoder) checkColumns() error {
	if missing := d.mapping.listMissingColumns(d.isPresent); len(missing) > 0 {
		return newMissingColumnsError(missing, d.keys)
	}
	return nil
}

func (d *jsonDecoder) decodeRecord(text string, fields *record) {
	*fields = record{}
	setField := func(column int, value gjson.Result) {
		d.isPresent[column], fields[column] = true, value.Raw // Raw keeps every digit of a number.
		if value.Type == gjson.String {
			fields[column] = value.Str
		}
	}
	object := gjson.Parse(text)
	object.ForEach(func(key, value gjson.Result) bool {
		if column := d.findColumn(key.Str); column >= 0 {
			setField(column, value)
		}
		return true
	})
	for column, name := range d.mapping.names {
		if strings.Contains(name, ".") {
			if value := object.Get(name); value.Exists() {
				setField(column, value)
			}
		}
	}
}

func (d *jsonDecoder) findColumn(key string) int {
	column, found := d.columnsByKey[key]
	if !found {
		if column = d.mapping.findColumn(key); len(d.keys) < maxCachedKeys {
			key = strings.Clone(key)
			d.columnsByKey[key], d.keys = column, append(d.keys, key)
		}
	}
	return column
}
