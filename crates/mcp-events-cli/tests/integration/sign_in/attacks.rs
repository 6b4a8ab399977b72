//! The attacks of RFC 9700 that apply to an authorization server, by section. The rules for redirect URIs (4.1) have
//! more cases in the unit tests.

use serde_json::json;

use super::*;
use crate::support::ADMIN;

/// 4.1 and 4.11: nobody is sent, or offered a link, to an address that the client has not listed.
#[tokio::test]
async fn an_unlisted_redirect_uri_or_an_unknown_client_leads_nowhere() {
    let (server, app) = start().await;
    for change in [
        ("redirect_uri", "https://other.example/back"),
        ("redirect_uri", "https://app.example/back/../other"),
        ("client_id", "unknown"),
        ("client_id", ""),
    ] {
        for answer in [
            app.page(&server, &[change]).await,
            app.submit(&server, ALICE, &[change]).await,
        ] {
            assert_eq!(answer.status, 400, "{change:?}");
            assert!(!answer.headers.contains_key("location") && link_back(&answer).is_none());
        }
    }
    let twice = format!(
        "{}&redirect_uri=https://other.example/",
        app.url(&server, &[])
    );
    assert_eq!(Answer::of(http().get(twice)).await.status, 400);
}

/// 2.1.2 (no implicit grant), 4.4 (`iss` in errors too), 4.8 (PKCE downgrade), 4.10.2 (audience) and 4.11.2 (an error
/// does not redirect by itself).
#[tokio::test]
async fn a_request_that_weakens_the_flow_gets_no_code_even_with_the_right_token() {
    let (server, app) = start().await;
    for (change, error) in [
        (("response_type", "token"), "unsupported_response_type"),
        (("response_type", "code token"), "unsupported_response_type"),
        (("code_challenge", ""), "invalid_request"),
        (("code_challenge", "short"), "invalid_request"),
        (("code_challenge_method", ""), "invalid_request"),
        (("code_challenge_method", "plain"), "invalid_request"),
        (("resource", "https://other.example/mcp"), "invalid_target"),
    ] {
        let answer = app.submit(&server, ALICE, &[change]).await;
        assert!(answer.status == 400 && !answer.headers.contains_key("location"));
        let back = link_back(&answer).unwrap();
        assert_eq!(
            [&back["error"], &back["iss"], &back["state"]],
            [error, ISSUER, "a b&c"]
        );
    }
    assert_eq!(server.rows("key_values").await, 0);
}

/// 4.5 (code injection), 4.8 (PKCE downgrade) and 2.4 (no password grant).
#[tokio::test]
async fn a_stolen_code_is_of_no_use_and_trying_it_does_not_spoil_it() {
    let (server, app) = start().await;
    let (code, other) = (
        app.code(&server).await,
        App::register(&server, "An app").await,
    );
    for (change, error) in [
        (("code_verifier", ""), "invalid_request"),
        (("code_verifier", CHALLENGE), "invalid_grant"),
        (("client_id", other.id.as_str()), "invalid_grant"),
        (
            ("redirect_uri", "https://app.example/other"),
            "invalid_grant",
        ),
        (("resource", "https://other.example/mcp"), "invalid_target"),
        (("grant_type", "password"), "unsupported_grant_type"),
        (
            ("grant_type", "client_credentials"),
            "unsupported_grant_type",
        ),
        (("client_assertion", "a.b.c"), "invalid_client"),
        (("client_secret", "secret"), "invalid_client"),
    ] {
        assert_refused(&app.redeem(&server, &code, &[change]).await, error);
    }
    assert_refused(&app.refresh(&server, &code, &[]).await, "invalid_grant");
    assert_eq!(status_of(&server, &code).await, 401);
    Tokens::of(app.redeem(&server, &code, &[]).await);
}

/// 4.2.4 and 4.3.1: a code that has leaked into a log or a history.
#[tokio::test]
async fn a_code_works_once_and_its_replay_revokes_what_it_gave() {
    let (server, app) = start().await;
    let (bystander, code) = (app.sign_in(&server).await, app.code(&server).await);
    let (one, other) = tokio::join!(
        app.redeem(&server, &code, &[]),
        app.redeem(&server, &code, &[])
    );
    let (won, lost) = if one.status == 200 {
        (one, other)
    } else {
        (other, one)
    };
    assert_refused(&lost, "invalid_grant");
    let tokens = Tokens::of(won);
    assert_eq!(status_of(&server, &tokens.access).await, 401);
    assert_refused(
        &app.refresh(&server, &tokens.refresh, &[]).await,
        "invalid_grant",
    );
    assert_eq!(status_of(&server, &bystander.access).await, 200);
}

