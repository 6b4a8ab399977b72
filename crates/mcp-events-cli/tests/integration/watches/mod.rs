//! Pages, feeds and times that a subscriber asks to be watched, and sources that fall silent.

mod clock;
mod feeds;
mod ledger;
mod lifetime;
mod pages;
mod silence;

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::Html;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Client, Receiver, Reply, Server, eventually};

const PAGE: &str = "web.page.changed";
const SOURCES: &str = "[[sources]]\nname = 'web'\nprovider = 'web'\naccess = 'authenticated'\nmin_every = '10ms'\n\
    [[sources]]\nname = 'clock'\nprovider = 'clock'\naccess = 'authenticated'\nmin_every = '1s'\n";

/// A web site. It answers 404 for a path that has no page.
struct Site {
    host: Receiver,
    pages: Arc<Mutex<HashMap<String, String>>>,
}

impl Site {
    async fn start() -> Self {
        Self::on(Receiver::plain().await)
    }

    fn on(host: Receiver) -> Self {
        let pages = Arc::<Mutex<HashMap<String, String>>>::default();
        let shown = pages.clone();
        host.on_request(move |request| match shown.lock().get(&request.target) {
            Some(page) => Reply::new(Html(page.clone())),
            None => Reply::status(404),
        });
        Self { host, pages }
    }

    /// The config of a server that has both sources, and trusts this site.
    fn config(&self) -> String {
        format!(
            "delivery.trusted_origins = ['{}']\n{SOURCES}",
            self.host.origin
        )
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.host.origin)
    }

    /// Returns the page's URL.
    fn put(&self, path: &str, page: &str) -> String {
        self.pages.lock().insert(path.into(), page.into());
        self.url(path)
    }

    fn fetches(&self, path: &str) -> usize {
        self.host
            .requests()
            .iter()
            .filter(|it| it.target == path)
            .count()
    }

    /// Waits until the server has taken in the page as it is now.
    async fn fetched(&self, path: &str) {
        let before = self.fetches(path);
        eventually("two fetches", async || {
            (self.fetches(path) >= before + 2).then_some(())
        })
        .await;
    }

    async fn change(&self, path: &str, page: &str) {
        self.put(path, page);
        self.fetched(path).await;
    }
}

fn asking(name: &str, arguments: Value) -> Value {
    json!({ "name": name, "arguments": arguments })
}

/// Waits until the receiver has this many events, and returns the `data` of all that it has.
async fn heard(receiver: &Receiver, count: usize) -> Vec<Value> {
    let attempts = receiver.attempts(count).await;
    attempts.iter().map(|it| it.json["data"].clone()).collect()
}

/// One field of each stored event of a type, oldest first.
async fn stored(server: &Server, name: &str, field: &str) -> Vec<Value> {
    let events = server
        .items(&format!("events?limit=1000&name={name}"))
        .await;
    events
        .iter()
        .rev()
        .map(|it| it["data"][field].clone())
        .collect()
}

/// Returns the message with which a subscription is refused.
async fn refusal(client: &Client, receiver: &Receiver, asked: Value) -> String {
    let answer = client.subscribe(receiver, asked).await;
    answer.error(-32602);
    answer.json["error"]["message"].as_str().unwrap().into()
}

async fn mine(client: &Client) -> Value {
    let listed = client.call("tools/list", json!({})).await.result();
    let answer = client.tool("my_subscriptions", json!({})).await["structuredContent"].take();
    jsonschema::validate(&listed["tools"][2]["outputSchema"], &answer).unwrap();
    answer
}
