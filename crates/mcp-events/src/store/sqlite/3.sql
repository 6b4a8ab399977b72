-- The tenant of its principal. An event's tenant is in its id: see event_id.rs.
ALTER TABLE subscriptions ADD COLUMN tenant TEXT;
CREATE INDEX by_tenant ON subscriptions (tenant) WHERE tenant IS NOT NULL;
CREATE INDEX live_in_tenants ON subscriptions (principal, tenant) WHERE tenant IS NOT NULL AND ended_at IS NULL;

-- The keys that the store had before the one with this fingerprint, sealed under that one.
CREATE TABLE keyrings (
    fingerprint BLOB PRIMARY KEY,
    earlier BLOB NOT NULL,
    -- When the last secret was sealed again.
    resealed_at INTEGER
) STRICT;

-- An erasure fills the file's free pages with these, and then deletes them.
CREATE TABLE zeros (
    zeros BLOB NOT NULL
) STRICT;
