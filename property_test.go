package hookretry_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hookretry/hookretry"
	. "github.com/hookretry/hookretry/internal/enginetest"
	. "github.com/hookretry/hookretry/internal/testkit"
)

var (
	scale = flag.Int("scale", 1, "multiply the number of random histories by this factor")
	seed  = flag.Uint64("seed", 1, "the first seed of the random histories")
)

func checkProperty(t *testing.T, historyCount int, property func(*rapid.T)) {
	RequireNoError(t, errors.Join(flag.Set("rapid.checks", strconv.Itoa(historyCount**scale)), flag.Set("rapid.seed", strconv.FormatUint(*seed, 10)),
		flag.Set("rapid.steps", "50"), flag.Set("rapid.nofailfile", "true")))
	rapid.Check(t, property)
}

func TestEngineMatchesReferenceModel(t *testing.T) {
	for kind, historyCount := range map[string]int{"memory": 300, "sqlite": 15, "postgres": 10} {
		t.Run(kind+"/drawn policies", func(t *testing.T) {
			branches := BranchCounts{}
			checkProperty(t, historyCount, func(rt *rapid.T) { runStateMachine(t, rt, kind, branches, drawPolicy(rt), drawPolicy(rt), 6) })
			if branches.AssertCovered(t, "disabled by streak", "dropped", "exhausted", "interrupted"); kind == "memory" {
				branches.AssertCovered(t, "disabled as gone", "warned", "recovered", "below MinFailingTime", "retry-after", "extra attempt failed",
					"single attempt failed", "backfilled", "pruned", "two secrets", "duplicate", "past MaxAge", "status not retried",
					"exception retried", "attempt lengthened the streak", "disabled by failing time", "overdue at a resume",
					"pause excluded from MaxAge", "canceled and not recovered", "delayed", "named endpoints", "tested while disabled", "deleted with its tenant",
					"endpoint imported", "delivery imported", "canceled after a drop", "pruned by Retention",
					"kept: paused", "kept: pending", "kept: delayed", "kept: imported", "kept: failed/disabled", "kept: failed/exhausted", "kept: succeeded/")
			}
		})
		t.Run(kind+"/default policy", func(t *testing.T) {
			branches := BranchCounts{}
			defaultPolicy := hookretry.Policy{
				Schedule: hookretry.Schedule{0, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 10 * time.Hour}, DisableAfter: 50,
			}
			checkProperty(t, max(historyCount/10, 3), func(rt *rapid.T) { runStateMachine(t, rt, kind, branches, defaultPolicy, defaultPolicy, 70) })
			branches.AssertCovered(t, "disabled by streak", "dropped")
		})
	}
}

// TestInvariantsHoldUnderFaults interleaves the claims, sends and commits of several engines with
// store errors, crashes, clock skew and API calls. See RunFaultHistory for what is checked.
func TestInvariantsHoldUnderFaults(t *testing.T) {
	for kind, historyCount := range map[string]uint64{"memory": 500 * uint64(*scale), "sqlite": 15, "postgres": 8} {
		t.Run(kind, func(t *testing.T) {
			branches := BranchCounts{}
			for historySeed := *seed; historySeed < *seed+historyCount && !t.Failed(); historySeed++ {
				RunFaultHistory(t, NewDatabase(t, &server, kind).Open(), historySeed, branches)
			}
			if kind == "memory" {
				branches.AssertCovered(t, "crash in flight", "overlapping plans", "failed before commit", "failed after commit", "lost claim", "late result", "repeated result",
					"claim released", "in flight during a disable", "disabled by streak", "past a shortened schedule", "redelivered", "pruned", "deleted",
					"past MaxAge", "MaxAge without ScheduleStart", "status not retried", "attempt lengthened the streak", "disabled by failing time",
					"paused", "resumed", "canceled")
			}
		})
	}
}

