"""Anchor shapes fitted to the augmented training boxes."""

import numpy as np

from earedge.arrays import Floats


def fit_anchors(sizes_wh: Floats, count: int) -> Floats:
    """Return `count` anchors, smallest first. k-means runs on log sizes, since the loss matches by ratio."""
    log_sizes = np.log(sizes_wh)
    # Evenly spaced scales instead of quantiles, because the few large boxes need anchors too.
    smallest, largest = np.percentile(log_sizes.mean(axis=1), [2, 99.5])
    scales = np.linspace(smallest, largest, count)
    centers = scales[:, None] + (log_sizes - log_sizes.mean(axis=1, keepdims=True)).mean(axis=0)
    for _ in range(10):
        nearest = np.linalg.norm(log_sizes[:, None] - centers, axis=2).argmin(axis=1)
        for index in np.unique(nearest):
            centers[index] = log_sizes[nearest == index].mean(axis=0)
    anchors: Floats = np.exp(centers[centers.sum(axis=1).argsort()])
    return anchors
