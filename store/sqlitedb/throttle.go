package sqlitedb

import (
	"reflect"
	"time"
)

// SQLite has no queue for its write lock. Its busy handler tries after 1, 3, 8, 18, 33, 53, 78 and
// 103 ms, and ever more rarely after that, so a store that commits back to back starves other writers.
// A pause of more than 25 ms that starts within 78 ms includes one of the tries.
const (
	maxBurstDuration = 60 * time.Millisecond
	pauseDuration    = 28 * time.Millisecond
	// A burst that held the lock for less than this share of its time needs no pause.
	minLockedPercent = 40
	// otherWriterExpiry is how long after another connection's commit the store goes on pausing.
	otherWriterExpiry = time.Minute
)

// writeThrottle decides when the store leaves the write lock free for other connections.
type writeThrottle struct {
	// A burst is the transactions since the last pause.
	burstStart, lastEnd          time.Time
	lockedDuration, lastDuration time.Duration

	otherWriterSeenAt time.Time
	// dataVersion was read on driverConn, which is kept only for comparison.
	driverConn  any
	dataVersion int64
}

// computePause returns how long to wait before a transaction that could start at now.
// isWriterWaiting reports a possible writer that has not committed yet.
func (t *writeThrottle) computePause(now time.Time, isWriterWaiting func() bool) time.Duration {
	elapsed := now.Sub(t.burstStart)
	idle := now.Sub(t.lastEnd)
	if idle < pauseDuration && elapsed+t.lastDuration < maxBurstDuration {
		return 0
	}
	var pause time.Duration
	if idle < pauseDuration && t.lockedDuration*100 >= elapsed*minLockedPercent &&
		(now.Sub(t.otherWriterSeenAt) < otherWriterExpiry || isWriterWaiting()) {
		pause = pauseDuration - idle
	}
	t.burstStart = now.Add(pause)
	t.lockedDuration = 0
	return pause
}

func (t *writeThrottle) recordTransaction(start, end time.Time) {
	t.lastEnd = end
	t.lastDuration = end.Sub(start)
	t.lockedDuration += t.lastDuration
}

// detectOtherWriters runs in each write transaction. A connection's data_version changes when any
// other connection commits, so it is compared only if the store's previous commit was on the same one.
func (t *writeThrottle) detectOtherWriters(permit *connectionPermit, now time.Time) error {
	var dataVersion int64
	if err := permit.session.scan("PRAGMA data_version", nil, &dataVersion); err != nil {
		return err
	}
	return permit.conn.Raw(func(driverConn any) error {
		if reflect.ValueOf(driverConn).Comparable() && driverConn == t.driverConn && dataVersion != t.dataVersion {
			t.otherWriterSeenAt = now
		}
		t.driverConn = driverConn
		t.dataVersion = dataVersion
		return nil
	})
}
