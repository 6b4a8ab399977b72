"""From an empty folder to an event: `serve --domain`, Pebble, Chromium, and the official clients' own OAuth."""

import json
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import httpx2
import pytest
from harness import HERE, PATIENCE, ROOT, Callback, Json, listening, new_secret
from manual import Reader, blocks
from mcp import Client, types
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from pebble import NAME, Pebble, https_site, running_pebble, write_starter
from pydantic import BaseModel
from standardwebhooks import Webhook

SERVE = "mcp-events serve --domain events.example.com"
DEMO_TYPES = ROOT / "crates/mcp-events-server/src/config/starter/demo.toml"
PERSON = ["node", str(HERE.parent / "typescript/person.ts")]
each_identity = pytest.mark.parametrize("has_document", [False, True], ids=["registration", "metadata document"])


class Subscribed(BaseModel):
    id: str


@dataclass
class Host:
    reader: Reader
    pebble: Pebble
    callback: Callback
    url: str
    """What the server said to paste."""
    documents: Path
    documents_origin: str

    def document(self, name: str, redirect_uri: str) -> str:
        """Publishes a client's metadata document, and returns its URL."""
        url = f"{self.documents_origin}/{name}.json"
        document = {"client_id": url, "client_name": f"{name} by document", "redirect_uris": [redirect_uri]}
        (self.documents / f"{name}.json").write_text(json.dumps(document))
        return url

    def person(self, principal: str) -> dict[str, str]:
        """The environment of `person.ts`."""
        token = self.reader.paste(f"mcp-events token --principal {principal}").strip()
        return {"TOKEN": token, "PINNED": str(self.pebble.intermediate), "SERVER_NAME": NAME}

    def publish(self, document_id: str) -> str:
        data = json.dumps({"document_id": document_id, "comment_id": "c1", "text": "Hello"})
        self.reader.paste(f"mcp-events publish comment.created '{data}' --id on-{document_id}")
        return f"on-{document_id}"


@pytest.fixture(scope="module")
def host(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Host]:
    """The config is the one that the server writes, with trust in loopback, a second person and the demo types."""
    documents = tmp_path_factory.mktemp("documents")
    with (
        running_pebble(tmp_path_factory.mktemp("pebble")) as pebble,
        https_site(documents) as origin,
        listening() as callback,
        ExitStack() as terminals,
    ):
        reader = Reader(tmp_path_factory.mktemp("home"), terminals)
        pebble.add_record()
        pebble.serve(reader)
        reader.origins.add(origin)
        write_starter(reader, SERVE, pebble.port)
        trusted = json.dumps([callback.origin, reader.callback_url, origin])
        delivery = f'[delivery]\ntrusted_origins = {trusted}\nextra_ca = "{documents}/cert.pem"\n'
        reader.config.write_text(reader.config.read_text().replace("[delivery]\n", delivery))
        reader.follow(blocks("docs/sign-in.md", "Add a person"))
        reader.config.write_text(reader.config.read_text() + DEMO_TYPES.read_text())
        server = reader.start(SERVE)
        server.line("add an MCP server with OAuth and this URL")
        url = server.line(r"\S+")[0]
        assert url == f"https://{pebble.domain}/mcp"
        yield Host(reader, pebble, callback, url, documents, origin)


@each_identity
def test_the_typescript_client_signs_in_gets_an_event_and_refreshes(host: Host, has_document: bool) -> None:
    reader, document_id = host.reader, f"typescript-{has_document}"
    document = host.document("TypeScript", "http://127.0.0.1/back") if has_document else ""
    reader.environment |= host.person("me") | {"NODE_EXTRA_CA_CERTS": str(host.pebble.root)}
    script = HERE.parent / "typescript/signed-in-client.ts"
    with reader.terminal(f"node '{script}' {host.url} {reader.callback_url} {document_id} {document}") as client:
        assert_page_names(client.line("wants to connect.*").string, "TypeScript", host, has_document)
        client_id = client.line(r"subscribed as (\S+)")[1]
        assert client_id == document if has_document else client_id.startswith("client_")
        reader.sees('a client was signed in principal="me"')
        event_id = host.publish(document_id)
        assert client.line(r"verified (\S+)")[1] == event_id
        refresh = json.loads(client.line("refreshed (.*)")[1])
    before, after = refresh["before"], refresh["after"]
    assert after["refresh_token"] not in (None, before["refresh_token"])
    assert refresh["sent"] == f"Bearer {after['access_token']}" != f"Bearer {before['access_token']}"
    assert "comment.created" in refresh["listed"]


