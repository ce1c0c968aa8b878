-- Run this in one transaction. Every table has a new name or new column names, so that each write of
-- a program that still expects version 1 fails.

-- The "||" operator is the only way to join blobs before SQLite 3.41. In a UTF-16 database it cuts its
-- result to an even length, so each use below pads the blob and then trims the padding.

CREATE TABLE @new_endpoints (
    endpoint_key   INTEGER PRIMARY KEY AUTOINCREMENT,
    id             TEXT,             -- NULL once deleted
    tenant         TEXT NOT NULL,
    responsive     INTEGER NOT NULL,
    disabled       INTEGER NOT NULL,
    paused         INTEGER NOT NULL,
    epoch          INTEGER NOT NULL,
    streak         INTEGER NOT NULL,
    in_flight      INTEGER NOT NULL,
    created_at     INTEGER NOT NULL,
    policy         TEXT NOT NULL,
    settings       TEXT NOT NULL,    -- JSON
    dispatch_state BLOB NOT NULL     -- packed
);
INSERT INTO @new_endpoints
SELECT key, id, tenant, 0, disabled, 0, epoch, streak, in_flight, created, policy, settings,
    substr(CAST(x'01' || (traffic || x'0000') AS BLOB), 1, length(traffic) + 1)
FROM @endpoints;
DROP TABLE @endpoints;
ALTER TABLE @new_endpoints RENAME TO @endpoints;
CREATE UNIQUE INDEX hookretry_endpoints_by_id ON @endpoints (id);
CREATE INDEX hookretry_endpoints_by_tenant ON @endpoints (tenant, endpoint_key);
CREATE INDEX hookretry_endpoints_disabled ON @endpoints (endpoint_key) WHERE disabled;
CREATE INDEX hookretry_endpoints_nonzero_epoch ON @endpoints (epoch) WHERE epoch > 0;

