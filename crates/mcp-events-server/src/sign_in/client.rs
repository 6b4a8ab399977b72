//! What we know of a client: its name, and where it may send the user. Also dynamic registration (RFC 7591).
//!
//! A registered client's id is its metadata, encoded, so registering stores nothing. The id needs no signature, since
//! anyone may register anything.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::StatusCode;
use mcp_events_util::ids::random_token;
use mcp_events_util::web_url;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::parameters::read_body;
use super::{OAuthError, SignIn, now};

const ID_PREFIX: &str = "client_";
/// The id goes in the URL of our page, which proxies limit to about 8 KiB.
const MAX_ID: usize = 4096;
const MAX_NAME: usize = 80;
const MAX_REDIRECT_URI: usize = 2048;

/// A stored format, both in clients' ids and as the last good copy of a metadata document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Client {
    client_name: Option<String>,
    redirect_uris: Vec<String>,
}

impl Client {
    /// Reads the id that a registration gave.
    pub(super) fn of_id(id: &str) -> Option<Self> {
        let json = URL_SAFE_NO_PAD.decode(id.strip_prefix(ID_PREFIX)?).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Returns what a well-known client's metadata document said when this was written. It stands in until the first
    /// fetch works, because some of these hosts refuse requests from data centres.
    pub(super) fn well_known(id: &str) -> Option<Self> {
        const LOOPBACK: &[&str] = &["http://127.0.0.1/callback", "http://localhost/callback"];
        let (name, uris): (_, &[&str]) = match id.strip_prefix("https://")? {
            "chatgpt.com/oauth/client.json" => (
                "ChatGPT",
                &["https://chatgpt.com/connector_platform_oauth_redirect"],
            ),
            "chatgpt.com/oauth/codex/client.json" => ("Codex", LOOPBACK),
            "claude.ai/oauth/mcp-oauth-client-metadata" => {
                ("Claude", &["https://claude.ai/api/mcp/auth_callback"])
            }
            "claude.ai/oauth/claude-code-client-metadata" => ("Claude Code", LOOPBACK),
            _ => return None,
        };
        Some(Self {
            client_name: Some(name.into()),
            redirect_uris: uris.iter().map(ToString::to_string).collect(),
        })
    }

    /// Reads a client id metadata document. The error says what is wrong with it.
    pub(super) fn of_document(document: Value) -> Result<Self, &'static str> {
        // SEP-3149: the list says what the client can do, and the single method is then only its preference.
        let can_be_public = match document["token_endpoint_auth_methods_supported"].as_array() {
            Some(methods) => methods.contains(&"none".into()),
            None => [Value::Null, "none".into()].contains(&document["token_endpoint_auth_method"]),
        };
        if !can_be_public || !document["client_secret"].is_null() {
            return Err("it does not allow the token_endpoint_auth_method none");
        }
        Self::deserialize(document)
            .map_err(|_| "it needs a list of redirect_uris, and a text as its client_name")
    }

    /// Returns the name that the client gives itself, without characters that could hide or reorder the page's text.
    pub(super) fn name(&self) -> Option<String> {
        let name = self.client_name.as_deref()?.trim();
        let name = mcp_events_util::terminal::plain(&format!("{name:.MAX_NAME$}"));
        Some(name).filter(|name| !name.is_empty())
    }

    /// Returns where to send the user, if the client has listed that address. The comparison is of exact texts, except
    /// that a loopback address may have any port (RFC 9700, section 2.1).
    pub(super) fn redirect_uri(&self, asked: Option<&str>) -> Option<Url> {
        let asked = match (asked, &self.redirect_uris[..]) {
            (Some(asked), _) => asked,
            (None, [only]) => only,
            (None, _) => return None,
        };
        let is_listed = |listed: &String| {
            listed == asked || loopback(listed).is_some_and(|it| Some(it) == loopback(asked))
        };
        safe_redirect(asked).filter(|_| self.redirect_uris.iter().any(is_listed))
    }
}

/// Parses a redirect URI. MCP allows only HTTPS and loopback. The other rules keep a URI from seeming to lead
/// somewhere that it does not.
fn safe_redirect(text: &str) -> Option<Url> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"#\\".contains(&byte);
    let is_allowed = text.starts_with("https://") || loopback(text).is_some();
    let url = web_url(text).filter(|url| !url.authority().contains('@'));
    url.filter(|_| is_allowed && text.len() <= MAX_REDIRECT_URI && text.bytes().all(is_plain))
}

/// Splits a plain HTTP URI on loopback into its host and what follows its port.
fn loopback(uri: &str) -> Option<(&str, &str)> {
    let uri = uri.strip_prefix("http://")?;
    let (host, rest) = ["127.0.0.1", "[::1]", "localhost"]
        .into_iter()
        .find_map(|host| Some((host, uri.strip_prefix(host)?)))?;
    let rest = match rest.strip_prefix(':') {
        Some(port) => port.trim_start_matches(|c: char| c.is_ascii_digit()),
        None => rest,
    };
    (rest.is_empty() || rest.starts_with(['/', '?'])).then_some((host, rest))
}

