-- Shelves, numbered requests, steps of the clock, identities and digests, as the SQLite store's 2.sql describes them.
--
-- A node of the first release goes on working beside all this. It reads whole rows of `subscriptions` and
-- `events`, so those gain no column.

CREATE TABLE retries (
    position bigint NOT NULL,
    subscription bigint NOT NULL,
    attempts bigint NOT NULL,
    due bigint NOT NULL,
    PRIMARY KEY (position, subscription)
);
CREATE INDEX retries_by_due ON retries (subscription, due, position);
CREATE INDEX retries_by_position ON retries (subscription, position);

CREATE SEQUENCE request_numbers;

CREATE TABLE requests (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    number bigint NOT NULL
);

CREATE TABLE clock_steps (
    position bigint PRIMARY KEY
);

CREATE TABLE identities (
    identity text PRIMARY KEY,
    id text NOT NULL,
    at bigint NOT NULL
);
CREATE INDEX identities_by_time ON identities (at);

CREATE TABLE digests (
    position bigint NOT NULL,
    subscription bigint NOT NULL,
    first bigint NOT NULL,
    id text NOT NULL,
    closed_at bigint NOT NULL,
    withheld text NOT NULL,
    PRIMARY KEY (position, subscription)
);
CREATE INDEX digests_by_subscription ON digests (subscription, position);
CREATE INDEX digests_by_id ON digests (id);

CREATE OR REPLACE FUNCTION append(
    ids text[], names text[], timestamps text[], audiences text[], payloads text[], fulls text[], received bigint,
    known_head bigint, OUT added bigint[], OUT head bigint
) LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    latest bigint;
    is_set_back boolean;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 1);
    head := head();
    IF head < known_head THEN RAISE 'the database has lost commits that this node saw; restart every node'; END IF;
    latest := coalesce((SELECT received_at FROM events WHERE position = head), 0);
    is_set_back := latest - received > 60000;
    IF NOT is_set_back THEN received := greatest(received, latest); END IF;
    WITH given AS (
        SELECT *, row_number() OVER (PARTITION BY id COLLATE "C", name COLLATE "C" ORDER BY place) AS repeat
        FROM unnest(ids, names) WITH ORDINALITY AS given (id, name, place)
    ), fresh AS (
        SELECT place, head + row_number() OVER (ORDER BY place) AS position FROM given
        WHERE repeat = 1 AND NOT EXISTS (SELECT FROM events e WHERE (e.id, e.name) = (given.id, given.name) OFFSET 0)
    ), whole AS (
        SELECT * FROM unnest(ids, names, timestamps, audiences, payloads, fulls)
            WITH ORDINALITY AS whole (id, name, timestamp, audience, data, record, place)
        JOIN fresh USING (place)
    ), logged AS (
        INSERT INTO events SELECT position, id, name, timestamp, received, audience, data FROM whole
    ), recorded AS (
        INSERT INTO records SELECT position, record FROM whole WHERE record IS NOT NULL
    )
    SELECT coalesce(array_agg(place), '{}') INTO added FROM fresh;
    IF is_set_back AND cardinality(added) > 0 THEN INSERT INTO clock_steps VALUES (head + 1); END IF;
    head := head + cardinality(added);
END $$;

