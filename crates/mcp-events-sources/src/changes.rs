//! Splits a poll's answer into items, and compares them with the items that were seen before.
//!
//! Only hashes of the items are remembered. The hashes are stored, so the way that they are made is a stored format and
//! must not change.

use std::collections::{BTreeMap, HashMap, HashSet};

use aws_lc_rs::digest::{SHA256, digest};
use mcp_events::NewEvent;
use mcp_events_util::mask::Mask;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use url::Url;

use super::place::scalar;
use super::{Item, Outcome, Place, Pointer, PollConfig, Source, Target, feed, watch};

pub(crate) const MAX_ITEMS: usize = 100_000;
/// How deep JSON is put in canonical form. Each level parses its text again, so deeper values are compared as written.
const MAX_DEPTH: usize = 32;
/// How many entries that have left a feed are still remembered. A feed shows only its latest entries, and an old entry
/// that comes back must not count as new. Past this limit, all the entries that have left are forgotten.
const MAX_REMEMBERED_ENTRIES: usize = 10_000;

/// One page of an answer. Only a list at a URL can have several.
pub struct Page {
    /// The page's text.
    pub text: String,
    /// Where it came from after any redirects, if the target is a URL.
    pub url: Option<Url>,
}

/// The items of one answer.
#[derive(Default)]
pub struct Listing {
    /// In the order of the answer.
    pub entries: Vec<Entry>,
    /// Why items were left out.
    pub problems: Vec<String>,
}

/// One item of an answer.
pub struct Entry {
    /// `None` if the source has no `id`, or the whole answer is one item.
    pub id: Option<String>,
    /// The item's JSON, as it was received.
    pub json: Box<RawValue>,
    /// A hash of the item's id, which identifies the item from one poll to the next.
    pub key: i64,
    /// A hash of the item's content, without the ignored parts.
    pub hash: i64,
    /// The page that it is on, counted from 0.
    pub page: usize,
    /// Other keys under which the item may have been seen, since how a feed's entry is known depends on its neighbours.
    pub aliases: Vec<i64>,
}

