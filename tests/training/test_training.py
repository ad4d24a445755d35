from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from earedge import EarEdgeError
from earedge.bundle.parameters import DetectorSpec
from earedge.datasets.synthetic2d.samples import generate_detection_sample, generate_landmark_sample
from earedge.detection.detector import Detector
from earedge.training.aligner import build_aligner_task
from earedge.training.anchors import fit_anchors
from earedge.training.crops import sample_ear_crop
from earedge.training.detector_loss import IGNORED, compute_detection_loss
from earedge.training.loop import Schedule, to_network_input, train_network
from earedge.training.qat import run_fake_quantized
from earedge.training.scenes import compose_scene
from earedge.training.weights import BUILTIN, load_aligner, load_detector
from tests.commands import run_earedge
from tests.synthetic import save_boxes, save_landmarks


def test_detection_loss_minimum_decodes_to_the_target_boxes():
    anchors = torch.tensor([[[8.0, 12]] * 3, [[20.0, 30]] * 3, [[50.0, 70]] * 3])
    targets = torch.tensor([[0, 1, 10, 20, 19, 36], [0, 0, 40, 12, 90, 88.0]])
    heads = [torch.zeros(1, 21, 96 // stride, 96 // stride, requires_grad=True) for stride in (8, 16, 32)]
    optimizer = torch.optim.Adam(heads, 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        compute_detection_loss(heads, anchors, targets).backward()
        optimizer.step()
    maps = [head[0].detach().permute(1, 2, 0).numpy() for head in heads]
    detections = Detector(None, DetectorSpec((96, 96), ["a", "b"], anchors.tolist(), 0.3)).decode(maps, 0.5)
    order = np.argsort(-detections.class_ids)
    assert detections.class_ids[order].tolist() == [1, 0]
    np.testing.assert_allclose(detections.boxes_xyxy[order], targets[:, 2:], atol=1)


def test_detection_loss_has_no_gradient_for_an_ignored_box():
    heads = [torch.zeros(1, 18, 96 // stride, 96 // stride, requires_grad=True) for stride in (8, 16, 32)]
    compute_detection_loss(
        heads, torch.full((3, 3, 2), 12.0), torch.tensor([[0, IGNORED, 14, 14, 26, 26.0]])
    ).backward()
    objectness = heads[0].grad[0, 4]
    assert objectness[2, 2] == 0 < objectness[8, 8]
    assert not heads[0].grad[0, :4].any()


def test_fit_anchors_recovers_clusters():
    clusters = np.array([[10.0, 20], [40, 60], [150, 200]])
    sizes = np.repeat(clusters, 50, axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (150, 2))
    np.testing.assert_allclose(fit_anchors(sizes, 3), clusters, rtol=0.03)


def test_augmentation_keeps_labels_aligned_with_the_image(recognizer):
    rng, scene, ear = np.random.default_rng(0), generate_detection_sample(0), generate_landmark_sample(0)
    ear = replace(ear, landmarks_xy=recognizer.pipeline.localizer(ear.image_bgr)[0].alignment.landmarks_xy)
    box_errors, point_errors = [], []
    for _ in range(15):
        composed = compose_scene([lambda: scene], [], [], 384, rng, whole=True)
        detections = recognizer.pipeline.localizer.detector(composed.image_bgr).boxes_xyxy
        box_errors += [
            np.abs(box - composed.boxes_xyxy).mean() for box in detections[: len(composed.boxes_xyxy)]
        ]
        crop = sample_ear_crop(ear, rng)
        point_errors.append(
            np.abs(
                recognizer.pipeline.localizer.align_whole_image(crop.image_bgr).alignment.landmarks_xy
                - crop.landmarks_xy
            ).mean()
        )
    assert len(box_errors) >= 10
    assert np.median(box_errors) < 6
    assert np.median(point_errors) < 1.5


def test_resumed_training_matches_uninterrupted_training(tmp_path):
    directory = save_landmarks(tmp_path / "ears")
    uninterrupted, resumed = (
        Schedule(tmp_path / f"{name}.safetensors", 6, 4, 1e-3, save_every=3)
        for name in ("uninterrupted", "resumed")
    )
    list(train_network(build_aligner_task(directory, uninterrupted), uninterrupted))
    list(islice(train_network(build_aligner_task(directory, resumed), resumed), 4))
    assert [progress.step for progress in train_network(build_aligner_task(directory, resumed), resumed)] == [
        4,
        5,
        6,
    ]
    torch.testing.assert_close(
        load_aligner(resumed.out)[0].state_dict(), load_aligner(uninterrupted.out)[0].state_dict()
    )
    assert not resumed.checkpoint.exists()


def test_train_detector_supports_multiple_classes(tmp_path):
    data, output_path = save_boxes(tmp_path, names=("Amber", "Blue")), tmp_path / "out.safetensors"
    process = run_earedge(
        "train",
        "detector",
        data,
        "--out",
        output_path,
        "--steps",
        3,
        "--batch-size",
        2,
        "--from-scratch",
        "--negatives",
        tmp_path / "images",
    )
    assert "step 3 of 3" in process.stderr
    assert load_detector(output_path)[0].class_names == ["Amber", "Blue"]
    with pytest.raises(EarEdgeError, match="holds detector, not aligner"):
        load_aligner(output_path)


def test_train_skips_a_corrupt_image_and_rejects_overwriting_its_input(tmp_path):
    directory, output_path = save_landmarks(tmp_path / "ears"), tmp_path / "out.safetensors"
    (directory / "2.png").write_bytes(b"text")
    command = ["train", "aligner", directory, "--out", output_path, "--steps", 2, "--batch-size", 2]
    assert "2.png: not an image" in run_earedge(*command, expect=1).stderr
    assert load_aligner(output_path)[1]["steps"] == 2
    assert "is a directory or an input" in run_earedge(*command, "--init", output_path, expect=2).stderr


def test_fake_quantization_approximates_float_and_has_finite_gradients():
    network, pixels = (
        load_detector(BUILTIN["detector"])[0],
        to_network_input(generate_detection_sample(0).image_bgr[None], torch.device("cpu")),
    )
    quantized, outlier_loss = run_fake_quantized(network, pixels)
    errors = [
        float((tensor.sigmoid() - other.sigmoid()).detach().abs().mean())
        for tensor, other in zip(quantized, network(pixels), strict=True)
    ]
    assert 0 < max(errors) < 0.05
    (outlier_loss + sum(tensor.square().mean() for tensor in quantized)).backward()
    assert all(tensor.grad.isfinite().all() for tensor in network.parameters())
    assert torch.equal(network(pixels)[0], load_detector(BUILTIN["detector"])[0](pixels)[0])
