-- Run this in one transaction. It only adds, so a running engine of release 0.2.0 goes on working.

-- NULL in a row that an earlier release wrote.
ALTER TABLE @history ADD COLUMN finished_at INTEGER;

-- Whether it is enabled, and has failed since its last success. An earlier release does not maintain it.
ALTER TABLE @endpoints ADD COLUMN failing INTEGER;
-- dispatch_state has a version byte, a varint of one or two bytes, and then FailingSince, which is 0 if unset.
UPDATE @endpoints SET failing = 1 WHERE NOT disabled AND id IS NOT NULL
    AND substr(dispatch_state, 3 + (substr(dispatch_state, 2, 1) >= x'80'), 1) > x'00';
CREATE INDEX hookretry_endpoints_failing ON @endpoints (endpoint_key) WHERE failing;
CREATE INDEX hookretry_endpoints_failing_by_tenant ON @endpoints (tenant, endpoint_key) WHERE failing;
CREATE INDEX hookretry_endpoints_paused ON @endpoints (endpoint_key) WHERE paused;

-- The changes that neither the audit log nor the attempt log shows.
CREATE TABLE @journal (
    journal_key  BLOB PRIMARY KEY,
    tenant       TEXT NOT NULL,
    endpoint_id  TEXT NOT NULL,
    event_key    BLOB NOT NULL,    -- with endpoint_key, the delivery; both are zero in an entry about the endpoint
    endpoint_key INTEGER NOT NULL,
    action       TEXT NOT NULL,
    detail       TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX hookretry_journal_by_tenant ON @journal (tenant, journal_key);

-- The periods in which no engine may send. resumed_at is NULL in one that has not ended.
CREATE TABLE @sending_pauses (paused_at INTEGER PRIMARY KEY, resumed_at INTEGER);

-- For operators. The engine does not use it. Times are in UTC. A delivery's id is its two keys in base 32,
-- where the five bits from each offset lie within two hexadecimal digits.
DROP VIEW IF EXISTS @delivery_status;
CREATE VIEW @delivery_status AS
SELECT ev.id AS event_id, e.id AS endpoint_id, ev.tenant,
    CASE WHEN d.status = 1 THEN 'succeeded' WHEN d.status = 2 OR d.epoch < e.epoch THEN 'failed' ELSE 'pending' END AS status,
    CASE WHEN d.status = 0 AND d.epoch < e.epoch THEN 'disabled' ELSE d.reason END AS reason,
    d.attempt_count,
    CASE WHEN d.epoch >= e.epoch THEN strftime('%Y-%m-%d %H:%M:%f', d.due_at / 1e6, 'unixepoch') END AS due_at,
    strftime('%Y-%m-%d %H:%M:%f', d.last_attempt_at / 1e6, 'unixepoch') AS last_attempt_at,
    d.last_status_code,
    (WITH RECURSIVE encoded (digits, bit_offset, id) AS (
        SELECT hex(d.event_key) || printf('%016X', d.endpoint_key) || '0', 0, 'dlv_'
        UNION ALL
        SELECT digits, bit_offset + 5, id || substr('0123456789abcdefghjkmnpqrstvwxyz', 1 + (31 & (
            (16 * instr('123456789ABCDEF', substr(digits, bit_offset / 4 + 1, 1)) + instr('123456789ABCDEF', substr(digits, bit_offset / 4 + 2, 1)))
            >> (3 - bit_offset % 4))), 1)
        FROM encoded WHERE bit_offset < 195
    ) SELECT id FROM encoded WHERE bit_offset = 195) AS delivery_id,
    strftime('%Y-%m-%d %H:%M:%f', d.finished_at / 1e6, 'unixepoch') AS finished_at
FROM (
    SELECT event_key, endpoint_key, epoch, 0 AS status, '' AS reason, attempt_count, due_at, last_attempt_at, last_status_code,
        NULL AS finished_at FROM @queue
    UNION ALL
    SELECT event_key, endpoint_key, epoch, status, reason, attempt_count, NULL, last_attempt_at, last_status_code, finished_at
    FROM @history WHERE status IN (1, 2)
) d JOIN @events ev USING (event_key) JOIN @endpoints e USING (endpoint_key)
WHERE e.id IS NOT NULL;
