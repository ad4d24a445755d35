"""Per-stage timing of one image, measured inside the `recognize` call."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from earedge.media.images import read_frame_buffer
from earedge.recognition.matching import Matcher
from earedge.recognizer import Recognizer

STAGES = ("decode", "detect", "align", "describe", "match")


class _TimingProxy:
    """Forwards calls to `stage`, and adds their duration to `durations_s[name]`."""

    def __init__(self, stage: Any, name: str, durations_s: dict[str, float]) -> None:
        self._stage, self._name, self._durations_s = stage, name, durations_s

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._time_call(self._stage, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._stage, name)
        return partial(self._time_call, value) if callable(value) else value

    def _time_call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments, **options)
        self._durations_s[self._name] += time.perf_counter() - start
        return result


class ProfiledRecognizer(Recognizer):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._durations_s = dict.fromkeys(STAGES, 0.0)
        localizer = self.pipeline.localizer
        localizer.detector = self._wrap_stage(localizer.detector, "detect")
        localizer.aligner = self._wrap_stage(localizer.aligner, "align")
        self.pipeline.extractor = self._wrap_stage(self.pipeline.extractor, "describe")

    @property
    def matcher(self) -> Matcher:
        proxy: Matcher = self._wrap_stage(super().matcher, "match")
        return proxy

    def time_image(self, path: Path) -> tuple[list[float], int]:
        """Return the durations in seconds (the total, then each of `STAGES`), and the number of ears."""
        self._durations_s.update(dict.fromkeys(STAGES, 0.0))
        start = time.perf_counter()
        ears = self.recognize(self._wrap_stage(read_frame_buffer, "decode")(path))
        return [time.perf_counter() - start, *self._durations_s.values()], len(ears)

    def _wrap_stage(self, stage: Any, name: str) -> Any:
        return _TimingProxy(stage, name, self._durations_s)
