"""The callbacks through which a caller receives the results of a run."""

from earedge.errors import EarEdgeError
from earedge.events.types import Event
from earedge.media.frames import Frame
from earedge.results import Ear


class Listener:
    """Override the callbacks that you need. They run on the service's thread, and block it."""

    def on_event(self, event: Event) -> None:
        return

    def on_frame(self, source: str, frame: Frame, ears: list[Ear]) -> None:
        return

    def on_photo(self, source: str, ears: list[Ear]) -> None:
        return

    def on_video_end(self, source: str, frames: int, seconds: float) -> None:
        return

    def on_error(self, error: EarEdgeError) -> None:
        """Handle a file that failed. The run continues with the next file unless this raises."""
        raise error
