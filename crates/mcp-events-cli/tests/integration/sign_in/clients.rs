//! The two ways in which a client says who it is: by registering, and by a metadata document.

use serde_json::json;

use super::*;
use crate::support::{Receiver, Reply};

/// Serves a document in the form of ChatGPT's, which must be fetched anew each time.
fn publish(host: &Receiver, name: &'static str, redirect_uri: &'static str) -> App {
    let id = host.url.clone();
    let document = json!({
        "client_id": id,
        "client_name": name,
        "redirect_uris": [redirect_uri],
        "token_endpoint_auth_method": "private_key_jwt",
        "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
    });
    host.on_request(move |_| Reply::json(document.clone()).header("cache-control", "max-age=0"));
    App { id }
}

#[tokio::test]
async fn strangers_who_register_or_ask_for_the_page_store_nothing() {
    let (server, app) = start().await;
    let (tokens, host) = (app.sign_in(&server).await, Receiver::start().await);
    let documented = publish(&host, "Another", BACK);
    for _ in 0..50 {
        let stranger = App::register(&server, "Another").await;
        assert_eq!(stranger.page(&server, &[]).await.status, 200);
        assert_eq!(documented.submit(&server, BOB, &[]).await.status, 403);
    }
    assert_eq!(server.rows("key_values").await, 1);
    Tokens::of(app.refresh(&server, &tokens.refresh, &[]).await);
    app.sign_in(&server).await;
}

#[tokio::test]
async fn a_registration_is_made_public_and_a_bad_one_is_refused_with_its_cause() {
    let (server, _) = start().await;
    let asked =
        json!({ "redirect_uris": [BACK], "token_endpoint_auth_method": "client_secret_post" });
    let answer = register(&server, &asked).await;
    assert_eq!(answer.json["token_endpoint_auth_method"], "none");
    assert!(answer.json["client_secret"].is_null());
    assert_eq!(answer.headers["access-control-allow-origin"], "*");
    for (metadata, error) in [
        (json!({}), "invalid_client_metadata"),
        (json!({ "redirect_uris": [] }), "invalid_redirect_uri"),
        (
            json!({ "redirect_uris": vec![BACK; 200] }),
            "invalid_client_metadata",
        ),
        (
            json!({ "redirect_uris": vec![BACK; 2000] }),
            "invalid_request",
        ),
    ] {
        assert_refused(&register(&server, &metadata).await, error);
    }
}

#[tokio::test]
async fn the_last_good_copy_of_a_document_serves_while_its_host_fails_even_after_a_restart() {
    let (mut server, host) = (Server::start(&config()).await, Receiver::start().await);
    let app = publish(&host, "First name", BACK);
    let page = app.page(&server, &[]).await.text;
    assert!(
        page.contains("First name") && page.contains(host.origin.trim_start_matches("https://"))
    );
    host.on_request(|_| Reply::status(403));
    let tokens = app.sign_in(&server).await;

    publish(&host, "Second name", BACK);
    assert!(app.page(&server, &[]).await.text.contains("Second name"));
    host.on_request(|_| Reply::new("<html>Are you human?"));
    server.crash_and_restart().await;
    assert!(app.page(&server, &[]).await.text.contains("Second name"));
    app.sign_in(&server).await;
    Tokens::of(app.refresh(&server, &tokens.refresh, &[]).await);

    publish(&host, "Second name", "https://app.example/moved");
    assert_eq!(app.page(&server, &[]).await.status, 400);
}

#[tokio::test]
async fn a_document_that_is_withdrawn_or_names_another_client_signs_nobody_in() {
    let (server, host) = (Server::start(&config()).await, Receiver::start().await);
    let with_secret =
        json!({ "client_id": host.url, "redirect_uris": [BACK], "client_secret": "x" });
    for is_gone in [true, false] {
        let (app, with_secret) = (publish(&host, "An app", BACK), with_secret.clone());
        app.sign_in(&server).await;
        host.on_request(move |_| {
            if is_gone {
                Reply::status(410)
            } else {
                Reply::json(with_secret.clone())
            }
        });
        assert_eq!(app.page(&server, &[]).await.status, 400);
        host.on_request(|_| Reply::status(503));
        assert_eq!(app.page(&server, &[]).await.status, 400);
    }
    let other = json!({ "client_id": "https://app.example/client.json", "redirect_uris": [BACK] });
    host.on_request(move |_| Reply::json(other.clone()));
    let app = App {
        id: host.url.clone(),
    };
    assert_eq!(app.page(&server, &[]).await.status, 400);
}

#[tokio::test]
async fn a_document_is_cached_and_a_native_client_may_come_back_on_any_port() {
    let (server, host) = (Server::start(&config()).await, Receiver::start().await);
    let document = json!({ "client_id": host.url, "redirect_uris": ["http://localhost/callback"] });
    host.on_request(move |_| Reply::json(document.clone()));
    let (app, back) = (
        App {
            id: host.url.clone(),
        },
        [("redirect_uri", "http://localhost:50123/callback")],
    );
    assert!(
        app.page(&server, &back)
            .await
            .text
            .contains("a program on this device")
    );
    let answer = app.submit(&server, ALICE, &back).await;
    let location = answer.headers["location"].to_str().unwrap();
    assert!(location.starts_with("http://localhost:50123/callback?"));
    Tokens::of(app.redeem(&server, &query(location)["code"], &back).await);
    assert_eq!(host.requests().len(), 1);
}

#[tokio::test]
async fn a_document_is_fetched_under_the_rules_for_callbacks() {
    let (host, plain) = (Receiver::start().await, Receiver::plain().await);
    let guarded = Server::start(&format!("{}delivery.allowed_networks = []", config())).await;
    let page = publish(&host, "Private", BACK).page(&guarded, &[]).await;
    assert!(
        page.status == 400 && !page.text.contains("127.0.0.1"),
        "{page:?}"
    );
    let refusals = json!(guarded.items("refusals").await).to_string();
    assert!(refusals.contains("is not public"), "{refusals}");

    let server = Server::start(&config()).await;
    assert_eq!(
        publish(&plain, "Plain", BACK)
            .page(&server, &[])
            .await
            .status,
        400
    );
    assert_eq!((host.connections(), plain.connections()), (0, 0));

    let (app, elsewhere) = (
        App {
            id: host.url.clone(),
        },
        format!("{}/other", host.origin),
    );
    host.on_request(move |_| Reply::status(302).header("location", &elsewhere));
    assert_eq!(app.page(&server, &[]).await.status, 400);
    assert_eq!(host.requests().len(), 1);
    let large = json!({ "client_id": app.id, "redirect_uris": vec![BACK; 1000] });
    host.on_request(move |_| Reply::json(large.clone()));
    assert_eq!(app.page(&server, &[]).await.status, 400);
}
