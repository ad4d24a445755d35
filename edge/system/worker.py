"""The one owner of background threads."""

import logging
import threading
from collections.abc import Callable

from earedge.system.polling import sleep_until

JOIN_TIMEOUT_S = 2.0

logger = logging.getLogger(__name__)


class Worker:
    """A context manager that starts one thread, and stops and joins it on exit.

    `target` receives the worker, and must return soon after `is_stop_requested` becomes true.
    `interrupt` is called on a stop request, to unblock a `target` that waits on something else.
    """

    def __init__(
        self, name: str, target: Callable[["Worker"], object], interrupt: Callable[[], object] | None = None
    ) -> None:
        # A daemon, so that a call that hangs in a driver cannot keep the process from exiting.
        self._thread = threading.Thread(target=target, args=(self,), name=f"earedge-{name}", daemon=True)
        self._interrupt = interrupt
        self.is_stop_requested = False

    def __enter__(self) -> "Worker":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> "Worker":
        """Start the thread and return the worker."""
        self._thread.start()
        return self

    def sleep(self, seconds: float) -> bool:
        """Sleep for `seconds` or until a stop request. Return True if `target` should continue."""
        sleep_until(seconds, lambda: self.is_stop_requested)
        return not self.is_stop_requested

    def request_stop(self) -> None:
        """Ask `target` to return, without waiting for it."""
        self.is_stop_requested = True
        if self._interrupt:
            self._interrupt()

    def join(self, timeout_s: float | None = None) -> bool:
        """Wait for `target` to return. Return False if it still runs after `timeout_s`."""
        if self.is_alive and self._thread is not threading.current_thread():
            self._thread.join(timeout_s)
        return not self.is_alive

    def stop(self, timeout_s: float | None = JOIN_TIMEOUT_S) -> bool:
        """Request a stop and join the thread. Return False if it still runs after `timeout_s`."""
        self.request_stop()
        if not (has_ended := self.join(timeout_s)):
            logger.debug("Thread %s did not end within %s s.", self._thread.name, timeout_s)
        return has_ended
