"""Sources, with requests signed by the providers' own libraries, and with GitHub's and GitLab's example bodies."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx2
import jsonschema
import pytest
import stripe
from harness import HERE, PATIENCE, Callback, Server, binary, reference, running, serving
from slack_sdk.signature import SignatureVerifier

SECRET = "whsec_the-providers-secret"
SOURCES = "".join(
    f'\n[[sources]]\nname = "{name}"\nprovider = "{name}"\nsecret = "{SECRET}"\naccess = "authenticated"\n'
    for name in ("github", "gitlab", "slack", "stripe")
)
ISSUE = {"action": "opened", "issue": {"number": 1, "title": "Caf\u00e9 crashes"}, "repository": {"full_name": "o/r"}}


def by_github(body: str, kind: str = "issues", delivery: str = "d1", secret: str = SECRET) -> dict[str, str]:
    script = """import { sign } from "@octokit/webhooks-methods"; import { text } from "node:stream/consumers";
                process.stdout.write(await sign(process.argv[1], await text(process.stdin)))"""
    command = ["node", "--input-type=module", "--eval", script, secret]
    signature = subprocess.run(command, input=body.encode(), capture_output=True, check=True, cwd=HERE).stdout.decode()
    return {"x-hub-signature-256": signature, "x-github-event": kind, "x-github-delivery": delivery}


def by_slack(body: str) -> dict[str, str]:
    now = str(int(time.time()))
    signature = SignatureVerifier(SECRET).generate_signature(timestamp=now, body=body)
    return {"x-slack-request-timestamp": now, "x-slack-signature": str(signature)}


def by_stripe(body: str) -> dict[str, str]:
    now = int(time.time())
    signer: Any = stripe.WebhookSignature
    header = f"t={now},v1={signer._compute_signature(f'{now}.{body}', SECRET)}"
    assert signer.verify_header(body, header, SECRET, 300)
    return {"stripe-signature": header}


@pytest.fixture
def server(tmp_path: Path, callback: Callback) -> Iterator[Server]:
    with serving(tmp_path, callback, more=SOURCES) as server:
        yield server


def post(server: Server, source: str, body: str, headers: dict[str, str]) -> httpx2.Response:
    return server.http.post(server.url.replace("/mcp", f"/sources/{source}"), content=body.encode(), headers=headers)


def recent(server: Server) -> list[dict[str, Any]]:
    params = {"name": "recent_events", "arguments": {"limit": 100}}
    return list(
        server.call("tools/call", params, {"mcp-name": "recent_events"})["result"]["structuredContent"]["events"]
    )


@pytest.mark.parametrize(
    ("name", "sign", "event"),
    [
        ("github.issue.opened", by_github, ISSUE),
        ("slack.message.posted", by_slack, {"event_id": "Ev1", "event": {"type": "message", "text": "Caf\u00e9"}}),
        (
            "stripe.invoice.paid",
            by_stripe,
            {"id": "evt_1", "type": "invoice.paid", "data": {"object": {"id": "Caf\u00e9"}}},
        ),
    ],
)
def test_what_a_provider_signs_is_accepted_and_not_with_one_byte_changed(
    server: Server, name: str, sign: Callable[[str], dict[str, str]], event: dict[str, Any]
) -> None:
    source, body = name.split(".")[0], json.dumps(event, ensure_ascii=False)
    assert post(server, source, body.replace("Caf", "Cag"), sign(body)).status_code == 401
    assert recent(server) == []
    assert post(server, source, body, sign(body)).status_code == 200
    [stored] = recent(server)
    assert stored["name"] == name
    assert "Caf\u00e9" in json.dumps(stored["data"], ensure_ascii=False)


def test_every_example_body_is_accepted_and_its_event_fits_its_schema(server: Server) -> None:
    paths = sorted(reference("data/github").glob("*/*.json"))
    for number, path in enumerate(paths):
        body = path.read_text()
        assert post(server, "github", body, by_github(body, path.parent.name, str(number))).status_code == 200, path
    schemas = {entry["name"]: entry["payloadSchema"] for entry in server.call("events/list")["result"]["events"]}
    events = recent(server)
    for event in events:
        jsonschema.validate(event["data"], schemas[event["name"]])
        assert all(event["data"][field] for field in ("repository", "sender", "author", "url")), event
    silent = {
        path.parent.name for number, path in enumerate(paths) if all(it["eventId"] != str(number) for it in events)
    }
    assert silent == {"ping"}
    # The pull request that is opened is also ready.
    assert len(events) == len(paths)


def test_every_gitlab_body_is_accepted_and_makes_the_events_that_it_should(tmp_path: Path, callback: Callback) -> None:
    more = SOURCES.replace('provider = "gitlab"', 'provider = "gitlab"\nstrangers = "allow"')
    with serving(tmp_path, callback, more=more) as server:
        for path in sorted(reference("data/gitlab").glob("*.json")):
            headers = {"x-gitlab-token": SECRET, "x-gitlab-webhook-uuid": path.stem.removesuffix("-event")}
            # Only this header shows that the example of a confidential issue is one.
            if path.name == "confidential-issue-event.json":
                headers["x-gitlab-event"] = "Confidential Issue Hook"
            assert post(server, "gitlab", path.read_text(), headers).status_code == 200, path
        schemas = {entry["name"]: entry["payloadSchema"] for entry in server.call("events/list")["result"]["events"]}
        made: dict[str, list[str]] = {}
        for event in reversed(recent(server)):
            jsonschema.validate(event["data"], schemas[event["name"]])
            assert event["data"]["url"], event
            made.setdefault(event["eventId"], []).append(event["name"].removeprefix("gitlab."))
    opening = ["opened", "ready", "review_requested", "labeled", "assigned"]
    assert made == {
        **{f"comment-{on}": ["comment.created"] for on in ("commit", "issue", "merge-request", "snippet")},
        "issue": ["issue.opened", "issue.assigned"],
        "merge-request": [f"merge_request.{name}" for name in opening],
        "pipeline": ["pipeline.finished"],
        "push": ["commits.pushed"],
        "release": ["release.published"],
        "tag": ["commits.pushed"],
    }


def test_from_init_alone_a_signed_issue_reaches_watch_through_the_link(tmp_path: Path) -> None:
    config = tmp_path / "mcp-events.toml"
    init = [binary(), "init", "--source", "github", "--link", "--config", str(config)]
    printed = subprocess.run(init, capture_output=True, text=True, check=True).stdout
    [(hook, secret, link)] = re.findall(r"URL: <public_url>(\S+).*Secret: (\S+).*<public_url>(\S+)", printed, re.DOTALL)
    config.write_text(re.sub(r":808[01]", ":0", config.read_text()))
    with (
        running([binary(), "serve", "--config", str(config)], r"MCP at (\S+)/mcp") as base,
        subprocess.Popen([binary(), "watch", base[1] + link, "github.issue.opened"], stdout=-1, stderr=-1) as watch,
        httpx2.Client(timeout=PATIENCE, trust_env=False) as http,
    ):
        try:
            assert watch.stdout and watch.stderr
            next(line for line in watch.stderr if b"watching" in line)
            body = json.dumps(ISSUE)
            assert http.post(base[1] + hook, content=body, headers=by_github(body, secret=secret)).status_code == 200
            assert json.loads(watch.stdout.readline())["data"]["title"] == "Caf\u00e9 crashes"
        finally:
            watch.terminate()