func drawPolicy(t *rapid.T) hookretry.Policy {
	p := hookretry.Policy{
		Schedule:     rapid.SliceOfN(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Minute, time.Hour}), 1, 3).Draw(t, "schedule"),
		DisableAfter: rapid.SampledFrom([]int{2, 1, 4, hookretry.NeverDisable}).Draw(t, "disable after"),
	}
	if rapid.Bool().Draw(t, "first attempt is immediate") {
		p.Schedule[0] = 0
	}
	if rapid.Bool().Draw(t, "options") {
		p.Jitter = rapid.SampledFrom([]float64{0, 0.5}).Draw(t, "jitter")
		p.MaxRetryAfter = rapid.SampledFrom([]time.Duration{0, 10 * time.Minute}).Draw(t, "max retry after")
		p.MinFailingTime = rapid.SampledFrom([]time.Duration{0, time.Hour}).Draw(t, "min failing time")
		p.WarnAfter = rapid.IntRange(0, 2).Draw(t, "warn after")
		p.DisableOnGone = rapid.Bool().Draw(t, "gone")
	}
	if rapid.Bool().Draw(t, "more options") {
		p.StreakCountsAttempts = rapid.Bool().Draw(t, "streak counts attempts")
		p.DisableAfterFailing = rapid.SampledFrom([]time.Duration{0, time.Hour, 11 * time.Hour}).Draw(t, "disable after failing")
		if rapid.Bool().Draw(t, "no retry on 4xx") {
			p.NoRetryOn = []hookretry.StatusRange{{Min: 400, Max: 499}}
			p.RetryOn = []hookretry.StatusRange{{Min: 429, Max: 429}}
		}
		// The model knows only the range of a jittered wait, so it cannot compare one with MaxAge.
		if p.FullJitter = p.Jitter == 0 && rapid.IntRange(0, 3).Draw(t, "full jitter") == 3; p.Jitter == 0 && !p.FullJitter {
			p.MaxAge = rapid.SampledFrom([]time.Duration{time.Hour, 0, time.Hour + time.Minute, 12 * time.Hour}).Draw(t, "max age")
		}
	}
	if (p.Jitter > 0 || p.FullJitter) && p.Schedule[0] > 0 {
		p.Schedule[0] = time.Minute
	}
	return p
}

// stateMachine applies each random operation to both the engine and the model, and compares them.
type stateMachine struct {
	*Fixture
	model               *Model
	batchSize           int // the largest PublishBatch
	publishedCount      int
	auditCallCount      int
	lastRetentionPassAt time.Time
}

var endpointIDs = rapid.SampledFrom([]string{"a", "b", "c"})

func runStateMachine(t *testing.T, rt *rapid.T, kind string, branches BranchCounts, policy, named hookretry.Policy, batchSize int) {
	m := &stateMachine{Fixture: NewFixture(t, NewDatabase(historyScope{t, rt}, &server, kind)), batchSize: batchSize}
	m.model = NewModel(map[string]hookretry.Policy{"": policy, "named": named}, branches)
	m.Config.Policy = policy
	m.Config.Policies = map[string]hookretry.Policy{"named": named}
	m.Config.OnAudit = func(context.Context, hookretry.AuditEntry) error { m.auditCallCount++; return nil }
	m.Config.Retention = rapid.SampledFrom([]time.Duration{0, 90 * time.Minute, 15 * time.Hour}).Draw(rt, "retention")
	m.reopenStore(rt)
	m.addEndpoint(rt)
	rt.Repeat(map[string]func(*rapid.T){
		"": m.compareWithModel, "add": m.addEndpoint, "edit": m.editEndpoint, "set enabled": m.setEnabled, "call API": m.callAPI, "reopen": m.reopenStore,
		"publish": m.publishBatch, "publish more": m.publishBatch, "tick": m.tickLater, "tick again": m.tickLater, "outage": m.simulateOutage,
		"control": m.controlDeliveries, "import": m.importDelivery,
	})
	for _, id := range slices.Sorted(maps.Keys(m.model.Endpoints)) {
		RequireNoError(rt, errors.Join(m.ResumeEndpoint(m.Context(), id), m.model.SetPaused(id, false)))
	}

	for range 100 {
		at, ok, err := m.NextDue(m.Context())
		if RequireNoError(rt, err); !ok {
			RequireEqual(rt, "Stats.Pending", Must(m.Stats(m.Context())).Pending, 0)
			RequireEqual(rt, "OnAudit call count", m.auditCallCount, len(m.model.Audit)+m.model.DeletedAuditCount)
			return
		}
		m.tickAt(rt, at.Add(11*time.Hour), []string{"500"})
		m.compareWithModel(rt)
	}
	rt.Fatal("the deliveries did not finish")
}

