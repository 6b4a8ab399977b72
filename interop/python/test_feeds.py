"""Feeds, well formed and with the common slips, give the entries that Python's feedparser gives."""

import html
import json
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from time import strftime

import feedparser  # type: ignore[import-untyped]
import pytest
from harness import Json, binary

NAMESPACES = (
    'xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:content="http://purl.org/rss/1.0/modules/content/" '
    'xmlns:itunes="http://www.itunes.com/dtds/podcast-1.0.dtd" xmlns:media="http://search.yahoo.com/mrss/"'
)
ITEM = "<item><guid>urn:last</guid><title>Last</title><link>https://e.test/last</link></item>"
ENTRY = '<entry><id>urn:last</id><title>Last</title><link href="https://e.test/last"/></entry>'


def rss(item: str, root: str = 'version="2.0"') -> str:
    return f"<rss {root} {NAMESPACES}><channel><title>News</title><item>{item}</item>{ITEM}</channel></rss>"


def atom(entry: str, root: str = 'xmlns="http://www.w3.org/2005/Atom"') -> str:
    return f"<feed {root} {NAMESPACES}><title>News</title><entry><id>urn:1</id>{entry}</entry>{ENTRY}</feed>"


ONE = "<title>One</title><link>https://e.test/1</link>"
FEEDS = {
    "rss": rss(
        ONE + "<author>jo@e.test (Jo Bloggs)</author><category>API</category><category>Rust</category>"
        "<pubDate>Thu, 01 Oct 2026 08:00:00 -0400</pubDate><description>Is &lt;b&gt;down&lt;/b&gt;</description>"
    ),
    "bare ampersand": rss("<title>Nuts & bolts</title><link>https://e.test/?a=1&b=2</link>"),
    "bare ampersand in an attribute": atom('<title>One</title><link href="https://e.test/?a=1&b=2"/>'),
    "entities of html": rss("<title>Caf&eacute; &#8217; &amp; more&hellip;</title><guid>urn:1</guid>"),
    "cdata": rss("<title><![CDATA[R&D]]></title><guid>urn:1</guid><description><![CDATA[<p>A</p>]]></description>"),
    "no version": rss(ONE, ""),
    "odd version": rss(ONE, 'version="0.94"'),
    "rss in a namespace": rss(ONE, 'version="2.0" xmlns="http://backend.userland.com/rss2"'),
    "empty elements": rss("<description/><category/><comments/>" + ONE),
    "markup that is not escaped": rss("<description>Is <b>down</b> <br> now</description>" + ONE),
    "content": rss(ONE + "<content:encoded><![CDATA[<p>The whole text</p>]]></content:encoded>"),
    "podcast": rss(
        "<guid isPermaLink='false'>e1</guid><title>One</title><itunes:author>Jo</itunes:author>"
        "<itunes:duration>99999999999999999999</itunes:duration><enclosure url='https://e.test/1.mp3'/>"
    ),
    "dublin core": rss(ONE + "<dc:creator>Jo</dc:creator><dc:subject>Tea</dc:subject><dc:date>2026-10-01</dc:date>"),
    "permalink": rss("<title>One</title><guid>https://e.test/1</guid>"),
    "relative link": rss("<title>One</title><link>one.html</link>"),
    "space before the declaration": '\n <?xml version="1.0"?>\n<!-- A comment -->' + rss(ONE) + "<!-- 3 ms -->",
    **{
        f"date {date}": rss(f"{ONE}<pubDate>{date}</pubDate>")
        for date in (
            "Thu, 01 Oct 2026 08:00:00 EDT",
            "1 Oct 2026 08:00 GMT",
            "Mon, 01 Oct 2026 08:00:00 +0000",
            "Thu, 01 Oct 26 08:00:00 UT",
            "Thursday, 01 October 2026 08:00:00 +0200",
            "Thu, 01 Oct 2026 08:00:00 +02:00",
            "Thu, 01 Oct 2026 08:00:00 UTC",
            "Thu, 01 Oct 2026 08:00:00 Z",
            "2026-10-01T08:00:00+02:00",
            "2026-10-01T08:00:00+0200",
            "2026-10-01 08:00:00",
            "soon",
        )
    },
    "atom": atom(
        '<title type="html">R&amp;amp;D</title><link rel="self" href="/s"/><link href="https://e.test/1"/>'
        '<author><name>Jo</name></author><category term="R&amp;D"/><updated>2026-10-01T12:00:00Z</updated>'
        '<content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>1 &lt; 2 <b>now</b></p></div></content>'
    ),
    "atom with a query": atom('<link href="https://e.test/?a=1&amp;b=2"/>'),
    "link and permalink": rss("<guid>https://e.test/?p=1</guid><link>https://e.test/1?a=1&amp;b=2</link>"),
    "no link and no id": rss("<description>Only words</description><pubDate>1 Oct 2026 08:00 GMT</pubDate>"),
    "atom with a media type": atom('<title>One</title><summary type="text/plain">Plain words</summary>'),
    "atom with a source": atom("<title>One</title><source><author><name>Jo</name></author></source>"),
    "atom with a relative link": atom('<title>One</title><link href="one.html"/>'),
    "atom with a base": atom('<link href="1"/>', 'xmlns="http://www.w3.org/2005/Atom" xml:base="https://e.test/a/"'),
    "atom with a prefix": re.sub(r"<(/?)", r"<\1a:", atom("<title>One</title>")).replace("xmlns=", "xmlns:a="),
    "atom 0.3": atom("<title>One</title>", 'version="0.3" xmlns="http://purl.org/atom/ns#"'),
    "rss 1.0": (
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
        f'xmlns="http://purl.org/rss/1.0/" {NAMESPACES}>'
        '<channel><title>News</title><items><rdf:Seq><rdf:li resource="https://e.test/1"/></rdf:Seq></items></channel>'
        f'<item rdf:about="https://e.test/about">{ONE}<dc:date>2026-10-01T12:00:00Z</dc:date></item></rdf:RDF>'
    ),
}
ENCODED = {
    **{name: feed.encode() for name, feed in FEEDS.items()},
    "windows-1251": ('<?xml version="1.0" encoding="windows-1251"?>' + rss("<title>Чай</title>")).encode("cp1251"),
    "latin-1 that is not declared": rss("<title>Café</title>").encode("latin-1"),
    "utf-16": ('<?xml version="1.0" encoding="utf-16"?>' + rss("<title>Чай</title>")).encode("utf-16"),
}


