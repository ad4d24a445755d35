"""The recognizer that an application is using, which an installed bundle can replace."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from earedge.recognizer import Recognizer


@dataclass
class ActiveModels(AbstractContextManager["ActiveModels"]):
    """The bundle watcher assigns the fields. Other components read `recognizer` between units of work.

    Only the video thread may run `recognizer`. Other threads clone it, or read its description.
    """

    recognizer: Recognizer
    load_error: str | None = None  # why the installed bundle is not the one in use

    def __exit__(self, *_: object) -> None:
        self.recognizer.reloader.close()

    @property
    def bundle_id(self) -> str:
        return self.recognizer.pipeline.bundle.manifest.id

    @property
    def runtime_name(self) -> str:
        """The backend and the precision."""
        networks = self.recognizer.pipeline.networks
        return f"{networks.backend} {networks.precision}"
