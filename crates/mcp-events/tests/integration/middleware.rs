//! An app that signs its users in by itself, as docs/library.md describes.

use axum::body::Body;
use axum::extract::Request;
use http_body_util::BodyExt;
use mcp_events::{Access, Caller, Catalog, EventType, Events, Settings, StaticTokens};
use serde_json::{Value, json};
use tower::ServiceExt;

#[derive(Clone)]
struct User {
    id: String,
}

async fn sign_in(mut request: Request) -> Request {
    // `User` is what your own sign-in has put there. The layer answers 401 to a request with no caller.
    if let Some(user) = request.extensions().get::<User>().cloned() {
        request.extensions_mut().insert(Caller::new(&user.id));
    }
    request
}

#[test]
fn the_manual_shows_this_very_middleware() {
    let function = |text: &'static str| {
        text.split_once("async fn sign_in")
            .unwrap()
            .1
            .split_once("\n}")
            .unwrap()
            .0
    };
    let manual = include_str!("../../../../docs/library.md");
    assert_eq!(function(manual), function(include_str!("middleware.rs")));
}

#[tokio::test]
async fn a_caller_from_a_middleware_subscribes_and_outlives_a_reload() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let callback = axum::Router::new().fallback(async |body: String| body);
    tokio::spawn(async { axum::serve(listener, callback).await });

    let directory = tempfile::tempdir().unwrap();
    let store = directory.path().join("events.db").display().to_string();
    let catalog = Catalog::new([EventType::new("t", Access::Authenticated)]).unwrap();
    let mut settings = Settings::default();
    settings.trusted_origins.push(origin.clone());
    let events = Events::builder(store, catalog.clone(), StaticTokens::default())
        .settings(settings)
        .open()
        .await
        .unwrap();
    let app: axum::Router = axum::Router::new()
        .route_service("/mcp", events.layer().standalone())
        .layer(axum::middleware::map_request(sign_in));

    let delivery =
        json!({ "url": origin, "secret": mcp_events::webhook::Secret::generate().expose() });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "events/subscribe", "params": { "name": "t", "delivery": delivery } });
    let request = Request::post("http://localhost/mcp")
        .extension(User { id: "alice".into() })
        .body(Body::from(call.to_string()))
        .unwrap();
    let answer = app
        .oneshot(request)
        .await
        .unwrap()
        .into_body()
        .collect()
        .await
        .unwrap()
        .to_bytes();
    let answer: Value = serde_json::from_slice(&answer).unwrap();
    assert!(answer["result"]["id"].is_string(), "{answer}");
    assert_eq!(events.reload(catalog).await.unwrap(), 0);
    assert_eq!(events.revoke("alice", None, None).await.unwrap(), 1);
}
