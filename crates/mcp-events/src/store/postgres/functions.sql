-- Every function and view of the store. The file is applied to a new store, and again after each migration. So a change here
-- needs a migration, which also drops any function whose parameters change.
--
-- Whatever takes a lock is one function, which a node calls in one statement. So a node that is paused or cut off
-- never holds a lock.
--
-- The first key of every advisory lock is "MCPE". The second is 0 for migrations, 1 for the log, 2 for subscriptions,
-- 3 for leases and configs, 4 for retention, 5 for diagnostics, 6 for identities, 7 for watches and 8 for connections.

-- ## The log

CREATE OR REPLACE FUNCTION head() RETURNS bigint LANGUAGE sql STABLE SET search_path = mcp_events
RETURN (SELECT coalesce((SELECT max(position) FROM events), trimmed) FROM store);

-- The epoch that nodes may work in. It is null if the database may have been replaced since that epoch began.
CREATE OR REPLACE FUNCTION current_epoch() RETURNS bigint LANGUAGE plpgsql STABLE SET search_path = mcp_events AS $$
BEGIN
    RETURN (SELECT epoch FROM continuity WHERE (server_start, path) = (pg_postmaster_start_time(), pg_relation_filepath('continuity')));
END $$;

-- Every function that stores a position calls this, once it has its lock.
CREATE OR REPLACE FUNCTION check_epoch(own bigint) RETURNS void LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    IF current_epoch() IS DISTINCT FROM own THEN RAISE 'it has been restarted or replaced'; END IF;
END $$;

-- Claims each event's identity for its id, in order. Returns the id that each identity then belongs to.
CREATE OR REPLACE FUNCTION claim(keys text[], subjects text[], states text[], ids text[], names text[], tenants text[], moment bigint)
RETURNS text[] LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    given record;
    has_changed boolean;
    owner text;
    owners text[] := '{}';
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 6);
    FOR given IN SELECT * FROM unnest(keys, subjects, states, ids, names, tenants) AS given (key, subject, state, id, name, tenant) LOOP
        has_changed := false;
        IF given.subject IS NOT NULL THEN
            -- A late retry says nothing about the present state.
            IF EXISTS (SELECT FROM events WHERE (id, name, tenant) = (given.id, given.name, given.tenant)) THEN
                owners := owners || given.id;
                CONTINUE;
            END IF;
            DELETE FROM identities WHERE subject = given.subject AND state <> given.state;
            has_changed := FOUND;
        END IF;
        INSERT INTO identities AS taken VALUES (given.key, given.id, moment, given.subject, given.state)
        ON CONFLICT (identity) DO UPDATE SET
            id = CASE WHEN has_changed THEN given.id ELSE taken.id END, at = CASE WHEN has_changed THEN moment ELSE taken.at END,
            subject = given.subject, state = given.state
        RETURNING id INTO owner;
        owners := owners || owner;
    END LOOP;
    RETURN owners;
END $$;

