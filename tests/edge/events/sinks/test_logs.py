import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.errors import EarEdgeError
from earedge.events.log_files import list_log_files
from earedge.events.sinks.logs import LogSink
from earedge.events.types import Event


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_log_sink_rotates_and_keeps_every_event_in_order(tmp_path, suffix):
    log = LogSink(path := tmp_path / f"events{suffix}", max_bytes=400)
    (unrelated := tmp_path / f"events.2026{suffix}").touch()
    events = [Event("recognized", "door", "Ada", person_id="0a1") for _ in range(40)]
    for event in events:
        log.send_item(event)
    files = list_log_files(path)[::-1]
    assert len(files) > 10
    assert set(tmp_path.iterdir()) == {*files, unrelated}
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    rows = [(row["id"], row["person_id"]) for file in files for row in read_rows(file)]
    assert rows == [(event.id, "0a1") for event in events]


@given(st.text("=+-@ \t\r\n\",;'aë李", min_size=1, max_size=6))
def test_log_sink_writes_a_name_as_one_cell_and_never_as_a_formula(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("log") / "events.csv"
    LogSink(path).send_item(Event("recognized", "door", name, score=-0.25))
    (row,) = read_rows(path)
    assert row["name"] in (name, f"'{name}")
    assert not row["name"].lstrip().startswith(tuple("=+-@"))
    assert row["score"] == "-0.25"


def test_log_sink_starts_a_new_line_after_a_truncated_one(tmp_path):
    path, event = tmp_path / "events.jsonl", Event("camera_up", "door")
    path.write_text('{"id": "to')
    LogSink(path).send_item(event)
    assert json.loads(path.read_text().splitlines()[1]) == event.as_json()


def test_log_sink_rejects_another_file_type(tmp_path):
    with pytest.raises(EarEdgeError, match=r"\.jsonl or \.csv"):
        LogSink(tmp_path / "gallery.db")


def test_log_sink_rotates_a_csv_with_the_columns_of_an_earlier_release(tmp_path):
    (tmp_path / "events.csv").write_text('"id","type","time"\n"1","left","2027-01-01T00:00:00Z"\n')
    LogSink(tmp_path / "events.csv").send_item(Event("denied", "door", "Ada", reason="flat"))
    assert [row["type"] for row in read_rows(tmp_path / "events.1.csv")] == ["left"]
    assert [row["reason"] for row in read_rows(tmp_path / "events.csv")] == ["flat"]
