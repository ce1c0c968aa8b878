package attemptlog_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/attemptlog"
	"github.com/hookretry/hookretry/internal/fakeclock"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store/memory"
)

var runCount = flag.Int("engine-runs", 100, "the number of random engine runs to verify")

func drawPolicy(random *rand.Rand) hookretry.Policy {
	policy := hookretry.Policy{Schedule: hookretry.Schedule{time.Duration(random.IntN(2)) * time.Minute}, DisableAfter: 1 + random.IntN(6)}
	for range 1 + random.IntN(4) {
		policy.Schedule = append(policy.Schedule, time.Duration(2+random.IntN(40))*time.Minute)
	}
	for _, setOption := range []func(){
		func() { policy.Jitter = 0.3 },
		func() { policy.Jitter, policy.FullJitter = 0, true },
		func() { policy.MaxRetryAfter = time.Hour },
		func() { policy.DisableOnGone = true },
		func() { policy.MinFailingTime = 2 * time.Hour },
		func() { policy.MaxAge = time.Duration(20+random.IntN(40)) * time.Minute },
		func() {
			policy.NoRetryOn = []hookretry.StatusRange{{Min: 400, Max: 499}}
			policy.RetryOn = []hookretry.StatusRange{{Min: 429, Max: 429}}
		},
		func() { policy.StreakCountsAttempts, policy.DisableAfter = true, 3*policy.DisableAfter },
		func() { policy.DisableAfterFailing = 3 * time.Hour },
	} {
		if random.IntN(5) == 0 {
			setOption()
		}
	}
	return policy
}

// engineRun is a random history of a real engine.
type engineRun struct {
	policy hookretry.Policy
	engine *hookretry.Engine
	end    time.Time
}

// runEngine drives an engine until no delivery is pending. With hasOperator, it also enables,
// disables, pauses, resumes, cancels, redelivers, recovers, backfills and sends test events at random,
// and has local errors.
func runEngine(t *testing.T, random *rand.Rand, hasOperator bool) engineRun {
	return runEngineWithImports(t, random, hasOperator, 0)
}

