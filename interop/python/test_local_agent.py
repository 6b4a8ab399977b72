"""The guide to a local agent, with a script in the agent's place."""

import json
import re
import shlex
import subprocess
from pathlib import Path

from harness import ROOT, binary, eventually, free_port, running


def test_the_guides_steps_bring_a_failed_run_to_the_command(tmp_path: Path) -> None:
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/local-agent.md").read_text(), re.DOTALL)
    (add, serve), watch, trigger = blocks[0].strip().splitlines(), blocks[1].replace("10s", "0s"), blocks[2]
    home, programs = tmp_path / "events", tmp_path / "bin"
    home.mkdir()
    programs.mkdir()
    (programs / "mcp-events").symlink_to(binary())
    (programs / "claude").write_text("#!/bin/sh\ncat > input && mv input heard\n")
    (programs / "claude").chmod(0o755)

    def shell(line: str, folder: str = "~") -> list[str]:
        setting = f"export HOME={shlex.quote(str(tmp_path))} PATH={shlex.quote(str(programs))}:$PATH; cd {folder}"
        return ["bash", "-c", f"{setting}; exec {line.strip()}"]

    subprocess.run(shell(add, "~/events"), check=True)
    config = home / "mcp-events.toml"
    config.write_text(re.sub(r":808[01]", lambda _: f":{free_port()}", config.read_text()))
    with running(shell(serve, "~/events"), "serving MCP"), running(shell(watch), "watching"):
        subprocess.run(shell(trigger), check=True)
        eventually("the command", (tmp_path / "heard").exists)
    data = json.loads((tmp_path / "heard").read_text())["data"]
    assert (data["repository"], data["conclusion"]) == ("my-org/app", "failure")
