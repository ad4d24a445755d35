import time

import numpy as np
import pytest

from earedge.detection.frame_buffer import wrap_image
from earedge.events.gallery_index import GalleryIndex
from earedge.events.types import Event
from earedge.media.frames import Frame
from earedge.monitoring.visit_history import HistoryConfig, VisitHistory
from tests.edge.ears import make_ear
from tests.edge.events.runs import enroll_people, make_event, start_run


@pytest.fixture
def gallery(tmp_path):
    return enroll_people(tmp_path / "gallery.db", "Ada", "Bo")


def test_history_lists_each_visit_with_its_decision_after_a_restart(gallery):
    with start_run(gallery.path) as run:
        for event_type, name, track_id, reason in [
            ("unknown", None, 3, None),
            ("camera_up", None, None, None),
            ("unknown", None, 1, None),
            ("recognized", "Ada", 1, None),
            ("denied", "Ada", 1, "expired"),
            ("denied", "Ada", 1, "flat"),
            ("unusable", None, 2, "covered"),
            ("recognized", "Ada", 3, None),
            ("denied", "Ada", 3, "no_claim"),
            ("granted", "Ada", 3, None),
            ("denied", "Ada", None, "no_ear"),
        ]:
            run.emit(Event(event_type, "front", name, track=track_id, reason=reason))
    with start_run(gallery.path) as run:
        history = VisitHistory(run.recorder, GalleryIndex(gallery), keeps_crops=False)
        visits = history.list_visits()
    assert history.get_last_visit("front") == visits[0]
    assert [(visit["name"], visit["verdict"], visit["reason"]) for visit in visits] == [
        ("Ada", "denied", "no_ear"),
        ("Ada", "granted", None),
        (None, "unusable", "covered"),
        ("Ada", "denied", "expired"),
        (None, "unknown", None),
    ]


@pytest.mark.parametrize("event_store", [True, False])
def test_history_pages_through_events_and_follows_rename_and_erasure(gallery, event_store):
    events = [make_event(gallery, name, "recognized") for name in ("Ada", "Bo", "Bo", "Ada")]
    with start_run(gallery.path, event_store=event_store) as run:
        history = VisitHistory(run.recorder, GalleryIndex(gallery), keeps_crops=False)
        run.subscribe(history.record_event)
        for event in events:
            run.emit(event)
        assert [event.id for event in history.list_events(2, events[0].id)] == [one.id for one in events[1:3]]
        assert [event.id for event in history.list_events(1, "expired")] == [events[3].id]
        assert history.list_events(9, events[3].id) == []
        gallery.rename("Ada", "Ava")
        gallery.erase("Bo")
        assert [(one.id, one.name) for one in history.list_events(1, events[0].id)] == [(events[3].id, "Ava")]
        assert history.get_last_visit("door")["name"] == "Ava"
        gallery.erase("Ava")
        assert (history.list_events(9), history.get_last_visit("door")) == ([], None)


@pytest.mark.parametrize(
    ("keeps_crops", "lifetime_s", "expects_crop"), [(True, 300, True), (False, 300, False), (True, 0, False)]
)
def test_history_keeps_an_unidentified_crop_only_if_enabled_and_unexpired(
    gallery, keeps_crops, lifetime_s, expects_crop
):
    with start_run(gallery.path, event_store=False) as run:
        config = HistoryConfig(crop_lifetime_s=lifetime_s)
        history = VisitHistory(run.recorder, GalleryIndex(gallery), keeps_crops=keeps_crops, config=config)
        run.subscribe(history.record_event)
        event, buffer = Event("unknown", "front", track=1), wrap_image(np.zeros((200, 200, 3), np.uint8))
        history.record_frame("front", Frame(buffer, 0, time.monotonic() - 1), [make_ear()])
        run.emit(event)
    history.expire_crops()
    assert (history.get_crop(event.id) is not None) == history.list_visits()[0]["has_crop"] == expects_crop