/// How an answer differs from what was seen before.
pub enum Change<'a> {
    /// An item is new.
    Added(&'a Entry),
    /// An item's content has changed.
    Changed(&'a Entry),
    /// The item with this key is no longer listed.
    Gone(i64),
}

/// Splits an answer into items. An answer that holds no list is an error that says why, and not an empty list.
pub fn list(
    source: &Source,
    poll_config: &PollConfig,
    pages: &[Page],
    mask: &Mask,
) -> Result<Listing, String> {
    let ignored = Vec::from_iter(
        poll_config
            .ignore
            .iter()
            .map(|it| Vec::from_iter(it.steps())),
    );
    let (mut listing, mut problems) = (Listing::default(), Problems::default());
    let mut pages_by_key = HashMap::new();
    for (page, Page { text, url }) in pages.iter().enumerate() {
        let entry = |json: Box<RawValue>| Entry {
            id: None,
            key: 0,
            hash: content_hash(&json, &ignored),
            json,
            page,
            aliases: Vec::new(),
        };
        let mut entries = Vec::new();
        let mut add = |mut entry: Entry| match identify(source, &entry.json, entry.hash) {
            Some((id, key)) => {
                (entry.id, entry.key) = (id, key);
                entries.push(entry);
            }
            None => problems.without_id += 1,
        };
        let picked = poll_config
            .selector
            .as_ref()
            .map(|it| watch::Page::parse(text)?.text(Some(it)));
        let picked = picked.transpose()?;
        let text = picked.as_ref().unwrap_or(text);
        match url.as_ref().filter(|_| source.provider.reads_feeds()) {
            Some(url) => {
                for one in feed::entries(text, &link_base(url, mask))? {
                    let ids = [&one.long_id].into_iter().chain(&one.made_ids);
                    let aliases = ids.map(|id| hash(id)).collect();
                    add(Entry {
                        aliases,
                        ..entry(one.json)
                    });
                }
                tell_apart(&mut entries);
            }
            None if is_list(source, poll_config) => {
                split(source, poll_config, text, mask)?
                    .into_iter()
                    .map(entry)
                    .for_each(add);
            }
            None => entries.push(entry(json_or_text(text))),
        }
        for entry in entries {
            match pages_by_key.insert(entry.key, page) {
                None => listing.entries.push(entry),
                Some(earlier) if earlier == page => {
                    problems.repeated.push(entry.id.unwrap_or_default())
                }
                // The list grew between two requests, and pushed the item to the next page.
                Some(_) => {}
            }
        }
        if listing.entries.len() > MAX_ITEMS {
            return Err(too_many());
        }
    }
    listing.problems = problems.describe(source, mask);
    match listing.problems.first() {
        Some(problem) if listing.entries.is_empty() => Err(problem.clone()),
        _ => Ok(listing),
    }
}

/// Splits a feed that a subscriber has asked for into its entries.
pub(crate) fn list_feed(source: &Source, page: Page) -> Result<Listing, String> {
    let url = page.url.clone().ok_or("a feed needs its URL")?;
    list(
        source,
        &PollConfig::new(Target::Url(url)),
        &[page],
        &Mask::new([], []),
    )
}

/// Returns the folder of a feed's URL, against which its relative links are resolved. Subscribers see those links, so if
/// the path seems to hold a secret, this is only the origin.
fn link_base(url: &Url, mask: &Mask) -> Url {
    let mut base = url.join("./").unwrap_or_else(|_| url.clone());
    base.set_username("")
        .and(base.set_password(None))
        .unwrap_or_default();
    if mask.clean(base.path()) != base.path() {
        base.set_path("/");
    }
    base
}

/// Where entries of a feed have the same key, swaps it for their first alias, which is more exact.
fn tell_apart(entries: &mut [Entry]) {
    let mut counts = HashMap::<i64, usize>::new();
    entries
        .iter()
        .for_each(|it| *counts.entry(it.key).or_default() += 1);
    for entry in entries.iter_mut().filter(|it| counts[&it.key] > 1) {
        std::mem::swap(&mut entry.key, &mut entry.aliases[0]);
    }
}

fn too_many() -> String {
    format!("the answer has more than {MAX_ITEMS} items")
}

/// Whether the source's answers are lists of items. If not, the whole answer is one item.
pub fn is_list(source: &Source, poll_config: &PollConfig) -> bool {
    source.description.items.is_some() || poll_config.lines
}

/// Returns how the items differ from those seen before. `seen` maps the key of each earlier item to its hash.
pub fn compare<'a>(
    source: &Source,
    listing: &'a Listing,
    seen: &HashMap<i64, i64>,
) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    for entry in &listing.entries {
        match seen.get(&entry.key) {
            None => changes.push(Change::Added(entry)),
            Some(&hash) if hash != entry.hash => changes.push(Change::Changed(entry)),
            Some(_) => {}
        }
    }
    if source.provider.reads_feeds() {
        // Feeds put the latest first.
        changes.reverse();
        if seen.len() <= listing.entries.len() + MAX_REMEMBERED_ENTRIES {
            return changes;
        }
    }
    let present: HashSet<i64> = listing.entries.iter().map(|entry| entry.key).collect();
    let gone = seen.keys().filter(|key| !present.contains(key));
    changes.extend(gone.map(|&key| Change::Gone(key)));
    changes
}

/// Returns a hash of what the source polls and how it reads the answer. When this hash changes, the items seen before
/// can no longer be compared with new answers. With `ignore` left empty, it says only whether their ids can.
pub fn fingerprint(source: &Source, poll_config: &PollConfig, ignore: &[Pointer]) -> i64 {
    let mut target = match &poll_config.target {
        Target::Url(url) => json!({ "url": url }),
        Target::Command(program) => json!({ "command": program.words() }),
        Target::Tool { name, arguments } => json!({ "tool": name, "arguments": arguments }),
        Target::Resource(uri) => json!({ "resource": uri }),
    };
    if let Some(server) = &poll_config.server {
        target["server"] = json!(server.words());
    }
    if let Some(selector) = &poll_config.selector {
        target["selector"] = selector.as_str().into();
    }
    let items = source.description.items.as_ref().map(|it| it.as_str());
    let ignore = Vec::from_iter(ignore.iter().map(|it| it.as_str()));
    let mut all = json!([
        source.provider,
        target,
        items,
        id_pointer(source),
        ignore,
        poll_config.lines
    ]);
    all.sort_all_objects();
    hash(&all.to_string())
}

