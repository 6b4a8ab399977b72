//! Taking in GitHub's bodies, beside plain publishes. Both come singly from 64 connections.

use std::time::Instant;

use aws_lc_rs::hmac;
use serde_json::{Value, json};

use crate::baseline::Round;
use crate::client::{Connection, spread};
use crate::rates::store;
use crate::report::Target::{self, AtLeast};
use crate::server::Server;
use crate::{Bench, rounds};

pub(crate) const SOURCE: &str = "sources = [{ name = 'github', provider = 'github', secret = 'key', access = 'authenticated' }]";

pub(crate) async fn run(bench: &mut Bench) {
    let plain = rounds(async || {
        let server = Server::start(&bench.receiver, "").await;
        store(&server, bench.amount(50_000), 1, 64).await.rate
    })
    .await;
    let built_in = rounds(async || {
        let server = Server::start(&bench.receiver, SOURCE).await;
        take_in(&server, bench.amount(10_000)).await.rate
    })
    .await;
    bench.report.row(
        "Plain publishes with no subscriber",
        plain,
        "/s",
        Target::None,
    );
    bench
        .report
        .row("15 KB GitHub bodies", built_in, "/s", Target::None);
    bench.report.row(
        "… of the plain rate",
        100.0 * built_in / plain,
        "%",
        AtLeast(10.0),
    );
}

/// Posts `count` signed bodies to the source.
pub(crate) async fn take_in(server: &Server, count: usize) -> Round {
    take_in_at(server, count, &["/sources/github".into()]).await
}

/// Posts `count` signed bodies, to each of these paths in turn.
pub(crate) async fn take_in_at(server: &Server, count: usize, paths: &[String]) -> Round {
    let (body, began, before) = (SignedBody::new(), Instant::now(), server.cpu());
    spread(&server.address, 64, count, async |connection, number| {
        body.post(connection, &paths[number % paths.len()]).await;
    })
    .await;
    let rate = count as f64 / began.elapsed().as_secs_f64();
    Round::new(rate, server.cpu() - before, count)
}

/// A body of 15 KB, signed with the secret `key`.
pub(crate) struct SignedBody {
    body: bytes::Bytes,
    signature: String,
}

impl SignedBody {
    pub(crate) fn new() -> Self {
        // As GitHub's do, it owes its size to hundreds of short members.
        let links = |count| {
            Value::from_iter((0..count).map(|n| {
                (
                    format!("link_{n}_url"),
                    format!("https://api.example/repos/o/r/{n}"),
                )
            }))
        };
        let issue = json!({ "number": 1, "title": "Crash", "body": "It crashes.", "labels": [{ "name": "bug" }], "user": links(100) });
        let body = bytes::Bytes::from(
            json!({ "action": "opened", "issue": issue, "repository": links(205) }).to_string(),
        );
        assert!(body.len() >= 15_000, "{}", body.len());
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"key"), &body);
        let signature = tag
            .as_ref()
            .iter()
            .fold("sha256=".to_owned(), |text, byte| {
                text + &format!("{byte:02x}")
            });
        Self { body, signature }
    }

    pub(crate) async fn post(&self, connection: &mut Connection, path: &str) {
        let id = format!("{:032x}", fastrand::u128(..));
        let headers = [
            ("x-github-event", "issues"),
            ("x-github-delivery", &id),
            ("x-hub-signature-256", &self.signature),
        ];
        let answer = connection.post(path, &headers, self.body.clone()).await;
        assert!(answer.ends_with(br#""duplicate":false}]}"#), "{answer:?}");
    }
}
