//! A server with thousands of users, and what they ask of it.

use std::ops::Range;

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::client::{Connection, TOKEN, message, spread};
use crate::server::Server;
use crate::{Bench, SECRET};

pub(crate) const USERS: usize = 5000;
/// The user after all the others.
pub(crate) const BYSTANDER: usize = USERS;

pub(crate) async fn start(bench: &Bench, top: &str, hook: Option<&str>) -> Server {
    Server::with_config(&bench.receiver, &config(bench, top, hook)).await
}

/// It has the event type `open`, and with a hook also `hooked`. `top` is further top-level keys.
pub(crate) fn config(bench: &Bench, top: &str, hook: Option<&str>) -> String {
    config_of(bench, top, hook, BYSTANDER + 1, |_| String::new())
}

/// `more` gives the further keys of a user's token.
pub(crate) fn config_of(
    bench: &Bench,
    top: &str,
    hook: Option<&str>,
    users: usize,
    more: fn(usize) -> String,
) -> String {
    let tokens = (0..users).map(|user| {
        format!(
            "{{ token = '{}', principal = 'user{user}'{} }}",
            token(user),
            more(user)
        )
    });
    let mut config = format!(
        r#"{top}
        listen = "127.0.0.1:0"
        admin = {{ listen = "127.0.0.1:0", token = "{TOKEN}" }}
        delivery = {{ allowed_networks = ["127.0.0.1/32"], extra_ca = {:?} }}
        auth.tokens = [{}]
        "#,
        bench.receiver.certificate,
        tokens.collect::<Vec<_>>().join(", "),
    );
    let schemas = r#"
        filters.has = { field = "/text", match = "contains" }
        filters.words = { field = "/text", match = "word", ignore_case = true }
        filters.not_on = { field = "/topic", match = "not" }
        input_schema = { type = "object", properties = { topic = {}, has = {}, words = {}, not_on = {} } }
        payload_schema = { type = "object", properties = { topic = {}, text = {}, item = {} } }
        "#;
    if let Some(url) = hook {
        config += &format!("auth.hook = {{ url = '{url}', secret = '{SECRET}' }}\n");
        config +=
            &format!("[[events]]\nname = 'hooked'\naccess = 'hook'\nresource = ['item']{schemas}");
    }
    config += &format!("[[events]]\nname = 'open'\naccess = 'authenticated'{schemas}");
    config
}

fn token(user: usize) -> String {
    format!("token-of-user-{user:08}")
}

/// One subscription for each of `users`.
pub(crate) async fn subscribe(
    server: &Server,
    users: Range<usize>,
    name: &str,
    path: &str,
    arguments: impl Fn(usize) -> Value,
) {
    let delivery =
        json!({ "mode": "webhook", "url": format!("{}{path}", server.origin), "secret": SECRET });
    spread(
        &server.address,
        100,
        users.len(),
        async |connection, number| {
            let user = users.start + number;
            connection.token = token(user);
            let params =
                json!({ "name": name, "arguments": arguments(user), "delivery": delivery });
            connection.call("events/subscribe", params).await;
        },
    )
    .await;
}

/// A stream of `open` that has said that it is active.
pub(crate) async fn stream(server: &Server, user: usize, arguments: Value) -> Response<Incoming> {
    let mut connection = signed_in(server, user).await;
    let request = message(
        "events/stream",
        json!({ "name": "open", "arguments": arguments }),
    );
    let mut stream = connection.send("/mcp", &[], request).await;
    stream.frame().await.unwrap().unwrap();
    stream
}

pub(crate) async fn signed_in(server: &Server, user: usize) -> Connection {
    let mut connection = Connection::open(&server.address).await;
    connection.token = token(user);
    connection
}

pub(crate) fn on(topic: impl ToString) -> Value {
    json!({ "topic": topic.to_string() })
}

/// An event whose text is `text`, padded to `size` bytes. The hook is asked about each by its id.
pub(crate) fn event(name: &str, id: &str, topic: &str, text: &str, size: usize) -> String {
    let padding = "the quick brown fox ".repeat(size / 20);
    format!(
        r#"{{"name":"{name}","eventId":"{id}","data":{{"topic":"{topic}","item":"{id}","text":"{text} {padding}"}}}}"#
    )
}

/// A 1 KB event of `open`.
pub(crate) fn usual_event(id: &str, topic: impl ToString) -> String {
    event("open", id, &topic.to_string(), "", 1000)
}

pub(crate) fn batch(events: impl Iterator<Item = String>) -> Bytes {
    format!("[{}]", events.collect::<Vec<_>>().join(",")).into()
}

/// Publishes in batches of 100, in order.
pub(crate) async fn publish(server: &Server, count: usize, event: impl Fn(usize) -> String) {
    let mut connection = Connection::open(&server.admin_address).await;
    for first in (0..count).step_by(100) {
        connection
            .post(
                "/v1/events",
                &[],
                batch((first..count.min(first + 100)).map(&event)),
            )
            .await;
    }
}
