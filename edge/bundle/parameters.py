"""The parameters fitted to a bundle's models, and stored with them. A default is the value for older formats.

Field names are keys of `manifest.json`. msgspec checks each field's range as it decodes the manifest, and
`validation.py` checks the constraints between fields.
"""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

Fraction = Annotated[float, Meta(ge=0, le=1)]
PositiveFraction = Annotated[float, Meta(gt=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Pixels = Annotated[int, Meta(ge=1, le=8192)]
# Unrelated templates have a cosine similarity near 0, so a threshold at or below 0 would accept them.
SimilarityThreshold = PositiveFraction


@dataclass(frozen=True)
class DetectorSpec:
    """What preprocessing and decoding need to know about the detector."""

    input_hw: tuple[Pixels, Pixels]  # height and width of the letterboxed input
    class_names: Annotated[list[str], Meta(min_length=1)]  # by class index
    # Levels × anchors × (width, height), in input pixels. Empty for an anchor-free head, whose maps hold
    # the distances to the left, top, right and bottom edge in cells, then one logit per class.
    anchors_wh: list[list[Annotated[list[Positive], Meta(min_length=2, max_length=2)]]]
    min_confidence: float  # detections below it are dropped; strictly between 0 and 1
    # The largest input of a coarse pass. None unless the weights were validated for it, and the files can be resized.
    coarse_hw: tuple[Pixels, Pixels] | None = None


@dataclass(frozen=True)
class AlignerSpec:
    """The square crop that the aligner takes."""

    crop_px: Pixels  # side length
    ear_share: PositiveFraction  # the ear box's longer side over `crop_px`; the rest is margin for box error


@dataclass(frozen=True)
class LocalizerThresholds:
    """The detector and aligner confidences at which a box is accepted as an ear."""

    likely: Fraction  # accept if both confidences reach it
    sure_detection: Fraction  # accept if the detector's confidence alone reaches it
    sure_alignment: Fraction  # accept if the aligner's confidence alone reaches it
    # The box's longer side over the image's shorter side. A larger box is accepted only if the aligner's
    # confidence reaches `QualityLimits.min_confidence`.
    max_doubted_size: Fraction
    close_up_fill: Fraction  # minimum ear size over image size, to treat a whole image as one ear


@dataclass(frozen=True)
class CropSpec:
    """The normalized crop, and MDFNet's histogram blocks on it."""

    size_hw: tuple[Pixels, Pixels]
    fill_wh: tuple[PositiveFraction, PositiveFraction]  # the mean shape's extent over the crop's size
    block_hw: tuple[Pixels, Pixels]  # the area of one histogram
    cell_hw: tuple[Pixels, Pixels]  # the stride between blocks


@dataclass(frozen=True)
class QualityLimits:
    """A crop beyond any of these limits is rejected before matching."""

    min_height_px: Positive  # ear height in the source image
    min_width_px: Annotated[float, Meta(ge=0, le=1e6)]  # ear width in the source image
    min_confidence: Fraction  # the aligner's probability of a usable ear
    max_misfit: Fraction  # mean residual of the affine fit to the mean shape, in ear heights
    min_aspect: Fraction  # width over height, relative to the mean shape's; small for an edge-on ear
    min_sharpness: Fraction  # ratio of high-frequency to mid-frequency energy
    min_steadiness: Fraction  # sharpness in the least sharp direction, which motion blur lowers; 0 disables
    max_cut_off: Fraction  # fraction of the landmarks outside the image
    # The embedding network estimates the rest.
    max_hidden: Fraction  # occluded fraction of the ear: hair, objects and glare
    max_in_bowl: Fraction  # fraction of the concha that an object occludes
    max_glare: Fraction  # saturated fraction of the ear
    max_blur_px: Positive  # blur, in pixels of the normalized crop


@dataclass(frozen=True)
class SimilarityThresholds:
    """Cosine similarity thresholds for comparing samples with each other. Gallery matching uses none of them."""

    unchanged: SimilarityThreshold  # appearance descriptors of two frames; above it the crop is unchanged
    same_ear: SimilarityThreshold  # templates of consecutive probes of one track or video segment
    same_view: SimilarityThreshold  # an enrollment sample this similar to a kept one is redundant
    same_person: SimilarityThreshold  # mean templates of two sets of samples, such as two video segments
    lookalike: SimilarityThreshold  # mean templates of two enrolled people; above it they may be duplicates


@dataclass(frozen=True)
class ThresholdModel:
    """The non-mated score distribution, from which a target FPIR gives the decision threshold.

    Against one person, P(score > s) = `tail_share` * exp((`tail_start` - s) / `tail_scale`).
    """

    tail_share: Annotated[
        float, Meta(gt=0, le=0.5)
    ]  # probability that a non-mated score exceeds `tail_start`
    tail_start: SimilarityThreshold  # the score at which the exponential tail starts
    tail_scale: PositiveFraction  # mean excess of a tail score over `tail_start`
    # A smaller gallery gets the threshold of this size, since it cannot estimate its camera's bias.
    min_people: Annotated[int, Meta(ge=1, le=8192)]
    lone_margin: Fraction  # added to the threshold for a gallery of one, which has no non-mated pairs
    network_share: Fraction  # weight of the embedding network's score; MDFNet's has the remainder
    network_slack: Fraction  # the most by which the fused score may exceed the embedding network's
    visit_tries: Annotated[float, Meta(ge=1, le=1e6)]  # independent probes per visit; divides the target FPIR
    first_look_margin: Fraction  # added to the threshold for a track's first probe; shrinks as 1 / probes
    keep_name_share: Fraction  # fraction of the threshold that later probes must reach to keep the identity
    # Non-mated scores fall by `pose_gain` as the pose difference grows to `pose_span_degrees`. Format 2 has no pose.
    pose_gain: Fraction = 0.0
    pose_span_degrees: Positive = 40.0


@dataclass(frozen=True)
class LivenessThresholds:
    """The continuous rotation, as the rotation network measures it, that rules out a print attack."""

    min_interval_s: Positive  # between the crops that are compared
    check_interval_s: Positive  # between two decisions
    window_s: Positive  # within which the rotation must happen
    noise_degrees: Positive  # of the apparent rotation between two crops in one pose
    # A step is a cut if it exceeds the noise by more than this multiple of its neighbors' rotation.
    max_step_ratio: Positive
    min_rotation_degrees: Positive


@dataclass(frozen=True)
class ModelParameters:
    """The manifest's `fitted` object."""

    aligner: AlignerSpec
    finder: LocalizerThresholds
    crop: CropSpec
    recognition: QualityLimits  # for probes
    enrolment: QualityLimits  # for enrollment samples
    similarities: SimilarityThresholds
    gate: ThresholdModel
    liveness: LivenessThresholds | None = None  # None in formats 1 and 2; see `Pipeline.liveness_thresholds`
