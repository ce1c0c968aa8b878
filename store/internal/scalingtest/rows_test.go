package scalingtest

import (
	"fmt"
	"time"

	"github.com/hookretry/hookretry/store"
)

// deliveryState is how a delivery is stored. A stale one needs an endpoint whose epoch is above 0.
type deliveryState string

const (
	pending   deliveryState = "pending"
	stale     deliveryState = "stale"
	succeeded deliveryState = "succeeded"
	failed    deliveryState = "failed"
)

var deliveryStates = []deliveryState{pending, stale, succeeded, failed}

// interval is the integers from first to last, inclusive. They number events and endpoints.
type interval struct{ first, last int }

func (r interval) buildTable(alias string) string {
	return fmt.Sprintf("(WITH RECURSIVE numbers (i) AS (SELECT %d UNION ALL SELECT i + 1 FROM numbers WHERE i < %d) SELECT i FROM numbers) %s", r.first, r.last, alias)
}

// newKey is the Go equivalent of database.keyFormat.
func newKey(number int) store.Key { return store.NewKey(time.UnixMicro(6<<48), uint64(number)) }

func (db database) formatKey() string { return fmt.Sprintf(db.keyFormat, "ev.i") }

func (db database) formatZeros(byteCount int) string {
	return fmt.Sprintf(db.zerosFormat, fmt.Sprint(byteCount))
}

func (db database) insertEndpoints(tenant string, keys interval, epoch int) {
	db.exec(fmt.Sprintf(`INSERT INTO @endpoints (endpoint_key, id, tenant, created_at, policy, settings, disabled, paused, responsive, epoch, streak, in_flight, dispatch_state)
		SELECT e.i, 'endpoint' || e.i, '%s', 0, '', '{}', false, false, false, %d, 0, 0, %s FROM %s`, tenant, epoch, db.formatZeros(0), keys.buildTable("e")))
}

func (db database) insertEvents(tenant string, events interval, bodyBytes int) {
	db.exec(fmt.Sprintf(`INSERT INTO @events (event_key, seq, tenant, id, id_generated, type, attributes, missed_endpoint_keys, body)
		SELECT %s, ev.i, '%s', 'event' || ev.i, false, 'type', '', %s, %s FROM %s`, db.formatKey(), tenant, db.formatZeros(0), db.formatZeros(bodyBytes), events.buildTable("ev")))
}

// insertDeliveries adds one for each pair of an event and an endpoint. A finished one has its final attempt.
func (db database) insertDeliveries(events, endpoints interval, state deliveryState, responseBytes int) {
	const columns = "event_key, endpoint_key, seq, body_bytes, attempt_count, last_attempt_at, last_status_code, imported_id, retry_state, epoch"
	values := db.formatKey() + ", e.i, ev.i, 0, 1, 1, 200, 'imported' || ev.i, " + db.formatZeros(0)
	source := events.buildTable("ev") + " CROSS JOIN " + endpoints.buildTable("e")
	if epoch, queued := map[deliveryState]int{stale: 0, pending: 1}[state]; queued {
		db.exec(fmt.Sprintf("INSERT INTO @queue (%s, due_at) SELECT %s, %d, ev.i FROM %s", columns, values, epoch, source))
		return
	}
	db.exec(fmt.Sprintf(`INSERT INTO @history (%s, status, reason, attempt_seq, attempt_number, duration_ns, kind, error, attributes, response)
		SELECT %s, 0, %d, '', 2, 2, 0, '', '', '', %s FROM %s`, columns, values, map[deliveryState]int{succeeded: 1, failed: 2}[state], db.formatZeros(responseBytes), source))
}

func (db database) insertAttempts(events, endpoints interval, responseBytes int) {
	db.exec(fmt.Sprintf(`INSERT INTO @attempts (event_key, endpoint_key, seq, number, started_at, duration_ns, status_code, kind, error, response, attributes, late)
		SELECT %s, e.i, 1, 1, 1, 0, 500, '', '', %s, '', false FROM %s CROSS JOIN %s`, db.formatKey(), db.formatZeros(responseBytes), events.buildTable("ev"), endpoints.buildTable("e")))
}

func (db database) insertAudit(tenant string, keys interval) {
	db.exec(fmt.Sprintf(`INSERT INTO @audit (audit_key, tenant, endpoint_id, action, cause, streak, hook_attempt_count)
		SELECT %s, '%s', '%[2]s', '', '', 0, 0 FROM %s`, db.formatKey(), tenant, keys.buildTable("ev")))
}
