//! The kinds of value that the config file has beside TOML's own.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use mcp_events::Dialect;
use mcp_events_util::span::Span;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A duration, or `never`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct Limit(pub(super) Option<Duration>);

impl TryFrom<String> for Limit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self(if text == "never" {
            None
        } else {
            Some(text.parse::<Span>()?.0)
        }))
    }
}

/// A text, or a whole number that stands for its digits.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a string or a whole number")]
pub(super) enum Scalar {
    Text(String),
    Number(i64),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// The upstream's tools that callers get.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = r#"write "all", or a list such as ["git_log"]"#)]
pub(super) enum Tools {
    All(All),
    Named(Vec<String>),
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum All {
    /// Every tool, and the resources and prompts too.
    All,
}

/// Who may sign in with a token of the issuer.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = r#"write "everyone", or a table such as { email = ["ada@example.com"] }"#
)]
pub(super) enum Allow {
    Everyone(Everyone),
    ByClaim(BTreeMap<String, Vec<Scalar>>),
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Everyone {
    /// Anyone who has a token of the issuer.
    Everyone,
}

/// Whose an event type or a source is.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "write a name, or false to share it among all tenants"
)]
pub(super) enum Tenant {
    Flag(#[schemars(extend("const" = false))] bool),
    Named(Scalar),
}

/// A secret or an address, or where to find it.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"write a string, { env = "NAME" } or { file = "path" }"#
)]
pub(super) enum Concealed {
    Inline(String),
    Env {
        /// The environment variable that holds it.
        env: String,
    },
    File {
        /// The file that holds it.
        file: String,
    },
}

impl Concealed {
    /// Returns a placeholder for a value that cannot be read, in the form that the key takes. The same variable or file
    /// always gives the same placeholder.
    pub(super) fn stand_in(&self, key: &str) -> String {
        let (Self::Inline(place) | Self::Env { env: place } | Self::File { file: place }) = self;
        let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, place.as_bytes());
        let hash = mcp_events_util::ids::hex(hash.as_ref());
        if key == "upstream" || key.ends_with("url") || key.ends_with("issuer") {
            format!("https://{hash:.32}.invalid")
        } else if key.ends_with("listen") {
            "127.0.0.1:0".into()
        } else {
            format!("whsec_{hash}")
        }
    }
}

/// One secret, or a list of those that are accepted.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = r#"write a string, { env = "NAME" } or { file = "path" }, or a list of two of those"#
)]
pub(super) enum Secrets {
    // First, since serde would also read a list of one as `{ env = ... }`.
    Several(Vec<Concealed>),
    One(Concealed),
}

impl fmt::Debug for Concealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Concealed(..)")
    }
}

/// Deserializes a dialect, or `auto` as `None`.
pub(super) fn dialect_or_auto<'de, D: Deserializer<'de>>(
    value: D,
) -> Result<Option<Dialect>, D::Error> {
    match String::deserialize(value)? {
        name if name == "auto" => Ok(None),
        name => serde_json::from_value(name.as_str().into())
            .map_err(|_| D::Error::unknown_variant(&name, &["auto", "chatgpt", "sep-3415"])),
    }
}

pub(super) fn dialect_or_auto_schema(generator: &mut SchemaGenerator) -> Schema {
    let auto = json_schema!({ "const": "auto", "description": "Chosen for each client." });
    json_schema!({ "anyOf": [auto, generator.subschema_for::<Dialect>()] })
}
