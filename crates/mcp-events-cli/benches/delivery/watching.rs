//! `watch --exec --state`, by stream: its memory, and how soon its command starts.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::sleep;

use crate::client::{Publisher, TOKEN};
use crate::report::Target::{self, AtMost};
use crate::server::{Server, events, peak_memory, program};
use crate::{Bench, milliseconds, percentile};

pub(crate) async fn run(bench: &mut Bench) {
    let server = Server::start(&bench.receiver, "").await;
    let (mut watcher, mut output) = watch(&server, "echo started").await;
    sleep(bench.span(Duration::from_secs(2))).await;
    bench.report.row(
        "Memory of an idle watcher",
        peak_memory(&watcher),
        " MiB",
        AtMost(20.0),
    );

    let (mut publisher, mut times) = (Publisher::open(&server.admin_address).await, Vec::new());
    for _ in 0..bench.amount(200) {
        let began = Instant::now();
        publisher.repeat(&events("t", 1), 1).await;
        output.next_line().await.unwrap().unwrap();
        times.push(milliseconds(began.elapsed()));
        sleep(Duration::from_millis(30)).await;
    }
    bench.report.row(
        "Publish to its command's first line, median",
        percentile(times.clone(), 50),
        " ms",
        AtMost(20.0),
    );
    bench
        .report
        .row("… p99", percentile(times, 99), " ms", Target::None);
    watcher.kill().await.unwrap();

    let backlog = bench.amount(100_000);
    server.publish("t", backlog, 100, 4).await;
    let (began, (watcher, mut output), mut handled) =
        (Instant::now(), watch(&server, "sleep 0.2; wc -l").await, 0);
    while handled < backlog {
        handled += output
            .next_line()
            .await
            .unwrap()
            .unwrap()
            .trim()
            .parse::<usize>()
            .unwrap();
    }
    bench.report.row(
        "A backlog of 100,000 events, to a command that takes 200 ms; memory",
        peak_memory(&watcher),
        " MiB",
        AtMost(64.0),
    );
    bench.report.row(
        "… all are handled in",
        began.elapsed().as_secs_f64(),
        " s",
        Target::None,
    );
}

async fn watch(server: &Server, script: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = Command::new(program());
    command.args([
        "watch",
        &format!("http://{}/mcp", server.address),
        "bench",
        "--token",
        TOKEN,
    ]);
    command
        .args(["--state", "state", "--exec", script])
        .current_dir(&server.directory);
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
    while !log.next_line().await.unwrap().unwrap().contains("watching") {}
    tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
    let output = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, output)
}
