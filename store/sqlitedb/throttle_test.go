package sqlitedb

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hookretry/hookretry/store"
)

// simulateWriter returns, for each millisecond of two seconds, whether the store held the write lock.
func simulateWriter(transactionMillis, idleMillis int, isWriterWaiting bool) (locked []bool, pauseCount int) {
	var throttle writeThrottle
	getTime := func() time.Time { return time.UnixMilli(int64(len(locked))) }
	for len(locked) < 2000 {
		if pause := throttle.computePause(getTime(), func() bool { return isWriterWaiting }); pause > 0 {
			locked, pauseCount = append(locked, make([]bool, pause.Milliseconds())...), pauseCount+1
		}
		start := getTime()
		locked = append(locked, slices.Repeat([]bool{true}, transactionMillis)...)
		throttle.recordTransaction(start, getTime())
		locked = append(locked, make([]bool, idleMillis)...)
	}
	return locked, pauseCount
}

func TestBusyHandlerFindsLockFreeWithin100Milliseconds(t *testing.T) {
	for transactionMillis := 1; transactionMillis <= 75; transactionMillis++ {
		locked, _ := simulateWriter(transactionMillis, 0, true)
		for arrival := range 1000 {
			if !slices.ContainsFunc([]int{0, 1, 3, 8, 18, 33, 53, 78}, func(delay int) bool { return !locked[arrival+delay] }) {
				t.Fatalf("with transactions of %d ms, a writer that arrives at %d ms waits for over 100 ms", transactionMillis, arrival)
			}
		}
	}
}

func TestStoreDoesNotPauseWithoutContention(t *testing.T) {
	_, pauseCount := simulateWriter(5, 0, false)
	requireEqual(t, "pauses with no other writer", pauseCount, 0)
	_, pauseCount = simulateWriter(1, 4, true)
	requireEqual(t, "pauses with a lock that is mostly free", pauseCount, 0)
}

func TestOnlyCommitsOfOtherConnectionsCountAsOtherWriters(t *testing.T) {
	for _, mode := range listModes() {
		path := newPath(t)
		s := openStore(t, path, mode)
		s.connections.wal.limitBytes = 256 << 10
		w, otherDB := newWorkload(t, s, 1, 1), openApplicationDB(t, path)
		for range 5 {
			w.publishEvents(100)
			w.finishDeliveries(100)
			_, err := s.GetBacklog(t.Context(), nil)
			requireNoError(t, err)
			queryValue[int](t, otherDB, "SELECT count(*) FROM @queue")
		}
		requireEqual(t, "no writer was seen", s.connections.throttle.otherWriterSeenAt.IsZero(), true)
		execScript(t, otherDB, "CREATE TABLE orders (id)")
		w.publishEvents(1)
		requireEqual(t, "no writer was seen after another's commit", s.connections.throttle.otherWriterSeenAt.IsZero(), false)
	}
}

func TestOnlyApplicationConnectionsCountAsWaitingWriters(t *testing.T) {
	p := openStore(t, newPath(t), shared).connections
	requireNoError(t, p.withLongRead(t.Context(), func(*session) error {
		requireEqual(t, "with a connection of the store", p.isUsedByApplication(), false)
		conn, err := p.db.Conn(t.Context())
		requireNoError(t, err)
		requireEqual(t, "with a connection of the application", p.isUsedByApplication(), true)
		return conn.Close()
	}))
}

func TestWritersGetLockInArrivalOrder(t *testing.T) {
	for _, mode := range listModes() {
		synctest.Test(t, func(t *testing.T) {
			s := openStore(t, newPath(t), mode)
			var group sync.WaitGroup
			var order []int
			release := make(chan struct{})
			for i := range 8 {
				group.Go(func() {
					for _, number := range []int{i, i + 8} {
						err := s.Update(t.Context(), store.Selection{}, func(store.Tx, []store.Endpoint) error {
							order = append(order, number)
							<-release
							return nil
						})
						if err != nil {
							t.Error(err)
						}
					}
				})
				synctest.Wait()
			}
			for range 16 {
				release <- struct{}{}
				synctest.Wait()
			}
			group.Wait()
			requireEqual(t, "order", order, slices.Sorted(slices.Values(order)))
		})
	}
}