-- Called by a node as it opens the store. Begins the epoch `new_id` if there is no current one, and returns true if
-- subscribers are then told of a gap.
--
-- A node that had the store open before gives its epoch and the last position that it saw. `has_seen_all` says that it
-- cannot have overlooked a loss, because it was the only node or because replication was synchronous.
CREATE OR REPLACE FUNCTION join_epoch(new_id bigint, moment bigint, own bigint, known_head bigint, has_seen_all boolean)
RETURNS boolean LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    is_gap boolean;
BEGIN
    -- A restore builds each table's indexes after it has loaded the rows.
    IF EXISTS (
        SELECT FROM pg_class c WHERE relnamespace = 'mcp_events'::regnamespace AND relkind = 'r' AND relname <> 'store'
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid)
    ) THEN RAISE 'a table of the schema mcp_events has no index, so a restore seems to be unfinished'; END IF;
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, part) FROM generate_series(1, 3) part;

    is_gap := own IS NOT NULL AND known_head > coalesce((SELECT coalesce(last_position, head()) FROM epochs WHERE id = own), -1);
    -- A node that saw a loss begins another epoch if the first node to arrive saw none. No other way reaches the queues
    -- that nodes have loaded since.
    IF current_epoch() IS NOT NULL AND (NOT is_gap OR (SELECT has_gap AND epoch <> own FROM continuity)) THEN RETURN false; END IF;
    is_gap := is_gap OR NOT (has_seen_all OR EXISTS (SELECT FROM continuity WHERE path = pg_relation_filepath('continuity')));

    UPDATE epochs SET last_position = head(), ended_at = moment WHERE last_position IS NULL;
    DELETE FROM epochs WHERE last_position < (SELECT trimmed FROM store) AND ended_at < moment;
    INSERT INTO epochs VALUES (new_id);
    DELETE FROM continuity;
    INSERT INTO continuity (epoch, path, has_gap) VALUES (new_id, pg_relation_filepath('continuity'), is_gap);
    -- Every node opens the store again, and starts from what is saved.
    UPDATE shards SET node = NULL, routed = least(routed, head());
    DELETE FROM nodes;
    DELETE FROM messages;
    -- A poller may remember a version that was lost, and whose number would be used again.
    UPDATE polls SET version = new_id;
    IF is_gap THEN
        INSERT INTO queues
        SELECT key, coalesce(queue, '{}')::jsonb || jsonb_build_object('truncated', true, 'gap_unsent', dialect = 'sep-3415')
        FROM subscriptions LEFT JOIN queues ON subscription = key WHERE ended_at IS NULL
        ON CONFLICT (subscription) DO UPDATE SET queue = excluded.queue;
    END IF;
    RETURN is_gap;
END $$;

-- Appends the events that are new. Returns their indexes in the arrays, from 1, and the new head.
-- The lock is held until the commit is visible, so positions follow commit order.
CREATE OR REPLACE FUNCTION append(
    tenants text[], ids text[], names text[], timestamps text[], audiences text[], traceparents text[], payloads text[], fulls text[],
    received bigint, epoch bigint, known_head bigint, OUT added bigint[], OUT head bigint
) LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    latest bigint;
    is_set_back boolean;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 1);
    PERFORM check_epoch(epoch);
    head := head();
    IF head < known_head THEN RAISE 'it has lost commits that this node saw'; END IF;
    latest := coalesce((SELECT received_at FROM events WHERE position = head), 0);
    is_set_back := latest - received > 60000;
    IF NOT is_set_back THEN received := greatest(received, latest); END IF;
    WITH given AS (
        SELECT *, row_number() OVER (PARTITION BY id COLLATE "C", name COLLATE "C", tenant COLLATE "C" ORDER BY place) AS repeat
        FROM unnest(ids, names, tenants) WITH ORDINALITY AS given (id, name, tenant, place)
    ), fresh AS (
        SELECT place, head + row_number() OVER (ORDER BY place) AS position FROM given
        WHERE repeat = 1 AND NOT EXISTS (
            SELECT FROM events e WHERE (e.id, e.name, e.tenant) = (given.id, given.name, given.tenant) OFFSET 0
        )
    ), whole AS (
        SELECT * FROM unnest(tenants, ids, names, timestamps, audiences, traceparents, payloads, fulls)
            WITH ORDINALITY AS whole (tenant, id, name, timestamp, audience, traceparent, data, record, place)
        JOIN fresh USING (place)
    ), logged AS (
        INSERT INTO events (position, tenant, id, name, timestamp, received_at, audience, traceparent, data)
        SELECT position, tenant, id, name, timestamp, received, audience, traceparent, data FROM whole
    ), recorded AS (
        INSERT INTO records SELECT position, record FROM whole WHERE record IS NOT NULL
    )
    SELECT coalesce(array_agg(place), '{}') INTO added FROM fresh;
    IF is_set_back AND cardinality(added) > 0 THEN INSERT INTO clock_steps VALUES (head + 1); END IF;
    head := head + cardinality(added);
END $$;

-- A binary search for the last position from `low` to `high` that was received before `moment`. With none, it is `low`.
CREATE OR REPLACE FUNCTION search_by_time(low bigint, high bigint, moment bigint) RETURNS bigint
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

-- `Log::position_before` describes it.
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

-- One step of retention, which deletes at most `step` rows from a table. It takes no lock that publishing needs.
CREATE OR REPLACE FUNCTION trim_step(moment bigint, first_attempt bigint, step bigint, OUT through bigint, OUT more boolean)
LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    is_ours boolean := pg_try_advisory_xact_lock(x'4d435045'::int, 4);
    done bigint := (SELECT trimmed FROM store);
    due bigint := greatest(done, least(position_before(moment), (SELECT min(routed) FROM shards), (SELECT counted FROM store)));
