//! Turns the body of a verified webhook request into events.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use mcp_events::NewEvent;
use mcp_events_util::json::{TooDense, check_density};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::{Item, Outcome, Place, Source, Withheld};

/// The most items in one request. A request's events are stored in one transaction.
const MAX_ITEMS: usize = 10_000;

/// What a request held, ready to be [stored](Source::store).
#[derive(Default)]
pub struct Reading {
    /// The answer, if the request only tests that the endpoint is there.
    pub(crate) handshake: Option<Value>,
    pub(crate) events: Vec<NewEvent>,
    /// The subjects that have changed their state with no event.
    pub(crate) changed_subjects: Vec<String>,
    /// Why the body, or an item of it, made no event.
    pub(crate) ignored: Vec<String>,
    /// For each item that was held back, what the stranger did and how to admit them.
    pub(crate) held_back: Vec<String>,
    /// Why an item could not be read, or was not sent.
    pub(crate) bad_items: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("the body is not UTF-8")]
    NotText,
    #[error("the body is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("the body has more than {MAX_ITEMS} items")]
    TooManyItems,
    #[error("the body is refused, because {0}")]
    TooDense(#[from] TooDense),
}

pub(crate) fn read(
    source: &Source,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Reading, Unreadable> {
    let text = source.provider.text(body).ok_or(Unreadable::NotText)?;
    let as_string;
    let json: &RawValue = match serde_json::from_str(&text) {
        Ok(json) => json,
        Err(_) if source.is_plain && !is_meant_as_json(headers, &text) => {
            as_string = to_raw_value(&text)?;
            &as_string
        }
        Err(error) => return Err(error.into()),
    };
    check_density(json.get())?;
    let mut reading = Reading::default();
    if let Some(cause) = source.privacy_in(headers) {
        reading.ignored.push(cause.into());
        return Ok(reading);
    }
    let Some(pointer) = &source.description.items else {
        let item = identified(source, headers, json, None)?;
        reading.handshake = source.provider.handshake(headers, &item.value);
        if reading.handshake.is_none() {
            reading.add(source, item)?;
        }
        return Ok(reading);
    };

    let list = pointer
        .find(json)
        .and_then(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()).ok());
    let Some(list) = list else {
        reading.ignored.push(format!(
            "the body has no list at {:?}, where items points",
            pointer.as_str()
        ));
        return Ok(reading);
    };
    if list.len() > MAX_ITEMS {
        return Err(Unreadable::TooManyItems);
    }
    reading.bad_items.extend(source.provider.omission(json));
    for (index, json) in list.into_iter().enumerate() {
        let item = identified(source, headers, json, Some(index));
        if let Err(error) = item.and_then(|item| reading.add(source, item)) {
            reading.bad_items.push(format!(
                "an item cannot be read, and the others were taken: {error}"
            ));
        }
    }
    Ok(reading)
}

impl Reading {
    fn add(&mut self, source: &Source, item: Item<'_>) -> serde_json::Result<()> {
        let kind = format!("{:.64}", item.kind);
        self.changed_subjects
            .extend(source.unreported_subjects(&item));
        match source.events(item)? {
            Outcome::Events(events) if events.is_empty() => self.ignored.push(format!(
                "no event type takes this body, of the kind {kind:?}"
            )),
            Outcome::Events(events) => self.events.extend(events),
            Outcome::Withheld(Withheld::Private(cause)) => self.ignored.push(cause.into()),
            Outcome::Withheld(Withheld::Stranger(cause)) => self.held_back.push(cause),
        }
        Ok(())
    }
}

/// Makes an item with its id and kind. `index` is the item's place in the body's list, if the body is a list.
fn identified<'a>(
    source: &Source,
    headers: &HeaderMap,
    json: &'a RawValue,
    index: Option<usize>,
) -> serde_json::Result<Item<'a>> {
    let id = source.description.id.iter().find_map(|place| {
        let id = place.text(headers, json)?;
        match (place, index) {
            // An id in a header is the same for all the request's items, so the index is added.
            (Place::Header { .. }, Some(index)) => Some(format!("{id}-{index}")),
            _ => Some(id),
        }
    });
    let kind = source
        .description
        .kind
        .as_ref()
        .and_then(|place| place.text(headers, json));
    Ok(Item {
        id,
        kind: kind.unwrap_or_default(),
        ..source.item(json)?
    })
}

fn is_meant_as_json(headers: &HeaderMap, text: &str) -> bool {
    let declared = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    match declared {
        Some(kind) if kind.contains("json") => !text.is_empty(),
        Some(kind) if kind.starts_with("text/") => false,
        _ => text.trim_start().starts_with(['{', '[']),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Provider, SourceConfig};

    #[test]
    fn a_gitlab_request_is_known_by_its_own_uuid_and_not_by_the_one_that_it_shares() {
        let config = SourceConfig::new("it", Provider::Gitlab, mcp_events::Access::Authenticated);
        let source = config.webhook(&["s"]).unwrap();
        let mut headers = HeaderMap::new();
        headers.insert("x-gitlab-event-uuid", "shared".parse().unwrap());
        headers.insert("x-gitlab-webhook-uuid", "own".parse().unwrap());
        let item = identified(&source, &headers, RawValue::NULL, None).unwrap();
        assert_eq!(item.id.as_deref(), Some("own"));
    }
}
