//! What watched pages and schedules cost as they grow, and what sites that hang do to one that does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Router;
use axum::response::Html;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use crate::client::{TOKEN, spread};
use crate::report::Target::{self, AtMost};
use crate::server::Server;
use crate::{Bench, SECRET, isolation, milliseconds, percentile};

/// How many users the watches are shared among.
const USERS: usize = 100;
const PAGE: &str = "web.page.changed";

/// A site whose pages have 20 KB and no `ETag`, so that each fetch is parsed.
struct Site {
    origin: String,
    fetches: Arc<AtomicUsize>,
    price: Arc<AtomicUsize>,
}

impl Site {
    async fn start() -> Self {
        let (listener, origin) = listen().await;
        let site = Self {
            origin,
            fetches: Arc::default(),
            price: Arc::default(),
        };
        let (fetches, price) = (site.fetches.clone(), site.price.clone());
        let rest =
            "<li class=item><a href=/more>Some words about another thing</a></li>".repeat(300);
        let page = async move || {
            fetches.fetch_add(1, Relaxed);
            Html(format!(
                "<b id=price>{}</b><ul>{rest}</ul>",
                price.load(Relaxed)
            ))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(page)).into_future());
        site
    }
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    (listener, origin)
}

pub(crate) async fn run(bench: &mut Bench) {
    let (few, many) = (
        pages(bench, bench.amount(1000)).await,
        pages(bench, bench.amount(10_000)).await,
    );
    let (smaller, larger) = (
        schedules(bench, bench.amount(10_000)).await,
        schedules(bench, bench.amount(100_000)).await,
    );
    let (alone, beside) = (
        beside_hanging(bench, 0).await,
        beside_hanging(bench, bench.amount(1000)).await,
    );
    for (work, figure, unit, target) in [
        (
            "10,000 watched pages of 20 KB; CPU for each fetch",
            many[0],
            " ms",
            Target::None,
        ),
        (
            "… beside that with 1,000",
            many[0] / few[0],
            "×",
            AtMost(1.3),
        ),
        ("… memory", many[1], " MiB", Target::None),
        (
            "100,000 schedules that wait; CPU in 10 s",
            larger[0],
            " s",
            Target::None,
        ),
        (
            "… memory, with their subscriptions",
            larger[1],
            " MiB",
            Target::None,
        ),
        (
            "… all fall due at once, and are delivered in",
            larger[2],
            " s",
            Target::None,
        ),
        (
            "… beside that with 10,000",
            larger[2] / smaller[2],
            "×",
            AtMost(13.0),
        ),
        (
            "A page that is fetched each second; from its change to the arrival, the slowest of 20",
            alone[0],
            " s",
            Target::None,
        ),
        (
            "… while 1,000 pages on 100 sites hang",
            beside[0],
            " s",
            AtMost(alone[0] + 0.5),
        ),
        (
            "… publish to arrival meanwhile, p99",
            beside[1],
            " ms",
            AtMost(100.0),
        ),
    ] {
        bench.report.row(work, figure, unit, target);
    }
}

