"""The library's example, around rmcp, before the test kit and the official Python client."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

import httpx2
import pytest
from harness import PATIENCE, VERSION, Json, Server, binary, running
from ports import free_port


@pytest.fixture
def listen() -> str:
    """The example must be told the kit's address before the kit starts."""
    return f"127.0.0.1:{free_port()}"


@pytest.fixture
def url(tmp_path: Path, listen: str) -> Iterator[str]:
    example = Path(binary()).parent / "examples/document_review"
    settings = [f"STORE={tmp_path}/review.db", "LISTEN=127.0.0.1:0", f"TRUSTED_ORIGIN=http://{listen}"]
    with running(["env", *settings, str(example)], r"(\S+/mcp) takes") as ready:
        yield ready[1]


def call(url: str, principal: str, method: str, params: Json) -> Json:
    headers = {"authorization": f"Bearer {principal}-token", "mcp-name": params["name"]}
    with httpx2.Client(timeout=PATIENCE, trust_env=False) as http:
        text = http.send(Server(url, "", http).request(method, params, headers)).text
    return dict(json.loads(text[text.index("{") :]))


def comment(key: str, document: str = "roadmap") -> Json:
    return {"name": "add_comment", "arguments": {"document_id": document, "text": key, "idempotency_key": key}}


@pytest.mark.parametrize("dialect", ["chatgpt", "sep-3415"])
def test_it_passes_check_server(url: str, listen: str, dialect: str) -> None:
    def trigger(document: str) -> str:
        meta = {"io.modelcontextprotocol/protocolVersion": VERSION, "io.modelcontextprotocol/clientCapabilities": {}}
        body = json.dumps(
            {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": comment("KEY", document) | {"_meta": meta}}
        )
        headers = ["authorization: Bearer alice-token", "accept: application/json, text/event-stream"]
        headers += [f"mcp-protocol-version: {VERSION}", "mcp-method: tools/call", "mcp-name: add_comment"]
        words = ["curl", "-sSf", "--noproxy", "*", url, *(f"-H{header}" for header in headers), "--json", body]
        return shlex.join(words).replace("KEY", "'$$'")

    command = [binary(), "check", "server", url, "--token", "agent-token", "--listen", listen, "--dialect", dialect]
    command += ["--trigger", trigger("roadmap"), "--trigger-unmatched", trigger("salaries"), "--json"]
    graded = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]}, check=False)
    statuses = {check["name"]: check["status"] for check in json.loads(graded.stdout)["checks"]}
    assert graded.returncode == 0, graded.stdout
    assert {name for name, status in statuses.items() if status != "pass"} == {"expiry", "oversize"}


def test_its_tool_is_idempotent_and_an_agent_does_not_wake_on_its_own_comment(url: str) -> None:
    watch = {"name": "comment.created", "arguments": {"document_id": "roadmap", "ignore_author": "agent"}}
    cursor = call(url, "agent", "events/poll", watch)["result"]["cursor"]
    for principal, key in [("alice", "question"), ("alice", "question"), ("agent", "answer")]:
        assert not call(url, principal, "tools/call", comment(key))["result"].get("isError")
    events = call(url, "agent", "events/poll", watch | {"cursor": cursor})["result"]["events"]
    assert [event["data"]["text"] for event in events] == ["question"]
    assert (
        call(url, "agent", "events/poll", watch | {"arguments": {"document_id": "salaries"}})["error"]["code"] == -32024
    )
