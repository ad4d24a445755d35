"""Array types used across the package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# OpenCV and numpy arithmetic both lose the dtype, so these document intent rather than enforce it.
Image = NDArray[Any]  # uint8, H×W×3 or H×W
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


def l2_normalize(vectors: Floats) -> Floats:
    """Return `vectors` scaled to unit length along the last axis. A zero vector stays zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    normalized: Floats = vectors / (norms + np.float32(1e-12))
    return normalized