@contextmanager
def hosted(feed: bytes) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("content-type", "application/xml")
            self.end_headers()
            self.wfile.write(feed)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/blog/feed"
        server.shutdown()


def dry_run(folder: Path, url: str) -> subprocess.CompletedProcess[str]:
    subprocess.run([binary(), "source", "add", "feed", "--url", url], cwd=folder, check=True, capture_output=True)
    command = [binary(), "source", "dry-run", "feed", "--json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def words(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[a-z][^>]*>", "", markup)).split())


def expected(entry: Json) -> Json:
    """An entry of feedparser's, in our form."""
    time = entry.get("published_parsed") or dict(entry).get("updated_parsed")
    texts = [entry.get("title", ""), entry["content"][0]["value"] if "content" in entry else entry.get("summary", "")]
    link = entry.get("link", "")
    return {
        "title": words(entry["title"]) if "title" in entry else None,
        "url": link if link.startswith("http") else None,
        "published": time and strftime("%Y-%m-%dT%H:%M:%S+00:00", time),
        "authors": [it["name"] for it in entry.get("authors") or entry.get("source", {}).get("authors", [])],
        "categories": [it["term"] for it in entry.get("tags", [])],
        "text": "\n".join(filter(None, map(words, texts))),
    }


@pytest.mark.parametrize("name", ENCODED)
def test_a_feed_gives_the_entries_that_feedparser_gives(tmp_path: Path, name: str) -> None:
    with hosted(ENCODED[name]) as url:
        run = dry_run(tmp_path, url)
    headers = {"content-location": url, "content-type": "application/xml"}
    theirs = [expected(it) for it in feedparser.parse(ENCODED[name], response_headers=headers).entries]
    ours = [json.loads(line)["item"] for line in run.stdout.splitlines()]
    assert theirs
    assert [{key: it[key] for key in theirs[0]} for it in ours] == theirs, run.stderr


@pytest.mark.parametrize("name", ["rss", "atom", "rss 1.0"])
@pytest.mark.parametrize("kept", [0.3, 0.8, 0.99])
def test_a_feed_that_is_cut_short_fails_the_poll(tmp_path: Path, name: str, kept: float) -> None:
    with hosted(ENCODED[name][: int(len(ENCODED[name]) * kept)]) as url:
        run = dry_run(tmp_path, url)
    assert (run.returncode, run.stdout) == (1, "")
    assert "the poll failed" in run.stderr
