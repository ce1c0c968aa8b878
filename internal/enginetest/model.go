package enginetest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hookretry/hookretry"
)

// Model is a reference implementation of the rules: linear searches, one request at a time, and no
// epochs or claims. It uses only plain data types and error values of package hookretry.
type Model struct {
	Branches          BranchCounts
	Now               time.Time
	Endpoints         map[string]*ModelEndpoint
	Deliveries        []*ModelDelivery
	Audit             []string // includes the pruned entries
	PrunedAuditCount  int
	DeletedAuditCount int // the entries that DeleteTenant removed from Audit
	Sequence          int // of the latest event

	policies     map[string]hookretry.Policy
	events       []*ModelEvent
	auditTimes   []time.Time
	auditTenants []string
}

// ModelEndpoint is an endpoint of a Model.
type ModelEndpoint struct {
	hookretry.EndpointConfig
	Enabled, Paused              bool
	LastSuccessAt, LastFailureAt time.Time
	Streak                       int
	OldSecret                    hookretry.Secret // signs until OverlapEnd
	OverlapEnd                   time.Time

	warned       bool
	failingSince time.Time
	resumedAt    time.Time
}

// ModelEvent is an event of a Model.
type ModelEvent struct {
	hookretry.Event
	Sequence int

	publishedAt time.Time
	missed      []*ModelEndpoint
}

// ModelDelivery is a delivery of a Model.
type ModelDelivery struct {
	ID             string // copied from the engine, which generates it
	ImportedID     string
	Event          *ModelEvent
	Endpoint       *ModelEndpoint
	Status         string // "status/reason"
	Attempts       int
	LastAttemptAt  time.Time
	LastStatusCode int
	Due, LatestDue time.Time // the jitter range of the next attempt

	scheduleIndex, interruptions int
	singleAttempt                bool // the next attempt is final, regardless of the schedule
	createdAt, finishedAt        time.Time
	scheduledDue                 time.Time // the due time to restore after an extra attempt
}

// NewModel returns an empty Model. The default policy has the key "" in policies.
func NewModel(policies map[string]hookretry.Policy, branches BranchCounts) *Model {
	return &Model{Branches: branches, Now: GetStartTime(), Endpoints: map[string]*ModelEndpoint{}, policies: policies}
}

// DescribeRequest formats the fields of a request that are compared between engine and Model.
func DescribeRequest(deliveryID string, attempt int, url string, secrets []hookretry.Secret) string {
	return fmt.Sprint(deliveryID, " ", attempt, " ", url, " ", MapSlice(secrets, hookretry.Secret.Reveal))
}

const statusPending, statusCanceled = "pending/", "failed/canceled"

// AddEndpoint models API.AddEndpoint.
func (m *Model) AddEndpoint(c hookretry.EndpointConfig) error {
	if m.Endpoints[c.ID] != nil {
		return hookretry.ErrConflict
	}
	m.Endpoints[c.ID] = &ModelEndpoint{EndpointConfig: c, Enabled: true}
	return nil
}

// ImportEndpoint models API.ImportEndpoints for one endpoint.
func (m *Model) ImportEndpoint(imported hookretry.ImportedEndpoint) error {
	if existing := m.Endpoints[imported.Config.ID]; existing != nil {
		if existing.Tenant != imported.Config.Tenant {
			return hookretry.ErrConflict
		}
		return nil
	}
	m.Endpoints[imported.Config.ID] = &ModelEndpoint{
		EndpointConfig: imported.Config, Enabled: !imported.Disabled, Paused: imported.Paused, Streak: imported.Streak, failingSince: imported.FailingSince,
	}
	m.Branches["endpoint imported"]++
	return nil
}

// ImportDelivery models API.ImportDeliveries for one delivery that has a new ID and all of its times.
func (m *Model) ImportDelivery(imported hookretry.ImportedDelivery) error {
	ep := m.Endpoints[imported.EndpointID]
	if ep == nil {
		return hookretry.ErrNotFound
	}
	m.Sequence++
	ev := &ModelEvent{Event: imported.Event, publishedAt: imported.PublishedAt, Sequence: m.Sequence}
	ev.ID, ev.Tenant = imported.ID, ep.Tenant
	d := &ModelDelivery{
		ImportedID: imported.ID, Event: ev, Endpoint: ep, Status: statusPending, Attempts: imported.Attempts,
		scheduleIndex: imported.Attempts, createdAt: imported.PublishedAt,
	}
	if d.setDue(imported.NextAttemptAt); !ep.Enabled {
		m.finishDelivery(d, "failed/disabled")
	}
	m.events, m.Deliveries = append(m.events, ev), append(m.Deliveries, d)
	m.Branches["delivery imported"]++
	return nil
}

