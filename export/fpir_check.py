"""Measures a bundle's FPIR before it is written, on people and perturbations that training has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

from earedge.arrays import Image
from earedge.datasets.people import list_directory_samples
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.errors import EarEdgeError
from earedge.evaluation.identity.metrics import count_decisions
from earedge.evaluation.identity.probes import Stages
from earedge.evaluation.identity.worn import MAX_FPIR_PERCENT, LabeledImage, run_occlusion_trials
from earedge.media.images import load_readable, read_image
from earedge.recognition.matching import DEFAULT_TARGET_FPIR
from earedge.system.progress import Progress


@dataclass(frozen=True)
class FpirCheckConfig:
    first_synthetic_person: int = 2_000_000  # apart from the people of training, the demo and the tests
    synthetic_person_count: int = 48
    images_per_person: int = 2
    min_real_person_count: int = 10  # in `--strangers`
    min_tpir_percent: float = 50.0  # without perturbation; a threshold that identifies nobody also fails


DEFAULT_CONFIG = FpirCheckConfig()


def check_fpir(
    stages: Stages, strangers: Path | None, progress: Progress, config: FpirCheckConfig = DEFAULT_CONFIG
) -> dict[str, float]:
    """Return the FPIR in percent under each perturbation. Raise EarEdgeError if FPIR or TPIR fails its limit.

    `strangers` has one subdirectory per person, and is evaluated in addition to synthetic people.
    """
    datasets = {"synthetic people": list(_generate_people(config))}
    if strangers:
        datasets[str(strangers)] = list(
            load_readable(list_directory_samples(strangers), lambda one: (one.person, read_image(one.path)))
        )
        if len({person for person, _ in datasets[str(strangers)]}) < config.min_real_person_count:
            raise EarEdgeError(
                f"{strangers}: needs {config.min_real_person_count} people whom training has not seen"
            )
    fpir_percents: dict[str, float] = {}
    for name, images in datasets.items():
        results = run_occlusion_trials(stages, _label_images(images), DEFAULT_TARGET_FPIR, progress)
        for perturbation, result in results.items():
            fpir_percents[perturbation] = max(
                fpir_percents.get(perturbation, 0), round(result.fpir_percent, 3)
            )
            # One perturbation has few non-mated probes, so test the lower confidence bound of its FPIR.
            if count_decisions(result.trials)["intervals"]["strangers_named"][0] > MAX_FPIR_PERCENT:
                raise _build_error(f"its FPIR is {result.fpir_percent:.1f}% with {perturbation}", name)
        if (overall := fmean(result.fpir_percent for result in results.values())) > MAX_FPIR_PERCENT:
            raise _build_error(f"its mean FPIR is {overall:.1f}%", name)
        if results["nothing"].tpir_percent < config.min_tpir_percent:
            raise _build_error(f"its TPIR is only {results['nothing'].tpir_percent:.0f}%", name)
    return fpir_percents


def _build_error(finding: str, people: str) -> EarEdgeError:
    return EarEdgeError(
        f"the decision threshold failed its check on {people}: {finding}. Nothing was written. Train on more "
        "people, add --heads, or leave out --aligner, --describer and --features"
    )


def _generate_people(config: FpirCheckConfig) -> Iterator[tuple[str, Image]]:
    for person, shot in product(range(config.synthetic_person_count), range(config.images_per_person)):
        sample = generate_portrait(config.first_synthetic_person + person, shot, (256, 256), ear_fraction=0.4)
        yield str(person), sample.image_bgr


def _label_images(images: list[tuple[str, Image]]) -> list[LabeledImage]:
    """Mark each person's first image as the enrollment sample."""
    first = {person: row for row, (person, _) in reversed(list(enumerate(images)))}
    return [LabeledImage(person, image, row == first[person]) for row, (person, image) in enumerate(images)]
