"""What stands around a server in production: Caddy in front, tinyproxy behind, and Prometheus's rules."""

import json
import re
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from harness import PATIENCE, ROOT, Callback, Server, new_secret, running, serving
from pebble import self_signed
from ports import free_port
from standardwebhooks import Webhook


@pytest.mark.parametrize("password", ["right", "wrong"])
def test_callbacks_are_reached_through_tinyproxy(tmp_path: Path, callback: Callback, password: str) -> None:
    port, config, secret = free_port(), tmp_path / "tinyproxy.conf", new_secret()
    config.write_text(f"Listen 127.0.0.1\nPort {port}\nBasicAuth events right\nLogLevel Info\n")
    proxy = f'delivery.proxy = "http://events:{password}@127.0.0.1:{port}"'
    with (
        running(["tinyproxy", "-d", "-c", str(config)], "Accepting connections"),
        serving(tmp_path, callback, settings=proxy) as server,
    ):
        answer = server.call("events/subscribe", callback.subscription(secret))
        if password == "wrong":
            assert answer["error"]["data"] == {"reason": "connection_refused"}
            assert callback.posts.empty()
            return
        callback.next()
        event_id = server.publish("through the proxy")
        delivery = callback.next()
        assert Webhook(secret).verify(delivery.body, delivery.headers)["eventId"] == event_id


@pytest.fixture
def behind_caddy(tmp_path: Path, callback: Callback) -> Iterator[Server]:
    host, config = f"localhost:{free_port()}", tmp_path / "Caddyfile"
    options = ["admin off", "auto_https disable_redirects", "default_bind 127.0.0.1", "local_certs"]
    config.write_text("\n".join(["{", *options, "skip_install_trust", "}", f"import {ROOT}/deploy/Caddyfile\n"]))
    with serving(tmp_path, callback, settings=f'public_url = "https://{host}"') as direct:
        variables = {name: str(tmp_path) for name in ("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME")}
        variables |= {"PUBLIC_HOST": host, "MCP_EVENTS_LISTEN": httpx2.URL(direct.url).netloc.decode()}
        with running(["caddy", "run", "--config", str(config)], "certificate obtained successfully", **variables):
            trust = ssl.create_default_context(cafile=tmp_path / "caddy/pki/authorities/local/root.crt")
            with httpx2.Client(timeout=PATIENCE, trust_env=False, verify=trust) as http:
                wait_until_served(http, f"https://{host}/healthz")
                yield Server(f"https://{host}/mcp", direct.admin_url, http)


def wait_until_served(http: httpx2.Client, url: str) -> None:
    """Caddy says that it has a certificate a moment before it uses it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            http.get(url).raise_for_status()
            return
        except httpx2.ConnectError:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_a_client_finds_the_metadata_and_subscribes_through_caddy(behind_caddy: Server, callback: Callback) -> None:
    server = behind_caddy
    metadata = re.findall(r'resource_metadata="(.*?)"', server.http.post(server.url).headers["www-authenticate"])
    assert server.http.get(metadata[0]).json()["resource"] == server.url
    assert "result" in server.call("events/subscribe", callback.subscription(new_secret()))


def test_a_busy_caddy_neither_holds_back_a_stream_nor_cuts_it(behind_caddy: Server) -> None:
    """The cut is a race inside Caddy, so it shows only over many streams, on a machine that has other work."""
    server, params = behind_caddy, {"name": "comment.created", "arguments": {"document_id": "d1"}}
    with running(["sh", "-c", "echo busy; while :; do :; done"], "busy"):
        for _ in range(400):
            with closing(server.http.send(server.request("events/stream", params), stream=True)) as stream:
                frames = (json.loads(line.removeprefix("data: ")) for line in stream.iter_lines() if line)
                assert next(frames)["method"] == "notifications/events/active"
                event_id = server.publish("through Caddy")
                assert next(frames)["params"]["eventId"] == event_id


def test_the_alerts_fire_when_they_should_and_use_only_metrics_that_exist(tmp_path: Path, callback: Callback) -> None:
    subprocess.run(["promtool", "test", "rules", str(ROOT / "deploy/alerts.test.yml")], check=True)
    oauth = f'auth.oauth = {{ issuer = "{callback.origin}", allow = "everyone" }}'
    cert, key = self_signed(tmp_path)
    with serving(tmp_path, callback, settings=f'{oauth}\ntls = {{ cert = "{cert}", key = "{key}" }}') as server:
        metrics = server.admin("/metrics").text
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    used = set(re.findall(r'mcp_events_\w+(?:\{\w+="\w+"\})?', (ROOT / "deploy/alerts.yml").read_text()))
    assert used and [series for series in used if f"\n{series}" not in metrics] == []