BEGIN
    through := CASE WHEN is_ours THEN least(due, done + step) ELSE done END;
    more := is_ours AND through < due;
    IF NOT is_ours THEN RETURN; END IF;
    IF through > done THEN
        DELETE FROM events WHERE position > done AND position <= through;
        DELETE FROM records WHERE position > done AND position <= through;
        DELETE FROM clock_steps WHERE position <= through;
        UPDATE store SET trimmed = through;
    END IF;
    IF pg_try_advisory_xact_lock(x'4d435045'::int, 5) THEN
        DELETE FROM refusals WHERE at < moment;
        DELETE FROM failures
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM failures WHERE id < first_attempt LIMIT step FOR UPDATE SKIP LOCKED));
        more := more OR FOUND;
    END IF;
    DELETE FROM subscriptions WHERE ctid = ANY (ARRAY(SELECT ctid FROM subscriptions WHERE ended_at < moment LIMIT step));
    more := more OR FOUND;
    DELETE FROM missed WHERE ctid = ANY (ARRAY(SELECT ctid FROM missed WHERE at < moment LIMIT step));
    more := more OR FOUND;
    DELETE FROM rejections WHERE rejected_at < to_timestamp(greatest(moment, 0) / 1000.0);
    DELETE FROM verifications
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM verifications WHERE verified_at < moment - 86400000 LIMIT step));
    more := more OR FOUND;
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

-- ## Subscriptions

-- Ends these subscriptions. Returns those that were live, as they were.
CREATE OR REPLACE FUNCTION end_subscriptions(keys bigint[], reasons text[], moment bigint) RETURNS SETOF subscriptions
LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    was subscriptions;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    FOR place IN 1 .. cardinality(keys) LOOP
        SELECT * INTO was FROM subscriptions WHERE key = keys[place] AND ended_at IS NULL;
        CONTINUE WHEN NOT FOUND;
        was.ending := reasons[place];
        UPDATE subscriptions SET ended_at = moment, ending = was.ending, end_position = head(),
            secret = NULL, previous_secret = NULL,
            end_queue = (
                SELECT jsonb_build_object('resume_after', routed) || coalesce(jsonb_strip_nulls(queue::jsonb), '{}')
                FROM shards LEFT JOIN queues ON subscription = was.key WHERE shard = was.key % 32
            )
        WHERE key = was.key;
        UPDATE principals SET live = live - 1 WHERE (principal, tenant) = (was.principal, was.tenant);
        DELETE FROM queues WHERE subscription = was.key;
        INSERT INTO messages (shard, subscription) VALUES (was.key % 32, was.key);
        RETURN NEXT was;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION expire(moment bigint) RETURNS SETOF bigint LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    keys bigint[];
BEGIN
    IF NOT EXISTS (SELECT FROM subscriptions WHERE ended_at IS NULL AND expires_at <= moment) THEN RETURN; END IF;
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    keys := ARRAY(SELECT key FROM subscriptions WHERE ended_at IS NULL AND expires_at <= moment LIMIT 1000);
    RETURN QUERY SELECT key FROM end_subscriptions(keys, array_fill('expired'::text, ARRAY[cardinality(keys)]), moment);
END $$;

