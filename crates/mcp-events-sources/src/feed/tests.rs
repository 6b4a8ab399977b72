use serde_json::Value;

use super::*;

fn parsed(xml: &str) -> Result<Value, String> {
    let url = "https://example.com/feed".parse().unwrap();
    let entries = entries(xml, &url)?;
    Ok(entries
        .iter()
        .map(|it| it.json.get().parse::<Value>().unwrap())
        .collect())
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
fn an_empty_feed_is_no_error() {
    assert_eq!(parsed("<rss version='2.0'><channel/></rss>"), Ok(json!([])));
}

#[test]
fn a_feed_that_cannot_be_read_as_a_whole_is_refused_with_the_cause() {
    let deep = "<media:group>".repeat(1600);
    let keywords = format!("<item><media:keywords>{}", "a,".repeat(1 << 20));
    let many = "<item/>".repeat(2_000_000);
    for (rest, cause) in [
        ("<item></channel></rss>", "</item>"),
        ("<item><guid>1</guid></item>", "cut short"),
        ("<item><guid>1</guid></item><item><title>One", "cut short"),
        (
            "<item><title>A</item><item><title>B</title></item></channel></rss>",
            "</item>",
        ),
        ("<items><item/></items></channel></rss>", "none where"),
        (&keywords, "beside its text"),
        (&deep, "more than 64 deep"),
        (&many, "more than 100000 entries"),
    ] {
        let refusal = parsed(&format!("<rss version='2.0'><channel>{rest}")).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    for other in [
        "",
        "Not found",
        "<html><item/></html>",
        r#"{"items":[],"error":"denied"}"#,
        r#"{"items":[{"id":"1"}"#,
    ] {
        assert!(parsed(other).unwrap_err().contains("no RSS"), "{other}");
    }
}

#[test]
fn what_all_entries_share_is_not_multiplied() {
    let (long, items) = (
        "t".repeat(200_000),
        "<entry><id>1</id></entry>".repeat(10_000),
    );
    let feed =
        format!("<feed><title>{long}</title><author><name>{long}</name></author>{items}</feed>");
    assert!(parsed(&feed).unwrap().to_string().len() < 6 << 20);
    let feed = format!("<feed xml:base='https://e.test/{long}/'>{items}</feed>");
    assert!(parsed(&feed).unwrap_err().contains("opening tags"));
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
            assert_eq!(parsed(&xml).unwrap()[0]["authors"], json!([name]));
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
    let entry = atom("<category term='c7' label='Security'/><category term='API' label='API'/>");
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
fn a_stray_bracket_is_text() {
    for title in ["latency <5ms", "x<y", "we <3 you", "a < b"] {
        assert_eq!(
            rss(&format!("<title>{title}</title><!-- <a <b -->"))["title"],
            title
        );
        assert_eq!(
            rss(&format!("<title><![CDATA[{title}]]></title>"))["title"],
            title
        );
    }
}

#[test]
fn a_formats_own_elements_may_have_a_prefix() {
    for feed in [
        "<feed xmlns:a='http://www.w3.org/2005/Atom'><a:entry><a:title>One</a:title></a:entry></feed>",
        "<rdf:RDF xmlns:r='http://purl.org/rss/1.0/'><r:item><r:title>One</r:title></r:item></rdf:RDF>",
    ] {
        assert_eq!(parsed(feed).unwrap()[0]["title"], "One");
    }
}

#[test]
fn a_json_feeds_summary_is_plain_and_its_entries_have_its_authors() {
    let item = json!({ "id": "1", "summary": "x<y and z" });
    let feed = json!({ "version": "https://jsonfeed.org/version/1", "author": { "name": "Jo" }, "items": [item] });
    let entry = &parsed(&feed.to_string()).unwrap()[0];
    assert_eq!(
        json!([entry["text"], entry["authors"]]),
        json!(["x<y and z", ["Jo"]])
    );
}
