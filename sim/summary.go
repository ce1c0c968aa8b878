package sim

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/hookretry/hookretry"
	"github.com/hookretry/hookretry/internal/durations"
)

// Summary counts the outcomes of the events published so far.
type Summary struct {
	Events int `json:"events"`
	// Unheard counts the events with no subscribed endpoint, for example because their tenant has none.
	Unheard int `json:"unheard"`
	// Each delivery is counted in one of these five fields. Dropped has those that were pending when
	// their endpoint was disabled or deleted, and those that were canceled.
	Delivered   int `json:"delivered"`
	Exhausted   int `json:"exhausted"`
	Dropped     int `json:"dropped"`
	Interrupted int `json:"interrupted"`
	Pending     int `json:"pending"`
	// Missed counts the deliveries that were not created because the endpoint was disabled.
	Missed int `json:"missed"`
	// Lost is Exhausted + Dropped + Interrupted + Missed. LostShare is Lost / (Lost + Delivered +
	// Pending).
	Lost      int     `json:"lost"`
	LostShare float64 `json:"lost_share"`

	// Requests counts the requests that reached a Receiver.
	Requests            int     `json:"requests"`
	RequestsPerDelivery float64 `json:"requests_per_delivery"`
	// Latency is measured from the publish to the successful response, of the delivered only.
	Latency Latency `json:"latency"`
	// DeliveryTime is Latency over all deliveries, where a lost or pending one counts as [Never].
	DeliveryTime Latency `json:"delivery_time"`
	// Disables has an entry for each time that an endpoint was disabled.
	Disables Timeline `json:"disables"`
}

// Never is a percentile of Summary.DeliveryTime that falls on a delivery with no successful attempt.
const Never time.Duration = -1

// Latency holds nearest-rank percentiles.
type Latency struct {
	P50 time.Duration `json:"p50_ns"`
	P90 time.Duration `json:"p90_ns"`
	P99 time.Duration `json:"p99_ns"`
	Max time.Duration `json:"max_ns"`
}

func (s Summary) String() string {
	text := fmt.Sprintf("%d events: %d delivered, %d exhausted, %d dropped, %d missed, %d pending; %d requests",
		s.Events, s.Delivered, s.Exhausted, s.Dropped, s.Missed, s.Pending, s.Requests)
	if s.Unheard > 0 {
		text += fmt.Sprintf("; %d events had no subscriber", s.Unheard)
	}
	if len(s.Disables) > 0 {
		text += "; disabled at " + durations.Format(s.Disables[0].At.Round(time.Second))
	}
	return text
}

// Summary returns the counts at the current simulated time.
func (w *World) Summary() Summary {
	r := &w.recorder
	stats, err := w.Engine.Stats(context.Background())
	w.err = cmp.Or(w.err, err)
	s := Summary{
		Events: r.counts[Published], Delivered: r.counts[Delivered], Exhausted: r.counts[Exhausted], Dropped: r.counts[Dropped],
		Interrupted: r.counts[Interrupted], Pending: stats.Pending, Missed: r.counts[Missed], Requests: r.requestCount,
		Unheard: r.unsubscribedCount, Disables: append(Timeline{}, r.disables...),
	}
	// The Observer learns of a disabled endpoint's deliveries only in a later step, and never of a deleted one's.
	s.Dropped += max(r.createdCount-s.Delivered-s.Exhausted-s.Dropped-s.Interrupted-s.Pending, 0)
	s.Lost = s.Exhausted + s.Dropped + s.Interrupted + s.Missed
	total := s.Lost + s.Delivered + s.Pending
	s.LostShare, s.RequestsPerDelivery = float64(s.Lost)/float64(max(total, 1)), float64(s.Requests)/float64(max(total-s.Missed, 1))
	latencies := r.listSortedLatencies()
	s.Latency, s.DeliveryTime = computePercentiles(latencies, 0), computePercentiles(latencies, s.Lost+s.Pending)
	return s
}

// computePercentiles returns the percentiles of sorted, followed by neverCount values of Never.
func computePercentiles(sorted []time.Duration, neverCount int) Latency {
	count := len(sorted) + neverCount
	if count == 0 {
		return Latency{}
	}
	getPercentile := func(percent int) time.Duration {
		if rank := (percent*count + 99) / 100; rank <= len(sorted) {
			return sorted[rank-1]
		}
		return Never
	}
	return Latency{getPercentile(50), getPercentile(90), getPercentile(99), getPercentile(100)}
}

