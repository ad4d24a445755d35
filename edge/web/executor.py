"""The one thread on which the web API runs the models and accesses the gallery."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from earedge.gallery.gallery import Gallery
from earedge.monitoring.active_models import ActiveModels
from earedge.recognizer import Recognizer
from earedge.system.threads import lower_thread_priority
from earedge.system.worker import Worker

Result = TypeVar("Result")

JOIN_TIMEOUT_S = 0.5


class ModelExecutor(AbstractContextManager["ModelExecutor"]):
    """Runs tasks in order on one thread, since a network serves one thread. So one upload is decoded at a time.

    Only tasks may use `gallery` and `recognizer`. They are clones of the video thread's, and are replaced
    between two tasks when the active recognizer is.
    """

    def __init__(self, models: ActiveModels) -> None:
        self.models = models
        self._recognizer: Recognizer | None = None
        self._clone_models()
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._submit_lock = threading.Lock()  # so that no task is queued behind the final None
        self._worker = Worker("web-executor", self._run_tasks, lambda: self._tasks.put(None)).start()

    def __exit__(self, *_: object) -> None:
        with self._submit_lock:
            self._worker.request_stop()
        self._worker.join(JOIN_TIMEOUT_S)

    @property
    def recognizer(self) -> Recognizer:
        """Its networks are loaded on first use."""
        if self._recognizer is None:
            self._recognizer = self.source_recognizer.clone_with_gallery(self.gallery)
        return self._recognizer

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        """Queue `task`. The future is canceled if the executor stops before the task starts."""
        future: Future[Result] = Future()
        with self._submit_lock:
            if self._worker.is_stop_requested:
                future.cancel()
            else:
                self._tasks.put((future, task))
        return future

    async def run_task(self, task: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self.submit(partial(task, *arguments)))

    async def run_with_gallery(self, task: Callable[[Gallery], Result]) -> Result:
        return await self.run_task(lambda: task(self.gallery))

    def _clone_models(self) -> None:
        self.source_recognizer = self.models.recognizer
        self.gallery = self.source_recognizer.gallery.clone_for_thread()
        self._recognizer = None

    def _run_tasks(self, worker: Worker) -> None:
        lower_thread_priority()
        while item := self._tasks.get():
            if worker.is_stop_requested:
                item[0].cancel()
            else:
                self._run_one_task(*item)
            del item  # it may reference an upload, which must not stay in memory until the next task

    def _run_one_task(self, future: Future[Any], task: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                if self.source_recognizer is not self.models.recognizer:
                    self._clone_models()
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)
