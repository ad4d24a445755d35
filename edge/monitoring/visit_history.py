"""The latest visits, from the event store. The crop of an unidentified ear is in memory for a few minutes."""

import threading
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from earedge.arrays import Image
from earedge.detection.affine import build_affine
from earedge.events.gallery_index import GalleryIndex
from earedge.events.recorder import EventRecorder
from earedge.events.types import Event
from earedge.media.frames import Frame
from earedge.monitoring.visits import UNIDENTIFIED_EVENT_TYPES, Visit, iterate_visits
from earedge.results import Ear

MAX_SCANNED_EVENT_COUNT, MAX_CROP_COUNT, MAX_LISTED_VISIT_COUNT = 20_000, 200, 200
MAX_CAMERA_EVENT_COUNT = 100  # in memory, from which a camera's last visit is derived
MAX_EARLIER_EVENT_COUNT = 500  # read from the store at the start, for the same purpose


@dataclass(frozen=True)
class HistoryConfig:
    crop_lifetime_s: float = 300.0  # of a visit's crop
    track_crop_lifetime_s: float = 6.0  # of a track's latest crop; it must outlast the end of the visit
    crop_interval_s: float = 0.3  # minimum time between two crops of one track
    crop_size_px: int = 112
    crop_ear_fraction: float = 0.7  # of the crop's side that the ear fills


DEFAULT_HISTORY_CONFIG = HistoryConfig()


@dataclass(frozen=True)
class _Crop:
    image_bgr: Image
    capture_time: float


class VisitHistory:
    """Thread-safe, except for `record_frame` and `expire_crops`, which are the video thread's.

    It returns each person's events under their current name, and none of an erased person. Listing may block.
    """

    def __init__(
        self,
        recorder: EventRecorder,
        index: GalleryIndex,
        *,
        keeps_crops: bool,
        config: HistoryConfig = DEFAULT_HISTORY_CONFIG,
    ) -> None:
        self.recorder, self._index = recorder, index
        self._keeps_crops, self._config, self._lock = keeps_crops, config, threading.Lock()
        self._track_crops: dict[tuple[str, int | None], _Crop] = {}  # by camera name and track id
        self._visit_crops: OrderedDict[str, _Crop] = OrderedDict()  # by event id
        self._camera_events: dict[str, deque[Event]] = defaultdict(
            lambda: deque(maxlen=MAX_CAMERA_EVENT_COUNT)
        )
        for event in reversed([*islice(recorder.iterate_latest_events(), MAX_EARLIER_EVENT_COUNT)]):
            self.record_event(event)

    def record_frame(self, camera_name: str, frame: Frame, ears: Sequence[Ear]) -> None:
        """Cache a crop of each unidentified ear. Call before the frame's events."""
        for ear in ears if self._keeps_crops else ():
            crop = self._track_crops.get((camera_name, ear.track))
            if ear.name is None and not (
                crop and frame.time - crop.capture_time < self._config.crop_interval_s
            ):
                self._track_crops[camera_name, ear.track] = _Crop(self._crop_ear(frame, ear), frame.time)

    def record_event(self, event: Event) -> None:
        with self._lock:
            crop = self._track_crops.get((event.camera, event.track))
            if crop and event.type in UNIDENTIFIED_EVENT_TYPES:
                self._visit_crops[event.id] = crop
            if event.type not in ("left", "camera_down"):
                self._camera_events[event.camera].append(event)

    def expire_crops(self) -> None:
        now, config = time.monotonic(), self._config
        self._track_crops = {
            key: crop
            for key, crop in self._track_crops.items()
            if now - crop.capture_time < config.track_crop_lifetime_s
        }
        with self._lock:
            crops = self._visit_crops
            while crops and (
                len(crops) > MAX_CROP_COUNT
                or now - next(iter(crops.values())).capture_time > config.crop_lifetime_s
            ):
                crops.popitem(last=False)

    def list_events(self, limit: int, after: str | None = None) -> list[Event]:
        """Return up to `limit` events, oldest first: those after the one with the id `after`, or the latest."""
        while after and (events := self.recorder.list_events_after(after, limit)) is not None:
            if (visible_events := [*self._resolve_people(events)]) or not events:
                return visible_events
            after = events[-1].id  # an erasure is in progress, and an empty page would mean the end
        return [*islice(self._resolve_people(self.recorder.iterate_latest_events(limit)), limit)][::-1]

    def list_unstored_events(self) -> list[Event]:
        """Return the events that are only in memory, because the store is off, failing or behind."""
        return [*self._resolve_people(self.recorder.list_memory_events())]

    def get_crop(self, event_id: str) -> Image | None:
        with self._lock:
            return crop.image_bgr if (crop := self._visit_crops.get(event_id)) else None

    def get_last_visit(self, camera_name: str) -> dict[str, Any] | None:
        """Return the latest visit at one of this run's cameras, which may be from an earlier run."""
        with self._lock:
            events = [*reversed(self._camera_events[camera_name])]
        return next(map(self._serialize_visit, iterate_visits(self._resolve_people(events))), None)

    def list_visits(self, *, by_time: bool = False) -> list[dict[str, Any]]:
        """Return the latest visits, newest first. Raises StoreError only with `by_time`.

        The order of storage survives a clock that jumps. `by_time` is for a store that gets doors' events late.
        """
        store = self.recorder.store
        events = (
            store.iterate_events_by_time_descending()
            if store and by_time
            else self.recorder.iterate_latest_events()
        )
        visits = iterate_visits(self._resolve_people(islice(events, MAX_SCANNED_EVENT_COUNT)))
        return [*map(self._serialize_visit, islice(visits, MAX_LISTED_VISIT_COUNT))]

    def _serialize_visit(self, visit: Visit) -> dict[str, Any]:
        return visit.as_json() | {"has_crop": self.get_crop(visit.start.id) is not None}

    def _resolve_people(self, events: Iterable[Event]) -> Iterator[Event]:
        view = self._index.load_view()
        return (view.apply_current_name(event) for event in events if not view.is_erased(event))

    def _crop_ear(self, frame: Frame, ear: Ear) -> Image:
        size_px = self._config.crop_size_px
        top_left, bottom_right = np.array(ear.box).reshape(2, 2)
        scale = size_px * self._config.crop_ear_fraction / max(1, (bottom_right - top_left).max())
        matrix = build_affine(scale * np.eye(2), (top_left + bottom_right) / 2, size_px / 2)
        return frame.buffer.warp(matrix, (size_px, size_px))
