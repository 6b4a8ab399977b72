//! The list of events.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{encoded, moment};
use crate::operate::{each, paged};
use crate::support::{ADMIN, Server, command, line_with, run};

async fn ids(server: &Server, query: &str) -> String {
    each(&server.items(&format!("events?{query}")).await, "eventId").join(" ")
}

#[tokio::test]
async fn events_are_found_by_time_and_type_newest_first() {
    let server = Server::start("").await;
    server.comment(["a", "b"]).await;
    let since = moment().await;
    server.comment(["c", "erased"]).await;
    server
        .publish(json!({ "name": "task.created", "eventId": "d", "data": {} }))
        .await;
    let until = moment().await;
    server.comment(["e"]).await;
    server
        .erase(json!({ "name": "comment.created", "eventId": "erased" }))
        .await;

    let all = paged(&server, &["events"]).await;
    assert_eq!(each(&all, "eventId"), ["e", "d", "c", "b", "a"]);
    assert!(all[0]["data"] == json!({ "doc": "d1" }) && all[0]["receivedAt"].is_string());
    for (query, found) in [
        (format!("since={since}"), "e d c"),
        (format!("until={since}"), "b a"),
        (format!("since={since}&until={until}"), "d c"),
        (format!("until={until}&name=comment.created"), "c b a"),
        ("since=2999-01-01T00:00:00%2B02:00".into(), ""),
    ] {
        assert_eq!(ids(&server, &query).await, found, "{query}");
    }

    let in_tokyo = |time: &str| {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(9));
        time.parse::<jiff::Timestamp>()
            .unwrap()
            .to_zoned_datetime(zone)
            .datetime()
            .to_string()
    };
    let mut local = command(
        server.directory(),
        &["events", "--since", "1h", "--until", &in_tokyo(&since)],
    );
    local
        .env("TZ", "JST-9")
        .env("MCP_EVENTS_ADMIN_URL", &server.admin_url);
    let shown = run(local, b"").await;
    assert_eq!(
        shown.stdout.matches("comment.created").count(),
        2,
        "{shown:?}"
    );
}

#[tokio::test]
async fn times_print_in_the_readers_zone_and_a_users_value_stays_as_it_is() {
    const VALUE: &str = "due 2026-10-01T00:00:00.000Z sharp";
    let (server, receiver) = (
        Server::start("").await,
        crate::support::Receiver::start().await,
    );
    let alice = server.client(crate::support::ALICE);
    for arguments in [json!({}), json!({ "doc": VALUE })] {
        alice
            .subscribe(&receiver, json!({ "arguments": arguments }))
            .await
            .result();
    }
    server.comment(["e1"]).await;
    receiver.event("e1").await;
    server
        .client(crate::support::BOB)
        .subscribe(&receiver, json!({}))
        .await
        .result();
    alice
        .subscribe(&receiver, json!({ "name": "unknown" }))
        .await;

    for words in [
        &["events"][..],
        &["explain", "e1"],
        &["subscriptions"],
        &["deliveries"],
        &["refusals"],
    ] {
        let shown = crate::support::eventually("a time in Tokyo", async || {
            let mut local = command(server.directory(), words);
            local
                .env("TZ", "JST-9")
                .env("MCP_EVENTS_ADMIN_URL", &server.admin_url);
            Some(run(local, b"").await.stdout).filter(|it| it.contains("+09:00"))
        })
        .await;
        let is_utc = |word: &str| word.trim_end_matches(['.', ':']).ends_with('Z');
        assert!(
            !shown.replace(VALUE, "").split_whitespace().any(is_utc),
            "{shown}"
        );
        if words[0] == "explain" {
            assert!(shown.contains(&format!("to be {VALUE:?}")), "{shown}");
        }
    }
}

