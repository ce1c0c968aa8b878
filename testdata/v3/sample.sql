CREATE TABLE hookretry_attempts (
    endpoint_key bigint NOT NULL,
    seq bigint NOT NULL,
    started_at bigint NOT NULL,
    duration_ns bigint NOT NULL,
    number bigint NOT NULL,
    status_code bigint NOT NULL,
    late boolean NOT NULL,
    event_key bytea NOT NULL,
    kind text NOT NULL,
    error text NOT NULL,
    response bytea NOT NULL,
    attributes text DEFAULT ''::text NOT NULL
);
CREATE TABLE hookretry_audit (
    audit_key bytea NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    endpoint_id text NOT NULL COLLATE pg_catalog."C",
    action text NOT NULL,
    cause text NOT NULL,
    streak bigint NOT NULL,
    hook_due_at bigint,
    hook_attempt_count bigint NOT NULL
);
ALTER TABLE ONLY hookretry_audit ALTER COLUMN tenant SET (n_distinct=-0.1);
ALTER TABLE ONLY hookretry_audit ALTER COLUMN endpoint_id SET (n_distinct=-0.1);
CREATE TABLE hookretry_endpoints (
    endpoint_key bigint NOT NULL,
    created_at bigint NOT NULL,
    epoch bigint NOT NULL,
    streak bigint NOT NULL,
    in_flight integer NOT NULL,
    disabled boolean NOT NULL,
    id text COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    policy text NOT NULL,
    settings text NOT NULL,
    dispatch_state bytea NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    responsive boolean DEFAULT false NOT NULL,
    failing boolean
)
WITH (fillfactor='50', toast_tuple_target='8160');
ALTER TABLE ONLY hookretry_endpoints ALTER COLUMN tenant SET (n_distinct=-0.1);
CREATE TABLE hookretry_events (
    seq bigint NOT NULL,
    event_key bytea NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL,
    missed_endpoint_keys bytea NOT NULL,
    body bytea NOT NULL,
    id_generated boolean DEFAULT false NOT NULL,
    attributes text DEFAULT ''::text NOT NULL
);
ALTER TABLE ONLY hookretry_events ALTER COLUMN tenant SET (n_distinct=-0.1);
ALTER TABLE ONLY hookretry_events ALTER COLUMN body SET STORAGE EXTERNAL;
CREATE TABLE hookretry_history (
    endpoint_key bigint NOT NULL,
    seq bigint NOT NULL,
    epoch bigint NOT NULL,
    last_attempt_at bigint,
    last_status_code bigint NOT NULL,
    attempt_seq bigint,
    attempt_number bigint,
    duration_ns bigint,
    body_bytes integer NOT NULL,
    attempt_count integer NOT NULL,
    status integer NOT NULL,
    event_key bytea NOT NULL,
    reason text NOT NULL,
    imported_id text COLLATE pg_catalog."C",
    retry_state bytea NOT NULL,
    kind text,
    error text,
    response bytea,
    attributes text,
    finished_at bigint
);
ALTER TABLE ONLY hookretry_history ALTER COLUMN endpoint_key SET (n_distinct=-0.1);
CREATE TABLE hookretry_queue (
    endpoint_key bigint NOT NULL,
    seq bigint NOT NULL,
    epoch bigint NOT NULL,
    due_at bigint NOT NULL,
    last_attempt_at bigint,
    last_status_code bigint NOT NULL,
    body_bytes integer NOT NULL,
    attempt_count integer NOT NULL,
    event_key bytea NOT NULL,
    imported_id text COLLATE pg_catalog."C",
    retry_state bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_truncate='false');
