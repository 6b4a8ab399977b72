-- What is kept for looking back and for polls, as the SQLite store's 4.sql describes it.

CREATE TABLE failures (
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
CREATE INDEX failures_by_id ON failures (id);

CREATE TABLE last_deliveries (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    at bigint NOT NULL
);

CREATE TABLE envelopes (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    secret bytea,
    previous_secret bytea,
    node text NOT NULL
);

CREATE TABLE refusals (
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
CREATE INDEX refusals_by_time ON refusals (at);
CREATE INDEX refusals_by_owner ON refusals (owner, at);

CREATE TABLE sources (
    name text PRIMARY KEY,
    heard_at bigint,
    stored_at bigint,
    stored bigint NOT NULL,
    ignored bigint NOT NULL,
    refused bigint NOT NULL,
    polled_at bigint,
    poll_error text
);

CREATE TABLE polls (
    source text PRIMARY KEY,
    version bigint NOT NULL,
    note text NOT NULL
);

CREATE TABLE seen (
    source text NOT NULL,
    item bigint NOT NULL,
    hash bigint NOT NULL,
    PRIMARY KEY (source, item)
);

-- False if the version has moved on. Whoever calls it appends the change's events in the same statement.
CREATE FUNCTION save_seen(polled text, known bigint, new_note text, items bigint[], hashes bigint[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    INSERT INTO polls AS p VALUES (polled, known + 1, new_note)
    ON CONFLICT (source) DO UPDATE SET version = known + 1, note = new_note WHERE p.version = known;
    IF NOT FOUND THEN RETURN false; END IF;
    DELETE FROM seen WHERE source = polled AND item = ANY (items);
    INSERT INTO seen SELECT polled, * FROM unnest(items, hashes) c (item, hash) WHERE c.hash IS NOT NULL;
    RETURN true;
END $$;

-- Nodes add to the same rows, so they take turns. The lock's second key is 5, and nothing else waits for it.
CREATE FUNCTION save_notes(
    failed json, delivered json, refused_now json, heard json, settled bigint[],
    kept_failures bigint, kept_of_owner bigint, kept_of_principals bigint
) RETURNS void LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    each_key bigint;
    each_kind text;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 5);
    INSERT INTO failures SELECT f.* FROM json_populate_recordset(NULL::failures, failed) f
    WHERE EXISTS (SELECT FROM subscriptions WHERE key = f.subscription OFFSET 0) ON CONFLICT DO NOTHING;
    FOR each_key IN SELECT DISTINCT subscription FROM json_populate_recordset(NULL::failures, failed) LOOP
        DELETE FROM failures WHERE subscription = each_key
            AND id <= (SELECT id FROM failures WHERE subscription = each_key ORDER BY id DESC LIMIT 1 OFFSET kept_failures);
    END LOOP;

    INSERT INTO last_deliveries AS l SELECT d.* FROM json_populate_recordset(NULL::last_deliveries, delivered) d
    WHERE EXISTS (SELECT FROM subscriptions WHERE key = d.subscription OFFSET 0)
    ON CONFLICT (subscription) DO UPDATE SET at = greatest(l.at, excluded.at);

    INSERT INTO refusals AS r SELECT * FROM json_populate_recordset(NULL::refusals, refused_now)
    ON CONFLICT (id) DO UPDATE SET cause = excluded.cause, count = r.count + excluded.count,
        first_at = least(r.first_at, excluded.first_at), at = greatest(r.at, excluded.at);
    FOR each_key IN SELECT DISTINCT owner FROM json_populate_recordset(NULL::refusals, refused_now) LOOP
        DELETE FROM refusals
        WHERE id = ANY (ARRAY(SELECT id FROM refusals WHERE owner = each_key ORDER BY at DESC OFFSET kept_of_owner));
    END LOOP;
    FOR each_kind IN SELECT DISTINCT kind FROM json_populate_recordset(NULL::refusals, refused_now) WHERE principal IS NOT NULL LOOP
        DELETE FROM refusals WHERE id = ANY (ARRAY(
            SELECT id FROM refusals WHERE kind = each_kind AND principal IS NOT NULL ORDER BY at DESC OFFSET kept_of_principals
        ));
    END LOOP;

    INSERT INTO sources AS s SELECT * FROM json_populate_recordset(NULL::sources, heard)
    ON CONFLICT (name) DO UPDATE SET heard_at = greatest(s.heard_at, excluded.heard_at),
        stored_at = greatest(s.stored_at, excluded.stored_at), stored = s.stored + excluded.stored,
        ignored = s.ignored + excluded.ignored, refused = s.refused + excluded.refused,
        polled_at = coalesce(excluded.polled_at, s.polled_at),
        poll_error = CASE WHEN excluded.polled_at IS NULL THEN s.poll_error ELSE excluded.poll_error END;

    DELETE FROM envelopes WHERE subscription = ANY (settled);
END $$;

-- True if another step may have work to do.
CREATE FUNCTION trim_notes(moment bigint, first_attempt bigint, step bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(x'4d435045'::int, 5) THEN RETURN false; END IF;
    DELETE FROM refusals WHERE at < moment;
    DELETE FROM failures
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM failures WHERE id < first_attempt LIMIT step FOR UPDATE SKIP LOCKED));
    RETURN FOUND;
END $$;

REVOKE ALL ON FUNCTION save_seen, save_notes, trim_notes FROM PUBLIC;
