"""The sink that writes a camera's annotated frames to a video file."""

import logging
from dataclasses import dataclass
from pathlib import Path

from earedge.errors import EarEdgeError
from earedge.events.sinks.worker import Sink
from earedge.media.drawing import annotate_image
from earedge.media.frames import Frame
from earedge.media.video_writer import VideoWriter
from earedge.results import Ear

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingConfig:
    max_filled_gap_s: float = 1.0  # a longer gap between two frames is an outage


DEFAULT_RECORDING_CONFIG = RecordingConfig()


class RecordingSink(Sink[tuple[Frame, list[Ear]]]):
    """Repeats or skips frames so that the file plays in real time, without the outages."""

    def __init__(
        self, path: Path, fps: float, *, landmarks: bool, config: RecordingConfig = DEFAULT_RECORDING_CONFIG
    ) -> None:
        self.name, self._config = str(path), config
        self._writer, self._landmarks = VideoWriter(path, fps), landmarks
        self._next_frame_time: float | None = None
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # a path that is not writable must fail now
        path.unlink()

    def send_item(self, item: tuple[Frame, list[Ear]]) -> None:
        frame, ears = item
        if (
            self._next_frame_time is None
            or frame.time - self._next_frame_time > self._config.max_filled_gap_s
        ):
            self._next_frame_time = frame.time
        if self._next_frame_time <= frame.time:
            image_bgr = annotate_image(frame.buffer, ears, landmarks=self._landmarks)
            while self._next_frame_time <= frame.time:
                self._writer.write(image_bgr)
                self._next_frame_time += 1 / self._writer.fps

    def close(self) -> None:
        try:
            self._writer.close()
        except EarEdgeError as error:
            logger.error("%s", error)
