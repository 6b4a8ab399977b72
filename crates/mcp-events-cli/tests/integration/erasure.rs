//! What is erased is gone from every place that held it, and nothing else is.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::cursors::{cursor_now, ids};
use crate::delivery::subscribed;
use crate::support::{
    ADMIN, ALICE, Answer, BOB, Database, Receiver, Reply, Server, eventually, http,
};
use crate::tenants::{client, with_tenants};

fn counts(events: usize, audiences: usize, subscriptions: usize) -> Value {
    json!({ "events": events, "audiences": audiences, "subscriptions": subscriptions })
}

async fn attempts_as_text(server: &Server) -> String {
    let lists = (
        server.items("deliveries?limit=1000").await,
        server.items("deliveries?status=given_up").await,
    );
    json!(lists).to_string()
}

#[tokio::test]
async fn a_tenant_leaves_no_trace_and_the_others_cursors_still_work() {
    let (server, _hook) = with_tenants().await;
    let (theirs, ours) = (Receiver::start().await, Receiver::start().await);
    let (leaving, staying) = (
        client(&server, "ann", "acme").sep(),
        client(&server, "ann", "7"),
    );
    let tickets = json!({ "name": "ticket" });
    let callback =
        json!({ "name": "ticket", "delivery": { "url": format!("{}/their-path", theirs.url) } });
    theirs.on_event(|request| Reply::status(if request.event_id() == "e0" { 410 } else { 200 }));
    leaving.subscribe(&theirs, callback).await.result();
    staying.subscribe(&ours, tickets.clone()).await.result();
    let cursor = staying.poll(tickets.clone()).await.result()["cursor"].clone();
    let ticket = |org: &str, word: &str, n: usize| {
        let text = format!("{word} ").repeat(1 + n % 7 * n % 500);
        json!({ "name": "ticket", "eventId": format!("e{n}"), "data": { "org": org, "n": text }, "record": [word, text] })
    };
    let both = (0..400).flat_map(|n| [ticket("acme", "their-word", n), ticket("7", "our-word", n)]);
    server.publish(both.collect()).await;
    server.caught_up().await;
    let marks = ["their-word", "their-path", "our-word"];
    assert_eq!(server.traces(&marks).await, marks);
    assert!(attempts_as_text(&server).await.contains("their-word"));

    assert_eq!(
        server.erase(json!({ "tenant": "acme" })).await,
        counts(400, 0, 1)
    );
    assert_eq!(server.traces(&marks).await, ["our-word"]);
    let attempts = attempts_as_text(&server).await;
    assert!(
        attempts.contains("our-word") && !attempts.contains("their-") && !attempts.contains("acme")
    );
    theirs.envelope("terminated").await;
    assert_eq!(
        ids(&leaving.tool("recent_events", json!({})).await["structuredContent"]),
        [""; 0]
    );
    let poll = staying
        .poll(json!({ "name": "ticket", "cursor": cursor, "maxEvents": 1000 }))
        .await
        .result();
    assert_eq!((ids(&poll).len(), &poll["truncated"]), (400, &json!(false)));
    assert_eq!(
        server.erase(json!({ "tenant": "acme" })).await,
        counts(0, 0, 0)
    );
}

#[tokio::test]
async fn what_retention_has_removed_is_overwritten_too() {
    let server = Server::start_on(None, "retention = '1ms'").await;
    let mail = json!({ "name": "mail.received", "audience": ["alice"], "data": { "text": "their-word ".repeat(9000) } });
    server.publish(json!([mail, mail, mail])).await;
    eventually("retention", async || {
        (server.rows("events").await == 0).then_some(())
    })
    .await;
    assert_eq!(server.traces(&["their-word"]).await.len(), 1);
    assert_eq!(
        server.erase(json!({ "principal": "alice" })).await,
        counts(0, 0, 0)
    );
    assert_eq!(server.traces(&["their-word"]).await, [""; 0]);
}

