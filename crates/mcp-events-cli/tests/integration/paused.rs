//! A config or a hook that is taken back: ChatGPT's subscriptions are paused meanwhile, and lose nothing.

use serde_json::{Value, json};

use crate::access::hooked;
use crate::oauth::{Key, claims, with_issuer};
use crate::support::{ALICE, BOB, Database, Receiver, Reply, Server, eventually};

fn rename(server: &mut Server, name: &str) {
    server.config["events"][0]["name"] = name.into();
    server.configure("");
}

async fn outcome(server: &Server, id: &str) -> Value {
    let explained = server
        .get(format!(
            "{}/v1/explanations/{id}?principal=alice",
            server.admin_url
        ))
        .await;
    explained.json["items"][0]["outcome"].clone()
}

#[tokio::test]
async fn a_misspelt_type_that_is_rolled_back_stops_nothing_for_good_by_reload_or_by_restart() {
    let mut server = Server::prepare("delivery.retry = ['2s']");
    server.config["events"][0]
        .as_table_mut()
        .unwrap()
        .insert("digest".into(), true.into());
    server.configure("");
    server.launch().await;
    let (receiver, digests) = (Receiver::start().await, Receiver::start().await);
    let digest = json!({ "name": "comment.created.digest", "arguments": { "wait_seconds": 2, "interval_seconds": 0 } });
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server
        .client(ALICE)
        .subscribe(&digests, digest)
        .await
        .result();
    for id in ["reload", "restart"] {
        receiver.on_event(|_| Reply::status(500));
        server.comment([id]).await;
        receiver.event(id).await;
        rename(&mut server, "coment.created");
        server.reload("").await;
        if id == "restart" {
            server.crash_and_restart().await;
        }
        let paused = server.items("subscriptions?state=paused").await;
        assert_eq!(
            (paused.len(), &paused[0]["pauseReason"]),
            (2, &json!("event_type_removed"))
        );
        assert_eq!(
            server
                .metric(r#"paused_subscriptions{cause="config"}"#)
                .await,
            2.0
        );
        assert_eq!(outcome(&server, id).await, "waiting");
        server
            .client(ALICE)
            .subscribe(&receiver, json!({}))
            .await
            .error(-32011);
        assert_eq!(server.run(&["plan"], b"").await.code, Some(0));

        receiver.clear();
        receiver.on_event(|_| Reply::status(200));
        rename(&mut server, "comment.created");
        match id {
            "restart" => server.crash_and_restart().await,
            _ => server.reload("").await,
        }
        receiver.event(id).await;
        let is_digested = || {
            digests
                .requests()
                .iter()
                .any(|it| it.json["data"]["events"][0]["eventId"] == id)
        };
        eventually("the digest", async || is_digested().then_some(())).await;
        server.until_states(&["healthy"; 2]).await;
    }
}

#[tokio::test]
async fn what_was_published_during_a_wrong_issuer_arrives_once_that_is_mended() {
    let (key, receiver) = (Key::new("k"), Receiver::start().await);
    let (mut server, issuer) = with_issuer(&key, "").await;
    let token = key.sign(&claims(&issuer));
    server
        .client(&token)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.configure(&format!("auth.oauth.issuer = '{}/'", issuer.origin));
    server.crash_and_restart().await;
    server.until_states(&["paused"]).await;
    server.comment(["meanwhile"]).await;
    server.sentinel().await;
    assert!(receiver.ids().is_empty());

    server.configure(&format!("auth.oauth.issuer = '{}'", issuer.origin));
    server.crash_and_restart().await;
    receiver.event("meanwhile").await;
}

#[tokio::test]
async fn a_hook_that_refuses_everyone_for_a_while_pauses_chatgpt_and_tells_the_others() {
    let (server, hook) = hooked("auth.hook.cache = '0s'").await;
    let (chatgpt, sep) = (Receiver::start().await, Receiver::start().await);
    let allow = |allow: bool| {
        hook.on_request(move |asked| {
            Reply::json(json!({ "allow": allow && asked.json["resource"]["doc"] != "hidden" }))
        });
    };
    allow(true);
    server
        .client(ALICE)
        .subscribe(&chatgpt, json!({}))
        .await
        .result();
    server
        .client(BOB)
        .sep()
        .subscribe(&sep, json!({}))
        .await
        .result();
    allow(false);
    server.comment(["e1"]).await;
    sep.envelope("terminated").await;
    server.until_states(&["paused"]).await;
    server
        .publish(json!({ "name": "comment.created", "eventId": "no", "data": { "doc": "hidden" } }))
        .await;
    server.comment(["e2"]).await;
    assert_eq!(outcome(&server, "e2").await, "waiting");
    assert!(chatgpt.ids().is_empty());

    allow(true);
    server.until_states(&["healthy"]).await;
    chatgpt.attempts(2).await;
    server.caught_up().await;
    assert_eq!(chatgpt.ids(), ["e1", "e2"]);

    // A refresh that the hook refuses pauses the subscription too, with no event.
    allow(false);
    server
        .client(ALICE)
        .subscribe(&chatgpt, json!({}))
        .await
        .error(-32012);
    server.until_states(&["paused"]).await;
    assert_eq!(
        server.revoke(json!({ "principal": "alice" })).await["ended"],
        1
    );
}

#[tokio::test]
async fn removing_a_token_is_final_even_for_a_paused_subscription() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    let tokens = server.config["auth"]["tokens"].clone();
    server
        .client(ALICE)
        .subscribe(&receiver, json!({ "name": "task.created" }))
        .await
        .result();
    server
        .reload(&format!(
            "auth.tokens = [{{ token = '{ALICE}', principal = 'alice' }}]"
        ))
        .await;
    server.until_states(&["paused"]).await;
    server
        .reload(&format!(
            "auth.tokens = [{{ token = '{BOB}', principal = 'bob' }}]"
        ))
        .await;
    server.reload(&format!("auth.tokens = {tokens}")).await;
    assert_eq!(
        server.items("subscriptions?state=all").await[0]["ending"],
        "revoked"
    );
}

