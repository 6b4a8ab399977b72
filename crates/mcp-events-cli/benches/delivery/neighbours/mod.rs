//! Heavy but honest loads, each beside a bystander: a healthy subscription of another principal.
//!
//! Each load runs once, on a server of its own with the default retry schedule. Name loads after the
//! group to run only those, as in `neighbours hanging memory`.

mod bystander;
mod digests;
mod failing;
mod hook;
mod hooked;
mod looking_back;
mod matching;
mod memory;
mod pollers;
mod tenants;
mod waiting;

use crate::Bench;

const LOADS: [&str; 21] = [
    "picky",
    "behind",
    "flaky",
    "restart",
    "streams",
    "hanging",
    "tiring",
    "contains",
    "refusing",
    "outage",
    "publishes",
    "memory",
    "wal",
    "digests",
    "thresholds",
    "tenants",
    "quiet",
    "pollers",
    "erasure",
    "search",
    "diagnostics",
];

pub(crate) async fn run(bench: &mut Bench, arguments: &[String]) {
    let is_named = |load: &&str| arguments.iter().any(|argument| argument == load);
    let runs_all = !LOADS.iter().any(is_named);
    for load in LOADS.into_iter().filter(|load| runs_all || is_named(load)) {
        match load {
            "picky" => failing::one_in_twenty(bench).await,
            "behind" => failing::good_behind_bad(bench).await,
            "flaky" => failing::at_random(bench).await,
            "restart" => matching::restart_while_behind(bench).await,
            "streams" => matching::streams(bench).await,
            "hanging" => {
                waiting::callbacks_hang(bench).await;
                hooked::hook_hangs(bench).await;
            }
            "tiring" => waiting::callbacks_turn_slow(bench).await,
            "contains" => matching::costly_filters(bench).await,
            "refusing" => failing::crowd_refuses(bench).await,
            "outage" => hooked::outage(bench).await,
            "publishes" => {
                memory::large_publishes(bench).await;
                let_the_disk_settle().await;
            }
            "memory" => {
                memory::large_events(bench).await;
                memory::unread_streams(bench).await;
            }
            "digests" => {
                digests::of_a_million(bench).await;
                digests::idle(bench).await;
                digests::closing_together(bench).await;
            }
            "thresholds" => digests::thresholds(bench).await,
            "tenants" => tenants::many(bench).await,
            "quiet" => tenants::quiet(bench).await,
            "pollers" => pollers::on_many_connections(bench).await,
            "erasure" => tenants::erasure(bench).await,
            "search" => looking_back::search(bench).await,
            "diagnostics" => looking_back::diagnostics(bench).await,
            _ => memory::wal(bench).await,
        }
    }
}

/// Deleting a store of a gigabyte slows every fsync for some seconds, which is no doing of the next load.
async fn let_the_disk_settle() {
    let synced = tokio::process::Command::new("sync").status().await;
    assert!(synced.unwrap().success());
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
}
