"""Reloading a gallery file that other processes change, without blocking the video thread."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from earedge.errors import EarEdgeError
from earedge.gallery.names import normalize_card_number
from earedge.gallery.records import Details
from earedge.gallery.storage.shard_table import Shard, ShardKey
from earedge.gallery.storage.tombstones import Tombstones
from earedge.recognition.matching import Matcher
from earedge.system.files import get_file_signature
from earedge.system.worker import Worker

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GallerySnapshot:
    matcher: Matcher
    details: dict[str, Details]
    calibration_warning: str | None = None  # set if the site calibration is stale
    tombstones: Tombstones = field(default_factory=Tombstones)
    shards: dict[ShardKey, Shard] = field(default_factory=dict)  # the next reload reads only the others

    def find_name_by_id(self, person_id: str) -> str | None:
        """Return the current name of the person with this id, or into whom this id was merged."""
        return self._names_by_id.get(person_id)

    def find_name_by_card(self, card: str) -> str | None:
        """Return the holder of `card`, which need not be normalized. Nobody holds an invalid number."""
        try:
            return self._names_by_card.get(normalize_card_number(card))
        except EarEdgeError:
            return None

    def is_erased(self, person_id: str) -> bool:
        return self.tombstones.has_id(person_id)

    @cached_property
    def _names_by_id(self) -> dict[str, str]:
        return {person_id: name for name, details in self.details.items() for person_id in details.all_ids}

    @cached_property
    def _names_by_card(self) -> dict[str, str]:
        return {card: name for name, details in self.details.items() for card in details.cards}

    def restrict_to_people(self, details: dict[str, Details]) -> "GallerySnapshot":
        """Return a snapshot with these `details`, whose matcher lacks everyone who is not in them."""
        matcher, old_details = self.matcher, self.details
        # A name may since have passed to another person.
        rows = np.flatnonzero(
            [
                name in details and details[name].person_id == old_details[name].person_id
                for name in matcher.names
            ]
        )
        if len(rows) < len(matcher.names):
            names = [matcher.names[row] for row in rows]
            matcher = replace(matcher, names=names, classifier=matcher.classifier.select_rows(rows))
        return replace(self, matcher=matcher, details=details, shards={})


# Its arguments are the previous snapshot, and a callback that receives everyone's details before a slow rebuild.
SnapshotLoader = Callable[[GallerySnapshot | None, Callable[[dict[str, Details]], None]], GallerySnapshot]


class GalleryReloader:
    def __init__(self, path: Path, load_snapshot: SnapshotLoader) -> None:
        self._path, self._load_snapshot = path, load_snapshot
        self._snapshot: GallerySnapshot | None = None
        self._loaded_signature: tuple[int, ...] = ()
        self._worker: Worker | None = None

    def get_snapshot(self, timeout_s: float | None = None) -> GallerySnapshot:
        """Return the same object until the file changes. A corrupt file raises only on the first call.

        A reload that exceeds `timeout_s` continues in the background, and the previous snapshot is returned.
        """
        signature = get_file_signature(self._path)
        if self._snapshot is None:
            self._snapshot = self._load_and_warn(lambda _: None)
            self._loaded_signature = signature
        if self._worker and timeout_s is None:
            self._worker.join()
        if signature != self._loaded_signature and not (self._worker and self._worker.is_alive):
            self._loaded_signature = signature
            self._worker = Worker("gallery-reload", self._reload_snapshot).start()
            self._worker.join(timeout_s)
        return self._snapshot

    @property
    def can_identify(self) -> bool:
        return bool(self._snapshot and self._snapshot.matcher.names)

    def close(self) -> None:
        """Join a reload that is in progress."""
        if self._worker:
            self._worker.stop()

    def _reload_snapshot(self, _: Worker) -> None:
        try:
            if not self._path.exists():  # it existed before, so the bundle's gallery must not replace it
                raise EarEdgeError("the file is missing")
            self._snapshot = self._load_and_warn(self._restrict_snapshot)
        except Exception as error:  # after any failure, the previous snapshot may identify an erased person
            logger.error(
                "Failed to reload gallery %s: %s. Identification is disabled until the file is restored",
                self._path,
                str(error).removeprefix(f"{self._path}: ") or type(error).__name__,
            )
            self._restrict_snapshot({})

    def _restrict_snapshot(self, details: dict[str, Details]) -> None:
        self._snapshot = self._snapshot and self._snapshot.restrict_to_people(details)

    def _load_and_warn(self, on_rebuild: Callable[[dict[str, Details]], None]) -> GallerySnapshot:
        snapshot = self._load_snapshot(self._snapshot, on_rebuild)
        if not snapshot.details:
            logger.warning(
                "nobody is enrolled in %s, so no ear is identified. See `earedge enroll --help`", self._path
            )
        elif unusable_count := len(snapshot.details) - len(snapshot.matcher.names):
            logger.warning(
                "%d people have no sample that these models can use. See `earedge people list`",
                unusable_count,
            )
        previous_warning = self._snapshot and self._snapshot.calibration_warning
        if snapshot.calibration_warning not in (None, previous_warning):
            logger.warning("%s", snapshot.calibration_warning)
        return snapshot
