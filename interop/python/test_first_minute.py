"""What a new user types: `dev`, the commands that it prints, and the `sh` blocks of the README and the digest guide."""

import json
import re

from manual import Reader, blocks_in

START = "cargo run -- "
# The `test` step of .ci/run is this very command.
TEST = "cargo test --workspace"


def readme_commands() -> list[str]:
    lines = "".join(blocks_in("sh", "README.md")).replace("\\\n", " ").splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s)#(\s.*|$)", "", line).strip())]


def test_dev_reaches_a_verified_delivery(reader: Reader) -> None:
    dev = reader.start("mcp-events dev")
    published = dev.line(r"publish (evt_\w+)")[1]
    assert published in dev.line("signature verified: .*")[0]


def test_each_command_that_dev_prints_works_when_pasted(reader: Reader) -> None:
    dev = reader.start("mcp-events dev")
    dev.line("It works")
    commands = []
    while (line := dev.line(r"^  ([^#\s].*)|^To connect ChatGPT"))[1]:
        commands.append(line[1])
    assert len(commands) >= 3
    for command in commands:
        assert reader.paste(command)


def test_each_command_in_the_readme_works(reader: Reader) -> None:
    start, *rest = readme_commands()
    assert start.startswith(START)
    reader.start(start)
    reader.sees(blocks_in("text", "README.md")[0])
    assert rest == [TEST]


def test_the_guide_to_digests_makes_one_wake_of_200_comments(reader: Reader) -> None:
    dev, watch, burst = blocks_in("sh", "docs/digests.md")
    reader.start(dev)
    watcher = reader.start(watch)
    assert "comment.created.digest" in reader.paste("mcp-events subscriptions")
    assert "waits in a digest until" in reader.paste(burst)
    data = json.loads(watcher.line(".+", patience=90)[0])["data"]
    assert (data["count"], len(data["events"]), data["truncated"]) == (200, 50, True)
