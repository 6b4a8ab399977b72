"""A year of our cron times beside those of `croniter`. docs/reference/watches.md explains each difference."""

import subprocess
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from croniter import croniter
from harness import binary

START, END = datetime(2027, 1, 1, tzinfo=UTC), datetime(2028, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
# Lord Howe shifts by half an hour. It and Santiago are southern. Santiago and Havana change at midnight.
ZONES = ["Europe/Paris", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Havana"]
FIXED_TIMES = [
    *("0 8 * * *", "0 0 * * *", "30 0 * * *", "45 1 * * *", "0 2 * * *", "15 2 * * *", "30 2 * * *", "30 23 * * *"),
    *("0,30 1-3 * * *", "0 22-23,0-2 * * *", "0 8 * * 1-5", "0 3 * * 0", "0 9 * * 7", "0 9 * jan,jul mon-fri"),
    *("0 9 1,15 * *", "0 0 31 * *", "0 9 */10 * *", "0 12 13 * 5", "0 9 */2 * 1"),
    *("0 18 L * *", "0 9 15W * *", "0 9 * * 1#2", "@daily", "@weekly", "@monthly"),
]
STEPS = ["30 * * * *", "@hourly", "15 */2 * * *", "0 */6 * * *", "0 0-23/2 * * *", "*/20 0-3 * * 0", "5/15 9 * * *"]
# The lines of STEPS for which croniter adds a time as the clocks go forward.
ADDED_BY_CRONITER = {
    "Europe/Paris": {"15 */2 * * *", "0 0-23/2 * * *"},
    "America/New_York": {"15 */2 * * *", "0 0-23/2 * * *"},
    "Australia/Lord_Howe": {"15 */2 * * *", "0 0-23/2 * * *", "*/20 0-3 * * 0"},
    "America/Santiago": {"15 */2 * * *", "0 0-23/2 * * *", "0 */6 * * *"},
    "America/Havana": {"15 */2 * * *", "0 0-23/2 * * *", "0 */6 * * *"},
}


def run_example(line: str, zone: str) -> subprocess.CompletedProcess[str]:
    example = Path(binary()).parent / "examples/schedule"
    return subprocess.run([example, line, zone, START.isoformat(), END.isoformat()], capture_output=True, text=True)


def ours(line: str, zone: str) -> list[datetime]:
    done = run_example(line, zone)
    assert done.returncode == 0, done.stderr
    return [datetime.fromisoformat(time) for time in done.stdout.split()]


def theirs(line: str, zone: str) -> list[datetime]:
    """In UTC, because Python compares two times of one zone by their wall clock."""
    times = croniter(line, START.astimezone(ZoneInfo(zone))).all_next(datetime)
    return list(takewhile(lambda time: time < END, (time.astimezone(UTC) for time in times)))


def is_repeat(time: datetime, zone: str) -> bool:
    """Whether the clocks have gone back, and show this time for the second time."""
    return time.astimezone(ZoneInfo(zone)).fold == 1


def clocks_go_forward(time: datetime, zone: str) -> bool:
    before, after = (moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for moment in (time - MINUTE, time))
    return after - before > MINUTE


@pytest.mark.parametrize("zone", ZONES)
def test_fixed_times_agree_but_come_once_when_the_clocks_go_back(zone: str) -> None:
    repeats = 0
    for line in FIXED_TIMES:
        times = theirs(line, zone)
        once = [time for time in times if not is_repeat(time, zone)]
        assert once and ours(line, zone) == once, line
        repeats += len(times) - len(once)
    assert repeats, "croniter no longer differs, so the manual is out of date"


@pytest.mark.parametrize("zone", ZONES)
def test_steps_agree_but_get_no_added_time_when_the_clocks_go_forward(zone: str) -> None:
    for line in STEPS:
        expected = theirs(line, zone)
        if line in ADDED_BY_CRONITER[zone]:
            [added] = [time for time in expected if clocks_go_forward(time, zone)]
            expected.remove(added)
        assert expected and ours(line, zone) == expected, line


@pytest.mark.parametrize("line", ["0 22-2 * * *", "0 9 * * 5-1"])
def test_a_backward_range_is_refused_though_croniter_wraps_it(line: str) -> None:
    assert theirs(line, "UTC")
    done = run_example(line, "UTC")
    assert done.returncode == 1 and "cron" in done.stderr
