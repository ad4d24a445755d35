"""Rating a camera's placement from the latest ear in view. The rating persists, and says whether it is current."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from earedge.detection.frame_buffer import FrameBuffer
from earedge.media.frames import Frame
from earedge.results import Ear
from earedge.tracking.zone import FULL_FRAME, Zone

# By reason: the rating and the hint, which the web UI shows to a door's manager.
RATINGS = {
    "too_small": ("closer", "Ear too small: move the camera closer, or zoom in."),
    "blurred": ("out of focus", "Ear blurred: add light, check the focus, or ask people to pause."),
    "badly_aligned": ("at an angle", "Ear at an angle: aim at the side of the head, at ear height."),
    "covered": ("covered", "Ear covered: move hair, hat or earphones aside."),
    "cut_off": ("at the edge", "Ear at the edge of the picture: turn the camera towards it."),
    "overexposed": ("too bright", "Ear burnt out: shade it, or lower the exposure."),
    "below_minimum": ("closer", "Ear under the minimum size, so it does not count: move the camera closer."),
    "upside_down": ("upside down", "The picture looks upside down: turn it under Setup."),
    "sideways": ("on its side", "The picture seems to lie on its side: turn it under Setup."),
    "uninspected": ("checking", ""),
    "good": ("good", ""),
}
ROTATION_REASONS = {0: None, 90: "sideways", 180: "upside_down", 270: "sideways"}
NO_EAR_HINT = "No ear in view: the camera should see the side of the head."
OUTSIDE_ZONE_HINT = "An ear is in view outside the zone, where it does not count."
THUMBNAIL_SIZE_WH = (32, 18)


@dataclass(frozen=True)
class PlacementConfig:
    window_frame_count: int = 20  # the latest frames with an ear that are rated
    visit_gap_s: float = 2.0  # time without an ear after which a new visit starts
    min_good_ear_px: float = 60  # ear height below which the camera is too far away
    min_brightness: float = 35  # mean gray level, 0 to 255, below which a frame is dark
    edge_margin_px: float = 2  # distance from the frame's edge below which an ear is truncated
    min_rotation_score: float = 0.75  # of an inspection's best rotation, below which it is no evidence
    rotation_window_count: int = 3  # the latest inspections whose scores are summed
    inspection_lifetime_s: float = 10.0  # for which an inspection describes the current scene
    frame_lifetime_s: float = 300.0  # for which a frame awaits inspection; then its visit's rating is dropped


DEFAULT_PLACEMENT_CONFIG = PlacementConfig()


class Inspection(NamedTuple):
    """The ears in one whole frame, whatever the zone."""

    frame: FrameBuffer
    boxes_xyxy: Sequence[tuple[float, ...]]
    scores: dict[int, float]  # by clockwise rotation in degrees: the confidence of the best upright ear


class _Finding(NamedTuple):
    reason: str
    ear_px: int | None
    time: float


class PlacementMonitor:
    """Thread-safe. Times are on `time.monotonic`'s clock."""

    def __init__(self, zone: Zone = FULL_FRAME, config: PlacementConfig = DEFAULT_PLACEMENT_CONFIG) -> None:
        self.zone, self._config, self._lock = zone, config, threading.Lock()
        self.uninspected_frame: Frame | None = None  # of the last visit, until one of its frames is inspected
        self._recent_ears: deque[Ear] = deque(maxlen=config.window_frame_count)
        self._visit_start_time = self._last_ear_time = self._inspection_time = -math.inf
        self._rotation_scores: deque[dict[int, float]] = deque(maxlen=config.rotation_window_count)
        self._untracked: _Finding | None = None  # the latest ear that only an inspection found
        self._outside_zone_time = -math.inf

    def record_ears(self, ears: Sequence[Ear], now: float, frame: Frame | None = None) -> None:
        """Record the tallest ear of one frame. With `frame`, a new visit is not rated good before an inspection."""
        with self._lock:
            gap_s = now - self._last_ear_time
            if ears:
                if is_new_visit := gap_s > self._config.visit_gap_s:
                    self._recent_ears.clear()
                    self._rotation_scores.clear()
                    self._visit_start_time = now
                if is_new_visit or self.uninspected_frame:
                    self.uninspected_frame = frame
                self._recent_ears.append(max(ears, key=_get_height))
                self._last_ear_time, self._untracked = now, None
            elif self.uninspected_frame and gap_s > self._config.frame_lifetime_s:
                self.uninspected_frame = None
                self._recent_ears.clear()

    def record_inspection(self, inspection: Inspection, frame_time: float) -> None:
        with self._lock:
            if self._visit_start_time <= frame_time <= self._last_ear_time:
                self.uninspected_frame = None
                self._record_rotation(inspection)
            elif frame_time > self._last_ear_time + self._config.visit_gap_s:
                self._record_untracked_ears(inspection, frame_time)

    def as_json(self) -> dict[str, Any] | None:
        """Return the rating, or None before the first ear."""
        with self._lock:
            if not (finding := self._untracked or self._rate_visit()):
                return None
            age_s = time.monotonic() - finding.time
            is_in_view = (
                self._is_current(finding.time) if self._untracked else age_s <= self._config.visit_gap_s
            )
        rating, hint = RATINGS[finding.reason]
        ear = {"ear_px": finding.ear_px, "age": round(age_s), "in_view": is_in_view}
        return {"verdict": rating, "advice": hint} | ear

    def list_hints(self, frame: FrameBuffer, ears: Sequence[Ear]) -> list[str]:
        """Return the hints for the latest frame. An ear that an inspection found replaces NO_EAR_HINT."""
        replacement = NO_EAR_HINT
        if (untracked := self._untracked) and self._is_current(untracked.time):
            replacement = RATINGS[untracked.reason][1]
        elif self._is_current(self._outside_zone_time):
            replacement = OUTSIDE_ZONE_HINT
        hints = list_placement_hints(frame, ears, self._config)
        return [replacement if hint == NO_EAR_HINT else hint for hint in hints]

    def _is_current(self, finding_time: float) -> bool:
        is_latest = finding_time == self._inspection_time > self._last_ear_time
        return is_latest and time.monotonic() - finding_time < self._config.inspection_lifetime_s

    def _record_rotation(self, inspection: Inspection) -> bool:
        """Return whether `inspection` is evidence of a rotation, which may be 0."""
        if is_evidence := max(inspection.scores.values()) >= self._config.min_rotation_score:
            self._rotation_scores.append(inspection.scores)
        return is_evidence

    def _get_rotation_reason(self) -> str | None:
        degrees = max(ROTATION_REASONS, key=lambda one: sum(scores[one] for scores in self._rotation_scores))
        return ROTATION_REASONS[degrees]

    def _record_untracked_ears(self, inspection: Inspection, frame_time: float) -> None:
        self._inspection_time, region = frame_time, Zone(self.zone.corners_xy)
        boxes = [box for box in inspection.boxes_xyxy if region.contains_box(box, inspection.frame)]
        ear_px = max((box[3] - box[1] for box in boxes), default=None)
        rotation_reason = self._record_rotation(inspection) and self._get_rotation_reason()
        if rotation_reason:
            self._untracked = _Finding(rotation_reason, None, frame_time)
        elif ear_px is not None and ear_px < self.zone.min_ear_px:
            self._untracked = _Finding("below_minimum", int(ear_px), frame_time)
        elif inspection.boxes_xyxy and not boxes:
            self._outside_zone_time = frame_time

    def _rate_visit(self) -> _Finding | None:
        if not (ears := self._recent_ears):
            return None
        ear_px = round(median(map(_get_height, ears)))
        reasons = Counter(str(ear.reason) if ear.reason in RATINGS else "good" for ear in ears)
        ((reason, _),) = reasons.most_common(1)
        if ear_px < self._config.min_good_ear_px and reason in ("good", "blurred", "badly_aligned"):
            reason = "too_small"
        if ear_px < round(self.zone.min_ear_px):
            reason = "below_minimum"
        if reason == "good" and self.uninspected_frame:
            reason = "uninspected"
        return _Finding(self._get_rotation_reason() or reason, ear_px, self._last_ear_time)


def list_placement_hints(
    frame: FrameBuffer, ears: Sequence[Ear], config: PlacementConfig = DEFAULT_PLACEMENT_CONFIG
) -> list[str]:
    """Return the distinct hints for one frame."""
    height, width = frame.shape[:2]
    hints = [RATINGS[ear.reason][1] for ear in ears if ear.reason in RATINGS]
    if any(ear.reason == "no_gallery" for ear in ears):
        hints.append("Nobody is enrolled yet.")
    if any(ear.live is False for ear in ears):
        hints.append("Waiting for a small turn of the head.")
    boxes = (ear.box for ear in ears)
    if any(min(x0, y0, width - x1, height - y1) < config.edge_margin_px for x0, y0, x1, y1 in boxes):
        hints.append(RATINGS["cut_off"][1])
    if frame.resize_gray(THUMBNAIL_SIZE_WH).mean() < config.min_brightness:
        hints.append("The picture is dark: add light.")
    if not ears:
        hints.append(NO_EAR_HINT)
    return list(dict.fromkeys(hints))


def _get_height(ear: Ear) -> float:
    return ear.box[3] - ear.box[1]