-- Starts or refreshes the subscription whose row is `params`, as `Subscriptions::grant` describes.
-- `granted` is null if the principal is at its limit. `replaced` is an expired subscription with the same id, which this ends.
CREATE OR REPLACE FUNCTION grant_subscription(
    params json, verified boolean, cap bigint, kept_ended bigint, epoch bigint,
    OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint
) LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    given subscriptions := json_populate_record(NULL::subscriptions, params);
    old_key bigint;
    old_url text;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 2);
    PERFORM check_epoch(epoch);
    IF verified THEN
        INSERT INTO verifications (tenant, principal, url, verified_at)
        VALUES (given.tenant, given.principal, given.url, given.created_at)
        ON CONFLICT (principal, tenant, url) DO UPDATE SET verified_at = excluded.verified_at;
    END IF;
    SELECT key INTO replaced FROM subscriptions WHERE id = given.id AND ended_at IS NULL AND expires_at <= given.created_at;
    IF FOUND THEN PERFORM end_subscriptions(ARRAY[replaced], ARRAY['expired'], given.created_at); END IF;
    is_superseded := EXISTS (SELECT FROM subscriptions WHERE id = given.id AND ended_at IS NULL AND request > given.request);
    IF is_superseded THEN RETURN; END IF;

    UPDATE subscriptions
    SET (scopes, credential, dialect, secret, previous_secret, previous_secret_until, expires_at, request, paused) =
        (given.scopes, given.credential, given.dialect, given.secret, given.previous_secret, given.previous_secret_until,
         given.expires_at, given.request, NULL)
    WHERE id = given.id AND ended_at IS NULL RETURNING key, start INTO granted, starts;
    is_new := NOT FOUND;
    IF is_new THEN
        IF replaced IS NULL
            AND coalesce((SELECT live FROM principals WHERE (principal, tenant) = (given.principal, given.tenant)), 0) >= cap
        THEN RETURN; END IF;
        given.key := nextval(pg_get_serial_sequence('subscriptions', 'key'));
        INSERT INTO subscriptions SELECT given.* RETURNING key, start INTO granted, starts;
        INSERT INTO principals AS p (tenant, principal, live) VALUES (given.tenant, given.principal, 1)
        ON CONFLICT (principal, tenant) DO UPDATE SET live = p.live + 1;
        INSERT INTO queues VALUES (granted, json_build_object('resume_after', starts));
        FOR old_key, old_url IN
            DELETE FROM subscriptions WHERE key = ANY (ARRAY(
                SELECT key FROM subscriptions WHERE (principal, tenant) = (given.principal, given.tenant) AND ended_at IS NOT NULL
                ORDER BY key DESC OFFSET kept_ended FOR UPDATE SKIP LOCKED
            )) RETURNING key, url
        LOOP
            DELETE FROM missed WHERE subscription = old_key;
            DELETE FROM retries WHERE subscription = old_key;
            DELETE FROM digests WHERE subscription = old_key;
            DELETE FROM verifications WHERE (principal, tenant, url) = (given.principal, given.tenant, old_url) AND NOT EXISTS (
                SELECT FROM subscriptions WHERE (principal, tenant, url) = (given.principal, given.tenant, old_url)
            );
        END LOOP;
    END IF;
    INSERT INTO messages (shard, subscription) VALUES (granted % 32, granted);
END $$;

-- One step of erasing a principal's or a tenant's subscriptions, as `Erasing::delete_ended` describes. Null is any.
CREATE OR REPLACE FUNCTION delete_ended(whose text, within text) RETURNS bigint
LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    keys bigint[] := ARRAY(
        (SELECT key FROM subscriptions
         WHERE principal = whose AND (within IS NULL OR tenant = within) AND ended_at IS NOT NULL LIMIT 1000)
        UNION ALL
        (SELECT key FROM subscriptions WHERE whose IS NULL AND tenant = within AND ended_at IS NOT NULL LIMIT 1000)
    );
BEGIN
    IF cardinality(keys) = 0 THEN
        DELETE FROM verifications WHERE (whose IS NULL OR principal = whose) AND (within IS NULL OR tenant = within);
        DELETE FROM principals WHERE (whose IS NULL OR principal = whose) AND (within IS NULL OR tenant = within) AND live = 0;
    ELSE
        DELETE FROM subscriptions WHERE key = ANY (keys);
        DELETE FROM missed WHERE subscription = ANY (keys);
        DELETE FROM retries WHERE subscription = ANY (keys);
        DELETE FROM digests WHERE subscription = ANY (keys);
    END IF;
    RETURN cardinality(keys);
END $$;

-- ## The progress of delivery

