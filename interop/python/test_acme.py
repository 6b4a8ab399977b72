"""Certificates from Pebble: the first, the next, one for two nodes, and what the log says when there is none."""

import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
from harness import eventually, new_key
from manual import Reader, blocks_in
from pebble import NAME, Pebble, accepts, https_site, running_pebble, self_signed, write_starter
from ports import free_port

SERVE = "mcp-events serve --domain events.example.com"
ASKING = "asking https://"
SERVING = "serving a TLS certificate"
ORDER = "Added order"
BY_ACME, BY_FILES = blocks_in("toml", "docs/sign-in.md", "HTTPS")


def another_reader(home: Path, terminals: ExitStack) -> Reader:
    home.mkdir()
    reader = Reader(home, terminals)
    reader.paste("mcp-events init --demo")
    return reader


def configure_acme(reader: Reader, pebble: Pebble, address: str = "127.0.0.1") -> None:
    pebble.serve(reader)
    reader.stand_ins["[::]:443"] = f"{address}:{pebble.port}"
    reader.configure(BY_ACME)


def test_a_restart_reuses_the_certificate_and_only_https_is_public(reader: Reader, pebble: Pebble) -> None:
    pebble.add_record()
    pebble.serve(reader)
    write_starter(reader, SERVE, pebble.port)
    with reader.terminal(SERVE):
        reader.sees("Ready.")
        first = pebble.certificate_at()
    assert pebble.count(ORDER) == pebble.count("set VALID by completed challenge") == 1

    reader.start(SERVE)
    reader.sees("Ready.")
    assert pebble.certificate_at() == first

    # A listener on every interface answers at 127.0.0.2 too, and one on 127.0.0.1 does not.
    assert pebble.certificate_at("127.0.0.2") == first
    for url in reader.admin_url, reader.url:
        assert httpx2.get(f"{url}/healthz", trust_env=False).status_code == 200
        assert not accepts("127.0.0.2", int(url.rpartition(":")[2]))
    assert ASKING not in "".join(reader.printed)
    assert pebble.count(ORDER) == 1


def test_it_renews_with_no_restart(reader: Reader, tmp_path_factory: pytest.TempPathFactory) -> None:
    with running_pebble(tmp_path_factory.mktemp("pebble"), lifetime=9) as pebble:
        pebble.add_record()
        reader.paste("mcp-events init --demo")
        configure_acme(reader, pebble)
        reader.start("mcp-events serve")
        reader.sees(SERVING)
        first = pebble.certificate_at()
        reader.wait_for(f"(?s){SERVING}.*{SERVING}")
        second = pebble.certificate_at()
        assert second.not_valid_after_utc > first.not_valid_after_utc
        assert second.public_key() != first.public_key()
        third = (first.not_valid_after_utc - first.not_valid_before_utc) / 3
        assert second.not_valid_before_utc >= first.not_valid_after_utc - third
        metrics = httpx2.get(f"{reader.admin_url}/metrics", trust_env=False).text
        [expiry] = re.findall(r"(?m)^mcp_events_tls_expiry_timestamp_seconds (\d+)", metrics)
        assert int(expiry) >= second.not_valid_after_utc.timestamp()


def test_two_nodes_share_a_certificate_and_the_one_that_does_not_order_is_validated(
    tmp_path: Path, pebble: Pebble, database: str
) -> None:
    key = new_key()
    with ExitStack() as terminals:
        nodes = {address: another_reader(tmp_path / address, terminals) for address in ("127.0.0.2", "127.0.0.3")}

        def asking() -> set[str]:
            return {address for address, node in nodes.items() if ASKING in "".join(node.printed)}

        with pebble.paused():
            for address, node in nodes.items():
                configure_acme(node, pebble, address)
                node.configure(f'store = "{database}"\nsecret_key = "{key}"\n')
                node.start("mcp-events serve")
            eventually("an order", asking)
            [other] = set(nodes) - asking()
            pebble.add_record(address=other)
        for node in nodes.values():
            node.sees(SERVING)
        assert len({pebble.certificate_at(address) for address in nodes}) == 1
        assert other not in asking()
        assert pebble.count(ORDER) == pebble.count("set VALID by completed challenge") == 1


@pytest.fixture(scope="module")
def failing(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, Reader]]:
    """A server for each name that Pebble cannot validate. They wait for their answers side by side."""
    folder = tmp_path_factory.mktemp("failing")
    with (
        running_pebble(folder) as pebble,
        socket.socket() as closed,
        https_site(tmp_path_factory.mktemp("site"), "127.0.0.3", pebble.port),
        ExitStack() as terminals,
    ):
        closed.bind(("127.0.0.2", pebble.port))
        pebble.add_record("closed.test", "127.0.0.2")
        pebble.add_record("taken.test", "127.0.0.3")
        readers = {name: another_reader(folder / name, terminals) for name in ("unknown", "closed", "taken")}
        for name, reader in readers.items():
            pebble.serve(reader)
            reader.start(f"mcp-events serve --domain {name}.test:{free_port()}")
        yield readers


@pytest.mark.parametrize(
    ("name", "advice", "detail"),
    [
        ("unknown", "check that DNS points unknown.test to this host", "Could not resolve"),
        ("closed", "that port 443 is open", "Failed to connect"),
        ("taken", "no proxy or CDN ends TLS in front of it", "Cannot negotiate ALPN protocol"),
    ],
    ids=["no DNS record", "a closed port", "another TLS server"],
)
def test_a_failed_validation_names_its_likely_cause(
    failing: dict[str, Reader], name: str, advice: str, detail: str
) -> None:
    """Pebble types these as `malformed` or `unauthorized`, so the advice is the same, and its own words differ."""
    reader = failing[name]
    reader.sees(f'cannot get a certificate for {name}.test: …{advice}…It said "{detail}…The next try is in 1 min')
    assert_runs_with_no_certificate(reader)


def test_a_directory_that_cannot_be_reached_is_named_as_the_cause(reader: Reader, pebble: Pebble) -> None:
    pebble.serve(reader)
    pebble.process.kill()
    pebble.process.wait()
    reader.paste("mcp-events init --demo")
    reader.start(SERVE)
    advice = "the authority cannot be reached; check tls.acme_directory and this host's outbound HTTPS"
    reader.sees(f"cannot get a certificate for {NAME}: …{advice}…refused")
    assert_runs_with_no_certificate(reader)


def assert_runs_with_no_certificate(reader: Reader) -> None:
    assert "Ready." not in "".join(reader.printed)
    metrics = httpx2.get(f"{reader.admin_url}/metrics", trust_env=False).text
    assert "\nmcp_events_tls_expiry_timestamp_seconds 0\n" in metrics
    assert reader.paste("mcp-events trigger comment.created").startswith("test_")


def test_the_manuals_line_serves_a_certificate_from_files(reader: Reader) -> None:
    cert, key = self_signed(reader.home)
    trust = ssl.create_default_context(cafile=cert)
    cert.rename(reader.home / "fullchain.pem")
    key.rename(reader.home / "privkey.pem")
    reader.paste("mcp-events init --demo")
    reader.configure(BY_FILES)
    reader.start("mcp-events serve")
    url = reader.url.replace("http:", "https:")
    assert httpx2.get(f"{url}/healthz", verify=trust, trust_env=False).status_code == 200
