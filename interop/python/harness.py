"""What the Python suites share: the binary under test, a callback that records, and a bare client."""

import base64
import json
import os
import queue
import re
import secrets
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

import httpx2
import pytest

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TOKEN = "alice-token-0123456789abcdef"
BOB_TOKEN = "bob-token-0123456789abcdef"
ADMIN_TOKEN = "admin-token-0123456789abcdef"
VERSION = "2026-07-28"
PATIENCE = 30
"""Seconds to wait for what should come at once. Only a failing test waits that long."""


def binary() -> str:
    return os.environ.get("MCP_EVENTS") or str(ROOT / "target/debug/mcp-events")


def reference(name: str) -> Path:
    """A file that is not part of the project. The test is skipped without it."""
    folder = os.environ.get("MCP_EVENTS_REFERENCE")
    if not folder:
        pytest.skip(f"MCP_EVENTS_REFERENCE does not name a folder with {name}")
    return Path(folder, name)


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def new_key() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


def new_secret() -> str:
    return "whsec_" + new_key()


@contextmanager
def running(command: list[str], ready: str, **variables: str) -> Iterator[re.Match[str]]:
    """Runs a program, and gives the line of its output that matches `ready`. A failing test shows the rest."""
    matches: queue.Queue[re.Match[str] | None] = queue.Queue()
    with subprocess.Popen(
        command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True, env=os.environ | variables
    ) as process:

        def read() -> None:
            for line in process.stdout or ():
                print(line, end="")
                if match := re.search(ready, line):
                    matches.put(match)
            matches.put(None)

        reader = threading.Thread(target=read)
        reader.start()
        try:
            match = matches.get(timeout=PATIENCE)
            assert match, f"{command} ended before it was ready"
            yield match
        finally:
            process.kill()
            reader.join()


@contextmanager
def site(folder: Path, address: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Serves a folder's files, and gives the origin."""
    with ThreadingHTTPServer((address, port), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://{address}:{server.server_port}"
        finally:
            server.shutdown()


@dataclass
class Post:
    headers: dict[str, str]
    body: bytes


@dataclass
class Callback:
    origin: str
    posts: queue.Queue[Post]
    statuses: list[int]
    """What to answer the next POSTs, before it goes back to 200."""

    def next(self) -> Post:
        return self.posts.get(timeout=PATIENCE)

    def subscription(self, secret: str) -> Json:
        """The params that subscribe this callback to the comments on document d1."""
        delivery = {"mode": "webhook", "url": f"{self.origin}/hook", "secret": secret}
        return {"name": "comment.created", "arguments": {"document_id": "d1"}, "delivery": delivery}


@contextmanager
def listening() -> Iterator[Callback]:
    """A callback that echoes challenges and accepts everything. The tests judge what it recorded."""
    posts: queue.Queue[Post] = queue.Queue()
    statuses: list[int] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            posts.put(Post({name.lower(): value for name, value in self.headers.items()}, body))
            self.send_response(statuses.pop(0) if statuses else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"challenge": json.loads(body).get("challenge")}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield Callback(f"http://127.0.0.1:{server.server_port}", posts, statuses)
        finally:
            server.shutdown()


@dataclass
class Server:
    url: str
    admin_url: str
    http: httpx2.Client

    def publish(self, text: str, **fields: Any) -> str:
        """Publishes a comment on document d1, and returns the event's id."""
        event = {"name": "comment.created", "data": {"document_id": "d1", "text": text}, **fields}
        headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
        reply = self.http.post(f"{self.admin_url}/v1/events", json=event, headers=headers)
        assert reply.status_code == 202, reply.text
        return str(reply.json()["eventId"])

    def admin(self, path: str) -> httpx2.Response:
        return self.http.get(self.admin_url + path, headers={"authorization": f"Bearer {ADMIN_TOKEN}"})

    def request(self, method: str, params: Json | None = None, headers: Json | None = None) -> httpx2.Request:
        """A request of the stateless era. What `params` and `headers` hold replaces the defaults."""
        meta = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": {}}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"_meta": meta, **(params or {})}}
        defaults = {
            "accept": "application/json, text/event-stream",
            "authorization": f"Bearer {TOKEN}",
            "mcp-protocol-version": VERSION,
            "mcp-method": method,
        }
        return self.http.build_request("POST", self.url, json=body, headers=defaults | (headers or {}))

    def call(self, method: str, params: Json | None = None, headers: Json | None = None) -> Json:
        """The JSON-RPC response to that request."""
        return dict(self.http.send(self.request(method, params, headers)).json())


@contextmanager
def serving(
    folder: Path, callback: Callback, upstream: str | None = None, settings: str = "", more: str = ""
) -> Iterator[Server]:
    """`settings` are top-level keys of the config, and `more` follows its event types."""
    config = folder / "mcp-events.toml"
    config.write_text(f"""
        listen = "127.0.0.1:0"
        {settings}
        {f'upstream = "{upstream}"' if upstream else ""}
        admin = {{ listen = "127.0.0.1:0", token = "{ADMIN_TOKEN}" }}
        auth.tokens = [{{ token = "{TOKEN}", principal = "alice" }}, {{ token = "{BOB_TOKEN}", principal = "bob" }}]
        delivery.trusted_origins = ["{callback.origin}"]
        {(HERE.parent / "events.toml").read_text()}{more}""")
    with (
        running([binary(), "serve", "--config", str(config)], r"MCP at (\S+), and the admin API at (\S+)") as urls,
        httpx2.Client(timeout=PATIENCE, trust_env=False) as http,
    ):
        yield Server(urls[1], urls[2], http)