-- Saves a `Checkpoint`, but only for the shards that the node still holds under the same fencing token.
CREATE OR REPLACE FUNCTION save_checkpoint(
    positions json, changed json, resent json, newly_missed json, loaded json, spilled json, closed json,
    me text, epoch bigint
) RETURNS void LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    held bigint[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared(x'4d435045'::int, 2);
    PERFORM check_epoch(epoch);
    -- This keeps the node's shards from being taken away meanwhile, and still lets the node renew its lease.
    PERFORM FROM nodes WHERE id = me FOR KEY SHARE;
    WITH moved AS (
        UPDATE shards s SET routed = p.routed, serial = p.serial FROM json_populate_recordset(NULL::shards, positions) p
        WHERE (s.shard, s.node, s.fence) = (p.shard, me, p.fence) AND s.serial < p.serial RETURNING s.shard
    )
    SELECT array_agg(shard) INTO held FROM moved;

    DELETE FROM queues l USING json_populate_recordset(NULL::queues, changed) c
    WHERE l.subscription = c.subscription AND c.queue IS NULL AND c.subscription % 32 = ANY (held);
    INSERT INTO queues SELECT c.* FROM json_populate_recordset(NULL::queues, changed) c
    JOIN subscriptions ON key = c.subscription AND ended_at IS NULL
    WHERE c.queue IS NOT NULL AND key % 32 = ANY (held)
    ON CONFLICT (subscription) DO UPDATE SET queue = excluded.queue;

    DELETE FROM missed x USING json_populate_recordset(NULL::missed, resent) r
    WHERE (x.position, x.subscription) = (r.position, r.subscription) AND r.subscription % 32 = ANY (held)
        AND EXISTS (SELECT FROM subscriptions WHERE key = r.subscription AND ended_at IS NULL);
    INSERT INTO missed SELECT * FROM json_populate_recordset(NULL::missed, newly_missed)
    WHERE subscription % 32 = ANY (held) ON CONFLICT DO NOTHING;

    IF json_array_length(loaded) + json_array_length(spilled) + json_array_length(closed) = 0 THEN RETURN; END IF;
    DELETE FROM retries r USING json_populate_recordset(NULL::retries, loaded) u
    WHERE (r.position, r.subscription) = (u.position, u.subscription) AND u.subscription % 32 = ANY (held)
        AND EXISTS (SELECT FROM subscriptions WHERE key = u.subscription AND ended_at IS NULL);
    INSERT INTO retries SELECT * FROM json_populate_recordset(NULL::retries, spilled)
    WHERE subscription % 32 = ANY (held)
    ON CONFLICT (position, subscription) DO UPDATE SET attempts = excluded.attempts, due = excluded.due;
    INSERT INTO digests SELECT * FROM json_populate_recordset(NULL::digests, closed)
    WHERE subscription % 32 = ANY (held)
    ON CONFLICT (position, subscription) DO UPDATE SET withheld = excluded.withheld;
END $$;

-- ## Sources, watches, diagnostics and usage

-- Saves what a poll has seen, unless another node has saved a later version. The caller appends the poll's events in
-- the same statement.
CREATE OR REPLACE FUNCTION save_seen(polled text, known bigint, new_note text, items bigint[], hashes bigint[]) RETURNS boolean
LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    INSERT INTO polls AS p VALUES (polled, known + 1, new_note)
    ON CONFLICT (source) DO UPDATE SET version = known + 1, note = new_note WHERE p.version = known;
    IF NOT FOUND THEN RETURN false; END IF;
    DELETE FROM seen WHERE source = polled AND item = ANY (items);
    INSERT INTO seen SELECT polled, * FROM unnest(items, hashes) c (item, hash) WHERE c.hash IS NOT NULL;
    RETURN true;
END $$;

-- The holds that are in force. The same condition is in store/watches.rs.
CREATE OR REPLACE FUNCTION holds_on(watched text, moment bigint) RETURNS SETOF text LANGUAGE plpgsql STABLE SET search_path = mcp_events AS $$
BEGIN
    RETURN QUERY SELECT holder FROM holds h WHERE watch = watched AND coalesce(h.until > moment, EXISTS (
        SELECT FROM subscriptions s WHERE s.id = h.holder AND s.ended_at IS NULL AND coalesce(s.expires_at > moment, true)
    ));
END $$;

CREATE OR REPLACE FUNCTION hold(
    given json, whose text, within text, new_holder text, lease_end bigint, restarts boolean, most bigint, moment bigint
) RETURNS boolean LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    ids text[] := ARRAY(SELECT value ->> 'id' FROM json_array_elements(given));
    surplus bigint;
    spare text[];
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 7);
    surplus := cardinality(ids) - (SELECT count(*) FROM watches WHERE id = ANY (ids));
    IF surplus > 0 THEN
        surplus := surplus + (SELECT count(*) FROM watches WHERE (principal, tenant) = (whose, within)) - most;
    END IF;
    IF surplus > 0 THEN
        spare := ARRAY(
            SELECT id FROM watches w WHERE (principal, tenant) = (whose, within) AND id <> ALL (ids)
                AND NOT EXISTS (SELECT FROM holds_on(w.id, moment)) ORDER BY held_at LIMIT surplus
        );
        IF cardinality(spare) < surplus THEN RETURN false; END IF;
        DELETE FROM watches WHERE id = ANY (spare);
    END IF;
    INSERT INTO watches AS w (id, tenant, principal, name, arguments, target, due, held_at, checked_at, state)
    SELECT id, within, whose, name, arguments, target, due, moment, checked_at, state FROM json_populate_recordset(NULL::watches, given)
    ON CONFLICT (id) DO UPDATE SET
        held_at = greatest(moment, w.held_at + 1), is_idle = false, due = CASE WHEN w.is_idle OR restarts THEN least(w.due, moment) ELSE w.due END,
        is_restarted = w.is_restarted OR restarts, version = w.version + restarts::int;
    DELETE FROM holds h WHERE watch = ANY (ids) AND (holder = new_holder OR holder NOT IN (SELECT holds_on(h.watch, moment)));
    INSERT INTO holds SELECT unnest(ids), new_holder, lease_end;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION retire(ids text[], times bigint[], kept_until bigint) RETURNS void LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 7);
    DELETE FROM watches WHERE id = ANY (ids) AND held_at = times[array_position(ids, id)] AND is_idle;
    UPDATE watches SET is_idle = true, due = kept_until WHERE id = ANY (ids) AND held_at = times[array_position(ids, id)];