impl Entry {
    /// Returns the events that this item makes. `kind` is `added` or `changed`.
    pub fn events(&self, source: &Source, kind: &str) -> serde_json::Result<Vec<NewEvent>> {
        Ok(match source.events(self.item(source, kind)?)? {
            Outcome::Events(events) => events,
            // This does not happen: no provider that is polled has strangers or private items.
            Outcome::Withheld(_) => Vec::new(),
        })
    }

    /// Returns the name and the `data` of each event that [`events`](Self::events) would make, for a dry run.
    pub fn preview(&self, source: &Source, kind: &str) -> serde_json::Result<Vec<(String, Value)>> {
        let summaries = source
            .summaries(&mut self.item(source, kind)?)
            .unwrap_or_default();
        Ok(summaries.into_iter().map(|it| (it.name, it.data)).collect())
    }

    /// Converts the entry to an item for the mappings. `kind` is `added` or `changed`.
    fn item(&self, source: &Source, kind: &str) -> serde_json::Result<Item<'_>> {
        Ok(Item {
            id: self.id.clone(),
            kind: kind.into(),
            ..source.item(&self.json)?
        })
    }
}

fn split(
    source: &Source,
    poll_config: &PollConfig,
    answer: &str,
    mask: &Mask,
) -> Result<Vec<Box<RawValue>>, String> {
    let pointer = source.description.items.as_ref();
    let place = pointer.map_or("", |it| it.as_str());
    // Some programs, such as `sqlite3 -json`, print nothing for an empty list.
    if place.is_empty()
        && answer.trim().is_empty()
        && matches!(poll_config.target, Target::Command(_))
    {
        return Ok(Vec::new());
    }
    let whole = &*json_or_text(answer);
    let found = pointer.and_then(|it| it.find(whole));
    let missing = |what: &str| {
        let start = mask.start_of(whole.get(), 100);
        if let Err(error) = serde_json::from_str::<&RawValue>(answer)
            && whole.get().starts_with('"')
        {
            return format!(
                "the answer is not JSON ({error}), so it has no {what} for items; it begins {start}"
            );
        }
        format!("the answer has no {what} at {place:?}, where items points; it begins {start}")
    };
    // A tool may return its list as one content block for each item. A list of one item then arrives as a bare object.
    if !poll_config.lines
        && place.is_empty()
        && matches!(poll_config.target, Target::Tool { .. })
        && whole.get().starts_with('{')
    {
        return Ok(vec![whole.to_owned()]);
    }
    if !poll_config.lines {
        let items = found.and_then(|it| serde_json::from_str::<Vec<&RawValue>>(it.get()).ok());
        let items = items.ok_or_else(|| missing("list"))?;
        if items.len() > MAX_ITEMS {
            return Err(too_many());
        }
        return Ok(items.into_iter().map(ToOwned::to_owned).collect());
    }
    let text = if place.is_empty() {
        answer.to_owned()
    } else {
        let text = found.and_then(|it| serde_json::from_str(it.get()).ok());
        text.ok_or_else(|| missing("text"))?
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let lines = lines.filter(|line| !line.is_empty());
    if lines.clone().count() > MAX_ITEMS {
        return Err(too_many());
    }
    Ok(lines.map(json_or_text).collect())
}

fn json_or_text(text: &str) -> Box<RawValue> {
    serde_json::from_str(text)
        .unwrap_or_else(|_| to_raw_value(text.trim_end()).expect("a string is JSON"))
}

/// Returns an item's id, if that is a string or a number, and its key. Returns `None` if the item has no id.
///
/// If the config sets no `id`, an object's id is at `/id`, and any other value is its own id.
fn identify(source: &Source, json: &RawValue, content_hash: i64) -> Option<(Option<String>, i64)> {
    let found = match source.description.id.first() {
        Some(Place::Body(pointer)) => pointer.find(json)?,
        _ if json.get().starts_with('{') => Pointer::try_from("/id".to_owned()).ok()?.find(json)?,
        _ => json,
    };
    match scalar(found) {
        Some(id) if id.is_empty() => None,
        Some(id) => Some((Some(id.clone()), hash(&id))),
        None if found.get() == "null" => None,
        None if found.get().len() == json.get().len() => Some((None, content_hash)),
        None => Some((None, self::content_hash(found, &[]))),
    }
}

fn id_pointer(source: &Source) -> &str {
    match source.description.id.first() {
        Some(Place::Body(pointer)) => pointer.as_str(),
        _ => "/id",
    }
}

fn content_hash(json: &RawValue, ignored: &[Vec<String>]) -> i64 {
    let mut text = String::new();
    write_canonical(
        json,
        &Vec::from_iter(ignored.iter().map(Vec::as_slice)),
        0,
        &mut text,
    );
    hash(&text)
}

/// Writes a canonical form of the JSON, which is the same however the JSON is ordered, spaced or escaped. Numbers are
/// not rounded. `ignored` holds the remaining steps of each pointer whose target is left out.
fn write_canonical(json: &RawValue, ignored: &[&[String]], depth: usize, out: &mut String) {
    let text = json.get();
    out.push('(');
    let mut write_part = |name: &str, part: &RawValue| {
        let applies = |steps: &&&[String]| {
            steps
                .first()
                .is_some_and(|step| step == "*" || step == name)
        };
        let within = Vec::from_iter(ignored.iter().filter(applies).map(|steps| &steps[1..]));
        if within.iter().all(|steps| !steps.is_empty()) {
            out.extend([&name.len().to_string(), ":", name]);
            write_canonical(part, &within, depth + 1, out);
            out.push(',');
        }
    };
    match text.as_bytes()[0] {
        _ if depth > MAX_DEPTH => *out += text,
        b'{' if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) => {
            members
                .iter()
                .for_each(|(name, member)| write_part(name, member));
            out.push('}');
        }
        b'[' if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| write_part(&index.to_string(), item));
            out.push(']');
        }
        b'"' if text.contains('\\')
            && let Ok(string) = mcp_events_util::json::parse(text) =>
        {
            *out += &string.to_string()
        }
        b'-' | b'0'..=b'9' if text.contains('.') && !text.contains(['e', 'E']) => {
            *out += text.trim_end_matches('0').trim_end_matches('.');
        }
        _ => *out += text,
    }
}

