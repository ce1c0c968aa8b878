package scheduler

import (
	"math"
	"slices"
	"sort"
	"time"

	"pgregory.net/rapid"
)

const timeout = 10 * time.Second

// receiver is a simulated endpoint.
type receiver struct {
	key                    EndpointKey
	tenant                 string
	latency                time.Duration
	maxInFlight, bodyBytes int
	// hasEndlessBacklog replaces dueTimes.
	hasEndlessBacklog bool
	dueTimes          []time.Duration

	claimCount, resultCount, timeoutCount int
	slotTime, maxStartDelay               time.Duration
}

type attempt struct {
	receiver *receiver
	grant    Grant
	endsAt   time.Duration
}

// simulation drives a scheduler with steps that take no time, and checks its bounds after each.
type simulation struct {
	t         *rapid.T
	scheduler *Scheduler
	now       time.Duration
	receivers []*receiver // by key
	inFlight  []attempt   // by endsAt
	bodyBytes int         // in flight
}

// drawLatency is uniform in the logarithm, or in the value, from minimum to the timeout.
func drawLatency(t *rapid.T, minimum time.Duration) time.Duration {
	fraction := float64(rapid.Uint64().Draw(t, "latency")*0x9e3779b97f4a7c15%1000) / 1000 // rapid prefers small numbers.
	if rapid.Bool().Draw(t, "latency is logarithmic") {
		return time.Duration(float64(minimum) * math.Pow(float64(timeout/minimum), fraction))
	}
	return minimum + time.Duration(fraction*float64(timeout-minimum))
}

func (s *simulation) addReceiver(r receiver) *receiver {
	r.key = EndpointKey(len(s.receivers))
	s.receivers = append(s.receivers, &r)
	if r.hasEndlessBacklog {
		s.scheduler.AddWakeup(r.key, r.tenant, s.scheduler.BeginPoll(), s.now)
	}
	return &r
}

func (s *simulation) publishTo(r *receiver) {
	r.dueTimes = append(r.dueTimes, s.now)
	s.scheduler.AddDelivery(r.key, r.tenant, r.bodyBytes, s.now)
}

func (s *simulation) runFor(duration time.Duration) {
	end := s.now + duration
	for {
		for len(s.inFlight) > 0 && s.inFlight[0].endsAt == s.now {
			s.endAttempt(s.inFlight[0])
			s.inFlight = s.inFlight[1:]
		}
		for s.runStep() {
		}
		if s.now == end {
			return
		}
		deadline, _ := s.scheduler.GetNextDeadline()
		if deadline <= s.now {
			s.t.Fatalf("at %v there is no step, and the next deadline is %v", s.now, deadline)
		}
		s.now = min(deadline, end)
		if len(s.inFlight) > 0 {
			s.now = min(s.now, s.inFlight[0].endsAt)
		}
	}
}

func (s *simulation) endAttempt(a attempt) {
	r := a.receiver
	ending := Responded
	if r.latency >= timeout {
		ending = TimedOut
		r.timeoutCount++
	}
	r.resultCount++
	r.slotTime += r.latency * time.Duration(a.grant.slotCount)
	s.bodyBytes -= r.bodyBytes
	s.scheduler.Release(a.grant, ending, s.now)
	s.scheduler.AddResults(r.key, r.tenant, 1, s.now)
}

func (s *simulation) runStep() (hasRun bool) {
	step := s.scheduler.PlanStep(0, s.now)
	if step == nil {
		return false
	}
	for i := range step.Turns {
		s.runTurn(&step.Turns[i])
	}
	s.scheduler.FinishStep(step, s.now)
	heldCount := s.scheduler.HeldSlotCount()
	if heldCount < len(s.inFlight) || heldCount > s.scheduler.config.SlotCount || s.bodyBytes > 64<<20 {
		s.t.Fatalf("%d attempts hold %d slots and %d bytes", len(s.inFlight), heldCount, s.bodyBytes)
	}
	return true
}

func (s *simulation) runTurn(turn *Turn) {
	r := s.receivers[turn.Key]
	r.claimCount -= r.resultCount
	r.resultCount = 0
	outcome := Outcome{Status: Committed, NextBodyBytes: r.bodyBytes, KeepsTimingOut: r.timeoutCount > TimingOutAfter}
	for r.claimCount < r.maxInFlight && (r.hasEndlessBacklog || len(r.dueTimes) > 0) {
		grant, ok := turn.Grant.Split(r.bodyBytes)
		if !ok {
			break
		}
		if !r.hasEndlessBacklog {
			r.maxStartDelay = max(r.maxStartDelay, s.now-r.dueTimes[0])
			r.dueTimes = r.dueTimes[1:]
		}
		r.claimCount++
		outcome.StartCount++
		s.bodyBytes += r.bodyBytes
		endsAt := s.now + r.latency
		index := sort.Search(len(s.inFlight), func(i int) bool { return s.inFlight[i].endsAt > endsAt })
		s.inFlight = slices.Insert(s.inFlight, index, attempt{r, grant, endsAt})
	}
	outcome.Capacity = r.maxInFlight - r.claimCount
	outcome.HasBacklog = r.hasEndlessBacklog || len(r.dueTimes) > 0 || outcome.Capacity == 0
	turn.Outcome = outcome
}