// runEngineWithImports is runEngine, and imports importCount deliveries at each step. Unless that is 0,
// it also imports the endpoints, with streaks.
func runEngineWithImports(t *testing.T, random *rand.Rand, hasOperator bool, importCount int) engineRun {
	ctx := t.Context()
	clock := fakeclock.New(baseTime)
	run := engineRun{policy: drawPolicy(random)}
	var mutex sync.Mutex
	responseRandom := rand.New(rand.NewPCG(random.Uint64(), 0))
	successRates := map[string]float64{"healthy": 0.8, "flaky": 0.3, "dead": 0}
	run.engine = Must(hookretry.New(hookretry.Config{
		Store: memory.New(), Clock: clock, Policy: run.policy, Rand: rand.NewChaCha8([32]byte{byte(random.Uint32())}), Concurrency: 1,
		Sender: hookretry.SenderFunc(func(_ context.Context, request hookretry.Request) (hookretry.Response, error) {
			mutex.Lock()
			defer mutex.Unlock()
			switch {
			case responseRandom.Float64() < successRates[request.EndpointID]:
				return hookretry.Response{StatusCode: 204}, nil
			case hasOperator && responseRandom.IntN(20) == 0:
				return hookretry.Response{}, hookretry.LocalFault(errors.New("the proxy is down"))
			case responseRandom.IntN(5) == 0:
				return hookretry.Response{}, hookretry.ErrTimeout
			}
			statusCodes := []int{500, 500, 500, 502, 503, 503, 503, 429, 429, 404, 301, 410}
			return hookretry.Response{
				StatusCode: statusCodes[responseRandom.IntN(len(statusCodes))], RetryAfter: time.Duration(responseRandom.IntN(3)) * 20 * time.Minute,
			}, nil
		}),
	}))
	endpointIDs := []string{"healthy", "flaky", "dead"}
	for _, id := range endpointIDs {
		config := hookretry.EndpointConfig{ID: id, URL: "https://example.com/" + id, Secret: "secret"}
		if importCount == 0 {
			Must(run.engine.AddEndpoint(ctx, config))
			continue
		}
		Must(run.engine.ImportEndpoints(ctx, []hookretry.ImportedEndpoint{{
			Config: config, Streak: random.IntN(8), FailingSince: baseTime.Add(-time.Duration(random.IntN(5)) * time.Hour),
			Disabled: random.IntN(8) == 0, Paused: random.IntN(8) == 0,
		}}))
	}
	tickUntil := func(until time.Time) {
		for {
			due, ok, err := run.engine.NextDue(ctx)
			if RequireNoError(t, err); !ok || due.After(until) {
				clock.Set(until)
				return
			}
			if due.After(clock.Now()) {
				clock.Set(due)
			}
			Must(run.engine.Tick(ctx))
		}
	}
	var deliveries []hookretry.Delivery
	for range 40 {
		tickUntil(clock.Now().Add(time.Duration(random.IntN(4)*random.IntN(600)) * time.Second))
		endpointID := endpointIDs[random.IntN(len(endpointIDs))]
		for range importCount {
			Must(run.engine.ImportDeliveries(ctx, []hookretry.ImportedDelivery{{
				ID: fmt.Sprint("msg_", random.Uint64()), EndpointID: endpointID, Event: hookretry.Event{Type: "order.paid"}, Attempts: random.IntN(6),
				PublishedAt:   clock.Now().Add(-time.Duration(random.IntN(3)*random.IntN(60)) * time.Minute),
				NextAttemptAt: clock.Now().Add(time.Duration(random.IntN(2)*random.IntN(60)) * time.Minute),
			}}))
		}
		switch action := random.IntN(24); {
		case !hasOperator || action > 11 || len(deliveries) == 0:
			deliveries = append(deliveries, Must(run.engine.Publish(ctx, hookretry.Event{Type: "order.paid"})).Deliveries...)
		case action == 0:
			RequireNoError(t, run.engine.Disable(ctx, endpointID))
		case action <= 2:
			RequireNoError(t, run.engine.Enable(ctx, endpointID))
			if action == 2 {
				Must(run.engine.Backfill(ctx, endpointID, hookretry.Replay{}))
			}
		default:
			var err error
			switch deliveryID := deliveries[len(deliveries)-1-random.IntN(min(len(deliveries), 12))].ID; action {
			case 3, 4:
				err = run.engine.Redeliver(ctx, deliveryID)
			case 5:
				_, err = run.engine.Recover(ctx, endpointID, hookretry.Replay{})
			case 6:
				_, err = run.engine.SendTest(ctx, endpointID, hookretry.Event{Type: "order.paid"})
			case 7:
				err = run.engine.CancelDelivery(ctx, deliveryID)
			case 8:
				err = run.engine.PauseEndpoint(ctx, endpointID)
			default:
				err = run.engine.ResumeEndpoint(ctx, endpointID)
			}
			if !errors.Is(err, hookretry.ErrDisabled) && !errors.Is(err, hookretry.ErrPaused) && !errors.Is(err, hookretry.ErrConflict) {
				RequireNoError(t, err)
			}
		}
	}
	tickUntil(clock.Now().Add(48 * time.Hour))
	run.end = clock.Now()
	return run
}

func (r engineRun) exportLines(t *testing.T, options attemptlog.ExportOptions) []string {
	var text strings.Builder
	RequireNoError(t, attemptlog.Export(t.Context(), r.engine.API, &text, options))
	return strings.Split(strings.TrimSpace(text.String()), "\n")
}

func (r engineRun) verifyLines(t *testing.T, lines []string, end time.Time) attemptlog.Report {
	t.Helper()
	options := attemptlog.Options{LogEnd: end, Tolerance: time.Second, MaxFindings: 1000}
	report, err := attemptlog.Verify(t.Context(), r.policy, strings.NewReader(strings.Join(lines, "\n")), options)
	if err != nil && strings.Contains(err.Error(), "no attempts") {
		return attemptlog.Report{OK: true}
	}
	RequireNoError(t, err)
	return report
}

