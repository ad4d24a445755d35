"""Loading the recognizer, and replacing it when another bundle is installed."""

import logging
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from earedge.bundle.installation import get_installed_bundle
from earedge.bundle.reader import BUILTIN_BUNDLE
from earedge.config.schema import RunOptions
from earedge.errors import EarEdgeError
from earedge.monitoring.active_models import ActiveModels
from earedge.recognizer import Recognizer
from earedge.system.worker import Worker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BundleWatcherConfig:
    poll_interval_s: float = 1.0
    retry_interval_s: float = 60.0  # between attempts to load a bundle that failed, as for lack of memory
    join_timeout_s: float = 0.5  # for a load that is in progress at exit, which cannot be interrupted


DEFAULT_BUNDLE_WATCHER_CONFIG = BundleWatcherConfig()


def can_drive_lock(recognizer: Recognizer) -> bool:
    """Return False for a format 1 bundle, which has no embedding network and identifies many strangers."""
    return recognizer.pipeline.bundle.manifest.format_version > 1


def load_recognizer(options: RunOptions) -> Recognizer:
    """Return a recognizer for `options.bundle`, or else for the bundle that is installed now."""
    recognizer = Recognizer(
        options.bundle,
        options.gallery,
        options.backend,
        options.precision,
        options.threads,
        stranger_rate=options.stranger_rate,
        class_as_name=options.class_as_name,
    )
    if options.has_lock and not can_drive_lock(recognizer):
        raise EarEdgeError(
            f"{recognizer.pipeline.bundle.path} is a format 1 bundle, which identifies strangers, so it cannot "
            "drive --on-recognized, --relay or --panel. Use the built-in bundle, or export a new one"
        )
    return recognizer


def log_bundle(models: ActiveModels) -> None:
    logger.info("using bundle %s on %s", models.bundle_id, models.runtime_name)


class BundleWatcher(AbstractContextManager["BundleWatcher"]):
    """Loads each newly installed bundle and its templates on a thread, then assigns `models.recognizer`.

    If loading fails, the previous recognizer stays in use and `models.load_error` is set.
    """

    def __init__(
        self,
        options: RunOptions,
        models: ActiveModels,
        config: BundleWatcherConfig = DEFAULT_BUNDLE_WATCHER_CONFIG,
    ) -> None:
        self._options, self._models, self._config = options, models, config
        self._failed_path: Path | None = None
        self._retry_time = 0.0
        # Its priority stays normal, since the inference threads that a backend starts inherit it.
        self._worker = Worker("bundle-watcher", self._poll_installation).start()

    def __exit__(self, *_: object) -> None:
        self._worker.stop(self._config.join_timeout_s)

    def _poll_installation(self, worker: Worker) -> None:
        models = self._models
        while worker.sleep(self._config.poll_interval_s):
            try:
                self._update_recognizer()
            except Exception as error:  # a runtime may raise anything, and the thread must continue
                cause = str(error) if isinstance(error, EarEdgeError | OSError) else repr(error)
                if cause != models.load_error:
                    logger.error(
                        "Failed to load the installed bundle: %s. Bundle %s stays in use.",
                        cause,
                        models.bundle_id,
                    )
                models.load_error = cause

    def _update_recognizer(self) -> None:
        models, current = self._models, self._models.recognizer
        path = get_installed_bundle(current.gallery.path) or BUILTIN_BUNDLE
        if path != current.pipeline.bundle.path:
            if path == self._failed_path and time.monotonic() < self._retry_time:
                return
            self._failed_path, self._retry_time = path, time.monotonic() + self._config.retry_interval_s
            recognizer = load_recognizer(self._options)
            recognizer.pipeline.preload_networks()
            recognizer.check_gallery()
            if self._options.liveness:  # so that a failure keeps the old bundle
                _ = recognizer.pipeline.rotation_network
            models.recognizer, models.load_error = recognizer, None
            log_bundle(models)
            current.reloader.close()
        self._failed_path = models.load_error = None
