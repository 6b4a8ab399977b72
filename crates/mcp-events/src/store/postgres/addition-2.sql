-- Tenants and keyrings, as the SQLite store's 3.sql describes them.
--
-- A node's id is now `2.<its key's tag>.<random>`. One without the `2.` is of the first release.

CREATE TABLE tenants (
    subscription bigint PRIMARY KEY REFERENCES subscriptions ON DELETE CASCADE,
    principal text NOT NULL,
    tenant text NOT NULL
);
CREATE INDEX tenants_by_name ON tenants (tenant, subscription);
CREATE INDEX tenants_by_principal ON tenants (principal, tenant);

CREATE VIEW whole_subscriptions AS SELECT s.*, tenant FROM subscriptions s LEFT JOIN tenants ON subscription = key;

-- For each event type that has tenants, the payload field that names them.
CREATE TABLE tenant_fields (
    name text PRIMARY KEY,
    field text NOT NULL
);

CREATE TABLE keyrings (
    fingerprint bytea PRIMARY KEY,
    earlier bytea NOT NULL,
    resealed_at bigint
);

-- The live subscriptions of a principal in one tenant, or in none. `principals` counts them all together.
CREATE FUNCTION count_live(whose text, within text) RETURNS bigint LANGUAGE plpgsql STABLE SET search_path = mcp_events AS $$
BEGIN
    IF within IS NOT NULL THEN
        RETURN (SELECT count(*) FROM tenants t JOIN subscriptions ON key = subscription
                WHERE t.principal = whose AND tenant = within AND ended_at IS NULL);
    END IF;
    RETURN coalesce((SELECT live FROM principals WHERE principal = whose), 0)
        - (SELECT count(*) FROM tenants t JOIN subscriptions ON key = subscription
           WHERE t.principal = whose AND ended_at IS NULL);
END $$;

-- grant_in_order, with the cap and the callback's pass counted within the principal's tenant.
CREATE FUNCTION grant_in_tenant(
    terms json, within text, verified_url text, cap bigint, request bigint,
    OUT is_superseded boolean, OUT granted bigint, OUT starts bigint, OUT is_new boolean, OUT replaced bigint
) LANGUAGE plpgsql SET search_path = mcp_events AS $$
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

-- Some subscriptions that have ended, with all that belongs to them. With none left, their callbacks' passes.
CREATE FUNCTION delete_ended(whose text, within text) RETURNS bigint LANGUAGE plpgsql SET search_path = mcp_events AS $$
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

-- False while a node of the first release is running. That release does not start on schema version 2.
CREATE FUNCTION require_tenants() RETURNS boolean LANGUAGE plpgsql SET search_path = mcp_events AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(x'4d435045'::int, 3);
    IF EXISTS (SELECT FROM nodes WHERE strpos(id, '.') = 0 AND expires_at > clock_timestamp()) THEN RETURN false; END IF;
    INSERT INTO migrations VALUES (2) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

-- Brings a key into force, unless a live node has another. Returns the fingerprint that is in force then.
CREATE FUNCTION take_up_key(own bytea, tag text) RETURNS bytea LANGUAGE plpgsql SET search_path = mcp_events AS $$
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

-- So that mcp_events.publish raises for an event without its tenant, within the app's own transaction.
CREATE FUNCTION check_tenant() RETURNS trigger LANGUAGE plpgsql SET search_path = mcp_events, pg_temp AS $$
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

CREATE TRIGGER check_tenant BEFORE INSERT ON staged FOR EACH ROW EXECUTE FUNCTION check_tenant();

REVOKE ALL ON FUNCTION count_live, grant_in_tenant, delete_ended, require_tenants, take_up_key, check_tenant FROM PUBLIC;
