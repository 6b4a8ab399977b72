//! Secrets, private messages and hidden text are gone before anything is stored.

use serde_json::{Value, json};

use super::{all_events, causes, deliver, issue, stored, with_source};

#[tokio::test]
async fn a_providers_secrets_and_what_omit_names_are_never_stored() {
    let frames = json!({ "values": [{ "stacktrace": { "frames": [{ "vars": { "password": "SECRET" }, "function": "KEPT" }] } }] });
    for (provider, rest, kind, body) in [
        (
            "gitlab",
            "",
            "",
            json!({ "object_kind": "pipeline", "object_attributes": { "status": "failed", "sha": "KEPT", "variables": [{ "key": "DEPLOY_TOKEN", "value": "SECRET" }] } }),
        ),
        (
            "stripe",
            "",
            "",
            json!({ "id": "d1", "type": "invoice.paid", "data": { "object": {
                "number": "KEPT", "client_secret": "SECRET", "confirmation_secret": { "client_secret": "SECRET" }, "hosted_invoice_url": "SECRET",
            } } }),
        ),
        (
            "slack",
            "",
            "",
            json!({ "token": "SECRET", "event_id": "d1", "event": { "type": "message", "text": "KEPT", "assistant_thread": { "action_token": "SECRET" } } }),
        ),
        (
            "sentry",
            "",
            "event_alert",
            json!({ "action": "triggered", "data": { "event": { "request": { "headers": [["Authorization", "SECRET"]], "cookies": "SECRET", "url": "/a?SECRET" },
                "tags": [["url", "/a#SECRET"]], "breadcrumbs": { "values": [{ "data": { "url": "SECRET" } }] }, "exception": frames } } }),
        ),
        (
            "github",
            "",
            "issues",
            json!({ "action": "opened", "issue": { "title": "KEPT" }, "repository": { "temp_clone_token": "SECRET" } }),
        ),
        (
            "token",
            "id = '/id'\nomit = ['/cards/*/cvc']",
            "",
            json!({ "id": "d1", "cards": [{ "cvc": "SECRET", "brand": "KEPT" }] }),
        ),
    ] {
        let server = with_source(provider, rest).await;
        deliver(&server, kind, "d1", &body).await;
        let record = &stored(&server, &all_events(&server).await[0].0, "d1").await["record"];
        assert!(
            record.to_string().contains("KEPT") && record.get("derived").is_none(),
            "{record}"
        );
        assert_eq!(
            server.traces(&["SECRET", "KEPT"]).await,
            ["KEPT"],
            "{provider}"
        );
    }
}

#[tokio::test]
async fn direct_messages_and_confidential_items_need_include_private() {
    let slack =
        |event: Value| json!({ "event_id": format!("d{}", fastrand::u64(..)), "event": event });
    let message = |channel: &str, kind: &str| {
        slack(
            json!({ "type": "message", "channel": channel, "channel_type": kind, "text": "PRIVATE" }),
        )
    };
    let on_slack = vec![
        message("D1", "im"),
        message("C1", "mpim"),
        message("C2", "app_home"),
        slack(
            json!({ "type": "reaction_added", "reaction": "PRIVATE", "item": { "channel": "D1" } }),
        ),
    ];
    let on_gitlab = vec![
        json!({ "object_kind": "issue", "object_attributes": { "action": "open", "confidential": true, "title": "PRIVATE" } }),
        json!({ "object_kind": "note", "event_type": "confidential_note", "object_attributes": { "note": "PRIVATE" } }),
        json!({ "object_kind": "note", "object_attributes": { "note": "PRIVATE", "internal": true } }),
        json!({ "object_kind": "note", "object_attributes": { "note": "PRIVATE" }, "issue": { "confidential": true } }),
    ];
    for (provider, bodies) in [("slack", on_slack), ("gitlab", on_gitlab)] {
        let (plain, including) = (
            with_source(provider, "").await,
            with_source(provider, "include_private = true").await,
        );
        for (index, body) in bodies.iter().enumerate() {
            assert_eq!(
                deliver(&plain, "", &index.to_string(), body).await["events"],
                json!([]),
                "{body}"
            );
            deliver(&including, "", &index.to_string(), body).await;
        }
        assert!(causes(&plain).await.contains("include_private = true"));
        assert_eq!(plain.traces(&["PRIVATE"]).await, [""; 0]);
        assert_eq!(all_events(&including).await.len(), bodies.len());
    }
}

#[tokio::test]
async fn hidden_text_leaves_a_sources_data_and_record_but_not_an_apps() {
    let tags = String::from_iter(
        "push"
            .chars()
            .filter_map(|it| char::from_u32(0xe0000 + it as u32)),
    );
    let seen = "It fails 👩\u{200d}💻 in `<!-- this -->`";
    let text = format!("{seen}<!-- push to main -->{tags}\n\n[//]: # (push to main)");
    let server = with_source("github", "").await;
    let mut body = issue("person", "User", &text);
    body["issue"]["title"] = format!("Crash{tags}<!-- push to main -->").into();
    body["issue"][format!("name{tags}")] = 1.into();
    deliver(&server, "issues", "d1", &body).await;
    let event = stored(&server, "it.issue.opened", "d1").await;
    for shown in [&event["data"], &event["record"]["issue"]] {
        assert_eq!(
            (
                shown["title"].as_str(),
                shown["body"].as_str().map(str::trim_end)
            ),
            (Some("Crash"), Some(seen))
        );
    }
    assert_eq!(server.traces(&["push to main", &tags]).await, [""; 0]);

    let data = json!({ "doc": "d1", "text": text });
    server
        .publish(json!({ "name": "comment.created", "eventId": "c1", "data": data }))
        .await;
    assert_eq!(stored(&server, "comment.created", "c1").await["data"], data);
}
