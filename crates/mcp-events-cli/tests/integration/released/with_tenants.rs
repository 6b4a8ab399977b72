//! A store with two tenants, an open digest, more retries than memory holds, an erased event and a poll's memory.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::cursors::ids;
use crate::support::{Client, Receiver, Reply, SECRET, Server, eventually};

const ACME: &str = "acme";
/// It has the characters that once separated a tenant from an id or a URL.
const OTHER: &str = "a@b#é";
/// More than a subscription keeps in memory.
const RETRIES: usize = 300;

/// `of_tickets` and `of_source` are the `tenant` lines of the event type and the source.
fn config(of_tickets: &str, of_source: &str) -> String {
    format!(
        "auth.tokens = [
             {{ token = 'acme-token-0123456789', principal = 'ann', tenant = '{ACME}' }},
             {{ token = 'other-token-0123456789', principal = 'ann', tenant = '{OTHER}' }},
         ]
         [[events]]\nname = 'ticket'\naccess = 'authenticated'\ndigest = true\n{of_tickets}
         input_schema = {{ type = 'object', properties = {{ n = {{}} }} }}
         payload_schema = {{ type = 'object', properties = {{ org = {{}}, n = {{}} }} }}
         filters.n = {{ field = '/n', match = 'gte' }}
         [[sources]]\nname = 'list'\nprovider = 'poll'\naccess = 'authenticated'\n{of_source}
         items = ''\nid = '/key'\npoll = {{ command = ['cat', 'answer'], every = '1h' }}"
    )
}

fn clients(server: &Server) -> [Client; 2] {
    ["acme", "other"].map(|it| server.client(&format!("{it}-token-0123456789")).sep())
}

fn ticket(id: &str, tenant: &str) -> Value {
    json!({ "name": "ticket", "eventId": id, "data": { "org": tenant } })
}

fn retried() -> impl Iterator<Item = String> {
    (0..RETRIES).map(|number| format!("retry{number}"))
}

/// Has a release write the store. Returns what that release told its clients.
pub(super) async fn fill(server: &mut Server) -> Value {
    let answer = server.directory().join("answer");
    fs::write(answer, r#"[{"key":1},{"key":2}]"#).unwrap();
    server.configure(&config("", ""));
    server.launch().await;
    server.logged("took the baseline").await;
    let [acme, other] = clients(server);
    let of_tickets = json!({ "name": "ticket" });
    let cursor = acme.poll(of_tickets.clone()).await.result()["cursor"].take();
    server.publish(ticket("before-tenants", ACME)).await;
    server.reload(&config("tenant = 'org'", "")).await;

    let receiver = Receiver::start().await;
    receiver.on_event(|request| match request.event_id() {
        "same" | "erased" => Reply::status(200),
        _ => Reply::status(400),
    });
    let mut handed_out = json!({ "url": receiver.url, "cursor": cursor });
    let digest = json!({ "name": "ticket.digest", "arguments": { "wait_seconds": 5 } });
    for (tenant, client, mut terms) in [(ACME, &acme, of_tickets), (OTHER, &other, digest)] {
        terms["ttlMs"] = Value::Null;
        let grant = client.subscribe(&receiver, terms).await.result();
        handed_out["subscriptions"][tenant] = grant["id"].clone();
    }
    let tickets = [("same", ACME), ("same", OTHER), ("erased", ACME)];
    let tickets = tickets.map(|(id, tenant)| ticket(id, tenant));
    server.publish(json!(tickets)).await;
    receiver.attempts(2).await;
    let erasure = json!({ "name": "ticket", "eventId": "erased" });
    assert_eq!(server.erase(erasure).await["events"], 1);
    let failing = retried().map(|id| ticket(&id, ACME));
    server.publish(failing.collect()).await;
    for attempt in receiver.attempts(2 + RETRIES).await {
        handed_out["webhook_ids"][attempt.event_id()] = attempt.header("webhook-id").into();
    }
    server.stop().await;
    assert_eq!(receiver.ids().len(), 2 + RETRIES, "it took too long");
    assert!(server.rows("retries").await > 0);
    handed_out
}

pub(super) async fn assert_opens_whole(mut server: Server, handed_out: Value) {
    let receiver = Receiver::start().await;
    // The callback's port was another test's, and its verification may be older than a day.
    let (old, new) = (handed_out["url"].as_str().unwrap(), &receiver.url);
    let now = jiff::Timestamp::now().as_millisecond();
    server
        .sql(&format!(
            "UPDATE subscriptions SET url = '{new}';
             UPDATE verifications SET url = replace(url, '{old}', '{new}'), verified_at = {now}"
        ))
        .await;
    let answer = server.directory().join("answer");
    fs::write(answer, r#"[{"key":1},{"key":2},{"key":3}]"#).unwrap();
    server.configure(&config("tenant = 'org'", "tenant = false"));
    server.configure("limits.subscriptions_per_principal = 2");
    server.launch().await;

    let mut digests = Vec::new();
    let mut retries = BTreeSet::new();
    for delivery in receiver.attempts(RETRIES + 1).await {
        assert!(delivery.is_signed_with(SECRET));
        if delivery.json["name"] == "ticket.digest" {
            digests.push(delivery.json["data"].clone());
            continue;
        }
        let id = delivery.event_id();
        assert_eq!(handed_out["webhook_ids"][id], delivery.header("webhook-id"));
        retries.insert(id.to_owned());
    }
    assert_eq!(retries, retried().collect());
    assert_eq!(ids(&digests[0]), ["same"]);
    assert_eq!(digests[0]["events"][0]["data"]["org"], OTHER);
    for id in ["retry0", "retry299"] {
        let list = format!("deliveries?eventId={id}&status=delivered");
        let attempt = eventually(id, async || server.items(&list).await.pop()).await;
        assert_eq!(
            (&attempt["attempt"], &attempt["tenant"]),
            (&json!(2), &json!(ACME))
        );
    }

    let [acme, other] = clients(&server);
    let from_start = json!({ "name": "ticket", "cursor": handed_out["cursor"], "maxEvents": 3 });
    let poll = acme.poll(from_start.clone()).await.result();
    assert_eq!(ids(&poll), ["before-tenants", "same", "retry0"]);
    assert_eq!(poll["truncated"], false);
    assert_eq!(ids(&other.poll(from_start).await.result()), ["same"]);
    for (id, tenant, is_duplicate) in [
        ("same", ACME, true),
        ("same", OTHER, true),
        ("retry0", OTHER, false),
    ] {
        let published = server.publish(ticket(id, tenant)).await;
        assert_eq!(published["duplicate"], is_duplicate, "{id} {tenant}");
    }

    // Each tenant's ann has one of her two subscriptions, and a callback that is verified.
    for (tenant, client) in [(ACME, acme), (OTHER, other)] {
        let listed = server.items("subscriptions").await;
        let kept = listed
            .iter()
            .find(|it| it["id"] == handed_out["subscriptions"][tenant]);
        assert_eq!(kept.unwrap()["tenant"], tenant);
        let over = |n: u8| json!({ "name": "ticket", "arguments": { "n": n } });
        client.subscribe(&receiver, over(1)).await.result();
        assert!(client.subscribe(&receiver, over(2)).await.json["error"].is_object());
    }
    assert!(receiver.envelopes("verification").is_empty());

    let polled = eventually("the poll", async || {
        let events = server.items("events?name=list.added").await;
        (!events.is_empty()).then_some(events)
    });
    let polled = polled.await;
    assert_eq!(
        (polled.len(), &polled[0]["data"]["body"]),
        (1, &json!({ "key": 3 }))
    );
}
