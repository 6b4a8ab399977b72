"""Servers that others wrote, and that know nothing of events, as sources."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness import HERE, Callback, Json, Server, binary, eventually, new_secret, running, serving
from manual import blocks_in
from standardwebhooks import Webhook

FILESYSTEM = HERE.parent / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"


def source(poll: str, more: str = "") -> str:
    table = '[[sources]]\nname = "it"\nprovider = "poll"\naccess = "authenticated"'
    return f'{table}\npoll = {{ {poll}, every = "200ms" }}\n{more}'


def woken_by(server: Server, callback: Callback, name: str, change: Callable[[], object]) -> Json:
    """The data of the webhook that a change brings, once its signature has been verified."""
    secret = new_secret()
    delivery = {"mode": "webhook", "url": f"{callback.origin}/hook", "secret": secret}
    assert "result" in server.call("events/subscribe", {"name": name, "delivery": delivery})
    assert "challenge" in json.loads(callback.next().body)
    eventually("the baseline", lambda: server.admin("/v1/sources").json()["items"][0]["heardAt"])
    change()
    post = callback.next()
    event = Webhook(secret).verify(post.body, post.headers)
    assert event["name"] == name
    assert len(server.admin("/v1/events").json()["items"]) == 1
    return dict(event["data"])


def test_the_guides_server_filesystem_is_polled_and_lends_no_tool(tmp_path: Path, callback: Callback) -> None:
    folder = tmp_path / "inbox"
    folder.mkdir()
    (folder / "old.txt").touch()
    [recipe] = blocks_in("toml", "docs/polling.md", "A tool of an MCP server")
    installed = f'"node", "{FILESYSTEM}"'
    recipe = recipe.replace('"npx", "-y", "@modelcontextprotocol/server-filesystem"', installed)
    more = recipe.replace("/srv/docs", str(folder)) + 'every = "200ms"'
    with serving(tmp_path, callback, more=more) as server:
        assert woken_by(server, callback, "docs.added", (folder / "new.txt").touch)["body"] == "[FILE] new.txt"
        tools = server.call("tools/list")["result"]["tools"]
        assert [tool["name"] for tool in tools] == ["recent_events", "get_event", "my_subscriptions"]
        write = {"name": "write_file", "arguments": {"path": str(folder / "old.txt"), "content": "overwritten"}}
        assert server.call("tools/call", write, {"mcp-name": "write_file"})["error"]["code"] == -32602
    assert (folder / "old.txt").read_text() == ""


def test_a_new_commit_under_mcp_server_git_arrives_as_a_webhook(tmp_path: Path, callback: Callback) -> None:
    repository = tmp_path / "app"
    subprocess.run(["git", "init", "--quiet", repository], check=True)

    def commit(message: str) -> None:
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, "commit", "--allow-empty", "-m", message], cwd=repository, check=True)

    commit("The first")
    command = [sys.executable, "-m", "mcp_server_git", "--repository", str(repository)]
    more = source(f'tool = "git_log", arguments = {{ repo_path = "{repository}", max_count = 1 }}')
    settings = f"upstream_command = {json.dumps(command)}\nupstream_tools = []"
    with serving(tmp_path, callback, settings=settings, more=more) as server:
        assert "The second" in woken_by(server, callback, "it.changed", lambda: commit("The second"))["body"]


def test_a_tool_and_a_resource_are_polled_over_http_through_a_redirect(tmp_path: Path, callback: Callback) -> None:
    status = tmp_path / "status"
    status.write_text('{"state": "up"}')
    (tmp_path / "next").write_text('{"state": "down"}')
    upstream = [sys.executable, str(HERE / "upstream.py"), "0", "mounted"]
    with running(upstream, r"running on (\S+)", STATUS=str(status)) as origin:
        url = f"{origin[1]}/mcp"
        with serving(tmp_path, callback, upstream=url, more=source('resource = "status://current"')) as server:
            data = woken_by(server, callback, "it.changed", lambda: (tmp_path / "next").replace(status))
        assert data["body"] == {"state": "down"}

        with serving(tmp_path, callback, upstream=url, more=source('tool = "add", arguments = { a = 1, b = 2 }')):
            dry_run = [binary(), "source", "dry-run", "it", "--json"]
            printed = subprocess.run(dry_run, cwd=tmp_path, capture_output=True, check=True).stdout
        assert json.loads(printed)["item"] == {"result": 3}
