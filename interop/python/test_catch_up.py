"""The guide's `catch_up`, against a mock that must fit GitHub's OpenAPI description. GitHub itself is not run."""

import json
import os
import re
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import jsonschema
import pytest
from harness import Callback, Json, eventually, serving
from manual import blocks_in

NOW = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
HOOK = {
    **{"id": 7, "type": "Repository", "name": "web", "active": True, "events": ["*"]},
    **{"config": {"url": "https://tunnel.example/sources/github"}, "created_at": NOW, "updated_at": NOW},
    **{name: "https://api.example/hook" for name in ("url", "test_url", "ping_url")},
    "last_response": {"code": 502, "status": "failed", "message": None},
}


def attempt(number: int, status_code: int) -> Json:
    return {
        **{"id": 2**60 + number, "guid": f"guid-{number}", "delivered_at": NOW, "redelivery": False, "duration": 0.2},
        **{"status": "OK" if status_code == 200 else "failed to connect", "status_code": status_code},
        **{"event": "issues", "action": "opened", "installation_id": None, "repository_id": 1},
    }


def answer(rest: str, query: Json) -> tuple[Any, bool]:
    """What the mock answers for the path after /hooks, and whether a further page follows."""
    if not rest:
        return [HOOK], False
    if rest == "/7/deliveries":
        return ([attempt(1, 502)], False) if "cursor" in query else ([attempt(3, 502), attempt(2, 200)], True)
    number = int(rest.removeprefix("/7/deliveries/")) - 2**60
    request = {"headers": {"X-GitHub-Event": "issues"}, "payload": {"action": "opened", "issue": {"number": number}}}
    return {**attempt(number, 502), "request": request, "response": {"headers": None, "payload": None}}, False


def with_nulls(schema: Json) -> Json:
    """Turns OpenAPI 3.0's `nullable` into JSON Schema."""
    is_nullable = schema.get("nullable") is True and isinstance(schema.get("type"), str)
    return {**schema, "type": [schema["type"], "null"]} if is_nullable else schema


def check(api: Json, path: str, query: Json, body: Any) -> None:
    [item] = [it for name, it in api["paths"].items() if "/hooks" in name and re.fullmatch(pattern(name), path)]
    known = [api["components"]["parameters"][it["$ref"].split("/")[-1]] for it in item["get"]["parameters"]]
    assert set(query) <= {it["name"] for it in known if it["in"] == "query"}
    schema = item["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.Draft4Validator({"allOf": [schema], "components": api["components"]}).validate(body)


def pattern(template: str) -> str:
    return re.sub(r"{\w+}", "[^/]+", template)


@pytest.mark.parametrize("owner", ["repository", "organization"])
def test_the_deliveries_that_failed_are_taken(
    tmp_path: Path, callback: Callback, monkeypatch: pytest.MonkeyPatch, owner: str
) -> None:
    description = os.environ.get("MCP_EVENTS_GITHUB_OPENAPI")
    if not description:
        pytest.skip("MCP_EVENTS_GITHUB_OPENAPI does not name GitHub's OpenAPI description")
    exchanges = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            body, has_more = answer(url.path.split("/hooks")[1], parse_qs(url.query))
            exchanges.append((url.path, parse_qs(url.query), body))
            self.send_response(200 if self.headers["authorization"] == "Bearer the-token" else 401)
            if has_more:
                self.send_header("link", f'<http://{self.headers["host"]}{self.path}&cursor=v1_2>; rel="next"')
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    [line] = blocks_in("toml", "docs/sources.md", "Catch up after downtime")
    recipe = f'[[sources]]\nname = "github"\nprovider = "github"\nsecret = "s"\naccess = "authenticated"\n{line}'
    if owner == "organization":
        recipe = recipe.replace('repository = "my-org/app"', 'organization = "my-org"')
    monkeypatch.setenv("GITHUB_TOKEN", "the-token")
    with HTTPServer(("127.0.0.1", 0), Handler) as github:
        threading.Thread(target=github.serve_forever, daemon=True).start()
        recipe = recipe.replace("token =", f'api_url = "http://127.0.0.1:{github.server_port}", token =')
        with serving(tmp_path, callback, more=recipe) as server:
            eventually("the catch-up", lambda: server.admin("/v1/sources").json()["items"][0]["polledAt"])
            assert [it["eventId"] for it in server.admin("/v1/events").json()["items"]] == ["guid-3", "guid-1"]
        github.shutdown()
    api = json.loads(Path(description).read_text(), object_hook=with_nulls)
    assert len(exchanges) == 5
    for exchange in exchanges:
        check(api, *exchange)
