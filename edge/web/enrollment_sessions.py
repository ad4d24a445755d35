"""The open enrollment sessions of the web UI, and the thread that feeds them camera frames."""

import logging
import threading
import time
from collections.abc import Collection
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from functools import partial

from earedge.enrollment.session import Enrolment
from earedge.errors import NotFoundError
from earedge.gallery.names import compute_name_key
from earedge.system.worker import Worker
from earedge.web.executor import JOIN_TIMEOUT_S, ModelExecutor
from earedge.web.people.session import DEFAULT_WEB_SESSION_CONFIG, ENDED_MESSAGE, WebSession, WebSessionConfig

MAX_SESSION_COUNT = 8

logger = logging.getLogger(__name__)


class WebSessionRegistry(AbstractContextManager["WebSessionRegistry"]):
    """The open sessions. Its thread expires them, and schedules their camera frames on `executor`.

    Call `begin_session` on the executor's thread, and the other methods on any.
    A session ends when the recognizer is replaced, since its templates belong to the previous models.
    """

    def __init__(
        self, executor: ModelExecutor, config: WebSessionConfig = DEFAULT_WEB_SESSION_CONFIG
    ) -> None:
        self._executor, self._config = executor, config
        self._sessions: dict[str, WebSession] = {}
        self._lock = threading.Lock()
        self._worker = Worker("web-enrollment", self._run_capture_loop).start()

    def __exit__(self, *_: object) -> None:
        self._worker.stop(JOIN_TIMEOUT_S)

    def begin_session(self, enrollment: Enrolment) -> WebSession:
        """Open a session. At the limit, a finished one is discarded, or else the one that is idle for longest."""
        is_enrolled = bool(enrollment.precondition and enrollment.precondition.details)
        coverage = self._executor.gallery.get_person(enrollment.name).coverage if is_enrolled else None
        session = WebSession(enrollment, self._executor.source_recognizer, self._config, coverage)
        with self._lock:
            if len(self._sessions) >= MAX_SESSION_COUNT:
                oldest = min(self._sessions.values(), key=lambda one: (not one.result, one.last_request_time))
                del self._sessions[oldest.id]
            self._sessions[session.id] = session
        return session

    def get_session(self, session_id: str, *, may_be_finished: bool = False) -> WebSession:
        """Return a session and reset its idle time."""
        with self._lock:
            session = self._sessions.get(session_id)
            if not session or self._is_expired(session) or (session.result and not may_be_finished):
                raise NotFoundError(ENDED_MESSAGE)
            session.last_request_time = time.monotonic()
            return session

    def discard_session(self, session_id: str) -> None:
        with self._lock:
            self._sessions.pop(session_id, None)

    def erase_sessions(self, names: Collection[str]) -> None:
        """Discard the sessions of `names`, whatever their case, with their samples."""
        keys = {compute_name_key(name) for name in names}
        with self._lock:
            for session in [*self._sessions.values()]:
                if compute_name_key(session.enrollment.name) in keys:
                    session.camera = None
                    del self._sessions[session.id]

    def _is_expired(self, session: WebSession) -> bool:
        is_idle = time.monotonic() - session.last_request_time > self._config.idle_timeout_s
        return is_idle or session.recognizer is not self._executor.models.recognizer

    def _run_capture_loop(self, worker: Worker) -> None:
        config, interval_s = self._config, self._config.min_capture_interval_s
        while worker.sleep(interval_s):
            with self._lock:
                self._sessions = {
                    key: session for key, session in self._sessions.items() if not self._is_expired(session)
                }
                capturing = [session for session in self._sessions.values() if session.camera]
            try:
                cpu_time_s = (
                    self._executor.submit(partial(_capture_frames, capturing)).result() if capturing else 0
                )
            except CancelledError:  # the application is stopping
                return
            interval_s = cpu_time_s / config.capture_cpu_fraction
            interval_s = max(config.min_capture_interval_s, min(config.max_capture_interval_s, interval_s))


def _capture_frames(sessions: list[WebSession]) -> float:
    """Capture one frame for each session, and return the CPU time that it took, in seconds."""
    start_time = time.thread_time()
    for session in sessions:
        try:
            session.capture_frame()
        except Exception as error:  # one session's failure must not end the loop that serves all of them
            session.camera = None
            logger.error("Failed to enroll from the camera: %s", str(error) or type(error).__name__)
    return time.thread_time() - start_time
