//! The migration itself: the schema that it gives, when it refuses to run, and what a kill leaves.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{FIXTURES, on_postgres, on_sqlite};
use crate::sqlite::assert_refuses_to_start;
use crate::support::{ALICE, Database, Server, command, eventually, line_with};

fn sqlite_schema(server: &Server) -> Vec<String> {
    let store = rusqlite::Connection::open(server.directory().join("events.db")).unwrap();
    let query = "
        SELECT json_array(s.name, c.cid, c.name, c.type, c.\"notnull\", c.dflt_value, c.pk)
        FROM sqlite_schema s, pragma_table_info(s.name) c
        UNION ALL
        SELECT json_array(s.name, s.tbl_name, c.seqno, c.name) FROM sqlite_schema s, pragma_index_info(s.name) c
        UNION ALL
        SELECT sql FROM sqlite_schema WHERE type <> 'table' AND sql IS NOT NULL ORDER BY 1";
    let mut select = store.prepare(query).unwrap();
    let rows = select.query_map([], |row| row.get(0)).unwrap();
    rows.map(Result::unwrap).collect()
}

async fn postgres_schema(database: &Database) -> Vec<String> {
    let query = "
        SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, is_nullable, column_default, collation_name)
        FROM information_schema.columns WHERE table_schema = 'mcp_events'
        UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'mcp_events'
        UNION ALL SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'mcp_events'::regnamespace
        UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE pronamespace = 'mcp_events'::regnamespace
        ORDER BY 1";
    let rows = database.connect().await.query(query, &[]).await.unwrap();
    rows.iter().map(|row| row.get(0)).collect()
}

/// A stored callback's port is no longer ours, so nothing may be sent to it.
async fn without_subscriptions(server: &Server) {
    server
        .sql("DELETE FROM subscriptions; DELETE FROM lanes")
        .await;
}

