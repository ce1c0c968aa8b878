package enginetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/dispatch"
	"github.com/hookretry/hookretry/internal/fakeclock"
	. "github.com/hookretry/hookretry/internal/testkit"
	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/storetest"
)

// seededT adds the replay command to each failure message.
type seededT struct {
	*testing.T
	seed uint64
}

func (s seededT) Fatalf(format string, args ...any) {
	s.Helper()
	s.T.Fatalf("%s\nreplay with: go test -run '%s' -seed %d", fmt.Sprintf(format, args...), s.Name(), s.seed)
}

// RunFaultHistory runs one random history, determined by seed, on the empty store s. Two or three
// engines run with injected faults, and the invariants are checked at each commit. Then the faults
// stop, and every delivery must finish by a deadline.
func RunFaultHistory(t *testing.T, s store.Store, seed uint64, branches BranchCounts) {
	newFaultHistory(seededT{t, seed}, s, branches).runOperations()
}

type faultHistory struct {
	t               seededT
	store           *invariantStore
	rand            *rand.Rand
	nodes           []*node
	faultsEnabled   bool
	accepted        []hookretry.Delivery
	succeededIDs    map[string]bool   // the deliveries that got a 2xx
	deliveryIDs     map[string]string // the delivery id of each event and endpoint
	handledAuditIDs map[string]bool   // by OnAudit
}

// node simulates a process, with its own engine and clock.
type node struct {
	engine        *hookretry.Engine
	stepper       *dispatch.Stepper
	history       *faultHistory
	clock         *fakeclock.Clock
	policy        hookretry.Policy
	claimed, sent []*dispatch.Attempt
	// planned and committed are the plans in progress, before and after their transactions.
	planned, committed []*dispatch.Plan
}

func newFaultHistory(t seededT, s store.Store, branches BranchCounts) *faultHistory {
	h := &faultHistory{
		t: t, store: newInvariantStore(t, s, branches), rand: rand.New(rand.NewPCG(t.seed, 0)), faultsEnabled: true,
		succeededIDs: map[string]bool{}, deliveryIDs: map[string]string{}, handledAuditIDs: map[string]bool{},
	}
	policy := h.drawPolicy()
	for range 2 + h.rand.IntN(2) {
		n := &node{history: h, clock: fakeclock.New(GetStartTime()), policy: policy}
		n.restart()
		h.nodes = append(h.nodes, n)
	}
	for _, id := range []string{"a", "b"} {
		_ = h.nodes[0].addEndpoint(id)
	}
	return h
}

func (h *faultHistory) drawPolicy() hookretry.Policy {
	p := hookretry.Policy{Schedule: hookretry.Schedule{0, time.Second, time.Minute}[:1+h.rand.IntN(3)], DisableAfter: 1 + h.rand.IntN(3)}
	if h.rand.IntN(2) == 0 {
		return p
	}
	p.FullJitter = h.rand.IntN(3) == 0
	p.StreakCountsAttempts = h.rand.IntN(3) == 0
	p.MaxAge = []time.Duration{0, 30 * time.Second, 90 * time.Second}[h.rand.IntN(3)]
	if h.rand.IntN(3) == 0 {
		p.NoRetryOn = []hookretry.StatusRange{{Min: 400, Max: 599}}
		p.RetryOn = []hookretry.StatusRange{{Min: 500, Max: 500}}
	}
	if h.rand.IntN(3) == 0 {
		p.DisableAfterFailing = time.Minute
		p.DisableAfter = 10
	}
	return p
}