#[tokio::test]
async fn a_principal_leaves_its_audiences_and_takes_what_was_for_it_alone() {
    let (server, receiver) = subscribed("").await;
    let mail = |id: &str, audience: &[&str]| json!({ "name": "mail.received", "eventId": id, "audience": audience, "data": { "text": format!("{id}-word") } });
    let left = json!({ "name": "task.created" });
    server
        .client(ALICE)
        .subscribe(&receiver, left.clone())
        .await
        .result();
    server
        .client(ALICE)
        .unsubscribe(&receiver, left)
        .await
        .result();
    server
        .publish(json!([
            mail("hers", &["alice"]),
            mail("both", &["alice", "bob"]),
            mail("his", &["bob"])
        ]))
        .await;
    server.comment(["open"]).await;
    server.caught_up().await;

    let erased = server
        .run(&["erase", "--principal", "alice", "--json"], b"")
        .await;
    assert_eq!(erased.stdout.parse::<Value>().unwrap(), counts(1, 1, 2));
    assert_eq!(
        server
            .traces(&["alice", "hers", "both-word", &receiver.url])
            .await,
        ["both-word"]
    );
    assert_eq!(attempts_as_text(&server).await, "[[],[]]");
    for (token, expected) in [(ALICE, &["open"][..]), (BOB, &["open", "his", "both"])] {
        let recent = server.client(token).tool("recent_events", json!({})).await;
        assert_eq!(ids(&recent["structuredContent"]), expected);
    }
}

#[tokio::test]
async fn a_tenant_narrows_the_erasure_of_a_principal_or_an_event() {
    let ((server, _hook), receiver) = (with_tenants().await, Receiver::start().await);
    for org in ["acme", "7", "a@b é"] {
        client(&server, "ann", org)
            .subscribe(&receiver, json!({ "name": "note" }))
            .await
            .result();
        server.publish(json!({ "name": "note", "eventId": "e1", "audience": ["ann"], "data": { "org": org } })).await;
        server
            .publish(json!({ "name": "ticket", "eventId": "e1", "data": { "org": org } }))
            .await;
    }
    for (erasure, expected) in [
        (
            json!({ "principal": "ann", "tenant": "7" }),
            counts(1, 0, 1),
        ),
        (
            json!({ "name": "ticket", "eventId": "e1", "tenant": "acme" }),
            counts(1, 0, 0),
        ),
        (
            json!({ "name": "ticket", "eventId": "e1", "allTenants": true }),
            counts(2, 0, 0),
        ),
        (
            json!({ "principal": "ann", "allTenants": true }),
            counts(2, 0, 2),
        ),
    ] {
        assert_eq!(server.erase(erasure).await, expected);
    }
}

#[tokio::test]
async fn an_erased_event_is_not_retried_or_counted_in_a_digest() {
    let ((mut server, _hook), receiver) = (with_tenants().await, Receiver::start().await);
    server.configure("delivery.retry = ['3s', '3s']");
    server.crash_and_restart().await;
    receiver.on_event(|_| Reply::status(400));
    let ann = client(&server, "ann", "7");
    ann.subscribe(&receiver, json!({ "name": "ticket" }))
        .await
        .result();
    let digest = json!({ "name": "ticket.digest", "arguments": { "wait_seconds": 3 } });
    ann.subscribe(&receiver, digest).await.result();
    let ticket = |id: &str| json!({ "name": "ticket", "eventId": id, "data": { "org": 7 } });
    server
        .publish(json!([ticket("kept"), ticket("erased")]))
        .await;
    receiver.attempts(2).await;

    server
        .erase(json!({ "name": "ticket", "eventId": "erased" }))
        .await;
    receiver.on_event(Reply::accept);
    receiver.clear();
    let attempts = receiver.attempts(2).await;
    server.caught_up().await;
    let digest = attempts
        .iter()
        .find(|it| it.json["name"] == "ticket.digest")
        .unwrap();
    assert_eq!(
        (&digest.json["data"]["count"], ids(&digest.json["data"])),
        (&json!(1), vec!["kept"])
    );
    assert_eq!(receiver.ids(), [digest.event_id(), "kept"]);
    assert_eq!(
        server
            .get(format!("{}/v1/explanations/erased", server.admin_url))
            .await
            .status,
        404
    );

    server
        .erase(json!({ "name": "ticket", "eventId": "kept" }))
        .await;
    // The digest was its subscription's latest delivery, so that fact stays. What the digest held does not.
    let attempts = server.items("deliveries").await;
    let left = Value::from_iter(attempts.iter().map(|it| json!([it["name"], it["request"]])));
    assert_eq!(left, json!([["ticket.digest", null]]));
    assert!(!attempts_as_text(&server).await.contains("kept"));
}

