"""MDFNet: block histograms of gradients, binned by hashed filter responses.

Equation numbers are the paper's. No constant here is tunable: they define the stored templates.
"""

from collections.abc import Iterable

import numpy as np

from earedge.arrays import Floats, Image, Ints

DIRECTION_LEVELS = 8


def extract_patch_rows(image: Image, size: int) -> Floats:
    """Return the im2col array, size² × H × (W + size − 1): row k holds pixel k of every zero-padded patch.

    Columns past the image's width are unused. Keeping them makes each row a contiguous copy of the padded image.
    """
    height, width = image.shape
    pitch, half = width + size - 1, size // 2
    padded = np.zeros((height + size, pitch), np.float32)
    padded[half : half + height, half : half + width] = image
    item_size = padded.itemsize
    rows = np.ndarray(
        (size, size, height * pitch),
        np.float32,
        padded.data,
        strides=(pitch * item_size, item_size, item_size),
    )
    return rows.reshape(size * size, height, pitch)


def learn_filters(images: Iterable[Image], count: int, size: int) -> Floats:
    """Return the leading principal components of zero-mean patches (eq. 1–3), count × size × size."""
    scatter, half = np.zeros((size * size, size * size)), size // 2
    for image in images:
        patches = extract_patch_rows(image, size)[:, half:-half, half : image.shape[1] - half].reshape(
            size * size, -1
        )
        patches = patches - patches.mean(axis=0)
        scatter += patches @ patches.T
    components = np.linalg.eigh(scatter)[1][:, ::-1][:, :count].T
    # An eigenvector's sign is arbitrary; fix it, so that every machine learns the same filters.
    signs = np.sign(components @ np.random.default_rng(0).normal(size=size * size))
    filters: Floats = (components * signs[:, None]).reshape(count, size, size).astype(np.float32)
    return filters


def compute_filter_responses(image: Image, filters: Floats) -> Floats:
    """Return the correlation of each filter with the zero-padded image, from one matrix product (eq. 4)."""
    rows = extract_patch_rows(image, filters.shape[1])
    responses = filters.reshape(len(filters), -1) @ rows.reshape(len(rows), -1)
    return responses.reshape(len(filters), *rows.shape[1:])[..., : image.shape[1]]


def compute_hash_codes(responses: Floats) -> Ints:
    """Return each pixel's code: one bit per filter, set where its response is positive (eq. 9)."""
    bits = (1 << np.arange(len(responses))).astype(np.min_scalar_type(2 ** len(responses) - 1))
    # Filters sum to zero, so on a flat patch only rounding would decide the sign.
    codes: Ints = ((responses > 1e-3) * bits[:, None, None]).sum(axis=0, dtype=bits.dtype)
    return codes


def power_normalize(histograms: Floats, beta: float = 0.5) -> Floats:
    """Raise the bins to the power `beta`, then L2-normalize each histogram along the last axis (eq. 13)."""
    normalized: Floats = histograms**beta
    normalized *= 1 / np.sqrt(np.einsum("...i,...i->...", normalized, normalized) + 1e-12)[..., None]
    return normalized


class BlockHistograms:
    """Sums weights by code in blocks that step by one cell. A block's size is a whole number of cells."""

    def __init__(
        self, size_hw: tuple[int, int], block_hw: tuple[int, int], cell_hw: tuple[int, int], bin_count: int
    ) -> None:
        self._grid = size_hw[0] // cell_hw[0], size_hw[1] // cell_hw[1]
        self._span = block_hw[0] // cell_hw[0], block_hw[1] // cell_hw[1]
        self._bin_count = bin_count
        rows, columns = (np.arange(cells * px) // px for cells, px in zip(self._grid, cell_hw, strict=True))
        self._cell_indices = rows[:, None] * self._grid[1] + columns

    def __call__(self, codes: Ints, weights: Floats) -> Floats:
        """Return the histograms, block rows × block columns × K × bins, of `codes` H×W and `weights` K×H×W."""
        channel_count, (height, width) = len(weights), self._cell_indices.shape
        indices = self._cell_indices * (channel_count * self._bin_count) + codes[:height, :width]
        indices = indices + (np.arange(channel_count) * self._bin_count)[:, None, None]
        size = self._grid[0] * self._grid[1] * channel_count * self._bin_count
        sums = np.bincount(indices.ravel(), weights[:, :height, :width].ravel(), size)
        blocks = sums.astype(np.float32).reshape(*self._grid, channel_count, self._bin_count)
        for span in self._span:  # down, then across
            count = len(blocks) - span + 1
            blocks = sum(
                (blocks[start : start + count] for start in range(1, span)), blocks[:count]
            ).swapaxes(0, 1)
        return blocks


class MDFNet:
    def __init__(
        self, filters: Floats, size_hw: tuple[int, int], block_hw: tuple[int, int], cell_hw: tuple[int, int]
    ) -> None:
        center = filters.shape[1] // 2
        masks = np.zeros((2, *filters.shape[1:]), np.float32)  # eq. 5–6, as two more filters
        masks[0, center - 1 : center + 2, center] = masks[1, center, center - 1 : center + 2] = -1, 0, 1
        self._filter_bank = np.concatenate([filters, masks])
        self._histograms = BlockHistograms(size_hw, block_hw, cell_hw, 2 ** len(filters))

    def __call__(self, crop_gray: Image) -> Floats:
        """Return unit-length histograms, block rows × block columns × (magnitude, direction) × 2^filters."""
        responses = compute_filter_responses(crop_gray, self._filter_bank)
        vertical, horizontal = responses[-2:]
        magnitude = np.sqrt(vertical * vertical + horizontal * horizontal)
        # Gradients are integers. The epsilon avoids 0/0, and keeps diagonals off a quantization boundary.
        angle = np.arctan(vertical / (horizontal + 1e-3))
        direction = np.floor(angle * (DIRECTION_LEVELS / np.pi)) + (DIRECTION_LEVELS // 2 + 1)
        return power_normalize(
            self._histograms(compute_hash_codes(responses[:-2]), np.stack([magnitude, direction]))
        )
