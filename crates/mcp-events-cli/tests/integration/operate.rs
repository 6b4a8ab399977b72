//! The operator's lists, resends, metrics, logs and backups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::delivery::subscribed;
use crate::explain::explained;
use crate::support::{
    ADMIN, ALICE, Answer, BOB, Database, PUBLISHER, Receiver, Reply, SECRET, Server, command,
    eventually, http,
};

pub(crate) async fn listed(server: &Server, list: &str, count: usize) -> Vec<Value> {
    eventually(list, async || {
        Some(server.items(list).await).filter(|items| items.len() == count)
    })
    .await
}

/// Every item of a list, fetched two at a time.
pub(crate) async fn paged(server: &Server, arguments: &[&str]) -> Vec<Value> {
    let (mut items, mut after) = (Vec::new(), None::<String>);
    loop {
        let paging = after
            .iter()
            .flat_map(|after| ["--after", after])
            .chain(["--limit", "2", "--json"]);
        let page: Value = server
            .run(&[arguments, &Vec::from_iter(paging)].concat(), b"")
            .await
            .stdout
            .parse()
            .unwrap();
        items.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else {
            return items;
        };
        after = Some(next.into());
    }
}

pub(crate) fn each<'a>(items: &'a [Value], member: &str) -> Vec<&'a str> {
    items
        .iter()
        .map(|item| item[member].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn subscriptions_are_listed_with_their_health_and_can_be_revoked() {
    let server = Server::start("delivery.retry = ['1h']").await;
    let (good, bad) = (Receiver::start().await, Receiver::start().await);
    bad.on_event(|_| Reply::status(503));
    for doc in ["d1", "d2", "d3\u{1b}[2J", "d4"] {
        server
            .client(ALICE)
            .subscribe(&good, json!({ "arguments": { "doc": doc } }))
            .await
            .result();
    }
    server.client(BOB).subscribe(&bad, json!({})).await.result();
    server.comment(["e1"]).await;
    listed(&server, "deliveries", 2).await;

    let all = paged(&server, &["subscriptions"]).await;
    assert_eq!(
        each(&all, "state"),
        ["failing", "healthy", "healthy", "healthy", "healthy"]
    );
    assert!(
        all[0]["lastError"] == "http_5xx"
            && all[4]["lastDeliveryAt"].is_string()
            && all[3]["lastDeliveryAt"].is_null()
    );
    assert_eq!(server.items("subscriptions?state=failing").await, all[..1]);
    assert_eq!(
        server
            .items("subscriptions?principal=alice&name=comment.created")
            .await,
        all[1..]
    );
    assert!(
        server
            .items("subscriptions?name=task.created")
            .await
            .is_empty()
            && !json!(all).to_string().contains(SECRET)
    );

    let revoked = server
        .run(
            &[
                "revoke",
                "alice",
                "--arguments",
                r#"{"doc":"d2"}"#,
                "--json",
            ],
            b"",
        )
        .await;
    assert_eq!(revoked.stdout, "{\"ended\":1}\n");
    assert_eq!(
        each(&server.items("subscriptions?state=ended").await, "ending"),
        ["revoked"]
    );
    for (principal, ended) in [("bob", 0), ("alice", 1), ("alice", 0)] {
        assert_eq!(
            server
                .revoke(json!({ "principal": principal, "subscription": all[1]["id"] }))
                .await["ended"],
            ended
        );
    }
    assert_eq!(server.items("subscriptions").await.len(), 3);
    let table = server
        .run(&["subscriptions", "--state", "all"], b"")
        .await
        .stdout;
    assert!(
        table.lines().count() == 6 && table.contains("ended: revoked") && !table.contains('\u{1b}'),
        "{table}"
    );
    assert!(!table.contains(&good.url), "{table}");
}

#[tokio::test]
async fn an_attempt_shows_the_bytes_that_were_sent_and_its_curl_line_sends_them_again() {
    let receiver = Receiver::plain().await;
    let server = Server::start(&format!(
        "delivery.trusted_origins = ['{}']",
        receiver.origin
    ))
    .await;
    let client = server.client(ALICE).sep();
    client.subscribe(&receiver, json!({})).await.result();
    let rotated = json!({ "delivery": { "secret": format!("whsec_{}", "B".repeat(32)) } });
    client.subscribe(&receiver, rotated).await.result();
    let mut statuses = [200, 502].to_vec();
    receiver.on_event(move |_| Reply::status(statuses.pop().unwrap_or(200)));
    let event = "{\"name\":\"comment.created\",\"eventId\":\"e1\",\"data\":{\n\"doc\":1.50,\"text\":\"it's $(id) é\"}}";
    server.admin("/v1/events", ADMIN, event).await;

    let (shown, sent) = (
        listed(&server, "deliveries?eventId=e1", 2).await,
        receiver.attempts(2).await,
    );
    assert_eq!(each(&shown, "status"), ["delivered", "failed"]);
    assert_eq!(
        (
            &shown[1]["httpStatus"],
            &shown[1]["attempt"],
            &shown[0]["attempt"]
        ),
        (&json!(502), &json!(1), &json!(2))
    );
    assert!(shown[1]["cause"].as_str().unwrap().contains("502") && shown[1]["retryAt"].is_string());
    for (shown, sent) in shown.iter().rev().zip(&sent) {
        let headers: BTreeMap<_, _> = sent
            .headers
            .keys()
            .map(|name| (name.as_str(), sent.header(name.as_str())))
            .collect();
        assert_eq!(
            (&shown["request"]["headers"], &shown["request"]["body"]),
            (&json!(headers), &json!(sent.text))
        );
    }
    assert!(
        server
            .run(&["deliveries", "--status", "failed", "--full"], b"")
            .await
            .stdout
            .contains(sent[0].header("webhook-signature"))
    );

    // A stand-in for curl, which the README's test command cannot count on. It prints its arguments.
    let line = server
        .run(&["deliveries", "--limit", "1", "--curl"], b"")
        .await
        .stdout;
    let script = format!("curl() {{ printf '%s\\0' \"$@\"; }}; {line}");
    let words = String::from_utf8(
        std::process::Command::new("bash")
            .args(["-c", &script])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let signature = format!("webhook-signature: {}", sent[1].header("webhook-signature"));
    for word in [&receiver.url, &signature, &sent[1].text] {
        assert!(
            words.split('\0').any(|found| found == word),
            "{word} is not in {line}"
        );
    }
}

#[tokio::test]
async fn the_history_is_bounded_and_successes_do_not_push_out_failures() {
    let (server, receiver) = subscribed("").await;
    receiver.on_event(|request| {
        Reply::status(if request.event_id() == "bad" {
            410
        } else {
            200
        })
    });
    server.comment(["bad", "first"]).await;
    listed(&server, "deliveries", 2).await;
    server.comment(0..1000).await;
    listed(&server, "deliveries?eventId=first", 0).await;
    listed(&server, "deliveries?status=delivered&limit=1000", 1000).await;
    assert_eq!(server.items("deliveries?eventId=bad").await.len(), 1);
}

#[tokio::test]
async fn what_was_given_up_outlasts_a_crash_and_can_be_sent_again() {
    let (mut server, receiver) = subscribed("").await;
    receiver.on_event(|_| Reply::status(410));
    server.comment(["e1", "e2", "e3"]).await;
    assert!(
        listed(&server, "deliveries?status=given_up", 3)
            .await
            .iter()
            .all(|it| it["request"].is_object())
    );
    assert_eq!(paged(&server, &["deliveries"]).await.len(), 3);
    server.crash_and_restart().await;
    let kept = paged(&server, &["deliveries", "--status", "given_up"]).await;
    assert_eq!(each(&kept, "eventId"), ["e3", "e2", "e1"]);
    assert!(kept[0]["request"].is_null() && kept[0]["cause"].as_str().unwrap().contains("410"));

    receiver.clear();
    receiver.on_event(|_| Reply::hang());
    assert_eq!(server.run(&["resend"], b"").await.code, Some(2));
    assert_eq!(
        server
            .run(&["resend", "--event", "e2", "--json"], b"")
            .await
            .stdout,
        "{\"resent\":1,\"more\":false}\n"
    );
    receiver.event("e2").await;
    server.crash().await;
    receiver.on_event(|_| Reply::status(200));
    server.launch().await;
    explained(&server, "e2", &["delivered"]).await;
    assert_eq!(receiver.ids(), ["e2", "e2"]);
    assert_eq!(
        each(&server.items("deliveries?status=given_up").await, "eventId"),
        ["e3", "e1"]
    );

    server.revoke(json!({ "principal": "alice" })).await;
    assert_eq!(
        server.admin("/v1/resends", ADMIN, "{}").await.json,
        json!({ "resent": 0, "more": false })
    );
}

#[tokio::test]
async fn a_large_resend_leaves_room_for_new_events_and_reaches_every_delivery_in_turn() {
    let (server, receiver) = subscribed("delivery.retry = ['1h']").await;
    receiver.on_event(|_| Reply::status(410));
    server.comment(0..700).await;
    server.comment(700..1400).await;
    let resend = async |round: usize| {
        let given_up =
            async || server.metric(r#"attempts_total{status="given_up"}"#).await as usize;
        eventually("the refusals", async || {
            (given_up().await == 1400 + 1024 * round).then_some(())
        })
        .await;
        assert_eq!(
            server.admin("/v1/resends", ADMIN, "{}").await.json,
            json!({ "resent": 1024, "more": true })
        );
    };
    resend(0).await;
    resend(1).await;
    let resent = receiver.attempts(1400 + 2048).await.split_off(1400);
    assert_eq!(
        resent
            .iter()
            .map(|request| request.event_id())
            .collect::<BTreeSet<_>>()
            .len(),
        1400
    );
}

#[tokio::test]
async fn a_misspelt_name_or_argument_is_not_taken_for_nothing_to_do() {
    let (server, receiver) = subscribed("").await;
    receiver.on_event(|_| Reply::status(410));
    server.comment(["a/b"]).await;
    listed(&server, "deliveries?eventId=a/b", 1).await;
    for (arguments, cause) in [
        (
            &["revoke", "alice", "--arguments", r#"{"dco":1}"#][..],
            "no argument \"dco\"",
        ),
        (
            &["resend", "--name", "comment"],
            "no event type \"comment\"",
        ),
        (
            &["explain", "a/b", "--name", "comment"],
            "is a comment.created",
        ),
    ] {
        let refused = server.run(arguments, b"").await;
        assert!(
            refused.code == Some(1) && refused.stderr.contains(cause),
            "{refused:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_node_lists_explains_and_resends_what_another_delivers() {
    let (database, receiver) = (Database::required(), Receiver::start().await);
    let start = || Server::start_on(Some(database.clone()), "");
    let nodes = [start().await, start().await];
    let halves = "SELECT count(*) FROM (SELECT FROM mcp_events.shards GROUP BY node HAVING count(node) = 16) held";
    eventually("the shards to even out", async || {
        (database.number(halves).await == 2).then_some(())
    })
    .await;
    receiver.on_event(|_| Reply::status(410));
    for other in 0..32 {
        nodes[0]
            .client(ALICE)
            .subscribe(&receiver, json!({ "arguments": { "doc": ["d1", other] } }))
            .await
            .result();
    }
    nodes[0].comment(["e1"]).await;
    assert_eq!(
        listed(&nodes[0], "deliveries", 32).await,
        paged(&nodes[1], &["deliveries"]).await
    );
    explained(&nodes[1], "e1", &["given_up"; 32]).await;
    receiver.on_event(|_| Reply::status(200));
    assert_eq!(
        nodes[1].admin("/v1/resends", ADMIN, "{}").await.json["resent"],
        32
    );
    explained(&nodes[0], "e1", &["delivered"; 32]).await;
    assert!(
        nodes[0]
            .items("subscriptions")
            .await
            .iter()
            .all(|it| it["lastDeliveryAt"].is_string())
    );
}

#[tokio::test]
async fn the_operators_routes_need_the_admin_token_and_name_a_bad_parameter() {
    let server = Server::start("").await;
    for path in [
        "event-types",
        "usage",
        "sources/any/connections",
        "events",
        "sources",
        "refusals",
        "subscriptions",
        "deliveries",
        "explanations/e1",
        "resends",
        "revocations",
    ] {
        let method = if ["resends", "revocations"].contains(&path) {
            http::Method::POST
        } else {
            http::Method::GET
        };
        let of_publisher = if path == "event-types" { 200 } else { 403 };
        for (token, status) in [("", 401), (ALICE, 401), (PUBLISHER, of_publisher)] {
            let request = http()
                .request(method.clone(), format!("{}/v1/{path}", server.admin_url))
                .bearer_auth(token);
            assert_eq!(Answer::of(request).await.status, status, "{path}");
        }
    }
    for (query, status, cause) in [
        ("subscriptions?principle=a", 400, "principle"),
        ("subscriptions?state=sad", 400, "sad"),
        ("subscriptions?name=a&name=b", 400, "twice"),
        ("subscriptions?limit=1001", 422, "limit"),
        ("deliveries?limit=many", 422, "limit"),
        ("deliveries?status=given_up&after=7", 422, "after"),
        ("explanations/%FF", 400, "UTF-8"),
    ] {
        let answer = server.get(format!("{}/v1/{query}", server.admin_url)).await;
        assert!(
            answer.status == status && answer.json["detail"].as_str().unwrap().contains(cause),
            "{query}: {answer:?}"
        );
    }
    assert!(
        server
            .items("deliveries?status=given_up&principal=%00'")
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn metrics_count_attempts_and_show_the_age_of_the_oldest_waiting_delivery() {
    let (server, receiver) = subscribed("delivery.retry = ['1h']").await;
    assert_eq!(
        server.metric("oldest_waiting_delivery_age_seconds").await,
        0.0
    );
    receiver.on_event(|request| Reply::status(request.event_id().parse().unwrap()));
    server.comment([200, 204, 500, 410, 200]).await;
    listed(&server, "deliveries", 4).await;
    crate::support::outlast(400).await;
    for (name, value) in [
        ("published_total", 4.0),
        (r#"attempts_total{status="delivered"}"#, 2.0),
        (r#"attempts_total{status="failed"}"#, 1.0),
        (r#"attempts_total{status="given_up"}"#, 1.0),
        ("attempt_duration_seconds_count", 4.0),
        ("delivery_latency_seconds_count", 2.0),
        ("subscriptions", 1.0),
    ] {
        assert_eq!(server.metric(name).await, value, "{name}");
    }
    assert!(server.metric("oldest_waiting_delivery_age_seconds").await >= 0.4);
    server
        .client(ALICE)
        .unsubscribe(&receiver, json!({}))
        .await
        .result();
    assert_eq!(
        server.metric("oldest_waiting_delivery_age_seconds").await,
        0.0
    );
}

#[tokio::test]
async fn the_log_is_json_on_request() {
    let server = Server::prepare("");
    let mut child = command(server.directory(), &["serve", "--log-format", "json"])
        .spawn()
        .unwrap();
    let line: Value = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        line["level"] == "INFO" && line["timestamp"].is_string(),
        "{line}"
    );
    assert!(
        line["message"].as_str().unwrap().starts_with("serving MCP"),
        "{line}"
    );
}

#[tokio::test]
async fn a_backup_of_a_running_store_restores_its_waiting_deliveries() {
    let (mut server, receiver) = (
        Server::start_on(None, "delivery.retry = ['2s']").await,
        Receiver::start().await,
    );
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    receiver.on_event(|_| Reply::hang());
    server.comment(["e1"]).await;
    let made = server.run(&["backup", "it's a copy.db"], b"").await;
    assert!(
        made.code == Some(0) && made.stdout.contains("events.db.key"),
        "{made:?}"
    );
    assert!(
        server
            .run(&["backup", "it's a copy.db"], b"")
            .await
            .stderr
            .contains("never overwritten")
    );
    assert!(
        server
            .run(&["backup", "absent/copy.db"], b"")
            .await
            .stderr
            .contains("cannot write absent/copy.db")
    );

    server.crash().await;
    receiver.clear();
    receiver.on_event(|_| Reply::status(200));
    let file = |name: &str| server.directory().join(name);
    ["events.db-wal", "events.db-shm"]
        .iter()
        .for_each(|name| std::fs::remove_file(file(name)).unwrap());
    std::fs::rename(file("it's a copy.db"), file("events.db")).unwrap();
    server.launch().await;
    assert!(receiver.event("e1").await.is_signed_with(SECRET));
}
