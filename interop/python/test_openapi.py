"""The admin API before schemathesis, which makes requests from /openapi.json and holds each answer to it."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import schemathesis
from harness import ADMIN_TOKEN, PATIENCE, Callback, Server, new_secret, serving
from schemathesis import checks

AUTHORIZATION = f"Bearer {ADMIN_TOKEN}"
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
SOURCE = '\n[[sources]]\nname = "deploys"\nprovider = "token"\naccess = "authenticated"\nconnections = true\n'


@pytest.fixture
def server(tmp_path: Path, callback: Callback) -> Iterator[Server]:
    with serving(tmp_path, callback, more=SOURCE) as server:
        yield server


@pytest.fixture
def events(server: Server, callback: Callback) -> list[str]:
    """Fills the server: one subscription that filters everything out, and one with an attempt of each status."""
    for document in ("d1", "d2"):
        params = callback.subscription(new_secret()) | {"arguments": {"document_id": document}}
        assert "result" in server.call("events/subscribe", params)
    ids: list[str] = []
    for status in (200, 410, 503):
        callback.statuses.append(status)
        ids.append(server.publish(f"answered {status}"))
        deadline = time.monotonic() + PATIENCE
        url, headers = f"{server.admin_url}/v1/deliveries", {"authorization": AUTHORIZATION}
        while ids[-1] not in server.http.get(url, headers=headers).text:
            assert time.monotonic() < deadline, f"the attempt that was answered {status} is not listed"
            time.sleep(0.02)
    return ids


@pytest.mark.usefixtures("events")
def test_generated_requests_get_only_the_answers_described(server: Server, tmp_path: Path) -> None:
    command = [str(Path(sys.executable).with_name("schemathesis")), "run", f"{server.admin_url}/openapi.json"]
    command += ["--header", f"Authorization: {AUTHORIZATION}", "--checks", ",".join(CHECKS)]
    command += ["--seed", "1", "--max-examples", "25", "--phases", "coverage,fuzzing", "--max-redirects", "0"]
    done = subprocess.run(command, cwd=tmp_path, env={"NO_COLOR": "1"}, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0


def test_requests_that_name_real_things_get_the_answers_described(server: Server, events: list[str]) -> None:
    """A generator does not guess an event's id or its type, so it seldom sees these answers."""
    schema = schemathesis.openapi.from_dict(server.http.get(f"{server.admin_url}/openapi.json").json())

    def call(method: str, path: str, **parts: Any) -> Any:
        case = schema[path][method].Case(**parts)
        response = case.call(base_url=server.admin_url, headers={"Authorization": AUTHORIZATION})
        case.validate_response(response, checks=[getattr(checks, name) for name in CHECKS])
        assert response.status_code < 300, response.text
        return response.json() if response.content else None

    attempts = call("GET", "/v1/deliveries")["items"]
    assert {attempt["status"] for attempt in attempts} == {"delivered", "failed", "given_up"}
    assert call("GET", "/v1/deliveries", query={"status": "given_up"})["items"]
    assert call("GET", "/v1/subscriptions", query={"limit": 1})["next"]
    for event in events:
        call("GET", "/v1/explanations/{eventId}", path_parameters={"eventId": event})
    comment = {"name": "comment.created", "data": {"document_id": "d3", "text": "Hello"}}
    call("POST", "/v1/events", body=comment)
    assert len(call("POST", "/v1/events", body=[comment, comment])) == 2
    assert call("GET", "/v1/events", query={"contains": "HELLO"})["items"]
    server.call("events/poll", {"name": "no.such.type"})
    assert call("GET", "/v1/refusals")["items"]
    assert call("GET", "/v1/resends")["ready"] == 1
    assert call("GET", "/v1/period")["since"] is None
    assert sum(day["events"] for day in call("GET", "/v1/usage")["usage"]) == len(events) + 3
    for path in ("/v1/subscriptions", "/v1/deliveries", "/v1/refusals"):
        assert call("GET", path, query={"principal": "alice", "redact": "true"})["items"]

    connections, source = "/v1/sources/{name}/connections", {"name": "deploys"}
    made = call("POST", connections, path_parameters=source, body={"tenant": "acme"})
    for secret, status in [(made["secret"], 200), ("wrong", 401)]:
        assert server.http.post(f"{made['url']}/{secret}", json={}).status_code == status
    assert [it["id"] for it in call("GET", connections, path_parameters=source)["items"]] == [made["id"]]
    assert call("GET", "/v1/refusals", query={"connection": made["id"]})["items"][0]["tenant"] == "acme"
    assert call("GET", "/v1/events", query={"tenant": "acme", "redact": "true"})["items"][0]["data"] == {}
    assert call("GET", "/v1/sources")["items"][0]["connections"] == 1
    one = source | {"id": made["id"]}
    assert call("PATCH", connections + "/{id}", path_parameters=one, body={})["secret"] != made["secret"]
    call("DELETE", connections + "/{id}", path_parameters=one)

    call("POST", "/v1/resends", body={"principal": "alice"})
    assert call("POST", "/v1/revocations", body={"principal": "alice"}) == {"ended": 2}
