-- Apply this in one transaction. Every statement of schema version 1 that writes names a table or a
-- column that is renamed here, so an engine of that version fails and changes nothing.
LOCK TABLE @endpoints, @subscriptions, @events, @wakes, @deliveries, @attempts, @audit IN ACCESS EXCLUSIVE MODE;

ALTER TABLE @endpoints RENAME key TO endpoint_key;
ALTER TABLE @endpoints RENAME created TO created_at;
ALTER TABLE @endpoints RENAME traffic TO dispatch_state;
ALTER TABLE @endpoints ADD paused boolean NOT NULL DEFAULT false, ADD responsive boolean NOT NULL DEFAULT false;
ALTER SEQUENCE @endpoints_key_seq RENAME TO hookretry_endpoint_key_seq;
ALTER INDEX @endpoints_off RENAME TO hookretry_endpoints_disabled;
ALTER INDEX @endpoints_ever_off RENAME TO hookretry_endpoints_nonzero_epoch;
-- A packed column starts with the version of its layout.
UPDATE @endpoints SET dispatch_state = decode('01', 'hex') || dispatch_state;

-- version changes whenever the tenant's subscribers do. A tenant with no row has version 0.
CREATE TABLE @tenants (version bigint NOT NULL, tenant text COLLATE "C" PRIMARY KEY) WITH (fillfactor = 70);
INSERT INTO @tenants (version, tenant) SELECT (random() * 4e18)::bigint | 1, tenant FROM @endpoints GROUP BY tenant;

ALTER TABLE @subscriptions RENAME endpoint TO endpoint_key;

ALTER TABLE @wakes RENAME TO hookretry_endpoint_wakeups;
ALTER TABLE @endpoint_wakeups RENAME endpoint TO endpoint_key;
ALTER TABLE @endpoint_wakeups RENAME at TO wake_at;
ALTER INDEX @wakes_by_time RENAME TO hookretry_endpoint_wakeups_by_time;
ALTER INDEX @wakes_by_endpoint RENAME TO hookretry_endpoint_wakeups_by_endpoint;

-- Each value of the sequence reserves 2^20 values of seq.
ALTER SEQUENCE @appends RENAME TO hookretry_event_seq;

-- A generated id encodes event_key, so it needs no index entry.
ALTER TABLE @events RENAME key TO event_key;
ALTER TABLE @events RENAME missed TO missed_endpoint_keys;
ALTER TABLE @events ADD id_generated boolean NOT NULL DEFAULT false, ADD attributes text NOT NULL DEFAULT '',
    DROP CONSTRAINT hookretry_events_id_tenant_key;
CREATE UNIQUE INDEX hookretry_events_by_id ON @events (id, tenant) WHERE NOT id_generated;

-- The attempts that are not in a row of the history.
ALTER TABLE @attempts RENAME event TO event_key;
ALTER TABLE @attempts RENAME endpoint TO endpoint_key;
ALTER TABLE @attempts RENAME start TO started_at;
ALTER TABLE @attempts RENAME duration TO duration_ns;
ALTER TABLE @attempts ADD attributes text NOT NULL DEFAULT '';

ALTER TABLE @audit RENAME key TO audit_key;
ALTER TABLE @audit RENAME notice_due TO hook_due_at;
ALTER TABLE @audit RENAME notice_tries TO hook_attempt_count;
ALTER INDEX @notices RENAME TO hookretry_audit_by_hook_due_at;

-- The table below takes the name of this index.
DROP INDEX @queue;

