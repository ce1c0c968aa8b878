package attemptlog

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/microtime"
)

// reportBuilder accumulates the results of all endpoints.
type reportBuilder struct {
	report               Report
	violations, unjudged findingCollector
	replayedCount        int
}

func replayLog(ctx context.Context, log *parsedLog, policies map[string]*policyBounds, options *Options) (Report, error) {
	builder := reportBuilder{
		report: Report{
			RowCount: log.rowCount, AttemptCount: log.attemptCount, EndpointCount: len(log.endpoints),
			LogStart: microtime.PickEarliest(options.LogStart, time.UnixMicro(log.firstStart)).UTC(),
			LogEnd:   microtime.PickLatest(options.LogEnd, time.UnixMicro(log.lastStart)).UTC(),
		},
		violations: findingCollector{options.MaxFindings, []Group{}}, unjudged: findingCollector{options.MaxFindings, []Group{}},
	}
	for _, id := range slices.Sorted(maps.Keys(log.endpoints)) {
		endpoint := log.endpoints[id]
		bounds, found := policies[endpoint.policyName]
		if !found {
			return Report{}, fmt.Errorf("endpoint %.60q has the policy_name %.60q, which is not among the named policies", id, endpoint.policyName)
		}
		replay := endpointReplay{
			builder: &builder, endpointID: id, rows: endpoint.rows, streak: newStreakBounds(), deliveries: map[int32]*deliveryReplay{},
			judge:     scheduleJudge{bounds: bounds, tolerance: options.Tolerance.Truncate(time.Microsecond), resolution: log.resolution, logStart: builder.report.LogStart},
			successes: overlapFinder{isInClass: (*row).isSuccess},
			failures:  overlapFinder{isInClass: func(r *row) bool { return r.rowType == rowAttempt && !r.isSuccess() }},
			enables:   overlapFinder{isInClass: func(r *row) bool { return r.rowType == rowEnable }},
		}
		replay.autoDisables.isInClass = func(r *row) bool { return r.rowType == rowAutoDisable }
		replay.linkRows()
		replay.pauses = listPauses(replay.rows, builder.report.LogStart, builder.report.LogEnd)
		for index := range replay.rows {
			replay.replayRow(index)
			if builder.replayedCount++; builder.replayedCount%progressInterval == 0 {
				if err := options.reportProgress(ctx, log.rowCount, builder.replayedCount); err != nil {
					return Report{}, err
				}
			}
		}
		replay.judgeUnfinishedDeliveries()
		delete(log.endpoints, id)
	}
	report := builder.report
	report.Violations, report.Unjudged, report.OK = builder.violations.groups, builder.unjudged.groups, len(builder.violations.groups) == 0
	return report, ctx.Err()
}

// endpointReplay replays the rows of one endpoint in the order in which they started.
type endpointReplay struct {
	builder    *reportBuilder
	endpointID string
	rows       []row
	judge      scheduleJudge
	streak     streakBounds
	// deliveries has each delivery with a row still to come, under the index of that row.
	deliveries                                 map[int32]*deliveryReplay
	unfinished                                 []unfinishedDelivery
	successes, failures, enables, autoDisables overlapFinder
	pauses                                     timeRanges
	hasReportedUnknownStreak                   bool
}

// unfinishedDelivery is a delivery that may be pending after its last row.
type unfinishedDelivery struct {
	lastRow *row
	// deadline is the latest due time of its next attempt, or zero if none may be required.
	deadline time.Time
}

func (e *endpointReplay) addViolation(kind Kind, deadline time.Time, cause, subject *row) {
	e.builder.violations.addFinding(kind, e.endpointID, deadline, cause, subject)
}

func (e *endpointReplay) addUnjudged(kind Kind, subject *row) {
	e.builder.unjudged.addFinding(kind, e.endpointID, time.Time{}, nil, subject)
}

// linkRows sorts the rows and sets their nextIndex.
func (e *endpointReplay) linkRows() {
	slices.SortFunc(e.rows, compareRows)
	nextIndexes := map[string]int32{}
	for index := len(e.rows) - 1; index >= 0; index-- {
		if r := &e.rows[index]; r.deliveryID != "" {
			r.nextIndex, nextIndexes[r.deliveryID] = nextIndexes[r.deliveryID], int32(index)
		}
	}
	e.builder.report.DeliveryCount += len(nextIndexes)
}

// listPauses returns the periods in which an endpoint was paused, given its sorted rows. The order of a
// pause and a resume with equal timestamps is unknown, so each is counted as a change of state.
func listPauses(rows []row, logStart, logEnd time.Time) (pauses timeRanges) {
	depth := 0
	for i := range rows {
		switch r := &rows[i]; {
		case r.rowType == rowPause:
			if depth++; depth == 1 {
				pauses = append(pauses, timeRange{r.getStart(), logEnd})
			}
		case r.rowType != rowResume:
		case len(pauses) == 0: // The pause precedes the log.
			pauses = timeRanges{{logStart, r.getStart()}}
		default:
			if depth = max(depth-1, 0); depth == 0 {
				pauses[len(pauses)-1].to = r.getStart()
			}
		}
	}
	return pauses
}

