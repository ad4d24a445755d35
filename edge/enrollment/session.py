"""One person's enrollment session, fed by images or video frames from files, a camera or the web UI."""

import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from earedge.arrays import Image
from earedge.detection.ear_localizer import AlignedDetection
from earedge.detection.frame_buffer import FrameBuffer, ImageLike, validate_image
from earedge.detection.quality import compute_sharpness
from earedge.enrollment.config import DEFAULT_ENROLLMENT_CONFIG, EnrollmentConfig
from earedge.enrollment.preconditions import PersonPrecondition
from earedge.enrollment.rejections import REJECTION_HINTS as REJECTION_HINTS
from earedge.enrollment.rejections import Rejection, RejectionCode
from earedge.enrollment.samples import CapturedSample, compute_sample_coverage, create_sample, crop_preview
from earedge.enrollment.subject import bystanders
from earedge.enrollment.subject.guidance import MeasuredPose
from earedge.enrollment.subject.keyframe_selection import Keyframe, covers_both_ears
from earedge.enrollment.subject.subject_tracker import SubjectTracker
from earedge.gallery.crops import evaluate_for_enrollment
from earedge.gallery.names import normalize_name
from earedge.pipeline import Pipeline
from earedge.recognition.coverage import Angle, Coverage, classify_pose
from earedge.recognition.template import Template
from earedge.recognition.template_extractor import Extraction
from earedge.results import Side
from earedge.tracking.zone import FULL_FRAME, Zone

_IDENTITY_REJECTION_CODES = ("other_name", "someone_else", "several_people")


