"""Detection data with YOLO labels: boxes, polygons or poses."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earedge.arrays import Floats, Image, Ints
from earedge.datasets.text import read_numbered_rows
from earedge.datasets.yolo_layout import Layout, list_label_paths
from earedge.detection.boxes import compute_bounding_box, convert_cxcywh_to_xyxy
from earedge.errors import EarEdgeError
from earedge.media.images import load_readable, read_image

COORDINATE_TOLERANCE = 0.05  # labeling tools let a box extend slightly past the image

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DetectionSample:
    image_bgr: Image
    boxes_xyxy: Floats
    class_ids: Ints


@dataclass(frozen=True)
class DetectionFile:
    path: Path
    normalized_xyxy: Floats
    class_ids: Ints

    def load(self) -> DetectionSample:
        image = read_image(self.path)
        height, width = image.shape[:2]
        return DetectionSample(image, self.normalized_xyxy * np.array([width, height] * 2), self.class_ids)


class YoloDataset:
    def __init__(self, path: Path) -> None:
        self._layout = Layout.read(path)
        self.path, self.class_names = self._layout.config_path, self._layout.class_names

    def has_split(self, name: str) -> bool:
        """Return whether the split has labels. Tools often declare a split that is missing, empty or unlabeled."""
        try:
            return any(map(_find_label_file, self._layout.list_images(name)))
        except EarEdgeError:
            return False

    def list_split(self, name: str) -> list[DetectionFile]:
        """Return the split's files with their labels. A dataset's only split serves for any `name`."""
        split_sources = self._layout.split_sources
        if name not in split_sources and len(split_sources) == 1:
            logger.info("%s has no `%s` split, so all of its images are used", self.path, name)
            (name,) = split_sources
        if name not in split_sources:
            raise EarEdgeError(f"{self.path}: has no `{name}` split")
        if not (paths := self._layout.list_images(name)):
            raise EarEdgeError(
                f"{self.path}: the `{name}` split has no images in {', '.join(split_sources[name])}"
            )
        if not any(map(_find_label_file, paths)):
            tried = ", ".join(map(str, list_label_paths(paths[0])))
            raise EarEdgeError(
                f"{self.path}: the `{name}` split has no label files; for its first image, tried {tried}"
            )
        return [self._read_labels(path) for path in paths]

    def list_readable_split(self, name: str) -> list[DetectionFile]:
        """Decode every image first, so that an unreadable one is logged and excluded before a long job."""
        return [file for file, _ in load_readable(self.list_split(name), lambda file: (file, file.load()))]

    def split_for_training(self) -> tuple[list[DetectionFile], list[DetectionFile]]:
        """Return the training and validation files. Without a `val` split, every tenth image validates."""
        files = self.list_readable_split("train")
        if self.has_split("val"):
            return files, self.list_readable_split("val")
        logger.info("%s has no labeled `val` split, so every tenth image validates", self.path)
        return [file for index, file in enumerate(files) if index % 10], files[::10]

    def _read_labels(self, image_path: Path) -> DetectionFile:
        label_path = _find_label_file(image_path)
        rows = read_numbered_rows(label_path) if label_path else []
        labels = [
            self._parse_label(tokens, f"{label_path}, line {line_number}") for line_number, tokens in rows
        ]
        boxes = np.array([box for _, box in labels], np.float32).reshape(-1, 4)
        return DetectionFile(image_path, boxes, np.array([class_id for class_id, _ in labels], np.int64))

    def _parse_label(self, tokens: list[str], location: str) -> tuple[int, Floats]:
        """Return the class and normalized box of one label line. `location` prefixes error messages."""
        format_error = f"{location}: expected `class x y width height`, found `{' '.join(tokens[:12])}`"
        try:
            values = np.array(tokens, np.float64)
        except ValueError:
            raise EarEdgeError(format_error) from None
        class_id, numbers, keypoints = values[0], values[1:], self._layout.keypoint_value_count
        if len(numbers) < 4 or not np.isfinite(values).all():
            raise EarEdgeError(format_error)
        if keypoints and len(numbers) - 4 not in (0, 1, keypoints, keypoints + 1):
            raise EarEdgeError(
                f"{location}: `kpt_shape` asks for {keypoints} numbers after the box, not {len(numbers) - 4}"
            )
        is_polygon = not keypoints and len(numbers) > 5  # a fifth number is a track or a confidence
        if is_polygon and (len(numbers) % 2 or 2 in numbers[6::3]):  # 2 marks a visible keypoint
            raise EarEdgeError(f"{location}: looks like a pose label, but {self.path} has no `kpt_shape`")
        if class_id not in range(len(self.class_names)):
            raise EarEdgeError(f"{location}: class {tokens[0]} is not in `names` of {self.path}")
        if np.abs((numbers if is_polygon else numbers[:4]) - 0.5).max() > 0.5 + COORDINATE_TOLERANCE:
            raise EarEdgeError(
                f"{location}: coordinates must be fractions of the image from 0 to 1, not pixels"
            )
        box = (
            compute_bounding_box(numbers.reshape(-1, 2))
            if is_polygon
            else convert_cxcywh_to_xyxy(numbers[:4])
        )
        if (box[2:] <= box[:2]).any():
            raise EarEdgeError(f"{location}: the box has no area")
        return int(class_id), box.clip(0, 1)


def _find_label_file(image_path: Path) -> Path | None:
    return next((path for path in list_label_paths(image_path) if path.exists()), None)
