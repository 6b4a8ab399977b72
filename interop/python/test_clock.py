"""The server's clock jumps, by libfaketime."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from harness import PATIENCE, Callback, new_secret, serving

YEAR = 365 * 24 * 3600
SetClock = Callable[[int], None]


@pytest.fixture
def set_clock(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> SetClock:
    """Sets how many seconds ahead the clock is, for the servers that the test starts."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        pytest.skip("libfaketime is not installed")
    offset = tmp_path / "offset"
    offset.write_text("+0")
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("FAKETIME_TIMESTAMP_FILE", str(offset))
    monkeypatch.setenv("FAKETIME_NO_CACHE", "1")
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")

    def set_to(seconds: int) -> None:
        (tmp_path / "next").write_text(f"{seconds:+}")
        (tmp_path / "next").replace(offset)

    return set_to


@pytest.mark.parametrize("jump", [3600, -3600])
def test_a_retry_and_later_events_still_arrive(
    tmp_path: Path, callback: Callback, set_clock: SetClock, jump: int
) -> None:
    with serving(tmp_path, callback) as server:
        assert "result" in server.call("events/subscribe", callback.subscription(new_secret()))
        callback.next()
        callback.statuses.append(503)
        retried = server.publish("before")
        callback.next()
        set_clock(jump)
        later = server.publish("after")
        posts = [callback.next(), callback.next()]
    assert {json.loads(post.body)["eventId"] for post in posts} == {retried, later}
    assert all(abs(int(post.headers["webhook-timestamp"]) - time.time() - jump) < 600 for post in posts)


def test_a_year_ahead_for_one_publish_ends_no_subscription(
    tmp_path: Path, callback: Callback, set_clock: SetClock
) -> None:
    with serving(tmp_path, callback) as server:
        assert "result" in server.call("events/subscribe", callback.subscription(new_secret()))
        callback.next()
        before = server.publish("before")
        callback.next()
        set_clock(YEAR)
        during = server.publish("during")
        # Expiry and retention look at the clock twice a second.
        time.sleep(1.2)
        set_clock(0)
        after = server.publish("after")
        assert {json.loads(callback.next().body)["eventId"] for _ in range(2)} == {during, after}
        for event_id in (before, after):
            [answer] = server.admin(f"/v1/explanations/{event_id}").json()["items"]
            assert answer["outcome"] in ("delivered", "waiting")


def test_a_year_ahead_for_one_publish_does_not_stop_retention(
    tmp_path: Path, callback: Callback, set_clock: SetClock
) -> None:
    with serving(tmp_path, callback, settings='retention = "1s"') as server:
        set_clock(YEAR)
        server.publish("during")
        set_clock(0)
        after = server.publish("after")
        deadline = time.monotonic() + PATIENCE
        while server.admin(f"/v1/explanations/{after}").status_code != 404:
            assert time.monotonic() < deadline, "the later event is still there"
            time.sleep(0.1)


def test_a_daily_digest_keeps_its_time_after_a_laptops_sleep(
    tmp_path: Path, callback: Callback, set_clock: SetClock
) -> None:
    news = '[[events]]\nname = "news"\naccess = "authenticated"\ndigest = true'
    with serving(tmp_path, callback, more=news) as server:
        due = int(time.time()) + 3600
        arguments = {"daily_at": time.strftime("%H:%M:%S UTC", time.gmtime(due))}
        subscription = callback.subscription(new_secret()) | {"name": "news.digest", "arguments": arguments}
        assert "result" in server.call("events/subscribe", subscription)
        callback.next()
        server.publish("", name="news")
        time.sleep(1)
        set_clock(3595)
        post = callback.next()
    assert json.loads(post.body)["data"]["count"] == 1
    assert int(post.headers["webhook-timestamp"]) >= due - 1