async fn start(bench: &Bench, origins: &[String], min_every: Duration) -> Server {
    let tokens =
        (0..USERS).map(|it| format!(r#"{{ token = "{TOKEN}{it}", principal = "user{it}" }},"#));
    let config = format!(
        r#"listen = "127.0.0.1:0"
        admin = {{ listen = "127.0.0.1:0", token = "{TOKEN}" }}
        auth.tokens = [{} {{ token = "{TOKEN}", principal = "bench" }}]
        delivery = {{ allowed_networks = ["127.0.0.1/32"], extra_ca = {:?}, trusted_origins = {origins:?} }}
        limits = {{ subscriptions_per_principal = 10000, challenges_per_minute = 9999 }}
        sources = [
            {{ name = "web", provider = "web", access = "authenticated", min_every = "{}ms" }},
            {{ name = "clock", provider = "clock", access = "authenticated" }},
        ]
        [[events]]
        name = "bench"
        access = "authenticated"
        input_schema = {{ type = "object", properties = {{ topic = {{}} }} }}
        payload_schema = {{ type = "object", properties = {{ topic = {{}} }} }}"#,
        String::from_iter(tokens),
        bench.receiver.certificate,
        min_every.as_millis(),
    );
    Server::with_config(&bench.receiver, &config).await
}

async fn subscribe(server: &Server, name: &str, count: usize, arguments: impl Fn(usize) -> Value) {
    let delivery =
        json!({ "mode": "webhook", "url": format!("{}/ok", server.origin), "secret": SECRET });
    spread(&server.address, USERS, count, async |connection, number| {
        connection.token = format!("{TOKEN}{}", number % USERS);
        let params = json!({ "name": name, "arguments": arguments(number), "delivery": delivery });
        connection.call("events/subscribe", params).await;
    })
    .await;
}

fn page(origin: &str, number: usize) -> Value {
    json!({ "url": format!("{origin}/{number}"), "selector": "#price", "every_seconds": 1 })
}

/// Returns the CPU milliseconds for each fetch over one period, and the MiB.
async fn pages(bench: &Bench, count: usize) -> [f64; 2] {
    let (site, period) = (Site::start().await, bench.span(Duration::from_secs(30)));
    let server = start(bench, std::slice::from_ref(&site.origin), period).await;
    subscribe(&server, PAGE, count, |number| page(&site.origin, number)).await;
    let (cpu, before) = (server.cpu(), site.fetches.load(Relaxed));
    sleep(period).await;
    let fetches = site.fetches.load(Relaxed) - before;
    assert!(
        bench.quick || fetches > count * 9 / 10,
        "only {fetches} of {count} were fetched"
    );
    [
        (server.cpu() - cpu) * 1000.0 / fetches as f64,
        server.peak_memory(),
    ]
}

/// Returns the CPU seconds and the MiB while they wait, and the seconds from their time to the last arrival.
async fn schedules(bench: &Bench, count: usize) -> [f64; 3] {
    let (server, idle) = (
        start(bench, &[], Duration::from_secs(60)).await,
        bench.span(Duration::from_secs(10)),
    );
    let lead = idle + Duration::from_secs(5) + Duration::from_micros(500) * count as u32;
    let (at, due) = (Timestamp::now() + lead, Instant::now() + lead);
    subscribe(
        &server,
        "clock.due",
        count,
        |number| json!({ "at": at, "note": number.to_string() }),
    )
    .await;
    let cpu = server.cpu();
    sleep(idle).await;
    let (cpu, memory) = (server.cpu() - cpu, server.peak_memory());
    assert!(Instant::now() < due, "subscribing took too long");
    bench.receiver.time(count, async {}).await;
    [cpu, memory, due.elapsed().as_secs_f64()]
}

/// Returns the seconds for a healthy page's change to arrive, and the p99 of other deliveries in milliseconds.
async fn beside_hanging(bench: &Bench, count: usize) -> [f64; 2] {
    let (site, hangs) = (Site::start().await, Arc::new(AtomicUsize::new(0)));
    let mut origins = vec![site.origin.clone()];
    for _ in 0..USERS {
        let ((listener, origin), hangs) = (listen().await, hangs.clone());
        let page = async move || {
            if hangs.load(Relaxed) > 0 {
                std::future::pending::<()>().await;
            }
            Html("<b id=price>1</b>")
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(page)).into_future());
        origins.push(origin);
    }
    let server = start(bench, &origins, Duration::from_secs(1)).await;
    // The healthy page's subscriber has ten that hang too.
    subscribe(&server, PAGE, count, |number| {
        page(&origins[1 + number % USERS], number)
    })
    .await;
    subscribe(&server, PAGE, 1, |number| page(&site.origin, number)).await;
    subscribe(&server, "bench", 1, |_| json!({})).await;
    hangs.store(1, Relaxed);
    // Both measurements end before a third failure, whose event would count as an arrival.
    let latencies = isolation::latencies(bench, &server, bench.amount(500)).await;
    let mut slowest = 0.0_f64;
    for _ in 0..bench.amount(20) {
        let change = async { _ = site.price.fetch_add(1, Relaxed) };
        slowest = slowest.max(milliseconds(bench.receiver.time(1, change).await) / 1000.0);
    }
    [slowest, percentile(latencies, 99)]
}