func (r engineRun) requireNoViolation(t *testing.T, label string, lines []string, end time.Time) attemptlog.Report {
	t.Helper()
	report := r.verifyLines(t, lines, end)
	if !report.OK {
		endpointID := report.Violations[0].Findings[0].EndpointID
		lines = slices.DeleteFunc(slices.Clone(lines[1:]), func(line string) bool { return !strings.Contains(line, endpointID) })
		slices.SortStableFunc(lines, func(a, b string) int { return parseStart(a).Compare(parseStart(b)) })
		t.Fatalf("%s: violations under %+v:\n%s\n%s", label, r.policy, report, strings.Join(lines, "\n"))
	}
	return report
}

func parseStart(line string) time.Time {
	return Must(time.Parse(time.RFC3339, strings.Split(line, ",")[2]))
}

func TestLogsOfRandomEngineRunsHaveNoViolation(t *testing.T) {
	retryCount := 0
	for seed := range *runCount {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		run := runEngine(t, random, true)
		label := fmt.Sprint("seed ", seed)
		lines := run.exportLines(t, attemptlog.ExportOptions{})
		expected := run.requireNoViolation(t, label, lines, run.end)
		retryCount += expected.RetryCount

		rows := lines[1:]
		random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		RequireEqual(t, label+", shuffled", countKinds(run.verifyLines(t, lines, run.end)), countKinds(expected))

		since := baseTime.Add(time.Duration(random.IntN(180)) * time.Minute)
		until := since.Add(time.Duration(30+random.IntN(300)) * time.Minute)
		window := run.exportLines(t, attemptlog.ExportOptions{Since: since, Until: until})
		run.requireNoViolation(t, label+", window", window, time.Time{})
	}
	RequireEqual(t, "more than 10 retries were compared per run", retryCount > 10**runCount, true)
}

func TestMinimalLogsOfRandomEngineRunsHaveNoViolation(t *testing.T) {
	for seed := range *runCount {
		random := rand.New(rand.NewPCG(uint64(seed), 2))
		run := runEngine(t, random, false)
		lines := []string{"delivery_id,endpoint_id,started_at,status_code"}
		for _, line := range run.exportLines(t, attemptlog.ExportOptions{Since: baseTime.Add(time.Duration(random.IntN(120)) * time.Minute)}) {
			if fields := strings.Split(line, ","); fields[5] == "attempt" {
				fields[2] = parseStart(line).Format(time.RFC3339) // truncated to seconds
				lines = append(lines, strings.Join(fields[:4], ","))
			}
		}
		run.requireNoViolation(t, fmt.Sprint("seed ", seed), lines, run.end)
	}
}

func TestViolationsPlantedInRandomEngineRunsAreReported(t *testing.T) {
	plantedCounts := map[attemptlog.Kind]int{}
	for seed := range *runCount {
		run := runEngine(t, rand.New(rand.NewPCG(uint64(seed), 3)), false)
		lines := run.exportLines(t, attemptlog.ExportOptions{})
		expected := run.requireNoViolation(t, fmt.Sprint("seed ", seed), lines, run.end)
		jsonLines := run.exportLines(t, attemptlog.ExportOptions{Format: attemptlog.FormatJSONLines})
		RequireEqual(t, "findings in JSON Lines", countKinds(run.verifyLines(t, jsonLines, run.end)), countKinds(expected))

		for _, planted := range run.plantViolations(t, lines) {
			report := run.verifyLines(t, planted.lines, run.end)
			if !slices.Contains(listSubjectLines(report.Violations, planted.kind), planted.line) {
				t.Fatalf("seed %d: expected %s on line %d (%s) under %+v:\n%s", seed, planted.kind, planted.line, planted.lines[planted.line-1], run.policy, report)
			}
			plantedCounts[planted.kind]++
		}
	}
	t.Log(plantedCounts)
	for _, kind := range []attemptlog.Kind{
		attemptlog.KindEarly, attemptlog.KindLate, attemptlog.KindAfterSuccess, attemptlog.KindPastSchedule, attemptlog.KindAbandoned, attemptlog.KindAfterDisable,
	} {
		RequireEqual(t, fmt.Sprintf("%s was planted in at least a tenth of the runs", kind), plantedCounts[kind] >= *runCount/10, true)
	}
}

