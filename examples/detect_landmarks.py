"""Print each ear's box and 55 landmarks as a line of JSON, without earedge.

    pip install onnxruntime numpy pillow
    python detect_landmarks.py bundle/detector-fp32.onnx bundle/aligner-fp32.onnx image.jpg

It takes any ONNX files from `earedge export`, and reads every parameter from their metadata.
It follows steps 1 to 4 of docs/bundle-format.md, with Pillow's interpolation.
"""

import argparse
import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


class Model:
    def __init__(self, path, role):
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        stored = self.session.get_modelmeta().custom_metadata_map
        if stored.get("role") != json.dumps(role):
            sys.exit(f"{path}: its metadata does not have the role {role}. Export it with a current earedge")
        self.metadata = {key: json.loads(value) for key, value in stored.items()}

    def run(self, image):
        """Return the output maps by name, each rows × columns × channels."""
        batch, is_planar = np.asarray(image)[None], self.metadata["layout"] == "NCHW"
        if is_planar:
            batch = batch.transpose(0, 3, 1, 2) * np.float32(self.metadata["input_scale"])
        names = [output.name for output in self.session.get_outputs()]
        maps = [one[0] for one in self.session.run(names, {"image": batch})]
        return {
            name: one.transpose(1, 2, 0) if is_planar else one for name, one in zip(names, maps, strict=True)
        }


def sigmoid(logits):
    return 0.5 + 0.5 * np.tanh(logits / 2)


def detect_ears(detector, image):
    """Yield each ear's box (x0, y0, x1, y1) in the image's pixels, and its confidence."""
    metadata = detector.metadata
    input_wh = np.array(metadata["input_hw"][::-1])
    image_wh = np.array(image.size)
    resized_wh = np.maximum(np.rint(image_wh * (input_wh / image_wh).min()), 1).astype(int)
    letterboxed = Image.new("RGB", input_wh.tolist(), (metadata["padding_value"],) * 3)
    letterboxed.paste(image.resize(resized_wh.tolist(), Image.Resampling.BILINEAR))
    for box, confidence in suppress_boxes(*decode_boxes(detector.run(letterboxed), metadata), metadata):
        clipped = (box * np.tile(image_wh / resized_wh, 2)).clip(0, np.tile(image_wh, 2))
        if (clipped[2:] > clipped[:2]).all():
            yield clipped, confidence


def decode_boxes(maps, metadata):
    """Return the confident boxes in input pixels, and their confidences, in descending order."""
    boxes, confidences = [], []
    for level, stride in enumerate(metadata["strides"]):
        values = maps[f"stride{stride}"]
        cells = np.stack(np.meshgrid(range(values.shape[1]), range(values.shape[0])), axis=-1)
        if metadata["head"] == "anchored":
            anchors_wh = np.array(metadata["anchors_wh"][level])
            values = sigmoid(values.reshape(*values.shape[:2], len(anchors_wh), -1))
            centers = (cells[:, :, None] - 0.5 + 2 * values[..., :2]) * stride
            half_sizes = 2 * values[..., 2:4] ** 2 * anchors_wh
            corners = centers - half_sizes, centers + half_sizes
            scores = values[..., 4] * (values[..., 5:].max(-1) if len(metadata["class_names"]) > 1 else 1)
        else:
            corners = (cells + 0.5 - values[..., :2]) * stride, (cells + 0.5 + values[..., 2:4]) * stride
            scores = sigmoid(values[..., 4:].max(-1))
        is_confident = scores >= metadata["min_confidence"]
        boxes.append(np.concatenate(corners, axis=-1)[is_confident])
        confidences.append(scores[is_confident])
    order = np.argsort(-np.concatenate(confidences))
    return np.concatenate(boxes)[order], np.concatenate(confidences)[order]


def suppress_boxes(boxes, confidences, metadata):
    """Yield the weighted mean box and the highest confidence of each group of overlapping boxes."""
    while len(boxes):
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        overlaps = (np.minimum(boxes[0, 2:], boxes[:, 2:]) - np.maximum(boxes[0, :2], boxes[:, :2])).clip(0)
        intersections = overlaps.prod(axis=1)
        iou = intersections / (areas[0] + areas - intersections + 1e-9)
        iou[0] = 1
        weights = np.maximum(iou - metadata["nms_max_iou"], 0) * confidences**2
        yield np.average(boxes, axis=0, weights=weights), float(confidences[0])
        is_nested = intersections > metadata["nms_max_nested"] * np.minimum(areas, areas[0])
        remains = (iou <= metadata["nms_max_iou"]) & ~(is_nested & (iou > metadata["nms_min_nested_iou"]))
        boxes, confidences = boxes[remains], confidences[remains]


def find_landmarks(aligner, image, box):
    """Return the landmarks, whether the ear is a left one, and the aligner's confidence."""
    points, is_left, _ = run_aligner(aligner, image, np.eye(2), box.reshape(2, 2) - 0.5)
    # The second pass sees the ear upright, and mirrored to a left ear.
    axis = np.linalg.eigh(np.cov(points.T))[1][:, 1]
    dx, dy = axis if axis @ (points[15:19].sum(0) - points[2:6].sum(0)) > 0 else -axis
    return run_aligner(aligner, image, np.array([(dy, -dx) if is_left else (-dy, dx), (dx, dy)]), points)


def run_aligner(aligner, image, rotation, points):
    """Run one pass, on a crop around `points` whose axes are the rows of `rotation`."""
    size, rotated = aligner.metadata["input_hw"][0], points @ rotation.T
    low, high = rotated.min(axis=0), rotated.max(axis=0)
    # From crop pixels to image pixels: linear @ point + offset.
    linear = rotation.T * max(*(high - low), 1) / (size * aligner.metadata["ear_share"])
    offset = rotation.T @ (low + high) / 2 - linear @ np.full(2, (size - 1) / 2)
    # Pillow puts pixel centers at halves. Oversampling avoids aliasing on a large ear.
    oversampling = 4
    coefficients = (
        np.column_stack([linear / oversampling, offset + 0.5 - linear @ (0.5, 0.5)]).ravel().tolist()
    )
    crop = image.transform(
        (oversampling * size,) * 2, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR
    )
    maps = aligner.run(crop.reduce(oversampling))
    heatmaps, (confidence, left_probability) = maps["heatmaps"], sigmoid(maps["ear_logits"].ravel())
    weights = np.exp(heatmaps - heatmaps.max(axis=(0, 1)))
    weights /= weights.sum(axis=(0, 1))
    centers = (np.arange(len(heatmaps)) + 0.5) * size / len(heatmaps) - 0.5
    in_crop = np.column_stack([centers @ weights.sum(axis=0), centers @ weights.sum(axis=1)])
    is_left = (left_probability > 0.5) != (np.linalg.det(rotation) < 0)
    return in_crop @ linear.T + offset, is_left, float(confidence)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("detector", "aligner", "image"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    detector, aligner = Model(arguments.detector, "detector"), Model(arguments.aligner, "aligner")
    image = ImageOps.exif_transpose(Image.open(arguments.image)).convert("RGB")
    for box, confidence in detect_ears(detector, image):
        landmarks, is_left, aligner_confidence = find_landmarks(aligner, image, box)
        ear = {
            "box": box.round(1).tolist(),
            "confidence": round(confidence, 3),
            "side": "left" if is_left else "right",
            "is_usable": aligner_confidence >= aligner.metadata["min_confidence"],
            "landmarks": landmarks.round(1).tolist(),
        }
        sys.stdout.write(json.dumps(ear) + "\n")


if __name__ == "__main__":
    main()
