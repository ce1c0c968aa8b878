package scheduler

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// script drives endpoint 1 of a scheduler. Each operation takes a millisecond.
type script struct {
	*Scheduler
	time   time.Duration
	step   *Step
	grants []Grant
}

type operation func(*script)

func publish(s *script) { s.AddDelivery(1, "a", 0, s.time) }

func publishToAnother(s *script) { s.AddDelivery(2, "a", 0, s.time) }

func poll(s *script) { s.AddWakeup(1, "a", s.BeginPoll(), s.time) }

func plan(s *script) { s.step = s.PlanStep(0, s.time) }

func planCleanup(s *script) { s.step = s.PlanCleanup(s.time) }

func stop(s *script) { s.Stop(s.time) }

func waitForDeadline(s *script) { s.time, _ = s.GetNextDeadline() }

func finishWith(outcome Outcome) operation {
	return func(s *script) {
		for i := range s.step.Turns {
			turn := &s.step.Turns[i]
			turn.Outcome = outcome
			for range outcome.StartCount {
				grant, _ := turn.Grant.Split(0)
				s.grants = append(s.grants, grant)
			}
		}
		s.FinishStep(s.step, s.time)
	}
}

func respond(s *script) {
	s.Release(s.grants[0], Responded, s.time)
	s.AddResults(1, "a", 1, s.time)
	s.grants = s.grants[1:]
}

func TestEndpointTransitions(t *testing.T) {
	type operations = []operation
	start := finishWith(Outcome{Status: Committed, StartCount: 1, Capacity: 1})
	startWithBacklog := finishWith(Outcome{Status: Committed, StartCount: 1, Capacity: 1, HasBacklog: true})
	startAtCapacity := finishWith(Outcome{Status: Committed, StartCount: 1, HasBacklog: true})
	commit := finishWith(Outcome{Status: Committed, Capacity: 1})
	fail := finishWith(Outcome{Status: Failed})
	failToStore := finishWith(Outcome{Status: Failed, UnstoredCount: 1})
	failUntilIsolated := slices.Concat(operations{publish}, slices.Repeat(operations{plan, fail}, isolateAfterFailures))
	failRetries := slices.Repeat(operations{waitForDeadline, plan, fail}, abandonAfterFailures-isolateAfterFailures)
	deferBoth := operations{publish, publishToAnother, plan, start}
	for name, c := range map[string]struct {
		operations                                  operations
		isFinite                                    bool
		state                                       state
		isQueued, holdsSlot, needsPoll, isAbandoned bool
	}{
		"publish":                         {operations: operations{publish}, state: waiting, isQueued: true},
		"poll":                            {operations: operations{poll}, state: waiting, isQueued: true},
		"plan":                            {operations: operations{publish, plan}, state: planned, holdsSlot: true},
		"unused grant":                    {operations: operations{publish, plan, commit}, state: idle},
		"last delivery":                   {operations: operations{publish, plan, start}, state: idle, holdsSlot: true},
		"backlog":                         {operations: operations{poll, plan, startWithBacklog}, state: waiting, isQueued: true, holdsSlot: true},
		"backlog at capacity":             {operations: operations{poll, plan, startAtCapacity}, state: idle, holdsSlot: true},
		"result at capacity":              {operations: operations{poll, plan, startAtCapacity, respond}, state: waiting, isQueued: true},
		"result":                          {operations: operations{publish, plan, start, respond}, state: waiting},
		"stored result":                   {operations: operations{publish, plan, start, respond, plan, commit}, state: idle},
		"publish during a step":           {operations: operations{publish, plan, publish, commit}, state: waiting, isQueued: true},
		"poll during a step":              {operations: operations{publish, plan, poll, commit}, state: idle, needsPoll: true},
		"result during a step":            {operations: operations{poll, plan, startWithBacklog, plan, respond, commit}, state: waiting},
		"locked by another process":       {operations: operations{publish, plan, finishWith(Outcome{Status: Skipped})}, state: idle},
		"first failure":                   {operations: operations{publish, plan, fail}, state: waiting, isQueued: true},
		"repeated failure":                {operations: failUntilIsolated, state: backingOff},
		"plan before the retry":           {operations: slices.Concat(failUntilIsolated, operations{publish, plan}), state: backingOff},
		"retry":                           {operations: slices.Concat(failUntilIsolated, operations{waitForDeadline, plan}), state: planned, holdsSlot: true},
		"successful retry":                {operations: slices.Concat(failUntilIsolated, operations{waitForDeadline, plan, commit}), state: idle},
		"failed retries":                  {operations: slices.Concat(failUntilIsolated, failRetries), state: backingOff},
		"failed retries in a Tick":        {operations: slices.Concat(failUntilIsolated, failRetries), isFinite: true, state: backingOff, isAbandoned: true},
		"batch":                           {operations: deferBoth, state: deferred, holdsSlot: true},
		"batch in a Tick":                 {operations: deferBoth, isFinite: true, state: idle, holdsSlot: true},
		"batch with a backlog":            {operations: operations{publish, publishToAnother, plan, startWithBacklog}, state: waiting, isQueued: true, holdsSlot: true},
		"plan during a deferral":          {operations: slices.Concat(deferBoth, operations{respond, plan}), state: deferred},
		"end of a deferral":               {operations: slices.Concat(deferBoth, operations{respond, waitForDeadline, plan}), state: planned},
		"cleanup":                         {operations: operations{poll, plan, finishWith(Outcome{Status: Committed, NeedsCleanup: true}), planCleanup}, state: planned},
		"stop with a due delivery":        {operations: operations{publish, stop, plan}, state: waiting, isQueued: true},
		"stop during a deferral":          {operations: slices.Concat(deferBoth, operations{respond, stop, plan}), state: planned},
		"stop with a result to retry":     {operations: operations{publish, plan, start, respond, plan, failToStore, plan, failToStore, stop, plan}, state: planned},
		"stop with nothing left to store": {operations: slices.Concat(failUntilIsolated, operations{stop, plan}), state: waiting, isQueued: true},
	} {
		s := &script{Scheduler: New(Config{SlotCount: 100, IsFinite: c.isFinite})}
		for _, apply := range c.operations {
			s.time += time.Millisecond
			apply(s)
		}
		const format = "state %d, queued %t, holds a slot %t, needs a poll %t, abandoned %t"
		e := s.endpoints[1]
		actual := fmt.Sprintf(format, e.state, e.isQueued(), e.heldCount > 0, s.NeedsPoll(), s.AbandonedCount() > 0)
		expected := fmt.Sprintf(format, c.state, c.isQueued, c.holdsSlot, c.needsPoll, c.isAbandoned)
		if actual != expected {
			t.Errorf("%s: got %s; expected %s", name, actual, expected)
		}
	}
}

