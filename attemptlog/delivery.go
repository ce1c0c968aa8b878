package attemptlog

import (
	"math"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/microtime"
)

// deliveryReplay is the state of a delivery between two of its rows.
type deliveryReplay struct {
	// earliest is what the sender may do: it has the shortest waits, and ends as late as possible.
	// latest is what the sender must do: it has the longest waits, and ends as early as possible.
	earliest, latest hookretry.DeliveryState
	// previous is the row that produced those states, or nil.
	previous *row
	// divergence is set while previous has ended latest but not earliest.
	divergence *divergence
	// isLatenessExcused reports that previous is an interruption, after which a retry has no deadline.
	isLatenessExcused bool
	// hasUnknownStep reports that several positions in the schedule are consistent with the log.
	hasUnknownStep bool
	// isAmbiguous reports that the states are unknown, so that the remaining rows are not judged.
	isAmbiguous bool
	// mayBeTest reports that its first row is a redelivery, and that no attempt has followed.
	mayBeTest bool
	// hasUnknownHistory reports that its only row so far is unlogged_attempts.
	hasUnknownHistory bool
}

// divergence keeps what is needed to repeat the transition on which earliest and latest disagreed.
type divergence struct {
	earliestBefore      hookretry.DeliveryState
	latestScheduleStart time.Time
	// stepDifference is how many steps latest was ahead of earliest.
	stepDifference int
}

// scheduleJudge compares the rows of single deliveries with a policy.
type scheduleJudge struct {
	bounds *policyBounds
	// resolution is that of the log's timestamps. A smaller difference is not a violation.
	tolerance, resolution time.Duration
	logStart              time.Time
	// allowsAnyHistory lets inferDelivery choose any step and any age, regardless of logStart.
	allowsAnyHistory bool
}

// maxImportClockSkew is how far in the future the publish time of an imported delivery can be.
const maxImportClockSkew = 5 * time.Minute

// getLongestInterval returns the longest time from the start of an attempt to that of the next, at step.
func (j *scheduleJudge) getLongestInterval(step int) time.Duration {
	policy := &j.bounds.longest
	return policy.Timeout + max(policy.Schedule[step], policy.MaxRetryAfter) + j.tolerance
}

// newDeliveryAtStep returns a delivery that has failed step attempts, and whose next starts at start.
func (j *scheduleJudge) newDeliveryAtStep(step int, start time.Time, epoch int64) deliveryReplay {
	shortestAge := j.bounds.shortest.Schedule[0] - j.resolution + time.Microsecond
	longestAge := j.bounds.longest.Schedule[0] + j.tolerance
	for i := 1; i <= step; i++ {
		shortestAge, longestAge = shortestAge+j.bounds.shortest.Schedule[i], longestAge+j.getLongestInterval(i)
	}
	if j.allowsAnyHistory {
		shortestAge, longestAge = -maxImportClockSkew, max(longestAge, j.bounds.longest.MaxAge)
	}
	var delivery deliveryReplay
	delivery.earliest, _ = j.bounds.shortest.NewDelivery(hookretry.EndpointState{Epoch: epoch}, "", start.Add(-shortestAge))
	delivery.latest, _ = j.bounds.longest.NewDelivery(hookretry.EndpointState{Epoch: epoch}, "", start.Add(-longestAge))
	delivery.earliest.Step, delivery.earliest.Due = step, start
	delivery.latest.Step, delivery.latest.Due = step, start
	return delivery
}

// inferDelivery returns the state before rows[index], the first row of a delivery that may have begun
// before the log did. Of the steps that the log's start allows, it takes those with fewest violations:
// the lowest for earliest, and the highest for latest.
func (j *scheduleJudge) inferDelivery(rows []row, index int, epoch int64) deliveryReplay {
	start := rows[index].getStart()
	if rows[index].isSuccess() {
		return j.newDeliveryAtStep(0, start, epoch) // The step makes no difference.
	}
	isPossible := func(step int) bool {
		return step == 0 || j.allowsAnyHistory || start.Sub(j.logStart) <= j.getLongestInterval(step)
	}
	stepCount := len(j.bounds.longest.Schedule)
	lowestStep, fewestViolations := 0, math.MaxInt
	for step := 0; step < stepCount && fewestViolations > 0; step++ {
		if isPossible(step) {
			if count := j.countViolations(rows, index, step); count < fewestViolations {
				lowestStep, fewestViolations = step, count
			}
		}
	}
	delivery := j.newDeliveryAtStep(lowestStep, start, epoch)
	for step := stepCount - 1; step > lowestStep; step-- {
		if isPossible(step) && j.countViolations(rows, index, step) == fewestViolations {
			// With violations, the lowest step alone explains them, so that they are reported consistently.
			if delivery.hasUnknownStep = true; fewestViolations == 0 {
				delivery.latest = j.newDeliveryAtStep(step, start, epoch).latest
			}
			break
		}
	}
	return delivery
}

