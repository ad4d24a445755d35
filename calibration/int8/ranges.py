"""Activation ranges: combining them over images, and storing them beside their weights."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from earedge.calibration.int8.graph import Ranges
from earedge.system.files import write_atomically

QUANTILE = 0.95  # of the per-image extremes, so that one outlier does not coarsen the scale


def combine_ranges(per_image: Iterable[Ranges]) -> Ranges:
    """Return the QUANTILE of each channel's per-image extremes, and its mean."""
    images = list(per_image)
    combined = {}
    for name in images[0]:
        lows, highs, means = np.stack([image[name] for image in images], axis=1)
        combined[name] = np.stack(
            [np.quantile(lows, 1 - QUANTILE, 0), np.quantile(highs, QUANTILE, 0), means.mean(0)]
        )
    return combined


def compute_range_union(ranges: Ranges, other: Ranges) -> Ranges:
    """Return ranges that cover both arguments, with the means of `ranges`."""
    return {
        name: np.stack([np.minimum(lows, other[name][0]), np.maximum(highs, other[name][1]), means])
        for name, (lows, highs, means) in ranges.items()
    }


def save_ranges(path: Path, ranges: Ranges, weights_sha256: str) -> None:
    """Store all tensors' channels as one array, since an entry for each costs a quarter more in headers."""
    content = io.BytesIO()
    np.savez_compressed(
        content,
        weights_sha256=weights_sha256,
        names=np.array([*ranges], np.bytes_),
        channel_counts=np.array([values.shape[1] for values in ranges.values()], np.int32),
        values=np.hstack([*ranges.values()]).astype(np.float16),
    )
    write_atomically(path, content.getvalue())


def find_ranges(directory: Path, weights_sha256: str) -> Ranges | None:
    """Return the ranges in `directory` that were saved for the weights with this hash, or None."""
    for path in sorted(directory.glob("*.ranges.npz")):
        with np.load(path) as saved:
            if saved["weights_sha256"] == weights_sha256:
                parts = np.hsplit(saved["values"].astype(np.float32), saved["channel_counts"].cumsum()[:-1])
                return {name.decode(): part for name, part in zip(saved["names"], parts, strict=True)}
    return None
