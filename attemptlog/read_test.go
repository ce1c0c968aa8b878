package attemptlog_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/attemptlog"
	. "github.com/hookretry/hookretry/internal/testkit"
)

const (
	csvHeader = "delivery_id,endpoint_id,started_at,status_code\n"
	// Both samples have an attempt without a response, and a retry that is 30 seconds early.
	csvSample  = csvHeader + "d1,shop,2026-01-31T12:00:00Z,\nd1,shop,2026-01-31T12:00:30Z,200\n"
	jsonSample = `{"delivery_id":"d1","endpoint_id":"shop","started_at":"2026-01-31T12:00:00Z","status_code":null}` + "\n" +
		`{"delivery_id":"d1","endpoint_id":"shop","started_at":"2026-01-31T12:00:30Z","status_code":200}` + "\n"
)

func replaceTimestamps(first, second string) string {
	return strings.NewReplacer("2026-01-31T12:00:00Z", first, "2026-01-31T12:00:30Z", second).Replace(csvSample)
}

type logSample struct {
	text    string
	options attemptlog.Options
}

func listEquivalentSamples() map[string]logSample {
	return map[string]logSample{
		"CSV":             {text: csvSample},
		"JSON Lines":      {text: jsonSample},
		"BOM and CRLF":    {text: "\ufeff" + strings.ReplaceAll(csvSample, "\n", "\r\n")},
		"UTF-16":          {text: Must(textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().String(csvSample))},
		"semicolons":      {text: "sep=;\n" + strings.ReplaceAll(csvSample, ",", ";")},
		"tabs":            {text: strings.ReplaceAll(strings.ReplaceAll(csvSample, ",\n", ",\\N\n"), ",", "\t")},
		"pipes":           {text: strings.ReplaceAll(strings.ReplaceAll(csvSample, ",\n", ",NULL\n"), ",", " | ")},
		"title and blank": {text: "Attempts,,,\n\n" + csvSample + ",,,\n" + csvHeader},
		"header spelling": {text: strings.Replace(csvSample, csvHeader, `"Delivery ID",endpointId,STARTED_AT,status-code`+"\n", 1)},
		"float status":    {text: strings.Replace(csvSample, ",200", ",200.0", 1)},
		"PostgreSQL":      {text: replaceTimestamps("2026-01-31 13:00:00+01", "2026-01-31 17:30:30.000+05:30")},
		"BigQuery and Go": {text: replaceTimestamps("2026-01-31 12:00:00 UTC", "2026-01-31 12:00:30 +0000 UTC")},
		"Unix time":       {text: replaceTimestamps("1769860800.0", "1769860830000")},
		"Unix nanos":      {text: replaceTimestamps("1769860800000000", "1769860830000000000")},
		"local time":      {replaceTimestamps("2026-01-31 14:00:00", "2026-01-31T14:00:30"), attemptlog.Options{Location: time.FixedZone("", 7200)}},
		"custom layout":   {replaceTimestamps("1/31/2026 12:00:00", "1/31/2026 12:00:30"), attemptlog.Options{TimeLayout: "1/2/2006 15:04:05"}},
		"mapped column":   {strings.Replace(csvSample, "delivery_id", "msg", 1), attemptlog.Options{Columns: map[string]string{"delivery_id": "msg"}}},
		"omitted null":    {text: strings.Replace(jsonSample, `,"status_code":null`, "", 1)},
		"nested key": {
			strings.Replace(jsonSample, `"status_code":200`, `"response":{"code":"200"}`, 1), attemptlog.Options{Columns: map[string]string{"status_code": "response.code"}},
		},
	}
}

func TestExportedFormsOfALogGiveTheSameRows(t *testing.T) {
	expected := []attemptlog.Row{
		{Type: "attempt", DeliveryID: "d1", StartedAt: baseTime},
		{Type: "attempt", DeliveryID: "d1", StartedAt: baseTime.Add(30 * time.Second), StatusCode: 200},
	}
	for name, sample := range listEquivalentSamples() {
		t.Run(name, func(t *testing.T) {
			report, err := attemptlog.Verify(t.Context(), hookretry.Policy{}, strings.NewReader(sample.text), sample.options)
			RequireNoError(t, err)
			rows := report.Violations[0].Findings[0].Rows
			RequireEqual(t, "the first row's line", rows[0].Line, strings.Count(sample.text[:strings.Index(sample.text, "1")], "\n")+1)
			rows[0].Line, rows[1].Line = 0, 0
			RequireEqual(t, "rows", rows, expected)
		})
	}
}

