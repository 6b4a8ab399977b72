//! How each provider signs a request, and where it puts the webhook's id and kind.

use std::borrow::Cow;

use aws_lc_rs::{constant_time, hmac};
use http::HeaderMap;
use mcp_events::webhook::Secret;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Mappings;

/// Slack, Stripe and Standard Webhooks all advise five minutes.
const TOLERANCE: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Provider {
    Github,
    Slack,
    Stripe,
    StandardWebhooks,
}

#[derive(Debug)]
pub(crate) struct Webhook {
    /// The same when the provider sends it again.
    pub(crate) id: String,
    pub(crate) kind: String,
}

impl Provider {
    pub(crate) fn catalog(self) -> Mappings {
        let text = match self {
            Self::Github => include_str!("catalogs/github.toml"),
            Self::Slack => include_str!("catalogs/slack.toml"),
            Self::Stripe => include_str!("catalogs/stripe.toml"),
            Self::StandardWebhooks => {
                "setup = ['Add an endpoint with the URL {url}, and make its signing secret {secret}.']"
            }
        };
        let mut catalog: Mappings =
            toml::from_str(text).expect("the built-in catalogs are well formed");
        catalog.mark_built_in();
        catalog
    }

    /// Checks the signature over the raw bytes. `now` is in Unix seconds.
    pub(crate) fn verify(
        self,
        secret: &str,
        headers: &HeaderMap,
        body: &[u8],
        now: i64,
    ) -> Result<(), &'static str> {
        let header = |name| header(headers, name);
        let fresh = |timestamp: &str| {
            let timestamp = timestamp
                .parse::<i64>()
                .ok()
                .filter(|timestamp| timestamp.abs_diff(now) <= TOLERANCE);
            timestamp.ok_or("its timestamp is missing, or more than five minutes off")
        };
        let is_signed = match self {
            // GitHub signs no time, so only the delivery id stands against a replay.
            Self::Github => matches(
                secret,
                "",
                body,
                header("x-hub-signature-256").strip_prefix("sha256="),
            ),
            Self::Slack => {
                let prefix = format!("v0:{}:", fresh(header("x-slack-request-timestamp"))?);
                matches(
                    secret,
                    &prefix,
                    body,
                    header("x-slack-signature").strip_prefix("v0="),
                )
            }
            // While a secret is being rolled, there is a signature for each. The key is the secret's text.
            Self::Stripe => {
                let parts = |name| {
                    header("stripe-signature")
                        .split(',')
                        .filter_map(move |part| part.trim().strip_prefix(name))
                };
                matches(
                    secret,
                    &format!("{}.", fresh(parts("t=").next().unwrap_or_default())?),
                    body,
                    parts("v1="),
                )
            }
            Self::StandardWebhooks => {
                let header = |name| standard_header(headers, name);
                let timestamp = fresh(header("timestamp"))?;
                let verify = |secret: Secret| {
                    secret.verify(header("id"), timestamp, body, header("signature"))
                };
                secret.parse().is_ok_and(verify)
            }
        };
        is_signed
            .then_some(())
            .ok_or("its signature does not match the source's secret")
    }

    /// The JSON of a body. GitHub can also send it as the form field `payload`.
    pub(crate) fn json(self, body: &[u8]) -> Option<Cow<'_, str>> {
        match self == Self::Github && body.starts_with(b"payload=") {
            true => url::form_urlencoded::parse(body)
                .next()
                .map(|(_, payload)| payload),
            false => std::str::from_utf8(body).ok().map(Cow::Borrowed),
        }
    }

    /// The answer, if the request only tests that the endpoint is there.
    pub(crate) fn handshake(self, headers: &HeaderMap, body: &Value) -> Option<Value> {
        match self {
            Self::Github if header(headers, "x-github-event") == "ping" => {
                Some(json!({ "pong": true }))
            }
            Self::Slack if body["type"] == "url_verification" => {
                Some(json!({ "challenge": body["challenge"] }))
            }
            _ => None,
        }
    }

    /// An empty id leaves the event to get one of its own, with no deduplication.
    pub(crate) fn identify(self, headers: &HeaderMap, body: &Value) -> Webhook {
        let text = |pointer| {
            body.pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let (id, kind) = match self {
            Self::Github => (
                header(headers, "x-github-delivery"),
                header(headers, "x-github-event"),
            ),
            Self::Slack => (text("/event_id"), text("/event/type")),
            Self::Stripe => (text("/id"), text("/type")),
            Self::StandardWebhooks => (standard_header(headers, "id"), text("/type")),
        };
        Webhook {
            id: id.into(),
            kind: kind.into(),
        }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

/// Svix, from which Standard Webhooks came, sends the same headers under its own name.
fn standard_header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let family = if headers.contains_key("webhook-signature") {
        "webhook"
    } else {
        "svix"
    };
    header(headers, &format!("{family}-{name}"))
}

/// Whether any candidate is the hex HMAC-SHA256 of the prefix and the body.
fn matches<'a>(
    secret: &str,
    prefix: &str,
    body: &[u8],
    candidates: impl IntoIterator<Item = &'a str>,
) -> bool {
    let mut context =
        hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()));
    context.update(prefix.as_bytes());
    context.update(body);
    let expected: String = context
        .sign()
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    candidates.into_iter().any(|given| {
        constant_time::verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_ok()
    })
}
