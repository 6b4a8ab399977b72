//! What a provider's body says only by comparing or joining its parts. Mappings read it at `/derived`.

mod alertmanager;
mod github;
mod gitlab;
mod linear;
mod sentry;
mod slack;
mod stripe;

use serde_json::Value;

use super::Provider;

/// GitHub's severities and Sentry's levels, each from the least.
const SCALES: [&[&str]; 2] = [
    &["low", "medium", "high", "critical"],
    &["debug", "info", "warning", "error", "fatal"],
];

pub(super) fn add(provider: Provider, body: &mut Value) {
    let derived = match provider {
        Provider::Github => github::derive(body),
        Provider::Slack => slack::derive(body),
        Provider::Stripe => stripe::derive(body),
        Provider::Gitlab => gitlab::derive(body),
        Provider::Linear => linear::derive(body),
        Provider::Sentry => sentry::derive(body),
        Provider::Alertmanager => alertmanager::derive(body),
        _ => return,
    };
    if let Value::Object(members) = body {
        members.insert("derived".into(), derived);
    }
}

/// A severity or a level, and each lower one, for a filter such as `min_severity` to look in.
pub(crate) fn at_least(word: &str) -> Option<&'static [&'static str]> {
    SCALES.into_iter().find_map(|scale| {
        let place = scale.iter().position(|it| it.eq_ignore_ascii_case(word))?;
        Some(&scale[..=place])
    })
}

/// An array's items. Anything else has none.
fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}
