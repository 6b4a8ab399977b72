//! The inbound side: what the gateway adds, and what idle streams hold.

use std::time::Instant;

use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::client::{Connection, message};
use crate::report::Target::AtMost;
use crate::server::Server;
use crate::{Bench, milliseconds, percentile, rounds};

pub(crate) async fn run(bench: &mut Bench) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let upstream = listener.local_addr().unwrap().to_string();
    let answer = axum::routing::post(
        async |_: bytes::Bytes| r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#,
    );
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/mcp", answer)).into_future());
    let server = Server::start(
        &bench.receiver,
        &format!("upstream = 'http://{upstream}/mcp'"),
    )
    .await;
    let call = async |address| {
        median_call(bench, address, "tools/call", json!({ "name": "search" })).await
    };
    let added = call(&server.address).await - call(&upstream).await;
    bench.report.row(
        "What the gateway adds to a call, median",
        added,
        " ms",
        AtMost(1.0),
    );

    let memory = rounds(async || {
        let (server, mut streams) = (Server::start(&bench.receiver, "").await, Vec::new());
        for number in 0..bench.amount(10_000) {
            let request = message(
                "events/stream",
                json!({ "name": "bench", "arguments": { "topic": number.to_string() } }),
            );
            let mut stream = Connection::open(&server.address)
                .await
                .send("/mcp", &[], request)
                .await;
            let first = stream.frame().await.unwrap().unwrap().into_data().unwrap();
            assert!(first.starts_with(b"data:"), "{first:?}");
            streams.push(stream);
        }
        server.peak_memory()
    });
    let memory = memory.await;
    bench.report.row(
        "Memory with 10,000 idle streams",
        memory,
        " MiB",
        AtMost(400.0),
    );
}

/// The time of a poll that has caught up, in milliseconds.
pub(crate) async fn poll_at_head(bench: &Bench, server: &Server) -> f64 {
    let first = Connection::open(&server.address)
        .await
        .call("events/poll", json!({ "name": "bench" }))
        .await;
    median_call(
        bench,
        &server.address,
        "events/poll",
        json!({ "name": "bench", "cursor": first["cursor"] }),
    )
    .await
}

pub(crate) async fn median_call(bench: &Bench, address: &str, method: &str, params: Value) -> f64 {
    rounds(async || {
        let (mut connection, mut times) = (Connection::open(address).await, Vec::new());
        for _ in 0..bench.amount(2000) {
            let began = Instant::now();
            connection.call(method, params.clone()).await;
            times.push(milliseconds(began.elapsed()));
        }
        percentile(times, 50)
    })
    .await
}