// DeleteEndpoint models API.DeleteEndpoint.
func (m *Model) DeleteEndpoint(ep *ModelEndpoint) {
	delete(m.Endpoints, ep.ID)
	m.Deliveries = slices.DeleteFunc(m.Deliveries, func(d *ModelDelivery) bool { return d.Endpoint == ep })
}

func (m *Model) appendAudit(ep *ModelEndpoint, action string) {
	m.Audit, m.auditTimes = append(m.Audit, fmt.Sprint(m.Now, ep.ID, " webhook.", action, " ", ep.Streak)), append(m.auditTimes, m.Now)
	m.auditTenants = append(m.auditTenants, ep.Tenant)
}

// SetEnabled models API.Enable and API.Disable.
func (m *Model) SetEnabled(id string, enabled bool) error {
	switch ep := m.Endpoints[id]; {
	case ep == nil:
		return hookretry.ErrNotFound
	case enabled:
		ep.Streak, ep.warned, ep.failingSince = 0, false, time.Time{}
		if !ep.Enabled {
			ep.Enabled = true
			m.appendAudit(ep, "enabled manual")
		}
	case ep.Enabled:
		m.disableEndpoint(ep, "manual")
	}
	return nil
}

func (m *Model) disableEndpoint(ep *ModelEndpoint, cause string) {
	ep.Enabled = false
	m.appendAudit(ep, "disabled "+cause)
	for _, d := range m.Deliveries {
		if d.Endpoint == ep && d.Status == statusPending {
			m.finishDelivery(d, "failed/disabled")
			m.Branches["dropped"]++
		}
	}
}

func (m *Model) finishDelivery(d *ModelDelivery, status string) {
	*d = ModelDelivery{
		ID: d.ID, ImportedID: d.ImportedID, Event: d.Event, Endpoint: d.Endpoint, Status: status, Attempts: d.Attempts,
		LastAttemptAt: d.LastAttemptAt, LastStatusCode: d.LastStatusCode, finishedAt: m.Now,
	}
}

func (d *ModelDelivery) setDue(due time.Time) { d.Due, d.LatestDue = due, due }

func (m *Model) scheduleAttempt(d *ModelDelivery, minDelay time.Duration) {
	p := m.policies[d.Endpoint.Policy]
	wait := float64(p.Schedule[d.scheduleIndex])
	d.Due = m.Now.Add(max(time.Duration(wait*(1-p.Jitter)), minDelay))
	d.LatestDue = m.Now.Add(max(time.Duration(wait*(1+p.Jitter)), minDelay))
	if p.FullJitter {
		d.Due = m.Now.Add(minDelay)
	}
}

func (m *Model) createDelivery(ev *ModelEvent, ep *ModelEndpoint) *ModelDelivery {
	d := &ModelDelivery{Event: ev, Endpoint: ep, Status: statusPending, createdAt: m.Now}
	m.scheduleAttempt(d, 0)
	if delay := ev.DeliverAfter.Sub(m.Now); delay > 0 {
		d.createdAt, d.Due, d.LatestDue = ev.DeliverAfter, d.Due.Add(delay), d.LatestDue.Add(delay)
		m.Branches["delayed"]++
	}
	m.Deliveries = append(m.Deliveries, d)
	return d
}

// Publish models API.Publish.
func (m *Model) Publish(event hookretry.Event) (duplicate bool) { return m.appendEvent(event, nil) }

