"""The people and images that training holds out, so that calibration and evaluation can use them as non-mated."""

import zlib

HOLDOUT_MODULUS = 4


def is_held_out(name: str) -> bool:
    """Decide by a hash of `name`, so that training and evaluation agree without a shared list."""
    return zlib.crc32(name.encode(errors="replace")) % HOLDOUT_MODULUS == 0
