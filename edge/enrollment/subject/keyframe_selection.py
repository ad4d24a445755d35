"""Selecting a few high-quality samples that cover each ear's yaw range, from the frames of a video."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from earedge.arrays import Floats
from earedge.enrollment.config import KeyframeConfig
from earedge.enrollment.samples import CapturedSample, compute_sample_coverage
from earedge.recognition.coverage import MIN_SAMPLE_COUNT, SIDES, Angle, classify_pose
from earedge.results import Side


@dataclass(frozen=True, eq=False)
class Keyframe:
    sample: CapturedSample
    quality: float  # higher is better

    @property
    def direction(self) -> Floats:
        return self.sample.template.direction

    @cached_property
    def pose_bin(self) -> tuple[Side | None, Angle | None]:
        """Keyframes compete only within a bin. Without a pose, each ear is one bin."""
        return self.sample.side, classify_pose(self.sample.template.pose)


def insert_keyframe(
    keyframes: list[Keyframe], candidate: Keyframe, duplicate_similarity: float, config: KeyframeConfig
) -> list[Keyframe]:
    """Return `keyframes` with `candidate` in place of its near-duplicates, unless one of them is as good."""
    same_bin = [keyframe for keyframe in keyframes if keyframe.pose_bin == candidate.pose_bin]
    duplicates = [item for item in same_bin if item.direction @ candidate.direction >= duplicate_similarity]
    if any(duplicate.quality >= candidate.quality for duplicate in duplicates):
        return keyframes
    same_bin.append(candidate)
    min_quality = config.min_quality_fraction * max(item.quality for item in same_bin)
    removed = {*duplicates, *(item for item in same_bin if item.quality < min_quality)}
    pool = [item for item in (*keyframes, candidate) if item not in removed]
    if len(pool) > config.max_keyframes:  # drop the worse of the most similar pair in the fullest bin
        ((fullest_bin, _),) = Counter(item.pose_bin for item in pool).most_common(1)
        members = [item for item in pool if item.pose_bin == fullest_bin]
        directions = np.stack([item.direction for item in members])
        pair = np.unravel_index(np.triu(directions @ directions.T + 1, 1).argmax(), (len(members),) * 2)
        pool.remove(min((members[index] for index in pair), key=lambda item: item.quality))
    return pool


def covers_both_ears(samples: Sequence[CapturedSample]) -> bool:
    """Return whether each ear has a sample at every angle or, without a pose, as many samples."""
    if missing_angles := compute_sample_coverage(samples).missing_angles:
        return not any(missing_angles.values())
    counts = Counter(sample.side for sample in samples)
    return all(counts[side] >= MIN_SAMPLE_COUNT for side in SIDES)
