"""The recipes for watching by asking. A loopback site stands in for the shop and the blogs, and seconds for hours."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zoneinfo import ZoneInfo

import pytest
from manual import Reader, blocks

PAGE = "docs/watching.md"
LAPTOP = "docs/laptop.md"
BLOGS = "abc"


@dataclass
class Site:
    origin: str
    pages: dict[str, str]
    """The text at each path."""


@pytest.fixture
def site(reader: Reader) -> Iterator[Site]:
    pages: dict[str, str] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(pages[self.path].encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        reader.origins.add(origin)
        reader.stand_ins |= {f"https://{name}.example.com": f"{origin}/{name}" for name in ("shop", *BLOGS)}
        try:
            yield Site(origin, pages)
        finally:
            server.shutdown()


def start_server(reader: Reader, *trusted: str, recipe: tuple[str, str] = (PAGE, "Set up")) -> None:
    """Follows a recipe's one block. Before its last line, it makes the sources quick and trusts the origins."""
    [(_, block)] = blocks(*recipe)
    *add_sources, serve = block.splitlines()
    reader.paste("\n".join(add_sources))
    config = reader.config.read_text().replace("[[sources]]\n", '[[sources]]\nmin_every = "20ms"\n')
    reader.config.write_text(config.replace("[delivery]\n", f"[delivery]\ntrusted_origins = {json.dumps(trusted)}\n"))
    reader.start(f"cd {reader.config.parent}\n{serve}")


def feed(*titles: str) -> str:
    items = "".join(f"<item><guid>{title}</guid><title>{title}</title></item>" for title in titles)
    return f'<rss version="2.0"><channel>{items}</channel></rss>'


def test_the_laptop_guide_shows_an_event_and_hands_one_to_the_agent(reader: Reader, site: Site) -> None:
    site.pages["/shop/kettle"] = '<p id="price">$95.00</p>'
    reader.config = reader.home / "events/mcp-events.toml"
    reader.program("claude", "cat")
    reader.stand_ins['"* * * * *"'] = '"* * * * * *"'
    start_server(reader, site.origin, recipe=(LAPTOP, "2. Start the server"))
    reader.follow(blocks(LAPTOP, "3. See an event"))
    reader.follow([*blocks(LAPTOP, "4. Hand the events to your agent"), ("text", '"number":95')])


def test_a_price_that_falls_below_100_wakes(reader: Reader, site: Site) -> None:
    site.pages["/shop/kettle"] = '<h1>Kettle, 2 litres</h1><p id="price">$120.00</p>'
    start_server(reader, site.origin)
    (_, command), (_, output) = blocks(PAGE, '"Tell me when this price falls below 100"')
    watch = reader.start(command)
    site.pages["/shop/kettle"] = '<h1>Kettle, 2 litres</h1><p id="price">$95.00</p>'
    reader.sees(output)
    assert json.loads(watch.line(".+")[0])["data"]["number"] == 95


def test_three_blogs_come_in_one_digest_at_the_time_of_day(reader: Reader, site: Site) -> None:
    site.pages |= {f"/{blog}/feed": feed("Old") for blog in BLOGS}
    start_server(reader, site.origin, reader.callback_url)
    eight = datetime.now(ZoneInfo("Asia/Tokyo")).replace(microsecond=0) + timedelta(seconds=6)
    reader.stand_ins["08:00 Europe/Paris"] = f"{eight:%H:%M:%S} Asia/Tokyo"
    (_, command), (_, output) = blocks(PAGE, '"Send me these three blogs at eight each morning"')
    watch = reader.start(command)
    site.pages |= {f"/{blog}/feed": feed(blog, "Old") for blog in BLOGS}
    digest = json.loads(watch.line(".+")[0])
    assert datetime.now(eight.tzinfo) >= eight
    assert sorted(event["data"]["title"] for event in digest["data"]["events"]) == list(BLOGS)
    reader.sees(output)


def test_a_reminder_comes_at_its_time(reader: Reader) -> None:
    start_server(reader)
    reader.stand_ins["+20 minutes"] = "+4 seconds"
    reader.follow(blocks(PAGE, '"Wake me in twenty minutes"'))


def test_a_backup_that_does_not_report_is_silent_and_then_resumes(reader: Reader) -> None:
    reader.stand_ins["0 6 * * *"] = "* * * * * *"
    *steps, report, silence = blocks(PAGE, '"Tell me if the backup has not reported by six"')
    reader.follow([*steps, report, silence, report, ("text", '"name":"backup.resumed"')])
