"""Someone who reads the manual, and pastes its blocks into terminals.

The blocks run as written, but for stand-ins. Free ports take the place of the default ones, the binary under test
that of cargo's, and a test names its own for whatever is on another machine.
"""

import os
import queue
import re
import shlex
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO

from harness import PATIENCE, ROOT, binary, eventually
from ports import free_port

DEFAULT_PORTS = (8080, 8081, 8787)
READY = {
    "mcp-events dev": "To connect ChatGPT",
    "mcp-events serve": "serving MCP",
    "mcp-events watch": "watching",
    "mcp-events listen": "receiving webhooks",
    "cargo run -- dev": "To connect ChatGPT",
    "cargo run --example": "takes the tokens",
}
"""The commands that keep their terminal, and what each prints once it is ready."""


def section(page: str, heading: str) -> str:
    [text] = re.findall(rf"(?ms)^##+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", (ROOT / page).read_text())
    return str(text)


def blocks(page: str, heading: str = "") -> list[tuple[str, str]]:
    """The language and text of each block in a page, or in one of its sections."""
    text = section(page, heading) if heading else (ROOT / page).read_text()
    found = re.findall(r"(?ms)^( *)```(\w+)\n(.*?)^ *```", text)
    return [(language, re.sub(rf"(?m)^{indent}", "", body)) for indent, language, body in found]


def blocks_in(language: str, page: str, heading: str = "") -> list[str]:
    return [text for its_language, text in blocks(page, heading) if its_language == language]


@dataclass
class Terminal:
    stdout: queue.Queue[str] = field(default_factory=queue.Queue)

    def line(self, pattern: str, patience: int = PATIENCE) -> re.Match[str]:
        """Reads on to the next line of its stdout that matches."""
        while line := self.stdout.get(timeout=patience):
            if match := re.search(pattern, line):
                return match
        raise AssertionError(f"the command ended before it printed {pattern}")


class Reader:
    def __init__(self, home: Path, terminals: ExitStack) -> None:
        self.home, self.terminals = home, terminals
        self.config = home / "mcp-events.toml"
        self.printed: list[str] = []
        """What all terminals have shown since the last block was pasted."""
        addresses = {f"127.0.0.1:{port}": f"127.0.0.1:{free_port()}" for port in DEFAULT_PORTS}
        self.url, self.admin_url, self.callback_url = (f"http://{address}" for address in addresses.values())
        self.origins = {self.url, self.admin_url, self.callback_url}
        """All that a block may name."""
        example = shlex.quote(str(Path(binary()).parent / "examples"))
        self.stand_ins = addresses | {
            "cargo run -- ": "mcp-events ",
            "cargo run --example ": f"LISTEN={self.url.removeprefix('http://')} {example}/",
        }
        self.environment = {"HOME": str(home), "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        self.environment["XDG_STATE_HOME"] = str(home / "state-home")
        moves = ";".join(f"s/{old}/{new}/" for old, new in addresses.items())
        # `dev` would write its config with the default ports, and trust only the default one for callbacks.
        # `serve` would ask Let's Encrypt for a certificate.
        self.program(
            "mcp-events",
            f"""real={shlex.quote(binary())}
            if [ "$1" = dev ] && [ ! -e mcp-events.toml ]; then "$real" init --demo > /dev/null; fi
            if [ "$1" = dev ] || [ "$TRUST_CALLBACK" ]; then trust='s/^# trusted_origins/trusted_origins/'; fi
            if [ -e mcp-events.toml ]; then
                sed -i -e "$trust" -e '{moves}' mcp-events.toml || exit
            fi
            if [ "$1" = serve ] && echo "$*" | grep -qsE '^[^#]*(--domain|acme *=)' - mcp-events.toml; then
                set -- "$@" --acme-directory "${{ACME_DIRECTORY:?a test must not ask a real authority}}"
            fi
            exec "$real" "$@" """,
        )

    def program(self, name: str, script: str) -> None:
        """Puts a shell script first on the path."""
        path = self.home / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def follow(self, steps: list[tuple[str, str]]) -> None:
        """Pastes each `sh` block and puts each `toml` block in the config. A `text` block must then be printed."""
        assert steps
        for language, text in steps:
            if language == "toml":
                self.configure(text)
            elif language == "text":
                self.sees(text)
            else:
                assert language == "sh", text
                (self.start if ready_line(text) else self.paste)(text)

    def configure(self, text: str) -> None:
        """Tables go at the end. Other keys go at the top, in place of any of the same name."""
        text, config = self.localize(text), self.config.read_text()
        if text.startswith("["):
            self.config.write_text(f"{config}\n{text}")
            return
        for key in re.findall(r"(?m)^\w+ = ", text):
            config = re.sub(rf"(?m)^{key}.*", "", config, count=1)
        self.config.write_text(text + config)

    def sees(self, text: str) -> None:
        """Waits for each line, in which `…` stands for anything."""
        for line in self.with_stand_ins(text).splitlines():
            self.wait_for(".*".join(map(re.escape, line.strip().split("…"))))

    def wait_for(self, pattern: str) -> None:
        eventually(pattern, lambda: re.search(pattern, "".join(self.printed)))

    def paste(self, block: str) -> str:
        """Runs a block in a new terminal, and returns its stdout."""
        done = subprocess.run(
            self.shell(block), cwd=self.home, env=self.environment, stdin=DEVNULL, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block}\n{done.stdout}{done.stderr}"
        self.show(f"{done.stdout}\n{done.stderr}")
        return done.stdout

    def start(self, block: str) -> Terminal:
        """The same for a block that keeps its terminal. It returns once that is ready."""
        terminal = self.terminals.enter_context(self.terminal(block))
        self.wait_for(ready_line(block))
        return terminal

    @contextmanager
    def terminal(self, block: str) -> Iterator[Terminal]:
        def read(stream: IO[str], lines: queue.Queue[str]) -> None:
            for line in stream:
                self.show(line)
                lines.put(line)
            lines.put("")

        terminal, shell, environment = Terminal(), self.shell(block), self.environment
        with subprocess.Popen(
            shell, cwd=self.home, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True, process_group=0
        ) as process:
            streams = [(process.stdout, terminal.stdout), (process.stderr, queue.Queue())]
            threads = [threading.Thread(target=read, args=stream) for stream in streams]
            for thread in threads:
                thread.start()
            try:
                yield terminal
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                for thread in threads:
                    thread.join()

    def shell(self, block: str) -> list[str]:
        self.printed.clear()
        listen = self.callback_url.removeprefix("http://")
        block = re.sub(r"mcp-events\S* (check server|listen|watch) ", rf"\g<0>--listen {listen} ", self.localize(block))
        return ["bash", "-euo", "pipefail", "-c", block]

    def with_stand_ins(self, text: str) -> str:
        for written, stand_in in self.stand_ins.items():
            text = text.replace(written, stand_in)
        return text

    def localize(self, text: str) -> str:
        text = self.with_stand_ins(text)
        assert set(re.findall(r"https?://[^/\s'\"]+", text)) <= self.origins, text
        return text

    def show(self, text: str) -> None:
        """A failing test shows it all."""
        print(text, end="")
        self.printed.append(text)


def ready_line(block: str) -> str:
    last = block.replace("\\\n", " ").strip().splitlines()[-1]
    return next((line for command, line in READY.items() if last.startswith(command)), "")