func TestBadLogsAreRejectedWithTheLineAndTheCause(t *testing.T) {
	const finishHeader = "delivery_id,endpoint_id,started_at,status_code,finished_at,row_type,policy_name\n"
	for log, expected := range map[string]string{
		" \n":                                                 "the log is empty",
		csvHeader:                                             "no attempts",
		"# attempts\n" + jsonSample:                           "line 2: JSON follows other text",
		"[{}]":                                                "JSON array",
		"PK\x03\x04\x00":                                      "binary",
		"id;endpoint_id;started_at\n":                         `no column delivery_id, status_code; its columns are ["id" "endpoint_id" "started_at"]`,
		"Status Code," + csvSample:                            "line 1: the header has the column status_code twice",
		csvSample + "d2,shop":                                 "line 4: the row has 2 fields",
		csvSample + "d,2,shop,1,200":                          "line 4: the row has 5 fields",
		csvSample + `"d2,shop`:                                "line 4: invalid CSV",
		csvSample + ",shop,1769860800,":                       `line 4: delivery_id is ""`,
		csvSample + "1.2E+17,s,1769860800,":                   "a spreadsheet has rounded this id",
		csvSample + "d,s,1769860800,OK":                       `line 4: status_code is "OK"`,
		csvSample + "d,s,46053.5,200":                         `line 4: started_at is "46053.5"`,
		csvSample + "d,s,01/02/2026 10:00:00,200":             "--time-layout",
		finishHeader + "d,s,1769860800,200,1769860799,,":      "before started_at",
		finishHeader + "d,s,1769860800,200,,retry,":           `row_type is "retry"`,
		finishHeader + "d,s,1769860800,200,,,gold":            `policy_name "gold"`,
		jsonSample + `{"delivery_id":`:                        "line 3: invalid JSON",
		strings.ReplaceAll(jsonSample, "status_code", "code"): "no column status_code",
		strings.ReplaceAll(jsonSample, "delivery_id", "id"):   "no column delivery_id",
	} {
		_, err := attemptlog.Verify(t.Context(), hookretry.Policy{}, strings.NewReader(log), attemptlog.Options{})
		RequireErrorContains(t, err, expected)
	}
}

func FuzzLogParsers(f *testing.F) {
	for _, sample := range listEquivalentSamples() {
		f.Add(sample.text)
	}
	f.Add(buildLog("a 0 publish; a 0 500 30; a 1m interrupted; a 2m 410; - 3m enable; a 4m redeliver; a 4m 0; - 5m disable; a 6m cancel; \x1b 7m 200"))
	policy := hookretry.Policy{
		Schedule: hookretry.Schedule{0, time.Minute, time.Hour}, DisableAfter: 1, Jitter: 0.5, MaxAge: time.Hour, MaxRetryAfter: time.Hour, DisableOnGone: true,
	}
	f.Fuzz(func(t *testing.T, text string) {
		report, err := attemptlog.Verify(t.Context(), policy, strings.NewReader(text), attemptlog.Options{})
		if err != nil {
			return
		}
		Must(json.Marshal(report))
		RequireEqual(t, "the report has a control character", strings.ContainsFunc(report.String(), func(r rune) bool { return r != '\n' && unicode.IsControl(r) }), false)
		for _, group := range append(report.Violations, report.Unjudged...) {
			for _, finding := range group.Findings {
				for _, row := range finding.Rows {
					RequireEqual(t, "the line is in the input", row.Line >= 1 && row.Line <= strings.Count(text, "\n")+1, true)
				}
			}
		}
	})
}

// BenchmarkVerifyMillionRows uses 250,000 deliveries of four attempts to 1,000 endpoints.
func BenchmarkVerifyMillionRows(b *testing.B) {
	for _, format := range []struct{ name, header, row string }{
		{"csv", csvHeader, "dlv_%032d,ep_%d,%s,%d\n"},
		{"jsonl", "", `{"delivery_id":"dlv_%032d","endpoint_id":"ep_%d","started_at":"%s","status_code":%d}` + "\n"},
	} {
		b.Run(format.name, func(b *testing.B) {
			log := bytes.NewBufferString(format.header)
			for i := range 1_000_000 {
				delivery, attempt := i/4, i%4
				start := baseTime.Add(time.Duration(delivery)*1001*time.Millisecond + []time.Duration{0, 1, 6, 36}[attempt]*time.Minute)
				fmt.Fprintf(log, format.row, delivery, delivery%1000, start.Format(time.RFC3339Nano), []int{500, 502, 503, 200}[attempt])
			}
			for b.Loop() {
				report := Must(attemptlog.Verify(b.Context(), hookretry.Policy{}, bytes.NewReader(log.Bytes()), attemptlog.Options{}))
				RequireEqual(b, "OK with every retry compared", report.OK && report.RetryCount == 750_000, true)
			}
		})
	}
}
