"""The public facade over a gallery's store, template cache, enroller and importer."""

import builtins
import logging
import math
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from earedge.arrays import Image
from earedge.bundle.installation import get_installed_bundle
from earedge.detection.frame_buffer import FrameBuffer
from earedge.enrollment.session import Enrolment
from earedge.errors import EarEdgeError, NotFoundError, UsageError
from earedge.gallery.enroller import BatchResult, Enroller
from earedge.gallery.import_export import RosterDiff
from earedge.gallery.import_export.importer import GalleryImporter
from earedge.gallery.import_export.planning import ImportMode
from earedge.gallery.names import normalize_name
from earedge.gallery.records import (
    CropTemplateExtractor,
    Details,
    Person,
    PersonIdentity,
    Roster,
    StoredSample,
)
from earedge.gallery.reloader import GalleryReloader
from earedge.gallery.site_calibration import (
    CalibrationStatus,
    EffectiveCalibration,
    make_calibration,
    resolve_calibration,
)
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.gallery.storage.tombstones import Tombstones
from earedge.gallery.store import GalleryStore
from earedge.gallery.template_cache import TemplateCache
from earedge.pipeline import Pipeline
from earedge.recognition.matching import DEFAULT_TARGET_FPIR, Matcher
from earedge.system.locations import get_default_gallery_path
from earedge.system.progress import Progress, ignore_progress
from earedge.tracking.identification.track_identifier import Probe

logger = logging.getLogger(__name__)


