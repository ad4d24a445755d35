"""The hand-set tuning values of detection. Values that were fitted to the models are in the bundle."""

from dataclasses import dataclass

from earedge.detection.detector import DEFAULT_NMS_CONFIG, NmsConfig


@dataclass(frozen=True)
class TilingConfig:
    """Tiled inference, for images with many small ears."""

    # Detections in the whole image from which tiling is considered.
    min_detection_count: int = 5
    # Ear height, in pixels of the detector's input, that tiling aims for. It misses many smaller, adjacent ears.
    target_ear_px: int = 30
    # Tiles along each axis.
    max_tiles_per_axis: int = 3
    # Median ear heights by which a box's center may lie outside its tile. Boxes further out may be truncated.
    center_tolerance: float = 0.25


@dataclass(frozen=True)
class CoarseToFineConfig:
    """Coarse-to-fine detection. Sizes are in pixels of the detector's input."""

    # The range that the coarse pass keeps an ear of `min_ear` within, where that option is set.
    coarse_ear_px: tuple[float, float] = (8, 24)
    # Each side of the coarse input is a multiple of it. Every distinct size is compiled separately.
    size_step_px: int = 64
    # A small proposal with a confidence between these two gets a window.
    min_proposal_confidence: float = 0.04
    max_proposal_confidence: float = 0.75
    # The side of a window.
    window_px: int = 96
    # The square root of the proposal's area in it, so that an edge-on ear gets more resolution, and the limit on
    # the proposal's longer side.
    window_ear_px: float = 32.5
    max_window_ear_px: float = 70
    # The proposal's weight in the confidence of a window's detection. Only the coarse pass sees the whole head.
    proposal_weight: float = 0.3
    # With more windows than this, one pass at the exported input size replaces them.
    max_window_count: int = 8


@dataclass(frozen=True)
class DetectionConfig:
    coarse_to_fine: CoarseToFineConfig = CoarseToFineConfig()
    nms: NmsConfig = DEFAULT_NMS_CONFIG
    tiling: TilingConfig = TilingConfig()
    # Height over width from which an image without a usable detection is tried as a tight crop of one ear.
    min_tight_crop_aspect: float = 0.8


DEFAULT_DETECTION_CONFIG = DetectionConfig()
