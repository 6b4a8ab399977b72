CREATE TABLE failures (
    subscription INTEGER NOT NULL,
    id INTEGER NOT NULL,
    position INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    at INTEGER NOT NULL,
    microseconds INTEGER NOT NULL,
    http_status INTEGER,
    cause TEXT NOT NULL,
    retry_at INTEGER,
    PRIMARY KEY (subscription, id)
) STRICT;
CREATE INDEX failures_by_id ON failures (id);

CREATE TABLE last_deliveries (
    subscription INTEGER PRIMARY KEY,
    at INTEGER NOT NULL
) STRICT;

CREATE TABLE envelopes (
    subscription INTEGER PRIMARY KEY,
    secret BLOB,
    previous_secret BLOB,
    node TEXT NOT NULL
) STRICT;

CREATE TRIGGER forget_subscription AFTER DELETE ON subscriptions BEGIN
    DELETE FROM failures WHERE subscription = OLD.key;
    DELETE FROM last_deliveries WHERE subscription = OLD.key;
    DELETE FROM envelopes WHERE subscription = OLD.key;
END;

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
    at INTEGER NOT NULL
) STRICT;
CREATE INDEX refusals_by_time ON refusals (at);
CREATE INDEX refusals_by_owner ON refusals (owner, at);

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
