"""Ending `run` and `serve` on SIGTERM, SIGHUP, Ctrl-C or a closed pipe: quietly, and within a deadline."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import NoReturn

from typer import Exit

from earedge.cli import console
from earedge.errors import EarEdgeError
from earedge.system.temporary_directory import remove_temporary_directories
from earedge.system.worker import Worker

SHUTDOWN_TIMEOUT_S = 4.0
INTERRUPTED_STATUS = 130


class ShutdownHandler:
    """A signal raises KeyboardInterrupt until `enable_graceful_stop`, and afterwards only sets `should_stop`.

    Either way, the process is terminated SHUTDOWN_TIMEOUT_S after the first signal.
    """

    def __init__(self) -> None:
        self.has_failed = False
        self._has_signal = self._is_stop_requested = self._is_graceful = False
        self._signal_status = 0
        self._interrupt_status = INTERRUPTED_STATUS

    def __enter__(self) -> "ShutdownHandler":
        self._previous_handlers = {
            number: signal.signal(number, self._handle_signal)
            for number in (signal.SIGINT, *list_termination_signals())
        }
        # Python runs a handler only between bytecodes, but writes to the wakeup pipe immediately.
        read_fd, self._wakeup_fd = os.pipe()
        os.set_blocking(self._wakeup_fd, False)
        signal.set_wakeup_fd(self._wakeup_fd, warn_on_full_buffer=False)
        self._watchdog = Worker("shutdown-watchdog", partial(self._enforce_deadline, read_fd)).start()
        self._initial_threads = set(threading.enumerate())
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        if isinstance(error, EarEdgeError):
            console.print_error(error)
            self.has_failed = True
        elif isinstance(error, BrokenPipeError):
            discard_stdout()
        elif error is not None and not isinstance(error, KeyboardInterrupt):
            self._restore_handlers()
            return
        status = self._signal_status or int(self.has_failed)
        if set(threading.enumerate()) - self._initial_threads:
            # A join timed out. A thread that returns from OpenCV during finalization aborts the process.
            with suppress(OSError):
                sys.stderr.flush()
            _exit_immediately(status)
        self._restore_handlers()
        raise Exit(status)

    def enable_graceful_stop(self, interrupt_status: int) -> None:
        """From now on the caller polls `should_stop`. `interrupt_status` is the exit status after Ctrl-C."""
        self._is_graceful, self._interrupt_status = True, interrupt_status

    def request_stop(self) -> None:
        self._is_stop_requested = True

    def should_stop(self) -> bool:
        return self._is_stop_requested

    def _restore_handlers(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self._wakeup_fd)
        for number, handler in self._previous_handlers.items():
            signal.signal(number, signal.SIG_IGN if self._has_signal else handler)
        if not self._has_signal:  # after a signal, the deadline must also cover Python's finalization
            self._watchdog.stop()

    def _handle_signal(self, number: int, _frame: object) -> None:
        self._signal_status = self._interrupt_status if number == signal.SIGINT else 0
        is_first_signal, self._has_signal = not self._has_signal, True
        self.request_stop()
        if is_first_signal and not self._is_graceful:
            raise KeyboardInterrupt

    def _enforce_deadline(self, read_fd: int, _worker: Worker) -> None:
        with os.fdopen(read_fd, "rb", buffering=0) as pipe:
            while number := pipe.read(1):
                if number[0] in self._previous_handlers:
                    time.sleep(SHUTDOWN_TIMEOUT_S)
                    _exit_immediately(self._signal_status)


def list_termination_signals() -> list[signal.Signals]:
    """Return SIGTERM and SIGHUP, except one that the platform lacks or that is ignored, as under nohup."""
    numbers = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if name in signal.Signals.__members__]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def discard_stdout() -> None:
    """Redirect stdout to the null device, so that the flush at exit does not report the closed pipe again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _exit_immediately(status: int) -> NoReturn:
    remove_temporary_directories()
    os._exit(status)
