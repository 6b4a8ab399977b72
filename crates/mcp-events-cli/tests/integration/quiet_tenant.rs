//! A tenant's reads do not depend on how many events its neighbours have.

use serde_json::json;

use crate::cursors::ids;
use crate::support::{Receiver, outlast};
use crate::tenants::{client, with_tenants};

#[tokio::test]
async fn beside_a_busy_tenant_each_read_takes_one_call_and_reports_no_gap() {
    let (mut server, _hook) = with_tenants().await;
    let ticket = |id: &str| json!({ "name": "ticket", "eventId": id, "data": { "org": "acme" } });
    let poll = client(&server, "ann", "acme")
        .poll(json!({ "name": "ticket" }))
        .await;
    let from_start = json!({ "name": "ticket", "cursor": poll.result()["cursor"] });
    server.publish(ticket("first")).await;
    let poll = client(&server, "ann", "acme")
        .poll(from_start.clone())
        .await;
    let after_first = poll.result()["cursor"].take();
    server.stop().await;
    server
        .sql(
            r#"INSERT INTO events (position, tenant, id, name, timestamp, received_at, data)
               WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
               SELECT i, '7', 'e' || i, name, timestamp, received_at, '{"org":7}' FROM n, events WHERE position = 1"#,
        )
        .await;
    server.launch().await;
    let ann = client(&server, "ann", "acme").sep();

    outlast(1).await;
    let too_old = json!({ "name": "ticket", "cursor": after_first, "maxAgeMs": 1 });
    assert_eq!(ann.poll(too_old).await.result()["truncated"], false);

    server.publish(ticket("last")).await;
    let poll = ann.poll(from_start.clone()).await.result();
    assert_eq!(
        (ids(&poll), &poll["hasMore"]),
        (vec!["first", "last"], &json!(false))
    );
    for wanted in [json!({}), json!({ "name": "ticket" })] {
        let recent = &ann.tool("recent_events", wanted).await["structuredContent"];
        assert_eq!(
            (ids(recent), recent["nextCursor"].as_str()),
            (vec!["last", "first"], None)
        );
    }
    let url = format!("{}/v1/events?tenant=acme&contains=acme", server.admin_url);
    let page = server.get(url).await.json;
    assert_eq!(
        (&page["items"][1]["eventId"], page["next"].as_str()),
        (&json!("first"), None)
    );

    let receiver = Receiver::start().await;
    ann.subscribe(&receiver, from_start).await.result();
    receiver.attempts(2).await;
    assert_eq!(receiver.ids(), ["first", "last"]);
}
