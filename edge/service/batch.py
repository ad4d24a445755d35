"""The runner for images, directories and videos."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import groupby
from pathlib import Path

from earedge.config.schema import RunOptions
from earedge.detection.detector import Detections
from earedge.detection.frame_buffer import FrameBuffer
from earedge.errors import EarEdgeError
from earedge.events.types import Event
from earedge.media.files import MediaFile, find_media, prefetch_images
from earedge.media.images import read_frame_buffer
from earedge.media.video import read_video, read_video_info
from earedge.monitoring.active_models import ActiveModels
from earedge.service.camera_context import CameraContext
from earedge.service.listener import Listener
from earedge.service.stream_processor import StreamProcessor
from earedge.system.progress import Progress, ignore_progress

Job = tuple[MediaFile, Path | None]  # an input file, and the path of its annotated output


def plan_jobs(options: RunOptions, listener: Listener) -> list[Job]:
    """Return one job per input file. `listener` receives the errors of unreadable sources."""
    files: list[MediaFile] = []
    for source in options.sources:
        try:
            files += find_media(Path(source), keep_directory_name=len(options.sources) > 1)
        except EarEdgeError as error:
            listener.on_error(error)
    if not (files and options.save):
        return [(file, None) for file in files]
    from earedge.media.saving import plan_files

    return list(zip(files, plan_files(options.save, files), strict=True))


class BatchRunner(AbstractContextManager["BatchRunner"]):
    """Processes `jobs` in order. On exit it closes the current file and ends its visits."""

    def __init__(
        self,
        jobs: Sequence[Job],
        options: RunOptions,
        models: ActiveModels,
        emit: Callable[[Event], None],
        listener: Listener,
        progress: Progress,
        should_stop: Callable[[], bool],
    ) -> None:
        self._should_stop = should_stop
        self._recognizer, self._draws_landmarks = models.recognizer, options.landmarks
        self._emit, self._listener, self._progress = emit, listener, progress
        self._context = CameraContext(options, models, camera_name="")
        self._steps = self._process_jobs(jobs)

    def __exit__(self, *_: object) -> None:
        self._steps.close()

    def run_step(self) -> bool:
        """Process one image or frame. Return False if there is none left, or after a stop request."""
        return next(self._steps, False)

    def _process_jobs(self, jobs: Sequence[Job]) -> Generator[bool, None, None]:
        for is_video, group in groupby(jobs, lambda job: job[0].is_video):
            yield from (self._process_videos if is_video else self._process_images)(list(group))

    def _process_images(self, jobs: Sequence[Job]) -> Iterator[bool]:
        progress = self._progress if len(jobs) > 1 else ignore_progress
        self._recognizer.check_gallery()

        def read_and_detect(path: Path) -> tuple[FrameBuffer, Detections]:
            return self._recognizer.detect_boxes(read_frame_buffer(path), self._context.zone)

        with closing(prefetch_images((file.path for file, _ in jobs), read_and_detect)) as results:
            for (file, output_path), result in progress(zip(jobs, results, strict=True), "Images", len(jobs)):
                if self._should_stop():
                    return
                try:
                    if isinstance(result, EarEdgeError):
                        raise result
                    self._process_image(file.path, *result, output_path)  # may decode a large file again
                except EarEdgeError as error:
                    self._listener.on_error(error)
                yield True

    def _process_image(
        self, path: Path, image: FrameBuffer, boxes: Detections, output_path: Path | None
    ) -> None:
        ears = self._recognizer.identify_boxes(image, boxes, self._context.zone)
        self._listener.on_photo(str(path), ears)
        if output_path:
            from earedge.media.drawing import annotate_image
            from earedge.media.saving import save_image

            save_image(output_path, annotate_image(image, ears, landmarks=self._draws_landmarks))

    def _process_videos(self, jobs: Sequence[Job]) -> Iterator[bool]:
        context = self._context
        for file, output_path in jobs:
            if self._should_stop():
                return
            processor = StreamProcessor(str(file.path), context.create_tracker, self._emit, context.door)
            try:
                yield from self._process_video(file.path, processor, output_path)
            except EarEdgeError as error:
                self._listener.on_error(error)
            finally:
                processor.end_visits()

    def _process_video(
        self, path: Path, processor: StreamProcessor, output_path: Path | None
    ) -> Iterator[bool]:
        start_time, frame_count = time.perf_counter(), 0
        with ExitStack() as stack:
            if output_path:
                from earedge.media.drawing import annotate_image
                from earedge.media.video_writer import VideoWriter

                writer = stack.enter_context(VideoWriter(output_path, read_video_info(path).fps))
            frames = stack.enter_context(closing(read_video(path)))
            expected_count = None if self._progress is ignore_progress else read_video_info(path).frame_count
            for frame in self._progress(frames, "Frames", expected_count):
                if self._should_stop():
                    break
                ears = processor.process_frame(frame)
                frame_count += 1
                self._listener.on_frame(processor.name, frame, ears)
                if output_path:
                    writer.write(
                        annotate_image(frame.buffer, ears, landmarks=self._draws_landmarks), frame.time
                    )
                yield True
        self._listener.on_video_end(processor.name, frame_count, time.perf_counter() - start_time)
