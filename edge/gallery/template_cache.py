"""The templates and the SVM as a cache of the stored crops: its invalidation, rebuilding and loading."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial

import numpy as np

from earedge.bundle.installation import describe_override, get_installed_bundle, is_default_bundle
from earedge.bundle.parameters import ThresholdModel
from earedge.gallery.crop_templates import add_occlusion_margin, extract_crop_template
from earedge.gallery.records import CropTemplateExtractor, Details, Person
from earedge.gallery.reloader import GallerySnapshot
from earedge.gallery.site_calibration import resolve_calibration
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.gallery.storage.shard_table import Shard, ShardKey
from earedge.gallery.storage.template_table import CorruptCacheError
from earedge.gallery.store import GalleryStore
from earedge.pipeline import Pipeline
from earedge.recognition.matching import DEFAULT_TARGET_FPIR, EMPTY_CLASSIFIER, Matcher, ShardedClassifier
from earedge.recognition.template import Template

logger = logging.getLogger(__name__)


class TemplateCache:
    def __init__(self, store: GalleryStore, pipeline: Pipeline) -> None:
        self._store, self._pipeline = store, pipeline
        self._summaries: dict[str | None, Person] = {}  # without name or details, by template fingerprint

    @cached_property
    def extractor(self) -> CropTemplateExtractor:
        return _create_extractor(self._pipeline)

    def has_other_models(self, file: GalleryFile) -> bool:
        return file.read_models_id() != self.extractor.id

    def has_stale_templates(self, file: GalleryFile, names: Collection[str] | None) -> bool:
        """Return True if a template of `names`, or of anyone for None, is from other models, missing or corrupt."""
        with file.begin_read():
            return self.has_other_models(file) or not file.has_valid_templates(names)

    def refresh_templates(self, file: GalleryFile, names: Collection[str]) -> None:
        """Rebuild the cache in `file` if the templates of `names` are stale."""
        if self.has_stale_templates(file, names):
            file.rebuild_templates(self.extractor)

    @contextmanager
    def open_refreshed_reader(self, names: Collection[str] | None = None) -> Iterator[GalleryFile]:
        """Open the gallery in a read transaction. If the templates of `names` are stale, rebuild in memory."""
        with self._store.open_reader() as file:
            with file.begin_read():
                if not (self.has_stale_templates(file, names) and file.read_names()):
                    yield file
                    return
            if not file.is_writing:
                file.detach_to_memory()
            file.rebuild_templates(self.extractor)
            yield file

    def list_people(self) -> list[Person]:
        """Return everyone. It reads only the templates that changed since the previous call."""
        with self._store.open_reader() as file, file.begin_read():
            fingerprints, summaries = file.read_template_fingerprints(), dict(self._summaries)
            changed_names = [name for name, key in fingerprints.items() if not key or key not in summaries]
            if not self.has_stale_templates(file, changed_names):
                for person in file.list_people(changed_names):
                    summaries[fingerprints[person.name]] = person._replace(name="", details=Details())
                self._summaries = {key: summaries[key] for key in fingerprints.values()}
                return [
                    summaries[fingerprints[name]]._replace(name=name, details=details)
                    for name, details in file.read_details().items()
                ]
        with self.open_refreshed_reader() as file:
            return file.list_people()

    def load_snapshot(
        self,
        target_fpir: float,
        previous: GallerySnapshot | None = None,
        on_rebuild: Callable[[dict[str, Details]], None] = lambda _: None,
    ) -> GallerySnapshot:
        """Return the gallery's matcher and details, reusing the unchanged shards of the `previous` snapshot.

        `on_rebuild` receives the details before a slow rebuild.
        """
        if not previous:
            self._warn_if_overriding()
        if not self._store.exists:
            matcher = Matcher([], EMPTY_CLASSIFIER, self._pipeline.parameters.gate, target_fpir)
            return GallerySnapshot(matcher, {})
        # A reload never writes, so that two services with different bundles do not rebuild in a loop.
        persist = not previous and self._can_persist()
        with self._store.open_writer(allow_follower=True) if persist else self._store.open_reader() as file:
            with file.begin_read():
                if self._has_current_classifier(file) or not file.read_names():
                    with suppress(CorruptCacheError):
                        return self._read_snapshot(file, target_fpir, previous.shards if previous else {})
                details = file.read_details()
            on_rebuild(details)
            logger.info(
                "%s has no valid templates or SVM for these models; rebuilding them from its crops", file.path
            )
            if not (persist or file.is_writing):
                file.detach_to_memory()
            with file.begin_write():
                file.rebuild_templates(self._reload_extractor if previous else self.extractor)
                return self._read_snapshot(file, target_fpir, {})

    def identify_templates(self, file: GalleryFile, templates: Template) -> list[str | None]:
        """Return whom a visit would identify for each of the stacked `templates`, at the default target FPIR.

        It holds one shard in memory at a time. Call it inside `begin_write`, since it repairs the cache.
        """
        if not self._has_current_classifier(file):
            file.refit_classifier(self.extractor)
        with suppress(CorruptCacheError):
            return self._scan_shards(file, templates)
        file.rebuild_templates(self.extractor)
        return self._scan_shards(file, templates)

    def _scan_shards(self, file: GalleryFile, templates: Template) -> list[str | None]:
        model = resolve_calibration(
            file.read_site_calibrations(), self._pipeline.bundle.manifest
        ).threshold_model
        names_by_row, names, rows = file.read_names_by_row(), list[str](), np.arange(len(templates.mdfnet))
        best_rankings, best_scores = np.full((2, len(rows)), -np.inf)
        best_indexes = np.zeros(len(rows), int)
        for _, shard in file.iterate_shards():
            matcher = _create_matcher([shard], names_by_row, model, DEFAULT_TARGET_FPIR)
            rankings, scores = matcher.classifier.compute_scores(templates, model)
            columns = rankings.argmax(axis=1)
            is_better = rankings[rows, columns] > best_rankings
            best_rankings[is_better] = rankings[rows, columns][is_better]
            best_scores[is_better] = scores[rows, columns][is_better]
            best_indexes[is_better] = len(names) + columns[is_better]
            names += matcher.names
        threshold = Matcher(names, EMPTY_CLASSIFIER, model, DEFAULT_TARGET_FPIR).visit_threshold
        return [
            names[index] if score >= threshold else None
            for index, score in zip(best_indexes, best_scores, strict=True)
        ]

    def _has_current_classifier(self, file: GalleryFile) -> bool:
        return not self.has_other_models(file) and file.has_complete_classifier()

    def _read_snapshot(
        self, file: GalleryFile, target_fpir: float, loaded_shards: Mapping[ShardKey, Shard]
    ) -> GallerySnapshot:
        details = file.read_details()
        shards = dict(file.iterate_shards(loaded_shards)) if details else {}
        calibration = resolve_calibration(file.read_site_calibrations(), self._pipeline.bundle.manifest)
        matcher = _create_matcher(
            shards.values(), file.read_names_by_row(), calibration.threshold_model, target_fpir
        )
        return GallerySnapshot(matcher, details, calibration.warning, file.read_tombstones(), shards)

    @cached_property
    def _reload_extractor(self) -> CropTemplateExtractor:
        """A reload runs concurrently with the video thread, and a network is not thread-safe."""
        return _create_extractor(self._pipeline.clone_for_thread())

    def _warn_if_overriding(self) -> None:
        bundle_path, gallery_path = self._pipeline.bundle.path, self._store.path
        if get_installed_bundle(gallery_path) and not is_default_bundle(bundle_path, gallery_path):
            logger.warning("%s", describe_override(bundle_path))

    def _can_persist(self) -> bool:
        """Return False for a read-only gallery, and for a bundle that is only being tried with --bundle."""
        path = self._store.path
        is_writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
        return is_writable and is_default_bundle(self._pipeline.bundle.path, path)


def _create_matcher(
    shards: Collection[Shard], names_by_row: Mapping[int, str], model: ThresholdModel, target_fpir: float
) -> Matcher:
    names = [names_by_row[row_id] for shard in shards for row_id in shard.row_ids]
    occluded_names = {names_by_row[row_id] for shard in shards for row_id in shard.occluded_row_ids}
    classifier = ShardedClassifier(tuple(shard.classifier for shard in shards))
    return add_occlusion_margin(Matcher(names, classifier, model, target_fpir), occluded_names)


def _create_extractor(pipeline: Pipeline) -> CropTemplateExtractor:
    return CropTemplateExtractor(
        pipeline.bundle.manifest.templates_id, partial(extract_crop_template, pipeline)
    )