// getEffectRange returns the bounds of the time at which a row changed its endpoint.
func (e *endpointReplay) getEffectRange(r *row) timeRange {
	return timeRange{time.UnixMicro(max(r.startedAt, r.finishedAt)), e.judge.bounds.getLatestEnd(r).Add(min(e.judge.tolerance, maxCommitDelay))}
}

func (e *endpointReplay) hasOverlap(finder *overlapFinder, index int) bool {
	return finder.hasOverlap(e.rows, index, e.getEffectRange)
}

func (e *endpointReplay) recordDisable(cause *row) {
	e.streak.disableCause, e.streak.certainDisables = cause, append(e.streak.certainDisables, e.getEffectRange(cause))
}

func (e *endpointReplay) replayRow(index int) {
	r, streak := &e.rows[index], &e.streak
	switch r.rowType {
	case rowDisable:
		if hookretry.Disable(&streak.lower).Action == hookretry.ActionDisabled {
			e.recordDisable(r)
		} else if e.hasOverlap(&e.enables, index) { // It may have followed that enable.
			streak.addPossibleDisable(e.getEffectRange(r))
			streak.isLastPossibleDisableOpen = false
		}
	case rowEnable:
		hookretry.Enable(&streak.lower)
		if !e.hasOverlap(&e.failures, index) {
			hookretry.Enable(&streak.upper)
		}
		streak.isKnown, streak.isLastPossibleDisableOpen = true, false
	case rowAutoDisable:
		// A disable that the policy does not allow is ignored, so the deliveries that it dropped are abandoned.
		isAllowed := streak.possibleDisables.overlapsPeriod(r.getStart().Add(-e.judge.tolerance), r.getStart())
		if isAllowed && !e.hasOverlap(&e.enables, index) && hookretry.Disable(&streak.lower).Action == hookretry.ActionDisabled {
			e.recordDisable(r)
		}
	case rowPause: // See listPauses.
	case rowResume:
		streak.lower.Paused = true
		hookretry.Resume(&streak.lower)
	case rowUnloggedResets:
		streak.hasUnloggedResets = true
	default:
		e.replayDeliveryRow(index)
	}
}

func (e *endpointReplay) replayDeliveryRow(index int) {
	r := &e.rows[index]
	var delivery deliveryReplay
	stored := e.deliveries[int32(index)]
	if stored != nil {
		delivery = *stored
		delete(e.deliveries, int32(index))
	}
	switch r.rowType {
	case rowPublish:
		if stored == nil {
			delivery = e.replayPublish(r)
		}
	case rowUnloggedAttempts:
		delivery.hasUnknownHistory = delivery.hasUnknownHistory || stored == nil
	case rowRedeliver:
		delivery.mayBeTest = delivery.mayBeTest || stored == nil
		e.replayRedelivery(&delivery, r)
	case rowPossibleCancel:
		if !delivery.isAmbiguous && delivery.earliest.Status == hookretry.StatusPending {
			delivery.isAmbiguous = true
			e.addUnjudged(KindPossiblyEnded, r)
		}
	case rowCancel:
		canceled := hookretry.DeliveryState{Status: hookretry.StatusFailed, Epoch: e.streak.lower.Epoch}
		delivery = deliveryReplay{earliest: canceled, latest: canceled, previous: r, isAmbiguous: delivery.isAmbiguous}
	default:
		isFirstRequest := stored == nil || delivery.hasUnknownHistory && !delivery.isAmbiguous
		if isFirstRequest {
			judge := e.judge
			judge.allowsAnyHistory = delivery.hasUnknownHistory
			if delivery = judge.inferDelivery(e.rows, index, e.streak.lower.Epoch); delivery.hasUnknownStep || delivery.earliest.Step > 0 {
				e.addUnjudged(KindUnknownStart, r)
			}
		}
		e.excusePause(&delivery, r, isFirstRequest)
		e.replayRequest(&delivery, index)
		delivery.mayBeTest = delivery.mayBeTest && r.rowType == rowInterrupted
	}

	switch {
	case r.nextIndex != 0:
		if stored == nil {
			stored = new(deliveryReplay)
		}
		*stored, e.deliveries[r.nextIndex] = delivery, stored
	case delivery.earliest.Status != hookretry.StatusPending || delivery.isAmbiguous:
	case delivery.latest.Status != hookretry.StatusPending || delivery.isLatenessExcused:
		e.unfinished = append(e.unfinished, unfinishedDelivery{lastRow: r})
	default:
		e.unfinished = append(e.unfinished, unfinishedDelivery{r, e.judge.getDeadline(&delivery)})
	}
}