// historyScope runs cleanups at the end of one history instead of the whole test.
type historyScope struct {
	testing.TB
	history *rapid.T
}

func (s historyScope) Cleanup(f func()) { s.history.Cleanup(f) }

func (m *stateMachine) reopenStore(t *rapid.T) {
	if closer, ok := m.Config.Store.(interface{ Close() error }); ok {
		RequireNoError(t, closer.Close())
	}
	m.lastRetentionPassAt = time.Time{}
	m.Reconfigure(func(c *hookretry.Config) {
		c.Store = m.Database.Open()
		c.Concurrency = rapid.SampledFrom([]int{512, 1, 3}).Draw(t, "concurrency")
		if c.Policy.DisableOnGone || c.Policies["named"].DisableOnGone {
			c.Concurrency = 1 // The order of a 410 among concurrent results is unspecified.
		}
	})
}

func drawTypes(t *rapid.T) []string {
	return rapid.SampledFrom([][]string{nil, {"t"}, {"u"}}).Draw(t, "types")
}

func drawTenant(t *rapid.T) string {
	return rapid.SampledFrom([]string{"", "", "", "x"}).Draw(t, "tenant")
}

func (m *stateMachine) addEndpoint(t *rapid.T) {
	c := hookretry.EndpointConfig{
		ID: endpointIDs.Draw(t, "id"), Tenant: drawTenant(t), URL: "https://example.com", EventTypes: drawTypes(t), Secret: "first",
		Policy: rapid.SampledFrom([]string{"", "named"}).Draw(t, "policy"), MaxInFlight: rapid.SampledFrom([]int{0, 2}).Draw(t, "max in flight"),
	}
	if rapid.IntRange(0, 3).Draw(t, "import") < 3 {
		AssertErrorIs(t, GetError(m.AddEndpoint(m.Context(), c)), m.model.AddEndpoint(c))
		return
	}
	imported := hookretry.ImportedEndpoint{
		Config: c, Disabled: rapid.Bool().Draw(t, "disabled"), Paused: rapid.Bool().Draw(t, "paused"), Streak: rapid.IntRange(0, 5).Draw(t, "streak"),
		FailingSince: rapid.SampledFrom([]time.Time{{}, m.model.Now.Add(-2 * time.Hour)}).Draw(t, "failing since"),
	}
	AssertErrorIs(t, GetError(m.ImportEndpoints(m.Context(), []hookretry.ImportedEndpoint{imported})), m.model.ImportEndpoint(imported))
}

func (m *stateMachine) importDelivery(t *rapid.T) {
	imported := hookretry.ImportedDelivery{
		ID: fmt.Sprint("imported", m.model.Sequence), EndpointID: endpointIDs.Draw(t, "id"), Event: hookretry.Event{Type: "t"},
		Attempts:      rapid.IntRange(0, 7).Draw(t, "attempts"),
		PublishedAt:   m.model.Now.Add(-rapid.SampledFrom([]time.Duration{0, 2 * time.Hour}).Draw(t, "age")),
		NextAttemptAt: m.model.Now.Add(rapid.SampledFrom([]time.Duration{0, time.Hour, -time.Minute}).Draw(t, "delay")),
	}
	AssertErrorIs(t, GetError(m.ImportDeliveries(m.Context(), []hookretry.ImportedDelivery{imported})), m.model.ImportDelivery(imported))
}

