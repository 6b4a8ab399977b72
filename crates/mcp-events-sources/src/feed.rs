//! Converts RSS, Atom and JSON Feed to one form of JSON.

use std::fmt::Display;
use std::panic::catch_unwind;

use feed_rs::model::{Entry, Feed, FeedType, Text};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use url::Url;

use super::feed_person;
use super::feed_xml::{self, Prepared};
use super::screen::visible_text;

/// Parses a feed, and returns its entries as a JSON array.
pub(super) fn entries(bytes: &[u8], url: &Url) -> Result<Box<RawValue>, String> {
    // feed-rs panics on some text, such as a duration that is too long for 64 bits.
    let entries = match catch_unwind(|| read(bytes, url)) {
        Ok(entries) => entries?,
        Err(_) => {
            return Err("the feed's parser panicked on this answer; stderr says where".into());
        }
    };
    to_raw_value(&entries).map_err(|error| error.to_string())
}

fn read(bytes: &[u8], url: &Url) -> Result<Vec<Value>, String> {
    let bytes = mcp_events_util::without_bom(bytes).trim_ascii_start();
    let prepared = if bytes.starts_with(b"{") {
        Prepared {
            bytes: repaired_json(bytes).unwrap_or_else(|| bytes.to_vec()),
            ..Prepared::default()
        }
    } else {
        feed_xml::prepare(bytes).map_err(no_feed)?
    };

    // Relative links are resolved against the origin alone. The rest of the URL may be a secret, which
    // subscribers must not get.
    let base = url.origin().ascii_serialization();
    // Leave a missing id empty. feed-rs would make up an id that changes at each poll, or when the title is edited.
    let parser = feed_rs::parser::Builder::new()
        .base_uri(Some(base))
        .id_generator(|_, _, _| String::new())
        .build();
    let feed = parser.parse(prepared.bytes.as_slice()).map_err(no_feed)?;
    if feed.entries.is_empty() && prepared.items > 0 {
        return Err("the feed has items, but none can be read; it may be Atom 0.3, or RSS in an unknown namespace".into());
    }

    let mut entries = Vec::new();
    for (index, one) in feed.entries.iter().enumerate() {
        entries.push(entry(one, &feed, prepared.permalinks.contains(&index)));
    }
    Ok(entries)
}

fn no_feed(cause: impl Display) -> String {
    format!("the answer is no RSS, Atom or JSON Feed ({cause})")
}

fn repaired_json(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut feed: Value = serde_json::from_slice(bytes).ok()?;
    repair_authors(&mut feed);
    for item in feed.get_mut("items")?.as_array_mut()? {
        // JSON Feed asks readers to accept a number as an id, but feed-rs does not.
        if item["id"].is_number() {
            item["id"] = item["id"].to_string().into();
        }
        repair_authors(item);
    }
    serde_json::to_vec(&feed).ok()
}

fn repair_authors(owner: &mut Value) {
    let repair = |author: &mut Value| {
        if let Some(Value::String(name)) = author.get_mut("name") {
            *name = feed_person::repaired(name);
        }
    };
    if let Some(author) = owner.get_mut("author") {
        repair(author);
    }
    if let Some(Value::Array(authors)) = owner.get_mut("authors") {
        authors.iter_mut().for_each(repair);
    }
}

fn entry(entry: &Entry, feed: &Feed, has_permalink: bool) -> Value {
    // RSS does not say whether a title is HTML. Entities in one are common, and a `<` is more often code than a tag.
    let title = entry
        .title
        .as_ref()
        .map(|it| single_spaced(&html_escape::decode_html_entities(&words(it))));
    let summary = entry
        .summary
        .as_ref()
        .or(entry.media.first().and_then(|it| it.description.as_ref()));
    let content = entry
        .content
        .as_ref()
        .and_then(|it| Some(plain(it.body.as_ref()?, it.content_type.as_str())));
    let summary = summary
        .map(|text| match feed.feed_type {
            // feed-rs labels an RSS 1.0 description as plain text, but it holds HTML as in any other RSS.
            FeedType::RSS1 => plain(&text.content, "text/html"),
            _ => words(text),
        })
        .filter(|summary| !content.as_ref().is_some_and(|it| it.contains(summary)));
    let parts = Vec::from_iter(
        [title.clone(), summary, content]
            .into_iter()
            .flatten()
            .filter(|it| !it.is_empty()),
    );

    let is_page = |link: &&feed_rs::model::Link| {
        link.target.is_none() && link.rel.as_ref().is_none_or(|rel| rel == "alternate")
    };
    let permalink =
        Some(&entry.id).filter(|id| has_permalink && mcp_events_util::web_url(id).is_some());
    let page = entry.links.iter().find(is_page).map(|link| &link.href);
    let any_link = entry.links.first().map(|link| &link.href);
    let url = page.or(permalink).or(any_link);
    let published = entry
        .published
        .or(entry.updated)
        .map(|time| time.to_rfc3339());
    let id = match (entry.id.trim(), url) {
        // Add the time, because some feeds give every entry the same link.
        ("", Some(url)) => format!(
            "{url} {}",
            entry
                .published
                .map(|time| time.to_rfc3339())
                .unwrap_or_default()
        ),
        ("", None) => format!(
            "{} {:.200}",
            published.as_deref().unwrap_or_default(),
            parts.first().map_or("", |it| it)
        ),
        (id, _) => id.to_owned(),
    };
    json!({
        "id": id.trim(),
        "feed": feed.title.as_ref().map(words),
        "title": title,
        "url": url,
        "published": published,
        "authors": authors(entry, feed),
        "categories": categories(entry),
        "text": parts.join("\n"),
    })
}

