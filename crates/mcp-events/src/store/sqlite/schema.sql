-- The schema of a new store. `migrations/` brings an older store to the same schema, and a test compares the two.
--
-- Times are Unix milliseconds. Lists and schemas are JSON text. An empty `tenant` means no tenant.

-- ## The store as a whole

CREATE TABLE store (
    -- Of the secret key that is in force.
    key_fingerprint BLOB,
    -- Retention has removed every position through this one.
    trimmed INTEGER NOT NULL,
    -- The router's position at the last checkpoint.
    routed INTEGER NOT NULL,
    -- `usage` counts the events through this position.
    counted INTEGER NOT NULL DEFAULT 0
) STRICT;
INSERT INTO store VALUES (NULL, 0, 0, 0);

-- One row for each run of the server. A cursor names its epoch: see epochs.rs.
CREATE TABLE epochs (
    id INTEGER PRIMARY KEY,
    last_position INTEGER,
    ended_at INTEGER NOT NULL DEFAULT 0
) STRICT;

-- The keys that the store had before the key with this fingerprint, sealed under that key.
CREATE TABLE keyrings (
    fingerprint BLOB PRIMARY KEY,
    earlier BLOB NOT NULL,
    -- When the last secret was sealed again with the new key.
    resealed_at INTEGER
) STRICT;

-- Sealed state of the code around the library, such as sign-ins and the TLS certificate. See key_values.rs.
CREATE TABLE key_values (
    key TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    value BLOB NOT NULL
) STRICT;

CREATE TABLE event_types (
    name TEXT PRIMARY KEY,
    payload_schema TEXT NOT NULL,
    -- A hash of the type's filters and access. They have applied to every position after rules_since.
    rules TEXT NOT NULL,
    rules_since INTEGER NOT NULL
) STRICT;

-- ## The log

-- An erased event keeps its position and received_at. Its id is `#position`, and its name is empty.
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
    -- The id leads, because an operator looks an event up by its id alone.
    UNIQUE (id, name, tenant)
) STRICT;
-- SQLite ends every index with the position. The condition leaves out erased events, and a statement must repeat it
-- to use this index. That keeps the planner from choosing it for a search by id, which would read a tenant's whole log.
CREATE INDEX events_by_tenant ON events (tenant, name) WHERE name <> '';
CREATE INDEX events_by_name ON events (name);

-- The full record of an event, which `get_event` returns.
CREATE TABLE records (
    position INTEGER PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;

-- The clock was set back before each of these events. Between two of them, received_at never falls.
CREATE TABLE clock_steps (
    position INTEGER PRIMARY KEY
) STRICT;

-- Some providers send one happening under several ids. This maps a hash of the happening to the first event's id.
CREATE TABLE identities (
    identity TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    at INTEGER NOT NULL,
    -- Hashes of the thing that it happened to, and of the state that it left the thing in.
    subject TEXT,
    state TEXT
) STRICT;
CREATE INDEX identities_by_time ON identities (at);
CREATE INDEX identities_by_subject ON identities (subject) WHERE subject IS NOT NULL;

-- An erasure overwrites the file's free pages by inserting these rows, and then deletes them.
CREATE TABLE zeros (
    zeros BLOB NOT NULL
) STRICT;

-- ## Subscriptions

-- A subscription that has ended is kept, without its secrets, until retention passes.
CREATE TABLE subscriptions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    principal TEXT NOT NULL,
    scopes TEXT NOT NULL,
    credential TEXT NOT NULL,
    name TEXT NOT NULL,
    arguments TEXT NOT NULL,
    url TEXT NOT NULL,
    dialect TEXT NOT NULL,
    secret BLOB,
    previous_secret BLOB,
    previous_secret_until INTEGER,
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    -- Delivery covers the positions after this one.
    start INTEGER NOT NULL,
    ended_at INTEGER,
    ending TEXT,
    -- The head of the log, and the subscription's row of `queues`, when it ended.
    end_position INTEGER,
    end_queue TEXT,
    -- The number of the subscribe request that last changed it. A request with a lower number cannot.
    request INTEGER NOT NULL DEFAULT 0,
    tenant TEXT NOT NULL DEFAULT '',
    -- Why it is paused, if it is.
    paused TEXT
) STRICT;
CREATE UNIQUE INDEX live_by_id ON subscriptions (id) WHERE ended_at IS NULL;
CREATE INDEX by_tenant ON subscriptions (tenant);
CREATE INDEX by_principal ON subscriptions (principal);
CREATE INDEX live_by_expiry ON subscriptions (expires_at) WHERE ended_at IS NULL;
CREATE INDEX ended_by_principal ON subscriptions (principal, tenant) WHERE ended_at IS NOT NULL;
CREATE INDEX ended_by_time ON subscriptions (ended_at) WHERE ended_at IS NOT NULL;

-- How many live subscriptions each principal has, so that checking the limit counts no rows.
CREATE TABLE principals (
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    live INTEGER NOT NULL,
    PRIMARY KEY (principal, tenant)
) STRICT;

-- When each callback last answered a challenge.
CREATE TABLE verifications (
    tenant TEXT NOT NULL,
    principal TEXT NOT NULL,
    url TEXT NOT NULL,
    verified_at INTEGER NOT NULL,
    PRIMARY KEY (principal, tenant, url)
) STRICT;
CREATE INDEX verifications_by_time ON verifications (verified_at);

