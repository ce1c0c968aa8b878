package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hookretry/hookretry"
)

// lineReader reads a JSON Lines file.
type lineReader struct {
	file         *os.File
	scanner      *bufio.Scanner
	maxLineBytes int
	lineNumber   int
	// firstLines has each record that was read, by a hash of its name, so that memory does not grow with its content.
	firstLines map[digest]firstLine
}

// digest is the start of a SHA-256.
type digest [16]byte

func computeDigest(text []byte) digest {
	sum := sha256.Sum256(text)
	return digest(sum[:len(digest{})])
}

type firstLine struct {
	number  int
	content digest
}

// rejectContradiction returns an error if an earlier line, in any chunk, has a record of the same name with other values.
// The order of keys and the spacing do not count.
func (r *lineReader) rejectContradiction(name string, line []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil {
		return err
	}
	canonical, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	key := computeDigest([]byte(name))
	content := computeDigest(canonical)
	first, isRepeat := r.firstLines[key]
	if !isRepeat {
		r.firstLines[key] = firstLine{r.lineNumber, content}
	} else if first.content != content {
		return fmt.Errorf("%s is also on line %d, with other values; remove one of the two lines", name, first.number)
	}
	return nil
}

func describeImportedEndpoint(endpoint *hookretry.ImportedEndpoint) string {
	return fmt.Sprintf("endpoint %q", endpoint.Config.ID)
}

func describeImportedDelivery(delivery *hookretry.ImportedDelivery) string {
	return fmt.Sprintf("delivery %q to endpoint %q", delivery.ID, delivery.EndpointID)
}

func newLineReader(file *os.File, maxBodyBytes int) *lineReader {
	const maxEscapeBytes, maxOtherBytes = 6, 1 << 20
	reader := &lineReader{
		file: file, scanner: bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(transform.Nop))),
		maxLineBytes: maxEscapeBytes*min(maxBodyBytes, 1<<28) + maxOtherBytes, firstLines: map[digest]firstLine{},
	}
	reader.scanner.Buffer(make([]byte, 64<<10), reader.maxLineBytes)
	return reader
}

func (r *lineReader) newLineError(lineNumber int, err error) error {
	return fmt.Errorf("%s:%d: %w", r.file.Name(), lineNumber, err)
}

// getReadFraction returns the fraction of the file that has been read, or 0 for a pipe.
func (r *lineReader) getReadFraction() float64 {
	offset, seekErr := r.file.Seek(0, io.SeekCurrent)
	info, statErr := r.file.Stat()
	if seekErr != nil || statErr != nil || info.Size() == 0 {
		return 0
	}
	return float64(offset) / float64(info.Size())
}

// readChunk decodes the next lines that are not blank. It returns none at the end of the file.
func (i importer[Record]) readChunk(r *lineReader) (records []Record, lineNumbers []int, err error) {
	for byteCount := 0; len(records) < i.maxChunkRecords && byteCount < maxChunkBytes && r.scanner.Scan(); {
		r.lineNumber++
		line := bytes.TrimSpace(r.scanner.Bytes())
		if len(line) == 0 {
			continue
		}
		record, err := i.decodeLine(line)
		if err == nil {
			err = r.rejectContradiction(i.describeRecord(&record), line)
		}
		if err != nil {
			return nil, nil, r.newLineError(r.lineNumber, err)
		}
		records = append(records, record)
		lineNumbers = append(lineNumbers, r.lineNumber)
		byteCount = byteCount + len(line)
	}
	err = r.scanner.Err()
	if errors.Is(err, bufio.ErrTooLong) {
		err = r.newLineError(r.lineNumber+1, fmt.Errorf("the line is longer than %d bytes", r.maxLineBytes))
	}
	return records, lineNumbers, err
}

// The keys that the error for an unknown key lists.
const (
	endpointKeys = "id, url, secret, unsigned, tenant, scheme, event_types, headers, metadata, max_in_flight, " +
		"rate_limit (with per_second and burst), policy, enabled, paused, streak, failing_since, created_at"
	deliveryKeys = "id, endpoint_id, event_type, body, body_base64, event_id, content_type, metadata, tenant, attempts, next_attempt_at, published_at"
)

// decodeObject refuses unknown keys, because a misspelled one would silently lose its value.
func decodeObject[Fields any](line []byte, fields *Fields, validKeys string) error {
	if !utf8.Valid(line) {
		return errors.New("the line is not valid UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(fields)
	typeErr, isTypeErr := errors.AsType[*json.UnmarshalTypeError](err)
	timeErr, isTimeErr := errors.AsType[*time.ParseError](err)
	switch {
	case !bytes.HasPrefix(line, []byte("{")) || errors.Is(err, io.ErrUnexpectedEOF) || err == nil && decoder.InputOffset() != int64(len(line)):
		return errors.New("expected one complete JSON object on each line; convert an array with jq -c '.[]'")
	case isTypeErr:
		return fmt.Errorf("%s is a JSON %s, and must be of type %s", typeErr.Field, typeErr.Value, typeErr.Type.Kind())
	case isTimeErr:
		return fmt.Errorf("the time %.80q is not in RFC 3339 format with an offset, such as 2026-01-31T14:00:00Z", timeErr.Value)
	case err != nil && strings.HasPrefix(err.Error(), "json: unknown field "): // encoding/json has no type for this error.
		return fmt.Errorf("%.120s; the valid keys are %s", strings.TrimPrefix(err.Error(), "json: "), validKeys)
	}
	return err
}

func decodeEndpointLine(line []byte) (hookretry.ImportedEndpoint, error) {
	endpoint := hookretry.Endpoint{Enabled: true}
	err := decodeObject(line, &endpoint, endpointKeys)
	return hookretry.ImportedEndpoint{
		Config: endpoint.Config(), Disabled: !endpoint.Enabled, Paused: endpoint.Paused, Streak: endpoint.Streak,
		FailingSince: endpoint.FailingSince, CreatedAt: endpoint.CreatedAt,
	}, err
}

func decodeDeliveryLine(line []byte) (hookretry.ImportedDelivery, error) {
	var fields struct {
		ID            string            `json:"id"`
		EndpointID    string            `json:"endpoint_id"`
		Tenant        string            `json:"tenant"`
		EventID       string            `json:"event_id"`
		EventType     string            `json:"event_type"`
		Body          *string           `json:"body"`
		BodyBase64    []byte            `json:"body_base64"`
		ContentType   string            `json:"content_type"`
		Metadata      map[string]string `json:"metadata"`
		PublishedAt   time.Time         `json:"published_at"`
		Attempts      int               `json:"attempts"`
		NextAttemptAt time.Time         `json:"next_attempt_at"`
	}
	if err := decodeObject(line, &fields, deliveryKeys); err != nil {
		return hookretry.ImportedDelivery{}, err
	}
	body := fields.BodyBase64
	if (fields.Body == nil) == (body == nil) {
		return hookretry.ImportedDelivery{}, errors.New("expected exactly one of body and body_base64")
	} else if fields.Body != nil {
		body = []byte(*fields.Body)
	}
	return hookretry.ImportedDelivery{
		ID: fields.ID, EndpointID: fields.EndpointID, PublishedAt: fields.PublishedAt, Attempts: fields.Attempts, NextAttemptAt: fields.NextAttemptAt,
		Event: hookretry.Event{ID: fields.EventID, Tenant: fields.Tenant, Type: fields.EventType, Body: body, ContentType: fields.ContentType, Metadata: fields.Metadata},
	}, nil
}