func (m *stateMachine) editEndpoint(t *rapid.T) {
	id := endpointIDs.Draw(t, "id")
	ep := m.model.Endpoints[id]
	switch choice := rapid.IntRange(0, 4).Draw(t, "edit"); {
	case ep == nil:
		AssertErrorIs(t, m.DeleteEndpoint(m.Context(), id), hookretry.ErrNotFound)
	case choice == 3:
		RequireNoError(t, m.DeleteEndpoint(m.Context(), id))
		m.model.DeleteEndpoint(ep)
	case choice == 2 && !ep.OverlapEnd.After(m.model.Now):
		ep.OldSecret = ep.Secret
		ep.Secret = ep.Secret + "+"
		ep.OverlapEnd = m.model.Now.Add(24 * time.Hour)
		Must(m.RotateSecret(m.Context(), id, hookretry.Rotation{Secret: ep.Secret}))
	default:
		ep.URL = ep.URL + "/x"
		ep.EventTypes = drawTypes(t)
		Must(m.EditEndpoint(m.Context(), id, func(c *hookretry.EndpointConfig) { c.URL, c.EventTypes = ep.URL, ep.EventTypes }))
	}
}

func (m *stateMachine) setEnabled(t *rapid.T) {
	id := endpointIDs.Draw(t, "id")
	if rapid.IntRange(0, 2).Draw(t, "set enabled") == 2 {
		AssertErrorIs(t, m.Disable(m.Context(), id), m.model.SetEnabled(id, false))
	} else {
		AssertErrorIs(t, m.Enable(m.Context(), id), m.model.SetEnabled(id, true))
	}
}

func (m *stateMachine) publishBatch(t *rapid.T) {
	events := make([]hookretry.Event, rapid.SampledFrom([]int{m.batchSize, 1, 3}).Draw(t, "events"))
	tenant := drawTenant(t)
	first := m.publishedCount - rapid.IntRange(0, 1).Draw(t, "repeats")
	for i := range events {
		events[i] = hookretry.Event{ID: fmt.Sprint(first + i), Tenant: tenant, Type: []string{"t", "t", "u"}[(first+i+1)%3]}
	}
	m.publishedCount = first + len(events)
	for i, p := range Must(m.PublishBatch(m.Context(), events)) {
		RequireEqual(t, "duplicate", p.Duplicate, m.model.Publish(events[i]))
	}
}

func (m *stateMachine) callAPI(t *rapid.T) {
	id := endpointIDs.Draw(t, "id")
	unthrottled := hookretry.Replay{PerSecond: 1 << 30}
	switch choice := rapid.IntRange(0, 5).Draw(t, "operation"); {
	case choice < 2 && len(m.model.Deliveries) > 0:
		d := m.model.Deliveries[len(m.model.Deliveries)-1-rapid.IntRange(0, len(m.model.Deliveries)-1).Draw(t, "delivery")]
		AssertErrorIs(t, m.Redeliver(m.Context(), d.ID), m.model.Redeliver(d))
	case choice == 2:
		AssertErrorIs(t, GetError(m.Recover(m.Context(), id, unthrottled)), m.model.Recover(id))
	case choice == 3:
		AssertErrorIs(t, GetError(m.Backfill(m.Context(), id, unthrottled)), m.model.Backfill(id))
	case choice == 4:
		ev := hookretry.Event{ID: fmt.Sprint("test", m.model.Sequence), Type: "test", Body: []byte{}}
		AssertErrorIs(t, GetError(m.SendTest(m.Context(), id, ev)), m.model.SendTest(id, ev))
	default:
		m.tickAt(t, m.model.Now, []string{"500"}) // Prune skips dropped deliveries until a Tick has stored them as failed.
		before := m.model.Now.Add(-time.Hour)
		RequireEqual(t, "events pruned", Must(m.Prune(m.Context(), before)).Events, m.model.Prune(before))
	}
}

