// Package storetest checks a store against the contract of package store, and injects faults
// into one. To check yours:
//
//	func TestStore(t *testing.T) {
//		storetest.Run(t, func(t *testing.T) store.Store { return newEmptyStore(t) })
//	}
package storetest

import (
	"context"
	"testing"
	"time"

	"github.com/hookretry/hookretry/store"
)

// Run runs each case as a subtest that is named for its rule, on an empty store from open.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	t.Helper()
	for _, c := range listCases() {
		t.Run(c.name, func(t *testing.T) {
			if err := runCase(t.Context(), open(t), c.run); err != nil {
				t.Fatal(err)
			}
		})
	}
}

type testCase struct {
	name string
	run  func(*fixture)
}

func listCases() []testCase {
	return []testCase{
		{"an endpoint keeps every field", testEndpointRoundTrip},
		{"an endpoint's key and live id are unique", testEndpointUniqueness},
		{"an Edit replaces policy, settings and subscriptions", testEdit},
		{"a deleted endpoint is a tombstone that only Update and ListWakeups return", testTombstone},
		{"an event keeps every field", testEventRoundTrip},
		{"a delivery keeps every field", testDeliveryRoundTrip},
		{"an attempt keeps every field, and a duplicate Late attempt is ignored", testAttemptRoundTrip},
		{"an audit entry keeps every field, and its key is unique", testAuditRoundTrip},
		{"a journal entry keeps every field, and its key is unique", testJournalRoundTrip},
		{"no slice is shared with a caller", testSlicesAreCopied},
		{"an ended context stores nothing", testEndedContext},

		{"Lookup matches tenants, types and ids exactly", testLookupIsExact},
		{"Append numbers events upward", testAppendNumbersEvents},
		{"Append stores all events or none", testAppendIsAtomic},
		{"an id that looks generated is unique in its tenant", testGeneratedEventIDs},
		{"a version changes exactly when the subscribers do", testVersionChanges},
		{"Append rejects a stale version", testStaleVersion},

		{"Update locks the selected endpoints that exist", testSelection},
		{"Update commits nothing after an error or a panic", testUpdateIsAtomic},
		{"a Tx reads its own writes", testTxReadsOwnWrites},
		{"a queue is ordered by due time and then by Seq", testQueueOrder},
		{"a queue holds one epoch, and a stale read the earlier ones", testQueueEpochs},
		{"a reopened delivery is queued and keeps its attempts", testReopened},
		{"Append moves a wake time earlier, and Update replaces it", testWakeTimes},
		{"ListWakeups orders and limits an inclusive range", testListWakeups},
		{"pending audit entries are ordered, and a hook state is swapped only if equal", testHookState},

		{"endpoints are listed and counted by every filter", testEndpointListings},
		{"events are listed and counted by every filter", testEventListings},
		{"deliveries are listed and counted by every filter", testDeliveryListings},
		{"audit entries are listed and counted by every filter", testAuditListings},
		{"the backlog omits stale deliveries and deleted endpoints", testBacklog},

		{"Prune removes only finished history in its range", testPruneScope},
		{"Prune keeps the finished events that IsExpired refuses", testPruneAsksForEachFinishedEvent},
		{"PruneEndpoints removes the deleted endpoints that have no delivery", testPruneEndpoints},
		{"Prune is bounded by Limit", testPruneBounds},
		{"Purge is bounded by maxRows", testPurge},
		{"PurgeTenant removes every record of one tenant, in bounded steps", testPurgeTenant},

		{"Update reads under the lock", testUpdatesAreSerialized},
		{"Updates in opposite key order do not deadlock", testOppositeKeyOrder},
		{"an Append that races with an Update is covered by WakeAt or keeps its wake time", testAppendKeepsWakeTime},
		{"one of concurrent writers of an id or a hook state succeeds", testConcurrentDuplicates},
		{"a version is read no later than its subscribers", testConcurrentVersions},
		{"Prune removes nothing that GetDeliveries has read", testPruneSkipsReadEvents},
		{"under Parallel, a locked endpoint blocks neither Append nor another endpoint", testParallel},
		{"a Watcher reports that it is listening, and returns when its context ends", testWatcher},
	}
}

// caseTimeout ends the calls of a case that is blocked.
const caseTimeout = time.Minute

func runCase(ctx context.Context, s store.Store, run func(*fixture)) error {
	ctx, cancel := context.WithTimeout(ctx, caseTimeout)
	defer cancel()
	return catchFailure(func() { run(&fixture{ctx: ctx, store: s}) })
}
