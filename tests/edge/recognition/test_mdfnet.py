import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.recognition.mdfnet import MDFNet, learn_filters


def compute_reference_mdfnet(image, filters, block, step):
    """Evaluate the paper's equations 4 to 13, one pixel at a time."""
    height, width = image.shape
    half = filters.shape[1] // 2
    padded = np.pad(image.astype(float), half)
    magnitude, direction, code = (np.zeros(image.shape) for _ in range(3))
    for y, x in np.ndindex(image.shape):
        patch = padded[y : y + 2 * half + 1, x : x + 2 * half + 1]
        code[y, x] = sum(2**bit * ((patch * kernel).sum() > 1e-3) for bit, kernel in enumerate(filters))
        vertical = patch[half + 1, half] - patch[half - 1, half]
        horizontal = patch[half, half + 1] - patch[half, half - 1]
        magnitude[y, x] = math.hypot(vertical, horizontal)
        direction[y, x] = 1 + math.floor(
            (math.atan(vertical / (horizontal + 1e-3)) + math.pi / 2) / (math.pi / 8)
        )
    histograms = []
    for top in range(0, height - block + 1, step):
        for left in range(0, width - block + 1, step):
            window = slice(top, top + block), slice(left, left + block)
            for values in (magnitude, direction):
                sums = np.array(
                    [values[window][code[window] == value].sum() for value in range(2 ** len(filters))]
                )
                histograms.append(sums**0.5 / np.linalg.norm(sums**0.5))
    return np.concatenate(histograms)


@pytest.mark.parametrize(
    ("size_hw", "filter_count", "filter_px", "block", "step"),
    [((24, 16), 4, 5, 8, 4), ((19, 26), 9, 7, 8, 8), ((18, 18), 3, 3, 12, 4)],
)
def test_mdfnet_matches_reference_implementation(size_hw, filter_count, filter_px, block, step):
    image = np.random.default_rng(filter_count).integers(0, 256, size_hw, np.uint8)
    filters = learn_filters([image], filter_count, filter_px)
    actual = MDFNet(filters, size_hw, (block, block), (step, step))(image)
    np.testing.assert_allclose(
        actual.ravel(), compute_reference_mdfnet(image, filters, block, step), atol=1e-5
    )


def test_learn_filters_returns_principal_components_of_zero_mean_patches():
    image = np.random.default_rng(0).integers(0, 9, (30, 30)).cumsum(axis=0).astype(np.uint8)
    patches = np.lib.stride_tricks.sliding_window_view(image, (5, 5)).reshape(-1, 25).astype(float)
    expected = np.linalg.svd(patches - patches.mean(axis=1, keepdims=True))[2][:3]
    cosines = (learn_filters([image], 3, 5).reshape(3, 25) * expected).sum(axis=1)
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-4)


@given(st.integers(0, 2**32 - 1))
def test_mdfnet_is_nearly_invariant_to_doubled_brightness(seed):
    image = np.random.default_rng(seed).integers(0, 128, (16, 16), np.uint8)
    mdfnet = MDFNet(learn_filters([image], 4, 5), (16, 16), (8, 8), (8, 8))
    assert (mdfnet(image) * mdfnet(2 * image)).sum(axis=-1).min() > 0.98


def test_mdfnet_returns_finite_histograms_for_constant_image():
    filters = learn_filters([np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)], 4, 5)
    assert np.isfinite(MDFNet(filters, (16, 16), (8, 8), (8, 8))(np.zeros((16, 16), np.uint8))).all()