#[tokio::test]
async fn an_erasure_that_could_mean_anything_is_refused() {
    let server = Server::start("").await;
    for (erasure, status, cause) in [
        (json!({}), 422, "say what to erase"),
        (json!({ "tenant": "" }), 422, "empty"),
        (
            json!({ "eventId": "e1" }),
            422,
            "both its name and its eventId",
        ),
        (
            json!({ "name": "comment.created", "tenant": "7" }),
            422,
            "both its name and its eventId",
        ),
        (
            json!({ "principal": "bob", "name": "comment.created", "eventId": "e1" }),
            422,
            "not both",
        ),
        (
            json!({ "name": "coment.created", "eventId": "e1" }),
            422,
            "no event type",
        ),
        (json!({ "user": "bob" }), 400, "unknown field"),
    ] {
        let refusal = server
            .admin("/v1/erasures", ADMIN, erasure.to_string())
            .await;
        assert!(
            refusal.status == status && refusal.text.contains(cause),
            "{refusal:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn every_node_forgets_and_so_do_the_rows_that_were_set_aside() {
    let Cluster {
        nodes,
        receiver,
        database,
    } = &Cluster::start("").await;
    let cursor = cursor_now(&nodes[0].client(BOB)).await;
    let comment = |doc| json!({ "name": "comment.created", "audience": ["alice"], "data": { "doc": doc, "text": "their-word" } });
    nodes[0].publish((0..32).map(comment).collect()).await;
    receiver.attempts(32).await;
    database
        .execute(
            r#"SELECT publish('comment.created', '{"text":"their-word"}', 'bad', '{alice}'),
                      publish('comment.created', '{"text":"shared-word"}', 'shared', '{alice,bob}'),
                      publish('comment.created', '{"doc":"their-word"}', 'staged', '{alice}')"#,
        )
        .await;

    assert_eq!(
        nodes[1].erase(json!({ "principal": "alice" })).await,
        counts(34, 1, 32)
    );
    assert_eq!(attempts_as_text(&nodes[2]).await, "[[],[]]");
    assert_eq!(
        nodes[2]
            .traces(&["their-word", "shared-word", "alice"])
            .await,
        ["shared-word"]
    );
    nodes[2].comment(["later"]).await;
    assert_eq!(
        ids(&nodes[0]
            .client(BOB)
            .poll(json!({ "cursor": cursor }))
            .await
            .result()),
        ["later"]
    );
}

/// `eraser` may be the same server.
async fn erase_during_a_challenge(server: &Server, eraser: &Server) {
    for passes in [true, false] {
        let (receiver, release) = (Receiver::start().await, CancellationToken::new());
        let held = release.clone();
        receiver.on_request(move |request| {
            let reply = if passes {
                Reply::accept(request)
            } else {
                Reply::status(500)
            };
            reply.after(&held)
        });
        let erase = async {
            eventually("the challenge", async || receiver.requests().pop()).await;
            eraser.erase(json!({ "principal": "bob" })).await;
            release.cancel();
        };
        let bob = server.client(BOB);
        let (answer, ()) = tokio::join!(bob.subscribe(&receiver, json!({})), erase);
        answer.error(if passes { -32012 } else { -32015 });
        assert_eq!(server.items("refusals").await, [Value::Null; 0]);
        assert_eq!(server.traces(&["bob"]).await, [""; 0]);
    }
    // It is no ban, so what bob does afterwards is noted.
    server
        .client(BOB)
        .poll(json!({ "name": "none" }))
        .await
        .error(-32011);
    assert_eq!(server.items("refusals").await[0]["principal"], "bob");
}

#[tokio::test]
async fn nothing_stays_of_a_principal_that_is_erased_while_its_subscribe_waits() {
    let server = Server::start("").await;
    erase_during_a_challenge(&server, &server).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_stays_of_a_principal_that_is_erased_while_it_subscribes_on_another_node() {
    let database = Database::required();
    let one = Server::start_on(Some(database.clone()), "").await;
    erase_during_a_challenge(&one, &Server::start_on(Some(database), "").await).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_has_not_heard_of_an_erasure_lists_no_attempts_until_it_has() {
    let (database, receiver) = (Database::required(), Receiver::start().await);
    let deaf = Server::start_on(Some(database.clone()), "").await;
    deaf.client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    deaf.publish(
        json!({ "name": "comment.created", "eventId": "c1", "data": { "doc": "a-secret" } }),
    )
    .await;
    eventually("the attempt", async || {
        attempts_as_text(&deaf)
            .await
            .contains("a-secret")
            .then_some(())
    })
    .await;

    // Its lease cannot be renewed while this lock is held, so it reads no messages. Its other statements work.
    let blocker = database.connect().await;
    blocker
        .batch_execute("BEGIN; SELECT FROM mcp_events.nodes FOR UPDATE")
        .await
        .unwrap();
    let deliveries = format!("{}/v1/deliveries", deaf.admin_url);
    eventually("the node to fall behind", async || {
        (deaf.get(deliveries.clone()).await.status == 503).then_some(())
    })
    .await;
    deaf.signal("STOP");
    blocker.batch_execute("ROLLBACK").await.unwrap();
    let other = Server::start_on(Some(database), "").await;
    other
        .erase(json!({ "name": "comment.created", "eventId": "c1" }))
        .await;

    let asked = tokio::spawn(Answer::of(http().get(&deliveries).bearer_auth(ADMIN)));
    deaf.signal("CONT");
    assert!(!asked.await.unwrap().text.contains("a-secret"));
    let listed = eventually("the node to catch up", async || {
        Some(deaf.get(deliveries.clone()).await).filter(|it| it.status == 200)
    });
    assert!(!listed.await.text.contains("a-secret"));
}

#[tokio::test]
async fn erasing_one_tenants_event_keeps_anothers_with_that_id_from_coming_twice() {
    let source = |name: &str| {
        format!(
            "[[sources]]\nname = '{name}'\nprovider = 'token'\nsecret = 'key'\naccess = 'authenticated'\ntenant = '{name}'
             id = '/id'\nevents = [{{ name = 'came', identity = '/thing' }}]\n"
        )
    };
    let server = Server::start(&(source("acme") + &source("globex"))).await;
    let is_duplicate = async |name: &str, id: &str| {
        let request = http().post(format!("{}/sources/{name}/key", server.url));
        Answer::of(request.json(&json!({ "id": id, "thing": 1 })))
            .await
            .json["events"][0]["duplicate"]
            == true
    };
    assert!(!is_duplicate("acme", "first").await && !is_duplicate("globex", "first").await);
    assert_eq!(
        server.erase(json!({ "tenant": "acme" })).await,
        counts(1, 0, 0)
    );
    assert!(is_duplicate("globex", "second").await);
    assert!(!is_duplicate("acme", "second").await);
}
