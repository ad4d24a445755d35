"""The Visits and Attendance screens, on a door and on a management server."""

import csv
import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from earedge.events.database import get_store_path
from earedge.events.store import EventStore
from earedge.events.types import Event, format_time_ms
from tests.cli.run.harness import MARKUP_NAME, RUN_ARGUMENTS, STRANGER
from tests.cli.run.page.harness import LONG_NAME, TOKEN, VIEWING_TOKEN
from tests.commands import EAREDGE
from tests.programs import wait_until

SERVER_ZONE = ZoneInfo("Asia/Kathmandu")


def set_date(page, name, day):
    script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('change'))"
    page.driver.execute_script(script, page.find_element(f"[name={name}]"), str(day))


def test_visits_and_attendance_screens_follow_the_live_stream(page, site):
    page.open_screen(site.url, "attendance")
    page.wait_for_text("As of")
    site.cameras["front"].show_person(2)
    site.cameras["back"].show_person(STRANGER)
    page.wait_for_text(MARKUP_NAME)
    page.check_screen("attendance")
    page.click_control("Download CSV")
    with wait_until(lambda: next(page.downloads.glob("attendance.csv"), None)).open(
        encoding="utf-8-sig"
    ) as file:
        assert f"'{MARKUP_NAME}" in {row["name"] for row in csv.DictReader(file)}
    set_date(page, "since", date.today() + timedelta(days=3))
    page.wait_for_text("“From” is after “To”")
    assert MARKUP_NAME not in page.text and "No attendance" not in page.text

    page.click_control("Visits")
    page.wait_for_text(MARKUP_NAME, "Allowed", "matched nobody")
    page.wait_for_expression("document.querySelector('.visits img')?.naturalWidth")
    assert page.evaluate_expression("document.querySelectorAll('.visits b').length") == 0
    page.check_screen("visits")


def test_management_server_names_each_door_its_time_zone_and_its_gaps(page, start, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", SERVER_ZONE.key)
    options = ["--gallery", tmp_path / "gallery.db", "--event-log", tmp_path / "mistyped.jsonl"]
    tokens = ["--admin-token", TOKEN, "--preview-token", VIEWING_TOKEN]
    command = [*EAREDGE, "serve", *RUN_ARGUMENTS[1:3]]
    server = start(*options, *tokens, "--host=127.0.0.1", "--port=0", command=command)
    page.open_screen(server.url, token=VIEWING_TOKEN)
    page.wait_for_text(
        "Recent visits", "nobody is enrolled", "has no camera", "You can only view", SERVER_ZONE.key
    )
    page.check_screen("visits-viewer")

    today = datetime.fromtimestamp(time.time(), SERVER_ZONE).replace(hour=0, minute=0, second=0)
    monday = today - timedelta(days=today.weekday())
    sightings = [  # the earliest are stored last, as after a door's outage
        (LONG_NAME, "Main entrance/cam0", monday + timedelta(seconds=1)),
        ("Ada", "Main entrance/cam0", monday + timedelta(days=-6, hours=8, minutes=5)),
        ("Ada", "Warehouse/cam0", monday + timedelta(days=-6, hours=16, minutes=35)),
        ("Bo", "Warehouse/cam0", monday + timedelta(days=-7, hours=9)),
    ]
    with EventStore(get_store_path(tmp_path / "gallery.db"), create=True) as store:
        store.append_events(
            [
                Event(event_type, camera, name, time=format_time_ms(round(1000 * seen_time.timestamp())))
                for name, camera, seen_time in sightings
                for event_type in ("recognized", "granted")
            ]
        )
    page.wait_for_text("16:35 · Warehouse/cam0", "08:05 · Main entrance/cam0")
    names = page.evaluate_expression(
        "[...document.querySelectorAll('.visits strong')].map(one => one.textContent)"
    )
    assert names == [LONG_NAME, "Ada", "Ada", "Bo"]
    page.check_screen("visits-leader")

    page.open_screen(server.url, "attendance")
    page.click_control("This week")
    page.wait_for_text(LONG_NAME, "mistyped.jsonl")
    assert page.find_element("[name=since]").get_property("value") == str(monday.date())
    assert "Ada" not in page.text
    page.click_control("Last week")
    page.wait_for_text("Main entrance/cam0 → Warehouse/cam0", "08:05", "16:35", "8.5", "Bo")
    page.check_screen("attendance-leader", scroll_to="table")
