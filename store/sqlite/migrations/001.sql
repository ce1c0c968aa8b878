-- Times are microseconds since 1970. A key of an event or an audit entry starts with its time.
CREATE TABLE @schema (version INTEGER PRIMARY KEY);

CREATE TABLE @endpoints (
    key       INTEGER PRIMARY KEY,
    id        TEXT UNIQUE,      -- NULL once deleted
    tenant    TEXT NOT NULL,
    created   INTEGER NOT NULL,
    policy    TEXT NOT NULL,
    settings  TEXT NOT NULL,    -- JSON
    disabled  INTEGER NOT NULL,
    epoch     INTEGER NOT NULL,
    streak    INTEGER NOT NULL,
    in_flight INTEGER NOT NULL,
    traffic   BLOB NOT NULL     -- the claims, packed
);
CREATE INDEX hookretry_endpoints_by_tenant ON @endpoints (tenant, key);
CREATE INDEX hookretry_endpoints_off ON @endpoints (key) WHERE disabled;
CREATE INDEX hookretry_endpoints_ever_off ON @endpoints (epoch) WHERE epoch > 0;

CREATE TABLE @subscriptions (
    tenant   TEXT NOT NULL,
    type     TEXT NOT NULL,     -- empty for all types
    endpoint INTEGER NOT NULL,
    PRIMARY KEY (tenant, type, endpoint)
) WITHOUT ROWID;
CREATE INDEX hookretry_subscriptions_by_endpoint ON @subscriptions (endpoint);

-- When the engine next wants each endpoint.
CREATE TABLE @wakes (endpoint INTEGER PRIMARY KEY, at INTEGER NOT NULL);
CREATE INDEX hookretry_wakes_by_time ON @wakes (at);

CREATE TABLE @events (
    seq    INTEGER PRIMARY KEY,
    key    BLOB NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    id     TEXT NOT NULL,
    type   TEXT NOT NULL,
    missed BLOB NOT NULL,       -- the subscribers that were disabled, packed
    body   BLOB NOT NULL,
    UNIQUE (id, tenant)
);
CREATE INDEX hookretry_events_by_tenant ON @events (tenant, key);

CREATE TABLE @deliveries (
    event    BLOB NOT NULL,
    endpoint INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    tenant   TEXT NOT NULL,
    size     INTEGER NOT NULL,
    status   INTEGER NOT NULL,  -- 0 pending, 1 succeeded, 2 failed
    epoch    INTEGER NOT NULL,  -- a pending delivery is dropped once this is not its endpoint's
    due      INTEGER,           -- NULL unless pending
    progress BLOB NOT NULL,     -- its place in the schedule, packed
    PRIMARY KEY (event, endpoint)
) WITHOUT ROWID;
CREATE INDEX hookretry_queue ON @deliveries (endpoint, epoch, due, seq, size, progress) WHERE due IS NOT NULL;
CREATE INDEX hookretry_deliveries_by_endpoint ON @deliveries (endpoint, event);
CREATE INDEX hookretry_deliveries_by_tenant ON @deliveries (tenant, event, endpoint);
CREATE INDEX hookretry_failed ON @deliveries (event, endpoint) WHERE status = 2;
CREATE INDEX hookretry_failed_by_endpoint ON @deliveries (endpoint, event) WHERE status = 2;
CREATE INDEX hookretry_failed_by_tenant ON @deliveries (tenant, event, endpoint) WHERE status = 2;

CREATE TABLE @attempts (
    event       BLOB NOT NULL,
    endpoint    INTEGER NOT NULL,
    seq         INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    start       INTEGER NOT NULL,
    duration    INTEGER NOT NULL, -- nanoseconds
    status_code INTEGER NOT NULL,
    kind        TEXT NOT NULL,
    error       TEXT NOT NULL,
    response    BLOB NOT NULL,
    late        INTEGER NOT NULL,
    PRIMARY KEY (event, endpoint, seq)
) WITHOUT ROWID;

CREATE TABLE @audit (
    key          BLOB PRIMARY KEY,
    tenant       TEXT NOT NULL,
    endpoint_id  TEXT NOT NULL,
    action       TEXT NOT NULL,
    cause        TEXT NOT NULL,
    streak       INTEGER NOT NULL,
    notice_due   INTEGER,       -- NULL once a hook has accepted it
    notice_tries INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX hookretry_audit_by_tenant ON @audit (tenant, key);
CREATE INDEX hookretry_audit_by_endpoint ON @audit (endpoint_id, key);
CREATE INDEX hookretry_notices ON @audit (notice_due, key) WHERE notice_due IS NOT NULL;
