"""Enrolling from a camera that this process opens, with a run's frame options and zone."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import takewhile
from typing import Protocol

from earedge.enrollment.rejections import RejectionCode
from earedge.enrollment.session import Enrolment
from earedge.media.addresses import parse_camera
from earedge.media.cameras.base import CameraSettings
from earedge.media.cameras.camera import CameraError, read_camera
from earedge.tracking.zone import Zone

logger = logging.getLogger(__name__)


class CameraSourceOptions(Protocol):
    """The part of `RunOptions` that describes one camera."""

    @property
    def sources(self) -> Sequence[str]: ...

    @property
    def camera_settings(self) -> CameraSettings: ...

    def parse_zone(self, camera_name: str) -> Zone: ...


def enroll_from_camera(
    enrollment: Enrolment,
    options: CameraSourceOptions,
    duration_s: float,
    on_frame: Callable[[RejectionCode | None], None],
) -> None:
    """Add the ears in the camera's zone to `enrollment`, until it is complete or `duration_s` has passed.

    `on_frame` receives each frame's rejection code. A camera that fails raises CameraError, unless it
    has already given a keyframe.
    """
    (source,) = options.sources
    zone = options.parse_zone(parse_camera(source).name)
    with closing(read_camera(source, options.camera_settings)) as frames:
        end_time = next(frames).time + duration_s
        try:
            for frame in takewhile(lambda frame: frame.time < end_time, frames):
                on_frame(enrollment.add_frame(frame.buffer, time_s=frame.time, zone=zone))
                if enrollment.is_complete:
                    break
        except CameraError as error:
            if not enrollment.views_kept:
                raise
            logger.warning("%s. The frames until then are used", error)
    enrollment.end_video("the camera")
