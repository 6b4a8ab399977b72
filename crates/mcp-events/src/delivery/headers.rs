//! The headers of a message: those of Standard Webhooks, and its trace context.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::Target;
use crate::time::WallTime;
use crate::webhook;

/// What a message's headers say of it, whichever attempt sends it.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) webhook_id: &'a str,
    pub(crate) traceparent: Option<&'a str>,
}

impl<'a> Message<'a> {
    pub(crate) fn untraced(webhook_id: &'a str) -> Self {
        Self {
            webhook_id,
            traceparent: None,
        }
    }
}

pub(super) fn signed_headers(
    target: &Target,
    Message {
        webhook_id,
        traceparent,
    }: Message<'_>,
    body: &[u8],
    now: WallTime,
) -> HeaderMap {
    let timestamp = now.unix_seconds();
    let mut signatures = target.secret.sign(webhook_id, timestamp, body);
    if let Some((previous, _)) = target
        .previous_secret
        .as_deref()
        .filter(|(_, until)| now < *until)
    {
        signatures = format!(
            "{signatures} {}",
            previous.sign(webhook_id, timestamp, body)
        );
    }
    let ascii =
        |text: &str| HeaderValue::from_str(text).expect("ids and signatures are header-safe");
    let mut headers = HeaderMap::with_capacity(8);
    headers.insert(
        CONTENT_TYPE,
        const { HeaderValue::from_static("application/json") },
    );
    headers.insert(
        const { HeaderName::from_static(webhook::ID) },
        ascii(webhook_id),
    );
    headers.insert(
        const { HeaderName::from_static(webhook::TIMESTAMP) },
        timestamp.into(),
    );
    headers.insert(
        const { HeaderName::from_static(webhook::SIGNATURE) },
        ascii(&signatures),
    );
    headers.insert(
        const { HeaderName::from_static(webhook::SUBSCRIPTION) },
        ascii(&target.id),
    );
    if let Some(value) = traceparent.and_then(|it| HeaderValue::from_str(it).ok()) {
        headers.insert(const { HeaderName::from_static("traceparent") }, value);
    }
    headers
}
