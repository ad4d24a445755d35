"""Following one person through an enrollment video, and deciding whether that person is its subject."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from earedge.arrays import Floats, l2_normalize
from earedge.bundle.parameters import SimilarityThresholds
from earedge.enrollment.clustering import Mask, label_connected_components
from earedge.enrollment.config import EnrollmentConfig
from earedge.enrollment.samples import CapturedSample
from earedge.enrollment.subject.keyframe_selection import Keyframe, insert_keyframe


class _Observation(NamedTuple):
    """One frame with at least one ear, usable or not."""

    time_s: float
    height_px: float  # of the tallest ear
    ear_count: int


@dataclass(eq=False)
class _Track:
    """Consecutive usable frames in which the template changes smoothly."""

    last_keyframe: Keyframe
    direction_sum: Floats
    first: _Observation
    last: _Observation
    frame_count: int = 0
    max_height_px: float = 0
    was_centered: bool = False
    keyframes: list[Keyframe] = field(default_factory=list)


class Subject(NamedTuple):
    samples: list[CapturedSample]  # the keyframes of the person with the most usable frames
    is_ambiguous: bool = False  # another person could as well be the subject
    was_centered: bool = False


class SubjectTracker:
    def __init__(self, thresholds: SimilarityThresholds, config: EnrollmentConfig) -> None:
        self._thresholds, self._config, self._keyframe_config = thresholds, config.subject, config.keyframes
        self._tracks: list[_Track] = []
        self._subject_tracks: list[_Track] = []
        self._observations: list[_Observation] = []
        self._start_time_s = self._time_s = 0.0
        self.frame_count = 0
        self.subject = Subject([])

    def add_frame(self, time_s: float | None, ear_heights_px: list[float]) -> None:
        """Start the next frame, which has ears of these heights."""
        self._time_s = self.frame_count / self._config.default_fps if time_s is None else time_s
        if not self.frame_count:
            self._start_time_s = self._time_s
        self.frame_count += 1
        if ear_heights_px:
            self._observations.append(_Observation(self._time_s, max(ear_heights_px), len(ear_heights_px)))

    def add_candidate(self, candidate: Keyframe, *, is_centered: bool) -> None:
        """Add the only ear of the current frame, which is usable, and update `subject`."""
        observation = self._observations[-1]
        previous = self._tracks[-1].last_keyframe if self._tracks else None
        if not previous or previous.direction @ candidate.direction < self._thresholds.same_ear:
            self._tracks.append(_Track(candidate, 0 * candidate.direction, observation, observation))
        track = self._tracks[-1]
        track.last_keyframe, track.last = candidate, observation
        track.direction_sum += candidate.direction
        track.frame_count += 1
        track.max_height_px = max(track.max_height_px, observation.height_px)
        track.was_centered |= is_centered
        track.keyframes = self._insert_keyframe(track.keyframes, candidate)
        self.subject = self._select_subject()

    def is_subject_clear(self) -> bool:
        """Return False if the real subject may be someone whose ear was never usable."""
        tracks, config = self._subject_tracks, self._config
        start_s, end_s = tracks[0].first.time_s, tracks[-1].last.time_s
        height_px = max(track.max_height_px for track in tracks)
        # A lone larger ear before or after the subject's tracks is the subject, on the way from or to a keyboard.
        nearer_count = sum(
            item.height_px > config.max_height_ratio * height_px
            and (item.ear_count > 1 or start_s < item.time_s < end_s)
            for item in self._observations
        )
        earlier_times = [
            item.time_s
            for item in self._observations
            if item.time_s <= start_s and config.max_height_ratio * item.height_px >= height_px
        ]
        absences = np.flatnonzero(np.diff([*earlier_times, start_s]) > config.max_absence_s)
        departed_count = int(absences.max(initial=-1)) + 1
        return self.subject.was_centered and not (
            self._is_stay(nearer_count) or self._is_stay(departed_count) or self._is_rival(nearer_count)
        )

    def _select_subject(self) -> Subject:
        labels = label_connected_components(self._link_tracks())
        subject_label = np.bincount(labels, [track.frame_count for track in self._tracks]).argmax()
        tracks = self._subject_tracks = [self._tracks[row] for row in np.flatnonzero(labels == subject_label)]
        min_height_px = max(track.max_height_px for track in tracks) / self._config.max_height_ratio
        others = [self._tracks[row] for row in np.flatnonzero(labels != subject_label)]
        earlier_count = sum(
            track.frame_count
            for track in others
            if track.first.time_s < tracks[0].first.time_s and track.max_height_px >= min_height_px
        )
        keyframes = tracks[0].keyframes
        for candidate in (keyframe for track in tracks[1:] for keyframe in track.keyframes):
            keyframes = self._insert_keyframe(keyframes, candidate)
        return Subject(
            [keyframe.sample for keyframe in keyframes],
            self._is_stay(earlier_count) or self._is_rival(sum(track.frame_count for track in others)),
            any(track.was_centered for track in tracks),
        )

    def _link_tracks(self) -> Mask:
        """Return a matrix that is True for two tracks of one person.

        A track may break when the head turns to the other ear, or too fast, and the next one resembles it only
        loosely. The lower `same_person` threshold therefore applies, but only to the track that starts next,
        soon, and at the same distance from the camera.
        """
        means = l2_normalize(np.stack([track.direction_sum for track in self._tracks]))
        similarities, config = means @ means.T, self._config
        is_linked: Mask = similarities >= self._thresholds.lookalike
        for row, (before, after) in enumerate(zip(self._tracks, self._tracks[1:], strict=False)):
            heights_px = before.last.height_px, after.first.height_px
            if (
                after.first.time_s - before.last.time_s <= config.max_turn_s
                and max(heights_px) <= config.max_height_ratio * min(heights_px)
                and similarities[row, row + 1] >= self._thresholds.same_person
            ):
                is_linked[row, row + 1] = is_linked[row + 1, row] = True
        return is_linked

    def _is_stay(self, frame_count: int) -> bool:
        """Return whether `frame_count` frames last too long for a passer-by, at the video's mean frame rate."""
        interval_s = (self._time_s - self._start_time_s) / max(self.frame_count - 1, 1)
        return frame_count * interval_s >= self._config.min_stay_s

    def _is_rival(self, frame_count: int) -> bool:
        """Return whether `frame_count` frames of other people are too many beside the subject's."""
        total_count = frame_count + sum(track.frame_count for track in self._subject_tracks)
        return frame_count > self._config.max_other_person_fraction * total_count

    def _insert_keyframe(self, keyframes: list[Keyframe], candidate: Keyframe) -> list[Keyframe]:
        return insert_keyframe(keyframes, candidate, self._thresholds.same_view, self._keyframe_config)
