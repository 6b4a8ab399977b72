//! The test kit: graders for servers and receivers, written from SEP-3415 and OpenAI's guide.
//!
//! Each grader is a table of checks. A check ends in a `Verdict`, and a [`Report`] shows them all.

mod junit;
pub mod receiver;
mod report;
mod row;
pub mod server;
mod signature;
mod verdict;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub use self::report::{Report, ReportFlags};
pub use self::server::TriggerFlags;
pub use self::signature::Signed;
use self::verdict::{About, Evidence, Stop, Verdict};

const ID: &str = "webhook-id";
const TIMESTAMP: &str = "webhook-timestamp";
const SIGNATURE: &str = "webhook-signature";
const SUBSCRIPTION: &str = "x-mcp-subscription-id";

/// Returns sixteen random characters that are safe in a header and in a path.
fn nonce() -> String {
    let mut bytes = [0; 12];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    URL_SAFE_NO_PAD.encode(bytes)
}

/// Formats a message's content type, webhook headers and body for a report.
fn describe(headers: &http::HeaderMap, body: &[u8]) -> String {
    let shown = ["content-type", ID, TIMESTAMP, SIGNATURE, SUBSCRIPTION]
        .into_iter()
        .filter_map(|name| {
            headers
                .get(name)
                .map(|value| format!("{name}: {}; ", String::from_utf8_lossy(value.as_bytes())))
        });
    format!(
        "{}{}",
        shown.collect::<String>(),
        String::from_utf8_lossy(body)
    )
}
