//! The server's own sign-in. The official clients go through it in a real browser in the interop suites.

mod attacks;
mod clients;
mod lifetime;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use url::Url;

use crate::support::{ALICE, Answer, BOB, Server};

const ISSUER: &str = "https://events.example";
const RESOURCE: &str = "https://events.example/mcp";
const BACK: &str = "https://app.example/back";
/// The example of RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

/// Alice can sign in, and Bob cannot.
fn config() -> String {
    format!(
        "public_url = '{ISSUER}'
         auth.tokens = [
             {{ token = '{ALICE}', principal = 'alice', scopes = ['tasks:read'], sign_in = true }},
             {{ token = '{BOB}', principal = 'bob' }},
         ]\n"
    )
}

async fn start() -> (Server, App) {
    let server = Server::start(&config()).await;
    let app = App::register(&server, "An app").await;
    (server, app)
}

/// An HTTP client that follows no redirect, since the clients' addresses here do not exist.
fn http() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

async fn register(server: &Server, metadata: &Value) -> Answer {
    Answer::of(
        http()
            .post(format!("{}/oauth/register", server.url))
            .json(metadata),
    )
    .await
}

/// An OAuth client. Its methods take changes to the parameters of a good request, where an empty value removes one.
struct App {
    id: String,
}

type Changes<'a> = &'a [(&'a str, &'a str)];

impl App {
    async fn register(server: &Server, name: &str) -> Self {
        let answer = register(
            server,
            &json!({ "client_name": name, "redirect_uris": [BACK] }),
        )
        .await;
        assert_eq!(answer.status, 201, "{answer:?}");
        Self {
            id: answer.json["client_id"].as_str().unwrap().into(),
        }
    }

    fn url(&self, server: &Server, changes: Changes<'_>) -> Url {
        let good = [
            ("response_type", "code"),
            ("redirect_uri", BACK),
            ("state", "a b&c"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        let url = format!("{}/oauth/authorize", server.url);
        Url::parse_with_params(&url, self.parameters(&good, changes)).unwrap()
    }

    async fn page(&self, server: &Server, changes: Changes<'_>) -> Answer {
        Answer::of(http().get(self.url(server, changes))).await
    }

    async fn submit(&self, server: &Server, token: &str, changes: Changes<'_>) -> Answer {
        Answer::of(
            http()
                .post(self.url(server, changes))
                .form(&[("token", token)]),
        )
        .await
    }

    async fn code(&self, server: &Server) -> String {
        let answer = self.submit(server, ALICE, &[]).await;
        assert_eq!(answer.status, 303, "{answer:?}");
        query(answer.headers["location"].to_str().unwrap())["code"].clone()
    }

    async fn redeem(&self, server: &Server, code: &str, changes: Changes<'_>) -> Answer {
        let good = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", BACK),
        ];
        self.exchange(server, &good, changes).await
    }

    async fn refresh(&self, server: &Server, token: &str, changes: Changes<'_>) -> Answer {
        let good = [("grant_type", "refresh_token"), ("refresh_token", token)];
        self.exchange(server, &good, changes).await
    }

    async fn sign_in(&self, server: &Server) -> Tokens {
        Tokens::of(self.redeem(server, &self.code(server).await, &[]).await)
    }

    async fn exchange(&self, server: &Server, good: Changes<'_>, changes: Changes<'_>) -> Answer {
        let request = http().post(format!("{}/oauth/token", server.url));
        Answer::of(request.form(&self.parameters(good, changes))).await
    }

    fn parameters<'a>(
        &'a self,
        good: Changes<'a>,
        changes: Changes<'a>,
    ) -> BTreeMap<&'a str, &'a str> {
        let common = [("client_id", self.id.as_str()), ("resource", RESOURCE)];
        let mut all = BTreeMap::from_iter([&common, good, changes].concat());
        all.retain(|_, value| !value.is_empty());
        all
    }
}

struct Tokens {
    access: String,
    refresh: String,
}

impl Tokens {
    #[track_caller]
    fn of(answer: Answer) -> Self {
        assert_eq!(answer.status, 200, "{answer:?}");
        assert_eq!(answer.headers["cache-control"], "no-store");
        let text = |name: &str| answer.json[name].as_str().unwrap().to_owned();
        Self {
            access: text("access_token"),
            refresh: text("refresh_token"),
        }
    }
}

