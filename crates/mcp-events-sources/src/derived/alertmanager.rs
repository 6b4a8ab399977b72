//! Derives an alert's labels as a list, and a value that identifies the alert.

use serde_json::{Value, json};

pub(super) fn derive(alert: &Value) -> Value {
    let labels = alert["labels"].as_object().into_iter().flatten();
    let mut labels = Vec::from_iter(
        labels.filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?))),
    );
    labels.sort();
    // Senders that imitate Alertmanager may give no fingerprint.
    let name = match alert["fingerprint"].as_str() {
        Some(fingerprint) if !fingerprint.is_empty() => json!(fingerprint),
        _ if labels.is_empty() => Value::Null,
        _ => json!(labels),
    };
    json!({ "alert": name, "labels": labels })
}
