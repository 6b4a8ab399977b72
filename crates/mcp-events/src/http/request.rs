//! Parses a JSON-RPC request, and checks it against the transport rules of its protocol version.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use http::header::{AsHeaderName, USER_AGENT};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::reply::{ErrorResponse, Reply};
use crate::protocol::{ClientHints, DialectChoice, EXTENSION, Error, json};

/// The versions with no handshake, where each request carries its own `_meta`.
pub(super) const STATELESS_VERSIONS: &[&str] = &["2026-07-28"];
/// The versions that begin with `initialize`, latest first.
pub(super) const HANDSHAKE_VERSIONS: &[&str] = &["2025-11-25", "2025-06-18", "2025-03-26"];
/// Older versions that we do not offer, but that an inner service may agree on with a client.
const OLDER_VERSIONS: &[&str] = &["2024-11-05", "2024-10-07"];
const LAST_WITH_BATCHES: &str = "2025-03-26";

pub(super) const METHOD_HEADER: &str = "mcp-method";
pub(super) const NAME_HEADER: &str = "mcp-name";
const VERSION_HEADER: &str = "mcp-protocol-version";
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";

/// The largest `params` that we parse, in bytes. Parsed JSON can take forty times the memory of its text. The limit
/// does not apply to requests that only pass through, since their params are not parsed.
const MAX_PARAMS: usize = 256 << 10;
/// The most bytes in an id or a method, which are kept for as long as their request is under way.
const MAX_NAME: usize = 1024;
/// The most commas and opening brackets in those params. Each can stand for a value, which takes hundreds of bytes.
const MAX_PARAM_VALUES: usize = 10_000;

/// A JSON-RPC message whose `params` are still text, so that a message that only passes through costs little.
#[derive(Debug, Deserialize)]
pub(super) struct Message<'a> {
    jsonrpc: String,
    #[serde(default, deserialize_with = "id")]
    pub(super) id: Option<Value>,
    /// Empty in a client's response to the server.
    #[serde(default)]
    pub(super) method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, Error> {
        let invalid = |problem: &str| {
            Error::InvalidRequest(format!("The body is not one JSON-RPC message: {problem}"))
        };
        let value: &RawValue =
            serde_json::from_slice(body).map_err(|error| Error::Parse(error.to_string()))?;
        if !value.get().starts_with('{') {
            return Err(invalid(
                "it is no object, and batches ended with 2025-03-26",
            ));
        }
        let message: Self =
            serde_json::from_str(value.get()).map_err(|error| invalid(&error.to_string()))?;
        match &message.id {
            _ if message.jsonrpc != "2.0" => Err(invalid(r#"jsonrpc must be "2.0""#)),
            Some(Value::String(id)) if id.len() > MAX_NAME => Err(invalid("id is too long")),
            _ if message.method.len() > MAX_NAME => Err(invalid("method is too long")),
            None | Some(Value::String(_) | Value::Number(_)) => Ok(message),
            Some(_) => Err(invalid("id must be a string or a number")),
        }
    }

    pub(super) fn name(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        serde_json::from_str(self.params?.get())
            .ok()
            .map(|Named { name }| name)
    }
}

/// Deserializes a message's id. An array or an object is no valid id, so it is read as null without being built.
fn id<'de, D: Deserializer<'de>>(member: D) -> Result<Option<Value>, D::Error> {
    let id = <&RawValue>::deserialize(member)?.get();
    let scalar = if id.starts_with(['[', '{']) {
        "null"
    } else {
        id
    };
    scalar.parse().map(Some).map_err(serde::de::Error::custom)
}

/// Deserializes a member as `Some`, even if it is null. With `#[serde(default)]`, only an absent member is `None`.
pub(super) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    member: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(member).map(Some)
}

/// A request that has met the transport rules.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) method: String,
    /// Always a JSON object.
    pub(super) params: Value,
    pub(super) reply: Reply,
}

impl Call {
    pub(super) fn new(
        message: &Message<'_>,
        headers: &HeaderMap,
        dialects: &DialectChoice,
    ) -> Result<Self, Box<ErrorResponse>> {
        let reply = Reply {
            id: message.id.clone(),
            ..Reply::anonymous()
        };
        let params = message.params.map_or("{}", RawValue::get);
        if params.len() > MAX_PARAMS {
            return Err(reply.refuse(Error::InvalidParams(format!(
                "params is over {MAX_PARAMS} bytes"
            ))));
        }
        if params
            .matches([',', '[', '{'])
            .nth(MAX_PARAM_VALUES)
            .is_some()
        {
            return Err(reply.refuse(Error::Parse(format!(
                "params has over {MAX_PARAM_VALUES} values"
            ))));
        }
        let params = match serde_json::from_str(params) {
            Ok(params @ Value::Object(_)) => params,
            Ok(_) => {
                return Err(reply.refuse(Error::InvalidRequest("params must be an object".into())));
            }
            Err(error) => return Err(reply.refuse(Error::Parse(error.to_string()))),
        };
        let mut call = Self {
            method: message.method.clone(),
            params,
            reply,
        };
        call.reply.stateless = call.is_stateless(headers);
        call.reply.dialect = dialects.choose(&call.client(headers));
        match call.reply.stateless.then(|| call.check_stateless(headers)) {
            Some(Err(error)) => Err(call.reply.refuse(error)),
            _ => Ok(call),
        }
    }