-- The last position from `low` to `high` that was received before `moment`, or else `low`.
CREATE FUNCTION search_by_time(low bigint, high bigint, moment bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = mcp_events AS $$
DECLARE
    middle bigint := low + 1;
BEGIN
    WHILE low < high LOOP
        IF (SELECT received_at FROM events WHERE position = middle) < moment THEN low := middle;
        ELSE high := middle - 1;
        END IF;
        middle := high - (high - low) / 2;
    END LOOP;
    RETURN low;
END $$;

CREATE OR REPLACE FUNCTION position_before(moment bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = mcp_events AS $$
DECLARE
    passed bigint := (SELECT trimmed FROM store);
    ahead bigint := extract(epoch FROM now()) * 1000 + 60000;
    step bigint;
    reached bigint;
BEGIN
    FOR step IN SELECT position FROM clock_steps WHERE position > passed ORDER BY position LOOP
        reached := search_by_time(passed, step - 1, moment);
        IF reached < step - 1 AND (
            (SELECT received_at FROM events WHERE position = reached + 1) <= ahead
            OR (SELECT received_at FROM events WHERE position = step) >= moment
        ) THEN RETURN reached; END IF;
        passed := step - 1;
    END LOOP;
    RETURN search_by_time(passed, head(), moment);
END $$;

-- trim_step, and then the rows that belonged to the events that it removed.
CREATE FUNCTION trim_all_step(moment bigint, step bigint, OUT through bigint, OUT more boolean)
LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    SELECT * INTO through, more FROM trim_step(moment, step);
    IF NOT pg_try_advisory_xact_lock(x'4d435045'::int, 4) THEN RETURN; END IF;
    DELETE FROM clock_steps WHERE position <= through;
    DELETE FROM retries
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM retries WHERE position <= through LIMIT step FOR UPDATE SKIP LOCKED));
    more := more OR FOUND;
    DELETE FROM digests
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM digests WHERE position <= through LIMIT step FOR UPDATE SKIP LOCKED));
    more := more OR FOUND;
    DELETE FROM identities
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM identities WHERE at < moment LIMIT step FOR UPDATE SKIP LOCKED));
    more := more OR FOUND;
END $$;

-- grant_subscription, unless a request with a higher number has set the terms.
CREATE FUNCTION grant_in_order(
    terms json, verified boolean, cap bigint, request bigint,
    OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint
) LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    given subscriptions := json_populate_record(NULL::subscriptions, terms);
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    is_superseded := EXISTS (
        SELECT FROM subscriptions JOIN requests ON subscription = key
        WHERE id = given.id AND ended_at IS NULL AND (expires_at <= given.created_at) IS NOT TRUE AND number > request
    );
    IF is_superseded THEN RETURN; END IF;
    SELECT * INTO granted, starts, is_new, replaced FROM grant_subscription(terms, verified, cap);
    IF granted IS NOT NULL THEN
        INSERT INTO requests VALUES (granted, request) ON CONFLICT (subscription) DO UPDATE SET number = request;
    END IF;
END $$;

-- save_checkpoint, with the shelves and digests of the same shards.
CREATE FUNCTION save_whole_checkpoint(
    positions json, changed json, resent json, excepted json, unshelved json, shelved json, closed json
) RETURNS void LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    held bigint[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared(x'4d435045'::int, 2), pg_advisory_xact_lock_shared(x'4d435045'::int, 3);
    IF json_array_length(unshelved) + json_array_length(shelved) + json_array_length(closed) > 0 THEN
        held := ARRAY(
            SELECT s.shard FROM shards s JOIN json_populate_recordset(NULL::shards, positions) p USING (shard, node, fence)
            WHERE s.serial < p.serial FOR UPDATE OF s
        );
        DELETE FROM retries r USING json_populate_recordset(NULL::retries, unshelved) u
        WHERE (r.position, r.subscription) = (u.position, u.subscription) AND u.subscription % 32 = ANY (held)
            AND EXISTS (SELECT FROM subscriptions WHERE key = u.subscription AND ended_at IS NULL);
        -- A node of the first release delivers what was on a shelf from the log, and leaves the rows behind.
        DELETE FROM retries WHERE subscription = ANY (ARRAY(
            SELECT subscription
            FROM (SELECT DISTINCT subscription FROM json_populate_recordset(NULL::retries, shelved)) shelving
            LEFT JOIN lanes USING (subscription)
            WHERE subscription % 32 = ANY (held) AND lane::json #>> '{further,shelf}' IS NULL
                AND EXISTS (SELECT FROM subscriptions WHERE key = subscription AND ended_at IS NULL)
        ));
        INSERT INTO retries SELECT * FROM json_populate_recordset(NULL::retries, shelved)
        WHERE subscription % 32 = ANY (held)
        ON CONFLICT (position, subscription) DO UPDATE SET attempts = excluded.attempts, due = excluded.due;
        INSERT INTO digests SELECT * FROM json_populate_recordset(NULL::digests, closed)
        WHERE subscription % 32 = ANY (held)
        ON CONFLICT (position, subscription) DO UPDATE SET withheld = excluded.withheld;
    END IF;
    PERFORM save_checkpoint(positions, changed, resent, excepted);
END $$;

REVOKE ALL ON FUNCTION search_by_time, trim_all_step, grant_in_order, save_whole_checkpoint FROM PUBLIC;