// countViolations replays a delivery from step, without its endpoint, up to its first row that is not a request.
func (j *scheduleJudge) countViolations(rows []row, index, step int) (count int) {
	if rows[index].nextIndex == 0 {
		return 0
	}
	delivery := j.newDeliveryAtStep(step, rows[index].getStart(), 0)
	for r := &rows[index]; r.rowType == rowAttempt || r.rowType == rowInterrupted; r = &rows[r.nextIndex] {
		if kind, _ := j.judgeStart(&delivery, r); kind != "" {
			count++
		}
		if r.nextIndex == 0 {
			break
		}
		j.advanceDelivery(&delivery, r, &hookretry.EndpointState{}, &hookretry.EndpointState{})
	}
	return count
}

// getDeadline returns the latest due time of a delivery whose latest state is pending.
func (j *scheduleJudge) getDeadline(delivery *deliveryReplay) time.Time {
	deadline := microtime.PickLatest(delivery.latest.Due, j.bounds.getLatestEnd(delivery.previous))
	for step := delivery.earliest.Step; step < delivery.latest.Step; step++ { // A lower step can have a longer wait.
		deadline = microtime.PickLatest(deadline, delivery.previous.getStart().Add(j.getLongestInterval(step)))
	}
	return deadline
}

func (j *scheduleJudge) isOverdue(deadline, now time.Time) bool {
	return now.Sub(deadline)-j.resolution >= j.tolerance
}

// judgeStart returns the violation that a request commits by starting, if any, and the bound that it misses.
func (j *scheduleJudge) judgeStart(delivery *deliveryReplay, request *row) (Kind, time.Time) {
	start := request.getStart()
	switch {
	case delivery.earliest.Status == hookretry.StatusSucceeded:
		return KindAfterSuccess, time.Time{}
	case delivery.earliest.Status != hookretry.StatusPending:
		return KindPastSchedule, time.Time{}
	case delivery.earliest.Due.Sub(start) >= j.resolution:
		return KindEarly, delivery.earliest.Due
	case delivery.previous == nil || delivery.previous.rowType == rowPublish || delivery.isLatenessExcused:
	case delivery.divergence != nil:
		if !j.allowsRetryAt(delivery, start.Add(-j.tolerance)) {
			return KindPastSchedule, time.Time{}
		}
	case j.isOverdue(j.getDeadline(delivery), start):
		return KindLate, j.getDeadline(delivery)
	}
	return "", time.Time{}
}

// allowsRetryAt repeats the previous transition with its result shifted so that the retry is due no
// earlier than due, and reports whether the policy still schedules it.
func (j *scheduleJudge) allowsRetryAt(delivery *deliveryReplay, due time.Time) bool {
	state := delivery.divergence.earliestBefore
	result, _ := j.bounds.buildResults(delivery.previous)
	result.End = result.End.Add(max(due.Sub(delivery.earliest.Due), 0))
	applyResult(&j.bounds.shortest, &hookretry.EndpointState{Epoch: state.Epoch}, &state, result)
	return state.Status == hookretry.StatusPending
}

// advanceDelivery applies a request's result to a pending delivery: earliest with the endpoint state
// lower, and latest with upper.
func (j *scheduleJudge) advanceDelivery(delivery *deliveryReplay, request *row, lower, upper *hookretry.EndpointState) {
	if delivery.earliest.Status != hookretry.StatusPending {
		return
	}
	if delivery.isLatenessExcused = request.rowType == rowInterrupted; delivery.isLatenessExcused {
		return
	}
	if delivery.divergence != nil {
		delivery.latest = delivery.earliest
		delivery.latest.ScheduleStart = delivery.divergence.latestScheduleStart
		delivery.latest.Step = min(delivery.earliest.Step+delivery.divergence.stepDifference, len(j.bounds.longest.Schedule)-1)
	}
	before := divergence{delivery.earliest, delivery.latest.ScheduleStart, delivery.latest.Step - delivery.earliest.Step}
	earliestResult, latestResult := j.bounds.buildResults(request)
	applyResult(&j.bounds.shortest, lower, &delivery.earliest, earliestResult)
	applyResult(&j.bounds.longest, upper, &delivery.latest, latestResult)
	delivery.previous, delivery.divergence = request, nil
	if delivery.earliest.Status == hookretry.StatusPending && delivery.latest.Status != hookretry.StatusPending {
		delivery.divergence = new(before)
	}
}
