"""Reading an import's source, and applying its plan to the device's gallery."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from earedge.bundle.reader import Bundle
from earedge.errors import EarEdgeError
from earedge.gallery.import_export.diff import RosterDiff
from earedge.gallery.import_export.planning import (
    GalleryState,
    ImportMode,
    ImportPlan,
    plan_import,
)
from earedge.gallery.records import CropResult, SampleRecord, SiteCalibrations, list_sample_keys
from earedge.gallery.site_calibration import merge_calibrations
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.gallery.store import GalleryStore, open_bundled_gallery
from earedge.gallery.template_cache import TemplateCache
from earedge.pipeline import Pipeline

SampleReader = Callable[[str], SampleRecord]  # from a digest


class GalleryImporter:
    """Extracts new templates from the imported crops, so the source's models do not matter."""

    def __init__(self, store: GalleryStore, cache: TemplateCache, pipeline: Pipeline) -> None:
        self._store, self._cache, self._pipeline = store, cache, pipeline

    def import_people(self, source: Path, mode: ImportMode, *, force: bool) -> RosterDiff:
        self._store.check_not_follower()
        with _open_export(source) as export:
            if self._store.path.exists() and source.samefile(self._store.path):
                export.detach_to_memory()  # its read lock would block the write
            with export.begin_read():
                state = GalleryState(export.read_roster(), export.read_tombstones())
                make_plan = partial(plan_import, source=state, mode=mode, force=force)
                diff = self._apply_plan(make_plan, export.read_sample)
                calibrations = export.read_site_calibrations()
        if calibrations:
            with self._store.open_writer(create=True) as file:
                self._import_calibrations(file, calibrations)
        return diff

    def _apply_plan(
        self, make_plan: Callable[[GalleryState], ImportPlan], read_sample: SampleReader
    ) -> RosterDiff:
        """Plan twice: first to extract the templates with no lock held, then on the state that is replaced."""
        extractor, store = self._cache.extractor, self._store

        @cache
        def load_sample(digest: str) -> tuple[SampleRecord, CropResult]:
            record = read_sample(digest)
            return record, extractor.extract_template(record.crop_png)

        roster, tombstones = store.read_roster(), store.read_tombstones()
        marker_tombstones = store.read_marker_tombstones().exclude_enrolled(roster)
        plan = make_plan(GalleryState(roster, tombstones | marker_tombstones))
        for _, digest in list_sample_keys(plan.roster) - list_sample_keys(roster):
            load_sample(digest)
        diff = RosterDiff.from_rosters(roster, plan.roster, plan.erased_names, plan.skipped)
        if not (diff.added or diff.changed or diff.removed or plan.tombstones != tombstones):
            return diff
        with store.open_writer(create=True) as file:
            with file.begin_write():
                roster = file.read_roster()
                marker_tombstones = store.read_marker_tombstones().exclude_enrolled(roster)
                plan = make_plan(GalleryState(roster, file.read_tombstones() | marker_tombstones))
                file.replace_roster(plan.roster, plan.tombstones, load_sample, extractor)
            diff = RosterDiff.from_rosters(roster, plan.roster, plan.erased_names, plan.skipped)
            if diff.removed or plan.tombstones.hashes or marker_tombstones.hashes:
                store.record_erasure(file)
        return diff

    def _import_calibrations(self, file: GalleryFile, imported: SiteCalibrations) -> None:
        manifest = self._pipeline.bundle.manifest
        file.update_site_calibrations(lambda stored: merge_calibrations(stored, imported, manifest))


@contextmanager
def _open_export(source: Path) -> Iterator[GalleryFile]:
    """Open and verify a gallery file, or the gallery in a bundle."""
    is_bundle = source.is_dir() or zipfile.is_zipfile(source)
    with (
        open_bundled_gallery(Bundle.open(source)) if is_bundle else GalleryFile(source, read_only=True)
    ) as export:
        export.check_integrity()
        if not export.read_details():
            raise EarEdgeError(f"{source}: holds nobody. If the export was interrupted, repeat it")
        yield export
