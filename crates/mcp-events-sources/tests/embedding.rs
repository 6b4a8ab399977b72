//! An app that embeds the library takes GitHub's webhooks, as docs/library.md describes.

#![expect(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::HeaderMap;
use mcp_events::{Access, Catalog, Events, StaticTokens};
use mcp_events_sources::{Provider, Source, SourceConfig};
use serde_json::json;
use tower::ServiceExt;

async fn take_webhook(
    State((github, events)): State<(Arc<Source>, Events)>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    match github.receive(&events, &headers, &body).await {
        Ok(receipt) => Json(receipt.body).into_response(),
        Err(rejection) => (rejection.status, rejection.cause).into_response(),
    }
}

#[test]
fn the_manual_shows_this_very_handler() {
    let handler = |text: &'static str| {
        text.split_once("async fn take_webhook")
            .unwrap()
            .1
            .split_once("\n}")
            .unwrap()
            .0
    };
    let manual = include_str!("../../../docs/library.md");
    assert_eq!(handler(manual), handler(include_str!("embedding.rs")));
}

fn issue_opened(association: &str, secret: &str) -> Request {
    let issue = json!({ "title": association, "user": { "login": "ada" }, "author_association": association });
    let body = json!({ "action": "opened", "issue": issue, "repository": { "private": false } })
        .to_string();
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
        body.as_bytes(),
    );
    Request::post("/github")
        .header("x-github-event", "issues")
        .header(
            "x-hub-signature-256",
            format!("sha256={}", mcp_events_util::ids::hex(tag.as_ref())),
        )
        .body(Body::from(body))
        .unwrap()
}

#[tokio::test]
async fn a_members_issue_is_stored_a_strangers_is_held_back_and_a_forged_one_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let store = directory.path().join("events.db").display().to_string();
    let config = SourceConfig::new("github", Provider::Github, Access::Authenticated);
    let github = config.webhook(&["secret"]).unwrap();
    let catalog = Catalog::new(github.event_types()).unwrap();
    let events = Events::builder(store, catalog, StaticTokens::default())
        .open()
        .await
        .unwrap();
    let app = Router::new()
        .route("/github", post(take_webhook))
        .with_state((Arc::new(github), events.clone()));

    for (association, secret, status) in [
        ("MEMBER", "secret", 200),
        ("NONE", "secret", 200),
        ("OWNER", "guess", 401),
    ] {
        let answer = app.clone().oneshot(issue_opened(association, secret)).await;
        assert_eq!(answer.unwrap().status(), status);
    }
    let paging = Default::default();
    let stored = events
        .events(&Default::default(), &paging)
        .await
        .unwrap()
        .items;
    assert_eq!(
        Vec::from_iter(stored.iter().map(|it| &*it.name)),
        ["github.issue.opened"]
    );
    let refusals = events.refusals(&Default::default(), &paging).await.unwrap();
    assert_eq!(refusals.items.len(), 2);
}

#[tokio::test]
#[rustfmt::skip]
async fn a_tenants_connection_works_as_the_manual_shows() -> Result<(), Box<dyn std::error::Error>> {
    let (directory, tokens) = (tempfile::tempdir()?, StaticTokens::default());
    let store = directory.path().join("events.db").display().to_string();
    let github = SourceConfig::new("github", Provider::Github, Access::Authenticated).connections()?;
    let events = Events::builder(store, Catalog::new(github.event_types())?, tokens).open().await?;
    let acme = github.connect(&events, "acme", None).await?;

    let (head, body) = issue_opened("MEMBER", &acme.secret).into_parts();
    let (id, headers, body) = (acme.id, head.headers, axum::body::to_bytes(body, usize::MAX).await?);
    let receipt = github.endpoint(&events, &id).await?.receive(&headers, &body).await?;
    assert_eq!(receipt.outcome, Some("stored"));
    let stored = events.events(&Default::default(), &Default::default()).await?;
    assert_eq!(stored.items[0].tenant.as_deref(), Some("acme"));

    let manual = include_str!("../../../docs/library.md").split_once("### Give each tenant a connection").unwrap().1;
    let shown = Vec::from_iter(manual.lines().take_while(|it| !it.starts_with('#')).filter(|it| it.starts_with("let ")));
    assert!(shown.len() == 4 && shown.iter().all(|line| include_str!("embedding.rs").contains(line)));
    Ok(())
}
