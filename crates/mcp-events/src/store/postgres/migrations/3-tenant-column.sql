-- Gives the tenant a column of its own. It was in a side table, and packed as `id@tenant` and `url#tenant`.

DROP FUNCTION IF EXISTS append, count_live, delete_ended, end_subscriptions, grant_in_order, grant_in_tenant, grant_subscription,
    propose, renew, require_tenants, save_checkpoint, save_notes, save_whole_checkpoint, take_up_key, trim_all_step,
    trim_notes, trim_step;
DROP VIEW IF EXISTS whole_subscriptions;
DROP TABLE IF EXISTS additions;

-- No node is running. The first one to start brings its own config into force.
DELETE FROM nodes;
DELETE FROM messages;
DELETE FROM configs;
ALTER TABLE nodes ADD COLUMN key_fingerprint bytea NOT NULL;

-- migrations.rs then fills the column in batches.
ALTER TABLE events ADD COLUMN tenant text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT events_id_name_key, ADD UNIQUE (id, name, tenant);
CREATE INDEX events_by_tenant ON events (tenant, name, position) WHERE name <> '';

ALTER TABLE subscriptions ADD COLUMN request bigint NOT NULL DEFAULT 0, ADD COLUMN tenant text NOT NULL DEFAULT '';
UPDATE subscriptions SET request = number FROM requests WHERE subscription = key;
UPDATE subscriptions SET tenant = tenants.tenant FROM tenants WHERE subscription = key;
DROP TABLE requests, tenants;
CREATE INDEX by_tenant ON subscriptions (tenant, key);

DELETE FROM principals;
ALTER TABLE principals ADD COLUMN tenant text NOT NULL DEFAULT '',
    DROP CONSTRAINT principals_pkey, ADD PRIMARY KEY (principal, tenant);
INSERT INTO principals (tenant, principal, live)
SELECT tenant, principal, count(*) FROM subscriptions WHERE ended_at IS NULL GROUP BY 1, 2;

ALTER TABLE verifications ADD COLUMN tenant text NOT NULL DEFAULT '',
    DROP CONSTRAINT verifications_pkey, ADD PRIMARY KEY (principal, tenant, url);
UPDATE verifications SET url = split_part(url, '#', 1), tenant = substr(url, strpos(url, '#') + 1) WHERE strpos(url, '#') > 0;