#[tokio::test]
async fn a_text_is_found_anywhere_in_the_data_in_any_case_and_is_never_a_pattern() {
    let server = Server::start("").await;
    for (id, data) in [
        ("plain", r#"{"doc":"d1","text":"An Invoice"}"#),
        (
            "signs",
            r#"{"doc":"100% a_b","text":"it's \"so\" C:\\tmp"}"#,
        ),
        ("escaped", r#"{"doc":["\u00dcBER\nall"],"text":"Straße"}"#),
        (
            "nested",
            r#"{"doc":{"Deep":[9007199254740993, "ΟΔΟΣ, x"]}}"#,
        ),
    ] {
        let event = format!(r#"{{"name":"comment.created","eventId":"{id}","data":{data}}}"#);
        assert_eq!(server.admin("/v1/events", ADMIN, event).await.status, 202);
    }
    for (text, found) in [
        ("iNVOICE", "plain"),
        ("%", "signs"),
        ("_", "signs"),
        ("'", "signs"),
        ("\"", "signs"),
        ("\"so\" c:\\t", "signs"),
        ("über", "escaped"),
        ("STRASSE", "escaped"),
        ("u00dc", ""),
        ("deep", "nested"),
        ("οδος, ", "nested"),
        ("9007199254740993", "nested"),
        ("I%e", ""),
        ("\0", ""),
        ("comment.created", ""),
        ("nested", "nested"),
        ("nest", ""),
        (r#"d1","text":"an inv"#, "plain"),
        ("\"doc\": \"d1\",\n  \"text\"", "plain"),
        (r#"["ÜBER\nall"]"#, "escaped"),
        (r#"it's \"so\""#, "signs"),
        (r#""text":"d1""#, ""),
        ("\":", ""),
    ] {
        let query = format!("contains={}", encoded(text));
        assert_eq!(ids(&server, &query).await, found, "{text}");
    }
}

#[tokio::test]
async fn a_number_is_found_as_it_was_written_even_beside_an_escape() {
    let server = Server::start("").await;
    let event = r#"{"name":"task.created","eventId":"e","data":{"p":19.90,"t":"a\nb","q":[1E3]}}"#;
    assert_eq!(server.admin("/v1/events", ADMIN, event).await.status, 202);
    for (text, found) in [
        ("19.90", "e"),
        ("1e3", "e"),
        ("1000", ""),
        ("\"p\":19.90,", "e"),
        ("19.9,", ""),
    ] {
        let query = format!("contains={}", encoded(text));
        assert_eq!(ids(&server, &query).await, found, "{text}");
    }
}

#[tokio::test]
async fn a_tenants_events_are_found_even_from_before_the_type_had_tenants() {
    let mut server = Server::start("").await;
    let comment =
        |id, doc| json!({ "name": "comment.created", "eventId": id, "data": { "doc": doc } });
    server
        .publish(json!([
            comment("old", json!(7)),
            comment("other", json!("8"))
        ]))
        .await;
    let comments = server.config["events"][0].as_table_mut().unwrap();
    comments.insert("tenant".into(), "doc".into());
    server.reload("").await;
    server
        .publish(json!([
            comment("new", json!("7")),
            comment("new", json!("77"))
        ]))
        .await;
    server
        .publish(json!({ "name": "task.created", "data": { "doc": 7 } }))
        .await;
    assert_eq!(ids(&server, "tenant=7").await, "new old");
    assert_eq!(ids(&server, "tenant=77&contains=7").await, "new");
}

#[tokio::test]
async fn a_search_that_runs_out_of_its_budget_says_so_and_goes_on() {
    let mut server = Server::start("").await;
    server
        .publish(json!({ "name": "task.created", "eventId": "found", "data": { "a": "needle" } }))
        .await;
    server.stop().await;
    server.sql(
        "INSERT INTO events (position, id, name, timestamp, received_at, audience, data, tenant)
         WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 205000)
         SELECT i, 'e' || i, name, timestamp, received_at, NULL, '{}', '' FROM n, (SELECT * FROM events) one",
    )
    .await;
    server.launch().await;

    let shown = server.run(&["events", "--contains", "needle"], b"").await;
    assert!(
        shown.stderr.contains("ran out of its budget at 20") && shown.stderr.contains("--after"),
        "{shown:?}"
    );
    let found = paged(&server, &["events", "--contains", "needle"]).await;
    assert_eq!(each(&found, "eventId"), ["found"]);
}

#[tokio::test]
async fn a_filter_that_cannot_be_read_is_refused_with_its_cause() {
    let server = Server::start("").await;
    for (query, cause) in [
        ("events?since=three", "2026-10-01T15:00:00Z"),
        (
            "deliveries?until=2026-10-01T15:00:00",
            "no time with a zone",
        ),
        ("refusals?since=2026-10-01T15:00:00+02:00", "%2B"),
        (
            "events?since=2026-10-02T00:00:00Z&until=2026-10-01T00:00:00Z",
            "after until",
        ),
        ("events?name=coment", "no event type"),
        ("events?newerThan=x", "newerThan"),
        (
            &format!("events?contains={}", "x".repeat(1001)),
            "longer than 1000",
        ),
    ] {
        let answer = server.get(format!("{}/v1/{query}", server.admin_url)).await;
        assert!(
            answer.status == 422 && answer.text.contains(cause),
            "{query}: {answer:?}"
        );
    }
    for list in ["events", "deliveries", "refusals"] {
        let refused = server.run(&[list, "--since", "three"], b"").await;
        assert!(
            refused.code == Some(2) && refused.stderr.contains("write 1h"),
            "{refused:?}"
        );
    }
}

#[tokio::test]
async fn following_prints_each_event_once_and_in_order_through_a_restart() {
    let mut server = Server::start("").await;
    let address = server.admin_url.replace("http://", "");
    server.configure(&format!("admin.listen = '{address}'"));
    server.comment(0..15).await;
    let arguments = ["events", "--follow", "--json", "--name", "comment.created"];
    let mut child = command(server.directory(), &arguments).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut expect = async |ids: std::ops::Range<usize>| {
        for id in ids {
            let event: Value = line_with(&mut lines, "eventId").await.parse().unwrap();
            assert_eq!(event["eventId"], id.to_string());
        }
    };
    expect(5..15).await;
    server.crash_and_restart().await;
    server.comment(15..1000).await;
    server
        .publish(json!({ "name": "task.created", "data": {} }))
        .await;
    server.comment(1000..1500).await;
    let indented =
        "{\"name\":\"comment.created\",\"eventId\":\"1500\",\"data\":{\n\t\"doc\":\"\\u001b\"}}";
    server.admin("/v1/events", ADMIN, indented).await;
    expect(15..1501).await;
}