END $$;

CREATE OR REPLACE FUNCTION save_checks(given json) RETURNS boolean LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    checks watches[] := ARRAY(SELECT json_populate_recordset(NULL::watches, given));
    ids text[] := ARRAY(SELECT id FROM unnest(checks));
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 7);
    -- The rows are locked too, since an erasure deletes them without the advisory lock.
    IF cardinality(ids) <> (
        SELECT count(*) FROM (SELECT id, version FROM watches WHERE id = ANY (ids) FOR NO KEY UPDATE) w JOIN unnest(checks) c USING (id, version)
    ) THEN RETURN false; END IF;
    UPDATE watches w SET
        version = w.version + 1, due = c.due, state = coalesce(c.state, w.state), is_restarted = c.is_restarted,
        checked_at = coalesce(c.checked_at, w.checked_at), error = c.error
    FROM unnest(checks) c WHERE w.id = ANY (ids) AND w.id = c.id;
    RETURN true;
END $$;

-- Nodes add to the same rows, so they take turns. Nothing else waits for this lock.
CREATE OR REPLACE FUNCTION save_diagnostics(
    failed json, stats json, used json, refused_now json, heard json, heard_through json, settled bigint[],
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

    INSERT INTO delivery_stats AS s SELECT subscription, deliveries, failures FROM json_populate_recordset(NULL::delivery_stats, stats) d
    WHERE EXISTS (SELECT FROM subscriptions WHERE key = d.subscription OFFSET 0)
    ON CONFLICT (subscription) DO UPDATE SET deliveries = s.deliveries + excluded.deliveries, failures = s.failures + excluded.failures;
    UPDATE delivery_stats s
    SET (at, id, position, attempt, microseconds, http_status) = (d.at, d.id, d.position, d.attempt, d.microseconds, d.http_status)
    FROM json_populate_recordset(NULL::delivery_stats, stats) d WHERE s.subscription = d.subscription AND d.id > coalesce(s.id, 0);

    INSERT INTO usage AS u SELECT * FROM json_populate_recordset(NULL::usage, used)
    ON CONFLICT (tenant, day) DO UPDATE SET deliveries = u.deliveries + excluded.deliveries, failures = u.failures + excluded.failures;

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

    UPDATE connections c SET heard_at = greatest(c.heard_at, h.heard_at), refused_at = greatest(c.refused_at, h.refused_at),
        stored = c.stored + h.stored, ignored = c.ignored + h.ignored, refused = c.refused + h.refused
    FROM json_populate_recordset(NULL::connections, heard_through) h WHERE c.id = h.id;

    DELETE FROM envelopes WHERE subscription = ANY (settled);
END $$;

-- `UsageStore::count_events` describes it. Diagnostics add to the same rows, so it takes their lock.
CREATE OR REPLACE FUNCTION count_events(step bigint) RETURNS bigint LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    done bigint := (SELECT counted FROM store);
    through bigint;
BEGIN
    IF done >= head() THEN RETURN done; END IF;
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 5);
    done := (SELECT counted FROM store);
    through := least(head(), done + step);
    INSERT INTO usage AS u SELECT tenant, received_at / 86400000, count(*), 0, 0 FROM events
    WHERE position > done AND position <= through AND name <> '' GROUP BY 1, 2
    ON CONFLICT (tenant, day) DO UPDATE SET events = u.events + excluded.events;
    UPDATE store SET counted = through;
    RETURN through;
