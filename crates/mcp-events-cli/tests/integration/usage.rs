//! What an app can tell each of its customers: its usage, and the history of its deliveries.

use serde_json::{Value, json};

use crate::support::{Receiver, Reply, Server, eventually};
use crate::tenants::{client, config, with_tenants};

fn tickets(tenant: &str, ids: impl IntoIterator<Item = usize>) -> Value {
    let ticket = |n| json!({ "name": "ticket", "eventId": format!("t{n}"), "data": { "org": tenant, "n": "private" } });
    ids.into_iter().map(ticket).collect()
}

async fn subscribed(server: &Server, tenant: &str) -> Receiver {
    let receiver = Receiver::start().await;
    let changes = json!({ "name": "ticket" });
    client(server, "ann", tenant)
        .subscribe(&receiver, changes)
        .await
        .result();
    receiver
}

async fn usage(server: &Server, query: &str) -> Value {
    server
        .get(format!("{}/v1/usage?{query}", server.admin_url))
        .await
        .json
}

/// A tenant's events, deliveries and failures over all days, since a test may run across midnight.
async fn totals(server: &Server, tenant: &str) -> [u64; 3] {
    let page = usage(server, &format!("tenant={tenant}")).await;
    let rows = page["usage"].as_array().unwrap();
    ["events", "deliveries", "failures"]
        .map(|name| rows.iter().map(|it| it[name].as_u64().unwrap()).sum())
}

#[tokio::test]
async fn usage_is_counted_for_each_tenant_and_outlives_a_crash_and_retention() {
    let (mut server, _hook) = with_tenants().await;
    let receiver = subscribed(&server, "acme").await;
    let mut statuses = [500, 500].into_iter();
    receiver.on_event(move |_| Reply::status(statuses.next().unwrap_or(200)));
    server.publish(tickets("acme", [1, 2, 3, 3])).await;
    eventually("the deliveries", async || {
        (totals(&server, "acme").await == [3, 3, 2]).then_some(())
    })
    .await;

    // Events are counted exactly, even those that were answered just before a crash.
    server.publish(tickets("7", 0..40)).await;
    server.configure("retention = '1s'");
    server.crash_and_restart().await;
    eventually("retention", async || {
        (server.rows("events").await == 0).then_some(())
    })
    .await;
    assert_eq!(
        [totals(&server, "acme").await, totals(&server, "7").await],
        [[3, 3, 2], [40, 0, 0]]
    );

    server.publish(tickets("7", [40])).await;
    server
        .erase(json!({ "tenant": "7", "name": "ticket", "eventId": "t40" }))
        .await;
    assert_eq!(totals(&server, "7").await, [41, 0, 0]);
    server.erase(json!({ "tenant": "acme" })).await;
    assert_eq!(
        [totals(&server, "acme").await, totals(&server, "7").await],
        [[0; 3], [41, 0, 0]]
    );
}

#[tokio::test]
async fn usage_is_listed_by_utc_day_and_in_pages() {
    let server = Server::start("").await;
    server.sql("INSERT INTO usage VALUES ('a.b', 20727, 1, 2, 3), ('', 20727, 4, 0, 0), ('a.b', 20728, 5, 0, 0)").await;
    let rows = json!([
        { "tenant": null, "day": "2026-10-01", "events": 4, "deliveries": 0, "failures": 0 },
        { "tenant": "a.b", "day": "2026-10-01", "events": 1, "deliveries": 2, "failures": 3 },
        { "tenant": "a.b", "day": "2026-10-02", "events": 5, "deliveries": 0, "failures": 0 },
    ]);
    let first = usage(&server, "limit=1").await;
    let after = format!("after={}", first["next"].as_str().unwrap());
    for (query, wanted) in [
        ("", 0..3),
        ("limit=1", 0..1),
        (&after, 1..3),
        ("tenant=a.b&until=2026-10-01", 1..2),
        ("since=2026-10-02", 2..3),
        (
            "since=2026-10-02T01:00:00%2B02:00&until=2026-10-01T23:30:00Z",
            0..2,
        ),
    ] {
        assert_eq!(
            usage(&server, query).await["usage"],
            json!(rows.as_array().unwrap()[wanted]),
            "{query}"
        );
    }
    for query in [
        "since=2026-02-31",
        "until=soon",
        "since=2026-10-02&until=2026-10-01",
        "after=x",
        "tenant=",
    ] {
        assert_eq!(usage(&server, query).await["status"], 422, "{query}");
    }
}

