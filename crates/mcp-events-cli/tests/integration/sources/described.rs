//! Sources that the config alone describes: `token` and `hmac`, with `items`, `id` and `kind`.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{
    KEY, all_events, causes, deliver, examples_in, hex, post, signed, stored, with_source,
};
use crate::support::{Answer, Server, http};

fn base64(text: &str) -> String {
    STANDARD.encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes()),
        text.as_bytes(),
    ))
}

fn headers(pairs: &[(&str, &str)]) -> http::HeaderMap {
    pairs
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect()
}

#[tokio::test]
async fn a_token_comes_in_three_ways_and_none_reaches_the_log_or_the_store() {
    let secrets = "['old/secret+0123456789', 'new-secret-0123456789']";
    let source = format!(
        "sources = [{{ name = 'it', provider = 'token', secret = {secrets}, access = 'authenticated' }}]"
    );
    let server = Server::start(&source).await;
    let url = format!("{}/sources/it", server.url);
    for (secret, status) in [
        ("old/secret+0123456789", 200),
        ("new-secret-0123456789", 200),
        ("bad-secret-0123456789", 401),
        ("new", 401),
    ] {
        for request in [
            http().post(&url).bearer_auth(secret),
            http().post(&url).basic_auth("anyone", Some(secret)),
            http().post(format!("{url}/{secret}")),
        ] {
            assert_eq!(
                Answer::of(request.body(r#"{"a":1}"#)).await.status,
                status,
                "{secret}"
            );
        }
    }
    assert_eq!(post(&server, headers(&[]), "{}").await.status, 401);
    let misnamed = http().post(format!("{url}s/new-secret-0123456789"));
    assert_eq!(Answer::of(misnamed).await.status, 404);

    let event = (
        "it.received".to_owned(),
        json!({ "kind": null, "body": { "a": 1 }, "truncated": false }),
    );
    assert_eq!(all_events(&server).await, vec![event; 6]);
    let causes = causes(&server).await;
    for mistake in [
        "bearer token does not",
        "Basic password does not",
        "end of its path does not",
        "it has no secret",
    ] {
        assert!(causes.contains(mistake), "{mistake}: {causes}");
    }
    let shown = server.log() + &json!(server.items("sources").await).to_string();
    assert!(!shown.contains("0123456789"), "{shown}");
    assert_eq!(
        server
            .traces(&["secret-0123456789", "secret+0123456789"])
            .await,
        [""; 0]
    );
}

#[tokio::test]
async fn a_signed_source_takes_either_of_two_secrets_and_no_token() {
    let source = |secrets: &str| {
        format!(
            "sources = [{{ name = 'it', provider = 'github', secret = {secrets}, access = 'authenticated' }}]"
        )
    };
    let mut server = Server::start(&source(&format!("['next', '{KEY}']"))).await;
    deliver(&server, "ping", "d1", &json!({})).await;
    let bearer = headers(&[("authorization", &format!("Bearer {KEY}"))]);
    assert_eq!(post(&server, bearer, "{}").await.status, 401);
    assert_eq!(
        Answer::of(http().post(format!("{}/sources/it/{KEY}", server.url)))
            .await
            .status,
        404
    );
    server.reload(&source("['next']")).await;
    assert_eq!(
        post(&server, signed("ping", "d1", "{}", 0), "{}")
            .await
            .status,
        401
    );
}

#[tokio::test]
async fn a_refusal_names_the_likely_mistake() {
    let signature = "signature = { header = 'X-Sig', prefix = 'v1=', signed = '{header.X-Time}.{body}', timestamp = { header = 'X-Time' } }";
    let server = with_source("hmac", signature).await;
    let now = jiff::Timestamp::now();
    let (time, old) = (
        now.as_second().to_string(),
        (now.as_second() - 400).to_string(),
    );
    let right = |time: &str| format!("v1={}", hex(&format!("{time}.{{}}")));
    for time in [
        time.clone(),
        now.as_millisecond().to_string(),
        now.to_string(),
    ] {
        let several = format!(
            "v0=ab, v1=00, {}",
            right(&time).to_uppercase().replace("V1", "v1")
        );
        assert_eq!(
            post(
                &server,
                headers(&[("x-time", &time), ("x-sig", &several)]),
                "{}"
            )
            .await
            .status,
            200
        );
    }
    let text = format!("{time}.{{}}");
    for (given, mistake) in [
        (
            vec![("x-time", &*time)],
            "no signature in X-Sig; give the sender",
        ),
        (vec![("x-hub-signature", "00")], "it has the header"),
        (vec![("x-sig", &right(&time))], "no X-Time header"),
        (
            vec![("x-time", &old), ("x-sig", &right(&old))],
            "more than 5m off",
        ),
        (
            vec![("x-time", "soon"), ("x-sig", &right("soon"))],
            "cannot be read",
        ),
        (
            vec![("x-time", &old), ("x-sig", &right(&time))],
            "does not match",
        ),
        (vec![("x-time", &time), ("x-sig", "v1=")], "does not match"),
        (
            vec![
                ("x-time", &time),
                ("x-sig", &format!("v1={}", base64(&text))),
            ],
            "its encoding is base64",
        ),
        (
            vec![
                ("x-time", &time),
                ("x-sig", &format!("sha256={}", hex(&text))),
            ],
            "the prefix before it",
        ),
        (
            vec![("x-time", &time), ("x-sig", &format!("v1={}", hex("{}")))],
            "of the body alone",
        ),
    ] {
        let answer = post(&server, headers(&given), "{}").await;
        assert!(
            answer.status == 401 && answer.text.contains(mistake),
            "{mistake}: {answer:?}"
        );
        assert!(causes(&server).await.contains(mistake), "{mistake}");
    }
    assert_eq!(all_events(&server).await.len(), 3);
}

#[tokio::test]
async fn each_item_is_a_body_of_its_own_and_a_bad_one_loses_no_other() {
    let mapping = "items = '/batch/events'\nid = '/id'\nkind = '/type'\n\
        events = [{ name = 'opened', kind = 'open', fields.by = { from = '/by' }, fields.id = { from = '#id' } }]";
    let server = with_source("token", mapping).await;
    let deep = "[".repeat(200) + &"]".repeat(200);
    let body = format!(
        r#"{{"batch":{{"events":[{{"id":"a","type":"open","by":"ada"}}, null, 5, {{"id":"b","type":"bounce"}},
            {{"id":"c","type":"open","by":{deep}}}, {{"id":"a","type":"open"}},
            {{"id":100000000000000000001,"type":"open"}}, {{"id":100000000000000000002,"type":"open"}}]}}}}"#
    );
    for is_repeat in [false, true] {
        let answer = post(
            &server,
            signed("", "", "", 0),
            &format!("\u{feff}{body}\r\n"),
        )
        .await;
        let published = |id: &str, duplicate| json!({ "eventId": id, "duplicate": duplicate });
        let expected = [
            published("a", is_repeat),
            published("a", true),
            published("100000000000000000001", is_repeat),
            published("100000000000000000002", is_repeat),
        ];
        assert_eq!(answer.json["events"], json!(expected), "{answer:?}");
    }
    let event = stored(&server, "it.opened", "a").await;
    assert_eq!(
        event["data"],
        json!({ "by": "ada", "id": "a", "truncated": false })
    );
    assert_eq!(
        event["record"],
        json!({ "id": "a", "type": "open", "by": "ada" })
    );

    assert_eq!(
        deliver(&server, "", "", &json!({ "ping": true })).await,
        json!({ "events": [] })
    );
    let many = json!({ "batch": { "events": vec![0; 10_001] } }).to_string();
    assert_eq!(
        post(&server, signed("", "", "", 0), &many).await.status,
        413
    );
    let causes = causes(&server).await;
    for cause in ["an item cannot be read", "bounce", "no list at"] {
        assert!(causes.contains(cause), "{cause}: {causes}");
    }
}