func TestPollThatPredatesAStepIsRepeated(t *testing.T) {
	s := &script{Scheduler: New(Config{SlotCount: 100})}
	publish(s)
	plan(s)
	id := s.BeginPoll()
	finishWith(Outcome{Status: Committed})(s)
	s.AddWakeup(1, "a", id, 0)
	if s.QueuedCount() != 0 || !s.NeedsPoll() {
		t.Errorf("got %d queued endpoints and NeedsPoll %t, expected 0 and true", s.QueuedCount(), s.NeedsPoll())
	}
}

func TestStepOverlapsAnotherWhenItsBatchIsFullOrOld(t *testing.T) {
	s := &script{Scheduler: New(Config{SlotCount: 1000})}
	publish(s)
	if delay := s.ComputeBatchDelay(0); delay != 0 {
		t.Errorf("an idle store has a delay of %v", delay)
	}
	plan(s)
	publishToAnother(s)
	delay := s.ComputeBatchDelay(0)
	if delay <= 0 || delay >= 100*time.Millisecond {
		t.Errorf("a small batch has a delay of %v, expected under 100 ms", delay)
	}
	s.AddResults(3, "a", fullBatchSize, 0)
	if delay := s.ComputeBatchDelay(0); delay != 0 {
		t.Errorf("a full batch has a delay of %v", delay)
	}
}

func TestSchedulersShareTheSlots(t *testing.T) {
	s := &script{Scheduler: New(Config{SlotCount: 100})}
	publish(s)
	if step := s.PlanStep(100, 0); step != nil {
		t.Errorf("got a step with no free slot: %+v", step)
	}
	s.PlanStep(99, 0)
	if s.HeldSlotCount() != 1 {
		t.Errorf("%d slots are held, expected the 1 that is free", s.HeldSlotCount())
	}
}

func TestSlotThatIsReleasedDuringItsEndpointsStepGoesToNoOtherUntilThatFinishes(t *testing.T) {
	s := &script{Scheduler: New(Config{SlotCount: 2})}
	poll(s)
	plan(s)
	finishWith(Outcome{Status: Committed, StartCount: 1, Capacity: 1, HasBacklog: true})(s)
	plan(s)
	respond(s)
	publishToAnother(s)
	if step := s.PlanStep(0, 0); step != nil {
		t.Fatalf("got a step while the endpoint could not ask for its slot: %+v", step)
	}
	finishWith(Outcome{Status: Committed})(s)
	if s.HeldSlotCount() != 0 {
		t.Errorf("%d slots are held after the step, expected none", s.HeldSlotCount())
	}
}