func (m *Model) appendEvent(event hookretry.Event, testEndpoint *ModelEndpoint) (duplicate bool) {
	if slices.ContainsFunc(m.events, func(ev *ModelEvent) bool { return ev.ID == event.ID && ev.Tenant == event.Tenant }) {
		m.Branches["duplicate"]++
		return true
	}
	m.Sequence++
	ev := &ModelEvent{Event: event, publishedAt: m.Now, Sequence: m.Sequence}
	m.events = append(m.events, ev)
	for _, id := range []string{"a", "b", "c"} {
		switch ep := m.Endpoints[id]; {
		case ep != nil && ep == testEndpoint:
			d := m.createDelivery(ev, ep)
			d.singleAttempt, d.Due, d.LatestDue = true, m.Now, m.Now
		case ep == nil || testEndpoint != nil || ep.Tenant != ev.Tenant:
		case ev.EndpointIDs != nil && !slices.Contains(ev.EndpointIDs, id):
		case ev.EndpointIDs == nil && ep.EventTypes != nil && !slices.Contains(ep.EventTypes, ev.Type):
		case ep.Enabled:
			m.createDelivery(ev, ep)
		default:
			ev.missed = append(ev.missed, ep)
		}
	}
	return false
}

func (m *Model) withEnabledEndpoint(id string, action func(*ModelEndpoint)) error {
	switch ep := m.Endpoints[id]; {
	case ep == nil:
		return hookretry.ErrNotFound
	case !ep.Enabled:
		return hookretry.ErrDisabled
	default:
		action(ep)
		return nil
	}
}

// SendTest models API.SendTest.
func (m *Model) SendTest(id string, ev hookretry.Event) error {
	ep := m.Endpoints[id]
	switch {
	case ep == nil:
		return hookretry.ErrNotFound
	case ep.Paused:
		return hookretry.ErrPaused
	}
	ev.Tenant = ep.Tenant
	m.appendEvent(ev, ep)
	return nil
}

// Redeliver models API.Redeliver.
func (m *Model) Redeliver(d *ModelDelivery) error {
	return m.withEnabledEndpoint(d.Endpoint.ID, func(*ModelEndpoint) {
		switch {
		case d.Status != statusPending:
			d.Status, d.singleAttempt = statusPending, true
		case !d.Due.After(m.Now):
			return
		case !d.singleAttempt && d.scheduledDue.IsZero():
			d.scheduledDue = d.Due
		}
		d.setDue(m.Now)
	})
}

// Recover models API.Recover.
func (m *Model) Recover(id string) error {
	return m.withEnabledEndpoint(id, func(ep *ModelEndpoint) {
		for _, d := range m.Deliveries {
			switch {
			case d.Endpoint != ep || d.Status[0] != 'f':
			case d.Status == statusCanceled:
				m.Branches["canceled and not recovered"]++
			default:
				if _ = m.Redeliver(d); d.Attempts == 0 && d.Event.DeliverAfter.After(m.Now) {
					d.setDue(d.Event.DeliverAfter)
				}
			}
		}
	})
}

// Backfill models API.Backfill.
func (m *Model) Backfill(id string) error {
	return m.withEnabledEndpoint(id, func(ep *ModelEndpoint) {
		for _, ev := range m.events {
			if i := slices.Index(ev.missed, ep); i >= 0 {
				ev.missed[i] = nil
				m.createDelivery(ev, ep)
				m.Branches["backfilled"]++
			}
		}
	})
}

// Tick attempts the due deliveries in order, and returns DescribeRequest of each request.
// getOutcome returns a status code, "timeout", "error", "local" or "panic".
func (m *Model) Tick(getOutcome func(endpoint, event string, attempt int) string) (sent []string) {
	for {
		var d *ModelDelivery
		for _, c := range m.Deliveries {
			if c.Status == statusPending && !c.Endpoint.Paused && !c.Due.After(m.Now) && (d == nil || c.Due.Before(d.Due) || (c.Due.Equal(d.Due) && c.Event.Sequence < d.Event.Sequence)) {
				d = c
			}
		}
		if d == nil {
			return sent
		}
		ep, secrets := d.Endpoint, []hookretry.Secret{d.Endpoint.Secret}
		if m.Now.Before(ep.OverlapEnd) {
			secrets = append(secrets, ep.OldSecret)
			m.Branches["two secrets"]++
		}
		sent = append(sent, DescribeRequest(cmp.Or(d.ImportedID, d.ID), d.Attempts+1, ep.URL, secrets))
		m.applyOutcome(d, getOutcome(ep.ID, d.Event.ID, d.Attempts+1))
	}
}