#[tokio::test]
async fn items_under_one_header_id_are_each_an_event_once() {
    let server = with_source(
        "token",
        "items = ''\nid = { header = 'Request-ID' }\nkind = { header = 'X-GitHub-Event' }",
    )
    .await;
    for _ in 0..2 {
        deliver(&server, "note", "r1", &json!(["same", "same"])).await;
    }
    let event = (
        "it.received".to_owned(),
        json!({ "kind": "note", "body": "same", "truncated": false }),
    );
    assert_eq!(all_events(&server).await, vec![event; 2]);
}

#[tokio::test]
async fn a_source_with_no_mapping_takes_text_and_cuts_any_body_to_fit() {
    let server = with_source("standard-webhooks", "digest = true").await;
    let names = Value::from_iter(
        server
            .items("event-types")
            .await
            .iter()
            .filter(|it| it["name"].as_str().unwrap().starts_with("it."))
            .map(|it| it["name"].clone()),
    );
    assert_eq!(names, json!(["it.received", "it.received.digest"]));
    let deep = "[".repeat(100) + &"]".repeat(100);
    let wide = Value::from_iter((0..3000).map(|n| (format!("{n:0>3000}"), n))).to_string();
    let long = json!({ "status": "down", "log": "é".repeat(300_000), "lines": vec!["x".repeat(900); 500] }).to_string();
    for (id, body) in [
        ("text", "Disk is full"),
        ("deep", &deep),
        ("wide", &wide),
        ("long", &long),
    ] {
        assert_eq!(
            post(&server, signed("", id, body, 0), body).await.status,
            200,
            "{id}"
        );
        assert_eq!(
            stored(&server, "it.received", id).await["data"]["truncated"],
            id != "text",
            "{id}"
        );
    }
    assert_eq!(
        stored(&server, "it.received", "text").await["data"]["body"],
        "Disk is full"
    );
    let event = stored(&server, "it.received", "long").await;
    assert_eq!(
        (
            &event["data"]["body"]["status"],
            event["record"].to_string()
        ),
        (&json!("down"), long)
    );
    assert_eq!(
        post(&server, signed("", "cut", r#"{"a":"#, 0), r#"{"a":"#)
            .await
            .status,
        400
    );
}

#[tokio::test]
async fn a_wrong_description_stops_the_config_with_its_line() {
    let hmac = "provider = 'hmac'\nsecret = 'a secret'";
    let (poll, token) = ("provider = 'poll'", "provider = 'token'\nsecret = 's'");
    for (start, line, problem) in [
        (
            hmac,
            "signature = { header = 'X', signed = '{header.X-Time}' }",
            "signs no {body}",
        ),
        (
            hmac,
            "signature = { header = 'X', signed = '{time}.{body}' }",
            "it has {time}",
        ),
        (
            hmac,
            "signature = { header = 'X', signed = '{timestamp}.{body}' }",
            "needs timestamp",
        ),
        (
            hmac,
            "signature = { header = 'X', timestamp = { header = 'T' } }",
            "not signed",
        ),
        (
            hmac,
            "signature = { header = 'X Y' }",
            "not the name of a header",
        ),
        (
            hmac,
            "signature = { header = 'X', encoding = 'b64' }",
            "base64",
        ),
        (hmac, "items = 'data.events'", "write \"/data/events\""),
        (hmac, "items = '/a~b'", "~0"),
        (
            token,
            "events = [{ name = 'a', fields.url = { template = 'x/{id}' } }]",
            "write \"/id\"",
        ),
        (
            token,
            "events = [{ name = 'a', fields.url = { template = 'x/{/id' } }]",
            "cannot be read",
        ),
        (
            token,
            "events = [{ name = 'a', when = { '/a~x' = 1 } }]",
            "~0",
        ),
        (
            token,
            "filters.status = {}",
            "none of the source's event types",
        ),
        (
            "provider = 'poll'\npoll.command = ['true']",
            "events = [{ name = 'a', kind = 'removed' }]",
            "only added or changed",
        ),
        (hmac, "id = 'id'", "JSON Pointer"),
        (hmac, "kind = { heder = 'X' }", "header = "),
        (
            "provider = 'github'\nsecret = 's'",
            "signature = { header = 'X' }",
            "only with provider",
        ),
        ("provider = 'token'", "secret = []", "one secret"),
        (
            "provider = 'token'\nsecret = 's'",
            "poll = { command = ['true'] }",
            "only with provider",
        ),
        (poll, "poll = { every = '1m' }", "exactly one of"),
        (
            poll,
            "poll = { command = ['true'], tool = 'x' }",
            "exactly one of",
        ),
        (poll, "poll = { tool = 'x' }", "set upstream"),
        (
            poll,
            "poll = { command = ['no-such-program-here'] }",
            "\"no-such-program-here\", which is not found",
        ),
        (poll, "poll = { command = ['ls -l'] }", "each argument"),
        (poll, "poll = { command = 'ls -l' }", "expected a sequence"),
        (
            poll,
            "poll = { command = ['true'], every = '0s' }",
            "from 10ms",
        ),
        (
            poll,
            "poll = { command = ['true'], ignore = ['time'] }",
            "write \"/time\"",
        ),
        (
            "provider = 'feed'",
            "poll = { command = ['true'] }",
            "takes url",
        ),
    ] {
        let server = Server::prepare_on(None, "");
        let text = format!(
            "{}\n[[sources]]\nname = 'it'\naccess = 'authenticated'\n{start}\n{line}",
            server.config
        );
        std::fs::write(server.directory().join("mcp-events.toml"), &text).unwrap();
        let refused = server.run(&["serve", "--check"], b"").await;
        let place = format!("mcp-events.toml:{}:", text.lines().count());
        assert!(
            refused.code == Some(2)
                && refused.stderr.contains(&place)
                && refused.stderr.contains(problem),
            "{line}: {refused:?}"
        );
    }
}

#[tokio::test]
async fn the_guides_examples_load_and_take_what_shopify_and_jira_send() {
    let mut server = Server::prepare(&examples_in("webhooks.md").join("\n"));
    for name in ["SHOPIFY_WEBHOOK_SECRET", "JIRA_WEBHOOK_SECRET"] {
        server.environment.push((name, KEY.into()));
    }
    server.launch().await;
    let send = async |name: &str, given: &[(&str, &str)], body: &str| {
        let request = http()
            .post(format!("{}/sources/{name}", server.url))
            .headers(headers(given));
        assert_eq!(
            Answer::of(request.body(body.to_owned())).await.status,
            200,
            "{name}"
        );
    };
    let order = r#"{"id":820982911946154508,"name":"1001","total_price":"403.00","currency":"USD","created_at":"2026-10-01T08:00:00-04:00"}"#;
    let signature = base64(order);
    for _ in 0..2 {
        send(
            "shopify",
            &[
                ("x-shopify-hmac-sha256", &signature),
                ("x-shopify-topic", "orders/create"),
                ("x-shopify-event-id", "e1"),
            ],
            order,
        )
        .await;
    }
    let issue = json!({ "key": "OPS-7", "fields": { "summary": "Crash", "project": { "key": "OPS" }, "priority": null } });
    let issue = json!({ "timestamp": 1_790_856_000_123_u64, "webhookEvent": "jira:issue_created", "issue": issue }).to_string();
    send(
        "jira",
        &[
            ("x-hub-signature", &format!("sha256={}", hex(&issue))),
            ("x-atlassian-webhook-identifier", "j1"),
        ],
        &issue,
    )
    .await;

    let events = all_events(&server).await;
    let names = Vec::from_iter(events.iter().map(|(name, _)| name.as_str()));
    assert_eq!(names, ["shopify.order.placed", "jira.issue.created",]);
    assert_eq!(
        (&events[0].1["id"], &events[1].1["project"]),
        (&json!("820982911946154508"), &json!("OPS"))
    );
    assert_eq!(
        stored(&server, "jira.issue.created", "j1").await["timestamp"],
        "2026-10-01T12:00:00.123Z"
    );
}
