//! Converts RSS, Atom and JSON Feed to one form of JSON.

mod split;
#[cfg(test)]
mod tests;

use feedparser_rs::{FeedVersion, ParseOptions, ParsedFeed, Person, TextConstruct, TextType};
use jiff::Timestamp;
use quick_xml::escape::unescape;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use url::Url;

use super::screen::visible_text;

/// The most characters of the feed's title, and of its authors' names, that each entry repeats.
const MAX_SHARED: usize = 200;
/// How many bytes the entries may take beyond four times the feed's size.
const MAX_GROWTH: usize = 16 << 20;

/// One entry of a feed. The hashes of its ids are stored, so the way that they are made must not change.
pub(super) struct Entry {
    /// Its `id` is the one that the feed gives it, or else is made of its link and its time.
    pub(super) json: Box<RawValue>,
    /// Tells it apart from other entries that have the same `id`.
    pub(super) long_id: String,
    /// The ids that it has to a parser that finds no id in it, and its time, its `dc:date` or neither.
    pub(super) made_ids: [String; 3],
}

/// What each entry takes from its feed.
struct Shared<'a> {
    title: Option<String>,
    authors: Vec<String>,
    base: &'a Url,
    is_rss: bool,
}

/// Parses a feed. Relative links are resolved against `base`.
pub(super) fn entries(text: &str, base: &Url) -> Result<Vec<Entry>, String> {
    let parts = split::split(text)?;
    let ParsedFeed { feed, version, .. } = parse(&parts.head)?;
    let short = |text: String| format!("{text:.MAX_SHARED$}");
    let is_atom = matches!(version, FeedVersion::Atom10 | FeedVersion::Atom03);
    let is_rss = !is_atom && version != FeedVersion::JsonFeed11;
    // In Atom and JSON Feed, an entry with no author has the feed's.
    let authors = feed.authors.iter().filter(|_| !is_rss).filter_map(name);
    let shared = Shared {
        title: feed
            .title_detail
            .as_ref()
            .map(|it| short(title(it, is_atom))),
        authors: authors.map(short).take(5).collect(),
        base,
        is_rss,
    };

    let (mut entries, mut room) = (Vec::new(), 4 * text.len() + MAX_GROWTH);
    for (one, number) in parts.entries.into_iter().zip(1..) {
        let mut parsed = parse(&[parts.opening.as_str(), &one, &parts.closing].concat())?;
        let Some(one) = parsed.entries.pop() else {
            let cause = parsed
                .bozo_exception
                .unwrap_or("its form is unknown".into());
            return Err(format!(
                "entry {number} of the feed cannot be read: {cause:.200}"
            ));
        };
        let entry = entry(&one, &shared, is_atom);
        room = room.checked_sub(entry.json.get().len()).ok_or(
            "the feed's entries are far larger than the feed, once each has its links and authors",
        )?;
        entries.push(entry);
    }
    Ok(entries)
}

fn parse(document: &str) -> Result<ParsedFeed, String> {
    // Only the text of any HTML is kept, so it needs no sanitising.
    let options = ParseOptions {
        sanitize_html: false,
        ..ParseOptions::default()
    };
    feedparser_rs::parse_with_options(document.as_bytes(), &options)
        .map_err(|error| format!("the feed cannot be read: {error}"))
}

fn entry(entry: &feedparser_rs::Entry, shared: &Shared<'_>, is_atom: bool) -> Entry {
    let title = entry.title_detail.as_ref().map(|it| title(it, is_atom));
    let content = entry.content.first().map(|it| {
        plain(
            &it.value,
            it.content_type
                .as_ref()
                .is_some_and(|it| it.contains("html")),
        )
    });
    let summary = match (&entry.summary_detail, &entry.summary) {
        (Some(summary), _) if is_atom => Some(plain(
            &summary.value,
            summary.content_type != TextType::Text,
        )),
        (_, summary) => summary
            .as_ref()
            .or(entry.media_description.as_ref())
            .map(|it| plain(it, shared.is_rss)),
    };
    let summary =
        summary.filter(|summary| !content.as_ref().is_some_and(|it| it.contains(summary)));
    let parts = [title.clone(), summary, content].into_iter().flatten();
    let parts = Vec::from_iter(parts.filter(|it| !it.is_empty()));
    let text = parts.join("\n");

    let given_id = entry.id.as_deref().unwrap_or_default().trim();
    // The parser leaves Atom's attributes escaped.
    let link =
        link(entry, given_id).map(|it| unescape(it).ok().filter(|_| is_atom).unwrap_or(it.into()));
    let link = link.as_deref();
    let resolve = |base: &Url| link.map(|link| base.join(link).map_or(link.to_owned(), Into::into));
    let dc_date = entry.dc_date.map(|it| it.to_rfc3339());
    let published = date(
        entry.published_str.as_deref(),
        entry.published.map(|it| it.to_rfc3339()),
    )
    .or(dc_date.clone());
    let updated = date(
        entry.updated_str.as_deref(),
        entry.updated.map(|it| it.to_rfc3339()),
    );
    let time = published.clone().or(updated);
    let start = format!("{:.200}", parts.first().map_or("", |it| it));
    // The time is added because some feeds give every entry the same link.
    let (dated, undated) = match shared.base.join("/").ok().and_then(|it| resolve(&it)) {
        Some(link) => (
            format!("{link} {}", published.as_deref().unwrap_or_default()),
            link,
        ),
        None => (
            format!("{} {start}", time.as_deref().unwrap_or_default()),
            start,
        ),
    };
    let id = if given_id.is_empty() {
        dated.trim()
    } else {
        given_id
    };
    let url = resolve(shared.base);
    let json = json!({
        "id": id,
        "feed": shared.title,
        "title": title,
        "url": url,
        "published": time,
        "authors": authors(entry, shared),
        "categories": categories(entry),
        "text": text,
    });
    let mark = published.unwrap_or(text);
    Entry {
        json: to_raw_value(&json).expect("it is JSON"),
        long_id: json!([id, link, title, mark]).to_string(),
        made_ids: [
            dated.trim().into(),
            format!("{undated} {}", dc_date.unwrap_or_default()),
            undated,
        ],
    }
}

