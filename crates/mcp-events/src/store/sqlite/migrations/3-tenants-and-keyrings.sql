ALTER TABLE subscriptions ADD COLUMN tenant TEXT;
CREATE INDEX by_tenant ON subscriptions (tenant) WHERE tenant IS NOT NULL;
CREATE INDEX live_in_tenants ON subscriptions (principal, tenant) WHERE tenant IS NOT NULL AND ended_at IS NULL;

CREATE TABLE keyrings (
    fingerprint BLOB PRIMARY KEY,
    earlier BLOB NOT NULL,
    resealed_at INTEGER
) STRICT;

CREATE TABLE zeros (
    zeros BLOB NOT NULL
) STRICT;