#[tokio::test]
async fn a_migrated_sqlite_store_has_the_schema_of_a_new_one() {
    let new = sqlite_schema(&Server::start_on(None, "").await);
    for (name, _) in FIXTURES {
        let mut server = on_sqlite(name);
        without_subscriptions(&server).await;
        server.launch().await;
        assert_eq!(sqlite_schema(&server), new, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_migrated_postgres_store_has_the_schema_of_a_new_one() {
    let new = Database::required();
    let _server = Server::start_on(Some(new.clone()), "").await;
    for (name, _) in FIXTURES {
        let (mut server, database) = on_postgres(name).await;
        without_subscriptions(&server).await;
        server.launch().await;
        assert_eq!(
            postgres_schema(&database).await,
            postgres_schema(&new).await,
            "{name}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_migration_waits_for_the_last_old_node_and_the_app_publishes_throughout() {
    let (mut server, database) = on_postgres("009c937").await;
    without_subscriptions(&server).await;
    database
        .execute("INSERT INTO nodes VALUES ('old', '', now() + interval '1 hour')")
        .await;
    assert_refuses_to_start(&server, "stop every node").await;
    assert_eq!(
        database
            .number("SELECT max(version) FROM mcp_events.migrations")
            .await,
        1
    );

    // The old node is killed, and one of the app's transactions stays open across the migration.
    database
        .execute("UPDATE nodes SET expires_at = now() + interval '1 second'")
        .await;
    let app = database.connect().await;
    let publish =
        |id| format!(r#"SELECT mcp_events.publish('comment.created', '{{"doc": "d"}}', '{id}')"#);
    app.batch_execute(&format!("BEGIN; {}", publish("before")))
        .await
        .unwrap();
    server.launch().await;
    app.batch_execute(&format!("{}; COMMIT", publish("after")))
        .await
        .unwrap();
    for id in ["before", "after"] {
        let is_logged = async || {
            server
                .items("events")
                .await
                .into_iter()
                .find(|it| it["eventId"] == id)
        };
        eventually(id, is_logged).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_apps_function_that_depends_on_the_released_publish_goes_on_working() {
    let (mut server, database) = on_postgres("009c937").await;
    without_subscriptions(&server).await;
    let own = r#"CREATE FUNCTION public.own() RETURNS text RETURN publish('comment.created', '{"doc": 1}'::jsonb, 'own')"#;
    database.execute(own).await;
    server.launch().await;
    database
        .execute(r#"SELECT own(), publish('comment.created', '{"doc": 1}', 'direct')"#)
        .await;
    let are_logged = "SELECT count(*) FROM mcp_events.events WHERE id IN ('own', 'direct')";
    eventually("both events", async || {
        (database.number(are_logged).await == 2).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_roles_that_may_publish_are_the_same_after_the_migration() {
    for (name, _) in FIXTURES {
        let (mut server, database) = on_postgres(name).await;
        without_subscriptions(&server).await;
        let [app, admin, reader] =
            ["The app", "admin", "reader"].map(|it| format!(r#""{it} {}""#, fastrand::u32(..)));
        let restrict = format!(
            "CREATE ROLE {app}; CREATE ROLE {admin}; CREATE ROLE {reader};
             GRANT USAGE ON SCHEMA mcp_events TO {app}, {reader};
             REVOKE ALL ON FUNCTION publish(text, text, text, text[]), publish(text, jsonb, text, text[]) FROM PUBLIC;
             GRANT ALL ON FUNCTION publish(text, text, text, text[]) TO {app};
             GRANT ALL ON FUNCTION publish(text, jsonb, text, text[]) TO {admin} WITH GRANT OPTION;
             ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {reader}"
        );
        database.execute(&restrict).await;
        let client = database.connect().await;
        let privileges = async || {
            let query = "SELECT array_agg(concat(proargtypes[1]::regtype, ' ', item) ORDER BY proargtypes[1], item::text)
                         FROM pg_proc, unnest(coalesce(proacl, acldefault('f', proowner))) item WHERE proname = 'publish'";
            let row = client.query_one(query, &[]).await.unwrap();
            row.get::<_, Vec<String>>(0)
        };
        let before = privileges().await;
        server.launch().await;
        assert_eq!(privileges().await, before, "{name}");

        for (role, code) in [(app, None), (reader, Some("42501"))] {
            let publish = format!(
                r#"SET LOCAL ROLE {role}; SELECT mcp_events.publish('comment.created', '{{"doc": "d", "org": "acme"}}')"#
            );
            let error = client.batch_execute(&publish).await.err();
            let found = error.as_ref().map(|it| it.code().unwrap().code());
            assert_eq!(found, code, "{name}: {error:?}");
        }
    }
}

#[tokio::test]
async fn a_migration_that_is_killed_runs_again_from_the_start() {
    let mut server = match std::env::var_os("MCP_EVENTS_TEST_POSTGRES") {
        Some(_) => on_postgres("009c937").await.0,
        None => on_sqlite("009c937"),
    };
    without_subscriptions(&server).await;
    let more = "INSERT INTO events WITH RECURSIVE n (i) AS (SELECT 7 UNION ALL SELECT i + 1 FROM n WHERE i < 50000)
                SELECT i, 'e' || i || '@acme', name, timestamp, received_at, NULL, data FROM n, events WHERE position = 6";
    server.sql(more).await;
    let mut first = command(server.directory(), &["serve"]).spawn().unwrap();
    let mut log = BufReader::new(first.stderr.take().unwrap()).lines();
    line_with(&mut log, "0 of 50000 events").await;
    first.kill().await.unwrap();

    server.launch().await;
    assert_eq!(
        server
            .rows("events WHERE tenant = 'acme' AND id NOT LIKE '%@%'")
            .await,
        49_994
    );
    let recent = server.client(ALICE).tool("recent_events", json!({})).await;
    assert_eq!(
        recent["structuredContent"]["events"]
            .as_array()
            .unwrap()
            .len(),
        6
    );
}

#[tokio::test]
async fn the_texts_that_a_large_publish_kept_apart_move_into_their_rows() {
    let mut server = on_sqlite("009c937");
    without_subscriptions(&server).await;
    let apart = "INSERT INTO parts SELECT 1, data FROM events WHERE position = 1;
                 INSERT INTO parts SELECT 2, record FROM records WHERE position = 1;
                 INSERT INTO parts VALUES (3, 'left by a crash');
                 INSERT INTO places VALUES (1, 'data', 1), (2, 'record', 1), (3, 'data', NULL);
                 UPDATE events SET data = '' WHERE position = 1;
                 UPDATE records SET record = ''";
    server.sql(apart).await;
    server.launch().await;
    let wanted = json!({ "name": "comment.created", "eventId": "delivered" });
    let event = &server.client(ALICE).tool("get_event", wanted).await["structuredContent"];
    assert_eq!(
        (&event["data"], &event["record"]),
        (&json!({ "doc": "live" }), &json!({ "whole": "é" }))
    );
}
