"""Training the aligner on images with iBUG landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from earedge.arrays import Image
from earedge.datasets.ibug import LandmarkFile, LandmarkSample, list_landmark_files
from earedge.datasets.synthetic2d.samples import generate_landmark_sample
from earedge.datasets.yolo import DetectionSample, YoloDataset
from earedge.detection.aligner import Aligner, compute_cell_centers
from earedge.detection.boxes import compute_bounding_box
from earedge.detection.landmarks import LANDMARK_COUNT, classify_side, compute_mean_shape
from earedge.errors import EarEdgeError
from earedge.evaluation.landmarks import evaluate_aligner
from earedge.media.images import load_readable
from earedge.training.crops import (
    add_occlusion,
    occlude_side,
    sample_ear_crop,
    sample_face_crop,
    sample_hair_crop,
    sample_non_ear_crop,
    simulate_camera,
)
from earedge.training.defaults import ALIGNER
from earedge.training.loop import Batch, Schedule, Task
from earedge.training.negatives import load_negative_samples
from earedge.training.networks.aligner import AlignerNet
from earedge.training.scenes import SampleLoaders, load_random_sample
from earedge.training.stages import build_torch_backend
from earedge.training.weights import load_aligner


@dataclass(frozen=True)
class AlignerTrainingConfig:
    non_ear_probability: float = 0.3  # of a crop without an ear
    unusable_probability: float = 0.05  # of an ear that is too occluded to use
    max_occluded_fraction: float = 0.52  # of the landmarks of an ear that is labeled usable


DEFAULT_ALIGNER_TRAINING_CONFIG = AlignerTrainingConfig()


def build_aligner_task(
    directory: Path,
    schedule: Schedule,
    *,
    backgrounds_yaml: Path | None = None,
    init: Path | None = None,
    negatives: Sequence[Path] = (),
    synthetic_fraction: float = 0.0,
    config: AlignerTrainingConfig = DEFAULT_ALIGNER_TRAINING_CONFIG,
) -> Task[AlignerNet]:
    """Return the training task. `directory` holds `train` and `val`, or else every tenth image validates.

    Non-ear crops come from around the labeled ears, or from the YOLO dataset `backgrounds_yaml` if it is set.
    `synthetic_fraction` adds that fraction of synthetic ears.
    """
    if (directory / "train").is_dir():
        files, validation = list_landmark_files(directory / "train"), list_landmark_files(directory / "val")
    else:
        all_files = list_landmark_files(directory)
        files, validation = (
            [file for index, file in enumerate(all_files) if index % 10] or all_files,
            all_files[::10],
        )
    ears = list(load_readable(files, LandmarkFile.load))
    validation_samples = list(load_readable(validation, LandmarkFile.load))
    if not (ears and validation_samples):
        raise EarEdgeError(f"{directory}: too few of its images can be read")
    if backgrounds_yaml:
        backgrounds: SampleLoaders = [
            cache(file.load) for file in YoloDataset(backgrounds_yaml).list_readable_split("train")
        ]
    else:
        backgrounds = [partial(_to_detection_sample, ear) for ear in ears]
    torch.manual_seed(schedule.seed)
    network = load_aligner(init)[0] if init else AlignerNet()
    network.mean_shape_xy.copy_(torch.from_numpy(compute_mean_shape([ear.landmarks_xy for ear in ears])))
    ears += [generate_landmark_sample(seed) for seed in range(round(synthetic_fraction * len(ears)))]

    def validate(candidate: AlignerNet) -> dict[str, float]:
        scores = evaluate_aligner(Aligner(build_torch_backend(candidate), ALIGNER), validation_samples)
        return {"mean_error": scores.mean_error, "side_right": scores.side_right}

    make_batch = partial(
        _sample_batch, ears, backgrounds, load_negative_samples(negatives), schedule.batch_size, config
    )
    metadata = {"trained_on": f"{len(files)} ears"}
    return Task(network, make_batch, compute_alignment_loss, validate, metadata, bfloat16_on_cpu=True)


def _to_detection_sample(ear: LandmarkSample) -> DetectionSample:
    return DetectionSample(ear.image_bgr, compute_bounding_box(ear.landmarks_xy)[None], np.zeros(1, np.int64))


def _sample_batch(
    ears: list[LandmarkSample],
    backgrounds: SampleLoaders,
    negatives: list[DetectionSample],
    batch_size: int,
    config: AlignerTrainingConfig,
    rng: np.random.Generator,
) -> Batch:
    """Return crops, their landmarks, and two flags per crop: usable ear, and left ear."""
    crops, landmarks, flags = (
        [],
        np.zeros((batch_size, LANDMARK_COUNT, 2), np.float32),
        np.zeros((batch_size, 2), np.float32),
    )
    for index, draw in enumerate(rng.random(batch_size)):
        sample_background = partial(_sample_non_ear, backgrounds, negatives, rng)
        if draw < config.non_ear_probability:
            crops.append(sample_background())
            continue
        ear = sample_ear_crop(ears[rng.integers(len(ears))], rng)
        if draw < config.non_ear_probability + config.unusable_probability:
            crops.append(occlude_side(ear, sample_background(), rng.uniform(0.6, 1), rng))
            continue
        crop, occluded_fraction = add_occlusion(ear, rng) if 0.74 < draw < 0.95 else (ear.image_bgr, 0)
        crops.append(
            occlude_side(ear, sample_background(), rng.uniform(0, 0.3), rng) if draw > 0.95 else crop
        )
        if occluded_fraction < config.max_occluded_fraction:
            landmarks[index], flags[index] = (
                ear.landmarks_xy,
                (1, classify_side(ear.landmarks_xy) == "left"),
            )
    return np.stack([simulate_camera(crop, rng) for crop in crops]), landmarks, flags


def _sample_non_ear(
    backgrounds: SampleLoaders, negatives: list[DetectionSample], rng: np.random.Generator
) -> Image:
    draw = rng.random()
    if draw < 0.06:
        return sample_hair_crop(rng)
    if draw < 0.55 and negatives:
        return (sample_face_crop if draw < 0.3 else sample_non_ear_crop)(
            negatives[rng.integers(len(negatives))], rng
        )
    return sample_non_ear_crop(load_random_sample(backgrounds, rng), rng)


def compute_alignment_loss(outputs: list[Tensor], landmarks_xy: Tensor, flags: Tensor) -> Tensor:
    """Sum the soft-argmax distance, the cross-entropy to bilinear heatmaps, and that of the flags."""
    usable = flags[:, 0]
    log_heatmaps = outputs[0].float().flatten(2).log_softmax(2)
    grid_size = outputs[0].shape[2]
    centers = torch.from_numpy(compute_cell_centers(grid_size, ALIGNER.crop_px)).to(log_heatmaps.device)
    distance = ((log_heatmaps.exp() @ centers - landmarks_xy).square().sum(2) + 0.25).sqrt().mean(1)
    axis_weights = (
        1 - (landmarks_xy[..., None] - centers[:grid_size, 0]).abs() * grid_size / ALIGNER.crop_px
    ).clamp(min=0)
    target_heatmaps = (axis_weights[:, :, 1, :, None] * axis_weights[:, :, 0, None, :]).flatten(2)
    heatmap_loss = -(target_heatmaps * log_heatmaps).sum(2).mean(1)
    flag_losses = binary_cross_entropy_with_logits(
        outputs[1].float().flatten(1), 0.002 + 0.996 * flags, reduction="none"
    )
    return (usable * (0.4 * distance + 0.5 * heatmap_loss + flag_losses[:, 1]) + flag_losses[:, 0]).mean()
