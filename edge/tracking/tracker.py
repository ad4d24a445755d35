"""Multi-object tracking: the aligner updates each track, and scheduled detector passes start and confirm tracks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from earedge.arrays import Floats
from earedge.detection.ear_localizer import AlignedDetection, EarLocalizer
from earedge.detection.frame_buffer import FrameBuffer
from earedge.tracking.clock import FrameTime
from earedge.tracking.config import DEFAULT_VIDEO_CONFIG, TrackerConfig
from earedge.tracking.detection_scheduler import DetectionScheduler
from earedge.tracking.matching import find_matching_track
from earedge.tracking.template_tracker import TemplateTracker, compute_mean_displacement
from earedge.tracking.track import Track, TrackState
from earedge.tracking.zone import FULL_FRAME, Zone


class Tracker:
    """Associates the ears in consecutive frames of one video. It knows nothing about identity or liveness.

    Args:
        localizer: Runs the detector and the aligner.
        min_similarity: The cosine similarity of appearance descriptors above which a crop is unchanged.
        zone: Only ears in it are tracked.
        is_class_aware: Whether a track gets a new id when the detector's class for it changes.
        track_ids: The ids for new tracks; 1, 2, 3 and so on by default.
        config: The tuning values.
    """

    def __init__(
        self,
        localizer: EarLocalizer,
        min_similarity: float,
        *,
        zone: Zone = FULL_FRAME,
        is_class_aware: bool = False,
        track_ids: Iterator[int] | None = None,
        config: TrackerConfig = DEFAULT_VIDEO_CONFIG.tracker,
    ) -> None:
        self._localizer, self._min_similarity = localizer, min_similarity
        self._zone, self._is_class_aware, self._config = zone, is_class_aware, config
        self._track_ids = count(1) if track_ids is None else track_ids
        self._tracks: list[Track] = []
        self._frame_shape: tuple[int, ...] = ()
        self._scheduler = DetectionScheduler(config.scheduler)

    def update(
        self,
        frame: FrameBuffer,
        frame_time: FrameTime,
        can_propagate: Callable[[Track], bool] = lambda _: True,
    ) -> list[Track]:
        """Advance to `frame`, and return the tracks in state TRACKED, oldest first.

        `can_propagate` tells whether a track may skip the aligner while its crop is unchanged.
        """
        if frame.shape != self._frame_shape:
            self._reset_tracks(frame.shape)
        tracked, has_lost_track = [], False
        for track in self._tracks:
            if track.state is TrackState.LOST:
                continue
            if self._locate_track(track, frame, frame_time.interval_s, can_propagate):
                tracked.append(track)
            else:
                track.mark_lost()
                has_lost_track = True
        window, offset_xyxy = self._zone.crop_search_window(frame, self._config.zone_margin)
        is_uncertain = any(
            track.unconfirmed_since_s is not None or not self._localizer.is_aligned(track.detection)
            for track in tracked
        )
        is_due = self._scheduler.should_detect(
            window, frame_time.time_s, has_tracks=bool(tracked), is_uncertain=is_uncertain
        )
        if is_due or has_lost_track:
            self._associate_detections(frame, frame_time, window, offset_xyxy)
            previous, tracked = tracked, [one for one in self._tracks if one.state is TrackState.TRACKED]
            self._scheduler.record_detection(window, tracks_changed=has_lost_track or tracked != previous)
        self._remove_expired_tracks(frame_time.time_s)
        return tracked

    def assign_new_id(self, track: Track) -> None:
        """Give `track` an unused id, because a different ear now occupies its position."""
        track.id = next(self._track_ids)

    def _reset_tracks(self, frame_shape: tuple[int, ...]) -> None:
        for track in self._tracks:
            track.mark_removed()
        self._frame_shape, self._tracks = frame_shape, []
        self._scheduler = DetectionScheduler(self._config.scheduler)

    def _remove_expired_tracks(self, time_s: float) -> None:
        for track in list(self._tracks):
            if track.state is TrackState.TRACKED:
                track.last_seen_s = time_s
            elif time_s - track.last_seen_s > self._config.lost_timeout_s:
                track.mark_removed()
                self._tracks.remove(track)

    def _locate_track(
        self, track: Track, frame: FrameBuffer, interval_s: float, can_propagate: Callable[[Track], bool]
    ) -> bool:
        """Move `track` to its position in `frame`. Return False if the track is lost."""
        if not self._localizer.is_aligned(track.detection):
            return True  # without landmarks to start from, it stays where the detector last found it
        detection = None
        if track.template_tracker and not track.detection.rejection_reason and can_propagate(track):
            detection = track.template_tracker.propagate_detection(frame, track.detection, interval_s)
        detection = detection or self._realign_track(track, frame, interval_s)
        if not (self._localizer.is_aligned(detection) and self._zone.contains_box(detection.box_xyxy, frame)):
            return False
        track.detection = detection
        return True

    def _realign_track(self, track: Track, frame: FrameBuffer, interval_s: float) -> AlignedDetection:
        """Run the aligner until it converges, restart the track's template tracker, and return the result."""
        config, previous = self._config, track.detection
        detection = self._localizer.realign_detection(frame, previous)
        displacement_xy = compute_mean_displacement(
            previous.alignment.landmarks_xy, detection.alignment.landmarks_xy
        )
        for _ in range(config.max_extra_alignments):
            similarity = detection.crop.appearance_descriptor @ previous.crop.appearance_descriptor
            if similarity > config.convergence_similarity:
                break
            previous, detection = detection, self._localizer.realign_detection(frame, detection)
        track.template_tracker = TemplateTracker(
            detection, displacement_xy / interval_s, self._min_similarity, config.template_tracker
        )
        return detection

    def _associate_detections(
        self, frame: FrameBuffer, frame_time: FrameTime, window: FrameBuffer, offset_xyxy: Floats
    ) -> None:
        """Run the detector on `window`, which lies at `offset_xyxy` in `frame`; start, confirm or lose tracks."""
        detections = self._localizer.detect_boxes(window, self._zone.min_ear_px)
        boxes_xyxy = detections.boxes_xyxy + offset_xyxy
        unmatched = list(self._tracks)
        for box_xyxy, confidence, class_id in zip(
            boxes_xyxy, detections.confidences.tolist(), detections.class_ids.tolist(), strict=True
        ):
            if not self._zone.contains_box(box_xyxy, frame):
                continue
            track = find_matching_track(unmatched, box_xyxy, frame_time.time_s, self._config.matching)
            if track and track.state is TrackState.TRACKED and not track.detection.rejection_reason:
                detection = replace(track.detection, confidence=confidence, class_id=class_id)
            else:
                detection = self._localizer.align_box(frame, box_xyxy, confidence, class_id)
            if not self._localizer.is_ear(detection, frame):
                continue
            if track is None:
                self._tracks.append(Track(next(self._track_ids), detection))
                continue
            unmatched.remove(track)
            if self._is_class_aware and class_id != track.detection.class_id:
                self.assign_new_id(track)
            track.mark_confirmed(detection)
        for track in unmatched:
            if track.unconfirmed_since_s is None:
                track.unconfirmed_since_s = frame_time.time_s
            if (
                track.detection.rejection_reason
                or frame_time.time_s - track.unconfirmed_since_s > self._config.unconfirmed_timeout_s
            ):
                track.mark_lost()
