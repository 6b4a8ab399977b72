//! The providers. Each is described by a file in `catalogs/`, and this module has the few rules that such a
//! file cannot express.

use std::borrow::Cow;
use std::fmt;

use http::HeaderMap;
use mcp_events::webhook::Secret;
use mcp_events_util::ids::random_token;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::place::{Header, Place, Pointer};
use super::watch::FEED_ENTRY;
use super::{Mappings, Signature};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant is a product's name, or a key's value in the config"
)]
#[serde(rename_all = "kebab-case")]
pub enum Provider {
    Github,
    Gitlab,
    Slack,
    Stripe,
    Linear,
    Sentry,
    Pagerduty,
    Alertmanager,
    StandardWebhooks,
    Token,
    Hmac,
    Poll,
    Feed,
    Web,
    Clock,
}

/// A catalog's `[provider]` table: how the provider's requests are verified and read, and how its webhook is set up.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Description {
    /// The ways that the provider signs. A request needs only one valid signature.
    pub(crate) signatures: Vec<Signature>,
    /// Whether the secret comes as a bearer token, as a Basic password or in the path.
    pub(crate) token: bool,
    /// A header that may carry the secret itself.
    pub(crate) token_header: Option<Header>,
    pub(crate) items: Option<Pointer>,
    /// Where to find an item's id. The first place that has a value is used.
    pub(crate) id: Vec<Place>,
    pub(crate) kind: Option<Place>,
    pub(crate) writers: Writers,
    /// The names of the members of a body that are Markdown.
    pub(crate) markdown: Vec<String>,
    /// What follows the `@` of a mention, if the provider does not call that a login.
    pub(crate) login: Option<String>,
    /// The secrets in a body, which are removed before anything is stored.
    pub(crate) omit: Vec<Pointer>,
    /// If the provider chooses the secret, the usual name of a variable for it.
    pub(crate) issued_secret: Option<String>,
    /// The steps for setting up the webhook at the provider, with the placeholders `{url}` and `{secret}`.
    pub(crate) setup: Vec<String>,
}

/// Who can write the text in a provider's bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Writers {
    /// There is no author to trust, as in a feed or an error report.
    #[default]
    Unknown,
    /// Only those who were let into the workspace.
    Members,
    /// Anyone, where the repository or project is public. Each body names its author.
    Public,
}

impl Description {
    pub(crate) fn steps(&self, url: &str, secret: &str) -> Vec<String> {
        let fill = |step: &String| step.replace("{secret}", secret).replace("{url}", url);
        self.setup.iter().map(fill).collect()
    }
}

impl Provider {
    pub(crate) fn catalog(self) -> Mappings {
        let mut catalog = Mappings::built_in(match self {
            Self::Github => include_str!("catalogs/github.toml"),
            Self::Gitlab => include_str!("catalogs/gitlab.toml"),
            Self::Slack => include_str!("catalogs/slack.toml"),
            Self::Stripe => include_str!("catalogs/stripe.toml"),
            Self::Linear => include_str!("catalogs/linear.toml"),
            Self::Sentry => include_str!("catalogs/sentry.toml"),
            Self::Pagerduty => include_str!("catalogs/pagerduty.toml"),
            Self::Alertmanager => include_str!("catalogs/alertmanager.toml"),
            Self::StandardWebhooks => include_str!("catalogs/standard-webhooks.toml"),
            Self::Token => include_str!("catalogs/token.toml"),
            Self::Hmac => include_str!("catalogs/hmac.toml"),
            Self::Feed | Self::Web => include_str!("catalogs/feed.toml"),
            Self::Poll | Self::Clock => "",
        });
        for mapping in catalog.events.iter_mut().filter(|_| self == Self::Web) {
            mapping.name = FEED_ENTRY.into();
            mapping.description =
                "A new entry appeared in a feed that you name, such as a blog's. Not edits.".into();
        }
        catalog
    }

    /// Returns the catalog for a source that has no built-in event types and no mappings of the user's.
    pub(crate) fn plain_catalog(self) -> Mappings {
        let mut catalog = Mappings::built_in(include_str!("catalogs/plain.toml"));
        catalog
            .events
            .retain(|mapping| (mapping.name == "received") != self.is_polled());
        catalog
    }

    /// Returns the steps for setting up the webhook at the provider, for a source that is served at `url`.
    pub fn setup_steps(self, url: &str, secret: &str) -> Vec<String> {
        self.catalog().provider.steps(url, secret)
    }

    /// If the provider chooses the secret, the usual name of an environment variable for it.
    pub fn issued_secret(self) -> Option<String> {
        self.catalog().provider.issued_secret
    }

    /// Makes a random secret of the form that this provider takes.
    pub fn new_secret(self) -> String {
        match self {
            Self::StandardWebhooks => Secret::generate().expose().to_owned(),
            _ => random_token(),
        }
    }

    /// Whether this provider's sources poll a target that the config names.
    pub fn is_polled(self) -> bool {
        matches!(self, Self::Poll | Self::Feed)
    }

    /// Whether this provider's sources watch what each subscriber asks for.
    pub fn is_on_demand(self) -> bool {
        matches!(self, Self::Web | Self::Clock)
    }

    pub(crate) fn reads_feeds(self) -> bool {
        matches!(self, Self::Feed | Self::Web)
    }

    /// Returns the text of a body, or `None` if it is not UTF-8. GitHub can also send the text as the form
    /// field `payload`.
    pub(super) fn text(self, body: &[u8]) -> Option<Cow<'_, str>> {
        if self == Self::Github && body.starts_with(b"payload=") {
            return url::form_urlencoded::parse(body)
                .next()
                .map(|(_, payload)| payload);
        }
        std::str::from_utf8(mcp_events_util::without_bom(body))
            .ok()
            .map(Cow::from)
    }

    /// Says what the sender left out of a body's list, if the body admits to that.
    pub(super) fn omission(self, body: &RawValue) -> Option<String> {
        let pointer = Pointer::try_from("/truncatedAlerts".to_owned()).ok()?;
        let count = (self == Self::Alertmanager).then(|| pointer.find(body))??;
        let count = count.get().parse::<u64>().ok().filter(|count| *count > 0)?;
        Some(format!(
            "Alertmanager left {count} alerts out of a group (truncatedAlerts), and they make no event; remove max_alerts from its receiver"
        ))
    }

    /// Returns the answer to send, if the request only tests that the endpoint is there.
    pub(super) fn handshake(self, headers: &HeaderMap, body: &Value) -> Option<Value> {
        match self {
            Self::Github if headers.get("x-github-event")? == "ping" => {
                Some(json!({ "pong": true }))
            }
            Self::Slack if body["type"] == "url_verification" => {
                Some(json!({ "challenge": body["challenge"] }))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(json!(self).as_str().unwrap_or_default())
    }
}
