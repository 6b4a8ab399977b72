"""The multi-tenant example, as docs/production.md runs it: two tenants, one person in both, and nothing crosses."""

import base64
import json
import re
import secrets
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
from harness import ADMIN_TOKEN, PATIENCE, ROOT, Json, Server, binary, listening, new_secret, running
from standardwebhooks import Webhook

EXAMPLE = ROOT / "examples/helpdesk"
CALLERS = ["ann_acme", "ann_globex", "bo_globex"]


def test_each_organisation_gets_its_own_tickets_and_a_rollback_wakes_nobody(database: str, tmp_path: Path) -> None:
    tokens = {caller: secrets.token_hex(16) for caller in CALLERS}
    with ExitStack() as stack:
        callbacks = {caller: stack.enter_context(listening()) for caller in CALLERS}
        trusted = json.dumps([callback.origin for callback in callbacks.values()])
        config = tmp_path / "mcp-events.toml"
        config.write_text(f"delivery.trusted_origins = {trusted}\n" + (EXAMPLE / config.name).read_text())
        command = [sys.executable, "-B", str(EXAMPLE / "app.py"), "0"]
        app = stack.enter_context(running(command, r"running on (http://\S+)", DATABASE_URL=database))[1]
        variables = {f"{caller.upper()}_TOKEN": token for caller, token in tokens.items()} | {
            "LISTEN": "127.0.0.1:0",
            "ADMIN_LISTEN": "127.0.0.1:0",
            "ADMIN_TOKEN": ADMIN_TOKEN,
            "DATABASE_URL": database,
            "SECRET_KEY": base64.b64encode(secrets.token_bytes(32)).decode(),
            "UPSTREAM": f"{app}/mcp",
        }
        ready = r"MCP at (\S+), and the admin API at (\S+)"
        urls: re.Match[str] = stack.enter_context(running([binary(), "serve", "-c", str(config)], ready, **variables))
        http = stack.enter_context(httpx2.Client(timeout=PATIENCE, trust_env=False))
        gateway, secret = Server(urls[1], urls[2], http), new_secret()

        def call(caller: str, method: str, params: Json) -> Json:
            # The client tries to choose its own tenant.
            headers = {"authorization": f"Bearer {tokens[caller]}", "x-forwarded-tenant": "acme"}
            return dict(gateway.call(method, params, headers | {"mcp-name": params["name"]})["result"])

        def tool(caller: str, name: str, /, **arguments: str) -> Json:
            return dict(call(caller, "tools/call", {"name": name, "arguments": arguments})["structuredContent"])

        def post(tenant: str, title: str) -> int:
            headers = {"x-forwarded-tenant": tenant, "x-forwarded-user": "web"}
            return http.post(f"{app}/tickets", json={"title": title}, headers=headers).status_code

        for caller, callback in callbacks.items():
            call(caller, "events/subscribe", callback.subscription(secret) | {"name": "ticket.opened", "arguments": {}})
            callback.next()
        tool("ann_acme", "open_ticket", title="acme 1")
        tool("ann_globex", "open_ticket", title="globex 1")
        assert [post("acme", "acme 1"), post("globex", "globex 2"), post("acme", "acme 2")] == [409, 201, 201]

        for caller, callback in callbacks.items():
            tenant = caller.split("_")[1]
            expected = [f"{tenant} 1", f"{tenant} 2"]
            posts = [callback.next(), callback.next()]
            woken = [Webhook(secret).verify(post.body, post.headers)["data"]["title"] for post in posts]
            assert sorted(woken) == expected
            assert [ticket["title"] for ticket in tool(caller, "list_tickets")["result"]] == expected
            assert [event["data"]["title"] for event in tool(caller, "recent_events")["events"]] == expected[::-1]
            assert tool(caller, "get_event", name="ticket.opened", eventId="ticket-1")["data"]["title"] == expected[0]
        assert all(callback.posts.empty() for callback in callbacks.values())
