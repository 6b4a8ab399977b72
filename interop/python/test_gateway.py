"""The official Python client, through the gateway, to servers on the official SDKs that have no events."""

import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio
import httpx2
import pytest
from harness import HERE, PATIENCE, TOKEN, VERSION, Callback, Json, Server, new_secret, running, serving
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel
from standardwebhooks import Webhook

pytestmark = pytest.mark.anyio

HANDSHAKE_VERSION = "2025-11-25"
READY = r"running on (http://\S+)"
UPSTREAMS = {
    "python": [sys.executable, str(HERE / "upstream.py")],
    "mounted": [sys.executable, str(HERE / "upstream.py"), "0", "mounted"],
    "typescript": ["node", str(HERE.parent / "typescript/upstream.ts")],
    "initialize-only": ["node", str(HERE.parent / "typescript/upstream-v1.ts")],
}
# In "auto" the client tries the stateless era and falls back to `initialize`. In "legacy" it starts there.
each_mode = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Subscribed(BaseModel):
    id: str


@pytest.fixture(scope="module", params=UPSTREAMS)
def kind(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="module")
def upstream(kind: str) -> Iterator[str]:
    with running(UPSTREAMS[kind], READY) as origin:
        yield f"{origin[1]}/mcp"


@pytest.fixture
def gateway(tmp_path: Path, callback: Callback, upstream: str) -> Iterator[Server]:
    with serving(tmp_path, callback, upstream) as server:
        yield server


@asynccontextmanager
async def connect(url: str, mode: str, **headers: str) -> AsyncIterator[Client]:
    headers["authorization"] = f"Bearer {TOKEN}"
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, read_timeout_seconds=PATIENCE) as client,
    ):
        yield client


async def subscribe(client: Client, callback: Callback, secret: str) -> Subscribed:
    """The SDK has no Events, so this is a request by name. It also takes the challenge off the callback's record."""
    request = types.Request[Json, str](method="events/subscribe", params=callback.subscription(secret))
    subscription = await client.session.send_request(request, Subscribed)
    callback.next()
    return subscription


def text(result: types.CallToolResult) -> str:
    assert not result.is_error, result
    assert isinstance(result.content[0], types.TextContent)
    return result.content[0].text


@each_mode
async def test_the_upstreams_tools_are_listed_unchanged_and_then_ours(
    gateway: Server, upstream: str, kind: str, mode: str
) -> None:
    async with connect(upstream, mode) as direct, connect(gateway.url, mode) as client:
        is_stateless = mode == "auto" and kind != "initialize-only"
        assert client.protocol_version == direct.protocol_version == (VERSION if is_stateless else HANDSHAKE_VERSION)
        assert client.server_info == direct.server_info
        tools = (await client.list_tools()).tools
        assert tools[:-3] == (await direct.list_tools()).tools != []
        assert [tool.name for tool in tools[-3:]] == ["recent_events", "get_event", "my_subscriptions"]


@each_mode
async def test_the_upstreams_tools_answer_and_report_progress(gateway: Server, mode: str) -> None:
    steps = []

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        steps.append((progress, total))

    async with connect(gateway.url, mode) as client:
        assert text(await client.call_tool("add", {"a": 2, "b": 3})) == "5"
        assert text(await client.call_tool("count", {"to": 3}, progress_callback=on_progress)) == "done"
    assert steps == [(1, 3), (2, 3), (3, 3)]


@each_mode
async def test_progress_arrives_during_a_call_and_cancelling_reaches_the_upstream(
    tmp_path: Path, callback: Callback, mode: str
) -> None:
    async def cancel(progress: float, total: float | None, message: str | None) -> None:
        call.cancel()

    with running(UPSTREAMS["python"], READY) as origin, serving(tmp_path, callback, f"{origin[1]}/mcp") as gateway:
        async with connect(gateway.url, mode) as client:
            with anyio.CancelScope() as call:
                await client.call_tool("hang", progress_callback=cancel)
            assert text(await client.call_tool("await_cancellation")) == "cancelled"


@each_mode
async def test_the_upstream_learns_the_true_principal_and_no_token(gateway: Server, mode: str) -> None:
    async with connect(gateway.url, mode, **{"x-forwarded-user": "bob"}) as client:
        assert text(await client.call_tool("whoami")) == "alice, no token"


@each_mode
async def test_our_tools_read_a_published_event(gateway: Server, mode: str) -> None:
    event_id = gateway.publish("Hi", record={"pages": 3})
    async with connect(gateway.url, mode) as client:
        recent = await client.call_tool("recent_events")
        event = await client.call_tool("get_event", {"name": "comment.created", "eventId": event_id})
    assert [event["eventId"] for event in recent.structured_content["events"]] == [event_id]
    assert event.structured_content["record"] == {"pages": 3}


@each_mode
async def test_a_subscription_on_the_same_url_gets_its_webhook(gateway: Server, callback: Callback, mode: str) -> None:
    secret = new_secret()
    async with connect(gateway.url, mode) as client:
        subscription = await subscribe(client, callback, secret)

    # The session is over by now, and the subscription outlives it.
    event_id = gateway.publish("Hi")
    delivery = callback.next()
    assert Webhook(secret).verify(delivery.body, delivery.headers)["eventId"] == event_id
    assert delivery.headers["x-mcp-subscription-id"] == subscription.id


def test_initialize_gains_both_capability_keys(gateway: Server) -> None:
    client = {"name": "interop", "version": "1"}
    params = {"protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client}
    # The SDK's types drop the capabilities that they do not know, so this reads the wire.
    reply = gateway.http.post(
        gateway.url,
        json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params},
        headers={"accept": "application/json, text/event-stream", "authorization": f"Bearer {TOKEN}"},
    )
    capabilities = json.loads(reply.text.rpartition("data:")[2])["result"]["capabilities"]
    assert capabilities["events"] == {}
    assert "io.modelcontextprotocol/events" in capabilities["extensions"]


@each_mode
async def test_with_the_upstream_down_its_tools_fail_clearly_and_a_new_client_subscribes(
    tmp_path: Path, callback: Callback, mode: str
) -> None:
    secret = new_secret()
    with ExitStack() as upstream:
        origin = upstream.enter_context(running(UPSTREAMS["python"], READY))
        with serving(tmp_path, callback, f"{origin[1]}/mcp") as gateway:
            upstream.close()
            async with connect(gateway.url, mode) as client:
                with pytest.raises(MCPError, match="upstream MCP server cannot be reached"):
                    await client.call_tool("add", {"a": 2, "b": 3})
                await subscribe(client, callback, secret)
            event_id = gateway.publish("Hi")
            delivery = callback.next()
    assert Webhook(secret).verify(delivery.body, delivery.headers)["eventId"] == event_id
