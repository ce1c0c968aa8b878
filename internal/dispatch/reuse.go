package dispatch

import (
	"slices"

	"github.com/hookretry/hookretry/store"
)

// A simulation makes two small transactions for each delivery, and allocating their memory anew would add about a
// sixth to its time. So the next plan reuses that of the latest one that committed.

// planBuffers are the slices that a transaction needs.
type planBuffers struct {
	endpoints  []lockedEndpoint
	deliveries []store.Delivery
	logEntries []store.Attempt
	queueReads []store.QueueRead
	// spareAttempts have their results stored.
	spareAttempts []*Attempt
}

// takeSparePlan returns an empty plan.
func (d *dispatcher) takeSparePlan() *Plan {
	p := d.sparePlan
	if p == nil {
		return &Plan{}
	}
	d.sparePlan = nil
	for _, logged := range p.commit.Attempts {
		if len(p.buffers.spareAttempts) < d.service.config.Concurrency {
			p.buffers.spareAttempts = append(p.buffers.spareAttempts, logged.Attempt)
		}
	}
	*p = Plan{
		buffers: p.buffers, work: p.work[:0], started: p.started[:0],
		commit: Commit{Attempts: p.commit.Attempts[:0], Finished: p.commit.Finished[:0]},
	}
	return p
}

// takeAttempt returns an attempt to overwrite.
func (b *planBuffers) takeAttempt() *Attempt {
	last := len(b.spareAttempts) - 1
	if last < 0 {
		return &Attempt{}
	}
	attempt := b.spareAttempts[last]
	b.spareAttempts = b.spareAttempts[:last]
	return attempt
}

// reuseBuffer returns an empty slice with at least that capacity.
func reuseBuffer[T any](buffer *[]T, capacity int) []T {
	*buffer = slices.Grow((*buffer)[:0], capacity)
	return *buffer
}