END $$;

-- Returns false, and adds nothing, if the tenant has `most` connections to the source.
CREATE OR REPLACE FUNCTION add_connection(new_id text, to_source text, whose text, sealed bytea, moment bigint, most bigint)
RETURNS boolean LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 8);
    INSERT INTO connections (id, source, tenant, secrets, created_at) SELECT new_id, to_source, whose, sealed, moment
    WHERE (SELECT count(*) FROM connections WHERE (tenant, source) = (whose, to_source)) < most;
    RETURN FOUND;
END $$;

-- ## The cluster

-- Renews a node's lease, and gives it free shards up to its share. It takes a few at a time, so that it can load them
-- before the lease runs out.
CREATE OR REPLACE FUNCTION renew(
    me text, own_key bytea, running text, lease interval, OUT share bigint, OUT held json, OUT has_seen_all boolean
) LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    INSERT INTO nodes VALUES (me, running, clock_timestamp() + lease, own_key)
    ON CONFLICT (id) DO UPDATE SET config = excluded.config, expires_at = excluded.expires_at;
    DELETE FROM nodes WHERE id = ANY (ARRAY(SELECT id FROM nodes WHERE expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED));
    DELETE FROM messages WHERE question IS NOT NULL AND sent_at < now() - interval '10 minutes';
    share := (SELECT ceil(32.0 / count(*)) FROM nodes);
    UPDATE shards SET node = me, fence = fence + 1, serial = 0 WHERE shard IN (
        SELECT shard FROM shards WHERE node IS NULL ORDER BY shard
        LIMIT greatest(0, least(8, share - (SELECT count(*) FROM shards WHERE node = me)))
    );
    held := (SELECT coalesce(json_agg(ARRAY[shard, fence, routed] ORDER BY shard), '[]') FROM shards WHERE node = me);
    has_seen_all := share = 32 OR current_setting('synchronous_standby_names') <> '' AND current_setting('synchronous_commit') <> 'local';
END $$;

CREATE OR REPLACE FUNCTION leave(me text) RETURNS void LANGUAGE sql SET search_path = mcp_events BEGIN ATOMIC
    SELECT pg_advisory_xact_lock(x'4d435045'::int, 3);
    DELETE FROM nodes WHERE id = me;
END;

-- Offers the cluster a config, as `Shared::propose` describes.
CREATE OR REPLACE FUNCTION propose(me text, own_key bytea, proposed text, definition text, claim text, lease interval)
RETURNS boolean LANGUAGE plpgsql SET search_path = mcp_events AS $$
DECLARE
    present configs;
    own_version bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    INSERT INTO nodes VALUES (me, proposed, clock_timestamp() + lease, own_key) ON CONFLICT (id) DO UPDATE SET config = proposed;
    SELECT * INTO present FROM configs ORDER BY version DESC LIMIT 1;
    IF present.fingerprint = proposed THEN RETURN true; END IF;
    own_version := (SELECT version FROM configs WHERE fingerprint = proposed);
    IF own_version IS NOT NULL AND claim <> 'reload' THEN
        IF claim = 'rejoin' OR EXISTS (
            SELECT FROM nodes JOIN configs ON fingerprint = config WHERE version > own_version AND expires_at > clock_timestamp()
        ) THEN RETURN false; END IF;
        -- The later configs are forgotten, so one that is deployed again counts as new.
        DELETE FROM configs WHERE version > own_version;
    END IF;
    INSERT INTO configs VALUES (proposed, coalesce(present.version, 0) + 1, definition)
    ON CONFLICT (fingerprint) DO UPDATE SET version = excluded.version;
    RETURN true;
