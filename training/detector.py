"""Training the detector on a YOLO dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from earedge.datasets.synthetic2d.samples import generate_detection_sample
from earedge.datasets.yolo import DetectionFile, DetectionSample, YoloDataset
from earedge.errors import EarEdgeError
from earedge.evaluation.detection import evaluate_detector
from earedge.media.images import downscale_image
from earedge.training.anchors import fit_anchors
from earedge.training.detector_loss import IGNORED, compute_detection_loss
from earedge.training.imagenet import load_imagenet_backbone
from earedge.training.loop import Batch, Schedule, Task
from earedge.training.negatives import load_negative_samples
from earedge.training.networks.detector import ARCHITECTURES, DetectorNet
from earedge.training.scenes import DEFAULT_SCENE_CONFIG, SampleLoaders, SceneConfig, compose_scene
from earedge.training.stages import build_coarse_to_fine_detector, build_detector
from earedge.training.weights import load_detector


@dataclass(frozen=True)
class DetectorTrainingConfig:
    mosaic_px: int = 160  # side of a mosaic; small scenes train fastest, and most ears are small
    # Sides of a close-up, in which an ear can fill the coarse input or the exported one. Global pooling makes the
    # network depend on the input size, so it needs both.
    close_up_px: tuple[int, ...] = (256, 384, 448)
    close_up_probability: float = 0.45  # of a batch of close-ups
    max_image_px: int = 1280  # longer side of a training image, after downscaling
    max_cached_images: int = 3000  # decoded images kept in memory
    scene: SceneConfig = DEFAULT_SCENE_CONFIG


DEFAULT_DETECTOR_TRAINING_CONFIG = DetectorTrainingConfig()


def build_detector_task(
    data_yaml: Path,
    architecture: str,
    schedule: Schedule,
    *,
    init: Path | None = None,
    from_scratch: bool = False,
    negatives: Sequence[Path] = (),
    synthetic_fraction: float = 0.0,
    config: DetectorTrainingConfig = DEFAULT_DETECTOR_TRAINING_CONFIG,
) -> Task[DetectorNet]:
    """Return the training task. `synthetic_fraction` adds that fraction of synthetic images.

    The weights file `init` initializes every layer of matching shape. Without it, a MobileNet backbone starts
    from ImageNet weights, unless `from_scratch` is set.
    """
    dataset = YoloDataset(data_yaml)
    files, validation = dataset.split_for_training()
    if not any(len(file.class_ids) for file in files):
        raise EarEdgeError(f"{data_yaml}: the `train` split has no boxes")
    loaders: list[Callable[[], DetectionSample]] = [
        partial(_load_downscaled, file, config.max_image_px) for file in files
    ]
    loaders[: config.max_cached_images] = [cache(load) for load in loaders[: config.max_cached_images]]
    clutter = [load for load, file in zip(loaders, files, strict=True) if not len(file.class_ids)]
    loaders += [
        cache(partial(generate_detection_sample, seed))
        for seed in range(round(synthetic_fraction * len(files)))
    ]
    negative_loaders = [partial(replace, sample) for sample in load_negative_samples(negatives)]
    make_batch = partial(_sample_batch, loaders, clutter, negative_loaders, schedule.batch_size, config)

    torch.manual_seed(schedule.seed)
    network = DetectorNet(architecture, dataset.class_names)
    rng = np.random.default_rng(schedule.seed)
    targets = np.concatenate([make_batch(rng)[1] for _ in range(min(schedule.steps, 40))])
    boxes = targets[targets[:, 1] != IGNORED, 2:]
    anchors = fit_anchors(boxes[:, 2:] - boxes[:, :2], network.anchors_wh.numel() // 2)
    network.anchors_wh.copy_(torch.from_numpy(anchors).view_as(network.anchors_wh))
    if init:
        copy_matching_layers(load_detector(init)[0], network)
    elif (
        not from_scratch
        and ARCHITECTURES[architecture].backbone == "mobilenet"
        and not schedule.checkpoint.exists()
    ):
        load_imagenet_backbone(network.backbone)

    def validate(candidate: DetectorNet) -> dict[str, float]:
        single_pass, coarse_to_fine = (
            evaluate_detector(build(candidate), (file.load() for file in validation))
            for build in (build_detector, build_coarse_to_fine_detector)
        )
        return {
            "ap50": single_pass.ap50,
            "ap50_95": single_pass.ap50_95,
            "coarse_to_fine_ap50": coarse_to_fine.ap50,
        }

    return Task(
        network,
        make_batch,
        lambda heads, targets: compute_detection_loss(heads, network.anchors_wh, targets),
        validate,
        metadata={"trained_on": f"{len(files)} photos"},
    )


def _load_downscaled(file: DetectionFile, max_image_px: int) -> DetectionSample:
    sample = file.load()
    image, scale = downscale_image(sample.image_bgr, max_image_px)
    return DetectionSample(image, sample.boxes_xyxy * scale, sample.class_ids)


def _sample_batch(
    loaders: SampleLoaders,
    clutter: SampleLoaders,
    negatives: SampleLoaders,
    batch_size: int,
    config: DetectorTrainingConfig,
    rng: np.random.Generator,
) -> Batch:
    close_up = bool(rng.random() < config.close_up_probability)
    size_px, count = (
        (int(rng.choice(config.close_up_px)), max(2, batch_size // 3))
        if close_up
        else (config.mosaic_px, batch_size)
    )
    scenes = [
        compose_scene(loaders, clutter, negatives, size_px, rng, whole=close_up, config=config.scene)
        for _ in range(count)
    ]
    targets = [
        np.column_stack([np.full(len(scene.class_ids), index), scene.class_ids, scene.boxes_xyxy])
        for index, scene in enumerate(scenes)
    ]
    return np.stack([scene.image_bgr for scene in scenes]), np.concatenate(targets).astype(np.float32)


def copy_matching_layers(source: DetectorNet, target: DetectorNet) -> None:
    """Copy each tensor of `source` whose name and shape match one of `target`."""
    target_state = target.state_dict()
    matching = {
        name: value
        for name, value in source.state_dict().items()
        if name in target_state and target_state[name].shape == value.shape
    }
    target.load_state_dict(matching, strict=False)
