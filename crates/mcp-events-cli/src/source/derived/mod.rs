//! What a provider's body says only by comparing or joining its parts. Mappings read it at `/derived`.

mod github;
mod slack;
mod stripe;

use serde_json::Value;

use super::Provider;

pub(super) fn add(provider: Provider, body: &mut Value) {
    let derived = match provider {
        Provider::Github => github::derive(body),
        Provider::Slack => slack::derive(body),
        Provider::Stripe => stripe::derive(body),
        Provider::StandardWebhooks => return,
    };
    if let Value::Object(members) = body {
        members.insert("derived".into(), derived);
    }
}

/// An array's items. Anything else has none.
fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}
