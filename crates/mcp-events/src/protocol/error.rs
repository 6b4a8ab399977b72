//! Every error that a client can be told, and its JSON-RPC form.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Dialect;

/// An error for a client. The client sees each variant's text, so the text must hold nothing that only the operator may
/// know.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    // The request is at fault.
    #[error("The body is not JSON: {0}")]
    Parse(String),
    #[error("{0}")]
    InvalidRequest(String),
    #[error("Method not found")]
    MethodNotFound,
    #[error("{0}")]
    InvalidParams(String),
    #[error("params._meta lacks {0}")]
    MissingMeta(&'static str),
    #[error("{0}")]
    HeaderMismatch(String),
    #[error("Unsupported protocol version")]
    UnsupportedVersion {
        requested: String,
        supported: &'static [&'static str],
    },
    #[error("{}", match .0 {
        Missing::Event => "No event type of that name is available",
        Missing::Subscription => "No such subscription",
    })]
    NotFound(Missing),
    #[error("The event type does not offer that delivery mode")]
    UnsupportedMode(String),

    // The caller lacks permission, or has reached a limit.
    #[error("Forbidden: {0}")]
    Forbidden(&'static str),
    #[error("The limit on {limit} is reached")]
    Exhausted {
        limit: &'static str,
        max: usize,
        retry_after: Option<Duration>,
    },

    // The callback is at fault.
    #[error("The callback {}", .0.describe())]
    Callback(Reason),

    // The cause is on the server's side.
    #[error("The event type's {0} has changed; list the event types and subscribe again")]
    SchemaChanged(&'static str),
    #[error("{0} is unavailable; try again shortly")]
    Unavailable(&'static str),
}

impl Error {
    pub(crate) const REVOKED: Self = Self::Forbidden("access was revoked");

    /// Returns the JSON-RPC error object, with the dialect's code.
    pub(crate) fn to_json(&self, dialect: Dialect) -> Value {
        let mut error = json!({ "code": dialect.code(self), "message": self.to_string() });
        error["data"] = match self {
            Self::UnsupportedVersion {
                requested,
                supported,
            } => {
                json!({ "supported": supported, "requested": requested })
            }
            Self::NotFound(kind) => json!({ "kind": kind }),
            Self::UnsupportedMode(mode) => json!({ "feature": "deliveryMode", "value": mode }),
            Self::Forbidden(reason) => json!({ "reason": reason }),
            Self::Exhausted {
                limit,
                max,
                retry_after: None,
            } => json!({ "limit": limit, "max": max }),
            Self::Exhausted {
                limit,
                max,
                retry_after: Some(wait),
            } => {
                json!({ "limit": limit, "max": max, "retryAfterMs": wait.as_micros().div_ceil(1000) })
            }
            Self::Callback(reason) => json!({ "reason": reason }),
            Self::SchemaChanged(feature) => {
                json!({ "feature": feature, "reason": "schema_changed" })
            }
            Self::Unavailable(_) => json!({ "retryable": true }),
            _ => return error,
        };
        error
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Missing {
    Event,
    Subscription,
}

/// The category of a callback's failure, which is all that the subscriber is told. More detail would let strangers use
/// this server to probe other hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    ConnectionRefused,
    Timeout,
    TlsError,
    #[serde(rename = "http_4xx")]
    Http4xx,
    #[serde(rename = "http_5xx")]
    Http5xx,
    ChallengeFailed,
}

impl Reason {
    /// Returns the category of a failing status. The protocol has none for a redirect, so a redirect counts as a 4xx:
    /// both mean that the URL is wrong.
    pub(crate) fn of_status(status: http::StatusCode) -> Self {
        if status.as_u16() >= 500 {
            Self::Http5xx
        } else {
            Self::Http4xx
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::ConnectionRefused => "could not be reached",
            Self::Timeout => "did not answer in time",
            Self::TlsError => "failed the TLS handshake",
            Self::Http4xx => "refused the request",
            Self::Http5xx => "answered with a server error",
            Self::ChallengeFailed => "did not echo the challenge",
        }
    }
}
