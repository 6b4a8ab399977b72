-- The number of the subscribe request that set its terms. An earlier request cannot change them.
ALTER TABLE subscriptions ADD COLUMN request INTEGER NOT NULL DEFAULT 0;

-- The shelves: retries that a lane has no room for. A row goes when it is taken back, or with its event.
CREATE TABLE retries (
    position INTEGER NOT NULL,
    subscription INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    due INTEGER NOT NULL,
    PRIMARY KEY (position, subscription)
) STRICT;
CREATE INDEX retries_by_due ON retries (subscription, due, position);
CREATE INDEX retries_by_position ON retries (subscription, position);

-- The clock was set back before each of these events. Between two of them, received_at never falls.
CREATE TABLE clock_steps (
    position INTEGER PRIMARY KEY
) STRICT;

-- For events that their sender can tell of under several ids: the id of the first, by a hash of what happened.
CREATE TABLE identities (
    identity TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    at INTEGER NOT NULL
) STRICT;
CREATE INDEX identities_by_time ON identities (at);

-- A digest that has closed: a subscription's matching events from `first` through `position`.
-- `withheld` lists those that the hook kept out of it. A row goes with the event at its position.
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
