"""Timeouts that a jump of the wall clock does not affect."""

import time
from collections.abc import Callable

POLL_INTERVAL_S = 0.1


def sleep_until(seconds: float, until: Callable[[], bool]) -> None:
    """Sleep for `seconds`, or until `until` returns True.

    Before Python 3.11, the timeout of `Event.wait` and `Thread.join` follows the wall clock. `time.sleep` does not.
    """
    deadline = time.monotonic() + seconds
    while not until() and (remaining_s := deadline - time.monotonic()) > 0:
        time.sleep(min(remaining_s, POLL_INTERVAL_S))