fn authors<'a>(entry: &'a Entry, feed: &'a Feed) -> Vec<&'a str> {
    // An Atom entry with no author inherits the feed's authors (RFC 4287, section 4.2.1).
    let inherits = entry.authors.is_empty() && feed.feed_type == FeedType::Atom;
    let authors = if inherits {
        &feed.authors
    } else {
        &entry.authors
    };
    authors.iter().filter_map(feed_person::name).collect()
}

/// Returns each category's term and label, so that a filter finds either. A term may be a code, while the label is
/// what a reader sees.
fn categories(entry: &Entry) -> Vec<&String> {
    let mut names = Vec::new();
    for category in &entry.categories {
        names.push(&category.term);
        names.extend(
            category
                .label
                .as_ref()
                .filter(|label| **label != category.term),
        );
    }
    names
}

fn words(text: &Text) -> String {
    plain(&text.content, text.content_type.as_str())
}

/// Returns the text as a reader sees it: without markup, and with single spaces. A filter then finds a phrase that
/// spans a tag or a line break, and does not match a link's address.
fn plain(text: &str, content_type: &str) -> String {
    let text = if content_type.contains("html") {
        visible_text(text)
    } else {
        text.to_owned()
    };
    single_spaced(&text)
}

fn single_spaced(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(xml: &str) -> Result<Value, String> {
        let url = "https://example.com/feed".parse().unwrap();
        entries(xml.as_bytes(), &url).map(|list| list.get().parse().unwrap())
    }

    fn rss(item: &str) -> Value {
        let namespace = "xmlns:podcast='https://podcastindex.org/namespace/1.0'";
        let xml =
            format!("<rss version='2.0' {namespace}><channel><item>{item}</item></channel></rss>");
        parsed(&xml).unwrap()[0].take()
    }

    fn atom(entry: &str) -> Value {
        let namespaces =
            "xmlns='http://www.w3.org/2005/Atom' xmlns:media='http://search.yahoo.com/mrss/'";
        let xml = format!(
            "<feed {namespaces}><author><name>Ada</name></author><entry>{entry}</entry></feed>"
        );
        parsed(&xml).unwrap()[0].take()
    }

    #[test]
    fn an_empty_media_title_or_description_loses_no_feed() {
        for (media, text) in [
            ("<media:description></media:description>", "Video"),
            ("<media:title type='plain'/>", "Video"),
            (
                "<media:description><![CDATA[]]></media:description>",
                "Video",
            ),
            (
                "<media:description>R&amp;D</media:description>",
                "Video\nR&D",
            ),
        ] {
            let content = "<media:content url='https://example.com/1'/>";
            let entry = atom(&format!(
                "<title>Video</title><media:group>{content}{media}</media:group>"
            ));
            assert_eq!(entry["text"], text, "{media}");
        }
    }

    #[test]
    fn a_podcasts_person_may_have_any_role() {
        let item = rss("<podcast:person role='cohost'>Jo</podcast:person><title>One</title>");
        assert_eq!(item["title"], "One");
    }

    #[test]
    fn items_of_which_none_is_read_are_an_error_and_an_empty_feed_is_not() {
        for xml in [
            "<rss version='2.0' xmlns='http://backend.userland.com/rss2'><channel><item><guid>1</guid></item></channel></rss>",
            "<feed version='0.3' xmlns='http://purl.org/atom/ns#'><entry><id>1</id></entry></feed>",
        ] {
            assert!(parsed(xml).unwrap_err().contains("none can be read"));
        }
        assert_eq!(parsed("<rss version='2.0'><channel/></rss>"), Ok(json!([])));
    }

    #[test]
    fn a_feed_that_is_not_well_formed_is_refused_with_the_cause() {
        for (rest, cause) in [
            ("<item></channel></rss>", "</item>"),
            (
                "<item><title>R & D</title></item></channel></rss>",
                "not closed",
            ),
            ("<item><guid>1</guid></item>", "not closed"),
        ] {
            let refusal = parsed(&format!("<rss version='2.0'><channel>{rest}")).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn an_rss_author_is_the_name_within_the_brackets() {
        let item = rss("<author>jo@e.test (Jo Bloggs)</author>");
        assert_eq!(item["authors"], json!(["Jo Bloggs"]));
        let item = rss("<author>jo@e.test (Jo &amp; Co &#60;3)</author>");
        assert_eq!(item["authors"], json!(["Jo & Co <3"]));
    }

    #[test]
    fn a_wide_character_beside_an_address_loses_no_feed() {
        for (person, name) in [
            ("jo@e.test（山田）", "山田"),
            ("Jo（jo@e.test）", "Jo"),
            ("@jo（jo@e.test）", "@jo"),
            ("山田：mailto:jo@e.test", "山田"),
            ("jo@e.test\u{a0}(Jo O’Brien)", "Jo O’Brien"),
            ("müller@e.test", "müller@e.test"),
            ("山田（@yamada）", "山田（@yamada）"),
        ] {
            let references = person.chars().map(|it| format!("&#{};", u32::from(it)));
            let cdata = format!("<![CDATA[{person}]]>");
            for text in [person.to_owned(), cdata, references.collect()] {
                let xml = format!(
                    "<rss version='2.0' xmlns:dc='http://purl.org/dc/elements/1.1/' \
                     xmlns:itunes='http://www.itunes.com/dtds/podcast-1.0.dtd'><channel>\
                     <managingEditor>{text}</managingEditor><webMaster>{text}</webMaster>\
                     <itunes:author>{text}</itunes:author><itunes:owner><itunes:name>{text}</itunes:name>\
                     <itunes:email>jo@e.test</itunes:email></itunes:owner>\
                     <item><author>{text}</author><dc:creator>{text}</dc:creator></item></channel></rss>"
                );
                assert_eq!(parsed(&xml).unwrap()[0]["authors"], json!([name, name]));
            }
            let feed = json!({
                "version": "https://jsonfeed.org/version/1.1",
                "title": "News",
                "author": { "name": person },
                "items": [{ "id": "1", "authors": [{ "name": person }] }],
            });
            let entries = parsed(&feed.to_string()).unwrap();
            assert_eq!(entries[0]["authors"], json!([name]));
        }
    }

    #[test]
    fn an_atom_entry_with_no_author_has_the_feeds() {
        assert_eq!(atom("")["authors"], json!(["Ada"]));
        let own = atom("<author><name>Jo</name></author>");
        assert_eq!(own["authors"], json!(["Jo"]));
    }

    #[test]
    fn a_category_is_listed_by_its_term_and_its_label() {
        let entry =
            atom("<category term='c7' label='Security'/><category term='API' label='API'/>");
        assert_eq!(entry["categories"], json!(["c7", "Security", "API"]));
    }

    #[test]
    fn an_rss_1_description_loses_its_markup() {
        let xml = "<rdf:RDF xmlns:rdf='http://www.w3.org/1999/02/22-rdf-syntax-ns#' xmlns='http://purl.org/rss/1.0/'>\
            <item><link>https://example.com/1</link><description>Is &lt;b>down&lt;/b></description></item></rdf:RDF>";
        assert_eq!(parsed(xml).unwrap()[0]["text"], "Is down");
    }

    #[test]
    fn a_guid_is_the_url_only_if_it_is_a_permalink_and_there_is_no_link() {
        for (item, url) in [
            ("<guid>https://e.test/1</guid>", Some("https://e.test/1")),
            ("<guid isPermaLink='false'>https://e.test/1</guid>", None),
            ("<guid>urn:x:1</guid>", None),
            (
                "<guid>https://e.test/1</guid><link>https://e.test/2</link>",
                Some("https://e.test/2"),
            ),
        ] {
            assert_eq!(rss(item)["url"].as_str(), url, "{item}");
        }
    }

    #[test]
    fn a_no_break_space_in_a_title_is_a_space() {
        assert_eq!(rss("<title>Is&amp;nbsp; down</title>")["title"], "Is down");
    }

    #[test]
    fn a_panic_of_the_parser_is_an_error_like_any_other() {
        let refusal = parsed(
            "<rss version='2.0' xmlns:itunes='http://www.itunes.com/dtds/podcast-1.0.dtd'><channel>\
             <item><itunes:duration>99999999999999999999</itunes:duration></item></channel></rss>",
        );
        assert!(refusal.unwrap_err().contains("parser panicked"));
    }
}
