"""The YOLOv5s-MG paper's experiment, with one class per person: `python -m benchmarks.class_per_person
POINTING`.

The trained model is discarded. Boxes are model-labelled, by the built-in pipeline.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from earedge import Recognizer, read_image
from earedge.datasets.people import list_directory_samples, parse_pointing_pose
from earedge.datasets.yolo import DetectionSample
from earedge.detection.affine import build_affine, transform_points, warp_image
from earedge.detection.boxes import compute_bounding_box
from earedge.evaluation.detection import evaluate_detector
from earedge.evaluation.pages.document import Table, render_markdown_table
from earedge.training.detector import copy_matching_layers
from earedge.training.detector_loss import compute_detection_loss
from earedge.training.loop import Batch, Schedule, Task, train_network
from earedge.training.networks.detector import DetectorNet
from earedge.training.stages import build_detector
from earedge.training.weights import BUILTIN_WEIGHTS, load_detector

PERSON_COUNT, MIN_PAN, BATCH_SIZE = 10, 45, 16
IMAGE_WH, CROP_WH = (384, 288), (128, 128)
FULL_IMAGE_PROBABILITY = (
    0.15  # of a batch of full images, a quarter as large; crops around the ear train five times faster
)


def label_images(recognizer: Recognizer, directory: Path) -> list[tuple[int, DetectionSample]]:
    """Return the session and sample of each image with one usable ear, for the ten people with the most."""
    images_by_person = defaultdict(list)
    for sample in list_directory_samples(directory):
        if (pose := parse_pointing_pose(sample.path)) and abs(pose.pan) >= MIN_PAN:
            image = read_image(sample.path)
            if len(ears := recognizer.pipeline.localizer(image)) == 1 and not ears[0].rejection_reason:
                images_by_person[sample.person].append((pose.session, image, ears[0].box_xyxy[None]))
    return [
        (session, DetectionSample(image, box, np.array([class_id])))
        for class_id, person_images in enumerate(
            sorted(images_by_person.values(), key=len, reverse=True)[:PERSON_COUNT]
        )
        for session, image, box in person_images
    ]


def sample_batch(samples: list[DetectionSample], rng: np.random.Generator) -> Batch:
    """Return a batch with random translation, scale, mirroring and color gains."""
    size_wh, count = (
        (IMAGE_WH, BATCH_SIZE // 4) if rng.random() < FULL_IMAGE_PROBABILITY else (CROP_WH, BATCH_SIZE)
    )
    images, targets = [], []
    for index in range(count):
        sample = samples[rng.integers(len(samples))]
        corners = sample.boxes_xyxy.reshape(2, 2)
        linear = np.diag([rng.choice([-1, 1]), 1]) * rng.uniform(0.8, 1.25)
        matrix = build_affine(linear, corners.mean(axis=0), np.array(size_wh) * rng.uniform(0.3, 0.7, 2))
        gains = rng.uniform(0.7, 1.3) * rng.uniform(0.93, 1.07, 3)
        images.append(
            (warp_image(sample.image_bgr, matrix, size_wh, fill=114) * gains).clip(0, 255).astype(np.uint8)
        )
        targets.append([index, sample.class_ids[0], *compute_bounding_box(transform_points(corners, matrix))])
    return np.stack(images), np.array(targets, np.float32)


def train_detector(samples: list[DetectionSample], epochs: int, output_path: Path) -> DetectorNet:
    torch.manual_seed(0)
    network = DetectorNet("yolov5s-mg", [str(person) for person in range(PERSON_COUNT)])
    copy_matching_layers(load_detector(BUILTIN_WEIGHTS / "yolov5s-mg.safetensors")[0], network)
    task = Task(
        network,
        lambda rng: sample_batch(samples, rng),
        lambda heads, targets: compute_detection_loss(heads, network.anchors_wh, targets),
        lambda _: {},
        {},
    )
    for _ in train_network(
        task, Schedule(output_path, epochs * len(samples) // BATCH_SIZE, BATCH_SIZE, 1.5e-3, save_every=1000)
    ):
        pass
    return load_detector(output_path)[0]


def evaluate_split(
    train: list[DetectionSample], test: list[DetectionSample], epochs: int, temporary_directory: Path
) -> list[object]:
    detector = build_detector(
        train_detector(train, epochs, temporary_directory / "model.safetensors"), IMAGE_WH[::-1]
    )
    class_hits = [
        detector(sample.image_bgr, 0.05).class_ids[:1].tolist() == sample.class_ids.tolist()
        for sample in test
    ]
    recognizer = Recognizer(gallery=temporary_directory / "gallery.db", threads=1)
    for person in range(PERSON_COUNT):
        images = [("", sample.image_bgr) for sample in train if sample.class_ids[0] == person]
        recognizer.gallery.enrol(str(person), images, force=True)
    extractions = [
        (
            recognizer.pipeline.extractor(
                recognizer.pipeline.localizer.find_best_ear(probe.image_bgr).crop.gray
            ),
            probe,
        )
        for probe in test
    ]
    rank1_hits = [
        recognizer.matcher.find_best_match(extraction.template).name == str(probe.class_ids[0])
        for extraction, probe in extractions
    ]
    identified = [
        [ear.name for ear in recognizer.recognize(probe.image_bgr)] == [str(probe.class_ids[0])]
        for probe in test
    ]
    percentages = (f"{100 * np.mean(hits):.1f}" for hits in (class_hits, rank1_hits, identified))
    return [len(train), len(test), f"{evaluate_detector(detector, test).ap50:.3f}", *percentages]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pointing", type=Path)
    parser.add_argument("--epochs", type=int, default=150)
    options = parser.parse_args()
    samples = label_images(Recognizer(gallery="absent.db", threads=1), options.pointing)
    shuffled, fifth_count = (
        [samples[index][1] for index in np.random.default_rng(0).permutation(len(samples))],
        len(samples) // 5,
    )
    splits = {
        "At random, 3:1:1, as in the paper": (shuffled[: 3 * fifth_count], shuffled[4 * fifth_count :]),
        "One session, then the other": [
            [sample for sample_session, sample in samples if sample_session == session] for session in (1, 2)
        ],
    }
    rows = []
    for name, (train, test) in splits.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            rows.append([name, *evaluate_split(train, test, options.epochs, Path(temporary_directory))])
    columns = [
        "Split",
        "Train",
        "Test",
        "mAP50",
        "Class accuracy %",
        "earedge: rank-1 %",
        "earedge: TPIR %",
    ]
    print(render_markdown_table(Table(columns, rows)))


if __name__ == "__main__":
    main()
