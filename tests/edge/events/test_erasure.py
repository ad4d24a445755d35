import os
import sqlite3
import threading
from contextlib import closing

import pytest

from earedge import EarEdgeError, Gallery
from earedge.errors import NotFoundError
from earedge.events.database import get_store_path
from earedge.events.log_files import RecordFilter, clear_log, list_log_files, read_records
from earedge.events.sinks.logs import LogSink
from earedge.events.store import EventStore
from earedge.events.types import Event
from earedge.service.erasure import erase, replace_people
from tests.edge.events.runs import (
    enroll_people,
    find_files_containing,
    list_stored_events,
    make_event,
    start_run,
    wait_for_delivery,
)
from tests.programs import wait_until


def read_names(log):
    return [record.get("name") for path in reversed(list_log_files(log)) for record in read_records(path)]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_erase_clears_every_rotated_file_and_keeps_other_records(gallery, tmp_path, suffix):
    log = LogSink(path := tmp_path / f"events{suffix}", max_bytes=1)
    for name in ["Amber", "=Blue"] * 5:
        log.send_item(Event("granted", "door", name, 0.5, 3, box=(1, 2, 3, 4)))
    with path.open("a") as file:
        file.write('"Amber')
    path.with_name(f".{path.name}.partial-999999999-").write_text("Amber")
    assert erase(gallery, ["Amber"], [path]) == 6
    assert find_files_containing(tmp_path, "Amber") == []
    remaining = [record for part in tmp_path.glob("events*") for record in read_records(part)]
    assert [(record["name"], float(record["score"])) for record in remaining] == [("=Blue", 0.5)] * 5
    assert {part.stat().st_mode & 0o777 for part in tmp_path.glob("events*")} == {0o600}
    with pytest.raises(NotFoundError, match="nobody named Amber"):
        erase(gallery, ["Amber"], [path])


@pytest.mark.parametrize("event_store", [True, False])
def test_erase_finds_the_logs_of_a_run_and_drops_its_queued_and_later_events(
    gallery, tmp_path, webhook, event_store
):
    log, webhook.status = tmp_path / "logs" / "events.csv", 503
    amber, late_amber, blue = (make_event(gallery, name) for name in ("Amber", "Amber", "Blue"))
    with start_run(gallery.path, event_log=[log], webhook=webhook.url, event_store=event_store) as run:
        run.emit(amber)
        run.emit(blue)
        wait_until(lambda: log.read_text().count("granted") == 2)
        gallery.rename("Amber", "Ada")
        erase(gallery, ["Ada"])
        run.recorder.record_event(late_amber)  # as if it had been queued just before
        webhook.status = 204
        wait_for_delivery(run)
    assert find_files_containing(tmp_path, "Amber", "Ada", amber.person_id) == []
    assert [event["name"] for event in webhook.events if "name" in event] == ["Blue"]
    assert get_store_path(gallery.path).exists() == event_store


def test_erase_spares_whoever_has_a_former_name_now(gallery, tmp_path):
    log = LogSink(path := tmp_path / "events.jsonl")
    log.send_item(Event("left", "door", "Amber"))  # of release 0.2.0
    log.send_item(Event("left", "door", "Blue"))
    log.send_item(make_event(gallery, "Blue"))
    gallery.rename("Amber", "Ada")
    gallery.rename("Blue", "Bo")
    gallery.rename("Coral", "Blue")
    log.send_item(make_event(gallery, "Blue"))
    assert erase(gallery, ["Ada", "Bo"], [path]) == 2
    assert [record.get("person_id") for record in read_records(path)] == [
        None,
        gallery.read_details()["Blue"].person_id,
    ]


def test_erase_accepts_a_name_that_is_only_in_events_and_changes_nothing_for_a_typo(gallery, tmp_path):
    with start_run(gallery.path, event_log=[log := tmp_path / "events.jsonl"]) as run:
        run.emit(Event("left", "door", "Stored", person_id="0" * 32))
        wait_for_delivery(run)
    for _ in range(2):  # long enough for a subprocess
        LogSink(log).send_item(Event("left", "door", "Logged", cause="x" * 60_000))
    with pytest.raises(NotFoundError, match="nobody named Nemo"):
        erase(gallery, ["Amber", "Stored", "Nemo"])
    assert len(gallery.names()) == 3
    assert erase(gallery, ["logged"]) == 2
    assert erase(gallery, ["Stored"]) == 2
    assert find_files_containing(tmp_path, "Stored", "Logged") == []


