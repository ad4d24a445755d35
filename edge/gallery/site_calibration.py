"""Applying stored site calibrations to a bundle, which may have other models than they were measured with.

Scores of different models are not comparable, but a calibration's *shift* is: the distance from its bundle's
tail start to the site's, in units of the tail scale. It is ln(FPIR at the site / FPIR that the bundle expects).
"""

import uuid
from dataclasses import dataclass, replace
from typing import Literal

from earedge.bundle.manifest import Manifest
from earedge.bundle.parameters import ThresholdModel
from earedge.gallery.records import CalibrationBaseline, SiteCalibration, SiteCalibrations

CalibrationStatus = Literal["none", "active", "stale"]

# Releases 0.1.0 and 0.2.0 stored no baseline. These are their built-in bundles', by `templates_id`.
_RELEASED_BASELINES = {
    "4342b4a2b1860437c01b793c2f770861fedc262249031249e636b7ed7b760e6c"
    "+8125f7c7d43a8e9f0a7b021acd9be3be9c4dfefda3e3af36fda3af61039b5a90": CalibrationBaseline(
        tail_start=0.2674604654312134, tail_share=0.002, network_share=0, network_slack=1
    ),
    "70b12e8f7b308579df55884b5d00c0f6d10998d4860aeb5d867b501139e117cc": CalibrationBaseline(
        tail_start=0.1912, tail_share=0.002, network_share=0.7, network_slack=0.05
    ),
}


@dataclass(frozen=True)
class EffectiveCalibration:
    """The threshold model that results from a gallery's calibrations under one bundle."""

    status: CalibrationStatus
    threshold_model: ThresholdModel
    threshold_increase: float = 0.0  # that a stale calibration adds to the bundle's threshold

    @property
    def warning(self) -> str | None:
        if self.status != "stale":
            return None
        effect = (
            f"Its strictness is carried over: the threshold is {self.threshold_increase:.3f} above the bundle's"
            if self.threshold_increase
            else "It was no stricter than its bundle, so this bundle's threshold applies"
        )
        return (
            f"the site calibration has lapsed, as it was measured with other models. {effect}. "
            "Run `earedge people calibrate` again, or remove it with its --reset"
        )


def resolve_calibration(calibrations: SiteCalibrations, manifest: Manifest) -> EffectiveCalibration:
    """Apply the calibration measured with the models of `manifest`, or else the largest positive shift."""
    model = manifest.fitted.gate
    if not calibrations:
        return EffectiveCalibration("none", model)
    if calibration := calibrations.get(manifest.templates_id):
        baseline = _find_baseline(manifest.templates_id, calibration)
        # These fields change the score or its tail, although they do not change a template.
        if not baseline or baseline == replace(_make_baseline(model), tail_start=baseline.tail_start):
            site_model = replace(model, tail_start=calibration.start, tail_scale=calibration.scale)
            return EffectiveCalibration("active", site_model)
    increase = _compute_max_shift(calibrations, model) * model.tail_scale
    return EffectiveCalibration("stale", replace(model, tail_start=model.tail_start + increase), increase)


def make_calibration(start: float, scale: float, manifest: Manifest) -> SiteCalibration:
    """Return a calibration measured on this device, with the bundle of `manifest`."""
    return SiteCalibration(start, scale, uuid.getnode(), _make_baseline(manifest.fitted.gate))


def add_missing_baseline(calibrations: SiteCalibrations, manifest: Manifest) -> SiteCalibrations:
    """Return `calibrations` with a baseline for the one of these models, if an earlier release stored none."""
    calibration = calibrations.get(models_id := manifest.templates_id)
    if not calibration or _find_baseline(models_id, calibration):
        return calibrations
    return calibrations | {models_id: calibration._replace(baseline=_make_baseline(manifest.fitted.gate))}


def merge_calibrations(
    stored: SiteCalibrations, imported: SiteCalibrations, manifest: Manifest
) -> SiteCalibrations:
    """Return `stored`, plus those of `imported` that are this device's or are no laxer than any stored one."""
    model = manifest.fitted.gate
    min_shift = _compute_max_shift(stored, model)

    def is_strict_enough(models_id: str, calibration: SiteCalibration) -> bool:
        if models_id == manifest.templates_id and calibration.start < model.tail_start:
            return False
        return _compute_shift(models_id, calibration, model) >= min_shift

    return {
        models_id: calibration
        for models_id, calibration in imported.items()
        if calibration.device == uuid.getnode() or is_strict_enough(models_id, calibration)
    } | stored


def _make_baseline(model: ThresholdModel) -> CalibrationBaseline:
    return CalibrationBaseline(model.tail_start, model.tail_share, model.network_share, model.network_slack)


def _find_baseline(models_id: str, calibration: SiteCalibration) -> CalibrationBaseline | None:
    return calibration.baseline or _RELEASED_BASELINES.get(models_id)


def _compute_shift(models_id: str, calibration: SiteCalibration, model: ThresholdModel) -> float:
    """Return the calibration's shift. Without a baseline, return the shift that keeps its absolute start."""
    if baseline := _find_baseline(models_id, calibration):
        return (calibration.start - baseline.tail_start) / calibration.scale
    return (calibration.start - model.tail_start) / model.tail_scale


def _compute_max_shift(calibrations: SiteCalibrations, model: ThresholdModel) -> float:
    return max([0.0, *(_compute_shift(*item, model) for item in calibrations.items())])
