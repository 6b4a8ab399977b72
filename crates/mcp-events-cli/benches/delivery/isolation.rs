//! Latency: on a quiet server, and beside callbacks that hang.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::client::Connection;
use crate::report::Target::{self, AtMost};
use crate::server::{Server, events};
use crate::{Bench, milliseconds, percentile, rounds};

/// Between publishes, so that each finds the server asleep.
const PAUSE: Duration = Duration::from_millis(5);

pub(crate) async fn run(bench: &mut Bench) {
    let server = Server::start(&bench.receiver, "").await;
    bench.report.row(
        "Memory of an idle server",
        server.peak_memory(),
        " MiB",
        AtMost(30.0),
    );
    server.subscribe("/ok", 1, |_| "t".into()).await;
    let samples = bench.amount(300);
    let fsync = rounds(async || fsync(&server, samples).await).await;
    bench
        .report
        .row("One fsync, median", fsync, " ms", Target::None);
    let quiet = rounds(async || percentile(latencies(bench, &server, samples).await, 50)).await;
    bench.report.row(
        "Publish to arrival on a quiet server, median",
        quiet,
        " ms",
        AtMost(fsync + 1.0),
    );

    let beside_hanging = rounds(async || {
        let server = Server::start(&bench.receiver, "").await;
        server
            .subscribe("/hang", bench.amount(1000), |_| "t".into())
            .await;
        server.subscribe("/ok", 1, |_| "t".into()).await;
        // Long enough to span the ten-second timeouts, and the reconnections after them.
        percentile(latencies(bench, &server, bench.amount(2000)).await, 99)
    });
    let beside_hanging = beside_hanging.await;
    bench.report.row(
        "1,000 callbacks hang on the same events; the healthy one's p99",
        beside_hanging,
        " ms",
        AtMost(100.0),
    );
}

pub(crate) async fn latencies(bench: &Bench, server: &Server, count: usize) -> Vec<f64> {
    let (mut connection, event, mut latencies) = (
        Connection::open(&server.admin_address).await,
        events("t", 1),
        Vec::new(),
    );
    for _ in 0..count {
        tokio::time::sleep(PAUSE).await;
        let publish = async { drop(connection.post("/v1/events", &[], event.clone()).await) };
        latencies.push(milliseconds(bench.receiver.time(1, publish).await));
    }
    latencies
}

/// Appends a page to a file beside the store, and syncs it.
async fn fsync(server: &Server, count: usize) -> f64 {
    let (mut file, mut times) = (
        std::fs::File::create(server.directory.path().join("fsync")).unwrap(),
        Vec::new(),
    );
    for _ in 0..count {
        tokio::time::sleep(PAUSE).await;
        let began = Instant::now();
        file.write_all(&[1; 4096])
            .and_then(|()| file.sync_all())
            .unwrap();
        times.push(milliseconds(began.elapsed()));
    }
    percentile(times, 50)
}
