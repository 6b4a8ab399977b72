"""The harness as fixtures: each test gets a server and a callback of its own."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import ROOT, Callback, Server, listening, serving
from manual import Reader
from pebble import Pebble, running_pebble


@pytest.fixture
def callback() -> Iterator[Callback]:
    with listening() as callback:
        yield callback


@pytest.fixture
def server(tmp_path: Path, callback: Callback) -> Iterator[Server]:
    with serving(tmp_path, callback) as server:
        yield server


@pytest.fixture
def reader(tmp_path: Path) -> Iterator[Reader]:
    with ExitStack() as terminals:
        yield Reader(tmp_path, terminals)


@pytest.fixture
def pebble(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Pebble]:
    with running_pebble(tmp_path_factory.mktemp("pebble")) as pebble:
        yield pebble


@pytest.fixture
def database() -> Iterator[str]:
    script, folder = str(ROOT / ".ci/postgres"), tempfile.mkdtemp()
    try:
        yield subprocess.check_output([script, "start", folder], text=True).strip()
    finally:
        subprocess.run([script, "stop", folder], check=False)


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"
