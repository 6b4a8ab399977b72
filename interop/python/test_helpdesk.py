"""The multi-tenant example on two nodes: two tenants, one person in both, and nothing crosses."""

import json
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from harness import (
    ADMIN_TOKEN,
    PATIENCE,
    ROOT,
    Callback,
    Json,
    Server,
    binary,
    eventually,
    listening,
    new_key,
    new_secret,
    running,
)
from ports import free_port
from standardwebhooks import Webhook
from test_sources import by_github

EXAMPLE = ROOT / "examples/helpdesk"
TENANTS = {"ann_acme": "acme", "ann_globex": "globex", "bo_globex": "globex"}
TOKENS = {caller: secrets.token_hex(16) for caller in TENANTS}
PUBLIC_URL = "https://events.helpdesk.test"
SECRET = new_secret()
ISSUE_OPENED = "github.issue.opened"


@dataclass
class Helpdesk:
    app: str
    nodes: list[Server]
    """The app calls the admin API of the first."""
    callbacks: dict[str, Callback]
    http: httpx2.Client

    def call(self, caller: str, method: str, params: Json) -> Json:
        # The client tries to choose its own tenant.
        headers = {"authorization": f"Bearer {TOKENS[caller]}", "x-forwarded-tenant": "acme"}
        return dict(self.nodes[0].call(method, params, headers | {"mcp-name": params["name"]})["result"])

    def tool(self, caller: str, name: str, /, **arguments: str) -> Json:
        return dict(self.call(caller, "tools/call", {"name": name, "arguments": arguments})["structuredContent"])

    def web(self, tenant: str, method: str, path: str, body: Json | None = None) -> httpx2.Response:
        headers = {"x-forwarded-tenant": tenant, "x-forwarded-user": "web"}
        return self.http.request(method, self.app + path, json=body, headers=headers)

    def subscribe_everyone(self, name: str) -> None:
        for caller, callback in self.callbacks.items():
            self.call(caller, "events/subscribe", callback.subscription(SECRET) | {"name": name, "arguments": {}})
            callback.next()

    def woken(self, caller: str) -> Json:
        """The data of the caller's next webhook."""
        post = self.callbacks[caller].next()
        return dict(Webhook(SECRET).verify(post.body, post.headers)["data"])

    def open_issue(self, connection: Json, delivery: str, title: str) -> int:
        """Posts as GitHub would, through a load balancer that picks the second node."""
        issue = {"number": int(delivery[-1]), "title": title}
        body = json.dumps({"action": "opened", "issue": issue, "repository": {"full_name": "o/r", "private": True}})
        assert connection["url"].startswith(f"{PUBLIC_URL}/")
        url = self.nodes[1].url.removesuffix("/mcp") + connection["url"].removeprefix(PUBLIC_URL)
        headers = by_github(body, delivery=delivery, secret=connection["secret"])
        return self.http.post(url, content=body, headers=headers).status_code


@pytest.fixture
def helpdesk(database: str, tmp_path: Path) -> Iterator[Helpdesk]:
    with ExitStack() as stack:
        callbacks = {caller: stack.enter_context(listening()) for caller in TENANTS}
        trusted = json.dumps([callback.origin for callback in callbacks.values()])
        config = tmp_path / "mcp-events.toml"
        config.write_text(f"delivery.trusted_origins = {trusted}\n" + (EXAMPLE / config.name).read_text())
        admin, shared = f"127.0.0.1:{free_port()}", {"DATABASE_URL": database, "ADMIN_TOKEN": ADMIN_TOKEN}
        command = [sys.executable, "-B", str(EXAMPLE / "app.py"), "0"]
        app = stack.enter_context(running(command, r"running on (http://\S+)", ADMIN_URL=f"http://{admin}", **shared))[
            1
        ]
        variables = {f"{caller.upper()}_TOKEN": token for caller, token in TOKENS.items()} | {
            "LISTEN": "127.0.0.1:0",
            "PUBLIC_URL": PUBLIC_URL,
            "SECRET_KEY": new_key(),
            "UPSTREAM": f"{app}/mcp",
        }
        http = stack.enter_context(httpx2.Client(timeout=PATIENCE, trust_env=False))
        serve, ready = [binary(), "serve", "-c", str(config)], r"MCP at (\S+), and the admin API at (\S+)"
        nodes = []
        for listen in (admin, "127.0.0.1:0"):
            urls = stack.enter_context(running(serve, ready, ADMIN_LISTEN=listen, **shared, **variables))
            nodes.append(Server(urls[1], urls[2], http))
        yield Helpdesk(app, nodes, callbacks, http)