func (n *node) restart() {
	if len(n.claimed)+len(n.sent) > 0 {
		n.history.store.branches["crash in flight"]++
	}
	n.claimed = nil
	n.sent = nil
	n.planned = nil
	n.committed = nil
	n.engine = Must(hookretry.New(hookretry.Config{
		Store: storetest.Faulty{Store: n.history.store, Around: n.injectFault}, Sender: hookretry.SenderFunc(n.sendRequest),
		Clock: n.clock, Policy: n.policy, Concurrency: []int{1, 2, 3, 4, 6, 8, 12}[n.history.rand.IntN(7)],
		Rand: rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%32d", n.history.rand.Uint64()))), Logger: slog.New(slog.DiscardHandler),
		OnAudit: func(_ context.Context, a hookretry.AuditEntry) error {
			if n.history.faultsEnabled && n.history.rand.IntN(3) == 0 {
				return errors.New("no mail server")
			}
			n.history.handledAuditIDs[a.ID] = true
			return nil
		},
	}))
	n.stepper = dispatch.NewStepper(n.engine)
}

func (n *node) injectFault(_ context.Context, method string, call func() error) error {
	n.history.store.now = n.clock.Now()
	n.history.store.policy = n.policy
	if !n.history.faultsEnabled || method == "CompareAndSwapHookState" || n.history.rand.IntN(8) > 0 { // The engine retries that method on the real clock.
		return call()
	}
	if n.history.rand.IntN(2) == 0 {
		n.history.store.branches["failed before commit"]++
		return errStore
	}
	n.history.store.branches["failed after commit"]++
	return errors.Join(errStore, call())
}

func (n *node) sendRequest(_ context.Context, req hookretry.Request) (hookretry.Response, error) {
	name := req.EventID + string(req.Body[len(req.EventID):]) + req.URL[:len("https://a.example")] + req.Metadata["added"]
	if id, ok := n.history.deliveryIDs[name]; (ok && id != req.DeliveryID) || string(req.Body) != req.EventID {
		n.history.t.Fatalf("%s was sent as %s, and now as %+v", name, id, req)
	}
	n.history.deliveryIDs[name] = req.DeliveryID
	switch n.history.rand.IntN(10) {
	case 0, 1:
		n.history.succeededIDs[req.DeliveryID] = true
		return hookretry.Response{StatusCode: 200}, nil
	case 2:
		if n.history.faultsEnabled {
			return hookretry.Response{}, hookretry.LocalFault(errors.New("no proxy"))
		}
	case 3, 4:
		return hookretry.Response{StatusCode: 404}, nil
	}
	return hookretry.Response{StatusCode: 500}, nil
}

func (n *node) addEndpoint(id string) error {
	return GetError(n.engine.AddEndpoint(n.history.t.Context(), hookretry.EndpointConfig{
		ID: id, URL: "https://" + id + ".example", MaxInFlight: n.history.rand.IntN(4), Metadata: map[string]string{"added": fmt.Sprint(n.history.rand.Uint64())},
	}))
}

func (h *faultHistory) runOperations() {
	for range 120 {
		err := h.nodes[h.rand.IntN(len(h.nodes))].runRandomOperation()
		expected := []error{nil, errStore, hookretry.ErrNotFound, hookretry.ErrConflict, hookretry.ErrDisabled, hookretry.ErrInFlight}
		if !slices.ContainsFunc(expected, func(target error) bool { return errors.Is(err, target) }) && !errors.As(err, new(*hookretry.InvalidError)) {
			h.t.Fatalf("got the error %v", err)
		}
	}
	h.runUntilIdle()
	h.checkFinalState()
}

func (n *node) runStep() (started []*dispatch.Attempt, committed bool, err error) {
	n.history.store.inStep = true
	defer func() { n.history.store.inStep = false }()
	return n.stepper.Step(n.history.t.Context())
}

