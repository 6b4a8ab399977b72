"""What a new user types: `dev`, the commands that it prints, and the `sh` blocks of the README and the digest guide.

They run as written, but for two things. Free ports stand in for the default ones, and the binary under test stands in
for cargo's.
"""

import json
import os
import queue
import re
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import HERE, PATIENCE, binary

ROOT = HERE.parents[1]
START = "cargo run -- "
# The `test` step of .ci/run is this very command.
TEST = "cargo test --workspace"


@dataclass
class Dev:
    folder: Path
    environment: dict[str, str]
    lines: queue.Queue[str]
    url: str = ""
    admin_url: str = ""

    def line(self, pattern: str) -> re.Match[str]:
        """Reads on to the next line of its output that matches."""
        while line := self.lines.get(timeout=PATIENCE):
            if match := re.search(pattern, line):
                return match
        raise AssertionError(f"dev ended before it printed {pattern}")

    def paste(self, command: str) -> str:
        """Runs a command as in another terminal, and returns what it printed."""
        command = command.replace("http://127.0.0.1:8080", self.url).replace("http://127.0.0.1:8081", self.admin_url)
        assert set(re.findall(r"https?://[^/\s'\"]+", command)) <= {self.url, self.admin_url}, command
        if " check server " in command:
            command += ' --listen "$LISTEN"'
        environment = self.environment | {"MCP_EVENTS_ADMIN_URL": self.admin_url}
        shell = ["bash", "-euo", "pipefail", "-c", command]
        done = subprocess.run(
            shell, cwd=self.folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout


@contextmanager
def developing(folder: Path, arguments: list[str]) -> Iterator[Dev]:
    """`dev` would write a starter with the default ports, so `init` writes it first and they are changed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        listen = f"127.0.0.1:{free.getsockname()[1]}"
    subprocess.run([binary(), "init"], cwd=folder, env={}, capture_output=True, check=True)
    config = folder / "mcp-events.toml"
    text = re.sub(r":808[01]\b", ":0", config.read_text()).replace("# trusted_origins", "trusted_origins")
    config.write_text(text.replace("127.0.0.1:8787", listen))
    token = re.findall(r'\[\[auth\.tokens]]\ntoken = "(\w+)"', text)[0]
    path = f"{Path(binary()).parent}{os.pathsep}{os.environ['PATH']}"
    dev = Dev(folder, {"PATH": path, "LISTEN": listen, "TOKEN": token}, queue.Queue())
    with subprocess.Popen([binary(), *arguments], cwd=folder, env={}, stdout=subprocess.PIPE, text=True) as process:

        def read() -> None:
            for line in process.stdout or ():
                dev.lines.put(line)
            dev.lines.put("")

        reader = threading.Thread(target=read)
        reader.start()
        try:
            dev.url, dev.admin_url = dev.line(r"(http://[\d.:]+)/mcp.*?(http://[\d.:]+)").groups()
            yield dev
        finally:
            process.kill()
            reader.join()


def shell_blocks(page: str) -> list[str]:
    return re.findall(r"(?ms)^ *```sh\n(.*?)^ *```", (ROOT / page).read_text())


def readme_commands() -> list[str]:
    lines = "".join(shell_blocks("README.md")).replace("\\\n", " ").splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s)#(\s.*|$)", "", line).strip())]


def test_dev_reaches_a_verified_delivery(tmp_path: Path) -> None:
    with developing(tmp_path, ["dev"]) as dev:
        published = dev.line(r"publish (evt_\w+)")[1]
        assert published in dev.line("signature verified: .*")[0]


def test_each_command_that_dev_prints_works_when_pasted(tmp_path: Path) -> None:
    with developing(tmp_path, ["dev"]) as dev:
        dev.line("It works")
        commands = []
        while (line := dev.line(r"^  ([^#\s].*)|^To connect ChatGPT"))[1]:
            commands.append(line[1])
        assert len(commands) >= 3
        for command in commands:
            assert dev.paste(command)


def test_each_command_in_the_readme_works(tmp_path: Path) -> None:
    start, *rest = readme_commands()
    assert start.startswith(START)
    with developing(tmp_path, shlex.split(start.removeprefix(START))) as dev:
        event = dev.line(r'signature verified: .*"eventId":"(\w+)"')[1]
        for command in rest:
            if command.startswith("mcp-events "):
                printed = dev.paste(re.sub(r"\bID\b|\bevt_\w+", event, command))
                event = next(iter(re.findall(r"evt_\w+", printed)), event) if " publish " in command else event
            elif command != TEST:
                pytest.fail(f"this test does not know how to run: {command}")


def test_the_guide_to_digests_makes_one_wake_of_200_comments(tmp_path: Path) -> None:
    watch, burst = shell_blocks("docs/digests.md")
    with developing(tmp_path, ["dev"]) as dev:
        dev.line("It works")
        command = f'exec {watch.strip().replace("http://127.0.0.1:8080", dev.url)} --listen "$LISTEN"'
        pipe = subprocess.PIPE
        with subprocess.Popen(["bash", "-c", command], env=dev.environment, stdout=pipe, stderr=pipe) as watcher:
            try:
                while "comment.created.digest" not in dev.paste("mcp-events subscriptions"):
                    assert watcher.poll() is None, watcher.communicate()
                assert "waits in a digest until" in dev.paste(burst)
                assert watcher.stdout
                data = json.loads(watcher.stdout.readline())["data"]
            finally:
                watcher.kill()
        assert (data["count"], len(data["events"]), data["truncated"]) == (200, 50, True)