// recorder accumulates the timeline and the counts of a World.
type recorder struct {
	timeline, disables         Timeline
	counts                     map[Kind]int
	unsubscribedCount          int
	createdCount, requestCount int
	latencies                  []byte // varints of microseconds
	lastProgress               time.Duration
	endedEventIDs              map[string]string // event id by delivery id, for results that are not yet committed
}

func newRecorder() recorder {
	return recorder{counts: map[Kind]int{}, endedEventIDs: map[string]string{}}
}

func (r *recorder) listSortedLatencies() []time.Duration {
	latencies := make([]time.Duration, 0, max(r.counts[Delivered], 0))
	for rest := r.latencies; len(rest) > 0; {
		microseconds, length := binary.Varint(rest)
		latencies, rest = append(latencies, time.Duration(microseconds)*time.Microsecond), rest[length:]
	}
	slices.Sort(latencies)
	return latencies
}

func (w *World) recordEntry(e *Entry) {
	e.At = w.Elapsed()
	w.recorder.counts[e.Kind]++
	if e.Error.Outcome() != hookretry.OutcomeInterrupted {
		w.recorder.lastProgress = e.At
	}
	if n := len(w.recorder.timeline); n < w.cfg.MaxTimeline {
		w.recorder.timeline = append(w.recorder.timeline, *e)
	} else if n == w.cfg.MaxTimeline {
		w.recorder.timeline = append(w.recorder.timeline, Entry{At: e.At, Kind: Truncated})
	}
	if w.cfg.Watch != nil {
		w.cfg.Watch(*e)
	}
}

func (w *World) recordAttempt(e *Entry) {
	w.recorder.endedEventIDs[e.Delivery] = e.Event
	w.recordEntry(e)
}

func getEntryKind(status hookretry.Status, reason hookretry.Reason) Kind {
	switch {
	case status == hookretry.StatusSucceeded:
		return Delivered
	case reason == hookretry.ReasonExhausted:
		return Exhausted
	case reason == hookretry.ReasonDisabled || reason == hookretry.ReasonCanceled:
		return Dropped
	}
	return Interrupted
}

// wrapObserver returns an Observer that records each call and then forwards it to application.
func (w *World) wrapObserver(application hookretry.Observer) hookretry.Observer {
	o := application
	o.Published = func(ctx context.Context, event hookretry.ObservedEvent) {
		w.recordEntry(&Entry{Kind: Published, Event: event.ID})
		w.recorder.createdCount += event.DeliveryCount
		if event.DeliveryCount+len(event.MissedEndpointIDs) == 0 {
			w.recorder.unsubscribedCount++
		}
		for _, endpointID := range event.MissedEndpointIDs {
			w.recordEntry(&Entry{Kind: Missed, Event: event.ID, Endpoint: endpointID})
		}
		if application.Published != nil {
			application.Published(ctx, event)
		}
	}
	o.Requeued = func(ctx context.Context, d hookretry.RequeuedDelivery) {
		if d.Backfilled {
			w.recorder.counts[Missed]--
			w.recorder.createdCount++
		} else {
			w.recorder.counts[getEntryKind(d.PreviousStatus, d.PreviousReason)]--
		}
		if application.Requeued != nil {
			application.Requeued(ctx, d)
		}
	}
	o.Finished = func(ctx context.Context, d hookretry.FinishedDelivery) {
		e := Entry{Kind: getEntryKind(d.Status, d.Reason), Endpoint: d.EndpointID, Delivery: d.ID, Event: w.recorder.endedEventIDs[d.ID]}
		if e.Event == "" {
			stored, _ := w.Engine.Delivery(ctx, d.ID) // On error, the entry only lacks its event id.
			e.Event = stored.EventID
		}
		if w.recordEntry(&e); e.Kind == Delivered {
			w.recorder.latencies = binary.AppendVarint(w.recorder.latencies, d.At.Sub(d.PublishedAt).Microseconds())
		}
		if application.Finished != nil {
			application.Finished(ctx, d)
		}
	}
	o.Audit = func(ctx context.Context, a hookretry.AuditEntry) {
		e := Entry{Kind: Audited, Endpoint: a.EndpointID, Action: a.Action, Cause: a.Cause, Streak: a.Streak}
		if w.recordEntry(&e); a.Action == hookretry.ActionDisabled {
			w.recorder.disables = append(w.recorder.disables, e)
		}
		if application.Audit != nil {
			application.Audit(ctx, a)
		}
	}
	return o
}