-- The secrets of an ended subscription, kept until `node` has sent its `terminated` envelope or given up.
CREATE TABLE envelopes (
    subscription INTEGER PRIMARY KEY,
    secret BLOB,
    previous_secret BLOB,
    node TEXT NOT NULL
) STRICT;

-- ## The progress of delivery

-- The queue of each subscription that has deliveries outstanding, as JSON.
CREATE TABLE queues (
    subscription INTEGER PRIMARY KEY,
    queue TEXT NOT NULL
) STRICT;

-- Retries that did not fit in their queue's memory. A row goes when the queue loads it, or with its event.
CREATE TABLE retries (
    position INTEGER NOT NULL,
    subscription INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (position, subscription)
) STRICT;
CREATE INDEX retries_by_due ON retries (subscription, due, position);
CREATE INDEX retries_by_position ON retries (subscription, position);

-- Events that a subscription matched and did not get, because delivery gave up or the hook withheld them.
CREATE TABLE missed (
    position INTEGER NOT NULL,
    subscription INTEGER NOT NULL,
    kind TEXT NOT NULL,
    cause TEXT NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (position, subscription)
) STRICT;
CREATE INDEX missed_by_time ON missed (at);
CREATE INDEX missed_by_subscription ON missed (subscription);
CREATE INDEX given_up ON missed (position, subscription) WHERE kind = 'given_up';

-- A closed digest holds a subscription's matching events from `first` through `position`.
-- `withheld` lists the events that the hook kept out of it. A row goes with the event at its position.
CREATE TABLE digests (
    position INTEGER NOT NULL,
    subscription INTEGER NOT NULL,
    first INTEGER NOT NULL,
    id TEXT NOT NULL,
    closed_at INTEGER NOT NULL,
    withheld TEXT NOT NULL,
    PRIMARY KEY (position, subscription)
) STRICT;
CREATE INDEX digests_by_subscription ON digests (subscription, position);
CREATE INDEX digests_by_id ON digests (id);

-- ## Sources

-- Each tenant's own way into a source. See connections.rs. The columns from `heard_at` on are diagnostics.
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

-- What each polled source has seen. See polling.rs.
CREATE TABLE polls (
    source TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    note TEXT NOT NULL
) STRICT;

CREATE TABLE seen (
    source TEXT NOT NULL,
    item INTEGER NOT NULL,
    hash INTEGER NOT NULL,
    PRIMARY KEY (source, item)
) STRICT;

-- ## Watches

-- What subscribers have asked to be watched. See watches.rs. `held_at` changes with each hold, and `version` with each
-- check or restart. An idle watch has no hold, and is deleted when it comes due.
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

-- Who keeps a watch going: a stream or pollers with a lease, or else the subscription whose id is the holder.
CREATE TABLE holds (
    watch TEXT NOT NULL,
    holder TEXT NOT NULL,
    until INTEGER,
    PRIMARY KEY (watch, holder)
) STRICT;

CREATE TRIGGER forget_watch AFTER DELETE ON watches BEGIN
    DELETE FROM holds WHERE watch = OLD.id;
END;

-- ## Diagnostics, which delivery never reads

-- Each subscription's latest failed attempts. The id holds the time: see `AttemptId`.
CREATE TABLE failures (
    subscription INTEGER NOT NULL,
    id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    at INTEGER NOT NULL,
    microseconds INTEGER NOT NULL,
    http_status INTEGER,
    cause TEXT NOT NULL,
    -- Null for the last attempt.
    retry_at INTEGER,
    PRIMARY KEY (subscription, id)
) STRICT;
CREATE INDEX failures_by_id ON failures (id);

-- How many of each subscription's attempts succeeded and failed. The columns from `at` on are of its latest delivery.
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

-- What each tenant has used, by UTC day since the Unix epoch. Retention leaves these rows.
CREATE TABLE usage (
    tenant TEXT NOT NULL,
    day INTEGER NOT NULL,
    events INTEGER NOT NULL,
    deliveries INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    PRIMARY KEY (tenant, day)
) STRICT;
CREATE INDEX usage_by_day ON usage (day, tenant);

-- Refusals that are alike share a row. `RefusalRow` says what the id and the owner are.
CREATE TABLE refusals (
    id INTEGER PRIMARY KEY,
    owner INTEGER NOT NULL,
    kind TEXT NOT NULL,
    source TEXT,
    principal TEXT,
    tenant TEXT,
    name TEXT,
    cause TEXT NOT NULL,
    count INTEGER NOT NULL,
    first_at INTEGER NOT NULL,
    at INTEGER NOT NULL,
    connection TEXT
) STRICT;
CREATE INDEX refusals_by_time ON refusals (at);
CREATE INDEX refusals_by_owner ON refusals (owner, at);

-- What each source has sent. Retention leaves these rows, so that a long silence shows.
CREATE TABLE sources (
    name TEXT PRIMARY KEY,
    heard_at INTEGER,
    stored_at INTEGER,
    stored INTEGER NOT NULL,
    ignored INTEGER NOT NULL,
    refused INTEGER NOT NULL,
    polled_at INTEGER,
    poll_error TEXT
) STRICT;
