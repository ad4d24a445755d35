"""Check an engine that was built on the device, before it is cached or used."""

from collections.abc import Callable

import cv2
import numpy as np

from earedge.arrays import Image
from earedge.backends.base import Backend
from earedge.bundle import test_vectors
from earedge.bundle.manifest import Precision, Role
from earedge.bundle.reader import Bundle
from earedge.errors import EarEdgeError

ReferenceLoader = Callable[[], tuple[Backend, Precision] | None]


def check_engine(
    bundle: Bundle, role: Role, network: Backend, precision: Precision, load_reference: ReferenceLoader
) -> None:
    """Raise EarEdgeError unless `network` reproduces the bundle's test vectors for `role`.

    For a bundle without test vectors, the expected outputs come from the CPU backend that `load_reference`
    returns with its precision.
    """
    if test_vectors.has_test_vectors(bundle):
        test_vectors.check_network(bundle, role, network, precision)
        return
    if (loaded := load_reference()) is None:
        raise EarEdgeError(
            f"cannot check the {role} engine: {bundle.path} has no test vectors, and no installed CPU backend "
            "reads it. Make a bundle with `earedge export --device jetson --out DIR`, then pass `--bundle DIR`"
        )
    reference, reference_precision = loaded
    image_rgb = _generate_texture(bundle.manifest.networks[role].input_hw)
    expected_outputs = []
    for index, values in enumerate(reference(image_rgb)):
        rows, columns, channels = values.shape
        cells, cell_values = list(range(rows * columns)), values.reshape(-1, channels).tolist()
        expected_outputs.append(
            test_vectors.OutputVector(str(index), (rows, columns, channels), cells, cell_values)
        )
    error = test_vectors.measure_relative_error(network(image_rgb), expected_outputs)
    tolerance = max(test_vectors.TOLERANCES[precision], test_vectors.TOLERANCES[reference_precision])
    if not error <= tolerance:  # also for NaN
        raise EarEdgeError(
            f"the {precision} {role} engine does not match the CPU's {reference_precision} outputs: its "
            f"relative error is {error:.3g}, and the tolerance is {tolerance:.3g}"
        )


def _generate_texture(size_hw: tuple[int, int]) -> Image:
    """Return seeded, smoothed, mid-gray noise, which stays within the ranges that INT8 was calibrated on."""
    height, width = size_hw
    coarse = np.random.default_rng(0).integers(48, 208, (height // 4 + 1, width // 4 + 1, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
