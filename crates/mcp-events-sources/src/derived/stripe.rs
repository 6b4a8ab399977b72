//! Derives what changed. A Stripe event has only the object as it is now, and its previous attributes.

use serde_json::{Value, json};

use super::list;

/// The attributes that every new billing period changes. Since API version 2025-03-31 the period is in the items.
const RENEWED: [&str; 4] = [
    "current_period_start",
    "current_period_end",
    "latest_invoice",
    "items",
];

pub(super) fn derive(body: &Value) -> Value {
    let (object, previous) = (
        &body["data"]["object"],
        &body["data"]["previous_attributes"],
    );
    let changed: Vec<&String> = previous
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys())
        .collect();
    let is_renewal = !changed.is_empty()
        && changed.iter().all(|name| RENEWED.contains(&name.as_str()))
        && previous
            .get("items")
            .is_none_or(|before| differ_only_in_period(before, &object["items"]));
    let mode = if body["livemode"] == false {
        "/test"
    } else {
        ""
    };
    json!({
        "changed": changed,
        "renewal": is_renewal,
        "refunded": refunded(object, previous),
        "dashboard": format!("https://dashboard.stripe.com{mode}"),
    })
}

/// Returns the amount of a charge's latest refund. The charge's `amount_refunded` is the total of all its refunds.
fn refunded(charge: &Value, previous: &Value) -> Option<i64> {
    let total = charge["amount_refunded"].as_i64()?;
    match previous["amount_refunded"].as_i64() {
        Some(before) => total.checked_sub(before),
        None => charge["refunds"]["data"][0]["amount"]
            .as_i64()
            .or(Some(total)),
    }
}

fn differ_only_in_period(before: &Value, after: &Value) -> bool {
    let (before, after) = (list(&before["data"]), list(&after["data"]));
    let is_same = |(before, after): (&Value, &Value)| {
        let mut members = before.as_object().into_iter().flatten();
        members.all(|(name, value)| name.starts_with("current_period_") || after[name] == *value)
    };
    before.len() == after.len() && before.iter().zip(after).all(is_same)
}
