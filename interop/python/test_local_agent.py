"""The guide to a local agent, with a script in the agent's place."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, binary, eventually
from manual import Reader, blocks, blocks_in

GUIDE = "docs/local-agent.md"


def test_the_guides_steps_bring_a_failed_run_to_the_command(reader: Reader) -> None:
    reader.program("claude", "cat > input && mv input heard")
    reader.stand_ins["--wait 10s"] = "--wait 0s"
    reader.follow(blocks(GUIDE, "Try it"))
    eventually("the command", (reader.home / "heard").exists)
    data = json.loads((reader.home / "heard").read_text())["data"]
    assert (data["repository"], data["conclusion"]) == ("my-org/app", "failure")


def serve_github(reader: Reader, folder: Path) -> None:
    """Starts a server in a folder that has an `agent`, which fails if its input holds a line of the file `broken`."""
    folder.mkdir(exist_ok=True)
    agent = folder / "agent"
    agent.write_text(f"#!/bin/sh\ncat > input && ! grep -qsFf broken input && cat input >> {reader.home}/heard\n")
    agent.chmod(0o755)
    reader.stand_ins["--wait 10s"] = "--wait 0s"
    reader.paste(f"cd {folder} && mcp-events source add github")
    reader.start(f"cd {folder}\nmcp-events serve")


def heard(reader: Reader) -> list[str]:
    path = reader.home / "heard"
    return [json.loads(line)["name"] for line in path.read_text().splitlines()] if path.exists() else []


def test_one_watcher_wakes_for_a_review_or_a_mention(reader: Reader) -> None:
    serve_github(reader, reader.home)
    reader.follow(blocks(GUIDE, "Wake one agent for several things"))
    eventually("both types", lambda: "".join(reader.printed).count("watching") == 2)
    for login in ("bob", "ada"):
        reader.paste(f"mcp-events trigger github.pull_request.review_requested --set reviewer={login}")
        reader.paste(f"mcp-events trigger github.comment.created --set body=@{login}")
    eventually("both events", lambda: len(heard(reader)) >= 2)
    assert sorted(heard(reader)) == ["github.comment.created", "github.pull_request.review_requested"]
    assert "bob" not in (reader.home / "heard").read_text()


def test_an_event_that_was_set_aside_is_fed_back(reader: Reader) -> None:
    serve_github(reader, reader.home)
    (reader.home / "broken").write_text("github.issue.closed\n")
    reader.paste("mcp-events trigger github.issue.closed; mcp-events trigger github.issue.opened")
    reader.paste("mcp-events watch 'github.issue.*' --once --since 1h --state ci.state --max-attempts 1 --exec ./agent")
    assert heard(reader) == ["github.issue.opened"]
    (reader.home / "broken").unlink()
    reader.follow(blocks(GUIDE, "When the command fails"))
    assert heard(reader) == ["github.issue.opened", "github.issue.closed"]


def test_the_cron_line_handles_each_event_once(reader: Reader) -> None:
    serve_github(reader, reader.home / "events")
    reader.stand_ins["~/.cargo/bin/"] = ""
    [line] = blocks_in("cron", GUIDE)
    command = line.split(maxsplit=5)[5]
    for step in (command, "cd events && mcp-events trigger github.issue.opened", command, command):
        reader.paste(step)
    assert heard(reader) == ["github.issue.opened"]


def test_the_user_units_command_wakes_the_agent(reader: Reader) -> None:
    serve_github(reader, reader.home / "events")
    unit = (ROOT / "deploy/mcp-events-watch.service").read_text()
    [command] = re.findall(r"(?m)^ExecStart=/usr/bin/env (.*)", unit.replace("\\\n", ""))
    reader.start(f"cd events\n{command}")
    reader.paste("cd events && mcp-events trigger github.workflow_run.completed")
    eventually("the command", lambda: heard(reader) == ["github.workflow_run.completed"])


@pytest.mark.parametrize(
    ("name", "scope"), [("mcp-events-watch.service", "--user"), ("mcp-events.service", "--system")]
)
def test_systemd_finds_nothing_wrong_with_a_unit(tmp_path: Path, name: str, scope: str) -> None:
    """It only warns of a key that it does not know, so it must also print nothing."""
    unit = tmp_path / name
    unit.write_text((ROOT / "deploy" / name).read_text().replace("/usr/local/bin/mcp-events", binary()))
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = ["systemd-analyze", "verify", scope, "--recursive-errors=no", str(unit)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