func (m *stateMachine) controlDeliveries(t *rapid.T) {
	id := endpointIDs.Draw(t, "id")
	switch choice := rapid.IntRange(0, 7).Draw(t, "control"); {
	case choice == 0:
		AssertErrorIs(t, m.ResumeEndpoint(m.Context(), id), m.model.SetPaused(id, false))
	case choice == 1:
		AssertErrorIs(t, m.PauseEndpoint(m.Context(), id), m.model.SetPaused(id, true))
	case choice < 4 && len(m.model.Deliveries) > 0:
		d := m.model.Deliveries[len(m.model.Deliveries)-1-rapid.IntRange(0, len(m.model.Deliveries)-1).Draw(t, "delivery")]
		AssertErrorIs(t, m.CancelDelivery(m.Context(), d.ID), m.model.CancelDelivery(d))
	case choice == 6:
		m.tickAt(t, m.model.Now, []string{"500"}) // OnAudit never gets an entry that is deleted first.
		tenant := drawTenant(t)
		RequireNoError(t, m.DeleteTenant(m.Context(), tenant))
		m.model.DeleteTenant(tenant)
	default:
		event := hookretry.Event{
			ID: fmt.Sprint("named", m.model.Sequence), Tenant: drawTenant(t), Type: "t", EndpointIDs: rapid.SliceOfN(endpointIDs, 1, 2).Draw(t, "endpoints"),
			DeliverAfter: m.model.Now.Add(rapid.SampledFrom([]time.Duration{20 * time.Hour, time.Minute, -time.Hour}).Draw(t, "delay")),
		}
		AssertErrorIs(t, GetError(m.Publish(m.Context(), event)), m.model.PublishToEndpoints(event))
	}
}

func (m *stateMachine) tickLater(t *rapid.T) {
	wait := rapid.SampledFrom([]time.Duration{time.Hour, 0, time.Minute - time.Microsecond, time.Minute, 11 * time.Hour}).Draw(t, "wait")
	outcomes := rapid.SampledFrom([]string{"500", "200", "local", "timeout", "error", "panic", "410", "429", "302"})
	m.tickAt(t, m.model.Now.Add(wait), rapid.SliceOfN(outcomes, 1, 4).Draw(t, "outcomes"))
}

func (m *stateMachine) simulateOutage(t *rapid.T) {
	for range 6 {
		m.tickAt(t, m.model.Now.Add(10*time.Hour), []string{"500"})
		m.compareWithModel(t)
	}
}

