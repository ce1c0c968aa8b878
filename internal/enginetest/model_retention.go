package enginetest

import (
	"slices"
	"time"
)

// Prune models API.Prune, and a pass of Config.Retention.
func (m *Model) Prune(before time.Time) (eventCount int) {
	m.events = slices.DeleteFunc(m.events, func(ev *ModelEvent) bool {
		if !ev.publishedAt.Before(before) {
			return false
		}
		if reason := m.findReasonToKeep(ev, before); reason != "" {
			m.Branches["kept: "+reason]++
			return false
		}
		m.Deliveries = slices.DeleteFunc(m.Deliveries, func(d *ModelDelivery) bool { return d.Event == ev })
		eventCount++
		return true
	})
	for m.PrunedAuditCount < len(m.Audit) && m.auditTimes[m.PrunedAuditCount].Before(before) {
		m.PrunedAuditCount++
	}
	m.Branches["pruned"] += eventCount
	return eventCount
}

// findReasonToKeep returns why an event that was published before the cutoff is not that old, or the empty string.
func (m *Model) findReasonToKeep(ev *ModelEvent, cutoff time.Time) string {
	for _, d := range m.Deliveries {
		switch {
		case d.Event != ev:
		case d.Status == statusPending && d.Endpoint.Paused:
			return "paused"
		case d.Status == statusPending:
			return "pending"
		case d.finishedAt.Before(cutoff):
		case d.ImportedID != "":
			return "imported"
		default:
			return d.Status
		}
	}
	if !ev.DeliverAfter.Before(cutoff) {
		return "delayed"
	}
	return ""
}

// CountEvents returns the number of stored events.
func (m *Model) CountEvents() int { return len(m.events) }