// excusePause removes the deadline of a request that a pause may have delayed. The delivery's state
// becomes unknown if that pause may have extended its MaxAge, or if its step had to be inferred.
func (e *endpointReplay) excusePause(delivery *deliveryReplay, request *row, isFirstRow bool) {
	since, until := delivery.earliest.Due, request.getStart()
	if isFirstRow && len(e.pauses) > 0 { // Its step was inferred from the times of all of its rows.
		since = e.judge.logStart
		for index := request.nextIndex; index != 0; index = e.rows[index].nextIndex {
			until = e.rows[index].getStart()
		}
	}
	if delivery.isAmbiguous || delivery.earliest.Status != hookretry.StatusPending || since.After(until) || !e.pauses.overlapsPeriod(since, until) {
		return
	}
	delivery.isLatenessExcused, delivery.isAmbiguous = true, isFirstRow || e.judge.bounds.longest.MaxAge > 0
	e.addUnjudged(KindPaused, request)
}

// replayPublish returns a new delivery. It has no status if the endpoint is disabled.
func (e *endpointReplay) replayPublish(publish *row) deliveryReplay {
	delivery := deliveryReplay{previous: publish}
	delivery.earliest, _ = e.judge.bounds.shortest.NewDelivery(e.streak.lower, "", publish.getStart())
	delivery.latest, _ = e.judge.bounds.longest.NewDelivery(e.streak.lower, "", publish.getStart())
	return delivery
}

func (e *endpointReplay) replayRedelivery(delivery *deliveryReplay, redelivery *row) {
	if delivery.isAmbiguous {
		return
	}
	if delivery.isAmbiguous = e.isRedeliveryAmbiguous(delivery, redelivery); delivery.isAmbiguous {
		e.addUnjudged(KindAmbiguousRedelivery, redelivery)
		return
	}
	at := redelivery.getStart()
	if hookretry.Redeliver(e.streak.lower, &delivery.earliest, at) == nil && hookretry.Redeliver(e.streak.lower, &delivery.latest, at) == nil {
		delivery.previous, delivery.divergence, delivery.isLatenessExcused, delivery.hasUnknownStep = redelivery, nil, false, false
	}
}

// isRedeliveryAmbiguous reports whether the effect of a redelivery depends on state that the log does not determine.
func (e *endpointReplay) isRedeliveryAmbiguous(delivery *deliveryReplay, redelivery *row) bool {
	effect, streak := e.getEffectRange(redelivery), &e.streak
	switch {
	case delivery.previous == nil, streak.isDisableInProgress(effect.from), effect.from.Before(e.judge.bounds.getLatestEnd(delivery.previous)):
		return true
	case delivery.earliest.Status != hookretry.StatusPending, delivery.earliest.Epoch != streak.lower.Epoch:
		return false
	}
	since := delivery.previous.getStart()
	return delivery.hasUnknownStep || delivery.divergence != nil || !delivery.earliest.Due.After(effect.to) ||
		streak.possibleDisables.overlapsPeriod(since, effect.to) || streak.certainDisables.overlapsPeriod(since, effect.to)
}

func (e *endpointReplay) replayRequest(delivery *deliveryReplay, index int) {
	request, streak := &e.rows[index], &e.streak
	start := request.getStart()
	if delivery.previous != nil && delivery.previous.rowType == rowPublish && !delivery.isAmbiguous {
		e.startSchedule(delivery, start)
	}
	if delivery.mayBeTest && streak.lower.Disabled {
		e.addUnjudged(KindPossibleTest, request)
		return
	}
	if !streak.lower.Disabled && !delivery.mayBeTest {
		streak.observeRequest(start)
	}
	dropped := delivery.earliest
	if streak.lower.Disabled || !delivery.isAmbiguous && hookretry.Drop(streak.lower, &dropped) {
		if !streak.isDisableInProgress(start) {
			e.addViolation(KindAfterDisable, e.judge.bounds.getLatestEnd(streak.disableCause), streak.disableCause, request)
			delivery.isAmbiguous = true // The policy has no state for a delivery that continues after a disable.
			e.applyToEndpoint(delivery, index)
			return
		}
		e.addUnjudged(KindConcurrentDisable, request)
	}
	if !delivery.isAmbiguous {
		if kind, deadline := e.judge.judgeStart(delivery, request); kind != "" {
			e.addViolation(kind, deadline, delivery.previous, request)
		}
		if delivery.previous != nil && delivery.previous.rowType != rowPublish && !delivery.isLatenessExcused {
			e.builder.report.RetryCount++
		}
	}
	e.applyToEndpoint(delivery, index)
}

