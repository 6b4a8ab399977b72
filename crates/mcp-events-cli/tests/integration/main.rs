//! The built binary, driven over real sockets on loopback.

#![expect(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod access;
mod catalog;
mod challenge;
mod cluster;
mod commands;
mod connecting;
mod consumers;
mod cursors;
mod delivery;
mod deploy;
mod digests;
mod erasure;
mod explain;
mod failover;
mod gateway;
#[cfg(target_os = "linux")]
mod hostile;
mod install;
mod kit;
mod large_publishes;
mod limits;
mod looking_back;
mod my_subscriptions;
mod neighbours;
mod oauth;
mod operate;
mod paused;
mod postgres;
mod publish;
mod quiet_tenant;
mod reference;
mod rekey;
mod released;
mod restore;
mod sessions;
mod sign_in;
mod sources;
mod sqlite;
mod stdio;
mod store;
mod store_url;
mod subscribe;
mod support;
mod tenants;
mod tls;
mod trace_context;
mod transport;
mod usage;
mod waking;
mod watches;
mod which_tenant;