class Enrolment:
    """Collects samples in memory. `Gallery.store` stores them, and sets `added`, `usable` and `resembles`."""

    def __init__(
        self,
        pipeline: Pipeline,
        name: str,
        *,
        force: bool,
        details: dict[str, Any],
        config: EnrollmentConfig = DEFAULT_ENROLLMENT_CONFIG,
    ) -> None:
        self.name, self.force, self.details = normalize_name(name), force, details
        self._pipeline, self._config = pipeline, config
        self.samples: list[CapturedSample] = []
        self.rejections: list[Rejection] = []
        self.rejected_samples: dict[str, Rejection] = {}  # by digest: those that `reject_samples` removed
        self.is_atomic = False  # whether one sample that fails a consistency check prevents storing any
        self.precondition: PersonPrecondition | None = None  # checked in the transaction that stores
        self.added = 0
        self._stored_coverage: Coverage | None = None  # includes the person's earlier samples
        self.keeps_previews = False  # whether new samples get a `preview_gray`
        self.resembles: set[str] = set()
        self.latest_pose: MeasuredPose | None = None  # None unless the latest frame is usable and has a pose
        self._is_complete = False
        self.discard_video()

    def __repr__(self) -> str:
        return f"Enrolment({self.name!r}, added={self.added}, skipped={self.skipped}, resembles={self.resembles})"

    def copy(self, *, force: bool) -> "Enrolment":
        """Return a session with the same samples and rejections, so that storing it leaves this one intact."""
        clone = Enrolment(self._pipeline, self.name, force=force, details=self.details, config=self._config)
        clone.samples, clone.rejections = [*self.samples], [*self.rejections]
        clone.is_atomic, clone.precondition = self.is_atomic, self.precondition
        return clone

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "added": self.added,
            "usable": self.usable,
            "strength": self.coverage.strength,
            "missing_angles": self.missing_angles,
            "resembles": sorted(self.resembles),
            "rejections": [rejection.as_json() for rejection in self.rejections],
        }

    @property
    def skipped(self) -> list[tuple[str, str]]:
        """Each rejection's label and hint."""
        return [(rejection.label, rejection.advice) for rejection in self.rejections]

    @property
    def failed(self) -> bool:
        return not self.samples or any(
            rejection.code in _IDENTITY_REJECTION_CODES for rejection in self.rejections
        )

    @property
    def usable(self) -> int:
        """After storage, the number of the person's usable samples, earlier ones included."""
        return self._stored_coverage.sample_count if self._stored_coverage else 0

    @property
    def coverage(self) -> Coverage:
        """Of the samples so far or, after storage, of all the person's samples."""
        return self._stored_coverage or compute_sample_coverage(self.list_current_samples())

    @property
    def missing_angles(self) -> dict[Side, list[Angle]] | None:
        """Each ear's angles without a sample. None if the bundle estimates no pose."""
        return self.coverage.missing_angles

    @property
    def is_weak(self) -> bool:
        return self.usable > 0 and self.coverage.strength == "weak"

    @property
    def is_complete(self) -> bool:
        """True once the video in progress has completed both ears. It then takes no further frame."""
        return self._is_complete

    @property
    def templates(self) -> Template:
        return Template.stack([sample.template for sample in self.samples])

    @property
    def has_frames(self) -> bool:
        """True if a video is in progress."""
        return self._tracker.frame_count > 0

    @property
    def views_kept(self) -> int:
        """The number of keyframes of the video in progress."""
        return len(self._tracker.subject.samples)

    @property
    def subject_warning(self) -> RejectionCode | None:
        """The code for which the video in progress would be rejected now, although it has usable frames."""
        subject = self._tracker.subject
        if subject.is_ambiguous:
            return "two_people"
        return "unclear_subject" if subject.samples and not subject.was_centered else None

    def list_current_samples(self) -> list[CapturedSample]:
        """Return `samples`, and the keyframes that `end_video` would add now."""
        subject = self._tracker.subject
        return self.samples + ([] if subject.is_ambiguous else subject.samples)

    def add_photo(self, label: str, image: Image) -> RejectionCode | None:
        """Add one BGR image. Return None, or the code for which it was rejected."""
        buffer = validate_image(image)
        ears = self._find_ears(buffer, None, FULL_FRAME)
        if isinstance(result := self._evaluate_ears(ears), str):
            self.rejections.append(Rejection(label, result))
            return result
        sample = self._create_sample(buffer, ears[0], result, digest_pixels=buffer.to_bgr())
        is_centered = bystanders.is_centered(ears[0], buffer, FULL_FRAME, self._config.bystanders)
        self.samples.append(replace(sample, label=label, is_subject_clear=is_centered))
        return None

    def add_frame(
        self,
        frame: ImageLike,
        boxes: Iterable[Sequence[float]] | None = None,
        *,
        time_s: float | None = None,
        zone: Zone = FULL_FRAME,
    ) -> RejectionCode | None:
        """Add one BGR frame of the video in progress. Return None, or the code for which it was rejected.

        `boxes` are the ears' xyxy boxes, if the caller has already detected them. Otherwise ears are detected
        in `zone`. `time_s` is the frame's timestamp; without it, `SubjectConfig.default_fps` applies.
        """
        if self._is_complete:
            return "complete"
        buffer, self.latest_pose = validate_image(frame), None
        ears = self._find_ears(buffer, boxes, zone)
        self._tracker.add_frame(time_s, [bystanders.get_height(ear) for ear in ears])
        if isinstance(result := self._evaluate_ears(ears), str):
            self._frame_rejection_counts[result] += 1
            return result
        sample = self._create_sample(buffer, ears[0], result, digest_pixels=ears[0].crop.gray)
        sample = replace(sample, source_id=self._video_id)
        if angle := classify_pose(result.template.pose):
            self.latest_pose = MeasuredPose(ears[0].alignment.side, angle, float(result.template.pose[0]))
        is_centered = bystanders.is_centered(ears[0], buffer, zone, self._config.bystanders)
        self._tracker.add_candidate(
            Keyframe(sample, _compute_quality(ears[0], result)), is_centered=is_centered
        )
        if not self._tracker.subject.is_ambiguous:
            # A video that is added to a complete session must cover both ears by itself.
            earlier_samples = [] if covers_both_ears(self.samples) else self.samples
            self._is_complete = covers_both_ears(earlier_samples + self._tracker.subject.samples)
        return None

    def end_video(self, label: str) -> RejectionCode | None:
        """Add the keyframes of the video in progress. Return None, or the code for which none was added."""
        tracker, counts = self._tracker, self._frame_rejection_counts
        subject = tracker.subject
        self.discard_video()
        if subject.samples and not subject.is_ambiguous:
            is_clear = tracker.is_subject_clear()
            self.samples += [
                replace(sample, label=label, is_subject_clear=is_clear) for sample in subject.samples
            ]
            return None
        # A rejected ear is more informative than the frames without one.
        top_code = max(counts, key=lambda code: (code != "no_ear", counts[code])) if counts else "no_frames"
        self.rejections.append(Rejection(label, "two_people" if subject.is_ambiguous else top_code))
        return self.rejections[-1].code

    def discard_video(self) -> None:
        """Discard the frames since the last `end_video`."""
        self._tracker = SubjectTracker(self._pipeline.parameters.similarities, self._config)
        self._frame_rejection_counts: Counter[RejectionCode] = Counter()
        self._video_id, self._is_complete = uuid.uuid4().hex, False
        self.latest_pose = None

    def reject_samples(self, indices: Iterable[int], code: RejectionCode, owner: str | None = None) -> None:
        """Remove the samples at `indices`, with one rejection per label."""
        rejected = {*indices}
        samples = [self.samples[index] for index in sorted(rejected)]
        self.rejections += dict.fromkeys(Rejection(sample.label, code, owner) for sample in samples)
        self.rejected_samples |= {sample.digest: Rejection(sample.label, code, owner) for sample in samples}
        self.samples = [sample for index, sample in enumerate(self.samples) if index not in rejected]

    def record_storage_result(self, owners: list[str | None], coverage: Coverage) -> None:
        """`owners` has for each sample None if it was added, or the name that already had it."""
        self.added, self._stored_coverage = owners.count(None), coverage
        for sample, owner in zip(self.samples, owners, strict=True):
            if owner:
                self.rejections.append(
                    Rejection(sample.label, "repeat" if owner == self.name else "other_name", owner)
                )

    def _find_ears(
        self, image: FrameBuffer, boxes: Iterable[Sequence[float]] | None, zone: Zone
    ) -> list[AlignedDetection]:
        """Return the ears that may be the subject's, usable or not."""
        localizer, config = bystanders.memoize_detector(self._pipeline.localizer), self._config.bystanders
        if boxes is None:
            detections = localizer(image, lambda box: zone.contains_box(box, image))
        else:
            detections = [localizer.align_box(image, np.array(box), 1.0) for box in boxes]
        ears = bystanders.select_foreground_ears(detections, config)
        if len(ears) == 1 and not ears[0].rejection_reason:
            # A confident box that is not among `detections` lies outside the caller's zone.
            max_confidence = self._pipeline.parameters.finder.likely
            ears += bystanders.find_low_confidence_ears(localizer, image, detections, max_confidence, config)
        return ears

    def _evaluate_ears(self, ears: list[AlignedDetection]) -> Extraction | RejectionCode:
        if len(ears) != 1:
            return "several_ears" if ears else "no_ear"
        return evaluate_for_enrollment(self._pipeline, ears[0])

    def _create_sample(
        self, image: FrameBuffer, ear: AlignedDetection, extraction: Extraction, digest_pixels: Image
    ) -> CapturedSample:
        sample = create_sample(image, ear, extraction.template, digest_pixels)
        return replace(sample, preview_gray=crop_preview(image, ear)) if self.keeps_previews else sample


def _compute_quality(detection: AlignedDetection, extraction: Extraction) -> float:
    visibility = extraction.visibility
    return (
        compute_sharpness(detection.crop.gray) * (1 - visibility.occluded_fraction) / (1 + visibility.blur_px)
    )