/// Returns a date in RFC 3339, given its text and what the parser made of that. The parser overlooks a zone such as `+0200`.
fn date(text: Option<&str>, parsed: Option<String>) -> Option<String> {
    let seconds = |text: &str| Some(text.parse::<Timestamp>().ok()?.as_second());
    let exact = text.and_then(|it| it.parse::<Timestamp>().ok());
    let written = |time: Timestamp| time.strftime("%FT%T+00:00").to_string();
    match exact.filter(|it| parsed.as_deref().and_then(seconds) != Some(it.as_second())) {
        Some(exact) => Some(written(exact)),
        None => parsed.or_else(|| loose_date(text?).map(written)),
    }
}

/// Reads a date of RFC 822 that has a wrong weekday, a month in full or a colon in its zone, which the parser does not.
fn loose_date(text: &str) -> Option<Timestamp> {
    let words = Vec::from_iter(text.rsplit(',').next()?.split_whitespace());
    let [day, month, year, time, zone] = words[..] else {
        return None;
    };
    let zone = zone.replace(':', "").replace("UTC", "GMT");
    let date = jiff::fmt::rfc2822::parse(&format!("{day} {month:.3} {year} {time} {zone}"));
    Some(date.ok()?.timestamp())
}

/// Returns the link to an entry's page.
fn link<'a>(entry: &'a feedparser_rs::Entry, id: &'a str) -> Option<&'a str> {
    let links = || entry.links.iter().filter(|it| !it.href.is_empty());
    // The parser lists an id as a link too, even one that is no URL.
    let is_page =
        |link: &&feedparser_rs::Link| link.rel.as_deref().is_none_or(|it| it == "alternate");
    let page = links()
        .filter(is_page)
        .map(|it| it.href.as_str())
        .find(|it| *it != id);
    let own = links().filter(is_page).map(|it| it.href.as_str()).next();
    let own =
        own.filter(|it| entry.guidislink != Some(true) || mcp_events_util::web_url(it).is_some());
    let other = links().find(|it| !is_page(it) && it.rel.as_deref() != Some("enclosure"));
    page.or(own).or(other.map(|it| it.href.as_str()))
}

fn authors(entry: &feedparser_rs::Entry, shared: &Shared<'_>) -> Vec<String> {
    let people = entry
        .authors
        .iter()
        .chain(&entry.author_detail)
        .filter_map(name);
    let mut names = Vec::from_iter(people);
    if names.is_empty() {
        let of_source = entry.source.as_ref().and_then(|it| it.author.as_deref());
        names.extend(entry.author.as_deref().or(of_source).map(name_in));
    }
    if names.is_empty() {
        names.clone_from(&shared.authors);
    }
    distinct(names)
}

fn name(person: &Person) -> Option<String> {
    let name = person.name.as_deref().filter(|it| !it.is_empty());
    Some(name_in(name.or(person.email.as_deref())?))
}

/// Returns the name in a text such as `jo@example.com (Jo Bloggs)` or `Jo Bloggs <jo@example.com>`.
fn name_in(text: &str) -> String {
    let is_mark = |it: char| it.is_whitespace() || "()（）<>：".contains(it);
    let is_address = |it: &&str| {
        it.split_once('@')
            .is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
    };
    let rest = text
        .split(is_mark)
        .find(is_address)
        .map(|it| text.replace(it, ""));
    let name = rest.as_deref().unwrap_or_default().trim_matches(is_mark);
    if name.is_empty() { text } else { name }.to_owned()
}

/// Returns each category's term and label, so that a filter finds either. A term may be a code, while the label is
/// what a reader sees.
fn categories(entry: &feedparser_rs::Entry) -> Vec<String> {
    let of_tags = entry
        .tags
        .iter()
        .flat_map(|it| [Some(it.term.as_str()), it.label.as_deref()]);
    let names = of_tags
        .flatten()
        .chain(entry.dc_subject.iter().map(String::as_str));
    distinct(
        names
            .map(|it| html_escape::decode_html_entities(it).into())
            .collect(),
    )
}

fn distinct(mut names: Vec<String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.retain(|it| !it.is_empty() && seen.insert(it.clone()));
    names
}

/// RSS does not say whether a title is HTML. Entities in one are common, and a `<` is more often code than a tag.
fn title(title: &TextConstruct, is_atom: bool) -> String {
    let words = plain(
        &title.value,
        is_atom && title.content_type != TextType::Text,
    );
    plain(&html_escape::decode_html_entities(&words), false)
}

/// Returns the text as a reader sees it: without markup, and with single spaces. A filter then finds a phrase that
/// spans a tag or a line break, and does not match a link's address.
fn plain(text: &str, is_html: bool) -> String {
    let visible = is_html.then(|| visible_text(text));
    let mut words = visible.as_deref().unwrap_or(text).split_whitespace();
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |all, word| all + " " + word)
}
