package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

func TestImportAndCopyCommandsMoveRecordsBetweenDatabases(t *testing.T) {
	var server pgtest.Server
	t.Cleanup(func() { RequireNoError(t, server.Stop()) })
	url := server.Schema(t)
	testscript.Run(t, testscript.Params{Files: []string{"testdata/migrate.txtar", "testdata/migrate_errors.txtar"}, Setup: func(env *testscript.Env) error {
		env.Setenv("POSTGRES", url)
		env.Setenv("POSTGRES_WITHOUT_SCHEMA", strings.Replace(url, "search_path=", "search_path=absent_", 1))
		return nil
	}})
}

func TestImportReadsFilesAsEditorsSaveThem(t *testing.T) {
	const text = "{\"id\":\"é1\",\"body\":\"\"}\r\n\r\n  {\"id\":\"d2\",\"body_base64\":\"AA==\"}"
	for name, content := range map[string]string{
		"UTF-8": text, "UTF-8 with a byte order mark": "\ufeff" + text,
		"UTF-16": Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)),
	} {
		path := filepath.Join(t.TempDir(), "deliveries.jsonl")
		RequireNoError(t, os.WriteFile(path, []byte(content), 0o600))
		deliveries := importer[hookretry.ImportedDelivery]{decodeLine: decodeDeliveryLine, describeRecord: describeImportedDelivery, maxChunkRecords: 10}
		records, lineNumbers, err := deliveries.readChunk(newLineReader(CloseOnCleanup(t, Must(os.Open(path))), 1))
		RequireNoError(t, err)
		RequireEqual(t, name, []any{records[0].ID, records[1].Event.Body, lineNumbers}, []any{"é1", []byte{0}, []int{1, 3}})
	}
}

func TestImportNamesBothLinesOfAContradictionInAnotherChunk(t *testing.T) {
	path := filepath.Join(t.TempDir(), "deliveries.jsonl")
	const first = `{"id":"d1","endpoint_id":"a","body":""}`
	lines := []string{first, `{"id":"d1","endpoint_id":"b","body":""}`, `{"body": "", "endpoint_id": "a", "id": "d1"}`, `{"id":"d1","endpoint_id":"a","body":"","attempts":1}`}
	RequireNoError(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	deliveries := importer[hookretry.ImportedDelivery]{decodeLine: decodeDeliveryLine, describeRecord: describeImportedDelivery, maxChunkRecords: 3}
	reader := newLineReader(CloseOnCleanup(t, Must(os.Open(path))), 1)
	_, _, err := deliveries.readChunk(reader)
	RequireNoError(t, err)
	_, _, err = deliveries.readChunk(reader)
	RequireErrorContains(t, err, `deliveries.jsonl:4: delivery "d1" to endpoint "a" is also on line 1`)
}

func FuzzImportLineIsAcceptedOnlyIfValidJSON(f *testing.F) {
	for _, line := range []string{`{"id":"d1","body":"{}"}`, `{"id":"a"} {}`, `[`, `{"published_at":1}`, `{"attempts":"1"}`, "{\"body\":\"\xff\"}"} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		_, deliveryErr := decodeDeliveryLine(line)
		if _, endpointErr := decodeEndpointLine(line); deliveryErr == nil || endpointErr == nil {
			RequireEqual(t, "the line is valid JSON in UTF-8", json.Valid(line) && utf8.Valid(line), true)
		}
	})
}