async fn status_of(server: &Server, token: &str) -> u16 {
    server
        .client(token)
        .call("events/list", json!({}))
        .await
        .status
}

#[track_caller]
fn assert_refused(answer: &Answer, error: &str) {
    assert_eq!(
        (answer.status, &answer.json["error"]),
        (400, &json!(error)),
        "{answer:?}"
    );
}

fn query(url: &str) -> BTreeMap<String, String> {
    Url::parse(url)
        .unwrap()
        .query_pairs()
        .into_owned()
        .collect()
}

/// Returns the parameters of the page's link back to the client, if it has one.
fn link_back(page: &Answer) -> Option<BTreeMap<String, String>> {
    let link = page.text.split_once(" href=\"")?.1.split('"').next()?;
    assert!(link.starts_with(BACK), "{link}");
    Some(query(&link.replace("&amp;", "&")))
}

#[tokio::test]
async fn a_client_finds_the_sign_in_from_a_401_and_gets_its_accounts_access() {
    let (server, app) = start().await;
    let refused = server.client("none").call("events/list", json!({})).await;
    let challenge = refused.headers["www-authenticate"].to_str().unwrap();
    let path = challenge
        .split('"')
        .nth(1)
        .unwrap()
        .strip_prefix(ISSUER)
        .unwrap();
    let resource = Answer::of(http().get(format!("{}{path}", server.url)))
        .await
        .json;
    assert_eq!(resource["resource"], RESOURCE);
    assert_eq!(resource["authorization_servers"], json!([ISSUER]));

    let metadata = format!("{}/.well-known/oauth-authorization-server", server.url);
    let metadata = Answer::of(http().get(metadata)).await.json;
    assert_eq!(metadata["issuer"], ISSUER);
    assert_eq!(metadata["token_endpoint"], format!("{ISSUER}/oauth/token"));
    assert_eq!(
        metadata["token_endpoint_auth_methods_supported"],
        json!(["none"])
    );
    assert_eq!(
        metadata["code_challenge_methods_supported"],
        json!(["S256"])
    );

    let page = app.page(&server, &[]).await;
    assert!(page.text.contains("An app") && page.text.contains("<b>app.example</b>"));
    assert_eq!(link_back(&page).unwrap()["error"], "access_denied");
    let answer = app.submit(&server, &format!(" {ALICE}\r\n"), &[]).await;
    let back = query(answer.headers["location"].to_str().unwrap());
    assert_eq!([&back["iss"], &back["state"]], [ISSUER, "a b&c"]);

    let answer = app.redeem(&server, &back["code"], &[]).await;
    assert_eq!(answer.json["scope"], "tasks:read");
    let client = server.client(&Tokens::of(answer).access);
    let listed = client.call("events/list", json!({})).await.result();
    assert!(listed.to_string().contains("task.created"));
    let tools = client.call("tools/list", json!({})).await.result();
    assert_eq!(tools["tools"][0]["securitySchemes"][0]["type"], "oauth2");
}

#[tokio::test]
async fn there_is_no_sign_in_until_a_token_has_it_and_none_beside_an_issuer() {
    let mut server = Server::start(&format!("public_url = '{ISSUER}'")).await;
    let metadata = json!({ "redirect_uris": [BACK] });
    assert_eq!(register(&server, &metadata).await.status, 404);
    server.reload(&config()).await;
    App::register(&server, "An app")
        .await
        .sign_in(&server)
        .await;

    server.configure("auth.oauth = { issuer = 'http://127.0.0.1:1', allow = 'everyone' }");
    let checked = server.run(&["serve", "--check"], b"").await;
    assert!(
        checked.stderr.contains("sign_in has no effect"),
        "{checked:?}"
    );
}

#[tokio::test]
async fn there_is_no_sign_in_over_plain_http_or_with_a_token_that_could_be_guessed() {
    let mut server = Server::start(&config().replace("https://", "http://")).await;
    server.logged("the sign-in is off").await;
    let metadata = json!({ "redirect_uris": [BACK] });
    assert_eq!(register(&server, &metadata).await.status, 404);
    server.configure(&config().replace(ALICE, "hunter2"));
    crate::sqlite::assert_refuses_to_start(&server, "16 characters or more").await;
}
