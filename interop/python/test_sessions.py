"""A session on the official Python SDK's server, with its defaults, belongs to whoever opened it."""

import sys
from collections.abc import Iterator
from pathlib import Path

import httpx2
import pytest
from harness import BOB_TOKEN, HERE, TOKEN, Callback, Json, Server, new_key, running, serving

ADD: Json = {"id": 2, "method": "tools/call", "params": {"name": "add", "arguments": {"a": 40, "b": 2}}}


@pytest.fixture
def upstream() -> Iterator[str]:
    with running([sys.executable, str(HERE / "upstream.py")], r"running on (http://\S+)") as origin:
        yield f"{origin[1]}/mcp"


def send(server: Server, token: str, session: str, message: Json, method: str = "POST") -> httpx2.Response:
    headers = {
        "accept": "application/json, text/event-stream",
        "authorization": f"Bearer {token}",
        "mcp-protocol-version": "2025-11-25",
    }
    if session:
        headers["mcp-session-id"] = session
    return server.http.request(method, server.url, json={"jsonrpc": "2.0", **message}, headers=headers)


def open_session(server: Server) -> str:
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    session = send(server, TOKEN, "", {"id": 1, "method": "initialize", "params": params}).headers["mcp-session-id"]
    assert send(server, TOKEN, session, {"method": "notifications/initialized"}).status_code == 202
    return session


def assert_only_alice_can_use(server: Server, session: str) -> None:
    for method in ("POST", "GET", "DELETE"):
        assert send(server, BOB_TOKEN, session, ADD, method).status_code == 404
    assert '"result":42' in send(server, TOKEN, session, ADD).text
    assert send(server, TOKEN, session, {}, "DELETE").status_code == 200
    assert send(server, TOKEN, session, ADD).status_code == 404


def test_across_a_restart(tmp_path: Path, callback: Callback, upstream: str) -> None:
    with serving(tmp_path, callback, upstream) as server:
        session = open_session(server)
    with serving(tmp_path, callback, upstream) as server:
        assert_only_alice_can_use(server, session)


def test_on_another_node(tmp_path: Path, callback: Callback, upstream: str, database: str) -> None:
    settings = f'store = "{database}"\nsecret_key = "{new_key()}"'
    with (
        serving(tmp_path, callback, upstream, settings) as one,
        serving(tmp_path, callback, upstream, settings) as other,
    ):
        assert_only_alice_can_use(other, open_session(one))


def test_upstream_tools_narrows_an_upstream_with_a_url(tmp_path: Path, callback: Callback, upstream: str) -> None:
    with serving(tmp_path, callback, upstream, 'upstream_tools = ["add"]') as server:
        session = open_session(server)
        listed = send(server, TOKEN, session, {"id": 1, "method": "tools/list"}).text
        assert '"add"' in listed and '"whoami"' not in listed
        assert '"result":42' in send(server, TOKEN, session, ADD).text
        for method, params, code in [
            ("tools/call", {"name": "whoami"}, -32602),
            ("resources/read", {"uri": "status://current"}, -32601),
        ]:
            answer = send(server, TOKEN, session, {"id": 3, "method": method, "params": params})
            assert answer.json()["error"]["code"] == code
