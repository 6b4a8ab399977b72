//! Redacts an explanation, so that an app can show it to its own user. No IO.
//!
//! The operator's sentences quote the event's data, and say more about a failure than a subscriber may be told. So each
//! sentence is written anew from the outcome, and nothing in the original can leak.

use serde_json::value::RawValue;

use super::is_of;
use crate::catalog::Catalog;
use crate::report::{Event, Explanation, Finding, Mode, Outcome};

/// Redacts an explanation in place. All of its findings must be about one principal, or else about one tenant. Only a
/// principal is shown the data of what was delivered to it.
pub(super) fn redact(explanation: &mut Explanation, catalog: &Catalog, is_for_principal: bool) {
    let Explanation { events, items, .. } = explanation;
    events
        .retain(|event| event.tenant.is_none() || items.iter().any(|it| it.tenant == event.tenant));
    // A tenant's event can have the same id as an event from before the type had tenants. The findings are then about
    // the tenant's event, so drop the other.
    let of_tenants = Vec::from_iter(
        events
            .iter()
            .filter(|it| it.tenant.is_some())
            .map(|it| it.name.clone()),
    );
    events.retain(|event| event.tenant.is_some() || !of_tenants.contains(&event.name));
    for event in events {
        (event.audience, event.traceparent) = (None, None);
        let was_delivered = items
            .iter()
            .any(|finding| has_delivered(finding, event, catalog));
        if !(is_for_principal && was_delivered) {
            event.data = RawValue::from_string("{}".into()).unwrap_or_default();
        }
    }
    for finding in items {
        finding.detail = sentence(finding);
    }
}

fn has_delivered(finding: &Finding, event: &Event, catalog: &Catalog) -> bool {
    finding.outcome == Outcome::Delivered
        && is_of(&finding.name, &event.name, catalog)
        && (event.tenant.is_none() || finding.tenant == event.tenant)
}

fn sentence(finding: &Finding) -> String {
    match (finding.outcome, &finding.argument, &finding.until) {
        (Outcome::Delivered, ..) if finding.mode != Mode::Webhook => {
            "It was given to the client.".into()
        }
        (Outcome::Delivered, ..) => "The callback accepted it.".into(),
        (Outcome::FilteredOut, Some(argument), _) => {
            format!("It does not satisfy the argument {argument}.")
        }
        (Outcome::FilteredOut, ..) => "It does not satisfy the arguments.".into(),
        (Outcome::NotVisible, ..) => "This subscriber may not see it.".into(),
        (Outcome::Expired, ..) => {
            let cause = finding
                .cause
                .as_deref()
                .unwrap_or_default()
                .replace('_', " ");
            format!("The subscription ended first: {cause}.")
        }
        (Outcome::Waiting, _, Some(until)) => {
            format!("It has yet to be delivered, and waits until {until}.")
        }
        (Outcome::Waiting, ..) => "It has yet to be delivered.".into(),
        (Outcome::GivenUp, ..) => {
            "The callback did not accept it, and its attempts are over.".into()
        }
        (Outcome::SubscribedLater, ..) => "The subscription began after it.".into(),
        (Outcome::Unknown, ..) => "What would tell is no longer kept.".into(),
    }
}
