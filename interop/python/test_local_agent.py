"""The guide to a local agent, with a script in the agent's place."""

import json

from harness import Callback, eventually
from manual import Reader, blocks


def test_the_guides_steps_bring_a_failed_run_to_the_command(reader: Reader, callback: Callback) -> None:
    reader.program("claude", "cat > input && mv input heard")
    reader.stand_ins["--wait 10s"] = "--wait 0s"
    # A server of ours stands in for GitHub's API. It fails each catch-up, which must stop nothing.
    to_stand_in = f"""sed -i 's|^catch_up = {{|& api_url = "{callback.origin}",|' mcp-events.toml"""
    reader.stand_ins["--catch-up my-org/app"] = f"--catch-up my-org/app; {to_stand_in}; grep api_url mcp-events.toml"
    reader.origins.add(callback.origin)
    reader.environment["GITHUB_TOKEN"] = "the-token"
    reader.follow(blocks("docs/local-agent.md", "From a failed CI run to an agent that looks at it"))
    eventually("the command", (reader.home / "heard").exists)
    data = json.loads((reader.home / "heard").read_text())["data"]
    assert (data["repository"], data["conclusion"]) == ("my-org/app", "failure")
