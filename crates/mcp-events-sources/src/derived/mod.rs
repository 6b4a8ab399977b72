//! Computes values that a provider's body gives only by comparing or joining its parts. Mappings read
//! them at `/derived`.

mod alertmanager;
mod github;
mod gitlab;
mod linear;
mod sentry;
mod slack;
mod stripe;

use serde_json::Value;

pub(super) use self::github::is_forks_run;
pub(super) use self::gitlab::is_forks_pipeline;
use super::Provider;

/// GitHub's severities and Sentry's levels, each from lowest to highest.
const SCALES: [&[&str]; 2] = [
    &["low", "medium", "high", "critical"],
    &["debug", "info", "warning", "error", "fatal"],
];

pub(super) fn add(provider: Provider, body: &mut Value) {
    if let Some(derive) = deriver(provider).filter(|_| body.is_object()) {
        body["derived"] = derive(body);
    }
}

/// Undoes [`add`].
pub(super) fn remove(provider: Provider, body: &mut Value) {
    if let (Some(_), Value::Object(members)) = (deriver(provider), body) {
        members.shift_remove("derived");
    }
}

fn deriver(provider: Provider) -> Option<fn(&Value) -> Value> {
    Some(match provider {
        Provider::Github => github::derive,
        Provider::Slack => slack::derive,
        Provider::Stripe => stripe::derive,
        Provider::Gitlab => gitlab::derive,
        Provider::Linear => linear::derive,
        Provider::Sentry => sentry::derive,
        Provider::Alertmanager => alertmanager::derive,
        _ => return None,
    })
}

/// Returns a severity or a level together with all the lower ones. A filter such as `min_severity` matches if its
/// argument is in this list.
pub fn at_least(word: &str) -> Option<&'static [&'static str]> {
    SCALES.into_iter().find_map(|scale| {
        let place = scale.iter().position(|it| it.eq_ignore_ascii_case(word))?;
        Some(&scale[..=place])
    })
}

/// Returns an array's items, or an empty slice for any other value.
fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}