// plantedViolation is a log that must have a violation of kind on line.
type plantedViolation struct {
	kind  attemptlog.Kind
	lines []string
	line  int
}

// plantViolations returns a modified copy of lines for each kind that the run has a suitable delivery for.
// It selects them by the engine's own records.
func (r engineRun) plantViolations(t *testing.T, lines []string) (planted []plantedViolation) {
	ctx := t.Context()
	// plant removes a delivery's last removedCount rows, and adds a success at start unless that is zero.
	plant := func(kind attemptlog.Kind, delivery hookretry.Delivery, removedCount int, start time.Time) {
		if slices.ContainsFunc(planted, func(p plantedViolation) bool { return p.kind == kind }) {
			return
		}
		end := 0
		for i, line := range lines {
			if strings.HasPrefix(line, delivery.ID+",") {
				end = i + 1
			}
		}
		modified := slices.Delete(slices.Clone(lines), end-removedCount, end)
		line := end - removedCount
		if at := start.Format(time.RFC3339Nano); !start.IsZero() {
			modified = append(modified, fmt.Sprintf("%s,%s,%s,200,%s,attempt,", delivery.ID, delivery.EndpointID, at, at))
			line = len(modified)
		}
		planted = append(planted, plantedViolation{kind, modified, line})
	}
	for delivery, err := range r.engine.Deliveries(ctx, hookretry.DeliveryFilter{}) {
		RequireNoError(t, err)
		attempts := Must(r.engine.Attempts(ctx, delivery.ID))
		if len(attempts) == 0 {
			continue
		}
		last := attempts[len(attempts)-1]
		isEnabled := Must(r.engine.Endpoint(ctx, delivery.EndpointID)).Enabled
		switch {
		case !isEnabled:
			// Concurrent results leave the streak uncertain, so only an endpoint with no success is used.
			if delivery.EndpointID == "dead" && r.policy.MaxAge == 0 {
				plant(attemptlog.KindAfterDisable, delivery, 0, r.end)
			}
		case delivery.Reason == hookretry.ReasonExhausted && r.policy.MaxAge == 0:
			plant(attemptlog.KindPastSchedule, delivery, 0, last.Start.Add(time.Minute))
		case delivery.Status == hookretry.StatusSucceeded && len(attempts) == 1:
			plant(attemptlog.KindAfterSuccess, delivery, 0, last.Start.Add(time.Minute))
		case delivery.Status == hookretry.StatusSucceeded:
			previous := attempts[len(attempts)-2].Start
			shortest, longest := r.policy.WaitRange(len(attempts))
			if shortest > time.Minute {
				plant(attemptlog.KindEarly, delivery, 1, previous.Add(shortest-2*time.Second))
			}
			// With a low threshold, removing a success can justify a disable.
			if r.policy.MaxAge == 0 && r.policy.DisableAfter > 3 && !r.policy.DisableOnGone && r.policy.DisableAfterFailing == 0 && delivery.EndpointID == "healthy" {
				plant(attemptlog.KindLate, delivery, 1, previous.Add(max(longest, r.policy.MaxRetryAfter)+3*time.Second))
				plant(attemptlog.KindAbandoned, delivery, 1, time.Time{})
			}
		}
	}
	return planted
}

