package scheduler

import "time"

// This file has each number that decides when a delivery starts. They follow from three inputs: the
// promise of a start within 100 ms, the default timeout of 10 s, and a store that takes about 0.1 ms
// for a row and 0.25 ms for an endpoint.

// Slot time.
const (
	// usagePeriod is the half-life of used slot time, and the cost of a slot that is still held. It is
	// the default timeout, which is how long a slot may yet be held. A response counts as recent, and
	// an idle endpoint is remembered, for as long.
	usagePeriod = 10 * time.Second
	// turnSlotTime is the slot time that one turn is expected to use. A fast endpoint thus starts many
	// attempts for one lock, and one that takes a second or more starts one.
	turnSlotTime = usagePeriod / 10
	// backlogGrowth is the factor by which the estimate of a backlog grows each time it was too low.
	// Four takes an endpoint from 1 to the default MaxInFlight in four steps.
	backlogGrowth = 4
)

// Parts of the shared pool, in percent.
const (
	// tenantPercent leaves a tenant that waits as much as the one that it waits for.
	tenantPercent = 50
	// unresponsivePercent leaves responsive endpoints their half, with a margin for those that stop responding.
	unresponsivePercent = 40
	// timingOutPercent is below unresponsivePercent, so that a new endpoint can still start.
	timingOutPercent = 33
	// TimingOutAfter is for how many timeouts an endpoint must have failed to count as timing out. After
	// fewer, it may have had one bad moment with several attempts in flight.
	TimingOutAfter = 2
)

// The reserves.
const (
	// A reserve is this fraction of the slots. Together they stay under the 5% that a single tenant may
	// forgo, and a tenant has more attempts to start at once than an endpoint has.
	tenantReserveDivisor   = 40
	endpointReserveDivisor = 80
	// minSlotsForReserves is where two reserves of one slot each take a quarter of the slots.
	minSlotsForReserves = 8
	// reserveWindow is how long a candidate waits for a reserve, and is half of the 100 ms. In each, a reserve
	// grants 1/reserveWindowDivisor of its free slots, which leaves the next burst as much as this one got.
	reserveWindow        = 50 * time.Millisecond
	reserveWindowDivisor = 2
	// continuationDivisor is the fraction of an equal share below which a backlog may go on in a reserve.
	// A usage doubles between two halvings, so one that is at its share is never below this.
	continuationDivisor = 2
	// The bodies in flight take at most 64 MiB. A reserve has space for 8 of the default maximum size.
	reserveBodyBytes = 8 << 20
	sharedBodyBytes  = 64<<20 - 2*reserveBodyBytes
)

// Steps.
const (
	// maxEndpointsPerPhase bounds the endpoints that a step takes for their results, and those that it takes
	// for shared slots. With maxResultsPerStep, it keeps a step near half of the 100 ms.
	maxEndpointsPerPhase = 100
	maxResultsPerStep    = 500
	// maxInFlightGrowth bounds what a step starts beyond the results that it stores. Attempts that start
	// together end together, and their slots would be idle during one long commit. It is the default MaxInFlight.
	maxInFlightGrowth = 128
	// fullBatchSize is the number of results and starts whose cost is well above that of a commit.
	fullBatchSize = 64
	// maxBatchDelay is how long work waits for a batch to fill. It is half of the 100 ms.
	maxBatchDelay = 50 * time.Millisecond
	// IdleFactor is how many times its own duration the store must rest after a step to count as idle. A
	// cleanup beside deliveries, and a complete poll, rest as long, so each takes a fifth of the time.
	IdleFactor = 4
	// MaxCleanupRows keeps a cleanup near 100 ms, and maxEndpointsPerCleanup leaves each endpoint about a full batch of them.
	MaxCleanupRows         = 1000
	maxEndpointsPerCleanup = MaxCleanupRows / fullBatchSize
)

// Failed steps.
const (
	// isolateAfterFailures allows one more shared step, since most errors are the store's and not an endpoint's.
	isolateAfterFailures = 2
	// abandonAfterFailures ends the retries of a caller that must return, after two steps of the endpoint's own.
	abandonAfterFailures = isolateAfterFailures + 2
	// The wait doubles from about one step to a second, at which a broken endpoint costs the store about 1%.
	MinRetryDelay = 10 * time.Millisecond
	maxRetryDelay = time.Second
)

// Polls.
const (
	// PollInterval bounds the delay of work that another process has published with no notification.
	// Eight small reads a second are negligible for an idle database.
	PollInterval = 250 * time.Millisecond
	// MinPollInterval is the first wait for a commit that was announced, and is about one local commit. Each
	// further wait is FollowUpPercent of the last, so that a commit is found within half of its own duration.
	MinPollInterval = time.Millisecond
	FollowUpPercent = 150
	// MaxPollRest bounds the rest between two polls while work is announced, to a quarter of the 100 ms.
	MaxPollRest = maxBatchDelay / 2
	// MaxWakeupsPerPoll bounds the result of a poll to about 100 MiB.
	MaxWakeupsPerPoll = 1 << 20
	// MaxNotifications bounds the publishes that wait for a dispatcher, and the arrivals that wait for a
	// reserve, to about 200 KiB. A poll finds the other publishes.
	MaxNotifications = 4096
)
