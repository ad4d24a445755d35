"""The output of `earedge run`."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TextIO

from earedge.cli import console
from earedge.cli.console import escape_unprintable
from earedge.cli.shutdown import ShutdownHandler, discard_stdout
from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError
from earedge.events.sinks.worker import Sink, SinkWorker
from earedge.events.types import Event
from earedge.media.frames import Frame
from earedge.results import Ear, serialize_frame
from earedge.service.listener import Listener

MAX_QUEUED_LINE_COUNT = 1000

logger = logging.getLogger(__name__)


class _LineSink(Sink[str]):
    """Writes from a thread, so that a pipe that nobody reads cannot stall a camera run."""

    def __init__(self, name: str, stream: TextIO, on_broken_pipe: Callable[[], None]) -> None:
        self.name, self._stream, self._on_broken_pipe = name, stream, on_broken_pipe

    def send_item(self, line: str) -> None:
        try:
            self._stream.write(line + "\n")
            self._stream.flush()
        except BrokenPipeError:
            discard_stdout()
            self._on_broken_pipe()


class ResultPrinter(Listener):
    """With --json, stdout has only the frames' lines, and events go to stderr.

    Pass `sink_workers` to the application, which drains and joins them.
    """

    def __init__(self, options: RunOptions, shutdown: ShutdownHandler) -> None:
        self._options, self._shutdown, self._start_time = options, shutdown, 0.0
        self.sink_workers: list[SinkWorker[str]] = []
        self._print_result = self._create_writer("stdout", sys.stdout)
        self._print_event = self._create_writer("stderr", sys.stderr) if options.json else self._print_result
        self._hides_names = options.json and is_journal(sys.stderr)  # erasure cannot reach the journal

    def start_clock(self) -> None:
        """Count camera frames' times from now."""
        self._start_time = time.monotonic() if self._options.camera else 0.0

    def on_event(self, event: Event) -> None:
        if self._hides_names and event.name:
            event = replace(event, name="someone")
        self._print_event(format_event(event))

    def on_frame(self, source: str, frame: Frame, ears: list[Ear]) -> None:
        if self._options.json:
            self._print_json(source, frame.index, max(0.0, frame.time - self._start_time), ears)

    def on_photo(self, source: str, ears: list[Ear]) -> None:
        if self._options.json:
            self._print_json(source, 0, 0.0, ears)
        else:
            self._print_result(
                escape_unprintable(f"{source}: {'; '.join(map(_format_ear, ears)) or 'no ear'}")
            )

    def on_video_end(self, source: str, frames: int, seconds: float) -> None:
        logger.info("%s: %d frames at %.0f FPS", source, frames, frames / seconds)

    def on_error(self, error: EarEdgeError) -> None:
        console.print_error(escape_unprintable(str(error)))
        self._shutdown.has_failed = True

    def _create_writer(self, name: str, stream: TextIO) -> Callable[[str], None]:
        if not self._options.camera:
            return partial(print, flush=True) if stream is sys.stdout else console.err.print
        worker = SinkWorker(_LineSink(name, stream, self._shutdown.request_stop), MAX_QUEUED_LINE_COUNT)
        self.sink_workers.append(worker)
        return worker.enqueue_item

    def _print_json(self, source: str, frame_index: int, time_s: float, ears: Sequence[Ear]) -> None:
        record = serialize_frame(source, frame_index, time_s, ears, landmarks=self._options.landmarks)
        self._print_result(json.dumps(record))


def is_journal(stream: TextIO) -> bool:
    """Return True if systemd has connected `stream` to the journal. See systemd.exec(5)."""
    if not (expected := os.environ.get("JOURNAL_STREAM")):
        return False
    stat = os.fstat(stream.fileno())
    return expected == f"{stat.st_dev}:{stat.st_ino}"


def format_event(event: Event) -> str:
    timestamp = event.time if event.video_time is None else f"{event.video_time:.2f} s"
    subject = event.name or ("stranger" if event.type == "left" else "")
    details = [
        template.format(value)
        for template, value in (
            ("score {:.2f}", event.score),
            ("track {}", event.track),
            ("after {:.2f} s", event.delay),
            ("{}", event.cause),
            ("{}", event.reason and event.reason.replace("_", " ")),
        )
        if value is not None
    ]
    parts = [timestamp, f"{event.camera}:", event.type, subject, f"({', '.join(details)})" if details else ""]
    return escape_unprintable(" ".join(filter(None, parts)))


def _format_ear(ear: Ear) -> str:
    label = ear.name or (ear.reason or "no name").replace("_", " ")
    return f"{label} ({ear.side} ear{'' if ear.score is None else f', score {ear.score:.2f}'})"
