"""Sharing the cores between inference and other threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lower_thread_priority() -> None:
    """Raise the niceness of the calling thread above that of the video thread. Only Linux supports that."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), os.getpriority(os.PRIO_PROCESS, 0) + 5)


def map_with_prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int, lookahead_count: int
) -> Generator[Result, None, None]:
    """Like `Executor.map`, but with at most `lookahead_count` results computed in advance."""
    pool = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > lookahead_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run the block with one BLAS thread: the matrices are small, and an idle BLAS thread busy-waits."""
    thread_counts = [
        (blas, count) for blas in _find_blas_libraries() if (count := blas.get_num_threads() or 1) > 1
    ]
    for blas, _ in thread_counts:  # threadpoolctl's own `limit` would take a tenth of a tracked frame's time
        blas.set_num_threads(1)
    try:
        yield
    finally:
        for blas, count in thread_counts:
            blas.set_num_threads(count)


@cache
def _find_blas_libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