ALTER TABLE ONLY hookretry_queue ALTER COLUMN endpoint_key SET (n_distinct=-0.1);
CREATE VIEW hookretry_delivery_status AS
 SELECT ev.id AS event_id,
    e.id AS endpoint_id,
    ev.tenant,
        CASE
            WHEN (d.status = 1) THEN 'succeeded'::text
            WHEN ((d.status = 2) OR (d.epoch < e.epoch)) THEN 'failed'::text
            ELSE 'pending'::text
        END AS status,
        CASE
            WHEN ((d.status = 0) AND (d.epoch < e.epoch)) THEN 'disabled'::text
            ELSE d.reason
        END AS reason,
    d.attempt_count,
        CASE
            WHEN (d.epoch >= e.epoch) THEN to_timestamp((((d.due_at)::numeric / '1000000'::numeric))::double precision)
            ELSE NULL::timestamp with time zone
        END AS due_at,
    to_timestamp((((d.last_attempt_at)::numeric / '1000000'::numeric))::double precision) AS last_attempt_at,
    d.last_status_code,
    ( SELECT ('dlv_'::text || string_agg(substr('0123456789abcdefghjkmnpqrstvwxyz'::text, (((SUBSTRING(k.bits FROM ((5 * i.i) + 1) FOR 5))::bit(5))::integer + 1), 1), ''::text ORDER BY i.i))
           FROM ( SELECT (('x'::text || encode((d.event_key || int8send(d.endpoint_key)), 'hex'::text)))::bit(195) AS bits
                 OFFSET 0) k,
            generate_series(0, 38) i(i)) AS delivery_id,
    to_timestamp((((d.finished_at)::numeric / '1000000'::numeric))::double precision) AS finished_at
   FROM ((( SELECT hookretry_queue.event_key,
            hookretry_queue.endpoint_key,
            hookretry_queue.epoch,
            0 AS status,
            ''::text AS reason,
            hookretry_queue.attempt_count,
            hookretry_queue.due_at,
            hookretry_queue.last_attempt_at,
            hookretry_queue.last_status_code,
            NULL::bigint AS finished_at
           FROM hookretry_queue
        UNION ALL
         SELECT hookretry_history.event_key,
            hookretry_history.endpoint_key,
            hookretry_history.epoch,
            hookretry_history.status,
            hookretry_history.reason,
            hookretry_history.attempt_count,
            NULL::bigint AS int8,
            hookretry_history.last_attempt_at,
            hookretry_history.last_status_code,
            hookretry_history.finished_at
           FROM hookretry_history) d
     JOIN hookretry_events ev USING (event_key))
     JOIN hookretry_endpoints e USING (endpoint_key))
  WHERE (e.id IS NOT NULL);
