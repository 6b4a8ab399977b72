-- Gives the tenant a column of its own. It was packed into others, as `id@tenant` and `url#tenant`.

-- migrations.rs then moves the events across in batches.
DROP INDEX events_by_name;
ALTER TABLE events RENAME TO old_events;
CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    timestamp TEXT NOT NULL,
    received_at INTEGER NOT NULL,
    audience TEXT,
    traceparent TEXT,
    data TEXT NOT NULL,
    UNIQUE (id, name, tenant)
) STRICT;
CREATE INDEX events_by_tenant ON events (tenant, name) WHERE name <> '';
CREATE INDEX events_by_name ON events (name);

-- A large publish kept its texts in `parts`, and left their own columns empty. The backfill does the same for `data`.
UPDATE records SET record = (
    SELECT text FROM places JOIN parts ON id = part WHERE places.position = records.position AND kind = 'record'
) WHERE position IN (SELECT position FROM places WHERE kind = 'record');

DROP INDEX by_tenant;
DROP INDEX live_in_tenants;
ALTER TABLE subscriptions RENAME COLUMN tenant TO old_tenant;
ALTER TABLE subscriptions ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
UPDATE subscriptions SET tenant = old_tenant WHERE old_tenant IS NOT NULL;
ALTER TABLE subscriptions DROP COLUMN old_tenant;
CREATE INDEX by_tenant ON subscriptions (tenant);

DROP TABLE principals;
CREATE TABLE principals (
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    live INTEGER NOT NULL,
    PRIMARY KEY (principal, tenant)
) STRICT;
INSERT INTO principals SELECT tenant, principal, count(*) FROM subscriptions WHERE ended_at IS NULL GROUP BY 1, 2;

DROP INDEX verifications_by_time;
ALTER TABLE verifications RENAME TO old_verifications;
CREATE TABLE verifications (
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    url TEXT NOT NULL,
    verified_at INTEGER NOT NULL,
    PRIMARY KEY (principal, tenant, url)
) STRICT;
CREATE INDEX verifications_by_time ON verifications (verified_at);
INSERT INTO verifications
SELECT substr(url, instr(url || '#', '#') + 1), principal, substr(url, 1, instr(url || '#', '#') - 1), verified_at
FROM old_verifications;
DROP TABLE old_verifications;

-- A queue's record had a part of its state in the member `further`.
UPDATE lanes SET lane = json_set(
    json_remove(lane, '$.further'),
    '$.resume_after', coalesce(lane ->> '$.further.resume_after', lane ->> '$.resume_after'),
    '$.ahead', lane -> '$.further.ahead',
    '$.spill', lane -> '$.further.shelf',
    '$.pending', json((SELECT json_group_array(json(value) ORDER BY value ->> 0) FROM (
        SELECT value FROM json_each(lane, '$.pending') UNION ALL SELECT value FROM json_each(lane, '$.further.pending')
    )))
) WHERE lane ->> '$.further' IS NOT NULL;

UPDATE subscriptions SET end_lane = json_set(
    json_remove(end_lane, '$.further'),
    '$.resume_after', coalesce(end_lane ->> '$.further.resume_after', end_lane ->> '$.resume_after'),
    '$.ahead', end_lane -> '$.further.ahead',
    '$.spill', end_lane -> '$.further.shelf',
    '$.pending', json((SELECT json_group_array(json(value) ORDER BY value ->> 0) FROM (
        SELECT value FROM json_each(end_lane, '$.pending') UNION ALL SELECT value FROM json_each(end_lane, '$.further.pending')
    )))
) WHERE end_lane ->> '$.further' IS NOT NULL;

ALTER TABLE lanes RENAME TO queues;
ALTER TABLE queues RENAME COLUMN lane TO queue;
ALTER TABLE subscriptions RENAME COLUMN end_lane TO end_queue;
DROP INDEX exceptions_by_time;
DROP INDEX given_up;
ALTER TABLE exceptions RENAME TO missed;
CREATE INDEX missed_by_time ON missed (at);
CREATE INDEX given_up ON missed (position, subscription) WHERE kind = 'given_up';

ALTER TABLE epochs ADD COLUMN ended_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN paused TEXT;
CREATE INDEX ended_by_principal ON subscriptions (principal, tenant) WHERE ended_at IS NOT NULL;
CREATE INDEX missed_by_subscription ON missed (subscription);

ALTER TABLE identities ADD COLUMN subject TEXT;
ALTER TABLE identities ADD COLUMN state TEXT;
CREATE INDEX identities_by_subject ON identities (subject) WHERE subject IS NOT NULL;

CREATE TABLE key_values (
    key TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    value BLOB NOT NULL
) STRICT;

CREATE TABLE watches (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    name TEXT NOT NULL,
    arguments TEXT NOT NULL,
    target TEXT NOT NULL,
    due INTEGER NOT NULL,
    held_at INTEGER NOT NULL,
    version INTEGER NOT NULL DEFAULT 0,
    is_idle INTEGER NOT NULL DEFAULT 0,
    is_restarted INTEGER NOT NULL DEFAULT 0,
    checked_at INTEGER,
    error TEXT,
    state TEXT NOT NULL
) STRICT;
CREATE INDEX watches_by_due ON watches (due);
CREATE INDEX watches_by_target ON watches (target, due);
CREATE INDEX watches_by_principal ON watches (principal, tenant);
CREATE TABLE holds (
    watch TEXT NOT NULL,
    holder TEXT NOT NULL,
    until INTEGER,
    PRIMARY KEY (watch, holder)
) STRICT;
CREATE TRIGGER forget_watch AFTER DELETE ON watches BEGIN
    DELETE FROM holds WHERE watch = OLD.id;
END;

ALTER TABLE refusals ADD COLUMN connection TEXT;
ALTER TABLE store ADD COLUMN counted INTEGER NOT NULL DEFAULT 0;
UPDATE store SET counted = coalesce((SELECT max(position) FROM old_events), trimmed);

DROP TRIGGER forget_subscription;
CREATE TABLE delivery_stats (
    subscription INTEGER PRIMARY KEY,
    deliveries INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    at INTEGER,
    id INTEGER,
    position INTEGER,
    attempt INTEGER,
    microseconds INTEGER,
    http_status INTEGER
) STRICT;
CREATE INDEX delivery_stats_by_id ON delivery_stats (id);

CREATE TRIGGER forget_subscription AFTER DELETE ON subscriptions BEGIN
    DELETE FROM failures WHERE subscription = OLD.key;
    DELETE FROM delivery_stats WHERE subscription = OLD.key;
    DELETE FROM envelopes WHERE subscription = OLD.key;
END;

INSERT INTO delivery_stats (subscription, deliveries, failures, at) SELECT subscription, 0, 0, at FROM last_deliveries;
DROP TABLE last_deliveries;

CREATE TABLE usage (
    tenant TEXT NOT NULL,
    day INTEGER NOT NULL,
    events INTEGER NOT NULL,
    deliveries INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    PRIMARY KEY (tenant, day)
) STRICT;
CREATE INDEX usage_by_day ON usage (day, tenant);

CREATE TABLE connections (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    tenant TEXT NOT NULL,
    secrets BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    heard_at INTEGER,
    refused_at INTEGER,
    stored INTEGER NOT NULL DEFAULT 0,
    ignored INTEGER NOT NULL DEFAULT 0,
    refused INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX connections_by_tenant ON connections (tenant, source);