// advancePlan makes the next part of a plan in progress, or adds a plan. So plans overlap, as in Run.
func (n *node) advancePlan(mayAddPlan bool) error {
	h := n.history
	planCount := len(n.planned) + len(n.committed)
	switch {
	case planCount == 0 || mayAddPlan:
		plan, err := n.stepper.FindPlan(h.t.Context())
		if plan == nil {
			return err
		}
		n.planned = append(n.planned, plan)
		if planCount > 0 {
			h.store.branches["overlapping plans"]++
		}
	case h.rand.IntN(planCount) < len(n.planned):
		plan := removeRandomItem(h.rand, &n.planned)
		h.store.inStep = true
		n.stepper.RunPlan(h.t.Context(), plan)
		h.store.inStep = false
		n.committed = append(n.committed, plan)
	default:
		started, err := n.stepper.FinishPlan(removeRandomItem(h.rand, &n.committed))
		n.claimed = append(n.claimed, started...)
		return err
	}
	return nil
}

func removeRandomItem[T any](random *rand.Rand, list *[]T) T {
	i := random.IntN(len(*list))
	item := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return item
}

func (n *node) runRandomOperation() error {
	switch choice := n.history.rand.IntN(100); {
	case choice < 25 && len(n.sent) > 0:
		n.stepper.CompleteAttempt(removeRandomItem(n.history.rand, &n.sent))
	case choice < 50 && len(n.claimed) > 0:
		a := removeRandomItem(n.history.rand, &n.claimed)
		n.stepper.SendAttempt(n.history.t.Context(), a)
		n.sent = append(n.sent, a)
	case choice < 70 && (len(n.planned)+len(n.committed) > 0 || n.history.rand.IntN(4) == 0):
		return errors.Join(n.advancePlan(n.history.rand.IntN(2) == 0), n.advancePlan(false))
	case choice < 70:
		started, _, err := n.runStep()
		n.claimed = append(n.claimed, started...)
		return err
	case choice < 76:
		wait := []time.Duration{time.Second, time.Second, 30 * time.Second, time.Minute}[n.history.rand.IntN(4)]
		for _, other := range n.history.nodes {
			other.clock.Add(wait)
		}
	case choice < 78:
		n.clock.Add(time.Duration(n.history.rand.IntN(120)-60) * time.Second)
	case choice < 80:
		if n.history.rand.IntN(2) == 0 {
			n.policy = n.history.drawPolicy()
		}
		n.restart()
	case choice < 89:
		id := fmt.Sprint(n.history.rand.Uint64())
		p, err := n.engine.Publish(n.history.t.Context(), hookretry.Event{ID: id, Type: "t", Body: []byte(id)})
		n.history.accepted = append(n.history.accepted, p.Deliveries...)
		return err
	default:
		return n.callRandomAPI([]string{"a", "b"}[n.history.rand.IntN(2)])
	}
	return nil
}

func (n *node) callRandomAPI(id string) error {
	ctx := n.history.t.Context()
	switch choice := n.history.rand.IntN(22); {
	case choice < 3 && len(n.history.accepted) > 0:
		return n.engine.Redeliver(ctx, n.history.accepted[n.history.rand.IntN(len(n.history.accepted))].ID)
	case choice < 7:
		return n.engine.Enable(ctx, id)
	case choice < 9:
		return n.engine.Disable(ctx, id)
	case choice == 9:
		return GetError(n.engine.EditEndpoint(ctx, id, func(c *hookretry.EndpointConfig) { c.URL, c.MaxInFlight = c.URL+"/x", n.history.rand.IntN(3) }))
	case choice == 10:
		return GetError(n.engine.RotateSecret(ctx, id, hookretry.Rotation{}))
	case choice == 11:
		return errors.Join(n.engine.DeleteEndpoint(ctx, id), n.addEndpoint(id))
	case choice == 12:
		return GetError(n.engine.Prune(ctx, n.clock.Now()))
	case choice == 13:
		err := n.history.store.runCall(callRecover, func() error { return GetError(n.engine.Recover(ctx, id, hookretry.Replay{})) })
		return errors.Join(err, GetError(n.engine.Backfill(ctx, id, hookretry.Replay{})))
	case choice == 14:
		return n.engine.PauseEndpoint(ctx, id)
	case choice == 15 || choice == 16:
		return n.history.store.runCall(callResume, func() error { return n.engine.ResumeEndpoint(ctx, id) })
	case choice > 16 && choice < 20 && len(n.history.accepted) > 0:
		delivery := n.history.accepted[len(n.history.accepted)-1-n.history.rand.IntN(min(len(n.history.accepted), 4))]
		return n.history.store.runCall(callCancel, func() error { return n.engine.CancelDelivery(ctx, delivery.ID) })
	}
	return n.stepper.RunMaintenance(ctx)
}

