//! The subscription that a load must not hold up.
//!
//! Its callback is on the load's host and takes 50 ms, so at best it gets about 1,200 events a second. It is
//! offered 600, whatever became of the earlier ones: what falls due during a publish goes into the next one.
//! Below half of its usual rate, its latency would grow.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::app::{self, BYSTANDER};
use crate::client::Connection;
use crate::report::Target::AtMost;
use crate::server::Server;
use crate::{Bench, milliseconds, percentile};

/// For the p99, in milliseconds. An agent takes longer than this to wake.
pub(super) const BOUND: f64 = 1000.0;
const BATCH: usize = 12;
const LARGEST_BATCH: usize = 50 * BATCH;
const INTERVAL: Duration = Duration::from_millis(20);
/// For its window to open before the load begins, and for its last events to arrive.
const MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Bystander {
    stop: CancellationToken,
    /// Gives each event's id, and when it was due to be published.
    publisher: tokio::task::JoinHandle<Vec<(String, Instant)>>,
    since: Instant,
}

impl Bystander {
    pub(super) async fn start(server: &Server, name: &'static str) -> Self {
        let bystander = Self::start_at_once(server, name).await;
        tokio::time::sleep(MARGIN).await;
        Self {
            since: Instant::now(),
            ..bystander
        }
    }

    /// For a load that has begun already.
    pub(super) async fn start_at_once(server: &Server, name: &'static str) -> Self {
        app::subscribe(server, BYSTANDER..BYSTANDER + 1, name, "/bystander", |_| {
            app::on("bystander")
        })
        .await;
        let mut connection = Connection::open(&server.admin_address).await;
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let publisher = tokio::spawn(async move {
            let (mut sent, mut due, run) = (Vec::new(), Instant::now(), fastrand::u32(..));
            while !stopped.is_cancelled() {
                tokio::time::sleep_until(due.into()).await;
                let first = sent.len();
                while due <= Instant::now() && sent.len() - first < LARGEST_BATCH {
                    for _ in 0..BATCH {
                        sent.push((format!("{run}-{}", sent.len()), due));
                    }
                    due += INTERVAL;
                }
                let events = sent[first..]
                    .iter()
                    .map(|(id, _)| app::event(name, id, "bystander", "", 1000));
                connection.post("/v1/events", &[], app::batch(events)).await;
            }
            sent
        });
        Self {
            stop,
            publisher,
            since: Instant::now(),
        }
    }

    pub(super) async fn dismiss(self) {
        self.stop.cancel();
        self.publisher.await.unwrap();
    }

    pub(super) async fn report(self, bench: &mut Bench) {
        let p99 = percentile(self.latencies(bench).await, 99);
        bench
            .report
            .row("… the bystander's p99", p99, " ms", AtMost(BOUND));
    }

    /// In milliseconds. An event that has not arrived counts with the time that it has waited so far.
    pub(super) async fn latencies(self, bench: &Bench) -> Vec<f64> {
        tokio::time::sleep(10 * INTERVAL).await;
        self.stop.cancel();
        let sent = self.publisher.await.unwrap();
        tokio::time::sleep(MARGIN).await;
        let latency = |(id, due): &(String, Instant)| {
            milliseconds(
                bench
                    .receiver
                    .bystanders_arrival(id)
                    .unwrap_or_else(Instant::now)
                    - *due,
            )
        };
        let measured = sent.iter().filter(|(_, due)| *due >= self.since);
        measured.map(latency).collect()
    }
}
