"""A real Alertmanager, with the receiver that the guide shows."""

import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from harness import Callback, eventually, running, serving
from manual import blocks_in
from ports import free_port

SECRET = "alertmanager-secret-0123456789"
SOURCE = f'[[sources]]\nname = "alertmanager"\nprovider = "alertmanager"\nsecret = "{SECRET}"\naccess = "authenticated"'
ROUTE = "route: { receiver: agents, group_by: [alertname], group_wait: 0s, group_interval: 1s, repeat_interval: 1s }\n"


def test_an_alert_wakes_once_each_time_that_it_fires_or_resolves(tmp_path: Path, callback: Callback) -> None:
    [receivers] = blocks_in("yaml", "docs/reference/providers.md")
    with serving(tmp_path, callback, more=SOURCE) as server:
        receivers = receivers.replace("http://127.0.0.1:8080", server.url.removesuffix("/mcp"))
        (tmp_path / "am.yml").write_text(ROUTE + receivers.replace("<the source's secret>", SECRET))
        address = f"127.0.0.1:{free_port()}"
        flags = [f"--config.file={tmp_path}/am.yml", f"--storage.path={tmp_path}/am", f"--web.listen-address={address}"]

        def alert(host: str, *more: str) -> None:
            labels = ["alertname=DiskFull", f"host={host}", "severity=critical"]
            subprocess.run(
                ["amtool", f"--alertmanager.url=http://{address}", "alert", "add", *labels, *more], check=True
            )

        def requests() -> int:
            counts = re.findall(r'source_requests_total{result="stored".* (\d+)', server.admin("/metrics").text)
            return sum(map(int, counts))

        def events() -> list[tuple[str, str]]:
            items = reversed(server.admin("/v1/events").json()["items"])
            return [(item["name"].removeprefix("alertmanager."), item["data"]["labels"][1]) for item in items]

        def repeats() -> None:
            before = requests()
            eventually("the group to be sent again", lambda: requests() >= before + 2)

        with running(["prometheus-alertmanager", *flags, "--cluster.listen-address="], "Listening on"):
            alert("a", "--start=2026-01-01T00:00:00Z")
            repeats()
            assert events() == [("alert.firing", "host=a")]
            alert("b")
            repeats()
            alert("a", "--start=2026-01-01T00:00:00Z", "--end=2026-01-02T00:00:00Z")
            eventually("the resolution", lambda: len(events()) >= 3)
            repeats()
            assert events() == [("alert.firing", "host=a"), ("alert.firing", "host=b"), ("alert.resolved", "host=a")]

            # An alert that is not refreshed in time lapses, and then fires again with the same start.
            start, soon = "--start=2026-01-01T00:00:00Z", datetime.now(UTC) + timedelta(seconds=4)
            alert("c", start, f"--end={soon:%Y-%m-%dT%H:%M:%SZ}")
            eventually("the lapse", lambda: len(events()) >= 5)
            alert("c", start)
            eventually("the alert to fire again", lambda: len(events()) >= 6)
            alert("c", start, f"--end={datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
            eventually("the resolution", lambda: len(events()) >= 7)
            repeats()
        assert events()[3:] == [("alert.firing", "host=c"), ("alert.resolved", "host=c")] * 2