/// Returns the first eight bytes of the text's SHA-256.
pub(crate) fn hash(text: &str) -> i64 {
    let digest = digest(&SHA256, text.as_bytes());
    i64::from_be_bytes(*digest.as_ref().first_chunk().expect("it has 32 bytes"))
}

#[derive(Default)]
struct Problems {
    without_id: usize,
    repeated: Vec<String>,
}

impl Problems {
    fn describe(&self, source: &Source, mask: &Mask) -> Vec<String> {
        let items = |count: usize| {
            if count == 1 {
                "1 item is".into()
            } else {
                format!("{count} items are")
            }
        };
        let mut problems = Vec::new();
        if self.without_id > 0 {
            let (items, place) = (items(self.without_id), id_pointer(source));
            problems.push(format!(
                "{items} left out, with no id at {place:?}; set id to what names each"
            ));
        }
        if let Some(first) = self.repeated.first() {
            let (items, first) = (items(self.repeated.len()), mask.start_of(first, 64));
            problems.push(format!(
                "{items} left out, with the same id as an earlier one, such as {first:?}"
            ));
        }
        problems
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Provider, SourceConfig};

    #[test]
    fn a_secret_at_the_end_of_a_quoted_answer_or_id_is_masked() {
        let mut config = SourceConfig::new("it", Provider::Poll, mcp_events::Access::Authenticated);
        config.items = serde_json::from_value(json!("")).unwrap();
        let poll_config = &PollConfig::new(Target::Resource("file:///list".into()));
        let source = &config.polled(poll_config.clone()).unwrap();
        let mask = Mask::new(["swordfish".into()], []);

        let page = format!("{}swordfish", "x".repeat(94));
        let cause = list(
            source,
            poll_config,
            &[Page {
                text: page,
                url: None,
            }],
            &mask,
        )
        .err()
        .unwrap();
        assert!(cause.contains("x***"), "{cause}");

        let id = format!("{}swordfish", "x".repeat(59));
        let twice = json!([id, id]).to_string();
        let listing = list(
            source,
            poll_config,
            &[Page {
                text: twice,
                url: None,
            }],
            &mask,
        )
        .unwrap();
        assert!(listing.problems[0].contains("x***"));
    }
}
