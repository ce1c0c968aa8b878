package sqlitedb

import (
	"context"
	"sync"
	"testing"

	"github.com/hookretry/hookretry/store"
	"github.com/hookretry/hookretry/store/internal/sqlstore"
)

const testWALLimitBytes = 512 << 10

// Each read keeps its snapshot until a later commit, and three take turns, so that some read always has one.
func TestWALStaysBoundedBesideOverlappingReads(t *testing.T) {
	for _, mode := range listModes() {
		path := newPath(t)
		s := openStore(t, path, mode)
		s.connections.wal.limitBytes = testWALLimitBytes
		w, committed := newWorkload(t, s, 1, 1), make(chan struct{})
		ctx, cancel := context.WithCancel(t.Context())
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				for ctx.Err() == nil {
					err := historyDB{s.connections}.Query(t.Context(), "SELECT 1 FROM @endpoints", nil, func(sqlstore.Row) error {
						<-committed
						return nil
					})
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
		var maxBytes int64
		for range 100 {
			w.publishEvents(50)
			maxBytes = max(maxBytes, getFileSize(path+"-wal"))
			committed <- struct{}{}
		}
		cancel()
		close(committed)
		group.Wait()
		finalBytes := getFileSize(path + "-wal")
		if maxBytes > 4*testWALLimitBytes || finalBytes > testWALLimitBytes {
			t.Errorf("%s: the WAL reached %d bytes and kept %d, with a limit of %d", mode, maxBytes, finalBytes, testWALLimitBytes)
		}
	}
}

func TestWALIsTruncatedAfterApplicationReadEnds(t *testing.T) {
	for _, mode := range listModes() {
		path := newPath(t)
		s := openStore(t, path, mode)
		s.connections.wal.limitBytes = testWALLimitBytes
		w, reader := newWorkload(t, s, 1, 1), openDB(t, path)
		reader.SetMaxOpenConns(1)
		execScript(t, reader, "BEGIN; SELECT count(*) FROM @events")
		for getFileSize(path+"-wal") <= testWALLimitBytes {
			w.publishEvents(50)
		}
		requireEqual(t, "events in the snapshot", queryValue[int](t, reader, "SELECT count(*) FROM @events"), 0)
		execScript(t, reader, "COMMIT")
		s.connections.wal.attemptedAt = s.connections.wal.attemptedAt.Add(-walRetryInterval)
		count, err := s.CountRows(t.Context(), store.EventQuery{KeyRange: store.KeyRange{To: store.MaxKey()}})
		requireNoError(t, err)
		requireEqual(t, "events", count, w.eventCount)
		requireEqual(t, "WAL bytes", getFileSize(path+"-wal"), 0)
	}
}
