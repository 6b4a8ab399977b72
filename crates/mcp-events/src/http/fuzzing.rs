//! The HTTP layer's entry points for `cargo fuzz`.

use futures_util::{FutureExt, StreamExt, future};
use http_body_util::BodyExt;

use super::inner::{frames, message_in, rewrite};
use super::reply::{Reply, full, stream_response};
use super::standalone;

pub(crate) fn envelope([version, method, body]: [&str; 3]) {
    let given = [("mcp-protocol-version", version), ("mcp-method", method)]
        .into_iter()
        .filter(|(_, value)| !value.is_empty());
    let headers = given
        .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
        .collect();
    let response =
        standalone::respond(&headers, body.as_bytes()).unwrap_or_else(|refused| refused.response);
    assert!(!response.status().is_server_error());
    if let Err(refusal) = super::check_request(&headers, body.as_bytes()) {
        assert!(!refusal.status().is_server_error());
    }
}

/// Checks that rewriting an SSE stream with the identity function leaves the same messages.
pub(crate) fn stream(bytes: &[u8]) {
    let bytes = bytes::Bytes::copy_from_slice(bytes);
    let messages = |bytes| {
        frames(full(bytes))
            .filter_map(|frame| future::ready(message_in(&frame)))
            .collect::<Vec<_>>()
    };
    let compare = async {
        let response = stream_response(futures_util::stream::iter(
            bytes
                .chunks(7)
                .map(bytes::Bytes::copy_from_slice)
                .collect::<Vec<_>>(),
        ));
        let rewritten = rewrite(response, &Reply::anonymous(), future::ready)
            .await
            .collect()
            .await
            .expect("it cannot fail");
        let (before, after) = (
            messages(bytes.clone()).await,
            messages(rewritten.to_bytes()).await,
        );
        // A malformed stream ends at its fault. Read in smaller pieces, it can yield more messages before that.
        assert!(after.starts_with(&before), "{before:?} became {after:?}");
    };
    compare.now_or_never().expect("nothing in it waits");
}