def test_each_organisation_gets_its_own_tickets_and_a_rollback_wakes_nobody(helpdesk: Helpdesk) -> None:
    tool = helpdesk.tool

    def post(tenant: str, title: str) -> int:
        return helpdesk.web(tenant, "POST", "/tickets", {"title": title}).status_code

    helpdesk.subscribe_everyone("ticket.opened")
    tool("ann_acme", "open_ticket", title="acme 1")
    tool("ann_globex", "open_ticket", title="globex 1")
    assert [post("acme", "acme 1"), post("globex", "globex 2"), post("acme", "acme 2")] == [409, 201, 201]

    for caller, tenant in TENANTS.items():
        expected = [f"{tenant} 1", f"{tenant} 2"]
        assert sorted(helpdesk.woken(caller)["title"] for _ in expected) == expected
        assert [ticket["title"] for ticket in tool(caller, "list_tickets")["result"]] == expected
        assert [event["data"]["title"] for event in tool(caller, "recent_events")["events"]] == expected[::-1]
        assert tool(caller, "get_event", name="ticket.opened", eventId="ticket-1")["data"]["title"] == expected[0]
    assert all(callback.posts.empty() for callback in helpdesk.callbacks.values())


def test_each_organisation_connects_github_on_one_node_and_gets_only_its_own_issues_from_the_other(
    helpdesk: Helpdesk,
) -> None:
    helpdesk.subscribe_everyone(ISSUE_OPENED)
    connections = {}
    for tenant in ("acme", "globex"):
        connections[tenant] = helpdesk.web(tenant, "POST", "/github").json()
        assert tenant not in connections[tenant]["url"]
        # Both have this delivery id and this issue number, and those are different events.
        assert helpdesk.open_issue(connections[tenant], "both-1", f"{tenant} 1") == 200
    for tenant, other in [("acme", "globex"), ("globex", "acme")]:
        crossed = connections[tenant] | {"secret": connections[other]["secret"]}
        assert helpdesk.open_issue(crossed, "crossed-3", "crossed") == 401
        assert helpdesk.open_issue(connections[tenant], f"{tenant}-2", f"{tenant} 2") == 200

    for caller, tenant in TENANTS.items():
        expected = [f"{tenant} 1", f"{tenant} 2"]
        woken = [helpdesk.woken(caller) for _ in expected]
        assert sorted(data["title"] for data in woken) == expected
        assert {data["tenant"] for data in woken} == {tenant}
        assert [event["data"]["title"] for event in helpdesk.tool(caller, "recent_events")["events"]] == expected[::-1]
        assert helpdesk.tool(caller, "get_event", name=ISSUE_OPENED, eventId="both-1")["data"]["title"] == expected[0]
        for owner in connections:
            read = {"name": "get_event", "arguments": {"name": ISSUE_OPENED, "eventId": f"{owner}-2"}}
            assert helpdesk.call(caller, "tools/call", read)["isError"] == (owner != tenant)
    assert all(callback.posts.empty() for callback in helpdesk.callbacks.values())

    def counts(tenant: str) -> list[tuple[str, int, int]]:
        return [(it["id"], it["stored"], it["refused"]) for it in helpdesk.web(tenant, "GET", "/github").json()]

    expected_counts = [[(connection["id"], 2, 1)] for connection in connections.values()]
    eventually("the second node's counts", lambda: list(map(counts, connections)) == expected_counts)


def test_only_its_own_organisation_removes_a_connection_and_the_other_node_refuses_it_at_once(
    helpdesk: Helpdesk,
) -> None:
    connection = helpdesk.web("acme", "POST", "/github").json()
    assert helpdesk.web("globex", "DELETE", f"/github/{connection['id']}").status_code == 404
    assert helpdesk.open_issue(connection, "acme-1", "before") == 200
    assert helpdesk.web("acme", "DELETE", f"/github/{connection['id']}").status_code == 204
    assert helpdesk.open_issue(connection, "acme-2", "after") == 404
    assert [event["data"]["title"] for event in helpdesk.tool("ann_acme", "recent_events")["events"]] == ["before"]
