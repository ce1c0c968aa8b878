package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/hookretry/hookretry"
)

// Traffic is a stream of events. The zero value is one event, now.
type Traffic struct {
	// Event is the template of each event. The ids are e1, e2 and so on, and an empty Type is "event".
	Event hookretry.Event
	// Burst is the number of events published together, 1 if zero.
	Burst int
	// PerHour is the event rate, and For the duration of the stream. If both are zero, there is one burst.
	PerHour float64
	For     time.Duration
	// Random makes the bursts a Poisson process instead of evenly spaced.
	Random bool
	// After is the delay before the stream starts.
	After time.Duration
}

type trafficSource struct {
	Traffic
	start      time.Duration
	random     randomStream
	burstCount int
	nextBurst  scheduledEvent
	offset     float64 // of the next burst from the start, in nanoseconds
}

// AddTraffic starts a stream. The next run returns any error.
func (w *World) AddTraffic(t Traffic) {
	if !(t.PerHour >= 0 && t.PerHour <= 1e12) || t.Burst < 0 || t.After < 0 || t.For < 0 || (t.PerHour > 0) != (t.For > 0) {
		w.err = cmp.Or(w.err, errors.New("sim: Traffic.PerHour (at most 1e12) and Traffic.For must both be set or both be zero, and no field may be negative"))
		return
	}
	t.Burst, t.Event.Type = max(t.Burst, 1), cmp.Or(t.Event.Type, "event")
	w.trafficCount++
	source := &trafficSource{Traffic: t, start: w.Elapsed() + t.After}
	w.seedStream(&source.random, "traffic "+strconv.Itoa(w.trafficCount))
	w.scheduleNextBurst(source)
}

// scheduleNextBurst adds the next burst of s to the event queue, unless the stream has ended.
func (w *World) scheduleNextBurst(s *trafficSource) {
	interval := float64(time.Hour) * float64(s.Burst) / s.PerHour
	switch {
	case s.PerHour == 0 && s.burstCount > 0:
		return
	case s.PerHour == 0:
	case s.Random:
		s.offset += interval * s.random.rand.ExpFloat64()
	default:
		s.offset = interval * float64(s.burstCount)
	}
	if s.burstCount++; s.PerHour == 0 || s.offset < float64(s.For) {
		s.nextBurst = scheduledEvent{at: s.start + time.Duration(s.offset), trafficSource: s}
		w.eventQueue.scheduleEvent(&s.nextBurst)
	}
}

func (w *World) publishBurst(ctx context.Context, s *trafficSource) error {
	const batchSize = 1000
	for remaining := s.Burst; remaining > 0; remaining -= batchSize {
		events := slices.Grow(w.eventBuffer[:0], min(remaining, batchSize))[:min(remaining, batchSize)]
		w.eventBuffer = events
		for i := range events {
			w.publishedCount++
			events[i] = s.Event
			events[i].ID = "e" + strconv.Itoa(w.publishedCount)
		}
		if _, err := w.Engine.PublishBatch(ctx, events); err != nil {
			return err
		}
	}
	w.scheduleNextBurst(s)
	return nil
}
