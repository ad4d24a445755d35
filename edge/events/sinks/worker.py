"""Where an event reaches a sink: each sink has a bounded queue and a thread, so none can stall the video."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from earedge.errors import EarEdgeError
from earedge.system.worker import JOIN_TIMEOUT_S, Worker

Item = TypeVar("Item")

DEFAULT_QUEUE_LIMIT = 10_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RetryConfig:
    initial_delay_s: float = 0.1  # before the first retry; it doubles after each failure
    max_delay_s: float = 5.0
    silent_failure_count: int = 3  # consecutive failures of one item that are not logged
    warning_interval_s: float = 60.0  # minimum time between two warnings about one sink


DEFAULT_RETRY_CONFIG = RetryConfig()


class Sink(ABC, Generic[Item]):
    """A destination for events or frames."""

    name: str  # for logs and metrics; never contains a password

    @abstractmethod
    def send_item(self, item: Item) -> None:
        """Deliver `item`; may block. After an OSError it is retried, and after any other error dropped."""

    def close(self) -> None:
        return


class SinkWorker(AbstractContextManager["SinkWorker[Item]"], Generic[Item]):
    """Sends items to `sink` in order, each at least once, on a thread that runs until `close`.

    When `limit` items are queued, the oldest is dropped. `on_drop` receives every dropped item.
    """

    def __init__(
        self,
        sink: Sink[Item],
        limit: int = DEFAULT_QUEUE_LIMIT,
        on_drop: Callable[[Item], None] = lambda _: None,
        config: RetryConfig = DEFAULT_RETRY_CONFIG,
    ) -> None:
        self.name = sink.name
        self.delivered = self.dropped = 0
        self._sink, self._limit, self._on_drop, self._config = sink, limit, on_drop, config
        self._queue: deque[Item] = deque()
        self._is_sending = False
        self._condition = threading.Condition()
        self._next_warning_time, self._retry_deadline = 0.0, math.inf
        self._worker = Worker("sink", self._drain_queue, self._notify_thread)
        self._worker.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def waiting(self) -> int:
        """The number of items that are queued or being sent."""
        with self._condition:
            return len(self._queue) + self._is_sending

    def enqueue_item(self, item: Item) -> None:
        """Queue `item` without blocking."""
        with self._condition:
            if len(self._queue) >= self._limit:
                self._on_drop(self._queue.popleft())
                self.dropped += 1
            self._queue.append(item)
            self._condition.notify()

    def request_stop(self) -> None:
        """Let the thread end once the queue is empty, without waiting for it."""
        self._worker.request_stop()

    def close(self, timeout: float = JOIN_TIMEOUT_S) -> None:
        """Send the queued items, close the sink and join the thread, waiting at most `timeout` seconds.

        After the timeout, the first failed attempt ends the thread.
        """
        self._retry_deadline = time.monotonic() + timeout
        self._worker.stop(timeout)

    def _notify_thread(self) -> None:
        with self._condition:
            self._condition.notify()

    def _drain_queue(self, worker: Worker) -> None:
        while True:
            with self._condition:
                self._is_sending = False
                self._condition.wait_for(lambda: self._queue or worker.is_stop_requested)
                if not self._queue:
                    break
                item, self._is_sending = self._queue.popleft(), True
            if not self._send_to_sink(item):
                break
        self._sink.close()

    def _send_to_sink(self, item: Item) -> bool:
        """Retry until `item` is delivered or dropped. Return False if the timeout of `close` expires first."""
        config = self._config
        delay_s, failure_count, has_warned = config.initial_delay_s, 0, False
        while True:
            try:
                self._sink.send_item(item)
            except OSError as error:
                failure_count += 1
                if failure_count > config.silent_failure_count:
                    has_warned |= self._warn_of_retry(error)
                time.sleep(config.initial_delay_s)  # a stop request shortens the delay to this
                self._worker.sleep(delay_s - config.initial_delay_s)
                if time.monotonic() > self._retry_deadline:
                    return False
                delay_s = min(2 * delay_s, config.max_delay_s)
                continue
            except Exception as error:  # one invalid item must not end the thread
                with self._condition:
                    self.dropped += 1
                self._on_drop(item)
                is_known = isinstance(error, EarEdgeError)
                logger.warning(
                    "%s: %s", self.name, error if is_known else f"dropped an item ({type(error).__name__})"
                )
            else:
                self.delivered += 1
                if has_warned:
                    logger.info("%s: working again", self.name)
            return True

    def _warn_of_retry(self, error: OSError) -> bool:
        """Log `error` unless a warning was logged recently. Return True if it was logged."""
        if (now := time.monotonic()) < self._next_warning_time:
            return False
        self._next_warning_time = now + self._config.warning_interval_s
        counts = f"{self.waiting} waiting, {self.dropped} dropped"
        logger.warning("%s: %s; trying again (%s)", self.name, error.strerror or error, counts)
        return True


def close_workers(workers: Sequence[SinkWorker[Any]], timeout: float) -> bool:
    """Close `workers` within `timeout` seconds in total. Return True if every item was delivered."""
    deadline = time.monotonic() + timeout
    for worker in workers:
        worker.request_stop()
    for worker in workers:
        worker.close(max(0, deadline - time.monotonic()))
    losses = [(worker.name, count) for worker in workers if (count := worker.dropped + worker.waiting)]
    for name, count in losses:
        logger.warning("%s: %d not delivered", name, count)
    return not losses