func TestCanceledDeliveryIsExportedWithACancelRow(t *testing.T) {
	ctx := t.Context()
	run := engineRun{engine: Must(hookretry.New(hookretry.Config{
		Store: memory.New(), Clock: fakeclock.New(baseTime),
		Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
			return hookretry.Response{StatusCode: 503}, nil
		}),
	}))}
	Must(run.engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "shop", URL: "https://example.com/"}))
	delivery := Must(run.engine.Publish(ctx, hookretry.Event{Type: "order.paid"})).Deliveries[0]
	Must(run.engine.Tick(ctx))
	countAbandoned := func() int {
		return countKinds(run.verifyLines(t, run.exportLines(t, attemptlog.ExportOptions{}), baseTime.Add(time.Hour)))[attemptlog.KindAbandoned]
	}
	RequireEqual(t, "abandoned before the cancel", countAbandoned(), 1)
	RequireNoError(t, run.engine.CancelDelivery(ctx, delivery.ID))
	RequireEqual(t, "abandoned after the cancel", countAbandoned(), 0)
}

func TestOperatorCallsAreNotViolationsInAnExport(t *testing.T) {
	ctx := t.Context()
	for name, c := range map[string]struct {
		// operate runs after the first attempt of deliveryID has failed, at a streak of 1.
		operate  func(engine *hookretry.Engine, clock *fakeclock.Clock, deliveryID string) error
		expected attemptlog.Kind
		// withoutRowType is the violation if the rows of rowType are removed.
		rowType        string
		withoutRowType attemptlog.Kind
	}{
		"enable of an enabled endpoint": {
			func(engine *hookretry.Engine, _ *fakeclock.Clock, _ string) error { return engine.Enable(ctx, "shop") },
			attemptlog.KindPossibleReset, "unlogged_resets", attemptlog.KindAfterDisable,
		},
		"pause": {
			func(engine *hookretry.Engine, clock *fakeclock.Clock, _ string) error {
				err := engine.PauseEndpoint(ctx, "shop")
				clock.Add(time.Hour)
				return errors.Join(err, engine.ResumeEndpoint(ctx, "shop"))
			},
			attemptlog.KindPaused, "(pause|resume)", attemptlog.KindLate,
		},
		"cancel and redeliver": {
			func(engine *hookretry.Engine, _ *fakeclock.Clock, deliveryID string) error {
				return errors.Join(engine.CancelDelivery(ctx, deliveryID), engine.Redeliver(ctx, deliveryID))
			},
			attemptlog.KindPossiblyEnded, "possible_cancel", attemptlog.KindAbandoned,
		},
		"test event to a disabled endpoint": {
			func(engine *hookretry.Engine, clock *fakeclock.Clock, _ string) error {
				RequireNoError(t, engine.Disable(ctx, "shop"))
				clock.Add(time.Minute)
				_, err := engine.SendTest(ctx, "shop", hookretry.Event{Type: "order.paid"})
				return err
			},
			attemptlog.KindPossibleTest, "redeliver", attemptlog.KindAfterDisable,
		},
	} {
		clock := fakeclock.New(baseTime)
		run := engineRun{policy: hookretry.Policy{Schedule: hookretry.Schedule{0, 10 * time.Minute, 10 * time.Minute}, DisableAfter: 2, StreakCountsAttempts: true}}
		run.engine = Must(hookretry.New(hookretry.Config{
			Store: memory.New(), Clock: clock, Policy: run.policy,
			Sender: hookretry.SenderFunc(func(context.Context, hookretry.Request) (hookretry.Response, error) {
				return hookretry.Response{StatusCode: 503}, nil
			}),
		}))
		Must(run.engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: "shop", URL: "https://example.com/"}))
		RequireNoError(t, errors.Join(run.engine.Disable(ctx, "shop"), run.engine.Enable(ctx, "shop"))) // The log now has a known streak.
		clock.Add(time.Minute)
		delivery := Must(run.engine.Publish(ctx, hookretry.Event{Type: "order.paid"})).Deliveries[0]
		Must(run.engine.Tick(ctx))
		clock.Add(time.Minute)
		RequireNoError(t, c.operate(run.engine, clock, delivery.ID))
		for range 30 {
			Must(run.engine.Tick(ctx))
			clock.Add(time.Minute)
		}
		lines := run.exportLines(t, attemptlog.ExportOptions{})
		RequireEqual(t, fmt.Sprint(name, ": ", c.expected), countKinds(run.requireNoViolation(t, name, lines, clock.Now()))[c.expected], 1)
		lines = slices.DeleteFunc(lines, regexp.MustCompile(","+c.rowType+",").MatchString)
		RequireEqual(t, fmt.Sprint(name, ": ", c.withoutRowType), countKinds(run.verifyLines(t, lines, clock.Now()))[c.withoutRowType], 1)
	}
}

