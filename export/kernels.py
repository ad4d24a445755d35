"""The float kernels that exported files store."""

import numpy as np

from earedge.arrays import Floats


def round_kernel(weight: Floats) -> Floats:
    """Return `weight` as float32 with its 5 lowest mantissa bits rounded away.

    Kernels are trained to 11 bits, so those bits are noise that only makes a zip larger.
    """
    return (weight.astype(np.float32).view(np.uint32) + 0x10 & 0xFFFFFFE0).view(np.float32)