#[tokio::test]
async fn a_revocation_reaches_a_subscription_whose_type_is_gone_for_now() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    let of_d1 = json!({ "arguments": { "doc": "d1" } });
    server
        .client(ALICE)
        .subscribe(&receiver, of_d1)
        .await
        .result();
    rename(&mut server, "coment.created");
    server.reload("").await;
    let revocation =
        json!({ "principal": "alice", "name": "comment.created", "arguments": { "doc": "d1" } });
    assert_eq!(server.revoke(revocation).await["ended"], 1);
}

#[tokio::test]
async fn a_pause_that_the_store_could_not_save_holds_and_can_be_taken_back() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.comment(["e0"]).await;
    receiver.event("e0").await;
    server.fail_writes(true).await;
    rename(&mut server, "coment.created");
    server.reload("").await;
    assert_eq!(
        server
            .metric(r#"paused_subscriptions{cause="config"}"#)
            .await,
        1.0
    );
    rename(&mut server, "comment.created");
    server.reload("").await;
    server.fail_writes(false).await;
    server.comment(["e1"]).await;
    receiver.event("e1").await;
}

#[tokio::test]
async fn a_server_that_cannot_listen_changes_nothing() {
    let (mut server, receiver) = (Server::start("").await, Receiver::start().await);
    server
        .client(BOB)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    server.stop().await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    rename(&mut server, "coment.created");
    server.configure(&format!("admin.listen = '{}'", taken.local_addr().unwrap()));
    crate::sqlite::assert_refuses_to_start(&server, "cannot listen").await;
    assert_eq!(server.traces(&["coment.created"]).await, [""; 0]);
    rename(&mut server, "comment.created");
    server.configure("admin.listen = '127.0.0.1:0'");
    server.launch().await;
    server.until_states(&["healthy"]).await;
}

#[tokio::test]
async fn an_issuer_a_hook_an_upstream_and_a_source_that_are_away_do_not_stop_the_start() {
    // The socket is bound and does not listen, so it refuses every connection.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let away = format!("http://{}", socket.local_addr().unwrap());
    let (server, _) = hooked(&format!(
        "upstream = '{away}'\nauth.hook.url = '{away}'\nauth.oauth = {{ issuer = '{away}', allow = 'everyone' }}
         sources = [{{ name = 'it', provider = 'poll', access = 'authenticated', poll.url = '{away}' }}]"
    ))
    .await;
    assert_eq!(server.readiness().await, 200);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn once_a_canary_has_stopped_the_running_nodes_config_is_in_force_again() {
    let (database, receiver) = (Database::required(), Receiver::start().await);
    let running = Server::start_on(Some(database.clone()), "").await;
    running
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let mut canary = Server::prepare_on(Some(database.clone()), "");
    rename(&mut canary, "coment.created");
    // The second time, the cluster has had the canary's config before.
    for id in ["stopped", "killed"] {
        canary.launch().await;
        running.until_states(&["paused"]).await;
        match id {
            "stopped" => canary.stop().await,
            _ => canary.kill().await,
        }
        running.until_states(&["healthy"]).await;
        database
            .execute(&format!(
                r#"SELECT publish('comment.created', '{{"doc": 1}}', '{id}')"#
            ))
            .await;
        receiver.event(id).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_token_that_only_a_stopped_node_knows_is_not_taken_for_removed() {
    let (database, receiver) = (Database::required(), Receiver::start().await);
    let only_bob = format!("auth.tokens = [{{ token = '{BOB}', principal = 'bob' }}]");
    let older = Server::start_on(Some(database.clone()), &only_bob).await;
    let mut newer = Server::start_on(Some(database), "").await;
    newer
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    newer.stop().await;
    older.until_states(&["paused"]).await;
    older.comment(["e1"]).await;
    newer.launch().await;
    receiver.event("e1").await;
}
