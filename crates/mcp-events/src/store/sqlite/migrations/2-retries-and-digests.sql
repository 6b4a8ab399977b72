ALTER TABLE subscriptions ADD COLUMN request INTEGER NOT NULL DEFAULT 0;

CREATE TABLE retries (
    position INTEGER NOT NULL,
    subscription INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (position, subscription)
) STRICT;
CREATE INDEX retries_by_due ON retries (subscription, due, position);
CREATE INDEX retries_by_position ON retries (subscription, position);

CREATE TABLE clock_steps (
    position INTEGER PRIMARY KEY
) STRICT;

CREATE TABLE identities (
    identity TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    at INTEGER NOT NULL
) STRICT;
CREATE INDEX identities_by_time ON identities (at);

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
