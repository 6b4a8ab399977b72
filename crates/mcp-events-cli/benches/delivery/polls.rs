//! What a poll of 100-byte items costs when nothing has changed, and the memory that a large feed takes.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Bench;
use crate::report::Target::{self, AtMost};
use crate::server::Server;

pub(crate) async fn run(bench: &mut Bench) {
    let (few, written) = measure(bench, bench.amount(10_000), 100).await;
    let (many, _) = measure(bench, bench.amount(100_000), 20).await;
    bench.report.row(
        "A poll of 10,000 unchanged items; CPU",
        few,
        " ms",
        Target::None,
    );
    bench.report.row(
        "… writes of what was seen, in 100 polls",
        written,
        "",
        AtMost(0.0),
    );
    bench
        .report
        .row("Ten times the items; CPU", many / few, "×", AtMost(13.0));

    let text = "Some words of an entry. ".repeat(40);
    let item = |id| {
        format!(
            "<item><guid>{id}</guid><title>Entry {id}</title><description>{text}</description></item>"
        )
    };
    for (work, items) in [
        (
            "of 10,000 entries",
            String::from_iter((0..bench.amount(10_000)).map(item)),
        ),
        (
            "with a title of 200 KB",
            format!("<title>{}</title>", "t".repeat(200_000))
                + &"<item><guid>1</guid></item>".repeat(10_000),
        ),
        (
            "of 2,000,000 empty entries, which is refused",
            "<item/>".repeat(2_000_000),
        ),
    ] {
        let feed = format!("<rss><channel>{items}</channel></rss>");
        let work = format!(
            "A feed {work} ({:.1} MiB); memory above an idle server",
            feed.len() as f64 / f64::from(1 << 20)
        );
        let memory =
            memory_for_feed(bench, feed).await - memory_for_feed(bench, "<rss/>".into()).await;
        bench.report.row(&work, memory, " MiB", Target::None);
    }
}

/// The peak memory, in MiB, of a server that has polled this feed once.
async fn memory_for_feed(bench: &Bench, feed: String) -> f64 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let site = tokio::spawn(
        axum::serve(listener, axum::Router::new().fallback(async || feed)).into_future(),
    );
    let source = format!(
        "sources = [{{ name = 'feed', provider = 'feed', access = 'authenticated', poll.url = '{url}' }}]"
    );
    let server = Server::start(&bench.receiver, &source).await;
    let store = rusqlite::Connection::open(server.directory.path().join("data/events.db")).unwrap();
    while !store
        .prepare("SELECT 1 FROM sources WHERE polled_at IS NOT NULL")
        .unwrap()
        .exists([])
        .unwrap()
    {
        sleep(Duration::from_millis(50)).await;
    }
    site.abort();
    server.peak_memory()
}

/// The milliseconds of CPU for each poll, and how many writes there were of what was seen.
async fn measure(bench: &Bench, items: usize, polls: usize) -> (f64, f64) {
    let directory = tempfile::tempdir().unwrap();
    let (list, tally) = (
        directory.path().join("list"),
        directory.path().join("tally"),
    );
    let item = |id| json!({ "id": id, "status": "open", "title": "x".repeat(60) });
    std::fs::write(&list, Value::from_iter((0..items).map(item)).to_string()).unwrap();
    let command = json!(["sh", "-c", format!("echo >> {tally:?}; cat {list:?}")]);
    let poll = format!("poll = {{ command = {command}, every = '10ms' }}");
    let source = format!(
        "sources = [{{ name = 'list', provider = 'poll', items = '', access = 'authenticated', {poll} }}]"
    );
    let server = Server::start(&bench.receiver, &source).await;
    // Each write of what was seen adds one to the version.
    let at_poll = async |number: usize| {
        while tally.metadata().map_or(0, |it| it.len()) < number as u64 {
            sleep(Duration::from_millis(2)).await;
        }
        let store =
            rusqlite::Connection::open(server.directory.path().join("data/events.db")).unwrap();
        let version: f64 = store
            .query_row("SELECT version FROM polls", [], |row| row.get(0))
            .unwrap();
        (server.cpu(), version)
    };
    let ((cpu_before, before), (cpu_after, after)) = (at_poll(3).await, at_poll(3 + polls).await);
    (
        1000.0 * (cpu_after - cpu_before) / polls as f64,
        after - before,
    )
}
