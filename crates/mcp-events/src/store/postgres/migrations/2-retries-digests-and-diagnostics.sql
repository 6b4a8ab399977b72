-- The tables that came after the first release. A store of version 1 may have them already.

CREATE TABLE IF NOT EXISTS retries (
    position bigint NOT NULL,
    subscription bigint NOT NULL,
    attempts bigint NOT NULL,
    due bigint NOT NULL,
    PRIMARY KEY (position, subscription)
);
CREATE INDEX IF NOT EXISTS retries_by_due ON retries (subscription, due, position);
CREATE INDEX IF NOT EXISTS retries_by_position ON retries (subscription, position);

CREATE SEQUENCE IF NOT EXISTS request_numbers;

CREATE TABLE IF NOT EXISTS requests (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    number bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS clock_steps (
    position bigint PRIMARY KEY
);

CREATE TABLE IF NOT EXISTS identities (
    identity text PRIMARY KEY,
    id text NOT NULL,
    at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS identities_by_time ON identities (at);

CREATE TABLE IF NOT EXISTS digests (
    position bigint NOT NULL,
    subscription bigint NOT NULL,
    first bigint NOT NULL,
    id text NOT NULL,
    closed_at bigint NOT NULL,
    withheld text NOT NULL,
    PRIMARY KEY (position, subscription)
);
CREATE INDEX IF NOT EXISTS digests_by_subscription ON digests (subscription, position);
CREATE INDEX IF NOT EXISTS digests_by_id ON digests (id);

CREATE TABLE IF NOT EXISTS tenants (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    principal text NOT NULL,
    tenant text NOT NULL
);

CREATE TABLE IF NOT EXISTS tenant_fields (
    name text PRIMARY KEY,
    field text NOT NULL
);

CREATE TABLE IF NOT EXISTS keyrings (
    fingerprint bytea PRIMARY KEY,
    earlier bytea NOT NULL,
    resealed_at bigint
);

CREATE TABLE IF NOT EXISTS failures (
    subscription bigint NOT NULL REFERENCES subscriptions ON DELETE CASCADE,
    id bigint NOT NULL,
    position bigint NOT NULL,
    attempt bigint NOT NULL,
    at bigint NOT NULL,
    microseconds bigint NOT NULL,
    http_status bigint,
    cause text NOT NULL,
    retry_at bigint,
    PRIMARY KEY (subscription, id)
);
CREATE INDEX IF NOT EXISTS failures_by_id ON failures (id);

CREATE TABLE IF NOT EXISTS last_deliveries (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    at bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS envelopes (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    secret bytea,
    previous_secret bytea,
    node text NOT NULL
);

CREATE TABLE IF NOT EXISTS refusals (
    id bigint PRIMARY KEY,
    owner bigint NOT NULL,
    kind text NOT NULL,
    source text,
    principal text,
    tenant text,
    name text,
    cause text NOT NULL,
    count bigint NOT NULL,
    first_at bigint NOT NULL,
    at bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS refusals_by_time ON refusals (at);
CREATE INDEX IF NOT EXISTS refusals_by_owner ON refusals (owner, at);

CREATE TABLE IF NOT EXISTS sources (
    name text PRIMARY KEY,
    heard_at bigint,
    stored_at bigint,
    stored bigint NOT NULL,
    ignored bigint NOT NULL,
    refused bigint NOT NULL,
    polled_at bigint,
    poll_error text
);

CREATE TABLE IF NOT EXISTS polls (
    source text PRIMARY KEY,
    version bigint NOT NULL,
    note text NOT NULL
);

CREATE TABLE IF NOT EXISTS seen (
    source text NOT NULL,
    item bigint NOT NULL,
    hash bigint NOT NULL,
    PRIMARY KEY (source, item)
);
