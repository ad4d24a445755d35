"""The Python calls behind `earedge bundle check`, `install` and `rollback`."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from earedge.bundle.installation import (
    describe_override,
    get_installed_bundle,
    lock_installation,
)
from earedge.bundle.manifest import Manifest
from earedge.bundle.test_vectors import check_network, has_test_vectors
from earedge.errors import EarEdgeError
from earedge.gallery.records import SiteCalibrations
from earedge.gallery.rollout.cross_validation import (
    CrossValidationConfig,
    evaluate_people,
    measure_detection_rate,
)
from earedge.gallery.rollout.report import (
    BundleEvaluation,
    BundleSummary,
    CheckReport,
    ComparisonConfig,
    compare_people,
)
from earedge.gallery.site_calibration import add_missing_baseline, resolve_calibration
from earedge.gallery.store import GalleryStore
from earedge.pipeline import Pipeline
from earedge.recognition.matching import compute_threshold, validate_target_fpir
from earedge.system.locations import get_default_gallery_path
from earedge.system.progress import Progress, ignore_progress
from earedge.system.threads import limit_blas_threads

MAX_LISTED_NAMES = 5  # in an error message


@dataclass(frozen=True)
class RolloutConfig:
    cross_validation: CrossValidationConfig = field(default_factory=CrossValidationConfig)
    comparison: ComparisonConfig = field(default_factory=ComparisonConfig)


DEFAULT_ROLLOUT_CONFIG = RolloutConfig()


@dataclass(frozen=True)
class RollbackResult:
    """The restored bundle. The field names occur in the JSON output."""

    id: str
    path: str | None  # None for the built-in bundle
    warnings: list[str]
    overridden_by: str | None

    def as_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))


class PeopleLostError(EarEdgeError):
    """An installation was rejected. `report` tells who would be lost."""

    def __init__(self, report: CheckReport) -> None:
        names = ", ".join(change.name for change in report.lost[:MAX_LISTED_NAMES])
        super().__init__(
            f"bundle {report.new.id} was not installed: it would lose {len(report.lost)} of "
            f"{report.person_count} people ({names}{', …' * (len(report.lost) > MAX_LISTED_NAMES)}). "
            "To accept that, pass --force, then enroll them again"
        )
        self.report = report


class BundleManager:
    """Manages the bundle installed for one gallery. Give it the options that the device's service uses."""

    def __init__(
        self,
        gallery: str | PathLike[str] | None = None,
        bundle: str | PathLike[str] | None = None,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        stranger_rate: float | None = None,
        config: RolloutConfig = DEFAULT_ROLLOUT_CONFIG,
    ) -> None:
        self._gallery_path = Path(gallery).expanduser() if gallery else get_default_gallery_path()
        self._override = str(bundle) if bundle else None
        self._runtime = backend, precision, threads
        self._target_fpir, self._config = validate_target_fpir(stranger_rate), config

    def check_bundle(self, path: str | PathLike[str], progress: Progress = ignore_progress) -> CheckReport:
        """Compare the bundle at `path` with the one in use, without writing to the gallery.

        Raises EarEdgeError if it is corrupt, does not load, or fails its test vectors.
        """
        return self._compare_bundles(self._open_current(), self._load_and_verify(path), progress)

    def install_bundle(
        self, path: str | PathLike[str], progress: Progress = ignore_progress, *, force: bool = False
    ) -> CheckReport:
        """Check the bundle at `path` and install it. Without `force`, a loss raises PeopleLostError."""
        new = self._load_and_verify(path)
        with lock_installation(self._gallery_path) as installation:
            old = self._open_current()
            report = self._compare_bundles(old, new, progress)
            if report.lost and not force:
                raise PeopleLostError(report)
            store = GalleryStore(self._gallery_path, new)
            store.copy_bundled_gallery()  # the installed copy has none
            if report.old:
                _store_missing_baseline(store, old.bundle.manifest)
            installation.install_bundle(new.bundle)
        return report

    def roll_back(self) -> RollbackResult:
        """Restore the bundle that the last installation replaced. The gallery does not change."""
        if not get_installed_bundle(self._gallery_path):  # before the lock creates any directory
            raise EarEdgeError(f"nothing to roll back: {self._gallery_path} has no installed bundle")
        with lock_installation(self._gallery_path) as installation:
            bundle = installation.roll_back()
            installed_path = get_installed_bundle(self._gallery_path)
        warnings = self._list_override_warnings()
        try:
            calibrations = GalleryStore(self._gallery_path, Pipeline(bundle.path)).read_site_calibrations()
            if warning := resolve_calibration(calibrations, bundle.manifest).warning:
                warnings.append(warning)
        except EarEdgeError as error:  # the rollback has succeeded
            warnings.append(str(error))
        path = str(installed_path) if installed_path else None
        return RollbackResult(bundle.manifest.id, path, warnings, self._override)

    def _open_current(self) -> Pipeline:
        return Pipeline(self._override or get_installed_bundle(self._gallery_path), *self._runtime)

    def _load_and_verify(self, path: str | PathLike[str]) -> Pipeline:
        pipeline = Pipeline(Path(path), *self._runtime)
        pipeline.bundle.check_files()
        if has_test_vectors(pipeline.bundle):
            for role, network in pipeline.load_all_networks().items():
                check_network(pipeline.bundle, role, network, pipeline.networks.precision)
        pipeline.preload_networks()
        return pipeline

    def _compare_bundles(self, old: Pipeline, new: Pipeline, progress: Progress) -> CheckReport:
        warnings = self._list_override_warnings()
        old_store, new_store = (GalleryStore(self._gallery_path, pipeline) for pipeline in (old, new))
        crops, calibrations = _read_gallery(new_store)
        try:
            old.preload_networks()
        except EarEdgeError as error:  # installing must be able to replace a corrupt bundle
            warnings.append(f"the bundle in use does not load, so there is no comparison: {error}")
            old_evaluation = None
        else:
            is_same_file = self._gallery_path.exists()  # otherwise each bundle may bring its own gallery
            old_contents = (crops, calibrations) if is_same_file else _read_gallery(old_store)
            old_evaluation = self._evaluate_bundle(old, *old_contents, progress)
            calibrations = add_missing_baseline(calibrations, old.bundle.manifest)
            if old_contents[1] and not calibrations:
                warnings.append(
                    "the site calibration is in the old bundle's gallery, and does not carry over"
                )
        new_evaluation = self._evaluate_bundle(new, crops, calibrations, progress)
        if warning := resolve_calibration(calibrations, new.bundle.manifest).warning:
            warnings.append(f"with the new bundle, {warning}")
        if not crops:  # possibly the wrong --gallery, which no service would use
            warnings.append(
                f"nobody is enrolled in {new_store.path}. Check that the service uses this gallery"
            )
        if new_store.uses_bundled_gallery:
            warnings.append(
                f"the device has no gallery, so installing copies the bundle's to {new_store.path}"
            )
        elif new.bundle.manifest.gallery:
            warnings.append("the bundle's gallery is not installed. `earedge people import` adds its people")
        return CheckReport(
            old_evaluation.summary if old_evaluation else None,
            new_evaluation.summary,
            "passed" if has_test_vectors(new.bundle) else "absent",
            len((old_evaluation or new_evaluation).people),
            *compare_people(old_evaluation, new_evaluation, self._config.comparison),
            warnings,
            self._override,
        )

    def _evaluate_bundle(
        self,
        pipeline: Pipeline,
        crops: list[tuple[str, bytes]],
        calibrations: SiteCalibrations,
        progress: Progress,
    ) -> BundleEvaluation:
        calibration = resolve_calibration(calibrations, pipeline.bundle.manifest)
        model, config = calibration.threshold_model, self._config.cross_validation
        with limit_blas_threads():  # a service may be running on the other cores
            people = evaluate_people(pipeline, crops, model, self._target_fpir, config, progress)
        summary = BundleSummary(
            pipeline.bundle.manifest.id,
            str(pipeline.bundle.path),
            pipeline.networks.backend,
            pipeline.networks.precision,
            compute_threshold(model, self._target_fpir, sum(result.usable > 0 for result in people.values())),
            calibration.status,
            measure_detection_rate(pipeline, crops, config),
        )
        return BundleEvaluation(summary, people)

    def _list_override_warnings(self) -> list[str]:
        return [describe_override(Path(self._override))] if self._override else []


def _read_gallery(store: GalleryStore) -> tuple[list[tuple[str, bytes]], SiteCalibrations]:
    """Return the (name, PNG) pair of every sample, and the site calibrations."""
    if not store.exists:
        return [], {}
    with store.open_reader() as file, file.begin_read():
        return [
            (name, crop_png) for name, _, crop_png, _ in file.iterate_samples()
        ], file.read_site_calibrations()


def _store_missing_baseline(store: GalleryStore, old_manifest: Manifest) -> None:
    """Complete a calibration from an earlier release, while the bundle that it was measured with is known."""
    calibrations = store.read_site_calibrations()
    if add_missing_baseline(calibrations, old_manifest) != calibrations:
        with store.open_writer(allow_follower=True) as file:
            file.update_site_calibrations(lambda stored: add_missing_baseline(stored, old_manifest))
