from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
import pytest

from earedge import Recognizer
from earedge.detection.frame_buffer import wrap_image
from earedge.enrollment import session as session_module
from earedge.errors import NotFoundError
from earedge.media.frames import Frame
from earedge.monitoring.active_models import ActiveModels
from earedge.monitoring.camera_status import CameraStatus
from earedge.recognition.coverage import ANGLES, SIDES, Coverage
from earedge.tracking.zone import Zone
from earedge.web.enrollment_sessions import MAX_SESSION_COUNT, WebSessionRegistry
from earedge.web.executor import ModelExecutor
from earedge.web.people.session import WebSession, WebSessionConfig
from tests.programs import wait_until
from tests.synthetic import STRANGER, draw_image


@pytest.fixture
def executor(recognizer):
    with ModelExecutor(ActiveModels(recognizer)) as executor:
        yield executor


@pytest.fixture
def open_registry(executor):
    with ExitStack() as stack:
        yield lambda **config: stack.enter_context(WebSessionRegistry(executor, WebSessionConfig(**config)))


def begin_session(executor, registry):
    return executor.submit(lambda: registry.begin_session(executor.gallery.begin_enrolment("Dune"))).result()


def is_open(registry, session):
    with suppress(NotFoundError):
        return registry.get_session(session.id) is session
    return False


def test_registry_keeps_its_limit_under_concurrent_changes(executor, open_registry):
    registry = open_registry(min_capture_interval_s=0.001)

    def begin_and_maybe_discard(index):
        session = begin_session(executor, registry)
        if index % 2:
            registry.discard_session(session.id)
        return session

    with ThreadPoolExecutor(4) as pool:
        sessions = list(pool.map(begin_and_maybe_discard, range(200)))
    sessions.append(begin_session(executor, registry))
    assert not any(is_open(registry, session) for session in sessions[1::2])
    assert is_open(registry, sessions[-1])
    assert sum(is_open(registry, session) for session in sessions) <= MAX_SESSION_COUNT


def test_session_ends_after_the_idle_timeout(executor, open_registry):
    registry = open_registry(idle_timeout_s=-1)
    assert not is_open(registry, begin_session(executor, registry))


def test_session_ends_when_the_recognizer_is_replaced(executor, open_registry):
    registry = open_registry()
    session = begin_session(executor, registry)
    assert is_open(registry, session)
    executor.models.recognizer = Recognizer(gallery=executor.gallery.path)
    assert not is_open(registry, session)
    assert is_open(registry, begin_session(executor, registry))


def test_capture_adds_frames_and_stops_without_requests(executor, open_registry, recognizer):
    registry, camera, image = open_registry(capture_timeout_s=300), CameraStatus("front"), draw_image(5)
    session = begin_session(executor, registry)
    camera.record_frame(Frame(wrap_image(image), 0, 0.0), recognizer.recognize(image))
    executor.submit(lambda: session.start_capture(camera)).result()
    wait_until(lambda: session.enrollment.has_frames)
    assert session.as_json()["watching"]
    session.last_request_time -= 400
    wait_until(lambda: not session.as_json()["watching"])


@pytest.fixture
def capture_images(recognizer, monkeypatch):
    """Return a function that feeds (image, yaw) pairs to a new session, and returns its progress after each."""
    evaluate = session_module.evaluate_for_enrollment

    def capture(frames, stored_coverage=None, **options):
        def evaluate_with_pose(*arguments):
            extraction = evaluate(*arguments)
            return replace(extraction, template=replace(extraction.template, pose=np.array([yaw, 0.0])))

        monkeypatch.setattr(session_module, "evaluate_for_enrollment", evaluate_with_pose)
        enrollment, camera = recognizer.gallery.begin_enrolment("Dune"), CameraStatus("front")
        session = WebSession(enrollment, recognizer, WebSessionConfig(capture_timeout_s=600), stored_coverage)
        session.start_capture(camera, **options)
        progress = []
        for index, (image, frame_yaw) in enumerate(frames):
            yaw = frame_yaw
            if image is None:
                camera.record_outage("unplugged")
            else:
                camera.record_frame(Frame(wrap_image(image), index, index), recognizer.recognize(image))
            session.capture_frame()
            progress.append(session.as_json())
        return progress

    return capture


def test_capture_guides_by_measured_yaw_and_ignores_visitor_after_completion(capture_images):
    poses = [("left", 0), ("left", 25), ("left", 45), ("right", 45), ("right", 25), ("right", 0)]
    frames = [(draw_image(5, shot, side=side), yaw) for shot, (side, yaw) in enumerate(poses)]
    progress = capture_images([*frames, (draw_image(STRANGER), 0)])
    assert progress[1]["pose"] == {"side": "left", "angle": "oblique", "yaw": 25}
    assert [[*item["guidance"].values()] for item in progress[:5]] == [
        ["left", "oblique", "turn_toward"],
        ["left", "three_quarter", "turn_toward"],
        ["right", "profile", "switch_ear"],
        ["right", "oblique", "turn_away"],
        ["right", "profile", "turn_away"],
    ]
    assert [(item["watching"], item["complete"]) for item in progress[4:6]] == [(True, False), (False, True)]
    assert progress[6] == progress[5] and len(progress[6]["samples"]) == 6


def test_capture_asks_only_for_angles_that_are_not_stored_and_reports_outage(capture_images):
    covered = {(side, angle) for side in SIDES for angle in ANGLES} - {("left", "oblique")}
    frames = [(draw_image(5, 0), 0), (None, 0), (draw_image(5, 1), 25)]
    first, outage, last = capture_images(frames, Coverage(5, frozenset(covered)))
    assert first["missing_angles"] == {"left": ["oblique"], "right": []}
    assert (outage["code"], outage["pose"], outage["guidance"]["movement"]) == ("no_frames", None, "show_ear")
    assert last["complete"] and not last["watching"]


def test_capture_expects_subject_at_center_of_zone(capture_images):
    image = np.pad(draw_image(5, ear_fraction=0.16), ((0, 0), (0, 700), (0, 0)), mode="edge")
    zones = Zone(), Zone(((0, 0), (0.5, 0), (0.5, 1), (0, 1)))
    assert [capture_images([(image, 0)], zone=zone)[0]["code"] for zone in zones] == ["unclear_subject", None]


def test_erase_sessions_discards_only_given_names(executor, open_registry):
    registry = open_registry()
    session = begin_session(executor, registry)
    registry.erase_sessions(["Amber"])
    assert is_open(registry, session)
    registry.erase_sessions(["DUNE"])
    assert not is_open(registry, session)


def test_executor_cancels_tasks_after_exit(recognizer):
    with ModelExecutor(ActiveModels(recognizer)) as executor:
        assert executor.submit(executor.gallery.names).result() == ["Amber", "Blue", "Coral"]
    with pytest.raises(CancelledError):
        executor.submit(executor.gallery.names).result()