def test_erase_leaves_no_name_in_the_wal_or_in_split_pages_while_a_run_is_open(gallery, tmp_path):
    names = [f"Person {number * 7919 % 1500:04}" for number in range(1500)]
    with EventStore(get_store_path(gallery.path), create=True) as store:
        store.append_events([Event("left", "door", name, person_id=name[::-1]) for name in names])
        assert store.delete_people([(name[::-1], name) for name in names[::50]]) == 30
        erased_texts = [text for name in names[::50] for text in (name, name[::-1])]
        assert find_files_containing(tmp_path, *erased_texts) == []
        assert len(store.list_labels()) == 1470


def test_store_reports_a_wal_that_a_reader_keeps_it_from_clearing(gallery):
    path = get_store_path(gallery.path)
    with EventStore(path, create=True, lock_timeout_s=0.01) as store:
        store.append_events([Event("left", "door", "Ada")])
        with closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM labels").fetchall()
            with pytest.raises(EarEdgeError, match="WAL was not cleared"):
                store.delete_people([("", "Ada")])


def test_watcher_completes_an_erasure_from_the_gallery_alone_also_at_the_next_start(gallery, tmp_path):
    erased, log = [], tmp_path / "events.jsonl"
    LogSink(log).send_item(Event("left", "door", "Amber"))
    with start_run(gallery.path, on_erased=erased.extend, event_log=[log]) as run:
        for name in ("Amber", "Blue", "Coral"):
            run.emit(make_event(gallery, name))
        wait_for_delivery(run)
        gallery.rename("Coral", "Cora")
        expected = gallery.erase("Amber")
        wait_until(lambda: "Amber" not in log.read_text())
    assert erased == expected
    gallery.erase("Blue")
    with start_run(gallery.path, event_store=False):
        wait_until(lambda: "Blue" not in log.read_text())
    assert find_files_containing(tmp_path, "Amber", "Blue") == []
    assert [event.name for event in list_stored_events(gallery.path)] == read_names(log) == ["Coral", None]


def test_run_records_a_person_who_is_enrolled_under_an_erased_name(gallery):
    with start_run(gallery.path) as run:
        erase(gallery, ["Amber"])
        run.emit(event := make_event(enroll_people(gallery.path, "Amber"), "Amber"))
    assert [one.id for one in list_stored_events(gallery.path)] == [event.id]


def test_erase_reports_a_log_that_it_cannot_clear_and_clears_all_else(gallery, tmp_path):
    other, log = tmp_path / "other.jsonl", tmp_path / "events.jsonl"
    other.write_text(content := '{"a": 1}\n{"a": 2}\n')
    LogSink(log).send_item(make_event(gallery, "Amber"))
    with pytest.raises(EarEdgeError, match=r"not an event log.*All else was removed"):
        erase(gallery, ["Amber"], [other, log])
    assert (other.read_text(), log.read_text()) == (content, "")
    with pytest.raises(EarEdgeError, match="no such event log"):
        erase(gallery, ["Blue"], [tmp_path / "typo.csv"])


def test_clear_log_loses_no_concurrently_written_event(tmp_path):
    log = LogSink(path := tmp_path / "events.jsonl", max_bytes=2000)
    writer = threading.Thread(
        target=lambda: [log.send_item(Event("left", "door", "AB"[n % 2])) for n in range(100)]
    )
    writer.start()
    while writer.is_alive():
        clear_log(path, RecordFilter(names=["a"]))
        writer.join(0.002)
    assert read_names(path).count("B") == 50


def test_erase_ignores_case_follows_links_and_keeps_the_log_owner(gallery, tmp_path):
    real, link = tmp_path / "real.jsonl", tmp_path / "link.jsonl"
    LogSink(real).send_item(Event("left", "door", "Amber"))
    link.symlink_to(real)
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    os.chown(real, owner, -1)
    assert erase(gallery, ["AMBER"], [link]) == 1
    assert gallery.names() == ["Blue", "Coral"]
    assert (link.is_symlink(), real.read_text(), real.stat().st_uid) == (True, "", owner)


def test_replace_people_deletes_the_events_of_those_it_erases(recognizer, tmp_path):
    gallery = recognizer.gallery
    with start_run(gallery.path) as run:
        for name in ("Blue", "Coral"):
            run.emit(make_event(gallery, name))
    gallery.export(tmp_path / "less.db")
    Gallery(tmp_path / "less.db").erase("Blue")
    assert replace_people(gallery, tmp_path / "less.db").removed == ["Blue"]
    assert [event.name for event in list_stored_events(gallery.path)] == ["Coral"]
