//! What 10,000 tenants' connections to one GitHub source cost, and what one tenant's flood does to another.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::client::{Connection, TOKEN, spread};
use crate::report::Target::{self, AtMost};
use crate::server::Server;
use crate::sources::{SignedBody, take_in, take_in_at};
use crate::{Bench, beside, milliseconds, percentile};

pub(crate) async fn run(bench: &mut Bench) {
    let (server, count) = (
        start(bench, "connections = true").await,
        bench.amount(10_000),
    );
    let list_size = async || {
        let mut client = Connection::open(&server.address).await;
        client
            .call("events/list", json!({}))
            .await
            .to_string()
            .len() as f64
    };
    let (memory, listed) = (server.peak_memory(), list_size().await);
    let paths = connect(&server, count).await;
    let more = server.peak_memory() - memory;
    bench.report.row(
        "Memory that 10,000 connections add",
        more,
        " MiB",
        AtMost(50.0),
    );
    let more = list_size().await - listed;
    bench.report.row(
        "… and what they add to `events/list`",
        more,
        " bytes",
        AtMost(0.0),
    );

    let through = async |connections| {
        let server = start(bench, "connections = true").await;
        take_in_at(&server, count, &connect(&server, connections).await)
            .await
            .rate
    };
    let plain = async || {
        take_in(&start(bench, "secret = 'key', tenant = 't0'").await, count)
            .await
            .rate
    };
    let of_few = beside(async || through(64).await, async || through(count).await).await;
    let of_plain = beside(plain, async || through(count).await).await;
    let one = crate::rounds(async || through(1).await).await;
    let work = "15 KB GitHub bodies through 10,000 connections, of the rate through 64";
    bench.report.share(work, of_few, 90.0);
    bench
        .report
        .share("… of the rate of a source with one secret", of_plain, 85.0);
    bench
        .report
        .rate("The same bodies through one tenant's connection", one);

    let alone = wait_of_bystander(bench, &server, &paths[1]).await;
    let flood = async {
        let body = SignedBody::new();
        spread(&server.address, 1000, usize::MAX, async |connection, _| {
            body.post(connection, &paths[0]).await
        })
        .await;
    };
    let flooded = tokio::select! {
        () = flood => unreachable!("the flood has no end"),
        wait = wait_of_bystander(bench, &server, &paths[1]) => wait,
    };
    bench.report.row(
        "A tenant's webhook is answered, p99, alone",
        alone,
        " ms",
        Target::None,
    );
    bench.report.row(
        "… beside another's flood from 1,000 sockets",
        flooded,
        " ms",
        AtMost(50.0),
    );
}

async fn start(bench: &Bench, keys: &str) -> Server {
    let config = format!(
        "listen = '127.0.0.1:0'
         admin = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}
         auth.tokens = [{{ token = '{TOKEN}', principal = 'bench', tenant = 't0' }}]
         sources = [{{ name = 'github', provider = 'github', access = 'authenticated', {keys} }}]"
    );
    Server::with_config(&bench.receiver, &config).await
}

/// Makes one connection for each of `count` tenants, and returns their paths.
async fn connect(server: &Server, count: usize) -> Vec<String> {
    let paths = RefCell::new(Vec::new());
    spread(
        &server.admin_address,
        64,
        count,
        async |connection, number| {
            let body = json!({ "tenant": format!("t{number}"), "secret": "key" }).to_string();
            let answer = connection
                .post("/v1/sources/github/connections", &[], body.into())
                .await;
            let answer: Value = serde_json::from_slice(&answer).unwrap();
            paths.borrow_mut().push(format!(
                "/sources/github/{}",
                answer["id"].as_str().unwrap()
            ));
        },
    )
    .await;
    paths.into_inner()
}

/// Sends a webhook every 10 ms, and returns the 99th percentile of the time to its answer.
async fn wait_of_bystander(bench: &Bench, server: &Server, path: &str) -> f64 {
    tokio::time::sleep(bench.span(Duration::from_secs(2))).await;
    let (body, mut connection, mut waits) = (
        SignedBody::new(),
        Connection::open(&server.address).await,
        Vec::new(),
    );
    for _ in 0..bench.amount(500) {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let began = Instant::now();
        body.post(&mut connection, path).await;
        waits.push(milliseconds(began.elapsed()));
    }
    percentile(waits, 99)
}
