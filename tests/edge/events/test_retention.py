import time
from contextlib import contextmanager

import pytest

from earedge.config.schema import RunOptions
from earedge.events.database import get_store_path
from earedge.events.log_files import read_records
from earedge.events.retention import ClockHistory, RetentionConfig, RetentionWorker
from earedge.events.sinks.logs import LogSink
from earedge.events.store import EventStore
from earedge.events.types import Event
from tests.edge.events.runs import find_files_containing, format_past_time, list_stored_events
from tests.programs import wait_until

DAY_S, YEAR_DAYS = 86_400, 365


def write_events(gallery_path, log, ages_days, camera="door"):
    events = [Event("left", camera, f"age {days}", time=format_past_time(days)) for days in ages_days]
    with EventStore(get_store_path(gallery_path), create=True) as store:
        store.append_events(events)
    for event in events:
        LogSink(log).send_item(event)


def list_names(gallery_path, log):
    """Return the names in the store and in the log."""
    return [event.name for event in list_stored_events(gallery_path)], [
        row["name"] for row in read_records(log)
    ]


@contextmanager
def run_retention(gallery_path, log, camera="door", keep_days=None, **config):
    options = RunOptions([camera], camera=True, event_log=[log], keep_days=keep_days)
    worker = RetentionWorker(options, [camera], gallery_path, RetentionConfig(**config))
    with worker:
        wait_until(lambda: worker.pass_count)
        yield worker


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "gallery.db", tmp_path / "events.csv"


def test_retention_deletes_expired_events_at_the_start_and_periodically(paths, tmp_path):
    write_events(*paths, (40, 11, 9, 0))
    with run_retention(*paths, keep_days=10, interval_s=0.01):
        assert list_names(*paths) == (["age 9", "age 0"],) * 2
        assert find_files_containing(tmp_path, "age 40") == []
        write_events(*paths, [50])
        wait_until(lambda: list_names(*paths) == (["age 9", "age 0"],) * 2)


def test_retention_defaults_to_30_days_for_the_store_and_spares_the_logs(paths):
    write_events(*paths, (31, 29))
    with run_retention(*paths):
        assert list_names(*paths) == (["age 29"], ["age 31", "age 29"])


def test_retention_keeps_each_cameras_period_when_another_run_has_another(paths, tmp_path):
    with run_retention(*paths, "front", keep_days=365):
        write_events(*paths, (400, 100), "front")
        write_events(*paths, (8, 6), "back")
    for camera, keep_days in (("back", 7), ("front", None)):
        with run_retention(paths[0], tmp_path / "other.csv", camera, keep_days):
            assert list_names(*paths)[0] == ["age 100", "age 6"]


@pytest.mark.parametrize("has_history", [True, False], ids=["after an earlier run", "after an upgrade"])
def test_retention_deletes_nothing_when_the_clock_is_a_year_ahead(paths, monkeypatch, has_history):
    write_events(*paths, (29, 0))
    read_clock = time.time
    for offset_days in (0, YEAR_DAYS, YEAR_DAYS, 0, -20_000, 0)[not has_history :]:
        monkeypatch.setattr(time, "time", lambda days=offset_days: read_clock() + days * DAY_S)
        with run_retention(*paths, keep_days=30):
            assert list_names(*paths) == (["age 29", "age 0"],) * 2


def make_history(*runs):
    """Each run is its first and last day on the wall clock."""
    history = ClockHistory([])
    for first_day, last_day in runs:
        for hour in range(round(24 * first_day), round(24 * last_day) + 1):
            history.record_time(hour * 3600)
    return history


@pytest.mark.parametrize(
    ("runs", "expired_days", "retained_days"),
    [
        pytest.param([(100, 140)], [0, 109.9], [110.1, 140], id="one run"),
        pytest.param([(day, day + 0.3) for day in range(100, 141)], [109], [110.5], id="off at night"),
        pytest.param([(day, day) for day in range(100, 171, 7)], [132], [141], id="once a week"),
        pytest.param([(100, 140), (145, 145)], [109.9], [110.1], id="five days ahead"),
        pytest.param([(100, 140), (145, 145), (140, 140)], [109.9], [110.1, 145], id="corrected"),
        pytest.param([(100, 140), (505, 525)], [129.9], [130.1, 505], id="stays a year ahead"),
        pytest.param([(100, 140), (505, 506), (141, 172)], [140, 505.5], [142.1], id="future events expire"),
        pytest.param([(100, 140), (0, 1), (141, 169)], [138], [0.5, 139.5], id="events of 1970 stay"),
        pytest.param([(100, 140), (0, 1), (141, 172)], [0.5, 140], [142.1], id="events of 1970 expire"),
    ],
)
def test_clock_history_expires_events_after_30_days_of_trusted_time(runs, expired_days, retained_days):
    ranges = make_history(*runs).list_expired_ranges(30 * DAY_S)
    days = [*expired_days, *retained_days]
    assert [day for day in days if any(start <= day * DAY_S < end for start, end in ranges)] == expired_days