func TestExportVerifiesAfterImports(t *testing.T) {
	for seed := range uint64(*runCount) {
		run := runEngineWithImports(t, rand.New(rand.NewPCG(seed, 1)), seed%2 == 1, 1)
		for _, since := range []time.Time{{}, baseTime.Add(time.Hour)} {
			lines := run.exportLines(t, attemptlog.ExportOptions{Since: since})
			if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, ",attempt,") }) {
				continue // All endpoints were disabled or paused.
			}
			if report := run.verifyLines(t, lines, run.end); !report.OK {
				t.Errorf("seed %d, since %v, policy %+v:\n%s", seed, since, run.policy, report)
			}
		}
	}
}

func TestUnloggedAttemptsRowAllowsAnyStepButNoOtherWait(t *testing.T) {
	policy := hookretry.Policy{Schedule: hookretry.Schedule{0, time.Minute, 5 * time.Minute, 30 * time.Minute}}
	for retryTime, expectedOK := range map[string]bool{"12:30:00": true, "12:15:00": false} {
		log := "delivery_id,endpoint_id,started_at,status_code,row_type\nd0,shop,2026-01-01T00:00:00Z,200,\n" +
			"d1,shop,2026-01-31T12:00:00Z,,unlogged_attempts\nd1,shop,2026-01-31T12:00:00Z,500,\n" +
			"d1,shop,2026-01-31T" + retryTime + "Z,500,\nd2,shop,2026-02-28T00:00:00Z,200,\n"
		report := Must(attemptlog.Verify(t.Context(), policy, strings.NewReader(log), attemptlog.Options{}))
		RequireEqual(t, "Report.OK for a retry at "+retryTime, report.OK, expectedOK)
	}
}

func TestExportVerifiesAfterTheEntryOfADisableIsPruned(t *testing.T) {
	ctx := t.Context()
	clock := fakeclock.New(baseTime)
	fail := func(context.Context, hookretry.Request) (hookretry.Response, error) {
		return hookretry.Response{StatusCode: 500}, nil
	}
	engine := Must(hookretry.New(hookretry.Config{
		Store: memory.New(), Clock: clock, Sender: hookretry.SenderFunc(fail), Retention: 24 * time.Hour,
		OnAudit: func(context.Context, hookretry.AuditEntry) error { return nil },
	}))
	advanceClock := func(duration time.Duration) {
		for end := clock.Now().Add(duration); clock.Now().Before(end); clock.Add(time.Minute) {
			Must(engine.Tick(ctx))
		}
	}
	for _, id := range []string{"disabled", "exhausted"} {
		Must(engine.AddEndpoint(ctx, hookretry.EndpointConfig{ID: id, URL: "https://example.com"}))
	}
	Must(engine.Publish(ctx, hookretry.Event{Type: "t"}))
	advanceClock(10 * time.Minute)
	RequireNoError(t, engine.Disable(ctx, "disabled"))
	advanceClock(25 * time.Hour)
	run := engineRun{engine: engine}
	lines := run.exportLines(t, attemptlog.ExportOptions{})
	RequireEqual(t, "the export has the disable", strings.Contains(strings.Join(lines, "\n"), ",disable,"), false)
	run.requireNoViolation(t, "the export", lines, clock.Now())
}