ALTER TABLE hookretry_endpoints ALTER COLUMN endpoint_key ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME hookretry_endpoint_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE hookretry_endpoint_wakeups (
    endpoint_key bigint NOT NULL,
    wake_at bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');
ALTER TABLE ONLY hookretry_endpoint_wakeups REPLICA IDENTITY FULL;
CREATE SEQUENCE hookretry_event_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE hookretry_journal (
    endpoint_key bigint NOT NULL,
    event_key bytea NOT NULL,
    journal_key bytea NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    endpoint_id text NOT NULL COLLATE pg_catalog."C",
    action text NOT NULL,
    detail text NOT NULL
);
ALTER TABLE ONLY hookretry_journal ALTER COLUMN tenant SET (n_distinct=-0.1);
CREATE TABLE hookretry_schema (
    version integer NOT NULL
);
CREATE TABLE hookretry_sending_pauses (
    paused_at bigint NOT NULL,
    resumed_at bigint
);
CREATE TABLE hookretry_subscriptions (
    endpoint_key bigint NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE hookretry_tenants (
    version bigint NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='70');
INSERT INTO hookretry_attempts VALUES (1, 3, 1893456000000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 5, 1893456001000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 7, 1893456003000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 9, 1893456007000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 11, 1893456015000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 13, 1893456031000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 15, 1893456063000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 17, 1893456127000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 19, 1893456255000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 21, 1893456511000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 23, 1893457023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 25, 1893457623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 27, 1893458223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 29, 1893458823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 31, 1893459423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 33, 1893460023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 35, 1893460623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 37, 1893461223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 39, 1893461823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 41, 1893462423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 43, 1893463023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 45, 1893463623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 47, 1893464223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 49, 1893464823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 51, 1893465423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 53, 1893466023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 55, 1893466623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 57, 1893467223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 59, 1893467823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 61, 1893468423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 63, 1893469023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 65, 1893469623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 67, 1893470223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 69, 1893470823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 71, 1893471423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 73, 1893472023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 75, 1893472623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 77, 1893473223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 79, 1893473823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 81, 1893474423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 83, 1893475023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 85, 1893475623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 87, 1893476223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 89, 1893476823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 91, 1893477423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 93, 1893478023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 95, 1893478623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 97, 1893479223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 99, 1893479823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 101, 1893480423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 103, 1893481023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 105, 1893481623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 107, 1893482223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 109, 1893482823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 111, 1893483423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 113, 1893484023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 115, 1893484623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 117, 1893485223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 119, 1893485823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 121, 1893486423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 123, 1893487023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 125, 1893487623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 127, 1893488223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 129, 1893488823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 131, 1893489423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 133, 1893490023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 135, 1893490623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 137, 1893491223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 139, 1893491823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 141, 1893492423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 143, 1893493023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 145, 1893493623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 147, 1893494223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 149, 1893494823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 151, 1893495423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 153, 1893496023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 155, 1893496623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 157, 1893497223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 159, 1893497823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 161, 1893498423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 163, 1893499023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 165, 1893499623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 167, 1893500223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 169, 1893500823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 171, 1893501423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 173, 1893502023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 175, 1893502623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 177, 1893503223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 179, 1893503823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 181, 1893504423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 183, 1893505023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 185, 1893505623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 187, 1893506223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 189, 1893506823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 191, 1893507423000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 193, 1893508023000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 195, 1893508623000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 197, 1893509223000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 199, 1893509823000000, 0, 1, 0, false, '\x8006ba16944720006cc3bf67369b4556', 'panic', 'the Sender panicked: injected panic', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 207, 1893510423000000, 0, 1, 500, false, '\x8006ba23402433c00d37a0cf6313e3b8', 'status', '', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 209, 1893510423000000, 0, 1, 503, false, '\x8006ba23402433c00d37a0cf6313e3b9', 'status', '', '\x00ff', '');
INSERT INTO hookretry_attempts VALUES (1, 211, 1893510423000000, 0, 1, 0, false, '\x8006ba23402433c00d37a0cf6313e3ba', 'local', 'no proxy', '\x', '');
INSERT INTO hookretry_attempts VALUES (1, 205, 1893510423000000, 0, 1, 204, false, '\x8006ba23402433c00d37a0cf6313e3b7', '', '', '\x', '');
INSERT INTO hookretry_audit VALUES ('\x8006ba23402433c00000000002000001', '', 'off', 'webhook.failing', 'streak', 1, 1893510423000000, 0);
INSERT INTO hookretry_audit VALUES ('\x8006ba23402433c00000000002000002', '', 'off', 'webhook.disabled', 'streak', 2, 1893510423000000, 0);
INSERT INTO hookretry_audit VALUES ('\x8006ba23402433c00000000004000001', '', 'stale', 'webhook.disabled', 'manual', 0, 1893510423000000, 0);
INSERT INTO hookretry_endpoint_wakeups VALUES (1, 1893510423000000);
INSERT INTO hookretry_endpoint_wakeups VALUES (4, 1893510423000000);
INSERT INTO hookretry_endpoint_wakeups VALUES (1, 1893510423000000);
INSERT INTO hookretry_endpoints VALUES (2, 1893456000000000, 1, 2, 0, true, 'off', '', 'strict', '{"event_types":["off"],"scheme":"standard","sealed":"ioE4gvB/F+qDTVEnalRWhFAMLe2HFNBDJQiNmP6rs1IoFiUI4Z8+F2fYb36tiYnc036wTWyArJR59wKIbt0+cqZNoT5NdzA89xW1F+eE4XtO1OVVyjmjLf6wAQ/V3JhVuXK5rQ4SZ0LJTX7YhAiGPoLq7q7Iurcuw3MgceD82qnQOOU="}', '\x010080cffff4c788bde30102040400020000000080cffff4c788bde301020004000280cffff4c788bde3010c73747265616b00000000', false, true, false);
INSERT INTO hookretry_endpoints VALUES (3, 1893456000000000, 0, 0, 0, false, NULL, '', '', '', '\x010000000200000200000080cffff4c788bde301000202000000000000000000', false, true, false);
INSERT INTO hookretry_endpoints VALUES (1, 1893456000000000, 0, 0, 1, false, 'plain', '', '', '{"event_types":["plain"],"metadata":{"k":"é"},"max_in_flight":9,"rate_limit":{"per_second":9,"burst":9},"private":{"url":"https://example.com/plain","secret":"whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"}}', '\x010080cffff4c788bde30100d40100f0c7def5c788bde30102028006ba23402433c00d37a0cf6313e3bfd401fdffffff9fdcdbeabb01000080cffff4c788bde30180b0eb8cc888bde3010080cffff4c788bde3018080800400808080080080cffff4c788bde30180cffff4c788bde3010204040400000000000000', false, true, true);
INSERT INTO hookretry_endpoints VALUES (4, 1893510423000000, 1, 0, 0, true, 'stale', '', '', '{"event_types":["stale"],"sealed":"3pTPlIPLNA5oR5Ev4DqvLgmT8D7vqnuZPfAsgyvNSELOt9cf4giP3fRGWCO9c/ZSGz9NRrtoWa5u385zWGOi9nSM4y9ybo6O+LhDqz/0D2ouvcuiS/8WvWzufv1rSAAm3mc/DlheoKiNdyAZ9ISH/F5LxEfoFsNMC2V3LGh9Y4H0vToZQP22ridQQmiqBzxHWKjSrBkOq4scclk17+ckqMhVG+QqfzY7cS42/xHwFeY="}', '\x0100000000020000000000000000000280cffff4c788bde3010c6d616e75616c00000000', false, false, false);
INSERT INTO hookretry_events VALUES (1048576, '\x8006ba16944720006cc3bf67369b4556', '', 'plain:interrupted for good', 'plain', '\x', '\x00ff706c61696e3a696e74657272757074656420666f7220676f6f64', false, '');
INSERT INTO hookretry_events VALUES (2097152, '\x8006ba23402433c00d37a0cf6313e3b5', '', 'deleted:gone', 'deleted', '\x', '\x00ff64656c657465643a676f6e65', false, '');
INSERT INTO hookretry_events VALUES (3145728, '\x8006ba23402433c00d37a0cf6313e3b6', '', 'plain:succeeded', 'plain', '\x', '\x00ff706c61696e3a737563636565646564', false, '');
INSERT INTO hookretry_events VALUES (4194304, '\x8006ba23402433c00d37a0cf6313e3b7', '', 'plain:redelivered', 'plain', '\x', '\x00ff706c61696e3a726564656c697665726564', false, '');
INSERT INTO hookretry_events VALUES (5242880, '\x8006ba23402433c00d37a0cf6313e3b8', '', 'plain:extra attempt', 'plain', '\x', '\x00ff706c61696e3a657874726120617474656d7074', false, '');
INSERT INTO hookretry_events VALUES (6291456, '\x8006ba23402433c00d37a0cf6313e3b9', '', 'plain:retrying', 'plain', '\x', '\x00ff706c61696e3a7265747279696e67', false, '');
INSERT INTO hookretry_events VALUES (7340032, '\x8006ba23402433c00d37a0cf6313e3ba', '', 'plain:interrupted', 'plain', '\x', '\x00ff706c61696e3a696e746572727570746564', false, '');
INSERT INTO hookretry_events VALUES (8388608, '\x8006ba23402433c00d37a0cf6313e3bb', '', 'off:exhausted', 'off', '\x', '\x00ff6f66663a657868617573746564', false, '');
INSERT INTO hookretry_events VALUES (9437184, '\x8006ba23402433c00d37a0cf6313e3bc', '', 'off:exhausted too', 'off', '\x', '\x00ff6f66663a65786861757374656420746f6f', false, '');
INSERT INTO hookretry_events VALUES (10485760, '\x8006ba23402433c00d37a0cf6313e3bd', '', 'off:dropped', 'off', '\x', '\x00ff6f66663a64726f70706564', false, '');
INSERT INTO hookretry_events VALUES (11534336, '\x8006ba23402433c00d37a0cf6313e3be', '', 'off:missed', 'off', '\x04', '\x00ff6f66663a6d6973736564', false, '');
INSERT INTO hookretry_events VALUES (12582912, '\x8006ba23402433c00d37a0cf6313e3bf', '', 'plain:in flight', 'plain', '\x', '\x00ff706c61696e3a696e20666c69676874', false, '');
INSERT INTO hookretry_events VALUES (13631488, '\x8006ba23402433c00d37a0cf6313e3c0', '', 'stale:not yet swept', 'stale', '\x', '\x00ff7374616c653a6e6f7420796574207377657074', false, '');
INSERT INTO hookretry_events VALUES (14680064, '\x8006ba23402433c00d37a0cf6313e3c1', '', 'plain:fresh', 'plain', '\x', '\x00ff706c61696e3a6672657368', false, '');
INSERT INTO hookretry_history VALUES (1, 1048576, 0, 1893510423000000, 0, 201, 1, 0, 28, 0, 2, '\x8006ba16944720006cc3bf67369b4556', 'interrupted', NULL, '\x', 'panic', 'the Sender panicked: injected panic', '\x', '', 1893510423000000);
INSERT INTO hookretry_history VALUES (1, 3145728, 0, 1893510423000000, 200, 203, 1, 0, 17, 1, 1, '\x8006ba23402433c00d37a0cf6313e3b6', '', NULL, '\x', '', '', '\x', '', 1893510423000000);
INSERT INTO hookretry_history VALUES (2, 8388608, 0, 1893510423000000, 0, 3, 1, 0, 15, 1, 2, '\x8006ba23402433c00d37a0cf6313e3bb', 'exhausted', NULL, '\x', 'timeout', 'no response within Policy.Timeout (10s)', '\x', '', 1893510423000000);
INSERT INTO hookretry_history VALUES (2, 9437184, 0, 1893510423000000, 500, 5, 1, 0, 19, 1, 2, '\x8006ba23402433c00d37a0cf6313e3bc', 'exhausted', NULL, '\x', 'status', '', '\x', '', 1893510423000000);
INSERT INTO hookretry_history VALUES (2, 10485760, 0, NULL, 0, NULL, NULL, NULL, 13, 0, 2, '\x8006ba23402433c00d37a0cf6313e3bd', 'disabled', NULL, '\x', NULL, NULL, NULL, NULL, 1893510423000000);
INSERT INTO hookretry_journal VALUES (1, '\x8006ba23402433c00d37a0cf6313e3b7', '\x8006ba23402433c00000000001000001', '', 'plain', 'redelivered', '');
INSERT INTO hookretry_journal VALUES (1, '\x8006ba23402433c00d37a0cf6313e3b8', '\x8006ba23402433c00000000001000002', '', 'plain', 'redelivered', '');
INSERT INTO hookretry_queue VALUES (1, 6291456, 0, 1893510483000000, 1893510423000000, 503, 16, 1, '\x8006ba23402433c00d37a0cf6313e3b9', NULL, '\x01020000000000');
INSERT INTO hookretry_queue VALUES (1, 7340032, 0, 1893510424000000, 1893510423000000, 0, 19, 0, '\x8006ba23402433c00d37a0cf6313e3ba', NULL, '\x01000002000000');
INSERT INTO hookretry_queue VALUES (1, 12582912, 0, 1893510423000000, NULL, 0, 17, 0, '\x8006ba23402433c00d37a0cf6313e3bf', NULL, '\x');
INSERT INTO hookretry_queue VALUES (4, 13631488, 0, 1893510423000000, NULL, 0, 21, 0, '\x8006ba23402433c00d37a0cf6313e3c0', NULL, '\x');
INSERT INTO hookretry_queue VALUES (1, 4194304, 0, 1893510423000000, 1893510423000000, 204, 19, 1, '\x8006ba23402433c00d37a0cf6313e3b7', NULL, '\x01000000000200');
INSERT INTO hookretry_queue VALUES (1, 5242880, 0, 1893510423000000, 1893510423000000, 500, 21, 1, '\x8006ba23402433c00d37a0cf6313e3b8', NULL, '\x010280eb9baec888bde30100000000');
INSERT INTO hookretry_queue VALUES (1, 14680064, 0, 1893510423000000, NULL, 0, 13, 0, '\x8006ba23402433c00d37a0cf6313e3c1', NULL, '\x');
INSERT INTO hookretry_schema VALUES (1);
INSERT INTO hookretry_schema VALUES (2);
INSERT INTO hookretry_schema VALUES (3);
INSERT INTO hookretry_subscriptions VALUES (1, '', 'plain');
INSERT INTO hookretry_subscriptions VALUES (2, '', 'off');
INSERT INTO hookretry_subscriptions VALUES (4, '', 'stale');
INSERT INTO hookretry_tenants VALUES (5923785369325600231, '');
SELECT pg_catalog.setval('hookretry_endpoint_key_seq', 4, true);
SELECT pg_catalog.setval('hookretry_event_seq', 14, true);
ALTER TABLE ONLY hookretry_attempts
    ADD CONSTRAINT hookretry_attempts_pkey PRIMARY KEY (event_key, endpoint_key, seq);
ALTER TABLE ONLY hookretry_audit
    ADD CONSTRAINT hookretry_audit_pkey PRIMARY KEY (audit_key);
ALTER TABLE ONLY hookretry_endpoints
    ADD CONSTRAINT hookretry_endpoints_id_key UNIQUE (id);
ALTER TABLE ONLY hookretry_endpoints
    ADD CONSTRAINT hookretry_endpoints_pkey PRIMARY KEY (endpoint_key);
ALTER TABLE ONLY hookretry_events
    ADD CONSTRAINT hookretry_events_pkey PRIMARY KEY (event_key);
ALTER TABLE ONLY hookretry_history
    ADD CONSTRAINT hookretry_history_pkey PRIMARY KEY (status, event_key, endpoint_key);
ALTER TABLE ONLY hookretry_journal
    ADD CONSTRAINT hookretry_journal_pkey PRIMARY KEY (journal_key);
ALTER TABLE ONLY hookretry_queue
    ADD CONSTRAINT hookretry_queue_pkey PRIMARY KEY (event_key, endpoint_key);
ALTER TABLE ONLY hookretry_schema
    ADD CONSTRAINT hookretry_schema_pkey PRIMARY KEY (version);
ALTER TABLE ONLY hookretry_sending_pauses
    ADD CONSTRAINT hookretry_sending_pauses_pkey PRIMARY KEY (paused_at);
ALTER TABLE ONLY hookretry_subscriptions
    ADD CONSTRAINT hookretry_subscriptions_pkey PRIMARY KEY (tenant, type, endpoint_key);
ALTER TABLE ONLY hookretry_tenants
    ADD CONSTRAINT hookretry_tenants_pkey PRIMARY KEY (tenant);
CREATE INDEX hookretry_audit_by_endpoint ON hookretry_audit USING btree (endpoint_id, audit_key);
CREATE INDEX hookretry_audit_by_hook_due_at ON hookretry_audit USING btree (hook_due_at, audit_key) WHERE (hook_due_at IS NOT NULL);
CREATE INDEX hookretry_audit_by_tenant ON hookretry_audit USING btree (tenant, audit_key);
CREATE INDEX hookretry_endpoint_wakeups_by_endpoint ON hookretry_endpoint_wakeups USING btree (endpoint_key);
CREATE INDEX hookretry_endpoint_wakeups_by_time ON hookretry_endpoint_wakeups USING btree (wake_at, endpoint_key);
CREATE INDEX hookretry_endpoints_by_tenant ON hookretry_endpoints USING btree (tenant, endpoint_key);
CREATE INDEX hookretry_endpoints_disabled ON hookretry_endpoints USING btree (endpoint_key) WHERE disabled;
CREATE INDEX hookretry_endpoints_failing ON hookretry_endpoints USING btree (endpoint_key) WHERE failing;
CREATE INDEX hookretry_endpoints_failing_by_tenant ON hookretry_endpoints USING btree (tenant, endpoint_key) WHERE failing;
CREATE INDEX hookretry_endpoints_nonzero_epoch ON hookretry_endpoints USING btree (epoch) WHERE (epoch > 0);
CREATE INDEX hookretry_endpoints_paused ON hookretry_endpoints USING btree (endpoint_key) WHERE paused;
CREATE UNIQUE INDEX hookretry_events_by_id ON hookretry_events USING btree (id, tenant) WHERE (NOT id_generated);
CREATE INDEX hookretry_events_by_tenant ON hookretry_events USING btree (tenant, event_key);
CREATE INDEX hookretry_history_by_endpoint ON hookretry_history USING btree (endpoint_key, status, event_key);
CREATE INDEX hookretry_history_by_imported_id ON hookretry_history USING btree (imported_id) WHERE (imported_id IS NOT NULL);
CREATE INDEX hookretry_journal_by_tenant ON hookretry_journal USING btree (tenant, journal_key);
CREATE INDEX hookretry_queue_by_due_at ON hookretry_queue USING btree (endpoint_key, epoch, due_at, seq);
CREATE INDEX hookretry_queue_by_imported_id ON hookretry_queue USING btree (imported_id) WHERE (imported_id IS NOT NULL);
CREATE INDEX hookretry_subscriptions_by_endpoint ON hookretry_subscriptions USING btree (endpoint_key);