class Gallery:
    """The enrolled people. The models load only if a call needs them."""

    def __init__(
        self,
        path: str | PathLike[str] | None = None,
        bundle: str | PathLike[str] | None = None,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        pipeline: Pipeline | None = None,
    ) -> None:
        """Use `pipeline`, or build one from the other options. `bundle` defaults to the installed bundle."""
        if pipeline and (bundle, backend, precision, threads) != (None, "auto", "auto", None):
            raise UsageError("give either `pipeline`, or `bundle`, `backend`, `precision` and `threads`")
        self.path = Path(path).expanduser() if path else get_default_gallery_path()
        self.pipeline = pipeline or Pipeline(
            bundle or get_installed_bundle(self.path), backend, precision, threads
        )
        self.storage = GalleryStore(self.path, self.pipeline)
        self._cache = TemplateCache(self.storage, self.pipeline)
        self._enroller = Enroller(self.storage, self._cache, self.pipeline)
        self._importer = GalleryImporter(self.storage, self._cache, self.pipeline)

    def clone_for_thread(self) -> "Gallery":
        """Return a gallery on the same file and models, for use on another thread."""
        return Gallery(self.path, pipeline=self.pipeline.clone_for_thread())

    @property
    def exists(self) -> bool:
        return self.storage.exists

    @property
    def is_follower(self) -> bool:
        return self.storage.is_follower

    @property
    def extractor(self) -> CropTemplateExtractor:
        return self._cache.extractor

    # Reading

    def open_reader(self) -> GalleryFile:
        return self.storage.open_reader()

    def read_roster(self) -> Roster:
        return self.storage.read_roster()

    def list(self) -> builtins.list[Person]:
        """Return everyone, with their samples evaluated by these models. Writes nothing."""
        return self._cache.list_people() if self.exists else []

    def get_person(self, name: str) -> Person:
        """Return one row of `list`, without reading the others' templates."""
        names = [normalize_name(name)]
        with self._cache.open_refreshed_reader(names) as file:
            if people := file.list_people(names):
                return people[0]
        raise NotFoundError(f"nobody named {name} is in {self.path}")

    def read_details(self, names: Iterable[str] | None = None) -> dict[str, Details]:
        """Return by name the details of those of `names` who are enrolled, or of everyone. Needs no models."""
        if not self.exists:
            return {}
        with self.open_reader() as file:
            return file.read_details(None if names is None else map(normalize_name, names))

    def find_name_by_id(self, person_id: str) -> str | None:
        """Return the current name of the person with this id, or into whom this id was merged."""
        if not self.exists:
            return None
        with self.open_reader() as file:
            return file.find_names_by_id([person_id]).get(person_id)

    def names(self) -> builtins.list[str]:
        return [*self.read_details()]

    def read_tombstones(self) -> Tombstones:
        return self.storage.read_tombstones()

    def is_erased(self, person_id: str) -> bool:
        return self.read_tombstones().has_id(person_id)

    def show(self, name: str) -> tuple[Details, builtins.list[StoredSample]]:
        name = normalize_name(name)
        with self._cache.open_refreshed_reader([name]) as file:
            samples = file.read_person_samples(name)
            return file.read_details([name])[name], samples

    def get_crop(self, name: str, number: int) -> bytes:
        """Return the PNG of the sample with this `StoredSample.number`."""
        with self.open_reader() as file:
            for sample in file.read_person_samples(name):
                if sample.number == number:
                    return sample.crop_png
        raise NotFoundError(f"{name} has no view {number}")

    def load_matcher(self, target_fpir: float = DEFAULT_TARGET_FPIR) -> Matcher:
        return self._cache.load_snapshot(target_fpir).matcher

    def create_reloader(self, target_fpir: float) -> GalleryReloader:
        return GalleryReloader(self.path, partial(self._cache.load_snapshot, target_fpir))

    # Editing

    def begin_transaction(self, *, allow_follower: bool = False) -> AbstractContextManager[GalleryFile]:
        """Make this thread's calls inside the block one transaction, which is rolled back if the block raises."""
        return self.storage.begin_transaction(allow_follower=allow_follower)

    def rename(self, old: str, new: str, **details: Any) -> None:
        """Rename a person and apply `details`, which are those of `change`, in one transaction."""
        with self.storage.open_writer() as file, file.begin_write():
            file.rename_person(old, new)
            file.change_details({new: details})

    def change(self, name: str, **details: Any) -> None:
        """Replace any of `groups`, `until`, `cards` and `consent`."""
        self.change_many({name: details})

    def change_many(
        self, changes_by_name: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, tuple[Details, Details]]:
        """Apply every `change` or none. Return the old and new details of each person whose details differ."""
        with self.storage.open_writer() as file:
            return file.change_details(changes_by_name)

    def import_details(self, csv_file: str | PathLike[str]) -> dict[str, tuple[Details, Details]]:
        """Apply a spreadsheet's groups, cards and end dates in one transaction. Returns as `change_many` does."""
        from earedge.gallery.details_csv import read_details_csv  # lazy: only this call reads a CSV file

        with self.storage.open_writer() as file, file.begin_write():
            return file.change_details(read_details_csv(Path(csv_file), file.read_details()))

    def erase(self, *names: str) -> builtins.list[PersonIdentity]:
        """Erase all of `names` or, if one is not enrolled, none of them. Return each one's ids and names."""
        with self.storage.open_writer() as file:
            identities = file.remove_people(*names)
            self.storage.record_erasure(file)
        return identities

    def remove_view(self, name: str, number: int) -> None:
        with self.storage.open_writer() as file:
            file.remove_sample(name, number)
            self.storage.record_erasure(file)

    def merge(self, name: str, into: str, *, force: bool = False) -> None:
        self._enroller.merge_people(name, into, force=force)

    # Import and export

    def export(self, file: str | PathLike[str]) -> int:
        """Write a private copy to the new `file`, and return the number of people."""
        with self.open_reader() as source:
            source.copy_to(Path(file))
            return len(source.read_details())

    def import_people(
        self, file: str | PathLike[str], mode: ImportMode = "add", *, force: bool = False
    ) -> RosterDiff:
        """Import an export or a bundle, and return what changed and what was left out.

        Unless `force` is set, an older file restores nobody who was erased, and widens nobody's access.
        """
        return self._importer.import_people(Path(file), mode, force=force)

    def import_from(self, file: str | PathLike[str], merge: bool = False) -> int:
        """Add the people of an export or a bundle, and return the number of new samples."""
        diff = self.import_people(file, "merge" if merge else "add")
        if diff.skipped:
            logger.warning(
                "%d items of %s were left out. `Gallery.import_people` lists them", len(diff.skipped), file
            )
        return diff.new_sample_count

    def replace_from(self, file: str | PathLike[str], *, force: bool = False) -> RosterDiff:
        """Hold the people of an export or a bundle, and erase all others. The site calibration stays."""
        return self.import_people(file, "replace", force=force)

    # Site calibration

    def get_calibration(self) -> EffectiveCalibration:
        return resolve_calibration(self.storage.read_site_calibrations(), self.pipeline.bundle.manifest)

    def get_calibration_status(self) -> CalibrationStatus:
        """Return "none", "active", or "stale" for a site calibration that was measured with other models."""
        return self.get_calibration().status

    def set_site_calibration(self, tail: tuple[float, float] | None) -> None:
        """Store the (start, scale) of this site's non-mated score tail. None removes every calibration."""
        if tail and not (math.isfinite(tail[0]) and 0 < tail[1] < math.inf):
            raise EarEdgeError(f"`tail` must be a finite start and a positive scale, not {tail}")
        manifest = self.pipeline.bundle.manifest
        with self.storage.open_writer(allow_follower=True) as file:
            file.update_site_calibrations(
                lambda stored: (
                    stored | {manifest.templates_id: make_calibration(*tail, manifest)} if tail else {}
                )
            )

    # Enrollment

    def begin_enrolment(self, name: str, *, force: bool = False, **details: Any) -> Enrolment:
        """Return a new session. `force` skips the same-person check; `details` are those of `change`."""
        return self._enroller.create_session(name, force=force, **details)

    def store(self, *enrolments: Enrolment) -> None:
        """Store the sessions' samples in one transaction, and record the result in each session."""
        self._enroller.store_sessions(enrolments)

    def enrol(self, name: str, photos: Iterable[tuple[str, Image]], **options: Any) -> Enrolment:
        """Enroll (label, BGR image) pairs. The returned session tells what was added and what was rejected."""
        session = self.begin_enrolment(name, **options)
        for label, image_bgr in photos:
            session.add_photo(label, image_bgr)
        self.store(session)
        return session

    def enrol_files(
        self,
        pairs: Iterable[tuple[str, str | PathLike[str]]],
        progress: Progress = ignore_progress,
        **options: Any,
    ) -> BatchResult:
        """Enroll (name, path) pairs. A path is an image, a video or a directory of them."""
        return self._enroller.enroll_files(pairs, progress, **options)

    def enrol_folder(
        self, folder: str | PathLike[str], progress: Progress = ignore_progress, **options: Any
    ) -> BatchResult:
        """Enroll a directory that has one subdirectory per person, at any depth."""
        return self._enroller.enroll_directory(Path(folder), progress, **options)

    def add_adapted_sample(self, probe: Probe, frame: FrameBuffer) -> bool:
        """Store a live probe if it has a wide margin and an angle that the person lacks. Return whether it did."""
        return self._enroller.add_adapted_sample(probe, frame)
