"""A network that accepts several input sizes."""

from collections.abc import Callable
from functools import lru_cache

from earedge.arrays import Floats, Image
from earedge.backends.base import Backend

MAX_SIZE_COUNT = (
    7  # that stay loaded: five shapes of image, the window and the exported size. Each takes about 20 MB
)


class ResizingBackend:
    """Loads the network on first use of each input size, since the runtimes are slow to switch between sizes."""

    def __init__(self, load: Callable[[tuple[int, int]], Backend]) -> None:
        self._get_backend = lru_cache(MAX_SIZE_COUNT)(load)

    def __call__(self, image_rgb: Image) -> list[Floats]:
        return self._get_backend(image_rgb.shape[:2])(image_rgb)
