import csv
import io
import json
import os

import pytest

from earedge.errors import EarEdgeError
from earedge.events.database import get_store_path
from earedge.events.sinks.logs import LogSink
from earedge.events.store import EventStore
from earedge.events.types import Event
from earedge.service.attendance import attendance
from tests.commands import run_earedge

TOKYO_ENVIRONMENT = os.environ | {"TZ": "JST-9"}


@pytest.fixture
def logs(tmp_path):
    front, back = LogSink(tmp_path / "front.jsonl", max_bytes=200), LogSink(tmp_path / "back.csv")
    for log, event_type, name, time, extra_fields in [
        (front, "recognized", "Zoë", "03T23:00", {}),
        (front, "unknown", None, "03T23:30", {}),
        (front, "recognized", "=Bo", "04T01:00", {}),
        (front, "recognized", "Zoë", "04T12:00", {"video_time": 1.0}),
        (back, "left", "Zoë", "04T08:30", {}),
        (back, "recognized", "Zoë", "04T15:05", {}),
    ]:
        log.send_item(
            Event(
                event_type,
                "front" if log is front else "back",
                name,
                time=f"2027-01-{time}:00.000Z",
                **extra_fields,
            )
        )
    return tmp_path / "front.jsonl", tmp_path / "back.csv"


def run_attendance(*arguments):
    return [
        tuple(row.values())[:6]
        for row in json.loads(run_earedge("attendance", *arguments, "--json", env=TOKYO_ENVIRONMENT).stdout)
    ]


def test_attendance_gives_first_and_last_time_by_local_day_across_logs(logs):
    assert run_attendance(*logs) == [
        ("2027-01-04", "=Bo", "2027-01-04T10:00:00+09:00", "2027-01-04T10:00:00+09:00", "front", "front"),
        ("2027-01-04", "Zoë", "2027-01-04T08:00:00+09:00", "2027-01-04T17:30:00+09:00", "front", "back"),
        ("2027-01-05", "Zoë", "2027-01-05T00:05:00+09:00", "2027-01-05T00:05:00+09:00", "back", "back"),
    ]


def test_attendance_table_gives_shifts_from_the_store_without_a_log(tmp_path):
    times = "03T12:55", "03T21:05", "04T12:55", "04T21:05", "05T12:55", "05T21:05", "06T12:55"
    with EventStore(get_store_path(tmp_path / "gallery.db"), create=True) as store:
        store.append_events([Event("granted", "front", "Zoë", time=f"2027-01-{time}:00Z") for time in times])
    options = (
        "--gallery",
        tmp_path / "gallery.db",
        "--since=2027-01-04",
        "--until=2027-01-05",
        "--shift-gap=8",
    )
    lines = run_earedge("attendance", *options, env=TOKYO_ENVIRONMENT).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "2027-01-04 Zoë 21:55:00 06:05:00 front front 2027-01-05 8.17 JST-9 (UTC+09:00)",
        "2027-01-05 Zoë 21:55:00 06:05:00 front front 2027-01-06 8.17 JST-9 (UTC+09:00)",
    ]


def test_attendance_csv_keeps_names_as_text(logs):
    stdout = run_earedge("attendance", *logs, "--csv", env=TOKYO_ENVIRONMENT, encoding="utf-8-sig").stdout
    assert [row["name"] for row in csv.DictReader(io.StringIO(stdout))] == ["'=Bo", "Zoë", "Zoë"]


def test_attendance_is_unchanged_after_a_spreadsheet_saves_the_log(logs):
    expected, rows = attendance([logs[1]]), list(csv.reader(logs[1].read_text("utf-8-sig").splitlines()))
    logs[1].write_text("Back door\n\n" + "".join(";".join(row) + "\r\n" for row in rows) + ";;\n", "utf-8")
    assert attendance([logs[1]]) == expected != []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such event log"),
        (b"a,b\n1,2\n", "needs a header"),
        (b"type,time,name\n" + b"left,04/01/2027 08:00,Ada\n" * 3, "lack a `time`"),
        ("type,time,name\nleft,2027-01-04T08:00:00Z,Zoë L\n".encode("latin-1"), "Save it as UTF-8"),
    ],
)
def test_attendance_error_names_the_cause_for_an_invalid_log(tmp_path, content, cause):
    if content:
        (tmp_path / "log.csv").write_bytes(content)
    with pytest.raises(EarEdgeError, match=cause):
        attendance([tmp_path / "log.csv"])
