//! Errors as RFC 9457 problem documents.

use std::fmt::Display;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use mcp_events::{OperationError, PublishError, PublishErrorKind};
use mcp_events_util::net::{self, BodyError};
use serde_json::json;

#[derive(Debug)]
pub(super) struct Problem {
    status: StatusCode,
    detail: String,
    /// The event at fault, in a batch.
    index: Option<usize>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            status,
            detail: detail.to_string(),
            index: None,
        }
    }

    pub(super) fn malformed(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub(super) fn of_body(error: BodyError, limit: usize) -> Self {
        match error {
            BodyError::TooLarge => Self::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over {limit} bytes"),
            ),
            BodyError::Incomplete => Self::malformed("the body did not arrive whole and in time"),
        }
    }

    pub(super) fn detail(&self) -> &str {
        &self.detail
    }

    pub(super) fn at(self, index: Option<usize>) -> Self {
        Self { index, ..self }
    }

    pub(super) async fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is nothing at this path")
    }

    pub(super) async fn wrong_method() -> Self {
        Self::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this path does not take that method",
        )
    }
}

pub(super) async fn read_body(
    body: axum::body::Body,
    limit: usize,
) -> Result<bytes::Bytes, Problem> {
    net::read_body(body, limit)
        .await
        .map_err(|error| Problem::of_body(error, limit))
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self {
            status,
            detail,
            index,
        } = self;
        let mut document = json!({ "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
        if let Some(index) = index {
            document["index"] = index.into();
        }
        let advice = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (
            status,
            advice,
            [(CONTENT_TYPE, "application/problem+json")],
            Json(document),
        )
            .into_response()
    }
}

impl From<PublishError> for Problem {
    fn from(error: PublishError) -> Self {
        let status = match error.kind {
            PublishErrorKind::Malformed => StatusCode::BAD_REQUEST,
            PublishErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            PublishErrorKind::Mismatch => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, &error).at(error.index)
    }
}

impl From<OperationError> for Problem {
    fn from(error: OperationError) -> Self {
        match error {
            OperationError::Invalid(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, error),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}