/// 4.14
#[tokio::test]
async fn a_refresh_token_rotates_and_the_replay_of_an_old_one_revokes_the_sign_in() {
    let (server, app) = start().await;
    let first = app.sign_in(&server).await;
    let other = App::register(&server, "An app").await;
    assert_refused(
        &other.refresh(&server, &first.refresh, &[]).await,
        "invalid_grant",
    );
    assert_refused(
        &app.refresh(&server, &first.access, &[]).await,
        "invalid_grant",
    );
    assert_eq!(status_of(&server, &first.refresh).await, 401);

    let second = Tokens::of(app.refresh(&server, &first.refresh, &[]).await);
    assert_ne!(second.refresh, first.refresh);
    let third = Tokens::of(app.refresh(&server, &second.refresh, &[]).await);
    assert_refused(
        &app.refresh(&server, &first.refresh, &[]).await,
        "invalid_grant",
    );
    assert_eq!(status_of(&server, &third.access).await, 401);
    assert_refused(
        &app.refresh(&server, &third.refresh, &[]).await,
        "invalid_grant",
    );
    server.logged("may have been stolen").await;
    assert!(!server.log().contains("eyJ"), "a JWT is in the log");
}

/// 2.3, 4.3.2, 4.9 and 4.10.2: where an access token can be used, and who gets to see it.
#[tokio::test]
async fn an_access_token_works_only_in_a_header_at_this_servers_mcp_endpoint() {
    let upstream = crate::support::Receiver::plain().await;
    let gateway = format!(
        "{}upstream = '{}'\nforward_authorization = true",
        config(),
        upstream.url
    );
    let mut server = Server::start(&gateway).await;
    let tokens = App::register(&server, "An app")
        .await
        .sign_in(&server)
        .await;
    let access = &tokens.access;
    server.client(access).call("prompts/list", json!({})).await;
    let passed_on = &upstream.requests()[0];
    assert_eq!(passed_on.header("authorization"), "");

    for path in [
        format!("/mcp?access_token={access}"),
        format!("/mcp/{access}"),
    ] {
        let answer = Answer::of(http().post(format!("{}{path}", server.url))).await;
        assert_eq!(answer.status, 401);
    }
    assert_eq!(server.admin("/v1/events", access, "{}").await.status, 401);
    assert_eq!(
        server.traces(&[access, &tokens.refresh, BACK]).await,
        [""; 0]
    );

    server.configure("public_url = 'https://other.example'");
    server.crash_and_restart().await;
    assert_eq!(status_of(&server, access).await, 401);
}

/// 4.7 (CSRF), and the tokens that are no accounts.
#[tokio::test]
async fn only_a_token_with_sign_in_that_is_sent_from_our_own_page_signs_in() {
    let (server, app) = start().await;
    let access = app.sign_in(&server).await.access;
    for token in [BOB, ADMIN, &access, "", "wrong-token-0123456789"] {
        let answer = app.submit(&server, token, &[]).await;
        assert!(answer.status == 403 && answer.text.contains("cannot sign in"));
        assert!(token.is_empty() || !answer.text.contains(token));
    }
    assert_eq!(app.page(&server, &[("token", ALICE)]).await.status, 200);
    for (origin, status) in [("https://other.example", 400), ("null", 400), (ISSUER, 303)] {
        let form = http().post(app.url(&server, &[])).form(&[("token", ALICE)]);
        assert_eq!(
            Answer::of(form.header("origin", origin)).await.status,
            status
        );
    }
    let refusals = json!(server.items("refusals?kind=sign_in").await).to_string();
    assert!(refusals.contains("sign_in = true") && !refusals.contains("0123456789"));
}

/// 2.6 (no CORS at the authorization endpoint), 4.2 (referrers), 4.12 (no 307), 4.13 (forwarded headers) and 4.16
/// (clickjacking).
#[tokio::test]
async fn the_page_cannot_be_framed_read_or_made_to_pass_the_token_on() {
    let (server, app) = start().await;
    let page = http()
        .get(app.url(&server, &[]))
        .header("origin", "https://other.example");
    for answer in [
        Answer::of(page).await,
        app.page(&server, &[("client_id", "")]).await,
    ] {
        let policy = answer.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.contains("frame-ancestors 'none'") && policy.contains("default-src 'none'"));
        assert_eq!(answer.headers["x-frame-options"], "DENY");
        assert_eq!(answer.headers["referrer-policy"], "same-origin");
        assert_eq!(answer.headers["cache-control"], "no-store");
        assert!(!answer.headers.contains_key("access-control-allow-origin"));
    }
    assert_eq!(app.submit(&server, ALICE, &[]).await.status, 303);

    let metadata = format!("{}/.well-known/oauth-authorization-server", server.url);
    let forged = http().get(metadata).header("host", "other.example");
    let answer = Answer::of(forged.header("x-forwarded-host", "other.example")).await;
    assert!(answer.json["issuer"] == ISSUER && !answer.text.contains("other.example"));
}

/// 4.15: a client cannot pass for a person, or for anything but text.
#[tokio::test]
async fn a_client_chooses_neither_its_id_nor_the_pages_markup() {
    let (server, _) = start().await;
    let name = "<script>x</script>\"\u{202e}'";
    let asked = json!({ "client_id": "alice", "client_name": name, "redirect_uris": [BACK] });
    let id = register(&server, &asked).await.json["client_id"].take();
    assert_ne!(id, "alice");
    let app = App {
        id: id.as_str().unwrap().into(),
    };
    let page = app.page(&server, &[("state", "\"><script>")]).await.text;
    assert!(page.contains("&lt;script&gt;x") && page.contains("nobody has checked it"));
    assert!(!page.contains("<script") && !page.contains('\u{202e}'));
}
