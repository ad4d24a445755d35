"""The sink that appends events to a rotating JSON Lines or CSV file."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from earedge.events.log_files import CSV_HEADER, get_rotated_path, is_csv, lock_log_directory
from earedge.events.sinks.worker import Sink
from earedge.events.types import FIELDS, Event
from earedge.system.csv_io import format_csv_row

MAX_BYTES = 10_000_000


class LogSink(Sink[Event]):
    """Opens the file for each event, so it may be moved or deleted at any time. Rotation deletes no file.

    `is_erased` is called under the log's lock, so a concurrent erasure either precedes it or finds the line.
    """

    def __init__(
        self, path: Path, max_bytes: int = MAX_BYTES, is_erased: Callable[[Event], bool] = lambda _: False
    ) -> None:
        self.name, self._is_csv = str(path), is_csv(path)
        self._path, self._max_bytes, self._is_erased = path, max_bytes, is_erased
        self._open_file().close()  # an invalid path must fail now, not at the first event

    def send_item(self, event: Event) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with lock_log_directory(self._path):
            if self._is_erased(event):
                return
            if self._needs_rotation():
                self._rotate_files()
            self._append_line(
                format_csv_row(map(event.as_json().get, FIELDS)).encode(errors="replace")
                if self._is_csv
                else event.encode() + b"\n"
            )

    def _needs_rotation(self) -> bool:
        """Return True if the file is full, or has the columns of an earlier release."""
        with self._open_file() as file:
            size, header = file.seek(0, os.SEEK_END), CSV_HEADER.encode()
            file.seek(0)
            return size >= self._max_bytes or bool(self._is_csv and size and file.read(len(header)) != header)

    def _append_line(self, line: bytes) -> None:
        with self._open_file() as file:
            size = file.seek(0, os.SEEK_END)
            if size:
                file.seek(size - 1)
                line = (
                    line if file.read(1) == b"\n" else b"\n" + line
                )  # a power failure truncated the last line
            elif self._is_csv:
                line = CSV_HEADER.encode() + line
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError:
                with suppress(OSError):
                    file.truncate(size)  # a full disk must not leave a partial line
                raise

    def _open_file(self) -> io.FileIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return io.FileIO(self._path, "a+", opener=lambda path, flags: os.open(path, flags, 0o600))

    def _rotate_files(self) -> None:
        path = self._path
        free_number = next(
            number for number in count(1) if not os.path.lexists(get_rotated_path(path, number))
        )
        for number in reversed(range(free_number)):
            with suppress(FileNotFoundError):
                get_rotated_path(path, number).replace(get_rotated_path(path, number + 1))
