package enginetest

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/pgtest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

var writeFormat = flag.String("write-format", "", "write sample databases of the current schema to this new directory, relative to the repository root")

const repositoryRoot = "../.."

func applySampleSettings(c *hookretry.Config) {
	c.EncryptionKeys = [][]byte{bytes.Repeat([]byte{7}, 32)}
	c.Policies = map[string]hookretry.Policy{"strict": {Schedule: hookretry.Schedule{0}, DisableAfter: 2, WarnAfter: 1}}
}

// dumpRecords returns every record that the API exposes, secrets included, as JSON Lines.
func dumpRecords(f *Fixture) []byte {
	var records []any
	for _, ep := range CollectItems(f.Endpoints(f.Context(), hookretry.EndpointFilter{})) {
		records = append(records, ep, []string{ep.URL, ep.Secret.Reveal(), ep.Headers["K"].Reveal()})
	}
	for _, ev := range CollectItems(f.Events(f.Context(), hookretry.EventFilter{})) {
		records = append(records, Must(f.Event(f.Context(), ev.ID)))
	}
	for _, d := range CollectItems(f.Deliveries(f.Context(), hookretry.DeliveryFilter{})) {
		records = append(records, d, Must(f.Attempts(f.Context(), d.ID)))
	}
	var lines bytes.Buffer
	for _, record := range append(records, CollectItems(f.Audit(f.Context(), hookretry.AuditFilter{})), Must(f.Stats(f.Context()))) {
		RequireNoError(f, json.NewEncoder(&lines).Encode(record))
	}
	return lines.Bytes()
}

// assertRecordsMatch compares JSON Lines. An actual record may have keys that were added after the
// sample was written, but every key of the sample must have its value.
func assertRecordsMatch(t *testing.T, actual, sample []byte) {
	t.Helper()
	actualLines, sampleLines := slices.Collect(bytes.Lines(actual)), slices.Collect(bytes.Lines(sample))
	RequireEqual(t, "record count", len(actualLines), len(sampleLines))
	for i, line := range sampleLines {
		var actualRecord, sampleRecord map[string]json.RawMessage
		if json.Unmarshal(line, &sampleRecord) != nil { // It is an array.
			RequireEqual(t, "record", string(actualLines[i]), string(line))
			continue
		}
		RequireNoError(t, json.Unmarshal(actualLines[i], &actualRecord))
		for _, key := range []string{
			"secret", "overlap_ends_at", "paused", "last_success_at", "last_failure_at", "recent_successes", "recent_failures",
			"last_attempt_at", "last_status_code",
		} {
			if sampleRecord[key] == nil {
				delete(actualRecord, key)
			}
		}
		RequireEqual(t, string(line), actualRecord, sampleRecord)
	}
}

// TestStoredFormatsOpenAndFinish opens the sample databases of every released schema version, and
// completes their pending deliveries.
func TestStoredFormatsOpenAndFinish(t *testing.T) {
	directories := Must(filepath.Glob(repositoryRoot + "/testdata/v*"))
	RequireEqual(t, "sample directories exist", len(directories) > 0, true)
	for _, directory := range directories {
		for _, kind := range []string{"sqlite", "postgres"} {
			t.Run(filepath.Base(directory)+"/"+kind, func(t *testing.T) {
				f, db := NewMemoryFixture(t), NewUnmigratedDatabase(t, &server, kind)
				if kind == "sqlite" {
					RequireNoError(t, os.WriteFile(db.Address, Must(os.ReadFile(directory+"/sample.sqlite")), 0o600))
				} else {
					RequireNoError(t, pgtest.Exec(f.Context(), db.Address, string(Must(os.ReadFile(directory+"/sample.sql")))))
				}
				auditCallCount := 0
				f.Database = db
				f.Reconfigure(func(c *hookretry.Config) {
					applySampleSettings(c)
					c.Store, c.Rand, c.OnAudit = db.Open(), nil, func(context.Context, hookretry.AuditEntry) error { auditCallCount++; return nil }
				})
				f.Clock.Add(100 * time.Hour)
				assertRecordsMatch(t, dumpRecords(f), Must(os.ReadFile(directory+"/records.jsonl")))

				f.assertDerivedColumns()

				RequireNoError(t, f.Enable(f.Context(), "off"))
				RequireEqual(t, "backfilled", Must(f.Backfill(f.Context(), "off", hookretry.Replay{})), 1)
				f.CreateEndpoint("new")
				f.PublishEvent()
				f.TickUntilIdle()
				sent := f.TakeRequests()
				RequireEqual(t, "requests, audit entries and pending", []int{len(sent), auditCallCount, Must(f.Stats(f.Context())).Pending}, []int{8, 4, 0})
				f.assertDerivedColumns()
			})
		}
	}
}

// assertDerivedColumns compares the values that SQL computes with those of the API.
func (f *Fixture) assertDerivedColumns() {
	var deliveries, failing []string
	for _, d := range CollectItems(f.Deliveries(f.Context(), hookretry.DeliveryFilter{})) {
		deliveries = append(deliveries, d.ID+d.EventID+string(d.Status)+string(d.Reason))
	}
	for _, endpoint := range CollectItems(f.Endpoints(f.Context(), hookretry.EndpointFilter{})) {
		if endpoint.Enabled && !endpoint.FailingSince.IsZero() {
			failing = append(failing, endpoint.ID)
		}
	}
	slices.Sort(deliveries)
	slices.Sort(failing)
	db, _ := f.openSQL()
	RequireEqual(f, "the view", slices.Sorted(slices.Values(f.queryRows(db, "SELECT delivery_id || event_id || status || reason FROM hookretry_delivery_status"))), deliveries)
	RequireEqual(f, "failing endpoints", f.queryRows(db, "SELECT id FROM hookretry_endpoints WHERE failing ORDER BY id"), failing)
}

