package maintenance

import (
	"context"
	"slices"
	"time"

	"github.com/hookretry/hookretry/internal/microtime"
	"github.com/hookretry/hookretry/store"
)

// maxPassInterval is the time between two passes, unless a quarter of Config.Retention is less.
const maxPassInterval = time.Minute

// segment is a range of keys that a pass has scanned. It ends where the next segment starts.
//
// Any number of records can be older than Config.Retention and still be kept, such as the backlog of a
// paused endpoint. So a pass scans a segment again only if something in it can have expired. Whatever
// finishes or is imported after a scan has an age that starts after that scan.
type segment struct {
	from      store.Key
	scannedAt time.Time
	// earliestAgeStart is the earliest of scannedAt and the age starts of the finished events that were kept.
	earliestAgeStart time.Time
	keptCount        int
}

// appendSegment merges next into the last of segments, if one batch can scan both.
func appendSegment(segments []segment, next segment) []segment {
	if len(segments) == 0 || segments[len(segments)-1].keptCount+next.keptCount > maxRowsPerCommit {
		return append(segments, next)
	}
	last := &segments[len(segments)-1]
	last.scannedAt = microtime.PickEarliest(last.scannedAt, next.scannedAt)
	last.earliestAgeStart = microtime.PickEarliest(last.earliestAgeStart, next.earliestAgeStart)
	last.keptCount += next.keptCount
	return segments
}

// pruneExpired makes a pass of Config.Retention, if one is due and none is in progress.
func (r *Runner) pruneExpired(ctx context.Context) error {
	if r.config.Retention == 0 || !r.retentionMutex.TryLock() {
		return nil
	}
	defer r.retentionMutex.Unlock()
	now := r.readClock()
	switch elapsed := now.Sub(r.lastPassAt); {
	case elapsed < 0 || r.segments == nil: // After the clock went back, the times of the segments are too late.
		r.segments = []segment{{}}
	case elapsed < min(r.config.Retention/4, maxPassInterval):
		return nil
	}
	r.lastPassAt = now
	if err := r.scanSegments(ctx, now); err != nil {
		return err
	}
	return r.pruneEndpoints(ctx, nil)
}

// scanSegments scans the segments in which something can have expired, and the last, which grows with
// time. It also scans the least recently scanned one, to find what has expired in another way, such as
// by the deletion of an endpoint.
func (r *Runner) scanSegments(ctx context.Context, now time.Time) error {
	cutoff := now.Add(-r.config.Retention)
	stalest := slices.MinFunc(r.segments, func(a, b segment) int { return a.scannedAt.Compare(b.scannedAt) })
	var segments []segment
	for index, current := range r.segments {
		keys := store.KeyRange{From: current.from, To: getCutoffKey(cutoff)}
		isLast := index == len(r.segments)-1
		if !isLast {
			keys.To = r.segments[index+1].from
		}
		if !isLast && current.from != stalest.from && !current.earliestAgeStart.Before(cutoff) {
			segments = appendSegment(segments, current)
			continue
		}
		for isDone := false; !isDone; {
			result, earliestKept, err := r.pruneBatch(ctx, keys, cutoff)
			if err != nil {
				r.segments = slices.Concat(segments, []segment{{from: keys.From}}, r.segments[index+1:])
				return err
			}
			segments = appendSegment(segments, segment{
				from: keys.From, scannedAt: now, earliestAgeStart: microtime.PickEarliest(now, earliestKept), keptCount: result.Kept,
			})
			keys.From = result.Next
			isDone = result.Done
		}
	}
	r.segments = segments
	return nil
}
