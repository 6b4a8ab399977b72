//! What only PostgreSQL has: publishing in SQL, its own refusals, and moving a store into it.

use serde_json::json;

use crate::cursors::{cursor_now, ids};
use crate::sqlite::assert_refuses_to_start;
use crate::support::{
    ALICE, BOB, Database, PUBLISHER, Proxy, Receiver, Reply, SECRET, Server, eventually,
};

pub(crate) async fn subscribed() -> (Database, Server, Receiver) {
    let (database, receiver) = (Database::required(), Receiver::start().await);
    let server = Server::start_on(Some(database.clone()), "").await;
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    (database, server, receiver)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rolled_back_event_is_never_sent_and_a_slow_one_that_commits_last_is_delivered_and_polled()
 {
    let (database, server, receiver) = subscribed().await;
    let (client, slow) = (server.client(BOB), database.connect().await);
    let cursor = cursor_now(&client).await;
    slow.batch_execute(
        r#"BEGIN; SELECT mcp_events.publish('comment.created', '{"z":1.0,"doc":1}', 'slow')"#,
    )
    .await
    .unwrap();
    database
        .execute(r#"BEGIN; SELECT publish('comment.created', '{"doc":1}', 'undone'); ROLLBACK"#)
        .await;
    database
        .execute("SELECT publish('comment.created', json_build_object('doc', 1), 'quick')")
        .await;
    receiver.event("quick").await;
    server.comment(["http"]).await;
    let first = client.poll(json!({ "cursor": cursor })).await.result();

    slow.batch_execute("COMMIT").await.unwrap();
    assert!(
        receiver
            .event("slow")
            .await
            .text
            .contains(r#"{"z":1.0,"doc":1}"#)
    );
    let second = client
        .poll(json!({ "cursor": first["cursor"] }))
        .await
        .result();
    assert_eq!(
        (ids(&first), ids(&second)),
        (vec!["quick", "http"], vec!["slow"])
    );
    assert_eq!(receiver.attempts(3).await.len(), 3);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_trigger_publishes_with_one_grant_that_opens_nothing_else() {
    let (database, _server, receiver) = subscribed().await;
    let role = format!("app_{}", fastrand::u32(..));
    let set_up = format!(
        "CREATE ROLE {role}; GRANT USAGE ON SCHEMA mcp_events TO {role};
         CREATE TABLE public.comments (id int, doc text); GRANT INSERT ON comments TO {role};
         CREATE FUNCTION public.announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM mcp_events.publish('comment.created', to_jsonb(NEW), 'comment-' || NEW.id); RETURN NULL;
         END $$;
         CREATE TRIGGER announce AFTER INSERT ON comments FOR EACH ROW EXECUTE FUNCTION announce();
         SET ROLE {role}; INSERT INTO comments VALUES (1, 'd1')"
    );
    database.execute(&set_up).await;
    assert_eq!(
        receiver.event("comment-1").await.json["data"],
        json!({ "id": 1, "doc": "d1" })
    );
    for statement in [
        "SELECT * FROM mcp_events.events",
        "SELECT mcp_events.head()",
    ] {
        let client = database.connect().await;
        let refusal = client
            .batch_execute(&format!("SET ROLE {role}; {statement}"))
            .await;
        assert!(format!("{refusal:?}").contains("permission denied"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_reads_its_own_pending_and_rejected_events_and_no_others() {
    let (database, server, _receiver) = subscribed().await;
    for name in ["ours", "theirs"] {
        let (role, app) = (
            format!("app_{}", fastrand::u32(..)),
            database.connect().await,
        );
        let set_up = format!(
            "CREATE ROLE {role}; GRANT USAGE ON SCHEMA mcp_events TO {role}; SET ROLE {role};
             BEGIN; SELECT mcp_events.publish('comment.created', '{{}}', '{name}')"
        );
        app.batch_execute(&set_up).await.unwrap();
        let events = async |view: &str| {
            let rows = app
                .query(&format!("SELECT event FROM mcp_events.{view}"), &[])
                .await;
            Vec::from_iter(rows.unwrap().iter().map(|row| row.get::<_, String>(0)))
        };
        let pending = events("pending").await;
        let checked = server
            .run(&["check", "events"], pending.concat().as_bytes())
            .await;
        assert!(
            checked.code == Some(1) && checked.stderr.contains(r#""doc" is a required"#),
            "{checked:?}"
        );

        app.batch_execute("COMMIT").await.unwrap();
        let rejected = async || Some(events("rejected").await).filter(|it| !it.is_empty());
        assert_eq!(eventually("the rejection", rejected).await, pending);
        for statement in [
            "DELETE FROM mcp_events.rejected",
            "SELECT FROM mcp_events.rejections",
        ] {
            assert!(
                format!("{:?}", app.batch_execute(statement).await).contains("permission denied")
            );
        }
    }
    assert_eq!(
        [
            server.rows("rejected").await,
            server.rows("staged_roles").await
        ],
        [2, 0]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_bad_event_raises_at_once_or_is_rejected_and_holds_up_nothing() {
    let (database, server, receiver) = subscribed().await;
    let publish = async |name: &str, data: String, id: &str| {
        let client = database.connect().await;
        let statement = "SELECT mcp_events.publish($1, $2::text, $3)";
        match client.query_one(statement, &[&name, &data, &id]).await {
            Ok(row) => Ok(row.get::<_, String>(0)),
            Err(error) => Err(format!("{error:?}")),
        }
    };
    let sized = |length| json!({ "doc": "x".repeat(length) }).to_string();
    assert!(
        publish("nothing", sized(0), "e0")
            .await
            .unwrap_err()
            .contains("no event type")
    );
    publish("comment.created", "{}".into(), "e0").await.unwrap();
    publish("comment.created", sized(0), "e1").await.unwrap();
    let room = 262_144 - receiver.event("e1").await.text.len();
    assert!(
        publish("comment.created", sized(room + 1), "e2")
            .await
            .unwrap_err()
            .contains("262145 bytes")
    );
    publish("comment.created", sized(room), "e3").await.unwrap();
    receiver.event("e3").await;
    server.logged("was rejected").await;
    assert_eq!(
        database
            .number("SELECT count(*) FROM mcp_events.rejected WHERE reason LIKE '%doc%'")
            .await,
        1
    );

    let id = publish("comment.created", sized(0), "订单-1")
        .await
        .unwrap();
    receiver.event(&id).await;
    let again = server
        .publish(json!({ "name": "comment.created", "eventId": "订单-1", "data": { "doc": 1 } }))
        .await;
    assert_eq!(again, json!({ "eventId": id, "duplicate": true }));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wrong_key_or_a_newer_schema_stops_the_start_and_changes_nothing() {
    let (database, mut server, _receiver) = subscribed().await;
    server.stop().await;
    let mut other = Server::prepare_on(
        Some(database.clone()),
        "events = [{ name = 'other', access = 'audience' }]",
    );
    other.configure(&format!("secret_key = '{}='", "A".repeat(43)));
    assert_refuses_to_start(&other, "restore the original key").await;
    other.configure(&database.config().replace("sslmode", "sslmod"));
    assert_refuses_to_start(&other, "\"sslmod\"").await;
    other.configure(&database.config());
    database.execute("INSERT INTO migrations VALUES (99)").await;
    assert_refuses_to_start(&other, "run a newer release").await;
    assert_eq!(
        database
            .number("SELECT count(*) FROM mcp_events.subscriptions WHERE ended_at IS NULL")
            .await,
        1
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn migrate_keeps_ids_secrets_cursors_and_pending_deliveries() {
    let (database, receiver) = (Database::required(), Receiver::start().await);
    let mut server = Server::start_on(None, "delivery.retry = ['2s', '2s', '2s']").await;
    receiver.on_event(|request| {
        Reply::status(if request.event_id() == "pending" {
            500
        } else {
            200
        })
    });
    let grant = server
        .client(ALICE)
        .sep()
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let delivered = json!({ "name": "comment.created", "eventId": "delivered", "data": { "doc": "\0é" }, "record": [1] });
    server.publish(delivered.clone()).await;
    server.comment(["pending"]).await;
    let before = receiver.event("pending").await;
    let migrate = ["migrate", "--to", &database.url];
    assert!(
        server
            .run(&migrate, b"")
            .await
            .stderr
            .contains("another server is using")
    );
    server.stop().await;
    receiver.on_event(Reply::accept);
    receiver.clear();
    assert!(
        server
            .run(&migrate, b"")
            .await
            .stdout
            .contains("events.db.key")
    );
    assert!(
        server
            .run(&migrate, b"")
            .await
            .stderr
            .contains("new database")
    );

    server.configure(&format!(
        "store = '{}'\nsecret_key = {{ file = 'events.db.key' }}",
        database.url
    ));
    server.launch().await;
    let after = receiver.event("pending").await;
    assert!(
        after.is_signed_with(SECRET) && after.header("webhook-id") == before.header("webhook-id")
    );
    let client = server.client(ALICE).sep();
    assert_eq!(
        ids(&client
            .poll(json!({ "cursor": grant["cursor"] }))
            .await
            .result()),
        ["delivered", "pending"]
    );
    assert_eq!(
        client.subscribe(&receiver, json!({})).await.result()["id"],
        grant["id"]
    );
    client
        .subscribe(&receiver, json!({ "arguments": { "doc": "other" } }))
        .await
        .result();
    let got = client
        .tool(
            "get_event",
            json!({ "name": "comment.created", "eventId": "delivered" }),
        )
        .await;
    assert_eq!(
        (
            &got["structuredContent"]["data"],
            &got["structuredContent"]["record"]
        ),
        (&delivered["data"], &json!([1]))
    );
    assert_eq!(server.publish(delivered).await["duplicate"], true);
    server.caught_up().await;
    assert_eq!(
        receiver.requests().len(),
        1,
        "nothing is repeated, and the callback is not challenged again"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_away_publishing_is_503_and_the_node_recovers_by_itself() {
    let (database, server, receiver) = subscribed().await;
    let name = url::Url::parse(&database.url).unwrap().path()[1..].to_owned();
    let owner = Database {
        url: std::env::var("MCP_EVENTS_TEST_POSTGRES").unwrap(),
    };
    owner
        .execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"))
        .await;
    owner
        .execute(&format!(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
        ))
        .await;
    let ready = async || {
        server
            .get(format!("{}/readyz", server.admin_url))
            .await
            .status
    };
    let refusal = server
        .admin(
            "/v1/events",
            PUBLISHER,
            r#"{"name":"task.created","data":{}}"#,
        )
        .await;
    assert_eq!((refusal.status, ready().await), (503, 503));

    owner
        .execute(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"))
        .await;
    eventually("readiness", async || (ready().await == 200).then_some(())).await;
    server.comment(["e1"]).await;
    receiver.event("e1").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_whose_database_has_lost_commits_goes_on_from_what_is_left() {
    let (database, server, receiver) = subscribed().await;
    server.comment(["lost"]).await;
    receiver.event("lost").await;
    server.caught_up().await;
    server.checkpointed().await;
    database.execute("DELETE FROM events").await;
    server.logged("has opened the database again").await;
    server.comment(["new"]).await;
    receiver.event("new").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_node_recovers_each_time_that_all_its_connections_go_silent() {
    let (proxy, receiver) = (
        Proxy::before(&Database::required()).await,
        Receiver::start().await,
    );
    let server = Server::start_on(Some(proxy.database.clone()), "").await;
    server
        .client(ALICE)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    let recoveries = async {
        for id in ["first", "second"] {
            proxy.silence();
            let event = json!({ "name": "comment.created", "eventId": id, "data": { "doc": 1 } })
                .to_string();
            let is_accepted = async || {
                server
                    .admin("/v1/events", PUBLISHER, event.clone())
                    .await
                    .status
                    == 202
            };
            eventually("a publish", async || is_accepted().await.then_some(())).await;
            receiver.event(id).await;
            let is_ready = async || {
                server
                    .get(format!("{}/readyz", server.admin_url))
                    .await
                    .status
                    == 200
            };
            eventually("readiness", async || is_ready().await.then_some(())).await;
        }
    };
    // Enough requests to have a statement under way on every connection.
    let load = futures_util::future::join_all((0..16).map(async |_| {
        loop {
            server.client(BOB).poll(json!({})).await;
        }
    }));
    tokio::select! {
        biased;
        _ = load => {}
        () = recoveries => {}
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_checkpoint_that_takes_longer_than_a_lease_does_not_cost_the_lease() {
    let (database, server, receiver) = subscribed().await;
    let slow = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(8); RETURN NULL; END';
                CREATE TRIGGER slow AFTER INSERT ON missed FOR EACH ROW EXECUTE FUNCTION slow()";
    database.execute(slow).await;
    receiver.on_event(|request| {
        Reply::status(if request.event_id() == "refused" {
            410
        } else {
            200
        })
    });
    server.comment(["refused"]).await;
    eventually("the slow checkpoint", async || {
        assert_eq!(server.readiness().await, 200);
        assert_eq!(
            database
                .number("SELECT count(*) FROM mcp_events.nodes WHERE expires_at > now()")
                .await,
            1
        );
        crate::support::outlast(200).await;
        (server.rows("missed").await == 1).then_some(())
    })
    .await;
}