-- A queue's record had a part of its state in the member `further`.
UPDATE lanes SET lane = (
    SELECT whole - 'further' || (jsonb_strip_nulls(whole -> 'further') - 'shelf')
        || jsonb_build_object('spill', whole #> '{further,shelf}', 'pending', (whole -> 'pending') || (whole #> '{further,pending}'))
    FROM CAST(lane AS jsonb) whole
) WHERE lane::json ->> 'further' IS NOT NULL;

UPDATE subscriptions SET end_lane = (
    SELECT whole - 'further' || (jsonb_strip_nulls(whole -> 'further') - 'shelf')
        || jsonb_build_object('spill', whole #> '{further,shelf}', 'pending', (whole -> 'pending') || (whole #> '{further,pending}'))
    FROM CAST(end_lane AS jsonb) whole
) WHERE end_lane::json ->> 'further' IS NOT NULL;

-- The first release delivered these from the log, and left their rows.
DELETE FROM retries r USING subscriptions s LEFT JOIN lanes l ON l.subscription = key
WHERE r.subscription = key AND ended_at IS NULL AND lane::json ->> 'spill' IS NULL;

ALTER TABLE lanes RENAME TO queues;
ALTER TABLE queues RENAME COLUMN lane TO queue;
ALTER INDEX lanes_pkey RENAME TO queues_pkey;
ALTER TABLE subscriptions RENAME COLUMN end_lane TO end_queue;
ALTER TABLE exceptions RENAME TO missed;
ALTER INDEX exceptions_pkey RENAME TO missed_pkey;
ALTER INDEX exceptions_by_time RENAME TO missed_by_time;

ALTER TABLE epochs ADD COLUMN ended_at bigint NOT NULL DEFAULT 0;
CREATE UNLOGGED TABLE continuity (
    epoch bigint PRIMARY KEY,
    server_start timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
    path text NOT NULL,
    has_gap boolean NOT NULL DEFAULT false
);
INSERT INTO continuity (epoch, path) SELECT id, pg_relation_filepath('continuity') FROM epochs WHERE last_position IS NULL;

ALTER TABLE subscriptions ADD COLUMN paused text;
CREATE INDEX ended_by_principal ON subscriptions (principal, tenant, key) WHERE ended_at IS NOT NULL;
CREATE INDEX missed_by_subscription ON missed (subscription);

ALTER TABLE identities ADD COLUMN subject text;
ALTER TABLE identities ADD COLUMN state text;
CREATE INDEX identities_by_subject ON identities (subject) WHERE subject IS NOT NULL;

CREATE TABLE key_values (
    key text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL,
    value bytea NOT NULL
);

CREATE TABLE watches (
    id text PRIMARY KEY,
    tenant text NOT NULL,
    principal text NOT NULL,
    name text NOT NULL,
    arguments text NOT NULL,
    target text NOT NULL,
    due bigint NOT NULL,
    held_at bigint NOT NULL,
    version bigint NOT NULL DEFAULT 0,
    is_idle boolean NOT NULL DEFAULT false,
    is_restarted boolean NOT NULL DEFAULT false,
    checked_at bigint,
    error text,
    state text NOT NULL
);
CREATE INDEX watches_by_due ON watches (due);
CREATE INDEX watches_by_target ON watches (target, due);
CREATE INDEX watches_by_principal ON watches (principal, tenant);

CREATE TABLE holds (
    watch text NOT NULL REFERENCES watches ON DELETE CASCADE,
    holder text NOT NULL,
    until bigint,
    PRIMARY KEY (watch, holder)
);

ALTER TABLE events ADD COLUMN traceparent text;
ALTER TABLE refusals ADD COLUMN connection text;
ALTER TABLE store ADD COLUMN counted bigint NOT NULL DEFAULT 0;
UPDATE store SET counted = head();

CREATE TABLE delivery_stats (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    deliveries bigint NOT NULL,
    failures bigint NOT NULL,
    at bigint,
    id bigint,
    position bigint,
    attempt bigint,
    microseconds bigint,
    http_status bigint
);
CREATE INDEX delivery_stats_by_id ON delivery_stats (id);

CREATE TABLE usage (
    tenant text COLLATE "C" NOT NULL,
    day bigint NOT NULL,
    events bigint NOT NULL,
    deliveries bigint NOT NULL,
    failures bigint NOT NULL,
    PRIMARY KEY (tenant, day)
);
CREATE INDEX usage_by_day ON usage (day, tenant);

INSERT INTO delivery_stats SELECT subscription, 0, 0, at FROM last_deliveries;
DROP TABLE last_deliveries;

CREATE TABLE connections (
    key bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
    id text NOT NULL UNIQUE,
    source text NOT NULL,
    tenant text NOT NULL,
    secrets bytea NOT NULL,
    created_at bigint NOT NULL,
    heard_at bigint,
    refused_at bigint,
    stored bigint NOT NULL DEFAULT 0,
    ignored bigint NOT NULL DEFAULT 0,
    refused bigint NOT NULL DEFAULT 0
);
CREATE INDEX connections_by_tenant ON connections (tenant, source);

CREATE TABLE staged_roles (
    id bigint PRIMARY KEY,
    role text NOT NULL
);

ALTER TABLE rejected RENAME TO rejections;
ALTER TABLE rejections ADD COLUMN role text;

-- `publish` gains a parameter, so PostgreSQL takes it for a new function. Each form is made here with the privileges of the
-- old one, and keeps them when `functions.sql` gives it its body.
DO $$
DECLARE
    data_type text;
    old_form pg_proc;
    new_form pg_proc;
    command text;
BEGIN
    FOREACH data_type IN ARRAY '{text, json, jsonb}'::text[] LOOP
        EXECUTE format('CREATE FUNCTION publish(text, %s, text, text[], text) RETURNS text RETURN NULL', data_type);
        SELECT * INTO old_form FROM pg_proc WHERE oid = format('publish(text, %s, text, text[])', data_type)::regprocedure;
        SELECT * INTO new_form FROM pg_proc WHERE oid = format('publish(text, %s, text, text[], text)', data_type)::regprocedure;
        CONTINUE WHEN old_form.proacl IS NOT DISTINCT FROM new_form.proacl;
        FOR command IN
            SELECT format(
                template, new_form.oid::regprocedure, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),
                CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END
            )
            FROM (VALUES
                (1, 'REVOKE ALL ON FUNCTION %s FROM %s', coalesce(new_form.proacl, acldefault('f', new_form.proowner))),
                (2, 'GRANT ALL ON FUNCTION %s TO %s %s', coalesce(old_form.proacl, acldefault('f', old_form.proowner)))
            ) steps (step, template, acl), aclexplode(acl) ORDER BY step
        LOOP
            EXECUTE command;
        END LOOP;
    END LOOP;
END $$;

-- A view, a rule or an SQL-standard function of the app's may depend on the old forms. They then stay under another name,
-- and go on working.
DO $$ BEGIN
    DROP FUNCTION publish(text, jsonb, text, text[]), publish(text, json, text, text[]), publish(text, text, text, text[]);
EXCEPTION WHEN dependent_objects_still_exist THEN
    ALTER FUNCTION publish(text, jsonb, text, text[]) RENAME TO publish_untraced;
    ALTER FUNCTION publish(text, json, text, text[]) RENAME TO publish_untraced;
    ALTER FUNCTION publish(text, text, text, text[]) RENAME TO publish_untraced;
    CREATE OR REPLACE FUNCTION publish_untraced(name text, data text, event_id text DEFAULT NULL, audience text[] DEFAULT NULL)
    RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN mcp_events.publish(name, data, event_id, audience); END';
END $$;
