//! One caller that polls on many connections, beside another that polls on one.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use super::bystander::{BOUND, Bystander};
use crate::app::{self, BYSTANDER};
use crate::report::Target::{self, AtMost};
use crate::{Bench, milliseconds, percentile};

const CONNECTIONS: usize = 256;

/// Each heavy poll starts from an old cursor and matches nothing, so the server reads and filters a whole page.
pub(super) async fn on_many_connections(bench: &mut Bench) {
    let server = app::start(bench, "", None).await;
    let mut light = app::signed_in(&server, BYSTANDER).await;
    let mut poll = json!({ "name": "open", "arguments": app::on("nothing") });
    poll["cursor"] = light.call("events/poll", poll.clone()).await["cursor"].take();
    app::publish(&server, 5000, |number| {
        app::usual_event(&number.to_string(), "t")
    })
    .await;
    let mut own = json!({ "name": "open", "arguments": app::on("bystander"), "maxEvents": 1000 });
    own["cursor"] = light.call("events/poll", own.clone()).await["cursor"].take();

    let bystander = Bystander::start(&server, "open").await;
    let end = Instant::now() + bench.span(Duration::from_secs(10));
    let heavy = async |_| {
        let (mut connection, mut count) = (app::signed_in(&server, 0).await, 0);
        while Instant::now() < end {
            connection.call("events/poll", poll.clone()).await;
            count += 1;
        }
        count
    };
    let light = async {
        let mut times = Vec::new();
        while Instant::now() < end {
            let began = Instant::now();
            own["cursor"] = light.call("events/poll", own.clone()).await["cursor"].take();
            times.push(milliseconds(began.elapsed()));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        times
    };
    let (counts, polls) = tokio::join!(join_all((0..CONNECTIONS).map(heavy)), light);
    let webhooks = bystander.latencies(bench).await;

    let work = "One caller polls on 256 connections for 10 s; its polls";
    bench
        .report
        .row(work, counts.iter().sum::<u32>().into(), "", Target::None);
    for (what, times) in [("polls", polls), ("webhooks", webhooks)] {
        for (figure, percent, bound) in [("median", 50, 250.0), ("p99", 99, BOUND)] {
            let work = format!("… the bystander's {what}, {figure}");
            bench.report.row(
                &work,
                percentile(times.clone(), percent),
                " ms",
                AtMost(bound),
            );
        }
    }
}
