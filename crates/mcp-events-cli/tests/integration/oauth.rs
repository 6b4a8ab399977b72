//! The OAuth resource server, against a mock issuer.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use crate::support::{BOB, Receiver, Reply, Server};

const RESOURCE: &str = "https://events.example/mcp";

/// Signs JWTs by hand, so that the library that checks them is not also the one that makes them.
pub(crate) struct Key(&'static str, EcdsaKeyPair);

impl Key {
    pub(crate) fn new(id: &'static str) -> Self {
        Self(
            id,
            EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap(),
        )
    }

    fn jwk(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({ "kty": "EC", "crv": "P-256", "kid": self.0, "x": BASE64.encode(x), "y": BASE64.encode(y) })
    }

    pub(crate) fn sign(&self, claims: &Value) -> String {
        let signed = unsigned(&json!({ "alg": "ES256", "kid": self.0 }), claims);
        let signature = self
            .1
            .sign(&aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes())
            .unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

fn unsigned(header: &Value, claims: &Value) -> String {
    format!(
        "{}.{}",
        BASE64.encode(header.to_string()),
        BASE64.encode(claims.to_string())
    )
}

pub(crate) fn claims(issuer: &Receiver) -> Value {
    json!({ "iss": issuer.origin, "aud": RESOURCE, "sub": "carol", "exp": jiff::Timestamp::now().as_second() + 600, "scope": "mcp tasks:read" })
}

fn publish_keys(issuer: &Receiver, keys: &[&Key]) {
    let shared_secret = json!({ "kty": "oct", "kid": "shared", "k": BASE64.encode([7; 32]) });
    let keys: Value = keys
        .iter()
        .map(|key| key.jwk())
        .chain([shared_secret, json!({ "kty": "unknown" })])
        .collect();
    let origin = issuer.origin.clone();
    issuer.on_request(move |request| match request.target.as_str() {
        "/.well-known/openid-configuration" => {
            Reply::json(json!({ "issuer": origin, "jwks_uri": format!("{origin}/keys") }))
        }
        "/keys" => Reply::json(json!({ "keys": keys })),
        _ => Reply::status(404),
    });
}

pub(crate) async fn with_issuer(key: &Key, changes: &str) -> (Server, Receiver) {
    let issuer = Receiver::plain().await;
    publish_keys(&issuer, &[key]);
    let mut server = Server::prepare(&format!(
        "public_url = 'https://events.example'\nauth.oauth = {{ issuer = '{}', allow = 'everyone' }}",
        issuer.origin
    ));
    server.configure(&changes.replace("{issuer}", &issuer.origin));
    server.launch().await;
    (server, issuer)
}

async fn status(server: &Server, token: &str) -> u16 {
    server
        .client(token)
        .call("events/list", json!({}))
        .await
        .status
}

/// The good claims, each time with one fault.
fn faulty(good: &Value) -> Vec<Value> {
    let now = jiff::Timestamp::now().as_second();
    let wrong = [
        ("iss", json!("https://other.example")),
        ("aud", json!(["other"])),
        ("exp", json!(now - 30)),
        ("nbf", json!(now + 600)),
        ("token_use", json!("refresh_token")),
        ("typ", json!("ID")),
        ("at_hash", json!("x")),
    ];
    let missing = ["iss", "aud", "exp", "sub"].map(|claim| (claim, Value::Null));
    let change = |(claim, value): (&str, Value)| {
        let mut claims = good.clone();
        claims[claim] = value;
        claims
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        claims
    };
    wrong.into_iter().chain(missing).map(change).collect()
}

#[tokio::test]
async fn only_a_token_that_the_issuer_signed_for_this_server_is_accepted() {
    let key = Key::new("k1");
    let (server, issuer) = with_issuer(&key, "").await;
    let good = claims(&issuer);
    assert_eq!(status(&server, &key.sign(&good)).await, 200);
    let symmetric = unsigned(&json!({ "alg": "HS256", "kid": "shared" }), &good);
    let tag = aws_lc_rs::hmac::sign(
        &aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, &[7; 32]),
        symmetric.as_bytes(),
    );
    let forged = [
        Key::new("k1").sign(&good),
        unsigned(&json!({ "alg": "none" }), &good) + ".",
        format!("{symmetric}.{}", BASE64.encode(tag)),
    ];
    for token in faulty(&good)
        .iter()
        .map(|claims| key.sign(claims))
        .chain(forged)
    {
        assert_eq!(status(&server, &token).await, 401, "{token}");
        assert!(!server.log().contains(&token));
    }
}

#[tokio::test]
async fn a_rotated_key_is_fetched_and_unknown_keys_do_not_flood_the_issuer() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let (server, issuer) = with_issuer(&old, "auth.oauth.jwks_url = '{issuer}/keys'").await;
    assert_eq!(status(&server, &old.sign(&claims(&issuer))).await, 200);
    publish_keys(&issuer, &[&new]);
    assert_eq!(status(&server, &new.sign(&claims(&issuer))).await, 200);
    for _ in 0..20 {
        assert_eq!(status(&server, &old.sign(&claims(&issuer))).await, 401);
    }
    assert!(
        issuer.requests().len() <= 4,
        "{} fetches",
        issuer.requests().len()
    );
}

#[tokio::test]
async fn an_issuer_that_is_down_gives_503_unless_the_key_is_known() {
    let key = Key::new("k1");
    let (mut server, issuer) = with_issuer(&key, "").await;
    let token = key.sign(&claims(&issuer));
    assert_eq!(status(&server, &token).await, 200);
    issuer.on_request(|_| Reply::status(500));
    assert_eq!(
        (
            status(&server, &token).await,
            status(&server, &Key::new("k2").sign(&claims(&issuer))).await
        ),
        (200, 503)
    );
    assert_eq!(server.metric("issuer_up").await, 0.0);
    assert_eq!(
        server.metric(r#"sign_ins_total{result="outage"}"#).await,
        1.0
    );
    server.crash_and_restart().await;
    assert_eq!(status(&server, &token).await, 503);
}

#[tokio::test]
async fn the_metadata_the_challenges_and_the_tools_all_name_the_scopes() {
    let key = Key::new("k1");
    let (server, issuer) = with_issuer(&key, "auth.oauth.required_scopes = ['mcp']").await;
    let scopes = json!(["mcp", "tasks:read"]);
    let metadata = server
        .get(format!(
            "{}/.well-known/oauth-protected-resource/mcp",
            server.url
        ))
        .await
        .json;
    assert_eq!(
        [
            &metadata["resource"],
            &metadata["authorization_servers"],
            &metadata["scopes_supported"]
        ],
        [&json!(RESOURCE), &json!([issuer.origin]), &scopes]
    );
    let mut unscoped = claims(&issuer);
    unscoped["scope"] = "tasks:read".into();
    for (token, status, error) in [
        ("junk".to_owned(), 401, "invalid_token"),
        (key.sign(&unscoped), 403, "insufficient_scope"),
    ] {
        let answer = server.client(&token).call("tools/list", json!({})).await;
        let challenge = format!(
            r#"Bearer resource_metadata="https://events.example/.well-known/oauth-protected-resource/mcp", error="{error}", scope="mcp tasks:read""#
        );
        assert_eq!(
            (
                answer.status,
                answer.headers["www-authenticate"].to_str().unwrap()
            ),
            (status, challenge.as_str())
        );
    }
    let tools = server
        .client(&key.sign(&claims(&issuer)))
        .call("tools/list", json!({}))
        .await
        .result();
    assert_eq!(
        tools["tools"][0]["securitySchemes"],
        json!([{ "type": "oauth2", "scopes": scopes }])
    );
}

#[tokio::test]
async fn an_opaque_token_is_introspected_and_its_subscription_outlives_it_but_not_the_issuer() {
    let changes = "auth.oauth = { introspection_url = '{issuer}/introspect', client_id = 'events', client_secret = 'a:b' }";
    let ((mut server, issuer), receiver) = (
        with_issuer(&Key::new("unused"), changes).await,
        Receiver::start().await,
    );
    let answer = |claims: Value| issuer.on_request(move |_| Reply::json(claims.clone()));
    let mut good = claims(&issuer);
    good["active"] = true.into();
    answer(good.clone());
    server
        .client("opaque")
        .sep()
        .subscribe(&receiver, json!({ "name": "task.created" }))
        .await
        .result();
    let asked = &issuer.requests()[0];
    assert!(
        asked.header("authorization") == "Basic ZXZlbnRzOmElM0Fi"
            && asked.text.starts_with("token=opaque"),
        "{asked:?}"
    );
    for claims in faulty(&good)
        .into_iter()
        .filter(|claims| claims.get("iss").is_some() && claims.get("exp").is_some())
        .chain([json!({ "active": false })])
    {
        answer(claims);
        assert_eq!(status(&server, "opaque").await, 401);
    }
    issuer.on_request(|_| Reply::status(401));
    assert_eq!(status(&server, "opaque").await, 503);

    server.crash_and_restart().await;
    server
        .publish(json!({ "name": "task.created", "eventId": "e1", "data": {} }))
        .await;
    receiver.event("e1").await;
    server.configure("auth.oauth.issuer = 'https://other.example'");
    server.crash_and_restart().await;
    assert_eq!(
        receiver.envelope("terminated").await.json["error"]["code"],
        -32024
    );
}

#[tokio::test]
async fn entras_scopes_are_asked_for_with_a_prefix_and_granted_without() {
    let key = Key::new("k1");
    let changes = "[auth.oauth]\nrequired_scopes = ['Events.Read']\nscope_prefix = 'https://events.example/mcp/'\n\
                   extra_scopes = ['offline_access']\nprincipal_claim = 'oid'";
    let ((server, issuer), receiver) = (with_issuer(&key, changes).await, Receiver::start().await);
    let metadata = server
        .get(format!(
            "{}/.well-known/oauth-protected-resource/mcp",
            server.url
        ))
        .await
        .json;
    let scopes = json!([
        format!("{RESOURCE}/Events.Read"),
        format!("{RESOURCE}/tasks:read"),
        "offline_access"
    ]);
    assert_eq!(metadata["scopes_supported"], scopes);

    let mut claims = claims(&issuer);
    claims.as_object_mut().unwrap().remove("scope");
    claims["scp"] = "Events.Read".into();
    assert_eq!(status(&server, &key.sign(&claims)).await, 401);
    server.logged("it has no oid").await;
    claims["oid"] = "object-1".into();
    server
        .client(&key.sign(&claims))
        .subscribe(&receiver, json!({}))
        .await
        .result();
    assert_eq!(
        server.items("subscriptions").await[0]["principal"],
        "object-1"
    );
}

#[tokio::test]
async fn an_introspection_answer_needs_no_iss_or_exp_but_needs_aud_unless_the_risk_is_taken() {
    for (is_taken, without_audience) in [(false, 401), (true, 200)] {
        let changes = format!(
            "[auth.oauth]\nintrospection_url = '{{issuer}}/introspect'\nclient_id = 'a'\nclient_secret = 'b'\n\
             dangerously_accept_tokens_for_other_apps = {is_taken}"
        );
        let (server, issuer) = with_issuer(&Key::new("unused"), &changes).await;
        for (audience, expected) in [
            (json!(RESOURCE), 200),
            (json!("other"), 401),
            (Value::Null, without_audience),
        ] {
            issuer.on_request(move |_| {
                Reply::json(json!({ "active": true, "sub": "carol", "aud": audience }))
            });
            assert_eq!(status(&server, "opaque").await, expected);
        }
    }
}

#[tokio::test]
async fn only_those_who_are_allowed_sign_in_and_taking_one_out_pauses_their_subscriptions() {
    let (key, receiver) = (Key::new("k1"), Receiver::start().await);
    let allow = "auth.oauth.allow = { email = ['Ada@example.com'], groups = ['staff'], id = [7] }";
    let (mut server, issuer) = with_issuer(&key, allow).await;
    let token = |more: Value| {
        let mut claims = claims(&issuer);
        claims
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        key.sign(&claims)
    };
    for (more, expected) in [
        (json!({ "email": "ada@EXAMPLE.com" }), 200),
        (json!({ "groups": ["guests", "staff"] }), 200),
        (json!({ "id": "7" }), 200),
        (json!({}), 403),
        (json!({ "email": "eve@example.com", "name": "staff" }), 403),
        (
            json!({ "email": "ada@example.com", "email_verified": false }),
            403,
        ),
        (
            json!({ "email": "ada@example.com", "email_verified": "false" }),
            403,
        ),
        (
            json!({ "email": "ada@example.com", "xms_edov": false }),
            403,
        ),
        (json!({ "email": "ada@example.com", "xms_edov": "0" }), 403),
        (json!({ "email": "ada@example.com", "xms_edov": true }), 200),
    ] {
        assert_eq!(
            status(&server, &token(more.clone())).await,
            expected,
            "{more}"
        );
    }

    let (ada, staff) = (
        token(json!({ "sub": "ada", "email": "ada@example.com" })),
        token(json!({ "sub": "sam", "groups": "staff" })),
    );
    for token in [&ada, &staff] {
        server
            .client(token)
            .subscribe(&receiver, json!({}))
            .await
            .result();
    }
    assert_eq!(server.traces(&["example.com"]).await, [""; 0]);
    server.reload("auth.oauth.allow.groups = []").await;
    server.until_states(&["paused", "healthy"]).await;
    assert_eq!(
        (status(&server, &ada).await, status(&server, &staff).await),
        (200, 403)
    );
}

#[tokio::test]
async fn a_caller_is_granted_a_day_at_most_and_its_streams_close_when_its_token_expires() {
    let (key, receiver) = (Key::new("k1"), Receiver::start().await);
    let (server, issuer) = with_issuer(&key, "delivery.max_ttl = 'never'").await;
    let hours_granted = async |token: &str, ttl: Value| {
        let granted = server
            .client(token)
            .subscribe(&receiver, json!({ "ttlMs": ttl }))
            .await
            .result();
        let until: jiff::Timestamp = granted["refreshBefore"].as_str().unwrap().parse().unwrap();
        (until.duration_since(jiff::Timestamp::now()).as_mins() + 1) / 60
    };
    let (token, month) = (key.sign(&claims(&issuer)), json!(30 * 86_400_000_u64));
    assert_eq!(hours_granted(&token, month.clone()).await, 24);
    assert_eq!(hours_granted(&token, Value::Null).await, 24);
    assert_eq!(hours_granted(&token, json!(7_200_000)).await, 2);
    assert_eq!(hours_granted(BOB, month).await, 720);

    let mut expiring = claims(&issuer);
    expiring["exp"] = (jiff::Timestamp::now().as_second() + 3).into();
    let client = server.client(&key.sign(&expiring)).sep();
    let mut events = client.stream(json!({ "heartbeatMs": 300_000 })).await;
    let notifications = json!({ "notifications": { "eventsListChanged": true } });
    let mut listen = client.open("subscriptions/listen", notifications).await;
    events.expect("active").await;
    listen.next().await.unwrap();
    for stream in [&mut events, &mut listen] {
        // An empty result, after which a client opens another stream.
        assert!(stream.next().await.unwrap()["result"].is_object());
        assert!(jiff::Timestamp::now().as_second() >= expiring["exp"].as_i64().unwrap());
        assert_eq!(stream.next().await, None);
    }
}

#[tokio::test]
async fn a_grant_from_before_allow_was_required_is_honoured_and_one_made_for_everyone_is_not() {
    let (key, receiver) = (Key::new("k1"), Receiver::start().await);
    let (mut server, issuer) = with_issuer(&key, "auth.oauth.max_ttl = '30d'").await;
    for principal in ["earlier", "later"] {
        let mut claims = claims(&issuer);
        claims["sub"] = principal.into();
        let month = json!({ "ttlMs": 30 * 86_400_000_u64 });
        server
            .client(&key.sign(&claims))
            .subscribe(&receiver, month)
            .await
            .result();
    }
    let expiry = server.items("subscriptions?principal=earlier").await[0]["expiresAt"].clone();
    server.stop().await;
    // The label as it was stored when a config could leave `allow` out.
    let unmark = "UPDATE subscriptions SET credential = replace(credential, ' everyone', '') WHERE principal = 'earlier'";
    server.sql(unmark).await;
    server.configure("auth.oauth = { max_ttl = '24h', allow.groups = ['staff'] }");
    server.launch().await;
    let mut live = server.items("subscriptions").await;
    live.retain(|it| it["state"] != "paused");
    assert!(
        live.len() == 1 && live[0]["principal"] == "earlier" && live[0]["expiresAt"] == expiry,
        "{live:?}"
    );

    // Where the principal alone decides, it is known to be left out.
    server.config["auth"]["oauth"]["allow"] = "everyone".into();
    server.reload("auth.oauth.allow.sub = ['another']").await;
    server.until_states(&["paused"; 2]).await;
}
