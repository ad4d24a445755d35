"""Score IIT Delhi's crops, which show only the posterior half of an ear and cannot be aligned."""

import cv2
import numpy as np

from earedge.arrays import Floats, Image, Ints, l2_normalize
from earedge.backends.base import Backend
from earedge.detection.affine import build_affine, warp_image
from earedge.evaluation.identity.paper import PaperConfig, PaperMethod
from earedge.evaluation.identity.trials import Scorer, Scores
from earedge.recognition.embedding_network import run_embedding_network
from earedge.recognition.svm import fit_svm

MDFNET_CONFIG = PaperConfig(block_px=30, step_px=10, height_scale=0.5)
NETWORK_WEIGHT = 0.4
CROP_WH, HELIX_XY = (64, 96), np.array([57, 47.5])
# Candidate placements of the half ear in a normalized crop: width, height and vertical offset in pixels.
PLACEMENTS = (
    *((30, 86, offset_y) for offset_y in (-10, -5, 0, 5, 10)),
    *((width, 86, 0) for width in (25, 36, 42)),
    *((30, 76, 0), (30, 96, 0), (36, 96, 5), (36, 96, -5)),
)


def build_prealigned_scorer(network: Backend | None, method: PaperMethod, crops_gray: list[Image]) -> Scorer:
    """Return a scorer that fuses MDFNet with the embedding network's best score over `PLACEMENTS`."""
    if network is None:
        return lambda *rows: method.score(MDFNET_CONFIG, *rows)
    embeddings = np.array(
        [[_compute_embedding(network, crop, *placement) for crop in crops_gray] for placement in PLACEMENTS]
    )

    def score(gallery: Ints, labels: Ints, probes: Ints) -> Scores:
        enrolled = embeddings[:, gallery].reshape(-1, embeddings.shape[2])
        center = enrolled.mean(axis=0)
        normals = l2_normalize(
            fit_svm(l2_normalize(enrolled - center), np.tile(labels, len(PLACEMENTS)), len(PLACEMENTS))
        )
        network_scores = (l2_normalize(embeddings[:, probes] - center) @ normals.T).max(axis=0)
        mdfnet_scores = method.score(MDFNET_CONFIG, gallery, labels, probes).ranking
        scores = NETWORK_WEIGHT * _standardize_scores(network_scores) + (
            1 - NETWORK_WEIGHT
        ) * _standardize_scores(mdfnet_scores)
        return Scores(scores, scores)

    return score


def _compute_embedding(network: Backend, crop_gray: Image, width: int, height: int, offset_y: int) -> Floats:
    rows, columns = crop_gray.shape
    helix_xy = np.array([columns - 1, rows / 2])
    matrix = build_affine(
        np.diag([width / columns, height / rows]), helix_xy, HELIX_XY + np.array([0, offset_y])
    )
    return run_embedding_network(
        network, warp_image(cv2.GaussianBlur(crop_gray, (0, 0), 0.5), matrix, CROP_WH)
    ).embedding


def _standardize_scores(scores: Floats) -> Floats:
    """Z-normalize each probe's scores over the enrolled people."""
    scaled: Floats = (scores - scores.mean(axis=1, keepdims=True)) / (
        scores.std(axis=1, keepdims=True) + 1e-9
    )
    return scaled
