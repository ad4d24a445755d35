"""One enrollment session that the web UI drives: from uploads, or from a camera that is in service."""

import io
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2

from earedge.enrollment.file_source import add_video
from earedge.enrollment.preconditions import ConflictError
from earedge.enrollment.rejections import REJECTION_HINTS, RejectionCode
from earedge.enrollment.samples import CapturedSample, compute_sample_coverage
from earedge.enrollment.session import Enrolment
from earedge.enrollment.subject.guidance import MeasuredPose, compute_guidance
from earedge.enrollment.subject.keyframe_selection import covers_both_ears
from earedge.errors import EarEdgeError, NotFoundError
from earedge.gallery.gallery import Gallery
from earedge.gallery.names import normalize_name
from earedge.media.files import is_video_content
from earedge.media.frames import Frame
from earedge.media.images import decode_image
from earedge.media.video import read_video
from earedge.monitoring.camera_status import CameraStatus
from earedge.recognition.coverage import MIN_SAMPLE_COUNT, SIDES, Angle, Coverage, classify_pose
from earedge.recognizer import Recognizer
from earedge.results import Side
from earedge.tracking.zone import FULL_FRAME, Zone

MAX_IMAGE_COUNT, MAX_VIDEO_DURATION_S = 200, 180
SAMPLE_ID_LENGTH = 16  # hexadecimal digits of the sample's digest
CAMERA_LABEL = "the camera"
ENDED_MESSAGE = "this enrolment has ended; start it again"


@dataclass(frozen=True)
class WebSessionConfig:
    idle_timeout_s: float = 600.0  # without a request, after which a session is discarded
    capture_timeout_s: float = 10.0  # without a request, after which a closed tab stops enrolling passers-by
    min_capture_interval_s: float = 0.15  # between two camera frames
    max_capture_interval_s: float = 1.0
    capture_cpu_fraction: float = 0.06  # of one core, which sets the interval between those limits
    min_video_interval_s: float = 0.09  # between the frames used from an upload: 10 per second, with jitter


DEFAULT_WEB_SESSION_CONFIG = WebSessionConfig()


