//! Everything in which ChatGPT and SEP-3415 differ.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, Mode};

/// The extension's identifier in capabilities.
pub(crate) const EXTENSION: &str = "io.modelcontextprotocol/events";

/// One of the two texts that define MCP Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Dialect {
    /// What ChatGPT speaks, as OpenAI's guide describes it.
    #[serde(rename = "chatgpt")]
    ChatGpt,
    /// The official extension.
    #[serde(rename = "sep-3415")]
    Sep3415,
}

impl Dialect {
    #[cfg(feature = "postgres")]
    pub(crate) const ALL: [Self; 2] = [Self::ChatGpt, Self::Sep3415];

    pub(crate) fn code(self, error: &Error) -> i32 {
        let (chatgpt, sep) = match error {
            Error::Parse(_) => return -32700,
            Error::InvalidRequest(_) => return -32600,
            Error::MethodNotFound => return -32601,
            Error::InvalidParams(_) | Error::MissingMeta(_) => return -32602,
            Error::Unavailable(_) => return -32603,
            Error::HeaderMismatch(_) => return -32020,
            Error::UnsupportedVersion { .. } => return -32022,
            Error::NotFound(_) => (-32011, -32023),
            Error::Forbidden(_) => (-32012, -32024),
            Error::Exhausted { .. } => (-32013, -32025),
            Error::UnsupportedMode(_) | Error::SchemaChanged(_) => (-32014, -32026),
            Error::Callback(_) => (-32015, -32027),
        };
        match self {
            Self::ChatGpt => chatgpt,
            Self::Sep3415 => sep,
        }
    }

    pub(crate) fn webhook_id_is_event_id(self) -> bool {
        self == Self::ChatGpt
    }

    /// Whether callbacks understand `gap` and `terminated`.
    pub(crate) fn knows_envelopes(self) -> bool {
        self == Self::Sep3415
    }

    /// Whether a breaking change to the payload schema always ends a subscription in this dialect.
    ///
    /// That is so only if the client can be told, and so can subscribe again. For any other client the events would
    /// just stop, which serves its user worse than a payload of the new shape.
    pub(crate) fn ends_on_a_new_payload(self) -> bool {
        self.knows_envelopes()
    }

    /// Whether a subscription that the config or the hook no longer allows is paused, and not ended. That is so if the
    /// client could not be told of the end, and so would never subscribe again.
    pub(crate) fn pauses(self) -> bool {
        !self.knows_envelopes()
    }

    pub(crate) fn unsubscribe_is_idempotent(self) -> bool {
        self == Self::ChatGpt
    }

    /// Whether a receiver's well-known document may stand in for the challenge.
    pub(crate) fn knows_receiver_document(self) -> bool {
        self == Self::Sep3415
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What one request reveals about its client.
#[derive(Debug, Default)]
pub(crate) struct ClientHints<'a> {
    pub(crate) name: Option<&'a str>,
    pub(crate) user_agent: Option<&'a str>,
    pub(crate) declares_extension: bool,
    pub(crate) sends_name_header: bool,
}

impl ClientHints<'_> {
    /// Whether a delivery mode is offered to this client. ChatGPT is offered only webhooks, since it knows no other
    /// mode.
    pub(crate) fn is_offered(&self, mode: Mode) -> bool {
        mode == Mode::Webhook || !self.is_chatgpt()
    }

    fn is_chatgpt(&self) -> bool {
        self.is_called("openai-mcp")
    }

    fn is_called(&self, prefix: &str) -> bool {
        [self.name, self.user_agent]
            .into_iter()
            .flatten()
            .any(|name| name.starts_with(prefix))
    }
}

/// The operator's settings for choosing a request's dialect.
#[derive(Clone, Debug, Default)]
pub(crate) struct DialectChoice {
    pub(crate) forced: Option<Dialect>,
    /// Dialects by the prefix of a client's name or User-Agent. The longest matching prefix wins, even over `forced`.
    pub(crate) by_client: Vec<(String, Dialect)>,
}

impl DialectChoice {
    pub(crate) fn choose(&self, client: &ClientHints<'_>) -> Dialect {
        let speaks_sep =
            !client.is_chatgpt() && (client.declares_extension || client.sends_name_header);
        let detected = if speaks_sep {
            Dialect::Sep3415
        } else {
            Dialect::ChatGpt
        };
        self.named(client).or(self.forced).unwrap_or(detected)
    }

    /// Whether `Mcp-Name` and `Mcp-Param-*` must be present. A header with a wrong value is refused either way.
    pub(crate) fn requires_routing_headers(&self, client: &ClientHints<'_>) -> bool {
        self.forced == Some(Dialect::Sep3415) && self.named(client).is_none()
    }

    fn named(&self, client: &ClientHints<'_>) -> Option<Dialect> {
        let matching = self
            .by_client
            .iter()
            .filter(|(prefix, _)| client.is_called(prefix));
        matching
            .max_by_key(|(prefix, _)| prefix.len())
            .map(|(_, dialect)| *dialect)
    }
}
