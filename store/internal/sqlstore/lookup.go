package sqlstore

import (
	"github.com/hookretry/hookretry/internal/ids"
)

// EncodeGeneratedKey returns the event_key under which an event with the generated id is stored. For
// any other id it returns an empty value, which matches no key.
func EncodeGeneratedKey(id string) []byte {
	if key, ok := ids.ParseGeneratedEventID(id); ok {
		return key[:]
	}
	return []byte{}
}

// BuildEventByName returns a query for columns of the event, as ev, that has a name. The other
// parameters are SQL expressions, and the value of generatedKey is EncodeGeneratedKey of the id.
func BuildEventByName(columns, tenant, id, generatedKey string) string {
	return buildEventsByID(columns, "", id, generatedKey, func(column string) string { return " AND " + column + " = " + tenant })
}

func buildEventsByID(columns, idIndexHint, id, generatedKey string, filterTenant func(column string) string) string {
	return "SELECT " + columns + " FROM @events ev" + idIndexHint + " WHERE ev.id = " + id + " AND NOT ev.id_generated" + filterTenant("ev.tenant") +
		" UNION ALL SELECT " + columns + " FROM @events ev WHERE ev.event_key = " + generatedKey + " AND ev.id_generated" + filterTenant(disableIndex("ev.tenant"))
}

// BuildEventDeliveries returns a query for DeliveryColumns and LoggedColumns of an event's deliveries
// to live endpoints. eventKey is an SQL expression.
func BuildEventDeliveries(eventKey string) string {
	return "SELECT " + DeliveryColumns + LoggedColumns + " FROM (SELECT " + QueueAsDelivery + " FROM @queue d WHERE d.event_key = " + eventKey +
		" UNION ALL SELECT " + HistoryAsDelivery + " FROM @history d WHERE d.status = 1 AND d.event_key = " + eventKey +
		" UNION ALL SELECT " + HistoryAsDelivery + " FROM @history d WHERE d.status = 2 AND d.event_key = " + eventKey +
		") d CROSS JOIN @events ev CROSS JOIN @endpoints e WHERE ev.event_key = " + eventKey + " AND e.endpoint_key = d.endpoint_key + 0 AND e.id IS NOT NULL"
}
