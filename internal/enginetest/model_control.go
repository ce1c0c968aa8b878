package enginetest

import (
	"slices"
	"time"

	"github.com/hookretry/hookretry"
)

// SetPaused models API.PauseEndpoint and API.ResumeEndpoint.
func (m *Model) SetPaused(id string, paused bool) error {
	switch ep := m.Endpoints[id]; {
	case ep == nil:
		return hookretry.ErrNotFound
	case ep.Paused == paused:
	case paused:
		ep.Paused = true
		m.appendAudit(ep, "paused manual")
	default:
		ep.Paused, ep.failingSince, ep.resumedAt = false, time.Time{}, m.Now
		m.appendAudit(ep, "resumed manual")
	}
	return nil
}

// excludePauseFromAge precedes an attempt, and subtracts the time for which d was overdue at the last resume.
func (m *Model) excludePauseFromAge(d *ModelDelivery) {
	resumedAt := d.Endpoint.resumedAt
	if !d.Due.Before(resumedAt) {
		return
	}
	m.Branches["overdue at a resume"]++
	switch {
	case m.policies[d.Endpoint.Policy].MaxAge == 0 && d.ImportedID == "" || d.singleAttempt: // An import records its age under any policy.
	case d.scheduledDue.IsZero():
		d.createdAt = d.createdAt.Add(resumedAt.Sub(d.Due))
		m.Branches["pause excluded from MaxAge"]++
	case d.scheduledDue.Before(resumedAt):
		d.createdAt, d.scheduledDue = d.createdAt.Add(resumedAt.Sub(d.scheduledDue)), resumedAt
	}
}

// CancelDelivery models API.CancelDelivery.
func (m *Model) CancelDelivery(d *ModelDelivery) error {
	switch d.Status {
	case "succeeded/":
		return hookretry.ErrConflict
	case statusCanceled:
		return nil
	case "failed/disabled":
		m.Branches["canceled after a drop"]++
	}
	m.finishDelivery(d, statusCanceled)
	return nil
}

// PublishToEndpoints models API.Publish for a new event that has EndpointIDs.
func (m *Model) PublishToEndpoints(event hookretry.Event) error {
	for _, id := range event.EndpointIDs {
		if ep := m.Endpoints[id]; ep == nil || ep.Tenant != event.Tenant {
			return hookretry.ErrNotFound
		}
	}
	m.Publish(event)
	m.Branches["named endpoints"]++
	return nil
}

// DeleteTenant models Engine.DeleteTenant.
func (m *Model) DeleteTenant(tenant string) {
	for _, ep := range m.Endpoints {
		if ep.Tenant == tenant {
			m.DeleteEndpoint(ep)
			m.Branches["deleted with its tenant"]++
		}
	}
	m.events = slices.DeleteFunc(m.events, func(ev *ModelEvent) bool { return ev.Tenant == tenant })
	for i := len(m.Audit) - 1; i >= m.PrunedAuditCount; i-- {
		if m.auditTenants[i] == tenant {
			m.Audit, m.auditTimes, m.auditTenants = slices.Delete(m.Audit, i, i+1), slices.Delete(m.auditTimes, i, i+1), slices.Delete(m.auditTenants, i, i+1)
			m.DeletedAuditCount++
		}
	}
}