// tickAt ticks the engine and the model. Each request gets one of outcomes, selected by a hash of
// its endpoint, event and attempt number, so that the order of the requests has no effect.
func (m *stateMachine) tickAt(t *rapid.T, at time.Time, outcomes []string) {
	getOutcome := func(endpoint, event string, attempt int) string {
		h := fnv.New32a()
		_, _ = fmt.Fprint(h, endpoint, event, attempt)
		return outcomes[h.Sum32()>>8%uint32(len(outcomes))]
	}
	m.SetSender(func(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
		switch outcome := getOutcome(req.EndpointID, req.EventID, req.Attempt); outcome {
		case "timeout":
			return hookretry.Response{}, hookretry.ErrTimeout
		case "error":
			return hookretry.Response{}, errors.New("refused")
		case "local":
			return hookretry.Response{}, hookretry.LocalFault(errors.New("no proxy"))
		case "panic":
			panic("injected panic")
		case "429":
			return hookretry.Response{StatusCode: 429, RetryAfter: 30 * time.Minute}, nil
		default:
			return hookretry.Response{StatusCode: Must(strconv.Atoi(outcome))}, nil
		}
	})
	if at.After(m.model.Now) {
		m.model.Now = at
		m.Clock.Set(at)
	}
	m.RunTick()
	actual := MapSlice(m.TakeRequests(), func(req hookretry.Request) string {
		return DescribeRequest(req.DeliveryID, req.Attempt, req.URL, req.Secrets)
	})
	expected := m.model.Tick(getOutcome)
	slices.Sort(actual)
	slices.Sort(expected)
	RequireEqual(t, "requests", actual, expected)
	if m.Config.Retention > 0 && m.model.Now.Sub(m.lastRetentionPassAt) >= time.Minute {
		m.lastRetentionPassAt = m.model.Now
		m.model.Branches["pruned by Retention"] += m.model.Prune(m.model.Now.Add(-m.Config.Retention))
	}
	if next, ok, err := m.NextDue(m.Context()); err != nil || (ok && !next.After(m.model.Now)) {
		t.Fatalf("after a tick, NextDue gives %v, %v", next, err)
	}
}

func (m *stateMachine) compareWithModel(t *rapid.T) {
	stored := map[[3]string]hookretry.Delivery{}
	for d, err := range m.Deliveries(m.Context(), hookretry.DeliveryFilter{Limit: 1000}) {
		RequireNoError(t, err)
		stored[[3]string{d.Tenant, d.EventID, d.EndpointID}] = d
	}
	RequireEqual(t, "deliveries", len(stored), len(m.model.Deliveries))
	RequireEqual(t, "events", Must(m.CountEvents(m.Context(), hookretry.EventFilter{})), m.model.CountEvents())
	next, _, err := m.NextDue(m.Context())
	RequireNoError(t, err)
	for _, expected := range m.model.Deliveries {
		actual := stored[[3]string{expected.Event.Tenant, expected.Event.ID, expected.Endpoint.ID}]
		if expected.ID == "" {
			expected.ID = actual.ID
		}
		if due := actual.NextAttemptAt; due.After(expected.Due) && !due.After(expected.LatestDue) {
			expected.Due = due // The model knows only the range of a jittered wait.
		}
		expected.LatestDue = expected.Due
		if actual.ID != expected.ID || actual.ImportedID != expected.ImportedID || string(actual.Status)+"/"+string(actual.Reason) != expected.Status || actual.Attempts != expected.Attempts || !actual.NextAttemptAt.Equal(expected.Due) ||
			!actual.LastAttemptAt.Equal(expected.LastAttemptAt) || actual.LastStatusCode != expected.LastStatusCode {
			t.Fatalf("got %+v, expected %+v", actual, *expected)
		}
		if !expected.Due.IsZero() && !expected.Endpoint.Paused && (next.IsZero() || next.After(expected.Due) && next.After(m.model.Now)) {
			t.Fatalf("NextDue is %v, and %+v is due before that", next, actual)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(m.model.Endpoints)) {
		actual := Must(m.Endpoint(m.Context(), id))
		expected := m.model.Endpoints[id]
		if actual.Enabled != expected.Enabled || actual.Streak != expected.Streak || actual.Paused != expected.Paused ||
			!actual.LastSuccessAt.Equal(expected.LastSuccessAt) || !actual.LastFailureAt.Equal(expected.LastFailureAt) {
			t.Fatalf("got %+v, expected %+v", actual, *expected)
		}
	}
	var audit []string
	for _, a := range CollectItems(m.Audit(m.Context(), hookretry.AuditFilter{})) {
		audit = append(audit, fmt.Sprint(a.At, a.EndpointID, " ", a.Action, " ", a.Cause, " ", a.Streak))
	}
	slices.Sort(audit)
	RequireEqual(t, "audit log", audit, slices.Sorted(slices.Values(m.model.Audit[m.model.PrunedAuditCount:])))
}
