"""The MDFNet paper's method, without earedge's projection, with its variants and its two baselines."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np

from earedge.arrays import Floats, Image, Ints, l2_normalize
from earedge.evaluation.identity.trials import Scores
from earedge.recognition.mdfnet import (
    BlockHistograms,
    MDFNet,
    compute_filter_responses,
    compute_hash_codes,
    learn_filters,
    power_normalize,
)
from earedge.recognition.svm import fit_svm

EAR_PX = 128
RIDGE = 0.1
FUSIONS: dict[str, Callable[[Floats, Floats], Floats]] = {"sum": np.add, "min": np.minimum, "max": np.maximum}

Alignment = Literal["pca", "affine", "mirror", "none"]


@dataclass(frozen=True)
class PaperConfig:
    """The defaults are the paper's. It gives no block size; its occlusion test implies at least six rows."""

    network: Literal["mdfnet", "pcanet", "dctnet"] = "mdfnet"
    alignment: Alignment = "pca"
    filter_count: int = 9
    filter_px: int = 9
    block_px: int = 16
    step_px: int | None = None  # None: blocks do not overlap
    fusion: Literal["features", "sum", "min", "max"] = "features"
    height_scale: float = 1.0  # vertical scale applied to the crop first
    occluded_rows: int = 0  # of blocks, from the bottom


EXPERIMENTS: dict[str, PaperConfig] = {
    "The paper's settings: 9 filters of 9×9, 16-px blocks": PaperConfig(),
    "Fusion of scores by sum": PaperConfig(fusion="sum"),
    "Fusion of scores by min": PaperConfig(fusion="min"),
    "Fusion of scores by max": PaperConfig(fusion="max"),
    **{f"Bottom {rows * 16} px hidden": PaperConfig(occluded_rows=rows) for rows in range(1, 6)},
    "5 filters of 5×5, 16-px blocks": PaperConfig(filter_count=5, filter_px=5),
    "7 filters of 7×7, 16-px blocks": PaperConfig(filter_count=7, filter_px=7),
    "9 filters of 7×7, 32-px blocks": PaperConfig(filter_px=7, block_px=32),
    "9 filters of 9×9, 32-px blocks": PaperConfig(block_px=32),
    "7 filters of 9×9, 100-px blocks": PaperConfig(filter_count=7, block_px=100),
    "No alignment": PaperConfig(alignment="none"),
    "Mirrored to one side only": PaperConfig(alignment="mirror"),
    "Affine fit to the mean shape": PaperConfig(alignment="affine"),
    "PCANet": PaperConfig(network="pcanet"),
    "DCTNet": PaperConfig(network="dctnet"),
}


class PaperMethod:
    """Learns its filters from each gallery, as the paper does. Caches the latest histograms."""

    def __init__(self, get_crops: Callable[[Alignment], list[Image]]) -> None:
        self._get_crops = get_crops
        self._cache_key: tuple[PaperConfig, list[int]] | None = None
        self._histograms: Floats = np.zeros(0)
        self.ms_per_image = 0.0

    def score(self, config: PaperConfig, gallery: Ints, labels: Ints, probes: Ints) -> Scores:
        """Score the crops at the indices `probes` against those at `gallery`, whose classes are `labels`."""
        histograms = self._extract_histograms(replace(config, fusion="features", occluded_rows=0), gallery)
        histograms = histograms[:, : max(1, histograms.shape[1] - config.occluded_rows)]

        def compute_svm_scores(features: Floats) -> Floats:
            enrolled, queries = (
                features[gallery].reshape(len(gallery), -1),
                features[probes].reshape(len(probes), -1),
            )
            center = enrolled.mean(axis=0)
            return (
                l2_normalize(queries - center)
                @ l2_normalize(fit_svm(l2_normalize(enrolled - center), labels, RIDGE)).T
            )

        if config.fusion == "features":
            scores = compute_svm_scores(histograms)
        else:
            scores = FUSIONS[config.fusion](
                compute_svm_scores(histograms[..., 0, :]), compute_svm_scores(histograms[..., 1, :])
            )
        return Scores(scores, scores)

    def _extract_histograms(self, config: PaperConfig, gallery: Ints) -> Floats:
        if self._cache_key != (config, gallery.tolist()):
            crops = self._get_crops(config.alignment)
            crops = [
                cv2.resize(crop, None, fx=1, fy=config.height_scale, interpolation=cv2.INTER_AREA)
                for crop in crops
            ]
            extract = _build_extractor(
                config, [crops[row] for row in gallery[:: max(1, len(gallery) // 100)]]
            )
            start = time.perf_counter()
            self._histograms = np.stack([extract(crop) for crop in crops])
            self.ms_per_image = 1000 * (time.perf_counter() - start) / len(crops)
            self._cache_key = config, gallery.tolist()
        return self._histograms


def _build_extractor(config: PaperConfig, training_crops: list[Image]) -> Callable[[Image], Floats]:
    """Return the histogram extractor. The baselines have one stage and MDFNet's parameters."""
    height, width = training_crops[0].shape
    block_hw = min(config.block_px, height), min(config.block_px, width)
    layout = (height, width), block_hw, (config.step_px, config.step_px) if config.step_px else block_hw
    if config.network == "dctnet":
        filters = build_dct_filters(config.filter_count, config.filter_px)
    else:
        filters = learn_filters(training_crops, config.filter_count, config.filter_px)
    if config.network == "mdfnet":
        return MDFNet(filters, *layout)
    histograms, ones = (
        BlockHistograms(*layout, 2**config.filter_count),
        np.ones((1, height, width), np.float32),
    )

    def count_codes(crop: Image) -> Floats:
        counts = histograms(compute_hash_codes(compute_filter_responses(crop, filters)), ones)
        return power_normalize(compute_tied_ranks(counts)) if config.network == "dctnet" else counts

    return count_codes


def build_dct_filters(count: int, size: int) -> Floats:
    """Return the `count` lowest 2-D cosine bases after the constant one, horizontal frequencies first."""
    bases = l2_normalize(np.cos(np.pi * np.arange(size)[:, None] * (np.arange(size) + 0.5) / size))
    order = sorted(((v, u) for v in range(size) for u in range(size)), key=lambda vu: (sum(vu), vu[0]))
    return np.stack([np.outer(bases[v], bases[u]) for v, u in order[1 : count + 1]]).astype(np.float32)


def compute_tied_ranks(counts: Floats) -> Floats:
    """Return each nonzero bin's rank within its histogram. Ties get their mean rank; zeros stay 0."""
    rows = counts.reshape(-1, counts.shape[-1]).astype(np.int64)
    levels = int(rows.max()) + 1
    bin_indices = rows + levels * np.arange(len(rows))[:, None]
    ties = np.bincount(bin_indices[rows > 0], minlength=levels * len(rows)).reshape(-1, levels)
    ranks = (ties.cumsum(axis=1) - (ties - 1) / 2).ravel()[bin_indices] * (rows > 0)
    return np.asarray(ranks, np.float32).reshape(counts.shape)
