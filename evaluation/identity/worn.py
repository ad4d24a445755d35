"""The `worn` protocol: one person enrolls with a perturbation, and non-mated probes have the same one."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from earedge.arrays import Image
from earedge.evaluation.identity.metrics import Trials, compute_percent
from earedge.evaluation.identity.occlusion_synthesis import PERTURBATIONS
from earedge.evaluation.identity.probes import Probe, ProbeSet, Stages, extract_probe
from earedge.evaluation.identity.protocols import Split
from earedge.evaluation.identity.trials import build_template_scorer, run_split
from earedge.media.images import downscale_image
from earedge.system.progress import Progress

MAX_ENROLLED_PEOPLE = 30
MAX_FPIR_PERCENT = 0.5  # under any one perturbation
MAX_IMAGE_PX = 720


@dataclass(frozen=True)
class LabeledImage:
    person: str
    image_bgr: Image
    is_enrollment_sample: bool


@dataclass(frozen=True)
class PerturbationResult:
    trials: Trials  # perturbed non-mated probes, and perturbed mated probes against unperturbed samples
    enrolled_percent: float  # of the perturbed images that pass the enrollment quality checks
    compared_percent: float

    @property
    def fpir_percent(self) -> float:
        return compute_percent(self.trials.accepted[self.trials.is_non_mated])

    @property
    def tpir_percent(self) -> float:
        return compute_percent(self.trials.mated.is_true_positive)


def run_occlusion_trials(
    stages: Stages, samples: Iterable[LabeledImage], target_fpir: float, progress: Progress
) -> dict[str, PerturbationResult]:
    """Return the result of each of `PERTURBATIONS`.

    Every second person is enrolled, up to `MAX_ENROLLED_PEOPLE`, and the rest are non-mated.
    """
    probes_by_perturbation: dict[str, list[Probe]] = {name: [] for name in PERTURBATIONS}
    persons, enrollment_flags = [], []
    for sample in progress(samples, "Applying occlusions"):
        persons.append(sample.person)
        enrollment_flags.append(sample.is_enrollment_sample)
        for name, probe in _extract_perturbed_probes(
            stages, downscale_image(sample.image_bgr, MAX_IMAGE_PX)[0]
        ).items():
            probes_by_perturbation[name].append(probe)
    person_ids, is_gallery, sample_count = np.array(persons * 2), np.array(enrollment_flags), len(persons)
    enrolled_people = np.unique(person_ids)[::2][:MAX_ENROLLED_PEOPLE]
    is_enrolled = np.isin(persons, enrolled_people)
    gallery, mated, non_mated = map(
        np.flatnonzero, (is_enrolled & is_gallery, is_enrolled & ~is_gallery, ~is_enrolled)
    )
    results = {}
    for name, probes in probes_by_perturbation.items():
        probe_set = ProbeSet.from_probes(
            probes_by_perturbation["nothing"] + probes
        )  # the perturbed rows follow the originals
        splits = [Split(gallery.tolist(), (mated + sample_count).tolist())] + [
            Split(
                (gallery + sample_count * (person_ids[gallery] == person)).tolist(),
                [],
                (non_mated + sample_count).tolist(),
            )
            for person in enrolled_people
        ]
        scorer = build_template_scorer(probe_set.templates, stages.parameters.gate, target_fpir)
        trials = Trials.concatenate([run_split(person_ids, split, scorer, probe_set) for split in splits])
        results[name] = PerturbationResult(
            trials,
            compute_percent(probe_set.enrollable[sample_count:]),
            compute_percent(probe_set.comparable[sample_count:]),
        )
    return results


def _extract_perturbed_probes(stages: Stages, image_bgr: Image) -> dict[str, Probe]:
    """Return one probe per perturbation. The box is given, so a missed detection cannot hide an error."""
    detection, probes = stages.localizer.find_best_ear(image_bgr), {}
    for name, perturb in PERTURBATIONS.items():
        perturbed = perturb(image_bgr, detection.alignment.landmarks_xy)
        # A perturbation may downscale the image or crop its top rows.
        scale = perturbed.shape[1] / image_bgr.shape[1]
        box = (
            detection.box_xyxy * scale - np.array([0, 1, 0, 1]) * (scale * len(image_bgr) - len(perturbed))
        ).clip(0)
        probes[name] = extract_probe(stages, stages.localizer.align_box(perturbed, box, 1.0))
    return probes
