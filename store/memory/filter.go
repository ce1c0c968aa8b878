package memory

import "github.com/hookretry/hookretry/store"

// columns are the values of a record that a listing can filter by.
type columns struct {
	tenant, eventType string
	id                string // a delivery's ImportedID, or an audit entry's EndpointID
	endpoint          store.EndpointKey
	status            store.Status
	disabled, deleted bool // of the endpoint
}

// columnSet is the set of columns that a filter compares.
type columnSet struct{ tenant, eventType, id, endpoint, status, disabled, deleted bool }

// selectColumns returns values with zero in each column that is not in set.
func (set columnSet) selectColumns(values columns) columns {
	return columns{
		tenant:    keepIf(set.tenant, values.tenant),
		eventType: keepIf(set.eventType, values.eventType),
		id:        keepIf(set.id, values.id),
		endpoint:  keepIf(set.endpoint, values.endpoint),
		status:    keepIf(set.status, values.status),
		disabled:  keepIf(set.disabled, values.disabled),
		deleted:   keepIf(set.deleted, values.deleted),
	}
}

func keepIf[T any](condition bool, value T) T {
	if condition {
		return value
	}
	var zero T
	return zero
}

// filter matches the records whose compared columns equal values.
type filter struct {
	compared columnSet
	values   columns
}

// newFilter compares tenant unless it is nil, and each string or key of values that is not zero.
func newFilter(tenant *string, values columns) filter {
	if tenant != nil {
		values.tenant = *tenant
	}
	compared := columnSet{
		tenant:    tenant != nil,
		eventType: values.eventType != "",
		id:        values.id != "",
		endpoint:  values.endpoint != 0,
		status:    values.status != "",
	}
	return filter{compared, values}
}

func (f filter) withDisabled(disabled bool) filter {
	f.compared.disabled = true
	f.values.disabled = disabled
	return f
}

func (f filter) withDeleted(deleted bool) filter {
	f.compared.deleted = true
	f.values.deleted = deleted
	return f
}

func (f filter) matchesColumns(values columns) bool {
	return f.compared.selectColumns(values) == f.values
}