@each_identity
@pytest.mark.anyio
async def test_the_python_client_signs_in_gets_an_event_and_refreshes(
    host: Host, has_document: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    resolve = socket.getaddrinfo

    def resolve_ours(name: str | bytes, *rest: Any, **options: Any) -> Any:
        assert name in (NAME, NAME.encode(), "127.0.0.1", b"127.0.0.1")
        return resolve("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_ours)
    document = host.document("Python", "http://127.0.0.1/cimd/callback") if has_document else None
    document_id, secret, environment = f"python-{has_document}", new_secret(), os.environ | host.person("ada")
    browsers: list[subprocess.Popen[str]] = []
    sent: list[str | None] = []

    async def open_url(url: str) -> None:
        browsers.append(subprocess.Popen([*PERSON, url], env=environment, stdout=subprocess.PIPE, text=True))

    async def record(reply: httpx2.Response) -> None:
        sent.append(reply.request.headers.get("authorization"))

    def http_client(**options: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(verify=host.pebble.trust(), timeout=PATIENCE, trust_env=False, **options)

    auth = BrowserAuth("Python", client_metadata_url=document, http_client_factory=http_client, open_url=open_url)
    with anyio.fail_after(2 * PATIENCE):
        async with (
            http_client(auth=auth, event_hooks={"response": [record]}) as http,
            Client(streamable_http_client(host.url, http_client=http)) as client,
        ):
            assert_page_names(browsers[0].communicate(timeout=PATIENCE)[0], "Python", host, has_document)
            host.reader.sees('a client was signed in principal="ada"')

            # The SDK has no Events, so this is a request by name.
            params = host.callback.subscription(secret) | {"arguments": {"document_id": document_id}}
            request = types.Request[Json, str](method="events/subscribe", params=params)
            subscription = await client.session.send_request(request, Subscribed)
            event_id = host.publish(document_id)
            while "challenge" in json.loads((post := host.callback.next()).body):
                pass
            assert Webhook(secret).verify(post.body, post.headers)["eventId"] == event_id
            assert post.headers["x-mcp-subscription-id"] == subscription.id

            user = auth.for_server(host.url)
            before = await user.get_tokens()
            await user.refresh()
            after = await user.get_tokens()
            assert before and after and after.client
            assert after.client.kind == ("metadata_document" if has_document else "dynamic")
            assert after.refresh_token not in (None, before.refresh_token)
            mine = await client.call_tool("my_subscriptions")
            assert not mine.is_error and document_id in json.dumps(mine.structured_content)
            assert sent[-1] == f"Bearer {after.access_token}" != f"Bearer {before.access_token}"
    assert [browser.returncode for browser in browsers] == [0]


def assert_page_names(page: str, client: str, host: Host, has_document: bool) -> None:
    if has_document:
        source = host.documents_origin.removeprefix("https://")
        assert f"{client} by document wants to connect That name comes from {source}." in page
    else:
        assert f"{client} wants to connect The app chose that name itself" in page


def test_the_browser_refuses_the_server_if_it_trusts_another_key(host: Host) -> None:
    environment = os.environ | host.person("me") | {"PINNED": str(host.documents / "cert.pem")}
    browser = subprocess.run([*PERSON, host.url], env=environment, capture_output=True, text=True)
    assert "net::ERR_CERT_AUTHORITY_INVALID" in browser.stderr