pub(super) async fn register(
    State(sign_in): State<SignIn>,
    body: Body,
) -> Result<(StatusCode, Json<Value>), OAuthError> {
    let registered = read_body(body).await.and_then(|body| registration(&body));
    let registered = registered.inspect_err(|error| sign_in.record(&error.description))?;
    Ok((StatusCode::CREATED, Json(registered)))
}

fn registration(request: &[u8]) -> Result<Value, OAuthError> {
    let invalid = |problem| OAuthError::new("invalid_client_metadata", problem);
    let client: Client = serde_json::from_slice(request)
        .map_err(|_| invalid("a registration is a JSON object with a list of redirect_uris"))?;
    // Some clients list a scheme of their own beside a URI that we can use.
    let mut uris = client.redirect_uris;
    uris.retain(|uri| safe_redirect(uri).is_some());
    if uris.is_empty() {
        return Err(OAuthError::new(
            "invalid_redirect_uri",
            "a redirect URI must be https://, or http:// on loopback, with no fragment or credentials",
        ));
    }
    let mut metadata = json!({ "redirect_uris": uris });
    if let Some(name) = &client.client_name {
        metadata["client_name"] = format!("{name:.MAX_NAME$}").into();
    }
    let mut unique = metadata.clone();
    unique["nonce"] = random_token()[..16].into();
    let id = ID_PREFIX.to_owned() + &URL_SAFE_NO_PAD.encode(unique.to_string());
    if id.len() > MAX_ID {
        return Err(invalid("the redirect_uris are over 2 KiB together"));
    }
    // RFC 7591 lets a server replace what the client asked for with what it supports.
    metadata["client_id"] = id.into();
    metadata["client_id_issued_at"] = now().into();
    metadata["token_endpoint_auth_method"] = "none".into();
    metadata["grant_types"] = json!(["authorization_code", "refresh_token"]);
    metadata["response_types"] = json!(["code"]);
    Ok(metadata)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_redirect(listed: &str, asked: &str) -> bool {
        let client = Client {
            client_name: None,
            redirect_uris: vec![listed.into()],
        };
        client.redirect_uri(Some(asked)).is_some()
    }

    #[test]
    fn a_redirect_uri_must_be_the_listed_text() {
        let listed = "https://app.example/back";
        assert!(may_redirect(listed, listed));
        for other in [
            "https://app.example/back/",
            "https://app.example/back/../other",
            "https://app.example/back?to=other",
            "https://app.example/back#x",
            "https://app.example/Back",
            "https://app.example:8443/back",
            "https://app.example.other.example/back",
            "https://sub.app.example/back",
            "https://app.example@other.example/back",
            "http://app.example/back",
        ] {
            assert!(!may_redirect(listed, other), "{other}");
        }
    }

    #[test]
    fn a_loopback_redirect_may_differ_only_in_its_port() {
        for host in ["127.0.0.1", "[::1]", "localhost"] {
            for listed in [
                format!("http://{host}/back"),
                format!("http://{host}:1/back"),
            ] {
                assert!(may_redirect(&listed, &format!("http://{host}:50123/back")));
                assert!(may_redirect(&listed, &format!("http://{host}/back")));
                for other in [
                    ":50123/other",
                    ":99999/back",
                    ":80@other.example/back",
                    ".other.example/back",
                ] {
                    assert!(
                        !may_redirect(&listed, &format!("http://{host}{other}")),
                        "{other}"
                    );
                }
            }
        }
        assert!(!may_redirect(
            "http://127.0.0.1/back",
            "http://localhost/back"
        ));
    }

    #[test]
    fn an_unsafe_redirect_uri_is_refused_even_if_it_is_listed() {
        for uri in [
            "javascript:alert(1)",
            "data:text/html,x",
            "app://back",
            "http://app.example/back",
            "http://localhost.other.example/",
            "https://app.example@other.example/",
            "https://other.example\\.app.example/",
            "https://app.example/#x",
            "https://app.example/a\nb",
            "/back",
        ] {
            assert!(!may_redirect(uri, uri), "{uri}");
            let register =
                |uris: Value| registration(json!({ "redirect_uris": uris }).to_string().as_bytes());
            assert_eq!(
                register(json!([uri])).unwrap_err().code,
                "invalid_redirect_uri"
            );
            let mixed = register(json!([uri, "https://app.example/"])).unwrap();
            assert_eq!(mixed["redirect_uris"], json!(["https://app.example/"]));
        }
    }

    #[test]
    fn a_document_must_allow_a_public_client() {
        let id = "https://app.example/client.json";
        let is_good = |members: Value| {
            let mut document =
                json!({ "client_id": id, "redirect_uris": ["https://app.example/"] });
            let object = document.as_object_mut().unwrap();
            object.extend(members.as_object().unwrap().clone());
            Client::of_document(document).is_ok()
        };
        let (one, list) = (
            "token_endpoint_auth_method",
            "token_endpoint_auth_methods_supported",
        );
        assert!(is_good(json!({})));
        assert!(is_good(
            json!({ one: "private_key_jwt", list: ["none", "private_key_jwt"] })
        ));
        assert!(!is_good(json!({ one: "private_key_jwt" })));
        assert!(!is_good(json!({ one: "none", list: ["private_key_jwt"] })));
        assert!(!is_good(json!({ "client_secret": "x" })));
        assert!(!is_good(json!({ "redirect_uris": "https://app.example/" })));
    }
}