class WebSession:
    """The methods that change its samples run on the executor's thread. The others are safe on any thread."""

    def __init__(
        self,
        enrollment: Enrolment,
        recognizer: Recognizer,
        config: WebSessionConfig,
        stored_coverage: Coverage | None = None,
    ) -> None:
        """`stored_coverage` is that of the person's earlier samples, if they are enrolled."""
        self.id, self.enrollment, self._config = secrets.token_hex(8), enrollment, config
        self.recognizer = recognizer  # identifies the models that extract this session's templates
        self.last_request_time = time.monotonic()
        self.camera: CameraStatus | None = None  # set while it captures
        self.result: dict[str, Any] | None = None  # set once the samples are stored
        # A person who has every angle is guided through all of them again.
        has_gaps = stored_coverage and any((stored_coverage.missing_angles or {}).values())
        self._stored_angles = stored_coverage.covered if stored_coverage and has_gaps else frozenset()
        self._zone, self._was_complete, self._upload_count = FULL_FRAME, False, 0
        self._last_frame_index: int | None = None
        self._latest_reading: tuple[RejectionCode | None, MeasuredPose | None] = None, None
        self._samples: list[CapturedSample] = []  # a copy for other threads, replaced and never modified
        enrollment.keeps_previews = True

    @contextmanager
    def track_upload(self) -> Iterator[None]:
        """Prevent `store_samples` until the block has received and added a file. Use it on the event loop."""
        self._upload_count += 1
        try:
            yield
        finally:
            self._upload_count -= 1
            self.last_request_time = time.monotonic()

    def add_file(self, label: str, content: bytes) -> None:
        """Add an uploaded image or video. `label` names it in messages."""
        enrollment = self.enrollment
        self.stop_capture()
        if len(enrollment.samples) + len(enrollment.rejections) >= MAX_IMAGE_COUNT:
            raise EarEdgeError(f"{label}: one enrolment takes at most {MAX_IMAGE_COUNT} photos")
        if is_video_content(content):
            add_video(enrollment, self._read_video(label, content), label)
        else:
            enrollment.add_photo(label, decode_image(io.BytesIO(content), label))
        self._reject_duplicates()

    def remove_sample(self, sample_id: str) -> None:
        self.stop_capture()
        removed = self.get_sample(sample_id)
        self.enrollment.samples = [one for one in self.enrollment.samples if one.digest != removed.digest]
        self._publish_samples()

    def start_capture(self, camera: CameraStatus, zone: Zone = FULL_FRAME) -> None:
        self.stop_capture()
        self._was_complete, self._zone = self._is_complete(self._samples), zone
        self._last_frame_index, self._latest_reading, self.camera = None, ("no_ear", None), camera

    def capture_frame(self) -> None:
        """Add the camera's latest frame, if it is new, with the ears that were detected in its zone."""
        if not (camera := self.camera):
            return
        enrollment, result = self.enrollment, camera.latest_result
        if time.monotonic() - self.last_request_time >= self._config.capture_timeout_s:
            self.stop_capture()
        elif not result:
            self._latest_reading = "no_frames", None
        elif result[0].index != self._last_frame_index:
            frame, ears = result
            self._last_frame_index, boxes = frame.index, [ear.box for ear in ears]
            code = enrollment.add_frame(frame.buffer, boxes, time_s=frame.time, zone=self._zone)
            self._publish_samples()
            self._latest_reading = code or enrollment.subject_warning, enrollment.latest_pose
            if enrollment.is_complete or (not self._was_complete and self._is_complete(self._samples)):
                self.stop_capture()

    def stop_capture(self) -> None:
        """Stop capturing, and keep the keyframes of the captured frames."""
        if self.result:  # a request that was queued behind `store_samples`
            raise NotFoundError(ENDED_MESSAGE)
        if self.enrollment.has_frames:
            self.enrollment.end_video(CAMERA_LABEL)
        self._reject_duplicates()
        self.camera = None

    def store_samples(
        self, gallery: Gallery, *, force: bool, name: str | None, sample_ids: Collection[str] | None
    ) -> dict[str, Any]:
        """Store every sample or none, and return the result. Once they are stored, it returns that result again.

        `name` replaces the name of a new person. `sample_ids`, if given, must be those of the session's samples.
        """
        if self.result:
            return self.result
        if self._upload_count:
            raise ConflictError("a file is still being uploaded. Nothing was saved")
        self.stop_capture()
        if sample_ids is not None and {*sample_ids} != {get_sample_id(one.digest) for one in self._samples}:
            raise ConflictError("the views changed in the meantime. Nothing was saved")
        enrollment = self.enrollment.copy(force=force)
        if name is not None:
            if not (enrollment.precondition and enrollment.precondition.must_be_new):
                raise EarEdgeError("`name` needs an enrolment that began with `new`")
            enrollment.name = normalize_name(name)
        gallery.store(enrollment)
        person = gallery.read_details([enrollment.name]).get(enrollment.name) if enrollment.added else None
        result = enrollment.as_json() | {
            "person_id": person and person.person_id,
            "rejected_samples": [
                {"id": get_sample_id(digest)} | rejection.as_json()
                for digest, rejection in enrollment.rejected_samples.items()
            ],
        }
        if enrollment.added:
            self.result, self.enrollment.samples, self._samples = result, [], []
        return result

    def as_json(self) -> dict[str, Any]:
        is_capturing, samples = self.camera is not None, self._samples
        code, pose = self._latest_reading if is_capturing else (None, None)
        missing_angles = self._compute_missing_angles(samples)
        guidance = compute_guidance(missing_angles, pose) if is_capturing and missing_angles else None
        return {
            "id": self.id,
            "name": self.enrollment.name,
            "watching": is_capturing,
            "views": {side: sum(sample.side == side for sample in samples) for side in SIDES},
            "views_wanted": MIN_SAMPLE_COUNT,
            "samples": [_describe_sample(sample) for sample in samples],
            "missing_angles": missing_angles,
            "complete": self._is_complete(samples),
            "pose": pose and pose._replace(yaw=round(pose.yaw, 1))._asdict(),
            "guidance": guidance and guidance._asdict(),
            "code": code,
            "advice": code and REJECTION_HINTS[code],
            "rejections": [rejection.as_json() for rejection in self.enrollment.rejections],
        }

    def get_sample(self, sample_id: str) -> CapturedSample:
        for sample in self._samples:
            if get_sample_id(sample.digest) == sample_id:
                return sample
        raise NotFoundError("this enrolment has no such view")

    def encode_head(self, sample_id: str) -> bytes:
        """Return a PNG of the head around the sample's ear."""
        head_gray = self.get_sample(sample_id).preview_gray
        assert head_gray is not None  # `keeps_previews` is set
        return cv2.imencode(".png", head_gray)[1].tobytes()

    def _compute_missing_angles(self, samples: list[CapturedSample]) -> dict[Side, list[Angle]] | None:
        coverage = compute_sample_coverage(samples)
        return Coverage(coverage.sample_count, coverage.covered | self._stored_angles).missing_angles

    def _is_complete(self, samples: list[CapturedSample]) -> bool:
        missing_angles = self._compute_missing_angles(samples)
        return not any(missing_angles.values()) if missing_angles else covers_both_ears(samples)

    def _read_video(self, label: str, content: bytes) -> Iterator[Frame]:
        next_time = 0.0
        for frame in read_video(io.BytesIO(content), label):
            if frame.time > MAX_VIDEO_DURATION_S:
                raise EarEdgeError(f"{label}: over the limit of {MAX_VIDEO_DURATION_S} s for a video")
            if frame.time >= next_time:
                next_time = frame.time + self._config.min_video_interval_s
                yield frame

    def _reject_duplicates(self) -> None:
        """Reject each sample that repeats an earlier one, since storage would, and publish the rest."""
        first_indices: dict[str, int] = {}
        samples = enumerate(self.enrollment.samples)
        indices = [index for index, one in samples if first_indices.setdefault(one.digest, index) != index]
        self.enrollment.reject_samples(indices, "repeat")
        self._publish_samples()

    def _publish_samples(self) -> None:
        self._samples = self.enrollment.list_current_samples()


def get_sample_id(digest: str) -> str:
    return digest[:SAMPLE_ID_LENGTH]


def _describe_sample(sample: CapturedSample) -> dict[str, Any]:
    return {
        "id": get_sample_id(sample.digest),
        "label": sample.label or CAMERA_LABEL,  # a keyframe has none until its video ends
        "side": sample.side,
        "angle": classify_pose(sample.template.pose),
    }
