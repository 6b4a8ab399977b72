//! What the gateway adds to a call of a child that speaks stdio. The child is this program, in another role.

use std::process::Stdio;
use std::time::Instant;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::client::message;
use crate::reading::median_call;
use crate::report::Target::AtMost;
use crate::server::Server;
use crate::{Bench, milliseconds, percentile};

pub(crate) const ROLE: &str = "--stdio-child";

pub(crate) async fn run(bench: &mut Bench) {
    let (program, params) = (
        std::env::current_exe().unwrap(),
        json!({ "name": "search" }),
    );
    let mut child = Command::new(&program)
        .arg(ROLE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) = (
        child.stdin.take().unwrap(),
        BufReader::new(child.stdout.take().unwrap()).lines(),
    );
    let (request, mut times) = (
        [&message("tools/call", params.clone())[..], b"\n"].concat(),
        Vec::new(),
    );
    for _ in 0..bench.amount(10_000) {
        let began = Instant::now();
        input.write_all(&request).await.unwrap();
        output.next_line().await.unwrap().unwrap();
        times.push(milliseconds(began.elapsed()));
    }
    let server = Server::start(
        &bench.receiver,
        &format!("upstream_command = [{program:?}, {ROLE:?}]\nupstream_tools = 'all'"),
    )
    .await;
    let added =
        median_call(bench, &server.address, "tools/call", params).await - percentile(times, 50);
    bench.report.row(
        "What the gateway adds to a call of a stdio child, median",
        added,
        " ms",
        AtMost(1.0),
    );
}

pub(crate) fn answer() {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        if let Some(id) = line.parse::<Value>().unwrap().get("id") {
            println!(
                "{}",
                json!({ "jsonrpc": "2.0", "id": id, "result": { "content": [] } })
            );
        }
    }
}
