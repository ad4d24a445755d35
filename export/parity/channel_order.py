"""The check that an exported network takes RGB input, and not BGR."""

import numpy as np

from earedge.arrays import Floats, Image
from earedge.backends.base import Backend
from earedge.bundle.test_vectors import LOGIT_LIMIT
from earedge.export.parity.metrics import (
    ParityConfig,
)


class ChannelOrderCheck:
    """Detects swapped red and blue, which the other metrics miss in networks trained on grayscale too."""

    def __init__(self, reference: Backend, inputs_rgb: list[Image], config: ParityConfig) -> None:
        self._inputs = inputs_rgb[: config.channel_check_input_count]
        self._expected = _collect_outputs(reference, self._inputs)
        self._bgr_difference = (
            _collect_outputs(reference, [image[..., ::-1].copy() for image in self._inputs]) - self._expected
        )

    def is_swapped(self, backend: Backend) -> bool:
        """Return whether the outputs are clearly closer to the reference's for BGR than for RGB input."""
        error = _collect_outputs(backend, self._inputs) - self._expected
        return bool(np.linalg.norm(error - self._bgr_difference) < 0.9 * np.linalg.norm(error))


def _collect_outputs(backend: Backend, inputs_rgb: list[Image]) -> Floats:
    """Return all outputs as one vector, clipped to the logit range that INT8 keeps."""
    values = np.concatenate([one.flatten() for image in inputs_rgb for one in backend(image)])
    return values.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
