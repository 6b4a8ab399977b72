//! What a sign-in outlives, and what ends it.

use serde_json::json;

use super::*;
use crate::support::{Database, Receiver, SECRET};

#[tokio::test]
async fn a_sign_in_outlives_lost_replies_crashes_and_a_new_secret_key() {
    let key = SECRET.trim_start_matches("whsec_");
    let mut server = Server::start(&format!("{}secret_key = '{key}'", config())).await;
    let app = App::register(&server, "An app").await;
    let code = app.code(&server).await;
    server.crash_and_restart().await;
    let first = Tokens::of(app.redeem(&server, &code, &[]).await);
    let _lost = Tokens::of(app.refresh(&server, &first.refresh, &[]).await);

    let new_key = format!("{}=", "A".repeat(43));
    server.configure(&format!(
        "secret_key = '{new_key}'\nprevious_secret_key = '{key}'"
    ));
    server.crash_and_restart().await;
    server.logged("has moved to the new secret_key").await;
    server.stop().await;
    server.sql("DELETE FROM keyrings").await;
    server.config.remove("previous_secret_key");
    server.configure("");
    server.launch().await;

    assert_eq!(status_of(&server, &first.access).await, 200);
    let second = Tokens::of(app.refresh(&server, &first.refresh, &[]).await);
    let third = Tokens::of(app.refresh(&server, &second.refresh, &[]).await);
    assert_eq!(status_of(&server, &third.access).await, 200);
}

#[tokio::test]
async fn removing_the_token_or_its_sign_in_ends_its_clients_for_good() {
    let without_sign_in = config().replace(", sign_in = true", "");
    let without_token = config().replace(ALICE, "another-token-0123456789");
    for (change, is_by_restart) in [
        (&without_sign_in, false),
        (&without_token, false),
        (&without_token, true),
    ] {
        let ((mut server, app), receiver) = (start().await, Receiver::start().await);
        let (tokens, code) = (app.sign_in(&server).await, app.code(&server).await);
        let client = server.client(&tokens.access);
        client.subscribe(&receiver, json!({})).await.result();
        server.reload("").await;
        server.until_states(&["healthy"]).await;

        if is_by_restart {
            server.configure(change);
            server.crash_and_restart().await;
        } else {
            server.reload(change).await;
        }
        assert_eq!(status_of(&server, &tokens.access).await, 401);
        server.until_states(&[]).await;

        server.reload(&config()).await;
        assert_eq!(status_of(&server, &tokens.access).await, 401);
        assert_refused(
            &app.refresh(&server, &tokens.refresh, &[]).await,
            "invalid_grant",
        );
        assert_refused(&app.redeem(&server, &code, &[]).await, "invalid_grant");
    }
}

#[tokio::test]
async fn a_signed_in_clients_subscription_lasts_a_day_at_the_most() {
    let ((server, app), receiver) = (start().await, Receiver::start().await);
    let client = server.client(&app.sign_in(&server).await.access);
    let month = json!({ "ttlMs": 30 * 24 * 3_600_000_u64 });
    let granted = client.subscribe(&receiver, month).await.result();
    let until: jiff::Timestamp = granted["refreshBefore"].as_str().unwrap().parse().unwrap();
    assert_eq!(until.duration_since(jiff::Timestamp::now()).as_hours(), 23);
}

#[tokio::test]
async fn the_hundred_and_first_sign_in_ends_the_one_that_has_been_idle_longest() {
    let (server, app) = start().await;
    let oldest = app.sign_in(&server).await;
    crate::support::outlast(1000).await;
    for _ in 0..99 {
        app.sign_in(&server).await;
    }
    assert_eq!(status_of(&server, &oldest.access).await, 200);
    app.sign_in(&server).await;
    assert_eq!(status_of(&server, &oldest.access).await, 401);
    assert_eq!(server.rows("key_values").await, 100);
}

#[tokio::test]
async fn a_store_that_fails_gives_503_and_signs_nobody_out() {
    let (server, app) = start().await;
    let tokens = app.sign_in(&server).await;
    server.sql("ALTER TABLE key_values RENAME TO away").await;
    assert_eq!(status_of(&server, &tokens.access).await, 503);
    assert_eq!(app.refresh(&server, &tokens.refresh, &[]).await.status, 503);
    server.sql("ALTER TABLE away RENAME TO key_values").await;
    Tokens::of(app.refresh(&server, &tokens.refresh, &[]).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_step_may_go_to_another_node_and_two_refreshes_at_once_both_work() {
    let (database, config) = (Some(Database::required()), config());
    let one = Server::start_on(database.clone(), &config).await;
    let other = Server::start_on(database, &config).await;
    let app = App::register(&one, "An app").await;
    let mut tokens = Tokens::of(app.redeem(&one, &app.code(&other).await, &[]).await);
    let first = tokens.refresh.clone();
    for round in 0..10 {
        let refresh = |node| app.refresh(node, &tokens.refresh, &[]);
        let both: [Answer; 2] = tokio::join!(refresh(&one), refresh(&other)).into();
        tokens = both.map(Tokens::of).into_iter().nth(round % 2).unwrap();
    }
    assert_eq!(status_of(&other, &tokens.access).await, 200);
    assert_refused(&app.refresh(&one, &first, &[]).await, "invalid_grant");
    assert_eq!(status_of(&other, &tokens.access).await, 401);
}