-- The version changes with the tenant's subscribers. A tenant with no row has version 0.
CREATE TABLE @tenants (tenant TEXT PRIMARY KEY, version INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO @tenants SELECT tenant, (random() & 9223372036854775807) | 1 FROM @endpoints GROUP BY tenant;

ALTER TABLE @subscriptions RENAME COLUMN endpoint TO endpoint_key;

-- When the engine should next lock each endpoint.
CREATE TABLE @endpoint_wakeups (endpoint_key INTEGER PRIMARY KEY, wake_at INTEGER NOT NULL);
INSERT INTO @endpoint_wakeups SELECT endpoint, at FROM @wakes;
DROP TABLE @wakes;
CREATE INDEX hookretry_endpoint_wakeups_by_time ON @endpoint_wakeups (wake_at);

-- Pending deliveries. An index of version 1 has the name of this table.
DROP INDEX hookretry_queue;
CREATE TABLE @queue (
    event_key        BLOB NOT NULL,
    endpoint_key     INTEGER NOT NULL,
    seq              INTEGER NOT NULL,
    epoch            INTEGER NOT NULL, -- the delivery is stale once this is below its endpoint's
    due_at           INTEGER NOT NULL,
    body_bytes       INTEGER NOT NULL,
    attempt_count    INTEGER NOT NULL DEFAULT 0,
    last_attempt_at  INTEGER,
    last_status_code INTEGER NOT NULL DEFAULT 0,
    imported_id      TEXT,
    retry_state      BLOB NOT NULL DEFAULT x'', -- packed
    PRIMARY KEY (event_key, endpoint_key)
) WITHOUT ROWID;

-- Finished deliveries, each with its final attempt unless attempt_seq is NULL.
CREATE TABLE @history (
    status           INTEGER NOT NULL, -- 1 succeeded, 2 failed
    event_key        BLOB NOT NULL,
    endpoint_key     INTEGER NOT NULL,
    reason           TEXT NOT NULL DEFAULT '',
    seq              INTEGER NOT NULL,
    epoch            INTEGER NOT NULL,
    body_bytes       INTEGER NOT NULL,
    attempt_count    INTEGER NOT NULL,
    last_attempt_at  INTEGER,
    last_status_code INTEGER NOT NULL,
    imported_id      TEXT,
    retry_state      BLOB NOT NULL DEFAULT x'',
    attempt_seq      INTEGER,
    attempt_number   INTEGER NOT NULL DEFAULT 0,
    duration_ns      INTEGER NOT NULL DEFAULT 0,
    kind             TEXT NOT NULL DEFAULT '',
    error            TEXT NOT NULL DEFAULT '',
    response         BLOB NOT NULL DEFAULT x'',
    attributes TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (status, event_key, endpoint_key)
) WITHOUT ROWID;

-- Each distinct value of the column progress is decoded once. It is a list of zigzag varints: the
-- reason in one byte, the attempt count, and then the fields of retry_state.
CREATE TABLE @progress (progress BLOB PRIMARY KEY, reason TEXT, attempt_count INTEGER, retry_state BLOB) WITHOUT ROWID;
WITH RECURSIVE
    bytes (value, digits) AS (SELECT 0, '00' UNION ALL SELECT value + 1, printf('%02X', value + 1) FROM bytes WHERE value < 255),
    varints (progress, next_index, zigzag, continues) AS (
        SELECT progress, 2, 0, 1 FROM (SELECT DISTINCT progress FROM @deliveries)
        UNION ALL
        SELECT progress, next_index + 1, zigzag | ((value & 127) << (7 * (next_index - 2))), value >= 128
        FROM varints JOIN bytes ON digits = hex(substr(progress, next_index, 1)) WHERE continues
    ),
    decoded AS (SELECT progress, zigzag, substr(progress, next_index) AS rest FROM varints WHERE NOT continues)
INSERT INTO @progress
SELECT progress,
    CASE substr(progress, 1, 1) WHEN x'00' THEN '' WHEN x'02' THEN 'exhausted' WHEN x'04' THEN 'disabled' WHEN x'06' THEN 'interrupted' END,
    zigzag >> 1,
    CASE WHEN trim(hex(rest), '0') = '' THEN x'' ELSE substr(CAST(x'01' || (rest || x'0000') AS BLOB), 1, length(rest) + 1) END
FROM decoded;

-- A corrupt value of progress has no match in the left join, and violates a NOT NULL constraint.
CREATE VIEW @old_deliveries AS
SELECT d.*, p.reason, p.attempt_count, p.retry_state, a.start AS last_attempt_at, coalesce(a.status_code, 0) AS last_status_code
FROM @deliveries d
LEFT JOIN @progress p ON p.progress = d.progress
LEFT JOIN @attempts a ON a.event = d.event AND a.endpoint = d.endpoint AND a.seq =
    (SELECT seq FROM @attempts WHERE event = d.event AND endpoint = d.endpoint AND NOT late ORDER BY seq DESC LIMIT 1);

INSERT INTO @queue (event_key, endpoint_key, seq, epoch, due_at, body_bytes, attempt_count, last_attempt_at, last_status_code, retry_state)
SELECT event, endpoint, seq, epoch, coalesce(due, -62135596800000000), size, attempt_count, last_attempt_at, last_status_code, retry_state
FROM @old_deliveries WHERE status = 0;
INSERT INTO @history (status, event_key, endpoint_key, reason, seq, epoch, body_bytes, attempt_count, last_attempt_at, last_status_code, retry_state)
SELECT status, event, endpoint, reason, seq, epoch, size, attempt_count, last_attempt_at, last_status_code, retry_state
FROM @old_deliveries WHERE status <> 0;
DROP VIEW @old_deliveries;
DROP TABLE @progress;
DROP TABLE @deliveries;

CREATE INDEX hookretry_queue_by_due ON @queue (endpoint_key, epoch, due_at, seq);
CREATE INDEX hookretry_queue_by_imported_id ON @queue (imported_id) WHERE imported_id IS NOT NULL;
CREATE INDEX hookretry_history_by_endpoint ON @history (endpoint_key, status, event_key);
CREATE INDEX hookretry_history_by_imported_id ON @history (imported_id) WHERE imported_id IS NOT NULL;

CREATE TABLE @new_events (
    seq                  INTEGER PRIMARY KEY,
    event_key            BLOB NOT NULL,
    tenant               TEXT NOT NULL,
    id                   TEXT NOT NULL,
    id_generated         INTEGER NOT NULL, -- id is the text form of event_key, and needs no index
    type                 TEXT NOT NULL,
    attributes           TEXT NOT NULL,
    missed_endpoint_keys BLOB NOT NULL,    -- the subscribers that were disabled, packed
    body                 BLOB NOT NULL
);
INSERT INTO @new_events SELECT seq, key, tenant, id, 0, type, '', missed, body FROM @events;
DROP TABLE @events;
ALTER TABLE @new_events RENAME TO @events;
CREATE UNIQUE INDEX hookretry_events_by_key ON @events (event_key);
CREATE UNIQUE INDEX hookretry_events_by_id ON @events (id, tenant) WHERE NOT id_generated;
CREATE INDEX hookretry_events_by_tenant ON @events (tenant, event_key);

-- The attempts that are not in a row of @history.
ALTER TABLE @attempts RENAME COLUMN event TO event_key;
ALTER TABLE @attempts RENAME COLUMN endpoint TO endpoint_key;
ALTER TABLE @attempts RENAME COLUMN start TO started_at;
ALTER TABLE @attempts RENAME COLUMN duration TO duration_ns;
ALTER TABLE @attempts ADD COLUMN attributes TEXT NOT NULL DEFAULT '';

DROP INDEX hookretry_notices;
ALTER TABLE @audit RENAME COLUMN key TO audit_key;
ALTER TABLE @audit RENAME COLUMN notice_due TO hook_due_at;
ALTER TABLE @audit RENAME COLUMN notice_tries TO hook_attempt_count;
CREATE INDEX hookretry_audit_pending_hooks ON @audit (hook_due_at, audit_key) WHERE hook_due_at IS NOT NULL;

-- For operators. The engine does not use it. Times are in UTC.
CREATE VIEW @delivery_status AS
SELECT ev.id AS event_id, e.id AS endpoint_id, ev.tenant,
    CASE WHEN d.epoch < e.epoch THEN 'failed' ELSE 'pending' END AS status,
    CASE WHEN d.epoch < e.epoch THEN 'disabled' ELSE '' END AS reason,
    d.attempt_count,
    CASE WHEN d.epoch >= e.epoch THEN strftime('%Y-%m-%d %H:%M:%f', d.due_at / 1e6, 'unixepoch') END AS due_at,
    strftime('%Y-%m-%d %H:%M:%f', d.last_attempt_at / 1e6, 'unixepoch') AS last_attempt_at,
    d.last_status_code
FROM @queue d JOIN @events ev USING (event_key) JOIN @endpoints e USING (endpoint_key) WHERE e.id IS NOT NULL
UNION ALL
SELECT ev.id, e.id, ev.tenant, CASE d.status WHEN 1 THEN 'succeeded' ELSE 'failed' END, d.reason, d.attempt_count, NULL,
    strftime('%Y-%m-%d %H:%M:%f', d.last_attempt_at / 1e6, 'unixepoch'), d.last_status_code
FROM @history d JOIN @events ev USING (event_key) JOIN @endpoints e USING (endpoint_key) WHERE e.id IS NOT NULL AND d.status IN (1, 2);