func (m *Model) applyOutcome(d *ModelDelivery, outcome string) {
	ep, p := d.Endpoint, m.policies[d.Endpoint.Policy]
	m.excludePauseFromAge(d)
	d.LastAttemptAt = m.Now
	d.LastStatusCode, _ = strconv.Atoi(outcome)
	if outcome == "local" || outcome == "panic" {
		d.setDue(m.Now.Add(min(time.Second<<min(d.interruptions, 20), 10*time.Minute)))
		d.interruptions++
		m.Branches["interrupted"]++
		return
	}
	d.Attempts, d.interruptions = d.Attempts+1, 0
	if outcome == "200" {
		ep.LastSuccessAt = m.Now
	} else {
		ep.LastFailureAt = m.Now
	}
	if !ep.Enabled {
		m.finishDelivery(d, map[bool]string{true: "succeeded/", false: "failed/exhausted"}[outcome == "200"])
		m.Branches["tested while disabled"]++
		return
	}
	if outcome == "200" {
		m.finishDelivery(d, "succeeded/")
		if ep.Streak, ep.failingSince = 0, (time.Time{}); ep.warned {
			ep.warned = false
			m.appendAudit(ep, "recovered success")
			m.Branches["recovered"]++
		}
		return
	}
	if ep.failingSince.IsZero() {
		ep.failingSince = m.Now
	}
	switch {
	case outcome == "410" && p.DisableOnGone:
		m.disableEndpoint(ep, "gone")
		m.Branches["disabled as gone"]++
	case d.singleAttempt:
		m.finishDelivery(d, "failed/exhausted")
		m.Branches["single attempt failed"]++
	case !d.scheduledDue.IsZero():
		d.setDue(d.scheduledDue)
		d.scheduledDue = time.Time{}
		m.Branches["extra attempt failed"]++
	default:
		m.applyScheduledFailure(d, p, outcome)
	}
}

func (m *Model) applyScheduledFailure(d *ModelDelivery, p hookretry.Policy, outcome string) {
	ep, retried := d.Endpoint, m.scheduleRetry(d, p, outcome)
	if !retried {
		m.finishDelivery(d, "failed/exhausted")
		m.Branches["exhausted"]++
	} else if p.StreakCountsAttempts {
		m.Branches["attempt lengthened the streak"]++
	}
	lengthened := !retried || p.StreakCountsAttempts
	if lengthened {
		m.incrementStreak(ep, p)
	}
	switch {
	case !ep.Enabled:
	case p.DisableAfterFailing > 0 && m.Now.Sub(ep.failingSince) >= p.DisableAfterFailing:
		m.disableEndpoint(ep, "failing_time")
		m.Branches["disabled by failing time"]++
	case lengthened && p.WarnAfter > 0 && ep.Streak >= p.WarnAfter && !ep.warned:
		ep.warned = true
		m.appendAudit(ep, "failing streak")
		m.Branches["warned"]++
	}
}

// scheduleRetry reports whether the policy allows a retry of d, and sets its due time if so.
func (m *Model) scheduleRetry(d *ModelDelivery, p hookretry.Policy, outcome string) bool {
	if d.scheduleIndex++; d.scheduleIndex >= len(p.Schedule) {
		return false
	}
	statusCode, _ := strconv.Atoi(outcome)
	if matches := func(r hookretry.StatusRange) bool { return statusCode >= r.Min && statusCode <= r.Max }; slices.ContainsFunc(p.RetryOn, matches) {
		m.Branches["exception retried"]++
	} else if slices.ContainsFunc(p.NoRetryOn, matches) {
		m.Branches["status not retried"]++
		return false
	}
	if m.scheduleAttempt(d, time.Millisecond); outcome == "429" && p.MaxRetryAfter > 0 {
		m.scheduleAttempt(d, min(30*time.Minute, p.MaxRetryAfter))
		m.Branches["retry-after"]++
	}
	if p.MaxAge > 0 && d.Due.After(d.createdAt.Add(p.MaxAge)) {
		m.Branches["past MaxAge"]++
		return false
	}
	return true
}

func (m *Model) incrementStreak(ep *ModelEndpoint, p hookretry.Policy) {
	if ep.Streak++; p.DisableAfter > 0 && ep.Streak >= p.DisableAfter {
		if m.Now.Sub(ep.failingSince) >= p.MinFailingTime {
			m.disableEndpoint(ep, "streak")
			m.Branches["disabled by streak"]++
			return
		}
		m.Branches["below MinFailingTime"]++
	}
}