-- Pending deliveries.
CREATE TABLE @queue (
    endpoint_key     bigint NOT NULL,
    seq              bigint NOT NULL,
    epoch            bigint NOT NULL,  -- the delivery is stale once this is below its endpoint's
    due_at           bigint NOT NULL,
    last_attempt_at  bigint,
    last_status_code bigint NOT NULL,
    body_bytes       integer NOT NULL,
    attempt_count    integer NOT NULL,
    event_key        bytea NOT NULL,
    imported_id      text COLLATE "C",
    retry_state      bytea NOT NULL    -- its position in the schedule, packed
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- Finished deliveries. The columns from attempt_seq to duration_ns and from kind on are the final
-- attempt, and are NULL if the row holds none.
CREATE TABLE @history (
    endpoint_key     bigint NOT NULL,
    seq              bigint NOT NULL,
    epoch            bigint NOT NULL,
    last_attempt_at  bigint,
    last_status_code bigint NOT NULL,
    attempt_seq      bigint,
    attempt_number   bigint,
    duration_ns      bigint,
    body_bytes       integer NOT NULL,
    attempt_count    integer NOT NULL,
    status           integer NOT NULL, -- 1 succeeded, 2 failed
    event_key        bytea NOT NULL,
    reason           text NOT NULL,
    imported_id      text COLLATE "C",
    retry_state      bytea NOT NULL,
    kind             text,
    error            text,
    response         bytea,
    attributes text
);

-- progress is zigzag varints: the reason in one byte, the attempt count in up to five, and then the
-- fields of retry_state.
WITH sized AS (
    SELECT *, CASE WHEN get_byte(progress, 1) < 128 THEN 1 WHEN get_byte(progress, 2) < 128 THEN 2
        WHEN get_byte(progress, 3) < 128 THEN 3 WHEN get_byte(progress, 4) < 128 THEN 4 ELSE 5 END AS count_bytes
    FROM @deliveries
), last_attempts AS (
    SELECT DISTINCT ON (event_key, endpoint_key) event_key, endpoint_key, started_at, status_code
    FROM @attempts WHERE NOT late ORDER BY event_key DESC, endpoint_key DESC, seq DESC
), decoded AS (
    SELECT d.endpoint, d.seq, d.epoch, d.due, d.size, d.status, d.event, a.started_at, coalesce(a.status_code, 0) AS status_code,
        (ARRAY['', 'exhausted', 'disabled', 'interrupted'])[get_byte(progress, 0) / 2 + 1] AS reason,
        CASE WHEN count_bytes = 1 THEN get_byte(progress, 1) / 2
            ELSE (SELECT sum((get_byte(progress, i) & 127)::bigint << (7 * (i - 1)))::bigint / 2 FROM generate_series(1, count_bytes) i)
        END AS attempt_count,
        CASE WHEN length(btrim(substr(progress, count_bytes + 2), decode('00', 'hex'))) = 0 THEN ''::bytea
            ELSE decode('01', 'hex') || substr(progress, count_bytes + 2)
        END AS retry_state
    FROM sized d LEFT JOIN last_attempts a ON a.event_key = d.event AND a.endpoint_key = d.endpoint
), pending AS (
    INSERT INTO @queue (endpoint_key, seq, epoch, due_at, last_attempt_at, last_status_code, body_bytes, attempt_count, event_key, retry_state)
    SELECT endpoint, seq, epoch, due, started_at, status_code, size, attempt_count, event, retry_state FROM decoded WHERE status = 0
)
INSERT INTO @history (endpoint_key, seq, epoch, last_attempt_at, last_status_code, body_bytes, attempt_count, status, event_key, reason, retry_state)
SELECT endpoint, seq, epoch, started_at, status_code, size, attempt_count, status, event, reason, retry_state FROM decoded WHERE status <> 0;

DROP TABLE @deliveries;

ALTER TABLE @queue ADD PRIMARY KEY (event_key, endpoint_key);
CREATE INDEX hookretry_queue_by_due_at ON @queue (endpoint_key, epoch, due_at, seq);
CREATE INDEX hookretry_queue_by_imported_id ON @queue (imported_id) WHERE imported_id IS NOT NULL;

ALTER TABLE @history ADD PRIMARY KEY (status, event_key, endpoint_key);
CREATE INDEX hookretry_history_by_endpoint ON @history (endpoint_key, status, event_key);
CREATE INDEX hookretry_history_by_imported_id ON @history (imported_id) WHERE imported_id IS NOT NULL;

-- Where one endpoint has nearly all rows, sampling finds no other, and the planner would not use the
-- index for a small one.
ALTER TABLE @queue ALTER endpoint_key SET (n_distinct = -0.1);
ALTER TABLE @history ALTER endpoint_key SET (n_distinct = -0.1);

-- For operators. The engine does not read it.
CREATE VIEW @delivery_status AS
SELECT ev.id AS event_id, e.id AS endpoint_id, ev.tenant,
    CASE WHEN d.status = 1 THEN 'succeeded' WHEN d.status = 2 OR d.epoch < e.epoch THEN 'failed' ELSE 'pending' END AS status,
    CASE WHEN d.status = 0 AND d.epoch < e.epoch THEN 'disabled' ELSE d.reason END AS reason,
    d.attempt_count,
    CASE WHEN d.epoch >= e.epoch THEN to_timestamp(d.due_at / 1e6) END AS due_at,
    to_timestamp(d.last_attempt_at / 1e6) AS last_attempt_at,
    d.last_status_code
FROM (
    SELECT event_key, endpoint_key, epoch, 0 AS status, ''::text AS reason, attempt_count, due_at, last_attempt_at, last_status_code FROM @queue
    UNION ALL
    SELECT event_key, endpoint_key, epoch, status, reason, attempt_count, NULL::bigint, last_attempt_at, last_status_code FROM @history
) d JOIN @events ev USING (event_key) JOIN @endpoints e USING (endpoint_key)
WHERE e.id IS NOT NULL;
