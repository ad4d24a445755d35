from types import SimpleNamespace

import pytest

from earedge.detection.frame_buffer import wrap_image
from earedge.enrollment import camera_source
from earedge.media.cameras.camera import CameraError
from earedge.media.frames import Frame
from earedge.tracking.zone import FULL_FRAME
from tests.synthetic import draw_image


def test_camera_failure_raises_only_before_first_keyframe(recognizer, monkeypatch, caplog):
    def enroll_until_failure(frame_count):
        def read_camera(*_):
            yield from (Frame(wrap_image(draw_image(5)), index, index / 10) for index in range(frame_count))
            raise CameraError("front", "it was unplugged")

        monkeypatch.setattr(camera_source, "read_camera", read_camera)
        options = SimpleNamespace(sources=["0"], camera_settings=None, parse_zone=lambda _: FULL_FRAME)
        session = recognizer.gallery.begin_enrolment("Dune")
        camera_source.enroll_from_camera(session, options, 30, lambda _: None)
        return session

    with pytest.raises(CameraError):
        enroll_until_failure(1)  # the first frame only starts the clock
    assert len(enroll_until_failure(2).samples) == 1 and "unplugged" in caplog.text