func TestWriteFormat(t *testing.T) {
	if *writeFormat == "" {
		t.Skip("this writes the samples of a new schema version, given -write-format")
	}
	outputDirectory := *writeFormat
	if !filepath.IsAbs(outputDirectory) {
		outputDirectory = filepath.Join(repositoryRoot, outputDirectory)
	}
	RequireNoError(t, os.Mkdir(outputDirectory, 0o755))
	for _, kind := range []string{"sqlite", "postgres"} {
		f := NewFixture(t, NewUnmigratedDatabase(t, &server, kind))
		finishAttempt := createRecordsInEveryState(f)
		f.Clock.Set(GetStartTime().Add(100 * time.Hour))
		RequireNoError(t, os.WriteFile(outputDirectory+"/records.jsonl", dumpRecords(f), 0o644))
		if kind == "sqlite" {
			Must(CloseOnCleanup(t, Must(sql.Open("sqlite", f.Database.Address))).ExecContext(f.Context(), "VACUUM INTO ?", outputDirectory+"/sample.sqlite"))
		} else {
			schema := Must(url.Parse(f.Database.Address)).Query().Get("search_path")
			dump := Must(exec.CommandContext(f.Context(), "pg_dump", "--inserts", "--no-owner", "-n", schema, Must(server.URL())).Output())
			dump = regexp.MustCompile(`(?m)^(--|\\|SET |CREATE SCHEMA|SELECT pg_catalog.set_config|$).*\n`).ReplaceAll(dump, nil)
			RequireNoError(t, os.WriteFile(outputDirectory+"/sample.sql", bytes.ReplaceAll(dump, []byte(schema+"."), nil), 0o644))
		}
		finishAttempt(200)
	}
}

// createRecordsInEveryState stores a record in each state, and leaves one attempt in flight. Its ids
// match those in the released samples.
func createRecordsInEveryState(f *Fixture) (finishAttempt func(int)) {
	add := func(c hookretry.EndpointConfig) {
		c.URL, c.Secret, c.EventTypes = "https://example.com/"+c.ID, hookretry.Secret("whsec_"+strings.Repeat("A", 32)), []string{c.ID}
		Must(f.AddEndpoint(f.Context(), c))
	}
	publishAndSend := func(name string, sender hookretry.SenderFunc) string {
		f.SetSender(sender)
		endpoint, _, _ := strings.Cut(name, ":")
		p := Must(f.Publish(f.Context(), hookretry.Event{ID: name, Type: endpoint, Body: []byte("\x00\xff" + name)}))
		if sender != nil {
			f.RunTick()
		}
		return append(p.Deliveries, hookretry.Delivery{})[0].ID
	}
	add(hookretry.EndpointConfig{ID: "plain", Metadata: map[string]string{"k": "é"}, RateLimit: hookretry.RateLimit{PerSecond: 9, Burst: 9}, MaxInFlight: 9})
	f.Reconfigure(applySampleSettings)
	add(hookretry.EndpointConfig{ID: "off", Policy: "strict", Scheme: hookretry.SchemeStandard, Headers: map[string]hookretry.Secret{"K": "v"}})
	add(hookretry.EndpointConfig{ID: "deleted"})
	publishAndSend("plain:interrupted for good", func(context.Context, hookretry.Request) (hookretry.Response, error) { panic("injected panic") })
	f.TickUntilIdle()

	publishAndSend("deleted:gone", RespondWithStatus(200))
	RequireNoError(f, f.DeleteEndpoint(f.Context(), "deleted"))
	publishAndSend("plain:succeeded", RespondWithStatus(200))
	redelivered, extra := publishAndSend("plain:redelivered", RespondWithStatus(204)), publishAndSend("plain:extra attempt", RespondWithStatus(500))
	publishAndSend("plain:retrying", func(context.Context, hookretry.Request) (hookretry.Response, error) {
		return hookretry.Response{StatusCode: 503, Body: []byte("\x00\xff")}, nil
	})
	publishAndSend("plain:interrupted", FailWithError(hookretry.LocalFault(errors.New("no proxy"))))
	publishAndSend("off:exhausted", FailWithError(hookretry.ErrTimeout))
	publishAndSend("off:exhausted too", nil)
	publishAndSend("off:dropped", RespondWithStatus(500))
	publishAndSend("off:missed", nil)
	add(hookretry.EndpointConfig{ID: "stale"})

	publishAndSend("plain:in flight", nil)
	finishAttempt = f.StartBlockedAttempt(f.Engine)
	publishAndSend("stale:not yet swept", nil)
	RequireNoError(f, errors.Join(f.Disable(f.Context(), "stale"), f.Redeliver(f.Context(), redelivered), f.Redeliver(f.Context(), extra)))
	Must(f.RotateSecret(f.Context(), "stale", hookretry.Rotation{Secret: "newer"}))
	publishAndSend("plain:fresh", nil)
	return finishAttempt
}