END $$;

-- Brings a secret key into force, unless a live node has another. Returns the fingerprint that is then in force.
CREATE OR REPLACE FUNCTION take_up_key(own bytea) RETURNS bytea LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    IF EXISTS (SELECT FROM keyrings, store WHERE fingerprint = own AND key_fingerprint <> own)
        AND NOT EXISTS (SELECT FROM nodes WHERE key_fingerprint <> own AND expires_at > clock_timestamp())
    THEN
        UPDATE store SET key_fingerprint = own;
        DELETE FROM keyrings WHERE fingerprint <> own;
    END IF;
    RETURN (SELECT key_fingerprint FROM store);
END $$;

-- ## Publishing in SQL

-- For the app, whose role needs only USAGE on this schema. Returns the id that subscribers will see.
CREATE OR REPLACE FUNCTION publish(
    name text, data text, event_id text DEFAULT NULL, audience text[] DEFAULT NULL, traceparent text DEFAULT NULL
) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = mcp_events, pg_temp AS $$
DECLARE
    happened text := to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"');
    size bigint;
    staged_id bigint;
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
        'name', name, 'eventId', event_id, 'timestamp', happened, 'audience', audience, 'traceparent', left(traceparent, 256),
        'data', data::json
    )) RETURNING id INTO staged_id;
    -- In here, current_user is the function's owner.
    INSERT INTO staged_roles VALUES (staged_id, coalesce(nullif(current_setting('role'), 'none'), session_user))
    ON CONFLICT (id) DO UPDATE SET role = excluded.role;
    RETURN event_id;
END $$;

CREATE OR REPLACE FUNCTION publish(
    name text, data json, event_id text DEFAULT NULL, audience text[] DEFAULT NULL, traceparent text DEFAULT NULL
) RETURNS text LANGUAGE sql RETURN publish(name, data::text, event_id, audience, traceparent);

CREATE OR REPLACE FUNCTION publish(
    name text, data jsonb, event_id text DEFAULT NULL, audience text[] DEFAULT NULL, traceparent text DEFAULT NULL
) RETURNS text LANGUAGE sql RETURN publish(name, data::text, event_id, audience, traceparent);

-- A role sees the events that it published, and a role that may read the table behind a view sees all.
CREATE OR REPLACE VIEW pending WITH (security_barrier) AS
SELECT event FROM staged LEFT JOIN staged_roles USING (id)
WHERE role = current_user OR has_table_privilege('mcp_events.staged'::regclass, 'SELECT') ORDER BY id;

CREATE OR REPLACE VIEW rejected WITH (security_barrier) AS
SELECT event, reason, rejected_at FROM rejections
WHERE role = current_user OR has_table_privilege('mcp_events.rejections'::regclass, 'SELECT');

GRANT SELECT ON pending, rejected TO PUBLIC;

-- Fails the app's transaction if a staged event lacks its tenant.
CREATE OR REPLACE FUNCTION check_tenant() RETURNS trigger LANGUAGE plpgsql SET search_path = mcp_events, pg_temp AS $$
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

-- Replacing the trigger would wait for the app's open transactions, and its new ones would wait meanwhile.
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'staged'::regclass AND tgname = 'check_tenant') THEN
        CREATE TRIGGER check_tenant BEFORE INSERT ON staged FOR EACH ROW EXECUTE FUNCTION check_tenant();
    END IF;
END $$;

-- The app may call only `publish`.
REVOKE ALL ON FUNCTION head, current_epoch, check_epoch, claim, join_epoch, append,
    search_by_time, position_before, trim_step, end_subscriptions, expire, grant_subscription,
    delete_ended, save_checkpoint, save_seen, holds_on, hold, retire, save_checks, save_diagnostics, count_events,
    add_connection, renew, leave, propose, take_up_key, check_tenant FROM PUBLIC;
