"""The interfaces that backend adapters implement."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from earedge.arrays import Floats, Image


class Backend(Protocol):
    """One loaded network, without any ear-specific preprocessing or decoding."""

    def __call__(self, image_rgb: Image) -> list[Floats]:
        """Run the network on one uint8 H×W×3 image, and return its float32 h×w×C maps in output order.

        The maps may be views of the runtime's buffers, valid until the next call.
        """
        ...


@runtime_checkable
class EngineBackend(Protocol):
    """A backend that builds an engine on the device. No parity check at export has covered that engine."""

    def verify_engine(self, check: Callable[[Backend], None]) -> None:
        """Run `check` on a newly built engine, and cache the engine unless `check` raises."""
        ...