// startSchedule prepares a published delivery for its first request. A sender may defer or backfill
// a delivery, so its age is bounded by both the publish and that request.
func (e *endpointReplay) startSchedule(delivery *deliveryReplay, start time.Time) {
	deferred := e.judge.newDeliveryAtStep(0, start, e.streak.lower.Epoch)
	isBackfill := delivery.earliest.Status == "" || !e.streak.lower.Disabled && delivery.earliest.Epoch != e.streak.lower.Epoch
	if isBackfill {
		deferred.latest.ScheduleStart = delivery.previous.getStart()
		delivery.earliest, delivery.latest = deferred.earliest, deferred.latest
	}
	delivery.earliest.ScheduleStart = microtime.PickLatest(delivery.earliest.ScheduleStart, deferred.earliest.ScheduleStart)
}

// applyToEndpoint applies a request's result to its delivery and to both bounds of the endpoint.
func (e *endpointReplay) applyToEndpoint(delivery *deliveryReplay, index int) {
	request, streak := &e.rows[index], &e.streak
	if request.rowType == rowInterrupted {
		delivery.isLatenessExcused = true
		return
	}
	isSuccess := request.isSuccess()
	isScheduled := !delivery.isAmbiguous && delivery.earliest.Status == hookretry.StatusPending
	if !isScheduled {
		// The result may still count. For upper, assume that it is the last of a schedule.
		delivery = new(e.judge.newDeliveryAtStep(len(e.judge.bounds.longest.Schedule)-1, request.getStart(), streak.lower.Epoch))
	}
	epoch := delivery.earliest.Epoch
	isCurrent := !streak.lower.Disabled && epoch == streak.lower.Epoch
	updatesLower := isCurrent && (isSuccess || isScheduled && !e.hasOverlap(&e.enables, index))
	mayFollowReset := !isSuccess && e.hasOverlap(&e.successes, index)

	lower, upper := streak.lower, streak.upper
	if !updatesLower || mayFollowReset {
		lower = hookretry.EndpointState{}
	}
	lower.Epoch, upper.Epoch = epoch, epoch
	e.judge.advanceDelivery(delivery, request, &lower, &upper)

	isGone := e.judge.bounds.shortest.DisableOnGone && request.statusCode == http.StatusGone
	if updatesLower && lower.Disabled && streak.hasUnloggedResets && !isGone {
		// Only an auto_disable row shows that the streak was not reset.
		if lower = (hookretry.EndpointState{Epoch: epoch}); !e.hasOverlap(&e.autoDisables, index) {
			e.addUnjudged(KindPossibleReset, request)
		}
	}
	if updatesLower && (!mayFollowReset || lower.Disabled) {
		if streak.lower = lower; lower.Disabled {
			e.recordDisable(request)
		}
	}
	if upper.Disabled {
		upper.Disabled = false
		streak.addPossibleDisable(e.getEffectRange(request))
		if e.hasOverlap(&e.enables, index) { // The enable may have followed it, so later requests disprove nothing.
			streak.isLastPossibleDisableOpen = false
		}
		if !streak.isKnown && !e.hasReportedUnknownStreak && !streak.lower.Disabled {
			e.hasReportedUnknownStreak = true
			e.addUnjudged(KindUnknownStreak, request)
		}
	}
	// A success that was in flight during a disable does not reset the streak.
	if !isSuccess || isCurrent && !streak.isDisableInProgress(request.getStart()) && !e.hasOverlap(&e.failures, index) {
		streak.upper = upper
	}
	streak.isKnown = streak.isKnown || isSuccess
}

// judgeUnfinishedDeliveries runs after the last row, when all disables are known.
func (e *endpointReplay) judgeUnfinishedDeliveries() {
	for _, delivery := range e.unfinished {
		since, until := delivery.lastRow.getStart(), delivery.deadline.Add(e.judge.tolerance+e.judge.resolution)
		if delivery.deadline.IsZero() {
			until = e.builder.report.LogEnd
		}
		switch {
		case e.streak.certainDisables.overlapsPeriod(since, until):
		case delivery.deadline.IsZero():
			e.addUnjudged(KindPossiblyEnded, delivery.lastRow)
		case !e.judge.isOverdue(delivery.deadline, e.builder.report.LogEnd):
			e.addUnjudged(KindStillPending, delivery.lastRow)
		case e.pauses.overlapsPeriod(delivery.deadline, until):
			e.addUnjudged(KindPaused, delivery.lastRow)
		case e.streak.possibleDisables.overlapsPeriod(since, until):
			e.addUnjudged(KindPossiblyDisabled, delivery.lastRow)
		default:
			e.addViolation(KindAbandoned, delivery.deadline, nil, delivery.lastRow)
		}
	}
}
