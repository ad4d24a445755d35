"""False positive detections on images without a usable ear."""

from collections import Counter
from collections.abc import Callable, Iterable

import cv2

from earedge.arrays import Image
from earedge.detection.ear_localizer import AlignedDetection
from earedge.errors import EarEdgeError
from earedge.evaluation.identity.probes import Stages, extract_probe

ENLARGED_PX = 720
EDGE_ON_ASPECT, EDGE_ON_WIDTH = (
    0.7,
    0.27,
)  # maximum box width, relative to its height and to the image's width
CENTER_MARGIN = 0.1  # fraction of the image's width on either side of its center


def _enlarge_image(image: Image) -> Image:
    return cv2.resize(image, None, fx=ENLARGED_PX / len(image), fy=ENLARGED_PX / len(image))


def _blur_image(image: Image) -> Image:
    return cv2.GaussianBlur(_enlarge_image(image), (0, 0), ENLARGED_PX / 120)


VARIANTS: dict[str, Callable[[Image], Image]] = {
    "as_given": lambda image: image,
    "enlarged": _enlarge_image,
    "softened": _blur_image,
    "washed_out": lambda image: cv2.convertScaleAbs(_blur_image(image), alpha=0.55, beta=105),
}


def evaluate_negatives(stages: Stages, images_bgr: Iterable[Image]) -> dict[str, float]:
    """Count the images with a false positive in each variant, and the false positives that reach matching."""
    counts = Counter({"pictures": 0} | {f"boxed_{name}": 0 for name in VARIANTS} | {"compared": 0})
    for original in images_bgr:
        counts["pictures"] += 1
        for name, transform in VARIANTS.items():
            image = transform(original)
            false_positives = [
                detection for detection in stages.localizer(image) if not _is_edge_on_ear(detection, image)
            ]
            counts[f"boxed_{name}"] += bool(false_positives)
            counts["compared"] += sum(
                extract_probe(stages, detection).rejection_reason is None for detection in false_positives
            )
    if not counts["pictures"]:
        raise EarEdgeError("none of the images can be read")
    return dict(counts)


def _is_edge_on_ear(detection: AlignedDetection, image: Image) -> bool:
    """Return whether the box is narrow and off-center, as a frontal face's own ears are."""
    x0, y0, x1, y1 = detection.box_xyxy.tolist()
    is_narrow = x1 - x0 < min(EDGE_ON_ASPECT * (y1 - y0), EDGE_ON_WIDTH * image.shape[1])
    return bool(is_narrow and abs((x0 + x1) / 2 / image.shape[1] - 0.5) > CENTER_MARGIN)
