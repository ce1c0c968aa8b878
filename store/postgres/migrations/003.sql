-- Apply this in one transaction. It only adds, so a running engine of release 0.2.0 goes on working.
-- Other transactions queue behind a lock request, so each wait is short: after SQLSTATE 55P03, apply it again.
-- The first mode blocks no reader or writer, and a wait of deadlock_timeout for it cancels an autovacuum.
SET LOCAL lock_timeout = '5s';
LOCK TABLE @endpoints, @history IN SHARE UPDATE EXCLUSIVE MODE;
SET LOCAL lock_timeout = '200ms';
LOCK TABLE @endpoints IN ACCESS EXCLUSIVE MODE;
SET LOCAL lock_timeout = '50ms';
LOCK TABLE @history IN ACCESS EXCLUSIVE MODE;

-- NULL in a row that an earlier release wrote.
ALTER TABLE @history ADD finished_at bigint;

-- Whether it is enabled, and has failed since its last success. An earlier release does not maintain it.
ALTER TABLE @endpoints ADD failing boolean;
CREATE INDEX hookretry_endpoints_failing ON @endpoints (endpoint_key) WHERE failing;
CREATE INDEX hookretry_endpoints_failing_by_tenant ON @endpoints (tenant, endpoint_key) WHERE failing;
CREATE INDEX hookretry_endpoints_paused ON @endpoints (endpoint_key) WHERE paused;
-- dispatch_state has a version byte, a varint of one or two bytes, and then FailingSince, which is 0 if unset.
UPDATE @endpoints SET failing = true WHERE NOT disabled AND id IS NOT NULL
    AND CASE WHEN length(dispatch_state) > 3 THEN get_byte(dispatch_state, 2 + get_byte(dispatch_state, 1) / 128) <> 0 END;

-- The changes that neither the audit log nor the attempt log shows.
CREATE TABLE @journal (
    endpoint_key bigint NOT NULL,      -- with event_key, the delivery; both are zero in an entry about the endpoint
    event_key    bytea NOT NULL,
    journal_key  bytea PRIMARY KEY,
    tenant       text COLLATE "C" NOT NULL,
    endpoint_id  text COLLATE "C" NOT NULL,
    action       text NOT NULL,
    detail       text NOT NULL
);
CREATE INDEX hookretry_journal_by_tenant ON @journal (tenant, journal_key);
ALTER TABLE @journal ALTER tenant SET (n_distinct = -0.1);

-- The periods in which no engine may send. resumed_at is NULL in one that has not ended.
CREATE TABLE @sending_pauses (paused_at bigint PRIMARY KEY, resumed_at bigint);

-- For operators. The engine does not read it. A delivery's id is its two keys in base 32.
CREATE OR REPLACE VIEW @delivery_status AS
SELECT ev.id AS event_id, e.id AS endpoint_id, ev.tenant,
    CASE WHEN d.status = 1 THEN 'succeeded' WHEN d.status = 2 OR d.epoch < e.epoch THEN 'failed' ELSE 'pending' END AS status,
    CASE WHEN d.status = 0 AND d.epoch < e.epoch THEN 'disabled' ELSE d.reason END AS reason,
    d.attempt_count,
    CASE WHEN d.epoch >= e.epoch THEN to_timestamp(d.due_at / 1e6) END AS due_at,
    to_timestamp(d.last_attempt_at / 1e6) AS last_attempt_at,
    d.last_status_code,
    (SELECT 'dlv_' || string_agg(substr('0123456789abcdefghjkmnpqrstvwxyz', substring(k.bits FROM 5 * i + 1 FOR 5)::bit(5)::integer + 1, 1), '' ORDER BY i)
        FROM (SELECT ('x' || encode(d.event_key || int8send(d.endpoint_key), 'hex'))::bit(195) AS bits OFFSET 0) k, generate_series(0, 38) i) AS delivery_id,
    to_timestamp(d.finished_at / 1e6) AS finished_at
FROM (
    SELECT event_key, endpoint_key, epoch, 0 AS status, ''::text AS reason, attempt_count, due_at, last_attempt_at, last_status_code,
        NULL::bigint AS finished_at FROM @queue
    UNION ALL
    SELECT event_key, endpoint_key, epoch, status, reason, attempt_count, NULL::bigint, last_attempt_at, last_status_code, finished_at FROM @history
) d JOIN @events ev USING (event_key) JOIN @endpoints e USING (endpoint_key)
WHERE e.id IS NOT NULL;

SET LOCAL lock_timeout TO DEFAULT;
