"""Accuracy checks for peer.py: detection and identification on tracks, and recall on small ears."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import tee

import numpy as np

from benchmarks.scenes import (
    VISIT_FRAME_COUNT,
    LabeledProbe,
    Scene,
    generate_small_ear_scenes,
    generate_visits,
)
from earedge import Recognizer
from earedge.arrays import Floats
from earedge.datasets.yolo import DetectionSample
from earedge.detection.boxes import compute_pairwise_iou
from earedge.detection.detector import Detector
from earedge.evaluation.bench.frames import add_sensor_noise
from earedge.evaluation.pages.document import Section, Table
from earedge.results import Ear

MIN_IOU = 0.5


@dataclass(frozen=True)
class FrameOutcomes:
    """Boolean arrays of visits × frames."""

    detected: Floats
    identified: Floats
    misidentified: Floats


def build_tracking_section(recognizer: Recognizer, probes: Sequence[LabeledProbe]) -> Section:
    tracked, per_frame = evaluate_tracked_and_per_frame(recognizer, generate_visits(probes, 1))
    delays = compute_acquisition_delays(tracked, per_frame)
    both = (tracked, per_frame)
    rows = [
        _format_row("Frames with the ear detected, %", [100 * outcomes.detected.mean() for outcomes in both]),
        _format_row(
            "Frames identified correctly, %", [100 * outcomes.identified.mean() for outcomes in both]
        ),
        _format_row("Frames misidentified, %", [100 * outcomes.misidentified.mean() for outcomes in both]),
        _format_row(
            "Visits identified correctly in some frame, %",
            [100 * outcomes.identified.any(axis=1).mean() for outcomes in both],
        ),
        ["Frames to acquire a new ear, mean", f"{delays.mean():.1f}", ""],
        ["Frames to acquire a new ear, worst", f"{delays.max()}", ""],
    ]
    text = f"{len(probes)} visits of {VISIT_FRAME_COUNT} frames."
    return Section("Tracking", text, Table(["Figure", "Tracked", "Per frame"], rows))


def build_small_ear_section(detector: Detector, datasets: dict[str, list[DetectionSample]]) -> Section:
    rows = []
    for name, samples in datasets.items():
        recall, ear_count = compute_recall(detector, generate_small_ear_scenes(samples, copies=3))
        rows.append(_format_row(f"{name}: {ear_count} placements", [recall]))
    table = Table(["Images", "Recall"], rows)
    return Section("Small ears", "Recall in percent on ears 30 to 50 px tall in a 720p frame.", table)


def _format_row(name: str, values: Sequence[float]) -> list[str]:
    return [name, *(f"{value:.1f}" for value in values)]


def evaluate_tracked_and_per_frame(
    recognizer: Recognizer, scenes: Iterable[Scene]
) -> tuple[FrameOutcomes, FrameOutcomes]:
    """Return the outcomes with and without tracking. One tracker runs on all visits, across the cuts."""
    tracker = recognizer.tracker(liveness=True)
    results = np.array(
        [
            [_evaluate_frame(process(scene.frame_bgr), scene) for process in (tracker, recognizer.recognize)]
            for scene in _add_noise(scenes)
        ]
    ).reshape(-1, VISIT_FRAME_COUNT, 2, 3)
    tracked, per_frame = (FrameOutcomes(*outcomes) for outcomes in results.transpose(2, 3, 0, 1))
    return tracked, per_frame


def compute_acquisition_delays(tracked: FrameOutcomes, per_frame: FrameOutcomes) -> Floats:
    """Return, per visit, the frames between the first per-frame detection and the first tracked one."""

    def find_first_frame(detected: Floats) -> Floats:
        return np.where(detected.any(axis=1), detected.argmax(axis=1), VISIT_FRAME_COUNT)

    return (find_first_frame(tracked.detected) - find_first_frame(per_frame.detected))[
        per_frame.detected.any(axis=1)
    ].clip(0)


def compute_recall(detector: Detector, scenes: Iterable[Scene]) -> tuple[float, int]:
    """Return the recall in percent at the detector's confidence threshold, and the number of ears."""
    hits = [
        _match_box(detector(scene.frame_bgr).boxes_xyxy, scene) is not None for scene in _add_noise(scenes)
    ]
    return 100 * float(np.mean(hits)), len(hits)


def _add_noise(scenes: Iterable[Scene]) -> Iterator[Scene]:
    scenes, copies = tee(scenes)
    for scene, frame in zip(scenes, add_sensor_noise(copy.frame_bgr for copy in copies), strict=True):
        yield replace(scene, frame_bgr=frame)


def _match_box(boxes_xyxy: Floats, scene: Scene) -> int | None:
    overlaps = compute_pairwise_iou(boxes_xyxy.reshape(-1, 4), scene.boxes_xyxy)[:, 0]
    return int(overlaps.argmax()) if (overlaps >= MIN_IOU).any() else None


def _evaluate_frame(ears: list[Ear], scene: Scene) -> tuple[bool, bool, bool]:
    index = _match_box(np.array([ear.box for ear in ears]), scene)
    identified = index is not None and ears[index].name == scene.names[0]
    return index is not None, identified, any(ear.name not in (None, scene.names[0]) for ear in ears)
