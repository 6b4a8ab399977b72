--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: mcp_events; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA mcp_events;


--
-- Name: append(text[], text[], text[], text[], text[], text[], bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.append(ids text[], names text[], timestamps text[], audiences text[], payloads text[], fulls text[], received bigint, known_head bigint, OUT added bigint[], OUT head bigint) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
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


--
-- Name: check_tenant(); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.check_tenant() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events', 'pg_temp'
    AS $$
DECLARE
    -- The name is the first member, and needs no escapes.
    wanted tenant_fields := (SELECT t FROM tenant_fields t WHERE name = split_part(left(NEW.event, 200), '"', 4));
    given json;
BEGIN
    IF wanted.field IS NULL THEN RETURN NEW; END IF;
    -- PostgreSQL cannot read a member of a document that has one of these escapes anywhere.
    given := regexp_replace(NEW.event, '\\u(0000|d[89a-f]..)', '\\ufffd', 'gi')::json -> 'data' -> wanted.field;
    IF (json_typeof(given) IN ('string', 'number') AND given::text <> '""') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s needs its tenant in data.%s, as a text or a whole number', wanted.name, wanted.field);
    END IF;
    RETURN NEW;
END $$;


--
-- Name: count_live(text, text); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.count_live(whose text, within text) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET search_path TO 'mcp_events'
    AS $$
BEGIN
    IF within IS NOT NULL THEN
        RETURN (SELECT count(*) FROM tenants t JOIN subscriptions ON key = subscription
                WHERE t.principal = whose AND tenant = within AND ended_at IS NULL);
    END IF;
    RETURN coalesce((SELECT live FROM principals WHERE principal = whose), 0)
        - (SELECT count(*) FROM tenants t JOIN subscriptions ON key = subscription
           WHERE t.principal = whose AND ended_at IS NULL);
END $$;


--
-- Name: delete_ended(text, text); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.delete_ended(whose text, within text) RETURNS bigint
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    keys bigint[];
    names text[];
BEGIN
    SELECT array_agg(key), array_agg(principal) INTO keys, names FROM (
        (SELECT key, principal FROM whole_subscriptions
         WHERE principal = whose AND (within IS NULL OR tenant = within) AND ended_at IS NOT NULL LIMIT 1000)
        UNION ALL
        (SELECT key, principal FROM whole_subscriptions WHERE whose IS NULL AND tenant = within AND ended_at IS NOT NULL LIMIT 1000)
    ) chosen;
    IF keys IS NULL THEN
        DELETE FROM verifications WHERE (whose IS NULL OR principal = whose)
            AND (within IS NULL OR strpos(url, '#') > 0 AND substr(url, strpos(url, '#') + 1) = within);
    ELSE
        DELETE FROM subscriptions WHERE key = ANY (keys);
        DELETE FROM exceptions WHERE subscription = ANY (keys);
        DELETE FROM retries WHERE subscription = ANY (keys);
        DELETE FROM digests WHERE subscription = ANY (keys);
    END IF;
    DELETE FROM principals WHERE live = 0 AND principal = ANY (names || whose);
    RETURN coalesce(cardinality(keys), 0);
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: subscriptions; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.subscriptions (
    key bigint NOT NULL,
    id text NOT NULL,
    principal text NOT NULL,
    scopes text NOT NULL,
    credential text NOT NULL,
    name text NOT NULL,
    arguments text NOT NULL,
    url text NOT NULL,
    dialect text NOT NULL,
    secret bytea,
    previous_secret bytea,
    previous_secret_until bigint,
    created_at bigint NOT NULL,
    expires_at bigint,
    start bigint NOT NULL,
    ended_at bigint,
    ending text,
    end_position bigint,
    end_lane text
);


--
-- Name: end_subscriptions(bigint[], text[], bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.end_subscriptions(keys bigint[], endings text[], moment bigint) RETURNS SETOF mcp_events.subscriptions
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    was subscriptions;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    FOR place IN 1 .. cardinality(keys) LOOP
        SELECT * INTO was FROM subscriptions WHERE key = keys[place] AND ended_at IS NULL;
        CONTINUE WHEN NOT FOUND;
        was.ending := endings[place];
        UPDATE subscriptions SET ended_at = moment, ending = was.ending, end_position = head(),
            secret = NULL, previous_secret = NULL,
            end_lane = (
                SELECT jsonb_build_object('resume_after', routed) || coalesce(jsonb_strip_nulls(lane::jsonb), '{}')
                FROM shards LEFT JOIN lanes ON subscription = was.key WHERE shard = was.key % 32
            )
        WHERE key = was.key;
        UPDATE principals SET live = live - 1 WHERE principal = was.principal;
        DELETE FROM lanes WHERE subscription = was.key;
        INSERT INTO messages (shard, subscription) VALUES (was.key % 32, was.key);
        RETURN NEXT was;
    END LOOP;
END $$;


--
-- Name: expire(bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.expire(moment bigint) RETURNS SETOF bigint
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    keys bigint[];
BEGIN
    IF NOT EXISTS (SELECT FROM subscriptions WHERE ended_at IS NULL AND expires_at <= moment) THEN RETURN; END IF;
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    keys := ARRAY(SELECT key FROM subscriptions WHERE ended_at IS NULL AND expires_at <= moment LIMIT 1000);
    RETURN QUERY SELECT key FROM end_subscriptions(keys, array_fill('expired'::text, ARRAY[cardinality(keys)]), moment);
END $$;


--
-- Name: grant_in_order(json, boolean, bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.grant_in_order(terms json, verified boolean, cap bigint, request bigint, OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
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


--
-- Name: grant_in_tenant(json, text, text, bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.grant_in_tenant(terms json, within text, verified_url text, cap bigint, request bigint, OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    given subscriptions := json_populate_record(NULL::subscriptions, terms);
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    IF verified_url IS NOT NULL THEN
        INSERT INTO verifications VALUES (given.principal, verified_url, given.created_at)
        ON CONFLICT (principal, url) DO UPDATE SET verified_at = excluded.verified_at;
    END IF;
    cap := cap + coalesce((SELECT live FROM principals WHERE principal = given.principal), 0)
        - count_live(given.principal, within);
    SELECT * INTO is_superseded, granted, starts, is_new, replaced FROM grant_in_order(terms, false, cap, request);
    IF is_new AND granted IS NOT NULL AND within IS NOT NULL THEN
        INSERT INTO tenants VALUES (granted, given.principal, within);
    END IF;
END $$;


--
-- Name: grant_subscription(json, boolean, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.grant_subscription(terms json, verified boolean, cap bigint, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    given subscriptions := json_populate_record(NULL::subscriptions, terms);
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    IF verified THEN
        INSERT INTO verifications VALUES (given.principal, given.url, given.created_at)
        ON CONFLICT (principal, url) DO UPDATE SET verified_at = excluded.verified_at;
    END IF;
    SELECT key INTO replaced FROM subscriptions WHERE id = given.id AND ended_at IS NULL AND expires_at <= given.created_at;
    IF FOUND THEN PERFORM end_subscriptions(ARRAY[replaced], ARRAY['expired'], given.created_at); END IF;

    UPDATE subscriptions SET (scopes, credential, dialect, secret, previous_secret, previous_secret_until, expires_at) =
        (given.scopes, given.credential, given.dialect, given.secret, given.previous_secret, given.previous_secret_until,
         given.expires_at)
    WHERE id = given.id AND ended_at IS NULL RETURNING key, start INTO granted, starts;
    is_new := NOT FOUND;
    IF is_new THEN
        IF coalesce((SELECT live FROM principals WHERE principal = given.principal), 0) >= cap THEN RETURN; END IF;
        given.key := nextval(pg_get_serial_sequence('subscriptions', 'key'));
        INSERT INTO subscriptions SELECT given.* RETURNING key, start INTO granted, starts;
        INSERT INTO principals AS p VALUES (given.principal, 1) ON CONFLICT (principal) DO UPDATE SET live = p.live + 1;
        INSERT INTO lanes VALUES (granted, json_build_object('resume_after', starts));
    END IF;
    INSERT INTO messages (shard, subscription) VALUES (granted % 32, granted);
END $$;


--
-- Name: events; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.events (
    "position" bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    "timestamp" text NOT NULL,
    received_at bigint NOT NULL,
    audience text,
    data text NOT NULL
);


--
-- Name: store; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.store (
    key_fingerprint bytea NOT NULL,
    trimmed bigint NOT NULL
);


--
-- Name: head(); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.head() RETURNS bigint
    LANGUAGE sql STABLE
    SET search_path TO 'mcp_events'
    RETURN (SELECT COALESCE((SELECT max(events."position") AS max FROM mcp_events.events), store.trimmed) AS "coalesce" FROM mcp_events.store);


--
-- Name: nodes; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.nodes (
    id text NOT NULL,
    config text NOT NULL,
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: leave(text); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.leave(me text) RETURNS void
    LANGUAGE sql
    SET search_path TO 'mcp_events'
    BEGIN ATOMIC
 SELECT pg_advisory_xact_lock(('01001101010000110101000001000101'::"bit")::integer, 3) AS pg_advisory_xact_lock;
 DELETE FROM mcp_events.nodes
   WHERE (nodes.id = leave.me);
END;


--
-- Name: position_before(bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.position_before(moment bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET search_path TO 'mcp_events'
    AS $$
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


--
-- Name: propose(text, text, text, boolean, interval); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.propose(me text, proposed text, definition text, force boolean, lease interval) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    present configs;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    INSERT INTO nodes VALUES (me, proposed, clock_timestamp() + lease) ON CONFLICT (id) DO UPDATE SET config = proposed;
    SELECT * INTO present FROM configs ORDER BY version DESC LIMIT 1;
    IF present.fingerprint = proposed THEN RETURN true; END IF;
    IF NOT force AND EXISTS (SELECT FROM configs WHERE fingerprint = proposed)
        AND EXISTS (SELECT FROM nodes WHERE config = present.fingerprint AND expires_at > clock_timestamp())
    THEN RETURN false; END IF;
    INSERT INTO configs VALUES (proposed, coalesce(present.version, 0) + 1, definition)
    ON CONFLICT (fingerprint) DO UPDATE SET version = excluded.version;
    RETURN true;
END $$;


--
-- Name: publish(text, text, text, text[]); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.publish(name text, data text, event_id text DEFAULT NULL::text, audience text[] DEFAULT NULL::text[]) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'mcp_events', 'pg_temp'
    AS $_$
DECLARE
    happened text := to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"');
    size bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM event_types t WHERE t.name = publish.name) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no event type %L', name);
    END IF;
    IF json_typeof(data::json) IS DISTINCT FROM 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'data must be a JSON object';
    END IF;
    event_id := coalesce(nullif(event_id, ''), 'evt_' || replace(gen_random_uuid()::text, '-', ''));
    -- As the server replaces an id that is unsafe in a header.
    IF event_id COLLATE "C" !~ '^[A-Za-z0-9_-]{1,128}$' THEN
        event_id := 'evt_' || left(encode(sha256(int8send(octet_length(event_id)) || convert_to(event_id, 'UTF8')), 'hex'), 32);
    END IF;
    -- 81 bytes are the webhook's punctuation, keys and cursor.
    size := 81 + length(event_id) + length(name) + length(happened) + octet_length(data);
    IF size > 262144 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('its webhook would be %s bytes, and the limit is 262144', size), HINT = 'Send a summary.';
    END IF;
    INSERT INTO staged (event) VALUES (json_build_object(
        'name', name, 'eventId', event_id, 'timestamp', happened, 'audience', audience, 'data', data::json
    ));
    RETURN event_id;
END $_$;


--
-- Name: publish(text, json, text, text[]); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.publish(name text, data json, event_id text DEFAULT NULL::text, audience text[] DEFAULT NULL::text[]) RETURNS text
    LANGUAGE sql
    RETURN mcp_events.publish(name, (data)::text, event_id, audience);


--
-- Name: publish(text, jsonb, text, text[]); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.publish(name text, data jsonb, event_id text DEFAULT NULL::text, audience text[] DEFAULT NULL::text[]) RETURNS text
    LANGUAGE sql
    RETURN mcp_events.publish(name, (data)::text, event_id, audience);


--
-- Name: renew(text, text, interval); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.renew(me text, running text, lease interval, OUT share bigint, OUT held json) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    INSERT INTO nodes VALUES (me, running, clock_timestamp() + lease)
    ON CONFLICT (id) DO UPDATE SET config = excluded.config, expires_at = excluded.expires_at;
    DELETE FROM nodes WHERE expires_at < clock_timestamp();
    DELETE FROM messages WHERE question IS NOT NULL AND sent_at < now() - interval '10 minutes';
    share := (SELECT ceil(32.0 / count(*)) FROM nodes);
    UPDATE shards SET node = me, fence = fence + 1, serial = 0 WHERE shard IN (
        SELECT shard FROM shards WHERE node IS NULL ORDER BY shard
        LIMIT greatest(0, least(8, share - (SELECT count(*) FROM shards WHERE node = me)))
    );
    held := (SELECT coalesce(json_agg(ARRAY[shard, fence, routed] ORDER BY shard), '[]') FROM shards WHERE node = me);
END $$;


--
-- Name: require_tenants(); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.require_tenants() RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    IF EXISTS (SELECT FROM nodes WHERE strpos(id, '.') = 0 AND expires_at > clock_timestamp()) THEN RETURN false; END IF;
    INSERT INTO migrations VALUES (2) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;


--
-- Name: save_checkpoint(json, json, json, json); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.save_checkpoint(positions json, changed json, resent json, excepted json) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    held bigint[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared(x'4d435045'::int, 2), pg_advisory_xact_lock_shared(x'4d435045'::int, 3);
    WITH moved AS (
        UPDATE shards s SET routed = p.routed, serial = p.serial FROM json_populate_recordset(NULL::shards, positions) p
        WHERE (s.shard, s.node, s.fence) = (p.shard, p.node, p.fence) AND s.serial < p.serial RETURNING s.shard
    )
    SELECT array_agg(shard) INTO held FROM moved;
    DELETE FROM lanes l USING json_populate_recordset(NULL::lanes, changed) c
    WHERE l.subscription = c.subscription AND c.lane IS NULL AND c.subscription % 32 = ANY (held);
    INSERT INTO lanes SELECT c.* FROM json_populate_recordset(NULL::lanes, changed) c
    JOIN subscriptions ON key = c.subscription AND ended_at IS NULL
    WHERE c.lane IS NOT NULL AND key % 32 = ANY (held)
    ON CONFLICT (subscription) DO UPDATE SET lane = excluded.lane;
    DELETE FROM exceptions x USING json_populate_recordset(NULL::exceptions, resent) r
    WHERE (x.position, x.subscription) = (r.position, r.subscription) AND r.subscription % 32 = ANY (held)
        AND EXISTS (SELECT FROM subscriptions WHERE key = r.subscription AND ended_at IS NULL);
    INSERT INTO exceptions SELECT * FROM json_populate_recordset(NULL::exceptions, excepted)
    WHERE subscription % 32 = ANY (held) ON CONFLICT DO NOTHING;
END $$;


--
-- Name: save_notes(json, json, json, json, bigint[], bigint, bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.save_notes(failed json, delivered json, refused_now json, heard json, settled bigint[], kept_failures bigint, kept_of_owner bigint, kept_of_principals bigint) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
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


--
-- Name: save_seen(text, bigint, text, bigint[], bigint[]); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.save_seen(polled text, known bigint, new_note text, items bigint[], hashes bigint[]) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
BEGIN
    INSERT INTO polls AS p VALUES (polled, known + 1, new_note)
    ON CONFLICT (source) DO UPDATE SET version = known + 1, note = new_note WHERE p.version = known;
    IF NOT FOUND THEN RETURN false; END IF;
    DELETE FROM seen WHERE source = polled AND item = ANY (items);
    INSERT INTO seen SELECT polled, * FROM unnest(items, hashes) c (item, hash) WHERE c.hash IS NOT NULL;
    RETURN true;
END $$;


--
-- Name: save_whole_checkpoint(json, json, json, json, json, json, json); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.save_whole_checkpoint(positions json, changed json, resent json, excepted json, unshelved json, shelved json, closed json) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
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


--
-- Name: search_by_time(bigint, bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.search_by_time(low bigint, high bigint, moment bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET search_path TO 'mcp_events'
    AS $$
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


--
-- Name: take_up_key(bytea, text); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.take_up_key(own bytea, tag text) RETURNS bytea
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    IF EXISTS (SELECT FROM keyrings, store WHERE fingerprint = own AND key_fingerprint <> own)
        AND NOT EXISTS (SELECT FROM nodes WHERE split_part(id, '.', 2) <> tag AND expires_at > clock_timestamp())
    THEN
        UPDATE store SET key_fingerprint = own;
        DELETE FROM keyrings WHERE fingerprint <> own;
    END IF;
    RETURN (SELECT key_fingerprint FROM store);
END $$;


--
-- Name: trim_all_step(bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.trim_all_step(moment bigint, step bigint, OUT through bigint, OUT more boolean) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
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


--
-- Name: trim_notes(bigint, bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.trim_notes(moment bigint, first_attempt bigint, step bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(x'4d435045'::int, 5) THEN RETURN false; END IF;
    DELETE FROM refusals WHERE at < moment;
    DELETE FROM failures
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM failures WHERE id < first_attempt LIMIT step FOR UPDATE SKIP LOCKED));
    RETURN FOUND;
END $$;


--
-- Name: trim_step(bigint, bigint); Type: FUNCTION; Schema: mcp_events; Owner: -
--

CREATE FUNCTION mcp_events.trim_step(moment bigint, step bigint, OUT through bigint, OUT more boolean) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'mcp_events'
    AS $$
DECLARE
    is_ours boolean := pg_try_advisory_xact_lock(x'4d435045'::int, 4);
    done bigint := (SELECT trimmed FROM store);
    due bigint := greatest(done, least(position_before(moment), (SELECT min(routed) FROM shards)));
BEGIN
    through := CASE WHEN is_ours THEN least(due, done + step) ELSE done END;
    more := is_ours AND through < due;
    IF NOT is_ours THEN RETURN; END IF;
    IF through > done THEN
        DELETE FROM events WHERE position > done AND position <= through;
        DELETE FROM records WHERE position > done AND position <= through;
        UPDATE store SET trimmed = through;
    END IF;
    DELETE FROM subscriptions WHERE ctid = ANY (ARRAY(SELECT ctid FROM subscriptions WHERE ended_at < moment LIMIT step));
    more := more OR FOUND;
    DELETE FROM exceptions WHERE ctid = ANY (ARRAY(SELECT ctid FROM exceptions WHERE at < moment LIMIT step));
    more := more OR FOUND;
    DELETE FROM rejected WHERE rejected_at < to_timestamp(greatest(moment, 0) / 1000.0);
    DELETE FROM verifications
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM verifications WHERE verified_at < moment - 86400000 LIMIT step));
    more := more OR FOUND;
END $$;


--
-- Name: additions; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.additions (
    version bigint NOT NULL
);


--
-- Name: clock_steps; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.clock_steps (
    "position" bigint NOT NULL
);


--
-- Name: configs; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.configs (
    fingerprint text NOT NULL,
    version bigint NOT NULL,
    catalog text NOT NULL
);


--
-- Name: digests; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.digests (
    "position" bigint NOT NULL,
    subscription bigint NOT NULL,
    first bigint NOT NULL,
    id text NOT NULL,
    closed_at bigint NOT NULL,
    withheld text NOT NULL
);


--
-- Name: envelopes; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.envelopes (
    subscription bigint NOT NULL,
    secret bytea,
    previous_secret bytea,
    node text NOT NULL
);


--
-- Name: epochs; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.epochs (
    id bigint NOT NULL,
    last_position bigint
);


--
-- Name: event_types; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.event_types (
    name text NOT NULL,
    payload_schema text NOT NULL,
    rules text NOT NULL,
    rules_since bigint NOT NULL
);


--
-- Name: exceptions; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.exceptions (
    "position" bigint NOT NULL,
    subscription bigint NOT NULL,
    kind text NOT NULL,
    cause text NOT NULL,
    at bigint NOT NULL
);


--
-- Name: failures; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.failures (
    subscription bigint NOT NULL,
    id bigint NOT NULL,
    "position" bigint NOT NULL,
    attempt bigint NOT NULL,
    at bigint NOT NULL,
    microseconds bigint NOT NULL,
    http_status bigint,
    cause text NOT NULL,
    retry_at bigint
);


--
-- Name: identities; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.identities (
    identity text NOT NULL,
    id text NOT NULL,
    at bigint NOT NULL
);


--
-- Name: keyrings; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.keyrings (
    fingerprint bytea NOT NULL,
    earlier bytea NOT NULL,
    resealed_at bigint
);


--
-- Name: lanes; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.lanes (
    subscription bigint NOT NULL,
    lane text NOT NULL
);


--
-- Name: last_deliveries; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.last_deliveries (
    subscription bigint NOT NULL,
    at bigint NOT NULL
);


--
-- Name: messages; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.messages (
    id bigint NOT NULL,
    shard bigint,
    node text,
    subscription bigint,
    question text,
    answer text,
    sent_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: messages_id_seq; Type: SEQUENCE; Schema: mcp_events; Owner: -
--

ALTER TABLE mcp_events.messages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME mcp_events.messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: migrations; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.migrations (
    version bigint NOT NULL
);


--
-- Name: polls; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.polls (
    source text NOT NULL,
    version bigint NOT NULL,
    note text NOT NULL
);


--
-- Name: principals; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.principals (
    principal text NOT NULL,
    live bigint NOT NULL
);


--
-- Name: records; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.records (
    "position" bigint NOT NULL,
    record text NOT NULL
);


--
-- Name: refusals; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.refusals (
    id bigint NOT NULL,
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


--
-- Name: rejected; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.rejected (
    event text NOT NULL,
    reason text NOT NULL,
    rejected_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: request_numbers; Type: SEQUENCE; Schema: mcp_events; Owner: -
--

CREATE SEQUENCE mcp_events.request_numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: requests; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.requests (
    subscription bigint NOT NULL,
    number bigint NOT NULL
);


--
-- Name: retries; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.retries (
    "position" bigint NOT NULL,
    subscription bigint NOT NULL,
    attempts bigint NOT NULL,
    due bigint NOT NULL
);


--
-- Name: seen; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.seen (
    source text NOT NULL,
    item bigint NOT NULL,
    hash bigint NOT NULL
);


--
-- Name: shards; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.shards (
    shard bigint NOT NULL,
    node text,
    fence bigint DEFAULT 0 NOT NULL,
    serial bigint DEFAULT 0 NOT NULL,
    routed bigint DEFAULT 0 NOT NULL
);


--
-- Name: sources; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.sources (
    name text NOT NULL,
    heard_at bigint,
    stored_at bigint,
    stored bigint NOT NULL,
    ignored bigint NOT NULL,
    refused bigint NOT NULL,
    polled_at bigint,
    poll_error text
);


--
-- Name: staged; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.staged (
    id bigint NOT NULL,
    event text NOT NULL
);


--
-- Name: staged_id_seq; Type: SEQUENCE; Schema: mcp_events; Owner: -
--

ALTER TABLE mcp_events.staged ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME mcp_events.staged_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: subscriptions_key_seq; Type: SEQUENCE; Schema: mcp_events; Owner: -
--

ALTER TABLE mcp_events.subscriptions ALTER COLUMN key ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME mcp_events.subscriptions_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: tenant_fields; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.tenant_fields (
    name text NOT NULL,
    field text NOT NULL
);


--
-- Name: tenants; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.tenants (
    subscription bigint NOT NULL,
    principal text NOT NULL,
    tenant text NOT NULL
);


--
-- Name: verifications; Type: TABLE; Schema: mcp_events; Owner: -
--

CREATE TABLE mcp_events.verifications (
    principal text NOT NULL,
    url text NOT NULL,
    verified_at bigint NOT NULL
);


--
-- Name: whole_subscriptions; Type: VIEW; Schema: mcp_events; Owner: -
--

CREATE VIEW mcp_events.whole_subscriptions AS
 SELECT s.key,
    s.id,
    s.principal,
    s.scopes,
    s.credential,
    s.name,
    s.arguments,
    s.url,
    s.dialect,
    s.secret,
    s.previous_secret,
    s.previous_secret_until,
    s.created_at,
    s.expires_at,
    s.start,
    s.ended_at,
    s.ending,
    s.end_position,
    s.end_lane,
    tenants.tenant
   FROM (mcp_events.subscriptions s
     LEFT JOIN mcp_events.tenants ON ((tenants.subscription = s.key)));


--
-- Data for Name: additions; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.additions VALUES
	(1),
	(2),
	(3);


--
-- Data for Name: clock_steps; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: configs; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.configs VALUES
	('a92d8d5ae25fa77b90cab4dbb93f6cae', 1, '[{"name":"comment.created","description":"A comment was made.","access":"authenticated","scopes":[],"replay":true,"input_schema":{"type":"object","properties":{"doc":{},"author":{"type":"string"},"text_contains":{}}},"payload_schema":{"type":"object","required":["doc"],"properties":{"doc":{},"author":{"type":"string"},"text":{"type":"string"}}},"filters":[["text_contains",{"field":"/text","match":"contains","default":null}]]},{"name":"task.created","description":"A task was added.","access":"authenticated","scopes":["tasks:read"],"replay":true,"input_schema":{"type":"object","additionalProperties":false},"payload_schema":{"type":"object"},"filters":[]},{"name":"mail.received","description":"Mail arrived.","access":"audience","scopes":[],"replay":true,"input_schema":{"type":"object","additionalProperties":false},"payload_schema":{"type":"object"},"filters":[]},{"name":"typing.started","description":"Someone began to type.","access":"authenticated","scopes":[],"replay":false,"input_schema":{"type":"object","additionalProperties":false},"payload_schema":{"type":"object"},"filters":[]}]');


--
-- Data for Name: digests; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: envelopes; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: epochs; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.epochs VALUES
	(-8803944364556022387, NULL);


--
-- Data for Name: event_types; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.event_types VALUES
	('comment.created', '{"type":"object","required":["doc"],"properties":{"doc":{},"author":{"type":"string"},"text":{"type":"string"}}}', 'cb3e82e51f15ea0ff0bd313d6f3902a5', 0),
	('mail.received', '{"type":"object"}', '3b1e9e8bd19507f3ce08d676ccf7b346', 0),
	('task.created', '{"type":"object"}', '47fa075ecb6e6aa52cf559babc28bb2e', 0),
	('typing.started', '{"type":"object"}', '47fa075ecb6e6aa52cf559babc28bb2e', 0);


--
-- Data for Name: events; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.events VALUES
	(1, 'delivered', 'comment.created', '2026-12-31T01:17:29.772Z', 1798679849773, NULL, '{"doc":"live"}'),
	(2, 'refused', 'comment.created', '2026-12-31T01:17:29.772Z', 1798679849773, NULL, '{"doc":"live"}'),
	(3, 'waiting1', 'comment.created', '2026-12-31T01:17:29.924Z', 1798679849925, NULL, '{"doc":"failing"}'),
	(4, 'waiting2', 'comment.created', '2026-12-31T01:17:29.924Z', 1798679849925, NULL, '{"doc":"failing"}'),
	(5, 'waiting3', 'comment.created', '2026-12-31T01:17:29.924Z', 1798679849925, NULL, '{"doc":"failing"}'),
	(6, 'waiting4', 'comment.created', '2026-12-31T01:17:29.924Z', 1798679849925, NULL, '{"doc":"failing"}');


--
-- Data for Name: exceptions; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.exceptions VALUES
	(2, 1, 'given_up', 'the callback answered 410 Gone', 1798679849825);


--
-- Data for Name: failures; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.failures VALUES
	(1, 1886052522210099232, 2, 1, 1798679849825, 5474, 410, 'the callback answered 410 Gone', NULL),
	(2, 1886052522333832224, 3, 1, 1798679849940, 5808, 500, 'the callback answered 500 Internal Server Error', 1798679852714),
	(2, 1886052522333831200, 5, 1, 1798679849943, 7755, 500, 'the callback answered 500 Internal Server Error', 1798679852796),
	(2, 1886052522332782624, 4, 1, 1798679849942, 7598, 500, 'the callback answered 500 Internal Server Error', 1798679853533),
	(2, 1886052522328588320, 6, 1, 1798679849938, 4037, 500, 'the callback answered 500 Internal Server Error', 1798679852429);


--
-- Data for Name: identities; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: keyrings; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: lanes; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.lanes VALUES
	(2, '{"resume_after":null,"pending":[[3,1,1798679852713],[4,1,1798679853533],[5,1,1798679852795],[6,1,1798679852428]],"health":{"delivered_at":null,"last_error":"http_5xx","failed_since":1798679849938},"distinct_failures":4,"failing_since":1798679849942,"suspended_at":null,"truncated":false}');


--
-- Data for Name: last_deliveries; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.last_deliveries VALUES
	(1, 1798679849821);


--
-- Data for Name: messages; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: migrations; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.migrations VALUES
	(1);


--
-- Data for Name: nodes; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: polls; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: principals; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.principals VALUES
	('alice', 1),
	('bob', 1);


--
-- Data for Name: records; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.records VALUES
	(1, '{"whole":"é"}');


--
-- Data for Name: refusals; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: rejected; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: requests; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.requests VALUES
	(1, 1),
	(2, 2),
	(3, 3);


--
-- Data for Name: retries; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: seen; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: shards; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.shards VALUES
	(7, NULL, 1, 3, 6),
	(1, NULL, 1, 3, 6),
	(5, NULL, 1, 3, 6),
	(4, NULL, 1, 3, 6),
	(2, NULL, 1, 3, 6),
	(6, NULL, 1, 3, 6),
	(0, NULL, 1, 3, 6),
	(3, NULL, 1, 3, 6),
	(11, NULL, 1, 3, 6),
	(8, NULL, 1, 3, 6),
	(13, NULL, 1, 3, 6),
	(10, NULL, 1, 3, 6),
	(9, NULL, 1, 3, 6),
	(15, NULL, 1, 3, 6),
	(14, NULL, 1, 3, 6),
	(12, NULL, 1, 3, 6),
	(19, NULL, 1, 3, 6),
	(18, NULL, 1, 3, 6),
	(16, NULL, 1, 3, 6),
	(21, NULL, 1, 3, 6),
	(23, NULL, 1, 3, 6),
	(17, NULL, 1, 3, 6),
	(22, NULL, 1, 3, 6),
	(20, NULL, 1, 3, 6),
	(25, NULL, 1, 3, 6),
	(31, NULL, 1, 3, 6),
	(29, NULL, 1, 3, 6),
	(30, NULL, 1, 3, 6),
	(26, NULL, 1, 3, 6),
	(27, NULL, 1, 3, 6),
	(28, NULL, 1, 3, 6),
	(24, NULL, 1, 3, 6);


--
-- Data for Name: sources; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: staged; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: store; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.store VALUES
	('\x5ab8c392c2c54035a048aa6596dd415f0ce2e6f7c449b83e66f5d90f018993e5', 0);


--
-- Data for Name: subscriptions; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.subscriptions VALUES
	(1, 'sub_a6b0b4346baa73e050c4c375f8f23bc3', 'alice', '["tasks:read"]', 'token:4502abb275a530b877863312993ca082', 'comment.created', '{"doc":"live"}', 'https://127.0.0.1:39381/hook', 'sep-3415', '\x10a797eea83f3af767e5b49dc2e84a6da01b7666d27706c2fa71a429e8be1e77a4c6f574582febbfad7dd530b3c981eed783d10c5da2d993bdde78ad', NULL, NULL, 1798679849735, NULL, 0, NULL, NULL, NULL, NULL),
	(2, 'sub_2c8583471f56a49b9270efd44d9414cf', 'bob', '[]', 'token:23174e0820d14ff5cc08b439c180a723', 'comment.created', '{"doc":"failing"}', 'https://127.0.0.1:39381/hook', 'sep-3415', '\x62fbac79846e6b01ba5940d3dc02569bbf8af9908a008c09dd128a3e079d28f70471960944d80458bbd627677230bedcfda079b97bfce7779e87820f', NULL, NULL, 1798679849757, NULL, 0, NULL, NULL, NULL, NULL),
	(3, 'sub_95e6efec21a1dc1873fa32a2dc5ba17a', 'bob', '[]', 'token:23174e0820d14ff5cc08b439c180a723', 'comment.created', '{"doc":"ended"}', 'https://127.0.0.1:39381/hook', 'sep-3415', NULL, NULL, NULL, 1798679849766, NULL, 0, 1798679849888, 'unsubscribed', 2, '{"resume_after": 2}');


--
-- Data for Name: tenant_fields; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: tenants; Type: TABLE DATA; Schema: mcp_events; Owner: -
--



--
-- Data for Name: verifications; Type: TABLE DATA; Schema: mcp_events; Owner: -
--

INSERT INTO mcp_events.verifications VALUES
	('alice', 'https://127.0.0.1:39381/hook', 1798679849735),
	('bob', 'https://127.0.0.1:39381/hook', 1798679849757);


--
-- Name: messages_id_seq; Type: SEQUENCE SET; Schema: mcp_events; Owner: -
--

SELECT pg_catalog.setval('mcp_events.messages_id_seq', 5, true);


--
-- Name: request_numbers; Type: SEQUENCE SET; Schema: mcp_events; Owner: -
--

SELECT pg_catalog.setval('mcp_events.request_numbers', 3, true);


--
-- Name: staged_id_seq; Type: SEQUENCE SET; Schema: mcp_events; Owner: -
--

SELECT pg_catalog.setval('mcp_events.staged_id_seq', 1, false);


--
-- Name: subscriptions_key_seq; Type: SEQUENCE SET; Schema: mcp_events; Owner: -
--

SELECT pg_catalog.setval('mcp_events.subscriptions_key_seq', 3, true);


--
-- Name: additions additions_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.additions
    ADD CONSTRAINT additions_pkey PRIMARY KEY (version);


--
-- Name: clock_steps clock_steps_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.clock_steps
    ADD CONSTRAINT clock_steps_pkey PRIMARY KEY ("position");


--
-- Name: configs configs_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.configs
    ADD CONSTRAINT configs_pkey PRIMARY KEY (fingerprint);


--
-- Name: configs configs_version_key; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.configs
    ADD CONSTRAINT configs_version_key UNIQUE (version);


--
-- Name: digests digests_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.digests
    ADD CONSTRAINT digests_pkey PRIMARY KEY ("position", subscription);


--
-- Name: envelopes envelopes_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.envelopes
    ADD CONSTRAINT envelopes_pkey PRIMARY KEY (subscription);


--
-- Name: epochs epochs_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.epochs
    ADD CONSTRAINT epochs_pkey PRIMARY KEY (id);


--
-- Name: event_types event_types_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.event_types
    ADD CONSTRAINT event_types_pkey PRIMARY KEY (name);


--
-- Name: events events_id_name_key; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.events
    ADD CONSTRAINT events_id_name_key UNIQUE (id, name);


--
-- Name: events events_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.events
    ADD CONSTRAINT events_pkey PRIMARY KEY ("position");


--
-- Name: exceptions exceptions_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.exceptions
    ADD CONSTRAINT exceptions_pkey PRIMARY KEY ("position", subscription);


--
-- Name: failures failures_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.failures
    ADD CONSTRAINT failures_pkey PRIMARY KEY (subscription, id);


--
-- Name: identities identities_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.identities
    ADD CONSTRAINT identities_pkey PRIMARY KEY (identity);


--
-- Name: keyrings keyrings_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.keyrings
    ADD CONSTRAINT keyrings_pkey PRIMARY KEY (fingerprint);


--
-- Name: lanes lanes_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (subscription);


--
-- Name: last_deliveries last_deliveries_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.last_deliveries
    ADD CONSTRAINT last_deliveries_pkey PRIMARY KEY (subscription);


--
-- Name: messages messages_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: nodes nodes_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);


--
-- Name: polls polls_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.polls
    ADD CONSTRAINT polls_pkey PRIMARY KEY (source);


--
-- Name: principals principals_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.principals
    ADD CONSTRAINT principals_pkey PRIMARY KEY (principal);


--
-- Name: records records_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.records
    ADD CONSTRAINT records_pkey PRIMARY KEY ("position");


--
-- Name: refusals refusals_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.refusals
    ADD CONSTRAINT refusals_pkey PRIMARY KEY (id);


--
-- Name: requests requests_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (subscription);


--
-- Name: retries retries_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.retries
    ADD CONSTRAINT retries_pkey PRIMARY KEY ("position", subscription);


--
-- Name: seen seen_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.seen
    ADD CONSTRAINT seen_pkey PRIMARY KEY (source, item);


--
-- Name: shards shards_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.shards
    ADD CONSTRAINT shards_pkey PRIMARY KEY (shard);


--
-- Name: sources sources_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.sources
    ADD CONSTRAINT sources_pkey PRIMARY KEY (name);


--
-- Name: staged staged_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.staged
    ADD CONSTRAINT staged_pkey PRIMARY KEY (id);


--
-- Name: subscriptions subscriptions_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.subscriptions
    ADD CONSTRAINT subscriptions_pkey PRIMARY KEY (key);


--
-- Name: tenant_fields tenant_fields_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.tenant_fields
    ADD CONSTRAINT tenant_fields_pkey PRIMARY KEY (name);


--
-- Name: tenants tenants_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (subscription);


--
-- Name: verifications verifications_pkey; Type: CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.verifications
    ADD CONSTRAINT verifications_pkey PRIMARY KEY (principal, url);


--
-- Name: by_principal; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX by_principal ON mcp_events.subscriptions USING btree (principal);


--
-- Name: digests_by_id; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX digests_by_id ON mcp_events.digests USING btree (id);


--
-- Name: digests_by_subscription; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX digests_by_subscription ON mcp_events.digests USING btree (subscription, "position");


--
-- Name: ended_by_time; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX ended_by_time ON mcp_events.subscriptions USING btree (ended_at) WHERE (ended_at IS NOT NULL);


--
-- Name: events_by_name; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX events_by_name ON mcp_events.events USING btree (name, "position");


--
-- Name: exceptions_by_time; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX exceptions_by_time ON mcp_events.exceptions USING btree (at);


--
-- Name: failures_by_id; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX failures_by_id ON mcp_events.failures USING btree (id);


--
-- Name: given_up; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX given_up ON mcp_events.exceptions USING btree ("position", subscription) WHERE (kind = 'given_up'::text);


--
-- Name: identities_by_time; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX identities_by_time ON mcp_events.identities USING btree (at);


--
-- Name: live_by_expiry; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX live_by_expiry ON mcp_events.subscriptions USING btree (expires_at) WHERE (ended_at IS NULL);


--
-- Name: live_by_id; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE UNIQUE INDEX live_by_id ON mcp_events.subscriptions USING btree (id) WHERE (ended_at IS NULL);


--
-- Name: live_by_shard; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX live_by_shard ON mcp_events.subscriptions USING btree (((key % (32)::bigint))) WHERE (ended_at IS NULL);


--
-- Name: refusals_by_owner; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX refusals_by_owner ON mcp_events.refusals USING btree (owner, at);


--
-- Name: refusals_by_time; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX refusals_by_time ON mcp_events.refusals USING btree (at);


--
-- Name: rejected_by_time; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX rejected_by_time ON mcp_events.rejected USING btree (rejected_at);


--
-- Name: retries_by_due; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX retries_by_due ON mcp_events.retries USING btree (subscription, due, "position");


--
-- Name: retries_by_position; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX retries_by_position ON mcp_events.retries USING btree (subscription, "position");


--
-- Name: tenants_by_name; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX tenants_by_name ON mcp_events.tenants USING btree (tenant, subscription);


--
-- Name: tenants_by_principal; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX tenants_by_principal ON mcp_events.tenants USING btree (principal, tenant);


--
-- Name: verifications_by_time; Type: INDEX; Schema: mcp_events; Owner: -
--

CREATE INDEX verifications_by_time ON mcp_events.verifications USING btree (verified_at);


--
-- Name: staged check_tenant; Type: TRIGGER; Schema: mcp_events; Owner: -
--

CREATE TRIGGER check_tenant BEFORE INSERT ON mcp_events.staged FOR EACH ROW EXECUTE FUNCTION mcp_events.check_tenant();


--
-- Name: envelopes envelopes_subscription_fkey; Type: FK CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.envelopes
    ADD CONSTRAINT envelopes_subscription_fkey FOREIGN KEY (subscription) REFERENCES mcp_events.subscriptions(key) ON DELETE CASCADE;


--
-- Name: failures failures_subscription_fkey; Type: FK CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.failures
    ADD CONSTRAINT failures_subscription_fkey FOREIGN KEY (subscription) REFERENCES mcp_events.subscriptions(key) ON DELETE CASCADE;


--
-- Name: last_deliveries last_deliveries_subscription_fkey; Type: FK CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.last_deliveries
    ADD CONSTRAINT last_deliveries_subscription_fkey FOREIGN KEY (subscription) REFERENCES mcp_events.subscriptions(key) ON DELETE CASCADE;


--
-- Name: requests requests_subscription_fkey; Type: FK CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.requests
    ADD CONSTRAINT requests_subscription_fkey FOREIGN KEY (subscription) REFERENCES mcp_events.subscriptions(key) ON DELETE CASCADE;


--
-- Name: shards shards_node_fkey; Type: FK CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.shards
    ADD CONSTRAINT shards_node_fkey FOREIGN KEY (node) REFERENCES mcp_events.nodes(id) ON DELETE SET NULL;


--
-- Name: tenants tenants_subscription_fkey; Type: FK CONSTRAINT; Schema: mcp_events; Owner: -
--

ALTER TABLE ONLY mcp_events.tenants
    ADD CONSTRAINT tenants_subscription_fkey FOREIGN KEY (subscription) REFERENCES mcp_events.subscriptions(key) ON DELETE CASCADE;


--
-- Name: FUNCTION append(ids text[], names text[], timestamps text[], audiences text[], payloads text[], fulls text[], received bigint, known_head bigint, OUT added bigint[], OUT head bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.append(ids text[], names text[], timestamps text[], audiences text[], payloads text[], fulls text[], received bigint, known_head bigint, OUT added bigint[], OUT head bigint) FROM PUBLIC;


--
-- Name: FUNCTION check_tenant(); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.check_tenant() FROM PUBLIC;


--
-- Name: FUNCTION count_live(whose text, within text); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.count_live(whose text, within text) FROM PUBLIC;


--
-- Name: FUNCTION delete_ended(whose text, within text); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.delete_ended(whose text, within text) FROM PUBLIC;


--
-- Name: FUNCTION end_subscriptions(keys bigint[], endings text[], moment bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.end_subscriptions(keys bigint[], endings text[], moment bigint) FROM PUBLIC;


--
-- Name: FUNCTION expire(moment bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.expire(moment bigint) FROM PUBLIC;


--
-- Name: FUNCTION grant_in_order(terms json, verified boolean, cap bigint, request bigint, OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.grant_in_order(terms json, verified boolean, cap bigint, request bigint, OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint) FROM PUBLIC;


--
-- Name: FUNCTION grant_in_tenant(terms json, within text, verified_url text, cap bigint, request bigint, OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.grant_in_tenant(terms json, within text, verified_url text, cap bigint, request bigint, OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint) FROM PUBLIC;


--
-- Name: FUNCTION grant_subscription(terms json, verified boolean, cap bigint, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.grant_subscription(terms json, verified boolean, cap bigint, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint) FROM PUBLIC;


--
-- Name: FUNCTION head(); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.head() FROM PUBLIC;


--
-- Name: FUNCTION leave(me text); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.leave(me text) FROM PUBLIC;


--
-- Name: FUNCTION position_before(moment bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.position_before(moment bigint) FROM PUBLIC;


--
-- Name: FUNCTION propose(me text, proposed text, definition text, force boolean, lease interval); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.propose(me text, proposed text, definition text, force boolean, lease interval) FROM PUBLIC;


--
-- Name: FUNCTION renew(me text, running text, lease interval, OUT share bigint, OUT held json); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.renew(me text, running text, lease interval, OUT share bigint, OUT held json) FROM PUBLIC;


--
-- Name: FUNCTION require_tenants(); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.require_tenants() FROM PUBLIC;


--
-- Name: FUNCTION save_checkpoint(positions json, changed json, resent json, excepted json); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.save_checkpoint(positions json, changed json, resent json, excepted json) FROM PUBLIC;


--
-- Name: FUNCTION save_notes(failed json, delivered json, refused_now json, heard json, settled bigint[], kept_failures bigint, kept_of_owner bigint, kept_of_principals bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.save_notes(failed json, delivered json, refused_now json, heard json, settled bigint[], kept_failures bigint, kept_of_owner bigint, kept_of_principals bigint) FROM PUBLIC;


--
-- Name: FUNCTION save_seen(polled text, known bigint, new_note text, items bigint[], hashes bigint[]); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.save_seen(polled text, known bigint, new_note text, items bigint[], hashes bigint[]) FROM PUBLIC;


--
-- Name: FUNCTION save_whole_checkpoint(positions json, changed json, resent json, excepted json, unshelved json, shelved json, closed json); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.save_whole_checkpoint(positions json, changed json, resent json, excepted json, unshelved json, shelved json, closed json) FROM PUBLIC;


--
-- Name: FUNCTION search_by_time(low bigint, high bigint, moment bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.search_by_time(low bigint, high bigint, moment bigint) FROM PUBLIC;


--
-- Name: FUNCTION take_up_key(own bytea, tag text); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.take_up_key(own bytea, tag text) FROM PUBLIC;


--
-- Name: FUNCTION trim_all_step(moment bigint, step bigint, OUT through bigint, OUT more boolean); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.trim_all_step(moment bigint, step bigint, OUT through bigint, OUT more boolean) FROM PUBLIC;


--
-- Name: FUNCTION trim_notes(moment bigint, first_attempt bigint, step bigint); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.trim_notes(moment bigint, first_attempt bigint, step bigint) FROM PUBLIC;


--
-- Name: FUNCTION trim_step(moment bigint, step bigint, OUT through bigint, OUT more boolean); Type: ACL; Schema: mcp_events; Owner: -
--

REVOKE ALL ON FUNCTION mcp_events.trim_step(moment bigint, step bigint, OUT through bigint, OUT more boolean) FROM PUBLIC;


--
-- PostgreSQL database dump complete
--