    pub(super) fn client<'a>(&'a self, headers: &'a HeaderMap) -> ClientHints<'a> {
        let meta = &self.params["_meta"];
        ClientHints {
            name: meta[CLIENT_KEY]["name"].as_str(),
            user_agent: text(headers, USER_AGENT),
            declares_extension: meta[CAPABILITIES_KEY]["extensions"]
                .get(EXTENSION)
                .is_some(),
            sends_name_header: headers.contains_key(NAME_HEADER),
        }
    }

    pub(super) fn params<T: DeserializeOwned>(&self) -> Result<T, Error> {
        parse(&self.params)
    }

    fn is_stateless(&self, headers: &HeaderMap) -> bool {
        let meta = &self.params["_meta"];
        match (self.method.as_str(), text(headers, VERSION_HEADER)) {
            _ if meta.get(VERSION_KEY).is_some() => true,
            ("server/discover", _) => true,
            ("initialize", _) => false,
            (_, Some(version)) => !has_handshake(version),
            // Version 2025-03-26 had no version header. So a request without the header is stateless only if it shows
            // another sign of the stateless versions.
            (_, None) => {
                meta.get(CAPABILITIES_KEY).is_some() || headers.contains_key(METHOD_HEADER)
            }
        }
    }

    fn check_stateless(&self, headers: &HeaderMap) -> Result<(), Error> {
        let meta = &self.params["_meta"];
        let unsupported = |version: &str| Error::UnsupportedVersion {
            requested: version.into(),
            supported: STATELESS_VERSIONS,
        };
        let Some(version) = meta[VERSION_KEY].as_str() else {
            let is_unknown =
                |version: &&str| !STATELESS_VERSIONS.contains(version) && !has_handshake(version);
            return Err(text(headers, VERSION_HEADER)
                .filter(is_unknown)
                .map_or(Error::MissingMeta(VERSION_KEY), unsupported));
        };
        check_header(headers, VERSION_HEADER, &meta[VERSION_KEY], true)?;
        if !STATELESS_VERSIONS.contains(&version) {
            return Err(unsupported(version));
        }
        if !meta[CAPABILITIES_KEY].is_object() {
            return Err(Error::MissingMeta(CAPABILITIES_KEY));
        }
        check_header(headers, METHOD_HEADER, &self.method.as_str().into(), true)
    }
}

fn has_handshake(version: &str) -> bool {
    HANDSHAKE_VERSIONS.contains(&version) || OLDER_VERSIONS.contains(&version)
}

pub(super) fn has_stateless_version(headers: &HeaderMap) -> bool {
    text(headers, VERSION_HEADER).is_some_and(|version| STATELESS_VERSIONS.contains(&version))
}

/// Whether the request's protocol version allows batches, as 2025-03-26 and earlier do. Those versions had no version
/// header, so a missing header counts too. Newer clients send the header even for those versions.
pub(super) fn allows_batches(headers: &HeaderMap) -> bool {
    text(headers, VERSION_HEADER)
        .is_none_or(|version| version == LAST_WITH_BATCHES || OLDER_VERSIONS.contains(&version))
}

/// Deserializes params. The error names the member at fault.
pub(super) fn parse<T: DeserializeOwned>(params: &Value) -> Result<T, Error> {
    serde_path_to_error::deserialize(params)
        .map_err(|error| Error::InvalidParams(format!("Invalid params: {error}")))
}

/// Checks that a header matches the value in the body that it mirrors, so that a proxy and the server cannot be told
/// different things. A missing header is an error only if it is `required` and the value is not null.
pub(super) fn check_header(
    headers: &HeaderMap,
    name: &str,
    value: &Value,
    required: bool,
) -> Result<(), Error> {
    if required && !value.is_null() && !headers.contains_key(name) {
        return Err(Error::HeaderMismatch(format!(
            "The {name} header is missing"
        )));
    }
    let mirrors = |header: &http::HeaderValue| {
        let header = header.to_str().ok()?;
        let header = match header
            .strip_prefix("=?base64?")
            .and_then(|rest| rest.strip_suffix("?="))
        {
            Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?,
            None => header.to_owned(),
        };
        Some(match value {
            Value::String(text) => header == *text,
            Value::Number(_) | Value::Bool(_) => json::same(&header.parse().ok()?, value),
            _ => false,
        })
    };
    match headers
        .get_all(name)
        .iter()
        .all(|header| mirrors(header) == Some(true))
    {
        true => Ok(()),
        false => Err(Error::HeaderMismatch(format!(
            "The {name} header does not match the body"
        ))),
    }
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
