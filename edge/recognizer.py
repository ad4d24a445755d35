"""The public entry point for identification in images and video. It composes a pipeline and a gallery."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np

from earedge.arrays import Image
from earedge.detection.detector import Detections
from earedge.detection.ear_localizer import AlignedDetection
from earedge.detection.frame_buffer import FrameBuffer, ImageLike, validate_image
from earedge.detection.quality import get_crop_rejection_reason
from earedge.enrollment.session import Enrolment
from earedge.errors import EarEdgeError, NotFoundError
from earedge.gallery.gallery import Gallery
from earedge.gallery.names import normalize_name
from earedge.media.frames import Frame
from earedge.recognition.matching import Matcher, validate_target_fpir
from earedge.recognition.template_extractor import Extraction
from earedge.recognition.verification import (
    Comparison,
    EarTemplate,
    Verifier,
    encode_vector,
    validate_target_fmr,
)
from earedge.results import Ear, FrameResult, Reason, to_public_reason
from earedge.system.threads import limit_blas_threads, map_with_prefetch
from earedge.tracking.clock import DEFAULT_FPS
from earedge.tracking.config import DEFAULT_VIDEO_CONFIG, VideoConfig
from earedge.tracking.video_recognizer import VideoRecognizer
from earedge.tracking.zone import FULL_FRAME, Zone

ImageOrTemplates = ImageLike | EarTemplate | Sequence[EarTemplate]


class Recognizer:
    """Identifies enrolled people by their ears in images and video. Use each instance from one thread at a time.

    `stranger_rate` is the target FPIR: the fraction of non-mated images, and of non-mated visits, that may be
    identified. With `class_as_name`, a multi-class detector's class is the name, and no decision threshold applies.
    """

    def __init__(
        self,
        bundle: str | PathLike[str] | None = None,
        gallery: str | PathLike[str] | None = None,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        stranger_rate: float | None = None,
        class_as_name: bool = False,
    ) -> None:
        self._target_fpir = validate_target_fpir(stranger_rate)
        self._set_gallery(Gallery(gallery, bundle, backend, precision, threads))
        self._class_names = self.pipeline.bundle.manifest.detector_spec.class_names if class_as_name else None
        if self._class_names and len(self._class_names) < 2:
            raise EarEdgeError(
                "class_as_name needs a detector with a class per person, but this one has a single class"
            )

    def clone_with_gallery(self, gallery: Gallery) -> "Recognizer":
        """Return a recognizer with the same settings on `gallery` and its pipeline.

        For use on another thread, pass the result of `Gallery.clone_for_thread`.
        """
        clone = copy(self)
        clone._set_gallery(gallery)
        return clone

    def _set_gallery(self, gallery: Gallery) -> None:
        self.gallery, self.pipeline, self._localizer = gallery, gallery.pipeline, gallery.pipeline.localizer
        self.reloader = gallery.create_reloader(self._target_fpir)
        vars(self).pop("_verifier", None)  # it may be of another bundle

    @property
    def matcher(self) -> Matcher:
        """The matcher of the gallery's current state. The first access reads the file."""
        return self.reloader.get_snapshot().matcher

    def recognize(self, image_bgr: ImageLike, region: Zone = FULL_FRAME) -> list[Ear]:
        """Return the ears in one image that are inside `region`, most confident first. Keeps no state."""
        return self.identify_boxes(*self.detect_boxes(image_bgr, region), region)

    def recognize_many(
        self, images_bgr: Iterable[ImageLike], region: Zone = FULL_FRAME
    ) -> Iterator[list[Ear]]:
        """Yield the result of `recognize` for each image, while a second thread detects in the next ones.

        It reads two images ahead, so `images_bgr` must not reuse a buffer.
        """
        for image, boxes in map_with_prefetch(partial(self.detect_boxes, region=region), images_bgr, 1, 2):
            yield self.identify_boxes(image, boxes, region)

    def detect_boxes(self, image_bgr: ImageLike, region: Zone = FULL_FRAME) -> tuple[FrameBuffer, Detections]:
        """The first half of `recognize`, which any thread may call. Return the arguments of the second half."""
        image = validate_image(image_bgr)
        window, offset_xyxy = region.crop_search_window(image, DEFAULT_VIDEO_CONFIG.tracker.zone_margin)
        boxes = self._localizer.detect_boxes(window, region.min_ear_px)
        return image, replace(boxes, boxes_xyxy=boxes.boxes_xyxy + offset_xyxy)

    def identify_boxes(self, image: FrameBuffer, boxes: Detections, region: Zone = FULL_FRAME) -> list[Ear]:
        with limit_blas_threads():
            detections = self._localizer(image, lambda box_xyxy: region.contains_box(box_xyxy, image), boxes)
            matcher = None if self._class_names else self.matcher
            return [self._identify_detection(detection, matcher) for detection in detections]

    def extract_templates(self, image_bgr: ImageLike) -> list[EarTemplate]:
        """Return a template for each ear, the usable ones first. `compare` and `verify` accept them as an image."""
        image = validate_image(image_bgr)
        with limit_blas_threads():
            templates = [self._extract_template(detection) for detection in self._localizer(image)]
        return sorted(templates, key=lambda template: template.reason is not None)

    def compare(
        self, image_a: ImageOrTemplates, image_b: ImageOrTemplates, *, false_match_rate: float | None = None
    ) -> Comparison:
        """Decide whether two images show the same person. It does not open the gallery."""
        target_fmr = validate_target_fmr(false_match_rate)
        ears_a, ears_b = self._resolve_templates(image_a), self._resolve_templates(image_b)
        with limit_blas_threads():
            return self._verifier.compare_templates(ears_a, ears_b, target_fmr)

    def verify(
        self, image: ImageOrTemplates, name: str, *, false_match_rate: float | None = None
    ) -> Comparison:
        """Decide whether an image shows the enrolled person `name`. No access rule or end date applies."""
        target_fmr, name = validate_target_fmr(false_match_rate), normalize_name(name)
        snapshot = self.reloader.get_snapshot()
        if name not in snapshot.details:
            raise NotFoundError(f"{name} is not enrolled")
        if name not in snapshot.matcher.names:
            raise EarEdgeError(f"{name} has no sample that these models can use; enroll them again")
        return self._verifier.verify_templates(
            self._resolve_templates(image), snapshot.matcher, name, target_fmr
        )

    def track(self, frames: Iterable[Image | Frame], *, fps: float = DEFAULT_FPS) -> Iterator[FrameResult]:
        """Yield the ears in each frame of one video. Each call uses a new tracker.

        A `Frame` carries its time; images are 1 / `fps` seconds apart.
        """
        tracker = self.tracker(fps=fps)
        for index, frame in enumerate(frames):
            yield FrameResult(index, tracker(frame))

    def tracker(
        self,
        region: Zone = FULL_FRAME,
        *,
        liveness: bool = False,
        fps: float = DEFAULT_FPS,
        track_ids: Iterator[int] | None = None,
        config: VideoConfig = DEFAULT_VIDEO_CONFIG,
    ) -> VideoRecognizer:
        """Return a callable from each frame of one video to its ears. Create one per camera."""
        self.check_gallery(config.gallery_reload_timeout_s)
        return VideoRecognizer(
            self.pipeline,
            lambda: self.reloader.get_snapshot(config.gallery_reload_timeout_s).matcher,
            self._class_names,
            zone=region,
            liveness=liveness,
            fps=fps,
            track_ids=track_ids,
            config=config,
        )

    def check_gallery(self, reload_timeout_s: float = DEFAULT_VIDEO_CONFIG.gallery_reload_timeout_s) -> None:
        """Load the gallery, so that an invalid file raises EarEdgeError now and not at the first probe."""
        if not self._class_names:
            self.reloader.get_snapshot(reload_timeout_s)

    @cached_property
    def _verifier(self) -> Verifier:
        pipeline = self.pipeline
        layout = pipeline.extractor(np.zeros(pipeline.parameters.crop.size_hw, np.uint8)).template.layout
        return Verifier(pipeline.bundle.manifest.templates_id, layout, pipeline.parameters.gate)

    def _evaluate_detection(self, detection: AlignedDetection) -> tuple[Extraction, Reason | None]:
        """Return the extraction, which has the pose of any ear, and why the ear is unusable as a probe."""
        extraction = self.pipeline.extractor(detection.crop.gray)
        limits = self.pipeline.parameters.recognition
        reason = detection.rejection_reason or extraction.visibility.get_rejection_reason(limits)
        return extraction, reason and to_public_reason(reason)

    def _identify_detection(self, detection: AlignedDetection, matcher: Matcher | None) -> Ear:
        """`matcher` is None with `class_as_name`."""
        extraction, reason = self._evaluate_detection(detection)
        name, score = None, None
        if self._class_names:
            name, score, reason = self._class_names[detection.class_id], detection.confidence, None
        elif not (matcher and matcher.names):
            reason = reason if detection.rejection_reason else "no_gallery"
        elif not reason:
            best_name, score = matcher.find_best_match(extraction.template)
            name, reason = (best_name, None) if score >= matcher.threshold else (None, "stranger")
        return detection.to_ear(name, score, reason, pose=extraction.template.pose)

    def _extract_template(self, detection: AlignedDetection) -> EarTemplate:
        (extraction, reason), limits = self._evaluate_detection(detection), self.pipeline.parameters.enrolment
        crop_reason = get_crop_rejection_reason(detection.alignment, detection.crop, limits)
        enrollment_reason = extraction.visibility.get_rejection_reason(limits) or crop_reason
        ear = detection.to_ear(None, None, reason, pose=extraction.template.pose)
        return EarTemplate(
            self._verifier.models_id,
            ear.box,
            ear.side,
            ear.yaw,
            ear.pitch,
            reason,
            enrollment_reason and to_public_reason(enrollment_reason),
            None if reason else encode_vector(extraction.template),
        )

    def _resolve_templates(self, source: ImageOrTemplates) -> Sequence[EarTemplate]:
        if isinstance(source, EarTemplate):
            return [source]
        if isinstance(source, list | tuple) and all(isinstance(item, EarTemplate) for item in source):
            return source
        return self.extract_templates(source)  # type: ignore[arg-type]  # it rejects any other type


def enrol(
    recognizer: Recognizer, name: str, photos: Iterable[tuple[str, Image]], **options: Any
) -> Enrolment:
    """Enroll `name` from `photos`, which are (label, BGR image) pairs. Return what was added and what was skipped."""
    return recognizer.gallery.enrol(name, photos, **options)