// runUntilIdle stops the faults, resumes the endpoints, synchronizes the clocks, and steps the remaining
// engines until no work is due.
func (h *faultHistory) runUntilIdle() {
	h.faultsEnabled = false
	h.nodes = h.nodes[h.rand.IntN(2):]
	for _, n := range h.nodes {
		for len(n.planned)+len(n.committed) > 0 {
			if err := n.advancePlan(false); !errors.Is(err, errStore) {
				RequireNoError(h.t, err)
			}
		}
	}
	for _, id := range []string{"a", "b"} {
		if err := h.store.runCall(callResume, func() error { return h.nodes[0].engine.ResumeEndpoint(h.t.Context(), id) }); !errors.Is(err, hookretry.ErrNotFound) {
			RequireNoError(h.t, err)
		}
	}
	now := h.store.latestTime
	// A lease, the longest wait after an interruption, and the longest schedule; twice, since an
	// extra attempt can precede the scheduled ones.
	deadline := now.Add(2 * (25*time.Second + 10*time.Minute + time.Minute + time.Second))
	for range 1000 {
		var next time.Time
		for _, n := range h.nodes {
			n.clock.Set(now)
			started, committed, err := n.runStep()
			for _, a := range append(n.claimed, started...) {
				n.stepper.SendAttempt(h.t.Context(), a)
				n.sent = append(n.sent, a)
			}
			for _, a := range n.sent {
				n.stepper.CompleteAttempt(a)
			}
			if committed || len(n.sent) > 0 {
				next = now
			}
			n.claimed = nil
			n.sent = nil
			RequireNoError(h.t, errors.Join(err, n.stepper.RunMaintenance(h.t.Context())))
			for _, at := range []time.Time{n.stepper.GetNextWakeTime(), Must(n.stepper.GetNextMaintenanceTime(h.t.Context()))} {
				if !at.IsZero() && (next.IsZero() || at.Before(next)) {
					next = at
				}
			}
		}
		if next.IsZero() {
			return
		}
		if next.After(deadline) {
			h.t.Fatalf("work is due at %v, after the deadline %v", next, deadline)
		}
		if next.After(now) {
			now = next
		}
	}
	h.t.Fatalf("the engines are not idle after 1000 steps, at %v", now)
}

func (h *faultHistory) checkFinalState() {
	engine := h.nodes[0].engine
	ctx := h.t.Context()
	RequireEqual(h.t, "final Stats", Must(engine.Stats(ctx)), hookretry.Stats{})
	stored := map[string]bool{}
	for _, d := range CollectItems(engine.Deliveries(ctx, hookretry.DeliveryFilter{})) {
		stored[d.ID] = true
		counted := slices.DeleteFunc(Must(engine.Attempts(ctx, d.ID)), func(a hookretry.Attempt) bool { return a.Late || a.Outcome == hookretry.OutcomeInterrupted })
		if d.Attempts != len(counted) || (d.Status == Succeeded && !h.succeededIDs[d.ID]) {
			h.t.Fatalf("%+v is inconsistent with its attempt log, %+v", d, counted)
		}
	}
	for _, d := range h.accepted {
		if !stored[d.ID] && !h.store.mayBeDeleted(d.ID) {
			h.t.Fatalf("%+v was accepted by Publish but is not stored", d)
		}
	}
	RequireEqual(h.t, "audit entries accepted by OnAudit", len(h.handledAuditIDs), h.store.auditCount)
}
