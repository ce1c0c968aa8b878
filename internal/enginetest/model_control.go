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
		ep.Paused, ep.failingSince = false, time.Time{}
		m.appendAudit(ep, "resumed manual")
		for _, d := range m.Deliveries {
			if d.Endpoint == ep && d.Status == statusPending && d.Due.Before(m.Now) {
				m.Branches["overdue at a resume"]++
				m.excludePauseFromAge(d)
			}
		}
	}
	return nil
}

func (m *Model) excludePauseFromAge(d *ModelDelivery) {
	switch {
	case m.policies[d.Endpoint.Policy].MaxAge == 0 && d.ImportedID == "" || d.singleAttempt: // An import records its age under any policy.
	case d.scheduledDue.IsZero():
		d.createdAt = d.createdAt.Add(m.Now.Sub(d.Due))
		d.setDue(m.Now)
		m.Branches["pause excluded from MaxAge"]++
	case d.scheduledDue.Before(m.Now):
		d.createdAt, d.scheduledDue = d.createdAt.Add(m.Now.Sub(d.scheduledDue)), m.Now
	}
}

// CancelDelivery models API.CancelDelivery.
func (m *Model) CancelDelivery(d *ModelDelivery) error {
	if d.Status != statusPending && d.Status != statusCanceled {
		return hookretry.ErrConflict
	}
	d.setTerminalStatus(statusCanceled)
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