#[tokio::test]
async fn a_tenants_history_outlives_a_neighbours_burst_and_its_latest_delivery_a_restart() {
    let (mut server, _hook) = with_tenants().await;
    let (quiet, busy) = (
        subscribed(&server, "acme").await,
        subscribed(&server, "7").await,
    );
    for n in 1..=3 {
        server.publish(tickets("acme", [n])).await;
        quiet.attempts(n).await;
        server.caught_up().await;
    }
    for burst in [0..1000, 1000..1200] {
        server.publish(tickets("7", burst)).await;
    }
    busy.attempts(1200).await;
    server.caught_up().await;
    let mut listed = server.items("deliveries?tenant=acme").await;
    assert_eq!(
        Value::from_iter(listed.iter().map(|it| it["eventId"].clone())),
        json!(["t3", "t2", "t1"])
    );

    server.stop().await;
    server.launch().await;
    listed[0]["request"] = Value::Null;
    assert_eq!(server.items("deliveries?tenant=acme").await, listed[..1]);
    let stats = async |tenant| {
        let it = server
            .items(&format!("subscriptions?tenant={tenant}"))
            .await
            .remove(0);
        json!([it["deliveries"], it["failures"], it["lastEventId"]])
    };
    assert_eq!(stats("acme").await, json!([3, 0, "t3"]));
    assert_eq!(stats("7").await[0], 1200);
}

#[tokio::test]
async fn no_redacted_list_has_a_payload_or_a_callbacks_path() {
    let hook = Receiver::plain().await;
    let (server, receiver) = (
        Server::start(&config("tenant = 'org'", &hook)).await,
        Receiver::start().await,
    );
    let delivery = json!({ "mode": "webhook", "url": format!("{}/hidden", receiver.url), "secret": crate::support::SECRET });
    let changes = json!({ "name": "ticket", "delivery": delivery });
    client(&server, "ann", "acme")
        .subscribe(&receiver, changes)
        .await
        .result();
    let mut statuses = [500].into_iter();
    receiver.on_event(move |_| Reply::status(statuses.next().unwrap_or(200)));
    server.publish(tickets("acme", [1])).await;
    receiver.attempts(2).await;
    server.caught_up().await;

    for list in ["subscriptions", "deliveries", "events", "explanations/t1"] {
        let get = async |query| {
            server
                .get(format!("{}/v1/{list}?{query}", server.admin_url))
                .await
        };
        let tells = |text: &str| text.contains("private") || text.contains("hidden");
        let (whole, redacted) = (
            get("tenant=acme").await,
            get("tenant=acme&redact=true").await,
        );
        assert!(tells(&whole.text) && !tells(&redacted.text), "{redacted:?}");
        let count = |page: &Value| page["items"].as_array().unwrap().len();
        assert_eq!(count(&redacted.json), count(&whole.json));
        assert_eq!(get("redact=true").await.status, 422, "{list}");
    }
    let of_namesakes = format!("{}/v1/refusals?principal=bo&redact=true", server.admin_url);
    assert_eq!(server.get(of_namesakes).await.status, 422);
    let failed = server
        .items("deliveries?tenant=acme&redact=true&status=failed")
        .await;
    assert_eq!(failed[0]["cause"], "the callback answered 500");
    let search = format!(
        "{}/v1/events?tenant=acme&redact=true&contains=private",
        server.admin_url
    );
    assert_eq!(server.get(search).await.status, 422);
}
