"""The guide to a local agent, with a script in the agent's place."""

import json

from harness import eventually
from manual import Reader, blocks


def test_the_guides_steps_bring_a_failed_run_to_the_command(reader: Reader) -> None:
    reader.program("claude", "cat > input && mv input heard")
    reader.stand_ins["--wait 10s"] = "--wait 0s"
    reader.follow(blocks("docs/local-agent.md", "From a failed CI run to an agent that looks at it"))
    eventually("the command", (reader.home / "heard").exists)
    data = json.loads((reader.home / "heard").read_text())["data"]
    assert (data["repository"], data["conclusion"]) == ("my-org/app", "failure")
